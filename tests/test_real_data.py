"""The shipped weights on real scans that they were not trained on."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from builders import dice, load
from monai_lesionseg import evaluate, predict
from monai_lesionseg.datasets import read_cases

NETWORKS = ["msdcanet", "mslunet"]
FOLDERS = {"cxr": "covid-qu-ex", "breast": "busi", "polyp": "kvasir-seg", "skin": "isic2017"}


@pytest.mark.parametrize("network", NETWORKS)
def test_scans_with_a_known_finding(real_data, tmp_path, network):
    inputs = [real_data / "ct-unlabelled", real_data / "ct-dicom/P002"]
    results = {result.case: result for result in predict(inputs, tmp_path, network=network)}
    assert results["normal002"].infection_ratio <= 0.002
    assert results["LIDC-IDRI-0001"].infection_ratio <= 0.01 <= results["cap002"].infection_ratio
    assert results["P002"].report["left"]["infection_ml"] >= 0.9 * results["P002"].infection_ml > 100


@pytest.mark.parametrize("network", NETWORKS)
def test_the_validation_split(real_data, tmp_path, network):
    summary = evaluate(real_data / "ct", tmp_path, split="val", network=network).summary
    assert summary["lung_dice"] > 0.97
    assert summary["infection_dice"] > 0.8


@pytest.mark.parametrize("network", NETWORKS)
def test_the_tuned_path_gives_the_eager_mask(real_data, tmp_path, network):
    scan = real_data / "ct/images/coronacases_006.nii.gz"
    tuned, eager = (
        load(predict(scan, tmp_path / r, network=network, runtime=r)[0].mask_path) for r in ("auto", "torch")
    )
    assert min(dice(tuned == label, eager == label) for label in (1, 2, 3)) >= 0.995


def test_single_slices_are_measured_unless_they_show_the_abdomen(real_data, tmp_path):
    results = predict(real_data / "ct-dicom/single-slices", tmp_path)
    assert [result.case[:7] for result in results if result.status == "failed"] == ["A027284"]


def test_radiographs_are_refused(real_data, tmp_path):
    pictures = sorted((real_data / "covid-qu-ex").glob("**/Val/**/images/*"))[::10]
    assert len(pictures) > 40
    assert np.mean([result.status == "failed" for result in predict(pictures, tmp_path)]) >= 0.98


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(("task", "lowest"), [("cxr", 0.74), ("breast", 0.75), ("polyp", 0.87), ("skin", 0.86)])
def test_the_validation_splits_of_the_2d_tasks(real_data, tmp_path, task, lowest, network):
    summary = evaluate(real_data / FOLDERS[task], tmp_path, split="val", task=task, network=network).summary
    assert summary["infection_dice" if task == "cxr" else "lesion_dice"] > lowest
    assert summary["failed_cases"] == 0


@pytest.mark.parametrize("task", FOLDERS)
def test_originals_give_the_masks_of_their_small_copies(real_data, tmp_path, task):
    copies = {case.name: case.image for case in read_cases(real_data / FOLDERS[task])}
    originals = [case for case in read_cases(real_data / "as-downloaded" / FOLDERS[task]) if case.name in copies]
    large = predict([case.image for case in originals], tmp_path / "large", task=task)
    small = predict([copies[case.name] for case in originals], tmp_path / "small", task=task)
    assert len(originals) >= 2
    for pair in zip(large, small, strict=True):
        a, b = (np.asarray(Image.open(own.mask_path).resize((256, 256), Image.Resampling.NEAREST)) for own in pair)
        assert (a != b).sum() <= 0.15 * np.count_nonzero(a | b), pair[0].case


def test_inverted_radiographs_are_refused_and_the_originals_are_not(real_data, tmp_path):
    pictures = sorted((real_data / "covid-qu-ex").glob("**/Val/**/images/*"))[::5]
    for picture in pictures:
        ImageOps.invert(Image.open(picture).convert("L")).save(tmp_path / f"{picture.stem}.png")
    assert np.mean([result.status == "failed" for result in predict(tmp_path, tmp_path / "a", task="cxr")]) >= 0.95
    assert predict(pictures, tmp_path / "b", task="cxr").ok
