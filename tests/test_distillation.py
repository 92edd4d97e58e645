"""``train --teacher``, with a DINOv2 so small that the tests make it themselves."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import train_weights
from builders import dice, settings, write_pictures
from monai_lesionseg import InputError, Segmenter
from monai_lesionseg.cli import main
from monai_lesionseg.engines import PartialDiceBCELoss
from monai_lesionseg.engines.distillation import DistillationLoss, Lesson, unexplained_share
from monai_lesionseg.io.weights import read_weights
from monai_lesionseg.transforms import acquisition
from monai_lesionseg.workflows.distillation import distil
from picture_phantoms import skin_phantom
from train_weights import Recipe, train_networks

SMALL = settings({"grid_size": [32, 32], "roi_size": [32, 32], "crop_size": [32, 32], "batch_size": 4})


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("pretrained")
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=4, num_attention_heads=2)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def moles(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("moles"), [skin_phantom((48, 64), seed) for seed in range(12)])


@pytest.fixture(scope="module")
def run(pretrained, moles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    options = ["--task", "skin", "--network", "unet", "--epochs", "60", *(f"--set={own}" for own in SMALL)]
    assert main(["train", str(moles), "--teacher", str(pretrained), "--output", str(folder), *options]) == 0
    return folder


def test_teacher_and_student_learn_and_the_student_needs_no_teacher(run):
    pixels, truth = skin_phantom((48, 64), 99)
    for bundle in (run / "teacher/bundle", run / "bundle"):
        assert dice(Segmenter(bundle=bundle, runtime="torch")(pixels).mask > 0, truth > 0) > 0.8
    assert not any("eacher" in path.read_text() for path in (run / "bundle/configs").iterdir())


def test_the_teacher_starts_from_the_pretrained_weights(run, pretrained):
    from transformers import Dinov2Model

    tuned = torch.load(run / "teacher/bundle/models/model.pt", weights_only=True)
    start = Dinov2Model.from_pretrained(pretrained).embeddings.position_embeddings
    torch.testing.assert_close(tuned["backbone.embeddings.position_embeddings"], start.detach())


def test_an_earlier_run_lends_its_teacher_to_another_network_of_the_same_task(run, moles, tmp_path):
    distil(moles, tmp_path / "a", teacher=run, task="skin", network="mslunet", epochs=1, settings=SMALL)
    assert not (tmp_path / "a/teacher").exists()
    assert json.loads((tmp_path / "a/run.json").read_text())["config"]["teacher"] == str(run / "teacher/bundle")
    with pytest.raises(InputError, match="this teacher's regions, channels and window"):
        distil(moles, tmp_path / "b", teacher=run, task="skin", epochs=1, settings=[*SMALL, "channels=1"])


def test_what_is_no_teacher_is_refused(run, moles, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    for teacher, cause in ((tmp_path, "no DINOv2 model"), (run / "bundle", "no teacher"), (moles, "cannot be read")):
        with pytest.raises(InputError, match=cause):
            distil(moles, tmp_path / "run", teacher=teacher, task="skin")


def test_the_shipped_recipe_teaches_networks_side_by_side(pretrained, moles, tmp_path):
    recipe = Recipe("skin", 1600, 160, 4, 8, SMALL[:3], str(pretrained))
    train_networks(recipe, [moles], tmp_path, ["mslunet", "unet"])
    pixels, truth = skin_phantom((48, 64), 99)
    for name in ("teacher", "mslunet", "unet"):
        assert dice(Segmenter(bundle=tmp_path / name, runtime="torch")(pixels).mask > 0, truth > 0) > 0.8, name
    for other in (replace(recipe, images=320), replace(recipe, settings=[*recipe.settings, "learning_rate=0.1"])):
        with pytest.raises(SystemExit, match="another recipe"):
            train_networks(other, [moles], tmp_path, ["mslunet", "unet"])


def test_a_recipe_with_a_teacher_is_not_compiled(moles, tmp_path):
    with pytest.raises(SystemExit, match="cannot be compiled"):
        train_networks(Recipe("skin", 32, 32, compiled=True), [moles], tmp_path, ["unet"])


def test_a_run_keeps_the_weights_that_it_started_from(tmp_path):
    for shipped in (torch.zeros(2), torch.ones(2)):
        start = train_weights.first_start(tmp_path / "start.pt", "a plan", {"mslunet": {"bias": shipped}})
        assert start["mslunet"]["bias"].tolist() == [0, 0]


def test_the_shipped_recipe_resumes_exactly(moles, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    recipe = Recipe("skin", 0, 24, 4, 2, SMALL[:3])
    train_networks(recipe, [moles], tmp_path / "whole", ["unet"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train_weights, "CHECKPOINT_SECONDS", 0)
        patch.setattr(train_weights.logger, "info", interrupt)
        train_networks(recipe, [moles], tmp_path / "parts", ["unet"])
    train_networks(recipe, [moles], tmp_path / "parts", ["unet"])
    torch.testing.assert_close(*(read_weights(tmp_path / run / "unet/models/model.pt") for run in ("whole", "parts")))


def test_the_teacher_labels_what_the_data_set_does_not():
    features, taught = torch.randn(2, 4, 4, 4), torch.randn(2, 1, 8, 8)
    lesson, loss = Lesson(torch.randn(2, 1, 8, 8), features, taught, features), DistillationLoss(PartialDiceBCELoss())
    assert loss(lesson, -torch.ones_like(taught)) == loss(lesson, (taught > 0).float()) != loss(lesson, taught * 0)


def test_features_are_compared_up_to_a_linear_map():
    features = torch.randn(4, 6, 16, 16)
    assert unexplained_share(features, torch.conv2d(features, torch.randn(9, 6, 1, 1), torch.randn(9))) < 0.001
    assert unexplained_share(features, torch.randn(4, 9, 16, 16)) > 0.95


def test_a_false_mark_on_an_empty_image_costs_only_with_an_empty_weight():
    label = torch.zeros(2, 1, 16, 16)
    label[0, :, :8] = 1
    logits = 20 * label - 10
    logits[1, :, :2] = 10
    without, with_weight = (PartialDiceBCELoss(image_weight=1, empty_weight=own)(logits, label) for own in (0, 1))
    assert with_weight - without == pytest.approx(0.5 * 32 / (32 + 2.56), abs=0.01)


@pytest.mark.parametrize("name", ["Processing", "Border", "Export", "Patchwork", "Blend"])
def test_an_augmentation_changes_the_image_and_keeps_its_known_labels_on_it(name):
    label = torch.zeros(8, 1, 48, 48)
    for sample, (top, left) in zip(label, np.random.default_rng(0).integers(2, 22, (8, 2)), strict=True):
        sample[:, top : top + 24, left : left + 24] = 1
    transform = getattr(acquisition, f"Rand{name}Batch")(prob=1).set_random_state(0)
    batch = transform({"image": 0.25 + 0.5 * label, "label": label.clone()})
    assert not torch.allclose(batch["image"], 0.25 + 0.5 * label, atol=0.01)
    if name == "Blend":
        assert (batch["label"] < 0).all()
    else:
        assert (batch["image"][batch["label"] > 0.9] > 0.45).float().mean() > 0.98
    transform({key: own.to("meta") for key, own in batch.items()})  # It makes no tensor on another device.
