"""One table of a dataset: what its columns mean, its labels as names, and its images as files."""

import re
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from labelclean.dataset.paths import locate
from labelclean.dataset.sheets import Sheet
from labelclean.dataset.table import SPLITS, split_named
from labelclean.dataset.tabular import read_sheets
from labelclean.errors import InputError
from labelclean.formats import manifest
from labelclean.formats.tables import columns, labels, lists, nested
from labelclean.formats.tables.boxes import BoxColumns, box_columns
from labelclean.formats.tables.choosing import (
    ROWS_TRIED,
    explain_no_paths,
    label_columns,
    path_column,
)
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.labels import Spelling
from labelclean.formats.tables.tags import Labelled
from labelclean.settings import ReadOptions


@dataclass(frozen=True)
class Table:
    """A file's table, or one sheet of a workbook."""

    file: Path
    sheet: Sheet
    rows: pd.DataFrame  # text, under labelclean's names for the columns, by line
    roles: dict[str, str]  # labelclean's names, by the table's own
    files: list[str]  # each row's image
    spelling: Spelling
    boxes: BoxColumns | None
    split: str  # that its name or its folder gives it
    has_header: bool
    were_searched: bool  # the images, which the paths did not lead to
    companions: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def refs(self) -> pd.Series[str]:
        """Each row's `source_ref`: its line, and in a workbook its sheet."""
        lines = pd.Series(self.rows.index.astype(str), self.rows.index)
        return lines + f"@{self.sheet.name}" if self.sheet.name else lines

    @cached_property
    def location(self) -> str:
        """The file's absolute path."""
        return str(self.file.parent.resolve() / self.file.name)

    @property
    def splits(self) -> list[int]:
        """Each row's position in `SPLITS`."""
        return [SPLITS.index(name or "train") for name in _split_names(self.rows, self.split)]

    @property
    def labelled(self) -> Labelled:
        """What tells tags from single labels."""
        has_names, is_own = bool(self.spelling.class_order), manifest.is_own(self.rows, self.file)
        return Labelled(self.rows, self.files, self.file, self.spelling.column, has_names, is_own)

    @property
    def path_column(self) -> str:
        return next(name for name, role in self.roles.items() if role == "path")

    @property
    def read_columns(self) -> tuple[str, ...]:
        """The table's own names for the columns that say what a sample is."""
        return (
            *self.roles,
            *self.spelling.class_columns,
            *(self.boxes.names if self.boxes else ()),
        )

    @cached_property
    def checksum(self) -> int:
        """Taken of the rows as read, which spares reading a Parquet file's images."""
        checksum = 0
        for column in (self.refs, *(self.rows[name] for name in self.rows.columns)):
            checksum = zlib.crc32("\n".join(column.tolist()).encode(), checksum)
        return checksum


def sheets_in(
    file: Path, options: ReadOptions, rows: int | None = None
) -> tuple[list[Sheet], bool]:
    """Return a file's tables, and whether they have a header."""
    if sheet := lists.read_headerless(file, rows):
        return [nested.unnested(sheet, file)], False
    sheets = read_sheets(file, lambda names: columns.is_header(names, options), rows)
    return sheets if options.label_column else [nested.unnested(s, file) for s in sheets], True


@dataclass(frozen=True)
class TableReader:
    """Reads the tables of one dataset."""

    root: str
    options: ReadOptions
    finder: ImageFinder
    may_guess: bool  # at a label column of an unusual name; not beside class folders

    def read(self, file: Path, split: str) -> list[Table]:
        """Read a file's tables. A sheet's name gives its split, where there are several."""
        sheets, has_header = sheets_in(file, self.options)
        if len(sheets) > 1:
            own = [s for s in sheets if path_column(s, file, self.options, self.finder)]
            sheets = own or sheets[:1]
        return [
            self._read(file, sheet, (sheets[1:] and split_named(sheet.name)) or split, has_header)
            for sheet in sheets
        ]

    def _read(self, file: Path, sheet: Sheet, split: str, has_header: bool) -> Table:
        options = (
            self.options
            if has_header
            else replace(self.options, path_column=None, label_column=None)
        )
        path = path_column(sheet, file, options, self.finder)
        if path is None and not options.path_column:
            explain_no_paths(sheet, file)
        cells, names = sheet.cells, list(sheet.cells.columns)
        is_stored = "source_ref" in names or manifest.has_corners(cells)
        boxes = None if is_stored or options.box_format == "none" else box_columns(names)
        label, flags, notes = label_columns(sheet, path, bool(boxes), file, options, self.may_guess)
        if flags:
            label = columns.spare_name("label", names)
            found = labels.from_class_columns(manifest.as_text(cells[flags]), file)
            cells = cells.drop(columns=flags).assign(**{label: found})
        options = replace(
            options,
            path_column=path or options.path_column,
            label_column=label,
        )
        roles = columns.roles_of(list(cells.columns), file, options)
        if boxes:  # the id is often the image's
            roles |= {n: columns.spare_name(n, names) for n, role in roles.items() if role == "id"}
        _refuse_shapes(cells[[n for n, role in roles.items() if role == "label"]], file)
        rows = manifest.checked_rows(cells, roles, file, options)
        notes += columns.split_notes(rows, file)
        label = next(name for name, role in roles.items() if role == "label")
        numbers, origin = self._name_classes(rows, sheet, label, file, has_header)
        paths = rows["path"].tolist()
        found_files = None if path in sheet.embedded else self._find(rows, split, file)
        return Table(
            file,
            sheet,
            rows,
            roles,
            found_files or locate(paths, file.parent),
            Spelling(label, numbers, tuple(flags)),
            boxes,
            split,
            has_header,
            found_files is not None,
            (str(origin),) * (origin != file),
            tuple(notes),
        )

    def _find(self, rows: pd.DataFrame, split: str, file: Path) -> list[str] | None:
        if manifest.is_own(rows, file) and self.finder.given is None:
            return None  # labelclean wrote these paths, so an image that is not there is missing
        return self.finder.find(rows["path"].tolist(), _split_names(rows, split), file)

    def _name_classes(
        self, rows: pd.DataFrame, sheet: Sheet, label: str, file: Path, has_header: bool
    ) -> tuple[dict[str, str], Path]:
        """Put names in the place of class numbers. Returns the numbers, and the names' file."""
        names, origin = dict(enumerate(sheet.class_names.get(label, ()))), file
        given = {text.strip() for text in rows["label"].unique()} - {"", "-1"}
        is_numbered_list = not has_header and all(re.fullmatch("[0-9]{1,9}", n) for n in given)
        if is_numbered_list and (found := lists.names_file(file, self.root)):
            names, origin = lists.class_names(found, set(map(int, given))), found
        if not names:
            return {}, file
        if "true_label" in sheet.class_names:
            own = dict(enumerate(sheet.class_names["true_label"]))
            rows["true_label"] = labels.named_classes(rows["true_label"], own, file, file)[0]
        rows["label"], numbers = labels.named_classes(rows["label"], names, file, origin)
        return numbers, origin


def _split_names(rows: pd.DataFrame, split: str) -> list[str]:
    """A row's own split comes before its table's."""
    if "split" not in rows:
        return [split] * len(rows)
    named = {name: split_named(name) or split for name in rows["split"].unique()}
    return rows["split"].map(named).tolist()


def _refuse_shapes(labels: pd.DataFrame, file: Path) -> None:
    """Label Studio's CSV keeps all of an image's boxes in one cell."""
    for line, cell in labels.iloc[:ROWS_TRIED, 0].items():
        if isinstance(cell, str) and re.match(r'\[\s*\{"(?:x|points)"', cell):
            raise InputError(
                f"{file}:{line}: the column {labels.columns[0]} holds Label Studio's shapes. "
                "Export the project as JSON, and name that file."
            )
