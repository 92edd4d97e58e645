"""Each painter changes the image and the labels together, in the way that its disease does."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from monai_lesionseg import transforms
from monai_lesionseg.datasets.phantom import chest_phantom


def batch_of(phantom):
    hu = torch.from_numpy(phantom.hu).float()
    image = (torch.stack([hu[1:-3], hu[2:-2], hu[3:-1]], dim=1) + 1250) / 1500
    label = torch.from_numpy(np.stack([phantom.mask > 0, phantom.mask == 3], axis=1)[2:-2]).float()
    return {"image": image, "label": label}


@pytest.fixture(scope="module")
def batch():
    return batch_of(chest_phantom((28, 160, 192)))


def painted(name, batch, **options):
    """HU, lung and infection of the middle slices, each as a pair of before and after."""
    pair = batch, getattr(transforms, f"Rand{name}Batch")(1, **options).set_random_state(0)(deepcopy(batch))
    assert pair[1]["image"].isfinite().all()
    assert (pair[1]["label"][:, 1] <= pair[1]["label"][:, 0]).all()
    hu = [own["image"][:, 1] * 1500 - 1250 for own in pair]
    return hu, *([own["label"][:, channel] > 0.5 for own in pair] for channel in (0, 1))


@pytest.mark.parametrize("name", ["Opacity", "PastedLesion"])
def test_opacities_are_brighter_and_labelled_as_infected_lung(batch, name):
    hu, lung, infection = painted(name, batch)
    new = infection[1] & ~infection[0]
    assert torch.equal(*lung)
    assert new.sum() > 500
    assert (hu[1] - hu[0])[new].median() > 100
    assert (hu[1] - hu[0])[lung[1] & ~infection[1]].median().abs() < 10


def test_spots_are_small_balls(batch, monkeypatch):
    monkeypatch.setattr(transforms.painting, "_OPACITIES", {"spots": 1})
    after = transforms.RandOpacityBatch(1).set_random_state(0)(deepcopy(batch))
    marked = (after["label"] > batch["label"])[:, 1].sum(dim=(1, 2))
    assert 20 < marked.float().median() < marked.max() < 4 * np.pi * 12**2
    below, middle, above = (after["image"] - batch["image"]).sum(dim=(0, 2, 3))
    assert middle > 1.2 * max(below, above)


@pytest.mark.parametrize(("name", "low", "high"), [("Effusion", -30, 40), ("Pneumothorax", -1020, -970)])
def test_fluid_and_free_air_leave_the_lung(batch, name, low, high):
    hu, lung, _ = painted(name, batch)
    lost = lung[0] & ~lung[1]
    assert 0.02 < lost.sum() / lung[0].sum() < 0.5
    assert low < hu[1][lost].median() < high
    assert (lost.nonzero()[:, 1].float().mean() > lung[0].nonzero()[:, 1].float().mean()) == (name == "Effusion")


@pytest.mark.parametrize("name", ["Emphysema", "Breath", "Noise", "Gas"])
def test_what_is_no_infection_keeps_the_labels(batch, name):
    hu, lung, infection = painted(name, batch, **({"hu": 100} if name == "Noise" else {}))
    changed = (hu[1] - hu[0]).abs() > 50
    assert torch.equal(*lung) and torch.equal(*infection)
    assert changed.sum() > 500
    if name != "Noise":
        assert lung[0][changed].float().mean() == pytest.approx(0 if name == "Gas" else 1, abs=0.1)


def test_faded_vessels_leave_lung_of_the_same_density(batch):
    hu, lung, infection = painted("FewVessels", batch)
    before, after = (own[lung[0] & ~infection[0]] for own in hu)
    assert torch.equal(*lung) and torch.equal(*infection)
    assert after.median() == pytest.approx(before.median(), abs=10)
    assert (after > -600).sum() < (before > -600).sum()


def test_even_tissue_takes_the_place_of_the_lungs(batch):
    hu, lung, _ = painted("EvenTissue", batch)
    assert not lung[1].any()
    assert hu[1][lung[0]].quantile(0.01) > -50


def test_a_small_field_of_view_takes_the_labels_with_it():
    hu, lung, _ = painted("FieldOfView", batch_of(chest_phantom((28, 224, 320))))  # The field is sized for this grid.
    lost = lung[0] & ~lung[1]
    assert lost.any()
    assert hu[1][lost].median() <= -999


def test_a_lone_slice_stays_the_same_in_all_channels(batch):
    lone = batch | {"image": batch["image"][:, 1:2].repeat(1, 3, 1, 1)}
    image = transforms.RandOpacityBatch(1).set_random_state(0)(lone)["image"]
    torch.testing.assert_close(image[:, 0], image[:, 1], atol=1e-5, rtol=0)
