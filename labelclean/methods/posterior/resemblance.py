"""Mistakes that depend on the image: people confuse things that look alike.

Given the true class c, the odds of the label l are odds[c, l] * exp(pull * (logit[l] - logit[c])).
An image near another class is then mislabelled more often, and as that class. Without the pull,
such mistakes pass for blur between the classes, and are learnt instead of flagged.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, softmax, sum_by
from labelclean.methods.posterior.calibration import (
    ROWS_FITTED,
    Calibration,
    descend,
    entropy_of,
    reluctance,
)

# A pull of 1 would explain all of the model's own errors as people's.
_STRONGEST_PULL, _FIRST_PULL = 0.35, 0.15
# The pull takes over some of the blur, so the search for it starts from sharper classes.
_FIRST_SHARPENING = 1.5
# The pull can also pass the model's own errors for people's. But people err on clear images too,
# if less: the noise may be only so many times their share. Heavy noise needs less proof.
_MOST_TIMES_CLEAR, _HEAVY_SHARE = 4.0, 0.05
# They also choose unlike classes at times, which classes that merely overlap never seem to do.
_MOST_TIMES_STARK, _STARK_BELOW = 6.0, 0.2
_PROOF_NATS, _PROOF_NATS_IF_HEAVY = 12.0, 2.0
_LEVELS = (-12.0, 3.0)


@dataclass(frozen=True)
class Resemblance:
    """A calibration, whose level is the log-odds of a mistake between equally likely classes."""

    calibration: Calibration
    affinities: Floats  # (classes, classes) each mistake's log-odds above the average
    pull: float
    sharpness: float  # the price of a nat of entropy in p(class | image)

    @classmethod
    def detect(
        cls,
        start: Calibration,
        scores: Floats,
        labels: Ints,
        trusted: Mask,
        sharpness: float,
        repeats: float,
        stark: float,
    ) -> "Resemblance | None":
        """Fit the pull, and return the model only if it explains the labels clearly better.

        `repeats` is how many rows show each picture, and so count its evidence again.
        `stark` is the `stark_share` of the labels.
        """
        logits = start.logits(scores)
        sureness = softmax(logits).max(axis=1)
        disputed = (logits.argmax(axis=1) != labels)[sureness >= np.median(sureness)].mean()
        plain = cls(start, np.zeros((scores.shape[2],) * 2, dtype=np.float32), 0, sharpness)
        plain, plain_loss = plain.refit(scores, labels, trusted, strongest=0)
        sharper = replace(plain.calibration, weights=plain.calibration.weights * _FIRST_SHARPENING)
        sharper = replace(sharper, level=sharper.level + 1.5)
        pulled, loss = replace(plain, calibration=sharper, pull=_FIRST_PULL).refit(
            scores, labels, trusted
        )
        belief = pulled.belief(pulled.calibration.logits(scores), labels, trusted)
        noise = 1 - belief[np.arange(len(labels)), labels].mean()
        needed = _PROOF_NATS_IF_HEAVY if disputed > _HEAVY_SHARE else _PROOF_NATS
        is_proven = plain_loss - loss > needed * repeats
        is_plausible = noise <= min(_MOST_TIMES_CLEAR * disputed, _MOST_TIMES_STARK * stark)
        return pulled if is_proven and is_plausible else None

    def refit(
        self, scores: Floats, labels: Ints, trusted: Mask, strongest: float = _STRONGEST_PULL
    ) -> tuple["Resemblance", float]:
        """Maximise the posterior probability of the given labels. Return its negative log too."""
        data = (
            np.ascontiguousarray(scores[:, :ROWS_FITTED]),
            labels[:ROWS_FITTED],
            trusted[:ROWS_FITTED],
        )
        own = self.calibration.vector

        def unpack(point: Floats) -> "Resemblance":
            affinities = point[len(own) : -1].reshape(self.affinities.shape)
            return Resemblance(
                self.calibration.at(point[: len(own)]), affinities, float(point[-1]), self.sharpness
            )

        bounds = [self.calibration.bounds(_LEVELS), np.tile((-8, 8), (self.affinities.size, 1))]
        best, loss = descend(
            lambda point, curvature: unpack(point).loss(*data, curvature),
            np.concatenate([own, self.affinities.ravel(), [self.pull]]),
            np.vstack([*bounds, (0, strongest)]),
        )
        return unpack(best), loss

    def belief(self, logits: Floats, labels: Ints, trusted: Mask) -> Floats:
        """Return p(class | image, label)."""
        joint = softmax(logits) * self._likelihood(logits, labels, trusted)[0] + np.float32(1e-35)
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))

    def loss(
        self, scores: Floats, labels: Ints, trusted: Mask, curvature: bool = False
    ) -> tuple[float, Floats]:
        """Return the negative log posterior, and its gradient or, if asked, its curvature."""
        logits, odds = self.calibration.logits(scores), self._odds
        likelihood, looks, totals = self._likelihood(logits, labels, trusted)
        prior = softmax(logits)
        belief = prior * likelihood
        chances = belief.sum(axis=1) + 1e-30
        belief /= chances[:, None]

        shares = belief / totals
        shares[trusted] = 0
        surprise = looks * (shares @ odds)  # the expected label, less the given one
        surprise[np.arange(len(labels)), labels] -= ~trusted
        off_diagonal = 1 - np.eye(len(odds), dtype=np.float32)
        expected = odds * (shares.T @ looks) * off_diagonal
        excess = expected - sum_by(labels, belief, len(odds)).T * off_diagonal
        pull_slopes = np.einsum("ij,ij->i", surprise, logits)

        entropy, entropy_slope = entropy_of(prior)
        slope = prior - belief + np.float32(self.pull) * surprise + self.sharpness * entropy_slope
        loss, parts = self.calibration.chained(scores, logits, slope, curvature)
        price, price_slope = reluctance(self.calibration.level)
        loss += price + self.sharpness * entropy + float((self.affinities**2).sum()) / 2
        loss -= float(np.log(chances).sum(dtype=np.float64))
        rest: list[Any]
        if curvature:
            rest = [[1 + expected.sum()], 1 + expected.ravel(), [1 + pull_slopes @ pull_slopes]]
        else:
            rest = [
                [excess.sum() + price_slope],
                (excess + self.affinities).ravel(),
                [pull_slopes.sum()],
            ]
        return loss, np.concatenate([parts, *rest], dtype=np.float64)

    @property
    def _odds(self) -> Floats:
        odds: Floats = np.exp(self.affinities + np.float32(self.calibration.level))
        odds /= len(odds) - 1
        np.fill_diagonal(odds, 1)
        return odds

    def _likelihood(
        self, logits: Floats, labels: Ints, trusted: Mask
    ) -> tuple[Floats, Floats, Floats]:
        """Return p(the label | class, image), with the two factors that its gradient needs."""
        odds, rows = self._odds, np.arange(len(labels))
        looks = np.exp(
            np.float32(self.pull) * (logits - logits.max(axis=1, keepdims=True)).clip(min=-150)
        )
        totals = looks @ odds.T
        likelihood = odds.T[labels] * looks[rows, labels, None] / totals
        likelihood[trusted] = labels[trusted, None] == np.arange(len(odds))
        return likelihood, looks, totals


def stark_share(scores: Floats, labels: Ints) -> float:
    """Return the share of labels that (n, classes) held-out chances of a label nearly rule out."""
    given = scores[np.arange(len(labels)), labels]
    return float(np.mean(given < _STARK_BELOW * scores.max(axis=1)))
