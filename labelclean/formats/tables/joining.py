"""Joining tables into a dataset, which remembers the row that each sample was read from."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, rows_by
from labelclean.dataset.contents import image_sizes
from labelclean.dataset.table import Dataset, is_set, numbers_in, split_named
from labelclean.errors import InputError
from labelclean.formats.collecting import ObjectTable
from labelclean.formats.objects import Annotation, Parsed, upright_box
from labelclean.formats.reader import Reading
from labelclean.formats.splits import split_in
from labelclean.formats.tables import boxes
from labelclean.formats.tables.columns import spare_name
from labelclean.formats.tables.table import Table
from labelclean.runtime.observer import Observer
from labelclean.settings import BoxFormat

IMAGE_TABLE, BOX_TABLE = "table", "box-table"

_RESERVED = ("source", "source_ref", "source_hash", "source_dataset", "source_format", "invalid")
_BOXES_TRIED = 500


def join_images(tables: list[Table], source: Path, root: str) -> Dataset:
    """Join tables that label whole images."""
    parts = []
    for table in tables:
        rows = _own_columns(table, root, keeps_names=True)
        if len(tables) > 1 or os.path.dirname(table.location) != root:
            rows["path"] = _from(root, table.files)
        parts.append(
            rows.assign(
                source=table.location,
                source_ref=table.refs,
                source_hash=f"h{table.checksum:08x}",
            )
        )
    rows = pd.concat(parts, ignore_index=True).fillna("")
    if "id" in rows and rows["id"][rows["id"] != ""].duplicated().any():
        rows = rows.rename(columns={"id": spare_name("id", [*rows])})  # each table counts its own
    first = [name for name in ("id", "path", "label", "split") if name in rows]
    rows = rows[[*first, *rows.columns.difference(first, sort=False)]]
    # In Hugging Face's cache a shard is a link, to a file whose name says nothing.
    origin = root if source.is_dir() else tables[0].location
    return Dataset.from_rows(
        rows.assign(source_dataset=origin, source_format=IMAGE_TABLE),
        [file for table in tables for file in table.files],
        source,
        IMAGE_TABLE,
        role_columns=tuple(tables[0].roles),
        companions=tuple(dict.fromkeys(file for table in tables for file in table.companions)),
        class_order=tables[0].spelling.class_order,
    )


def _from(root: str, files: list[str]) -> list[str]:
    return [file.removeprefix(os.path.join(root, "")).replace(os.sep, "/") for file in files]


def _own_columns(table: Table, root: str, keeps_names: bool) -> pd.DataFrame:
    """Return the rows with their splits, and with the names free that labelclean needs."""
    taken = [*table.rows.columns, *_RESERVED]
    rows = table.rows.rename(columns={name: spare_name(name, taken) for name in _RESERVED})
    if keeps_names and table.were_searched and table.path_column not in rows:
        rows[table.path_column] = rows["path"]  # the ids that a submission or features go by
    if "split" in rows:
        rows["split"] = rows["split"].mask(rows["split"].str.strip() == "", table.split)
    elif table.split:
        rows["split"] = table.split
    elif table.were_searched:
        split_of = cache(lambda folder: split_in(folder.split("/")))
        splits = [split_of(os.path.dirname(path)) for path in _from(root, table.files)]
        if "train" in splits and len(set(splits)) > 1:
            rows["split"] = splits
    return rows


@dataclass(frozen=True)
class BoxUnits:
    """How the numbers of a dataset's tables become pixels."""

    convention: BoxFormat
    are_shares: bool  # of the image's size


def box_units(tables: list[Table], values: list[Floats], chosen: BoxFormat) -> BoxUnits:
    """Settle the convention on all tables together, since one split may hold too few boxes."""
    first, joined = tables[0], np.vstack(values)
    assert first.boxes is not None
    for table in tables:
        if table.boxes is None or table.boxes.names != first.boxes.names:
            raise InputError(
                f"{table.file} has other columns for its boxes than {first.file}. Name one table."
            )
    are_shares = boxes.are_shares(joined)
    if chosen != "auto" or len(first.boxes.conventions) == 1:
        return BoxUnits(first.boxes.conventions[0] if chosen == "auto" else chosen, are_shares)
    rows = np.flatnonzero(~np.isnan(joined[:, 0]))
    rows = rows[:: len(rows) // _BOXES_TRIED + 1]
    files = [file for table in tables for file in table.files]
    declared = np.vstack([declared_sizes(table) for table in tables])[rows]
    sizes = np.where(declared > 0, declared, image_sizes([files[n] for n in rows], Observer()))
    pixels = joined[rows] * (np.tile(sizes, 2) if are_shares else 1)
    return BoxUnits(boxes.settle_convention(first.boxes, pixels, sizes, first.file), are_shares)


def box_values(table: Table) -> Floats:
    if table.boxes is None:
        return np.full((len(table.rows), 4), np.nan)
    boxes.require_upright(table.rows, table.file)
    return table.boxes.values(table.rows, table.file)


def declared_sizes(table: Table) -> Floats:
    """Return the width and height that each row gives its image, or NaN."""
    names = table.boxes.image_size if table.boxes else ()
    sizes = [numbers_in(table.rows[name]) for name in names]
    return np.column_stack(sizes) if sizes else np.full((len(table.rows), 2), np.nan)


def join_boxes(
    tables: list[Table], source: Path, root: str, chosen: BoxFormat
) -> tuple[Reading, BoxFormat]:
    """Join tables that have a row for each box. Also returns the boxes' convention."""
    values = list(map(box_values, tables))
    units = box_units(tables, values, chosen)
    collected, others = ObjectTable(source, BOX_TABLE), []
    for table, own in zip(tables, values, strict=True):
        rows = _own_columns(table, root, keeps_names=False)
        _collect(table, rows, boxes.to_bounds(own, units.convention), units, collected)
        assert table.boxes is not None
        used = ["path", "label", "split", "difficult", "ignore", "gsd", *table.boxes.names]
        others.append(
            rows.drop(columns=used, errors="ignore").set_axis(table.location + ":" + table.refs)
        )
    companions = dict.fromkeys(file for table in tables for file in table.companions)
    dataset, notes = collected.finish("", companions, tables[0].spelling.class_order)
    keys = dataset.column("source") + ":" + dataset.column("source_ref")
    passed = pd.concat(others).fillna("").reindex(keys).reset_index(drop=True)
    first = tables[0].boxes
    if chosen == "auto" and first and len(first.conventions) > 1:
        notes.append(
            f"{', '.join(first.names)} is read as {boxes.CONVENTIONS[units.convention]}, since "
            "only then do the boxes fit their images. To confirm that, pass "
            f"--box-format {units.convention}."
        )
    dataset = dataset.annotated(**{str(name): column for name, column in passed.items()})
    return (replace(dataset, role_columns=tuple(tables[0].roles)), notes), units.convention


def _collect(
    table: Table, rows: pd.DataFrame, bounds: Floats, units: BoxUnits, collected: ObjectTable
) -> None:
    def texts(name: str) -> list[str]:
        return rows[name].tolist() if name in rows else [""] * len(rows)

    def flags(name: str) -> list[str]:
        return np.where(is_set(rows[name]), "1", "0").tolist() if name in rows else texts(name)

    sizes = declared_sizes(table)
    if units.are_shares:  # a missing image is reported, and its boxes are not judged
        sizes = np.full_like(sizes, np.nan)
        bounds = bounds * np.tile(np.nan_to_num(image_sizes(table.files, Observer()), nan=1), 2)
    splits = [split_named(name) or "" for name in texts("split")]
    columns = (
        table.refs.tolist(),
        texts("label"),
        bounds.tolist(),
        flags("difficult"),
        flags("ignore"),
    )
    entries, gsds = list(zip(*columns, strict=True)), texts("gsd")
    image_of, images = pd.factorize(pd.Series(zip(table.files, splits, strict=True)))
    file = table.location
    for (image, split), own in zip(images, rows_by(image_of, len(images)), strict=True):
        annotations = []
        for ref, label, box, difficult, ignore in (entries[row] for row in own.tolist()):
            if box[0] == box[0]:  # not NaN
                corners, invalid = upright_box(*box)
                annotations.append(Annotation(ref, label, corners, difficult, ignore, invalid))
        width, height = sizes[own[0]].tolist()
        size = (width, height) if width > 0 and height > 0 else None
        parsed = Parsed(annotations, gsd=gsds[own[0]], size=size, image_ref=entries[own[0]][0])
        collected.add(image, split, file, table.checksum, parsed)
