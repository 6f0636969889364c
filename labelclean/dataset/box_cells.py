"""Boxes as the text of a table's cells, and the boxes that a manifest notes beside its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints
from labelclean.dataset import geometry
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError

Corners = tuple[float, ...]  # x1, y1 to x4, y4

# In `cleaned.csv`: the objects that surely lack a box. Training takes them for no background.
OMITTED_BOXES = "omitted_boxes"


def number_texts(corners: Iterable[float]) -> list[str]:
    return [f"{value + 0.0:.4f}".rstrip("0").removesuffix(".") for value in corners]


def box_text(corners: Iterable[float]) -> str:
    return " ".join(number_texts(corners))


def bounds_text(corners: Corners) -> str:
    """Say where a box lies, for a message."""
    ends = (end(corners[axis::2]) for axis in (0, 1) for end in (min, max))
    return "x {:.0f} to {:.0f}, y {:.0f} to {:.0f}".format(*ends)


@lru_cache(maxsize=4096)  # a scene's decisions are compared in pairs
def box_in(text: str) -> Corners:
    """Read eight coordinates, or an upright box's left, top, right and bottom."""
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    is_upright = len(numbers) == 4 and numbers[0] < numbers[2] and numbers[1] < numbers[3]
    if not (is_upright or len(numbers) == 8) or not np.isfinite(numbers).all():
        raise ValueError(
            f"the box {text[:80]!r} must be four corners, or left, top, right and bottom"
        )
    return tuple(geometry.box_corners(*numbers) if is_upright else numbers)


def as_array(boxes: Sequence[Sequence[float]]) -> Floats:
    """Return (n, 4, 2) corners."""
    return np.array(boxes, dtype=float).reshape(-1, 4, 2)


def as_corners(corners: Floats) -> list[Corners]:
    return list(map(tuple, corners.reshape(-1, 8).tolist()))


def with_noted_boxes(dataset: Dataset, column: str, images: Ints, corners: Floats) -> Dataset:
    """List each image's boxes in a column of its first row, in the place of any earlier list."""
    if not len(images) and column not in dataset.columns:
        return dataset
    texts = pd.Series(list(map(box_text, as_corners(corners))), dtype=str)
    cells = texts.groupby(images).agg(";".join).reindex(dataset.images.index, fill_value="")
    is_first = ~pd.Series(dataset.image_of).duplicated()
    own = cells.take(dataset.image_of).reset_index(drop=True).where(is_first, "")
    of_empty = cells.where(dataset.image_is_empty, "").astype(str)
    noted = dataset.annotated(**{column: own.astype(str)})
    return replace(noted, images=noted.images.assign(**{column: of_empty}))


def noted_boxes(dataset: Dataset, column: str) -> tuple[Ints, Floats]:
    """Return the images and the (n, 4, 2) corners of the boxes that a column lists."""
    found = set()
    owners = (dataset.image_of, np.arange(len(dataset.images)))
    for table, images in zip((dataset.annotations, dataset.images), owners, strict=True):
        cells = table.get(column, pd.Series(dtype=str))
        for row in np.flatnonzero(cells.str.strip() != ""):
            try:
                found |= {(int(images[row]), box_in(text)) for text in cells.iloc[row].split(";")}
            except ValueError as error:
                raise InputError(
                    f"{dataset.source}: in the column {column}, {error}. Mend it, or empty it."
                ) from error
    listed = sorted(found)
    return np.array([image for image, _ in listed], int), as_array([box for _, box in listed])
