"""From evidence to chances, without knowing which boxes are faulty.

Each model is a mixture of sound and faulty cases, fitted twice. The first fit only ranks them, and
the top of that ranking gives the share of faults for the second. Clean data gives a share near
zero, and then only overwhelming evidence makes a finding.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes.examples import Origin
from labelclean.boxes.findings import estimate_rate

# Boxes on nothing are easily told, and a freer fit would learn a few given ones by heart.
_LOOSE_PENALTY, _SPURIOUS_PENALTY = 0.1, 1.0
_OMISSION_PENALTY, _ITERATIONS = 1.0, 150
_FIRST_RATE, _LEAST_RATE, _MOST_RATE = 0.05, 0.005, 0.9
_LARGEST_LOGIT = 12
_CAUTION, _UNEXPLAINED_RATES = 7.4, (0.08, 0.14)
_RELIABLE_SEEN_SHARES = (0.78, 0.86)
_PASSING = np.linspace(0.5, 0.95, 10)


def log_odds(shares: Floats) -> Floats:
    shares = shares.clip(0.02, 0.98)
    return np.asarray(np.log(shares / (1 - shares)))


def fault_ratios(evidence: Floats, origins: Ints, fitted: Mask) -> Floats:
    """Return (n, 2) likelihood ratios of a loose and of a spurious box, against a sound one.

    The `fitted` rows are given boxes and copies that were made loose or put on nothing. The given
    ones are a mixture of all three kinds, and the loose copy of a spurious box is spurious too.
    """
    points = _standardised(evidence, fitted)
    own, kinds = torch.tensor(points[fitted]), origins[fitted]
    counts = torch.tensor(np.log(np.bincount(kinds, minlength=3).clip(min=1)))
    penalties = torch.tensor([_LOOSE_PENALTY, _SPURIOUS_PENALTY])

    def fit(shares: Floats) -> Floats:
        mix = torch.tensor(np.log([1 - shares.sum(), *shares]))

        def loss(weights: Tensor) -> Tensor:
            ratios = functional.pad(own @ weights, (1, 0))
            given = (ratios + mix).logsumexp(dim=1)
            loose = torch.logaddexp(ratios[:, 1] + mix[:2].logsumexp(dim=0), ratios[:, 2] + mix[2])
            logits = torch.stack([given, loose, ratios[:, 2]], dim=1) + counts
            misfit = functional.cross_entropy(logits, torch.tensor(kinds), reduction="sum")
            return misfit + (penalties * weights[1:].square()).sum()

        return points @ _minimised(loss, (points.shape[1], 2))

    def share(scores: Floats, origin: Origin) -> float:
        return _faulty_share(scores[kinds == Origin.GIVEN], scores[kinds == origin])

    loose, empty = fit(np.full(2, _FIRST_RATE))[fitted].T
    shares = share(loose - empty.clip(0), Origin.LOOSE), share(empty - loose.clip(0), Origin.EMPTY)
    logits = fit(np.clip(shares, _LEAST_RATE, _MOST_RATE / 2))
    return np.asarray(np.exp(logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)))


def _faulty_share(given: Floats, made: Floats) -> float:
    """Estimate the share of faults among given boxes, from their scores and those of made faults.

    A cut that half of the made faults pass is passed by half of the given ones. A lower cut lets
    in sound boxes, but a few faults can all miss a high one. The tightest upper bound decides.
    """
    if not len(made):
        return 0
    shares = (given[:, None] > np.quantile(made, 1 - _PASSING)).mean(axis=0) / _PASSING
    return float(shares[np.argmin(shares + len(given) ** -0.5 / _PASSING)])


def omission_ratios(
    evidence: Floats, guesses: Floats, has_box: Mask, counts: Floats, fitted: Mask
) -> Floats:
    """Return the likelihood ratio of an omission at each place, supposing that it has no box.

    A place is an object with a logistic chance, and an object has a box unless it was forgotten.
    So even the clearest places lack a box as often as objects are forgotten, which gives the rate.
    The fit corrects `guesses` of the logits, which decide where all places look alike. Each place
    stands for `counts` like it.
    """
    points = _standardised(evidence, fitted)
    own, guessed, boxed, weight = (
        torch.tensor(each[fitted]) for each in (points, guesses, has_box, counts)
    )

    def fit(rate: float) -> Floats:
        def loss(weights: Tensor) -> Tensor:
            logits = guessed + own @ weights
            is_object = functional.logsigmoid(logits)
            unboxed = torch.logaddexp(is_object + np.log(rate), functional.logsigmoid(-logits))
            likelihood = torch.where(boxed, is_object, unboxed) @ weight
            return _OMISSION_PENALTY * weights.square().sum() - likelihood

        return guesses + points @ _minimised(loss, (points.shape[1],))

    logits = fit(2 * _FIRST_RATE)
    clearest = fitted & (logits >= np.median(logits[fitted & has_box]))
    rate = np.average(~has_box[clearest], weights=counts[clearest])
    logits = fit(float(np.clip(rate, _LEAST_RATE, _MOST_RATE)))
    return np.asarray(1 + np.exp(logits.clip(max=_LARGEST_LOGIT)))


def overlooked_ratios(ratios: Floats, guesses: Floats, is_bare: Mask, boxed: float) -> Floats:
    """Raise the `ratios` of omissions if annotators skip the less clear objects wholesale.

    The fit then takes those for background, since the clearest objects all have a box. It shows in
    far more places looking like objects than its rate allows, and their looks then count alone.
    """
    if not is_bare.any():
        return ratios
    looks = np.exp(guesses.clip(max=_LARGEST_LOGIT))
    objects = estimate_rate(looks[is_bare] / _CAUTION).estimate * is_bare.sum()
    fitted = estimate_rate(np.r_[ratios[is_bare], np.zeros(int(boxed))]).estimate
    weight = np.interp(objects / (objects + boxed) - fitted, _UNEXPLAINED_RATES, (0, 1))
    return np.asarray(np.maximum(ratios, 1 + weight * looks))


def as_far_as_trusted(ratios: Floats, by_looks: Floats, is_seen: Mask) -> Floats:
    """Go by looks if the network finds nearly all the given boxes. If not, clutter fools it too."""
    trust = np.interp(is_seen.mean(), _RELIABLE_SEEN_SHARES, (0, 1))
    return np.asarray(ratios ** (1 - trust) * by_looks**trust)


def priors(ratios: Floats, parts: Ints) -> Floats:
    """Give each object the rate of its own split or batch."""
    rates = np.zeros(len(ratios))
    for part in np.unique(parts):
        rates[parts == part] = estimate_rate(ratios[parts == part]).estimate
    return rates.clip(_LEAST_RATE, _MOST_RATE)


def _standardised(evidence: Floats, fitted: Mask) -> Floats:
    """Scale the columns, and put a constant before them."""
    scaled = (evidence - evidence[fitted].mean(axis=0)) / (evidence[fitted].std(axis=0) + 1e-3)
    return np.pad(scaled, ((0, 0), (1, 0)), constant_values=1)


def _minimised(loss: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> Floats:
    weights = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        (found := loss(weights)).backward()
        return found

    optimiser.step(step)
    return weights.detach().numpy()
