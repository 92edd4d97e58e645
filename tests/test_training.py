import json

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from builders import ROOT, TINY, flags, load, quick_start, run, settings
from monai_lesionseg import InputError, evaluate, predict
from monai_lesionseg.cli import main
from monai_lesionseg.io import nifti, readers
from monai_lesionseg.workflows.overrides import override
from monai_lesionseg.workflows.training import train
from monai_lesionseg.workflows.training_run import TrainingRun

TRAINING = ["-m", "monai.bundle", "run", "training"]


def weights(bundle):
    return torch.load(bundle / "models/model.pt", weights_only=True)


def record(folder):
    return json.loads((folder / "run.json").read_text())


@pytest.fixture(scope="module")
def trained(dataset, tmp_path_factory):
    """The documented command, with an override of the network that the bundle has to remember."""
    output, shipped = tmp_path_factory.mktemp("run"), (ROOT / "models/model.pt").read_bytes()
    options = TINY | {
        "dataset_dir": dataset,
        "epochs": 60,
        "output_dir": output,
        "network_def#features": "S",
        "network_def#patch_size": 1,
        "augmentation#transforms": [],  # Paint that is sized for the full grid would cover these few pixels.
    }
    done = run(*TRAINING, "--config_file", "configs/train.json", *flags(options), cwd=ROOT, env=quick_start())
    assert done.returncode == 0, done.stderr
    assert "Epoch 60 of 60" in done.stderr
    assert (ROOT / "models/model.pt").read_bytes() == shipped
    return output


def test_training_learns_and_leaves_a_bundle_that_scores_the_same(trained, dataset, tmp_path):
    metrics = record(trained)["metrics"]
    assert metrics["val_lung_dice"] > 0.85
    assert metrics["val_infection_dice"] > 0.5
    summary = evaluate(dataset, tmp_path, split="val", bundle=trained / "bundle", runtime="f32").summary
    for name in ("lung_dice", "lung_iou", "lung_asd_mm", "infection_dice"):
        assert summary[name] == pytest.approx(metrics[f"val_{name}"], abs=0.005)
    assert predict(dataset / "images/c3.nii.gz", tmp_path / "out", bundle=trained / "bundle").ok


def test_a_run_records_itself(trained):
    facts = record(trained)
    assert (facts["config"]["seed"], facts["config"]["epochs"], facts["versions"]["torch"]) == (
        0,
        60,
        torch.__version__,
    )
    assert [[item["case"] for item in facts[split]] for split in ("train", "val")] == [["c0", "c1"], ["c2"]]
    logged = {"train_loss": {}, "val_lung_dice": {}, "val_infection_dice": {}}
    for file in (trained / "tensorboard").iterdir():
        events = EventAccumulator(str(file)).Reload()
        for tag in logged.keys() & events.Tags()["scalars"]:
            logged[tag] |= {event.step: event.value for event in events.Scalars(tag)}
    losses, lung, infection = logged.values()
    assert (list(losses), list(lung)) == (list(range(1, 61)), list(range(6, 61, 6)))
    assert losses[58] + losses[59] + losses[60] < (losses[1] + losses[2] + losses[3]) / 2
    kept = facts["kept_epoch"]
    assert lung[kept] + infection[kept] == pytest.approx(max(lung[epoch] + infection[epoch] for epoch in lung))
    for tag in ("val_lung_dice", "val_infection_dice"):
        assert facts["metrics"][tag] == pytest.approx(logged[tag][kept])


def test_a_killed_run_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch):
    options = {"epochs": 3, "settings": settings(), "device": "cpu"}
    reads = []
    monkeypatch.setattr(readers, "read_nifti", lambda file, **how: reads.append(file) or nifti.read_nifti(file, **how))
    straight = weights(train(dataset, tmp_path / "straight", **options))
    assert len(reads) == len(set(reads)) == 12  # Each file is decoded once.

    save = TrainingRun._keep_checkpoint

    def die_in_the_second_epoch(self, trainer):
        if trainer.state.epoch == 2:
            raise KeyboardInterrupt
        save(self, trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("monai_lesionseg.workflows.training_run.CHECKPOINT_SECONDS", 0)
        patch.setattr(TrainingRun, "_keep_checkpoint", die_in_the_second_epoch)
        train(dataset, tmp_path / "killed", **options)
    assert torch.load(tmp_path / "killed/checkpoint.pt", weights_only=True)["epoch"] == 1
    for _ in range(2):  # The second finds nothing left to do.
        torch.testing.assert_close(weights(train(dataset, tmp_path / "killed", **options)), straight, atol=0, rtol=0)

    with pytest.raises(InputError, match="differs in seed"):
        train(dataset, tmp_path / "killed", epochs=3, settings=[*settings(), "seed=1"])
    other = weights(train(dataset, tmp_path / "other", epochs=3, settings=[*settings(), "seed=1"]))
    assert not torch.equal(other["head.0.weight"], straight["head.0.weight"])


def test_a_folder_called_bundle_is_not_overwritten(dataset, tmp_path):
    (tmp_path / "bundle").mkdir()
    (tmp_path / "bundle/mine.py").touch()
    with pytest.raises(InputError, match="exists and is not empty"):
        train(dataset, tmp_path)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("epoch=3", "Did you mean epochs?"), ("network_def#featurs=S", "featurs"), ("seed", "ID=VALUE")],
)
def test_a_misspelled_override_is_an_error(dataset, tmp_path, capsys, setting, message):
    assert main(["train", str(dataset), "--output", str(tmp_path), "--set", setting]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "value"), [("false", False), ("False", False), ("None", None), ("[1, 2]", [1, 2]), ("a b", "a b")]
)
def test_an_override_takes_json_python_or_text(text, value):
    parser = ConfigParser({"tile": True})
    override(parser, f"tile={text}")
    assert parser["tile"] == value


@pytest.mark.parametrize("network", ["msdcanet", "mslunet"])
def test_fine_tuning_with_own_labels_and_three_channels(tmp_path, network):
    """The two shapes are equally bright, so only their colour tells them apart."""
    random, items = np.random.default_rng(0), []
    for n in range(12):
        mask = np.zeros((48, 80), np.uint8)
        for value in random.permutation([1, 4]):
            y, x = random.integers(0, 28), random.integers(0, 60)
            mask[y : y + 20, x : x + 20] = value
        colours = np.uint8([[40, 40, 40], [230, 40, 40], [0, 0, 0], [0, 0, 0], [40, 40, 230]])
        Image.fromarray(colours[mask]).save(tmp_path / f"i{n}.png")
        Image.fromarray(mask).save(tmp_path / f"m{n}.png")
        items.append({"image": f"i{n}.png", "label": f"m{n}.png"})
    labels = {"0": "background", "1": "red", "4": "blue"}
    (tmp_path / "dataset.json").write_text(
        json.dumps({"labels": labels, "training": items[1:], "validation": items[:1]})
    )
    options = [*settings(), "channels=3", "learning_rate=0.01"]
    bundle = train(
        tmp_path, tmp_path / "run", network=network, finetune=True, own_labels=True, epochs=40, settings=options
    )

    metadata = json.loads((bundle / "configs/metadata.json").read_text())["network_data_format"]
    assert metadata["outputs"]["mask"]["channel_def"] == {"0": "background", "1": "red", "2": "blue"}
    assert metadata["inputs"]["image"]["num_channels"] == 3
    assert min(record(tmp_path / "run")["metrics"][f"val_{name}_dice"] for name in ("red", "blue")) > 0.75
    (result,) = predict(tmp_path / "i0.png", tmp_path / "out", bundle=bundle)
    assert result.report["labels"]["blue"]["area_pixels"] == (np.asarray(Image.open(result.mask_path)) == 2).sum() > 0


def test_fine_tuning_starts_from_the_shipped_weights_and_takes_more_labels(dataset, tmp_path):
    masks = [
        {"path": str(dataset / "lungs/c0.nii.gz"), "labels": {"1": "organ"}},
    ]
    (tmp_path / "dataset.json").write_text(
        json.dumps({"training": [{"image": str(dataset / "images/c0.nii.gz"), "masks": masks}]})
    )
    options = [*settings(), "learning_rate=1e-9"]
    bundle = train(tmp_path, tmp_path / "run", finetune=True, own_labels=True, epochs=1, settings=options)
    tuned, shipped = weights(bundle), weights(ROOT)
    torch.testing.assert_close(tuned["bottleneck.shortcut.0.weight"], shipped["bottleneck.shortcut.0.weight"].float())
    assert len(tuned["head.0.bias"]) == len(shipped["head.0.bias"]) / 2
    assert load(predict(dataset / "images/c1.nii.gz", tmp_path / "out", bundle=bundle)[0].mask_path).max() <= 1


def test_a_label_cannot_become_an_expression(dataset, tmp_path):
    item = {"image": str(dataset / "images/c0.nii.gz"), "label": str(dataset / "lungs/c0.nii.gz")}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"1": "$exit(3)"}, "training": [item]}))
    with pytest.raises(InputError, match="cannot stand in a config"):
        train(tmp_path, tmp_path / "run", own_labels=True)


def test_two_processes_agree_and_one_writes(dataset, tmp_path):
    dump = "$torch.save(@network.state_dict(), str(@output_dir) + '-rank' + str(torch.distributed.get_rank()))"
    (tmp_path / "dump.json").write_text(json.dumps({"finalize": [dump]}))
    configs = ["configs/train.json", "configs/multi_gpu_train.json", str(tmp_path / "dump.json")]
    options = TINY | {"config_file": configs, "dataset_dir": dataset, "epochs": 8, "output_dir": tmp_path / "run"}
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2"]
    if torch.cuda.device_count() == 1:
        pytest.skip("needs no GPU, or two")
    done = run(*launcher, *TRAINING, *flags(options), cwd=ROOT, env=quick_start())
    assert done.returncode == 0, done.stderr
    for rank in (0, 1):
        own = torch.load(tmp_path / f"run-rank{rank}", map_location="cpu", weights_only=True)
        torch.testing.assert_close(dict(own), weights(tmp_path / "run/bundle"), atol=0, rtol=0)
    assert done.stderr.count("Epoch 8 of 8") == done.stderr.count("The trained bundle is in") == 1
    assert len({file.name.split(".")[-2] for file in (tmp_path / "run/tensorboard").iterdir()}) == 1  # Process ids.
    alone = evaluate(dataset, tmp_path / "alone", split="val", bundle=tmp_path / "run/bundle", runtime="torch").summary
    assert record(tmp_path / "run")["metrics"] == pytest.approx(
        {f"val_{k}": v for k, v in alone.items() if v is not None and k != "failed_cases"}, abs=1e-3
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_training_learns_in_mixed_precision(dataset, tmp_path):
    train(dataset, tmp_path, device="cuda", epochs=40, settings=settings())
    assert record(tmp_path)["metrics"]["val_lung_dice"] > 0.8
