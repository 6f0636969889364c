"""The first round, whose scores no belief has shaped: where to start, and what they prove."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints, Mask, softmax
from labelclean.methods.posterior.calibration import Calibration
from labelclean.methods.posterior.transitions import NoiseShape

_SHAPE_STEPS = 2
# The preference for sharp classes grows with the evidence, so weak features cannot run away.
MOST_SHARPNESS, _SHARPNESS_PER_NAT = 0.015, 0.1
_NO_NOISE_LEVEL = -6.0
# The noise process has more parameters, which a small set overfits: it needs more proof.
_PROOF_NATS, _EXTRA_NATS, _SMALL_SET = 1.0, 3.0, 400
# Margins' mean over their deviation. A cut through one blob gives about 1.3.
_CLUSTERED_ABOVE = 2.0


@dataclass(frozen=True)
class Opening:
    """A fit with the noise level held. Scores from noisy labels are blurred, so a free level
    would fall to zero and stay there."""

    scores: Floats
    calibration: Calibration
    shape: NoiseShape
    sharpness: float

    @classmethod
    def fit(cls, scores: Floats, smoothest: Floats, labels: Ints, trusted: Mask) -> "Opening":
        """Hold the level at the share of disputed labels in the clearer half of the set."""
        kinds, count, class_count = scores.shape
        margins = _margins(smoothest)
        disputed = (smoothest.argmax(axis=1) != labels)[margins >= np.median(margins)].mean()
        level = float(logit(np.clip(disputed, 0.01, 0.9 * (class_count - 1) / class_count)))
        calibration = Calibration.initial(kinds, class_count, level)
        shape = NoiseShape.uniform(labels, trusted, class_count)
        for step in range(_SHAPE_STEPS + 1):
            calibration = calibration.refit(scores, shape, 0, (level, level))
            prior = softmax(calibration.logits(scores))
            if step < _SHAPE_STEPS:
                shape = shape.learn(prior, shape.update(prior, level))
        shares = np.unique(labels, return_counts=True)[1] / count
        gain = shape.log_likelihood(prior, level) / count - float(shares @ np.log(shares))
        return cls(
            scores,
            calibration,
            shape,
            float(np.clip(_SHARPNESS_PER_NAT * gain, 0, MOST_SHARPNESS)),
        )

    def proves_noise(self) -> bool:
        """Say whether noise explains the labels clearly better than blurred classes alone do."""
        held = self.calibration.level
        lower = float(logit(0.8 * expit(held)))  # errors of the model inflate the held level
        noisy = max(self._best_fit(self.shape, level) for level in (held, lower))
        plain = NoiseShape.uniform(self.shape.labels, self.shape.trusted, self.scores.shape[2])
        needed = _PROOF_NATS + _EXTRA_NATS * min(1, _SMALL_SET / self.scores.shape[1])
        return noisy - self._best_fit(plain, _NO_NOISE_LEVEL) > needed

    def _best_fit(self, shape: NoiseShape, level: float) -> float:
        kinds, _, class_count = self.scores.shape
        start = Calibration.initial(kinds, class_count, level)
        fitted = start.refit(self.scores, shape, 0, (level, level))
        return shape.log_likelihood(softmax(fitted.logits(self.scores)), level)


def clustered(scores: Floats, bar: float = _CLUSTERED_ABOVE) -> bool:
    """Say whether (n, classes) scores leave a gap between classes, as real clusters do."""
    margins = _margins(scores - scores.mean(axis=0))
    return bool(margins.mean() > bar * margins.std() + 1e-3)


def _margins(scores: Floats) -> Floats:
    return np.diff(np.partition(scores, -2, axis=1)[:, -2:], axis=1)[:, 0]
