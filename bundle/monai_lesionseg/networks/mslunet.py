"""MSLUnet."""

from collections.abc import Sequence

import torch
from torch import nn

from monai_lesionseg.networks.layers import conv_norm_act, double_conv, pad_to_multiple, require_2d, subpixel_head
from monai_lesionseg.networks.mslunet_blocks import LKEBlock, MSEBlock, TripletAttention


class AttentiveUp(nn.Module):
    """One decoder level: upsample (section 3.4), join the attended skip connection, and refine."""

    def __init__(self, in_channels: int, skip_channels: int, out_channels: int, *, lke: bool, attention: bool) -> None:
        super().__init__()
        self.up = nn.Sequential(
            nn.BatchNorm2d(in_channels),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.Conv2d(in_channels, skip_channels, 3, padding=1),
        )
        self.attention = TripletAttention() if attention else nn.Identity()
        self.join = nn.Conv2d(2 * skip_channels, out_channels, 1)
        self.block = LKEBlock(out_channels) if lke else double_conv(out_channels, out_channels, nn.GELU)

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.block(self.join(torch.cat([self.up(x), self.attention(skip)], dim=1)))


class MSLUnet(nn.Module):
    """Multi-scale, large-kernel U-Net: ``(B, in_channels, H, W)`` to logits of the same size.

    From the MSLUnet paper; docs/networks.md cites it and lists what it leaves open, the widths among them.

    Args:
        spatial_dims: must be 2.
        in_channels: channels of the image.
        out_channels: channels of the logits.
        features: the encoder's widths, from the top level down.
        decoder_features: the decoder's widths, from the bottom level up; one fewer than ``features``.
        mse: MSE blocks in the encoder, or else plain double convolutions.
        lke: LKE blocks in the decoder, or else plain double convolutions.
        attention: triplet attention on the skip connections.
        patch_size: as in :class:`MSDCANet`. 1 is the paper's network.

    Example:
        >>> MSLUnet(in_channels=3, out_channels=1)(torch.zeros(2, 3, 50, 70)).shape
        torch.Size([2, 1, 50, 70])
    """

    def __init__(
        self,
        spatial_dims: int = 2,
        in_channels: int = 1,
        out_channels: int = 2,
        features: Sequence[int] = (32, 64, 128, 256, 256),
        *,
        decoder_features: Sequence[int] = (128, 64, 32, 32),
        mse: bool = True,
        lke: bool = True,
        attention: bool = True,
        patch_size: int = 1,
    ) -> None:
        super().__init__()
        require_2d(spatial_dims)
        if len(decoder_features) != len(features) - 1:
            raise ValueError(f"decoder_features must be one fewer than features {features}, got {decoder_features}.")
        self.multiple = patch_size * 2 ** len(decoder_features)
        self.encoder = nn.ModuleList()
        for level, width in enumerate(features):
            if level == 0:
                entry = [nn.PixelUnshuffle(patch_size), conv_norm_act(in_channels * patch_size**2, width, nn.GELU)]
            else:
                entry = [nn.BatchNorm2d(features[level - 1]), nn.Conv2d(features[level - 1], width, 2, stride=2)]
            self.encoder.append(nn.Sequential(*entry, MSEBlock(width) if mse else double_conv(width, width, nn.GELU)))
        inputs = [features[-1], *decoder_features[:-1]]
        self.decoder = nn.ModuleList(
            AttentiveUp(below, skip, width, lke=lke, attention=attention)
            for below, skip, width in zip(inputs, features[-2::-1], decoder_features, strict=True)
        )
        self.head = subpixel_head(decoder_features[-1], out_channels, patch_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        height, width = x.shape[-2], x.shape[-1]
        x = pad_to_multiple(x, self.multiple)
        skips = []
        for level in self.encoder:
            x = level(x)
            skips.append(x)
        skips.pop()
        for up in self.decoder:
            x = up(x, skips.pop())
        return self.head(x)[:, :, :height, :width]
