"""Copying everything in a dataset's folder, so that nothing in the copy leads back to it."""

import os
import re
from collections.abc import Iterator, Mapping, Set
from functools import cached_property
from pathlib import Path

from labelclean.dataset.images import IMAGE_SUFFIXES
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.text_files import MAX_ANNOTATION_BYTES, lines_of
from labelclean.formats.tree import RELABELLED_NAME
from labelclean.formats.unread import is_prose
from labelclean.runtime.output import MARKER, owners_in
from labelclean.settings import OUTPUT_ROOT

_TOOL_FOLDERS = {".git", ".hg", ".svn", ".dvc", ".venv", ".cache"}
_OWN_NAME = re.compile(
    "|".join(map(re.escape, (MARKER, RELABELLED_NAME, OUTPUT_ROOT)))
    + r"|\.unfinished-.*|\.\w+-checkpoints"
)
_LISTS, _SETTINGS = (".txt", ".list", ".lst"), (".data", ".yaml", ".yml", ".cfg")
_MAY_HOLD_LABELS = (".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv")
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# A line of a list of images, which may go on with a label, and a line of Darknet's obj.data.
_LISTED = re.compile(rf"[\s\ufeff]*(.*?(?:{_SUFFIX}))(?:\s|$)", re.IGNORECASE)
_ASSIGNED = re.compile(r"\s*\w+\s*=\s*(\S.*?)\s*$")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class Mirror:
    """Places a source's files in the copy. `root` is the folder that the copy stands for."""

    def __init__(self, root: str, whole: str | None, target: ExportFolder) -> None:
        """`whole` is the folder, if any, of which everything is copied."""
        self.root, self.destination, self._target = root, target.destination, target
        self.files: list[str] = []
        self.folders: dict[str, bool] = {}  # whether each is empty
        self._names: dict[str, str | None] = {}
        if whole is not None:
            self.files = list(self._walk(whole, frozenset()))

    def _walk(self, folder: str, ancestors: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in ancestors or real == str(self.destination):
            return
        names = sorted(os.listdir(folder))
        owners = owners_in(Path(folder)) if MARKER in names else {}
        # The source itself may be an export. One inside it is a copy, or a split that was read.
        outputs = {n.split("/")[0] for n, by in owners.items() if by != "export" or ancestors}
        if not (outputs and ancestors):
            self.folders[folder] = not names
        for name in names:
            path = os.path.join(folder, name)
            if name in outputs or _OWN_NAME.fullmatch(name):
                continue
            if not os.path.isdir(path):
                yield from [path] * os.path.isfile(path)
            elif name in _TOOL_FOLDERS or os.path.exists(os.path.join(path, "pyvenv.cfg")):
                self._target.lose("folders of other tools are left out", [self.name_of(path)])
            else:
                yield from self._walk(path, ancestors | {real})

    def name_of(self, file: str) -> str:
        """A file from outside the root goes to the top."""
        inside = os.path.join(self.root, "")
        if file == self.root or file.startswith(inside):
            return file[len(inside) :].replace(os.sep, "/") or "."
        return os.path.basename(file)

    def copy_the_rest(
        self, done: Mapping[str, str | None], read: Set[str], keeps_folders: bool = True
    ) -> None:
        """Copy the other files, and those that were `read` without holding annotations.

        `done` has the name in the copy of each file that is dealt with, or None if it is left out.
        """
        target, self._names = self._target, dict(done)
        rest = [file for file in dict.fromkeys([*sorted(read), *self.files]) if file not in done]
        self._names |= {file: self.name_of(file) for file in rest}
        for folder, is_empty in self.folders.items():
            if is_empty or keeps_folders:
                (target.folder / self.name_of(folder)).mkdir(parents=True, exist_ok=True)
        with target.observer.progress("Copying other files", len(rest)) as advance:
            for file in rest:
                self._copy(file, file in read)
                advance(1)

    def _copy(self, file: str, was_read: bool) -> None:
        name, target = self.name_of(file), self._target
        if os.path.lexists(target.folder / name):
            target.lose("files are left out, as their place in the copy is taken", [file])
            return
        suffix = os.path.splitext(file)[1].lower()
        is_list = False
        if suffix in (*_LISTS, *_SETTINGS) and os.path.getsize(file) <= MAX_ANNOTATION_BYTES:
            text = Path(file).read_bytes().decode(errors="surrogateescape")
            new, is_list = self._repointed(text, file, suffix)
            target.write(name, new.encode(errors="surrogateescape"))
        else:
            target.carry(file, name)
        if suffix in _MAY_HOLD_LABELS and not (was_read or is_list or is_prose((name,))):
            target.lose("other files are copied as they are, with any labels in them", [name])

    def _repointed(self, text: str, file: str, suffix: str) -> tuple[str, bool]:
        """Return the text with its paths leading into the copy, and whether it only lists them."""
        pattern = _LISTED if suffix in _LISTS else _ASSIGNED
        lines, is_list = [], True
        for line in lines_of(text):
            found = pattern.match(line)
            meant = found and self._file_meant(found[1], os.path.dirname(file))
            is_list &= not line[found.end() if found else 0 :].strip()
            if not (found and meant):
                lines.append(self._with_root_replaced(line) if suffix in _SETTINGS else line)
            elif (name := self._names[meant]) is not None:
                entry = self._entry_for(found[1], meant, name, file)
                lines.append(line[: found.start(1)] + entry + line[found.end(1) :])
        return "".join(lines), is_list

    def _file_meant(self, entry: str, folder: str) -> str | None:
        """An entry may begin with the folders of another machine, or of a program."""
        entry = entry.replace("\\", "/")
        parts = entry.split("/")
        tails = (entry, *("/".join(parts[start:]) for start in range(1, len(parts))))
        for tail in tails:
            for base in (folder, self.root):
                if (file := os.path.normpath(os.path.join(base, tail))) in self._names:
                    return file
        if _ABSOLUTE.match(entry):  # through a link to the dataset
            parent, name = os.path.split(entry)
            file = os.path.join(os.path.realpath(parent), name)
            return file if file in self._names else None
        return None

    def _entry_for(self, entry: str, meant: str, name: str, listing: str) -> str:
        """A relative entry stays as it is, unless the file has moved or it leaves the dataset."""
        text, old = entry.replace("\\", "/"), self.name_of(meant)
        start = os.path.dirname(self.name_of(listing))
        leaves = os.path.normpath(os.path.join(start, text)).startswith("..")
        is_outside = not listing.startswith(os.path.join(self.root, ""))
        if _ABSOLUTE.match(text) or leaves or is_outside:
            return str(self.destination / name)
        if name == old:
            return entry
        if text.endswith(old):
            return text.removesuffix(old) + name
        return os.path.relpath(name, start or ".")

    def _with_root_replaced(self, line: str) -> str:
        return self._root_pattern.sub(lambda _: str(self.destination), line)

    @cached_property
    def _root_pattern(self) -> re.Pattern[str]:
        return re.compile(rf"(?<![\w./]){re.escape(self.root)}(?![\w.-])")
