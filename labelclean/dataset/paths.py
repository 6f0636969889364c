"""The paths by which a table names files, from the folder that the table is kept in."""

import os
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from labelclean.errors import InputError
from labelclean.settings import AnyPath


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


def relative_if_possible(path: AnyPath, start: AnyPath = os.curdir) -> str:
    """Return the path from `start`. On Windows there is none to another drive."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.fspath(path)


def common_folder(paths: Iterable[str]) -> str:
    """Return the deepest folder that holds all of these absolute paths."""
    paths = list(paths)
    if len(drives := {os.path.splitdrive(path)[0].upper() for path in paths}) > 1:
        raise InputError(
            f"The dataset's files are on several drives ({', '.join(sorted(drives))}), so no one "
            "folder holds them. Move them to one drive."
        )
    return os.path.commonpath(paths)


def locate(paths: list[str], folder: Path) -> list[str]:
    """Turn paths as any system writes them into absolute paths on this one."""
    root = str(folder.resolve())

    @cache
    def parent_at(parent: str) -> str:
        # After a link, `..` leads somewhere other than the text suggests. A link that comes later
        # is kept, since it is part of the dataset's layout.
        before, up, after = f"/{parent}/".rpartition("/../")
        if not up:
            return os.path.normpath(os.path.join(root, parent))
        above = os.path.realpath(os.path.join(root, before[1:], ".."))
        return os.path.normpath(os.path.join(above, after.strip("/")))

    files = {}
    for path in dict.fromkeys(paths):
        parent, name = os.path.split(path.strip().replace("\\", "/"))
        is_step = name in (".", "..")
        file = (
            parent_at(os.path.join(parent, name))
            if is_step
            else os.path.join(parent_at(parent), name)
        )
        if not path.isascii() or path != path.strip() or "\\" in path:
            # macOS and others spell accents differently, and a name may really hold a backslash.
            forms = [os.path.join(root, path), *_accent_forms(root, file)]
            file = next(filter(os.path.exists, [file, *forms]), file)
        files[path] = file
    return [files[path] for path in paths]


def _accent_forms(root: str, file: str) -> list[str]:
    kept = root if file.startswith(root) else ""
    rest = file.removeprefix(kept)
    return [kept + unicodedata.normalize("NFC", rest), kept + unicodedata.normalize("NFD", rest)]


def tail(path: str, names: int = 2) -> str:
    """Return the last names of a path, whichever system wrote it."""
    return "/".join(path.replace("\\", "/").split("/")[-names:])
