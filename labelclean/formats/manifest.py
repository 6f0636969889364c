"""Manifests: tables with one row for each sample."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.dataset.table import (
    CORNER_COLUMNS,
    SOURCE_PATH_COLUMNS,
    Dataset,
    numbers_in,
    split_named,
)
from labelclean.dataset.tabular import TABLE_SUFFIXES, column_key, read_table
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions
from labelclean.wording import listing

MANIFEST_NAME = "manifest.csv"

# Each tier is tried before the next. Two names of one tier in a table are ambiguous.
PATH_NAMES = (
    ("path",),
    ("filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename", "fname"),
    ("image", "img", "images", "imageid"),
)
LABEL_NAMES = (
    ("label",),
    ("labels", "class", "classname", "labelname", "category", "categoryname"),
    ("target", "classid", "categoryid"),
)
_OPTIONAL_COLUMNS = (
    "id",
    "split",
    "group",
    "true_label",
    "difficult",
    "ignore",
    "gsd",
    *CORNER_COLUMNS,
)
_ONE_LABEL = "Several labels for one image are not supported. Give each image one label."


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Return the tables of paths and labels at the top of a folder, and any broken tables."""
    relpaths = [] if tree.is_file else tree.ending_in(*TABLE_SUFFIXES)
    return [r for r in relpaths if len(r) == 1 and _may_be_manifest(tree.source / r[0], options)]


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    files = [tree.source] if tree.is_file else [tree.source.joinpath(*r) for r in relpaths]
    if len(files) > 1:
        raise InputError(f"{tree.source} holds several manifests. Name one: {listing(files)}")
    return read_manifest(files[0], options), []


def _may_be_manifest(file: Path, options: ReadOptions) -> bool:
    try:
        table = read_table(file, lambda names: _is_header(names, options), rows=50)
    except InputError:
        return file.suffix.lower() != ".txt"
    return _is_header(list(table.columns), options)


def read_manifest(file: Path, options: ReadOptions) -> Dataset:
    """Read a manifest, keeping every value as the text that it was."""
    table = read_table(file, lambda names: _is_header(names, options))
    return manifest_from(table, file, options)


def manifest_from(table: pd.DataFrame, file: Path, options: ReadOptions) -> Dataset:
    """Check a table, whose index is each row's line in `file`, and make it a dataset."""
    roles = roles_of(list(table.columns), file, options)
    rows = _as_text(table.rename(columns=roles))
    _check_cells(rows, file)
    if not options.literal_labels:
        lists = compound_labels(rows["label"].unique().tolist())
        advice = f"{_ONE_LABEL} If these are names of classes, pass --literal-labels."
        _refuse_values(rows["label"], lists, file, advice)
    files = locate(rows["path"].tolist(), file.parent)
    if any(name in rows for name in ("x4", "y4")):
        _check_corners(rows, file)
    elif len(set(files)) < len(files) and (
        boxes := [n for n in rows.columns if column_key(n) in ("xmin", "bbox")]
    ):
        raise InputError(
            f"{file}: the column {boxes[0]} suggests objects. Give each box's corners as "
            "x1,y1,x2,y2,x3,y3,x4,y4, or rename the column to judge whole images."
        )
    else:
        _check_one_label_each(rows, files, file)
    for name in SOURCE_PATH_COLUMNS:
        if name in rows and "source_ref" in rows:
            rows[name] = rows[name].mask(
                rows[name] != "", pd.Series(locate(rows[name].tolist(), file.parent), rows.index)
            )
    lines = rows.index.to_numpy()
    return Dataset.from_rows(rows, files, file, "manifest", role_columns=tuple(roles), lines=lines)


def _check_corners(rows: pd.DataFrame, file: Path) -> None:
    advice = "Give an object numbers in all of x1 to y4, and an empty image none and no label."
    if absent := [name for name in CORNER_COLUMNS if name not in rows]:
        raise InputError(f"{file}: no column {listing(absent)}. {advice}")
    faults = []
    is_object = (
        rows[["label", *CORNER_COLUMNS]].apply(lambda column: column.str.strip() != "").any(axis=1)
    )
    for name in CORNER_COLUMNS:
        faulty = rows[name][is_object & np.isnan(numbers_in(rows[name]))]
        faults += [(line, f"{file}:{line}: {name} is {value!r}.") for line, value in faulty.items()]
    refuse_faults([text for _, text in sorted(dict(reversed(faults)).items())], advice)


def locate(paths: list[str], folder: Path) -> list[str]:
    """Turn paths as any system writes them into absolute paths on this one."""
    root = str(folder.resolve())

    @cache
    def parent_at(parent: str) -> str:
        joined = os.path.join(root, parent)
        # After a link, `..` leads somewhere other than the text suggests.
        return os.path.realpath(joined) if ".." in parent else os.path.normpath(joined)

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


def find_columns(
    names: Sequence[str], tiers: Sequence[Sequence[str]], chosen: str | None = None
) -> list[str]:
    """Return the columns that have the chosen name, or else the best of the usual names."""
    if chosen and chosen in names:
        return [chosen]
    for tier in [[column_key(chosen)]] if chosen else tiers:
        if found := [name for name in names if column_key(name) in tier]:
            return found
    return []


def _is_header(names: Sequence[str], options: ReadOptions) -> bool:
    return bool(
        find_columns(names, PATH_NAMES, options.path_column)
        and find_columns(names, LABEL_NAMES, options.label_column)
    )


def roles_of(names: list[str], file: Path, options: ReadOptions) -> dict[str, str]:
    """Map the columns that have a meaning to labelclean's names for them."""
    renames = {}
    for role, tiers, chosen in (
        ("path", PATH_NAMES, options.path_column),
        ("label", LABEL_NAMES, options.label_column),
    ):
        found = find_columns(names, tiers, chosen)
        if role == "label" and len(found) == 1 and not chosen:
            numbered = re.compile(re.escape(column_key(found[0])) + r"\d+")
            found += [name for name in names if numbered.fullmatch(column_key(name))]
        if len(found) != 1:
            fault = f"{listing(found)} could each be the" if found else "found no"
            raise InputError(
                f"{file}: {fault} {chosen or role} column. The header has: {listing(names, 20)}. "
                f"Choose one with --{role}-column, or write the header `path,label`."
            )
        if found[0] in renames:
            raise InputError(f"{file}: {found[0]} cannot be both the path and the label column.")
        renames[found[0]] = role
    for role in ("path", "label"):
        if role in names and role not in renames:
            renames[role] = spare_name(role, names)
    for role in _OPTIONAL_COLUMNS:
        found = find_columns(names, [], role)
        if found and found[0] not in renames:
            renames[found[0]] = role
    return renames


def spare_name(name: str, taken: Sequence[str]) -> str:
    """Return a free name for a user's column whose own name labelclean needs."""
    while name in taken:
        name = f"input_{name}"
    return name


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        name: column
        if column.dtype == "str"
        else [_cell_text(cell, name) for cell in column.tolist()]
        for name, column in table.items()
    }
    return pd.DataFrame(columns, index=table.index, dtype=str).fillna("")


def _cell_text(cell: Any, column: object) -> str:
    if isinstance(cell, list) and len(cell) <= 1 and column in ("label", "true_label"):
        return _cell_text(cell[0], column) if cell else ""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if pd.isna(cell) else str(cell)


def _check_cells(rows: pd.DataFrame, file: Path) -> None:
    paths = rows["path"]
    unusable = paths[(paths.str.strip() == "") | paths.str.contains("\0", regex=False)].tolist()
    _refuse_values(paths, unusable, file, "Give the image's path, or remove the row.")
    if "split" in rows:
        odd = [name for name in rows["split"].unique() if name.strip() and not split_named(name)]
        _refuse_values(
            rows["split"], odd, file, "Write train, val or test, or rename the split column."
        )
    if "id" in rows:
        sample = ["id", "path", *(name for name in CORNER_COLUMNS if name in rows)]
        given = rows.loc[rows["id"] != "", sample].drop_duplicates()["id"]
        repeated = given[given.duplicated()].tolist()
        _refuse_values(rows["id"], repeated, file, "Give each sample its own id.")


def _refuse_values(column: "pd.Series[str]", values: list[str], file: Path, advice: str) -> None:
    faulty = column[column.isin(values)]
    refuse_faults(
        [f"{file}:{line}: the {column.name} is {value!r}." for line, value in faulty.items()],
        advice,
    )


def compound_labels(labels: list[str]) -> list[str]:
    """Return the labels that are lists of classes, rather than names with punctuation."""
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
        or (len(items) > 1 and (all if "," in label else any)(len(places[i]) > 1 for i in items))
    ]
    # Words are tags when most labels are another label and one word more.
    word_sets = {label: frozenset(label.split()) for label in labels if label.strip()}
    known = set(word_sets.values())
    tags = [label for label, words in word_sets.items() if any(words - {w} in known for w in words)]
    return listed or (tags if len(tags) >= max(3, len(word_sets) / 2) else [])


def _check_one_label_each(rows: pd.DataFrame, files: list[str], file: Path) -> None:
    labelled = rows[["path", "label"]].assign(file=files)[rows["label"].str.strip() != ""]
    distinct = labelled.drop_duplicates(["file", "label"])
    clashes = distinct[distinct.duplicated("file", keep=False)].sort_values("file", kind="stable")
    refuse_faults(
        [
            f"{file}:{line}: {path} is labelled {label!r}."
            for line, path, label, _ in clashes.itertuples()
        ],
        _ONE_LABEL,
    )


READER = Reader(("manifest",), claim, read, suffixes=TABLE_SUFFIXES, yields_to_folders=True)
