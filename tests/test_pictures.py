import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset, encaps, uid

from builders import dice, dicom_picture, settings, write_pictures
from monai_lesionseg import InputError, predict
from monai_lesionseg.choices import NETWORKS
from monai_lesionseg.workflows.configs import Bundle
from monai_lesionseg.workflows.training import train
from picture_phantoms import radiograph_phantom, skin_phantom, ultrasound_phantom

PHANTOMS = {"cxr": radiograph_phantom((224, 256)), "breast": ultrasound_phantom(), "skin": skin_phantom()}


def masks_of(folder, task, **options):
    """The mask of each file in a folder, by name."""
    results = predict(folder, folder / "out", task=task, **options)
    assert results.ok, results
    return {result.case: np.asarray(Image.open(result.mask_path)) for result in results}


def assert_all_like_clean(folder, task, count):
    pixels, truth = PHANTOMS[task]
    Image.fromarray(pixels).save(folder / "clean.png")
    masks = masks_of(folder, task)
    assert len(masks) == count + 1
    for name, mask in masks.items():
        for label in range(1, truth.max() + 1):
            assert dice(mask == label, masks["clean"] == label) > 0.98, name


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("task", PHANTOMS)
def test_shipped_weights_find_the_phantoms(tmp_path, task, network):
    pixels, truth = PHANTOMS[task]
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (result,) = predict(tmp_path, tmp_path / "out", task=task, network=network)
    mask = np.asarray(Image.open(result.mask_path))
    assert dice(mask > 0, truth > 0) > 0.8
    if task == "cxr":
        assert not ((mask == 1) & (truth == 2)).any()
        assert result.infection_ratio == (mask == 3).sum() / (mask > 0).sum()
    else:
        size = {"area_pixels": mask.sum(), "area_fraction": mask.mean(), "area_mm2": None}
        assert result.report["labels"] == {"lesion": size}


@pytest.mark.parametrize(("task", "phantom"), [("skin", skin_phantom), ("breast", ultrasound_phantom)])
def test_no_lesion_gives_an_empty_mask(tmp_path, task, phantom):
    Image.fromarray(phantom(lesion=False)[0]).save(tmp_path / "a.png")
    assert not masks_of(tmp_path, task)["a"].any()


def test_every_colour_form_gives_the_clean_mask(tmp_path):
    picture = Image.fromarray(PHANTOMS["skin"][0])
    picture.save(tmp_path / "a.JPG", quality=95)
    for name in ("b.tif", "c.bmp"):
        picture.save(tmp_path / name)
    picture.convert("RGBA").save(tmp_path / "rgba.png")
    picture.quantize(255).save(tmp_path / "palette.png")
    picture.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=95)
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(PHANTOMS["skin"][0] * np.uint16(257)))
    turns = Image.Transpose
    stored = {
        2: turns.FLIP_LEFT_RIGHT,
        3: turns.ROTATE_180,
        5: turns.TRANSPOSE,
        6: turns.ROTATE_90,
        8: turns.ROTATE_270,
    }
    for orientation, turn in stored.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        for suffix in ("jpeg", "png", "tiff"):
            options = {"quality": 95} if suffix == "jpeg" else {}
            picture.transpose(turn).save(tmp_path / f"{suffix}{orientation}.{suffix}", exif=exif, **options)
    assert_all_like_clean(tmp_path, "skin", 22)


def test_every_grey_form_gives_the_clean_mask(tmp_path):
    grey = PHANTOMS["cxr"][0]
    for mode in ("RGB", "LA", "P"):
        Image.fromarray(grey).convert(mode).save(tmp_path / f"{mode}.png")
    Image.fromarray(grey * np.uint16(257)).save(tmp_path / "sixteen.png")
    Image.fromarray(grey * np.uint16(16) + 100).save(tmp_path / "twelve.tif")
    Image.fromarray(grey / np.float32(255)).save(tmp_path / "float.tif")
    assert_all_like_clean(tmp_path, "cxr", 6)


def test_a_30_megapixel_photograph_and_a_strip_keep_their_size(tmp_path):
    pixels, truth = PHANTOMS["skin"]
    sizes = {"large": (6720, 4480), "strip": (900, 150)}
    for name, size in sizes.items():
        Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR).save(tmp_path / f"{name}.jpg", quality=92)
    for name, mask in masks_of(tmp_path, "skin").items():
        assert mask.shape[::-1] == sizes[name]
        assert (
            dice(np.asarray(Image.fromarray(mask).resize(truth.shape[::-1], Image.Resampling.NEAREST)) > 0, truth > 0)
            > 0.85
        )


def test_dicom_radiographs_are_read_as_a_viewer_shows_them(tmp_path):
    grey = PHANTOMS["cxr"][0].astype(np.uint16)
    dicom_picture(tmp_path / "plain", grey * 16, "DX")
    dicom_picture(tmp_path / "inverted", 4095 - grey * 16, "CR", PhotometricInterpretation="MONOCHROME1")
    glaring = grey + 2000
    glaring[grey == grey.max()] = 4095
    dicom_picture(tmp_path / "window", glaring, "DX", WindowCenter=2000 + grey.max() / 2, WindowWidth=float(grey.max()))
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "US", np.rint(np.linspace(0, 1, 4096) ** 3 * 65535).astype(int).tolist())
    dicom_picture(
        tmp_path / "table", np.rint((grey / 255) ** (1 / 3) * 4095).astype(np.uint16), "DX", VOILUTSequence=[table]
    )
    assert_all_like_clean(tmp_path, "cxr", 4)
    dicom_picture(tmp_path / "mirrored", grey[:, ::-1] * 16, "DX", PatientOrientation=["R", "F"])
    masks = masks_of(tmp_path, "cxr")
    np.testing.assert_array_equal(masks["mirrored"], masks["plain"][:, ::-1])


def test_dicom_colour_is_read_as_rgb(tmp_path):
    rgb = PHANTOMS["skin"][0]
    ybr, jpeg = np.asarray(Image.fromarray(rgb).convert("YCbCr")), io.BytesIO()
    Image.fromarray(rgb).save(jpeg, "JPEG", quality=95, subsampling=1)
    dicom_picture(tmp_path / "rgb", rgb, "XC")
    dicom_picture(tmp_path / "planes", rgb, "XC", PlanarConfiguration=1, PixelData=rgb.transpose(2, 0, 1).tobytes())
    dicom_picture(tmp_path / "ybr", ybr, "XC", PhotometricInterpretation="YBR_FULL")
    compressed = {"PhotometricInterpretation": "YBR_FULL_422", "PixelData": encaps.encapsulate([jpeg.getvalue()])}
    dicom_picture(tmp_path / "jpeg", ybr, "XC", uid.JPEGBaseline8Bit, **compressed)
    assert_all_like_clean(tmp_path, "skin", 4)


def test_an_ultrasound_in_ybr_has_its_area_in_mm2(tmp_path):
    region = Dataset()
    region.update(
        {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3, "PhysicalDeltaX": 0.02, "PhysicalDeltaY": 0.01}
    )
    ybr = np.asarray(Image.fromarray(PHANTOMS["breast"][0]).convert("YCbCr"))
    dicom_picture(tmp_path / "a", ybr, "US", PhotometricInterpretation="YBR_FULL", SequenceOfUltrasoundRegions=[region])
    assert_all_like_clean(tmp_path, "breast", 1)
    size = predict(tmp_path / "a", tmp_path / "out", task="breast")[0].report["labels"]["lesion"]
    assert size["area_mm2"] == pytest.approx(size["area_pixels"] * 0.2 * 0.1)


@pytest.mark.parametrize(
    ("given", "task", "cause"),
    [
        ("skin", "cxr", "a colour picture"),
        ("skin", "breast", "a colour picture"),
        ("cxr", "polyp", "a grey picture"),
        ("cxr", "breast", "for --task cxr"),
        ("breast", "cxr", "for --task breast"),
        ("volume", "cxr", "a volume"),
        ("mask", "breast", "a mask"),
        ("negative", "cxr", "dark lungs"),
        ({"Modality": "US"}, "cxr", "its modality is US"),
        ({"BodyPartExamined": "HAND"}, "cxr", "the body part HAND"),
        ({"ViewPosition": "LL"}, "cxr", "a lateral view"),
        ({"NumberOfFrames": 9}, "cxr", "a clip of 9 frames"),
    ],
)
def test_a_file_for_another_task_is_refused(scan, tmp_path, given, task, cause):
    pixels = {name: own[0] for name, own in PHANTOMS.items()}
    pixels |= {"mask": PHANTOMS["breast"][1] * 255, "negative": 255 - pixels["cxr"]}
    if isinstance(given, dict):
        dicom_picture(path := tmp_path / "a.dcm", pixels["cxr"], "DX", **given)
    elif given == "volume":
        path = scan
    else:
        Image.fromarray(pixels[given]).save(path := tmp_path / "a.png")
    (result,) = predict(path, tmp_path / "out", task=task)
    assert (result.status, path.name in result.message, cause in result.message) == ("failed", True, True), (
        result.message
    )


def spots(seed, shape):
    """Bright discs of one size, as bones or cells, whatever the size of the picture."""
    random, (y, x) = np.random.default_rng(seed), np.indices(shape)
    centres = random.uniform(0, shape, (shape[0] * shape[1] // 900, 2))
    mask = np.any([np.hypot(y - top, x - left) < 8 for top, left in centres], axis=0)
    return (50 + 130 * mask + random.integers(0, 30, shape)).astype(np.uint8), mask.astype(np.uint8)


def test_the_hand_task_trains_at_512_and_ships_no_weights(tmp_path):
    data = write_pictures(tmp_path / "data", [spots(seed, (80, 64)) for seed in range(4)])
    with pytest.raises(InputError, match="its data is private, so no weights ship"):
        predict(data / "images", tmp_path / "out", task="hand")
    options = ["batch_size=1"]
    bundle = train(data, tmp_path / "run", task="hand", epochs=20, settings=options)
    assert Bundle(bundle).config("inference.json")["grid_size"] == [512, 512]
    assert dice(masks_of(data / "images", None, bundle=bundle)["3"] > 0, spots(3, (80, 64))[1] > 0) > 0.8


def test_weights_trained_on_tiles_run_at_any_size_and_others_are_warned_of(tmp_path):
    data = write_pictures(tmp_path / "data", [spots(seed, (70, 90)) for seed in range(8)])
    bundle = train(
        data,
        tmp_path / "run",
        task="hand",
        tile=True,
        epochs=100,
        settings=settings(
            {"roi_size": [32, 32], "crop_size": [32, 32], "network_def#patch_size": 1, "network_def#features": "S"}
        ),
    )
    (tmp_path / "large").mkdir()
    pixels, truth = spots(9, (210, 333))
    Image.fromarray(pixels).save(tmp_path / "large/a.png")
    assert dice(masks_of(tmp_path / "large", None, bundle=bundle, tile=True)["a"] > 0, truth > 0) > 0.95
    Image.fromarray(PHANTOMS["skin"][0]).save(tmp_path / "skin.png")
    assert "Do not trust" in predict(tmp_path / "skin.png", tmp_path / "out", task="skin", tile=True)[0].warnings[0]
