"""Changing a table's cells and rows in its own kind of file, and keeping all else."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

from labelclean.dataset.embedded import open_parquet
from labelclean.dataset.sheets import Sheet
from labelclean.dataset.tabular import JSON_LINES_SUFFIXES
from labelclean.dataset.tag_cells import list_in
from labelclean.dataset.workbooks import WORKBOOK_SUFFIXES, open_workbook
from labelclean.errors import InputError
from labelclean.formats.tables import formulas
from labelclean.formats.tables.lists import LIST_LINE

Cells = Mapping[str, str]  # text, by the table's own name for the column

NESTING_COLUMN = "objects"  # where Hugging Face keeps all the boxes of an image
_ROWS_PER_GROUP, _IMAGES_PER_GROUP = 65_536, 100
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class RowChanges:
    """What is to change in one sheet. Rows are known by their lines."""

    sheet: Sheet
    edited: dict[int, Cells] = field(default_factory=dict)
    removed: set[int] = field(default_factory=set)
    # Each new row is a copy of an old one with some other cells, and follows it.
    added: dict[int, list[Cells]] = field(default_factory=dict)
    read_columns: tuple[str, ...] = ()  # whose values must not follow from other cells

    @property
    def lines(self) -> list[int]:
        return sorted({*self.edited, *self.removed, *self.added})

    @property
    def growth(self) -> int:
        """How many more rows there will be."""
        return sum(map(len, self.added.values())) - len(self.removed)

    def versions(self, line: int) -> list[Cells]:
        """Return the rows that take the place of one, each as the cells in which it differs."""
        own = [] if line in self.removed else [self.edited.get(line, {})]
        return own + self.added.get(line, [])


def write_edited(file: Path, changes: Sequence[RowChanges], out: BinaryIO) -> list[str]:
    """Write a table's file with these changes. Returns what that kind of file had to lose."""
    suffix = file.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _write_workbook(file, changes, out)
    if suffix == ".parquet":
        _write_parquet(file, changes[0], out)
    else:
        text = file.read_bytes().decode()
        out.write(_edited_text(text, changes[0], suffix in JSON_LINES_SUFFIXES).encode())
    return []


def _edited_text(text: str, changes: RowChanges, is_json: bool) -> str:
    ends = list(_LINE_END.finditer(text))
    starts = [int(text.startswith("\ufeff")), *(found.end() for found in ends)]
    ending, sheet, pieces, done = ends[0][0] if ends else "\n", changes.sheet, [], 0
    is_delimited = not is_json and sheet.delimiter != " "
    rewrite = _delimited_row if is_delimited else _json_row if is_json else _list_row
    cell = _cell_pattern(sheet)
    row = re.compile(rf"{cell}(?:[{sheet.delimiter}]{cell})*" if is_delimited else r"[^\r\n]*")
    for line in changes.lines:
        old = row.match(text, starts[line - 1])
        assert old is not None
        own_end = _LINE_END.match(text, old.end())
        rows = [rewrite(old[0], cells, sheet) for cells in changes.versions(line)]
        pieces += [text[done : old.start()], ending.join(rows)]
        done = own_end.end() if own_end and not rows else old.end()
    return "".join([*pieces, text[done:]])


def _cell_pattern(sheet: Sheet) -> str:
    return rf'(?:{" *" * sheet.is_spaced}"(?:[^"]|"")*+"|[^{sheet.delimiter}\r\n]*)'


def _delimited_row(old: str, cells: Cells, sheet: Sheet) -> str:
    fields = re.findall(rf"({_cell_pattern(sheet)})[{sheet.delimiter}]", old + sheet.delimiter)
    for column, text in cells.items():
        place = sheet.places[column]
        fields += [""] * (place + 1 - len(fields))
        value = fields[place].lstrip(" ") if sheet.is_spaced else fields[place]
        if value.startswith('"') or re.search(rf'^ |["\r\n{sheet.delimiter}]', text):
            text = '"' + text.replace('"', '""') + '"'
        fields[place] = fields[place].removesuffix(value) + text
    return sheet.delimiter.join(fields)


def _list_row(old: str, cells: Cells, _: Sheet) -> str:
    found = LIST_LINE.fullmatch(old)
    assert found is not None
    if "label" not in cells:
        return old
    if not cells["label"]:
        return old[: found.start("gap")] if found["gap"] else old
    if found["label"] is None:
        return f"{old} {cells['label']}"
    return old[: found.start("label")] + cells["label"] + old[found.end("label") :]


def _json_row(old: str, cells: Cells, sheet: Sheet) -> str:
    record = json.loads(old)
    record |= {name: _typed(text, record.get(name), name, sheet) for name, text in cells.items()}
    separators = (", ", ": ") if '": ' in old else (",", ":")
    return json.dumps(record, ensure_ascii=old.isascii(), separators=separators)


def _typed(text: str, old: Any, column: str, sheet: Sheet) -> Any:
    """Give text the type of the cell that it replaces, or else of the column's first value."""
    if column == NESTING_COLUMN and text.startswith(("{", "[")):
        return json.loads(text)
    if old is None or old == []:
        old = next((cell for cell in sheet.cells[column].dropna() if cell != []), "")
    if isinstance(old, list):
        is_list = len(old) > 1 or list_in(text) is not None  # a box, or tags
        return json.loads(text) if is_list else [_typed(text, old[0], column, sheet)] * bool(text)
    if isinstance(old, str):
        return text
    if isinstance(old, bool):
        return text.lower() in ("1", "true")
    if re.fullmatch(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?", text):
        return float(text) if "." in text or isinstance(old, float) else int(text)
    return text or None


def _write_parquet(file: Path, changes: RowChanges, out: BinaryIO) -> None:
    """The schema keeps its metadata, and an image its bytes. Rows pass through in batches."""
    import pyarrow
    import pyarrow.parquet

    sheet, start = changes.sheet, 1
    with open_parquet(file) as parquet:
        codec = parquet.metadata.row_group(0).column(0).compression.replace("UNCOMPRESSED", "NONE")
        with pyarrow.parquet.ParquetWriter(out, parquet.schema_arrow, compression=codec) as writer:
            size = _IMAGES_PER_GROUP if sheet.embedded else _ROWS_PER_GROUP
            for batch in parquet.iter_batches(size):
                rows = [(n, c) for n in range(len(batch)) for c in changes.versions(start + n)]
                start += len(batch)
                batch = batch.take(pyarrow.array([n for n, _ in rows], pyarrow.int64()))
                for name in {name for _, cells in rows for name in cells}:
                    values = [
                        _typed(cells[name], old, name, sheet) if name in cells else old
                        for (_, cells), old in zip(rows, batch[name].to_pylist(), strict=True)
                    ]
                    place = batch.schema.get_field_index(name)
                    column = batch.schema.field(place)
                    batch = batch.set_column(place, column, _array(values, column, file))
                if rows:
                    writer.write_batch(batch)


def _array(values: list[Any], column: Any, file: Path) -> Any:
    import pyarrow

    try:
        return pyarrow.array(values, column.type)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{file}: the column {column.name} holds {column.type}, and a new value is none "
            f"({error}). Mend the value, or choose another --format."
        ) from error


def _write_workbook(file: Path, changes: Sequence[RowChanges], out: BinaryIO) -> list[str]:
    """The workbook is edited twice alike: with its formulas, and with their stored results."""
    from zipfile import ZipFile

    book = open_workbook(file, keep_vba=file.suffix.lower() == ".xlsm")
    values = open_workbook(file, data_only=True)
    removed = {own.sheet.name: sorted(own.removed) for own in changes}
    read = {
        own.sheet.name: {n + 1 for name, n in own.sheet.places.items() if name in own.read_columns}
        for own in changes
    }
    replaced = formulas.carry_over(book, values, removed, read)
    for own, workbook in product(changes, (book, values)):
        _edit_sheet(workbook[own.sheet.name], own)
    formulas.save_with_results(book, values, out)
    with ZipFile(file) as archive:
        has_drawings = any(re.match(r"xl/drawings/.*\.xml", name) for name in archive.namelist())
    losses = ["have some formulas replaced by their values"] * bool(replaced)
    return losses + ["may lose charts and drawings"] * has_drawings


def _edit_sheet(sheet: Any, changes: RowChanges) -> None:
    from openpyxl.worksheet.cell_range import CellRange

    def write(row: int, cells: Cells) -> None:
        for name, text in cells.items():
            cell = sheet.cell(row, changes.sheet.places[name] + 1)
            cell.value = (
                text if cell.value is None else _typed(text, cell.value, name, changes.sheet)
            )
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type  # no formula

    width, last = sheet.max_column, sheet.max_row
    first_gap = min(changes.removed, default=last + 1)
    for merged in [each for each in sheet.merged_cells.ranges if each.max_row >= first_gap]:
        sheet.unmerge_cells(merged.coord)
    for line, cells in changes.edited.items():
        write(line, cells)
    for line, cells in ((line, cells) for line, own in changes.added.items() for cells in own):
        last += 1
        for column in range(1, width + 1):
            if (model := sheet.cell(line, column)).data_type != "f":
                sheet.cell(last, column, model.value).data_type = model.data_type
        write(last, cells)
    # Closing all the gaps in one pass; `delete_rows` would move every later row for each.
    removed = sorted(changes.removed)
    for gaps, (line, following) in enumerate(zip(removed, [*removed[1:], last + 1]), 1):  # noqa: B905
        if following > line + 1:
            sheet.move_range(CellRange(None, 1, line + 1, width, following - 1), rows=-gaps)
    if removed:
        sheet.delete_rows(last - len(removed) + 1, len(removed))
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.hyperlink):
            cell.hyperlink.ref = cell.coordinate
