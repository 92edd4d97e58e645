"""The default CT weights on kinds of disease and of scanning that are put into a generated chest."""

import numpy as np
import pytest
from scipy import ndimage

import simulated_disease as kinds
from check_ct import segment
from monai_lesionseg import InputError, Segmenter
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.measure.noise import noise_hu


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter()


def chest_with(**options):
    """The phantom with ribs, without which nothing would show where a solid lung ends."""
    phantom = chest_phantom((40, 224, 256), **options)
    chest = kinds.Chest(np.float32(phantom.hu), phantom.mask > 0, phantom.mask == 3, phantom.grid.spacing)
    up, back, left = chest.places()
    outside = ndimage.distance_transform_edt(~ndimage.binary_fill_holes(chest.lung), chest.spacing)
    wall = (np.abs(left) > 45) & (up > -60) & (chest.hu > -200)
    chest.hu[wall & (outside > 1.5) & (outside < 4.5)] = -80
    chest.hu[wall & (outside > 3) & (outside < 10) & (np.sin(9 * np.arctan2(back, np.abs(left)) + up / 4) > 0.2)] = 400
    return chest


@pytest.fixture(scope="module")
def healthy():
    return chest_with(lesions=())


@pytest.fixture(scope="module")
def ill():
    return chest_with()


@pytest.mark.parametrize(
    ("kind", "points"),
    [
        (kinds.emphysema, 1),
        (kinds.diffuse_ground_glass, 20),
        (kinds.solid_bases, 4),
        (kinds.solid_upper_lobe, 4),
        (kinds.effusion, 1),
        (kinds.pneumothorax, 1),
        (kinds.small_field_of_view, 1),
        (kinds.right_lung_alone, 1),
    ],
)
def test_the_ratio_and_the_lung_are_right(segmenter, healthy, kind, points):
    result = segment(segmenter, chest := kind(healthy))
    assert result.infection_ratio == pytest.approx(chest.infection.sum() / chest.lung.sum(), abs=points / 100)
    assert np.count_nonzero(result.axial_mask) == pytest.approx(chest.lung.sum(), abs=0.05 * healthy.lung.sum())
    if kind is kinds.small_field_of_view:
        assert any("cuts off the lungs" in warning for warning in result.warnings)


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_reconstruction_of_one_lung_has_one_side(segmenter, healthy, side):
    half = np.s_[..., :132] if side == "right" else np.s_[..., 124:]
    result = segment(
        segmenter, kinds.Chest(healthy.hu[half], healthy.lung[half], healthy.infection[half], healthy.spacing)
    )
    assert getattr(result, side).lung_ml > 0.95 * result.lung_ml


def test_a_low_dose_is_measured_and_worse_noise_is_refused(segmenter, ill):
    clean = segment(segmenter, ill).infection_ratio
    assert segment(segmenter, kinds.noisy(ill, 80)).infection_ratio == pytest.approx(clean, abs=max(0.01, clean / 10))
    with pytest.raises(InputError, match="too noisy"):
        segment(segmenter, kinds.noisy(ill, 200, grain_mm=1))


@pytest.mark.parametrize(("size", "kept"), [(170, 1), (510, 1 / 3)])
def test_noise_is_measured_after_averaging_over_cells(size, kept):
    body = np.random.default_rng(0).normal(40, 90, (3, size, size))
    assert noise_hu(body) == pytest.approx(90 * kept, rel=0.05)


def section(*shapes):
    """A scan of ellipsoids in air, each given by its centre, its radii and its HU."""
    hu, places = np.full((30, 200, 200), -1000.0), np.ogrid[-75:75:30j, -175:175:200j, -175:175:200j]
    for centre, radii, value in shapes:
        hu[sum(((p - c) / r) ** 2 for p, c, r in zip(places, centre, radii, strict=True)) < 1] = value
    return kinds.noisy(kinds.Chest(hu, hu < -2000, hu < -2000, np.array([5, 1.75, 1.75])), 12)


HEAD = [((0, 0, 0), (110, 100, 80), 20), ((0, 0, 0), (104, 94, 74), 1100), ((0, 0, 0), (97, 87, 67), 35)]
SINUSES = [((-40, -55, side * 25), (20, 20, 16), -1000) for side in (-1, 1)]
BELLY = [((0, 0, 0), (999, 115, 160), -100), ((0, 0, 0), (999, 100, 145), 45), ((0, 60, 0), (999, 18, 20), 400)]
BOWEL = [((z, -50, x), (45, 24, 34), -990) for z, x in ((30, 70), (-20, -70), (0, 0))]
WATER = [((0, 0, 0), (999, 100, 100), 0), ((0, 0, 55), (999, 25, 25), -1000), ((0, 0, -55), (999, 25, 25), 900)]


@pytest.mark.parametrize("shapes", [HEAD, HEAD + SINUSES, BELLY + BOWEL, WATER], ids=["head", "face", "belly", "water"])
def test_what_is_no_chest_is_refused(segmenter, shapes):
    with pytest.raises(InputError, match="no lung was found"):
        segment(segmenter, section(*shapes))
