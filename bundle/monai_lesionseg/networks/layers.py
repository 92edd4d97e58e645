"""Layers that both networks use."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F


def conv_norm_act(
    in_channels: int,
    out_channels: int,
    activation: type[nn.Module],
    *,
    kernel_size: int = 3,
    dilation: int = 1,
    groups: int = 1,
) -> nn.Sequential:
    """A convolution that keeps the size, then batch normalisation and an activation."""
    padding = dilation * (kernel_size // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, 1, padding, dilation, groups, bias=False),
        nn.BatchNorm2d(out_channels),
        activation(),
    )


def double_conv(in_channels: int, out_channels: int, activation: type[nn.Module]) -> nn.Sequential:
    """The plain U-Net block, which stands in for a block that an ablation switches off."""
    return nn.Sequential(
        conv_norm_act(in_channels, out_channels, activation),
        conv_norm_act(out_channels, out_channels, activation),
    )


def pad_to_multiple(x: torch.Tensor, multiple: int) -> torch.Tensor:
    """Add zeros below and to the right until height and width divide by ``multiple``."""
    return F.pad(x, [0, -x.shape[-1] % multiple, 0, -x.shape[-2] % multiple])


def strided_stem(widths: Sequence[int]) -> nn.Sequential:
    """Halve the size from each width to the next. An even kernel keeps the output centred on its patch."""
    stem = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        stem.extend([nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
    return stem


def subpixel_head(in_channels: int, out_channels: int, patch_size: int) -> nn.Sequential:
    """A 1x1 convolution that gives the logits of a whole patch of pixels at each position."""
    return nn.Sequential(nn.Conv2d(in_channels, out_channels * patch_size**2, 1), nn.PixelShuffle(patch_size))


def require_2d(spatial_dims: int) -> None:
    if spatial_dims != 2:
        raise ValueError(f"spatial_dims must be 2, got {spatial_dims}: volumes are segmented slice by slice.")
