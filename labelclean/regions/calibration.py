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
_LARGEST_LOG_RATIO = 16
_HALF_SURE_CELLS = 4
_WEIGHT_DEVIATION, _PAIR_DEVIATION = 3.0, 0.7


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


def part_ratios(measures: Floats, seen: Ints, rivals: Ints, agrees: Mask, fitted: Mask) -> Floats:
    """Return each part's likelihood ratio of an object that was left out, or 0 if it is drawn.

    A part is a real object with a logistic chance, and a real object is in the mask unless it was
    forgotten. Each pair of classes has its own offset, since the network, and annotators, confuse
    some by habit.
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
    own, is_drawn = points[fitted], agrees[fitted]

    def ratios_at(rate: float) -> Floats:
        def loss(weights: Floats) -> tuple[float, Floats]:
            logits = own @ weights
            forgotten = log_expit(logits) + np.log(rate)
            absent = np.logaddexp(forgotten, log_expit(-logits))
            is_real = np.where(is_drawn, 1, np.exp(forgotten - absent))
            likelihood = np.where(is_drawn, log_expit(logits), absent).sum()
            slopes = own.T @ (expit(logits) - is_real) + precisions * weights
            return float(precisions @ weights**2 / 2 - likelihood), slopes

        best = minimize(loss, np.zeros(len(precisions)), jac=True, method="L-BFGS-B").x
        return np.where(agrees, 0, 1 + np.exp((points @ best).clip(max=_LARGEST_LOG_RATIO)))

    ratios = ratios_at(_FIRST_RATE)
    rate = min(estimate_rate(ratios[fitted]).estimate, _MOST_RATE)
    return ratios_at(rate) if rate > _FIRST_RATE else ratios


def rates_of(ratios: Floats, batches: Ints, is_large: Mask, counted: Mask) -> Floats:
    """Give each case the rate of errors in its batch, among cases of its size."""
    rates = np.zeros(len(ratios))
    for size in (is_large, ~is_large):
        first = counted & size & (batches == batches.min(initial=0))
        levels = (np.arange(_BORROWED) + 0.5) / _BORROWED
        borrowed = np.quantile(ratios[first], levels) if first.any() else np.zeros(0)
        for batch in np.unique(batches[size]):
            own = size & (batches == batch)
            rates[own] = estimate_rate(np.r_[ratios[own & counted], borrowed]).estimate
    return rates.clip(_LEAST_RATE, _MOST_RATE)


def chances_of(ratios: Floats, rates: Floats) -> Floats:
    return np.asarray(ratios * rates / (ratios * rates + 1 - rates))
