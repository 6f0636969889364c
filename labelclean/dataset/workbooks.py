"""Excel workbooks, read as the text that their cells show."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.dataset.sheets import (
    HEADER_SEARCH_LINES,
    HeaderTest,
    Sheet,
    named_columns,
    under_header,
)
from labelclean.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def open_workbook(path: Path, **options: bool) -> Any:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions
            return openpyxl.load_workbook(path, **options)
    except Exception as error:  # the zip, the XML and openpyxl each have their own
        raise InputError(
            f"{path}: cannot be read as a workbook ({error}). Save it again as .xlsx, without a "
            "password."
        ) from error


def read_workbook(path: Path, is_header: HeaderTest, rows: int | None) -> list[Sheet]:
    """Return the visible sheets that have the header. If none has, return all that hold cells."""
    with closing(open_workbook(path, read_only=True, data_only=True)) as workbook:
        found = []
        for sheet in workbook.worksheets:
            lines = _lines(sheet)
            if sheet.sheet_state == "visible" and (head := [*islice(lines, HEADER_SEARCH_LINES)]):
                headers = [n for n, (_, cells) in enumerate(head) if is_header(cells)]
                widths = [named_columns(cells) for _, cells in head]
                start = headers[0] if headers else widths.index(max(widths))
                found.append((bool(headers), sheet.title, chain(head[start:], lines)))
        wanted = [each for each in found if each[0]] or found
        return [_sheet(name, lines, rows) for _, name, lines in wanted]


def _lines(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not blank, with their numbers."""
    sheet.reset_dimensions()  # some programs declare too few rows
    for number, row in enumerate(sheet.iter_rows(), 1):
        if "".join(cells := list(map(_shown, row))).strip():
            yield number, cells


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        is_padded = re.fullmatch("0+", cell.number_format or "")  # as 1 is shown as 01
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return str(value.date() if isinstance(value, datetime) and value.time() == time() else value)


def _sheet(name: str, lines: Iterator[tuple[int, list[str]]], rows: int | None) -> Sheet:
    header = next(lines)[1]
    records = {number: cells for number, cells in islice(lines, rows) if cells != header}
    width = max(map(len, [header, *records.values()]))
    cells = pd.DataFrame(list(records.values()), index=list(records), dtype=str)
    cells = cells.reindex(columns=range(width)).astype(str).fillna("")
    table, places = under_header(header + [""] * (width - len(header)), cells)
    return Sheet(table, name, places)
