import json

import nibabel as nib
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch import nn

import ablate
from builders import TINY, load, read_csv, settings, write_dataset, write_pictures
from monai_lesionseg import InputError, Segmenter, evaluate, predict
from monai_lesionseg.choices import ALL_NETWORKS
from monai_lesionseg.cli import main
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.io.nifti import encode_nifti
from monai_lesionseg.measure.body import body_box
from monai_lesionseg.networks.cost import cost_of
from monai_lesionseg.studies.explanation import explain, grad_cam
from monai_lesionseg.studies.robustness import AddNoised
from monai_lesionseg.workflows.bundles import bundle_configs, write_bundle
from monai_lesionseg.workflows.configs import Bundle
from monai_lesionseg.workflows.training import train
from picture_phantoms import skin_phantom

SETS = [f"--set={setting}" for setting in settings()]
# On a tiny grid, nearly all of a step goes into orthogonalizing the widest kernels.
WIDTHS = [16, 32, 48, 64, 64]
NARROW = {
    "msdcanet_paper": {"network_def#features": WIDTHS},
    "mslunet_paper": {"network_def#features": WIDTHS, "network_def#decoder_features": [48, 32, 16, 16]},
    "plain_unet": {"network_def#features": WIDTHS, "network_def#decoder_features": [48, 32, 16, 16]},
    "unet": {"network_def#channels": WIDTHS},
    "unetpp": {"network_def#features": [*WIDTHS, 16]},
    "attention_unet": {"network_def#channels": WIDTHS},
}


def command(*arguments):
    return main(list(map(str, arguments)))


def is_drawn(path):
    return np.asarray(Image.open(path).convert("L")).std() > 5


@pytest.fixture(scope="module")
def moles(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("moles"), [skin_phantom((48, 64), seed) for seed in range(8)])


def test_another_tools_masks_are_scored_as_they_are_labelled(dataset, tmp_path, capsys):
    for n in range(4):
        lung, infection = (load(dataset / folder / f"c{n}.nii.gz") for folder in ("lungs", "infection"))
        found = infection * (np.arange(64) < 32)[:, None, None]
        affine = nib.load(dataset / f"lungs/c{n}.nii.gz").affine
        nib.save(nib.Nifti1Image((lung + 4 * found).astype(np.uint8), affine), path := tmp_path / f"c{n}.nii.gz")
    arguments = ["evaluate", dataset, "--split", "all", "--masks", tmp_path, "--output", tmp_path / "out"]
    assert command(*arguments) == 2
    assert "say what its values mean" in capsys.readouterr().err
    assert command(*arguments, "--mask-labels", "1=lung,5=infection") == 0
    row = read_csv(tmp_path / "out/cases.csv")[-1]
    figures = [float(row[name]) for name in ("lung_dice", "infection_precision", "infection_recall")]
    assert figures == pytest.approx([1, 1, found.sum() / infection.sum()])
    recall = next(row for row in read_csv(tmp_path / "out/metrics.csv") if row["metric"] == "infection_recall")
    assert float(recall["low"]) < float(recall["value"]) < float(recall["high"])
    assert is_drawn(tmp_path / "out/ratios.png")
    assert is_drawn(tmp_path / "out/worst.png")
    path.unlink()
    assert command(*arguments, "--mask-labels", "1=lung,5=infection") == 2
    assert "no mask named c3" in capsys.readouterr().err


def test_predicts_own_folder_and_masks_of_one_region_are_scored(dataset, tmp_path):
    predict(dataset / "images", tmp_path / "predicted")
    direct, indirect = (evaluate(dataset, tmp_path / "out", masks=masks) for masks in (None, tmp_path / "predicted"))
    assert indirect.summary == direct.summary
    lungs = evaluate(dataset, tmp_path / "out", masks=dataset / "lungs", mask_labels={"1": "lung"}).summary
    assert lungs["lung_dice"] == 1
    assert "infection_dice" not in lungs


def test_cross_validation_scores_each_patient_once_when_left_out(tmp_path):
    data = write_dataset(tmp_path / "data", ["train"] * 4 + ["val", "test"])
    (data / "cases.csv").write_text((data / "cases.csv").read_text().replace("c1,p1", "c1,p0"))
    assert command("evaluate", data, "--folds", 2, "--epochs", 20, *SETS, "--output", tmp_path / "out") == 0
    rows = read_csv(tmp_path / "out/cases.csv")
    assert sorted(row["case"] for row in rows) == ["c0", "c1", "c2", "c3", "c4"]
    for fold in "12":
        trained_on = {
            item["patient"] for item in json.loads((tmp_path / f"out/fold-{fold}/run.json").read_text())["train"]
        }
        assert trained_on == {row["patient"] for row in rows if row["fold"] != fold}
        assert len(trained_on) == 2
    mean = json.loads((tmp_path / "out/summary.json").read_text())["lung_dice"]
    assert mean == pytest.approx(np.mean([float(row["lung_dice"]) for row in rows]))
    assert mean > 0.6
    assert command("evaluate", data, "--folds", 5, "--output", tmp_path / "other") == 2
    assert command("evaluate", data, "--epochs", 5, "--output", tmp_path / "other") == 2


def write_run(folder, dices):
    folder.mkdir(parents=True)
    rows = "".join(f"c{n},p{n // 2},ok,{value}\n" for n, value in enumerate(dices))
    (folder / "cases.csv").write_text(f"case,patient,status,lesion_dice\n{rows}healthy,h,ok,\n")
    summary = {"lesion_pooled_dice": 0.5, "cost": {"parameters": 10**6, "gmacs": 2.0}}
    (folder / "summary.json").write_text(json.dumps(summary))


def test_compare_gives_scipys_tests_over_patients(tmp_path, capsys):
    random = np.random.default_rng(0)
    difficulty = random.uniform(0.5, 0.8, 20)
    dices = {
        name: difficulty + gain + random.normal(0, 0.02, (3, 20))
        for name, gain in {"a": 0, "$b_$": 0.05, "c": 0}.items()
    }
    for name, repeats in dices.items():
        for seed, own in enumerate(repeats):
            write_run(tmp_path / name / str(seed), own)
    assert command("compare", *(tmp_path / name for name in dices), "--output", tmp_path / "out") == 0
    a, b, c = read_csv(tmp_path / "out/comparison.csv")
    first, *others = (own.mean(axis=0).reshape(10, 2).mean(axis=1) for own in dices.values())
    p_b, p_c = (stats.ttest_rel(own, first).pvalue for own in others)
    assert [float(row[key]) for row in (b, c) for key in ("p", "p_holm")] == pytest.approx([p_b, 2 * p_b, p_c, p_c])
    assert (b["model"], b["stars"], c["stars"], a["p"]) == ("$b_$", "***", "", "")
    assert float(a["sd_of_runs"]) == pytest.approx(dices["a"].mean(axis=1).std(ddof=1))
    expected = stats.f_oneway(*(own.mean(axis=1) for own in dices.values())).statistic
    assert float(read_csv(tmp_path / "out/anova.csv")[0]["F"]) == pytest.approx(expected)
    assert is_drawn(tmp_path / "out/comparison.png")
    write_run(tmp_path / "short", difficulty[:-1])
    assert command("compare", tmp_path / "a", tmp_path / "short", "--output", tmp_path / "out") == 2
    assert "has the case c19" in capsys.readouterr().err


@pytest.mark.parametrize("network", ALL_NETWORKS[2:])
def test_each_further_network_learns(moles, tmp_path, network):
    small = TINY | {"grid_size": [32, 32], "roi_size": [32, 32], "augmentation#transforms": []}
    train(moles, tmp_path, task="skin", network=network, epochs=25, settings=settings(small | NARROW[network]))
    untrained = Bundle.choose("skin", network, trained=False).open().get_parsed_content("network_def")
    assert json.loads((tmp_path / "run.json").read_text())["metrics"]["val_lesion_dice"] > 0.7
    assert untrained(torch.zeros(2, 3, 32, 64)).shape == (2, 1, 32, 64)
    with pytest.raises(InputError, match="no weights ship"):
        predict(moles, tmp_path / "out", task="skin", network=network)


@pytest.mark.parametrize(
    ("recipe", "task", "optimizer", "rate", "decay", "side", "batch"),
    [
        ("mslunet", "polyp", "AdamW", 4e-4, 5e-5, 256, 12),
        ("msdcanet", "skin", "Adam", 5e-4, 0, 224, 8),
        ("msdcanet", "cxr", "Adam", 5e-4, 0, 256, 4),
        ("msdcanet", "ct", "Adam", 5e-4, 0, 384, 4),
        ("msdcanet", "hand", "Adam", 5e-4, 0, 512, 4),
    ],
)
def test_the_recipes_are_the_papers(recipe, task, optimizer, rate, decay, side, batch):
    value = Bundle.choose(task, trained=False).under(f"recipes/{recipe}.json").open("train.json").get_parsed_content
    own = value("optimizer")
    assert (type(own).__name__, own.defaults["lr"], own.defaults["weight_decay"]) == (optimizer, rate, decay)
    assert value("to_grid").size == value("crop_size") == [side, side]
    assert (value("batch_size"), value("epochs") == 300) == (batch, recipe == "mslunet")


def test_a_recipe_trains_the_papers_network_at_a_constant_rate(moles, tmp_path):
    assert command("train", moles, "--task", "skin", "--recipe", "msdcanet", "--epochs", 1, "--output", tmp_path) == 0
    saved = torch.load(tmp_path / "checkpoint.pt", weights_only=True)
    assert saved["optimizer"]["param_groups"][0]["lr"] == 5e-4
    assert saved["network"]["head.0.weight"].shape == (1, 16, 1, 1)
    assert Image.open(
        predict(moles / "images/0.png", tmp_path / "out", bundle=tmp_path / "bundle")[0].mask_path
    ).size == (64, 48)


def test_an_ablation_grid_trains_and_compares_its_variants(moles, tmp_path, monkeypatch):
    options = ["--task", "skin", "--epochs", 1, "--seeds", 1, "--output", tmp_path, *SETS]
    monkeypatch.setattr("sys.argv", ["ablate.py", "msdcanet-table-3", *map(str, [moles, *options])])
    ablate.main()
    rows = read_csv(tmp_path / "comparison.csv")
    assert [row["model"] for row in rows] == ["mlp-3-4", "mlp-4", "mlp-2-3-4"]
    assert int(rows[2]["parameters"]) < int(rows[0]["parameters"]) < int(rows[1]["parameters"])


def test_noise_has_its_variance():
    item = {"case": "a", "image": torch.full((1, 1, 300, 300), 0.5)}
    assert float(AddNoised(0.01)(item)["image"].float().var()) == pytest.approx(0.01, rel=0.03)
    assert float(AddNoised(None)(item)["image"].float().var()) == pytest.approx(0.5 / 255, rel=0.03)
    assert torch.equal(AddNoised(0.2)(item)["image"], AddNoised(0.2)(item)["image"])


def test_robustness_starts_at_evaluates_score_and_falls(dataset, tmp_path):
    assert command("robustness", dataset, "--variances", 0.45, 0.002, "--output", tmp_path) == 0
    rows = [row for row in read_csv(tmp_path / "robustness.csv") if row["region"] == "lung"]
    assert [(row["noise"], row["variance"]) for row in rows] == [
        ("none", "0.0"),
        ("gaussian", "0.002"),
        ("gaussian", "0.45"),
        ("poisson", ""),
    ]
    assert float(rows[0]["dice"]) == evaluate(dataset, tmp_path).summary["lung_dice"] > float(rows[2]["dice"]) + 0.02
    assert is_drawn(tmp_path / "robustness.png")


def test_grad_cam_is_hottest_where_the_evidence_is():
    network = nn.Sequential(nn.Conv2d(2, 2, 1, bias=False), nn.Conv2d(2, 2, 1, bias=False))
    for layer in network:
        nn.init.dirac_(layer.weight)
    image = torch.zeros(2, 8, 8)
    image[0, :2], image[0, 2], image[1, 6:] = 4, 1, 3
    for channel in (0, 1):
        torch.testing.assert_close(grad_cam(network, "0", image, channel), image[channel] / image[channel].max())


def test_explain_finds_the_heat_on_the_lesion(tmp_path):
    """Every layer hands its channels on, so the evidence for a patch's colour is that patch, and nothing else."""
    sizes = {"features": [3] * 5, "strides": [1] * 4, "mlp_levels": []}
    plain = {"dc_block": False, "res_aspp": False, "attention_gate": False}
    overlay = {"network_def": {"_target_": "MSDCANet", "in_channels": 3, "out_channels": 2, **sizes, **plain}}
    overlay |= {"labels": {"1": "red", "2": "green"}, "regions": {"red": ["red"], "green": ["green"]}}
    bundle = Bundle.choose("skin").under("tasks/own_labels.json", overlay, TINY)
    network = bundle.open().get_parsed_content("network_def")
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.dirac_(layer.weight)
            if layer.bias is not None:
                nn.init.constant_(layer.bias, -1 if layer is network.head[0] else 0)
    configs = bundle_configs(bundle.config("train.json"))
    write_bundle(tmp_path / "bundle", configs, network.state_dict(), card="", licence="")
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[2:10, 4:20, 0] = pixels[16:28, 40:60, 1] = 200
    Image.fromarray(pixels).save(path := tmp_path / "patches.png")
    for channel, region in enumerate(("red", "green")):
        assert command("explain", path, "--bundle", tmp_path / "bundle", "--class", region, "--output", tmp_path) == 0
        shares = [(float(row["area_share"]), float(row["heat_share"])) for row in read_csv(tmp_path / "gradcam.csv")]
        np.testing.assert_allclose(shares, [((pixels[..., channel] > 0).mean(), 1)] * 3, rtol=1e-3)


def heat_shares_by_autograd(network, layers, plane):
    """Grad-CAM of infection from its definition, and the share of each layer's heat that lies on the prediction."""
    features = []
    for layer in layers:
        network.get_submodule(layer).register_forward_hook(lambda _, __, output: features.append(output))
    logits = network(plane[None].requires_grad_())[0, 1]
    gradients = torch.autograd.grad((logits * logits.detach().sigmoid()).sum(), features)
    for feature, gradient in zip(features, gradients, strict=True):
        coarse = (gradient.mean(dim=(2, 3), keepdim=True) * feature.detach()).sum(dim=1, keepdim=True).relu()
        heat = nn.functional.interpolate(coarse, logits.shape, mode="bilinear")[0, 0]
        yield float(heat[logits > 0].sum() / heat.sum())


@pytest.mark.parametrize("network", ["msdcanet", "mslunet"])
def test_explain_gives_the_grad_cam_of_the_slice_with_most_infection(phantom, scan, tmp_path, network):
    assert command("explain", scan, "--network", network, "--device", "cpu", "--output", tmp_path) == 0
    rows = read_csv(tmp_path / "gradcam.csv")
    assert [row["level"] for row in rows] == ["3", "4", "5"]
    assert abs(12 - int(rows[0]["slice"]) - (phantom.mask == 3).sum(axis=(1, 2)).argmax()) <= 1
    segmenter, z = Segmenter(network=network, device="cpu"), -int(rows[0]["slice"])
    found = segmenter(scan).axial_mask[z, *body_box(phantom.hu)] == 3
    assert float(rows[0]["area_share"]) == pytest.approx(found.mean(), rel=0.05)
    plane = segmenter.prepare({"image": scan})["image"].as_tensor()[:, z].float()
    expected = list(heat_shares_by_autograd(segmenter.network, [row["layer"] for row in rows], plane))
    assert [float(row["heat_share"] or "nan") for row in rows] == pytest.approx(expected, rel=0.03, nan_ok=True)
    assert is_drawn(tmp_path / "gradcam.png")
    for wrong in (["--class", "liver"], ["--slice", 13]):
        assert command("explain", scan, *wrong, "--output", tmp_path) == 2


def test_explain_numbers_thin_slices_as_the_report_does(tmp_path):
    phantom = chest_phantom((280, 96, 96), lesions=[((60, 20, 70), (25, 30, 30), -300)])  # The slices are 1 mm apart.
    scan, middle = tmp_path / "thin.nii.gz", 280 - (phantom.mask == 3).sum(axis=(1, 2)).argmax()
    scan.write_bytes(encode_nifti(phantom.grid.from_axial(phantom.hu), phantom.grid))
    most, chosen = (explain(scan, tmp_path / "out", slice_number=number).rows[0] for number in (None, 200))
    assert abs(most["slice"] - middle) <= 12  # That is within the middle half of the lesion.
    assert abs(chosen["slice"] - 200) <= 1
    assert chosen["area_share"] < most["area_share"] / 10


def test_cost_by_hand():
    cost = cost_of(nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1)), (1, 10, 10))
    assert (cost.parameters, cost.size_mb, cost.gmacs) == (45, 180 / 1e6, 4000 / 1e9)
    assert cost.peak_mb == (180 + 4 * (100 + 400 + 400)) / 1e6


def test_profile_gives_the_papers_cost(tmp_path):
    options = ["--task", "skin", "--network", "mslunet_paper", "--size", 64, 64, "--runtime", "torch"]
    assert command("profile", *options, "--output", tmp_path) == 0
    (row,) = read_csv(tmp_path / "profile.csv")
    assert [int(row["parameters"]) / 1e6, 16 * float(row["gmacs"])] == pytest.approx([2.18, 5.69], rel=0.03)
    assert is_drawn(tmp_path / "profile.png")


def test_an_ensemble_spans_its_members_and_maps_where_they_differ(scan, clean, tmp_path):
    (other,), (both,) = predict(scan, tmp_path / "a", network="mslunet"), predict(scan, tmp_path / "b", ensemble=True)
    spread = both.report["spread"]
    assert [spread["lowest_ratio"], spread["highest_ratio"]] == sorted([clean.infection_ratio, other.infection_ratio])
    assert both.report["partner_weights_sha256"] == other.report["weights_sha256"]
    first, second, joint = (np.uint8([0, 1, 1, 2])[load(result.mask_path)] for result in (clean, other, both))
    np.testing.assert_array_equal(
        load(both.folder / "disagreement.nii.gz"), 50 * (first != joint) + 50 * (second != joint)
    )
    predict(scan, tmp_path / "b")
    assert not (both.folder / "disagreement.nii.gz").exists()


def test_tta_mirrors_its_members_back(tmp_path):
    pixels, mask = skin_phantom()
    for name, own in (("a", pixels), ("b", pixels[::-1, ::-1])):
        Image.fromarray(own).save(tmp_path / f"{name}.png")
    a, b = predict(tmp_path, tmp_path / "out", task="skin", tta=True)
    first, second = (np.asarray(Image.open(result.mask_path)) for result in (a, b))
    assert (first != second[::-1, ::-1]).sum() < 10
    assert (first != mask).mean() < 0.04
    assert (a.report["spread"]["members"], a.report["spread"]["review"]) == (4, False)
    assert 0 < np.asarray(Image.open(a.folder / "disagreement.png")).max() < 100
