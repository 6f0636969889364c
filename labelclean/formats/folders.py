"""Class folders, with or without split folders."""

import re
from collections import Counter

import pandas as pd

from labelclean.dataset.table import Dataset, split_named
from labelclean.formats.tree import Route, Tree
from labelclean.wording import listing


def read_folders(tree: Tree) -> tuple[Dataset, list[str]]:
    """Return the images under a folder, sorted by path, and notes on any that were left out."""
    routes = tree.images
    placed = dict(zip(routes, place(routes), strict=True))
    rows = pd.DataFrame(
        [("/".join(route), *where) for route, where in placed.items() if where],
        columns=["path", "label", "split"],
        dtype=str,
    )
    if (rows["split"] == "").all():
        rows = rows.drop(columns="split")
    files = [tree.path(route) for route, where in placed.items() if where]
    strays = sorted({route[0] for route, where in placed.items() if not where})
    notes = [f"Left out, being in no class folder: {listing(strays)}"] if strays else []
    return Dataset.from_rows(rows, files, tree.source, "class folders"), notes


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
