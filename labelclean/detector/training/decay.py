"""Dynamic Loss Decay (Liu et al.), for any classifier's training loop."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from labelclean.settings import DecayForm, require_choice, require_range

_DECAY_EPOCHS = 10
_NEARLY_ONE = 1 - 3e-7  # 7% of 100 is 7, however it is rounded
_IGNORED = -100  # as in `cross_entropy`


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
    ).flatten()
    # Ignored labels have no loss. They are counted on the device, so that nothing waits for it.
    count = (labels != _IGNORED).sum()
    if epochs_past is not None and epochs_past > 0:
        largest = losses.detach().topk(math.ceil(round(topk * len(losses), 6))).indices
        is_decayed = torch.arange(len(largest), device=losses.device) < topk * _NEARLY_ONE * count
        weights = torch.where(is_decayed, top_weight(epochs_past, decay), 1).to(losses)
        losses = losses * torch.ones_like(losses).scatter_(0, largest, weights)
    return losses.sum() / count.clamp(min=1)


def top_weight(epochs_past: float, decay: DecayForm = "falling") -> float:
    """Return the paper's alpha, by which the largest losses are weighted."""
    if epochs_past <= 0:
        return 1
    falls = decay == "falling"
    return math.exp(-epochs_past / _DECAY_EPOCHS if falls else _DECAY_EPOCHS / epochs_past)
