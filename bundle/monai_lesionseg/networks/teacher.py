"""The teacher: a pretrained DINOv2 with a light head. It is a tool of training, and needs the extra ``teacher``."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers import Dinov2Config, Dinov2Model

from monai_lesionseg.networks.layers import conv_norm_act, double_conv, pad_to_multiple, strided_stem, subpixel_head

CELL = 16
"""The side of the square of an image's pixels that one token stands for."""

_TAPS = 4
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Teacher(nn.Module):
    """``(B, in_channels, H, W)`` from 0 to 1, to logits of the same size.

    The tokens of four evenly spaced layers say what is where. A small convolutional branch adds the edges.

    Args:
        backbone: arguments of transformers' ``Dinov2Config``. The weights are random until :meth:`start_from`.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, backbone: Mapping[str, Any], in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.backbone: Any = Dinov2Model(Dinov2Config(**backbone))
        self.backbone.embeddings.requires_grad_(False)
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(_IMAGENET_STD).view(3, 1, 1), persistent=False)
        self.fuse = conv_norm_act(_TAPS * self.backbone.config.hidden_size, 192, nn.ReLU, kernel_size=1)
        self.quarter, self.eighth = strided_stem([in_channels, 16, 32]), strided_stem([32, 64])
        self.to_eighth = conv_norm_act(192 + 64, 64, nn.ReLU)
        self.to_quarter = double_conv(64 + 32, 48, nn.ReLU)
        self.head = subpixel_head(48, out_channels, 4)

    def start_from(self, folder: str) -> None:
        """Take the backbone's weights from a pretrained model's folder."""
        self.backbone.load_state_dict(Dinov2Model.from_pretrained(folder, local_files_only=True).state_dict())

    def parameter_groups(self, backbone_share: float, layer_decay: float) -> list[dict[str, Any]]:
        """Groups for an optimiser, each with the ``share`` of the learning rate that it gets.

        Args:
            backbone_share: the share of the backbone's last layer. The head gets the whole rate.
            layer_decay: the factor from each layer's share to that of the layer before it.
        """
        head = [own for name, own in self.named_parameters() if not name.startswith("backbone.")]
        layers = [self.backbone.layernorm, *reversed(self.backbone.encoder.layer)]
        return [{"params": head}] + [
            {"params": list(layer.parameters()), "share": backbone_share * layer_decay ** max(0, depth - 1)}
            for depth, layer in enumerate(layers)
        ]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.logits_and_tokens(x)[0]

    def logits_and_tokens(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits, and the last layer's tokens as ``(B, width, H / CELL, W / CELL)``."""
        height, width = x.shape[-2:]
        x = pad_to_multiple(x, CELL)
        tokens = self._tokens(x)
        quarter = self.quarter(x)
        y = self.fuse(torch.cat(tokens, dim=1))
        for block, skip in ((self.to_eighth, self.eighth(quarter)), (self.to_quarter, quarter)):
            y = block(torch.cat([F.interpolate(y, scale_factor=2, mode="bilinear").to(skip.dtype), skip], dim=1))
        return self.head(y)[:, :, :height, :width], tokens[-1]

    def _tokens(self, x: torch.Tensor) -> list[torch.Tensor]:
        cells, patch = [side // CELL for side in x.shape[-2:]], self.backbone.config.patch_size
        x = F.interpolate(x, [count * patch for count in cells], mode="bilinear")
        colour = x if x.shape[1] == 3 else x.mean(dim=1, keepdim=True)
        states = self.backbone((colour - self.mean) / self.std, output_hidden_states=True).hidden_states
        tapped = [states[(len(states) - 1) * tap // _TAPS] for tap in range(1, _TAPS + 1)]
        return [self.backbone.layernorm(state[:, 1:]).unflatten(1, cells).permute(0, 3, 1, 2) for state in tapped]
