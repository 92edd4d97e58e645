"""Connected parts of a mask."""

import cc3d
import numpy as np
from scipy import sparse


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
    distant = np.zeros_like(mask)
    if count < 2:
        return distant
    sizes = sum(np.bincount(numbers[plane], minlength=count + 1) for numbers, plane in zip(parts, mask, strict=True))
    first, last = np.flatnonzero((parts == int(np.argmax(sizes))).any(axis=(1, 2)))[[0, -1]]
    is_distant = np.arange(count + 1) > 0
    is_distant[parts[[first, last]]] = False  # A part that reaches in from above or below crosses one of these.
    for z in (*range(first), *range(last + 1, len(mask))):
        distant[z][mask[z]] = is_distant[parts[z][mask[z]]]
    return distant


def weak_parts(mask: np.ndarray, strong: np.ndarray) -> np.ndarray:
    """The parts of a bool volume that hold no ``strong`` voxel."""
    parts, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    is_weak, weak = np.ones(count + 1, bool), np.zeros_like(mask)
    is_weak[parts[strong]] = False
    weak[mask] = is_weak[parts[mask]]
    return weak


def part_centres(volume: np.ndarray, value: int, min_voxels: float) -> np.ndarray:
    """``(N, 3)``: the centres, in voxels, of the 26-connected parts of a value that have at least ``min_voxels``.

    It joins runs of voxels along the rows. Numbering each voxel instead would take gigabytes in a thin-sliced scan.
    """
    # With an empty row after each slice and an empty column before each row, no run touches another around an edge.
    padded = np.zeros((volume.shape[1] + 1, volume.shape[2] + 1), bool)
    flat, width, edges = padded.reshape(-1), padded.shape[1], [np.empty(0, np.intp)]
    for z, plane in enumerate(volume):
        np.equal(plane, value, out=padded[:-1, 1:])
        edges.append(np.flatnonzero(flat[1:] != flat[:-1]) + (z * flat.size + 1))
    starts, stops = np.concatenate(edges).reshape(-1, 2).T.copy()
    if not len(starts):
        return np.empty((0, 3))

    # Of two runs that touch, at least one is the first that the other touches in its row.
    links = []
    for shift in (width, flat.size - width, flat.size, flat.size + width):
        for way in (shift, -shift):
            other = np.searchsorted(stops, starts + way).clip(max=len(starts) - 1)
            touches = np.flatnonzero((stops[other] >= starts + way) & (starts[other] <= stops + way))
            links.append((touches, other[touches]))
    pairs = np.concatenate(links, axis=1)
    graph = sparse.csr_array((np.ones(pairs.shape[1], bool), pairs), shape=(len(starts), len(starts)))
    parts = sparse.csgraph.connected_components(graph, directed=False)[1]

    lengths, (slices, rows, columns) = stops - starts, np.unravel_index(starts, (len(volume), *padded.shape))
    sizes = np.bincount(parts, lengths)
    sums = [np.bincount(parts, lengths * place) for place in (slices, rows, columns - 1 + (lengths - 1) / 2)]
    return (sums / sizes).T[sizes >= min_voxels]
