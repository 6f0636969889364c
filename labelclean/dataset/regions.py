"""Datasets of masks. Each region is an annotation, whose corners are its bounds.

A row names its pixels and does not hold them: by its mask and its first pixel, or by its id in a
COCO file. Only a region that labelclean has added carries its own, in the column `pixels`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from labelclean.dataset import geometry, run_lengths
from labelclean.dataset.box_cells import Corners
from labelclean.dataset.masks import Area
from labelclean.dataset.table import MASK_FAULT, Dataset
from labelclean.errors import InputError

PIXELS = "pixels"
BACKGROUND = "background"  # the class of what no annotation covers, where COCO has only objects

_MARK = "rle"  # so that no spreadsheet takes the text for a formula or a number


def has_background(dataset: Dataset) -> bool:
    return dataset.has_regions and any(dataset.images["source_format"].str.endswith(BACKGROUND))


def with_mask_faults(dataset: Dataset, faults: list[str]) -> Dataset:
    """Record for each image why its mask, or a part of that, cannot be used."""
    images = dataset.images.assign(**{MASK_FAULT: pd.array(faults, dtype=str)})
    return replace(dataset, images=images, columns=(*dataset.columns, MASK_FAULT))


def corners_of(area: Area) -> Corners:
    return tuple(map(float, geometry.box_corners(*area.bounds)))


def pixels_text(area: Area) -> str:
    """Write an area as COCO's run lengths within its bounds."""
    return f"{_MARK}:{run_lengths.encode(area.pixels)['counts']}"


def area_in(corners: Sequence[float], text: str, size: Sequence[int] | None = None) -> Area:
    """Read an area, and cut it to an image's width and height. Raises ValueError.

    Without a text, it fills the bounds.
    """
    left, top, right, bottom = (
        round(end(corners[axis::2])) for end in (min, max) for axis in (0, 1)
    )
    shape = bottom - top, right - left
    pixels = np.broadcast_to(True, shape)
    if text:
        pixels = run_lengths.decode({"size": shape, "counts": text.removeprefix(f"{_MARK}:")})
    width, height = size or (right, bottom)
    inside = slice(max(-top, 0), max(height - top, 0)), slice(max(-left, 0), max(width - left, 0))
    return Area.of(pixels[inside], max(left, 0), max(top, 0))


def area_of_row(dataset: Dataset, row: int, size: Sequence[int]) -> Area:
    """Return the pixels of a region that was added to a manifest."""
    cells = dataset.annotations.get(PIXELS)
    with suppress(ValueError):
        text = "" if cells is None else cells.iloc[row]
        return area_in(dataset.corners[row].ravel().tolist(), text, size)
    line = dataset.place_of(dataset.annotation_item(row)).line
    raise InputError(
        f"{dataset.source}:{line}: the pixels do not fit the corners. Undo the edit, or remove "
        "the row."
    )


def refuse_masks(dataset: Dataset, what: str, advice: str) -> None:
    """Stop if something that has no meaning for masks is asked of them."""
    if dataset.has_regions:
        as_boxes = " To read its shapes as objects, pass --input-format coco."
        raise InputError(
            f"{what} is not for masks, which {dataset.source} has. {advice}"
            + as_boxes * dataset.format.startswith("coco")
        )
