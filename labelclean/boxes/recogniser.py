"""What a crop shows: one of the classes, or none. A kernel ridge, held out by scene."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labelclean.arrays import Floats, Ints
from labelclean.boxes.outlines import WIDTH
from labelclean.boxes.tokens import CROP_CELLS

LOOK_WIDTH = 64
_LANDMARKS, _SHARPNESS, _RIDGE = 1500, 1.5, 0.3
_RINGS = np.abs(np.indices((CROP_CELLS, CROP_CELLS)) - CROP_CELLS // 2).max(axis=0).ravel()
# The box's middle, its outline, and its surroundings, which count for less.
_POOLS = np.array([(_RINGS <= 1) / 9, 0.8 * (_RINGS == 2) / 16, 0.5 * (_RINGS == 3) / 24])


def pooled(inputs: Tensor) -> Tensor:
    """Sum up (n, cells, ...) crops in (n, values) of length one."""
    pools = torch.tensor(_POOLS).float() @ inputs[..., :WIDTH].float()
    return functional.normalize(pools.flatten(1))


def looks(inputs: Tensor) -> Floats:
    """Describe the middle of each crop briefly, to compare the objects of one scene."""
    return functional.normalize(pooled(inputs)[:, :LOOK_WIDTH]).numpy()


class Recogniser:
    """One ridge for each fold, fitted to the other folds. A label of -1 stands for no object."""

    def __init__(
        self, points: Tensor, labels: Ints, weights: Floats, folds: Ints, shape: tuple[int, int]
    ) -> None:
        fold_count, class_count = shape
        self._landmarks = points[:: 1 + len(points) // _LANDMARKS]
        roots = torch.tensor(np.sqrt(weights)).float()[:, None]
        targets = functional.one_hot(torch.tensor(labels) + 1, class_count + 1)[:, 1:] * roots
        kernel = self._kernel(points) * roots
        parts = [torch.tensor(folds == fold) for fold in range(fold_count)]
        grams = [(kernel[own].T @ kernel[own]).double() for own in parts]
        sums = [(kernel[own].T @ targets[own]).double() for own in parts]
        penalty = self._kernel(self._landmarks).double() + 0.01 * torch.eye(len(self._landmarks))
        gram, total = sum(grams, _RIDGE * penalty), torch.stack(sums).sum(dim=0)
        self._weights = [
            torch.linalg.solve(gram - own_gram, total - own_sum).float()
            for own_gram, own_sum in zip(grams, sums, strict=True)
        ]

    def _kernel(self, points: Tensor) -> Tensor:
        return torch.exp(_SHARPNESS * (points @ self._landmarks.T - 1))

    def __call__(self, points: Tensor, fold: int) -> Floats:
        """Return (n, classes) scores, near 1 for a crop's own class and near 0 for the others."""
        return np.asarray((self._kernel(points) @ self._weights[fold]).numpy(), dtype=float)
