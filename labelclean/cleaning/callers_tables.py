"""Giving result tables back in the terms of a dataset that was passed in memory."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Ints
from labelclean.dataset.table import SOURCE_PATH_COLUMNS, Dataset
from labelclean.dataset.tag_cells import TAGS_COLUMN, tags_in
from labelclean.formats.memory import InMemory

_CLASS_COLUMNS = ["label", "suggested_label", "new_label"]
_PATH_COLUMNS = ["path", "other_path"]


class CallersTerms:
    """The caller's index, types and labels, and paths that open from the current folder."""

    def __init__(self, data: InMemory, written: Dataset, out: Path) -> None:
        """`written` is the dataset with its paths as they hold in `out`."""
        self._given, self._out = data.table, out
        self._texts = data.dataset.rows_by_position().reindex(range(len(data.table)))
        self._has_tags = data.dataset.has_tags
        labels = data.dataset.column("label")
        firsts = ~labels.duplicated().to_numpy() & (data.dataset.labels >= 0)
        self._classes = pd.Index(labels[firsts])
        self._class_values = data.table["label"].array[data.dataset.positions[firsts]]
        if self._has_tags:
            is_whole = data.has_numbers and all(name.isdecimal() for name in self._classes)
            self._class_values = self._classes.astype(int if is_whole else str).array
        if self._class_values.dtype.kind in "iub":  # these types cannot hold a missing value
            self._class_values = pd.Series(self._class_values).convert_dtypes().array
        self._paths = {"": ""}
        if "path" in data.table:
            here, given = os.getcwd(), data.dataset.images["path"].tolist()
            opening = (
                path if os.path.normpath(os.path.join(here, path)) == file else file
                for path, file in zip(given, data.dataset.image_files, strict=True)
            )
            self._paths |= dict(zip(written.images["path"].tolist(), opening, strict=True))

    def samples(self, table: pd.DataFrame) -> pd.DataFrame:
        """Convert a table that is indexed by the positions of the caller's rows."""
        rows = table.index.to_numpy()
        converted = self._converted(table)
        for name in table.columns.difference(_PATH_COLUMNS):
            for own in {name, name.removeprefix("input_")} & {*self._given.columns}:
                if self._is_unchanged(table[name], own, rows):
                    converted[name] = self._given[own].array[rows]
        if self._has_tags and TAGS_COLUMN in table:
            values = dict(zip(self._classes, self._class_values.tolist(), strict=True))
            lists = [[values[tag] for tag in tags_in(cell)] for cell in table[TAGS_COLUMN]]
            converted[TAGS_COLUMN] = pd.Series(lists, table.index, dtype=object)
        return converted.set_axis(self._given.index[rows])

    def problems(self, table: pd.DataFrame) -> pd.DataFrame:
        """Several problems may share a row, or have none (-1), so the index becomes a column."""
        labels = np.append(
            self._given.index.to_flat_index().to_numpy(dtype=object), np.array([None])
        )
        converted = self._converted(table).reset_index(drop=True)
        converted.insert(0, "index", pd.Series(labels[table.index], dtype=object))
        return converted

    def _is_unchanged(self, column: pd.Series[Any], own: str, rows: Ints) -> bool:
        return own in self._texts and self._texts[own].array[rows].equals(column.array)

    def _converted(self, table: pd.DataFrame) -> pd.DataFrame:
        table = table.copy()
        for name in table.columns.intersection(_CLASS_COLUMNS):
            classes = self._classes.get_indexer(pd.Index(table[name]))
            has_new_class = ((classes < 0) & (table[name].str.strip() != "")).any()
            if not has_new_class and not all(isinstance(v, str) for v in self._class_values):
                table[name] = self._class_values.take(classes, allow_fill=True)
        if "path" not in self._given:
            return table.drop(columns="path")
        sources = SOURCE_PATH_COLUMNS * ("source_ref" in self._texts)
        for name in table.columns.intersection([*_PATH_COLUMNS, *sources]):
            table[name] = pd.array([self._opening(path) for path in table[name].tolist()], str)
        return table

    def _opening(self, path: str) -> str:
        if path not in self._paths:
            self._paths[path] = os.path.normpath(self._out.resolve() / path)
        return self._paths[path]
