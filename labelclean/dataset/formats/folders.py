"""Class folders, with or without split folders."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from labelclean.dataset.images import is_image_file
from labelclean.dataset.table import Dataset, split_named
from labelclean.errors import InputError
from labelclean.runtime.output import MARKER, owners_in
from labelclean.settings import OUTPUT_ROOT
from labelclean.wording import listing

_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", OUTPUT_ROOT}

Route = tuple[str, ...]  # the names from the dataset's folder down to an image


def read_folders(source: Path) -> tuple[Dataset, list[str]]:
    """Return the images under a folder, sorted by path, and notes on any that were left out."""
    root = source.resolve()
    routes = sorted(_walk(str(root), (), frozenset()), key="/".join)
    placed = dict(zip(routes, place(routes), strict=True))
    rows = pd.DataFrame(
        [("/".join(route), *where) for route, where in placed.items() if where],
        columns=["path", "label", "split"],
        dtype=str,
    )
    if (rows["split"] == "").all():
        rows = rows.drop(columns="split")
    files = [os.path.join(root, *route) for route, where in placed.items() if where]
    strays = sorted({route[0] for route, where in placed.items() if not where})
    notes = [f"Left out, being in no class folder: {listing(strays)}"] if strays else []
    return Dataset(rows, files, source, "class folders"), notes


def place(routes: list[Route]) -> list[tuple[str, str] | None]:
    """Return each image's label and split, or None where the layout gives it no place."""
    # Archives often unpack into train/train/.
    routes = [r[1:] if len(r) > 3 and r[0] == r[1] else r for r in routes]
    if splits := _split_folders(routes):
        return [
            (route[1] if len(route) > 2 else "", splits[route[0]]) if route[0] in splits else None
            for route in routes
        ]
    inner = [split_named(route[1]) if len(route) > 2 else None for route in routes]
    split_inside = 2 * sum(map(bool, inner)) > len(routes)
    return [
        (route[0], split if split and split_inside else "") if len(route) > 1 else None
        for route, split in zip(routes, inner, strict=True)
    ]


def _split_folders(routes: list[Route]) -> dict[str, str]:
    """Return the top folders that are splits: none, if the top folders are classes."""
    tops = {route[0] for route in routes if len(route) > 1}
    children = Counter(top for top, _ in {route[:2] for route in routes if len(route) > 2})
    splits = {top: split for top in tops if (split := split_named(top))}
    if splits.keys() == tops:
        return splits
    ending = {top: split for top in tops if (split := split_named(re.split("[-_ ]", top)[-1]))}
    if len(set(ending.values())) > 1 and any(children[top] > 1 for top in ending):
        return ending | splits  # such as seg_train and seg_test
    # Among `bus` and `car`, `train` is a class, unless it has more folders than there are classes.
    return splits if any(children[top] >= len(tops) for top in splits) else {}


def _walk(folder: str, route: Route, ancestors: frozenset[str]) -> Iterator[Route]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Make it readable, or move it.") from error
    is_output = route and any(entry.name == MARKER for entry in entries)
    written_by_us = owners_in(Path(folder)) if is_output else {}
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _CLUTTER or entry.name in written_by_us:
            continue
        if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
            yield from _walk(entry.path, (*route, entry.name), ancestors | {real})
        elif is_image_file(entry.path):
            _require_text(entry.path)
            yield (*route, entry.name)


def _require_text(path: str) -> None:
    try:
        path.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{path!a}: the name is not UTF-8, so no manifest can hold it. Rename it."
        ) from error
