"""What earlier releases wrote still opens. Their own code, taken from the history, writes the files."""

import io
import json
import os
import re
import shutil
import subprocess
import tarfile

import monai.bundle
import numpy as np
import pytest
import torch
from PIL import Image

from builders import ROOT, TINY, load, quick_start, read_csv, run, settings, write_pictures
from monai_lesionseg import InputError, Segmenter, evaluate, predict
from monai_lesionseg.cli import main
from monai_lesionseg.datasets import read_cases
from monai_lesionseg.workflows.training import train
from picture_phantoms import radiograph_phantom, skin_phantom

SKIN_THEN = TINY | {"augmentation#transforms": [], "network_def#features": [16, 16, 32, 32, 32]}
"""A release's task gets these defaults, so that today's are others. Random numbers have changed too."""

PROGRAM = """
import json
from monai_lesionseg import predict
from monai_lesionseg.workflows import bundles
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
training.train(dataset, "ct-run", epochs=1, device="cpu", settings=settings)
"""
TRAINING = """
import shutil, sys
from monai_lesionseg.workflows import training, training_run
name = "_save_checkpoint" if hasattr(training_run.TrainingRun, "_save_checkpoint") else "_keep_checkpoint"
save = getattr(training_run.TrainingRun, name)
def keep_the_first_epoch(self, trainer, *arguments):
    save(self, trainer, *arguments)
    if trainer.state.epoch == 1:
        shutil.copytree(self.folder, f"stopped-{self.folder.name}")
setattr(training_run.TrainingRun, name, keep_the_first_epoch)
training.train("moles", "skin-run", task="skin", network="msdcanet", epochs=3, device="cpu")
training.train("two", "tuned-run", task="skin", network="mslunet", finetune=True, epochs=1, device="cpu")
"""


def written_by(release, program, folder, *arguments):
    archive = subprocess.run(["git", "archive", release, "bundle", "configs", "models"], cwd=ROOT, capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip("needs the repository's history")
    tarfile.TarFile(fileobj=io.BytesIO(archive.stdout)).extractall(folder / "code", filter="data")
    task, weights = folder / "code/configs/tasks/skin.json", folder / "code/models/skin/mslunet.pt"
    task.write_text(json.dumps(json.loads(task.read_text()) | SKIN_THEN))
    weights.write_bytes((folder / "code/models/polyp/mslunet.pt").read_bytes())
    for name, count in (("moles", 8), ("two", 2)):
        write_pictures(folder / name, [skin_phantom((48, 64), seed) for seed in range(count)])
    Image.fromarray(radiograph_phantom()[0]).save(folder / "chest.png")
    done = run("-c", program, *arguments, cwd=folder, env=quick_start(folder / "code/bundle"))
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def released(scan, dataset, tmp_path_factory):
    return written_by("32dc60d", TRAINING + PROGRAM, tmp_path_factory.mktemp("released"), scan, dataset, *settings())


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return written_by("442c5b7", TRAINING, tmp_path_factory.mktemp("later"))


@pytest.fixture(params=["released", "later"])
def either(request):
    return request.getfixturevalue(request.param)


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


def test_an_upgraded_bundle_trains_under_monai_bundle(later, tmp_path):
    bundle = shutil.copytree(later / "skin-run/bundle", tmp_path / "skin")
    assert main(["upgrade", str(bundle)]) == 0
    options = {"bundle_root": str(bundle), "dataset_dir": str(later / "two"), "output_dir": str(tmp_path / "run")}
    monai.bundle.run(config_file=str(bundle / "configs/train.json"), logging_file=False, epochs=1, **options)
    assert Segmenter(bundle=tmp_path / "run/bundle", runtime="torch").model.input_shape == [3, 32, 64]


@pytest.mark.parametrize("front", ["lesionseg", "monai.bundle"])
def test_a_checkpoint_resumes_to_the_weights_that_it_would_have_reached(either, tmp_path, front):
    stopped = shutil.copytree(either / "stopped-skin-run", tmp_path / "run")
    if front == "lesionseg":
        train(either / "moles", stopped, task="skin", network="msdcanet", epochs=3, device="cpu")
    else:
        configs = [str(ROOT / "configs" / name) for name in ("train.json", "tasks/skin.json")]
        options = {"dataset_dir": str(either / "moles"), "output_dir": str(stopped), "epochs": 3, "device": "cpu"}
        monai.bundle.run("training", config_file=configs, logging_file=False, finetune=False, **options)
    own, expected = (
        torch.load(r / "bundle/models/model.pt", weights_only=True) for r in (stopped, either / "skin-run")
    )
    torch.testing.assert_close(own, expected, atol=0, rtol=0)
    assert Segmenter(bundle=stopped / "bundle", runtime="torch").model.input_shape == [3, 32, 64]


@pytest.mark.parametrize("change", ["seed=1", "roi_size=[64,64]", "loss#recall_weight=0.9", "window=[0,99]"])
def test_other_options_are_still_another_run(either, change):
    with pytest.raises(InputError, match=f"differs in {re.split('[#=]', change)[0]}"):
        train(either / "moles", either / "stopped-skin-run", task="skin", network="msdcanet", settings=[change])


def test_fine_tuning_on_two_cases_goes_on_with_its_split_and_its_first_weights(either):
    path = either / "stopped-tuned-run/run.json"
    before = json.loads(path.read_text())
    for epochs in (2, 3):  # The second finds a record in today's form.
        train(either / "two", path.parent, task="skin", network="mslunet", finetune=True, epochs=epochs)
    after, kept = json.loads(path.read_text()), ("train", "val", "initial_weights_sha256")
    assert (after["epochs"], len(after["val"])) == (3, 1)
    assert [after[key] for key in kept] == [before[key] for key in kept]


def test_a_ct_run_resumes(released, dataset):
    train(dataset, released / "stopped-ct-run", epochs=2, device="cpu", settings=settings())
    assert json.loads((released / "stopped-ct-run/run.json").read_text())["epochs"] == 2


def test_a_datalist_gives_its_cases(released, dataset):
    assert read_cases(released / "datalist.json") == read_cases(dataset)


def test_an_output_folder_is_brought_up_to_date(released, scan, clean):
    assert predict(scan, released / "cohort")[0].report == clean.report
    assert [row["status"] for row in read_csv(released / "cohort/summary.csv")] == ["ok"]
