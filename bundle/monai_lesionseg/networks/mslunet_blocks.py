"""The blocks of MSLUnet. Figure and equation numbers are the paper's.

Training keeps the channels last in memory. The gradient of a plain mean or maximum loses that layout, and adding
gradients of mixed layouts is several times slower, so sums, views and pooling layers stand in for them.
"""

import torch
from torch import nn
from torch.nn import functional as F

from monai_lesionseg.networks.layers import conv_norm_act

GROUPS = 4


class Cascade(nn.Module):
    """Equations 1 and 2: each step convolves its channel group plus the result of the step before."""

    def __init__(self, group_channels: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(conv_norm_act(group_channels, group_channels, nn.GELU) for _ in range(GROUPS))

    def forward(self, groups: list[torch.Tensor]) -> list[torch.Tensor]:
        results: list[torch.Tensor] = []
        for index, step in enumerate(self.steps):
            results.append(step(groups[index] if index == 0 else groups[index] + results[-1]))
        return results


class MSEBlock(nn.Module):
    """Multi-scale feature extraction (Figure 2): two cascades run over four channel groups in opposite directions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        if channels % GROUPS:
            raise ValueError(f"an MSE block's width must divide by {GROUPS}, got {channels}.")
        self.depthwise = conv_norm_act(channels, channels, nn.GELU, groups=channels)
        self.rising = Cascade(channels // GROUPS)
        self.falling = Cascade(channels // GROUPS)
        self.groups = GROUPS

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        groups = list(self.depthwise(x).chunk(self.groups, dim=1))
        rising = torch.cat(self.rising(groups), dim=1)
        falling = torch.cat(self.falling(groups[::-1])[::-1], dim=1)
        return x + rising + falling  # equation 3 and the residual connection


class GlobalResponseNorm(nn.Module):
    """ConvNeXt V2's GRN: scale each channel by its energy relative to the other channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1, channels, 1, 1))
        self.beta = nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The root mean square gives the L2 norm's ratios. The square of anything over 256 overflows in float16.
        wide = x.float() if x.dtype == torch.float16 else x
        energy = ((wide * wide).permute(0, 2, 3, 1).mean(dim=(1, 2)) + 1e-12).sqrt()[:, :, None, None]
        scale = 1 + self.gamma * energy / (energy.mean(dim=1, keepdim=True) + 1e-6)
        return x * scale.to(x.dtype) + self.beta.to(x.dtype)  # Under autocast, the parameters would widen x.


class LKEBlock(nn.Module):
    """Large-kernel feature extraction (Figure 3)."""

    def __init__(self, channels: int, expansion: int = 4) -> None:
        super().__init__()
        self.depthwise = conv_norm_act(channels, channels, nn.GELU, kernel_size=7, groups=channels)
        self.expand = nn.Conv2d(channels, expansion * channels, 1)
        self.grn = GlobalResponseNorm(expansion * channels)
        self.reduce = conv_norm_act(expansion * channels, channels, nn.Identity, kernel_size=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y1 = self.depthwise(x)  # equation 4
        y2 = F.gelu(self.grn(self.expand(y1 + x)))  # equation 5
        y3 = self.reduce(y2)  # equation 6
        return F.gelu(y3 + x)  # equation 7, which prints y2: that is four times too wide to add


class AxisGate(nn.Module):
    """Equations 8 to 10 and 12: pool one axis away, and weigh each position of the other two."""

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis
        self.weigh = conv_norm_act(2, 1, nn.Sigmoid, kernel_size=7)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.axis == 1:
            pooled = [x.amax(dim=1), x.sum(dim=1) / x.shape[1]]
        else:
            line = [int(x.shape[2]), 1] if self.axis == 2 else [1, int(x.shape[3])]
            pooled = [F.max_pool2d(x, line).squeeze(self.axis), F.avg_pool2d(x, line).squeeze(self.axis)]
        return self.weigh(torch.stack(pooled, dim=1)).squeeze(1).unsqueeze(self.axis)


class TripletAttention(nn.Module):
    """Three-branch attention (Figure 4, equation 11)."""

    def __init__(self) -> None:
        super().__init__()
        self.over_channels, self.over_height, self.over_width = AxisGate(1), AxisGate(2), AxisGate(3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * ((self.over_channels(x) + self.over_height(x) + self.over_width(x)) / 3)
