"""The training accuracy curve, and the step at which early learning ends on it."""

from typing import Literal, NamedTuple

import numpy as np

from labelclean.arrays import Floats
from labelclean.detector.recipes import Schedule
from labelclean.detector.training.decay import top_weight
from labelclean.detector.training.endpoint import is_flat
from labelclean.settings import LossOptions
from labelclean.wording import counted

# DLD's constants are for 36 epochs. A shorter run is measured, and decays, in 36 periods.
PUBLISHED_EPOCHS = 36
# In the paper, early learning alone takes 12 epochs. A run that is not twice as long has little
# memorising left to prevent.
_FEWEST_EPOCHS = 24
# Of the largest losses over a run's learning, above which DLD does little. The paper's is 0.77.
_HIGHEST_MEAN_WEIGHT = 0.9


class Endpoint(NamedTuple):
    step: int  # the first that is decayed
    source: Literal["curve", "half", "given"]


class AccuracyCurve:
    """Records each step's classification accuracy."""

    def __init__(self, steps_per_epoch: int, schedule: Schedule, options: LossOptions) -> None:
        self._steps, self._options = steps_per_epoch * schedule.epochs, options
        self._periods = min(self._steps, max(PUBLISHED_EPOCHS, schedule.epochs))
        self._ends = -(-np.arange(1, self._periods + 1) * self._steps // self._periods)
        lengths = np.diff(self._ends, prepend=0)
        middles = (self._ends - (lengths + 1) // 2).tolist()
        # Each period's part of the run's learning, which is the sum of its learning rates.
        self._learning = lengths * np.array([schedule.rate_at(n, self._steps) for n in middles])
        missed = np.abs(self._learning.cumsum() / self._learning.sum() - 0.5)
        self._halfway = int(self._ends[missed.argmin()])
        self.steps_per_epoch = steps_per_epoch
        self.counts: list[tuple[float, float]] = []  # each step's regions: those right, and all
        self.endpoint = (
            None if options.el is None else Endpoint(round(options.el * steps_per_epoch), "given")
        )

    def record(self, right: float, regions: float) -> None:
        self.counts.append((right, regions))
        if self.endpoint is not None or len(self.counts) not in self._ends:
            return
        if is_flat(self.points()[1], self._options.el_degree):
            self.endpoint = Endpoint(len(self.counts), "curve")
        elif len(self.counts) >= self._halfway:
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
        return self._periods_between(self.endpoint.step, len(self.counts))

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
            return f"Accuracy still rises with half of the learning done, so decay starts {when}."
        return f"Accuracy has flattened, so early learning ends and decay starts {when}."

    def why_decay_cannot_act(self) -> str | None:
        """Say, before training, why DLD would change little, and which setting would do."""
        if not self._options.dld:
            return None
        epochs, start = self._steps // self.steps_per_epoch, self._options.el
        if start is None and epochs < _FEWEST_EPOCHS:
            return (
                f"A run of {counted(epochs, 'epoch')} is too short for --dld to help: it ends "
                f"before many wrong labels are memorised. Pass --epochs {PUBLISHED_EPOCHS}."
            )
        if start is None or (weight := self._mean_weight(start)) <= _HIGHEST_MEAN_WEIGHT:
            return None
        return (
            f"--el {start:g} leaves too little of {counted(epochs, 'epoch')} for --dld to act: the "
            f"largest losses keep {weight:.0%} of their weight. Pass "
            f"--el {self._halfway / self.steps_per_epoch:.3g} or less, or raise --epochs."
        )

    def _mean_weight(self, start: float) -> float:
        step = round(start * self.steps_per_epoch)
        weights = [top_weight(self._periods_between(step, end - 1)) for end in self._ends.tolist()]
        return float(np.average(weights, weights=self._learning))

    def _periods_between(self, start: int, step: int) -> int:
        return (step - start) * self._periods // self._steps + 1
