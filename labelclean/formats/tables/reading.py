"""The reader of tables: from a file, or from a folder's files, to a dataset."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args
from urllib.parse import parse_qsl, urlencode

from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import TABLE_SUFFIXES
from labelclean.dataset.workbooks import WORKBOOK_SUFFIXES
from labelclean.errors import InputError
from labelclean.formats import folders
from labelclean.formats.manifest import has_corners, manifest_of, refuse_lists
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_of_file
from labelclean.formats.tables import selection
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.joining import BOX_TABLE, join_boxes, join_images
from labelclean.formats.tables.table import Table, TableReader
from labelclean.formats.tables.tags import tag_notes, tag_separator, with_tags
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions, ToolFormat
from labelclean.wording import counted, listing

# `source_format` records these, so that `export` reads the source as it was read before.
_RECORDED = ("path_column", "label_column", "images", "box_format")
_RECORDED_FOR_TAGS = ("multi_label", "literal_labels")


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Return the tables that hold a folder's labels, with those that only seem to."""
    if tree.is_file:
        return []
    kinds = selection.survey(tree, options, ImageFinder(tree, options.images))
    chosen = selection.choose(kinds)
    explained = [r for r, kind in kinds.items() if kind not in ("labels", "ids", "broken")]
    return list(dict.fromkeys([*chosen, *explained])) if chosen else []


def read(tree: Tree, _: list[RelPath], options: ReadOptions) -> Reading:
    """Read one table as a manifest where it is one, and else remember each sample's row."""
    finder = ImageFinder(tree, options.images)
    tables, notes, unchecked = read_tables(tree, options, finder)
    notes += [note for table in tables for note in table.notes]
    first, has_boxes = tables[0], _have_boxes(tables, options)
    if first.boxes and not has_boxes:
        notes.append(
            f"{first.file} has one row for each image, so whole images are judged. To judge the "
            f"boxes in {', '.join(first.boxes.names)}, pass --box-format."
        )
    separator = None
    if has_boxes or has_corners(first.rows):
        for table in tables:
            refuse_lists(table.rows, table.file, options)
    else:
        separator = tag_separator([table.labelled for table in tables], options)
    for own in (table.labelled for table in tables if separator is None):
        if not (options.literal_labels or own.has_names or own.is_own):
            notes += tag_notes(own.rows["label"].unique().tolist(), own.file)
    if has_boxes:
        (dataset, more), form = join_boxes(tables, tree.source, tree.root, options.box_format)
        dataset = with_options_recorded(dataset, replace(options, box_format=form), tree.root)
        notes += more
    elif _is_manifest(tables, tree) and (separator is None or first.labelled.is_own):
        dataset = manifest_of(first.rows, first.files, first.roles, first.file)
    else:
        recorded = _RECORDED if separator is None else (*_RECORDED, *_RECORDED_FOR_TAGS)
        dataset = with_options_recorded(
            join_images(tables, tree.source, tree.root), options, tree.root, recorded
        )
    dataset = with_tags(dataset, separator)
    if not tree.is_file and dataset.format != "manifest":
        notes += _unlisted_images(tree, dataset)
    return replace(dataset, unchecked=(*dataset.unchecked, *unchecked)), notes


def read_tables(
    tree: Tree, options: ReadOptions, finder: ImageFinder
) -> tuple[list[Table], list[str], list[str]]:
    """Return the dataset's tables, notes on the others, and those whose labels go unchecked."""
    if tree.is_file:
        tables = TableReader(tree.root, options, finder, may_guess=True).read(tree.source, "")
        selection.require_one_dataset(tables, tree.source)
        return tables, [], []
    kinds = selection.survey(tree, options, finder)
    if not (chosen := selection.choose(kinds)):
        raise InputError(f"{tree.source} holds no table of labels. Name the file itself.")
    classes = {place[0] for place in folders.place(tree.images) if place} - {""}
    reader = TableReader(tree.root, options, finder, not folders.may_be_classes([*classes]))
    files = {tree.source.joinpath(*relpath): split_of_file(relpath) for relpath in chosen}
    tables = [table for file, split in files.items() for table in reader.read(file, split)]
    tables, unions = selection.without_unions(tables)
    selection.require_one_dataset(tables, tree.source)
    unchecked = [
        f"Left out {table.file}, which repeats the other tables' images." for table in unions
    ]
    return tables, selection.left_out_notes(kinds, chosen), unchecked


def _have_boxes(tables: list[Table], options: ReadOptions) -> bool:
    """With one row for each image, a box may be no more than a fact about a classified image."""
    return any(
        options.box_format != "auto"
        or options.input_format == BOX_TABLE
        or len(set(table.files)) < len(table.files)
        or not table.has_header
        or table.sheet.outer
        or (table.boxes.conventions == ("xyxy",) and table.boxes.image_size)
        for table in tables
        if table.boxes
    )


def _is_manifest(tables: list[Table], tree: Tree) -> bool:
    """A manifest is labelclean's own format, which `export` does not lead back to."""
    table = tables[0]
    if "source_ref" in table.rows or has_corners(table.rows):
        if len(tables) > 1:
            files = listing([each.file for each in tables])
            raise InputError(f"{tree.source} holds several manifests. Name one: {files}")
        return True
    return not (
        len(tables) > 1
        or table.were_searched
        or not table.has_header
        or table.sheet.embedded
        or table.spelling.class_order
        or table.file.suffix.lower() in WORKBOOK_SUFFIXES
        or str(table.file.parent.resolve()) != tree.root
        or (table.file.stem == "metadata" and table.path_column == "file_name")
    )


def with_options_recorded(
    dataset: Dataset, options: ReadOptions, root: str, names: tuple[str, ...] = _RECORDED
) -> Dataset:
    given = {
        name: value
        for name in names
        if (value := getattr(options, name)) not in (None, False, "auto")
    }
    if "images" in given:
        given["images"] = os.path.relpath(
            os.path.realpath(os.path.expanduser(given["images"])), root
        )
    name = dataset.format + f":{urlencode(given, safe='/')}" * bool(given)
    return replace(dataset, images=dataset.images.assign(source_format=name))


def recorded_options(source_format: str, source: Path) -> ReadOptions:
    """Return the options that a source was read with."""
    root = Tree(source).root
    name, _, query = source_format.partition(":")
    given = dict(parse_qsl(query))
    return ReadOptions(
        input_format=name if name in get_args(ToolFormat) else "manifest",  # type: ignore[arg-type]
        path_column=given.get("path_column"),
        label_column=given.get("label_column"),
        images=os.path.normpath(os.path.join(root, given["images"])) if "images" in given else None,
        box_format=given.get("box_format", "auto"),  # type: ignore[arg-type]
        literal_labels=True,
        multi_label="multi_label" in given,
    )


def _unlisted_images(tree: Tree, dataset: Dataset) -> list[str]:
    listed = set(dataset.image_files)
    others = Counter(
        r[0] + "/" if r[1:] else "./" for r in tree.images if tree.path(r) not in listed
    )
    places = [f"{count:,} in {folder}" for folder, count in others.most_common()]
    return [
        f"Left out {counted(others.total(), 'image')} that no table labels: {listing(places, 4)}"
    ] * bool(others)


READER = Reader(
    ("manifest", BOX_TABLE), claim, read, suffixes=TABLE_SUFFIXES, yields_to_folders=True
)
