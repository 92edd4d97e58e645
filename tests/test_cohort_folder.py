"""An output folder through several calls: it grows, is corrected, and is joined to other data."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from builders import PATIENT, ct_slices, dice, load, read_csv, write_nifti, write_segmentation, write_series
from monai_lesionseg import InputError, measure_mask, predict
from monai_lesionseg.cli import main
from monai_lesionseg.datasets import read_cases
from monai_lesionseg.io.dicom_headers import AXIAL_CT
from monai_lesionseg.io.register import REGISTER
from monai_lesionseg.workflows.cases import find_jobs
from monai_lesionseg.workflows.cohort_folder import locked


@pytest.fixture(scope="module")
def predicted(scan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("predicted")
    (folder / "in").mkdir()
    for name in "ab":
        shutil.copy(scan, folder / f"in/{name}.nii.gz")
    assert predict(folder / "in", folder / "out").ok
    return folder


@pytest.fixture
def scans(predicted):
    return predicted / "in"


@pytest.fixture
def out(predicted, tmp_path):
    """A folder that holds the cases a and b."""
    return shutil.copytree(predicted / "out", tmp_path / "out")


@pytest.fixture
def mask(phantom, tmp_path):
    return write_nifti(tmp_path / "masks/true.nii.gz", phantom.mask, phantom.grid)


def summary(folder):
    return {row["case"]: row for row in read_csv(folder / "summary.csv")}


def write_list(path, *rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def test_a_second_call_adds_to_the_summary_and_returns_its_own_cases(out, tmp_path):
    (tmp_path / "c.nii").write_text("spoiled")
    assert [result.case for result in predict(tmp_path / "c.nii", out)] == ["c"]
    assert {name: row["status"] for name, row in summary(out).items()} == {"a": "ok", "b": "ok", "c": "failed"}
    assert main(["predict", summary(out)["a"]["input"], "-o", str(out)]) == 0
    assert list(summary(out)) == ["a", "b", "c"]
    assert "c.nii" in (out / "index.html").read_text()

    shutil.rmtree(out / "b")
    (tmp_path / "c.nii").unlink()
    predict(summary(out)["a"]["input"], out)
    assert list(summary(out)) == ["a"]


@pytest.mark.parametrize("name", ["a", "A"])
def test_another_input_never_replaces_a_case_of_its_name(phantom, scans, out, tmp_path, name):
    before = (out / "a/report.json").read_bytes()
    later = write_nifti(tmp_path / f"feb/{name}.nii.gz", phantom.hu[4:], phantom.grid)
    (second,) = predict(later, out)
    assert second.case.startswith(f"{name}-")
    assert [result.case for result in predict([later, scans], out)] == [second.case, "a", "b"]
    assert (out / "a/report.json").read_bytes() == before
    assert list(summary(out)) == ["a", "b", second.case]


def test_another_series_at_the_same_path_is_another_case(phantom, tmp_path):
    for _ in range(2):
        predict(write_series(tmp_path / "inbox", ct_slices(phantom.hu, phantom.grid.spacing)), tmp_path / "out")
    assert [name[:6] for name in summary(tmp_path / "out")] == ["inbox", "inbox-"]


def test_a_scan_that_was_moved_is_still_its_case(scan, mask, tmp_path):
    (tmp_path / "old").mkdir()
    measure_mask(shutil.copy(scan, tmp_path / "old"), mask, tmp_path / "out")
    (tmp_path / "old").rename(tmp_path / "new")
    (gone,) = predict(tmp_path / "old/scan.nii.gz", tmp_path / "out")
    assert (gone.status, summary(tmp_path / "out")["scan"]["status"]) == ("failed", "ok")
    assert "The last one failed" in summary(tmp_path / "out")["scan"]["message"]
    (result,) = predict(tmp_path / "new", tmp_path / "out")
    assert (result.case, result.report["corrected"]) == ("scan", True)
    assert 0.5 < result.report["correction_dice"] < 1
    assert list(summary(tmp_path / "out")) == ["scan"]


def test_a_correction_is_doubted_when_another_scan_takes_the_place_of_its_own(phantom, mask, tmp_path):
    scan, out = write_nifti(tmp_path / "scan.nii", phantom.hu, phantom.grid), tmp_path / "out"
    assert "another scan's" not in measure_mask(scan, mask, out)[0].message
    write_nifti(scan, phantom.hu - 20, phantom.grid)
    for options in ({}, {"tags": ["PatientID"]}):
        assert "the mask may be another scan's" in predict(scan, out, **options)[0].message
    write_nifti(mask, phantom.mask, phantom.grid)
    assert "another scan's" not in measure_mask(scan, mask, out)[0].message


def test_a_listed_correction_is_marked_and_outlives_every_rerun(phantom, scans, out, mask, tmp_path):
    predicted = load(out / "a/mask.nii.gz").T
    rows = ("a", scans / "a.nii.gz", "masks\\true.nii.gz", "redrawn"), ("b", "anywhere", "", "accepted")
    review = write_list(tmp_path / "review.csv", ("case", "path", "mask", "review"), *rows)
    assert [result.case for result in measure_mask(review, None, out)] == ["a"]
    mask.unlink()
    for options in ({}, {"network": "mslunet"}):
        a, b = predict(scans, out, **options)
        assert (a.infection_ratio, a.report["corrected"], "corrected" in b.report) == (phantom.ratio, True, False)
        assert a.report["correction_dice"] == dice(predicted == 3, phantom.mask == 3)
        assert a.report["correction_lung_dice"] == dice(predicted > 0, phantom.mask > 0)
        np.testing.assert_array_equal(load(a.mask_path).T, phantom.mask)
    cells = [(row["corrected"], row["review"]) for row in summary(out).values()]
    assert cells == [("True", "redrawn"), ("", "accepted")]


def test_a_mask_that_was_edited_in_place_is_measured_by_any_run(phantom, scans, out):
    predicted = load(out / "a/mask.nii.gz").T
    edited = write_nifti(out / "a/mask.nii.gz", phantom.mask, phantom.grid).read_bytes()
    assert [result.case for result in predict(scans / "b.nii.gz", out)] == ["b"]
    assert float(summary(out)["a"]["infection_ratio"]) == phantom.ratio
    assert float(summary(out)["a"]["correction_dice"]) == dice(predicted == 3, phantom.mask == 3)
    assert predict(scans, out, rescale=(1, 1))[0].infection_ratio == phantom.ratio
    assert (out / "a/mask.nii.gz").read_bytes() == edited


def test_an_old_list_does_not_undo_a_later_edit(phantom, scans, out, mask, tmp_path):
    review = write_list(tmp_path / "review.csv", ("case", "path", "mask"), ("a", scans / "a.nii.gz", mask))
    measure_mask(review, None, out)
    write_nifti(out / "a/mask.nii.gz", phantom.mask * (phantom.mask != 3), phantom.grid)
    for _ in range(2):
        assert measure_mask(review, None, out)[0].infection_ratio == 0
    write_nifti(mask, phantom.mask, phantom.grid)
    assert measure_mask(review, None, out)[0].infection_ratio == phantom.ratio


def test_a_mask_that_cannot_be_used_loses_nothing(phantom, scans, out):
    before = summary(out)["a"]["infection_ratio"]
    assert not measure_mask(scans / "a.nii.gz", scans / "b.nii.gz", out).ok
    assert (summary(out)["a"]["status"], summary(out)["a"]["infection_ratio"]) == ("ok", before)

    swapped = write_nifti(out / "a/mask.nii.gz", np.uint8([0, 2, 1, 3])[phantom.mask], phantom.grid).read_bytes()
    assert "do not lie on the patient's left and right" in predict(scans, out)[0].message
    assert (summary(out)["a"]["status"], (out / "a/mask.nii.gz").read_bytes()) == ("failed", swapped)


def test_a_tilted_series_in_a_zip_is_corrected_in_its_nrrd_and_trained_on(phantom, tmp_path):
    series = [ct_slices(phantom.hu, phantom.grid.spacing, tilt=tilt) for tilt in (15, 0)]
    write_series(tmp_path / "export/p1", series[0] + series[1])
    archive, out = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export"), tmp_path / "out"
    results = predict(archive, out, tags=["PatientID"], dicom=True)
    ((tilted, straight),) = [sorted(results, key=lambda result: not (result.folder / "mask.nrrd").exists())]
    assert not (straight.folder / "mask.nrrd").exists()
    with pytest.raises(InputError, match="none of its cases is corrected"):
        read_cases(out)

    corrected = sitk.GetImageFromArray(phantom.mask)
    corrected.CopyInformation(sitk.ReadImage(tilted.folder / "mask.nrrd"))
    sitk.WriteImage(corrected, tilted.folder / "mask.nrrd")
    assert [case.masks[0].path for case in read_cases(out)] == [tilted.folder / "mask.nrrd"]
    rows = [(result.case, result.input, "") for result in results]
    (result,) = measure_mask(write_list(tmp_path / "review.csv", ("case", "path", "mask"), *rows), None, out)
    assert (result.case, result.infection_ratio) == (tilted.case, phantom.ratio)
    assert (result.report["tags"], result.mask_path.name) == ({"PatientID": PATIENT["PatientID"]}, "mask.nii.gz")
    assert (
        measure_mask(
            write_list(
                tmp_path / "seg.csv",
                ("case", "path", "mask"),
                (*rows[list(results).index(tilted)][:2], tilted.folder / "seg.dcm"),
            ),
            None,
            out,
        )[0].infection_ratio
        == phantom.ratio
    )

    (case,) = read_cases(out)
    assert (case.name, case.patient, case.series) == (tilted.case, PATIENT["PatientID"], series[0][0].SeriesInstanceUID)
    np.testing.assert_array_equal(load(case.masks[0].path).T, phantom.mask)


def test_a_lung_without_sides_is_divided(phantom, scan, tmp_path):
    regions = {"ground glass": phantom.mask == 3, "lungs": phantom.mask > 0}
    (result,) = measure_mask(scan, write_segmentation(tmp_path / "a.seg.nrrd", regions, phantom.grid), tmp_path / "out")
    np.testing.assert_array_equal(load(result.mask_path).T, phantom.mask)
    assert "corrected" not in result.report


def test_a_lists_columns_and_the_tags_reach_the_summary_for_failed_cases_too(phantom, scans, out, tmp_path):
    slices = ct_slices(phantom.hu, phantom.grid.spacing)
    write_series(tmp_path / "dicom/gap", slices[:4] + slices[6:])
    (tmp_path / "list.tsv").write_text(
        f"Case\tPath\tAge\tstatus\tBase excess\nx:1\tdicom\\gap\t61\tdied\t-2.5\na\t{scans / 'a.nii.gz'}\t054\t=1+1\t\n"
    )
    assert not predict(tmp_path / "list.tsv", out, tags=["PatientID"]).ok
    predict(scans, out)
    columns = "status", "Age", "listed_status", "Base excess", "PatientID", "listed_case"
    assert {name: [row[column] for column in columns] for name, row in summary(out).items()} == {
        "a": ["ok", "054", "'=1+1", "", "", ""],
        "b": ["ok", "", "", "", "", ""],
        "x_1": ["failed", "61", "died", "-2.5", PATIENT["PatientID"], "x:1"],
    }


@pytest.mark.parametrize(("name", "encoding"), [("a.csv", "cp1252"), ("a.tsv", "utf-16"), ("a.xlsx", "utf-8")])
def test_a_list_in_another_form_is_told_how_to_be_saved(tmp_path, name, encoding):
    (tmp_path / name).write_text("case,path\nZoë,a.nii\n", encoding=encoding)
    ((job,), _) = find_jobs([tmp_path / name], AXIAL_CT)
    assert '"CSV UTF-8"' in job.problem


def test_names_are_safe_on_windows_and_on_disks_that_ignore_case(scan, tmp_path):
    given = ['a<b>:c|d?*"', "end.", "NUL", "com1.old", "Zoë", "zoe\u0308"]
    rows = [('"' + name.replace('"', '""') + '"', scan) for name in given]
    jobs, _ = find_jobs([write_list(tmp_path / "list.csv", ("case", "path"), *rows)], AXIAL_CT)
    assert [job.name.split("-")[0] for job in jobs] == ["a_b__c_d___", "end_", "NUL", "com1", "Zoë", "zoë"]
    assert ["-" in job.name for job in jobs] == [False, False, True, True, True, True]
    assert len({job.name.casefold() for job in jobs}) == len(given)


def test_single_dicom_files_in_a_subfolder_are_named_after_the_file(phantom, tmp_path):
    for name in ("first", "second"):
        write_series(tmp_path / "slices", ct_slices(phantom.hu[5:6], phantom.grid.spacing), f"{name}.dcm")
    assert [job.name for job in find_jobs([tmp_path], AXIAL_CT)[0]] == ["first", "second"]


def test_a_folder_without_a_register_is_taken_over_whole(phantom, scans, out, tmp_path):
    """So version 0.1.0 left it, which kept no copy of the prediction either."""
    for path in (out / REGISTER, *out.glob("*/.prediction*")):
        path.unlink()
    write_nifti(out / "a/mask.nii.gz", phantom.mask, phantom.grid)
    (other,) = predict(write_nifti(tmp_path / "b.nii.gz", phantom.hu[4:], phantom.grid), out)
    assert list(summary(out)) == ["a", "b", other.case]
    assert 0.5 < json.loads((out / "a/report.json").read_text())["correction_dice"] < 1
    assert [result.case for result in predict(scans, out)] == ["a", "b"]


def test_a_second_run_into_a_folder_is_refused(scans, out):
    with locked(out), pytest.raises(InputError, match="another run is writing to it"):
        predict(scans, out)
    assert predict(scans, out).ok


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_run_even_where_the_exception_is_swallowed(scan, tmp_path):
    code = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # The tests may run as a background job.
sys.argv[0] = 'lesionseg'
from monai_lesionseg import cli
def swallow(**options):
    while True:
        try:
            print(flush=True)
            for _ in range(10_000):
                time.sleep(0.05)
        except KeyboardInterrupt:
            pass
cli.load = lambda *arguments, **options: swallow
sys.exit(cli.main())
"""
    command = [sys.executable, "-c", code, "predict", scan, "-o", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
        assert "interrupted" in process.stderr.read()
