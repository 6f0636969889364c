"""The record, in an output folder, of which command wrote each file and of what it held then."""

import hashlib
import json
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

# Lists the files that each command wrote here, so that none is ever read as data.
MARKER = ".labelclean-output"
FORMAT_VERSION = 2  # format 1 had no stamps


class Stamp(NamedTuple):
    """What a file held when it was written."""

    digests: list[str]  # two while the file is being replaced, as it may hold either
    size: int = -1
    changed_ns: int = -1  # with the size, spares reading a file that nothing has touched

    @classmethod
    def of(cls, file: str, digest: str) -> Self:
        status = os.lstat(file)
        return cls([digest], status.st_size, _changed_ns(status))


def digest_of(file: str) -> str:
    """Hash a file's bytes, or a link's target."""
    mode = os.lstat(file).st_mode
    if stat.S_ISLNK(mode):
        return hashlib.sha256(b"link" + os.fsencode(os.readlink(file))).hexdigest()[:16]
    if not stat.S_ISREG(mode):
        return ""
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _changed_ns(status: os.stat_result) -> int:
    """No program can set a file's ctime back, but on Windows that is the time of its creation."""
    return status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns


@dataclass
class Ledger:
    """Names are relative to the folder, with slashes."""

    folder: Path
    owners: dict[str, str] = field(default_factory=dict)  # the command that wrote each file
    empty_folders: dict[str, str] = field(default_factory=dict)  # likewise
    stamps: dict[str, Stamp] = field(default_factory=dict)
    saved_ns: int = 0

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A folder without a sound marker holds nothing of labelclean's."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            content = json.loads((folder / MARKER).read_bytes())
            # The marker is only a file, so it is not trusted to point outside the folder.
            owners, empty = (
                {name: owner for name, owner in dict(names).items() if _stays_inside(name)}
                for names in (content["files"], content.get("empty_folders", ()))
            )
            stamps = {name: Stamp(*stamp) for name, stamp in content.get("stamps", {}).items()}
            return cls(folder, owners, empty, stamps, (folder / MARKER).stat().st_mtime_ns)
        return cls(folder)

    def files_of(self, command: str) -> list[str]:
        return [name for name, owner in self.owners.items() if owner == command]

    def is_edited(self, name: str) -> bool:
        """Say whether a file differs from what was written. One that is gone does not."""
        file = os.path.join(self.folder, name)
        try:
            status, stamp = os.lstat(file), self.stamps.get(name)
            if stamp is None:  # format 1 wrote its marker after all the files
                return status.st_mtime_ns > self.saved_ns
            # Within one tick of the clock, an edit may leave the time as it was.
            is_untouched = (status.st_size, _changed_ns(status)) == stamp[1:]
            if is_untouched and stamp.changed_ns < self.saved_ns:
                return False
            return digest_of(file) not in stamp.digests
        except FileNotFoundError, NotADirectoryError:
            return False

    def stamp_older_files(self) -> None:
        """Saving moves the marker's time, which is all that format 1 knew of its files."""
        for name in self.owners.keys() - self.stamps.keys():
            file = os.path.join(self.folder, name)
            is_sound = os.path.lexists(file) and not self.is_edited(name)
            self.stamps[name] = Stamp.of(file, digest_of(file)) if is_sound else Stamp([])

    def forget(self, name: str) -> None:
        del self.owners[name], self.stamps[name]

    def save(self, scratch: Path) -> None:
        """Replace the marker in one step, by way of a folder on the same drive."""
        content = {
            "format_version": FORMAT_VERSION,
            "files": self.owners,
            "empty_folders": self.empty_folders,
            "stamps": self.stamps,
        }
        (scratch / MARKER).write_text(json.dumps(content) + "\n")
        os.replace(scratch / MARKER, self.folder / MARKER)


def _stays_inside(name: str) -> bool:
    if os.name == "nt":
        name = name.replace("\\", "/").replace(":", "/../")
    return not name.startswith("/") and (".." not in name or ".." not in PurePosixPath(name).parts)
