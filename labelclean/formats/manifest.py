"""Manifests: tables with one row for each sample."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.dataset.paths import locate
from labelclean.dataset.table import (
    CORNER_COLUMNS,
    SOURCE_PATH_COLUMNS,
    Dataset,
    numbers_in,
    split_named,
)
from labelclean.dataset.tabular import column_key, read_table
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.tables.columns import is_header, roles_of, splits_elsewhere
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.tags import Labelled, compound_labels, tag_separator, with_tags
from labelclean.formats.tree import Tree
from labelclean.runtime.output import owners_in
from labelclean.settings import ReadOptions
from labelclean.wording import listing

MANIFEST_NAME = "manifest.csv"

_LONGEST_VALUE_SHOWN = 80


def read_manifest(file: Path, options: ReadOptions) -> Dataset:
    """Read a manifest, keeping every value as the text that it was."""
    table = read_table(file, lambda names: is_header(names, options))
    return manifest_from(table, file, options)


def manifest_from(table: pd.DataFrame, file: Path, options: ReadOptions) -> Dataset:
    """Check a table, whose index is each row's line in `file`, and make it a dataset."""
    roles = roles_of(list(table.columns), file, options)
    rows = checked_rows(table, roles, file, options)
    files = locate(rows["path"].tolist(), file.parent)
    if options.images is not None:
        finder = ImageFinder(Tree(Path(options.images)), options.images)
        files = finder.find(rows["path"].tolist(), [""] * len(rows), file) or files
    if (
        not has_corners(rows)
        and len(set(files)) < len(files)
        and (boxes := [n for n in rows.columns if column_key(n) in ("xmin", "bbox")])
    ):
        raise InputError(
            f"{file}: the column {boxes[0]} suggests objects. Give each box's corners as "
            "x1,y1,x2,y2,x3,y3,x4,y4, or rename the column to judge whole images."
        )
    if has_corners(rows):
        refuse_lists(rows, file, options)
        return manifest_of(rows, files, roles, file)
    header = next(name for name, role in roles.items() if role == "label")
    table_read = Labelled(rows, files, file, header, is_own=is_own(rows, file))
    return with_tags(manifest_of(rows, files, roles, file), tag_separator([table_read], options))


def checked_rows(
    table: pd.DataFrame, roles: dict[str, str], file: Path, options: ReadOptions
) -> pd.DataFrame:
    """Return a table as text, under labelclean's names for its columns, or name its faults."""
    table = table.rename(columns=roles)
    if any(map(_is_image, table["path"].head(1).tolist())):
        raise InputError(
            f"{file}: the path column holds the images themselves. Give paths, or save the table "
            "as Parquet and name that file."
        )
    rows = as_text(table)
    paths = rows["path"]
    unusable = paths[(paths.str.strip() == "") | paths.str.contains("\0", regex=False)].tolist()
    _refuse_values(paths, unusable, file, "Give the image's path, or remove the row.")
    splits = rows["split"] if "split" in rows else splits_elsewhere(rows, file)
    if splits is not None:
        odd = [name for name in splits.unique() if name.strip() and not split_named(name)]
        advice = "rename the split column" if "split" in rows else "add a column `split`"
        _refuse_values(splits, odd, file, f"Write train, val or test, or {advice}.")
        rows["split"] = splits
    _check_ids(rows, file)
    return rows


def refuse_lists(rows: pd.DataFrame, file: Path, options: ReadOptions) -> None:
    """Refuse a table of boxes that gives one of them several labels."""
    if not (options.literal_labels or is_own(rows, file)):
        advice = (
            "Several labels for one box are not supported. If these are names of classes, pass "
            "--literal-labels."
        )
        _refuse_values(
            rows["label"], compound_labels(rows["label"].unique().tolist()), file, advice
        )


def is_own(rows: pd.DataFrame, file: Path) -> bool:
    """In a manifest that labelclean wrote, paths and labels are just what they say."""
    is_written = file.stem in ("cleaned", "manifest") and file.name in owners_in(file.parent)
    return is_written or "source_ref" in rows


def has_corners(rows: pd.DataFrame) -> bool:
    return any(column_key(name) in ("x4", "y4") for name in rows.columns)


def manifest_of(rows: pd.DataFrame, files: list[str], roles: dict[str, str], file: Path) -> Dataset:
    """Make a dataset of checked rows, given the absolute path of each row's image."""
    if has_corners(rows):
        _check_corners(rows, file)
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


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Write every cell as text: a list or a record as JSON, and a missing value as nothing."""
    columns = {
        name: column
        if column.dtype == "str"
        else [_cell_text(cell, name) for cell in column.tolist()]
        for name, column in table.items()
    }
    return pd.DataFrame(columns, index=table.index, dtype=str).fillna("")


def _cell_text(cell: Any, column: object) -> str:
    if isinstance(cell, tuple | set | np.ndarray) and column in ("label", "true_label"):
        cell = np.array(sorted(cell) if isinstance(cell, set) else cell, dtype=object).tolist()
    if isinstance(cell, list) and len(cell) <= 1 and column in ("label", "true_label"):
        return _cell_text(cell[0], column) if cell else ""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return "" if pd.isna(cell) else str(cell)


def _is_image(cell: Any) -> bool:
    return isinstance(cell.get("bytes") if isinstance(cell, dict) else cell, bytes)


def _check_ids(rows: pd.DataFrame, file: Path) -> None:
    if "id" in rows:
        sample = ["id", "path", *(name for name in CORNER_COLUMNS if name in rows)]
        given = rows.loc[rows["id"] != "", sample].drop_duplicates()["id"]
        repeated = given[given.duplicated()].tolist()
        _refuse_values(rows["id"], repeated, file, "Give each sample its own id.")


def _refuse_values(column: pd.Series[str], values: list[str], file: Path, advice: str) -> None:
    faulty = column[column.isin(values)].str.slice(0, _LONGEST_VALUE_SHOWN)
    refuse_faults(
        [f"{file}:{line}: the {column.name} is {value!r}." for line, value in faulty.items()],
        advice,
    )
