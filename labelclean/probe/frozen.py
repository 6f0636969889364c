"""The frozen probe: one hidden layer on fixed features.

It is so small that NumPy trains it in less time than torch takes to import.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np

from labelclean.arrays import Floats, Ints, softmax
from labelclean.probe.contract import Learner, Weights, batches
from labelclean.streaming import Rows, mapped

EPOCHS, LEARNING_RATE = 20, 1.5e-3

_INPUT_WIDTH, _HIDDEN_WIDTH = 256, 256
_SAMPLES_PER_INPUT, _NARROWEST_INPUT = 8, 32
_INPUT_LENGTH = 4.0
_DROPOUT = 0.3
_WEIGHT_DECAY = 2.0
_BALANCE = 0.75
_STEPS_PER_EPOCH, _BATCH_BOUNDS = 32, (16, 512)
_ADAM_MOMENTUM, _ADAM_MEMORY = 0.9, 0.999
_ROWS_FOR_PROJECTION = 10_000


class FrozenProbe:
    """Trains heads on the leading principal components of centred features."""

    # A regularised head is far less confident than a deep network, for which Confident Learning's
    # thresholds were designed.
    sharpening = 2.5

    def __init__(self, features: Rows, train_count: int, learning_rate: float) -> None:
        self._features, self._train_count = features, train_count
        self._learning_rate = learning_rate

    @cached_property
    def _projection(self) -> Floats:
        sample = self._features[: min(self._train_count, _ROWS_FOR_PROJECTION)]
        basis = np.eye(sample.shape[1], dtype=np.float32)
        # With nearly as many inputs as samples, the head would memorise wrong labels.
        width = int(
            np.clip(self._train_count // _SAMPLES_PER_INPUT, _NARROWEST_INPUT, _INPUT_WIDTH)
        )
        if sample.shape[1] > width:  # randomised subspace iteration
            rng = np.random.default_rng(0)
            basis = rng.standard_normal((sample.shape[1], width), dtype=np.float32)
            for _ in range(2):
                basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
        length = np.sqrt(np.square(sample @ basis).sum(axis=1).mean())
        return np.asarray(basis * np.float32(_INPUT_LENGTH / max(length, 1e-30)))

    @cached_property
    def _inputs(self) -> Floats:
        return mapped(lambda part: part @ self._projection, self._features)

    def untrained_features(self) -> Floats:
        return self._inputs

    def start(self, labels: Ints, class_count: int, seed: int) -> AbstractContextManager[Learner]:
        head = _Head(self._inputs, self._projection, labels, class_count, self._learning_rate, seed)
        return nullcontext(head)


class _Head:
    def __init__(
        self,
        inputs: Floats,
        projection: Floats,
        labels: Ints,
        class_count: int,
        learning_rate: float,
        seed: int,
    ) -> None:
        self._inputs, self._projection, self._labels = inputs, projection, labels
        self._learning_rate, self._rng = learning_rate, np.random.default_rng(seed)
        self._shapes = {
            "hidden.weight": (inputs.shape[1], _HIDDEN_WIDTH),
            "hidden.bias": (_HIDDEN_WIDTH,),
            "output.weight": (_HIDDEN_WIDTH, class_count),
            "output.bias": (class_count,),
        }
        # One flat array each, so that a step of Adam is a few operations in all.
        size = sum(int(np.prod(shape)) for shape in self._shapes.values())
        self._flat, self._gradient, self._mean, self._square = np.zeros((4, size), dtype=np.float32)
        self._layers, self._slopes = self._views(self._flat), self._views(self._gradient)
        self._layers[0][:] = self._rng.normal(0, 0.25 / _INPUT_LENGTH, self._layers[0].shape)
        self._layers[2][:] = self._rng.normal(0, 0.01, self._layers[2].shape)
        self._steps = 0

    def _views(self, flat: Floats) -> list[Floats]:
        shapes = list(self._shapes.values())
        parts = np.split(flat, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def train_epoch(self, rows: Ints) -> Floats:
        labels = self._labels[rows]
        sizes = np.bincount(labels)[labels]
        # Rare classes count for more, or being rare would look like being wrong.
        weights = np.maximum(min(np.median(sizes), len(rows) / 10) / sizes, 1) ** _BALANCE
        weights = (weights / weights.mean()).astype(np.float32)
        logits = np.empty((len(rows), len(self._layers[3])), dtype=np.float32)
        size = int(np.clip(len(rows) // _STEPS_PER_EPOCH, *_BATCH_BOUNDS))
        for batch in batches(len(rows), size, self._rng):
            logits[batch] = self._differentiate(
                self._inputs[rows[batch]], labels[batch], weights[batch]
            )
            self._step()
        return logits

    def _differentiate(self, inputs: Floats, labels: Ints, weights: Floats) -> Floats:
        """Set the gradient of the weighted cross-entropy, and return the logits."""
        hidden_weight, hidden_bias, output_weight, output_bias = self._layers
        hidden = inputs @ hidden_weight + hidden_bias
        alive = (hidden > 0) & (self._rng.random(hidden.shape, dtype=np.float32) >= _DROPOUT)
        gate = alive * np.float32(1 / (1 - _DROPOUT))
        hidden *= gate
        logits: Floats = hidden @ output_weight + output_bias
        error = softmax(logits)
        error[np.arange(len(labels)), labels] -= 1
        error *= weights[:, None] / len(labels)
        hidden_error = error @ output_weight.T * gate
        np.matmul(inputs.T, hidden_error, out=self._slopes[0])
        hidden_error.sum(axis=0, out=self._slopes[1])
        np.matmul(hidden.T, error, out=self._slopes[2])
        error.sum(axis=0, out=self._slopes[3])
        return logits

    def _step(self) -> None:
        """AdamW."""
        self._steps += 1
        self._mean += (1 - _ADAM_MOMENTUM) * (self._gradient - self._mean)
        self._square += (1 - _ADAM_MEMORY) * (np.square(self._gradient) - self._square)
        unbias = (1 - _ADAM_MEMORY**self._steps) ** 0.5 / (1 - _ADAM_MOMENTUM**self._steps)
        self._flat *= 1 - self._learning_rate * _WEIGHT_DECAY
        self._flat -= self._learning_rate * unbias * self._mean / (np.sqrt(self._square) + 1e-8)

    def evaluate(self, rows: Ints) -> tuple[Floats, Floats]:
        hidden_weight, hidden_bias, output_weight, output_bias = self._layers
        hidden = np.maximum(self._inputs[rows] @ hidden_weight + hidden_bias, 0)
        return hidden @ output_weight + output_bias, hidden

    def weights(self) -> Weights:
        return {
            "projection": self._projection,
            **dict(zip(self._shapes, self._layers, strict=True)),
        }
