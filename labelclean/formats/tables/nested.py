"""Tables that keep all of an image's boxes in one cell: Hugging Face's `objects`, and Keras lists.

They are read as tables with a row for each box, in which the second box of line 7 is `7#2`.
"""

import json
import re
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.dataset.sheets import Sheet
from labelclean.errors import InputError
from labelclean.formats.tables import boxes
from labelclean.formats.tables.columns import LABEL_NAMES, find_columns
from labelclean.formats.tables.editing import NESTING_COLUMN, Cells, RowChanges
from labelclean.formats.tables.lists import KERAS_BOXES

Record = dict[str, Any]  # of one object

_BOX_KEYS = (("bbox",), ("bboxes", "box", "boxes"))
_LABEL_KEYS = (*LABEL_NAMES, ("categories", "classes"))
_KERAS_BOX = "bbox_xyxy"


def unnested(sheet: Sheet, file: Path) -> Sheet:
    """Return a table with a row for each box, or the table itself if it nests none."""
    column = _nesting_column(sheet)
    if column is None:
        return sheet
    records = {}
    for line, cell in sheet.cells[column].items():
        try:
            records[line] = _records_in(cell, sheet)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{file}:{line}: cannot read the boxes in {column}. Give it a list `bbox` and a "
                "list `category` of the same length."
            ) from error
    keys = list(dict.fromkeys(key for own in records.values() for each in own for key in each))
    box, label = _keys_among(keys)
    if keys and not (box and label):
        raise InputError(
            f"{file}: the column {column} has {', '.join(keys)}. It needs `bbox` and `category`."
        )
    rows = [(line, n, r) for line, own in records.items() for n, r in enumerate(own or [{}], 1)]
    cells = sheet.cells.drop(columns=column).loc[[line for line, _, _ in rows]]
    cells = cells.set_axis([f"{line}#{n}" for line, n, _ in rows])
    named = {_KERAS_BOX if column == "label" else "bbox": box, "label": label}
    for name, key in (named | ({"ignore": "iscrowd"} if "iscrowd" in keys else {})).items():
        cells[name] = pd.Series([record.get(key) for _, _, record in rows], cells.index, object)
    names = sheet.class_names.get(f"{column}.{label}")
    return replace(sheet, cells=cells, class_names={"label": names} if names else {}, outer=sheet)


def _nesting_column(sheet: Sheet) -> str | None:
    cells = sheet.cells
    if sheet.delimiter == " ":
        return "label" if cells["label"].str.fullmatch(KERAS_BOXES).any() else None
    if NESTING_COLUMN not in cells or find_columns(list(cells.columns), LABEL_NAMES):
        return None
    return (
        NESTING_COLUMN
        if any(isinstance(cell, dict | list) for cell in cells[NESTING_COLUMN])
        else None
    )


def _keys_among(keys: list[str]) -> tuple[str, str]:
    """Return the keys of an object's box and label, or "" for one that is absent."""
    box, label = ("".join(find_columns(keys, tiers)[:1]) for tiers in (_BOX_KEYS, _LABEL_KEYS))
    return box, label


def _records_in(cell: Any, sheet: Sheet) -> list[Record]:
    """A cell holds a list of records, or a record of lists."""
    if sheet.delimiter == " ":
        parts = (box.split(",") for box in cell.split())
        return [{"bbox": list(map(json.loads, box)), "label": label} for *box, label in parts]
    if isinstance(cell, dict):
        return [dict(zip(cell, own, strict=True)) for own in zip(*cell.values(), strict=True)]
    return list(map(dict, cell)) if isinstance(cell, list) or not pd.isna(cell) else []


def renested(changes: RowChanges, dropped: Set[str], convention: str) -> RowChanges:
    """Turn changes to the boxes' rows into changes to the lines that hold them."""
    sheet = changes.sheet.outer
    assert sheet is not None
    column = "label" if sheet.delimiter == " " else NESTING_COLUMN
    cells = dict(zip(sheet.cells.index.tolist(), sheet.cells[column].tolist(), strict=True))
    records = {line: _records_in(cell, sheet) for line, cell in cells.items()}
    everything = [record for own in records.values() for record in own]
    editor = _RecordEditor(everything, convention)
    result = RowChanges(sheet)
    for line in {int(str(ref).partition("#")[0]) for ref in changes.lines}:
        if f"{line}#1" in dropped:
            result.removed.add(line)
            continue
        new = []
        for n, record in enumerate(records[line] or [{}], 1):
            ref: Any = f"{line}#{n}"
            if record and ref not in changes.removed:
                new.append(editor.edited(record, changes.edited.get(ref, {})))
            new += map(editor.added, changes.added.get(ref, ()))
        result.edited[line] = {column: _cell_of(new, cells[line], editor.keys, sheet)}
    return result


class _RecordEditor:
    """Keeps a record's area and id true, and its values of the types that the others have."""

    def __init__(self, records: list[Record], convention: str) -> None:
        self._example, self._convention = records[0] if records else {}, convention
        self.keys = list(self._example) or ["bbox", "label"]
        self._box, self._label = _keys_among(self.keys)
        ids = [record["id"] for record in records if isinstance(record.get("id"), int)]
        self._fresh_ids: Iterator[int] = count(max(ids, default=-1) + 1)

    def edited(self, record: Record, cells: Cells) -> Record:
        record = dict(record)
        for name, text in cells.items():
            if name == "label":
                is_number = isinstance(self._example.get(self._label), int)
                is_number &= bool(re.fullmatch("-?[0-9]+", text))
                record[self._label] = int(text) if is_number else text
                continue
            values = np.array([json.loads(text)], dtype=float)
            record[self._box] = list(map(self._like_boxes, values[0].tolist()))
            if "area" in record:
                left, top, right, bottom = boxes.to_bounds(values, self._convention)[0].tolist()
                area = (right - left) * (bottom - top)
                record["area"] = round(area) if isinstance(self._example["area"], int) else area
        return record

    def added(self, cells: Cells) -> Record:
        record = dict.fromkeys(self.keys)
        if isinstance(self._example.get("id"), int):
            record["id"] = next(self._fresh_ids)
        return self.edited(record, cells)

    def _like_boxes(self, value: float) -> float:
        usual = self._example.get(self._box) or [0.0]
        return round(value) if all(isinstance(each, int) for each in usual) else value


def _cell_of(records: list[Record], old: Any, keys: list[str], sheet: Sheet) -> str:
    if sheet.delimiter == " ":
        return " ".join(",".join(map(str, [*r["bbox"], r["label"]])) for r in records)
    usual = next(c for c in chain([old], sheet.cells[NESTING_COLUMN]) if isinstance(c, dict | list))
    if isinstance(usual, list):
        return json.dumps(records)
    return json.dumps({key: [record.get(key) for record in records] for key in usual or keys})
