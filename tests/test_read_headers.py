"""Headers that contradict the anatomy, contradict themselves, or say nothing."""

import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.fileset import FileSet
from scipy.spatial.transform import Rotation

from builders import ct_slices, write_nifti, write_series
from monai_lesionseg import InputError, Segmenter
from monai_lesionseg.datasets.phantom import chest_phantom
from monai_lesionseg.io.discovery import discover
from monai_lesionseg.io.grid import LPS_TO_RAS, Grid
from monai_lesionseg.io.hounsfield import to_hounsfield
from monai_lesionseg.io.image import Image, Source
from monai_lesionseg.io.nifti import volume_files
from monai_lesionseg.io.readers import read_image
from monai_lesionseg.measure.header import check_header


@pytest.fixture(scope="module")
def chest():
    return chest_phantom((28, 96, 96))


def checked(hu, spacing, origin=(5, 5, 5)):
    grid = Grid(hu.shape[::-1], LPS_TO_RAS @ nib.affines.from_matvec(np.diag(spacing[::-1]), origin))
    return check_header(Image(Source("scan", "nifti", ()), hu, grid))


def read_checked(path):
    return check_header(to_hounsfield(read_image(path)))


def test_of_the_48_ways_to_lay_out_the_voxels_only_the_true_one_passes_in_silence(chest):
    outcomes = {}
    for order, flips in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        hu = chest.hu.transpose(order)[:: flips[0], :: flips[1], :: flips[2]]
        try:
            outcomes[order, flips] = checked(hu, chest.grid.spacing[list(order)]).warnings
        except InputError as error:
            assert "scan: the anatomy contradicts the orientation" in str(error)
    assert outcomes.pop(((0, 1, 2), (1, 1, 1))) == ()
    ((layout, (warning,)),) = outcomes.items()
    assert layout == ((0, 1, 2), (1, 1, -1))
    assert "mirrored" in warning


@pytest.mark.parametrize("turned", [(True, False), (False, True), (True, True)])
def test_prone_and_feet_first_scans_with_a_true_header_pass(chest, tmp_path, turned):
    assert read_checked(write_series(tmp_path, ct_slices(chest.hu, chest.grid.spacing, turned=turned))).warnings == ()


@pytest.mark.parametrize("solid", ["left", "right", "back", "bases", "left base", "apices"])
def test_solid_lung_is_no_contradiction(chest, solid):
    z, row, column = np.indices(chest.hu.shape)
    part = {"left": column >= 48, "right": column < 48, "back": row > 48, "bases": z < 13, "apices": z > 15}
    part["left base"] = part["left"] & part["bases"]
    hu = np.where(part[solid] & (chest.mask > 0), 30, chest.hu)
    assert checked(hu, chest.grid.spacing).voxels is hu


@pytest.mark.parametrize("part", [np.s_[:7], np.s_[10:16], np.s_[20:], np.s_[12:13], np.s_[:, 25:70, 25:70]])
def test_a_part_of_a_chest_is_no_contradiction(chest, part):
    assert checked(chest.hu[part], chest.grid.spacing).warnings == ()


@pytest.mark.parametrize("scale", [(0.2, 1, 1), (3, 1, 1), (2, 2, 2)])
def test_a_spacing_that_no_chest_fits_is_refused(chest, scale):
    with pytest.raises(InputError, match="contradicts the spacing"):
        checked(chest.hu, chest.grid.spacing * scale)


def test_a_childs_chest_passes(chest):
    assert checked(chest.hu, chest.grid.spacing * 0.4).warnings == ()


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
def test_placeholder_geometry_is_refused(chest, tmp_path, suffix):
    sitk.WriteImage(sitk.GetImageFromArray(chest.hu), tmp_path / f"itk{suffix}")
    nib.save(nib.Nifti1Image(chest.hu.T, np.eye(4)), tmp_path / "eye.nii")
    for name in (f"itk{suffix}", "eye.nii"):
        with pytest.raises(InputError, match=f"{name}: its header holds placeholder geometry"):
            read_checked(tmp_path / name)


def test_a_scan_that_was_resampled_to_one_millimetre_passes():
    hu = chest_phantom((28, 70, 70)).hu.repeat(10, 0).repeat(5, 1).repeat(5, 2)
    assert checked(hu, np.ones(3)).warnings == ()
    assert "may be a placeholder" in checked(hu, np.ones(3), origin=(0, 0, 0)).warnings[0]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("a.nrrd", "NRRD0004\ntype: short\ndimension: 3\nsizes: 96 96 28\nendian: little\nencoding: raw\n\n"),
        (
            "a.nrrd",
            "NRRD0004\ntype: short\ndimension: 3\nsizes: 96 96 28\nspacings: 3 3 9\nendian: little\nencoding: raw\n\n",
        ),
        ("a.mha", "NDims = 3\nDimSize = 96 96 28\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"),
    ],
)
def test_a_header_without_spacing_or_direction_is_refused(chest, tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode() + chest.hu.tobytes())
    with pytest.raises(InputError, match="does not state the voxels' spacing and direction"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    "change", [np.diag([-1, 1, 1, 1]), np.diag([1, 1, 2, 1]), nib.affines.from_matvec(np.eye(3), [0, 9, 0])]
)
def test_a_qform_and_an_sform_that_disagree_are_refused(chest, tmp_path, change):
    image = nib.Nifti1Image(chest.hu.T, None)
    image.set_qform(change @ chest.grid.affine, 1)
    image.set_sform(chest.grid.affine, 2)
    nib.save(image, tmp_path / "scan.nii")
    with pytest.raises(InputError, match="the qform and the sform in its header disagree"):
        read_image(tmp_path / "scan.nii")


def test_a_pixdim_and_an_sform_that_disagree_are_refused(chest, tmp_path):
    image = nib.Nifti1Image(chest.hu.T, None)
    image.set_sform(chest.grid.affine, 1)
    nib.save(image, tmp_path / "scan.nii")
    with pytest.raises(InputError, match="the pixdim and the sform"):
        read_image(tmp_path / "scan.nii")


def test_a_tilted_scan_may_have_a_qform_without_the_shear(chest, tmp_path):
    affine = chest.grid.affine.copy()
    affine[1, 2] = 3
    image = nib.Nifti1Image(chest.hu.T, affine)
    image.set_qform(affine, 1)
    nib.save(image, tmp_path / "scan.nii")
    np.testing.assert_allclose(read_image(tmp_path / "scan.nii").grid.affine, affine, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_written_volume_lies_on_its_grid_in_nibabel_and_in_itk(tmp_path, seed):
    """Oblique and mirrored grids: exact, with rounded cosines, and tilted."""
    random = np.random.default_rng(seed)
    slant = np.eye(3)
    slant[1, 2] = (0, 2e-4, 0.3)[seed % 3]
    axes = Rotation.random(rng=random).as_matrix() @ slant * random.uniform(0.5, 2, 3) * random.choice([-1, 1], 3)
    grid = Grid((9, 8, 7), nib.affines.from_matvec(axes, random.normal(0, 100, 3)))
    voxels = random.integers(0, 4, grid.shape, np.uint8)
    files = volume_files("mask", voxels, grid)
    assert list(files) == ["mask.nii.gz", "mask.nrrd"][: 1 + (seed % 3 == 2)]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    np.testing.assert_allclose(nib.load(tmp_path / "mask.nii.gz").affine, grid.affine, atol=1e-4)
    image = sitk.ReadImage(tmp_path / list(files)[-1])
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image).T, voxels)
    corner = (LPS_TO_RAS @ grid.affine @ [8, 7, 6, 1])[:3]
    np.testing.assert_allclose(image.TransformIndexToPhysicalPoint((8, 7, 6)), corner, atol=0.01)


@pytest.mark.parametrize("keyword", ["ImagesInAcquisition", "NumberOfSeriesRelatedInstances"])
def test_a_series_with_fewer_images_than_it_announces_is_refused_if_lung_is_missing(chest, tmp_path, keyword):
    slices = ct_slices(chest.hu, chest.grid.spacing)
    for dataset in slices:
        setattr(dataset, keyword, 40)
    assert read_checked(write_series(tmp_path / "whole lungs", slices)).warnings == ()
    with pytest.raises(InputError, match=r"incomplete.*15 of its 40 images"):
        read_checked(write_series(tmp_path / "half", slices[:15]))


def test_a_series_whose_first_images_are_missing_is_refused(chest, tmp_path):
    slices = ct_slices(chest.hu, chest.grid.spacing)
    with pytest.raises(InputError, match=r"incomplete.*numbered from 13"):
        read_checked(write_series(tmp_path / "late", slices[12:]))
    assert read_checked(write_series(tmp_path / "short", slices[:16])).warnings == ()


def test_a_disc_that_lacks_files_of_its_dicomdir_is_refused(chest, tmp_path):
    disc = FileSet()
    for dataset in ct_slices(chest.hu, chest.grid.spacing):
        dataset.StudyTime, dataset.StudyID = "120000", "1"
        disc.add(dataset)
    disc.write(tmp_path)
    for file in sorted(tmp_path.rglob("IM*"))[15:]:
        file.unlink()
    with pytest.raises(InputError, match="15 of its 28 images"):
        read_checked(tmp_path)


def test_a_segmenter_checks_images_in_memory_as_it_does_files(phantom):
    segmenter, hu, affine = Segmenter(), phantom.hu.T, phantom.grid.affine
    two_forms = nib.Nifti1Image(hu, affine)
    two_forms.set_qform(np.diag([-1, 1, 1, 1]) @ affine, 1, update_affine=False)
    bare = nib.Nifti1Image.from_bytes(nib.Nifti1Image(hu, None).to_bytes())
    for image, cause in (
        (nib.Nifti1Image(hu[:, ::-1], affine), "the spine lies in front"),
        (sitk.GetImageFromArray(phantom.hu), "placeholder geometry"),
        (two_forms, "the qform and the sform"),
        (bare, "no orientation"),
    ):
        with pytest.raises(InputError, match=cause):
            segmenter(image)


def test_no_real_scan_is_refused_or_doubted(real_data):
    for folder in ("ct/images", "ct-other/images", "ct-unlabelled", "ct-dicom"):
        for source in discover(real_data / folder).sources:
            if "A027284" not in source.name:  # It shows the abdomen.
                assert read_checked(source).warnings == (), source


def test_a_real_scan_that_is_turned_or_upside_down_is_refused(real_data, tmp_path):
    scan = read_image(real_data / "ct-unlabelled/cap002.nii.gz")
    for hu in (np.rot90(scan.voxels, axes=(1, 2)), scan.voxels[:, ::-1, ::-1], scan.voxels[::-1]):
        with pytest.raises(InputError, match="contradicts the orientation"):
            read_checked(write_nifti(tmp_path / "scan.nii", hu, scan.grid))
