"""``Segmenter`` on images in memory, beside the command line on the same images as files."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import torch
from monai.metrics import DiceMetric
from monai.transforms import LoadImage, Orientation
from PIL import Image

from builders import load, run, write_nifti
from monai_lesionseg import InputError, Segmenter, predict
from picture_phantoms import radiograph_phantom, skin_phantom


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter()


@pytest.mark.parametrize(
    ("order", "flips"),
    list(zip(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3), strict=False)),
)
def test_every_type_and_axis_order_gives_the_command_lines_mask(segmenter, phantom, tmp_path, order, flips):
    path = write_nifti(tmp_path / "scan.nii.gz", phantom.hu, phantom.grid, order, flips)
    (written,) = predict(path, tmp_path / "out")
    expected, image = load(written.mask_path), nib.load(path)
    for given in (path, str(path), image, LoadImage()(path), LoadImage(ensure_channel_first=True)(path)):
        result = segmenter(given)
        np.testing.assert_array_equal(result.mask, expected, strict=True)
        assert result.lung_ml == pytest.approx(written.lung_ml)
    np.testing.assert_array_equal(segmenter(image.get_fdata(), affine=image.affine).mask, expected)
    np.testing.assert_array_equal(segmenter(SimpleITK.ReadImage(path)).mask, expected.T)


def test_a_users_script_from_loadimage_to_a_monai_metric(segmenter, phantom, scan, tmp_path):
    truth = write_nifti(tmp_path / "truth.nii", phantom.mask, phantom.grid)
    image, label = (Orientation("SAR", labels=None)(LoadImage(ensure_channel_first=True)(p)) for p in (scan, truth))
    mask = torch.from_numpy(segmenter(image).mask)
    dices = DiceMetric(include_background=False, num_classes=4)(mask[None, None], label[None])
    assert dices.shape == (1, 3)
    assert dices.min() > 0.7


@pytest.mark.parametrize(("task", "pixels"), [("skin", skin_phantom()[0]), ("cxr", radiograph_phantom((200, 256))[0])])
def test_a_picture_in_memory_gives_the_command_lines_mask(tmp_path, task, pixels):
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    expected, segmenter = np.asarray(Image.open(predict(path, tmp_path, task=task)[0].mask_path)), Segmenter(task=task)
    for given in (path, pixels, Image.open(path), SimpleITK.ReadImage(path)):
        np.testing.assert_array_equal(segmenter(given).mask, expected)
    for first in (False, True):  # MONAI puts a picture's width first.
        np.testing.assert_array_equal(segmenter(LoadImage(ensure_channel_first=first)(path)).mask, expected.T)


def test_a_result_has_the_reports_figures_and_writes_only_when_saved(segmenter, scan, clean, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = nib.Nifti1Image(load(scan), nib.load(scan).affine)
    result = segmenter(image)
    image.dataobj[:] = 0  # The result has its own copy.
    assert not list(tmp_path.iterdir())
    assert result.scan.voxels.any()
    assert result.report == clean.report
    assert all(hasattr(result, key) for key in clean.report)
    assert result.left.lower.infection_ml == clean.report["left"]["lower"]["infection_ml"]

    result.save("case")
    assert json.loads((tmp_path / "case/report.json").read_text()) == clean.report
    np.testing.assert_array_equal(load(tmp_path / "case/mask.nii.gz"), result.mask)
    (tmp_path / "case/mask.nii.gz").write_text("corrected by a person")
    with pytest.raises(InputError, match="did not write this file"):
        result.save("case")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda hu, affine: (hu, None), "Give a volume's affine="),
        (lambda hu, affine: (hu * np.nan, affine), "NaN"),
        (lambda hu, affine: (hu, affine[:3]), "4 x 4"),
        (lambda hu, affine: (hu + 1024, affine), "--rescale 1 -1024"),
        (lambda hu, affine: (nib.Nifti1Image(hu, affine), affine), "an affine of its own"),
    ],
)
def test_an_unclear_image_names_the_cause(segmenter, phantom, spoil, message):
    image, affine = spoil(phantom.hu.T, phantom.grid.affine)
    with pytest.raises(InputError, match=message):
        segmenter(image, affine=affine)


@pytest.mark.usefixtures("own_networks")
def test_threads_share_one_segmenter(segmenter, phantom):
    volumes = [np.roll(phantom.hu.T, shift, axis=1) for shift in range(-4, 4)]
    alone = [segmenter(volume, affine=phantom.grid.affine).mask for volume in volumes]
    fresh = Segmenter()  # Its first calls also race to compile the network.
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(lambda v: fresh(v, affine=phantom.grid.affine).mask, volumes)), alone
        )


def test_the_library_leaves_the_process_as_it_was(scan, dataset, tmp_path):
    code = """
import ctypes, gc, os, sys
os.register_at_fork(before=lambda: print("forked"))
sys.addaudithook(lambda event, args: event == "ctypes.dlsym" and args[1] == "mallopt" and print("mallopt"))
import monai_lesionseg
from monai.bundle import ConfigParser
config = {"imports": ["$import monai_lesionseg"], "net": {"_target_": "MSLUnet"}}
network = ConfigParser(config).get_parsed_content("net")
assert type(network).__module__ == "monai_lesionseg.networks.mslunet"
from monai_lesionseg import evaluate, predict
assert predict(sys.argv[1], sys.argv[3]).ok and evaluate(sys.argv[2], sys.argv[3]).ok
assert "openvino" in sys.modules and "openvino_telemetry" not in sys.modules
assert gc.get_freeze_count() == 0
"""
    done = run("-c", code, scan, dataset, tmp_path)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
