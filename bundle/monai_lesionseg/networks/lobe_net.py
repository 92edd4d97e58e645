"""A small 3D U-Net that places the fissures of one lung from its shape alone."""

import torch
from torch import nn
from torch.nn import functional as F


def _block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(in_channels, out_channels, kernel_size, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels), nn.ReLU(inplace=True))


def _join(coarse: torch.Tensor, fine: torch.Tensor) -> torch.Tensor:
    return torch.cat([F.interpolate(coarse, fine.shape[2:]), fine], dim=1)


class LobeNet(nn.Module):
    """From the shape of a lung to two fields of logits that are positive below a fissure.

    The first field is for the oblique fissure, and the second for the horizontal one, which only a right lung has.
    Both are smooth, so they come at a quarter of the input's size. A left lung is given as its mirror image, which
    lets both sides learn from each other.
    """

    def __init__(self, dropout: float = 0.1) -> None:
        super().__init__()
        self.stem = nn.Sequential(_block(1, 16, 4, 2), _block(16, 32, 4, 2))
        self.fine = _block(32 + 4, 32)
        self.middle = nn.Sequential(_block(32, 48, 4, 2), _block(48, 48))
        self.coarse = nn.Sequential(_block(48, 64, 3, 2), _block(64, 64), nn.Dropout3d(dropout))
        self.middle_up = nn.Sequential(_block(64 + 48, 32), nn.Dropout3d(dropout))
        self.fine_up = _block(32 + 32, 32)
        self.head = nn.Conv3d(32 + 4, 4, 1)

    def forward(self, shape: torch.Tensor, is_right: torch.Tensor) -> torch.Tensor:
        """``(N, 1, D, H, W)`` shares of lung and ``(N,)`` bools give ``(N, 2, D / 4, H / 4, W / 4)`` logits."""
        features, is_right = self.stem(shape), is_right.view(-1, 1, 1, 1, 1)
        coordinates = torch.meshgrid([torch.linspace(-2, 2, n) for n in features.shape[2:]], indexing="ij")
        place = torch.cat([part.to(features).expand_as(features[:, :1]) for part in (*coordinates, is_right)], dim=1)
        fine = self.fine(torch.cat([features, place], dim=1))
        middle = self.middle(fine)
        middle = self.middle_up(_join(self.coarse(middle), middle))
        fine = self.fine_up(_join(middle, fine))
        # The logits grow with the distance from a fissure. The factor lets a short training reach that range.
        right, left = (3 * self.head(torch.cat([fine, place], dim=1)).float()).chunk(2, dim=1)
        return torch.where(is_right, right, left)
