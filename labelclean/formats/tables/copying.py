"""A corrected copy of a dataset whose tables label whole images, in its own layout."""

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd

from labelclean.dataset.paths import common_folder
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import TABLE_SUFFIXES
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.tables import dataset_cards
from labelclean.formats.tables.editing import Cells, RowChanges, write_edited
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.joining import IMAGE_TABLE
from labelclean.formats.tables.reading import read_tables, recorded_options
from labelclean.formats.tables.table import Table
from labelclean.formats.tree import Tree
from labelclean.wording import listing

_PROVENANCE = ("source", "source_ref", "source_hash", "source_dataset", "source_format")
_OR_FOLDERS = "or pass --format folders to write class folders from the manifest alone."
_LEVELS_ABOVE = 2  # how far above its tables a dataset may start


def is_from_tables(dataset: Dataset) -> bool:
    """Say whether all of a manifest's images were read from one dataset of tables."""
    if dataset.has_objects or any(name not in dataset.columns for name in _PROVENANCE):
        return False
    origins = dataset.images[["source_dataset", "source_format"]].drop_duplicates()
    return len(origins) == 1 and origins["source_format"].iloc[0].partition(":")[0] == IMAGE_TABLE


def write_copy(dataset: Dataset, target: ExportFolder) -> int:
    """Copy the source with the manifest's labels and rows. Returns how many rows changed."""
    first = dataset.images.iloc[0]
    source = Path(first["source_dataset"])
    if not source.exists():
        raise InputError(f"{source} is gone. Put it back, {_OR_FOLDERS}")
    tree, options = Tree(source), recorded_options(first["source_format"], source)
    tables = read_tables(tree, options, ImageFinder(tree, options.images))[0]
    changes = _compare(dataset, tables, target)
    listed = {file for table in tables if not table.sheet.embedded for file in table.files}
    kept = {
        file
        for table, own in zip(tables, changes, strict=True)
        for line, file in zip(table.rows.index.tolist(), table.files, strict=True)
        if file in listed and line not in own.removed
    }
    companions = {file for table in tables for file in table.companions}
    root, places = _places(tree.root, listed | companions, options.images is not None)
    by_file: dict[str, list[RowChanges]] = defaultdict(list)
    for table, own in zip(tables, changes, strict=True):
        by_file[table.location].append(own)
    others = [] if tree.is_file else list(map(tree.path, tree.relpaths))
    others = [f for f in others if f not in listed and f not in by_file and f not in companions]
    with target.observer.progress(
        "Writing files", len(by_file) + len(kept | companions)
    ) as advance:
        for file, sheets in by_file.items():
            _write_table(file, sheets, os.path.relpath(file, root), target)
            advance(1)
        for file in sorted(kept | companions):
            target.place(file, places[file])
            advance(1)
    _copy_others(others, root, _row_counts(tables, changes), target)
    return sum(len(own.lines) for own in changes)


def _compare(dataset: Dataset, tables: list[Table], target: ExportFolder) -> list[RowChanges]:
    """Find the rows that the manifest has relabelled or lost."""
    known = dataset.images[["source", "source_hash"]].drop_duplicates().itertuples(index=False)
    hashes = {(table.location, f"h{table.checksum:08x}") for table in tables}
    if stale := [file for file, digest in known if file and (file, digest) not in hashes]:
        raise InputError(
            f"{listing(stale, 3)} changed after {dataset.source} was made. "
            f"Run detect again, {_OR_FOLDERS}"
        )
    keys = pd.Index(dataset.column("source") + ":" + dataset.column("source_ref"))
    is_read = keys.isin(pd.concat([table.location + ":" + table.refs for table in tables]))
    refuse_faults(
        [
            f"{dataset.source}: the row of {path} is new or repeated."
            for path in dataset.paths[~is_read | keys.duplicated()]
        ],
        f"Only labels and removals can be put into the source. Undo that, {_OR_FOLDERS}",
    )
    changes, labels = [], dataset.annotations["label"].to_numpy()
    for table in tables:
        rows = keys.get_indexer(pd.Index(table.location + ":" + table.refs))
        lines, is_kept = table.rows.index.to_numpy(), rows >= 0
        differs = is_kept & (labels[rows] != table.rows["label"].to_numpy())
        edited: dict[int, Cells] = {
            line: table.spelling.cells(label, table.file)
            for line, label in zip(lines[differs].tolist(), labels[rows[differs]], strict=True)
        }
        changes.append(RowChanges(table.sheet, edited, set(lines[~is_kept].tolist())))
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
    elif len(sheets) > 1 or len(sheets[0].removed) < len(sheets[0].sheet.cells):
        with target.path(name).open("wb") as out:
            for loss in write_edited(Path(file), sheets, out):
                target.lose(f"workbooks {loss}", [name])
    else:
        target.lose("tables have lost all their rows, and are left out", [name])


def _row_counts(tables: list[Table], changes: list[RowChanges]) -> dict[str, tuple[int, int]]:
    """Count the rows before and after, under every name that a card may give their split."""
    before: Counter[str] = Counter()
    removed: Counter[str] = Counter()
    for table, own in zip(tables, changes, strict=True):
        names = {re.split(r"[-.]", table.file.name)[0], table.file.parent.name}
        for name in names | {{"val": "validation", "": "train"}.get(table.split, table.split)}:
            before[name] += len(table.rows)
            removed[name] += len(own.removed)
    return {name: (count, count - removed[name]) for name, count in before.items()}


def _copy_others(
    files: list[str], root: str, counts: dict[str, tuple[int, int]], target: ExportFolder
) -> None:
    for file in files:
        name = os.path.relpath(file, root)
        if os.path.basename(file) in dataset_cards.CARDS:
            target.write(name, dataset_cards.with_counts(Path(file).read_bytes(), counts))
        elif not os.path.lexists(target.folder / name):
            target.place(file, name)
    may_hold_labels = [os.path.relpath(f, root) for f in files if f.endswith(TABLE_SUFFIXES)]
    target.lose("other files are copied as they are, with any labels in them", may_hold_labels)
