"""A small network that tells a patch's class from its tokens. It needs no torch."""

import numpy as np

from labelclean.arrays import Floats, Ints, softmax

_HIDDEN, _BATCH, _EPOCHS, _STEP_BOUNDS = 128, 256, 4, (150, 900)
_LEARNING_RATE, _WEIGHT_DECAY, _MOMENTA = 4e-3, 0.3, (0.9, 0.99)
# Each label is taken to be wrong this often, so that a patch which contradicts it stops pulling.
_ASSUMED_NOISE = 0.1


class Head:
    """One hidden layer, trained with AdamW on some `rows` of (n, d) features."""

    def __init__(
        self, features: Floats, labels: Ints, rows: Ints, class_count: int, seed: int
    ) -> None:
        rng, width = np.random.default_rng(seed), features.shape[1]
        self._weights = [
            rng.standard_normal((width, _HIDDEN), dtype=np.float32) / np.float32(2 * width**0.5),
            np.zeros(_HIDDEN, dtype=np.float32),
            rng.standard_normal((_HIDDEN, class_count), dtype=np.float32) / _HIDDEN,
            np.zeros(class_count, dtype=np.float32),
        ]
        means, squares = ([np.zeros_like(each) for each in self._weights] for _ in range(2))
        steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, *_STEP_BOUNDS))
        for step in range(1, steps + 1):
            batch, progress = rng.choice(rows, _BATCH), step / steps
            # At first every patch pulls, or else a rare class would be written off as noise.
            noise = _ASSUMED_NOISE * (progress > 0.3)
            gradients = self._gradients(features[batch], labels[batch], noise)
            rate = _LEARNING_RATE * min(10 * progress, 1 - progress)
            first, second = (1 - momentum**step for momentum in _MOMENTA)
            for weight, gradient, mean, square in zip(
                self._weights, gradients, means, squares, strict=True
            ):
                mean += (1 - _MOMENTA[0]) * (gradient - mean)
                square += (1 - _MOMENTA[1]) * (gradient * gradient - square)
                weight *= 1 - rate * _WEIGHT_DECAY
                weight -= rate * second**0.5 / first * mean / (np.sqrt(square) + 1e-8)

    def __call__(self, features: Floats) -> Floats:
        """Return (n, classes) logits."""
        return np.asarray(self._hidden(features) @ self._weights[2] + self._weights[3])

    def _hidden(self, features: Floats) -> Floats:
        return np.asarray(np.maximum(features @ self._weights[0] + self._weights[1], 0))

    def _gradients(self, features: Floats, labels: Ints, noise: float) -> list[Floats]:
        hidden, own = self._hidden(features), (np.arange(len(labels)), labels)
        slopes = softmax(hidden @ self._weights[2] + self._weights[3])
        right = (1 - noise) * slopes[own] + 1e-30
        slopes[own] -= 1
        slopes *= (right / (right + noise / slopes.shape[1]))[:, None] / len(labels)
        slopes[np.abs(slopes) < 1e-12] = 0  # denormal numbers are very slow
        inner = slopes @ self._weights[2].T * (hidden > 0)
        return [features.T @ inner, inner.sum(axis=0), hidden.T @ slopes, slopes.sum(axis=0)]
