"""The optimiser that lets the networks converge on a CPU."""

from collections.abc import Iterable

import torch


def orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    """Bring the singular values close to 1 by five Newton-Schulz steps, with Muon's coefficients."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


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
        super().__init__(groups, lr=lr, foreach=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            state = self.state[kernel]
            if not state:  # AdamW wants a `step` in every state that it loads.
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
            state["momentum"].lerp_(kernel.grad, 0.1)
            update = orthogonalize(kernel.grad.lerp(state["momentum"], 0.9).flatten(1).to(self.dtype))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.add_(update.reshape(kernel.shape), alpha=-group["lr"] * 0.2 * max(update.shape) ** 0.5)
            kernel.grad = None  # AdamW then skips it.
        super().step()
