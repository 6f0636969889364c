"""Class folders, with or without split folders."""

import re
from collections import Counter

import pandas as pd

from labelclean.dataset.table import Dataset, split_named
from labelclean.formats.tree import RelPath, Tree
from labelclean.wording import listing

_BATCH = re.compile(
    r"(?:.*[-_. ])?(?:images?|imgs?|jpegimages|photos|pictures|frames|data|files|part|batch|chunk"
    r"|shard|fold|job|task|upload)[-_. ]?\d*",
    re.IGNORECASE,
)


def may_be_classes(names: list[str]) -> bool:
    """Folders such as `images_part_1` and `batch2` only divide the files."""
    return len(names) > 1 and not all(map(_BATCH.fullmatch, names))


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
    strays = sorted({relpath[0] for relpath, where in placed.items() if not where})
    notes = [f"Left out, being in no class folder: {listing(strays)}"] if strays else []
    # A drive that is not mounted, or a download that failed, leaves a class or a split empty.
    if empty := ["/".join(relpath) for relpath in tree.empty_folders if len(relpath) <= 2]:
        notes.append(f"These folders are empty: {listing(empty)}")
    return Dataset.from_rows(rows, files, tree.source, "class folders"), notes


def place(relpaths: list[RelPath]) -> list[tuple[str, str] | None]:
    """Return each image's label and split, or None where the layout gives it no place."""
    # Archives often unpack into train/train/.
    relpaths = [r[1:] if len(r) > 3 and r[0] == r[1] else r for r in relpaths]
    if splits := _split_folders(relpaths):
        return [
            (relpath[1] if len(relpath) > 2 else "", splits[relpath[0]])
            if relpath[0] in splits
            else None
            for relpath in relpaths
        ]
    inner = [split_named(relpath[1]) if len(relpath) > 2 else None for relpath in relpaths]
    split_inside = 2 * sum(map(bool, inner)) > len(relpaths)
    return [
        (relpath[0], split if split and split_inside else "") if len(relpath) > 1 else None
        for relpath, split in zip(relpaths, inner, strict=True)
    ]


def _split_folders(relpaths: list[RelPath]) -> dict[str, str]:
    """Return the top folders that are splits: none, if the top folders are classes."""
    tops = {relpath[0] for relpath in relpaths if len(relpath) > 1}
    children = Counter(top for top, _ in {relpath[:2] for relpath in relpaths if len(relpath) > 2})
    splits = {top: split for top in tops if (split := split_named(top))}
    if splits.keys() == tops:
        return splits
    ending = {top: split for top in tops if (split := split_named(re.split("[-_ ]", top)[-1]))}
    if len(set(ending.values())) > 1 and any(children[top] > 1 for top in ending):
        return ending | splits  # such as seg_train and seg_test
    # Among `bus` and `car`, `train` is a class, unless it has more folders than there are classes.
    return splits if any(children[top] >= len(tops) for top in splits) else {}
