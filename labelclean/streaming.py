"""Arrays too large to hold, whose rows are read or computed when they are asked for."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats, Ints, Mask, sum_by
from labelclean.errors import InputError

MOST_HELD_ROWS = 20_000
_ROWS_PER_STEP = 2048

Array = NDArray[Any]


class Streamed:
    """Stands for an array. Indexing it by rows gives a plain one, which is not kept."""

    def __init__(self, count: int, read: Callable[[Ints], Array]) -> None:
        self._count, self._read = count, read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice | Ints | Mask) -> Array:
        if isinstance(rows, slice):
            return self._read(np.arange(*rows.indices(self._count)))
        return self._read(np.flatnonzero(rows) if rows.dtype == bool else np.asarray(rows, int))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (self._count, *self[:1].shape[1:])


Rows = Array | Streamed


def select(
    source: Rows, rows: Ints | None = None, convert: Callable[[Array], Array] = lambda part: part
) -> Streamed:
    """Stand for `convert(source[rows])`. `convert` treats each row by itself, and gets a copy."""
    if rows is None:
        return Streamed(len(source), lambda chosen: convert(source[chosen]))
    return Streamed(len(rows), lambda chosen: convert(source[rows[chosen]]))


def steps(count: int, size: int = _ROWS_PER_STEP) -> Iterator[slice]:
    """Divide rows into runs that are small enough to hold."""
    return (slice(start, start + size) for start in range(0, count, size))


def mapped(function: Callable[[Array], Array], source: Rows) -> Array:
    """Return `function(source)` as a plain array. `function` treats each row by itself."""
    parts = steps(len(source))
    first = function(source[next(parts, slice(0))])
    result = np.empty((len(source), *first.shape[1:]), first.dtype)
    result[: len(first)] = first
    for part in parts:
        result[part] = function(source[part])
    return result


def held_if_small(source: Streamed) -> Rows:
    """Read a small source once, which saves reading it at every use."""
    return source if len(source) > MOST_HELD_ROWS else mapped(lambda part: part, source)


def sums_by(keys: Ints, source: Rows, key_count: int) -> Floats:
    """Add up the rows of an (n, d) source that share a key."""
    sums = np.zeros((key_count, source.shape[1]), dtype=np.float32)
    for part in steps(len(source)):
        present, own = np.unique(keys[part], return_inverse=True)
        sums[present] += sum_by(own, source[part], len(present))
    return sums


def streamed_npy(array: np.memmap[Any, Any]) -> Streamed:
    """Read the rows of a C-ordered file. Through the map, every page would stay resident."""
    path, dtype, shape, offset = str(array.filename), array.dtype, array.shape, array.offset
    row_bytes, opened = array.strides[0], os.stat(path)

    def read(rows: Ints) -> Array:
        values = np.empty((len(rows), *shape[1:]), dtype)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        with suppress(OSError), open(path, "rb") as file:
            for start, stop in pairwise([*starts, len(rows)]):
                file.seek(offset + int(rows[start]) * row_bytes)
                file.readinto(values[start:stop].view(np.uint8).data)
            now = os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns) == (opened.st_size, opened.st_mtime_ns):
                return values
        raise InputError(f"{path} was changed or removed during the run. Run it again.")

    return Streamed(len(array), read)


def save_npy(file: IO[bytes], source: Rows) -> None:
    """Write what `np.save` would."""
    header = np.lib.format.header_data_from_array_1_0(source[:1])
    np.lib.format.write_array_header_1_0(
        file, header | {"shape": source.shape, "fortran_order": False}
    )
    for part in steps(len(source)):
        file.write(source[part].tobytes())
