"""Averages of a detector's weights: over recent steps (EMA), and over the last epochs (SWA)."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from torch import Tensor, nn
from torch.optim import swa_utils

from labelclean.detector.model import Detector
from labelclean.detector.recipes import Schedule

_EMA_DECAY, _EMA_WARM_UP = 0.9998, 10


class WeightAverages:
    """Averages weights without affecting training. With both averages, SWA is taken of the EMA."""

    def __init__(self, detector: Detector, schedule: Schedule) -> None:
        self._detector, self._first_swa_epoch = detector, schedule.epochs - schedule.swa
        self._kept = nn.ModuleDict()
        if schedule.ema:
            self._kept["ema"] = swa_utils.AveragedModel(
                detector, multi_avg_fn=_ema_with_warm_up, use_buffers=True
            )
        if schedule.swa:
            self._kept["swa"] = swa_utils.AveragedModel(detector)

    @property
    def result(self) -> Detector:
        """The detector that is validated and saved."""
        return self._begun("swa") or self._begun("ema") or self._detector

    def after_step(self) -> None:
        if "ema" in self._kept:
            self._average("ema").update_parameters(self._detector)

    def after_epoch(self, epoch: int) -> None:
        """Add an epoch, counted from 0. By the last ones, BatchNorm's statistics are fixed."""
        if "swa" not in self._kept:
            return
        average = self._average("swa")
        if epoch <= self._first_swa_epoch:  # a resumed run may have been made longer
            average.n_averaged.zero_()
        if epoch >= self._first_swa_epoch:
            average.update_parameters(self._begun("ema") or self._detector)

    def buffers(self) -> Iterable[Tensor]:
        return (tensor for name in self._kept for tensor in self._average(name).module.buffers())

    def state(self) -> dict[str, Tensor]:
        return self._kept.state_dict(prefix="average/")

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Load what `state` returned. Other keys are ignored."""
        self._kept.load_state_dict(
            {name: state[f"average/{name}"] for name in self._kept.state_dict()}
        )

    def _average(self, name: str) -> swa_utils.AveragedModel:
        return cast(swa_utils.AveragedModel, self._kept[name])

    def _begun(self, name: str) -> Detector | None:
        has_begun = name in self._kept and self._average(name).n_averaged > 0
        return cast(Detector, self._average(name).module) if has_begun else None


def _ema_with_warm_up(averaged: Any, current: Any, count: Tensor | int) -> None:
    """An EMA that at first spans the last tenth of the steps, so it suits runs of any length."""
    decay = min(_EMA_DECAY, (1 + int(count)) / (_EMA_WARM_UP + int(count)))
    # Tensors come grouped by type. Integers are counts and indices, which rounding would corrupt.
    decay *= averaged[0].is_floating_point()
    swa_utils.get_ema_multi_avg_fn(decay)(averaged, current, count)
