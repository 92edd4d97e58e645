import hashlib
import json
import os

import nibabel as nib
import numpy as np
import pytest
import torch
from PIL import Image

from builders import ROOT, ct_slices, dice, load, read_csv, run, write_nifti, write_series
from monai_lesionseg import InputError, predict
from monai_lesionseg.cli import main
from monai_lesionseg.cli.read_ahead import ReadAhead
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.io.dicom_headers import AXIAL_CT
from monai_lesionseg.io.grid import Grid
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.transforms import LoadScand
from monai_lesionseg.workflows.cases import find_jobs


def axial(result):
    return read_image(result.mask_path, labels=True).voxels


@pytest.mark.parametrize("network", ["msdcanet", "mslunet"])
def test_shipped_weights_find_the_phantoms_lungs_and_lesions(phantom, scan, tmp_path, network):
    (result,) = predict(scan, tmp_path, network=network)
    mask = axial(result)
    assert dice(mask > 0, phantom.mask > 0) > 0.93
    assert dice(mask == 3, phantom.mask == 3) > 0.7
    assert not ((mask == 1) & (phantom.mask == 2)).any()
    assert not ((mask == 2) & (phantom.mask == 1)).any()
    assert result.infection_ratio == (mask == 3).sum() / (mask > 0).sum()
    assert result.lung_ml == pytest.approx((mask > 0).sum() * np.prod(phantom.grid.spacing) / 1000)
    stomach_and_outside = (phantom.hu < -940) & (phantom.mask == 0) & (np.arange(12) < 3)[:, None, None]
    assert (mask[stomach_and_outside] > 0).sum() < 10


def test_a_healthy_phantom_has_next_to_no_infection(tmp_path):
    healthy = chest_phantom((12, 192, 192), lesions=())
    assert (
        predict(write_nifti(tmp_path / "a.nii", healthy.hu, healthy.grid), tmp_path / "out")[0].infection_ratio < 0.01
    )


def test_the_files_are_as_documented(scan, clean):
    mask, report = nib.load(clean.mask_path), json.loads((clean.folder / "report.json").read_text())
    assert (mask.shape, mask.get_data_dtype()) == (nib.load(scan).shape, np.uint8)
    np.testing.assert_array_equal(mask.affine, nib.load(scan).affine)
    assert report["schema_version"] == 1
    assert report["weights_sha256"] == hashlib.sha256((ROOT / "models/model.pt").read_bytes()).hexdigest()
    (row,) = read_csv(clean.folder.parent / "summary.csv")
    assert list(row)[:7] == ["case", "input", "status", "message", "infection_ratio", "lung_ml", "infection_ml"]
    assert (row["case"], row["input"], row["status"]) == ("scan", str(scan), "ok")
    assert float(row["left_lower_infection_ml"]) == report["left"]["lower"]["infection_ml"]


def test_every_form_gives_the_clean_result_on_its_own_grid(phantom, clean, tmp_path):
    padded = np.where(phantom.hu < -1250, -1250, phantom.hu).astype("f4")
    inputs = [
        write_nifti(tmp_path / "turned.nii", phantom.hu, phantom.grid, (2, 0, 1), (-1, 1, -1)),
        write_nifti(tmp_path / "mirrored.nii", padded, phantom.grid, (0, 1, 2), (-1, -1, 1)),
        write_series(tmp_path / "prone", ct_slices(phantom.hu, phantom.grid.spacing, turned=(True, True))),
        write_series(tmp_path / "tilted", ct_slices(phantom.hu, phantom.grid.spacing, tilt=20)),
    ]
    for path, result in zip(inputs, predict(inputs, tmp_path / "out"), strict=True):
        grid, mask = read_image(path).grid, nib.load(result.mask_path)
        assert mask.shape == grid.shape
        np.testing.assert_allclose(mask.affine, grid.affine, atol=1e-4)
        np.testing.assert_array_equal(axial(result), axial(clean))
        cosine = np.cos(np.radians(20 * (result.case == "tilted")))
        assert result.infection_ml == pytest.approx(clean.infection_ml * cosine, rel=1e-4)


def test_a_wide_field_of_view_with_deep_padding_changes_little(phantom, clean, tmp_path):
    wide = np.pad(phantom.hu, ((0, 0), (10, 50), (30, 6)), constant_values=-3024)
    (result,) = predict(
        write_nifti(tmp_path / "a.nii", wide, Grid(wide.shape[::-1], phantom.grid.affine)), tmp_path / "out"
    )
    assert result.infection_ratio == pytest.approx(clean.infection_ratio, abs=0.005)
    assert result.lung_ml == pytest.approx(clean.lung_ml, rel=0.01)


def test_a_picture_gives_an_area_ratio_in_any_lung_window(tmp_path):
    phantom = chest_phantom((12, 256, 288))
    windows = {
        "a.png": (-1250, 250),
        "b.png": (-1400, 200),
        "c.png": (-1024, 600),
        "d.jpg": (-1350, 150),
        "e.png": (-1100, 1500),
    }
    for name, (low, high) in windows.items():
        grey = (255 * (phantom.hu[5].clip(low, high) - float(low)) / (high - low)).astype(np.uint8)
        Image.fromarray(grey).convert("RGB" if name == "b.png" else "L").save(tmp_path / name, quality=92)
    results = predict(tmp_path, tmp_path / "out")
    assert len(results) == len(windows)
    for result in results:
        mask = Image.open(result.folder / "mask.png")
        assert (mask.mode, mask.size) == ("P", (288, 256))
        assert dice(np.asarray(mask) == 1, phantom.mask[5] == 1) > 0.85
        assert result.infection_ratio == pytest.approx(results[0].infection_ratio, abs=0.01)
        assert result.infection_ratio == (np.asarray(mask) == 3).sum() / (np.asarray(mask) > 0).sum() > 0.05
        assert result.lung_ml is result.report["lung_mean_hu"] is None


def test_pictures_that_are_no_ct_are_refused(tmp_path):
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    lungs = sum(np.exp(-(((x - side) / 0.25) ** 2) - (y / 0.6) ** 2) for side in (-0.45, 0.45))
    radiograph = 215 - 140 * lungs - 90 * x**4 + 25 * y + 8 * np.sin(30 * y + 8 * x**2)
    Image.fromarray(radiograph.clip(0, 255).astype(np.uint8)).save(tmp_path / "radiograph.png")
    Image.new("RGB", (64, 64), (200, 90, 80)).save(tmp_path / "skin.png")
    Image.new("L", (64, 64), 9).save(tmp_path / "void.png")
    messages = [result.message for result in predict(tmp_path, tmp_path / "out")]
    assert all(cause in message for cause, message in zip(["radiograph?", "colour", "blank"], messages, strict=True))


def test_one_dicom_slice_has_a_ratio_and_no_volumes(phantom, tmp_path):
    (result,) = predict(
        write_series(tmp_path / "one", ct_slices(phantom.hu[5:6], phantom.grid.spacing)), tmp_path / "out"
    )
    assert load(result.mask_path).shape == (144, 128, 1)
    assert result.infection_ratio == pytest.approx((phantom.mask[5] == 3).sum() / (phantom.mask[5] > 0).sum(), abs=0.01)
    assert result.lung_ml is result.report["left"]["infection_ml"] is result.report["severity_score"] is None


def test_no_lung_is_refused_and_cut_lungs_get_a_warning(phantom, tmp_path):
    abdomen = np.where((phantom.mask > 0) | (phantom.hu > -900), np.maximum(phantom.hu, 20), phantom.hu)[[0] * 12]
    write_nifti(tmp_path / "abdomen.nii", abdomen, phantom.grid)
    write_nifti(tmp_path / "cut.nii", phantom.hu[5:], phantom.grid)
    abdomen, cut = predict(tmp_path, tmp_path / "out")
    assert (abdomen.status, cut.status) == ("failed", "ok")
    assert "abdomen.nii: no lung was found" in abdomen.message
    assert "cuts off the lungs at the" in cut.warnings[0]
    assert "bottom" in cut.warnings[0]


def test_a_given_lung_mask_replaces_the_predicted_one(phantom, scan, clean, tmp_path):
    given = (phantom.mask > 0) & (np.arange(128) > 40)[:, None]
    (result,) = predict(
        scan, tmp_path / "out", lung_mask=write_nifti(tmp_path / "m.nii", given * np.uint8(255), phantom.grid)
    )
    np.testing.assert_array_equal(axial(result) > 0, given)
    assert (axial(result)[given & (axial(clean) == 3)] == 3).all()
    with pytest.raises(InputError, match="one mask cannot serve 2 cases"):
        predict([scan, tmp_path / "m.nii"], tmp_path / "out", lung_mask=tmp_path / "m.nii")


def test_an_explicit_rescale_restores_the_clean_result(phantom, clean, tmp_path):
    path = write_nifti(tmp_path / "scan.nii", phantom.hu + 1024, phantom.grid)
    assert main(["predict", str(path), "--output", str(tmp_path / "out"), "--rescale", "1", "-1024"]) == 0
    assert json.loads((tmp_path / "out/scan/report.json").read_text()) == clean.report


def test_exit_codes(scan, tmp_path, capsys):
    (tmp_path / "broken.nii").write_text("no image")
    output = ["--output", str(tmp_path / "out")]
    assert main(["predict", str(tmp_path / "broken.nii"), str(tmp_path / "absent"), str(scan), *output]) == 1
    assert [row["status"] for row in read_csv(tmp_path / "out/summary.csv")] == ["failed", "failed", "ok"]
    assert "absent: no such file or folder" in capsys.readouterr().out
    assert main(["predict", str(scan), *output]) == 0
    assert main(["predict", str(scan), *output, "--bundle", str(tmp_path)]) == 2
    assert main(["predict", str(scan), *output, "--tags", "Patient"]) == 2


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    arguments = ["predict", tmp_path / "Zoë", "--output", tmp_path / "out"]
    done = run("-m", "monai_lesionseg", *arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Zo\\xeb: no such file" in done.stdout


def test_help_and_usage_errors_do_not_import_torch():
    for arguments, code in ((["--help"], 0), (["predict"], 2)):
        done = run("-X", "importtime", "-m", "monai_lesionseg", *arguments)
        assert done.returncode == code
        assert "argparse" in done.stderr
        assert " torch" not in done.stderr.replace("eager torch", "")


def test_the_commands_stand_ins_save_imports_and_change_no_result(scan, clean, tmp_path):
    code = """
import sys
from monai_lesionseg.cli import main, imports
assert main() == 0
assert not set(imports.UNUSED_BY_SHIPPED_MODELS) & set(sys.modules)
assert "monai.losses" not in sys.modules
from monai.data.ultrasound_confidence_map import hilbert
assert hilbert([1.0, 0.0, -1.0, 0.0]).imag.round().tolist() == [0, 1, 0, -1]
"""
    done = run("-c", code, "predict", scan, "--output", tmp_path)
    assert done.returncode == 0, done.stderr
    for name in ("mask.nii.gz", "report.json"):
        assert (tmp_path / "scan" / name).read_bytes() == (clean.folder / name).read_bytes()


def test_a_scan_that_was_read_ahead_is_used_only_while_its_file_is_the_same(phantom, tmp_path, monkeypatch):
    path = write_nifti(tmp_path / "scan.nii.gz", phantom.hu, phantom.grid)
    (job,), _ = find_jobs([path], AXIAL_CT)
    early, late = ReadAhead(path), ReadAhead(path)
    early.thread.join(), late.thread.join()
    own, other = early.offer([{"image": job.source}, {"image": "another"}])
    with monkeypatch.context() as patch:
        patch.delattr("monai_lesionseg.cli.read_ahead.read_image")
        np.testing.assert_array_equal(LoadScand()(own)["scan"].voxels, phantom.hu)
    assert "read" not in other
    write_nifti(path, phantom.hu + 1, phantom.grid)
    np.testing.assert_array_equal(late.offer([{"image": job.source}])[0]["read"]().voxels, phantom.hu + 1)


def test_demo(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    true, predicted = (float(line.split()[-1].rstrip("%")) for line in lines[1:3])
    assert "synthetic" in lines[0]
    assert predicted == pytest.approx(true, abs=2.5)
    assert (255, 110, 30, 255) in {colour for _, colour in Image.open(tmp_path / "overlay.png").getcolors(1 << 16)}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_gives_the_cpu_mask(scan, tmp_path):
    cpu, cuda = (axial(predict(scan, tmp_path / device, device=device)[0]) for device in ("cpu", "cuda"))
    assert min(dice(cpu == label, cuda == label) for label in (1, 2, 3)) > 0.99
