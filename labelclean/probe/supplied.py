"""Features and probabilities that users bring from their own models."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints
from labelclean.dataset.paths import locate
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import column_key, read_table
from labelclean.errors import InputError
from labelclean.formats.memory import InMemory, as_array, is_path, named, text_of
from labelclean.formats.tables.columns import LABEL_NAMES, PATH_NAMES, find_columns
from labelclean.formats.tables.joining import IMAGE_TABLE
from labelclean.probe.column_order import require_order
from labelclean.runtime.observer import Observer
from labelclean.settings import Numbers, ReadOptions
from labelclean.streaming import MOST_HELD_ROWS, Rows, mapped, select, streamed_npy
from labelclean.wording import listing

# A table may repeat the manifest. These columns are never evidence.
_NOT_FEATURES = {"truelabel", "split", "group", "id", *chain(*PATH_NAMES, *LABEL_NAMES)}
_ROW_NUMBERS = re.compile(r"unnamed:?\d+|index")
# Two decimals in each cell put a row's sum off by up to half a hundredth for each class.
_ROUNDING_PER_CLASS = 0.005
_LARGEST_ROUNDING = 0.1
_LEAST_PROBABILITY = 1e-9


class _Supplied(NamedTuple):
    """Numbers in the dataset's row order."""

    name: str  # of the file, or of the argument
    values: Floats | pd.DataFrame  # a table is indexed by line number, or in memory by position
    first_row: int  # as messages count the rows of an array


def read_features(
    given: Numbers, dataset: Dataset, observer: Observer, memory: InMemory | None = None
) -> Rows:
    """Return (n, d) features in the dataset's row order. A large .npy file is streamed."""
    if is_path(given) and Path(given).suffix.lower() == ".npy" and len(dataset) > MOST_HELD_ROWS:
        values = _read_array(Path(given))
        if isinstance(values, np.memmap) and values.flags.c_contiguous:
            _require_shape(values, str(given), dataset)
            features = select(streamed_npy(values), convert=_as_float32)
            _require_finite(features, str(given), 1)
            return features
    source, table, _ = _load(given, "features", dataset, memory)
    if not isinstance(table, pd.DataFrame):
        return table
    described = list(dataset.role_columns)
    # In memory, features are often some columns of the very table that holds the labels.
    if memory is None and not (is_path(given) and dataset.source.samefile(source)):
        described += list(dataset.columns)
    excluded = _NOT_FEATURES | set(map(column_key, described))
    names = [
        name
        for name in table.columns
        if column_key(name) not in excluded and not _ROW_NUMBERS.fullmatch(column_key(name))
    ]
    names = [name for name in names if _vector(table[name].iloc[0])] or names
    observer.info(f"Features are the columns {listing(names, 4)} of {source}")
    return _numbers(table[names], source)


def read_probabilities(given: Numbers, dataset: Dataset, memory: InMemory | None = None) -> Floats:
    """Return (n, classes) probabilities in the dataset's row and class order."""
    source, values, first_row = _load(given, "pred_probs", dataset, memory)
    table = values if isinstance(values, pd.DataFrame) else None
    values, order = _by_class(values, source, dataset, memory)
    sums = values.sum(axis=1, dtype=np.float64)
    slack = min(_ROUNDING_PER_CLASS * len(order), _LARGEST_ROUNDING) + 1e-6
    if (faulty := np.flatnonzero((np.abs(sums - 1) > slack) | (values.min(axis=1) < -1e-6))).size:
        row = faulty[0]
        place = f" row {row + first_row}" if table is None else table.index[row]
        raise InputError(
            f"{source}:{place}: the probabilities sum to {sums[row]:.4g}, and the least is "
            f"{values[row].min():.4g}. Each row must be non-negative and sum to one "
            f"({faulty.size:,} are not). If these are logits, apply a softmax. If the model "
            "knows more classes than the dataset has, leave those out and renormalise."
        )
    columns = pd.Index(order).get_indexer(pd.Index(dataset.classes))
    require_order(values, np.append(columns, -1)[dataset.labels], order, source, table is not None)
    values = values.clip(min=0)[:, columns]
    if len(columns) < len(order):
        values += _LEAST_PROBABILITY  # all of a row's may lie in classes that the dataset lacks
        sums = values.sum(axis=1, dtype=np.float64)
    return np.asarray(values / sums[:, None])


def read_tag_probabilities(
    given: Numbers, images: Dataset, memory: InMemory | None = None
) -> Floats:
    """Return (images, classes) chances that each image has each tag. Rows need not sum to one."""
    source, values, first_row = _load(given, "pred_probs", images, memory)
    lines = values.index if isinstance(values, pd.DataFrame) else None
    values, order = _by_class(values, source, images, memory)
    if (faulty := np.flatnonzero((np.abs(values - 0.5) > 0.5 + 1e-6).any(axis=1))).size:
        place = f" row {faulty[0] + first_row}" if lines is None else lines[faulty[0]]
        raise InputError(
            f"{source}:{place}: a tag's probability must lie between 0 and 1 ({faulty.size:,} "
            "rows have others). If these are logits, apply a sigmoid."
        )
    return np.asarray(values.clip(0, 1)[:, pd.Index(order).get_indexer(pd.Index(images.classes))])


def _by_class(
    values: Floats | pd.DataFrame, source: str, dataset: Dataset, memory: InMemory | None
) -> tuple[Floats, list[str]]:
    """Return the probabilities as an array, and the class of each of its columns."""
    if not isinstance(values, pd.DataFrame):
        return values, _array_order(values.shape[1], source, dataset, memory)
    if absent := [name for name in dataset.classes if name.strip() not in values]:
        raise InputError(
            f"{source}: no column for {listing(absent)}. Name one probability column after "
            f"each class. The header has: {listing(list(values.columns))}"
        )
    return _numbers(values[[name.strip() for name in dataset.classes]], source), dataset.classes


def _array_order(width: int, source: str, dataset: Dataset, memory: InMemory | None) -> list[str]:
    """Return the class that each column stands for, which the dataset may have no sample of."""
    order = dataset.classes if memory is None else memory.column_order
    if width == len(order):
        return order
    if width == len(dataset.classes):
        return [name for name in order if name in set(dataset.classes)]
    indices = [str(index) for index in range(width)]
    if memory is not None and memory.has_numbers and set(order) <= set(indices):
        return indices
    raise InputError(
        f"{source}: {width} columns for {len(order)} classes. Give one column for each class, in "
        f"this order: {listing(order)}"
        + ". If -1 means no label, make it a missing value."
        * ("-1" in order)
    )


def _load(given: Numbers, argument: str, dataset: Dataset, memory: InMemory | None) -> _Supplied:
    if is_path(given):
        file = Path(given)
        if file.suffix.lower() == ".npy":
            return _Supplied(str(file), _checked(_read_array(file), str(file), dataset, 1), 1)
        table = read_table(file, lambda names: len(names) > 1 and bool(_key_columns(names)))
        return _Supplied(str(file), _keyed(table, str(file), file.parent, dataset), 1)
    if isinstance(given, pd.DataFrame | pd.Series):
        table = pd.DataFrame(given)
        is_array = isinstance(given, pd.Series) or isinstance(table.columns, pd.RangeIndex)
        table = named(table.rename(columns=text_of), argument, ReadOptions())
        if _key_columns(list(table.columns)) and not isinstance(given, pd.Series):
            table = _keyed(table.reset_index(drop=True), argument, Path(), dataset)
        else:
            rows = _aligned(table.index, argument, dataset, memory)
            table = table.iloc[rows].set_axis(rows)
        if not is_array:
            return _Supplied(argument, table, 0)
        given = _numbers(table, argument)
    return _Supplied(argument, _checked(_in_memory(given, argument), argument, dataset, 0), 0)


def _aligned(index: pd.Index, argument: str, dataset: Dataset, memory: InMemory | None) -> Ints:
    """Return a table's row for each sample: by the index, as in pandas, if that says anything."""
    is_plain = index.equals(pd.RangeIndex(len(index)))
    if memory is not None and isinstance(memory.given, pd.DataFrame | pd.Series):
        wanted = memory.table.index
        if index.equals(wanted):
            return dataset.positions
        is_usable = index.is_unique and index.nlevels == wanted.nlevels
        rows = index.get_indexer(wanted) if is_usable else np.full(len(wanted), -1)
        if (rows >= 0).all() and not (is_plain and len(index) == len(wanted)):
            return rows[dataset.positions]
        if (rows >= 0).all() or not is_plain:
            raise InputError(
                f"{argument}: its index differs from the data's, so it is not clear which row "
                f"describes which sample. Pass {argument}.loc[data.index] to match them by the "
                f"index, or {argument}.to_numpy() to match them by position."
            )
    if len(index) != len(dataset):
        raise InputError(
            f"{argument} has {len(index)} rows, and {dataset.source} has {len(dataset)}. Give one "
            "row for each, in order, or add an `id` or `path` column."
        )
    return np.arange(len(index))


def _in_memory(given: Any, argument: str) -> Floats:
    try:
        values = as_array(given)
        if values.dtype.kind in "fiubO":
            return values.astype(float) if values.dtype == object else values
    except ValueError, TypeError:
        pass
    raise InputError(
        f"{argument}: this {type(given).__name__} is not an array of numbers. Give every sample "
        "a row of the same length, or pass a file's path."
    )


def _read_array(file: Path) -> Floats:
    try:
        values = np.load(file, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or "not a .npy array of numbers"
        raise InputError(f"{file}: {reason}. Write it with numpy.save.") from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiub":
        raise InputError(f"{file}: not a .npy array of numbers. Write it with numpy.save.")
    return values


def _checked(values: Floats, source: str, dataset: Dataset, first_row: int) -> Floats:
    """Return a copy, which the methods are free to change."""
    _require_shape(values, source, dataset)
    numbers = _as_float32(values)
    _require_finite(numbers, source, first_row)
    return numbers


def _require_shape(values: Floats, source: str, dataset: Dataset) -> None:
    if values.ndim != 2 or len(values) != len(dataset) or not values.shape[1]:
        raise InputError(
            f"{source}: the array's shape is {values.shape}, and {dataset.source} has "
            f"{len(dataset)} rows. Give a two-dimensional array with one row for each, in order."
        )


def _as_float32(values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.array(values, dtype=np.float32, order="C")


def _require_finite(numbers: Rows, source: str, first_row: int) -> None:
    if (
        faulty := np.flatnonzero(~mapped(lambda part: np.isfinite(part).all(axis=1), numbers))
    ).size:
        raise InputError(
            f"{source}: NaN or infinity in row {listing((faulty + first_row).tolist())}. "
            "Compute those rows again, or take their samples out of the manifest and the array."
        )


def _key_columns(names: Sequence[str]) -> list[str]:
    return find_columns(names, [], "id")[:1] + find_columns(names, PATH_NAMES)[:1]


def _keyed(table: pd.DataFrame, file: str, folder: Path, dataset: Dataset) -> pd.DataFrame:
    """Return the table's row for each sample, without the key columns."""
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
            attempts += [_match(locate(keys, base), dataset.files) for base in (root, folder)]
            if dataset.format == IMAGE_TABLE:  # its names need not lead to the images
                attempts.append(_match(keys, dataset.paths.tolist()))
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


def _vector(cell: Any) -> list[Any]:
    """Return the values of a cell that holds a whole vector, or nothing."""
    if isinstance(cell, str) and cell.startswith("["):
        return cell.strip("[]").replace(",", " ").split()
    return list(cell) if isinstance(cell, list) or getattr(cell, "ndim", 0) > 0 else []


def _numbers(table: pd.DataFrame, file: str) -> Floats:
    if table.columns.empty:
        raise InputError(f"{file}: no columns of numbers. Add one for each feature.")
    blocks = []
    for name, column in table.items():
        if getattr(column.iloc[0], "ndim", 0):  # arrays, which need no parsing
            block = pd.DataFrame(_in_memory(column, file).reshape(len(column), -1))
        elif _vector(column.iloc[0]):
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
