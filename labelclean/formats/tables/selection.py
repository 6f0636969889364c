"""Which of a folder's tables make up the dataset, and the split that each one's name gives it."""

import os
import re
from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import Literal

import pandas as pd

from labelclean.dataset.table import split_named
from labelclean.dataset.tabular import TABLE_SUFFIXES
from labelclean.errors import InputError
from labelclean.formats import unread
from labelclean.formats.manifest import as_text
from labelclean.formats.splits import split_in, split_of_file
from labelclean.formats.tables import columns, lists
from labelclean.formats.tables.choosing import ROWS_TRIED, has_labels, path_column, unfound_ids
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.table import Table, sheets_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions
from labelclean.wording import listing

# labels: it has a label column. facts: only other columns. names: no other column at all.
# ids: it seems to name images, which are not here.
Kind = Literal["labels", "facts", "names", "ids", "submission", "broken"]

_MOST_TABLES_IN_A_FOLDER = 50  # more are one for each image, or Parquet shards
_SUBMISSION = re.compile(r"submission|sample_?sub", re.IGNORECASE)


def survey(tree: Tree, options: ReadOptions, finder: ImageFinder) -> dict[RelPath, Kind]:
    """Look at the first rows of every table, and keep those that concern the images."""
    relpaths = [
        relpath
        for relpath in tree.ending_in(*TABLE_SUFFIXES)
        if not (relpath[-1].startswith("~$") or unread.is_prose(relpath))  # ~$ is Excel's lock
    ]
    crowding = Counter(relpath[:-1] for relpath in relpaths)
    kinds = {}
    for relpath in relpaths:
        stem, suffix = os.path.splitext(relpath[-1].lower())
        is_crowded = crowding[relpath[:-1]] > _MOST_TABLES_IN_A_FOLDER
        is_one_of_many = is_crowded and suffix != ".parquet" and re.search(r"\d", stem)
        if not is_one_of_many and (kind := _kind_of(tree, relpath, options, finder)):
            kinds[relpath] = kind
    return kinds


def _kind_of(
    tree: Tree, relpath: RelPath, options: ReadOptions, finder: ImageFinder
) -> Kind | None:
    file, is_top = tree.source.joinpath(*relpath), len(relpath) == 1
    is_text = file.suffix.lower() == ".txt"
    if is_text and file.stem in tree.image_stems and not split_named(file.stem):
        return None  # one image's labels or caption
    try:
        lists.read_headerless(file, ROWS_TRIED)
    except InputError:
        return "broken"
    try:
        sheets, has_header = sheets_in(file, options, ROWS_TRIED)
    except InputError:
        is_expected = is_top or file.suffix == ".parquet" or file.stem.startswith(("metadata", "_"))
        return "broken" if is_expected and (not is_text or split_in([file.stem])) else None
    for sheet in sheets:
        path = path_column(sheet, file, options, finder) if has_header else "path"
        if path is None:
            continue
        if _SUBMISSION.search(file.stem):
            return "submission"
        names, cells = list(sheet.cells.columns), as_text(sheet.cells)
        is_usual = not has_header or columns.is_header(names, options)
        if is_usual and is_top:
            return "labels"  # even if its images are elsewhere
        if path not in sheet.embedded and (
            not finder.count_named(cells[path].tolist(), file.parent)
            or (not is_usual and _lists_classes(cells, path))
        ):
            continue
        if not has_header or sheet.class_names:
            return "labels"
        if not has_labels(sheet, path, options):
            return None if is_text else "names"
        is_named = columns.find_columns(names, columns.LABEL_NAMES, options.label_column)
        return "labels" if is_named else "facts"
    is_main = is_top and (split_of_file(relpath) == "train" or "label" in file.stem.lower())
    return "ids" if is_main and unfound_ids(sheets[0]) else None


def _lists_classes(cells: pd.DataFrame, path: str) -> bool:
    """A short table of numbers and names describes the classes, even if 0.jpg and 1.jpg exist."""
    is_short = 2 < len(cells) < ROWS_TRIED and cells.shape[1] > 1
    return is_short and bool(
        cells[path].str.isdigit().all() and (cells.nunique() == len(cells)).all()
    )


def choose(kinds: dict[RelPath, Kind]) -> list[RelPath]:
    """Take the tables that are nearest the top, and surest to hold labels."""
    labelled = [relpath for relpath, kind in kinds.items() if kind == "labels"]
    broken = [relpath for relpath, kind in kinds.items() if kind == "broken"]
    facts = [relpath for relpath, kind in kinds.items() if kind == "facts"]
    if not labelled and len(facts) > 1 and any(split_of_file(r) == "train" for r in facts):
        # Kaggle's test.csv has the columns of train.csv, except for the label.
        facts = [r for r in facts if len(r) > 1 or split_of_file(r) != "test"]
    found = labelled or facts or broken or [r for r, kind in kinds.items() if kind == "ids"]
    depth = min(map(len, found), default=0)
    return sorted(relpath for relpath in {*found, *broken} if len(relpath) == depth)


def left_out_notes(kinds: dict[RelPath, Kind], chosen: list[RelPath]) -> list[str]:
    reasons = {
        "submission": "holds placeholders, and no labels",
        "names": "has no label column",
        "facts": "has no label column",
    }
    return [
        f"Left out {'/'.join(relpath)}, which {reasons[kind]}."
        for relpath, kind in kinds.items()
        if kind in reasons and relpath not in chosen
    ]


def without_unions(tables: list[Table]) -> tuple[list[Table], list[Table]]:
    """Set apart a table such as trainval.txt, which only repeats the tables of several splits."""
    for table in tables if len(tables) > 2 else ():
        if not table.split or "trainval" in table.file.stem.lower().replace("_", ""):
            own = set(table.files)
            parts = [t for t in tables if t is not table and t.split and own.issuperset(t.files)]
            if len({t.split for t in parts}) > 1 and own == {f for t in parts for f in t.files}:
                kept, unions = without_unions([t for t in tables if t is not table])
                return kept, [table, *unions]
    return tables, []


def require_one_dataset(tables: list[Table], source: Path) -> None:
    """Tables may divide a dataset by split, by folder, by shard or by sheet, but not compete."""
    if len(tables) < 2:
        return
    unplaced = [table for table in tables if not table.split and "split" not in table.rows]
    if unplaced and any(table.split for table in tables):
        raise InputError(
            f"{source}: the split of {_named(unplaced)} cannot be told from its name, as the "
            "others' can. Put train, val or test in its name, or name the one table to read."
        )
    by_split: dict[str, list[Table]] = {}
    for table in tables:
        by_split.setdefault(table.split, []).append(table)
    for own in by_split.values():
        images = [set(table.files) for table in own]
        places = [(table.file.parent, re.sub(r"\d+", "", table.file.name)) for table in own]
        if len({folder for folder, _ in places}) > 1 and own[0].sheet.embedded:
            raise InputError(
                f"{source} holds several configurations: "
                f"{listing(sorted({str(folder) for folder, _ in places}))}. Name one folder."
            )
        are_parts = all(
            (a[0] != b[0] or a[1] == b[1] or own[0].sheet.embedded)
            for a, b in combinations(set(places), 2)
        )
        if sum(map(len, images)) > len(set().union(*images)) or not are_parts:
            advice = "Keep one sheet" if len({t.file for t in own}) == 1 else "Name one"
            raise InputError(f"{source} holds several manifests. {advice}: {_named(own)}")


def _named(tables: list[Table]) -> str:
    return listing([f"{t.file}" + f" (sheet {t.sheet.name})" * bool(t.sheet.name) for t in tables])
