"""The paths by which a table names files, from the folder that the table is kept in."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path


def paths_from(folder: Path) -> Callable[[str], str]:
    """Return a function from an absolute path to the one that a table in `folder` holds.

    Paths are relative inside one tree, so that it can move; between trees, absolute.
    """
    start = folder.resolve()

    @cache
    def prefix(parent: str) -> str:
        same_tree = Path(parent).parts[:2] == start.parts[:2]
        path = Path(os.path.relpath(parent, start) if same_tree else parent)
        return "" if path == Path() else path.as_posix().rstrip("/") + "/"

    @cache
    def convert(file: str) -> str:
        if start.is_relative_to(file or "."):  # a dataset around its output can be renamed
            return prefix(file).rstrip("/") or "."
        parent, name = os.path.split(file)
        return prefix(parent) + name if file else ""

    return convert


def tail(path: str, names: int = 2) -> str:
    """Return the last names of a path, whichever system wrote it."""
    return "/".join(path.replace("\\", "/").split("/")[-names:])
