import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from builders import ct_slices, read_csv, write_nifti, write_series
from monai_lesionseg import InputError, evaluate
from monai_lesionseg.cli import main
from monai_lesionseg.datasets import load_split, read_cases
from monai_lesionseg.errors import root_cause
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.transforms import LabelToImageGridd
from monai_lesionseg.workflows.configs import Bundle


@pytest.fixture(scope="module")
def pipeline():
    return Bundle.choose().open("train.json").get_parsed_content


def datalist(folder, **content):
    (folder / "dataset.json").write_text(json.dumps(content))
    return folder


def splits(sources):
    return {case.name: case.split for case in read_cases(sources)}


def test_splits_come_from_cases_csv_and_survive_prepare(dataset, tmp_path):
    assert splits(dataset) == {"c0": "train", "c1": "train", "c2": "val", "c3": "test"}
    assert main(["prepare", str(dataset), "--output", str(tmp_path / "list.json")]) == 0
    assert read_cases(tmp_path / "list.json") == read_cases(dataset)
    (tmp_path / "mine.json").write_text("{}")
    assert main(["prepare", str(dataset), "--output", str(tmp_path / "mine.json")]) == 2
    with pytest.raises(InputError, match="no split 'fold9', only test, train, val"):
        load_split(dataset, "fold9")


def test_a_patient_in_two_splits_is_refused(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    (copy / "cases.csv").write_text("case;patient;split\nc0;p;Train\nc1;p;Test\n")
    with pytest.raises(InputError, match="patient 'p' is in both 'train' and 'test'"):
        read_cases(copy)


@pytest.mark.parametrize(
    ("scans", "masks", "names"),
    [
        ("COVID-19-CT-Seg_20cases", "Lung_and_Infection_Mask", ["coronacases_{:03}", "radiopaedia_{}_85902_{}"]),
        (
            "ct_scans",
            "lung_and_infection_mask",
            ["coronacases_org_{:03}", "radiopaedia_org_covid-19-pneumonia-{}_85902_{}-dcm"],
        ),
    ],
)
def test_covid_ct_seg_is_paired_by_number_and_split_by_patient(tmp_path, scans, masks, names):
    for folder, (single, double) in ((scans, names), (masks, ["coronacases_{:03}", "radiopaedia_{}_85902_{}"])):
        (tmp_path / folder).mkdir()
        for n in range(1, 11):
            for name in (single.format(n), double.format(n, 1), double.format(n, 3)):
                (tmp_path / folder / f"{name}.nii").touch()
    cases = read_cases(tmp_path)
    assert all(case.masks[0].path.name == f"{case.name}.nii" for case in cases)
    by_patient = {(case.patient, case.split) for case in cases}
    assert sorted(split for _, split in by_patient) == ["test"] * 3 + ["train"] * 14 + ["val"] * 3


def test_loose_slices_are_held_out_in_blocks(tmp_path):
    for folder in ("images", "infection"):
        (tmp_path / folder).mkdir()
        for n in range(20):
            (tmp_path / folder / f"slice{n}.png").touch()
    assert [splits(tmp_path)[f"slice{n}"] for n in range(20)] == ["train"] * 14 + ["val"] * 3 + ["test"] * 3


def test_an_ambiguous_mask_is_refused(dataset, pipeline, tmp_path):
    shutil.copytree(dataset / "images", tmp_path / "images")
    shutil.copytree(dataset / "lungs", tmp_path / "masks")
    with pytest.raises(InputError, match="ambiguous"):
        read_cases(tmp_path)
    training = [{"image": "images/c0.nii.gz", "label": "masks/c0.nii.gz"}]
    with pytest.raises(InputError, match=r"masks/c0\.nii\.gz is ambiguous"):
        read_cases(datalist(tmp_path, training=training))
    (item,) = load_split(datalist(tmp_path, training=training, labels={"1": "foreground"}), "train")
    with pytest.raises(RuntimeError) as caught:
        pipeline("validate#preprocessing")(item)
    assert "'foreground' does not say which of lung, infection it is" in str(root_cause(caught.value))


def test_sources_mix_and_missing_regions_are_marked(phantom, dataset, pipeline, tmp_path):
    write_series(tmp_path / "a/series", ct_slices(phantom.hu, phantom.grid.spacing))
    write_nifti(tmp_path / "a/mask.nii", np.uint8([0, 5, 5, 2])[phantom.mask], phantom.grid, (1, 0, 2))
    labels = {"0": "background", "5": "Lungs", "2": "ground-glass"}
    datalist(tmp_path / "a", labels=labels, training=[{"image": "series", "label": "mask.nii"}], test=["x.nii"])
    for source, folder, mask in (("b", "lungs", phantom.mask[5] > 0), ("c", "infection", phantom.mask[5] == 3)):
        for path, pixels in (("images/s.jpg", (phantom.hu[5] + 1250.0) / 6), (f"{folder}/s.png", mask * 255)):
            (tmp_path / source / path).parent.mkdir(parents=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / source / path)

    items = load_split([dataset, *(tmp_path / name for name in "abc")], "train")
    assert [item["case"] for item in items] == ["c0", "c1", "series", "b/s", "c/s"]
    cases = [pipeline("validate#preprocessing")(item) for item in items[2:]]
    np.testing.assert_array_equal(cases[0]["label"], [phantom.mask > 0, phantom.mask == 3])
    whole, lungs_only, infection_only = (LabelToImageGridd()(case)["label"].float() for case in cases)
    assert (lungs_only[1] < 0).all()
    assert (infection_only[0] < 0).all()
    assert torch.mean(abs(lungs_only[0, 0] - whole[0, 5])) < 0.02
    assert torch.mean(abs(infection_only[1, 0] - whole[1, 5])) < 0.01


def test_evaluate_scores_the_mask_that_predict_gives(phantom, scan, clean, tmp_path):
    mask = read_image(clean.mask_path).voxels
    halved = np.where((mask == 3) & (np.arange(144) < 72), 2, mask)
    for name, voxels in (("same", mask), ("halved", halved), ("healthy", np.minimum(mask, 2)), ("wrong", mask * 2)):
        write_nifti(tmp_path / f"{name}-mask.nii", voxels, phantom.grid)
        shutil.copy(scan, tmp_path / f"{name}.nii.gz")
    cases = [
        {"image": f"{name}.nii.gz", "label": f"{name}-mask.nii"} for name in ("same", "halved", "healthy", "wrong")
    ]
    datalist(tmp_path, labels={"1": "left lung", "2": "right lung", "3": "infection"}, test=cases)
    result = evaluate(tmp_path, tmp_path / "out")

    same, half, healthy, wrong = read_csv(tmp_path / "out/cases.csv")
    assert [float(same[name]) for name in ("lung_dice", "infection_iou", "infection_asd", "ratio_error_points")] == [
        1,
        1,
        0,
        0,
    ]
    true, predicted = (halved == 3).sum(), (mask == 3).sum()
    assert float(half["infection_dice"]) == pytest.approx(2 * true / (true + predicted))
    assert float(half["true_ratio"]) == pytest.approx(true / (mask > 0).sum())
    assert (healthy["infection_dice"], float(healthy["predicted_ratio"])) == ("", clean.infection_ratio)
    assert "wrong-mask.nii: the values [4, 6]" in wrong["message"]
    assert result.summary["infection_dice"] == pytest.approx((1 + float(half["infection_dice"])) / 2)
    assert (result.summary["false_positive_ratio"], result.ok) == (clean.infection_ratio, False)
