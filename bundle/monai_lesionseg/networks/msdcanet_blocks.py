"""The blocks of MS-DCANet. Figure and equation numbers are the paper's."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F

from monai_lesionseg.networks.layers import conv_norm_act


class DCBlock(nn.Module):
    """Dual-channel block (Figure 2): the sum of two branches.

    A branch is three chained 3x3 convolutions, W/6, W/3 and W/2 wide, whose outputs are concatenated. The branches
    run as the two halves of each convolution, which is faster than twice as many narrow ones.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        if out_channels < 4:
            raise ValueError(f"a DC block needs at least 4 channels, got {out_channels}.")
        sixth, third = round(out_channels / 6), round(out_channels / 3)
        self.steps = nn.ModuleList(
            [
                conv_norm_act(in_channels, 2 * sixth, nn.ReLU),
                conv_norm_act(2 * sixth, 2 * third, nn.ReLU, groups=2),
                conv_norm_act(2 * third, 2 * (out_channels - sixth - third), nn.ReLU, groups=2),
            ]
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        sums = []
        for step in self.steps:
            x = step(x)
            one, other = x.chunk(2, dim=1)
            sums.append(one + other)
        return torch.cat(sums, dim=1)


class AttentionGate(nn.Module):
    """Attention gate (Figure 2): the decoder's features weigh each position of the skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 2
        self.from_gate = conv_norm_act(channels, hidden, nn.Identity, kernel_size=1)
        self.from_skip = conv_norm_act(channels, hidden, nn.Identity, kernel_size=1)
        self.weigh = conv_norm_act(hidden, 1, nn.Sigmoid, kernel_size=1)

    def forward(self, gate: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return skip * self.weigh(F.relu(self.from_gate(gate) + self.from_skip(skip)))


class AxialShift(nn.Module):
    """Move five channel groups by -2 to 2 pixels along one axis, filling with zeros.

    It is a depthwise convolution with fixed one-hot kernels: one pass, where slicing takes eleven.
    """

    kernel: torch.Tensor

    def __init__(self, channels: int, *, along_width: bool) -> None:
        super().__init__()
        group = torch.arange(channels) * 5 // channels
        taps = F.one_hot(4 - group, 5).float()
        shape = (channels, 1, 1, 5) if along_width else (channels, 1, 5, 1)
        self.register_buffer("kernel", taps.reshape(shape), persistent=False)
        self.padding = [0, 2] if along_width else [2, 0]
        self.channels = channels

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x, self.kernel, padding=self.padding, groups=self.channels)


class TokenizedMLP(nn.Module):
    """Tokenized MLP block (Figure 3c). A 1x1 convolution is a linear layer over each token."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.tokenize = conv_norm_act(in_channels, out_channels, nn.Identity, kernel_size=1)
        self.shift_width = AxialShift(out_channels, along_width=True)
        self.mix_width = nn.Conv2d(out_channels, out_channels, 1)
        self.depthwise = nn.Conv2d(out_channels, out_channels, 3, padding=1, groups=out_channels)
        self.shift_height = AxialShift(out_channels, along_width=False)
        self.mix_height = nn.Conv2d(out_channels, out_channels, 1)
        self.norm = nn.LayerNorm(out_channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.tokenize(x)
        y = F.gelu(self.depthwise(self.mix_width(self.shift_width(tokens))))  # equations 1 and 2
        y = tokens + self.mix_height(self.shift_height(y))  # equations 3 and 4
        return self.norm(y.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ResASPP(nn.Module):
    """Res-ASPP (Figure 4): the mean of parallel residual blocks, each with one dilated convolution."""

    def __init__(self, in_channels: int, out_channels: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.shortcut = conv_norm_act(in_channels, out_channels, nn.Identity, kernel_size=1)
        self.branches = nn.ModuleList(
            conv_norm_act(in_channels, out_channels, nn.Identity, dilation=rate) for rate in dilations
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = self.shortcut(x)
        total = torch.zeros_like(shortcut)
        for branch in self.branches:
            total = total + F.relu(branch(x) + shortcut)
        return total / len(self.branches)
