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
from labelclean.dataset.tabular import column_key, read_sheets
from labelclean.errors import InputError
from labelclean.formats import manifest
from labelclean.formats.tables import columns, labels, lists
from labelclean.formats.tables.boxes import BoxColumns, box_columns
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.labels import Spelling
from labelclean.formats.tables.tags import tag_notes
from labelclean.settings import ReadOptions

ROWS_TRIED = 50

_ROBOFLOW_CLASSES = "_classes.csv"
_LABEL_STUDIO_COLUMNS = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time")
_ID_NAMES = (("id", "idcode", "imgid", "imgname", "name"),)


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
    def refs(self) -> "pd.Series[str]":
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
    def path_column(self) -> str:
        return next(name for name, role in self.roles.items() if role == "path")

    @cached_property
    def checksum(self) -> int:
        """Covers all that `export` relies on, and spares reading a Parquet file's images."""
        checksum = 0
        for column in (self.refs, self.rows["path"], self.rows["label"]):
            checksum = zlib.crc32("\n".join(column.tolist()).encode(), checksum)
        return checksum


def sheets_in(
    file: Path, options: ReadOptions, rows: int | None = None
) -> tuple[list[Sheet], bool]:
    """Return a file's tables, and whether they have a header."""
    if sheet := lists.read_headerless(file, rows):
        return [sheet], False
    return read_sheets(file, lambda names: columns.is_header(names, options), rows), True


def path_column(sheet: Sheet, file: Path, options: ReadOptions, finder: ImageFinder) -> str | None:
    """Choose the column of the images: by its name or, failing that, by what its cells name."""
    names = list(sheet.embedded or sheet.cells.columns)
    if options.path_column:
        chosen = columns.find_columns(list(sheet.cells.columns), (), options.path_column)
        return chosen[0] if len(chosen) == 1 else None
    usual = columns.find_columns(names, columns.PATH_NAMES)
    if len(usual) == 1 or len(sheet.embedded) == 1:
        return (usual or names)[0]
    head = manifest.as_text(sheet.cells.iloc[:: len(sheet.cells) // ROWS_TRIED + 1])
    taken = columns.find_columns(names, columns.LABEL_NAMES, options.label_column)
    counts = {
        name: finder.count_named(head[name].tolist(), file.parent)
        for name in usual or names
        if name not in taken and not _is_row_number(name)
    }
    best = [name for name, count in counts.items() if count and count == max(counts.values())]
    return best[0] if len(best) == 1 else None


def unfound_ids(sheet: Sheet) -> str | None:
    """Return the column that would name the images, had they been found."""
    names = list(sheet.cells.columns)
    is_table_of_ids = len(names) > 1 and not columns.find_columns(names, columns.PATH_NAMES)
    return next(iter(columns.find_columns(names, _ID_NAMES)), None) if is_table_of_ids else None


def _explain_no_paths(sheet: Sheet, file: Path) -> None:
    if sheet.left_out:
        raise InputError(
            f"{file}: the bytes in the column {sheet.left_out[0]} are not image files. Store each "
            "image encoded, as JPEG or PNG, or give its path."
        )
    if name := unfound_ids(sheet):
        raise InputError(
            f"{file}: found no path column, and few or no images nearby are named as in the column "
            f"{name}. Pass --images DIR with their folder, or choose a --path-column."
        )


def _is_row_number(name: str) -> bool:
    return bool(re.fullmatch(r"unnamed:?\d+|index", column_key(name)))


def has_labels(sheet: Sheet, path: str, file: Path, options: ReadOptions) -> bool:
    """Say whether any column is meant as the label, or may be."""
    named = columns.find_columns(
        list(sheet.cells.columns), columns.LABEL_NAMES, options.label_column
    )
    return bool(named or (not options.label_column and _other_columns(sheet, path)))


def _other_columns(sheet: Sheet, path: str) -> list[str]:
    taken = {
        column_key(name)
        for name in (path, *columns.OPTIONAL_COLUMNS, *sheet.embedded, *_LABEL_STUDIO_COLUMNS)
    }
    return [n for n in sheet.cells.columns if column_key(n) not in taken and not _is_row_number(n)]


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
            _explain_no_paths(sheet, file)
        cells, names = sheet.cells, list(sheet.cells.columns)
        is_stored = "source_ref" in names or manifest.has_corners(cells)
        boxes = None if is_stored or options.box_format == "none" else box_columns(names)
        label, flags, notes = self._label_columns(sheet, path, boxes, file, options)
        if flags:
            label = columns.spare_name("label", names)
            found = labels.from_class_columns(manifest.as_text(cells[flags]), file)
            cells = cells.drop(columns=flags).assign(**{label: found})
        options = replace(
            options,
            path_column=path or options.path_column,
            label_column=label,
            literal_labels=options.literal_labels or bool(flags),
        )
        roles = columns.roles_of(list(cells.columns), file, options)
        if boxes:  # the id is often the image's
            roles |= {n: columns.spare_name(n, names) for n, role in roles.items() if role == "id"}
        _refuse_shapes(cells[[n for n, role in roles.items() if role == "label"]], file)
        rows = manifest.checked_rows(cells, roles, file, options)
        notes += columns.split_notes(rows, file)
        label = next(name for name, role in roles.items() if role == "label")
        numbers, origin = self._name_classes(rows, sheet, label, file, has_header)
        if not numbers and not (options.literal_labels or manifest.is_own(rows, file)):
            notes += tag_notes(rows["label"].unique().tolist(), file)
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

    def _label_columns(
        self,
        sheet: Sheet,
        path: str | None,
        boxes: BoxColumns | None,
        file: Path,
        options: ReadOptions,
    ) -> tuple[str | None, list[str], list[str]]:
        """Return the label's column, if the usual names miss it, or else its 0/1 columns."""
        if options.label_column or path is None:
            return options.label_column, [], []
        if file.name == _ROBOFLOW_CLASSES:
            return None, [name for name in sheet.cells.columns if name != path], []
        if boxes or columns.find_columns(list(sheet.cells.columns), columns.LABEL_NAMES):
            return None, [], []
        others = manifest.as_text(sheet.cells[_other_columns(sheet, path)])
        if "objects" in others:
            raise InputError(
                f"{file}: the column objects nests several boxes in each row, which labelclean "
                "does not read. Write a row for each box: path,xmin,ymin,xmax,ymax,label."
            )
        if len(sheet.class_names) == 1:
            return next(iter(sheet.class_names)), [], []
        if self.may_guess and (flags := labels.class_columns(others)):
            return None, flags, [f"{file}: the 0/1 columns {', '.join(flags[:8])} are the classes."]
        if (
            self.may_guess
            and others.shape[1] == 1
            and 2 * others.iloc[:, 0].nunique() <= len(others)
        ):
            name = others.columns[0]
            note = f"{file}: {name} is taken as the label. To confirm that, pass --label-column."
            return name, [], [note]
        return None, [], []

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
