"""What a manifest changes in the annotation files that it was read from."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from labelclean.arrays import Ints
from labelclean.dataset.paths import common_folder
from labelclean.dataset.table import Dataset, is_set
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import OBJECT_FORMATS, coco, read_dataset, yolo_config, yolo_names
from labelclean.formats.export.files import MARKED_DIFFICULT, ExportFolder
from labelclean.formats.objects import Edit, Patch
from labelclean.formats.tables.joining import BOX_TABLE
from labelclean.formats.tables.reading import recorded_options
from labelclean.formats.text_files import read_annotation_file
from labelclean.runtime.observer import Observer
from labelclean.settings import ReadOptions, ToolFormat
from labelclean.wording import listing

_PROVENANCE = ("source", "source_ref", "source_hash", "source_dataset", "source_format")
_OR_REBUILD = "or pass --rebuild to write the dataset from the manifest alone."


def source_format(dataset: Dataset) -> str | None:
    """Return the one format that all of a manifest's objects were read from, if there is one."""
    if not dataset.has_objects or any(name not in dataset.columns for name in _PROVENANCE):
        return None
    is_one = all(
        column not in dataset.annotations and dataset.images[column].nunique() == 1
        for column in ("source_dataset", "source_format")
    )
    name = dataset.images["source_format"].iloc[0].partition(":")[0]
    return name if is_one and name in OBJECT_FORMATS else None


def loses_ignore(dataset: Dataset) -> bool:
    """Say whether an ignored box has its label like any other, once back in the source's format."""
    origin = source_format(dataset)
    return origin is not None and "ignore" not in OBJECT_FORMATS[origin].keeps


@dataclass(frozen=True)
class Corrections:
    """The original dataset, and the edits to each of its files."""

    original: Dataset
    format: str
    patches: dict[str, Patch]
    images: set[str]  # those that the manifest still lists
    listings: set[tuple[str, str]]  # the same, each with an annotation file that names it

    @property
    def count(self) -> int:
        return sum(len(patch.edits) + len(patch.added) for patch in self.patches.values())

    @cached_property
    def root(self) -> str:
        """The folder whose layout a copy keeps. A YOLO yaml is rewritten, and need not be in it."""
        original = self.original
        files = {*original.image_files, *original.annotation_files()}
        folders = {os.path.dirname(file) for file in files}
        if not any(file.endswith(yolo_config.SUFFIXES) for file in original.companions):
            folders |= {os.path.dirname(file) for file in original.companions}
            folders |= {str(original.source.resolve())} if original.source.is_dir() else set()
        return common_folder(folders)

    def patched(self, files: list[str]) -> Iterator[tuple[str, bytes, bytes]]:
        """Yield each file's name, content and corrected content."""
        for file in files:
            content, changes = read_annotation_file(file, coco.MAX_BYTES), self.patches.get(file)
            patch = OBJECT_FORMATS[self.format].patch
            yield file, content, patch(content, changes, self.original) if changes else content


def compare(dataset: Dataset, format: str, target: ExportFolder) -> Corrections:
    """Read the source again, and find where the manifest differs from it."""
    original = dataset if dataset.format != "manifest" else _read_source(dataset)
    hashes = dict(
        original.to_rows()[["source", "source_hash"]].drop_duplicates().to_numpy().tolist()
    )
    known = dataset.to_rows()[["source", "source_hash"]].drop_duplicates().to_numpy().tolist()
    if stale := [file for file, digest in known if file and hashes.get(file) != digest]:
        raise InputError(
            f"{listing(stale, 3)} changed after {dataset.source} was made. "
            f"Run detect again, {_OR_REBUILD}"
        )
    keys = [
        pd.Index(table.column("source") + "\n" + table.column("source_ref"))
        for table in (original, dataset)
    ]
    places = keys[0].get_indexer(keys[1])
    moved = (places < 0) | keys[1].duplicated()
    if len(original):
        moved |= np.abs(original.corners[places] - dataset.corners).max(axis=(1, 2)) > 0.01
    refuse_faults(
        [
            f"{dataset.source}: the box {key.replace(chr(10), ':')} is new, repeated or moved."
            for key in keys[1][moved]
        ],
        f"Only labels can be patched into the source. Undo that, {_OR_REBUILD}",
    )
    images = set(dataset.image_files)
    lost = sorted(set(original.image_files) - images)
    target.lose("images were dropped: a copy leaves them out, but a patch cannot delete them", lost)
    edits = _edits(original, dataset, places, images, format, target)
    listings = set(zip(dataset.image_files, dataset.images["source"], strict=True))
    patches = {file: Patch(file, own) for file, own in edits.items()}
    lists = yolo_names.lists_to_complete(original, patches.values())
    patches |= {file: Patch(file) for file in lists}
    return Corrections(original, format, patches, images, listings)


def declared_classes(dataset: Dataset, observer: Observer) -> list[str]:
    """Return the class order of the dataset that the objects were read from, if it has one."""
    if dataset.format == "manifest" and source_format(dataset) in ("coco", "yolo", "yolo-obb"):
        try:
            dataset = _read_source(dataset)
        except InputError:
            observer.warn(
                "The source cannot be read, so classes are numbered in sorted order. "
                "To keep its numbers, pass --classes."
            )
    return list(dataset.class_order)


def _read_source(dataset: Dataset) -> Dataset:
    first = dataset.images.iloc[0]
    name, _, level = first["source_format"].partition(":")
    if not os.path.exists(first["source_dataset"]):
        raise InputError(f"{first['source_dataset']} is gone. Put it back, {_OR_REBUILD}")
    options = ReadOptions(input_format=name, class_level=int(level) if level.isdigit() else 3)
    if name == BOX_TABLE or name in get_args(ToolFormat):
        options = recorded_options(first["source_format"], Path(first["source_dataset"]))
    return read_dataset(first["source_dataset"], options, Observer())


def _edits(
    before: Dataset,
    after: Dataset,
    places: Ints,
    images: set[str],
    format: str,
    target: ExportFolder,
) -> dict[str, dict[str, Edit]]:
    edits: dict[str, dict[str, Edit]] = defaultdict(dict)
    files, refs = before.column("source").tolist(), before.column("source_ref").tolist()
    labels = after.annotations["label"].tolist()
    relabelled = (
        before.annotations["label"].to_numpy()[places] != after.annotations["label"].to_numpy()
    ) & (after.labels >= 0)
    others = ((before.splits[places] != after.splits) & ("split" in after.columns)) | (
        after.labels < 0
    ) & (before.labels[places] >= 0)
    others |= (is_set(before.column("difficult"))[places] != is_set(after.column("difficult"))) & (
        "difficult" in after.columns
    )
    target.lose(
        "changes of split or difficulty, or blanked labels, need --rebuild",
        after.paths[others],
    )
    reflagged = before.ignored[places] != after.ignored
    if not OBJECT_FORMATS[format].keeps & {"ignore", "difficult"}:
        what = f"ignored objects keep their doubted label, as {format} cannot ignore"
        target.lose(what, after.paths[reflagged])
        reflagged[:] = False
    elif "ignore" not in OBJECT_FORMATS[format].keeps:
        target.lose(MARKED_DIFFICULT, after.paths[reflagged & after.ignored])
    if before.class_order and (new := set(after.classes) - {*before.class_order}):
        raise InputError(
            f"The source has no class {listing(sorted(new))}. Mend the label, {_OR_REBUILD}"
        )
    for row in np.flatnonzero(relabelled | reflagged):
        edit = Edit(
            labels[row] if relabelled[row] else None,
            bool(after.ignored[row]) if reflagged[row] else None,
        )
        edits[files[places[row]]][refs[places[row]]] = edit
    for row in np.setdiff1d(np.arange(len(before)), places):
        if before.files[row] in images:
            edits[files[row]][refs[row]] = Edit(remove=True)
    return dict(edits)
