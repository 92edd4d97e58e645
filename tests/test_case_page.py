"""A case's page, in a real browser and on paper."""

import base64
import io
import re
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from selenium.webdriver import Keys

from browsing import PAPERS
from monai_lesionseg.datasets.phantom import LESIONS, chest_phantom
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.pictures import colour_of
from monai_lesionseg.measure.chest import measure_chest
from monai_lesionseg.measure.sides import dividing_columns
from monai_lesionseg.reports.case_page import case_page
from monai_lesionseg.reports.stacks import Frame

LABELS, WINDOW = {"1": "left lung", "2": "right lung", "3": "infection"}, (-1250, 250)
ABOUT = {"warnings": [], "weights_sha256": "ab" * 32, "version": "1"}
ORANGE = colour_of(3)


@dataclass
class Page:
    path: Path
    mask: np.ndarray
    report: dict

    def numbers(self, part):
        """The numbers of the slices that hold a part of the volume, from the head."""
        return (1 + np.flatnonzero(part[::-1].any(axis=(1, 2)))).tolist()


def write_page(folder, voxels, mask, spacing, report=None, labels=LABELS, window=WINDOW, lobes=None, name="case"):
    grid = Grid(mask.shape[::-1], LPS_TO_RAS @ np.diag([*(spacing or [1] * 3)[::-1], 1]), spacing and "mm")
    if report is None or "labels" not in report:
        report = asdict(measure_chest(voxels, mask, dividing_columns(voxels, mask), grid.voxel_ml)) | (report or {})
    scan = Image(Source(f"study/{name}.nii.gz", "nifti", ()), voxels, grid)
    path = folder / "report.html"
    path.write_bytes(case_page(name, scan, mask, ABOUT | report, labels, window, lobes)["report.html"])
    return Page(path, mask, report)


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """170 slices with a long lesion. A column between the lungs has each slice's number as its grey level."""
    phantom = chest_phantom((170, 72, 80), [*LESIONS, ((0, 40, 50), (140, 16, 16), -619)])
    phantom.hu[:, 20:52, 36:44] = (WINDOW[0] + (170 - np.arange(170)) * 1500 / 255).round()[:, None, None] + 2
    lobes = ((phantom.mask > 0) * np.where(np.arange(80) < 40, 3, 1)).astype(np.uint8)
    lobes[:, 36:] += (lobes[:, 36:] > 0) * np.where(np.arange(80) < 40, 2, 1).astype(np.uint8)
    spacing = phantom.grid.spacing.tolist()
    return write_page(tmp_path_factory.mktemp("deep"), phantom.hu, phantom.mask, spacing, lobes=lobes)


def slice_shown(browser):
    """The slice's number, after checking that the picture is that slice's."""
    number, pixels = int(browser.text("#number")), browser.pixels(".axial")
    middle = pixels[len(pixels) // 2 - 30 : len(pixels) // 2 + 30, pixels.shape[1] // 2]
    assert np.median(middle) == pytest.approx(number, abs=1)
    return number


def test_the_first_screen_says_how_much_where_and_whether_to_trust_it(browser, deep):
    browser.open(deep.path, size=(1366, 700))
    assert browser.text("#ratio") == f"{deep.report['infection_ratio']:.1%}"
    assert browser.rows("#places")[0][::2] == ["Left lung", f"{deep.report['left']['infection_ratio']:.1%}"]
    assert "Zone severity score (thirds of each lung's height, out of 24)" in " ".join(browser.text("#summary").split())
    assert "No warnings" in browser.text("#trust")
    for part in "#summary", "#viewer":
        assert browser.find(part).rect["y"] + browser.find(part).rect["height"] <= 700
    assert slice_shown(browser) == 170 - (deep.mask == 3).sum(axis=(1, 2)).argmax()
    assert min(browser.count(pane, ORANGE) for pane in (".axial", ".coronal", ".profile")) > 50
    assert browser.run("return performance.getEntriesByType('resource').length") == 0


def test_the_top_says_which_file_and_when(browser, deep):
    browser.open(deep.path)
    assert "study/case.nii.gz" in browser.text("header")
    made = datetime.strptime(browser.text("header time"), "%Y-%m-%d %H:%M UTC%z")
    assert abs(made - datetime.fromtimestamp(deep.path.stat().st_mtime).astimezone()) < timedelta(minutes=2)


def test_every_slice_with_lung_can_be_reached(browser, deep):
    assert len(deep.numbers(deep.mask == 3)) > 100
    browser.open(deep.path, size=(800, 500))
    browser.press(Keys.HOME)
    browser.run("seen = []; addEventListener('keydown', () => seen.push(+document.querySelector('#number').innerText))")
    browser.press(Keys.DOWN * 170)
    assert set(browser.run("return seen")) >= set(deep.numbers(deep.mask))


def test_the_wheel_the_keys_and_the_slider_move_the_slice(browser, deep):
    browser.open(deep.path)
    start = slice_shown(browser)
    browser.wheel(".axial", 3)
    browser.wait(lambda: browser.text("#number") == str(start + 3))
    browser.wheel(".axial", -1)
    browser.wait(lambda: browser.text("#number") == str(start + 2))
    assert slice_shown(browser) == start + 2
    assert browser.run("return scrollY") == 0
    browser.press(Keys.PAGE_UP, Keys.UP, Keys.LEFT, Keys.RIGHT)
    assert slice_shown(browser) == start - 9
    browser.click_at("#slider")
    first, *_, last = deep.numbers(deep.mask)
    assert slice_shown(browser) == pytest.approx((first + last) / 2, abs=1.5)
    browser.press("w")
    assert slice_shown(browser) == start


@pytest.mark.parametrize("pane", [".coronal", ".profile"])
def test_a_click_beside_the_slice_goes_to_that_level(browser, deep, pane):
    browser.open(deep.path)
    browser.press("oo")
    browser.click_at(".axial")  # The coronal view now cuts the numbered column.
    coronal = browser.pixels(".coronal")
    for down in (-80, 60):
        browser.click_at(pane, down=down)
        row = coronal[len(coronal) // 2 + down, coronal.shape[1] // 2 - 12 : coronal.shape[1] // 2 + 12, 0]
        level = row.mean()  # A single pixel has the error of its JPEG.
        assert slice_shown(browser) == pytest.approx(level, abs=1.5)


def test_zoom_and_pan(browser, tmp_path):
    mask = np.zeros((9, 60, 60), np.uint8)
    mask[1:8, 5:55, 5:30], mask[1:8, 5:55, 30:55], mask[4, 25:35, 25:35] = 2, 1, 3
    browser.open(write_page(tmp_path, np.where(mask == 3, -400, -850), mask, [5, 3, 3]).path)
    whole, (_, size) = browser.pixels(".axial"), browser.box(".axial", ORANGE)
    browser.click("#zoom-in")
    assert browser.box(".axial", ORANGE)[1] == pytest.approx(1.5 * size, abs=3)
    browser.press("0")
    np.testing.assert_array_equal(browser.pixels(".axial"), whole)

    browser.actions().key_down(Keys.CONTROL).perform()
    browser.wheel(".axial", -3)
    browser.actions().key_up(Keys.CONTROL).perform()
    browser.wait(lambda: browser.box(".axial", ORANGE)[1][0] > 2 * size[0])
    before = browser.box(".axial", ORANGE)[0]
    browser.actions().drag_and_drop_by_offset(browser.find(".axial"), -50, -20).perform()
    assert browser.box(".axial", ORANGE)[0] - before == pytest.approx([-20, -50], abs=1)
    browser.actions().key_down(Keys.SHIFT).send_keys(Keys.LEFT).key_up(Keys.SHIFT).perform()
    assert browser.box(".axial", ORANGE)[0] - before == pytest.approx([-20, -10], abs=1)
    assert browser.text("#number") == "5"


def test_outline_fill_none_and_lobes(browser, deep):
    def coloured(pane):
        return int((np.ptp(browser.pixels(pane), axis=2) > 60).sum())

    browser.open(deep.path)
    outlined, white = coloured(".axial"), browser.count(".axial", 255)
    browser.click("#show-lobes")
    assert browser.count(".axial", 255) < white - 100
    browser.click("[data-overlay=fill]")
    assert coloured(".axial") > 2 * outlined
    browser.press("o")
    assert browser.text("[aria-pressed=true][data-overlay]") == "No overlay"
    assert coloured(".axial") == coloured(".coronal") == 0


def test_each_large_lesion_has_a_jump(browser, tmp_path):
    mask = np.zeros((40, 60, 60), np.uint8)
    mask[2:38, 5:55, 5:25], mask[2:38, 5:55, 35:55] = 2, 1
    mask[5:10, 10:20, 10:20] = mask[28:31, 40:45, 40:50] = mask[20, 30:32, 40:42] = 3  # 4, 1.2 and 0.03 mL.
    lobes = (mask > 0) * np.where(np.arange(60) < 30, 5, 1).astype(np.uint8)
    browser.open(write_page(tmp_path, np.where(mask == 3, -400, -850), mask, [2, 2, 2], lobes=lobes).path)
    assert browser.texts("#landmarks button") == ["Worst slice", "RLL ≈ 4 mL", "LUL ≈ 1.2 mL"]
    browser.click("#landmarks button:last-child")
    assert 10 <= int(browser.text("#number")) <= 12
    assert (
        browser.box(".coronal", ORANGE)[0][1] > browser.find(".coronal").rect["width"] / 2
    )  # The patient's left is on the right.
    browser.press("jj")
    assert 31 <= int(browser.text("#number")) <= 35


@pytest.mark.parametrize("paper", PAPERS)
def test_print_gives_whole_tables_and_the_key_slices(browser, deep, tmp_path, paper):
    browser.open(deep.path, theme="dark")
    rows, worst = browser.rows("#figures"), browser.text("#number")
    assert rows[0][7] == f"{deep.report['infection_mean_hu']:.0f}"
    pages, pictures = browser.print(tmp_path, paper)
    assert len(pages) <= 2
    lines = [line.split() for page in pages for line in page.splitlines()]
    assert all(" ".join(row).split() in lines for row in rows)
    assert f"Slice {worst}" in pages[0]
    assert len(pictures) == 4


def test_a_narrow_window_and_the_dark_theme(browser, deep):
    browser.open(deep.path, size=(360, 700), theme="dark")
    assert not browser.is_wider_than_the_window()
    assert browser.find(".axial").rect["width"] > 300
    text, page = (
        max(map(int, re.findall(r"\d+", browser.find("body").value_of_css_property(part))[:3]))
        for part in ("color", "background-color")
    )
    assert page < 50 < 200 < text


def test_a_single_slice_has_consistent_figures(browser, tmp_path):
    phantom = chest_phantom((3, 96, 96), lesions=())
    hu, mask = phantom.hu[1:2], phantom.mask[1:2]
    mask[0, 48:50, 72:74] = 3  # Too small to count as a lesion.
    page = write_page(tmp_path, hu, mask, [5, 3.6, 3.6])
    assert page.report["lesion_count"] == 0 < page.report["left"]["infection_ratio"]
    browser.open(page.path)
    assert [(row[0], row[-1]) for row in browser.rows("#figures")] == [
        ("Both lungs", "*"),
        ("Left lung", "*"),
        ("Right lung", "0"),
    ]
    assert "* Only specks under 10 pixels" in browser.text(".figures")
    assert [row[0] for row in browser.rows("#places")] == ["Left lung", "Right lung"]
    assert browser.count(".axial", ORANGE) > 10


def test_a_colour_picture_zooms_and_prints_on_one_page(browser, tmp_path):
    picture, mask = np.full((1, 90, 120, 3), (200, 90, 80), np.uint8), np.zeros((1, 90, 120), np.uint8)
    mask[0, 35:55, 50:70] = 1
    report = {"labels": {"<lesion>": {"area_pixels": 400, "area_fraction": 400 / mask.size, "area_mm2": None}}}
    browser.open(write_page(tmp_path, picture, mask, None, report, {"1": "<lesion>"}, (0, 255)).path)
    size = browser.box(".axial", colour_of(1))[1]
    assert browser.count(".axial", (200, 90, 80)) > 100_000
    browser.press("+")
    assert browser.box(".axial", colour_of(1))[1] == pytest.approx(1.5 * size, abs=3)
    (page,), pictures = browser.print(tmp_path)
    assert ["<lesion>", "400", "3.7%"] in [line.split() for line in page.splitlines()]
    assert len(pictures) == 1


def test_users_text_stays_text(browser, phantom, tmp_path):
    odd = "</script><img src=x onerror=alert(1)>{{ 7*7 }}"
    report = {"warnings": [odd], "tags": {"PatientID": odd}, "corrected": True, "correction_dice": 0.812}
    spacing = phantom.grid.spacing.tolist()
    browser.open(write_page(tmp_path, phantom.hu, phantom.mask, spacing, report, name=odd).path)
    assert browser.text("h1") == browser.text("p.warning") == odd
    assert browser.text("#origin").count(odd) == 2
    assert "corrected mask, whose infection has a Dice of 0.81" in browser.text("#trust")
    assert browser.count(".axial", ORANGE) > 50


@pytest.mark.parametrize(("noise_hu", "worst_error_hu"), [(15, 12), (150, None)])
def test_260_slices_fit_in_8_mb(tmp_path, noise_hu, worst_error_hu):
    """Lungs that fill every slice. In ordinary noise the pictures also stay close to the scan."""
    phantom, random = chest_phantom((3, 512, 512)), np.random.default_rng(0)
    plane = phantom.hu[1] + random.normal(0, noise_hu, (512, 512)).astype(np.int16)
    hu, mask = (np.broadcast_to(part, (260, 512, 512)) for part in (plane, phantom.mask[1]))
    sizes = {"labels": {"lesion": {"voxels": 1, "ml": 1.0}}}
    page = write_page(tmp_path, hu, mask, [1, 0.7, 0.7], sizes).path.read_bytes()
    assert len(page) <= 8_000_000
    pictures = re.findall(rb'<img alt="" src="data:image/jpeg;base64,([^"]*)"', page)
    assert len(pictures) == 260
    if worst_error_hu:
        shown = np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(pictures[0])))) * (1500 / 255) - 1250
        blocks = (shown - plane).reshape(128, 4, 128, 4).mean(axis=(1, 3))[mask[0, ::4, ::4] > 0]
        assert np.percentile(np.abs(blocks), 95) < worst_error_hu


@pytest.mark.parametrize("seed", range(20))
def test_the_frame_holds_the_whole_mask_and_thins_only_below_1_mm(seed):
    random = np.random.default_rng(seed)
    mask, step = np.zeros(random.integers(30, 90, 3), np.uint8), random.choice([0.3, 0.5, 0.625, 1, 1.25, 5])
    box = tuple(slice(start, start + random.integers(5, 15)) for start in random.integers(0, 15, 3))
    mask[box], through = 1, int(random.integers(box[0].start, box[0].stop))
    frame = Frame.around(mask, [step, 0.8, 0.8], through=through, crop=True)
    assert through in frame.slices
    assert -frame.slices.step * step <= max(1, step) < (1 - frame.slices.step) * step
    assert frame.slices[-1] + frame.slices.step < box[0].start < box[0].stop <= frame.slices[0] - frame.slices.step
    assert [plane.sum() for plane in frame.planes(mask)] == [mask[z].sum() for z in frame.slices]
