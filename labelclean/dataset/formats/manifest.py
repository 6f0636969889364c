"""Manifests: tables with one row for each sample."""

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.dataset.table import CORNER_COLUMNS, Dataset, split_named
from labelclean.dataset.tabular import TABLE_SUFFIXES, column_key, read_table
from labelclean.errors import InputError, refuse_faults
from labelclean.settings import ReadOptions
from labelclean.wording import listing

# Each tier is tried before the next. Two names of one tier in a table are ambiguous.
PATH_NAMES = (
    ("path",),
    ("filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename", "fname"),
    ("image", "img", "images", "imageid"),
)
_LABEL_NAMES = (
    ("label",),
    ("labels", "class", "classname", "labelname", "category", "categoryname"),
    ("target", "classid", "categoryid"),
)
_OPTIONAL_COLUMNS = ("id", "split", "group", "true_label", *CORNER_COLUMNS)
_ONE_LABEL = "Several labels for one image are not supported. Give each image one label."


def is_manifest(file: Path, options: ReadOptions) -> bool:
    """Say whether a file is a table with a path column and a label column."""
    if file.name.startswith(".") or file.suffix.lower() not in TABLE_SUFFIXES:
        return False
    try:
        table = read_table(file, lambda names: _is_header(names, options), rows=50)
    except InputError:
        return False
    return _is_header(list(table.columns), options)


def read_manifest(file: Path, options: ReadOptions) -> Dataset:
    """Read a manifest, keeping every value as the text that it was."""
    table = read_table(file, lambda names: _is_header(names, options))
    rows = _as_text(_name_columns(table, file, options))
    if all(name in rows for name in CORNER_COLUMNS):
        raise InputError(
            f"{file}: the columns x1 to y4 describe objects, and this version judges whole "
            "images. List a crop of each object instead."
        )
    _check_cells(rows, file)
    files = locate(rows["path"].tolist(), file.parent)
    _check_one_label_each(rows, files, file)
    return Dataset(rows.reset_index(drop=True), files, file, "manifest")


def locate(paths: list[str], folder: Path) -> list[str]:
    """Turn paths as any system writes them into absolute paths on this one."""
    root = str(folder.resolve())

    @cache
    def parent_at(parent: str) -> str:
        joined = os.path.join(root, parent)
        # After a link, `..` leads somewhere other than the text suggests.
        return os.path.realpath(joined) if ".." in parent else os.path.normpath(joined)

    files = []
    for path in paths:
        parent, name = os.path.split(path.strip().replace("\\", "/"))
        file = os.path.join(parent_at(parent), name)
        if not path.isascii() or path != path.strip() or "\\" in path:
            # macOS and others spell accents differently, and a name may really hold a backslash.
            forms = [os.path.join(root, path), *_accent_forms(root, file)]
            file = next(filter(os.path.exists, [file, *forms]), file)
        files.append(file)
    return files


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
        and find_columns(names, _LABEL_NAMES, options.label_column)
    )


def _name_columns(table: pd.DataFrame, file: Path, options: ReadOptions) -> pd.DataFrame:
    names = list(table.columns)
    renames = {}
    for role, tiers, chosen in (
        ("path", PATH_NAMES, options.path_column),
        ("label", _LABEL_NAMES, options.label_column),
    ):
        found = find_columns(names, tiers, chosen)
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
    return table.rename(columns=renames)


def spare_name(name: str, taken: Sequence[str]) -> str:
    """Return a free name for a user's column whose own name labelclean needs."""
    while name in taken:
        name = f"input_{name}"
    return name


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        name: column if column.dtype == "str" else [_cell_text(cell) for cell in column.tolist()]
        for name, column in table.items()
    }
    return pd.DataFrame(columns, index=table.index, dtype=str).fillna("")


def _cell_text(cell: Any) -> str:
    if isinstance(cell, list | np.ndarray) and len(cell) <= 1:
        return _cell_text(cell[0]) if len(cell) else ""
    if isinstance(cell, list | np.ndarray | dict):
        content = cell if isinstance(cell, dict) else list(cell)
        return json.dumps(content, ensure_ascii=False, default=str)
    return "" if pd.isna(cell) else str(cell)


def _check_cells(rows: pd.DataFrame, file: Path) -> None:
    paths = rows["path"]
    refuse_faults(
        [f"{file}:{line}: the path is empty." for line in rows.index[paths.str.strip() == ""]],
        "Give the image's path, or remove the row.",
    )
    if "split" in rows:
        odd = [name for name in rows["split"].unique() if name.strip() and not split_named(name)]
        _refuse_values(
            rows["split"], odd, file, "Write train, val or test, or rename the split column."
        )
    if "id" in rows:
        given = rows.loc[rows["id"] != "", ["id", "path"]].drop_duplicates()["id"]
        repeated = given[given.duplicated()].tolist()
        _refuse_values(rows["id"], repeated, file, "Give each sample its own id.")
    _refuse_values(
        rows["label"], compound_labels(rows["label"].unique().tolist()), file, _ONE_LABEL
    )


def _refuse_values(column: "pd.Series[str]", values: list[str], file: Path, advice: str) -> None:
    faulty = column[column.isin(values)]
    refuse_faults(
        [f"{file}:{line}: the {column.name} is {value!r}." for line, value in faulty.items()],
        advice,
    )


def compound_labels(labels: list[str]) -> list[str]:
    """Return the labels that are lists of classes, rather than names with punctuation."""
    alone = {label.strip() for label in labels} - {""}

    def known_parts(label: str, separator: str) -> list[bool]:
        parts = [part.strip() for part in re.split(separator, label) if part.strip()]
        return [part in alone for part in parts] if len(parts) > 1 else [False]

    listed = [
        label
        for label in labels
        if re.fullmatch(r"\[.+,.+\]", label)
        or any(known_parts(label, "[;|]"))
        or all(known_parts(label, ","))
    ]
    # One `orange juice` beside `orange` and `juice` is a name. Several such labels are tags.
    spaced = [label for label in labels if all(known_parts(label, " "))]
    return listed + (spaced if len(spaced) >= 3 else [])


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
