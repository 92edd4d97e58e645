"""Scans as other programs write them."""

import copy
import gzip
import shutil
import zipfile

import imagecodecs
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import encaps, uid

from builders import ct_slices, enhanced, write_nifti, write_series
from monai_lesionseg import InputError
from monai_lesionseg.io.discovery import discover
from monai_lesionseg.io.grid import Grid
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.readers import read_image


@pytest.fixture
def slices(phantom):
    return ct_slices(phantom.hu, phantom.grid.spacing)


def read_ct(path, rescale=None):
    return to_hounsfield(read_image(path), rescale)


def assert_clean(path, phantom):
    image = read_ct(path)
    np.testing.assert_array_equal(image.voxels, phantom.hu)
    np.testing.assert_allclose(image.grid.axial_affine, phantom.grid.axial_affine, atol=1e-3)
    assert image.warnings == ()


def eight_bits(hu, low, high):
    return np.rint((hu.clip(low, high) - float(low)) * 255 / (high - low)).astype(np.uint8)


def outside_circle(shape):
    rows, columns = np.ogrid[-1 : 1 : shape[1] * 1j, -1 : 1 : shape[2] * 1j]
    return np.broadcast_to(np.hypot(rows, columns) > 0.99, shape)


@pytest.mark.parametrize("value", [0, 1024, -500])
@pytest.mark.parametrize("form", ["nifti", "dicom"])
def test_padding_outside_the_circle_becomes_air(phantom, tmp_path, value, form):
    outside = outside_circle(phantom.hu.shape)
    hu = np.where(outside, value, phantom.hu).astype(np.int16)
    write_nifti(tmp_path / "a.nii", hu, phantom.grid) if form == "nifti" else write_series(
        tmp_path, ct_slices(hu, (9, 2, 2))
    )
    np.testing.assert_array_equal(read_ct(tmp_path).voxels, np.where(outside, -1000, phantom.hu))


def test_a_border_of_zeros_becomes_air(phantom, tmp_path):
    border = ((2, 0), (30, 9), (0, 40))
    hu = np.pad(phantom.hu, border)
    image = read_ct(write_nifti(tmp_path / "a.nii", hu, Grid(hu.shape[::-1], phantom.grid.affine)))
    np.testing.assert_array_equal(image.voxels, np.pad(phantom.hu, border, constant_values=-1000))


def test_tissue_in_the_corners_of_a_cropped_scan_stays(phantom, tmp_path):
    hu = phantom.hu[:, 30:100, 30:115]
    image = read_ct(write_nifti(tmp_path / "a.nii", hu, Grid(hu.shape[::-1], phantom.grid.affine)))
    np.testing.assert_array_equal(image.voxels, hu)


@pytest.mark.parametrize("value", [0, -1000, -1024, -3024])
def test_lungs_that_were_cut_out_get_a_chest_wall(phantom, tmp_path, value):
    lung = phantom.mask > 0
    image = read_ct(write_nifti(tmp_path / "a.nii", np.where(lung, phantom.hu, value).astype("i2"), phantom.grid))
    assert "masked to the lungs" in image.warnings[0]
    assert (image.voxels == phantom.hu)[lung].mean() > 0.999
    assert image.voxels[6, 64, 72] == 30
    assert image.voxels[6, 0, 0] == -1000


def test_a_body_that_was_cut_out_is_left_alone(phantom, tmp_path):
    hu = np.where((phantom.hu < -900) & (phantom.mask == 0), -1000, phantom.hu).astype("i2")
    np.testing.assert_array_equal(read_ct(write_nifti(tmp_path / "a.nii", hu, phantom.grid)).voxels, hu)


@pytest.mark.parametrize("window", [(-1000, 200), (-1024, 600), (-1350, 150), (-1100, 1500)])
def test_eight_bits_in_another_window_give_the_lungs_their_density(phantom, tmp_path, window):
    image = read_ct(write_nifti(tmp_path / "a.nii", eight_bits(phantom.hu, *window), phantom.grid))
    for label in (1, 3):
        assert image.voxels[phantom.mask == label].mean() == pytest.approx(
            phantom.hu[phantom.mask == label].mean(), abs=15
        )


@pytest.mark.parametrize("window", [(-160, 240), (-800, 400), (-1200, -100)])
def test_eight_bits_in_a_window_that_loses_a_landmark_are_refused(phantom, tmp_path, window):
    with pytest.raises(InputError, match=r"a\.nii: its values run from 0 to 255, in a window that cuts off"):
        read_ct(write_nifti(tmp_path / "a.nii", eight_bits(phantom.hu, *window), phantom.grid))


def test_hu_that_were_cut_off_above_the_lung_are_refused(phantom, tmp_path):
    with pytest.raises(InputError, match="cut off at -700 HU"):
        read_ct(write_nifti(tmp_path / "a.nii", phantom.hu.clip(-700), phantom.grid))


@pytest.mark.parametrize(("window", "name"), [((-160, 240), "a.png"), ((-135, 215), "a.jpg"), ((-500, 1300), "a.png")])
def test_a_picture_with_black_lungs_is_refused(phantom, tmp_path, window, name):
    Image.fromarray(eight_bits(phantom.hu[6], *window)).resize((512, 512)).save(tmp_path / name)
    with pytest.raises(InputError, match="soft-tissue window"):
        read_ct(tmp_path / name)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MIP"]}, "projection"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MINIP"]}, "projection"),
        ({"ImageType": ["DERIVED", "PRIMARY", "VOLUME", "MAXIMUM"]}, "projection"),
        ({"VolumeBasedCalculationTechnique": "MIN_IP"}, "projection"),
        ({"SeriesDescription": "Lung_MinIP10mm"}, "projection"),
        ({"RescaleType": "MGML"}, "RescaleType is MGML, not HU"),
    ],
)
def test_a_series_of_other_values_is_skipped(phantom, slices, tmp_path, attributes, reason):
    others = ct_slices(phantom.hu[:3], phantom.grid.spacing)
    for dataset in others:
        dataset.update(attributes)
    for dataset in slices:
        dataset.SeriesDescription, dataset.RescaleType = "Thorax Imipenem study, minimum dose", "HU"
    assert_clean(write_series(tmp_path, slices + others), phantom)
    assert [reason in text for _, text in discover(tmp_path).skipped] == [True]


def test_an_unspecified_unit_needs_a_rescale(phantom, slices, tmp_path):
    for dataset in slices:
        dataset.RescaleType = "US"
    with pytest.raises(InputError, match=r"RescaleType is US.*--rescale 1 0"):
        read_ct(write_series(tmp_path, slices))
    np.testing.assert_array_equal(read_ct(tmp_path, (1, 0)).voxels, phantom.hu)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("suffix", [".mhd", ".nhdr", ".hdr"])
def test_a_header_with_its_data_file(phantom, scan, tmp_path, suffix, packed):
    (folder := tmp_path / "in").mkdir()
    sitk.WriteImage(sitk.ReadImage(scan), folder / f"a b{'.img.gz' if packed and suffix == '.hdr' else suffix}", packed)
    for path in (folder, next(folder.glob(f"*{suffix}*")), shutil.make_archive(tmp_path / "in", "zip", folder)):
        assert_clean(path, phantom)
    _, data = discover(folder).sources[0].files
    data.path.write_bytes(data.path.read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated"):
        read_ct(folder)
    data.path.unlink()
    with pytest.raises(InputError, match="beside it"):
        read_ct(folder)


@pytest.mark.parametrize("suffix", [".mhd", ".nhdr"])
def test_a_data_file_in_another_folder_is_refused(scan, tmp_path, suffix):
    sitk.WriteImage(sitk.ReadImage(scan), tmp_path / f"a{suffix}")
    (tmp_path / "in").mkdir()
    for place in ("../a.raw", str(tmp_path / "a.raw")):
        (tmp_path / f"in/a{suffix}").write_text((tmp_path / f"a{suffix}").read_text().replace("a.raw", place))
        with pytest.raises(InputError, match="beside it"):
            read_ct(tmp_path / "in")


def test_an_analyze_pair_is_refused_for_its_unknown_sides(phantom, tmp_path):
    nib.save(nib.AnalyzeImage(phantom.hu.T, phantom.grid.affine), tmp_path / "a.hdr")
    with pytest.raises(InputError, match="Analyze header states no orientation"):
        read_ct(tmp_path / "a.img")


def test_nifti_whose_name_is_wrong_about_gzip(phantom, scan, tmp_path):
    assert_clean(shutil.copy(scan, tmp_path / "packed.nii"), phantom)
    (tmp_path / "plain.nii.gz").write_bytes(gzip.decompress(scan.read_bytes()))
    assert_clean(tmp_path / "plain.nii.gz", phantom)


def test_files_that_are_there_twice_count_once(phantom, slices, tmp_path):
    again = copy.deepcopy(slices[0])
    again.SOPInstanceUID = uid.generate_uid()
    write_series(tmp_path / "copy", slices)
    write_series(tmp_path / "series", [*slices, again])
    assert_clean(tmp_path, phantom)


def thick_then_thin(phantom, kept=(0, 3, 6, 7, 8, 9, 10, 11)):
    slices = ct_slices(phantom.hu, (2, 1, 1))
    for z, dataset in enumerate(slices):
        dataset.SliceThickness = 6 if z < 6 else 2
    return [slices[z] for z in kept]


def test_a_change_of_thickness_gives_an_even_grid_at_the_finer_step(phantom, tmp_path):
    image = read_ct(write_series(tmp_path, thick_then_thin(phantom)))
    np.testing.assert_array_equal(image.voxels, phantom.hu[[0, 0, 3, 3, 3, 6, 6, 7, 8, 9, 10, 11]])
    np.testing.assert_allclose(image.grid.spacing, [2, 1, 1])
    assert "changes from 2 to 6 mm" in image.warnings[0]


def test_a_gap_beside_a_change_of_thickness_is_refused(phantom, tmp_path):
    with pytest.raises(InputError, match=r"missing between z = 16\.0 and 20\.0 mm \("):
        read_ct(write_series(tmp_path, thick_then_thin(phantom, (0, 3, 6, 7, 8, 10, 11))))


@pytest.mark.parametrize("spoil", ["blank", "absent", "each its own", "each its own folder"])
def test_series_with_spoiled_uids_are_still_one_case_each(phantom, slices, tmp_path, spoil):
    other = ct_slices(phantom.hu[:5], (5, 1, 1))
    for number, dataset in enumerate(slices + other):
        dataset.SeriesInstanceUID = uid.generate_uid() if spoil.startswith("each") else ""
        if spoil == "absent":
            del dataset.SeriesInstanceUID
        write_series(tmp_path / (str(number) if spoil.endswith("folder") else ""), [dataset], f"IM{number}")
    short, whole = sorted(discover(tmp_path).sources, key=lambda source: len(source.files))
    assert len(short.files) == 5
    assert short.uid != whole.uid
    assert_clean(whole, phantom)


def test_single_slices_of_different_scans_stay_apart(phantom, tmp_path):
    picked = [ct_slices(phantom.hu, phantom.grid.spacing)[z] for z in (2, 3, 6, 11)]
    assert [len(source.files) for source in discover(write_series(tmp_path, picked)).sources] == [1] * 4


@pytest.mark.parametrize("signed", [False, True])
def test_high_throughput_jpeg_2000(phantom, tmp_path, signed):
    slices = ct_slices(phantom.hu, phantom.grid.spacing, signed=signed)
    for dataset in slices:
        stream = imagecodecs.htj2k_encode(dataset.pixel_array, reversible=True)
        dataset.PixelData = encaps.encapsulate([bytes(stream)])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
        dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    assert_clean(write_series(tmp_path, slices), phantom)


def test_a_zip_of_zips(phantom, slices, scan, tmp_path):
    write_series(tmp_path / "series", [enhanced(slices)])
    shutil.make_archive(tmp_path / "all/one", "zip", tmp_path / "series")
    shutil.make_archive(tmp_path / "all/two", "zip", scan.parent)
    shutil.make_archive(tmp_path / "all", "zip", tmp_path / "all")
    sources = discover(tmp_path / "all.zip").sources
    assert len(sources) == 2
    for source in sources:
        assert_clean(source, phantom)


def test_zips_that_are_nested_without_end_are_refused(scan, tmp_path):
    path = scan
    for depth in range(4):
        with zipfile.ZipFile(tmp_path / f"{depth}.zip", "w") as archive:
            archive.write(path, path.name)
        path = tmp_path / f"{depth}.zip"
    with pytest.raises(InputError, match="nested more than 3 deep"):
        read_ct(path)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((1280, 1280, 1280), "u1", "past the limit"),
        ((1024, 1024, 1000), "f4", "3.9 GiB, which is past the limit"),
        ((512, 512, 2600), "i2", "truncated"),
        ((512, 512, 2600), "f8", "truncated"),
    ],
)
def test_the_limits_are_applied_to_the_header_and_leave_room_for_real_scans(tmp_path, shape, dtype, message):
    """The file has no voxels, so one that is within the limits is found to be truncated."""
    header = nib.Nifti1Image(np.zeros((2, 2, 2), dtype), np.eye(4)).header
    header.set_data_shape(shape)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock))
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / "a.nii.gz")


def test_links_in_a_circle_lists_and_segmentations_are_listed_as_skipped(scan, tmp_path):
    shutil.copy(scan, tmp_path)
    (tmp_path / "loop.nii").symlink_to("loop.nii")
    (tmp_path / "up").symlink_to(tmp_path)
    (tmp_path / "cases.csv").touch()
    (tmp_path / "scan.seg.nrrd").touch()
    found = discover(tmp_path)
    assert (len(found.sources), found.unreadable) == (1, [])
    reasons = [reason for _, reason in sorted(found.skipped)]
    assert all(
        word in reason for word, reason in zip(("list", "circle", "segmentation", "circle"), reasons, strict=True)
    )
