"""What can be shown about GPUs without one. scripts/check-gpu shows the rest."""

import pytest
import torch
from monai.transforms import Compose
from torch import nn

from monai_lesionseg.choices import TASKS
from monai_lesionseg.engines import ConvMuon, SliceBatches, distributed
from monai_lesionseg.networks.mslunet_blocks import GlobalResponseNorm
from monai_lesionseg.workflows.configs import Bundle, resolve


@pytest.mark.parametrize("task", TASKS)
def test_augmentation_stays_on_the_device_and_reads_nothing_back(task):
    """A meta tensor has no values to read, and cannot be mixed with a CPU tensor."""
    parser = Bundle.choose(task, trained=False).open("train.json", device="cpu")
    augmentation, shape = resolve(parser, "augmentation").set_random_state(0), (4, resolve(parser, "channels"), 64, 64)
    for step in augmentation.transforms:
        step.prob = 1
    for _ in range(3):
        image = torch.empty(shape, device="meta")
        batch = augmentation({"image": image, "label": image.new_empty(4, 2, 64, 64), "size": torch.tensor([64, 64])})
        assert batch["image"].is_meta and batch["label"].is_meta
        assert batch["image"].shape == shape


def test_response_normalisation_does_not_overflow_in_float16():
    norm, x = GlobalResponseNorm(4), torch.linspace(-2000, 2000, 4 * 36).view(1, 4, 6, 6)
    nn.init.constant_(norm.gamma, 0.5)
    torch.testing.assert_close(norm(x.half()).float(), norm(x), rtol=3e-3, atol=0)


def test_a_scaled_loss_gives_the_same_step_and_an_overflow_gives_none():
    def stepped(scale, factor=1.0):
        torch.manual_seed(0)
        network, scaler = nn.Conv2d(3, 3, 3), torch.amp.GradScaler("cpu", scale)
        optimizer = ConvMuon(network.parameters(), lr=0.1)
        scaler.scale(factor * network(torch.randn(2, 3, 8, 8)).square().mean()).backward()
        scaler.step(optimizer)
        return network.state_dict(), [state["momentum"] for state in optimizer.state.values() if "momentum" in state]

    torch.testing.assert_close(stepped(1024), stepped(1))
    torch.manual_seed(0)
    untouched = nn.Conv2d(3, 3, 3).state_dict()
    torch.testing.assert_close(stepped(1024, float("inf")), (untouched, []))


@pytest.mark.parametrize(("device", "own", "backend"), [("cuda", "cuda:1", "nccl"), ("cpu", "cpu", "gloo")])
def test_under_torchrun_a_process_takes_its_own_gpu_unless_the_cpu_is_asked_for(monkeypatch, device, own, backend):
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    chosen, backends = [], []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda name, **_: backends.append(name))
    distributed.join_processes(device)
    assert (backends, chosen) == ([backend], [torch.device(own)] * (device == "cuda"))
    assert distributed.own_device(device) == torch.device(own)


@pytest.mark.parametrize("cache_gb", [0, 3e-6])
def test_slices_past_the_limit_come_from_disk_unchanged(tmp_path, cache_gb):
    torch.manual_seed(0)
    sizes = (3, 8, 8), (1, 5, 12), (4, 12, 6), (2, 8, 8)
    volumes = [{"image": torch.rand(3, *size), "label": torch.rand(2, *size), "patient": "p"} for size in sizes]
    options = {"batch_size": 40, "roi_size": (8, 8), "crop_size": (8, 8), "partial_weight": 1, "thicken_prob": 0.5}
    kept, spilled = (
        SliceBatches(volumes, Compose(), **options, seed=0, cache_gb=limit, cache_dir=tmp_path / str(limit))
        for limit in (1, cache_gb)
    )
    torch.testing.assert_close(spilled[5], kept[5], atol=0, rtol=0)
    assert [folder.name for folder in tmp_path.iterdir()] == [str(cache_gb)]
    assert kept[5]["image"].shape == (40, 3, 8, 8)
