"""What MONAI's own networks need to stand in for ours."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import torch
from monai.networks.nets import BasicUNetPlusPlus


class UNetPlusPlus(BasicUNetPlusPlus):
    """MONAI's UNet++, which prints nothing and gives its logits as a tensor instead of a list."""

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int, features: Sequence[int]) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            super().__init__(spatial_dims, in_channels, out_channels, features, norm="batch")
        # The heads of deep supervision would never get a gradient, which stops distributed training.
        for head in (self.final_conv_0_1, self.final_conv_0_2, self.final_conv_0_3):
            head.requires_grad_(False)

    def forward(self, x: torch.Tensor) -> Any:
        return super().forward(x)[0]
