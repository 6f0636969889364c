"""Telling the splits of a dataset's parts, from their names and from lists of images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from labelclean.dataset.table import SPLITS, SplitOverlap, split_named
from labelclean.errors import InputError
from labelclean.wording import listing


def split_in(names: Iterable[str]) -> str:
    """Return the split that the first of these folder or file names mentions, or ""."""
    words = (word for name in names for word in (name, *re.split(r"[-_. ]", name)))
    return next(filter(None, map(split_named, words)), "")


def split_of_file(relpath: Sequence[str]) -> str:
    """A file's name is asked before its folders, nearest first. Kaggle writes trainLabels.csv."""
    stem = os.path.splitext(relpath[-1])[0]
    return split_in([stem, re.sub("(?<=[a-z])(?=[A-Z])", "_", stem), *reversed(relpath[:-1])])


class SplitList(NamedTuple):
    """The images that one file assigns to a split."""

    split: str
    file: str
    images: Sequence[str]
    is_repeat: bool = False  # a YOLO yaml gives it the very entry of an earlier split


def overlaps_in(lists: Iterable[SplitList]) -> list[SplitOverlap]:
    """Find the images that are listed in two splits."""
    shared: dict[tuple[tuple[str, str], str, bool], set[str]] = defaultdict(set)
    for first, second in combinations(sorted(lists, key=lambda each: SPLITS.index(each.split)), 2):
        if first.split != second.split and not first.is_repeat:
            key = (first.split, second.split), second.file, second.is_repeat
            shared[key] |= {*first.images} & {*second.images}
    return [SplitOverlap(*key, tuple(sorted(images))) for key, images in shared.items() if images]


def unnamed_parts(splits: Mapping[str, str], where: object) -> list[str]:
    """Check the parts of a dataset, each with the split that its name says or "". Return notes.

    A part beside a training split may be held out, so it is refused. Beside held-out splits
    alone, it is what remains for training.
    """
    unnamed = [part or "." for part, split in splits.items() if not split]
    named = [part for part, split in splits.items() if split]
    if not unnamed or not named:
        return []
    if "train" in splits.values():
        raise unknown_split(unnamed, named, where)
    return [
        f"Read as training data, since only {listing(named, 3)} is held out: {listing(unnamed)}"
    ]


def unknown_split(unnamed: list[str], named: list[str], where: object) -> InputError:
    return InputError(
        f"{where}: cannot tell the split of {listing(unnamed)}, beside {listing(named, 3)}. Add "
        "_train, _val or _test to the name, or move it out of the dataset."
    )
