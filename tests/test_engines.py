import math

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from scipy import stats
from torch import nn

from builders import dice, load
from monai_lesionseg import predict
from monai_lesionseg.engines import ConvMuon, PartialDiceBCELoss, SliceBatches, SliceWindowInferer, runtime
from monai_lesionseg.engines.inferer import unchanging_networks
from monai_lesionseg.engines.optimizers import orthogonalize
from monai_lesionseg.transforms import (
    DropDistantPartsd,
    DropSmallPartsd,
    RandContextBatch,
    RandWarpBatch,
    SmoothAcrossSlicesd,
    ToWorkingGridd,
)

pytestmark = pytest.mark.usefixtures("own_networks")


@pytest.mark.parametrize("network", ["msdcanet", "mslunet"])
def test_the_tuned_path_gives_the_eager_mask(scan, tmp_path, network):
    masks = {
        r: load(predict(scan, tmp_path / r, network=network, runtime=r)[0].mask_path) for r in ("torch", "auto", "f32")
    }
    for label in (1, 2, 3):
        assert dice(masks["auto"] == label, masks["torch"] == label) >= 0.995
        assert dice(masks["f32"] == label, masks["torch"] == label) >= 0.999


def test_the_cache_follows_the_weights_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("LESIONSEG_CACHE", str(tmp_path))
    network, volume = nn.Conv2d(1, 2, 3, padding=1).eval().requires_grad_(False), torch.rand(1, 1, 5, 8, 8)

    def check(inferer):
        expected = network(volume[0].transpose(0, 1)).transpose(0, 1)
        torch.testing.assert_close(inferer(volume, network)[0].float(), expected, atol=5e-3, rtol=0)

    inferer = SliceWindowInferer((8, 8), "f32")
    check(inferer)
    network.bias += 1
    check(inferer)
    assert len(list(tmp_path.iterdir())) == 2
    with monkeypatch.context() as patch:
        patch.delattr(runtime._openvino(), "convert_model")
        check(SliceWindowInferer((8, 8), "f32"))

    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes().replace(network.bias.numpy().tobytes(), bytes(8)))
    check(SliceWindowInferer((8, 8), "f32"))
    monkeypatch.setenv("LESIONSEG_CACHE", str(entry / "not a folder"))
    check(SliceWindowInferer((8, 8), "f32"))


@pytest.mark.parametrize("edit", ["return double(x) + 1", "return 3 * x"])
def test_the_cache_follows_the_networks_code(edit):
    def run_version(forward, helper):
        code = f"def double(x): {helper}\nclass Network(nn.Module):\n def forward(self, x): {forward}"
        exec(code, names := {"nn": nn})
        return SliceWindowInferer((4, 4), "f32")(torch.ones(1, 1, 1, 4, 4), names["Network"]()).unique().tolist()

    assert run_version("return double(x)", "return 2 * x") == [2]
    assert run_version(*((edit, "return 2 * x") if "double" in edit else ("return double(x)", edit))) == [3]


def test_a_promise_that_networks_do_not_change_tells_them_apart_and_ends_with_its_block():
    one, other = (nn.Conv2d(1, 1, 1).requires_grad_(False) for _ in range(2))
    one.bias.fill_(1), other.bias.fill_(2)
    inferer = SliceWindowInferer((4, 4), "f32")

    def run(network):
        return inferer(torch.zeros(1, 1, 1, 4, 4), network).unique().item()

    with unchanging_networks():
        assert [run(one), run(other), run(one)] == [1, 2, 1]
    one.bias.fill_(3)
    assert run(one) == 3


@pytest.mark.parametrize("kind", ["torch", "f32"])
@pytest.mark.parametrize("size", [(40, 23), (9, 9)])
def test_a_slice_of_another_size_than_the_window_is_tiled_or_padded(kind, size):
    network, volume = nn.Conv2d(1, 2, 1).requires_grad_(False), torch.rand(2, 1, 3, *size)
    expected = volume * network.weight.view(1, 2, 1, 1, 1) + network.bias.view(1, 2, 1, 1, 1)
    logits = SliceWindowInferer((16, 16), kind, batch_size=4)(volume, network)
    torch.testing.assert_close(logits.float(), expected, atol=2e-3, rtol=0)


def test_tiles_are_blended_smoothly():
    class TileMean(nn.Module):
        def forward(self, x):
            return x.mean(dim=(2, 3), keepdim=True).expand_as(x)

    ramp = torch.linspace(0, 1, 48).expand(1, 1, 1, 32, 48)
    row = SliceWindowInferer((32, 32), "torch", overlap=0.5)(ramp, TileMean())[0, 0, 0, 16].float()
    assert row.diff().min() >= 0
    assert row.diff().max() < 0.3 * (row[-1] - row[0])  # Plain averaging would jump by half.


def test_the_loss_by_hand_and_without_unlabelled_regions():
    logits = torch.zeros(1, 2, 1, 2, requires_grad=True)
    loss = PartialDiceBCELoss()(logits, torch.tensor([[[[1.0, 0]], [[-1, -1]]]]))
    assert loss.item() == pytest.approx(math.log(2) / 2 + (1 - 1.5 / 2) / 2)
    loss.backward()
    assert logits.grad[0, 0, 0, 0] < 0 < logits.grad[0, 0, 0, 1]
    assert not logits.grad[0, 1].any()


def test_muon_flattens_the_spectrum_and_fits_a_convolution():
    torch.manual_seed(0)
    matrix = torch.randn(30, 8) * torch.logspace(0, 1.5, 8)
    singular = torch.linalg.svdvals(orthogonalize(torch.stack([matrix, 1000 * matrix])))
    assert 0.6 < singular.min() <= singular.max() < 1.25
    student, teacher, x = nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3).requires_grad_(False), torch.randn(8, 4, 9, 9)
    optimizer = ConvMuon(student.parameters(), lr=0.01)
    for _ in range(150):
        optimizer.zero_grad()
        (loss := (student(x) - teacher(x)).square().mean()).backward()
        optimizer.step()
    assert loss < 0.002


def batch_of(phantom):
    image = torch.from_numpy((phantom.hu[:, None].clip(-1250, 250) + 1250) / 1500).float()
    label = torch.from_numpy(np.stack([phantom.mask > 0, phantom.mask == 3], axis=1)).float()
    return {"image": image, "label": label, "size": torch.tensor([64, 80])}


def test_a_warp_moves_image_and_label_together(phantom):
    batch = batch_of(phantom)
    warped = RandWarpBatch().set_random_state(0)(batch | {"image": batch["label"][:, :1]})
    assert warped["label"].shape == (12, 2, 64, 80)
    assert warped["image"].any()
    torch.testing.assert_close(warped["image"], warped["label"][:, :1])


@pytest.mark.parametrize(
    ("step_mm", "below", "above"),
    [
        (10, [0, 0, 1, 2, 3], [1, 2, 3, 4, 4]),
        (2, [0, 0, 0, 1, 2], [2, 3, 4, 4, 4]),
        (1e-9, [0] * 5, [4] * 5),
        (1, [0], [0]),
    ],
)
def test_a_slice_comes_with_its_neighbours_at_a_distance_in_mm(step_mm, below, above):
    voxels = np.arange(len(below), dtype=np.int16)[:, None, None] + np.zeros((6, 7), np.int16)
    case = {"scan": None, "image": MetaTensor(voxels[None], torch.diag(torch.tensor([step_mm, 1, 1, 1.0])))}
    image = ToWorkingGridd(size=(3, 4), window=(0, 8), crop_to_body=False, channels=3, context_mm=4)(case)["image"]
    assert image.shape[2:] == (3, 4)
    assert (8 * image[:, :, 1, 2]).tolist() == [below, list(range(len(below))), above]


def test_training_swaps_or_drops_the_neighbours_and_keeps_the_slice():
    batch = {"image": torch.arange(3.0).view(1, 3, 1, 1).repeat(50, 1, 1, 1)}
    changed = RandContextBatch(prob=0.3).set_random_state(0)(batch)["image"].flatten(1).tolist()
    assert set(map(tuple, changed)) == {(0, 1, 2), (2, 1, 0), (1, 1, 1)}


def test_batches_depend_on_the_step_alone_and_balance_patients():
    def volume(value, slices):
        tensor = torch.full((1, slices, 4, 4), value)
        return {"image": tensor, "label": tensor, "patient": str(value), "weight": 1}

    sizes = {"batch_size": 2000, "roi_size": (4, 4), "crop_size": (4, 4)}
    batches = SliceBatches([volume(0.0, 100), volume(1.0, 1)], Compose(), **sizes, partial_weight=1, seed=0)
    assert torch.equal(batches[3]["image"], batches[3]["image"])
    assert not torch.equal(batches[3]["image"], batches[4]["image"])
    assert batches[0]["image"].mean() == pytest.approx(1 / (1 + 100**0.55), abs=0.02)


def test_stray_specks_go_and_a_shrunken_lung_stays():
    logits = -torch.ones(2, 20, 40, 40)
    logits[0, 4:, 5:35, 2:18] = logits[0, 8:14, 15:25, 25:32] = logits[0, :2, 5:9, 25:29] = 1
    lung = DropSmallPartsd(min_share=0.02)({"pred": MetaTensor(logits)})["pred"][0] > 0
    assert not lung[:2].any()
    assert torch.equal(lung[2:], logits[0, 2:] > 0)


@pytest.mark.parametrize("touch", [True, False])
def test_gas_goes_whether_or_not_the_lungs_touch(touch):
    logits = -torch.ones(2, 14, 20, 44)
    logits[0, 4:, :, :20] = logits[0, 4:, :, 24:] = logits[0, :2, :6, :10] = 1  # The gas is 3% of one lung.
    logits[0, 9, 0, 20:24] = 1 if touch else -1
    assert DropSmallPartsd(min_share=0.02)({"pred": MetaTensor(logits)})["pred"][0, :2].max() < 0


def test_parts_above_and_below_the_lungs_go_and_a_small_one_beside_them_stays():
    logits = -torch.ones(1, 20, 30, 30)
    logits[0, 5:15, :, :12] = logits[0, 13:17, :3, 20:23] = 1
    kept = logits.clone()
    logits[0, :4, :, 15:] = logits[0, 15:, 10:, 20:] = 1
    np.testing.assert_array_equal(DropDistantPartsd()({"pred": MetaTensor(logits)})["pred"] > 0, kept > 0)


def test_smoothing_is_a_gaussian_in_millimetres_on_the_chosen_channel():
    logits = MetaTensor(torch.zeros(2, 41, 1, 1), torch.diag(torch.tensor([0.5, 1, 1, 1])))
    logits[:, 20] = 9
    smoothed = SmoothAcrossSlicesd(channels=[1], sigma_mm=2, limit=6)({"pred": logits})["pred"][..., 0, 0]
    np.testing.assert_array_equal(smoothed[0], logits[0, :, 0, 0])
    np.testing.assert_allclose(smoothed[1], 6 * 0.5 * stats.norm.pdf(0.5 * np.arange(-20, 21), scale=2), atol=0.01)
