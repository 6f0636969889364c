"""Putting a manifest's tags back into the tables that they were read from, in their own layout."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from labelclean.dataset.table import Dataset
from labelclean.dataset.tag_cells import cell_of, list_in, tags_in
from labelclean.errors import InputError
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.tables.copying import is_from_tables, rows_named
from labelclean.formats.tables.editing import Cells, RowChanges
from labelclean.formats.tables.joining import IMAGE_TABLE
from labelclean.formats.tables.table import Table
from labelclean.formats.tables.tags import tag_separator
from labelclean.settings import ReadOptions

_OR_CSV = "or pass --format csv to write the manifest alone."


def format_for(dataset: Dataset, format: str) -> str:
    """Resolve `--format`. Only tables can hold tags."""
    if format in ("source", "patch") and is_from_tables(dataset):
        return IMAGE_TABLE if format == "source" else format
    if format in ("source", "csv", "parquet"):
        return "csv" if format == "source" else format
    formats = "source, patch, " * is_from_tables(dataset) + "csv or parquet"
    raise InputError(
        f"{dataset.source} has tags, which --format {format} cannot hold here. Use {formats}."
    )


def compare(dataset: Dataset, tables: list[Table], target: ExportFolder) -> list[RowChanges]:
    """Find the rows whose images have gained or lost tags, or have left the manifest."""
    images = dataset.whole_images
    keys = rows_named(images, tables, _OR_CSV)
    options = ReadOptions(multi_label=True, literal_labels=_is_literal(images))
    separator = tag_separator([table.labelled for table in tables], options) or ""
    has_rows = any(len({*zip(t.files, t.splits, strict=True)}) < len(t.files) for t in tables)
    changes = []
    for table in tables:
        own = RowChanges(table.sheet, read_columns=table.read_columns)
        layout = _Layout(table, separator, _list_writer(table, separator, has_rows))
        places = keys.get_indexer(pd.Index(table.location + ":" + table.refs)).tolist()
        by_image = defaultdict(list)
        for row, key in enumerate(zip(table.files, table.splits, strict=True)):
            by_image[key].append(row)
        lines, cells = table.rows.index.tolist(), table.rows["label"].tolist()
        for (_, split), rows in by_image.items():
            if (image := places[rows[0]]) < 0:
                own.removed.update(lines[row] for row in rows)
                continue
            layout.retag({lines[row]: cells[row] for row in rows}, dataset.image_tags[image], own)
            if split != dataset.image_splits[image] and (table.split or "split" in table.rows):
                target.lose("changes of split need --format csv", [images.paths.iloc[image]])
        changes.append(own)
    return changes


def _is_literal(images: Dataset) -> bool:
    return "literal_labels" in images.images["source_format"].iloc[0]


@dataclass(frozen=True)
class _Layout:
    """How one table writes tags."""

    table: Table
    separator: str
    write_list: Callable[[Sequence[str]], str] | None  # None where each tag has a row

    def retag(self, cells: dict[int, str], wanted: Sequence[str], changes: RowChanges) -> None:
        """Change an image's rows, given by line. The tags that stay keep their places."""
        before = {line: tags_in(cell, self.separator) for line, cell in cells.items()}
        after = {line: [tag for tag in own if tag in wanted] for line, own in before.items()}
        new = [tag for tag in wanted if not any(tag in own for own in before.values())]
        if not new and after == before:
            return
        self.table.spelling.require_known(new, self.table.file, "csv")
        last = max(cells)
        if self.write_list is not None:
            is_sorted = after[last] == sorted(after[last])
            after[last] = sorted(after[last] + new) if is_sorted else after[last] + new
        else:
            for line in (line for line in cells if new and not after[line]):
                after[line] = [new.pop(0)]
            if new:
                changes.added[last] = [self._cells([tag], cells[last]) for tag in new]
        # An image without any tag keeps one row, so that it stays in the dataset.
        spared = None if any(after.values()) else min(cells)
        for line in (line for line in cells if after[line] != before[line]):
            if after[line] or line == spared:
                changes.edited[line] = self._cells(after[line], cells[line])
            else:
                changes.removed.add(line)

    def _cells(self, tags: Sequence[str], old: str) -> Cells:
        spelling = self.table.spelling
        if spelling.class_columns:
            before, after = spelling.flags(tags_in(old, "")), spelling.flags(tags)
            return {name: flag for name, flag in after.items() if flag != before[name]}
        names = [spelling.numbers.get(tag, tag) for tag in tags]
        return {spelling.column: (self.write_list or "".join)(names)}


def _list_writer(
    table: Table, separator: str, has_rows: bool
) -> Callable[[Sequence[str]], str] | None:
    """Return what writes a list as the table's longest cell does."""
    if table.spelling.class_columns:
        return None if has_rows else cell_of
    stored = table.sheet.cells[table.spelling.column].dropna().tolist()
    if lists := [cell for cell in stored if isinstance(cell, list)]:
        return _json_writer(lists, (", ", ": "), is_ascii=False)
    texts = [str(cell) for cell in stored]
    if not separator and (literals := [text.strip() for text in texts if list_in(text)]):
        return _literal_writer(literals)
    if not separator and has_rows:
        return None
    mark = separator or ";"
    longest = max(texts, key=lambda text: text.count(mark), default="")
    gap = mark if mark == " " or not (found := re.search(rf" *[{mark}] *", longest)) else found[0]
    brackets = "[{}]" if mark == "," and re.fullmatch(r"\[.*\]", longest) else "{}"

    def write(tags: Sequence[str]) -> str:
        text = brackets.format(gap.join(tags))
        return text if tags_in(text, mark) == list(tags) else json.dumps(tags, ensure_ascii=False)

    return write


def _json_writer(
    examples: Sequence[Sequence[object]], separators: tuple[str, str], is_ascii: bool
) -> Callable[[Sequence[str]], str]:
    has_numbers = all(isinstance(item, int) for items in examples for item in items)

    def write(tags: Sequence[str]) -> str:
        items = [int(t) if has_numbers and re.fullmatch("-?[0-9]+", t) else t for t in tags]
        return json.dumps(items, ensure_ascii=is_ascii, separators=separators)

    return write


def _literal_writer(cells: list[str]) -> Callable[[Sequence[str]], str]:
    """Lists inside text are JSON, Python's own, or Label Studio's."""
    longest = max(cells, key=lambda cell: len(list_in(cell) or ()))
    is_quoted = "'" in longest or '"' in longest
    separators = (", ", ": ") if ", " in longest else (",", ":")
    as_json = _json_writer([[""] if is_quoted else []], separators, all(map(str.isascii, cells)))
    if re.match(r'\{\s*"choices"', longest):
        return lambda tags: (
            f'{{"choices"{separators[1]}{as_json(tags)}}}' if tags[1:] else "".join(tags)
        )
    if re.match(r"[\[({]\s*'", longest):
        return lambda tags: repr(tuple(tags) if longest[0] == "(" else list(tags))
    return as_json
