"""Datasets that a program hands over: a DataFrame, an `ImageFolder`, or labels alone.

Each becomes a manifest in the current folder. torch is never imported: its objects are known by
their attributes.
"""

import os
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats.manifest import as_text, manifest_from
from labelclean.formats.tables.columns import LABEL_NAMES, PATH_NAMES, find_columns, roles_of
from labelclean.formats.tables.labels import class_columns, from_class_columns
from labelclean.settings import AnyPath, ReadOptions
from labelclean.wording import listing

_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal")
_CLASS_COLUMNS = ("label", "true_label")


@dataclass(frozen=True)
class InMemory:
    """A dataset, with what its text has lost of the caller's object."""

    dataset: Dataset
    given: Any  # the caller's object, which is never changed
    table: pd.DataFrame  # its index and values, under the dataset's names for the columns
    column_order: list[str]  # the classes that the columns of an array of probabilities stand for
    has_numbers: bool  # as labels, so that they may be the indices of such columns
    notes: tuple[str, ...] = ()


def take(data: Any, options: ReadOptions, needs_images: bool) -> AnyPath | InMemory | None:
    """Read whatever is not a path."""
    if data is None or is_path(data):
        return data
    if isinstance(data, pd.DataFrame):
        return _from_table(data, data, options, needs_images)
    own_layout = replace(options, path_column=None, label_column=None, literal_labels=True)
    if _image_folder_in(data) is not None:
        return _from_image_folder(data, own_layout)
    if not needs_images and (lists := _tag_lists(data, options)) is not None:
        table = pd.DataFrame({"label": lists}, data.index if isinstance(data, pd.Series) else None)
        as_tags = replace(own_layout, literal_labels=False, multi_label=True)
        return _from_table(data, table, as_tags, needs_images)
    if not needs_images and isinstance(data, pd.Series | pd.Categorical):
        return _from_table(data, pd.DataFrame({"label": data}), own_layout, needs_images)
    if not needs_images and (labels := as_array(data, dtype=object)).ndim == 1:
        return _from_table(data, pd.DataFrame({"label": labels.tolist()}), own_layout, needs_images)
    raise InputError(
        f"data is of type {type(data).__name__}. Pass a path, a pandas DataFrame or a torchvision "
        "ImageFolder. With features or pred_probs, a one-dimensional array of labels will do."
    )


def _tag_lists(data: Any, options: ReadOptions) -> list[Any] | None:
    """Return each image's tags, from lists of them or, under `multi_label`, a matrix of 0 and 1."""
    if options.multi_label and getattr(data, "ndim", 0) == 2:
        if not np.isin(matrix := as_array(data), (0, 1)).all():
            raise InputError("A matrix of tags holds only 0 and 1. Or give each image a list.")
        return [np.flatnonzero(row).tolist() for row in matrix]
    if not isinstance(data, list | tuple | pd.Series) or not all(map(_is_list, data)):
        return None
    is_evident = len(set(map(len, data))) > 1  # rows of one length may be one-hot
    return list(data) if is_evident or options.multi_label else None


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple | set) or getattr(cell, "ndim", 0) == 1


def is_path(value: object) -> TypeGuard[AnyPath]:
    return isinstance(value, str | os.PathLike)


def as_array(values: Any, dtype: Any = None) -> np.ndarray:
    """Return an array of a tensor on any device, a sparse matrix, or a sequence of rows."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()  # as of bf16
    elif hasattr(values, "toarray"):
        values = values.toarray()
    elif isinstance(values, list | tuple | pd.Series):
        values = [as_array(row)[()] if hasattr(row, "detach") else row for row in values]
    return np.asarray(values, dtype=dtype)


def text_of(value: Any) -> str:
    """Write a label. pandas turns 3 into 3.0 beside a missing value, and it is still class 3."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def _from_table(
    given: Any, table: pd.DataFrame, options: ReadOptions, needs_images: bool
) -> InMemory:
    source = Path(f"<{type(given).__name__}>")
    table = named(table, source, options)
    labels = find_columns(list(table.columns), LABEL_NAMES, options.label_column)
    if options.multi_label and not labels and (flags := class_columns(as_text(table))):
        cells = from_class_columns(as_text(table[flags]), source)
        table = table.drop(columns=flags).assign(label=cells.array)
    bulky = [name for name in table.columns if name not in labels and _holds_objects(table[name])]
    table = table.drop(columns=bulky)
    notes = (f"Left out, holding arrays or other objects: {listing(bulky)}",) * bool(bulky)
    has_paths = bool(options.path_column or find_columns(list(table.columns), PATH_NAMES))
    if needs_images and not has_paths:
        raise InputError(
            f"{source}: found no path column among: {listing(list(table.columns), 20)}. Name the "
            "images' files in `path`, or pass features or pred_probs."
        )
    rows = table.reset_index(drop=True)
    if not has_paths:
        rows.insert(0, "path", _row_names(table.index))
    roles = roles_of(list(rows.columns), source, options)
    for name, role in roles.items():
        if role in (*_CLASS_COLUMNS, "id"):
            rows[name] = _texts(rows[name])
    dataset = replace(manifest_from(rows, source, options), lines=None)
    if not has_paths:  # these are names, which every table keeps as they are
        dataset = replace(dataset, image_files=dataset.images["path"].tolist())
    table = table.rename(columns=roles)
    values = table["label"].explode().dropna().drop_duplicates().tolist()
    is_numeric = pd.api.types.infer_dtype(values) in _NUMERIC
    order = sorted(dataset.classes, key=float) if is_numeric else dataset.classes
    return InMemory(dataset, given, table, order, is_numeric, notes)


def named(table: pd.DataFrame, source: object, options: ReadOptions) -> pd.DataFrame:
    """Give the columns names of text, and take the paths from the index if they are there."""
    if table.empty:
        raise InputError(f"{source}: the table has no rows. Add one row for each image.")
    table = table.set_axis([str(name) for name in table.columns], axis=1)
    if repeated := table.columns[table.columns.duplicated()].tolist():
        raise InputError(f"{source}: several columns are named {listing(repeated)}. Keep one.")
    if not find_columns(list(table.columns), PATH_NAMES, options.path_column):
        levels = [name for name in table.index.names if isinstance(name, str)]
        for name in find_columns(levels, PATH_NAMES[:2], options.path_column):
            table = table.assign(**{name: table.index.get_level_values(name)})
    return table


def _holds_objects(column: pd.Series[Any]) -> bool:
    """Embeddings and decoded images have no place in a manifest."""
    for cell in column.dropna().head(1) if column.dtype == object else ():
        is_vector = isinstance(cell, list) and len(cell) > 8 and isinstance(cell[0], Number)
        is_picture = hasattr(cell, "getpixel")
        return is_vector or is_picture or bool(getattr(cell, "ndim", 0))
    return False


def _texts(column: pd.Series[Any]) -> pd.Series[Any]:
    if column.dtype == object:
        if any(isinstance(cell, dict) or _is_list(cell) for cell in column):
            return column.map(
                lambda c: as_array(c) if hasattr(c, "detach") else c
            )  # the manifest's reader reads tags
        cells = [cell.item() if hasattr(cell, "detach") else cell for cell in column]
        column = pd.Series(cells, dtype=object)
    codes, values = pd.factorize(column)
    return pd.Series(np.array([*map(text_of, values), ""], dtype=object)[codes], dtype=str)


def _row_names(index: pd.Index) -> list[str]:
    """Name samples without files after the index, which outlasts sorting and filtering."""
    names = [f"<row {label}>".replace("/", "|") for label in index]
    return names if len(set(names)) == len(names) else [f"<row {n}>" for n in range(len(names))]


def _image_folder_in(data: Any) -> Any:
    """Look through any `Subset`, as `random_split` returns."""
    while hasattr(data, "dataset") and hasattr(data, "indices"):
        data = data.dataset
    return data if hasattr(data, "samples") and hasattr(data, "class_to_idx") else None


def _from_image_folder(data: Any, options: ReadOptions) -> InMemory:
    folder, subsets, inner = _image_folder_in(data), [], data
    while inner is not folder:
        subsets.append(as_array(inner.indices, dtype=int))
        inner = inner.dataset
    names = {index: name for name, index in folder.class_to_idx.items()}
    targets = [int(target) for _, target in folder.samples]
    if strange := sorted({*targets} - {*names}):
        raise InputError(
            f"The ImageFolder's samples have the targets {listing(strange)}, which its "
            "class_to_idx lacks. Add them, or pass a DataFrame of paths and labels."
        )
    paths = [os.fspath(path) for path, _ in folder.samples]
    table = pd.DataFrame({"path": paths, "label": [names[target] for target in targets]})
    for indices in reversed(subsets):
        table = table.iloc[indices]
    found = _from_table(data, table.reset_index(drop=True), options, needs_images=True)
    notes: tuple[str, ...] = ()
    if as_array(getattr(folder, "targets", targets)).tolist() != targets:
        notes = (
            "The ImageFolder's targets differ from its samples. The labels in samples are judged, "
            "since those are what it yields.",
        )
    return replace(found, column_order=[str(names[index]) for index in sorted(names)], notes=notes)
