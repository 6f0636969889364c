"""Telling tags from single labels, so that no list becomes a class by mistake."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import column_key
from labelclean.dataset.tag_cells import SEPARATOR, TRUE_TAGS_COLUMN, cell_of, list_in, tags_in
from labelclean.dataset.tags import as_tags, has_tags_header
from labelclean.errors import refuse_faults
from labelclean.settings import ReadOptions
from labelclean.wording import listing

_SEPARATORS = ";|,"
# Unless this share of the images have several labels, those may be slips among single labels.
_LEAST_TAGGED_SHARE = 0.1
# Where more rows repeat an image's label, they are several people's votes on one label.
_MOST_REPEATED_SHARE = 0.1
_LONGEST_CELL_SHOWN = 80
_UNCLEAR = (
    "Several labels for one image may be tags, or mistakes. To judge them as tags, pass "
    "--multi-label. Otherwise give each image one label."
)


class Labelled(NamedTuple):
    """A table's checked rows, by line, and each row's image."""

    rows: pd.DataFrame
    files: list[str]
    file: Path
    header: str  # the table's own name for the labels
    has_names: bool = False  # its cells were made from 0/1 columns or class numbers
    is_own: bool = False  # labelclean wrote it


def tag_separator(tables: Sequence[Labelled], options: ReadOptions) -> str | None:
    """Return what divides the tags in a cell, which may be nothing, or None for single labels.

    Raises an error where the tables could hold either.
    """
    first = tables[0]
    if first.is_own and has_tags_header(first.header):
        return SEPARATOR
    labels = pd.concat([table.rows["label"] for table in tables])
    cells = labels.unique().tolist()
    is_plural = column_key(first.header) in ("labels", "tags")
    if first.has_names:
        lists = [cell for cell in cells if list_in(cell)]
    elif options.literal_labels or first.is_own:
        lists = []
    else:
        lists = compound_labels(cells, is_plural or options.multi_label)
    repeats = [_repeats(table) for table in tables]
    if not (options.multi_label or lists or any(len(rows) for rows in repeats)):
        return None
    separator = ""
    if not (first.has_names or options.literal_labels or first.is_own):
        has_rows = any(len(rows) for rows in repeats)
        separator = _separator(cells if options.multi_label and not has_rows else lists, lists)
    if options.multi_label or _are_evident(tables, lists):
        return separator
    faults = []
    for table, repeated in zip(tables, repeats, strict=True):
        listed = table.rows["label"][table.rows["label"].isin(lists)]
        faults += [
            f"{table.file}:{line}: the label is {cell[:_LONGEST_CELL_SHOWN]!r}."
            for line, cell in listed.items()
        ]
        faults += [
            f"{table.file}:{line}: {path} is labelled {label!r}."
            for line, path, label in repeated[["path", "label"]].itertuples()
        ]
    are_names = " If these are names of classes, pass --literal-labels."
    refuse_faults(faults, _UNCLEAR + are_names * bool(lists and not first.has_names))
    return None


def with_tags(rows: Dataset, separator: str | None) -> Dataset:
    """Make tags of the labels of a dataset with an image for each row, if they are tags."""
    if separator is None:
        return rows
    cells = rows.annotations["label"]
    parsed = {cell: tags_in(cell, separator) for cell in cells.unique()}
    for name in {TRUE_TAGS_COLUMN, "true_label"} & {*rows.columns}:
        rows = _with_truth(rows, name, separator)
    return as_tags(rows, [parsed[cell] for cell in cells.tolist()])


def _with_truth(rows: Dataset, name: str, separator: str) -> Dataset:
    """Gather each image's true tags, which are written as its tags are, into `true_labels`."""
    truth: dict[str, list[str]] = defaultdict(list)
    for file, cell in zip(rows.image_files, rows.column(name).tolist(), strict=True):
        truth[file] += tags_in(cell, separator or SEPARATOR)
    cells = pd.array([cell_of(truth[file]) for file in rows.image_files], dtype=str)
    columns = (TRUE_TAGS_COLUMN if column == name else column for column in rows.columns)
    return replace(
        rows,
        annotations=rows.annotations.drop(columns=name).assign(**{TRUE_TAGS_COLUMN: cells}),
        columns=tuple(dict.fromkeys(columns)),
    )


def _separator(cells: list[str], lists: list[str]) -> str:
    """A space divides tags only if nothing else does, and the words are seen to be tags."""
    plain = [cell for cell in cells if list_in(cell) is None]
    if len(plain) < len(cells):
        return ""
    found = (mark for mark in _SEPARATORS if any(mark in cell for cell in plain))
    return next(found, " " * bool(lists))


def _repeats(table: Labelled) -> pd.DataFrame:
    """Return the rows that give one image different labels."""
    rows = table.rows[["path", "label"]].assign(file=table.files)
    distinct = rows[rows["label"].str.strip() != ""].drop_duplicates(["file", "label"])
    return distinct[distinct.duplicated("file", keep=False)].sort_values("file", kind="stable")


def _are_evident(tables: Sequence[Labelled], lists: list[str]) -> bool:
    """Only the cells that are seen to be lists count, and not every name with a comma."""
    rows = pd.concat(
        [table.rows[["label"]].assign(file=table.files, table=n) for n, table in enumerate(tables)]
    )
    rows = rows[rows["label"].str.strip() != ""]
    repeated, rows = rows.duplicated().mean(), rows.drop_duplicates()
    sizes = rows["label"].isin(lists) + 1
    several = sizes.groupby([rows["table"].to_numpy(), rows["file"].to_numpy()]).sum() > 1
    is_common = several.sum() > 1 and several.mean() >= _LEAST_TAGGED_SHARE
    return bool(is_common and repeated <= _MOST_REPEATED_SHARE)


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
        if re.fullmatch(r"\[.+,.+\]", label)
        or len(list_in(label) or ()) > 1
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
        "for one image. If so, pass --multi-label. If it is one name, pass --literal-labels."
    ] * bool(joined)
