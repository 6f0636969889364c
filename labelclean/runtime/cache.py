"""A store of results by content. It only saves time: a run goes on without it, and is the same."""

import copy
import hashlib
import json
import os
import re
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from platformdirs import user_cache_path

from labelclean.errors import InputError
from labelclean.runtime.hardware import has_locks
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath

# Raise it when decoding or features change, so that old entries are no longer found.
_VERSION = 2
_KEYS_PER_QUERY = 500
_CREATE = "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB, checksum)"
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Cache:
    """One SQLite file for each combination of settings. Several processes may share it."""

    def __init__(
        self, folder: AnyPath | None, kind: str, settings: object, observer: Observer
    ) -> None:
        folder = folder or os.environ.get("LABELCLEAN_CACHE_DIR")
        root = Path(folder) if folder else user_cache_path("labelclean", appauthor=False)
        tag = hashlib.sha256(json.dumps([_VERSION, settings]).encode()).hexdigest()[:16]
        self._file = root.expanduser() / f"{kind}-{tag}.sqlite"
        self._observer = observer
        self._database: sqlite3.Connection | None = None
        self._readable = self._writable = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def fetch(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Yield the intact entries among these keys."""
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            found = []
            with self._tolerating_faults():
                wanted = keys[start : start + _KEYS_PER_QUERY]
                found = _select(self._open(), wanted) if self._readable else []
            yield from _intact(found)

    def store(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Keep entries. Once this returns they survive the death of the process."""
        if self._writable and (entries := list(entries)):
            with self._tolerating_faults(writing=True):
                _insert(self._open(), entries)
            if self._file.suffix != ".sqlite":  # another run may absorb a part, and remove it
                self._close()

    def part(self, number: int) -> Cache:
        """Return a file for one process to write by itself, which is safe without locks."""
        part = copy.copy(self)
        part._file, part._database = self._file.with_suffix(f".part{number}"), None
        return part

    def absorb_parts(self) -> None:
        """Merge the files that single processes wrote, even if they were killed."""
        for file in sorted(self._file.parent.glob(f"{self._file.stem}.part*")):
            if number := re.fullmatch(r"\.part(\d+)", file.suffix):
                with self.part(int(number[1])) as part, part._tolerating_faults():
                    rows = part._open().execute("SELECT * FROM entries")
                    while self._writable and (found := rows.fetchmany(_KEYS_PER_QUERY)):
                        self.store(_intact(found))
                    part._close()
                    if self._writable:
                        file.unlink(missing_ok=True)

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # Without locks two writers can damage a file, which the checksums then catch.
            unlocked = f"{self._file.absolute().as_uri()}?nolock=1"
            target = self._file if has_locks(self._file.parent) else unlocked
            self._database = sqlite3.connect(target, timeout=60, uri=isinstance(target, str))
            # Checksums catch what a power cut damages, so there is no need to wait for the disk.
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute(_CREATE)
        return self._database

    def _close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    @contextmanager
    def _tolerating_faults(self, writing: bool = False) -> Iterator[None]:
        try:
            try:
                yield
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGED:
                    raise
                self._close()
                self._file.unlink(missing_ok=True)
        except (OSError, sqlite3.Error) as error:
            if self._writable:
                self._observer.warn(
                    f"Going on without the cache in {self._file.parent}: {error}. "
                    "Pass --cache-dir with a folder that can be written."
                )
            # What was stored before the disk filled up can still be read.
            self._readable, self._writable = self._readable and writing, False


class RereadCache(Cache):
    """A cache that one run reads back from. What it cannot keep goes to a temporary file."""

    _spare: sqlite3.Connection | None = None

    def fetch(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            wanted = keys[start : start + _KEYS_PER_QUERY]
            if self._spare is not None:
                found = dict(_intact(_select(self._spare, wanted)))
                yield from found.items()
                wanted = [key for key in wanted if key not in found]
            yield from super().fetch(wanted)

    def store(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        super().store(entries := list(entries))
        if self._writable:
            return
        try:
            if self._spare is None:
                # SQLite gives a database with no name a temporary file, once it needs one.
                self._spare = sqlite3.connect("", check_same_thread=False)
                weakref.finalize(self, self._spare.close)
                self._spare.execute(_CREATE)
            _insert(self._spare, entries)
        except sqlite3.Error as error:
            raise InputError(
                f"Neither {self._file.parent} nor a temporary file can be written: {error}. "
                "Pass --cache-dir with a folder that has room."
            ) from error


def _select(database: sqlite3.Connection, keys: Sequence[bytes]) -> list[Any]:
    query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(keys))})"
    return database.execute(query, keys).fetchall()


def _insert(database: sqlite3.Connection, entries: Iterable[tuple[bytes, bytes]]) -> None:
    rows = [(key, value, _checksum(key, value)) for key, value in entries]
    with database:
        database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)


def _intact(rows: Iterable[tuple[Any, Any, Any]]) -> Iterator[tuple[bytes, bytes]]:
    for key, value, checksum in rows:
        if (
            isinstance(key, bytes)
            and isinstance(value, bytes)
            and checksum == _checksum(key, value)
        ):
            yield key, value


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
