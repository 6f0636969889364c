"""The files under a dataset's folder, listed once."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from labelclean.dataset.images import is_image_file
from labelclean.errors import InputError
from labelclean.runtime.output import MARKER, owners_in
from labelclean.settings import OUTPUT_ROOT

Route = tuple[str, ...]  # the names from the folder down to a file

_LABEL_FOLDER = re.compile(r"^(labeltxt|labels?$|ann|xmls?$)|bounding boxes", re.IGNORECASE)
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", OUTPUT_ROOT}


class Tree:
    """Follows links, and leaves out hidden files, clutter, and labelclean's own output."""

    def __init__(self, source: Path) -> None:
        self.source, self.root = source, str(source.resolve())

    @cached_property
    def routes(self) -> list[Route]:
        return sorted(_walk(self.root, (), frozenset(), set()), key="/".join)

    @cached_property
    def images(self) -> list[Route]:
        return [_as_text(route) for route in self.routes if is_image_file(self.path(route))]

    @cached_property
    def with_images(self) -> "Tree":
        """This tree or, if it is only a dataset's folder of labels, the dataset's."""
        folder = Path(self.root)
        if not self.images:
            while _LABEL_FOLDER.search(folder.name):
                folder = folder.parent
        return self if folder == Path(self.root) else Tree(folder)

    def ending_in(self, *suffixes: str) -> list[Route]:
        return [_as_text(route) for route in self.routes if route[-1].lower().endswith(suffixes)]

    def path(self, route: Route) -> str:
        return os.path.join(self.root, *route)


def _walk(
    folder: str, route: Route, ancestors: frozenset[str], ours: set[Route]
) -> Iterator[Route]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Make it readable, or move it.") from error
    if route and any(entry.name == MARKER for entry in entries):
        ours.update((*route, *name.split("/")) for name in owners_in(Path(folder)))
    for entry in entries:
        inner = (*route, entry.name)
        if entry.name.startswith(".") or entry.name in _CLUTTER or inner in ours:
            continue
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _walk(entry.path, inner, ancestors | {real}, ours)
        else:
            yield inner


def _as_text(route: Route) -> Route:
    try:
        "".join(route).encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{'/'.join(route)!a}: the name is not UTF-8, so no manifest can hold it. Rename it."
        ) from error
    return route
