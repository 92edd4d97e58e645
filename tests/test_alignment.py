import numpy as np
import pytest
from scipy import ndimage

from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.measure.alignment import Lungs, align
from monai_lesionseg.measure.change import NEW, PERSISTING, RESOLVED, describe_breath, drop_rims, map_change, volumes_of
from simulated_follow_up import follow_up, healed


@pytest.fixture(scope="module")
def first():
    phantom = chest_phantom((80, 112, 112))
    return Lungs(phantom.hu, phantom.mask, phantom.grid.axial_affine)


def later(scan, hu=None, mask=None, breath=0.15, seed=0):
    hu, mask = (scan.hu, scan.mask) if hu is None else (hu, mask)
    return Lungs(*follow_up(hu, mask, scan.spacing, breath=breath, seed=seed), scan.affine)


def change_between(before, after):
    alignment = align(before, after)
    assert alignment.reason is None
    change = map_change(before, after, alignment.deformation)
    assert np.array_equal(np.isin(change, (PERSISTING, RESOLVED)), before.mask == 3)
    assert not change[before.mask == 0].any()
    return change


@pytest.mark.parametrize(("seed", "breath"), [(1, -0.2), (2, 0.25)])
def test_unchanged_infection_persists_in_another_pose_and_breath(first, seed, breath):
    volumes = volumes_of(change_between(first, later(first, breath=breath, seed=seed)), voxel_ml=0.5)
    infection_ml = 0.5 * (first.mask == 3).sum()
    assert volumes.persisting_ml + volumes.resolved_ml == infection_ml
    assert volumes.persisting_ml >= 0.8 * infection_ml
    assert volumes.new_ml <= 0.15 * infection_ml


@pytest.mark.parametrize(("seed", "breath"), [(3, -0.3), (4, 0.2)])
def test_the_inside_of_the_lungs_is_aligned_to_half_a_cell(first, seed, breath):
    """Outlines can match while all within them is off, which would count a lesion's edges as new and resolved."""
    deformation, lung = align(first, later(first, breath=breath, seed=seed)).deformation, first.mask > 0
    errors = []
    for index, mm in zip(np.indices(lung.shape), first.spacing, strict=True):
        place = np.int16(10 * mm * index)  # Each voxel carries its place, in tenths of a mm, into the second scan.
        moved = later(first, place, first.mask, breath, seed).hu
        back = [ndimage.map_coordinates(moved, deformation.positions(z), order=1) for z in range(len(lung))]
        errors.append((back - place)[lung] / 10)
    assert np.linalg.norm(errors, axis=0).mean() < 2


def test_a_lesion_that_only_one_mask_marks_does_not_deform_the_lungs(first):
    missed = np.where((first.mask == 3) & (np.arange(112) >= 56), np.uint8(1), first.mask)
    deformation = align(first, Lungs(first.hu, missed, first.affine)).deformation
    moved = np.stack([deformation.positions(z) for z in range(len(missed))], axis=-3) - np.indices(missed.shape)
    assert np.linalg.norm(moved[:, missed > 0].T * first.spacing, axis=1).max() < 1


def test_erased_lesions_are_resolved_and_the_others_persist(first):
    erased = (first.mask == 3) & (np.arange(112) >= 56)
    change = change_between(first, later(first, *healed(first.hu, first.mask, erased, side=1)))
    assert (change[erased] == RESOLVED).mean() >= 0.85
    assert (change[(first.mask == 3) & ~erased] == PERSISTING).mean() >= 0.8


def test_growth_is_not_deformed_away(first):
    grown = ndimage.binary_dilation(first.mask == 3, iterations=2) & (first.mask > 0) & (first.mask != 3)
    second = later(first, np.where(grown, np.int16(-450), first.hu), np.where(grown, np.uint8(3), first.mask))
    assert (change_between(first, second) == NEW).sum() == pytest.approx(grown.sum(), rel=0.15)


def test_another_grid_and_table_position_are_no_change(first):
    affine = first.affine @ np.diag([0.5, 1, 1, 1]) + np.outer([80, -300, 1200, 0], [0, 0, 0, 1])
    second = Lungs(*(np.repeat(volume, 2, axis=0)[:, 8:, :-5] for volume in (first.hu, first.mask)), affine)
    alignment = align(first, second)
    volumes = volumes_of(map_change(first, second, alignment.deformation), 1)
    assert volumes.new_ml + volumes.resolved_ml < 0.02 * volumes.persisting_ml
    pulled, in_lung = alignment.deformation.pull(second.hu, [30, 40]), first.mask[[30, 40]] > 0
    assert (pulled == first.hu[[30, 40]])[in_lung].mean() > 0.95


@pytest.mark.parametrize(("shown", "reason"), [(np.s_[30:], "lies outside"), (np.s_[40:41], "less than 5 cm")])
def test_a_scan_of_part_of_the_lungs_is_not_aligned(first, shown, reason):
    part = Lungs(first.hu[shown], first.mask[shown], first.affine)
    for alignment in (align(first, part), align(part, first)):
        assert alignment.deformation is None
        assert reason in alignment.reason


def test_lungs_are_not_aligned_with_a_single_lung(first):
    alignment = align(first, Lungs(first.hu, first.mask * (np.arange(112) < 56), first.affine))
    assert alignment.deformation is None


@pytest.mark.parametrize(("kind", "rim_becomes"), [(NEW, 0), (RESOLVED, PERSISTING)])
def test_a_thin_rim_is_no_change_but_a_thick_one_and_a_small_lesion_are(kind, rim_becomes):
    change = np.zeros((3, 3, 40), np.uint8)
    change[..., 8:25], change[..., 35] = kind, kind
    change[..., 10:20] = PERSISTING
    expected = change.copy()
    expected[..., 8:10] = rim_becomes
    drop_rims(change, spacing=np.array([5, 1, 1]))
    assert np.array_equal(change, expected)


def test_breath_is_described_by_the_change_in_volume():
    assert "is similar" in describe_breath(-0.04)
    assert "25% larger" in describe_breath(0.25)
    assert "A shallower breath alone raises the infection ratio" in describe_breath(-0.25)
