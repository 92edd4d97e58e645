"""The page that compares two scans, in a real browser and on paper."""

import numpy as np
import pytest
from selenium.webdriver import Keys

from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.pictures import colour_of
from monai_lesionseg.reports.change_page import change_page
from monai_lesionseg.reports.summary import summary_files, terminal_table

BEFORE, AFTER = (f".scan:nth-child({n}) .axial" for n in (1, 2))
ORANGE, BLUE = colour_of(3), colour_of(1)


def figures(ratio):
    own = {"infection_ratio": ratio, "infection_ml": 1000 * ratio}
    return own | {"left": own, "right": own}


REPORT = {
    "new_ml": 4.0,
    "persisting_ml": 0.0,
    "resolved_ml": 6.4,
    "lobes": {"right_lower": {"new_ml": 4.0, "persisting_ml": 0.0, "resolved_ml": 6.4}},
    "alignment": {"aligned": True, "lung_dice": 0.97, "reason": None},
    "breath": "The breath was about as deep.",
    "before": figures(0.1),
    "after": figures(0.25),
    "difference": figures(0.15),
    "warnings": [],
    "version": "1",
}


def chest(name, slices, lesion):
    """Two blocks of lung with one lesion, whose slices are given from the feet."""
    mask = np.zeros((slices, 60, 60), np.uint8)
    mask[:, 5:55, 5:28], mask[:, 5:55, 32:55], mask[lesion, 20:30, 10:20] = 2, 1, 3
    grid = Grid(mask.shape[::-1], LPS_TO_RAS @ np.diag([2, 2, 2, 1]))
    return Image(Source(name, "nifti", ()), np.choose(mask, [40, -850, -850, -400]), grid), mask


def write(folder, *arguments, **options):
    folder.mkdir()
    for name, content in change_page("pair", *arguments, (-1250, 250), **options).items():
        (folder / name).write_bytes(content)
    return folder / "change.html"


@pytest.fixture(scope="module")
def aligned(tmp_path_factory):
    """The second scan has twice the slices. One lesion near the feet went, and one near the head came."""
    (before, first), (after, second) = chest("jan.nii", 30, slice(2, 10)), chest("feb.nii", 60, slice(40, 50))
    change = (3 * (first == 3) + (second[::2] == 3)).astype(np.uint8)
    arguments = before, first, after, second, change, lambda volume, slices: volume[::2][list(slices)], REPORT
    return write(tmp_path_factory.mktemp("pairs") / "pair", *arguments, in_cohort=True)


def grey_within(browser, pane, colour):
    corner, size = browser.box(pane, colour)
    return browser.pixels(pane)[*(corner + size // 4), 0]


def test_both_scans_move_together_with_the_change_on_each(browser, aligned):
    browser.open(aligned)
    assert "jan.nii" in browser.text("header") and "feb.nii" in browser.text("header")
    assert "+15.0 points" in browser.text("#summary") and REPORT["breath"] in browser.text("#summary")
    assert browser.texts("#landmarks button") == ["Most resolved", "new ≈ 4 mL", "resolved ≈ 6.4 mL"]
    assert grey_within(browser, BEFORE, BLUE) > 120 > grey_within(browser, AFTER, BLUE)
    browser.press("j")
    assert 6 <= int(browser.text("#number")) <= 10
    assert grey_within(browser, BEFORE, ORANGE) < 120 < grey_within(browser, AFTER, ORANGE)


def test_it_prints_both_scans_and_the_differences(browser, aligned, tmp_path):
    browser.open(aligned)
    assert browser.rows("#places")[1] == ["Right lung", "10.0%", "25.0%", "+15.0 points", "4.0", "0", "6.4"]
    pages, pictures = browser.print(tmp_path, "Letter")
    assert len(pages) <= 2 and len(pictures) == 4
    assert "Infected 10.0% 25.0% +15.0 points Infection, mL 100 250 +150" in " ".join(" ".join(pages).split())


def test_scans_that_did_not_align_are_matched_by_height(browser, tmp_path):
    report = REPORT | {"new_ml": None, "alignment": {"aligned": False, "reason": "One lung is cut off."}}
    scans = *chest("jan.nii", 30, slice(20, 25)), *chest("feb.nii", 60, slice(40, 50))
    browser.open(write(tmp_path / "pair", *scans, None, None, report), size=(420, 800))
    assert "One lung is cut off." in browser.text("#trust")
    assert not browser.is_wider_than_the_window()
    assert browser.count(BEFORE, ORANGE) and browser.count(AFTER, ORANGE)
    browser.press(Keys.END)
    assert browser.count(BEFORE, ORANGE) == browser.count(AFTER, ORANGE) == 0


def test_a_list_of_pairs_has_its_own_columns_and_links(browser, aligned):
    rows = [{"case": "pair", "input": "jan.nii", "status": "ok", "message": ""} | REPORT]
    assert terminal_table(rows, []).splitlines()[1].split()[2:] == [
        "10.0%",
        "25.0%",
        "+15.0",
        "points",
        "4.0",
        "0",
        "6.4",
    ]
    index = aligned.parent.with_name("index.html")
    index.write_bytes(summary_files(rows, [], index.parent)["index.html"])
    browser.open(index)
    browser.click("#cases th a")
    browser.settle("pair")
    browser.click("[data-go=index]")
    browser.settle("lesionseg: 1 case")
