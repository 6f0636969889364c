"""Table files, as spreadsheets and programs really save them."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from labelclean.dataset.table import NUMBER
from labelclean.errors import InputError
from labelclean.wording import listing

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".ndjson")

HeaderTest = Callable[[Sequence[str]], bool]

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 30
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
    if table.empty and not may_be_empty:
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
                records[number] = json.loads(line)
                json.dumps(records[number], ensure_ascii=False).encode()  # refuses half characters
            except (ValueError, RecursionError):
                records[number] = None
            if not isinstance(records[number], dict):
                raise InputError(
                    f"{path}:{number}: not a valid JSON object. Write one on each line."
                )
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _read_delimited(path: Path, is_header: HeaderTest, rows: int | None) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as lines:
        head = list(islice(lines, _HEADER_SEARCH_LINES))
        if not "".join(head).strip():
            return pd.DataFrame()
        above, delimiter = _find_header(head, is_header)
        records = _records(
            path, chain(head[above:], lines), above, delimiter, f"{delimiter} " in head[above]
        )
        header = next(records)[1]
        fitted = _fitted(path, islice(records, rows), header)
        parts = []
        while part := dict(islice(fitted, _ROWS_PER_STEP)):
            parts.append(pd.DataFrame(list(part.values()), index=list(part), dtype=str))
    if not parts:
        return pd.DataFrame(columns=[name.strip() for name in header if name.strip()])
    cells = pd.concat(parts)
    wanted = [n for n, name in enumerate(header) if name.strip() or cells[n].str.strip().any()]
    return cells[wanted].set_axis([header[n].strip() or f"unnamed_{n + 1}" for n in wanted], axis=1)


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
                "that holds the delimiter. Several labels for one image are not supported."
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
    widest = max(candidates, key=lambda candidate: sum(map(bool, candidate[2])))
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


def _escape(texts: "pd.Series[str]") -> "pd.Series[str]":
    return texts.mask(texts.str.contains(_FORMULA) & ~texts.str.fullmatch(NUMBER), "'" + texts)


def unescaped(rows: pd.DataFrame) -> pd.DataFrame:
    """Take the apostrophes off that keep a spreadsheet from reading text as a formula."""
    escaped = r"^'('*(?:\s*[=+\-@]|[\t\r]))"  # the report also escapes text that looks escaped
    return rows.assign(
        **{name: rows[name].str.replace(escaped, r"\1", regex=True) for name in _text_columns(rows)}
    )
