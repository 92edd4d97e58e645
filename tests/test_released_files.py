"""What version 0.1.0 wrote still opens. Its own code, taken from the history, writes the files."""

import io
import json
import os
import shutil
import subprocess
import tarfile

import monai.bundle
import numpy as np
import pytest
import torch
from PIL import Image

from builders import ROOT, load, read_csv, run, settings, write_pictures
from monai_lesionseg import Segmenter, evaluate, predict
from monai_lesionseg.cli import main
from monai_lesionseg.datasets import read_cases
from monai_lesionseg.workflows.training import train
from picture_phantoms import radiograph_phantom, skin_phantom

RELEASE = "32dc60d"
PROGRAM = """
import json, pathlib, shutil, sys
from monai_lesionseg import predict
from monai_lesionseg.workflows import bundles, training, training_run
scan, dataset, *settings = sys.argv[1:]
training.prepare(dataset, "datalist.json")
predict(scan, "cohort", runtime="torch")
bundles.write_shipped_bundle("cxr", "cxr")
predict("chest.png", "cxr-out", bundle="cxr", runtime="torch")

# The CT's mask as it is without the one correction that is gone.
path = bundles.write_shipped_bundle("ct") / "configs/inference.json"
original, config = path.read_bytes(), json.loads(path.read_bytes())
assert config["to_mask"]["transforms"].pop(2)["_target_"].endswith("AdaptToAerationd")
path.write_text(json.dumps(config))
predict(scan, "ct-out", bundle="ct", runtime="torch")
path.write_bytes(original)

save = training_run.TrainingRun._save_checkpoint
def keep_the_first_epoch(self, trainer, network):
    save(self, trainer, network)
    if trainer.state.epoch == 1:
        shutil.copytree(self.folder, f"stopped-{self.folder.name}")
training_run.TrainingRun._save_checkpoint = keep_the_first_epoch
plain = [*settings, "augmentation#transforms=[]"]  # Random numbers are drawn in another order now.
training.train("moles", "skin-run", task="skin", epochs=3, device="cpu", settings=plain)
training.train(dataset, "ct-run", epochs=1, device="cpu", settings=settings)
"""


@pytest.fixture(scope="module")
def released(scan, dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE, "bundle", "configs", "models"], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip("needs the repository's history")
    tarfile.TarFile(fileobj=io.BytesIO(archive.stdout)).extractall(folder / "code", filter="data")
    write_pictures(folder / "moles", [skin_phantom((48, 64), seed) for seed in range(8)])
    Image.fromarray(radiograph_phantom()[0]).save(folder / "chest.png")
    variables = os.environ | {"PYTHONPATH": str(folder / "code/bundle")}
    done = run("-c", PROGRAM, scan, dataset, *settings(), cwd=folder, env=variables)
    assert done.returncode == 0, done.stderr
    return folder


def test_bundles_give_the_masks_that_they_gave(released, scan):
    ct, cxr = (Segmenter(bundle=released / name, runtime="torch") for name in ("ct", "cxr"))
    np.testing.assert_array_equal(ct(scan).mask, load(released / "ct-out/scan/mask.nii.gz"))
    np.testing.assert_array_equal(cxr(released / "chest.png").mask, Image.open(released / "cxr-out/chest/mask.png"))


def test_an_upgraded_bundle_runs_under_monai_bundle_and_keeps_its_old_configs(released, scan, tmp_path):
    bundle = shutil.copytree(released / "ct", tmp_path / "ct")
    assert main(["upgrade", str(bundle)]) == main(["upgrade", str(bundle)]) == 0
    options = {"bundle_root": str(bundle), "input": str(scan), "output_dir": str(tmp_path / "out"), "runtime": "torch"}
    monai.bundle.run(config_file=str(bundle / "configs/inference.json"), logging_file=False, **options)
    np.testing.assert_array_equal(load(tmp_path / "out/scan/mask.nii.gz"), load(released / "ct-out/scan/mask.nii.gz"))
    for path in (released / "ct/configs").iterdir():
        assert (bundle / "configs-0.1.0" / path.name).read_bytes() == path.read_bytes()


def test_a_bundle_can_be_fine_tuned(released, dataset, tmp_path):
    bundle = train(dataset, tmp_path, bundle=released / "ct-run/bundle", finetune=True, epochs=1)
    assert evaluate(dataset, tmp_path, bundle=bundle, runtime="torch").ok


def test_a_checkpoint_resumes_to_the_weights_that_it_would_have_reached(released, dataset):
    options = {"device": "cpu", "settings": settings()}
    plain = options | {"settings": [*settings(), "augmentation#transforms=[]"]}
    bundle = train(released / "moles", released / "stopped-skin-run", task="skin", epochs=3, **plain)
    own, expected = (
        torch.load(b / "models/model.pt", weights_only=True) for b in (bundle, released / "skin-run/bundle")
    )
    torch.testing.assert_close(own, expected, atol=0, rtol=0)
    train(dataset, released / "stopped-ct-run", epochs=2, **options)
    assert json.loads((released / "stopped-ct-run/run.json").read_text())["epochs"] == 2


def test_a_datalist_gives_its_cases(released, dataset):
    assert read_cases(released / "datalist.json") == read_cases(dataset)


def test_an_output_folder_is_brought_up_to_date(released, scan, clean):
    assert predict(scan, released / "cohort")[0].report == clean.report
    assert [row["status"] for row in read_csv(released / "cohort/summary.csv")] == ["ok"]
