"""Features and probabilities that users bring from their own models."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import column_key, read_table
from labelclean.errors import InputError
from labelclean.formats.manifest import LABEL_NAMES, PATH_NAMES, find_columns, locate
from labelclean.runtime.observer import Observer
from labelclean.wording import listing

# A table may repeat the manifest. These columns are never evidence.
_NOT_FEATURES = {"truelabel", "split", "group", "id", *chain(*PATH_NAMES, *LABEL_NAMES)}
_ROW_NUMBERS = re.compile(r"unnamed:?\d+|index")
# Two decimals in each cell put a row's sum off by up to half a hundredth for each class.
_ROUNDING_PER_CLASS = 0.005
_LARGEST_ROUNDING = 0.1


def read_features(file: Path, dataset: Dataset, observer: Observer) -> Floats:
    """Return (n, d) features in the dataset's row order."""
    if file.suffix.lower() == ".npy":
        return _read_array(file, dataset)
    table = _read_keyed(file, dataset)
    described = list(dataset.role_columns)
    if not file.samefile(dataset.source):
        described += list(dataset.columns)
    excluded = _NOT_FEATURES | set(map(column_key, described))
    names = [
        name
        for name in table.columns
        if column_key(name) not in excluded and not _ROW_NUMBERS.fullmatch(column_key(name))
    ]
    names = [name for name in names if _vector(table[name].iloc[0])] or names
    observer.info(f"Features are the columns {listing(names, 4)} of {file}")
    return _numbers(table[names], file)


def read_probabilities(file: Path, dataset: Dataset) -> Floats:
    """Return (n, classes) probabilities in the dataset's row and class order."""
    classes = dataset.classes
    if file.suffix.lower() == ".npy":
        values = _read_array(file, dataset)
        places = [f"{file}: row {row}" for row in range(1, len(values) + 1)]
        if values.shape[1] != len(classes):
            raise InputError(
                f"{file}: {values.shape[1]} columns for {len(classes)} classes. Give one column "
                f"for each class, in this order: {listing(classes)}"
            )
    else:
        table = _read_keyed(file, dataset)
        places = [f"{file}:{line}" for line in table.index]
        if absent := [name for name in classes if name.strip() not in table]:
            raise InputError(
                f"{file}: no column for {listing(absent)}. Name one probability column after "
                f"each class. The header has: {listing(list(table.columns))}"
            )
        values = _numbers(table[[name.strip() for name in classes]], file)
    sums = values.sum(axis=1, dtype=np.float64)
    slack = min(_ROUNDING_PER_CLASS * len(classes), _LARGEST_ROUNDING) + 1e-6
    if (faulty := np.flatnonzero((np.abs(sums - 1) > slack) | (values.min(axis=1) < -1e-6))).size:
        row = faulty[0]
        raise InputError(
            f"{places[row]}: the probabilities sum to {sums[row]:.4g}, and the least is "
            f"{values[row].min():.4g}. Each row must be non-negative and sum to one "
            f"({faulty.size:,} are not). If these are logits, apply a softmax. If the model "
            "knows more classes than the dataset has, leave those out and renormalise."
        )
    return np.asarray(values.clip(min=0) / sums[:, None])


def _read_array(file: Path, dataset: Dataset) -> Floats:
    try:
        values = np.load(file, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or "not a .npy array of numbers"
        raise InputError(f"{file}: {reason}. Write it with numpy.save.") from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiub":
        raise InputError(f"{file}: not a .npy array of numbers. Write it with numpy.save.")
    if values.ndim != 2 or len(values) != len(dataset) or not values.shape[1]:
        raise InputError(
            f"{file}: the array's shape is {values.shape}, and {dataset.source} has "
            f"{len(dataset)} rows. Give a two-dimensional array with one row for each, in order."
        )
    with np.errstate(over="ignore"):
        numbers = np.array(values, dtype=np.float32)
    if (faulty := np.flatnonzero(~np.isfinite(numbers).all(axis=1))).size:
        raise InputError(
            f"{file}: NaN or infinity in row {listing((faulty + 1).tolist())}. "
            "Compute those rows again, or take their samples out of the manifest and the array."
        )
    return numbers


def _key_columns(names: Sequence[str]) -> list[str]:
    return find_columns(names, [], "id")[:1] + find_columns(names, PATH_NAMES)[:1]


def _read_keyed(file: Path, dataset: Dataset) -> pd.DataFrame:
    """Return the table's row for each sample, without the key columns."""
    table = read_table(file, lambda names: len(names) > 1 and bool(_key_columns(names)))
    columns = _key_columns(list(table.columns))
    if not columns:
        raise InputError(
            f"{file}: no `id` or `path` column says which sample a row describes. Add one, "
            "or save a .npy array in the manifest's order."
        )
    attempts = []
    for column in columns:
        keys = table[column].astype(str).fillna("").tolist()
        if column_key(column) == "id" and "id" in dataset.columns:
            attempts.append(_match(keys, dataset.column("id").tolist()))
        root = dataset.source if dataset.source.is_dir() else dataset.source.parent
        if not dataset.has_objects:  # a path names a whole scene
            attempts += [_match(locate(keys, base), dataset.files) for base in (root, file.parent)]
    if not attempts:
        raise InputError(
            f"{file}: objects are matched by an `id` column in both tables. Add one, or save a "
            ".npy array with one row for each object, in the manifest's order."
        )
    found, repeated = max(attempts, key=lambda attempt: int((attempt[0] >= 0).sum()))
    for other, _ in attempts:
        if (other >= 0).all() and (other != found).any():
            raise InputError(
                f"{file}: its `id` and `path` columns disagree about "
                f"{dataset.paths[other != found].iloc[0]}. Keep only the right one."
            )
    if absent := dataset.paths[found < 0].tolist():
        raise InputError(
            f"{file}: no row for {listing(absent)}. Give one for each sample, keyed by the "
            f"manifest's id or path. The first key is {table[columns[0]].iloc[0]!r}."
        )
    values = table.drop(columns=columns)
    for first, again in repeated:
        if values.iloc[first].astype(str).tolist() != values.iloc[again].astype(str).tolist():
            raise InputError(
                f"{file}: lines {table.index[first]} and {table.index[again]} give different "
                "values for one sample. Keep one."
            )
    return values.iloc[found]


def _match(keys: list[str], wanted: list[str]) -> tuple[Ints, list[tuple[int, int]]]:
    """Return where each wanted key first stands, or -1, and the pairs of rows that share a key."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(key, row), row) for row, key in enumerate(keys)]
    return np.array([first.get(key, -1) for key in wanted]), [(a, b) for a, b in pairs if a != b]


def _vector(cell: object) -> list[Any]:
    """Return the values of a cell that holds a whole vector, or nothing."""
    if isinstance(cell, str) and cell.startswith("["):
        return cell.strip("[]").replace(",", " ").split()
    return cell if isinstance(cell, list) else []


def _numbers(table: pd.DataFrame, file: Path) -> Floats:
    if table.columns.empty:
        raise InputError(f"{file}: no columns of numbers. Add one for each feature.")
    blocks = []
    for name, column in table.items():
        if _vector(column.iloc[0]):
            block = pd.DataFrame([_vector(cell) or [None] for cell in column.tolist()])
        else:
            block = column.to_frame()
        numbers = np.column_stack([_parse(part) for _, part in block.items()])
        if (faulty := np.flatnonzero(~np.isfinite(numbers).all(axis=1))).size:
            raise InputError(
                f"{file}:{table.index[faulty[0]]}: {name} is {str(column.iloc[faulty[0]])[:40]!r}. "
                "Every value must be a finite number; remove columns that hold anything else."
            )
        blocks.append(numbers)
    return np.hstack(blocks)


def _parse(column: pd.Series) -> Floats:
    if column.dtype == "str":
        column = column.str.replace(",", ".")  # spreadsheets in many locales write 0,25
    with np.errstate(over="ignore"):
        return pd.to_numeric(column, errors="coerce").to_numpy(dtype=np.float32, na_value=np.nan)
