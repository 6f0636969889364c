"""The training accuracy curve, and the step at which early learning ends on it."""

from typing import Literal, NamedTuple

import numpy as np

from labelclean.arrays import Floats
from labelclean.detector.training.decay import early_learning_end
from labelclean.settings import LossOptions

# DLD's constants are for 36 epochs. A shorter run is measured, and decays, in 36 periods.
PUBLISHED_EPOCHS = 36


class Endpoint(NamedTuple):
    step: int  # the first that is decayed
    source: Literal["curve", "half", "given"]


class AccuracyCurve:
    """Records each step's classification accuracy."""

    def __init__(self, steps_per_epoch: int, epochs: int, options: LossOptions) -> None:
        self._steps, self._options = steps_per_epoch * epochs, options
        self._periods = min(self._steps, max(PUBLISHED_EPOCHS, epochs))
        self._ends = -(-np.arange(1, self._periods + 1) * self._steps // self._periods)
        self.steps_per_epoch = steps_per_epoch
        self.counts: list[tuple[float, float]] = []  # each step's regions: those right, and all
        self.endpoint = (
            None if options.el is None else Endpoint(round(options.el * steps_per_epoch), "given")
        )

    def record(self, right: float, regions: float) -> None:
        self.counts.append((right, regions))
        if self.endpoint is not None or len(self.counts) not in self._ends:
            return
        accuracies = self.points()[1].tolist()
        if early_learning_end(accuracies, degree=self._options.el_degree) is not None:
            self.endpoint = Endpoint(len(self.counts), "curve")
        elif 2 * len(accuracies) >= self._periods:
            self.endpoint = Endpoint(len(self.counts), "half")

    def points(self) -> tuple[Floats, Floats]:
        """Return when each finished period ended, in epochs, and its accuracy."""
        ends = self._ends[self._ends <= len(self.counts)]
        totals = np.cumsum(np.reshape(self.counts, (-1, 2)), axis=0)[ends - 1]
        right, regions = np.diff(totals, axis=0, prepend=0).T
        return ends / self.steps_per_epoch, right / np.maximum(regions, 1)

    @property
    def periods_past(self) -> int | None:
        """How far the next step's loss is decayed, or None if it is not."""
        if not self._options.dld or self.endpoint is None:
            return None
        return (len(self.counts) - self.endpoint.step) * self._periods // self._steps + 1

    @property
    def has_decayed(self) -> bool:
        return self._options.dld and bool(self.endpoint and self.endpoint.step < len(self.counts))

    @property
    def endpoint_epoch(self) -> float | None:
        return self.endpoint and round(self.endpoint.step / self.steps_per_epoch, 3)

    def describe_endpoint(self) -> str:
        """Say when decay starts, and why then."""
        when = f"after epoch {self.endpoint_epoch:.3g}"
        if self.endpoint and self.endpoint.source == "half":
            return f"Accuracy has not flattened by half of the run, so decay starts there, {when}."
        return f"Accuracy has flattened, so early learning ends and decay starts {when}."
