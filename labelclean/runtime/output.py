"""Output folders: a run replaces its own earlier files, whole or not at all, and no others.

A file that was edited since it was written is somebody's work, and is never replaced.
"""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from labelclean.errors import InputError
from labelclean.runtime.hardware import has_locks
from labelclean.runtime.ledger import MARKER, Ledger, Stamp, digest_of
from labelclean.settings import OUTPUT_ROOT, AnyPath
from labelclean.wording import listing

__all__ = ["MARKER", "OutputFolder", "owners_in", "refuse_incomplete", "write_json"]

_SCRATCH = ".unfinished-"
# Is there only while a command's files are moving into place, or if it was killed meanwhile.
_INCOMPLETE = "INCOMPLETE-{}.txt"
_INCOMPLETE_NOTE = "labelclean {} was stopped while it filled this folder. Run it again.\n"
_WRITE_DATASETS = ("export", "demo")
_MOST_LINKS = 40  # in a chain, as on Linux


def write_json(path: Path, content: Any, matrix: str | None = None) -> None:
    """Write strict, readable JSON. The `matrix` under one key gets a line for each row."""
    outline = content if matrix is None else content | {matrix: None}
    text = json.dumps(outline, indent=2, ensure_ascii=False, allow_nan=False)
    with path.open("w", encoding="utf-8") as file:
        if matrix is not None:
            before, key, text = text.partition(f'\n  "{matrix}": ')
            file.write(f"{before}{key}[")
            for number, row in enumerate(content[matrix]):
                file.write(f"{',' * bool(number)}\n    {json.dumps(row, allow_nan=False)}")
            text = "\n  ]" + text.removeprefix("null")
        file.write(text + "\n")


def owners_in(folder: Path) -> dict[str, str]:
    """Return the command that wrote each of labelclean's own files in a folder."""
    return Ledger.read(folder).owners


def refuse_incomplete(data: AnyPath) -> None:
    """Stop if a file, or a dataset's folder, is output that a killed run left half in place."""
    data = Path(os.path.realpath(data))
    for folder in (data, *data.parents):
        notes = folder.glob(_INCOMPLETE.format("*")) if os.path.isfile(folder / MARKER) else ()
        for note in notes:
            command = note.stem.partition("-")[2]
            files = (folder / name for name in Ledger.read(folder).files_of(command))
            holds = command in _WRITE_DATASETS
            if any(file == data or (holds and file.is_relative_to(data)) for file in files):
                raise InputError(
                    f"{folder} is incomplete: `labelclean {command}` was stopped while it moved "
                    "its files there. Run that command again."
                )


class OutputFolder:
    """The folder that one command writes into."""

    def __init__(
        self, out: AnyPath | None, command: str, replaceable: Collection[str] = ()
    ) -> None:
        """`replaceable` names files that the user has asked to replace, whatever they hold."""
        self.path = Path(OUTPUT_ROOT, command) if out is None else Path(out)
        self.command, self._replaceable = command, replaceable
        try:
            self.path.stat()
        except OSError as error:
            if error.errno == errno.ELOOP or os.path.islink(self.path):
                fault = "in a circle" if error.errno == errno.ELOOP else "nowhere"
                raise InputError(
                    f"Cannot write into {self.path}: a link leads {fault}. "
                    "Remove the link, or pass --out with another folder."
                ) from error

    def reserve(self, names: Iterable[str], inputs: Iterable[AnyPath | None] = ()) -> None:
        """Check, before any long work, that these files can be written without harm."""
        names, ledger = list(names), Ledger.read(self.path)
        root = os.path.realpath(self.path)
        replaced = {
            os.path.normpath(os.path.join(root, name))
            for name in (*names, *ledger.files_of(self.command))
        }
        for step in _link_chains(filter(None, inputs)) if replaced else ():
            if step in replaced:
                raise InputError(
                    f"{self.path / os.path.relpath(step, root)} is this run's input, and would be "
                    "replaced by its output. Pass --out with another folder."
                )
        with self.writing():
            self._refuse_harm(ledger, names)
            self._discard_abandoned()
            tempfile.TemporaryFile(dir=self.path).close()

    def withdraw(self, names: Iterable[str]) -> None:
        """Delete those of these files that this command wrote, so that none outlives a failure."""
        for name in filter(self.owns, names):
            with self.writing():
                (self.path / name).unlink(missing_ok=True)

    def owns(self, name: str) -> bool:
        """Say whether this command wrote a file, and nobody has edited it since."""
        ledger = Ledger.read(self.path)
        return ledger.owners.get(name) == self.command and not ledger.is_edited(name)

    def read_own(self, name: str) -> bytes | None:
        """Return a file that this command wrote, if it is still there as it was."""
        if not (self.owns(name) and (self.path / name).is_file()):
            return None
        with self.writing():
            return (self.path / name).read_bytes()

    def amend(self, name: str, content: bytes) -> None:
        """Add or replace one file, and keep the others. Another's file of that name stays."""
        if self.owns(name) or not os.path.lexists(self.path / name):
            with self.publishing(keeps_others=True) as scratch:
                (scratch / name).write_bytes(content)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Make the folder, and name the fix if it is read-only or its disk fills."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write into {self.path}: {error.strerror or error}. "
                "Pass --out with a folder that can be written."
            ) from error

    @contextmanager
    def publishing(self, keeps_others: bool = False) -> Iterator[Path]:
        """Yield a scratch folder, whose files move into place once all of them are written."""
        with self.writing():
            self._discard_abandoned()
            with (
                tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=self.path) as scratch,
                _claim(Path(scratch)),
            ):
                (files := Path(scratch, "files")).mkdir()
                yield files
                self._move_in(files, keeps_others)

    def _discard_abandoned(self) -> None:
        """A killed run leaves its scratch folder. A live one holds the lock in it."""
        for scratch in self.path.glob(f"{_SCRATCH}*"):
            if scratch.is_dir() and not scratch.is_symlink():
                with suppress(OSError):
                    _claim(scratch).close()
                    shutil.rmtree(scratch)

    def _move_in(self, new: Path, keeps_others: bool) -> None:
        names, empty = _contents(new)
        digests = {name: digest_of(os.path.join(new, name)) for name in names}
        ledger = Ledger.read(self.path)
        self._refuse_harm(ledger, names, keeps_others)
        ledger.stamp_older_files()
        earlier = [] if keeps_others else ledger.files_of(self.command)
        were_empty = [n for n, owner in ledger.empty_folders.items() if owner == self.command]
        were_empty *= not keeps_others
        # A file at the top, such as a checkpoint, is replaced in one step and is never absent.
        leaving = [name for name in earlier if "/" in name or name not in digests]
        # Deleting many files takes minutes, so a folder of nothing else is first moved aside.
        whole = self._folders_holding_only(set(leaving))
        leaving = [name for name in leaving if name.partition("/")[0] not in whole]
        aside = new.with_name("replaced")
        aside.mkdir()
        note = self.path / _INCOMPLETE.format(self.command)
        ends_note = not (keeps_others and note.exists())

        for name, digest in digests.items():
            before = ledger.stamps[name].digests if name in ledger.stamps else []
            ledger.owners[name], ledger.stamps[name] = self.command, Stamp([*before, digest])
        ledger.empty_folders |= dict.fromkeys(empty, self.command)
        ledger.save(new.parent)
        emptied = [*_folders_of(leaving), *were_empty, *_folders_of(were_empty)]

        def finish() -> None:
            """Can be run again, from wherever it was stopped."""
            note.write_text(_INCOMPLETE_NOTE.format(self.command))
            for name in whole:
                if not (aside / name).exists():
                    os.replace(self.path / name, aside / name)
            while leaving:
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.unlink(os.path.join(self.path, leaving[-1]))
                leaving.pop()
            emptied.sort()
            while emptied:  # an emptied folder would be taken for an empty class
                with suppress(OSError):
                    os.rmdir(os.path.join(self.path, emptied.pop()))
            _merge(new, self.path)
            for name in ledger.owners.keys() & set(earlier) - digests.keys():
                ledger.forget(name)
            for name in set(were_empty) - set(empty):
                ledger.empty_folders.pop(name, None)
            for name, digest in digests.items():
                ledger.stamps[name] = Stamp.of(os.path.join(self.path, name), digest)
            ledger.save(new.parent)
            if ends_note:
                note.unlink()

        try:
            finish()
        except KeyboardInterrupt:  # the earlier output is partly gone, so the only way is on
            finish()
            raise

    def _folders_holding_only(self, names: set[str]) -> set[str]:
        tops = {name.partition("/")[0] for name in names if "/" in name}
        return {
            top
            for top in tops
            if (self.path / top).is_dir() and not os.path.ismount(self.path / top)
            if names.issuperset(f"{top}/{name}" for name in _contents(self.path / top)[0])
        }

    def _refuse_harm(self, ledger: Ledger, names: list[str], keeps_others: bool = False) -> None:
        own = set(ledger.files_of(self.command))
        touched = own & set(names) if keeps_others else own

        def is_there(name: str) -> bool:
            return os.path.lexists(os.path.join(self.path, name))

        foreign = [name for name in names if name not in own and is_there(name)]
        # Behind a link lie somebody else's files, whatever they are called.
        foreign += [
            name
            for name in _folders_of([*names, *touched]) - own
            if os.path.islink(self.path / name) or os.path.isfile(self.path / name)
        ]
        if foreign:
            raise InputError(
                f"labelclean {self.command} did not write "
                f"{listing([self.path / name for name in foreign])}, and will not replace it. "
                "Move it, or pass --out with another folder."
            )
        if edited := sorted(filter(ledger.is_edited, touched.difference(self._replaceable))):
            by_time = (
                " An earlier version wrote this folder, so only the files' times could be compared."
                * any(name not in ledger.stamps for name in edited)
            )
            self.refuse_edits(edited, by_time)

    def refuse_edits(self, names: list[str], remark: str = "") -> None:
        raise InputError(
            f"{self.path} has files that were edited since labelclean {self.command} wrote it: "
            f"{listing(names, 5)}.{remark} This run would lose those edits. Move or delete these "
            "files, or pass --out with another folder."
        )


def _claim(scratch: Path) -> ExitStack:
    """Lock a scratch folder until the process ends, however it does. Raises OSError if taken."""
    from filelock import FileLock

    stack = ExitStack()
    if has_locks(scratch.parent):
        stack.enter_context(FileLock(scratch / ".lock", timeout=0))
    return stack


def _link_chains(files: Iterable[AnyPath]) -> Iterator[str]:
    """Yield each file, and every link on the way to its bytes: it needs them all."""
    real_folder = cache(os.path.realpath)
    for file in map(str, files):
        for _ in range(_MOST_LINKS):
            folder, name = os.path.split(file)
            folder = real_folder(folder)
            yield (step := os.path.join(folder, name))
            if not os.path.islink(step):
                break
            file = os.path.join(folder, os.readlink(step))


def _contents(root: Path) -> tuple[list[str], list[str]]:
    """Return the names of the files under a folder, and of its empty folders."""
    names, empty = [], []
    for folder, folders, files in os.walk(root):
        prefix = "" if folder == str(root) else f"{Path(folder).relative_to(root).as_posix()}/"
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        names += [prefix + name for name in (*files, *links)]
        if prefix and not folders and not files:
            empty.append(prefix[:-1])
    return sorted(names), empty


def _folders_of(names: Iterable[str]) -> set[str]:
    parents = {name.rpartition("/")[0] for name in names} - {""}
    return parents | _folders_of(parents) if parents else parents


def _merge(source: Path, target: Path) -> None:
    """Move a folder's contents: whole folders where possible, and last the files that list them."""
    for entry in sorted(source.iterdir(), key=lambda entry: (not entry.is_dir(), entry.name)):
        if entry.is_dir() and (target / entry.name).is_dir():
            _merge(entry, target / entry.name)
        else:
            os.replace(entry, target / entry.name)
