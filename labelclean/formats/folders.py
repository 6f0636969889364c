"""Class folders, with or without split folders."""

import os
import re
from collections import defaultdict

import pandas as pd

from labelclean.dataset.table import Dataset, split_named
from labelclean.formats import splits, unread
from labelclean.formats.splits import split_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.wording import counted, listing

_BATCH = re.compile(
    r"(?:images?|imgs?|jpegimages|photos|pictures|frames|data|files|masks|labels|annotations|part"
    r"|batch|chunk|shard|fold|folder|set|job|task|upload)[-_. ]?\d*|\d{4}[-_.]\d\d[-_.]\d\d",
    re.IGNORECASE,
)
_NO_CLASS = re.compile(r"unknown|unlabell?ed|all|test[-_ ]?(?:images|set|data)", re.IGNORECASE)


def may_be_classes(names: list[str]) -> bool:
    """Folders such as `images_part_1`, `batch2` and `2024-05-01` only divide the files."""
    shared = re.sub(r"[^-_. ]*$", "", os.path.commonprefix(names))  # noqa: RUF071
    starts = [0, *(found.end() for found in re.finditer("[-_. ]", shared))]
    are_batches = (all(_BATCH.fullmatch(name, start) for name in names) for start in starts)
    return len(names) > 1 and not any(are_batches)


def may_only_divide(name: str) -> bool:
    """Say whether a folder is named like a batch or a split."""
    return bool(_BATCH.fullmatch(name) or split_named(name))


def read_folders(tree: Tree) -> tuple[Dataset, list[str]]:
    """Return the images under a folder, sorted by path, and notes on any that were left out."""
    relpaths = tree.images
    placed = dict(zip(relpaths, place(relpaths), strict=True))
    rows = pd.DataFrame(
        [("/".join(relpath), *where) for relpath, where in placed.items() if where],
        columns=["path", "label", "split"],
        dtype=str,
    )
    if (rows["split"] == "").all():
        rows = rows.drop(columns="split")
    files = [tree.path(relpath) for relpath, where in placed.items() if where]
    unchecked = []
    if strays := [relpath[0] for relpath, where in placed.items() if not where]:
        unchecked.append(
            f"{counted(len(strays), 'image')} in no class folder: {listing(sorted(set(strays)))}"
        )
    # A drive that is not mounted, or a download that failed, leaves a class or a split empty.
    empty = [relpath for relpath in tree.empty_folders if len(relpath) <= 2]
    unchecked += unread.empty_folder_notes(empty, {where[1] for where in placed.values() if where})
    dataset = Dataset.from_rows(
        rows, files, tree.source, "class folders", unchecked=tuple(unchecked)
    )
    return dataset, []


def repeated_subfolders(tree: Tree) -> list[str]:
    """Return the names that every top folder has a subfolder of."""
    children = _children(tree.images).values()
    return sorted(set.intersection(*children)) if children else []


def _children(relpaths: list[RelPath]) -> dict[str, set[str]]:
    children = defaultdict[str, set[str]](set)
    for relpath in relpaths:
        if len(relpath) > 1:
            children[relpath[0]].update(relpath[1:-1][:1])
    return children


def require_known_splits(tree: Tree, dataset: Dataset) -> list[str]:
    """Refuse a folder that lies where the splits do, and has no split's name. Return notes."""
    relpaths = [relpath for relpath in _unwrapped(tree.images) if len(relpath) > 2]
    if tops := _split_folders(_unwrapped(tree.images)):
        classes = set(dataset.classes)
        if unknown := sorted({r[0] for r in relpaths if r[0] not in tops and r[1] in classes}):
            raise splits.unknown_split(unknown, sorted(tops), tree.source)
    elif "split" in dataset.columns:
        inner = {r[1]: _split_ending(r[1]) or "" for r in relpaths}
        return splits.unnamed_parts(inner, tree.source)
    return []


def place(relpaths: list[RelPath]) -> list[tuple[str, str] | None]:
    """Return each image's label and split, or None where the layout gives it no place."""
    relpaths = _unwrapped(relpaths)
    if tops := _split_folders(relpaths):
        bare = _without_classes(_children(relpaths), tops)
        return [
            (relpath[1] if len(relpath) > 2 and relpath[0] not in bare else "", tops[relpath[0]])
            if relpath[0] in tops
            else None
            for relpath in relpaths
        ]
    inner = [relpath[1] if len(relpath) > 2 else "" for relpath in relpaths]
    split_of = {name: _split_ending(name) or "" for name in set(inner)}
    is_split = 2 * sum(bool(split_of[name]) for name in inner) > len(relpaths)
    is_split |= {"train"} < set(map(split_named, split_of)) - {None}
    return [
        (relpath[0], split_of[name] * is_split) if len(relpath) > 1 else None
        for relpath, name in zip(relpaths, inner, strict=True)
    ]


def _without_classes(children: dict[str, set[str]], tops: dict[str, str]) -> set[str]:
    """Return the splits that keep all their images in one folder, as `val/images` does.

    ImageFolder needs such a folder even where there are no labels.
    """
    classes = {name for top in tops if len(children[top]) > 1 for name in children[top]}
    return {
        top
        for top in tops
        for name in children[top] - classes
        if classes and len(children[top]) == 1
        if may_only_divide(name) or _NO_CLASS.fullmatch(name)
    }


def _unwrapped(relpaths: list[RelPath]) -> list[RelPath]:
    """Archives often unpack into train/train/."""
    return [r[1:] if len(r) > 3 and r[0] == r[1] else r for r in relpaths]


def _split_ending(name: str) -> str | None:
    """Return the split of a name such as `val` or `seg_test`."""
    return split_named(name) or split_named(re.split("[-_ ]", name)[-1])


def _split_folders(relpaths: list[RelPath]) -> dict[str, str]:
    """Return the top folders that are splits: none, if the top folders are classes."""
    children = _children(relpaths)
    tops = set(children)
    exact = {top: split for top in tops if (split := split_named(top))}
    if exact.keys() == tops:
        return exact
    # Such as seg_train and val_hard.
    worded = {top: split for top in tops if (split := _split_ending(top) or split_in([top]))}
    are_several = len(set(worded.values())) > 1 and 3 * len(worded) >= len(tops)
    if are_several and any(len(children[top]) > 1 for top in worded):
        return worded
    # Among `bus` and `car`, `train` is a class, unless it has more folders than there are classes.
    return exact if any(len(children[top]) >= len(tops) for top in exact) else {}
