"""The index, and a reviewer's way from it through the cases, in a real browser."""

import csv
import shutil

import numpy as np
import pytest
from selenium.webdriver import Keys

from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.reports.case_page import case_page
from monai_lesionseg.reports.charts import cohort_chart
from monai_lesionseg.reports.pages import percent
from monai_lesionseg.reports.summary import summary_files, terminal_table

ODD = '=<b>"x", é #1?%'


def row(case, ratio, lung_ml=4000.0, **more):
    figures = {"infection_ratio": ratio, "lung_ml": lung_ml, "infection_ml": lung_ml and lung_ml * ratio}
    about = {"case": case, "input": f"in/{case}.nii", "status": "ok", "message": " ".join(more.get("warnings", []))}
    return about | figures | {"lesion_count": 1, "warnings": [], "weights_sha256": None, "version": "1"} | more


ROWS = [
    row("case10", 0.09, warnings=["The lungs are cut off."]),
    row("slice", 0.9, lung_ml=None),
    {"case": "broken", "input": "in/<i>broken", "status": "failed", "message": "in/<i>broken: no such file."},
    row("case2", 0.5, corrected=True, correction_dice=0.9),
    row(ODD, 0.1, tags={"PatientID": "P-77"}),
]


def write_index(folder, rows):
    paths = {row["case"]: f"/data/{row['input']}" for row in rows}
    (folder / "index.html").write_bytes(summary_files(rows, [("a<u>", "it is a scout")], folder, paths)["index.html"])
    return folder / "index.html"


@pytest.fixture(scope="module")
def case_folders(phantom, tmp_path_factory):
    folder, scan = tmp_path_factory.mktemp("cases"), Image(Source("in", "nifti", ()), phantom.hu, phantom.grid)
    for each in [*ROWS[:2], *ROWS[3:], row("later", 0.3)]:
        (folder / each["case"]).mkdir()
        for name, content in case_page(each["case"], scan, phantom.mask, each, {"3": "infection"}, None).items():
            (folder / each["case"] / name).write_bytes(content)
    return folder


@pytest.fixture
def index(case_folders, tmp_path):
    """A folder of its own, and so a review without marks."""
    return write_index(shutil.copytree(case_folders, tmp_path / "out"), ROWS)


def names(browser):
    return [text.split("\n")[0] for text in browser.texts("#cases th[scope=row]")]


def go(browser, link, title):
    browser.click(link)
    browser.settle(title)


def test_counts_plots_thumbnails_and_groups(browser, index):
    browser.open(index)
    assert browser.texts("#filters button")[:6] == [
        "5 All",
        "3 Scans",
        "1 Single slices and pictures",
        "1 Failed",
        "1 Warned",
        "1 Corrected",
    ]
    assert browser.texts(".heading") == ["Scans (3)", "Single slices and pictures (1)", "Failed (1)"]
    assert names(browser) == ["case10", "case2", ODD, "slice", "broken"]
    assert browser.texts("figcaption")[0] == "Scans, counted by infection: median 10.0%."
    assert browser.run("return [...document.images].map(image => image.naturalWidth)") == [96] * 4
    assert browser.texts("#cases i, #cases a b, #skipped u") == []
    assert "in/<i>broken: no such file" in browser.text("tr.failed")
    assert browser.run("return performance.getEntriesByType('resource').length") == 0


def test_sorting_keeps_slices_apart_from_scans(browser, index):
    browser.open(index)
    browser.click("[data-sort='0']")
    assert names(browser) == ["case2", ODD, "case10", "slice", "broken"]
    browser.press(Keys.ENTER)
    assert names(browser) == ["case10", ODD, "case2", "slice", "broken"]
    browser.click("[data-sort=name]")
    assert names(browser)[:3] == [ODD, "case2", "case10"]


def test_filters(browser, index):
    browser.open(index)
    for show, name in {"failed": "broken", "warned": "case10", "corrected": "case2", "slices": "slice"}.items():
        browser.click(f"[data-show={show}]")
        assert names(browser) == [name]
    browser.click("[data-show=all]")
    for text, name in {"CUT lungs": "case10", "p-77": ODD}.items():
        browser.find("#search").clear()
        browser.find("#search").send_keys(text)
        assert (names(browser), browser.text("#shown")) == ([name], "1 of 5 shown")


def test_cases_link_to_their_neighbours_in_the_order_shown_and_to_later_ones(browser, index):
    browser.open(index)
    browser.click("[data-sort='0']")
    go(browser, "#cases th a", "case2")
    go(browser, "[data-go=next]", ODD)
    write_index(index.parent, [*ROWS, row("later", 0.3)])
    browser.press("p")
    browser.settle("later")
    go(browser, "[data-go=index]", "lesionseg: 6 cases")
    assert names(browser)[:3] == ["case2", "later", ODD]
    assert browser.driver.switch_to.active_element.text == "later"

    browser.open(index.parent / "slice/report.html")
    go(browser, "[data-go=next]", "lesionseg: 6 cases")
    assert browser.text("#message") == "slice is the last case in this list."


def test_a_page_copied_alone_works_without_links(browser, index, tmp_path):
    browser.open(shutil.copy(index.parent / "case2/report.html", tmp_path / "copy.html"))
    assert browser.text("#number")
    assert not browser.find("nav").is_displayed()


def test_marks_are_kept_and_download_as_a_list(browser, index, tmp_path):
    browser.open(index)
    assert not browser.find("#download").is_enabled()
    browser.click("[data-show=unmarked]")
    go(browser, "#cases th a", "case10")
    browser.press("a")
    browser.settle("case2")
    go(browser, "[data-go=next]", ODD)
    go(browser, "[data-mark='to correct']", "slice")

    browser.open(index)
    assert browser.texts("#filters button")[-3:] == ["2 Not reviewed", "1 Accepted", "1 To correct"]
    for _ in range(3):  # On, off and on again.
        browser.click("[aria-label='Review of slice'] button")
    assert list(csv.reader(browser.download_marks(tmp_path).read_text(encoding="utf-8-sig").splitlines())) == [
        ["case", "path", "mask", "review"],
        ["case10", "/data/in/case10.nii", "", "accepted"],
        ["slice", "/data/in/slice.nii", "", "accepted"],
        [f"'{ODD}", f"/data/in/{ODD}.nii", "", "to correct"],
    ]
    go(browser, "#cases th a", "case10")
    assert browser.text("nav [aria-current=true]") == "✓ Accept"

    browser.open(write_index(index.parent, [row("case10", 0.2), *ROWS[1:], row("later", 0.3, severity_score=3)]))
    assert browser.texts("#filters button")[-2:] == ["1 Accepted", "1 To correct"]  # case10 has new figures.


def test_5000_cases_are_drawn_only_as_far_as_they_are_read(browser, tmp_path):
    ratios = np.random.default_rng(0).beta(1, 5, 5000).tolist()
    browser.open(write_index(tmp_path, [row(f"c{n}", ratio) for n, ratio in enumerate(ratios)]))
    assert sum(int(count or 0) for count in browser.texts(".bars span")) == 5000
    browser.click("[data-sort='0']")
    drawn = len(names(browser))
    assert drawn < 200
    browser.run("scrollTo(0, document.body.scrollHeight)")
    browser.wait(lambda: len(names(browser)) > drawn)
    assert names(browser)[: drawn + 1] == [f"c{n}" for n in np.argsort(ratios)[::-1][: drawn + 1]]


def test_the_index_fits_a_narrow_window_and_the_paper(browser, index, tmp_path):
    browser.open(index, size=(360, 700))
    assert not browser.is_wider_than_the_window()
    (page,), _ = browser.print(tmp_path)
    assert "50.0% 4,000 2,000 Corrected" in " ".join(page.split())


@pytest.mark.parametrize("values", [[0], [1], [0, 1, 0.05, 0.15], [-0.3, 0.02], [-0.2], [5.5, 3000]])
def test_the_plot_counts_every_case_once(values):
    bars = cohort_chart("", values, percent).bars
    assert sum(int(bar.label or 0) for bar in bars) == len(values)
    assert 10 <= len(bars) <= 30


def test_the_terminal_names_both_scores_in_full():
    lines = terminal_table([row("a", 0.1, ct_severity_score=7, severity_score=5)], []).splitlines()
    assert lines[0].endswith("lobes /25  thirds /24")
    assert lines[1].split()[-2:] == ["7", "5"]
    assert lines[2:] == [
        "lobes /25 = CT severity score (five lobes, out of 25)",
        "thirds /24 = Zone severity score (thirds of each lung's height, out of 24)",
    ]
