"""The classifier that the methods train. Each is written once against this, for either probe."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats, Ints
from labelclean.runtime.observer import Observer
from labelclean.settings import Device

Weights = dict[str, NDArray[Any]]


class Learner(Protocol):
    """One training run. Rows are those of the task that the probe was made for."""

    def train_epoch(self, rows: Ints) -> Floats:
        """Train once over these rows, and return the logits that each had in its own step."""

    def evaluate(self, rows: Ints) -> tuple[Floats, Floats]:
        """Return logits, and the penultimate features, without training."""

    def weights(self) -> Weights:
        """Return the trained parameters."""


class Probe(Protocol):
    """A kind of classifier, bound to the samples."""

    sharpening: float  # what its logits are multiplied by, for out-of-fold probabilities

    def start(self, labels: Ints, class_count: int, seed: int) -> AbstractContextManager[Learner]:
        """Begin a run from fresh weights."""

    def untrained_features(self) -> Floats:
        """Return every row's features before any training."""


@dataclass(frozen=True)
class Trainer:
    """A probe and its schedule."""

    probe: Probe
    epochs: int
    seed: int
    observer: Observer
    device: Device = "cpu"  # for the search for neighbours
    screenings: dict[bytes, Floats] = field(default_factory=dict)  # by labels; filters share them

    @contextmanager
    def start(self, labels: Ints, class_count: int, purpose: str) -> Iterator[Learner]:
        """Begin a run, whose randomness depends on the seed and on what the run is for."""
        seed = zlib.crc32(f"{self.seed} {purpose}".encode())
        with self.probe.start(labels, class_count, seed) as learner:
            yield learner


def batches(count: int, size: int, rng: np.random.Generator) -> list[Ints]:
    """Shuffle positions into batches of near-equal size: batch norm cannot train on one sample."""
    return list(np.array_split(rng.permutation(count), max(1, min(-(-count // size), count // 2))))
