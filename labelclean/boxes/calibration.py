"""From evidence to chances, without knowing which boxes are faulty.

Each model is a mixture whose share of faults is fitted along with it. So clean data gives a share
near zero, and then only overwhelming evidence makes a finding.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes.findings import estimate_rate

GIVEN, MADE_LOOSE, MADE_EMPTY = range(3)
_FAULT_PENALTY, _OMISSION_PENALTY, _ITERATIONS = 0.1, 0.5, 150
_LEAST_RATE, _MOST_RATE = 0.005, 0.9
_LARGEST_LOGIT = 12


def fault_ratios(evidence: Floats, origins: Ints, fitted: Mask) -> Floats:
    """Return (n, 2) likelihood ratios of a loose and of a spurious box, against a sound one.

    The `fitted` rows are given boxes and copies that were made loose or put on nothing. The given
    ones are a mixture of all three kinds, and the loose copy of a spurious box is spurious too.
    """
    points = _standardised(evidence, fitted)
    own, kinds = points[torch.tensor(fitted)], torch.tensor(origins[fitted])
    counts = torch.bincount(kinds, minlength=3).clamp(min=1).log()

    def fit(shares: Tensor) -> Tensor:
        mix = torch.cat([1 - shares.sum()[None], shares]).log()

        def loss(weights: Tensor) -> Tensor:
            ratios = functional.pad(own @ weights, (1, 0))
            given = (ratios + mix).logsumexp(dim=1)
            loose = torch.logaddexp(ratios[:, 1] + mix[:2].logsumexp(dim=0), ratios[:, 2] + mix[2])
            logits = torch.stack([given, loose, ratios[:, 2]], dim=1) + counts
            misfit = functional.cross_entropy(logits, kinds, reduction="sum")
            return misfit + _FAULT_PENALTY * weights[1:].square().sum()

        return _minimised(loss, torch.zeros(points.shape[1], 2))[0]

    def share(scores: Tensor, made: int) -> float:
        """Half of the made faults score above their median, and so do half of the given ones."""
        if not (kinds == made).any():
            return _LEAST_RATE
        return 2 * float((scores[kinds == GIVEN] > scores[kinds == made].median()).double().mean())

    loose, empty = (own @ fit(torch.tensor([0.05, 0.05]))).T
    shares = share(loose - empty.relu(), MADE_LOOSE), share(empty - loose.relu(), MADE_EMPTY)
    weights = fit(torch.tensor(shares).clamp(_LEAST_RATE, 0.45))
    return (points @ weights).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp().numpy()


def omission_ratios(
    evidence: Floats, guesses: Floats, has_box: Mask, counts: Floats, fitted: Mask
) -> Floats:
    """Return the likelihood ratio of an omission at each place that has no box.

    A place is an object with a logistic chance, and an object has a box unless it was forgotten.
    So even the clearest places lack a box as often as objects are forgotten, which gives the rate.
    The fit corrects `guesses` of the logits, which decide where all places look alike. Each place
    stands for `counts` like it.
    """
    points = _standardised(evidence, fitted)
    own, boxed, weight = (
        points[torch.tensor(fitted)],
        torch.tensor(has_box[fitted]),
        torch.tensor(counts[fitted]),
    )

    def loss(weights: Tensor, kept: Tensor) -> Tensor:
        logits = torch.tensor(guesses[fitted]) + own @ weights
        is_object = functional.logsigmoid(logits)
        forgotten = is_object + functional.logsigmoid(-kept)
        unboxed = torch.logaddexp(forgotten, functional.logsigmoid(-logits))
        fit = torch.where(boxed, is_object + functional.logsigmoid(kept), unboxed)
        return _OMISSION_PENALTY * weights.square().sum() - fit @ weight

    weights, _ = _minimised(loss, torch.zeros(points.shape[1]), torch.tensor(2.0))
    return np.asarray(1 + np.exp(np.minimum(guesses + (points @ weights).numpy(), _LARGEST_LOGIT)))


def priors(ratios: Floats, parts: Ints) -> Floats:
    """Give each object the rate of its own split or batch."""
    rates = np.zeros(len(ratios))
    for part in np.unique(parts):
        rates[parts == part] = estimate_rate(ratios[parts == part]).estimate
    return rates.clip(_LEAST_RATE, _MOST_RATE)


def _standardised(evidence: Floats, fitted: Mask) -> Tensor:
    """Scale the columns, and put a constant before them."""
    scaled = (evidence - evidence[fitted].mean(axis=0)) / (evidence[fitted].std(axis=0) + 1e-3)
    return functional.pad(torch.tensor(scaled), (1, 0), value=1)


def _minimised(loss: Callable[..., Tensor], *starts: Tensor) -> list[Tensor]:
    values = [start.double().requires_grad_() for start in starts]
    optimiser = torch.optim.LBFGS(values, max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        (found := loss(*values)).backward()
        return found

    optimiser.step(step)
    return [value.detach() for value in values]
