"""The regions that a network marks, as a tree: ground glass within infection within lung."""

from collections.abc import Mapping, Sequence

import numpy as np

from monai_lesionseg.errors import InputError


class Regions:
    """The nth region is the network's nth output. A mask gives each voxel the n of its innermost region.

    Args:
        aliases: for each region, the label names that mean it in a data set.
        within: for each region that lies within another, the name of that one.

    Example:
        >>> regions = Regions({"lung": [], "glass": [], "solid": []}, within={"glass": "lung", "solid": "lung"})
        >>> regions.values_in("lung"), regions.values_in("solid")
        ([1, 2, 3], [3])
    """

    def __init__(self, aliases: Mapping[str, Sequence[str]], within: Mapping[str, str] | None = None) -> None:
        self.aliases, self.names, self.within = aliases, list(aliases), dict(within or {})
        for inner, outer in self.within.items():
            if inner not in self.names or outer not in self.names[: self.names.index(inner)]:
                raise InputError(
                    f"{inner!r} within {outer!r}: both must be among the regions {', '.join(self.names)}, "
                    "with the outer one first."
                )

    def contains(self, outer: str, inner: str | None) -> bool:
        return inner is not None and (inner == outer or self.contains(outer, self.within.get(inner)))

    def values_in(self, outer: str) -> list[int]:
        """The mask values of a region and of all those within it."""
        return [value for value, name in enumerate(self.names, start=1) if self.contains(outer, name)]

    def children_of(self, value: int) -> list[int]:
        """The mask values of the regions directly within one. Those of 0 are the outermost regions."""
        outer = self.names[value - 1] if value else None
        return [own for own, name in enumerate(self.names, start=1) if self.within.get(name) == outer]

    def select(self, mask: np.ndarray, name: str) -> np.ndarray:
        """Where a mask shows a region."""
        return np.logical_or.reduce([mask == value for value in self.values_in(name)])

    @property
    def is_nested(self) -> bool:
        """Whether the last region lies within the first. The ratio is then of those two, and else of the image."""
        return len(self.names) > 1 and self.contains(self.names[0], self.names[-1])
