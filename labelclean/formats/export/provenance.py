"""The dataset that a manifest's objects were read from."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast, get_args

import pandas as pd

from labelclean.dataset.paths import locate
from labelclean.dataset.table import COCO_MASKS, Dataset
from labelclean.errors import InputError
from labelclean.formats import OBJECT_FORMATS, read_dataset
from labelclean.formats.collecting import keeping_shapes
from labelclean.formats.objects import heeds_ignore
from labelclean.formats.tables.joining import BOX_TABLE
from labelclean.formats.tables.reading import recorded_options
from labelclean.runtime.observer import Observer
from labelclean.runtime.output import owners_in
from labelclean.settings import InputFormat, ReadOptions, ToolFormat

OR_REBUILD = "or pass --rebuild to write the dataset from the manifest alone."

PROVENANCE_COLUMNS = ("source", "source_ref", "source_hash", "source_dataset", "source_format")


def source_format(dataset: Dataset) -> str | None:
    """Return the one format that all of a manifest's labels can be patched into, if any."""
    if any(name not in dataset.columns for name in PROVENANCE_COLUMNS):
        return None
    name = only_value(dataset, "source_format").partition(":")[0]
    name = "coco" if name == COCO_MASKS else name
    formats = OBJECT_FORMATS if dataset.has_objects else get_args(ToolFormat)
    return name if only_value(dataset, "source_dataset") and name in formats else None


def loses_ignore(dataset: Dataset) -> bool:
    """Say whether an ignored box is trained on like any other, once back in the source's format."""
    origin = source_format(dataset)
    return (
        origin is not None
        and dataset.has_objects
        and not heeds_ignore(OBJECT_FORMATS[origin].keeps)
    )


def read_source(dataset: Dataset, otherwise: str = OR_REBUILD) -> Dataset:
    """Read again what a manifest was made from. Any other dataset is its own source."""
    if dataset.format != "manifest":
        return dataset
    path, recorded = only_value(dataset, "source_dataset"), only_value(dataset, "source_format")
    name, _, level = recorded.partition(":")
    if not os.path.exists(path):
        raise InputError(f"{path} is gone. Put it back, {otherwise}")
    options = ReadOptions(
        input_format=cast(InputFormat, name), class_level=int(level) if level.isdigit() else 3
    )
    if name in (BOX_TABLE, *get_args(ToolFormat)):
        options = recorded_options(recorded, Path(path))
    return read_dataset(path, options, Observer())


def source_if_useful(dataset: Dataset, observer: Observer) -> Dataset | None:
    """Read the source with its shapes, if it may have those, other kinds or an order of classes."""
    has_shapes = (dataset.column("source_shape") != "").any()
    origin = source_format(dataset)
    is_richer = origin in ("coco", "yolo", "yolo-obb", *get_args(ToolFormat))
    if origin is None or not (has_shapes or is_richer):
        return None if dataset.format == "manifest" else dataset
    try:
        with keeping_shapes():
            return read_source(dataset)
    except InputError:
        observer.warn(
            "The source cannot be read, so classes are numbered in sorted order. "
            "To keep its numbers, pass --classes."
        )
    return None


class Decided(NamedTuple):
    """What a person decided about a `cleaned.csv`, and its rows cannot say."""

    decision_files: list[str]
    dropped_files: set[str]  # images without labels, and label files without images


def decided_for(dataset: Dataset) -> Decided:
    """Read the `summary.json` that was written together with a `cleaned.csv`."""
    folder = dataset.source.parent
    with suppress(OSError, ValueError, KeyError, TypeError):
        owners = owners_in(folder) if dataset.source.name == "cleaned.csv" else {}
        if owners["cleaned.csv"] == owners["summary.json"]:
            summary = json.loads((folder / "summary.json").read_bytes())
            decisions, dropped = (locate(summary[key], folder) for key in Decided._fields)
            return Decided(list(filter(os.path.exists, decisions)), set(dropped))
    return Decided([], set())


def changed_files(dataset: Dataset, original: Dataset) -> list[str]:
    """Return the annotation files that are no longer as they were when the manifest was made."""
    hashes = dict(pairs_in(original, "source", "source_hash"))
    known = pairs_in(dataset, "source", "source_hash")
    changed = [file for file, digest in known if file and digest and hashes.get(file) != digest]
    # A YOLO image may have had no label file then.
    rows = zip(dataset.image_files, dataset.images["source"], dataset.image_is_empty, strict=True)
    bare = {image for image, file, is_empty in rows if is_empty and not file}
    now = zip(original.files, original.column("source"), strict=True) if bare else ()
    return list(dict.fromkeys([*changed, *(file for image, file in now if image in bare)]))


def pairs_in(dataset: Dataset, first: str, second: str) -> Iterator[tuple[str, str]]:
    """Yield the values that two of an image's columns have together, in any row."""
    tables = [dataset.images[[first, second]]]
    if first in dataset.annotations or second in dataset.annotations:
        tables.append(pd.DataFrame({name: dataset.column(name) for name in (first, second)}))
    for table in tables:
        yield from table.drop_duplicates().itertuples(index=False, name=None)


def only_value(dataset: Dataset, column: str) -> str:
    """Return a column's one value, or "". A row that was added by hand may leave it blank."""
    tables = (table for table in (dataset.images, dataset.annotations) if column in table)
    values = {value for table in tables for value in table[column].unique()} - {""}
    return values.pop() if len(values) == 1 else ""
