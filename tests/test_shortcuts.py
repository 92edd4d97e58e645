"""The work follows millimetres and lungs, not slices, and that must not show in a result."""

import cc3d
import numpy as np
import pytest
import torch
from scipy import ndimage

from builders import dice, write_nifti
from monai_lesionseg import Segmenter
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.engines import SliceWindowInferer
from monai_lesionseg.io.grid import Grid
from monai_lesionseg.measure.components import part_centres
from monai_lesionseg.measure.sides import INFECTION
from monai_lesionseg.workflows.configs import Bundle, resolve

SLICES = 350  # Of 0.8 mm, of which the network sees every third.
THICKNESSES = [0.3, 0.625, 0.8, 1, 1.25, 1.5, 2.5]


@pytest.fixture(scope="module")
def thin_results(tmp_path_factory):
    """A thin-sliced scan, segmented with the shortcuts and without."""
    thick = chest_phantom((SLICES // 5, 128, 128))
    hu = ndimage.zoom(thick.hu, (5, 1, 1), order=1, grid_mode=True, mode="nearest")
    grid = Grid(hu.shape[::-1], thick.grid.affine @ np.diag([1, 1, 0.2, 1]))
    path = write_nifti(tmp_path_factory.mktemp("thin") / "thin.nii", hu, grid)
    models = (resolve(Bundle.choose().open(follow_lungs=follows), "model") for follows in (True, False))
    return [Segmenter(model=model, device="cpu")(path) for model in models]


def test_thin_slices_give_the_result_of_running_every_one(thin_results):
    quick, thorough = thin_results
    assert not np.array_equal(quick.mask, thorough.mask)
    assert dice(quick.mask > 0, thorough.mask > 0) > 0.995
    assert quick.infection_ratio == pytest.approx(thorough.infection_ratio, abs=0.002)


def on_working_grid(hu, mm, **settings):
    parser = Bundle.choose().open(grid_size=[8, 8], **settings)
    case = resolve(parser, "preprocessing")({"image": hu, "affine": np.diag([mm, 1, 1, 1])[[2, 1, 0, 3]]})
    return case, resolve(parser, "to_mask")


@pytest.mark.parametrize("mm", THICKNESSES)
def test_a_kept_slice_has_the_neighbours_that_it_has_among_all(mm):
    hu = np.random.default_rng(0).integers(-100, 100, (41, 8, 8), np.int16)
    hu[:, 3] -= 900
    few, every = (on_working_grid(hu, mm, follow_lungs=follows)[0]["image"] for follows in (True, False))
    step, start = torch.linalg.solve(every.affine, few.affine)[0, [0, 3]].round().int().tolist()
    assert 1.25 < step * mm <= 2.5
    assert torch.equal(few.as_tensor(), every.as_tensor()[:, start::step])


@pytest.mark.parametrize("mm", THICKNESSES)
def test_a_lesion_of_5_mm_reaches_the_mask_wherever_it_lies_among_the_kept_slices(mm):
    for start in range(10, 19):
        hu = np.zeros((50, 8, 8), np.int16)
        hu[:, 2:6, 2:6], hu[start : start + int(5 / mm), 3:5, 3:5] = -950, -300
        case, to_mask = on_working_grid(hu, mm)
        grey = case["image"][1:2]  # A threshold stands in for the network.
        logits = 16 * torch.cat([grey < 0.75, grey > 0.5]).half() - 8
        assert to_mask(case | {"pred": logits})["pred"][0, start + int(2.5 / mm)].max() == 2


@pytest.mark.parametrize("label", [1, 2, INFECTION])
def test_a_coronal_view_has_no_steps_where_slices_were_left_out(thin_results, label):
    """Repeating a slice would put all the change at every third one. A smooth edge puts a third of it there."""
    region = thin_results[0].axial_mask == label
    changes = np.count_nonzero(region[1:] != region[:-1], axis=(1, 2))
    by_phase = [changes[phase::3].sum() for phase in range(3)]
    assert max(by_phase) < sum(by_phase) / 2


@pytest.mark.parametrize(("first", "last", "runs"), [(9, 18, 9 + 9), (0, 4, 9 + 6), (27, 29, 9 + 3), (5, 6, 30)])
def test_only_slices_near_a_region_are_run_and_all_of_them_if_none_shows(first, last, runs):
    volume, seen = -torch.rand(1, 1, 30, 4, 4) - 0.1, []
    volume[0, 0, first : last + 1, 1, 2] = 1

    def network(slices):
        seen.extend(slices)
        return slices.clone()

    logits = SliceWindowInferer((4, 4), "torch", search_step=4)(volume, network)
    assert torch.equal(logits > 0, volume > 0)
    assert len(seen) == runs


@pytest.mark.parametrize("share", [0, 0.03, 0.1, 0.3, 1])
def test_joined_runs_give_the_parts_that_numbering_each_voxel_gives(share):
    volume = np.uint8(np.random.default_rng(0).random((9, 12, 14)) < share) * 3
    parts = cc3d.statistics(cc3d.connected_components(volume, connectivity=26))
    expected = parts["centroids"][1:][parts["voxel_counts"][1:] >= 2]
    found = part_centres(volume, 3, 2)
    np.testing.assert_allclose(*(own[np.lexsort(own.round(3).T)] for own in (found, expected)), atol=1e-4)
