"""What the transforms pass to each other.

``image``, ``label`` and ``pred`` are MONAI's ``MetaTensor``s of ``(channels, slices, rows, columns)``, each with the
affine of its own grid. A picture is one slice. ``scan`` is the :class:`Image` as it was read, which is what gets
measured.
"""

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from monai_lesionseg.io.image import Image

type Data = dict[Any, Any]


def on_scan_grid(channels: np.ndarray, scan: Image) -> MetaTensor:
    """A view of an array that lies on the scan's own grid, with its channels first."""
    return MetaTensor(torch.from_numpy(channels), affine=torch.tensor(scan.grid.axial_affine))


def mask_of(pred: MetaTensor) -> np.ndarray:
    """The labels in a mask's only channel, as uint8, whichever type a stock transform has left them in."""
    return pred.as_tensor()[0].cpu().numpy().astype(np.uint8, copy=False)
