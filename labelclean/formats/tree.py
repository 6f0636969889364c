"""The files under a dataset's folder, listed once."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from labelclean.dataset.images import is_image_file
from labelclean.dataset.table import split_named
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.text_files import head_of
from labelclean.runtime.output import MARKER, owners_in, refuse_incomplete
from labelclean.settings import OUTPUT_ROOT, AnyPath

RelPath = tuple[str, ...]  # the names from the folder down to a file

_LABEL_FOLDER = re.compile(r"^(labeltxt|labels?$|ann|xmls?$)|bounding boxes", re.IGNORECASE)
_ROOT_TAG = re.compile(r"<(?![?!])(\w+)")
RELABELLED_NAME = "labelclean-relabelled.csv"  # an export's list of changes, which is no manifest
_CLUTTER = {
    RELABELLED_NAME,
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "lost+found",
    OUTPUT_ROOT,
}


class Tree:
    """Follows links, and leaves out hidden files, clutter, and labelclean's own output."""

    def __init__(self, source: Path) -> None:
        """The tree of a file holds that file alone."""
        self.source, self.is_file = source, not source.is_dir()
        self.root = str((source.parent if self.is_file else source).resolve())

    @cached_property
    def relpaths(self) -> list[RelPath]:
        if self.is_file:
            return [(self.source.name,)]
        refuse_dangling(self._listing.dangling)
        return self._listing.relpaths

    @cached_property
    def _listing(self) -> _Listing:
        return _Listing(self.root)

    @property
    def notes(self) -> list[str]:
        """Name the exported images that were left out."""
        return [
            f"Left out {folder}, which `labelclean export` wrote. If it belongs to the dataset, "
            f"delete the file {MARKER} in it."
            for folder in sorted(self._listing.exports)
        ]

    @property
    def empty_folders(self) -> list[RelPath]:
        return sorted(self._listing.empty)

    @cached_property
    def images(self) -> list[RelPath]:
        return [_as_text(relpath) for relpath in self.relpaths if is_image_file(self.path(relpath))]

    @cached_property
    def image_stems(self) -> set[str]:
        return {os.path.splitext(relpath[-1])[0] for relpath in self.images}

    @cached_property
    def with_images(self) -> Tree:
        """This tree or, if it is only a dataset's file or folder of labels, the dataset's."""
        if self.is_file:
            return Tree(self.source.parent).with_images
        folder = Path(self.root)
        if not self.images:
            while _LABEL_FOLDER.search(folder.name):
                folder = folder.parent
        return self if folder == Path(self.root) else Tree(folder)

    def ending_in(self, *suffixes: str) -> list[RelPath]:
        return [
            _as_text(relpath) for relpath in self.relpaths if relpath[-1].lower().endswith(suffixes)
        ]

    def path(self, relpath: RelPath) -> str:
        return os.path.join(self.root, *relpath)

    def head(self, relpath: RelPath, size: int = 4096) -> str:
        return head_of(self.path(relpath), size)

    def xml_files(self, root_tag: str) -> list[RelPath]:
        """Return the files with this root, and any broken ones beside them, to be reported."""
        folders = {relpath[:-1] for relpath, tag in self._root_tags.items() if tag == root_tag}
        return [
            relpath
            for relpath, tag in self._root_tags.items()
            if relpath[:-1] in folders and tag in (root_tag, None)
        ]

    @cached_property
    def _root_tags(self) -> dict[RelPath, str | None]:
        heads = ((r, self.head(r)) for r in self.ending_in(".xml"))
        return {r: found[1] if (found := _ROOT_TAG.search(head)) else None for r, head in heads}


class _Listing:
    """One walk through a folder: its files, and what could not or should not be read."""

    def __init__(self, root: str) -> None:
        self.dangling: list[str] = []
        self.exports: list[str] = []  # folders of exported images that were left out
        self.empty: list[RelPath] = []
        self._outputs: set[RelPath] = set()
        self.relpaths = sorted(self._walk(root, (), frozenset()), key="/".join)

    def _walk(self, folder: str, relpath: RelPath, ancestors: frozenset[str]) -> Iterator[RelPath]:
        real = os.path.realpath(folder)
        if real in ancestors:  # a link back up the tree
            return
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise InputError(
                f"{folder}: {error.strerror}. Make it readable, or move it."
            ) from error
        if relpath and any(entry.name == MARKER for entry in entries):
            self._leave_out_output(folder, relpath)
        elif relpath and all(entry.name.startswith(".") for entry in entries):
            self.empty.append(relpath)
        for entry in entries:
            inner = (*relpath, entry.name)
            if entry.name.startswith(".") or entry.name in _CLUTTER or inner in self._outputs:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                yield from self._walk(entry.path, inner, ancestors | {real})
            elif entry.is_symlink() and not os.path.exists(entry) and not is_image_file(entry.path):
                self.dangling.append(entry.path)  # a link to an image becomes a finding instead
            else:
                yield inner

    def _leave_out_output(self, folder: str, relpath: RelPath) -> None:
        """An export into a folder with a split's name is that split. Elsewhere it is a copy."""
        owners = owners_in(Path(folder))
        exported = {name for name, command in owners.items() if command == "export"}
        if split_named(re.split("[-_ ]", relpath[-1])[-1]) or split_named(relpath[-1]):
            refuse_incomplete(folder)
            owners = {name: owners[name] for name in owners.keys() - exported}
        elif any(is_image_file(os.path.join(folder, name)) for name in exported):
            self.exports.append(folder)
        self._outputs.update((*relpath, *name.split("/")) for name in owners)


def refuse_dangling(links: Iterable[AnyPath]) -> None:
    """A link that leads nowhere may stand for a whole class or split, so it is never skipped."""
    refuse_faults(
        sorted(f"{link} is a link to {os.readlink(link)}, which does not exist." for link in links),
        "Put back what is missing, or remove the link.",
    )


def _as_text(relpath: RelPath) -> RelPath:
    try:
        "".join(relpath).encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{'/'.join(relpath)!a}: the name is not UTF-8, so no manifest can hold it. Rename it."
        ) from error
    return relpath
