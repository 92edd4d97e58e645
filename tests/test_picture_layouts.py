import numpy as np
import pytest
from PIL import Image

from monai_lesionseg import InputError
from monai_lesionseg.datasets import load_split, read_cases
from monai_lesionseg.workflows.configs import Bundle
from picture_phantoms import radiograph_phantom, skin_phantom, ultrasound_phantom

GREY, LESION = ultrasound_phantom((48, 64))
COLOUR, MOLE = skin_phantom((48, 64))


def write(root, files):
    for name, pixels in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name)
    return root


def truths(root, task):
    part = Bundle.choose(task).open("train.json").get_parsed_content
    labels = {item["case"]: part("validate#preprocessing")(item)["label"].numpy() for item in load_split(root, "all")}
    return {case: dict(zip(part("regions"), label[:, 0] > 0, strict=True)) for case, label in labels.items()}


def splits(root):
    return {case.name: case.split for case in read_cases(root)}


def test_covid_qu_ex(tmp_path):
    pixels, lungs = radiograph_phantom((48, 64))
    kinds = {
        "images": pixels,
        "lung masks": (lungs > 0) * np.uint8(255),
        "infection masks": (lungs == 1) * np.uint8(255),
    }
    for name, group in {"a": "Train/COVID-19", "b": "Val/Normal", "c": "Test/Non-COVID"}.items():
        write(
            tmp_path / "Infection Segmentation Data" / group, {f"{kind}/{name}.png": own for kind, own in kinds.items()}
        )
    write(tmp_path / "Lung Segmentation Data/Train/Normal", {"images/c.png": pixels, "lung masks/c.png": lungs})
    assert splits(tmp_path) == {"a": "train", "b": "val", "c": "test"}
    np.testing.assert_equal(truths(tmp_path, "cxr")["a"], {"lung": lungs > 0, "infection": lungs == 1})


def test_shenzhen_has_normal_chests_and_tuberculosis_without_an_infection_label(tmp_path):
    pixels, lungs = radiograph_phantom((48, 64))
    files = {f"CXR_png/CHNCXR_{name}.png": pixels for name in ("0001_0", "0002_1", "0003_0")}
    files |= {f"masks/CHNCXR_{name}_mask.png": (lungs > 0) * np.uint8(255) for name in ("0001_0", "0002_1")}
    load = Bundle.choose("cxr").open("train.json").get_parsed_content("validate#preprocessing")
    normal, tuberculosis = (load(item)["label"].numpy()[:, 0] for item in load_split(write(tmp_path, files), "all"))
    np.testing.assert_array_equal(normal, [lungs > 0, 0 * lungs])
    np.testing.assert_array_equal(tuberculosis, [lungs > 0, np.full(lungs.shape, -1)])


def test_busi_unites_the_masks_of_an_image(tmp_path):
    second = np.dstack([LESION[::-1] * 255] * 3 + [np.full_like(LESION, 255)])
    files = {
        "benign/benign (1).png": GREY,
        "benign/benign (1)_mask.png": LESION > 0,
        "benign/benign (1)_mask_1.png": second,
    }
    files |= {"normal/normal (1).png": GREY, "normal/normal (1)_mask.png": 0 * LESION}
    found = truths(write(tmp_path / "Dataset_BUSI_with_GT", files).parent, "breast")
    np.testing.assert_equal(
        found, {"benign (1)": {"lesion": LESION | LESION[::-1]}, "normal (1)": {"lesion": 0 * LESION}}
    )


def test_kvasirs_jpeg_masks_lose_their_fringes(tmp_path):
    write(tmp_path / "Kvasir-SEG", {"images/a.jpg": COLOUR, "masks/a.jpg": np.dstack([MOLE * 255] * 3)})
    assert len(np.unique(Image.open(tmp_path / "Kvasir-SEG/masks/a.jpg"))) > 10
    np.testing.assert_array_equal(truths(tmp_path, "polyp")["a"]["lesion"], MOLE)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("ISIC-2017_{}_Data", "ISIC-2017_{}_Part1_GroundTruth"),
        ("ISIC2018_Task1-2_{}_Input", "ISIC2018_Task1_{}_GroundTruth"),
    ],
)
def test_isic(tmp_path, images, masks):
    for n, part in enumerate(("Training", "Validation", "Test")):
        write(tmp_path / images.format(part), {f"ISIC_{n}.jpg": COLOUR, f"ISIC_{n}_superpixels.png": COLOUR})
        write(tmp_path / masks.format(part), {f"ISIC_{n}_segmentation.png": MOLE * 255})
    assert splits(tmp_path) == {"ISIC_0": "train", "ISIC_1": "val", "ISIC_2": "test"}
    np.testing.assert_array_equal(truths(tmp_path, "skin")["ISIC_2"]["lesion"], MOLE)


def test_a_plain_pair_honours_splits_csv_and_names_an_image_without_a_mask(tmp_path):
    write(
        tmp_path,
        {f"{folder}/{name}.png": own for name in "abc" for folder, own in (("images", COLOUR), ("masks", MOLE))},
    )
    (tmp_path / "splits.csv").write_text("Image;Split\r\nimages\\a.png;Test\r\nb.jpg;train\r\n", encoding="utf-8-sig")
    assert splits(tmp_path) == {"a": "test", "b": "train", "c": "unlisted"}
    (tmp_path / "masks/b.png").unlink()
    with pytest.raises(InputError, match=r"images/b\.png: it has no foreground mask"):
        read_cases(tmp_path)
