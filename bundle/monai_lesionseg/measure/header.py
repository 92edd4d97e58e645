"""Hold the header of a chest CT against the anatomy that the scan shows."""

from dataclasses import replace

import numpy as np

from monai_lesionseg.errors import InputError
from monai_lesionseg.io.image import Image
from monai_lesionseg.measure.anatomy import Anatomy

_ADULT_LUNGS_MM = np.array([[170, 130, 210], [350, 260, 350]])  # The least and most height, depth and width.
_WIDEST_LUNGS_MM = 400
_CONVERT_AGAIN = "Convert the scan from DICOM again, or correct its header."


def check_header(scan: Image) -> Image:
    """Refuse a chest CT, in HU, whose anatomy contradicts its header. Return it with any warnings added.

    A scan that shows too little to tell passes, unless its header is suspect by itself.
    """
    if scan.grid.unit is None:
        return scan
    anatomy = Anatomy.of(scan.voxels, scan.grid.spacing)
    shows_lungs, warnings = anatomy.shows_lungs, []

    if scan.shortfall and (not shows_lungs or anatomy.cut_ends() & scan.shortfall.ends):
        raise InputError(
            f"{scan.source}: the series is incomplete, and the lungs with it: {scan.shortfall.evidence}. "
            "Wait until it is copied, or export it again. To measure a part on purpose, convert it to NIfTI."
        )
    if scan.grid.is_placeholder and scan.source.format != "dicom":
        if not (shows_lungs and _could_be_millimetres(scan, anatomy)):
            raise InputError(
                f"{scan.source}: its header holds placeholder geometry (voxels of 1 x 1 x 1 mm from the origin, as "
                f"np.eye(4) gives), so its volumes and sides are unknown. {_CONVERT_AGAIN}"
            )
        warnings.append(
            "The header gives voxels of 1 mm from the origin, which may be a placeholder. The lungs have a "
            "plausible size at that spacing, but the volumes are right only if the scan was resampled to it."
        )
    if problem := _wrong_direction(anatomy):
        raise InputError(
            f"{scan.source}: the anatomy contradicts the orientation in its header: {problem}. {_CONVERT_AGAIN}"
        )
    if shows_lungs and (problem := _wrong_size(anatomy)):
        raise InputError(
            f"{scan.source}: the anatomy contradicts the spacing in its header: {problem}. {_CONVERT_AGAIN}"
        )
    # A mirror image is also a possible patient, so this cannot be a refusal.
    if shows_lungs and anatomy.is_long and anatomy.separation(2) > 0.4 and anatomy.heart_is_left() < -0.15:
        warnings.append(
            "The heart seems to lie on the right. Unless disease or situs inversus explains that, the file is "
            "mirrored, and the figures of the left and the right lung are exchanged."
        )
    return replace(scan, warnings=(*scan.warnings, *warnings))


def _could_be_millimetres(scan: Image, anatomy: Anatomy) -> bool:
    """Whether a scan may really have been resampled to 1 mm, which would not have left a scanner's own matrix."""
    low, high = _ADULT_LUNGS_MM
    is_plausible = ((low < anatomy.lung_size_mm) & (anatomy.lung_size_mm < high)).all()
    return bool(is_plausible) and scan.voxels.shape[1:] not in ((256, 256), (512, 512))


def _wrong_direction(anatomy: Anatomy) -> str | None:
    if anatomy.slices_cross_the_body() < -0.2:
        return "the body does not run from head to feet"
    if not anatomy.shows_lungs:
        return None
    # A few slices say less than a whole chest, so they must say it more clearly.
    sure = 1.0 if anatomy.is_long else 1.7
    if anatomy.separation(0) - anatomy.separation(2) > 0.5:
        return "the lungs lie one above the other, so the body does not run from head to feet"
    if anatomy.separation(1) - anatomy.separation(2) > 0.4 * sure:
        return "the lungs lie one in front of the other, so the slices are turned and the sides unknown"
    if anatomy.spine_is_behind() < -0.4 * sure:
        return "the spine lies in front, so the slices are turned or flipped and the sides unknown"
    widening = anatomy.lungs_widen_downwards()
    if anatomy.is_long and (widening < -0.1 or (widening < -0.04 and anatomy.trachea_is_above() < -0.5)):
        return "the chest is upside down, with the apices of the lungs at the bottom"
    return None


def _wrong_size(anatomy: Anatomy) -> str | None:
    height, _, width = anatomy.lung_size_mm
    if width > _WIDEST_LUNGS_MM:
        return f"the lungs would be {width:.0f} mm wide"
    length = len(anatomy.hu) * anatomy.spacing[0]
    is_too_flat = length < 0.45 * width and not anatomy.cut_ends(share=0.25)
    if anatomy.separation(2) > 0.4 and (is_too_flat or height > 1.8 * width):
        return f"the lungs would be {height:.0f} mm high and {width:.0f} mm wide"
    return None
