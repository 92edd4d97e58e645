import shutil
import zipfile

import numpy as np
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from builders import compress, ct_slices, enhanced, write_series
from monai_lesionseg import InputError
from monai_lesionseg.io import files
from monai_lesionseg.io.discovery import discover
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.readers import read_image

SYNTAXES = [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless]


@pytest.fixture
def slices(phantom):
    return ct_slices(phantom.hu, phantom.grid.spacing)


def assert_clean(path, phantom):
    image = to_hounsfield(read_image(path))
    np.testing.assert_array_equal(image.voxels, phantom.hu)
    np.testing.assert_allclose(image.grid.axial_affine, phantom.grid.axial_affine, atol=1e-3)


@pytest.mark.parametrize("turned", [(False, False), (False, True), (True, False), (True, True)])
def test_supine_prone_and_feet_first_agree(phantom, tmp_path, turned):
    assert_clean(write_series(tmp_path, ct_slices(phantom.hu, phantom.grid.spacing, turned=turned)), phantom)


def test_instance_numbers_do_not_matter(phantom, slices, tmp_path):
    for number, dataset in enumerate(slices):
        dataset.InstanceNumber = number * 5 % 7
    del slices[3].InstanceNumber
    assert_clean(write_series(tmp_path, slices), phantom)


def test_nested_folders_without_extensions_among_stray_files(phantom, slices, tmp_path):
    folder = write_series(tmp_path / "a/b", slices[:5], "IM{}")
    write_series(tmp_path / "a/c/d", slices[5:], "1.2.3.{}")
    for name in ("README.txt", ".DS_Store", "._IM0", "thumbnail.jpg", "viewer.exe"):
        (folder / name).write_bytes(b"not an image" * 20)
    (folder / "empty").touch()
    (folder / "loop").symlink_to(tmp_path)
    assert_clean(tmp_path, phantom)


def test_files_without_preamble(phantom, slices, tmp_path):
    for number, dataset in enumerate(slices):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(number), implicit_vr=True)
    assert_clean(tmp_path, phantom)


def test_dicomdir(phantom, slices, tmp_path):
    disc = FileSet()
    for dataset in slices:
        dataset.StudyTime, dataset.StudyID = "120000", "1"
        disc.add(dataset)
    disc.write(tmp_path)
    assert_clean(tmp_path / "DICOMDIR", phantom)
    assert_clean(tmp_path, phantom)


def test_zip(phantom, slices, tmp_path):
    write_series(tmp_path / "export/series", slices)
    assert_clean(shutil.make_archive(tmp_path / "scan", "zip", tmp_path / "export"), phantom)


def test_rescale_of_each_slice(phantom, tmp_path):
    rescales = [(1, -1200), (0.5, -1300.5), (0.25, -2000)] * 4
    assert_clean(write_series(tmp_path, ct_slices(phantom.hu, phantom.grid.spacing, rescales=rescales)), phantom)


@pytest.mark.parametrize("padding", [-2000, 32767])
def test_padding_is_not_tissue(phantom, tmp_path, padding):
    hu = phantom.hu.copy()
    hu[:, :8, :8] = padding
    slices = ct_slices(hu, phantom.grid.spacing, signed=True)
    for dataset in slices:
        dataset.add_new("PixelPaddingValue", "SS", padding)
    voxels = read_image(write_series(tmp_path, slices)).voxels
    assert voxels[:, :8, :8].max() < -1000
    np.testing.assert_array_equal(voxels[:, 8:], phantom.hu[:, 8:])


@pytest.mark.parametrize("syntax", SYNTAXES, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize(("signed", "bits"), [(False, 12), (True, 12), (True, 16)])
def test_compressed_pixels(phantom, tmp_path, syntax, signed, bits):
    slices = ct_slices(phantom.hu, phantom.grid.spacing, signed=signed, bits=bits)
    for dataset in slices:
        compress(dataset, syntax)
    assert_clean(write_series(tmp_path, slices), phantom)


@pytest.mark.parametrize("syntax", [None, uid.JPEGLSLossless])
def test_enhanced_frames_in_any_order(phantom, tmp_path, syntax):
    slices = ct_slices(phantom.hu, phantom.grid.spacing, rescales=[(1, -1200), (0.5, -1300)] * 6)
    dataset = enhanced(slices[1::2] + slices[::2])
    if syntax:
        compress(dataset, syntax)
    assert_clean(write_series(tmp_path, [dataset]), phantom)


def test_tilt_shrinks_the_voxel_by_its_cosine(phantom, tmp_path):
    image = read_image(write_series(tmp_path, ct_slices(phantom.hu, phantom.grid.spacing, tilt=25)))
    np.testing.assert_array_equal(image.voxels, phantom.hu)
    assert image.grid.voxel_ml == pytest.approx(phantom.grid.voxel_ml * np.cos(np.radians(25)))


def test_positions_rounded_to_a_tenth_are_even(phantom, tmp_path):
    slices = ct_slices(phantom.hu, (0.625, 1, 1))
    for dataset in slices:
        dataset.ImagePositionPatient[2] = round(dataset.ImagePositionPatient[2], 1)
    assert read_image(write_series(tmp_path, slices)).grid.spacing[0] == pytest.approx(0.625, rel=0.01)


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ([0, 2, 4, 10, 12], r"missing between z = 4.0 and 10.0 mm \(the step elsewhere is 2 mm\)"),
        ([0, 2, 6], "missing between z = 2.0 and 6.0"),
        ([0, 2, 2, 4, 6], "repeated at z = 2.0"),
        ([0, 2, 4, 7, 10, 12], "unevenly spaced between z = 4.0 and 7.0"),
        ([0, 2, 4, 6, 8, 10, 12, 14.1, 16.2, 18.3, 20.4, 22.5], "unevenly spaced: the one at z = 12.0"),
    ],
)
def test_an_uneven_stack_is_refused_with_its_positions(slices, tmp_path, positions, message):
    for dataset, z in zip(slices, positions, strict=False):
        dataset.ImagePositionPatient = [0, 0, z]
    with pytest.raises(InputError, match=message):
        read_image(write_series(tmp_path, slices[: len(positions)]))


def test_mixed_pixel_spacing_is_refused(slices, tmp_path):
    slices[4].PixelSpacing = [1, 1]
    with pytest.raises(InputError, match="differ in size, pixel spacing or orientation"):
        read_image(write_series(tmp_path, slices))


@pytest.mark.parametrize("syntax", [None, *SYNTAXES])
@pytest.mark.parametrize("kept", [0.5, 0.98])
def test_a_truncated_slice_is_named(slices, tmp_path, syntax, kept):
    for dataset in slices if syntax else []:
        compress(dataset, syntax)
    file = write_series(tmp_path, slices) / "004.dcm"
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(InputError, match=r"004\.dcm.*truncated"):
        read_image(tmp_path)


@pytest.mark.parametrize(
    ("modality", "kind"), [("MR", uid.MRImageStorage), ("DX", uid.DigitalXRayImageStorageForPresentation)]
)
def test_another_modality_is_refused(slices, tmp_path, modality, kind):
    for dataset in slices:
        dataset.Modality, dataset.SOPClassUID = modality, kind
    with pytest.raises(InputError, match=f"modality is {modality}, not CT"):
        read_image(write_series(tmp_path, slices))


def test_each_axial_series_is_found_and_the_rest_is_listed(phantom, slices, tmp_path):
    other, (scout, dose, coronal) = ct_slices(phantom.hu, (5, 1, 1)), ct_slices(phantom.hu[:3], (5, 1, 1))
    scout.ImageType, scout.SeriesInstanceUID = ["ORIGINAL", "PRIMARY", "LOCALIZER"], other[0].SeriesInstanceUID
    dose.SOPClassUID = uid.SecondaryCaptureImageStorage
    coronal.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    found = discover(write_series(tmp_path, [*slices, *other, scout, dose, coronal]))
    assert sorted(round(read_image(source).grid.spacing[0]) for source in found.sources) == [5, 23]
    reasons = " ".join(reason for _, reason in found.skipped)
    assert all(word in reasons for word in ("scout", "dose report", "coronal"))


def test_the_size_limit_holds_from_the_header_also_in_a_zip(slices, tmp_path):
    slices[0].Rows = slices[0].Columns = 60000
    write_series(tmp_path / "huge", slices[:1])
    for path in (tmp_path / "huge", shutil.make_archive(tmp_path / "huge", "zip", tmp_path / "huge")):
        with pytest.raises(InputError, match="60000 x 60000 x 1 voxels are past the limit"):
            read_image(path)


def test_a_member_that_unpacks_past_the_limit_is_not_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MEMBER_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("slice", bytes(1001))
    with pytest.raises(InputError, match=r"big\.zip/slice: unpacks to"):
        read_image(tmp_path / "big.zip")
