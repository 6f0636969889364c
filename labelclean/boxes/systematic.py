"""Faults that all boxes share, such as centres that were written as corners.

A model would learn such a fault along with the objects, so no model is used. A sound box differs
from its surroundings, and in the same way as the other boxes of its class. Each way of undoing a
fault is tried, to see whether it makes that contrast much stronger.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, sum_by
from labelclean.boxes import shapes
from labelclean.boxes.projection import Projection
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.tokens import TokenSource

FEWEST_SCENES = 4
_MOST_SCENES, _MOST_CELLS, _BOXES_PER_SCENE, _WIDTH = 48, 300_000, 10, 32
_SURROUNDINGS = 1.7
_LEAST_GAIN, _LEAST_AGREEMENT, _LEAST_EVIDENCE, _MOST_IOU = 1.5, 0.7, 3.0, 0.6
_NAMED_CAUSE_BONUS = 1.15
_USUAL_SIDES = (224, 256, 300, 320, 384, 416, 448, 480, 512, 600, 608, 640, 800, 1000, 1024, 1280)


class Diagnosis(NamedTuple):
    cause: str
    agreement: float


class _Repair(NamedTuple):
    cause: str
    low: Floats
    high: Floats
    is_named: bool = True  # and not merely the best of many numbers


def can_tell(scenes: Scenes, among: Ints) -> bool:
    return len(_unrelated(scenes, among)) >= FEWEST_SCENES


def _unrelated(scenes: Scenes, among: Ints) -> Ints:
    """Keep one scene with boxes from each group."""
    among = among[np.isin(among, scenes.scene_of)]
    return np.sort(among[np.unique(scenes.groups[among], return_index=True)[1]])


def diagnose(scenes: Scenes, among: Ints, source: TokenSource) -> Diagnosis | None:
    """Name the fault that the boxes of these scenes share, if there is one."""
    if not can_tell(scenes, among):
        return None
    among = _unrelated(scenes, among)[:_MOST_SCENES]
    cells = np.cumsum(scenes.grids[among].prod(axis=1))
    among = among[(cells <= _MOST_CELLS) | (np.arange(len(among)) < 2 * FEWEST_SCENES)]
    found = source.scenes([scenes.files[scene] for scene in among], scenes.grids[among])
    codes = {scene: own for scene, own in zip(among, found, strict=True) if own is not None}
    if len(codes) < FEWEST_SCENES:
        return None
    project = Projection(list(codes.values()), _WIDTH)
    members = [scenes.members[scene] for scene in codes]
    rows = np.concatenate([own[:: 1 + len(own) // _BOXES_PER_SCENE] for own in members])
    contrast = _Contrast(scenes, rows, {scene: project(own) for scene, own in codes.items()})
    corners = shapes.to_corners(scenes.boxes[rows])
    low, high = corners.min(axis=1), corners.max(axis=1)
    repairs = [
        repair
        for repair in _repairs(low, high, scenes.sizes[scenes.scene_of[rows]])
        if np.median(shapes.ious(_upright(low, high), _upright(*repair[1:3]))) < _MOST_IOU
    ]
    scores = [contrast(repair.low, repair.high) for repair in repairs]
    bonus = [_NAMED_CAUSE_BONUS if repair.is_named else 1 for repair in repairs]
    best = int(np.argmax(np.mean(scores, axis=1) * bonus))
    given, gains = contrast(low, high), scores[best] - contrast(low, high)
    agreement = float((gains > 0).mean())
    is_clear = gains.mean() * len(gains) ** 0.5 > _LEAST_EVIDENCE * gains.std(ddof=1)
    if (
        is_clear
        and agreement >= _LEAST_AGREEMENT
        and scores[best].mean() > _LEAST_GAIN * given.mean()
    ):
        return Diagnosis(repairs[best].cause, agreement)
    return None


def _upright(low: Floats, high: Floats) -> Floats:
    return np.column_stack([(low + high) / 2, (high - low).clip(min=0), np.zeros(len(low))])


def _repairs(low: Floats, high: Floats, image: Floats) -> Iterator[_Repair]:
    """Yield the boxes as they would be, had each mistake not been made."""
    sides, centre = high - low, (low + high) / 2
    yield _Repair("centres were written as top left corners", low - sides / 2, centre)
    yield _Repair("top left corners were written as centres", centre, high + sides / 2)
    yield _Repair("bottom right corners were written as widths and heights", low, sides)
    yield _Repair("widths and heights were written as bottom right corners", low, low + high)
    yield _Repair("widths and heights were written as bottom right corners", high, low + high)
    yield _Repair("corners were written as centres and sizes", centre, sides)
    yield _Repair("x and y are swapped", low[:, ::-1], high[:, ::-1])
    turned, aspect = sides[:, ::-1], image / image[:, ::-1]
    yield _Repair("x and y are swapped", low[:, ::-1] * aspect, high[:, ::-1] * aspect)
    yield _Repair("widths and heights are swapped", centre - turned / 2, centre + turned / 2)
    yield _Repair("widths and heights are swapped", low, low + turned)
    for cause, axes in (
        ("x is measured from the right", (True, False)),
        ("y is measured from the bottom", (False, True)),
        ("the images are upside down, as against their boxes", (True, True)),
    ):
        yield _Repair(cause, np.where(axes, image - high, low), np.where(axes, image - low, high))
    scale: Floats
    for scale in (aspect, 1 / aspect):
        yield _Repair("the images' widths and heights were swapped", low * scale, high * scale)
    for cause, scale in (("shares", image), ("percentages", image / 100), ("", 1 / image)):
        cause = f"the coordinates are {cause} of the image's size, not pixels" if cause else ""
        yield _Repair(
            cause or "pixels were read as shares of the image's size", low * scale, high * scale
        )
    for side in _USUAL_SIDES:
        cause = f"the scale is wrong: the boxes fit images resized to {side} px"
        for scale in (image / side, image.max(axis=1, keepdims=True) / side):
            yield _Repair(cause, low * scale, high * scale, False)
    for factor in 2 ** (np.arange(-96, 97) / 32):
        cause = (
            f"the scale is wrong: the coordinates are {1 / factor:.2g} times what they should be"
        )
        yield _Repair(cause, low * factor, high * factor, False)
    for factor in (1 / 3, 1 / 2, 2 / 3, 3 / 2, 2, 3):
        cause = f"widths and heights are about {1 / factor:.2g} times what they should be"
        yield _Repair(cause, centre - factor * sides / 2, centre + factor * sides / 2, False)
    usual = np.median(sides)
    for step in np.indices((13, 13)).reshape(2, -1).T / 4 - 1.5:
        for shift, unit, amounts in ((sides, "of its size", ".0%"), (usual, "px", ".0f")):
            x, y = -step * (usual if unit == "px" else 1)
            ways = [
                f"{abs(amount):{amounts}} {unit} {names[int(amount > 0)]}"
                for amount, names in ((x, ("left", "right")), (y, ("up", "down")))
                if amount
            ]
            cause = f"every box is shifted, by about {' and '.join(ways)}"
            yield _Repair(cause, low + step * shift, high + step * shift, False)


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
            sum_by(keys, contrast, keys.max() + 1)[keys] for keys in (self._labels, self._pairs)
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
