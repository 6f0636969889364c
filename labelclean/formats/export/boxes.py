"""A manifest's objects as they are written: their boxes, and the shapes that those stand for."""

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, Mask
from labelclean.dataset import geometry
from labelclean.dataset.shapes import ObjectShape
from labelclean.dataset.table import Dataset, numbers_in
from labelclean.formats.objects import Box

_SAME_PX = 0.01
_SLACK_PX = 2  # between a polygon and the box that an annotation tool gave it


def boxes_of(
    dataset: Dataset, rows: Ints, difficult: Mask, origin: tuple[int, int] = (0, 0)
) -> list[Box]:
    """Return these annotations, without their shapes."""
    corners = dataset.corners[rows] - origin
    columns = (
        [dataset.classes[label] for label in dataset.labels[rows]],
        corners.reshape(-1, 8).round(4).tolist(),
        np.column_stack(geometry.rectangles(corners)).tolist(),
        difficult[rows].tolist(),
        dataset.ignored[rows].tolist(),
    )
    return list(map(Box, *columns, strict=True))


def places_in(original: Dataset, dataset: Dataset) -> Ints:
    """Return each annotation's position in the source, or -1."""
    keys = [
        pd.Index(table.column("source") + "\n" + table.column("source_ref"))
        for table in (original, dataset)
    ]
    return keys[0].get_indexer(keys[1])


def differ(before: Floats, after: Floats) -> Mask:
    """Say which boxes are others than they were. The order of the corners does not matter."""
    suspects = np.abs(before - after).max(axis=(1, 2), initial=0) > _SAME_PX
    distances = np.abs(before[suspects, :, None] - after[suspects, None]).max(axis=3)
    nearest = np.maximum(distances.min(axis=1), distances.min(axis=2))
    suspects[suspects] = nearest.max(axis=1) > _SAME_PX
    return np.asarray(suspects)


def shapes_of(dataset: Dataset, original: Dataset | None) -> dict[int, ObjectShape]:
    """Return the shapes, by row. Without the source, the manifest knows only their bounds."""
    shapes = _recorded_bounds(dataset)
    if original is None or not original.shapes:
        return shapes
    places = places_in(original, dataset)
    rows = np.flatnonzero(places >= 0)
    moved = differ(original.corners[places[rows]], dataset.corners[rows])
    files, refs = dataset.column("source").tolist(), dataset.column("source_ref").tolist()
    for row, is_moved in zip(rows.tolist(), moved.tolist(), strict=True):
        if shape := original.shapes.get((files[row], refs[row])):
            points = ObjectShape(keypoints=shape.keypoints, keypoint_names=shape.keypoint_names)
            shapes[row] = points if is_moved else shape
    return shapes


def _recorded_bounds(dataset: Dataset) -> dict[int, ObjectShape]:
    """A shape touches each side of its rectangle. Bounds that cannot are from before a move."""
    cells = dataset.column("source_bounds")
    cells = cells[cells.str.count(" ") == 3]
    if cells.empty:
        return {}
    rows, parts = cells.index.to_numpy(), cells.str.split(" ", expand=True)
    bounds = np.column_stack([numbers_in(parts[column].astype(str)) for column in parts])
    corners = dataset.corners[rows]
    slack = _SLACK_PX + 0.02 * np.ptp(corners, axis=1).max(axis=1, keepdims=True)
    fits = (bounds[:, :2] >= corners.min(axis=1) - slack).all(axis=1)
    fits &= (bounds[:, 2:] <= corners.max(axis=1) + slack).all(axis=1)
    centre, width, height, angle = geometry.rectangles(corners)
    offsets = bounds[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] - centre[:, None]
    turned = (offsets @ [1, 1j]) * np.exp(-1j * angle)[:, None]
    for reach, side in ((turned.real, width), (turned.imag, height)):
        fits &= np.minimum(reach.max(axis=1), -reach.min(axis=1)) >= side / 2 - slack[:, 0]
    pairs = zip(rows[fits].tolist(), bounds[fits].tolist(), strict=True)
    return {row: ObjectShape(tuple(own)) for row, own in pairs}
