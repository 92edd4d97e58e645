"""Data sets that no task is for: their layouts, the plan, and what the trained bundle takes."""

import contextlib
import json
import logging
import shutil

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.transforms import LoadImage
from PIL import Image

from builders import ROOT, ct_slices, dice, load, settings, write_nifti, write_series
from monai_lesionseg import InputError, Segmenter, evaluate, predict
from monai_lesionseg.datasets import read_cases
from monai_lesionseg.transforms import LabelToImageGridd
from monai_lesionseg.transforms.tensors import on_scan_grid
from monai_lesionseg.workflows.configs import Bundle, under_changes
from monai_lesionseg.workflows.planning import make_plan, needs_plan
from monai_lesionseg.workflows.training import train
from monai_lesionseg.workflows.training_history import History
from own_data import ct_case, mr_case, save, write_own_data
from picture_phantoms import radiograph_phantom


def record(folder):
    return json.loads((folder / "run.json").read_text())


def edit(root, **changes):
    path = root / "dataset.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def on_working_grid(plan, item):
    """A case as the network is trained on it, and the parser that did it."""
    parser = Bundle(ROOT).under(plan).open("train.json")
    return LabelToImageGridd()(parser.get_parsed_content("validate#preprocessing")(item)), parser


@pytest.fixture(scope="module")
def tumours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tumours")
    truth = write_own_data(folder, "mr", "nnunet", 7)
    return folder, train(folder, folder / "run", epochs=10), truth


def test_nested_regions_are_learned_from_four_channels(tumours, tmp_path):
    folder, bundle, truth = tumours
    facts = record(folder / "run")
    assert min(facts["metrics"][f"val_{name}_dice"] for name in ("whole_tumor", "tumor_core", "enhancing_tumor")) > 0.8
    (result,) = predict(folder / "imagesTs", tmp_path, bundle=bundle, runtime="torch")
    assert result.mask_path.parent.name == "new"
    assert min(dice(load(result.mask_path) >= value, truth >= value) for value in (1, 2, 3)) > 0.8
    assert json.loads((bundle / "configs/metadata.json").read_text())["plan"] == facts["plan"]
    assert "MR volumes of FLAIR, T1w, t1gd, T2w" in (bundle / "docs/README.md").read_text()
    assert all(np.ptp(Image.open(folder / "run" / name)) for name in ("curves.png", "predictions.png"))


def test_channels_may_come_in_any_form(tumours, tmp_path):
    folder, bundle, _ = tumours
    files, segmenter = sorted((folder / "imagesTs").glob("new_*")), Segmenter(bundle=bundle, runtime="torch")
    stacked = nib.concat_images(list(map(nib.load, files)))
    nib.save(stacked, path := tmp_path / "stacked_0001.nii.gz")
    sitk.WriteImage(sitk.Compose(list(map(sitk.ReadImage, files))), tmp_path / "vectors.nrrd")
    expected = segmenter(files[0]).mask
    for image in (
        files[2],
        files,
        path,
        stacked,
        LoadImage(ensure_channel_first=True)(path),
        tmp_path / "vectors.nrrd",
    ):
        np.testing.assert_array_equal(segmenter(image).mask, expected)
    with pytest.raises(InputError, match="it has 1 channel, and this model takes 4: FLAIR"):
        segmenter(shutil.copy(files[0], tmp_path))
    with pytest.raises(InputError, match="it is a volume with air in HU"):
        segmenter(nib.Nifti1Image(np.stack([ct_case(np.random.default_rng(0))[0]] * 4, -1), stacked.affine))


def test_a_planned_bundle_can_be_fine_tuned(tumours, tmp_path):
    folder, bundle, _ = tumours
    tuned = train(folder, tmp_path, bundle=bundle, finetune=True, epochs=1)
    assert evaluate(folder, tmp_path, bundle=tuned, runtime="torch").summary["whole_tumor_dice"] > 0.8


@pytest.mark.parametrize(("kind", "count"), [("colour", 20), ("ct", 7)])
def test_monai_bundle_plans_too_and_keeps_the_users_overrides(kind, count, tmp_path):
    truth = write_own_data(tmp_path, kind, "decathlon", count)
    options = {"dataset_dir": str(tmp_path), "output_dir": str(tmp_path / "run"), "epochs": 10, "batch_size": 5}
    options |= {"loss#recall_weight": 0.55, "logging_file": False}
    monai.bundle.run("training", config_file=str(ROOT / "configs/train.json"), **options)
    config = record(tmp_path / "run")["config"]
    assert (config["task"], config["batch_size"], config["loss"]["recall_weight"]) == ("own", 5, 0.55)
    (result,) = predict(tmp_path / "imagesTs", tmp_path / "out", bundle=tmp_path / "run/bundle", runtime="torch")
    mask = np.asarray(Image.open(result.mask_path)) if kind == "colour" else load(result.mask_path)
    assert min(dice(mask == value, truth == value) for value in (1, 2)) > 0.8


def test_a_bundle_for_mr_takes_mr_dicom_and_gives_the_data_sets_own_values(tmp_path, caplog):
    image, mask, affine = mr_case(np.random.default_rng(0))
    for name in "ab":
        save(tmp_path / f"{name}.nii", image[..., 0], affine)
        save(tmp_path / f"{name}_mask.nii", np.uint8([0, 9, 9, 4])[mask], affine)
    items = [{"image": f"{name}.nii", "label": f"{name}_mask.nii"} for name in "ab"]
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"4": "core", "9": "rim"}, "training": items}))
    with caplog.at_level(logging.INFO):
        bundle = train(tmp_path, tmp_path / "run", epochs=8)
    assert "2 for training (a, b); none for validation" in caplog.text
    assert "It holds epoch 8 of 8, the last" in caplog.text

    slices = ct_slices(image[..., 0].T, (6, 2, 2), signed=True)
    ct = write_series(tmp_path / "series/ct", slices)
    for one in slices:
        one.Modality = "MR"
    (result,) = predict(write_series(tmp_path / "series/mr", slices), tmp_path / "out", bundle=bundle, runtime="torch")
    found = load(result.mask_path)
    assert {0, 9} <= set(np.unique(found)) <= {0, 4, 9}
    assert result.report["labels"]["rim"]["voxels"] == np.count_nonzero(found == 9)
    with pytest.raises(InputError, match="its modality is CT, not MR"):
        Segmenter(bundle=bundle, runtime="torch")(ct)


def test_the_layouts_give_the_same_cases(tmp_path):
    cases = []
    for layout in ("nnunet", "nnunet-v1", "decathlon"):
        write_own_data(tmp_path / layout, "mr", layout, 3)
        found = {case.name: case for case in read_cases(tmp_path / layout)}
        assert sorted(case.split for case in found.values()) == ["test", "train", "val"]
        plan = make_plan(list(found.values())) | {"grid_size": [64, 64]}  # Thin shells would get a finer one.
        cases.append(on_working_grid(plan, found["case_000"].item())[0])
    for case in cases[1:]:
        torch.testing.assert_close(case["image"].as_tensor(), cases[0]["image"].as_tensor())
        torch.testing.assert_close(case["label"].sum(dim=0), cases[0]["label"][0], atol=0.002, rtol=0)


def test_regions_and_the_ignore_label_become_channels(tmp_path):
    write_own_data(tmp_path, "mr", "nnunet", 1)
    edit(tmp_path, labels={"background": 0, "left": 2, "right": 1, "both": [1, 2], "ignore": 3})
    (case,) = read_cases(tmp_path)
    plan = make_plan([case])
    assert plan["labels"] == {"4": "both", "1": "right", "2": "left"}
    assert plan["within"] == {"left": "both", "right": "both"}
    label = on_working_grid(plan, case.item())[1].get_parsed_content("validate#preprocessing")(case.item())["label"]
    values = load(case.masks[0].path).T[:, ::-1, ::-1]
    np.testing.assert_array_equal(label, np.int8([[0, 1, 1, -1], [0, 1, 0, -1], [0, 0, 1, -1]])[:, values])

    edit(tmp_path, labels={"background": 0, "a": [1, 2], "b": [2, 3]})
    with pytest.raises(InputError, match="'a' and 'b' overlap"):
        read_cases(tmp_path)


def test_nnunets_own_splits_are_kept_and_a_patients_frames_stay_together(tmp_path):
    write_own_data(tmp_path, "colour", "nnunet", 12)
    for path in tmp_path.glob("*Tr/case*"):
        patient, frame = divmod(int(path.name[5:8]), 3)
        path.rename(path.with_name(f"patient{patient}_frame{frame}{path.name[8:]}"))
    assert len({(case.name[:8], case.split) for case in read_cases(tmp_path)}) == 4
    names = [case.name for case in read_cases(tmp_path)]
    (tmp_path / "splits_final.json").write_text(json.dumps([{"train": names[2:], "val": names[:2]}]))
    assert [case.name for case in read_cases(tmp_path) if case.split == "val"] == names[:2]


def test_every_bad_case_is_listed_at_once(tmp_path):
    write_own_data(tmp_path, "mr", "nnunet", 7)
    image, mask, affine = mr_case(np.random.default_rng(0))
    (tmp_path / "imagesTr/case_000_0002.nii.gz").unlink()
    (tmp_path / "labelsTr/case_001.nii.gz").unlink()
    (tmp_path / "imagesTr/case_002_0000.nii.gz").write_bytes(b"cut short")
    save(tmp_path / "labelsTr/case_003.nii.gz", mask + 5, affine)
    save(tmp_path / "labelsTr/case_004.nii.gz", mask[1:], affine)
    save(tmp_path / "imagesTr/case_005_0001.nii.gz", image[1:, ..., 1], affine)
    with pytest.raises(InputError, match="6 cases cannot be used") as caught:
        train(tmp_path, tmp_path / "run")
    assert [f"case_{n:03}" in str(caught.value) for n in range(7)] == [True] * 6 + [False]
    assert not (tmp_path / "run").exists()


def test_a_tasks_bad_cases_are_listed_at_once_too(dataset, tmp_path):
    folder = shutil.copytree(dataset, tmp_path / "data")
    for name in ("images/c1", "lungs/c2", "images/c3"):  # One is for training, one for validation, and one for testing.
        (folder / f"{name}.nii.gz").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"(?s)3 cases cannot be used.*c1.*c2.*c3"):
        train(folder, tmp_path / "run", settings=settings())


def test_the_plan_slices_along_the_coarsest_axis_and_the_mask_comes_back(tmp_path):
    write_own_data(tmp_path, "ct", "nnunet", 2, shape=(8, 64, 96), spacing=(-9, -2, 2))
    cases = read_cases(tmp_path)
    plan = make_plan(cases)
    assert (plan["plane"], plan["grid_size"], plan["modalities"]) == ("sagittal", [96, 64], ["CT"])
    assert -200 < plan["window"][0] < 20 < 140 < plan["window"][1] < 400
    case, parser = on_working_grid(plan, cases[0].item())
    assert case["image"].shape == (3, 8, 96, 64)
    mask = parser.get_parsed_content("to_mask")(case | {"pred": case["label"].float() - 0.5})["pred"]
    np.testing.assert_array_equal(mask[0], load(cases[0].masks[0].path).T)


def test_organs_that_keep_to_their_sides_are_not_mirrored_sideways(tmp_path):
    for kind, is_mirrored in (("ct", False), ("colour", True)):
        write_own_data(tmp_path / kind, kind, "nnunet", 20)
        assert ([-1] in make_plan(read_cases(tmp_path / kind))["flips"]) == is_mirrored


@pytest.mark.parametrize(
    ("channel", "names", "is_planned"),
    [("CT", ["lung", "covid"], False), ("T2", ["lung", "covid"], True), ("CT", ["liver", "lesion"], True)],
)
def test_a_chest_ct_keeps_the_tasks_settings(tmp_path, channel, names, is_planned):
    write_own_data(tmp_path, "ct", "nnunet", 1)
    edit(tmp_path, channel_names={"0": channel}, labels={name: n for n, name in enumerate(["background", *names])})
    assert needs_plan(Bundle(ROOT).config("train.json"), read_cases(tmp_path), own_labels=False) == is_planned


def test_values_just_below_zero_do_not_make_a_model_for_mr_take_ct(tmp_path):
    write_own_data(tmp_path, "mr", "decathlon", 2)
    image, _, affine = mr_case(np.random.default_rng(0))
    for name in ("case_000", "case_001"):
        save(tmp_path / f"imagesTr/{name}.nii.gz", image - 1, affine)
        plan = make_plan(read_cases(tmp_path))
        assert (plan["modalities"], plan["kinds"]) == (["MR"], ["a volume without air in HU"])


def test_a_bundle_that_was_trained_on_noisy_scans_takes_them(phantom, tmp_path):
    noise = np.random.default_rng(0).normal(0, 150, phantom.hu.shape) * (phantom.hu > -200)
    for folder, voxels in (("images", np.maximum(phantom.hu + noise, -1024)), ("lungs", phantom.mask > 0)):
        write_nifti(tmp_path / folder / "a.nii", voxels.astype(np.int16), phantom.grid)
    with pytest.raises(InputError, match="too noisy"):
        Segmenter(runtime="torch")(tmp_path / "images/a.nii")
    options = ["learning_rate=1e-9", "augmentation#transforms=[]", "batch_size=2"]
    bundle = train(tmp_path, tmp_path / "run", finetune=True, epochs=1, settings=options)
    assert Segmenter(bundle=bundle, runtime="torch")(tmp_path / "images/a.nii").mask.any()


@pytest.mark.parametrize("change", ["small", "inverted", "none"])
def test_a_bundle_takes_radiographs_like_its_own_and_keeps_the_other_checks(tmp_path, change):
    pixels, mask = radiograph_phantom((96, 96))
    pictures = {"none": (pixels, mask), "inverted": (255 - pixels, mask)}
    pictures["small"] = np.pad(pixels, 120, mode="edge"), np.pad(mask, 120)  # As in a picture of a whole infant.
    for name, (image, labels) in pictures.items():
        save(tmp_path / f"{name}.png", image, None)
        save(tmp_path / f"{name}_mask.png", np.uint8(labels > 0), None)
    items = {
        name: {"image": str(tmp_path / f"{name}.png"), "label": f"{tmp_path / name}_mask.png"} for name in pictures
    }
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"1": "lung"}, "training": [items[change]]}))
    bundle = train(tmp_path, tmp_path / "run", task="cxr", epochs=1, settings=settings())

    model = Bundle(bundle).open().get_parsed_content("model")
    for name, refusal in (("none", None), ("small", "no lung was found"), ("inverted", "it is inverted")):
        case = model.load_scan(items[name])
        # The true lungs stand in for those of a network that has learned them.
        case["pred"] = on_scan_grid(np.uint8(pictures[name][1] > 0)[None, None], case["scan"])
        with contextlib.nullcontext() if name in (change, "none") else pytest.raises(InputError, match=refusal):
            model.to_result(case)


def test_a_datalist_with_a_lesion_alone_is_told_how_to_get_a_plan(tmp_path, caplog):
    write_own_data(tmp_path, "mr", "decathlon", 1)
    edit(tmp_path, modality=None, labels={"1": "lesion"})
    with caplog.at_level(logging.INFO), pytest.raises(InputError):
        train(tmp_path, tmp_path / "run")
    assert "train with --own-labels" in caplog.text


def test_the_bundle_holds_the_best_epoch_also_after_resuming(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(History, "dice", lambda self, epoch: {"lung": {1: 0.9, 2: 0.5}[epoch]})

    def weights(epochs, *more):
        bundle = train(dataset, tmp_path, epochs=epochs, settings=[*settings(), *more])
        return torch.load(bundle / "models/model.pt", weights_only=True), (bundle / "docs/README.md").read_text()

    (first, _), (best, card), (last, _) = weights(1), weights(2), weights(2, "keep_best=false")
    torch.testing.assert_close(best, first, atol=0, rtol=0)
    assert "those of epoch 1, the best in validation" in card
    torch.testing.assert_close(last, dict(torch.load(tmp_path / "checkpoint.pt", weights_only=True)["network"]))
    assert not torch.equal(last["head.0.weight"], first["head.0.weight"])


def test_a_users_changes_go_on_top_of_an_overlay_that_comes_later():
    def config(size, *steps, **arguments):
        return {"size": size, "steps": {"transforms": list(steps)}, "loss": {"_target_": "Loss", **arguments}}

    default, overlay = config([1], "a", p=1, q=1), config([2], "b", "c", p=2, r=2)
    assert under_changes(overlay, default, default) == overlay
    assert under_changes(overlay, config([1, 3], "a", "d", p=1, q=3), default) == config(
        [1, 3], "b", "c", "d", p=2, q=3, r=2
    )
    assert under_changes(overlay, config([1], "a", "c", q=1), default) == config([2], "b", "c", r=2)
