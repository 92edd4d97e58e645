"""What a user changes in a config holds everywhere: in training, in the trained bundle, and in its scores."""

import json

import monai.bundle
import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from monai.transforms import Compose, Flipd, Orientationd, Resized, Rotate90d, SpatialPadd

from builders import ROOT, TINY, dice, load, read_csv, settings, write_nifti
from monai_lesionseg import InputError, evaluate
from monai_lesionseg.measure.regions import Regions
from monai_lesionseg.transforms import FromWorkingGridd, LabelToImageGridd, LoadScand, LoadTruthd, ToWorkingGridd
from monai_lesionseg.transforms.tensors import mask_of, on_scan_grid
from monai_lesionseg.workflows.bundles import write_shipped_bundle
from monai_lesionseg.workflows.configs import Bundle
from monai_lesionseg.workflows.training import train

NORMALIZE = {"_target_": "NormalizeIntensityd", "keys": "image"}


def overlay(folder, content):
    (folder / "overlay.json").write_text(json.dumps(content))
    return folder / "overlay.json"


@pytest.mark.parametrize(
    "edit",
    [
        {"+preprocessing#transforms": [NORMALIZE]},
        {"+train#preprocessing#transforms": ["@mine"], "mine": NORMALIZE},
        {"to_grid": {"_target_": "Compose", "transforms": [Bundle(ROOT).config()["to_grid"], NORMALIZE]}},
    ],
)
@pytest.mark.parametrize("front", ["lesionseg", "monai.bundle"])
def test_a_step_that_is_added_to_training_travels_with_the_weights(dataset, scan, tmp_path, monkeypatch, edit, front):
    path, output = overlay(tmp_path, edit), tmp_path / "run"
    if front == "lesionseg":
        for module in ("training", "training_run"):  # It hands its config over, and never has to search for it.
            monkeypatch.delattr(f"monai_lesionseg.workflows.{module}.parser_of_monai_bundle")
        train(dataset, output, epochs=1, overlays=[path], settings=settings())
    else:
        options = {"dataset_dir": str(dataset), "output_dir": str(output), "epochs": 1, "logging_file": False}
        monai.bundle.run("training", config_file=[str(ROOT / "configs/train.json"), str(path)], **TINY, **options)
    for name, key in (("inference.json", "preprocessing"), ("train.json", "train#preprocessing")):
        image = Bundle(output / "bundle").open(name).get_parsed_content(key)({"image": scan})["image"].float()
        assert image.shape[2:] == (32, 64)
        assert [float(image.mean()), float(image.std())] == pytest.approx([0, 1], abs=0.01)
    assert str(tmp_path) not in "".join(path.read_text() for path in (output / "bundle/configs").iterdir())


def test_a_random_step_is_refused_where_prediction_would_repeat_it(dataset, tmp_path):
    path = overlay(tmp_path, {"+preprocessing#transforms": [{"_target_": "RandFlipd", "keys": "image"}]})
    with pytest.raises(InputError, match="a random one to `augmentation`"):
        train(dataset, tmp_path / "run", epochs=1, overlays=[path], settings=settings())


def test_a_run_with_other_preprocessing_is_another_run(dataset, tmp_path):
    train(dataset, tmp_path, epochs=1, settings=settings())
    record = (tmp_path / "run.json").read_bytes()
    change = "train#preprocessing#transforms=" + json.dumps(["@load_scan", "@to_grid", NORMALIZE])
    with pytest.raises(InputError, match="differs in train"):
        train(dataset, tmp_path, epochs=1, settings=[*settings(), change])
    assert (tmp_path / "run.json").read_bytes() == record
    train(dataset, tmp_path, epochs=2, settings=settings())


def test_an_edit_of_inference_json_is_scored(dataset, tmp_path):
    path = write_shipped_bundle(tmp_path / "bundle") / "configs/inference.json"
    config = json.loads(path.read_text())
    erase = {"_target_": "MapLabelValued", "keys": "pred", "orig_labels": [2], "target_labels": [1]}
    config["postprocessing"]["transforms"].append(erase)
    path.write_text(json.dumps(config))
    summary = evaluate(dataset, tmp_path / "python", bundle=tmp_path / "bundle").summary
    assert summary["infection_dice"] == 0 < 0.8 < summary["lung_dice"]
    options = {
        "bundle_root": str(tmp_path / "bundle"),
        "dataset_dir": str(dataset),
        "output_dir": str(tmp_path / "out"),
    }
    monai.bundle.run(config_file=[str(path), str(path.with_name("evaluate.json"))], logging_file=False, **options)
    assert float(read_csv(tmp_path / "out/cases.csv")[0]["infection_dice"]) == 0


@pytest.mark.parametrize("kind", ["train", "inference"])
def test_monai_finds_every_property_of_a_workflow(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow = ConfigWorkflow(str(ROOT / f"configs/{kind}.json"), workflow_type=kind, logging_file=False)
    workflow.initialize()
    assert workflow.check_properties() == []
    assert not list(tmp_path.iterdir())


def test_the_configs_evaluator_gives_its_handlers_the_segmenters_mask(scan, clean):
    config = str(ROOT / "configs/inference.json")
    workflow = ConfigWorkflow(config, workflow_type="infer", logging_file=False, bundle_root=str(ROOT))
    workflow.dataset_dir = str(scan.parent)
    workflow.initialize()
    masks, evaluator = [], workflow.evaluator
    evaluator.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: masks.append(mask_of(evaluator.state.output["pred"]))
    )
    evaluator.run()
    np.testing.assert_array_equal(masks, [np.uint8([0, 1, 1, 2])[load(clean.mask_path).T]])


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize(
    "stock",
    [
        Flipd("image", 2),
        Rotate90d("image", spatial_axes=(1, 2)),
        Orientationd("image", "RAS", labels=None),
        Resized("image", (-1, 150, 171), mode="trilinear"),
        SpatialPadd("image", (14, 230, 330)),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_stock_transform_may_move_the_image_and_label_and_mask_follow(phantom, scan, stock, before):
    regions, ours = Regions({"lung": []}), ToWorkingGridd(size=(200, 240), window=(-1000, 0), crop_to_body=not before)
    case = Compose([LoadScand(), stock, ours] if before else [LoadScand(), ours, stock])({"image": scan})
    case["label"] = on_scan_grid(np.int8(phantom.mask > 0)[None], case["scan"])
    label = LabelToImageGridd()(case)["label"].float()
    assert label.shape == case["image"].shape
    assert case["image"][label > 0.9].float().median() < 0.2  # The label lies on the dark lungs.
    mask = FromWorkingGridd(regions)(case | {"pred": label - 0.5})["pred"]
    assert dice(mask_of(mask) > 0, phantom.mask > 0) > 0.97
    np.testing.assert_allclose(mask.affine, phantom.grid.axial_affine, atol=1e-4)


def test_two_regions_lie_side_by_side_within_a_third(phantom, scan, tmp_path):
    regions = Regions({name: [name] for name in ("lung", "glass", "solid")}, {"glass": "lung", "solid": "lung"})
    values = np.where(phantom.mask == 3, np.where(phantom.hu < -300, 2, 3), phantom.mask > 0).astype(np.uint8)
    path, labels = write_nifti(tmp_path / "mask.nii", values, phantom.grid), {"1": "lung", "2": "glass", "3": "solid"}
    case = LoadTruthd(regions, labels)(LoadScand()({"image": scan, "label": path}))
    np.testing.assert_array_equal(case["label"], [values > 0, values == 2, values == 3])

    logits = 2.0 * case["label"].float() - 1
    logits[1][torch.from_numpy(values != 1)] += 1.5  # Now also positive outside the lung, and under the solid part.
    np.testing.assert_array_equal(mask_of(FromWorkingGridd(regions)(case | {"pred": logits})["pred"]), values)
    with pytest.raises(InputError, match="with the outer one first"):
        Regions(regions.aliases, {"lung": "glass"})


def test_ignored_voxels_cost_no_loss_and_no_score(phantom, scan, clean, tmp_path):
    values = np.uint8(load(clean.mask_path).T > 0)
    values[:, :, :72] = 2
    path = write_nifti(tmp_path / "mask.nii", values, phantom.grid)
    item = {"image": str(scan), "masks": [{"path": str(path), "labels": {"1": "lung", "2": "ignore"}}]}
    (tmp_path / "dataset.json").write_text(json.dumps({"training": [item]}))
    assert evaluate(tmp_path, tmp_path / "out", split="all").summary["lung_dice"] == 1
    parser = Bundle(ROOT).open("train.json", dataset_dir=tmp_path)
    lung, infection = parser.get_parsed_content("train#dataloader#volumes")[0]["label"]
    assert max(lung[..., :150].max(), infection.max()) < 0 <= lung[..., 170:].min()
