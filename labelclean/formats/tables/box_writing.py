"""Writing tables of upright boxes: patches to the source's own, and new ones."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from labelclean.dataset.images import shape_of
from labelclean.dataset.table import Dataset
from labelclean.formats.objects import ExportedImage, NewBox, Patch, Writer, number
from labelclean.formats.splits import split_of_file
from labelclean.formats.tables import boxes, nested
from labelclean.formats.tables.editing import Cells, RowChanges, write_edited
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.joining import BoxUnits, box_values, declared_sizes
from labelclean.formats.tables.reading import recorded_options
from labelclean.formats.tables.table import Table, TableReader
from labelclean.formats.tree import Tree
from labelclean.settings import BoxFormat

_HEADER = ("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax")


def patch(_: bytes, changes: Patch, original: Dataset) -> bytes:
    """A table is found again through its header, so the file is read as it was at first."""
    tree, file = Tree(original.source), Path(changes.file)
    options = recorded_options(original.images["source_format"].iloc[0], original.source)
    reader = TableReader(tree.root, options, ImageFinder(tree, options.images), may_guess=False)
    split = "" if tree.is_file else split_of_file(Path(os.path.relpath(file, tree.root)).parts)
    tables = reader.read(file, split)
    out = io.BytesIO()
    write_edited(file, [_row_changes(each, changes, options.box_format) for each in tables], out)
    return out.getvalue()


def _row_changes(table: Table, changes: Patch, convention: BoxFormat) -> RowChanges:
    row_of = {ref: row for row, ref in enumerate(table.refs.tolist())}
    values, sizes, lines = box_values(table), declared_sizes(table), table.rows.index.tolist()
    units = BoxUnits(convention, boxes.are_shares(values))
    found = RowChanges(table.sheet, read_columns=table.read_columns)

    def box_cells(new: NewBox, row: int) -> Cells:
        assert table.boxes is not None
        declared = None if units.are_shares or np.isnan(sizes[row, 0]) else tuple(sizes[row])
        bounds = np.array([new.as_declared(declared).bounds], dtype=float)
        if units.are_shares and (shape := shape_of(new.image)):
            bounds /= np.tile(shape.upright, 2)
        return table.boxes.cells(boxes.from_bounds(bounds, units.convention)[0].tolist())

    for ref, edit in changes.edits.items():
        if (row := row_of.get(ref)) is None:
            continue  # it is on another sheet
        if edit.remove:
            found.removed.add(lines[row])
        cells = {} if edit.label is None else table.spelling.cells(edit.label, table.file)
        found.edited[lines[row]] = {**cells, **(box_cells(edit.moved, row) if edit.moved else {})}
    for new in changes.added:
        if (row := row_of.get(new.image_ref)) is not None:
            cells = {**table.spelling.cells(new.box.label, table.file), **box_cells(new, row)}
            found.added.setdefault(lines[row], []).append(cells)
            if np.isnan(values[row, 0]):  # the row only said that the image is empty
                found.removed.add(lines[row])
    found.removed.update(lines[row_of[ref]] for ref in changes.dropped_images & row_of.keys())
    return (
        nested.renested(found, changes.dropped_images, convention) if table.sheet.outer else found
    )


def write(images: Iterator[ExportedImage], _: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Write TensorFlow's columns beside each split's images, as Roboflow does."""
    rows: dict[str, list[tuple[object, ...]]] = defaultdict(lambda: [_HEADER])
    for image in images:
        folder, name = os.path.split(image.image)
        objects = [(box.label, *map(number, box.bounds)) for box in image.boxes]
        rows[folder] += [(name, *image.size, *each) for each in objects or [("",) * 5]]
    for folder, own in rows.items():
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(own)
        yield f"{folder}/_annotations.csv", text.getvalue()


FORMAT = Writer(lambda split: split or "images", write, patch, frozenset())
