"""Dynamic Loss Decay (Liu et al.), for any classifier's training loop."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from labelclean.settings import DecayForm, require_choice, require_range

_DECAY_EPOCHS = 10
_IGNORED = -100  # as in `cross_entropy`


def early_learning_end(
    accuracies: Sequence[float], *, degree: int = 2, flatness: float = 0.001, shortest: int = 6
) -> int | None:
    """Return the epoch, counted from 1, at which training accuracy flattened, or None.

    That is the first epoch where a polynomial fitted to the curve so far has a second derivative
    smaller than `flatness`, by at least its standard error. A straight climb has none either, so
    the slope must also be under half of its average. Later accuracies never change the answer.

    Args:
        accuracies: Each epoch's accuracy against the given labels, as a fraction.
        degree: The polynomial's. A higher one follows the noise in the last few epochs.
        flatness: The paper's η.
        shortest: The fewest epochs that are fitted.
    """
    require_range("degree", degree, 2)
    for accuracy in accuracies:
        require_range("An accuracy", accuracy, 0, 1)
    for epoch in range(max(shortest, degree + 2), len(accuracies) + 1):
        # With time counted back from this epoch, the coefficients are the derivatives there.
        coefficients, covariance = np.polyfit(
            np.arange(1 - epoch, 1), accuracies[:epoch], degree, cov=True
        )
        slope, bend = coefficients[-2], 2 * (abs(coefficients[-3]) + covariance[-3, -3] ** 0.5)
        rise = coefficients[-1] - np.polyval(coefficients, 1 - epoch)
        if bend < flatness and slope < max(flatness, rise / (epoch - 1) / 2):
            return epoch
    return None


def dld_loss(
    logits: Tensor,
    labels: Tensor,
    epochs_past: int | None,
    *,
    topk: float = 0.05,
    decay: DecayForm = "falling",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return a batch's mean cross-entropy, with its largest losses weighted down.

    Args:
        logits: (n, classes) scores, with any further dimensions that `cross_entropy` takes.
        labels: Class numbers. Those of -100 are left out.
        epochs_past: The current epoch minus `early_learning_end`. While that is None, or not yet
            positive, the loss is plain cross-entropy.
        topk: The share of the batch that is weighted, rounded up.
        decay: `falling` weights by exp(-epochs_past / 10). `printed` is the paper's formula,
            exp(10 / epochs_past), which amplifies the losses that its text says to suppress.
        label_smoothing: As in `cross_entropy`.
    """
    require_range("topk", topk, 0, 1)
    require_choice("decay", decay, DecayForm)
    losses = functional.cross_entropy(
        logits, labels, reduction="none", label_smoothing=label_smoothing
    )[labels != _IGNORED]
    if epochs_past is not None and epochs_past > 0:
        exponent = (
            _DECAY_EPOCHS / epochs_past if decay == "printed" else -epochs_past / _DECAY_EPOCHS
        )
        largest = losses.detach().topk(math.ceil(round(topk * len(losses), 6))).indices
        losses = losses * losses.new_ones(len(losses)).index_fill(0, largest, math.exp(exponent))
    return losses.sum() / max(1, len(losses))
