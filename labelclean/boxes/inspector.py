"""Training the second stage, and running it over the crops of any boxes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import outlines, shapes
from labelclean.boxes.projection import Projection
from labelclean.boxes.recogniser import LOOK_WIDTH, Recogniser, looks, pooled
from labelclean.boxes.sample import FINE_FOLDS, FOLDS, Sample
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.shapes import Placed, Rows, framed
from labelclean.boxes.tokens import Codes, TokenSource
from labelclean.boxes.training import fingerprint
from labelclean.runtime.observer import Observer

_PROJECTED_CROPS, _CROPS_AT_ONCE = 1200, 256


class Readings(NamedTuple):
    """What the crops of some boxes show. All are zero where a file could not be read."""

    boxes: Floats  # the object's own box
    fit: Floats
    presence: Floats
    likeness: Floats  # to the classes together, from 0 to about 1
    best_likeness: Floats  # to one class
    labels: Ints
    looks: Floats  # (n, LOOK_WIDTH), of length one

    @staticmethod
    def blank(boxes: Floats) -> Readings:
        count = len(boxes)
        rest = np.zeros(count, dtype=int), np.zeros((count, LOOK_WIDTH), dtype=np.float16)
        return Readings._make([boxes.copy(), *np.zeros((4, count)), *rest])

    def put(self, rows: Rows, readings: Readings) -> None:
        for own, values in zip(self, readings, strict=True):
            own[rows] = values

    def followed_by(self, others: Readings) -> Readings:
        return Readings._make(map(np.concatenate, zip(self, others, strict=True)))

    def take(self, rows: Rows) -> Readings:
        return Readings._make(own[rows] for own in self)


class Teaching(NamedTuple):
    """Boxes whose crops are learnt from."""

    placed: Placed
    objects: Floats  # the box of the object in each crop
    is_present: Mask
    labels: Ints  # -1 where there is no object
    outline_weights: Floats
    class_weights: Floats


class Inspector:
    """Reads each crop with models that never learnt from its scene."""

    def __init__(
        self,
        scenes: Scenes,
        sample: Sample,
        teaching: Teaching,
        source: TokenSource,
        observer: Observer,
    ) -> None:
        self._scenes, self._sample, self._source, self._observer = scenes, sample, source, observer
        self._px = float(np.median(shapes.sizes(scenes.boxes[sample.boxes])))
        boxes, homes = framed(teaching.placed.boxes, scenes.oriented), teaching.placed.scenes
        batches = list(self._crops(boxes, homes, "Learning outlines"))
        step = 1 + len(boxes) // _PROJECTED_CROPS
        self._project = Projection([codes[::step] for _, codes in batches], outlines.WIDTH)
        rows = np.concatenate([rows for rows, _ in batches])
        inputs = torch.cat([self._inputs(batches.pop(0)[1]) for _ in range(len(batches))])
        boxes, homes, labels = boxes[rows], homes[rows], teaching.labels[rows]

        lessons = outlines.lessons_of(
            inputs, boxes, teaching.objects[rows], teaching.is_present[rows], self._px
        )
        weights, self._networks = teaching.outline_weights[rows], []
        data = fingerprint(*(each.numpy() for each in lessons))
        with source.cache("networks") as cache:
            for fold in range(FOLDS):
                own = np.flatnonzero((sample.folds[homes] != fold) & (weights > 0))
                network = outlines.train(
                    lessons, own, weights[own], scenes.seed + fold, data, cache
                )
                self._networks.append(network)
        weights = teaching.class_weights[rows]
        used, points = weights > 0, torch.cat(list(map(pooled, inputs.split(_CROPS_AT_ONCE))))
        self._recognise = Recogniser(
            points[used],
            labels[used],
            weights[used],
            sample.fine_folds[homes[used]],
            (FINE_FOLDS, scenes.class_count),
        )
        self.taught = Readings.blank(teaching.placed.boxes)
        self.taught.put(rows, self._read(inputs, boxes, homes))

    def __call__(self, placed: Placed) -> Readings:
        boxes, readings = framed(placed.boxes, self._scenes.oriented), Readings.blank(placed.boxes)
        for rows, codes in self._crops(boxes, placed.scenes, "Inspecting boxes"):
            readings.put(rows, self._read(self._inputs(codes), boxes[rows], placed.scenes[rows]))
        return readings

    def _inputs(self, codes: Codes) -> Tensor:
        return outlines.with_cues(self._project(codes))

    def _crops(self, boxes: Floats, homes: Ints, description: str) -> Iterator[tuple[Ints, Codes]]:
        """Yield batches of rows, and their crops' tokens."""
        order = np.argsort(homes, kind="stable")
        edges = np.flatnonzero(np.diff(homes[order], prepend=-1))
        jobs = [
            rows[start : start + 4 * _CROPS_AT_ONCE]
            for rows in np.split(order, edges)
            for start in range(0, len(rows), 4 * _CROPS_AT_ONCE)
        ]
        files = (self._scenes.files[homes[rows[0]]] for rows in jobs)
        found = self._source.crops(files, (boxes[rows] for rows in jobs))
        waiting: list[tuple[Ints, Codes]] = []
        with self._observer.progress(description, len(boxes)) as advance:
            for rows, codes in zip(jobs, found, strict=True):
                advance(len(rows))
                waiting += [] if codes is None else [(rows, codes)]
                if waiting and (
                    rows is jobs[-1] or sum(len(r) for r, _ in waiting) >= _CROPS_AT_ONCE
                ):
                    ready, tokens = zip(*waiting, strict=True)
                    yield np.concatenate(ready), np.concatenate(tokens)
                    waiting = []

    def _read(self, inputs: Tensor, boxes: Floats, homes: Ints) -> Readings:
        scenes, readings = self._scenes, Readings.blank(boxes)
        folds = self._sample.fine_folds[homes]
        for fold in np.unique(folds).tolist():
            own = np.flatnonzero(folds == fold)
            for rows in np.array_split(own, 1 + len(own) // _CROPS_AT_ONCE):
                network, crops = self._networks[fold % FOLDS], inputs[rows]
                found = outlines.outline(network, crops, boxes[rows], self._px, scenes.oriented)
                scores = self._recognise(pooled(crops), fold)
                named = scores.sum(axis=1), scores.max(axis=1), scores.argmax(axis=1)
                better = scenes.tidied(found.boxes, homes[rows])
                readings.put(
                    rows, Readings(better, found.fit, found.presence, *named, looks(crops))
                )
        return readings
