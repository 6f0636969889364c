"""A corrected copy of a dataset whose tables label whole images, in its own layout."""

import io
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from labelclean.dataset.paths import common_folder
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import JSON_LINES_SUFFIXES, TEXT_SUFFIXES
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.export.mirror import Mirror
from labelclean.formats.export.provenance import PROVENANCE_COLUMNS, only_value
from labelclean.formats.export.source import write_diffs
from labelclean.formats.tables import dataset_cards
from labelclean.formats.tables.editing import Cells, RowChanges, write_edited
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.joining import IMAGE_TABLE
from labelclean.formats.tables.reading import read_tables, recorded_options
from labelclean.formats.tables.table import Table
from labelclean.formats.tree import Tree
from labelclean.wording import listing

_OR_FOLDERS = "or pass --format folders to write class folders from the manifest alone."
_LEVELS_ABOVE = 2  # how far above its tables a dataset may start

Comparison = Callable[[Dataset, list[Table], ExportFolder], list[RowChanges]]


class TableCorrections:
    """The source's tables, read again, and what a manifest changes in each."""

    def __init__(self, dataset: Dataset, target: ExportFolder, compare: Comparison) -> None:
        source = Path(only_value(dataset, "source_dataset"))
        if not source.exists():
            raise InputError(f"{source} is gone. Put it back, {_OR_FOLDERS}")
        self._tree, self._target = Tree(source), target
        self._options = recorded_options(only_value(dataset, "source_format"), source)
        finder = ImageFinder(self._tree, self._options.images)
        self._tables = read_tables(self._tree, self._options, finder)[0]
        self._changes = compare(dataset, self._tables, target)
        self._by_file: dict[str, list[RowChanges]] = defaultdict(list)
        for table, own in zip(self._tables, self._changes, strict=True):
            self._by_file[table.location].append(own)
        self.root, self.count = self._tree.root, sum(len(own.lines) for own in self._changes)

    def write_copy(self) -> None:
        """Copy the source with the manifest's labels, and without the samples that it has lost."""
        target, is_kept = self._target, defaultdict[str, bool](bool)
        for table, own in zip(self._tables, self._changes, strict=True):
            rows = zip(table.rows.index.tolist(), table.files, strict=True)
            for line, image in () if table.sheet.embedded else rows:
                is_kept[image] |= bool(own.versions(line))
        root, places = _places(self.root, set(is_kept), self._options.images is not None)
        mirror = Mirror(root, None if self._tree.is_file else self.root, target)
        done = {image: places[image] if kept else None for image, kept in is_kept.items()}
        with target.observer.progress("Writing files", len(self._by_file) + len(done)) as advance:
            for image, name in done.items():
                if name is not None:
                    target.place(image, name)
                advance(1)
            for file, sheets in self._by_file.items():
                _write_table(file, sheets, mirror.name_of(file), target)
                done[file] = mirror.name_of(file)
                advance(1)
        pairs = zip(self._tables, self._changes, strict=True)
        counts = [(t.file, len(t.rows), len(t.rows) + own.growth) for t, own in pairs]
        done |= dataset_cards.write_cards(counts, mirror, target)
        mirror.copy_the_rest(done, {file for table in self._tables for file in table.companions})

    def write_patch(self) -> None:
        """Write the changes to tables of text as a unified diff."""
        versions = []
        for file, sheets in self._by_file.items():
            if not file.lower().endswith((*TEXT_SUFFIXES, *JSON_LINES_SUFFIXES)):
                raise InputError(
                    f"{file} is not text, so no patch can change it. Leave out --format."
                )
            write_edited(Path(file), sheets, out := io.BytesIO())
            versions.append((file, Path(file).read_bytes(), out.getvalue()))
        write_diffs(versions, self.root, self._target)


def is_from_tables(dataset: Dataset) -> bool:
    """Say whether all of a manifest's images were read from one dataset of tables."""
    if dataset.has_objects or any(name not in dataset.columns for name in PROVENANCE_COLUMNS):
        return False
    name = only_value(dataset, "source_format").partition(":")[0]
    return name == IMAGE_TABLE and bool(only_value(dataset, "source_dataset"))


def column_options(dataset: Dataset) -> list[str]:
    """Return the options that a copy of the source needs, as the source did, to be read."""
    options = recorded_options(only_value(dataset, "source_format"), dataset.source)
    given = {"--path-column": options.path_column, "--label-column": options.label_column}
    given["--box-format"] = None if options.box_format == "auto" else options.box_format
    words = [word for option, name in given.items() if name for word in (option, name)]
    return words + ["--multi-label"] * options.multi_label


def rows_named(dataset: Dataset, tables: list[Table], advice: str = _OR_FOLDERS) -> pd.Index:
    """Return each sample's table and row. The manifest must still fit the tables."""
    known = dataset.images[["source", "source_hash"]].drop_duplicates().itertuples(index=False)
    hashes = {(table.location, f"h{table.checksum:08x}") for table in tables}
    if stale := [file for file, digest in known if file and (file, digest) not in hashes]:
        raise InputError(
            f"{listing(stale, 3)} changed after {dataset.source} was made. "
            f"Run detect again, {advice}"
        )
    keys = pd.Index(dataset.column("source") + ":" + dataset.column("source_ref"))
    is_read = keys.isin(pd.concat([table.location + ":" + table.refs for table in tables]))
    refuse_faults(
        [
            f"{dataset.source}: the row of {path} is new or repeated."
            for path in dataset.paths[~is_read | keys.duplicated()]
        ],
        f"Only labels and removals can be put into the source. Undo that, {advice}",
    )
    return keys


def compare(dataset: Dataset, tables: list[Table], target: ExportFolder) -> list[RowChanges]:
    """Find the rows that the manifest has relabelled or lost."""
    keys = rows_named(dataset, tables)
    changes, labels = [], dataset.annotations["label"].to_numpy()
    for table in tables:
        rows = keys.get_indexer(pd.Index(table.location + ":" + table.refs))
        lines, is_kept = table.rows.index.to_numpy(), rows >= 0
        differs = is_kept & (labels[rows] != table.rows["label"].to_numpy())
        edited: dict[int, Cells] = {
            line: table.spelling.cells(label, table.file)
            for line, label in zip(lines[differs].tolist(), labels[rows[differs]], strict=True)
        }
        removed = set(lines[~is_kept].tolist())
        changes.append(RowChanges(table.sheet, edited, removed, read_columns=table.read_columns))
        if table.split or "split" in table.rows or not table.were_searched:
            moved = is_kept & (dataset.splits[rows] != table.splits)
            target.lose("changes of split need --format folders", dataset.paths.iloc[rows[moved]])
    return changes


def _places(folder: str, files: set[str], were_pointed_at: bool) -> tuple[str, dict[str, str]]:
    """Return the folder whose layout the copy keeps, and each file's place in the copy."""
    outside = {file for file in files if not file.startswith(os.path.join(folder, ""))}
    root = theirs = folder
    if outside:
        theirs = common_folder(list({os.path.dirname(file) for file in outside}))
        around = common_folder([folder, theirs])
        if not were_pointed_at and len(Path(folder).relative_to(around).parts) <= _LEVELS_ABOVE:
            root, outside = around, set()
    return root, {
        file: f"images/{os.path.relpath(file, theirs)}"
        if file in outside
        else file.removeprefix(os.path.join(root, ""))
        for file in files
    }


def _write_table(file: str, sheets: list[RowChanges], name: str, target: ExportFolder) -> None:
    if not any(own.lines for own in sheets):
        if sheets[0].sheet.embedded:
            target.place(file, name)
        else:  # never a link, through which a later edit would reach the original
            target.write(name, Path(file).read_bytes())
    elif len(sheets) > 1 or len(sheets[0].sheet.cells) + sheets[0].growth:
        with target.path(name).open("wb") as out:
            for loss in write_edited(Path(file), sheets, out):
                target.lose(f"workbooks {loss}", [name])
    else:
        target.lose("tables have lost all their rows, and are left out", [name])
