"""The probability of a given label: first the true class from the image, then the label from both.

    p(class c | image) = softmax(logits)[c]
    odds(label l | c, image) = exp(level) / (classes - 1) * pair_factors[c, l]
                               * exp(resemblance * (logits[l] - logits[c]))

With `resemblance` at 0, mistakes do not depend on the image. Above it, an image near another class
is mislabelled more often, and as that class.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from labelclean.arrays import Floats, Ints, sum_by

# Candidate shapes of the pair factors' gamma prior: from a few pairs with all mistakes, to uniform.
_PRIOR_SHAPES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
# In fitting, a decision is only this probably mistaken. Were it certain there too, one slip of a
# key would blur every other sample's scores.
_SLIP = np.float32(1e-3)
_MANY_CLASSES = 128
LARGEST_GAP = 60  # between logits; beyond it, single precision underflows


@dataclass(frozen=True)
class Labels:
    """What is known of n samples' classes."""

    given: Ints  # as the dataset has them, before any decision
    verified: Ints  # the true class by a person's decision, or -1
    # (n, classes) each class's pair factor for the given label, without the sample's own count
    pair_factors: Floats | None = None

    def head(self, count: int) -> Labels:
        factors = None if self.pair_factors is None else self.pair_factors[:count]
        return Labels(self.given[:count], self.verified[:count], factors)


class Inference(NamedTuple):
    """What the model makes of n samples, with the terms that its gradient needs."""

    logits: Floats  # the largest of each row is 0
    prior: Floats  # p(class | image)
    belief: Floats  # p(class | image, label)
    likelihood: Floats  # (n,) p(label | image)
    looks: Floats  # exp(resemblance * logits)
    normalisers: Floats  # each class's odds, summed over the labels and times its looks


@dataclass(frozen=True)
class LabelModel:
    """logits = exp(gains) * sum(weights * scores) + biases, and the noise process above."""

    weights: Floats  # one for each kind of score
    gains: Floats  # (classes,) these two let a rare class compete
    biases: Floats
    level: float
    resemblance: float
    pair_factors: Floats  # (classes, classes)

    @classmethod
    def initial(cls, score_kinds: int, class_count: int, level: float) -> LabelModel:
        weights = np.full(score_kinds, 2 / score_kinds, dtype=np.float32)
        zeros = np.zeros(class_count, dtype=np.float32)
        return cls(weights, zeros, zeros, level, 0, np.ones((class_count,) * 2, dtype=np.float32))

    @property
    def pair_odds(self) -> np.float32:
        """The odds of an average pair's mistake, between classes that look equally likely."""
        return np.float32(np.exp(self.level) / (len(self.biases) - 1))

    @property
    def odds(self) -> Floats:
        """The (classes, labels) odds before resemblance. The right label has odds of 1."""
        odds = self.pair_odds * self.pair_factors
        np.fill_diagonal(odds, 1)
        return odds

    def logits(self, scores: Floats) -> Floats:
        """Combine (kinds, n, classes) scores."""
        return np.asarray(np.tensordot(self.weights, scores, 1) * np.exp(self.gains) + self.biases)

    def infer(self, logits: Floats, labels: Labels) -> Inference:
        """Apply Bayes' rule."""
        logits = (logits - logits.max(axis=1, keepdims=True)).clip(min=-LARGEST_GAP)
        prior = np.exp(logits)
        prior /= prior.sum(axis=1, keepdims=True)
        # Without resemblance all rows are alike, which saves a product that many classes make slow.
        is_plain = self.resemblance == 0 and len(self.biases) >= _MANY_CLASSES
        looks = np.exp(np.float32(self.resemblance) * (logits[:1] if is_plain else logits))
        normalisers = np.broadcast_to(looks @ self.odds.T, logits.shape)
        looks = np.broadcast_to(looks, logits.shape)
        own, factors = (np.arange(len(logits)), labels.given), labels.pair_factors
        belief = self.pair_odds * (self.pair_factors.T[own[1]] if factors is None else factors)
        belief[own] = 1
        belief *= looks[own][:, None] / normalisers
        belief *= prior
        decided = np.flatnonzero(labels.verified >= 0)
        is_chosen = labels.verified[decided, None] == np.arange(len(self.biases))
        belief[decided] *= np.where(is_chosen, np.float32(1), _SLIP)
        belief += np.float32(1e-35)
        likelihood = belief.sum(axis=1)
        belief /= likelihood[:, None]
        return Inference(logits, prior, belief, likelihood, looks, normalisers)

    def with_pairs_counted(self, found: Inference, labels: Labels) -> tuple[LabelModel, Labels]:
        """Compare each pair's believed mistakes with the number that a factor of 1 predicts.

        The factors are shrunk towards 1 by the gamma prior that fits the counts best. A sample's
        own count is left out of the factors that judge it, so no mistake makes itself look common.
        """
        given, is_mistake = labels.given, ~np.eye(len(self.biases), dtype=bool)
        exposure = self.pair_odds * found.belief / found.normalisers
        counted, expected = sum_by(given, found.belief, len(is_mistake)).T, exposure.T @ found.looks
        ratio = np.float32((counted[is_mistake].sum() + 1e-6) / (expected[is_mistake].sum() + 1e-6))
        expected *= ratio
        exposure *= ratio * found.looks[np.arange(len(given)), given, None]
        shape = np.float32(_best_shape(counted[is_mistake], expected[is_mistake]))
        others_counted = (counted.T[given] - found.belief).clip(min=0)
        others_expected = (expected.T[given] - exposure).clip(min=0)
        factors = (counted + shape) / (expected + shape)
        return (
            replace(self, level=self.level + float(np.log(ratio)), pair_factors=factors),
            replace(labels, pair_factors=(others_counted + shape) / (others_expected + shape)),
        )


def _best_shape(counted: Floats, expected: Floats) -> float:
    """Return the prior under which the counts, as negative binomial draws, are most probable."""
    counted, expected = counted.astype(np.float64), expected.astype(np.float64)

    def log_likelihood(shape: float) -> float:
        each = gammaln(counted + shape) - (counted + shape) * np.log(expected + shape)
        return float(each.mean() + shape * np.log(shape) - gammaln(shape))

    return max(_PRIOR_SHAPES, key=log_likelihood)


def units_of(scores: Floats) -> Floats:
    """Return what to divide (kinds, n, classes) scores by, for every kind to have one size."""
    sizes = np.sqrt(np.einsum("knc,knc->k", scores, scores) / scores.shape[1])
    return np.asarray(sizes[:, None, None] / 2 + 1e-12)
