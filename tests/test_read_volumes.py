import gzip
import itertools
import zipfile

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from builders import write_nifti
from monai_lesionseg import InputError
from monai_lesionseg.io.grid import Grid
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.nifti import encode_nifti
from monai_lesionseg.io.readers import read_image, read_mask

ORIENTATIONS = list(itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)))


def read_ct(path, rescale=None):
    return to_hounsfield(read_image(path), rescale)


def assert_clean(path, phantom, tolerance=0):
    image = read_ct(path)
    assert np.abs(image.voxels - phantom.hu).max() <= tolerance
    np.testing.assert_allclose(image.grid.axial_affine, phantom.grid.axial_affine, atol=1e-3)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_every_axis_order_and_flip(phantom, tmp_path, suffix):
    for order, flips in ORIENTATIONS:
        path = write_nifti(tmp_path / "scan.nii", phantom.hu, phantom.grid, order, flips)
        sitk.WriteImage(sitk.ReadImage(path), tmp_path / f"copy{suffix}")
        assert_clean(path if suffix == ".nii" else tmp_path / f"copy{suffix}", phantom)


@pytest.mark.parametrize("seed", range(20))
def test_the_axial_view_keeps_each_voxel_in_its_place(seed, tmp_path):
    random = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3] = random.normal(size=(3, 4))
    affine[:3, :3] = np.linalg.qr(affine[:3, :3])[0] * random.uniform(0.5, 5, 3) + random.uniform(0, 0.1, (3, 3))
    grid, voxels = Grid((3, 4, 5), affine), np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    axial = grid.to_axial(voxels)
    own, viewed = (np.append(np.argwhere(array == 37)[0], 1) for array in (voxels, axial))
    np.testing.assert_allclose(grid.axial_affine @ viewed, affine @ own)
    np.testing.assert_array_equal(grid.from_axial(axial), voxels)

    (tmp_path / "mask.nii.gz").write_bytes(encode_nifti(voxels, grid))
    written = nib.load(tmp_path / "mask.nii.gz")
    np.testing.assert_array_equal(written.dataobj, voxels)
    np.testing.assert_allclose(written.affine, affine, atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_number_types(phantom, tmp_path, dtype):
    assert_clean(write_nifti(tmp_path / "scan.nii.gz", phantom.hu.astype(dtype), phantom.grid), phantom)


def test_scaled_integers(phantom, tmp_path):
    assert_clean(write_nifti(tmp_path / "scan.nii", phantom.hu.astype("f4"), phantom.grid, dtype="u2"), phantom)


def test_big_endian_nifti_2_and_a_trailing_axis(phantom, tmp_path):
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype("i2")
    nib.save(nib.Nifti1Image(phantom.hu.T[..., None], phantom.grid.affine, header), tmp_path / "big.nii")
    nib.save(nib.Nifti2Image(phantom.hu.T, phantom.grid.affine), tmp_path / "two.nii.gz")
    sitk.WriteImage(sitk.JoinSeries([sitk.ReadImage(tmp_path / "big.nii")]), tmp_path / "four.mha")
    for name in ("big.nii", "two.nii.gz", "four.mha"):
        assert_clean(tmp_path / name, phantom)


def test_metres(phantom, tmp_path):
    image = nib.Nifti1Image(phantom.hu.T, np.diag([1e-3, 1e-3, 1e-3, 1]) @ phantom.grid.affine)
    nib.save(image, tmp_path / "unstated.nii")
    with pytest.raises(InputError, match="spacing or the unit"):
        read_ct(tmp_path / "unstated.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "unstated.nii"), tmp_path / "metres.nrrd")
    nrrd = (tmp_path / "metres.nrrd").read_bytes()
    (tmp_path / "metres.nrrd").write_bytes(nrrd.replace(b"\nkinds:", b'\nspace units: "m" "m" "m"\nkinds:'))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "metres.nii")
    assert_clean(tmp_path / "metres.nii", phantom)
    assert_clean(tmp_path / "metres.nrrd", phantom)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_odd_names_and_zip_members(phantom, scan, tmp_path, suffix):
    sitk.WriteImage(sitk.ReadImage(scan), tmp_path / f"scan{suffix}", True)
    odd = (tmp_path / f"scan{suffix}").rename(tmp_path / f"Thörax 肺 1{suffix.upper()}")
    assert_clean(odd, phantom)
    with zipfile.ZipFile(tmp_path / "scan.zip", "w") as archive:
        archive.write(odd, odd.name)
    assert_clean(tmp_path / "scan.zip", phantom)


def test_a_lung_window_volume(phantom, tmp_path):
    grey = np.rint((phantom.hu.clip(-1250, 250) + 1250.0) * 255 / 1500).astype(np.uint8)
    image = read_ct(write_nifti(tmp_path / "scan.nii", grey, phantom.grid))
    assert np.abs(image.voxels - phantom.hu.clip(-1250, 250)).max() <= 3
    assert "lung window" in image.warnings[0]


@pytest.mark.parametrize("padding", [None, -2000])
def test_air_at_zero_names_the_offset_and_takes_a_rescale(phantom, tmp_path, padding):
    raw = phantom.hu + 1024
    if padding:
        raw[:, :10] = padding
    path = write_nifti(tmp_path / "raw.nii", raw, phantom.grid)
    with pytest.raises(InputError, match=r"raw\.nii.*--rescale 1 -1024"):
        read_ct(path)
    np.testing.assert_array_equal(read_ct(path, (1, -1024)).voxels[:, 10:], phantom.hu[:, 10:])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: (hu.clip(-1000, 400) + 1000) / 1400,
        lambda hu: hu.clip(-160, 240),
        lambda hu: hu - 1024,
        lambda hu: np.abs(hu + 1000) * 3.3,
        lambda hu: hu * 0,
    ],
    ids=["z-score", "0..1", "soft-tissue window", "intercept twice", "MR-like", "blank"],
)
def test_values_that_are_not_hu_are_refused(phantom, tmp_path, spoil):
    with pytest.raises(InputError, match="do not show air near -1000 HU"):
        read_ct(write_nifti(tmp_path / "scan.nii", spoil(phantom.hu).astype("f4"), phantom.grid))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_voxel_that_is_no_number_is_refused(phantom, tmp_path, value):
    hu = phantom.hu.astype("f4")
    hu[5, 61, 33] = value
    with pytest.raises(InputError, match="NaN or infinite"):
        read_ct(write_nifti(tmp_path / "scan.nii", hu, phantom.grid))


@pytest.mark.parametrize(
    ("suffix", "packed"), [(".nii", False), (".nii.gz", True), *itertools.product((".nrrd", ".mha"), (False, True))]
)
@pytest.mark.parametrize("lost", [50, 100_000])
def test_a_truncated_file_is_refused(scan, tmp_path, suffix, packed, lost):
    path = tmp_path / f"cut{suffix}"
    sitk.WriteImage(sitk.ReadImage(scan), path, packed)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match=f"cut{suffix}.*truncated"):
        read_ct(path)


@pytest.mark.parametrize(("suffix", "packed"), [(".nii.gz", True), (".nrrd", True), (".mha", True)])
def test_a_damaged_stream_is_refused(scan, tmp_path, suffix, packed):
    path = tmp_path / f"damaged{suffix}"
    sitk.WriteImage(sitk.ReadImage(scan), path, packed)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"damaged{suffix}"):
        read_ct(path)


def test_headers_past_the_limit_are_refused_without_their_voxels(tmp_path):
    header = nib.Nifti1Image(np.zeros((2, 2, 2), "i2"), np.eye(4)).header
    header.set_data_shape((8000, 8000, 8000))
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock))
    (tmp_path / "huge.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9 9\nendian: little\nencoding: raw\n\n"
    )
    for name in ("huge.nii.gz", "huge.nrrd"):
        with pytest.raises(InputError, match="past the limit"):
            read_ct(tmp_path / name)


def test_unclear_headers_are_refused(phantom, tmp_path):
    nib.save(nib.Nifti1Image(phantom.hu.T, None), tmp_path / "bare.nii")
    nib.save(nib.Nifti1Image(np.stack([phantom.hu.T] * 2, -1), np.eye(4)), tmp_path / "phases.nii")
    (tmp_path / "apart.mha").write_text(
        "NDims = 3\nDimSize = 2 2 2\nElementType = MET_SHORT\nElementDataFile = x.raw\n"
    )
    for name, cause in (
        ("bare.nii", "no orientation"),
        ("phases.nii", "not one slice or volume"),
        ("apart.mha", "another file"),
    ):
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_ct(tmp_path / name)


def test_masks_of_1_and_of_255_in_any_orientation_are_the_same(phantom, scan, tmp_path):
    image, lung = read_image(scan), (phantom.mask > 0).astype(np.uint8)
    for value, (order, flips) in zip(itertools.cycle((1, 255)), ORIENTATIONS[::5]):
        path = write_nifti(tmp_path / "mask.nii", lung * value, phantom.grid, order, flips)
        np.testing.assert_array_equal(read_mask(path, image, allowed=[1]), lung)


@pytest.mark.parametrize(
    ("value", "message"), [(7, r"\[7\] have no meaning"), (0.5, "holds 0.5"), (-1, "holds -1"), (257, "holds 257")]
)
def test_an_unknown_label_names_the_file(phantom, scan, tmp_path, value, message):
    mask = phantom.mask.astype("f4")
    mask[3, 3, 3] = value
    with pytest.raises(InputError, match=rf"mask\.nii.*{message}"):
        read_mask(write_nifti(tmp_path / "mask.nii", mask, phantom.grid), read_image(scan), allowed=[1, 2, 3])


@pytest.mark.parametrize("change", ["size", "origin", "spacing", "mirror"])
def test_a_mask_on_another_grid_names_the_file(phantom, scan, tmp_path, change):
    affine = phantom.grid.affine.copy()
    affine[2, 3] += 10 * (change == "origin")
    affine[:, 0] *= {"spacing": 1.02, "mirror": -1}.get(change, 1)
    nib.save(nib.Nifti1Image(phantom.mask[int(change == "size") :].T, affine), tmp_path / "mask.nii")
    with pytest.raises(InputError, match=r"mask\.nii: it is not on the grid"):
        read_mask(tmp_path / "mask.nii", read_image(scan))


def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path):
    upright = np.arange(6, dtype=np.uint8).reshape(2, 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).convert("RGBA").save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "turned.png").voxels[0], upright)
