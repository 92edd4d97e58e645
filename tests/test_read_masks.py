"""Masks whose regions have names, and the DICOM objects that are written from masks."""

import io
import json
import subprocess
from dataclasses import asdict

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from builders import PATIENT, ct_slices, enhanced, program, write_nifti, write_regions, write_segmentation, write_series
from monai_lesionseg import InputError, evaluate, predict
from monai_lesionseg.io.dicom_headers import tags_of
from monai_lesionseg.io.readers import read_image, read_mask
from monai_lesionseg.io.region_names import LOBE_NAMES, LUNG_NAMES, meanings
from monai_lesionseg.measure.chest import measure_chest
from monai_lesionseg.measure.sides import dividing_columns
from monai_lesionseg.reports.dicom_objects import dicom_files


@pytest.fixture(scope="module")
def image(scan):
    return read_image(scan)


@pytest.fixture(scope="module")
def regions(phantom):
    """Each lung with its infection, so that they overlap."""
    lung, is_left = phantom.mask > 0, np.arange(144) >= 72
    return {"Infection": phantom.mask == 3, "right lung": lung & ~is_left, "LeftLung": lung & is_left}


def written_objects(image, mask):
    chest = measure_chest(image.voxels, mask, dividing_columns(image.voxels, mask), image.grid.voxel_ml)
    return dicom_files(image, mask, asdict(chest) | {"weights_sha256": "0"})


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("Lung_L", "left lung"),
        ("lungs", "lung"),
        ("RML", "right middle lobe"),
        ("Inferior lobe of left lung", "left lower lobe"),
        ("lung_covid_infiltrate", "infection"),
        ("COVID-19", "infection"),
        ("Ground-glass opacity 2", "ground glass"),
        ("lung_vessels", None),
        ("liver lesion", None),
        ("left", None),
    ],
)
def test_what_a_name_means(name, meaning):
    assert next(iter(meanings(name)), None) == meaning


@pytest.mark.parametrize("layered", [False, True])
def test_a_slicer_segmentation_is_cropped_and_matched_by_names(phantom, image, regions, tmp_path, layered):
    path = write_segmentation(tmp_path / "a.seg.nrrd", regions | {"Trachea": phantom.hu > 3000}, phantom.grid, layered)
    np.testing.assert_array_equal(read_mask(path, image), phantom.mask)
    np.testing.assert_array_equal(read_mask(path, image, names=LUNG_NAMES), phantom.mask > 0)


def test_segments_that_slicer_named_keep_their_values(phantom, image, tmp_path):
    numbered = {f"Segment_{value}": phantom.mask == value for value in (1, 2, 3)}
    path = write_segmentation(tmp_path / "a.seg.nrrd", numbered, phantom.grid)
    np.testing.assert_array_equal(read_mask(path, image, (1, 2, 3)), phantom.mask)


def test_a_segment_that_might_be_infection_is_not_passed_over(phantom, image, regions, tmp_path):
    path = write_segmentation(tmp_path / "a.seg.nrrd", regions | {"crazy paving": phantom.hu > 3000}, phantom.grid)
    with pytest.raises(InputError, match="'crazy paving' has no known meaning"):
        read_mask(path, image)


@pytest.mark.parametrize(("shift", "message"), [(0.5, "do not lie on those of"), (8, "marks voxels outside")])
def test_a_segmentation_of_another_scan_is_refused(phantom, image, regions, tmp_path, shift, message):
    path = write_segmentation(tmp_path / "a.seg.nrrd", regions, phantom.grid, shift=shift)
    with pytest.raises(InputError, match=message):
        read_mask(path, image)


def test_a_folder_as_totalsegmentator_writes_it(phantom, image, tmp_path):
    z, _, column = np.indices(phantom.mask.shape)
    lobes = np.where(column >= 72, 2 - (z > 5), 5 - (z > 4) - (z > 7)) * (phantom.mask > 0)
    names = "upper_lobe_left", "lower_lobe_left", "upper_lobe_right", "middle_lobe_right", "lower_lobe_right"
    write_regions(tmp_path, {f"lung_{name}": lobes == value for value, name in enumerate(names, 1)}, phantom.grid)
    for name in ("liver", "rib_left_4", "lung_vessels", "pulmonary_vein", "vertebrae_T4"):
        (tmp_path / f"{name}.nii.gz").write_text("This is never read.")
    np.testing.assert_array_equal(read_mask(tmp_path, image, names=LOBE_NAMES), lobes)
    np.testing.assert_array_equal(read_mask(tmp_path, image, names=LUNG_NAMES), lobes > 0)
    with pytest.raises(InputError, match="none of its files marks infection"):
        read_mask(tmp_path, image)
    write_nifti(tmp_path / "lung_covid_infiltrate.nii.gz", np.uint8(phantom.mask == 3), phantom.grid)
    np.testing.assert_array_equal(read_mask(tmp_path, image), phantom.mask)


def test_named_masks_serve_as_lungs_lobes_labels_and_masks_to_score(phantom, scan, regions, tmp_path):
    labels = write_segmentation(tmp_path / "labels.seg.nrrd", regions, phantom.grid)
    lobes = {"LLL": regions["LeftLung"], "lung_upper_lobe_right": regions["right lung"]}
    folder = write_regions(tmp_path / "masks/scan", lobes | {"infection": phantom.mask == 3}, phantom.grid)
    (result,) = predict(scan, tmp_path / "out", lung_mask=labels, lobes=folder)
    assert result.lung_ml == pytest.approx(np.count_nonzero(phantom.mask) * phantom.grid.voxel_ml)
    assert result.report["lobes"]["left_lower"]["lung_ml"] == pytest.approx(result.report["left"]["lung_ml"])

    (tmp_path / "list.json").write_text(json.dumps({"test": [{"image": str(scan), "label": labels.name}]}))
    summary = evaluate(tmp_path / "list.json", tmp_path / "scores", masks=folder.parent).summary
    assert (summary["lung_dice"], summary["infection_dice"]) == (1, 1)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_another_tools_dicom_seg(phantom, image, tmp_path, kind):
    sources = ct_slices(phantom.hu, phantom.grid.spacing)
    for source in sources:
        source.PatientName = "A^B"
        source.update(dict.fromkeys(("PatientBirthDate", "PatientSex", "StudyID", "StudyTime", "AccessionNumber")))
    segments = [
        hd.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Lesion, "MANUAL")
        for number, label in enumerate(("Segment 1", "Lung R", "Lung L"), 1)
    ]
    values = np.array([0, 3, 2, 1], np.uint8)[phantom.mask]
    hd.seg.Segmentation(sources, values, kind, segments, hd.UID(), 1, hd.UID(), 1, *"abcd").save_as(tmp_path / "seg")
    for scan in (image, read_image(write_series(tmp_path / "series", sources))):
        np.testing.assert_array_equal(read_mask(tmp_path / "seg", scan), phantom.mask)
    other = read_image(write_series(tmp_path / "other", ct_slices(phantom.hu, phantom.grid.spacing)))
    with pytest.raises(InputError, match="belongs to another scan"):
        read_mask(tmp_path / "seg", other)


@pytest.mark.parametrize("form", ["prone", "tilted", "enhanced", "two steps", "repeated", "spoiled uids"])
def test_our_own_dicom_seg_reads_back(phantom, tmp_path, form):
    slices = ct_slices(phantom.hu, (2, 1, 1), turned=(form == "prone", False), tilt=15 * (form == "tilted"))
    mask = phantom.mask
    for dataset in slices:
        dataset.SliceThickness = 6
        if form == "spoiled uids":
            dataset.SeriesInstanceUID, dataset.FrameOfReferenceUID, dataset.StudyInstanceUID = hd.UID(), hd.UID(), ""
    if form == "two steps":
        slices, mask = slices[0:6:3] + slices[6:], mask[[0, 0, 3, 3, 3, 6, 6, 7, 8, 9, 10, 11]]
    slices = [enhanced(slices[::-1])] if form == "enhanced" else slices + slices[:2] * (form == "repeated")
    scan = read_image(write_series(tmp_path / "series", slices))
    (tmp_path / "seg.dcm").write_bytes(written_objects(scan, mask)["seg.dcm"])
    np.testing.assert_array_equal(read_mask(tmp_path / "seg.dcm", scan), mask)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_dicom_objects_from_a_source_that_bends_the_standard(phantom, tmp_path):
    slices = ct_slices(phantom.hu, phantom.grid.spacing, tilt=11)
    for number, dataset in enumerate(slices):
        dataset.ImageOrientationPatient = [1, 1e-6 * (number % 2), 0, 0, 0.9816, 0.1908 + 1e-6 * number]
        dataset.PatientSex, dataset.PatientBirthDate, dataset.StudyDate = "U", "31.02.19", "1999-03-04"
        dataset.StudyTime, dataset.PatientAge = "12:30:00", "old"
        dataset.PatientName, dataset.ReferringPhysicianName = "Müller^Jörg", "Ñúñez^José"
        dataset.StudyDescription = "Thorax für Übersicht"
    scan = read_image(write_series(tmp_path / "series", slices))
    for name, content in written_objects(scan, phantom.mask).items():
        written = pydicom.dcmread(io.BytesIO(content))
        assert (written.PatientName, written.ReferringPhysicianName) == ("Müller^Jörg", "Ñúñez^José")
        assert (written.PatientSex, written.PatientBirthDate, written.StudyDate) == ("", "", "19990304")
        assert (written.StudyTime, written.StudyDescription) == ("123000", "Thorax für Übersicht")
        (tmp_path / name).write_bytes(content)
        verdict = subprocess.run([program("dciodvfy"), tmp_path / name], capture_output=True, errors="replace").stderr
        assert [line for line in verdict.splitlines() if line.startswith("Error")] == []
    np.testing.assert_array_equal(read_mask(tmp_path / "seg.dcm", scan), phantom.mask)

    kinds = [
        item.SegmentedPropertyTypeCodeSequence[0] for item in pydicom.dcmread(tmp_path / "seg.dcm").SegmentSequence
    ]
    assert {kind.CodeValue for kind in kinds} <= {code.value for code in codes.cid7151.concepts.values()}
    assert [kind.SegmentedPropertyTypeModifierCodeSequence[0].CodeMeaning for kind in kinds[:2]] == ["Left", "Right"]


def test_invalid_values_are_read_and_repeated_without_a_warning_or_a_change_to_pydicom(phantom, tmp_path, recwarn):
    slices = ct_slices(phantom.hu, phantom.grid.spacing)
    study, series = (
        "a-patients-study".ljust(len(slices[0].StudyInstanceUID), "x"),
        "y" * len(slices[0].SeriesInstanceUID),
    )
    for file in write_series(tmp_path, slices).iterdir():
        content = file.read_bytes().replace(slices[0].StudyInstanceUID.encode(), study.encode())
        content = content.replace(slices[0].SeriesInstanceUID.encode(), series.encode())
        file.write_bytes(content.replace(b"19990304", b"4.3.1999"))
    scan = read_image(tmp_path)
    tags = tags_of(scan.source.files[0], ["StudyInstanceUID", "StudyDate", "PatientName", "Rows", "KVP"])
    assert list(tags.values()) == [study, "4.3.1999", PATIENT["PatientName"], "128", ""]
    for content in written_objects(scan, phantom.mask).values():
        assert study.encode() in content
        assert series.encode() in content
    assert [str(warning.message) for warning in recwarn if warning.category is UserWarning] == []
    assert pydicom.config.settings.reading_validation_mode == pydicom.config.WARN
