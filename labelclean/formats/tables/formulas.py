"""Keeping a workbook's formulas right while rows are taken out of it. Nothing here runs them."""

import io
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, BinaryIO
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

RemovedRows = Mapping[str, Sequence[int]]  # sorted, by the sheet's name

_RANGE = re.compile(r"(?:(.+)!)?(\$?[A-Z]{0,3}\$?)(\d+)(?::(\$?[A-Z]{0,3}\$?)(\d+))?")
_COUNTS_ROWS = ("ROW(", "INDIRECT(", "OFFSET(")
_FORMULA_CELL = re.compile(r'<c r="(\w+)"([^>]*)>(<f>[^<]*</f>)<v ?(?:/>|></v>)')


def carry_over(book: Any, values: Any, removed: RemovedRows, read: Mapping[str, Set[int]]) -> int:
    """Point formulas and names at where their rows will be. Returns how many became values.

    `values` is the workbook with its stored results. A formula becomes its result if it cannot
    follow its rows, or if it is in a column that is `read`, where it could change a sample.
    """
    replaced = 0
    for cell in _formula_cells(book):
        name, formula = cell.parent.title, None
        if isinstance(cell.value, str) and cell.column not in read.get(name, ()):
            formula = shifted(cell.value, name, removed)
        if formula is None:
            result = values[name][cell.coordinate]
            cell.value, replaced = result.value, replaced + 1
            cell.data_type = result.data_type
        else:
            cell.value = formula
    for owner in (book, *book.worksheets):
        for defined in owner.defined_names.values():
            defined.value = (shifted(f"={defined.value}", "", removed) or "=#REF!")[1:]
    for sheet in book.worksheets:
        tables = list(sheet.tables.values())
        for area in (sheet.auto_filter, *tables, *(table.autoFilter for table in tables)):
            if area is not None and area.ref:
                area.ref = _shifted_range(area.ref, sheet.title, removed) or area.ref
    book.calculation.fullCalcOnLoad = True
    return replaced


def _formula_cells(book: Any) -> Iterator[Any]:
    rows = (row for sheet in book.worksheets for row in sheet.iter_rows())
    return (cell for row in rows for cell in row if cell.data_type == "f")


def shifted(formula: str, sheet: str, removed: RemovedRows) -> str | None:
    """Return the formula as it reads once the rows are gone, or None if it needs them."""
    from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError

    if not any(removed.values()):
        return formula
    try:
        tokens = Tokenizer(formula).items
    except TokenizerError, IndexError:
        return None
    parts = ["="]
    for token in tokens:
        is_range = token.subtype == Token.RANGE
        part = _shifted_range(token.value, sheet, removed) if is_range else token.value
        if part is None or (token.type == Token.FUNC and part.upper() in _COUNTS_ROWS):
            return None
        parts.append(part)
    return "".join(parts)


def _shifted_range(text: str, sheet: str, removed: RemovedRows) -> str | None:
    found = _RANGE.fullmatch(text)
    if found is None:  # a name, or whole columns
        return text
    owner, column, first, last_column, last = found.groups()
    name = re.sub("^'|'$", "", owner).replace("''", "'") if owner else sheet
    rows, first, last = removed.get(name, ()), int(first), int(last or first)
    first, last = first - bisect_left(rows, first), last - bisect_right(rows, last)
    start = f"{owner}!{column}{first}" if owner else f"{column}{first}"
    return None if last < first else start + f":{last_column}{last}" * (last_column is not None)


def save_with_results(book: Any, values: Any, out: BinaryIO) -> None:
    """openpyxl saves a formula without its result, which only a spreadsheet could then tell."""
    book.save(saved := io.BytesIO())
    sheets = {sheet.path.lstrip("/"): values[sheet.title] for sheet in book.worksheets}
    with ZipFile(saved) as source, ZipFile(out, "w", ZIP_DEFLATED) as target:
        for name in source.namelist():
            content = source.read(name)
            if name in sheets:
                content = _with_results(content.decode(), sheets[name]).encode()
            target.writestr(name, content)


def _with_results(xml: str, values: Any) -> str:
    from openpyxl.utils.datetime import to_excel

    def filled(found: re.Match[str]) -> str:
        cell = values[found[1]]
        if cell.value is None:
            return found[0]
        kind = {"s": "str", "d": "n"}.get(cell.data_type, cell.data_type)
        value = cell.value
        if cell.data_type == "d":
            value = to_excel(value, values.parent.epoch)  # type: ignore[no-untyped-call]
        text = escape(str(int(value) if kind == "b" else value))
        return f'<c r="{found[1]}"{found[2]} t="{kind}">{found[3]}<v>{text}</v>'

    return _FORMULA_CELL.sub(filled, xml)
