"""Output folders: a run replaces its own earlier files, whole or not at all, and no others."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from labelclean.errors import InputError
from labelclean.settings import OUTPUT_ROOT, AnyPath
from labelclean.wording import listing

# Lists the files that each command wrote here, so that none is ever read as data.
MARKER = ".labelclean-output"


def write_json(path: Path, content: object) -> None:
    """Write strict, readable JSON."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def owners_in(folder: Path) -> dict[str, str]:
    """Return the command that wrote each of labelclean's own files in a folder."""
    try:
        return dict(json.loads((folder / MARKER).read_bytes())["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


class OutputFolder:
    """The folder that one command writes into."""

    def __init__(self, out: AnyPath | None, command: str) -> None:
        self.path = Path(OUTPUT_ROOT, command) if out is None else Path(out)
        self.command = command

    def reserve(self, names: Iterable[str], inputs: Iterable[AnyPath | None] = ()) -> None:
        """Check, before any long work, that these files can be written without harm."""
        targets = [self.path / name for name in names]
        sources = {Path(source).resolve() for source in inputs if source is not None}
        for target in targets:
            if target.resolve() in sources:
                raise InputError(
                    f"{target} is this run's input, and would be replaced by its output. "
                    "Pass --out with another folder."
                )
        self._refuse_foreign(targets)
        with self.writing():
            tempfile.TemporaryFile(dir=self.path).close()

    def withdraw(self, names: Iterable[str]) -> None:
        """Delete those of these files that this command wrote, so that none outlives a failure."""
        for name in filter(self.owns, names):
            with self.writing():
                (self.path / name).unlink(missing_ok=True)

    def owns(self, name: str) -> bool:
        return owners_in(self.path).get(name) == self.command

    def read_own(self, name: str) -> bytes | None:
        """Return a file that this command wrote, if it is still there."""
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
        with (
            self.writing(),
            tempfile.TemporaryDirectory(prefix=".unfinished-", dir=self.path) as scratch,
        ):
            yield Path(scratch)
            self._move_in(Path(scratch), keeps_others)

    def _move_in(self, scratch: Path, keeps_others: bool) -> None:
        files = sorted(file for file in scratch.rglob("*") if file.is_file())
        names = [file.relative_to(scratch).as_posix() for file in files]
        self._refuse_foreign([self.path / name for name in names])
        owners = owners_in(self.path)
        outdated = {name for name, owner in owners.items() if owner == self.command} - set(names)
        for name in () if keeps_others else outdated:
            # The marker is only a file, so it is not trusted to point outside the folder.
            file = self.path / name
            if file.parent.resolve().is_relative_to(self.path.resolve()) and file.name != "..":
                file.unlink(missing_ok=True)
                with suppress(OSError):  # an emptied folder would be taken for an empty class
                    for parent in Path(name).parents[:-1]:
                        (self.path / parent).rmdir()
            del owners[name]
        owners.update(dict.fromkeys(names, self.command))
        write_json(scratch / MARKER, {"format_version": 1, "files": owners})
        for name in (MARKER, *names):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(scratch / name, self.path / name)

    def _refuse_foreign(self, targets: list[Path]) -> None:
        owners = owners_in(self.path)
        owned = {self.path / name for name in owners if owners[name] == self.command}
        foreign = [target for target in targets if os.path.lexists(target) and target not in owned]
        if foreign:
            raise InputError(
                f"labelclean {self.command} did not write {listing(foreign)}, and will not "
                "replace it. Move it, or pass --out with another folder."
            )
