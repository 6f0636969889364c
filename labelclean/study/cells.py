"""The runs that a study is made of: plant noise, filter, retrain, measure."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from labelclean import __version__
from labelclean.api.inject import plant
from labelclean.arrays import Ints, Mask
from labelclean.cleaning.evidence import Gathered
from labelclean.cleaning.trainers import TrainerFactory, accuracy
from labelclean.dataset.table import Dataset
from labelclean.methods import METHODS
from labelclean.methods.indexing import IndexedLabels, index_labels
from labelclean.methods.judging import judge
from labelclean.metrics import evaluate
from labelclean.probe.contract import Trainer
from labelclean.runtime.cache import Cache
from labelclean.settings import MethodName, MethodOptions, NoiseType
from labelclean.streaming import steps

Figures = dict[str, Any]


@dataclass(frozen=True)
class Noise:
    """A way of planting noise, apart from its rate."""

    type: NoiseType
    sparsity: float = 0

    def __str__(self) -> str:
        return f"asym {self.sparsity:g}" if self.type == "asym" else self.type


@dataclass(frozen=True)
class SplitDataset:
    """A dataset, already split, with the evidence that all its cells share."""

    dataset: Dataset
    gathered: Gathered
    embedded: Gathered  # the same, unless the probe is fine-tuned
    seed: int

    @cached_property
    def identity(self) -> str:
        """Changes whenever the samples do, so that a resumed study never mixes two datasets."""
        evidence, dataset = self.gathered.evidence, self.dataset
        digest = hashlib.sha256(
            json.dumps([dataset.truth.tolist(), self.gathered.settings]).encode()
        )
        for part in (dataset.labels, dataset.splits, dataset.groups):
            digest.update(part.astype("<i8").tobytes())
        if evidence.sizes is not None:
            digest.update(evidence.sizes.tobytes())
        if evidence.digests is not None:
            digest.update(b"".join(evidence.digests))
        elif evidence.features is not None:
            for rows in steps(len(evidence.features)):
                digest.update(evidence.features[rows].tobytes())
        return digest.hexdigest()


class Cell:
    """One noisy version of a dataset. Nothing is computed until a figure is missing."""

    def __init__(
        self,
        data: SplitDataset,
        noise: Noise,
        rate: float,
        imbalance: float,
        trainers: TrainerFactory,
    ) -> None:
        self._data, self._trainers = data, trainers
        self._noise, self._rate, self._imbalance = noise, rate, imbalance

    def figures(
        self, methods: Sequence[MethodName], parameters: MethodOptions, finished: Cache
    ) -> Iterator[tuple[MethodName, Figures]]:
        """Yield each method's figures, from an earlier run of the study where there is one."""
        data = self._data
        clean = [
            __version__,
            data.identity,
            data.seed,
            self._imbalance,
            self._trainers.settings,
        ]
        noisy = [*clean, str(self._noise), self._rate]

        def cached(inputs: object, compute: Callable[[], Figures]) -> Figures:
            key = hashlib.sha256(json.dumps(inputs).encode()).digest()
            for _, value in finished.fetch([key]):
                return dict(json.loads(value))
            figures = compute()
            finished.store([(key, json.dumps(figures).encode())])
            self._trainers.discard_checkpoints()
            return figures

        references = cached(clean, self._clean) | cached(noisy, self._unfiltered)
        for method in methods:
            inputs = [*noisy, method, asdict(parameters)]
            yield (
                method,
                cached(inputs, partial(self._filtered, method, parameters)) | references,
            )

    @cached_property
    def _planted(self) -> tuple[Dataset, Ints, Figures]:
        data, noise = self._data, self._noise
        embeddings = data.embedded.evidence.features
        return plant(
            data.dataset,
            noise.type,
            self._rate,
            noise.sparsity,
            self._imbalance,
            data.seed,
            embeddings,
        )

    @cached_property
    def _stage(self) -> tuple[IndexedLabels, Trainer]:
        noisy, rows, _ = self._planted
        gathered = self._data.gathered.select(rows, noisy)
        indexed = index_labels(gathered.evidence, with_small_classes=True)
        return indexed, self._trainers.trainer(gathered, indexed, self._data.seed)

    def _clean(self) -> Figures:
        clean = Cell(self._data, Noise("uniform"), 0, self._imbalance, self._trainers)
        return {"accuracy_clean": clean._retrained(None)}

    def _unfiltered(self) -> Figures:
        identifiable = not self._planted[2]["unidentifiable_classes"]
        return {"accuracy_unfiltered": self._retrained(None), "identifiable": identifiable}

    def _filtered(self, name: MethodName, parameters: MethodOptions) -> Figures:
        noisy, rows, _ = self._planted
        method, (indexed, trainer) = METHODS[name], self._stage
        if not method.sees_small_classes:  # the default method, which works on embeddings
            indexed = index_labels(
                self._data.embedded.select(rows, noisy).evidence, with_small_classes=False
            )
        records = method.record(indexed.task, trainer, parameters)
        judgement = judge(method, indexed, records, parameters, trainer.observer)
        counted = noisy.training & (noisy.labels >= 0)
        wrong = (noisy.truth != noisy.annotations["label"]).to_numpy()
        evaluation = evaluate(judgement.flagged[counted], wrong[counted])
        return asdict(evaluation) | {"accuracy": self._retrained(judgement.flagged)}

    def _retrained(self, dropped: Mask | None) -> float | None:
        """Train from the same start on what is kept, and return the test accuracy."""
        indexed, trainer = self._stage
        task = indexed.task
        rows = np.arange(task.train_count)
        rows = rows if dropped is None else rows[~dropped[indexed.samples[rows]]]
        others = np.arange(task.train_count, len(task.labels))
        if not len(rows) or not len(others):
            return None
        logits = np.zeros((len(task.labels), task.class_count), dtype=np.float32)
        with (
            trainer.observer.progress("Retraining", trainer.epochs) as advance,
            trainer.start(task.labels, task.class_count, "model") as learner,
        ):
            for _ in range(trainer.epochs):
                learner.train_epoch(rows)
                advance(1)
            logits[others] = learner.evaluate(others)[0]
        return accuracy(self._planted[0], indexed, logits, "test")
