import io
import os
import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from PIL import Image
from selenium import webdriver

from builders import PATIENT, ct_slices, enhanced, program, write_series
from monai_lesionseg import predict
from monai_lesionseg.io.pictures import colour_of
from monai_lesionseg.io.readers import read_image


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in (
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
        "window-size=1200,1000",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


def infection_pixels(element):
    pixels = np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("RGB")).astype(int)
    return int((np.abs(pixels - colour_of(3)).max(axis=2) < 50).sum())


def test_the_report_works_in_a_browser(browser, scan, clean, tmp_path):
    odd = shutil.copy(scan, tmp_path / '<b>"x" #1?.nii.gz')
    predict([odd, tmp_path / "<i>absent"], tmp_path / "out")
    browser.get((tmp_path / "out/index.html").as_uri())
    assert not browser.find_elements("css selector", "#cases b, #cases i")
    assert "<i>absent: no such file" in browser.find_element("css selector", "tr.failed").text
    browser.find_element("css selector", "#cases a").click()

    assert browser.find_element("tag name", "h1").text == '<b>"x" #1?'
    assert "Research use only" in browser.find_element("tag name", "body").text
    assert browser.find_element("id", "ratio").text == f"{clean.infection_ratio:.1%}"
    assert len(browser.find_elements("css selector", "#figures tbody tr")) == 9
    axial, coronal = browser.find_elements("css selector", ".stack")[:2]
    assert min(infection_pixels(view) for view in (axial, coronal, browser.find_element("id", "profile"))) > 50

    mask = read_image(clean.mask_path).voxels[::-1]
    assert int(browser.find_element("id", "number").text) == 1 + (mask == 3).sum(axis=(1, 2)).argmax()
    browser.find_element("id", "toggle").click()
    assert infection_pixels(axial) == infection_pixels(coronal) == 0
    shown = browser.find_element("id", "scan").get_attribute("src")
    browser.find_element("id", "slider").send_keys(webdriver.Keys.HOME)
    assert int(browser.find_element("id", "number").text) == 1 + mask.any(axis=(1, 2)).argmax()
    assert browser.find_element("id", "scan").get_attribute("src") != shown
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []


@pytest.fixture(scope="module", params=["plain", "prone", "tilted", "enhanced", "one slice"])
def exported(request, phantom, tmp_path_factory):
    folder, form = tmp_path_factory.mktemp("dicom"), request.param
    hu = phantom.hu[5:6] if form == "one slice" else phantom.hu
    slices = ct_slices(hu, phantom.grid.spacing, turned=(form == "prone", False), tilt=15 * (form == "tilted"))
    places = [np.array(dataset.ImagePositionPatient) for dataset in slices]
    sources = [enhanced(slices[1::2] + slices[::2])] if form == "enhanced" else slices
    (result,) = predict(write_series(folder / "series", sources), folder / "out", dicom=True)
    assert result.status == "ok", result.message
    mask = read_image(result.mask_path).voxels
    return result, sources, places, mask[:, ::-1] if form == "prone" else mask


def test_the_seg_holds_the_mask_where_the_source_has_it(exported):
    """Read with pydicom alone, frame by frame."""
    result, sources, places, mask = exported
    seg, rebuilt = pydicom.dcmread(result.folder / "seg.dcm"), np.zeros_like(mask)
    for frame, groups in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        distances = np.linalg.norm(np.subtract(places, groups.PlanePositionSequence[0].ImagePositionPatient), axis=1)
        assert distances.min() < 1e-3
        z = distances.argmin()
        rebuilt[z][frame > 0] = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        assert source.ReferencedSOPInstanceUID == sources[min(z, len(sources) - 1)].SOPInstanceUID
    np.testing.assert_array_equal(rebuilt, mask)
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == sources[0].SeriesInstanceUID
    assert {keyword: str(seg.get(keyword)) for keyword in PATIENT} == PATIENT
    assert [segment.SegmentLabel for segment in seg.SegmentSequence] == ["Left lung", "Right lung", "Infection"]


def test_dcmtk_reads_the_figures_from_the_sr(exported):
    result = exported[0]
    dump = subprocess.run(
        [program("dsrdump"), "+Pt", "+Pl", result.folder / "sr.dcm"], capture_output=True, text=True, check=True
    ).stdout

    def values(name):
        return [float(line.split('="')[1].split('"')[0]) for line in dump.splitlines() if f'"{name}")=' in line]

    assert "TID 1500" in dump
    parts = result.report["left"], result.report["right"], result.report
    assert values("Infection ratio") == pytest.approx([100 * part["infection_ratio"] for part in parts])
    assert sum(values("Volume")) == pytest.approx(result.lung_ml or 0)


@pytest.mark.parametrize("name", ["seg.dcm", "sr.dcm"])
def test_dciodvfy_finds_no_error(exported, name):
    lines = subprocess.run(
        [program("dciodvfy"), exported[0].folder / name], capture_output=True, text=True
    ).stderr.splitlines()
    assert {"Segmentation", "ComprehensiveSR"} & set(lines)
    assert [line for line in lines if line.startswith("Error")] == []
