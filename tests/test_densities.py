import numpy as np
import pytest

from builders import write_nifti
from monai_lesionseg import Segmenter
from monai_lesionseg.measure.chest import measure_chest

BANDS = ("hyperinflated_ratio", "normally_aerated_ratio", "poorly_aerated_ratio", "non_aerated_ratio")


def random_chest(seed):
    """Noise, with the right lung in the first ten columns, and lobes that keep to their side."""
    random = np.random.default_rng(seed)
    shape = (random.integers(2, 9), 2 * random.integers(4, 12), 20)
    on_right = np.broadcast_to(np.arange(20) < 10, shape)
    mask = np.choose(random.choice(3, shape, p=(0.3, 0.5, 0.2)), [0, 1 + on_right, 3]).astype(np.uint8)
    lobes = (np.where(on_right, random.integers(3, 6, shape), random.integers(1, 3, shape)) * (mask > 0)).astype("u1")
    return random.integers(-1200, 600, shape).astype(np.int16), mask, np.full(shape[:2], 10), lobes


def density_of_values(values, voxel_ml=1.0):
    hu = np.array(values, np.int16).reshape(1, 1, -1)
    return measure_chest(hu, np.ones(hu.shape, np.uint8), np.zeros((1, 1), int), voxel_ml).density


@pytest.mark.parametrize("seed", range(8))
def test_each_part_has_the_densities_of_its_own_voxels(seed):
    hu, mask, boundary, lobes = random_chest(seed)
    chest = measure_chest(hu, mask, boundary, 0.002, lobe_map=lobes)
    in_front = np.arange(hu.shape[1])[:, None] < hu.shape[1] // 2
    parts = [(chest, True), (chest.left, lobes < 3), (chest.right, lobes >= 3)]
    parts += [(chest.front, in_front), (chest.back, ~in_front)]
    parts += [(lobe, lobes == value) for value, lobe in enumerate(chest.lobes.values(), start=1)]
    for part, where in parts:
        values, density = hu[where & (mask > 0)], part.density
        bands = [getattr(density, band) for band in BANDS]
        assert sum(bands) == pytest.approx(1)
        assert bands == pytest.approx(np.histogram(values, [-9999, -900, -500, -100, 9999])[0] / len(values))
        assert density.below_950_ratio == pytest.approx((values < -950).mean())
        assert density.percentile_15_hu == np.percentile(values, 15, method="inverted_cdf")
        assert density.mass_g == pytest.approx(part.lung_ml * (1 + values.mean() / 1000))
        assert part.infection_ratio == pytest.approx((mask[where & (mask > 0)] == 3).mean())
    assert chest.back.lung_mean_hu == pytest.approx(hu[~in_front & (mask > 0)].mean())


@pytest.mark.parametrize("seed", range(4))
def test_the_histogram_holds_all_lung_and_all_infection(seed):
    hu, mask, boundary, _ = random_chest(seed)
    chest = measure_chest(hu, mask, boundary, 0.002)
    histogram = chest.histogram
    assert sum(histogram.lung) == pytest.approx(1)
    assert sum(histogram.infection) == pytest.approx(chest.infection_ratio)
    start = histogram.first_hu + 30 * histogram.step_hu
    assert histogram.lung[30] == pytest.approx(np.isin(hu[mask > 0], range(start, start + histogram.step_hu)).mean())


@pytest.mark.parametrize(
    ("hu", "band"), [(-32768, 0), (-901, 0), (-900, 1), (-501, 1), (-500, 2), (-101, 2), (-100, 3), (32767, 3)]
)
def test_the_bands_meet_where_the_docs_say(hu, band):
    assert getattr(density_of_values([hu]), BANDS[band]) == 1


def test_air_weighs_nothing_and_water_a_gram_a_millilitre():
    assert [density_of_values([hu] * 10, 0.5).mass_g for hu in (-1000, -800, 0)] == pytest.approx([0, 1, 5])


def test_a_lone_slice_has_shares_and_no_mass():
    density = density_of_values([-951, -950], voxel_ml=None)
    assert (density.below_950_ratio, density.mass_g) == (0.5, None)


def test_estimated_hu_give_no_densities():
    hu, mask, boundary, lobes = random_chest(0)
    chest = measure_chest(hu, mask, boundary, 0.002, true_hu=False, lobe_map=lobes)
    assert {part.density for part in (chest, chest.left, *chest.lobes.values())} == {None}
    assert (chest.histogram, chest.front) == (None, None)


def test_an_8_bit_volume_gives_no_densities(phantom, scan, tmp_path):
    grey = np.rint((phantom.hu.clip(-1250, 250) + 1250) * (255 / 1500)).astype(np.uint8)
    segmenter, mask = Segmenter(), write_nifti(tmp_path / "mask.nii", phantom.mask, phantom.grid)
    assert segmenter(scan, mask=mask).density.normally_aerated_ratio > 0.5
    result = segmenter(write_nifti(tmp_path / "grey.nii", grey, phantom.grid), mask=mask)
    assert (result.density, result.left.density, result.histogram) == (None, None, None)
