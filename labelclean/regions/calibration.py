"""From scores to chances of an error, without knowing which regions are wrong."""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array, hstack
from scipy.special import expit, log_expit, logit

from labelclean.arrays import Floats, Ints, Mask, softmax
from labelclean.boxes.findings import estimate_rate
from labelclean.methods.posterior.fitting import CALIBRATION, ROWS_FITTED, fit
from labelclean.methods.posterior.model import LabelModel, Labels, units_of

# Fitting starts from this rate. With a lower one, clear errors would blunt the model.
_FIRST_RATE = 0.02
_LEAST_RATE, _MOST_RATE = 0.001, 0.9
_BORROWED = 100  # of the training set's ratios, which steady the rate of a small batch
_WITHOUT_HABIT, _HABIT_ROUNDS = 200, 20  # regions of each class that are taken as sound beforehand
_LARGEST_LOG_RATIO = 16
_HALF_SURE_CELLS = 4
_DRAWN_BEFOREHAND = 5  # objects, so that one faint suspect gives no high rate
_GUESS = (0.8, 1.1, -3.3)  # of a part's logit: for its log size, for its margin, and a constant
_WEIGHT_DEVIATION, _PAIR_DEVIATION = 1.0, 0.7


class RegionModel:
    """The label model of whole images, with a temperature that depends on a region's size."""

    def __init__(self, scores: Floats, sizes: Floats, labels: Ints) -> None:
        scores, labels = _by_size(scores, sizes)[:, :ROWS_FITTED], labels[:ROWS_FITTED]
        self._units, given = units_of(scores), Labels(labels, np.full(len(labels), -1))
        model = LabelModel.initial(len(scores), scores.shape[2], float(logit(_FIRST_RATE)))
        self._model = fit(model, scores / self._units, given, CALIBRATION | {"level"})

    def __call__(self, scores: Floats, sizes: Floats) -> Floats:
        """Return (n, classes) p(class | image)."""
        return softmax(self._model.logits(_by_size(scores, sizes) / self._units).astype(float))


def _by_size(scores: Floats, sizes: Floats) -> Floats:
    scores = scores - scores.mean(axis=2, keepdims=True)
    sureness = (sizes / (sizes + _HALF_SURE_CELLS)).astype(np.float32)[:, None]
    return np.concatenate([scores * sureness, scores * (1 - sureness)])


def region_ratios(own: Floats, class_count: int) -> Floats:
    """Turn the chances of the given classes into likelihood ratios of a wrong one."""
    return np.asarray(
        (1 - own).clip(min=0) / (class_count - 1) / (own + np.exp(-_LARGEST_LOG_RATIO))
    )


def part_odds(measures: Floats, seen: Ints, rivals: Ints, agrees: Mask, fitted: Mask) -> Floats:
    """Return the odds that each part is a real object, or 0 if the mask has it.

    A part is a real object with a logistic chance, and a real object is in the mask unless it was
    forgotten. Each pair of classes has its own offset, since the network, and annotators, confuse
    some by habit. The fit corrects a guess from the first two measures, which decides where the
    network makes too few mistakes to learn from.
    """
    if not (fitted & agrees).any():
        return np.zeros(len(seen))
    scaled = (measures - measures[fitted].mean(axis=0)) / (measures[fitted].std(axis=0) + 1e-3)
    dense = np.pad(scaled, ((0, 0), (1, 0)), constant_values=1)
    pairs = np.unique(seen * (rivals.max() + 1) + rivals, return_inverse=True)[1]
    offsets = [
        csr_array((np.ones(len(keys)), (np.arange(len(keys)), keys))) for keys in (seen, pairs)
    ]
    points = hstack([csr_array(dense), *offsets], format="csr")
    is_dense = np.arange(points.shape[1]) < dense.shape[1]
    precisions = np.where(is_dense, _WEIGHT_DEVIATION, _PAIR_DEVIATION) ** -2
    guesses = measures[:, :2] @ _GUESS[:2] + _GUESS[2]
    own, is_drawn, guessed = points[fitted], agrees[fitted], guesses[fitted]

    def odds_at(rates: Floats) -> Floats:
        def loss(weights: Floats) -> tuple[float, Floats]:
            logits = guessed + own @ weights
            forgotten = log_expit(logits) + np.log(rates)
            absent = np.logaddexp(forgotten, log_expit(-logits))
            is_real = np.where(is_drawn, 1, np.exp(forgotten - absent))
            likelihood = np.where(is_drawn, log_expit(logits), absent).sum()
            slopes = own.T @ (expit(logits) - is_real) + precisions * weights
            return float(precisions @ weights**2 / 2 - likelihood), slopes

        best = minimize(loss, np.zeros(len(precisions)), jac=True, method="L-BFGS-B").x
        return np.where(agrees, 0, np.exp((guesses + points @ best).clip(max=_LARGEST_LOG_RATIO)))

    return odds_at(_first_rates(guessed, seen[fitted], is_drawn))


def _first_rates(guesses: Floats, seen: Ints, is_drawn: Mask) -> Floats:
    """Even a class's clearest objects are absent from the masks as often as they are forgotten."""
    rates = np.full(len(seen), _FIRST_RATE)
    for label in np.unique(seen[is_drawn]):
        own = seen == label
        clearest = own & (guesses >= np.median(guesses[own & is_drawn]))
        rates[own] = (clearest & ~is_drawn).sum() / (clearest.sum() + _DRAWN_BEFOREHAND)
    return rates.clip(_FIRST_RATE, _MOST_RATE)


def rates_of(ratios: Floats, batches: Ints, is_large: Mask, counted: Mask) -> Floats:
    """Give each case the rate of errors in its batch, among cases of its size."""
    rates, first = np.zeros(len(ratios)), np.sort(ratios[counted & (batches == 0)])
    count = min(len(first), _BORROWED)
    borrowed = first[((np.arange(count) + 0.5) * len(first) / max(count, 1)).astype(int)]
    for size in (is_large, ~is_large):
        for batch in np.unique(batches[size]):
            own = size & (batches == batch)
            rates[own] = estimate_rate(np.r_[ratios[own & counted], borrowed]).estimate
    return rates.clip(_LEAST_RATE, _MOST_RATE)


def habit_rates(odds: Floats, base: Floats, labels: Ints, pairs: Ints, scenes: Ints) -> Floats:
    """Return how often each region's pair of classes is confused, by the other scenes' evidence.

    One habit, such as painting cars as trees, is too rare among all pairs to raise the common rate.
    `odds` are those of the class that is seen against the given one, and `base` the odds of an
    error at the common rate.
    """
    counts, rates = np.bincount(labels)[labels] + _WITHOUT_HABIT, np.zeros(len(odds))
    pairs = np.unique(pairs, return_inverse=True)[1]
    places = np.unique(np.column_stack([pairs, scenes]), axis=0, return_inverse=True)[1]
    for _ in range(_HABIT_ROUNDS):
        errors = 1 - 1 / (1 + base + odds * rates)
        others = np.bincount(pairs, errors)[pairs] - np.bincount(places, errors)[places]
        rates = others.clip(min=0) / counts
    return rates


def chances_of(ratios: Floats, rates: Floats) -> Floats:
    return np.asarray(ratios * rates / (ratios * rates + 1 - rates))
