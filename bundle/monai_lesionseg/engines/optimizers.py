"""The optimiser that lets the networks converge on a CPU."""

from collections import defaultdict
from collections.abc import Iterable

import torch

_CHANNELS_LAST = (0, 2, 3, 1)  # As kernels lie in memory. The order of a matrix's columns does not matter.


def orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Bring each matrix's singular values close to 1 by five Newton-Schulz steps, with Muon's coefficients."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class ConvMuon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for the kernels that mix channels, AdamW for the rest.

    ``torch.optim.Muon`` takes no convolution kernels and always computes in bfloat16, which many CPUs only emulate.
    Updates are scaled to AdamW's usual size, so that both parts share one learning rate.

    Args:
        bf16: orthogonalize in bfloat16.
    """

    def __init__(
        self, params: Iterable[torch.Tensor], lr: float, weight_decay: float = 0.0, *, bf16: bool = False
    ) -> None:
        self.dtype = torch.bfloat16 if bf16 else torch.float32
        kernels: list[torch.Tensor] = []
        others: list[torch.Tensor] = []
        for param in params:
            (kernels if param.ndim == 4 and min(param.shape[:2]) > 1 else others).append(param)
        groups = [{"params": kernels, "weight_decay": weight_decay}, {"params": others, "weight_decay": 0.0}]
        super().__init__(groups, lr=lr, fused=True)
        # In float16, the gradient scaler must unscale and check the gradients. It would leave that to a fused step.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group, by_shape = self.param_groups[0], defaultdict(list)
        if kernels := [kernel for kernel in group["params"] if kernel.grad is not None]:
            # The `_foreach` operations take one launch on a GPU for all kernels together.
            directions, momenta = [kernel.grad for kernel in kernels], [self._momentum(kernel) for kernel in kernels]
            torch._foreach_lerp_(momenta, directions, 0.1)
            torch._foreach_lerp_(directions, momenta, 0.9)  # Nesterov's look ahead.
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        for alike in by_shape.values():
            gradients = torch.stack([kernel.grad.permute(_CHANNELS_LAST) for kernel in alike])
            updates = orthogonalize(gradients.flatten(2).to(self.dtype))
            rate = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
            own = [kernel.permute(_CHANNELS_LAST) for kernel in alike]
            steps = gradients.copy_(updates.reshape(gradients.shape))
            if isinstance(rate, torch.Tensor):  # A CUDA graph needs such a rate, and `alpha` takes only a number.
                steps, rate = steps.mul_(rate), 1
            torch._foreach_sub_(own, steps.unbind(), alpha=rate)
        for kernel in kernels:
            kernel.grad = None  # AdamW then skips it.
        super().step()

    def _momentum(self, kernel: torch.Tensor) -> torch.Tensor:
        if not (state := self.state[kernel]):  # AdamW wants a `step` in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
        return state["momentum"]
