from dataclasses import replace

import numpy as np
import pytest

from builders import write_nifti
from monai_lesionseg import Segmenter, measure_mask
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.io.tables import read_table
from monai_lesionseg.measure.chest import measure_chest
from monai_lesionseg.measure.fissures import estimate_lobes, why_no_lobes
from monai_lesionseg.measure.sides import dividing_columns
from monai_lesionseg.transforms.lobes import lobe_network


@pytest.fixture(scope="module")
def network():
    return lobe_network()


@pytest.fixture(scope="module")
def chest():
    return chest_phantom((56, 112, 112))


def lobes_of(mask, affine, network):
    return estimate_lobes(mask, np.full(mask.shape[:2], mask.shape[2] // 2), affine, network)


def agreement(first, second):
    return (first == second)[first > 0].mean()


@pytest.mark.parametrize("seed", range(4))
def test_lobes_sum_to_their_side(network, seed):
    random = np.random.default_rng(seed)
    lesions = [(random.uniform(-80, 80, 3), random.uniform(20, 70, 3), -400) for _ in range(4)]
    phantom = chest_phantom(random.integers((24, 60, 60), (70, 110, 110)), lesions, seed)
    boundary = dividing_columns(phantom.hu, phantom.mask)
    lobe_map = estimate_lobes(phantom.mask, boundary, phantom.grid.axial_affine, network)
    assert np.array_equal(lobe_map > 0, phantom.mask > 0)
    chest = measure_chest(phantom.hu, phantom.mask, boundary, phantom.grid.voxel_ml, lobe_map=lobe_map)
    for name, side in (("left", chest.left), ("right", chest.right)):
        lobes = [lobe for lobe_name, lobe in chest.lobes.items() if lobe_name.startswith(name)]
        assert sum(lobe.lung_ml for lobe in lobes) == pytest.approx(side.lung_ml)
        assert sum(lobe.infection_ml for lobe in lobes) == pytest.approx(side.infection_ml)
        assert sum(lobe.density.mass_g for lobe in lobes) == pytest.approx(side.density.mass_g)
    assert chest.ct_severity_score == sum(lobe.score for lobe in chest.lobes.values())


def test_lobes_lie_where_anatomy_puts_them(chest, network):
    lobe_map = lobes_of(chest.mask, chest.grid.axial_affine, network)
    height, depth, _ = np.transpose([np.argwhere(lobe_map == value).mean(axis=0) for value in range(1, 6)])
    left_upper, left_lower, right_upper, right_middle, right_lower = range(5)
    assert height[left_upper] > height[left_lower]
    assert height[right_upper] > max(height[right_middle], height[right_lower])
    assert depth[left_lower] > depth[left_upper]
    assert depth[right_lower] > depth[right_upper] > depth[right_middle]


@pytest.mark.parametrize("repeats", [(5, 1, 1), (1, 4, 4), (3, 2, 5)])
def test_finer_voxels_give_the_same_lobes(chest, network, repeats):
    def finer(volume):
        return np.kron(volume, np.ones(repeats, np.uint8))

    expected = finer(lobes_of(chest.mask, chest.grid.axial_affine, network))
    assert agreement(expected, lobes_of(finer(chest.mask), chest.grid.axial_affine / (*repeats, 1), network)) > 0.97


def test_a_tilted_gantry_gives_the_same_lobes(chest, network):
    def tilted(volume):
        """Every fourth row lies a slice higher: a tilt of 22 degrees."""
        padded = np.pad(volume, ((28, 0), (0, 0), (0, 0)))
        return np.stack([np.roll(padded[:, row], -(row // 4), axis=0) for row in range(112)], axis=1)

    affine = chest.grid.axial_affine.copy()
    affine[:, 1] += affine[:, 0] / 4
    expected = tilted(lobes_of(chest.mask, chest.grid.axial_affine, network))
    assert agreement(expected, lobes_of(tilted(chest.mask), affine, network)) > 0.96


def test_infection_does_not_move_the_lobes(chest, network):
    estimates = [
        lobes_of(mask, chest.grid.axial_affine, network) for mask in (chest.mask, (chest.mask > 0) * np.uint8(3))
    ]
    assert np.array_equal(*estimates)


@pytest.mark.parametrize(
    ("shown", "erased", "reason"),
    [
        (np.s_[28:29], np.s_[:0], "single slice"),
        (np.s_[:35], np.s_[:0], "cuts them off at the top"),
        (np.s_[20:], np.s_[:0], "cuts them off at the bottom"),
        (np.s_[:, :, 30:], np.s_[:0], "cuts them off at the side"),
        (np.s_[:], np.s_[:, :, 56:], "left lung is missing"),
        (np.s_[:], np.s_[:42, :, :56], "right lung is missing"),
    ],
)
def test_lungs_that_are_not_whole_get_a_reason(chest, shown, erased, reason):
    boundary, mask = dividing_columns(chest.hu, chest.mask), chest.mask.copy()
    assert why_no_lobes(chest.hu, mask, boundary) is None
    mask[erased] = 0
    assert reason in why_no_lobes(chest.hu[shown], mask[shown], dividing_columns(chest.hu[shown], mask[shown]))


def test_whole_lungs_get_lobes_by_default_and_cut_ones_the_reason(chest, network, tmp_path):
    def measured(shown):
        grid = replace(chest.grid, shape=chest.hu[shown].shape[::-1])
        paths = [write_nifti(tmp_path / f"{n}.nii", v[shown], grid) for n, v in (("a", chest.hu), ("b", chest.mask))]
        return measure_mask(*paths, tmp_path / "out")[0]

    whole = measured(np.s_[:])
    assert (whole.report["lobes_source"], whole.warnings) == ("estimated", [])
    saved = read_image(whole.folder / "lobes.nii.gz")
    assert saved.grid.matches(chest.grid)
    assert np.array_equal(saved.voxels, lobes_of(chest.mask, chest.grid.axial_affine, network))
    header = (tmp_path / "out/summary.csv").read_text().splitlines()[0]
    assert "lobes_right_middle_infection_ratio" in header
    assert "histogram" not in header

    cut = measured(np.s_[:35])
    assert "at the top" in cut.report["no_lobes_reason"]
    assert not {"lobes", "lobes_source", "ct_severity_score"} & set(cut.report)
    assert not (cut.folder / "lobes.nii.gz").exists()


def test_p002_is_infected_in_the_lobes_that_its_radiologists_name(real_data):
    lobes = Segmenter()(real_data / "ct-dicom/P002").lobes
    assert min(lobes["left_upper"].score, lobes["left_lower"].score) > 0


@pytest.mark.xfail(strict=True, reason="the CT weights mark thin bands of collapse in the right middle lobe: 1.5%")
def test_p002_is_clear_in_each_right_lobe(real_data):
    lobes = Segmenter()(real_data / "ct-dicom/P002").lobes
    assert max(lobes[f"right_{name}"].infection_ratio for name in ("upper", "middle", "lower")) < 0.01


def has_usual_middle_lobe(lobes):
    """Whether the right middle lobe lies below the upper lobe and in front of both other lobes."""
    upper, middle, lower = (np.argwhere(lobes == value).mean(axis=0) for value in (3, 4, 5))
    return middle[0] < upper[0] and middle[1] < min(upper[1], lower[1])


SHORT_OF_THE_AIM = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="Two masks mark the middle lobe at the apex or the back: docs/lobes.md"
)


@pytest.mark.parametrize("usual_only", [True, pytest.param(False, marks=SHORT_OF_THE_AIM)])
def test_real_lobes_that_were_not_trained_on(real_data, network, usual_only):
    rows = read_table(real_data / "lobes/splits.csv", ["mask", "split"])
    cases = [read_image(real_data / "lobes" / row["mask"], labels=True) for row in rows if row["split"] == "test"]
    dice = []
    for case in cases:
        if has_usual_middle_lobe(case.voxels) or not usual_only:
            estimate = lobes_of(np.uint8([0, 1, 1, 2, 2, 2])[case.voxels], case.grid.axial_affine, network)
            pairs = [(case.voxels == value, estimate == value) for value in range(1, 6)]
            dice.append([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])
    assert np.mean(dice) >= 0.90
    assert np.mean(dice, axis=0)[3] >= 0.78
