"""Telling key points from polygons, when no `kpt_shape` says which a YOLO line holds."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from labelclean.arrays import Floats
from labelclean.formats import objects, text_files

_FILES_SAMPLED, _HEAD_BYTES = 50, 1 << 14
_MARGIN = 0.1  # of a box's side, by which a key point may lie outside it


def keypoint_columns(files: list[str]) -> int:
    """Return the numbers that each key point has, 2 or 3, or 0 if the lines have no key points."""
    rows = list(_sampled_rows(files[:: len(files) // _FILES_SAMPLED + 1]))
    rows = [row for row in rows if len(row) > 4]
    if len(set(map(len, rows))) != 1:  # every pose has the same points
        return 0
    values = np.array(rows)
    boxes, rest = values[:, :4], values[:, 4:]
    for columns in (3, 2):
        if rest.shape[1] % columns == 0:
            points = rest.reshape(len(rest), -1, columns)
            has_visibility = columns == 3 and np.isin(points[..., 2], (0, 1, 2)).all()
            if has_visibility or _lie_in_boxes(points[..., :2], boxes):
                return columns
    return 0


def _lie_in_boxes(points: Floats, boxes: Floats) -> bool:
    """A polygon's first two corners, read as a box, may hold the others too.

    But then the second corner lies in that box as they do, whereas a real box's size is no place.
    """
    centres, sizes = boxes[:, None, :2], boxes[:, None, 2:]
    reach = sizes * (0.5 + _MARGIN)
    absent = (points == 0).all(axis=2)
    holds = ((np.abs(points - centres) <= reach).all(axis=2) | absent).all(axis=1)
    holds &= (np.abs(centres - 0.5) + sizes / 2 <= 0.5 + _MARGIN).all(axis=(1, 2))
    size_is_elsewhere = (np.abs(sizes - centres) > reach).any(axis=(1, 2))
    return bool(holds.mean() >= 0.9 and size_is_elsewhere.mean() >= 0.25)


def _sampled_rows(files: list[str]) -> Iterable[list[float]]:
    for file in files:
        head = text_files.head_of(file, _HEAD_BYTES)
        lines = head.splitlines()
        for line in lines[:-1] if len(head) > _HEAD_BYTES // 2 else lines:
            with suppress(ValueError):  # the reader reports it
                yield objects.finite(line.split()[1:])
