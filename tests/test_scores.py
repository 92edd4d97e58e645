import numpy as np
import pytest
import torch
from monai import metrics
from scipy import ndimage, stats

from monai_lesionseg.measure.metrics import Agreement, compare
from monai_lesionseg.measure.scores import CaseScore, intervals, summarize
from monai_lesionseg.measure.spread import Spread

LUNG = Agreement(100, 100, 100, 1000)


def chest(infection, spread=None):
    return CaseScore({"lung": LUNG, "infection": infection}, "mm", True, spread)


@pytest.mark.parametrize("shape", [(9, 20, 24), (1, 30, 30)])
@pytest.mark.parametrize("seed", range(4))
def test_metrics_equal_monais(shape, seed):
    random = np.random.default_rng(seed)
    truth, guess = (ndimage.gaussian_filter(random.normal(size=shape), 2) > 0 for _ in range(2))
    spacing = random.uniform(0.5, 5, 3)
    agreement = compare(truth, guess, np.diag([*spacing, 1]))
    pair = [torch.from_numpy(part.squeeze())[None, None] for part in (guess, truth)]
    scale = {"spacing": spacing[int(shape[0] == 1) :].tolist()}
    confusion = metrics.get_confusion_matrix(*(part.float() for part in pair))
    expected = {
        "dice": metrics.compute_dice(*pair),
        "iou": metrics.compute_iou(*pair),
        "asd": metrics.compute_average_surface_distance(*pair, True, True, **scale),
        "hd95": metrics.compute_hausdorff_distance(*pair, True, percentile=95, **scale),
        "surface_dice": metrics.compute_surface_dice(*pair, [2.0], True, **scale),
        **{n: metrics.compute_confusion_matrix_metric(n, confusion) for n in ("recall", "precision", "specificity")},
    }
    for name, value in expected.items():
        assert getattr(agreement, name) == pytest.approx(float(value), rel=1e-4), name


@pytest.mark.parametrize("shear", [0, 0.4])
def test_concentric_balls_have_their_analytic_scores(shear):
    affine = np.diag([0.6, 0.5, 0.5, 1])
    affine[0, 1] = shear * 0.5
    radius = np.linalg.norm((np.moveaxis(np.indices((90, 90, 90)), 0, -1) - 44.5) @ affine[:3, :3].T, axis=-1)
    far, near = (compare(radius < 15, radius < outer, affine) for outer in (19, 16))
    share = (15 / 19) ** 3
    assert [far.iou, far.precision, far.recall] == pytest.approx([share, share, 1], rel=0.01)
    assert [far.asd, far.hd95] == pytest.approx([4, 4], abs=0.25)
    assert (far.surface_dice, near.surface_dice) == (0, 1)


def test_empty_cases_neither_vanish_nor_raise_the_mean():
    counts = [(10, 10, 5, 1000, 2.0), (20, 0, 0, 1000), (0, 0, 0, 1000), (0, 4, 0, 1000), (None, 9, 0, 1000)]
    summary = summarize([chest(Agreement(*own)) for own in counts])
    assert summary["infection_dice"] == summary["infection_precision"] == 0.25
    assert summary["infection_pooled_dice"] == 10 / 44
    assert summary["infection_miou"] == pytest.approx((5 / 39 + 3961 / 3995) / 2)
    assert [summary[f"infection_{name}"] for name in ("asd_mm", "missed_cases", "empty_cases")] == [2, 1, 2]
    assert summary["false_positive_ratio"] == 0.02
    assert [summary["ratio_error_points"], summary["positive_ratio_error_points"]] == pytest.approx([6, 10])


def test_ratio_statistics_equal_scipys():
    true, predicted, spread = np.random.default_rng(0).integers(1, 60, (3, 30))
    spreads = [Spread(2, 0.4, 0.4 + width / 100) for width in spread]
    summary = summarize(
        [chest(Agreement(int(t), int(p), 1, 1000), s) for t, p, s in zip(true, predicted, spreads, strict=True)]
    )
    difference = predicted - true
    assert summary["ratio_correlation"] == pytest.approx(stats.pearsonr(true, predicted).statistic)
    assert summary["ratio_upper_limit_points"] == pytest.approx(difference.mean() + 1.96 * difference.std(ddof=1))
    assert summary["spread_error_correlation"] == pytest.approx(stats.pearsonr(spread, abs(difference)).statistic)
    assert summary["review_ratio_error_points"] == pytest.approx(abs(difference)[spread >= 14].mean())


def test_the_bootstrap_draws_patients_not_cases():
    shared = np.random.default_rng(0).integers(20, 50, 60)
    scores = [chest(Agreement(50, 50, int(count), 1000)) for count in shared]
    patients = [f"p{n}" for n in range(60)]
    expected = stats.norm.interval(0.95, np.mean(shared / 50), stats.sem(shared / 50))
    assert intervals(scores, patients)["infection_dice"] == pytest.approx(expected, abs=0.006)
    assert intervals(scores * 9, patients * 9)["infection_dice"] == pytest.approx(expected, abs=0.006)
    assert intervals(scores, ["one"] * 60) == {}
