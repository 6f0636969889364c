"""Telling tags from single labels, so that no list becomes a class by mistake."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from labelclean.arrays import Mask
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import column_key
from labelclean.dataset.tag_cells import SEPARATOR, TRUE_TAGS_COLUMN, cell_of, list_in, tags_in
from labelclean.dataset.tags import as_tags, has_tags_header
from labelclean.errors import refuse_faults
from labelclean.settings import ReadOptions
from labelclean.wording import listing

_SEPARATORS = ";|\n,\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}"
# Unless this share of the images have several labels, those may be slips among single labels.
_LEAST_TAGGED_SHARE = 0.1
# Where more rows repeat an image's label, they are several people's votes on one label.
_MOST_REPEATED_SHARE = 0.1
_LONGEST_CELL_SHOWN = 80
_TUPLE_OF_NUMBERS = re.compile(r"\([-\d, ]+\)")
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
    rows = pd.concat([_rows(table, number) for number, table in enumerate(tables)])
    rows = rows[rows["label"].str.strip() != ""]
    cells = rows["label"].unique().tolist()
    may_split = not (first.has_names or options.literal_labels or first.is_own)
    lists = [cell for cell in cells if list_in(cell)] if first.has_names else []
    header, hinted = column_key(first.header), []
    if may_split:
        lists = compound_labels(cells, header == "tags")
    if may_split and header == "labels" and not lists:
        hinted = _joined_classes(cells, only_if_all=True)  # enough to ask, but not to decide
    repeats = [_repeats(table) for table in tables]
    if not (options.multi_label or lists or hinted or any(map(len, repeats))):
        return None
    in_rows, in_lists = _images_with_several(rows, lists)
    # Where tags have rows of their own, a space or a comma is part of a name.
    marks = ";|" if in_rows.any() and in_rows.sum() >= in_lists.sum() else _SEPARATORS + " "
    # What is evident is read alike with the option and without it, as `export` relies on.
    is_evident = _are_evident(rows, in_rows | (in_lists & _vary(cells)))
    if may_split and options.multi_label and not is_evident:
        lists = compound_labels(cells, may_be_tags=True)
    shown = lists if is_evident or in_rows.any() or any(map(list_in, cells)) else cells
    separator = _separator(shown, marks if lists else marks.strip(" ")) if may_split else ""
    if is_evident or options.multi_label:
        _refuse_misreadings(tables, cells if may_split else [], separator, options)
        return separator
    faults = _lines_of(tables, lists or hinted) + [
        f"{table.file}:{line}: {path} is labelled {label!r}."
        for table, repeated in zip(tables, repeats, strict=True)
        for line, path, label in repeated[["path", "label"]].itertuples()
    ]
    are_names = " If these are names of classes, pass --literal-labels."
    refuse_faults(faults, _UNCLEAR + are_names * bool((lists or hinted) and may_split))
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


def _separator(cells: list[str], marks: str) -> str:
    """Return the first of the marks that a cell holds, outside any list in brackets."""
    plain = [cell.strip() for cell in cells if list_in(cell) is None]
    return next((mark for mark in marks if any(mark in cell for cell in plain)), "")


def _refuse_misreadings(
    tables: Sequence[Labelled], cells: list[str], separator: str, options: ReadOptions
) -> None:
    """Stop where the items of lists would not be the tags that were meant."""
    lists = {cell: list_in(cell) or cell.split(separator or "\0") for cell in cells}
    tags = {item.strip() for items in lists.values() for item in items} - {""}
    if tags <= {"0", "1", "0.0", "1.0"}:
        refuse_faults(
            _lines_of(tables, [cell for cell, items in lists.items() if len(items) > 2]),
            "A list of 0 and 1 does not name its tags. Give each tag a column of its own.",
        )
    if separator and not options.multi_label:
        parts = {tag: {*map(str.strip, re.split(f"[{_SEPARATORS}]", tag))} for tag in tags}
        joined = {tag for tag, own in parts.items() if len(own) > 1 and own <= tags}
        mixed = [
            cell
            for cell, items in lists.items()
            if joined.intersection(map(str.strip, items)) and list_in(cell) is None
        ]
        refuse_faults(
            _lines_of(tables, mixed),
            f"Other cells divide their tags with {separator!r}. Do so here too or, if these are "
            "single tags, pass --multi-label.",
        )


def _lines_of(tables: Sequence[Labelled], cells: list[str]) -> list[str]:
    return [
        f"{table.file}:{line}: the label is {cell[:_LONGEST_CELL_SHOWN]!r}."
        for table in tables
        for line, cell in table.rows["label"][table.rows["label"].isin(cells)].items()
    ]


def _repeats(table: Labelled) -> pd.DataFrame:
    """Return the rows that give one image different labels."""
    rows = table.rows[["path", "label"]].assign(file=table.files)
    distinct = rows[rows["label"].str.strip() != ""].drop_duplicates(["file", "label"])
    return distinct[distinct.duplicated("file", keep=False)].sort_values("file", kind="stable")


def _rows(table: Labelled, number: int) -> pd.DataFrame:
    """A file that is listed in two tables or two splits is two images."""
    split = table.rows.get("split", "")
    return table.rows[["label"]].assign(file=table.files, table=number, split=split)


def _images_with_several(rows: pd.DataFrame, lists: list[str]) -> tuple[Mask, Mask]:
    """Return whether each image has different labels in several rows, and whether it has a list."""
    rows = rows.drop_duplicates()
    images = rows.assign(listed=rows["label"].isin(lists)).groupby(["table", "split", "file"])
    return images.size().to_numpy() > 1, images["listed"].any().to_numpy(dtype=bool)


def _are_evident(rows: pd.DataFrame, several: Mask) -> bool:
    is_common = several.sum() > 1 and several.mean() >= _LEAST_TAGGED_SHARE
    return bool(is_common and rows.duplicated().mean() <= _MOST_REPEATED_SHARE)


def _vary(cells: list[str]) -> bool:
    """Cells that all have as many parts may be ranges, places or pairs of numbers."""
    mark = _separator(cells, _SEPARATORS) or None
    counts = {len(list_in(cell) or cell.split(mark)) for cell in cells}
    return len(counts) > 1 or all(re.search("['\"]", cell) for cell in cells)


def compound_labels(labels: list[str], may_be_tags: bool = False) -> list[str]:
    """Return the labels that are lists of classes, rather than names with punctuation.

    With `may_be_tags`, as under the header `tags`, less evidence is enough.
    """
    parts = {
        label: [p.strip() for p in re.split("[;|,\n]", label) if p.strip()] for label in labels
    }
    places = defaultdict(set)
    for items in parts.values():
        for position, item in enumerate(items):
            places[item].add(position if len(items) > 1 else -1)
    is_uniform = len({len(items) for items in parts.values()}) == 1
    # A tag also occurs alone or at other positions. A level of a hierarchy keeps its position.
    if is_uniform and not may_be_tags and all(map(_TUPLE_OF_NUMBERS.fullmatch, labels)):
        return []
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


def _joined_classes(labels: list[str], only_if_all: bool = False) -> list[str]:
    """Return the labels of several words that are each a class."""
    classes, spaced = set(labels), [label for label in labels if len({*label.split()}) > 1]
    joined = [label for label in spaced if {*label.split()} <= classes]
    return [] if only_if_all and joined != spaced else joined


def tag_notes(labels: list[str], file: Path) -> list[str]:
    """`orange juice` may be a class beside `orange` and `juice`, so this is only a warning."""
    joined = [repr(label) for label in _joined_classes(labels)]
    return [
        f"{file}: each word of {listing(joined, 3)} is also a class, so this may be several labels "
        "for one image. If so, pass --multi-label. If it is one name, pass --literal-labels."
    ] * bool(joined)
