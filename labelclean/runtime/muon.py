"""Muon (Jordan et al. 2024): momentum, with each matrix's update made nearly orthogonal.

`torch.optim.Muon` always multiplies in bf16, which is very slow on processors that emulate it.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# Five steps of this polynomial take every singular value that matters to about one.
_LINEAR, _CUBIC, _QUINTIC, _STEPS = 3.4445, -4.7750, 2.0315, 5
# The root mean square of AdamW's updates, so that learning rates mean the same for both.
_UPDATE_SIZE = 0.2


class Muon(torch.optim.Optimizer):
    """Updates matrices. Each group needs its `lr` and `weight_decay`."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self._dtype = dtype if dtype == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in (each for each in group["params"] if each.grad is not None):
                if not self.state[matrix]:
                    self.state[matrix]["momentum"] = torch.zeros_like(matrix)
                momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
                update = _orthogonal(matrix.grad.lerp_(momentum, _MOMENTUM).to(self._dtype))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * _UPDATE_SIZE * max(matrix.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    if matrix.dtype == torch.float32 and matrix.shape[1] > 2 * len(matrix):
        return _product_of_steps(matrix @ matrix.T) @ matrix
    for _ in range(_STEPS):
        matrix = torch.addmm(matrix, _higher_terms(matrix @ matrix.T), matrix, beta=_LINEAR)
    return matrix


def _product_of_steps(gram: Tensor) -> Tensor:
    """Take the steps on a wide matrix's small Gram matrix. That needs more precision than bf16."""
    identity = torch.eye(len(gram), device=gram.device)
    product = factor = _higher_terms(gram) + _LINEAR * identity
    for _ in range(_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _higher_terms(gram) + _LINEAR * identity
        product = factor @ product
    return product


def _higher_terms(gram: Tensor) -> Tensor:
    return torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
