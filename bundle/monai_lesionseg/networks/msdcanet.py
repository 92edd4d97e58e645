"""MS-DCANet."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from monai_lesionseg.networks.layers import (
    conv_norm_act,
    double_conv,
    pad_to_multiple,
    require_2d,
    strided_stem,
    subpixel_head,
)
from monai_lesionseg.networks.msdcanet_blocks import AttentionGate, DCBlock, ResASPP, TokenizedMLP

SIZES = {"S": (8, 16, 32, 64, 128), "M": (16, 32, 128, 160, 256), "L": (32, 64, 128, 256, 512)}


class ResidualUp(nn.Module):
    """One decoder level: upsample, join the skip connection, and add the block's correction."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, block: nn.Module, *, gated: bool) -> None:
        super().__init__()
        self.up = nn.Sequential(
            conv_norm_act(in_channels, out_channels, nn.ReLU, kernel_size=1),
            nn.Upsample(scale_factor=stride, mode="bilinear"),
        )
        self.gate = AttentionGate(out_channels) if gated else None
        self.block = block

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        x = self.up(x)
        if self.gate is not None:
            skip = self.gate(x, skip)
        return x + self.block(torch.cat([x, skip], dim=1))


class MSDCANet(nn.Module):
    """Multi-scale dual-channel attention network: ``(B, in_channels, H, W)`` to logits of the same size.

    From "MS-DCANet: A Novel Segmentation Network For Multi-Modality COVID-19 Medical Images".
    docs/networks.md lists what the paper leaves open.

    Args:
        spatial_dims: must be 2.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        features: ``"S"``, ``"M"``, ``"L"``, or the five widths C1 to C5.
        strides: the pooling after each of the four levels.
        mlp_levels: the levels, from 1 to 4, that have a tokenized MLP on both sides.
        dc_block: DC blocks on the other levels, or else plain double convolutions.
        res_aspp: Res-ASPP as the bottleneck, or else a plain double convolution.
        dilations: the dilation rates of Res-ASPP.
        attention_gate: gate the skip connections of the levels without a tokenized MLP.
        patch_size: fold patches of this many pixels a side into channels at the input, and unfold them at
            the output. 1 is the paper's network; 2 keeps every pixel at a quarter of the cost.
        stem: the widths of convolutions of stride 2 that shrink the input instead of folding it, and pass on
            more of its texture. One is used for each halving in ``patch_size``.

    Example:
        >>> MSDCANet(in_channels=1, out_channels=2, features="S")(torch.zeros(2, 1, 50, 70)).shape
        torch.Size([2, 2, 50, 70])
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 1,
        out_channels: int = 2,
        features: str | Sequence[int] = "M",
        *,
        strides: Sequence[int] = (2, 4, 2, 1),
        mlp_levels: Sequence[int] = (3, 4),
        dc_block: bool = True,
        res_aspp: bool = True,
        dilations: Sequence[int] = (4, 8, 16, 24),
        attention_gate: bool = True,
        patch_size: int = 1,
        stem: Sequence[int] = (),
    ) -> None:
        super().__init__()
        require_2d(spatial_dims)
        widths = SIZES.get(features, ()) if isinstance(features, str) else features
        if len(widths) != 5:
            raise ValueError(f"features must be one of {list(SIZES)} or five widths, got {features!r}.")
        if len(strides) != 4:
            raise ValueError(f"strides must be four numbers, got {strides!r}.")
        if not set(mlp_levels) <= {1, 2, 3, 4}:
            raise ValueError(f"mlp_levels must lie between 1 and 4, got {mlp_levels!r}.")
        if stem and 2 ** len(stem) % patch_size:
            raise ValueError(f"the stem {stem!r} needs a patch_size that divides {2 ** len(stem)}, got {patch_size}.")
        stem = stem[: int(math.log2(patch_size))]

        def block(level: int, inputs: int, outputs: int) -> nn.Module:
            if level in mlp_levels:
                return TokenizedMLP(inputs, outputs)
            return DCBlock(inputs, outputs) if dc_block else double_conv(inputs, outputs, nn.ReLU)

        self.multiple = patch_size * math.prod(strides)
        self.fold = strided_stem([in_channels, *stem]) if stem else nn.PixelUnshuffle(patch_size)
        self.encoder, self.pools, self.decoder = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        channels = [stem[-1] if stem else in_channels * patch_size**2, *widths]
        for level, stride in enumerate(strides, start=1):
            above, width, below = channels[level - 1 : level + 2]
            gated = attention_gate and level not in mlp_levels
            self.encoder.append(block(level, above, width))
            self.pools.append(nn.MaxPool2d(stride))
            self.decoder.insert(0, ResidualUp(below, width, stride, block(level, 2 * width, width), gated=gated))
        self.bottleneck = (
            ResASPP(widths[3], widths[4], dilations) if res_aspp else double_conv(widths[3], widths[4], nn.ReLU)
        )
        self.head = subpixel_head(widths[0], out_channels, patch_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        height, width = x.shape[-2], x.shape[-1]
        x = self.fold(pad_to_multiple(x, self.multiple))
        skips = []
        for block, pool in zip(self.encoder, self.pools):  # noqa: B905  (TorchScript has no `strict`)
            skips.append(block(x))
            x = pool(skips[-1])
        x = self.bottleneck(x)
        for up in self.decoder:
            x = up(x, skips.pop())
        return self.head(x)[:, :, :height, :width]
