"""Moving and adding a dataset's boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Floats
from labelclean.dataset import geometry
from labelclean.dataset.box_cells import Corners, number_texts
from labelclean.dataset.regions import PIXELS
from labelclean.dataset.table import CORNER_COLUMNS, IMAGE_COLUMNS, Dataset


class Addition(NamedTuple):
    """A box that its image does not have yet."""

    image: int
    label: str
    corners: Corners
    pixels: str = ""  # of a region, within the corners


def corner_cells(boxes: Sequence[Corners], prefix: str = "") -> pd.DataFrame:
    """Return the columns x1 to y4. An empty tuple gives blanks."""
    rows = [number_texts(box) or [""] * 8 for box in boxes]
    return pd.DataFrame(rows, columns=[prefix + name for name in CORNER_COLUMNS], dtype=str)


def rounded_like(dataset: Dataset, corners: Floats) -> Floats:
    """Round new (n, 4, 2) boxes as the dataset's own are, so that its format can hold them."""
    coarse, fine = corners.round() + 0.0, corners.round(2) + 0.0
    has_whole_pixels = (dataset.corners % 1 == 0).mean() > 0.9
    is_valid = np.array(geometry.faults(coarse, np.full((len(coarse), 2), np.inf)), object) == ""
    return np.where((has_whole_pixels & is_valid)[:, None, None], coarse, fine)


def with_moved(dataset: Dataset, boxes: Mapping[int, Corners]) -> Dataset:
    """Give some annotations other corners."""
    if not boxes:
        return dataset
    cells = corner_cells(list(boxes.values())).set_axis(list(boxes))
    if "source_bounds" in dataset.annotations:
        cells["source_bounds"] = ""
    annotations = dataset.annotations.copy()
    annotations.update(cells)
    return replace(dataset, annotations=annotations)


def with_added(dataset: Dataset, additions: Sequence[Addition]) -> Dataset:
    """Append annotations. In a manifest they follow their images' other rows."""
    if not additions:
        return dataset
    images = np.array([each.image for each in additions])
    rows = corner_cells([each.corners for each in additions])
    rows["label"] = [each.label for each in additions]
    if dataset.has_regions:
        dataset = dataset.annotated(**{PIXELS: dataset.column(PIXELS)})
        rows[PIXELS] = [each.pixels for each in additions]
    for name in dataset.annotations.columns.intersection(list(IMAGE_COLUMNS)):
        rows[name] = dataset.images[name].array[images]
    rows = rows.reindex(columns=dataset.annotations.columns, fill_value="").astype(str)
    last = dataset.image_positions.copy()
    np.maximum.at(last, dataset.image_of, dataset.positions)
    return replace(
        dataset,
        annotations=pd.concat([dataset.annotations, rows], ignore_index=True),
        image_of=np.r_[dataset.image_of, images],
        positions=np.r_[dataset.positions, last[images]],
    )
