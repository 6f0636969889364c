"""The first round, whose scores no belief has shaped: where to start, and what they prove."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints, Mask, components, softmax, sum_by
from labelclean.methods.posterior.calibration import Calibration
from labelclean.methods.posterior.transitions import NoiseShape
from labelclean.methods.ridge import STRENGTHS
from labelclean.noise import count_transitions

_SHAPE_STEPS = 2
# The preference for sharp classes grows with the evidence, so weak features cannot run away.
MOST_SHARPNESS, _SHARPNESS_PER_NAT = 0.015, 0.1
_NO_NOISE_LEVEL = -6.0
# The noise process has more parameters, which a small set overfits: it needs more proof.
_PROOF_NATS, _EXTRA_NATS, _SMALL_SET = 1.0, 3.0, 400
# Margins' mean over their deviation. A cut through one blob gives about 1.3.
_CLUSTERED_ABOVE = 2.0
_KIN_SHARE = 0.05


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
        held, scores = self.calibration.level, _with_families(self.scores, self.shape.labels)
        lower = float(logit(0.8 * expit(held)))  # errors of the model inflate the held level
        noisy = max(_best_fit(scores, self.shape, level) for level in (held, lower))
        plain = NoiseShape.uniform(self.shape.labels, self.shape.trusted, scores.shape[2])
        needed = _PROOF_NATS + _EXTRA_NATS * min(1, _SMALL_SET / scores.shape[1])
        return noisy - _best_fit(scores, plain, _NO_NOISE_LEVEL) > needed


def _best_fit(scores: Floats, shape: NoiseShape, level: float) -> float:
    kinds, _, class_count = scores.shape
    fitted = Calibration.initial(kinds, class_count, level).refit(scores, shape, 0, (level, level))
    return shape.log_likelihood(softmax(fitted.logits(scores)), level)


def _with_families(scores: Floats, labels: Ints) -> Floats:
    """Add a score for each family of classes that are confused only with each other.

    Without it, blur cannot be slight between families and heavy within them, and noise would
    seem to be the better explanation.
    """
    smoothest, count = scores[len(STRENGTHS) - 1], scores.shape[2]
    confusions = count_transitions(labels, smoothest.argmax(axis=1), count)
    is_kin = confusions > _KIN_SHARE * confusions.sum(axis=1, keepdims=True)
    families = components(count, *np.nonzero(is_kin))
    if families.max() in (0, count - 1):
        return scores
    summed = sum_by(families, smoothest.T, count).T[:, families]
    return np.concatenate([scores, (summed - summed.mean(axis=1, keepdims=True))[None]])


def clustered(scores: Floats, bar: float = _CLUSTERED_ABOVE) -> bool:
    """Say whether (n, classes) scores leave a gap between classes, as real clusters do."""
    margins = _margins(scores - scores.mean(axis=0))
    return bool(margins.mean() > bar * margins.std() + 1e-3)


def _margins(scores: Floats) -> Floats:
    return np.diff(np.partition(scores, -2, axis=1)[:, -2:], axis=1)[:, 0]
