"""Table files, as spreadsheets and programs really save them."""

import csv
import json
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from labelclean.errors import InputError
from labelclean.wording import listing

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".ndjson")

HeaderTest = Callable[[Sequence[str]], bool]

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 30
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"[+-]?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?"


def column_key(name: str) -> str:
    """Reduce a header to what identifies it: `File Name` and `file_name` are one column."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


def read_table(path: Path, is_header: HeaderTest, rows: int | None = None) -> pd.DataFrame:
    """Read a table, indexed by line number. Cells are text, except in Parquet and JSON Lines.

    With `rows`, reading may stop after that many.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise InputError(
            f"{path}: not a table that labelclean reads. "
            "Save it as CSV, TSV, Parquet or JSON Lines."
        )
    try:
        if suffix == ".parquet":
            table = _read_parquet(path)
        elif suffix in (".jsonl", ".ndjson"):
            table = _read_json_lines(path, rows)
        else:
            table = _read_delimited(path, is_header, rows)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: not UTF-8 text. Save it as UTF-8; in a spreadsheet, choose 'CSV UTF-8'."
        ) from error
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path}: cannot be read as a table: {error}") from error
    repeated = table.columns[table.columns.duplicated()].tolist()
    if repeated:
        raise InputError(f"{path}: several columns are named {listing(repeated)}. Keep one.")
    if table.empty:
        raise InputError(f"{path}: the table has no rows. Add one row for each image.")
    return table


def _read_parquet(path: Path) -> pd.DataFrame:
    # Arrow types keep whole numbers whole beside missing values: 1 must not become 1.0.
    table = pd.read_parquet(path, dtype_backend="pyarrow")
    table = table.reset_index(drop=table.index.names == [None])
    return table.rename(columns=str).set_axis(pd.RangeIndex(1, len(table) + 1))


def _read_json_lines(path: Path, rows: int | None) -> pd.DataFrame:
    records = {}
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(islice(lines, rows), 1):
            if not line.strip():
                continue
            try:
                records[number] = json.loads(line, parse_int=str, parse_float=str)
            except (ValueError, RecursionError):
                records[number] = None
            if not isinstance(records[number], dict):
                raise InputError(f"{path}:{number}: not a JSON object. Write one on each line.")
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _read_delimited(path: Path, is_header: HeaderTest, rows: int | None) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as lines:
        head = list(islice(lines, _HEADER_SEARCH_LINES))
        if not "".join(head).strip():
            return pd.DataFrame()
        above, delimiter, header = _find_header(head, is_header)
        lines.seek(0)
        for _ in range(above):
            lines.readline()
        try:
            cells = pd.read_csv(
                lines,
                sep=delimiter,
                header=None,
                names=range(len(header) + 1),  # some programs end every row with a delimiter
                nrows=rows,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=f"{delimiter} " in head[above],
            )
        except pd.errors.ParserError as error:
            line = re.search(r"fields in line (\d+)", str(error))
            if line:
                raise _ragged(path, int(line[1]) + above, len(header)) from error
            raise InputError(f"{path}: a quotation mark is never closed. Close it.") from error
    cells.index += above + 1
    names = cells.iloc[0].str.strip().tolist()
    cells = cells.iloc[1:]
    filled = cells.apply(lambda column: column.str.strip() != "")
    if filled[len(header)].any():
        raise _ragged(path, filled[len(header)].idxmax(), len(header))
    wanted = [bool(name) or used for name, used in zip(names, filled.any(), strict=True)]
    cells.columns = pd.Index([name or f"unnamed_{n}" for n, name in enumerate(names, 1)])
    return cells.iloc[np.flatnonzero(filled.any(axis=1)), np.flatnonzero(wanted)]


def _find_header(head: list[str], is_header: HeaderTest) -> tuple[int, str, list[str]]:
    """Return the number of lines above the header, the delimiter, and the header."""
    candidates = [
        (above, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for above, line in enumerate(head)
        for delimiter in _DELIMITERS
    ]
    headers = [candidate for candidate in candidates if is_header(candidate[2])]
    # With no header in sight, take the widest line, so that the caller can name its columns.
    widest = max(candidates, key=lambda candidate: sum(map(bool, candidate[2])))
    return headers[0] if headers else widest


def _ragged(path: Path, line: object, width: int) -> InputError:
    return InputError(
        f"{path}:{line}: more values than the header's {width} columns. Quote a value that holds "
        "the delimiter. Several labels for one image are not supported."
    )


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


def _escape(texts: "pd.Series[str]") -> "pd.Series[str]":
    return texts.mask(texts.str.contains(_FORMULA) & ~texts.str.fullmatch(_NUMBER), "'" + texts)
