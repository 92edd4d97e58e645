import json

import numpy as np
import pytest
from scipy import ndimage

from builders import ct_slices, write_nifti, write_series
from monai_lesionseg import measure_mask
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.measure.body import body_box
from monai_lesionseg.measure.chest import measure_chest
from monai_lesionseg.measure.coverage import cut_ends
from monai_lesionseg.measure.severity import LOBE_SCORE_STEPS, ZONE_SCORE_STEPS, score
from monai_lesionseg.measure.sides import code_sides, dividing_columns

ZONES = ("upper", "middle", "lower")


def analytic_chest(spacing, tilt=0.0):
    """Two ellipsoids of lung and two balls of infection, sampled where a tilted gantry would put the voxels."""
    z, y, x = np.meshgrid(
        *(np.arange(0, mm, step) for mm, step in zip((330, 200, 260), spacing, strict=True)), indexing="ij"
    )
    z, y = z + y * np.sin(np.radians(tilt)), y * np.cos(np.radians(tilt))

    def inside(centre, radii):
        return sum(((axis - c) / r) ** 2 for axis, c, r in zip((z, y, x), centre, radii, strict=True)) < 1

    mask = (inside((190, 95, 185), (90, 60, 40)) + 2 * inside((190, 95, 75), (100, 65, 45))).astype(np.uint8)
    hu = np.where(mask, -850, np.where(inside((0, 95, 130), (np.inf, 85, 120)), 30, -1000)).astype(np.int16)
    for centre, radius, density in (((190, 95, 185), 28, -600), ((128, 95, 75), 24, 0)):
        hu[inside(centre, [radius] * 3)], mask[inside(centre, [radius] * 3)] = density, 3
    return hu, mask


def ellipsoid_ml(*radii):
    return 4 / 3 * np.pi * np.prod(radii) / 1000


def measured(tmp_path, hu, mask, grid, **options):
    paths = [write_nifti(tmp_path / name, voxels, grid) for name, voxels in (("scan.nii", hu), ("mask.nii", mask))]
    return measure_mask(*paths, tmp_path / "out", **options)[0]


@pytest.mark.parametrize("tilt", [0, 20])
def test_analytic_volumes_are_within_one_percent(tmp_path, tilt):
    hu, mask = analytic_chest((3, 1.7, 1.9), tilt)
    series = write_series(tmp_path / "series", ct_slices(hu, (3, 1.7, 1.9), tilt=tilt))
    path = write_nifti(tmp_path / "mask.nii", mask, read_image(series).grid)
    report = measure_mask(series, path, tmp_path / "out")[0].report
    assert report["left"]["lung_ml"] == pytest.approx(ellipsoid_ml(90, 60, 40), rel=0.01)
    assert report["right"]["lung_ml"] == pytest.approx(ellipsoid_ml(100, 65, 45), rel=0.01)
    assert (
        report["ground_glass_ml"] == report["left"]["infection_ml"] == pytest.approx(ellipsoid_ml(28, 28, 28), rel=0.01)
    )
    assert (
        report["consolidation_ml"]
        == report["right"]["infection_ml"]
        == pytest.approx(ellipsoid_ml(24, 24, 24), rel=0.01)
    )
    assert (report["left"]["infection_mean_hu"], report["right"]["infection_mean_hu"]) == (-600, 0)
    assert [report[side][zone]["lesion_count"] for side in ("left", "right") for zone in ZONES] == [0, 1, 0, 0, 0, 1]
    assert report["warnings"] == []


@pytest.mark.parametrize("seed", range(6))
def test_orientation_and_spacing_do_not_change_the_volumes(tmp_path, seed):
    random = np.random.default_rng(seed)
    spacing = random.uniform(1.5, 4, 3)
    hu, mask = analytic_chest(spacing)
    grid = Grid(hu.shape[::-1], LPS_TO_RAS @ np.diag([*spacing[::-1], 1]))
    turned = [
        write_nifti(tmp_path / name, voxels, grid, random.permutation(3), random.choice((1, -1), 3))
        for name, voxels in (("a.nii", hu), ("b.nii", mask))
    ]
    report, upright = measure_mask(*turned, tmp_path / "turned")[0].report, measured(tmp_path, hu, mask, grid).report
    assert report["lung_ml"] == pytest.approx(ellipsoid_ml(90, 60, 40) + ellipsoid_ml(100, 65, 45), rel=0.01)
    assert report["infection_ml"] == pytest.approx(ellipsoid_ml(28, 28, 28) + ellipsoid_ml(24, 24, 24), rel=0.02)
    for side in ("left", "right"):
        for zone in ZONES:
            assert report[side][zone] == pytest.approx(upright[side][zone])


@pytest.mark.parametrize("seed", range(10))
def test_zones_sum_to_sides_and_sides_to_the_whole(seed):
    random = np.random.default_rng(seed)
    shape = (random.integers(2, 12), 20, 20)
    mask, hu = random.choice(4, shape, p=(0.4, 0.27, 0.27, 0.06)).astype(np.uint8), random.integers(-1000, 100, shape)
    chest = measure_chest(hu, mask, np.full(shape[:2], 10), voxel_ml=0.05)
    assert chest.infection_ratio == (mask == 3).sum() / (mask > 0).sum()
    assert chest.lung_mean_hu == pytest.approx(hu[mask > 0].mean())
    assert chest.consolidation_ml == pytest.approx(0.05 * (hu[mask == 3] >= -300).sum())
    assert chest.lesion_count == (np.bincount(ndimage.label(mask == 3, np.ones((3, 3, 3)))[0].ravel())[1:] >= 2).sum()
    for name in ("lung_ml", "infection_ml", "ground_glass_ml", "consolidation_ml", "lesion_count", "severity_score"):
        assert getattr(chest, name) == pytest.approx(getattr(chest.left, name) + getattr(chest.right, name))
        for side in (chest.left, chest.right):
            assert getattr(side, name) == pytest.approx(sum(getattr(getattr(side, zone), name) for zone in ZONES))


def test_scores_step_where_the_docs_say():
    assert [score(r, ZONE_SCORE_STEPS) for r in (0, 0.004, 0.01, 0.24, 0.25, 0.5, 0.75, 1)] == [0, 0, 1, 1, 2, 3, 4, 4]
    ratios = (0, 0.04, 0.05, 0.25, 0.26, 0.49, 0.5, 0.75, 0.76)
    assert [score(r, LOBE_SCORE_STEPS) for r in ratios] == [0, 1, 2, 2, 3, 3, 4, 4, 5]


def chest_slice():
    hu = np.full((1, 120, 200), -1000, np.int16)
    hu[:, 5:115, 10:190] = 30
    return hu, np.zeros(hu.shape, np.uint8)


def test_touching_lungs_part_at_their_junction_line():
    hu, lung = chest_slice()
    lung[:, 20:100, 25:175] = 1
    lung[:, 45:100, 85:120] = 0
    hu[lung > 0] = -880
    hu[:, 20:45, 112] = -650  # The junction, well to the left of the midline.
    mask = code_sides(lung, dividing_columns(hu, lung))[0]
    assert (mask[20:45, 25:112] == 2).all()
    assert (mask[20:45, 113:175] == 1).all()
    assert (mask[45:100, 25:85] == 2).all()
    assert (mask[45:100, 120:175] == 1).all()


@pytest.mark.parametrize(("columns", "side"), [(slice(25, 118), 2), (slice(84, 175), 1)])
def test_a_lone_lung_that_crosses_the_midline_keeps_its_side(columns, side):
    hu, lung = chest_slice()
    lung[:, 25:95, columns] = 1
    hu[lung > 0] = -880
    assert set(np.unique(code_sides(lung, dividing_columns(hu, lung)))) == {0, side}


def test_the_body_box_leaves_out_air_and_table(phantom):
    hu = np.pad(phantom.hu, ((0, 0), (40, 60), (70, 10)), constant_values=-1000)
    hu[:, -20, :] = 200
    rows, columns = body_box(hu)
    body = np.argwhere(phantom.hu[0] > -400) + np.array([40, 70])
    assert np.all(np.abs(np.subtract((rows.start, columns.start), body.min(axis=0)) + 2) <= 3)
    assert np.all(np.abs(np.subtract((rows.stop, columns.stop), body.max(axis=0)) - 2) <= 3)


def test_cut_lungs_are_noticed(phantom):
    hu, mask = phantom.hu, phantom.mask
    padded = [np.pad(voxels, ((1, 1), (0, 0), (0, 0))) for voxels in (hu, mask)]
    assert cut_ends(*padded) == []
    assert cut_ends(hu[:7], mask[:7]) == ["top"]
    assert cut_ends(*(voxels[5:] for voxels in padded)) == ["bottom"]
    assert cut_ends(*(voxels[:, :, 35:] for voxels in padded)) == ["side"]
    hu, mask = (voxels[:, 20:108, 28:116].copy() for voxels in padded)
    outside = np.hypot(*np.mgrid[-1:1:88j, -1:1:88j]) > 1
    hu[:, outside], mask[:, outside] = -3024, 0
    assert cut_ends(hu, mask) == ["side"]


def lobes_of(mask, first):
    lobes = np.zeros_like(mask)
    lobes[6:, :, 72:], lobes[:6, :, 72:], lobes[8:, :, :72], lobes[6:8, :, :72], lobes[:6, :, :72] = range(
        first, first + 5
    )
    return np.where(mask > 0, lobes, 3 * (first > 1)).astype(np.uint8)  # TotalSegmentator labels other organs too.


@pytest.mark.parametrize("first", [1, 10, 13])
def test_lobes_in_each_numbering(phantom, tmp_path, first):
    mask = np.where(phantom.mask > 0, np.where(np.arange(144) < 72, 2, 1), 0).astype(np.uint8)
    lobes = lobes_of(mask, first)
    mask[(lobes == first + 3) & (mask > 0)] = 3
    path = write_nifti(tmp_path / "lobes.nii", lobes, phantom.grid)
    result = measured(tmp_path, phantom.hu, mask, phantom.grid, lobes=path)
    ratios = {name: lobe["infection_ratio"] for name, lobe in result.report["lobes"].items()}
    assert ratios == {"left_upper": 0, "left_lower": 0, "right_upper": 0, "right_middle": 1, "right_lower": 0}
    assert (result.report["ct_severity_score"], result.report["lobes_source"]) == (5, "given")
    assert np.array_equal(read_image(result.folder / "lobes.nii.gz").voxels, lobes_of(mask, 1))
    assert sum(lobe["lung_ml"] for lobe in result.report["lobes"].values()) == pytest.approx(result.lung_ml)


def test_a_lung_mask_is_no_lobe_mask(phantom, tmp_path):
    path = write_nifti(tmp_path / "lobes.nii", phantom.mask, phantom.grid)
    assert (
        "lobes.nii: its values do not mark"
        in measured(tmp_path, phantom.hu, phantom.mask, phantom.grid, lobes=path).message
    )


@pytest.mark.parametrize(
    ("coding", "message"),
    [([0, 0, 0, 1], "single label"), ([0, 2, 1, 3], "do not lie on"), ([0, 1, 1, 2], "do not lie on")],
)
def test_a_mask_in_another_coding_is_refused(phantom, tmp_path, coding, message):
    assert message in measured(tmp_path, phantom.hu, np.uint8(coding)[phantom.mask], phantom.grid).message


def test_measuring_a_predicted_mask_gives_its_report(scan, clean, tmp_path):
    measure_mask(scan, clean.mask_path, tmp_path)
    assert json.loads((tmp_path / "scan/report.json").read_text()) == clean.report | {"weights_sha256": None}
