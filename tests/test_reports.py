import shutil
import subprocess

import numpy as np
import pydicom
import pytest

from browsing import PAPERS
from builders import PATIENT, ct_slices, enhanced, program, write_nifti, write_series
from monai_lesionseg import Segmenter, measure_mask, predict
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.io.pictures import colour_of
from monai_lesionseg.io.readers import read_image, read_mask
from monai_lesionseg.io.region_names import LOBE_NAMES


def test_a_prediction_can_be_reviewed_in_a_browser(browser, scan, clean, tmp_path):
    odd = shutil.copy(scan, tmp_path / "a&amp;b #1%.nii.gz")
    results = predict([odd, scan, tmp_path / "<i>absent"], tmp_path / "out")
    browser.open(tmp_path / "out/index.html")
    assert "<i>absent: no such file" in browser.text("tr.failed")
    assert len(browser.texts("#cases img")) == 2
    browser.click("#cases th a")
    browser.settle("a&amp;b #1%")

    assert str(odd) in browser.text("#origin") and "Research use only" in browser.text("header")
    assert browser.text("#ratio") == f"{clean.infection_ratio:.1%}"
    assert len(browser.rows("#figures")) == 9
    mask = read_image(results[0].mask_path).voxels[::-1]
    assert int(browser.text("#number")) == 1 + (mask == 3).sum(axis=(1, 2)).argmax()
    assert browser.count(".axial", colour_of(3)) > 50
    browser.click("[data-go=next]")
    browser.settle("scan")


def test_a_case_is_marked_corrected_and_printed_with_its_lobes(browser, tmp_path, monkeypatch):
    chest, out = chest_phantom((56, 112, 112)), tmp_path / "out"
    monkeypatch.chdir(tmp_path)
    predict(write_nifti(tmp_path / "-a.nii.gz", chest.hu, chest.grid).name, out)
    browser.open(out / "-a/report.html")
    browser.press("c")
    browser.settle("lesionseg: 1 case")
    marks, mask = browser.download_marks(tmp_path / "downloads"), tmp_path / "mask.nii.gz"
    write_nifti(mask, chest.mask, chest.grid)
    marks.write_bytes(marks.read_bytes().replace(b',"",', f",{mask},".encode()))
    (result,) = measure_mask(marks, None, out)
    assert (result.case, result.infection_ratio) == ("-a", pytest.approx(chest.ratio))

    browser.open(out / "index.html")
    assert browser.texts("#filters button")[3:] == ["1 Corrected", "1 Not reviewed", "0 Accepted", "0 To correct"]
    browser.open(result.folder / "report.html")
    assert f"Dice of {result.report['correction_dice']:.2f}" in browser.text("#trust")
    assert browser.text("#show-lobes") == "Estimated lobes"
    assert len(browser.texts(".bars div")) == len(result.report["histogram"]["lung"])
    rows = [row for table in ("#figures", "#lobes", "#densities") for row in browser.rows(table)]
    assert len(rows) == 9 + 5 + 10
    assert rows[14][-1] == f"{result.report['density']['mass_g']:.0f}"
    for paper in PAPERS:
        pages, _ = browser.print(tmp_path, paper)
        lines = [line.split() for page in pages for line in page.splitlines()]
        assert len(pages) == 2
        assert all(" ".join(row).split() in lines for row in rows)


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
    lobes = np.zeros_like(mask)
    for frame, groups in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        distances = np.linalg.norm(np.subtract(places, groups.PlanePositionSequence[0].ImagePositionPatient), axis=1)
        assert distances.min() < 1e-3
        z = distances.argmin()
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        (rebuilt if number <= 3 else lobes)[z][frame > 0] = number
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        assert source.ReferencedSOPInstanceUID == sources[min(z, len(sources) - 1)].SOPInstanceUID
    np.testing.assert_array_equal(rebuilt, mask)
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == sources[0].SeriesInstanceUID
    assert {keyword: str(seg.get(keyword)) for keyword in PATIENT} == PATIENT
    labels = [segment.SegmentLabel for segment in seg.SegmentSequence]
    assert labels[:3] == ["Left lung", "Right lung", "Infection"]
    assert ("lobes" in result.report) == (len(mask) > 1)
    assert labels[3:] == [f"{name.replace('_', ' ').capitalize()} lobe" for name in result.report.get("lobes", ())]
    for number, lobe in enumerate(result.report.get("lobes", {}).values(), start=4):
        assert (mask[lobes == number] == 3).mean() == pytest.approx(lobe["infection_ratio"])


def test_dcmtk_reads_the_figures_from_the_sr(exported):
    result = exported[0]
    dump = subprocess.run(
        [program("dsrdump"), "+Pt", "+Pl", result.folder / "sr.dcm"], capture_output=True, text=True, check=True
    ).stdout

    def values(name):
        return [float(line.split('="')[1].split('"')[0]) for line in dump.splitlines() if f'"{name}")=' in line]

    assert "TID 1500" in dump
    lobes = result.report.get("lobes", {}).values()
    parts = result.report["left"], result.report["right"], result.report, *lobes
    assert values("Infection ratio") == pytest.approx([100 * part["infection_ratio"] for part in parts])
    assert sum(values("Volume")[:3]) == pytest.approx(result.lung_ml or 0)
    assert values("Volume")[3:] == pytest.approx([lobe["lung_ml"] for lobe in lobes])
    assert values("Lobe score, out of 5") == [lobe["score"] for lobe in lobes]
    assert sum(values("CT severity score (five lobes, out of 25)")) == result.report.get("ct_severity_score", 0)


@pytest.mark.parametrize("name", ["seg.dcm", "sr.dcm"])
def test_dciodvfy_finds_no_error(exported, name):
    lines = subprocess.run(
        [program("dciodvfy"), exported[0].folder / name], capture_output=True, text=True
    ).stderr.splitlines()
    assert {"Segmentation", "ComprehensiveSR"} & set(lines)
    assert [line for line in lines if line.startswith("Error")] == []


def test_the_lobes_of_a_seg_do_not_undo_a_correction_of_its_lungs(phantom, tmp_path):
    series = write_series(tmp_path / "series", ct_slices(phantom.hu, phantom.grid.spacing))
    result = Segmenter()(series)
    result.axial_mask[5, :64] = 0
    seg = result.save(tmp_path / "out", dicom=True) / "seg.dcm"
    np.testing.assert_array_equal(read_mask(seg, result.scan), result.axial_mask)
    np.testing.assert_array_equal(read_mask(seg, result.scan, names=LOBE_NAMES), result.maps["lobes"])
