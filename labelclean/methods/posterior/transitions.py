"""The noise process: how often each class is mislabelled, and as what."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints, Mask, sum_by

# Candidate prior weights, in samples. The first of each all but pools the classes.
_TARGET_PRIORS = (1e3, 10.0, 3.0, 1.0, 0.3, 0.1)
_LEVEL_PRIORS = (1e5, 300.0, 100.0, 30.0)
_ROWS_COMPARED = 20_000
# A trusted label is always learnt from, but in fitting it is only this many nats surer than the
# others. Were it certain there too, one slip of a key would blur every other sample's scores.
_TRUST = np.float32(4)


@dataclass(frozen=True)
class NoiseShape:
    """A transition matrix apart from its overall level, as seen by each sample.

    A sample's own counts are left out of its row, so that no mistake makes itself look common.
    """

    labels: Ints  # (n,)
    trusted: Mask  # (n,) labels that are known to be right
    targets: Floats  # (n, classes) the share of each class's mistakes that get this label
    offsets: Floats  # (n, classes) each class's log-odds of a mistake, above the overall level
    tables: tuple[Floats, Floats] | None = None  # both for any label, from all the counts

    @classmethod
    def uniform(cls, labels: Ints, trusted: Mask, class_count: int) -> "NoiseShape":
        shape = (len(labels), class_count)
        targets = np.broadcast_to(np.float32(1 / (class_count - 1)), shape)
        return cls(labels, trusted, targets, np.broadcast_to(np.float32(0), shape))

    def learn(self, prior: Floats, belief: Floats) -> "NoiseShape":
        """Count the believed mistakes, shrinking towards uniform noise as far as predicts best."""
        labels, (count, class_count) = self.labels, belief.shape
        mistakes = belief.copy()
        mistakes[np.arange(count), labels] = 0
        totals, wrong_totals = belief.sum(axis=0), mistakes.sum(axis=0)
        to_label = sum_by(labels, mistakes, class_count)
        rate = np.float32(np.clip(wrong_totals.sum() / count, 1e-6, 1 - 1e-6))

        def shape(target_prior: float, level_prior: float, rows: slice) -> "NoiseShape":
            wrong = (wrong_totals - mistakes[rows]).clip(min=0)
            same = (to_label[labels[rows]] - mistakes[rows]).clip(min=0)
            level = (wrong + level_prior * rate) / (totals - belief[rows] + level_prior)
            targets = (same + target_prior) / (wrong + target_prior * (class_count - 1))
            offsets = logit(level.clip(1e-7, 1 - 1e-6)) - logit(rate)
            return NoiseShape(labels[rows], self.trusted[rows], targets, offsets)

        def fit(target_prior: float, level_prior: float) -> float:
            rows = slice(_ROWS_COMPARED)
            return shape(target_prior, level_prior, rows).log_likelihood(prior[rows], logit(rate))

        target_prior = max(_TARGET_PRIORS, key=lambda weight: fit(weight, _LEVEL_PRIORS[0]))
        level_prior = max(_LEVEL_PRIORS, key=lambda weight: fit(target_prior, weight))
        level = (wrong_totals + level_prior * rate) / (totals + level_prior)
        tables = (
            (to_label + target_prior) / (wrong_totals + target_prior * (class_count - 1)),
            logit(level.clip(1e-7, 1 - 1e-6)) - logit(rate),
        )
        return replace(shape(target_prior, level_prior, slice(None)), tables=tables)

    def seen_by(self, labels: Ints, trusted: Mask) -> "NoiseShape":
        """Return the view of samples that were not counted."""
        assert self.tables is not None
        targets = self.tables[0][labels]
        return NoiseShape(labels, trusted, targets, np.broadcast_to(self.tables[1], targets.shape))

    def head(self, count: int) -> "NoiseShape":
        """Return the view of the first samples."""
        return NoiseShape(
            self.labels[:count], self.trusted[:count], self.targets[:count], self.offsets[:count]
        )

    def rates(self, level: float) -> Floats:
        """Return each class's chance of a mistake, given the overall log-odds."""
        rates: Floats = expit(self.offsets + (np.float32(level) - _TRUST * self.trusted)[:, None])
        return rates

    def likelihood(self, rates: Floats) -> Floats:
        """Return p(the sample's label | class) for every class."""
        own = (np.arange(len(self.labels)), self.labels)
        likelihood = rates * self.targets
        likelihood[own] = 1 - rates[own]
        return likelihood

    def log_likelihood(self, prior: Floats, level: float) -> float:
        """Return the log-probability of the labels, given p(class | image)."""
        chances = np.einsum("ij,ij->i", prior, self.likelihood(self.rates(level)))
        return float(np.log(chances + 1e-30).sum(dtype=np.float64))

    def update(self, prior: Floats, level: float) -> Floats:
        """Return p(class | image, label), by Bayes' rule."""
        rates = self.rates(level)
        rates[self.trusted] = 0
        joint = prior * self.likelihood(rates) + np.float32(1e-35)
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))
