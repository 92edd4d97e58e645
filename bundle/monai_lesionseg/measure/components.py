"""Connected parts of a mask."""

import cc3d
import numpy as np

from monai_lesionseg.measure.boxes import bounding_box


def stray_parts(mask: np.ndarray, min_share: float) -> np.ndarray:
    """The parts of a bool volume under ``min_share`` of the whole. In one plane, the share is of its largest part."""
    parts, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    sizes = cc3d.statistics(parts)["voxel_counts"][: count + 1]
    sizes[0] = 0
    small = (sizes > 0) & (sizes < min_share * (sizes.sum() if len(mask) > 1 else sizes.max()))
    return small[parts] if small.any() else np.zeros_like(mask)


def distant_parts(mask: np.ndarray) -> np.ndarray:
    """The parts of a bool volume that share no slice with its largest part."""
    parts, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    if count < 2:
        return np.zeros_like(mask)
    facts = cc3d.statistics(parts)
    spans = [box[0] for box in facts["bounding_boxes"][1 : count + 1]]
    main = spans[facts["voxel_counts"][1 : count + 1].argmax()]
    distant = mask.copy()
    distant[main] = False
    is_distant = np.array([False, *(span.stop <= main.start or span.start >= main.stop for span in spans)])
    distant[distant] = is_distant[parts[distant]]
    return distant


def weak_parts(mask: np.ndarray, strong: np.ndarray) -> np.ndarray:
    """The parts of a bool volume that hold no ``strong`` voxel."""
    parts, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    is_weak, weak = np.ones(count + 1, bool), np.zeros_like(mask)
    is_weak[parts[strong]] = False
    weak[mask] = is_weak[parts[mask]]
    return weak


def part_centres(mask: np.ndarray, min_voxels: float) -> np.ndarray:
    """``(N, 3)``: the centres, in voxels, of the 26-connected parts of at least ``min_voxels``."""
    box = bounding_box(mask)
    if box[0].start == box[0].stop:
        return np.empty((0, 3))
    parts = cc3d.statistics(cc3d.connected_components(np.ascontiguousarray(mask[box]), connectivity=26))
    return parts["centroids"][1:][parts["voxel_counts"][1:] >= min_voxels] + [side.start for side in box]
