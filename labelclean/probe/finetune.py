"""The fine-tuned probe: the whole network is trained, as in the published protocol."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from labelclean.arrays import Floats, Ints, Pixels
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.contract import Learner, Weights, batches
from labelclean.probe.convolution import multiply_small_maps
from labelclean.probe.journal import Journal
from labelclean.probe.networks import Normaliser, timm_model
from labelclean.runtime.device import choose_device, choose_dtype, fitting_memory, reuse_memory
from labelclean.runtime.observer import Observer
from labelclean.runtime.optimising import Optimiser, ParameterGroup, mixed_precision, seeded
from labelclean.settings import EmbedOptions


@dataclass(frozen=True)
class FinetuneSettings:
    """All that decides what a training run does, apart from its labels and seed."""

    backbone: Backbone
    learning_rate: float
    batch_size: int
    images: str  # identifies the rows' pixels


class FinetunedProbe:
    """Trains copies of a pretrained network. Every epoch is kept in `checkpoints`."""

    sharpening = 1.0

    def __init__(
        self,
        pixels: Pixels,
        samples: Ints,
        recipe: FinetuneSettings,
        options: EmbedOptions,
        checkpoints: Path,
        observer: Observer,
    ) -> None:
        self._pixels, self._samples, self._checkpoints = pixels, samples, checkpoints
        self.recipe = recipe
        self.device = choose_device(options.device, observer)
        self.dtype = choose_dtype(options.precision, self.device)
        self.pretrained = timm_model(recipe.backbone, observer)
        config = self.pretrained.pretrained_cfg
        self._normalise = Normaliser(config["mean"], config["std"], self.device)
        self._untrained: Floats | None = None
        reuse_memory()

    def inputs(self, rows: Ints) -> Tensor:
        """Return a batch, which is already in channels-last order."""
        pixels = np.array(self._pixels[self._samples[rows]])
        return self._normalise(torch.as_tensor(pixels, device=self.device))

    def untrained_features(self) -> Floats:
        if self._untrained is None:
            rows = np.arange(len(self._samples))
            with self.start(np.zeros_like(rows), 1, seed=0) as learner:
                self._untrained = learner.evaluate(rows)[1]
        return self._untrained

    @contextmanager
    def start(self, labels: Ints, class_count: int, seed: int) -> Iterator[Learner]:
        backbone = self.recipe.backbone
        identity = (backbone.name, backbone.weights_sha256, backbone.side_px, self.recipe.images)
        run = (self.recipe.learning_rate, self.recipe.batch_size, class_count, seed)
        journal = Journal(
            self._checkpoints,
            repr((identity, run)).encode() + labels.astype("<i8").tobytes(),
            lambda: _Network(self, labels, class_count, seed),
        )
        with fitting_memory():
            yield journal
        journal.finish()


class _Network:
    def __init__(self, probe: FinetunedProbe, labels: Ints, class_count: int, seed: int) -> None:
        self._probe, self._seed, self._epoch = probe, seed, 0
        self._labels = torch.tensor(labels, dtype=torch.int64, device=probe.device)
        with self._seeded():
            self._model: Any = copy.deepcopy(probe.pretrained)
            self._model.reset_classifier(class_count)
        self._model.to(probe.device, memory_format=torch.channels_last)
        if probe.device.type == "cpu":
            multiply_small_maps(self._model)
        weights = ParameterGroup(list(self._model.parameters()), probe.recipe.learning_rate)
        self._optimiser = Optimiser([weights], probe.dtype)
        self._class_count = class_count

    def _seeded(self) -> AbstractContextManager[None]:
        """Randomness depends on the epoch alone, so that a resumed run is the same run."""
        return seeded(self._seed + self._epoch, self._probe.device)

    def _autocast(self) -> torch.autocast:
        return mixed_precision(self._probe.device, self._probe.dtype)

    def train_epoch(self, rows: Ints) -> Floats:
        self._epoch += 1
        self._model.train()
        rng = np.random.default_rng([self._seed, self._epoch])
        order, seen = batches(len(rows), self._probe.recipe.batch_size, rng), []
        with self._seeded():
            for batch in order:
                with self._autocast():
                    logits = self._model(self._probe.inputs(rows[batch])).float()
                loss = nn.functional.cross_entropy(logits, self._labels[rows[batch]])
                self._optimiser.backward(loss)
                self._optimiser.step()
                seen.append(logits.detach())  # read at the end, so that a GPU never waits
        in_order: Floats = torch.cat(seen).cpu().numpy()[np.argsort(np.concatenate(order))]
        if not np.isfinite(in_order).all():
            raise InputError("Training diverged. Lower --learning-rate, or try --precision fp32.")
        return in_order

    def evaluate(self, rows: Ints) -> tuple[Floats, Floats]:
        if not len(rows):
            return np.zeros((0, self._class_count), np.float32), np.zeros((0, 0), np.float32)
        self._model.eval()
        logits, features = [], []
        with torch.no_grad(), self._autocast():
            for batch in np.array_split(rows, -(-len(rows) // self._probe.recipe.batch_size)):
                maps = self._model.forward_features(self._probe.inputs(batch))
                features.append(self._model.forward_head(maps, pre_logits=True).float())
                logits.append(self._model.forward_head(maps).float())
        return torch.cat(logits).cpu().numpy(), torch.cat(features).cpu().numpy()

    def weights(self) -> Weights:
        return _arrays(self._model.state_dict())

    def state(self) -> Weights:
        """Return everything that the next epoch depends on."""
        epoch = {"run/epoch": np.array([self._epoch])}
        return self.weights() | _arrays(self._optimiser.state()) | epoch

    def restore(self, state: Weights) -> None:
        """Load what `state` returned."""
        self._epoch = int(state["run/epoch"].item())
        tensors = {name: torch.tensor(values) for name, values in state.items()}
        self._model.load_state_dict({name: t for name, t in tensors.items() if "/" not in name})
        self._optimiser.restore(tensors)


def _arrays(tensors: dict[str, Tensor]) -> Weights:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
