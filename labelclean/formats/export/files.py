"""Naming and placing the files of an export."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from labelclean.dataset.contents import read_bytes
from labelclean.dataset.images import UnreadableImageError, is_image_file
from labelclean.formats.tree import Tree
from labelclean.runtime.observer import Observer
from labelclean.runtime.output import owners_in
from labelclean.wording import listing

MARKED_DIFFICULT = (
    "ignored objects are marked difficult, which train-det still learns from (train on the "
    "manifest instead)"
)

_UNSAFE = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$')
_LONGEST_NAME_BYTES = 200
_LARGEST_UNLINKED_BYTES = 64 << 20
# What loaders and file managers leave behind, and what the review page saves.
_NO_PART_OF_THE_DATA = re.compile(r"(?i).*\.(cache3?|npy)|thumbs\.db|desktop\.ini|decisions.*\.csv")


def safe_name(text: str) -> str:
    """Make text a file name on any system, which leads nowhere else and is not hidden."""
    name = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", text)
    return name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def added_by_hand(folder: Path, exported: list[str]) -> list[str]:
    """Return the files that were put among an export's own, or that were moved out of place.

    They would outlive it, as stray images and labels of the next export.
    """
    gone = {os.path.basename(name) for name in exported if not os.path.lexists(folder / name)}
    own, folders = set(exported), {name.split("/")[0] for name in exported if "/" in name}
    # Everything else may be a whole project, so it is only searched when something has left.
    tops = [""] if gone else [f"{name}/" for name in folders]
    found = (
        top + "/".join(relpath)
        for top in tops
        if (folder / top).is_dir()
        for relpath in Tree(folder / top).relpaths
    )
    return sorted(
        name
        for name in set(found) - own - owners_in(folder).keys()
        if "/" in name and (name.split("/")[0] in folders or os.path.basename(name) in gone)
        if not _NO_PART_OF_THE_DATA.fullmatch(os.path.basename(name))
    )


def export_holding(images: list[str]) -> Path | None:
    """Return the folder of an export that holds the bytes of some of these images."""
    files = [Path(os.path.realpath(image)) for image in images[:: len(images) // 100 + 1]]
    for folder in sorted({folder for file in files for folder in file.parents}):
        owners = owners_in(folder)
        inside = (file.relative_to(folder) for file in files if file.is_relative_to(folder))
        if any(owners.get(name.as_posix()) == "export" for name in inside):
            return folder
    return None


class UniqueNames:
    """Hands out names that differ even on a system that ignores case."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, name: str) -> str:
        given = name
        while given.casefold() in self._uses:
            self._uses[name.casefold()] += 1
            given = f"{name}-{self._uses[name.casefold()]}"
        self._uses[given.casefold()] = 1
        return given


@dataclass
class ExportFolder:
    """The folder being filled. Losses are counted, and reported once for each kind."""

    folder: Path
    destination: Path  # where its files will be in the end, as an absolute path
    link: bool
    observer: Observer
    _losses: dict[str, list[str]] = field(default_factory=dict)

    def path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, content: bytes) -> None:
        self.path(name).write_bytes(content)

    def place(self, image: str, name: str) -> None:
        """Copy or link an image."""
        if not os.path.isfile(image):
            try:  # an image inside a Parquet file cannot be linked to
                self.write(name, read_bytes(image))
            except UnreadableImageError:
                self.lose("images are missing", [image])
        elif self.link:
            os.symlink(os.path.realpath(image), self.path(name))  # no link depends on another
        else:
            shutil.copyfile(image, self.path(name))

    def carry(self, file: str, name: str) -> None:
        """Bring along a file that was not read. Editing it must not change the original."""
        if is_image_file(file) or os.path.getsize(file) > _LARGEST_UNLINKED_BYTES:
            self.place(file, name)
            return
        shutil.copyfile(file, copy := self.path(name))
        if executable := os.stat(file).st_mode & 0o111:
            copy.chmod(copy.stat().st_mode | executable)

    def lose(self, what: str, where: Iterable[str]) -> None:
        """Note something that the export cannot carry over as it was."""
        self._losses.setdefault(what, []).extend(where)

    def report(self) -> None:
        for what, places in self._losses.items():
            if places:
                # `what` starts with a plural, which cannot follow the number 1.
                said = f"{len(places):,} {what}" if places[1:] else f"In one case, {what}"
                self.observer.warn(f"{said}: {listing(list(dict.fromkeys(places)), 3)}")
