"""Table files, as spreadsheets and programs really save them."""

import csv
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from labelclean.dataset.parquet import read_parquet
from labelclean.dataset.sheets import (
    HEADER_SEARCH_LINES,
    HeaderTest,
    Sheet,
    named_columns,
    under_header,
)
from labelclean.dataset.table import NUMBER
from labelclean.dataset.workbooks import WORKBOOK_SUFFIXES, read_workbook
from labelclean.errors import InputError
from labelclean.wording import listing

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet", *JSON_LINES_SUFFIXES, *WORKBOOK_SUFFIXES)

_DELIMITERS = ",;\t|"
_LFS_POINTER = b"version https://git-lfs"
_ROWS_PER_STEP = 10_000
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def column_key(name: str) -> str:
    """Reduce a header to what identifies it: `File Name` and `file_name` are one column."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


def read_table(
    path: Path, is_header: HeaderTest, rows: int | None = None, may_be_empty: bool = False
) -> pd.DataFrame:
    """Read a table, indexed by line number. Cells are text, except in Parquet and JSON Lines.

    With `rows`, reading may stop after that many.
    """
    first, *others = sheets = read_sheets(path, is_header, rows, may_be_empty)
    if others and is_header(list(first.cells.columns)):
        names = listing([sheet.name for sheet in sheets])
        raise InputError(f"{path}: the sheets {names} could each be the table. Keep one.")
    return first.cells


def read_sheets(
    path: Path, is_header: HeaderTest, rows: int | None = None, may_be_empty: bool = False
) -> list[Sheet]:
    """Read the tables of a file, as `read_table` does. Only a workbook has more than one."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(
            f"{path}: not a table that labelclean reads. "
            "Save it as CSV, TSV, .xlsx, Parquet or JSON Lines."
        )
    with _faults_named(path):
        if suffix == ".parquet":
            sheets = [read_parquet(path, rows)]
        elif suffix in WORKBOOK_SUFFIXES:
            sheets = read_workbook(path, is_header, rows)
        elif suffix in JSON_LINES_SUFFIXES:
            sheets = [Sheet(_read_json_lines(path, rows))]
        else:
            sheets = [_read_delimited(path, is_header, rows)]
    for columns in (sheet.cells.columns for sheet in sheets):
        if repeated := columns[columns.duplicated()].tolist():
            raise InputError(f"{path}: several columns are named {listing(repeated)}. Keep one.")
    filled = [sheet for sheet in sheets if not sheet.cells.empty]
    if not filled and not may_be_empty:
        raise InputError(f"{path}: the table has no rows. Add one row for each image.")
    return filled or sheets[:1] or [Sheet(pd.DataFrame())]


def read_without_header(
    path: Path, header: list[str], delimiter: str, above: int, rows: int | None = None
) -> Sheet:
    """Read delimited text whose columns are known, from under the lines `above`."""
    with _faults_named(path), path.open(encoding="utf-8-sig", newline="") as lines:
        records = _records(path, islice(lines, above, None), above, delimiter, True)
        return _delimited_sheet(path, islice(records, rows), header, delimiter, True)


@contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        with path.open("rb") as stream:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InputError(f"{path} is only a Git LFS pointer. Run `git lfs pull`.")
        yield
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: not UTF-8 text. Save it as UTF-8; in a spreadsheet, choose 'CSV UTF-8'."
        ) from error
    except (OSError, ValueError, SyntaxError, BadZipFile, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: cannot be read as a table: {error}") from error


def _read_json_lines(path: Path, rows: int | None) -> pd.DataFrame:
    records = {}
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(islice(lines, rows), 1):
            if not line.strip():
                continue
            try:
                records[number] = json.loads(line)
                json.dumps(records[number], ensure_ascii=False).encode()  # refuses half characters
            except ValueError, RecursionError:
                records[number] = None
            if not isinstance(records[number], dict):
                raise InputError(
                    f"{path}:{number}: not a valid JSON object. Write one on each line."
                )
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _read_delimited(path: Path, is_header: HeaderTest, rows: int | None) -> Sheet:
    with path.open(encoding="utf-8-sig", newline="") as lines:
        head = list(islice(lines, HEADER_SEARCH_LINES))
        if not "".join(head).strip():
            return Sheet(pd.DataFrame())
        above, delimiter = _find_header(head, is_header)
        spaced = f"{delimiter} " in head[above]
        records = _records(path, chain(head[above:], lines), above, delimiter, spaced)
        header = next(records)[1]
        return _delimited_sheet(path, islice(records, rows), header, delimiter, spaced)


def _delimited_sheet(
    path: Path,
    records: Iterable[tuple[int, list[str]]],
    header: list[str],
    delimiter: str,
    spaced: bool,
) -> Sheet:
    fitted, parts = _fitted(path, records, header), []
    while part := dict(islice(fitted, _ROWS_PER_STEP)):
        parts.append(pd.DataFrame(list(part.values()), index=list(part), dtype=str))
    cells = pd.concat(parts) if parts else pd.DataFrame(columns=range(len(header)), dtype=str)
    table, places = under_header(header, cells)
    return Sheet(table, places=places, delimiter=delimiter, is_spaced=spaced)


def _records(
    path: Path, lines: Iterable[str], above: int, delimiter: str, spaced: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not blank, each with the line that it starts on."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if "".join(cells).strip() or line == above + 1:
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}:{line}: a quotation mark is not closed at the end of its value ({error}). "
            "Close it, and double any that belongs to the text."
        ) from error


def _fitted(
    path: Path, records: Iterable[tuple[int, list[str]]], header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yield rows as wide as the header. Files joined end to end repeat it; that is skipped."""
    width, allowed = len(header), None
    for line, cells in records:
        allowed = allowed or max(width, len(cells))  # some programs end every row with a delimiter
        if len(cells) > allowed or "".join(cells[width:]).strip():
            raise InputError(
                f"{path}:{line}: more values than the header's {width} columns. Quote a value "
                "that holds the delimiter. Several labels for one image go in one cell, as cat;dog."
            )
        if cells != header:
            yield line, cells[:width] + [""] * (width - len(cells))


def _find_header(head: list[str], is_header: HeaderTest) -> tuple[int, str]:
    """Return the number of lines above the header, and the delimiter."""
    candidates = [
        (above, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for above, line in enumerate(head)
        for delimiter in _DELIMITERS
    ]
    headers = [candidate for candidate in candidates if is_header(candidate[2])]
    # With no header in sight, take the widest line, so that the caller can name its columns.
    widest = max(candidates, key=lambda candidate: named_columns(candidate[2]))
    return (headers[0] if headers else widest)[:2]


def write_exact(rows: pd.DataFrame, path: Path) -> None:
    """Write a CSV for programs: every value exactly as it is."""
    # Only with CRLF line ends does the csv module quote values that hold a lone CR.
    rows.to_csv(
        path, index=False, encoding="utf-8", lineterminator="\r\n" if _has_cr(rows) else "\n"
    )


def _text_columns(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows.columns if rows[name].dtype == "str"]


def _has_cr(rows: pd.DataFrame) -> bool:
    return any(rows[name].str.contains("\r").any() for name in _text_columns(rows))


def write_for_spreadsheet(rows: pd.DataFrame, path: Path) -> None:
    """Write a CSV for people: text that would start a formula gets a leading apostrophe."""
    escaped = rows.assign(**{name: _escape(rows[name]) for name in _text_columns(rows)})
    write_exact(escaped.set_axis(_escape(pd.Series(rows.columns, dtype=str)), axis=1), path)


def _escape(texts: pd.Series[str]) -> pd.Series[str]:
    return texts.mask(texts.str.contains(_FORMULA) & ~texts.str.fullmatch(NUMBER), "'" + texts)


def unescaped(rows: pd.DataFrame) -> pd.DataFrame:
    """Take the apostrophes off that keep a spreadsheet from reading text as a formula."""
    escaped = r"^'('*(?:\s*[=+\-@]|[\t\r]))"  # the report also escapes text that looks escaped
    return rows.assign(
        **{name: rows[name].str.replace(escaped, r"\1", regex=True) for name in _text_columns(rows)}
    )
