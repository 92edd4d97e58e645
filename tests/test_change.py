import csv
import json

import nibabel as nib
import numpy as np
import pytest

from builders import ct_slices, write_nifti, write_series
from monai_lesionseg import Change, InputError, Segmenter, change, measure_mask
from monai_lesionseg.cli import main
from monai_lesionseg.datasets.phantom import chest_phantom


@pytest.fixture(scope="module")
def chest():
    return chest_phantom((20, 96, 96))


@pytest.fixture(scope="module")
def finished(chest, tmp_path_factory):
    """Two finished results of one scan. In the second, the left lung's infection is gone."""
    folder = tmp_path_factory.mktemp("finished")
    masks = {"march": chest.mask, "april": np.where((chest.mask == 3) & (np.arange(96) >= 48), 1, chest.mask)}
    for name, mask in masks.items():
        scan = write_nifti(folder / f"{name}.nii", chest.hu, chest.grid)
        measure_mask(scan, write_nifti(folder / f"{name}-mask.nii", mask.astype("u1"), chest.grid), folder / "out")
    return folder / "out/march", folder / "out/april"


def test_finished_results_are_compared_by_their_own_masks(finished, tmp_path, capsys):
    assert main(["change", *map(str, finished), "--output", str(tmp_path)]) == 0
    report, first = (json.loads(path.read_text()) for path in (tmp_path / "change.json", finished[0] / "report.json"))
    assert report["resolved_ml"] == pytest.approx(first["left"]["infection_ml"], rel=0.02)
    assert report["persisting_ml"] + report["resolved_ml"] == pytest.approx(first["infection_ml"])
    assert report["new_ml"] < 1
    assert report["difference"]["infection_ml"] == pytest.approx(-first["left"]["infection_ml"])
    assert sum(lobe["resolved_ml"] for lobe in report["lobes"].values()) == pytest.approx(report["resolved_ml"])
    assert report["warnings"] == []
    assert f"{report['resolved_ml']:.0f}" in capsys.readouterr().out
    change_map, mask = nib.load(tmp_path / "change.nii.gz"), nib.load(finished[0] / "mask.nii.gz")
    assert np.array_equal(change_map.affine, mask.affine)
    assert np.array_equal(change_map.get_fdata() >= 2, mask.get_fdata() == 3)
    assert all((tmp_path / name).is_file() for name in ("change.html", "before/report.html", "after/mask.nii.gz"))


def test_a_list_of_pairs_grows_resumes_and_survives_a_bad_row(chest, finished, tmp_path):
    write_nifti(tmp_path / "scan.nii", chest.hu, chest.grid)
    table, output = tmp_path / "pairs.csv", tmp_path / "out"
    table.write_text("case,before,after,Arm\nsame,scan.nii,scan.nii,placebo\nlost,scan.nii,gone.nii,drug\n")
    same, lost = change(table, output=output)
    assert same.report["persisting_ml"] == pytest.approx(same.report["before"]["infection_ml"], rel=0.01)
    assert "gone.nii" in lost.message
    written = (output / "same/change.json").stat().st_mtime_ns
    table.write_text(f"case,before,after\nsame,scan.nii,scan.nii\nbetter,{finished[0]},{finished[1]}\n")
    assert change(table, output=output).ok
    assert (output / "same/change.json").stat().st_mtime_ns == written
    rows = {row["case"]: row for row in csv.DictReader((output / "summary.csv").read_text("utf-8-sig").splitlines())}
    assert {name: row["status"] for name, row in rows.items()} == {"same": "ok", "lost": "failed", "better": "ok"}
    assert rows["lost"]["Arm"] == "drug"
    assert float(rows["better"]["difference_infection_ratio"]) < 0


def test_an_unforeseen_error_fails_only_its_pair(finished, tmp_path, monkeypatch):
    def run_out_of_memory(*_):
        raise MemoryError

    monkeypatch.setattr("monai_lesionseg.workflows.change.align", run_out_of_memory)
    march, april = finished
    (tmp_path / "pairs.tsv").write_text(f"case\tbefore\tafter\na\t{march}\t{april}\nb\t{april}\t{march}\n")
    results = change(tmp_path / "pairs.tsv", output=tmp_path / "out")
    assert ["MemoryError" in result.message for result in results] == [True, True]
    assert (tmp_path / "out/summary.csv").read_text().count("failed") == 2


def test_a_result_is_not_laid_over_another_scan_that_took_the_place_of_its_own(chest, finished, tmp_path):
    scan = write_nifti(tmp_path / "scan.nii", chest.hu, chest.grid)
    (case,) = measure_mask(scan, write_nifti(tmp_path / "mask.nii", chest.mask, chest.grid), tmp_path / "out")
    write_nifti(scan, chest_phantom(chest.hu.shape, lesions=()).hu, chest.grid)
    (result,) = change(case.folder, finished[1], tmp_path / "change")
    assert (result.status, "has changed since" in result.message) == ("failed", True)


def test_lungs_that_do_not_align_get_plain_differences_and_no_map(chest, tmp_path):
    segmenter = Segmenter()
    whole, part = (segmenter(hu, affine=chest.grid.axial_affine) for hu in (chest.hu, chest.hu[9:]))
    compared = Change(whole, part)
    assert (compared.new_ml, compared.axial_map, compared.report["lung_volume_change"]) == (None, None, None)
    assert compared.report["difference"]["lung_ml"] == pytest.approx(part.lung_ml - whole.lung_ml)
    assert "no change map" in compared.warnings[0]
    assert {path.name for path in compared.save(tmp_path).glob("change.*")} == {"change.json", "change.html"}


def test_other_patient_ids_and_another_breath_are_warned_of_without_showing_the_ids(chest, tmp_path):
    for name, stretch in (("SECRET-A", 1), ("SECRET-B", 1.2)):
        slices = ct_slices(chest.hu, chest.grid.spacing * (stretch, 1, 1))
        for dataset in slices:
            dataset.PatientID = name
        write_series(tmp_path / name[-1], slices)
    (result,) = change(tmp_path / "A", tmp_path / "B", tmp_path / "out")
    assert "different PatientIDs" in result.message
    assert "A deeper breath alone lowers" in result.message
    assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


@pytest.mark.parametrize(
    ("rows", "message"), [("", "lists no pair"), ("a,x,y\nA,x,z\n", "another name"), ("a,x,\n", "has no 'after'")]
)
def test_an_unusable_list_is_refused(tmp_path, rows, message):
    (tmp_path / "pairs.csv").write_text(f"case,before,after\n{rows}")
    with pytest.raises(InputError, match=message):
        change(tmp_path / "pairs.csv", output=tmp_path / "out")


def test_the_folder_of_a_cohort_is_neither_a_scan_nor_an_output(finished, tmp_path):
    cohort = finished[0].parent
    assert "Give the folder of one case" in change(cohort, finished[1], tmp_path)[0].message
    with pytest.raises(InputError, match="Choose another output folder"):
        change(*finished, cohort)
