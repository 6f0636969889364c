"""The one training loop, for one process or several."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from labelclean.detector.model import OUTPUT_LAYERS, Detector
from labelclean.detector.recipes import Schedule
from labelclean.detector.scenes import SceneStore
from labelclean.detector.training.averaging import WeightAverages
from labelclean.detector.training.batches import AugmentedTile, Batch, EpochSampler, load
from labelclean.detector.training.curve import AccuracyCurve
from labelclean.detector.training.decay import dld_loss
from labelclean.errors import InputError
from labelclean.runtime.device import fitting_memory, reuse_memory
from labelclean.runtime.optimising import Optimiser, ParameterGroup, mixed_precision, seeded
from labelclean.runtime.parallel import stream
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import LossOptions

# A batch is run in parts of this many tiles, as on the reference's GPUs, so memory does not grow
# with it. While each process has an even share, their number changes nothing that DLD ranks.
_TILES_AT_ONCE = 2
# With so few tiles, a network overfits BatchNorm's batch statistics and fails with the running
# ones. So they are frozen after this share of the run.
_MEASURED_SHARE = 0.5
_LARGEST_NORM, _WEIGHT_DECAY = 35, 0.05


class DetectorTrainer:
    """Trains a detector that is already on its device."""

    def __init__(
        self,
        detector: Detector,
        schedule: Schedule,
        loss: LossOptions,
        dtype: torch.dtype,
        processes: ProcessGroup,
    ) -> None:
        self.detector, self.dtype, self.processes = detector, dtype, processes
        self._schedule, self._loss = schedule, loss
        self._device = next(detector.parameters()).device
        self.optimiser = Optimiser(_groups(detector, schedule), dtype, _LARGEST_NORM)
        self.averages = WeightAverages(detector, schedule)
        self._network: nn.Module = detector
        if processes.size > 1:
            self._network = DistributedDataParallel(detector)
        reuse_memory()

    def run_epoch(
        self,
        plan: EpochSampler,
        store: SceneStore,
        curve: AccuracyCurve,
        seed: int,
        advance: Callable[[int], None],
    ) -> float:
        """Train on from where the curve ends, and return the mean loss before any decay."""
        rng = np.random.default_rng([seed, len(curve.counts)])
        draws = plan.epoch(rng)
        seeds = rng.integers(2**62, size=plan.steps).tolist()
        steps, total = plan.steps * self._schedule.epochs, 0.0
        self._network.train()
        loaded = stream(lambda step: self._load(step, store), draws, workers=2)
        for parts, step_seed in zip(loaded, seeds, strict=True):
            self.detector.backbone.train(may_measure=len(curve.counts) < _MEASURED_SHARE * steps)
            rate = self._schedule.rate_at(len(curve.counts), steps)
            loss, right, regions = self.step(parts, step_seed, curve.periods_past, rate)
            if not math.isfinite(loss):
                raise InputError(
                    "Training diverged. Lower --learning-rate, or try --precision fp32."
                )
            curve.record(right, regions)
            total += loss
            advance(1)
        self.averages.after_epoch(len(curve.counts) // plan.steps - 1)
        self._share_statistics()
        return total / plan.steps

    def step(
        self, parts: Sequence[Batch], seed: int, periods_past: int | None, rate: float
    ) -> list[float]:
        """Learn from one batch. Return its loss before decay, its right regions and all of them."""
        measures = torch.zeros(3, device=self._device)
        for number, part in enumerate(parts):
            share = len(part.pixels) / self._schedule.batch_size
            waits = isinstance(self._network, DistributedDataParallel) and part is not parts[-1]
            with (
                self._network.no_sync() if waits else nullcontext(),  # type: ignore[operator]
                seeded(seed + self.processes.rank * len(parts) + number, self._device),
                fitting_memory("Pass a smaller --tile."),
            ):
                loss, plain, right, regions = self._losses(part.to(self._device), periods_past)
                # The processes' gradients are averaged.
                self.optimiser.backward(loss * share * self.processes.size)
            measures += torch.stack([plain * share, right, regions])
        with fitting_memory("Pass a smaller --backbone."):  # the first step makes the moments
            self.optimiser.step(rate)
            self.averages.after_step()
        return self.processes.summed(measures).tolist()

    def _share_statistics(self) -> None:
        """Each process has seen other tiles. All must validate the detector that is saved."""
        if not self.detector.backbone.is_pretrained:
            for tensor in (*self.detector.buffers(), *self.averages.buffers()):
                self.processes.broadcast(tensor)

    def _losses(self, batch: Batch, periods_past: int | None) -> tuple[Tensor, ...]:
        options = self._loss
        with mixed_precision(self._device, self.dtype):
            stages, loss = self._network(*batch)
        plain = loss.detach()
        for logits, labels in stages:
            smoothing = options.label_smoothing
            loss = loss + dld_loss(
                logits,
                labels,
                periods_past,
                topk=options.topk,
                decay=options.decay,
                label_smoothing=smoothing,
            )
            plain = plain + functional.cross_entropy(
                logits.detach(), labels, label_smoothing=smoothing
            )
        right = logits.argmax(dim=1) == labels
        return loss, plain, right.sum(), plain.new_full((), len(right))

    def _load(self, draws: list[AugmentedTile], store: SceneStore) -> list[Batch]:
        count = len(draws) // self.processes.size
        own = draws[self.processes.rank * count :][:count]
        return [load(own[n : n + _TILES_AT_ONCE], store) for n in range(0, count, _TILES_AT_ONCE)]


def _groups(detector: Detector, schedule: Schedule) -> list[ParameterGroup]:
    """A pretrained backbone has a rate of its own, and biases and norms do not decay."""
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, weight in detector.named_parameters():
        is_new = not (name.startswith("backbone.") and detector.backbone.is_pretrained)
        is_matrix = weight.dim() > 1
        is_hidden = is_new and is_matrix and name.split(".")[-2] not in OUTPUT_LAYERS
        rate = schedule.learning_rate * (1 if is_new else schedule.backbone_rate)
        key = (rate, _WEIGHT_DECAY * is_matrix, is_hidden and schedule.muon)
        if weight.requires_grad:
            groups.setdefault(key, []).append(weight)
    return [ParameterGroup(weights, *key) for key, weights in groups.items()]
