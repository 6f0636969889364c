"""Opening an image, whether it is a file, a cell of a Parquet file or a part of a labelme file.

A cell's path leads through its file, as in `train-0.parquet/image-17-of-900/cat.png`. Nothing is
unpacked to a lasting place, so a manifest of such paths holds for as long as the Parquet file
does. The count of rows keeps a path from naming another image once rows have been removed.
"""

import base64
import io
import json
import os
import re
import tempfile
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator
from itertools import accumulate
from typing import IO, Any, BinaryIO
from urllib.parse import quote, unquote

_CELL = re.compile(r"(.+\.parquet)[/\\]([^/\\]+)-(\d+)-of-(\d+)[/\\][^/\\]+", re.IGNORECASE)
_IN_LABELME = re.compile(r"(.+\.json)[/\\]imageData[/\\][^/\\]+", re.IGNORECASE)
_HELD_BYTES = 256 << 20
# A row group is decoded whole, so a larger one is copied once to an unnamed temporary file.
_LARGEST_HELD_GROUP_BYTES = 32 << 20
ROWS_PER_BATCH = 64


def cell_path(file: str, column: str, row: int, rows: int, name: str) -> str:
    """Name the image in one row, which is counted from 1."""
    return os.path.join(file, f"{quote(column, safe='')}-{row}-of-{rows}", name)


def labelme_path(file: str, name: str) -> str:
    """Name the image that a labelme file holds."""
    return os.path.join(file, "imageData", name or "image.png")


def is_embedded(path: str) -> bool:
    return bool(_IN_LABELME.fullmatch(path) or _CELL.fullmatch(path)) and not os.path.exists(path)


def open_image(path: str) -> BinaryIO | None:
    """Open an image for reading, or return None if there is none. May raise OSError."""
    if os.path.isfile(path):  # also keeps us from waiting on a pipe
        return open(path, "rb")
    if (inside := _IN_LABELME.fullmatch(path)) and os.path.isfile(inside[1]):
        with open(inside[1], "rb") as stream:
            try:
                return io.BytesIO(base64.b64decode(json.load(stream)["imageData"]))
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                raise OSError(0, "its imageData is damaged") from error
    cell = _CELL.fullmatch(path)
    if cell is None or not os.path.isfile(cell[1]):
        return None
    try:
        content = _cells.read(cell[1], unquote(cell[2]), int(cell[3]), int(cell[4]))
    except (OSError, ValueError, NotImplementedError) as error:
        raise OSError(0, f"{os.path.basename(cell[1])} is damaged") from error
    if isinstance(content, str):  # Hugging Face allows a path in the place of the bytes
        beside = os.path.join(os.path.dirname(cell[1]), content)
        return open(beside, "rb") if os.path.isfile(beside) else None
    return None if content is None else io.BytesIO(content)


def open_parquet(file: str | os.PathLike[str]) -> Any:
    """Open a Parquet file so that it is read page by page."""
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)


_Cell = bytes | str | None  # an image, the path of one, or nothing
_Version = tuple[str, int, int]  # a file, its size and the time of its last change


class _Cells:
    """Reads cells in any order, keeping the latest row groups."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts: dict[_Version, list[int]] = {}  # of each row group, and the end of the last
        self._held: OrderedDict[tuple[_Version, str, int], tuple[list[_Cell], int]] = OrderedDict()
        self._held_bytes = 0
        self._spilt: dict[tuple[_Version, str, int], list[slice | str | None]] = {}
        self._spill: IO[bytes] | None = None

    def read(self, file: str, column: str, row: int, rows: int) -> _Cell:
        status = os.stat(file)
        version = (file, status.st_size, status.st_mtime_ns)
        with self._lock:
            starts = self._starts_in(version)
            if not 1 <= row <= rows == starts[-1]:
                return None
            group = bisect_right(starts, row - 1) - 1
            key, place = (version, column, group), row - 1 - starts[group]
            if key not in self._held and key not in self._spilt:
                self._load(key)
            if key in self._held:
                self._held.move_to_end(key)
                return self._held[key][0][place]
            span = self._spilt[key][place]
            if not isinstance(span, slice):
                return span
            assert self._spill is not None
            self._spill.seek(span.start)
            return self._spill.read(span.stop - span.start)

    def _starts_in(self, version: _Version) -> list[int]:
        if version not in self._starts:
            with open_parquet(version[0]) as parquet:
                groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
                self._starts[version] = [0, *accumulate(group.num_rows for group in groups)]
        return self._starts[version]

    def _load(self, key: tuple[_Version, str, int]) -> None:
        (file, _, _), column, group = key
        cells, held, size = _cells_in(file, column, group), [], 0
        for cell in cells:
            held.append(cell)
            size += len(cell or "")
            if size > _LARGEST_HELD_GROUP_BYTES:
                self._spilt[key] = [*map(self._spilled, held), *map(self._spilled, cells)]
                return
        self._held[key] = held, size
        self._held_bytes += size
        while self._held_bytes > _HELD_BYTES:
            self._held_bytes -= self._held.popitem(last=False)[1][1]

    def _spilled(self, cell: _Cell) -> slice | str | None:
        if not isinstance(cell, bytes):
            return cell
        self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115 (lasts the run)
        start = self._spill.seek(0, os.SEEK_END)
        return slice(start, start + self._spill.write(cell))


def _cells_in(file: str, column: str, group: int) -> Iterator[_Cell]:
    with open_parquet(file) as parquet:
        if column not in parquet.schema_arrow.names:
            yield from [None] * parquet.metadata.row_group(group).num_rows
            return
        for batch in parquet.iter_batches(ROWS_PER_BATCH, [group], [column], use_threads=False):
            for cell in batch[0].to_pylist():
                found = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
                yield found if isinstance(found, bytes | str) else None


_cells = _Cells()
