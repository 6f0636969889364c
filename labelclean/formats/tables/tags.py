"""Telling several labels for one image from one label, so that none becomes a class by mistake."""

import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from labelclean.errors import refuse_faults
from labelclean.wording import listing

ONE_LABEL = "Several labels for one image are not supported. Give each image one label."


def compound_labels(labels: list[str], may_be_tags: bool = False) -> list[str]:
    """Return the labels that are lists of classes, rather than names with punctuation.

    With `may_be_tags`, as under a header in the plural, less evidence is enough.
    """
    parts = {label: [p.strip() for p in re.split("[;|,]", label) if p.strip()] for label in labels}
    places = defaultdict(set)
    for items in parts.values():
        for position, item in enumerate(items):
            places[item].add(position if len(items) > 1 else -1)
    # A tag also occurs alone or at other positions. A level of a hierarchy keeps its position.
    listed = [
        label
        for label, items in parts.items()
        if re.fullmatch(r"(?:\{\"choices\": *)?\[.+,.+\]\}?", label)
        or (len(items) > 1 and (all if "," in label else any)(len(places[i]) > 1 for i in items))
    ]
    joined = [
        label for label in _joined_classes(labels) if may_be_tags or re.fullmatch(r"[\d\s]+", label)
    ]
    return listed or _extended_labels(labels) or joined


def _extended_labels(labels: list[str]) -> list[str]:
    """Words are tags when most labels are another label and one word more.

    Names grow too, but always at the same end: oak, red oak, northern red oak.
    """
    words = {label: label.split() for label in labels if label.strip()}
    known = set(map(frozenset, words.values()))
    extended, ends = [], set()
    for label, own in words.items():
        added = [n for n, word in enumerate(own) if frozenset(own) - {word} in known]
        extended += [label] * bool(added)
        ends |= {(n == 0, n == len(own) - 1) for n in added}
    return extended if len(extended) >= max(3, len(words) / 2) and len(ends) > 1 else []


def _joined_classes(labels: list[str]) -> list[str]:
    """Return the labels of several words that are each a class."""
    classes = set(labels)
    return [label for label in labels if len({*label.split()}) > 1 and {*label.split()} <= classes]


def tag_notes(labels: list[str], file: Path) -> list[str]:
    """`orange juice` may be a class beside `orange` and `juice`, so this is only a warning."""
    joined = [repr(label) for label in _joined_classes(labels)]
    return [
        f"{file}: each word of {listing(joined, 3)} is also a class, so this may be several labels "
        "for one image, which are not supported. If it is one name, pass --literal-labels."
    ] * bool(joined)


def require_one_label_each(rows: pd.DataFrame, files: list[str], file: Path) -> None:
    """Refuse rows that give one image different labels."""
    labelled = rows[["path", "label"]].assign(file=files)[rows["label"].str.strip() != ""]
    distinct = labelled.drop_duplicates(["file", "label"])
    clashes = distinct[distinct.duplicated("file", keep=False)].sort_values("file", kind="stable")
    refuse_faults(
        [
            f"{file}:{line}: {path} is labelled {label!r}."
            for line, path, label, _ in clashes.itertuples()
        ],
        ONE_LABEL,
    )
