"""Faults that all boxes share, such as centres that were written as corners.

A model would learn such a fault along with the objects, so no model is used. A sound box differs
from its surroundings, and in the same way as the other boxes of its class. Each way of undoing a
fault is tried, to see whether it makes that contrast much stronger.
"""

from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, sum_by
from labelclean.boxes import shapes
from labelclean.boxes.projection import Projection
from labelclean.boxes.repairs import repairs_of
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.tokens import TokenSource

_FEWEST_SCENES, _MOST_SCENES, _MOST_CELLS, _BOXES_PER_SCENE, _WIDTH = 4, 48, 300_000, 10, 32
_SURROUNDINGS = 1.7
_LEAST_GAIN, _LEAST_AGREEMENT, _MOST_IOU = 2.5, 0.7, 0.6
# In standard errors. Without sound scenes to compare with, chance likenesses count twice.
_LEAST_EVIDENCE, _LEAST_EVIDENCE_ALONE = 3.0, 5.0
_NAMED_CAUSE_BONUS = 1.15


class Diagnosis(NamedTuple):
    cause: str
    agreement: float


def can_tell(scenes: Scenes, among: Ints) -> bool:
    return len(_some_of(scenes, among)) >= _FEWEST_SCENES


def _some_of(scenes: Scenes, among: Ints) -> Ints:
    """Keep a few scenes with boxes, each from another group."""
    among = among[np.isin(among, scenes.scene_of)]
    among = np.sort(among[np.unique(scenes.groups[among], return_index=True)[1]])[:_MOST_SCENES]
    fits = np.cumsum(scenes.grids[among].prod(axis=1)) <= _MOST_CELLS
    return np.asarray(among[fits | (np.arange(len(among)) < 2 * _FEWEST_SCENES)])


def diagnose(scenes: Scenes, among: Ints, sound: Ints, source: TokenSource) -> Diagnosis | None:
    """Name any fault that the boxes of some scenes share. `sound` ones show what to expect."""
    among, sound = _some_of(scenes, among), _some_of(scenes, sound)
    both = np.union1d(among, sound)
    found = source.scenes([scenes.files[scene] for scene in both], scenes.grids[both])
    codes = {scene: own for scene, own in zip(both.tolist(), found, strict=True) if own is not None}
    is_tested = np.isin(list(codes), among)
    if is_tested.sum() < _FEWEST_SCENES:
        return None
    project = Projection(list(codes.values()), _WIDTH)
    members = [scenes.members[scene] for scene in codes]
    rows = np.concatenate([own[:: 1 + len(own) // _BOXES_PER_SCENE] for own in members])
    contrast = _Contrast(scenes, rows, {scene: project(own) for scene, own in codes.items()})
    corners, moves = shapes.to_corners(scenes.boxes[rows]), np.isin(scenes.scene_of[rows], among)
    bounds = np.stack([corners.min(axis=1), corners.max(axis=1)])

    def scores_with(low: Floats, high: Floats) -> Floats:
        changed = bounds.copy()
        changed[:, moves] = low, high
        return contrast(*changed)[is_tested]

    low, high = bounds[:, moves]
    repairs = [
        repair
        for repair in repairs_of(low, high, scenes.sizes[scenes.scene_of[rows[moves]]])
        if np.median(shapes.ious(_upright(low, high), _upright(*repair[1:3]))) < _MOST_IOU
    ]
    scores = np.array([scores_with(repair.low, repair.high) for repair in repairs])
    bonus = [_NAMED_CAUSE_BONUS if repair.is_named else 1 for repair in repairs]
    best, given = int(np.argmax(scores.mean(axis=1) * bonus)), scores_with(low, high)
    gains = scores[best] - given
    agreement, error = float((gains > 0).mean()), gains.std(ddof=1) / len(gains) ** 0.5
    is_clear = gains.mean() > error * (_LEAST_EVIDENCE if len(sound) else _LEAST_EVIDENCE_ALONE)
    is_large = scores[best].mean() > _LEAST_GAIN * abs(given.mean())
    if is_clear and is_large and agreement >= _LEAST_AGREEMENT:
        return Diagnosis(repairs[best].cause, agreement)
    return None


def _upright(low: Floats, high: Floats) -> Floats:
    return np.column_stack([(low + high) / 2, (high - low).clip(min=0), np.zeros(len(low))])


class _Contrast:
    """Measures how alike the boxes of different scenes stand out from their surroundings."""

    def __init__(self, scenes: Scenes, rows: Ints, grids: dict[int, Floats]) -> None:
        sums = [np.pad(g.cumsum(0).cumsum(1), ((1, 1), (1, 1), (0, 0))) for g in grids.values()]
        self._sums = np.concatenate([each.reshape(-1, _WIDTH) for each in sums])
        homes = scenes.scene_of[rows]
        self._scenes = np.searchsorted(list(grids), homes)
        self._starts = np.cumsum([0, *(each[..., 0].size for each in sums)])[self._scenes]
        self._grids, self._cell = scenes.grids[homes], scenes.sizes[homes] / scenes.grids[homes]
        self._labels = np.unique(scenes.labels[rows], return_inverse=True)[1]
        self._pairs = np.unique(self._scenes * len(rows) + self._labels, return_inverse=True)[1]

    def __call__(self, low: Floats, high: Floats) -> Floats:
        """Return a score for each scene."""
        centre, half = (low + high) / 2 / self._cell, ((high - low) / 2 / self._cell).clip(min=0.01)
        (inner, area), (outer, whole) = (
            self._within(centre - reach, centre + reach)
            for reach in (half, np.maximum(_SURROUNDINGS * half, half + 0.5))
        )
        is_shown = (area > 2 * half.prod(axis=1, keepdims=True)) & (whole - area > 0.1)
        contrast = is_shown * (inner / (area + 1e-6) - (outer - inner) / (whole - area + 1e-6))
        totals, own = (
            sum_by(keys, contrast, int(keys.max()) + 1)[keys]
            for keys in (self._labels, self._pairs)
        )
        others = np.bincount(self._labels)[self._labels] - np.bincount(self._pairs)[self._pairs]
        agreement = (contrast * (totals - own)).sum(axis=1) / (others + 1)
        return np.bincount(self._scenes, agreement) / np.bincount(self._scenes)

    def _within(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the sums of the tokens in some rectangles, and their areas."""
        (x0, y0), (x1, y1) = (each.clip(0, self._grids).T for each in (low, high))
        sums = self._up_to(x1, y1) - self._up_to(x0, y1) - self._up_to(x1, y0) + self._up_to(x0, y0)
        return sums, ((x1 - x0) * (y1 - y0))[:, None]

    def _up_to(self, x: Floats, y: Floats) -> Floats:
        stride = self._grids[:, 0] + 2
        first, across, down = self._starts + y.astype(int) * stride + x.astype(int), x % 1, y % 1
        upper, lower = (
            self._sums[at] * (1 - across[:, None]) + self._sums[at + 1] * across[:, None]
            for at in (first, first + stride)
        )
        return np.asarray(upper * (1 - down[:, None]) + lower * down[:, None])
