"""Datasets in which an image has any number of tags. Each tag is an annotation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask
from labelclean.dataset.table import IMAGE_COLUMNS, SPLITS, Dataset
from labelclean.dataset.tag_cells import TAGS_COLUMN, TRUE_TAGS_COLUMN, cell_of, tags_in
from labelclean.errors import InputError


def as_tags(rows: Dataset, tags: Sequence[Sequence[str]]) -> Dataset:
    """Regroup a dataset that has an image for each row of its table, given each row's tags.

    Rows of one file are one image. A column in which they differ stays with their tags.
    """
    files = pd.factorize(np.array(rows.image_files, dtype=object))[0]
    tables = pd.factorize(rows.column("source"))[0]
    image_of = pd.factorize((tables * len(rows) + files) * len(SPLITS) + rows.splits)[0]
    first = np.unique(image_of, return_index=True)[1]
    found = pd.DataFrame(
        {
            "row": np.repeat(np.arange(len(rows)), list(map(len, tags))),
            "label": pd.Series([tag for own in tags for tag in own], dtype=str),
        }
    )
    found = found[~found.assign(row=image_of[found["row"]]).duplicated()]
    origins = found["row"].to_numpy()
    table = rows.annotation_rows().drop(columns="label")
    varying = [
        name
        for name in table.columns.difference(["path", "split", TRUE_TAGS_COLUMN], sort=False)
        if (name == "group" or name not in IMAGE_COLUMNS)
        and not table[name].array[first[image_of]].equals(table[name].array)
    ]
    annotations = table[varying].iloc[origins].assign(label=found["label"].array)
    return replace(
        rows,
        images=table.iloc[first].reset_index(drop=True),
        annotations=annotations.reset_index(drop=True),
        image_files=[rows.image_files[row] for row in first.tolist()],
        image_of=image_of[origins],
        positions=rows.positions[origins],
        image_positions=rows.positions[first],
        has_tags=True,
    )


def with_tags_added(dataset: Dataset, images: Sequence[int] | Ints, tags: Iterable[str]) -> Dataset:
    """Append annotations, which take any other cells from their images."""
    places = np.asarray(images, dtype=np.int64)
    rows = dataset.images.iloc[places].assign(label=pd.array(list(tags), dtype=str))
    return replace(
        dataset,
        annotations=pd.concat(
            [dataset.annotations, rows[dataset.annotations.columns]], ignore_index=True
        ),
        image_of=np.r_[dataset.image_of, places],
        positions=np.r_[dataset.positions, dataset.image_positions[places]],
    )


def with_true_tags(dataset: Dataset, tags: Iterable[Iterable[str]]) -> Dataset:
    """Record what each image's tags should be."""
    cells = pd.array(list(map(cell_of, tags)), dtype=str)
    return replace(
        dataset,
        images=dataset.images.assign(**{TRUE_TAGS_COLUMN: cells}),
        columns=tuple(dict.fromkeys([*dataset.columns, TRUE_TAGS_COLUMN])),
    )


def true_tags(dataset: Dataset) -> list[list[str]] | None:
    """Return each image's true tags, if they are known. For measuring, never judging."""
    cells = dataset.images.get(TRUE_TAGS_COLUMN)
    return None if cells is None else list(map(tags_in, cells.tolist()))


def tag_matrix(dataset: Dataset) -> Mask:
    """Return (images, classes): whether each image has each tag."""
    matrix = np.zeros((len(dataset.images), len(dataset.classes)), dtype=bool)
    known = dataset.labels >= 0
    matrix[dataset.image_of[known], dataset.labels[known]] = True
    return matrix


def refuse_tags(dataset: Dataset, what: str, advice: str) -> None:
    """Stop if something that needs one label for each image is asked of tags."""
    if dataset.has_tags:
        raise InputError(
            f"{what} needs one label for each image, and {dataset.source} has tags. {advice}"
        )


def has_tags_header(header: str) -> bool:
    """In a manifest that labelclean wrote, the header of the labels says that they are tags."""
    return header == TAGS_COLUMN
