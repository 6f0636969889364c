"""What a manifest changes in the annotation files that it was read from."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask
from labelclean.dataset import geometry
from labelclean.dataset.images import shape_of
from labelclean.dataset.regions import area_of_row
from labelclean.dataset.run_lengths import encode
from labelclean.dataset.shapes import ObjectShape
from labelclean.dataset.table import Dataset, Item, is_set
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import OBJECT_FORMATS, coco, yolo_layout, yolo_names
from labelclean.formats.export.boxes import boxes_of, differ, places_in
from labelclean.formats.export.files import MARKED_DIFFICULT, ExportFolder
from labelclean.formats.export.provenance import OR_REBUILD, changed_files, read_source
from labelclean.formats.objects import Edit, ExportedImage, NewBox, Patch
from labelclean.formats.text_files import read_annotation_file
from labelclean.wording import listing


@dataclass(frozen=True)
class Corrections:
    """The original dataset, and the patch to each of its files."""

    original: Dataset
    format: str
    images: set[str]  # those that the manifest still lists
    listings: set[tuple[str, str]]  # the same, each with an annotation file that names it
    patches: dict[str, Patch] = field(default_factory=dict)
    new_files: dict[str, bytes] = field(default_factory=dict)  # as they are before their patches

    @property
    def count(self) -> int:
        return sum(len(patch.edits) + len(patch.added) for patch in self.patches.values())

    def patch_of(self, file: str) -> Patch:
        if file not in self.patches:
            self.patches[file] = Patch(file, kinds=self._kinds, example=self._example)
        return self.patches[file]

    @cached_property
    def _kinds(self) -> frozenset[str]:
        return frozenset(" ".join(self.original.column("source_shape").unique()).split())

    @cached_property
    def _example(self) -> bytes:
        original = self.original
        has_one = len(original) > 0 and not original.image_refs
        return read_annotation_file(original.column("source").iloc[0]) if has_one else b""

    def drop_unlisted_images(self, strays: Set[str]) -> None:
        """Where a file lists many images, a lost one has to be edited out of it."""
        original = self.original
        for (file, image), image_refs in original.image_refs.items():
            if image in strays:
                self.patch_of(file).dropped_images.update(image_refs)
        refs = original.column("source_ref").tolist()
        for number, (image, file) in enumerate(_listings(original)):
            # Another split may still list it.
            if (file, image) in original.image_refs and (image, file) not in self.listings:
                own = (refs[row] for row in original.annotations_of(Item(number)))
                self.patch_of(file).edits.update(dict.fromkeys(own, Edit(remove=True)))
                self.patch_of(file).dropped_images.update(original.image_refs[file, image])

    def patched(self, files: Iterable[str]) -> Iterator[tuple[str, bytes | None, bytes]]:
        """Yield each file's name, its content or None if it is new, and its corrected content."""
        patch = OBJECT_FORMATS[self.format].patch
        for file in files:
            old = None if file in self.new_files else read_annotation_file(file, coco.MAX_BYTES)
            content, changes = self.new_files[file] if old is None else old, self.patches.get(file)
            yield file, old, patch(content, changes, self.original) if changes else content


def unchanged_source(dataset: Dataset) -> Dataset:
    """Read the source again, and require that the manifest still fits it."""
    original = read_source(dataset)
    if stale := changed_files(dataset, original):
        raise InputError(
            f"{listing(stale, 3)} changed after {dataset.source} was made. "
            f"Run detect again, {OR_REBUILD}"
        )
    if original.class_order and (new := set(dataset.classes) - {*original.class_order}):
        raise InputError(
            f"The source has no class {listing(sorted(new))}. Mend the label, {OR_REBUILD}"
        )
    return original


def compare(dataset: Dataset, format: str, target: ExportFolder) -> Corrections:
    """Read the source again, and find where the manifest differs from it.

    A row whose corners are not the source's is moved. A row without a `source_ref` is added.
    """
    original = unchanged_source(dataset)
    added = (dataset.column("source_ref").str.strip() == "").to_numpy()
    places = np.where(added, -1, places_in(original, dataset))
    odd = ~added & ((places < 0) | pd.Index(places).duplicated())
    refs = dataset.column("source")[odd] + ":" + dataset.column("source_ref")[odd]
    refuse_faults(
        [f"{dataset.source}: the box {ref} is repeated, or is not in the source." for ref in refs],
        f"Leave source_ref empty in the row of a new box, {OR_REBUILD}",
    )

    images = set(dataset.image_files)
    listings = {*_listings(dataset), *zip(dataset.files, dataset.column("source"), strict=True)}
    unsourced = images - {image for image, file in listings if file}
    listings |= {(image, file) for image, file in _listings(original) if image in unsourced}
    corrections = Corrections(original, format, images, listings)

    moved = _moved(original, dataset, places, target)
    new_boxes = _new_boxes(corrections, dataset, np.flatnonzero(moved | added), places, target)
    _edit(corrections, dataset, places, {row: new for row, (_, new) in new_boxes.items()}, target)
    for row in np.flatnonzero(added).tolist():
        corrections.patch_of(new_boxes[row][0]).added.append(new_boxes[row][1])
    for file in yolo_names.lists_to_complete(original, corrections.patches.values()):
        corrections.patch_of(file)
    return corrections


def _listings(dataset: Dataset) -> Iterator[tuple[str, str]]:
    return zip(dataset.image_files, dataset.images["source"].tolist(), strict=True)


def _moved(before: Dataset, after: Dataset, places: Ints, target: ExportFolder) -> Mask:
    """Where all of an image's boxes differ by one scale, it is the image that has changed."""
    rows, moved = np.flatnonzero(places >= 0), np.zeros(len(after), dtype=bool)
    old, new, owners = before.corners[places[rows]], after.corners[rows], after.image_of[rows]
    moved[rows] = differ(old, new)
    if not moved.any():
        return moved
    sums = np.zeros((2, len(after.images), 2))
    np.add.at(sums[0], owners, (old * new).sum(axis=1))
    np.add.at(sums[1], owners, (old * old).sum(axis=1))
    scales = (sums[0] / sums[1].clip(min=1e-12))[owners]
    misfit = np.abs(old * scales[:, None] - new).max(axis=(1, 2)) > 0.01 + 1e-4 * scales.max(axis=1)
    unlike = np.zeros(len(after), dtype=bool)
    unlike[rows] = misfit | (np.abs(scales - 1).min(axis=1) < 1e-3)
    # A lone box in the image's corner is scaled by any change of its size.
    telling = np.zeros(len(after), dtype=bool)
    telling[rows] = old.min(axis=1).max(axis=1) > 0
    resized = moved & (~after.images_with(unlike) & after.images_with(telling))[after.image_of]
    target.lose(
        "boxes stay as they are in the source, as they differ only by the scale of their image",
        after.paths[resized],
    )
    return np.asarray(moved & ~resized)


def _new_boxes(
    corrections: Corrections, dataset: Dataset, rows: Ints, places: Ints, target: ExportFolder
) -> dict[int, tuple[str, NewBox]]:
    """Return the moved and the added boxes by row, each with the file that it goes into."""
    if not len(rows):
        return {}
    original, format = corrections.original, corrections.format
    reasons = geometry.faults(dataset.corners[rows], np.full((len(rows), 2), np.nan))
    refuse_faults(
        [
            f"{dataset.source}:{dataset.place_of(dataset.annotation_item(row)).line}: "
            f"{reason or 'the box has no label'}."
            for row, reason in zip(rows, reasons, strict=True)
            if reason or dataset.labels[row] < 0
        ],
        "Mend these new or moved boxes, or remove their rows.",
    )
    homes = _Homes(corrections)
    files, found = dataset.column("source").tolist(), {}
    boxes = boxes_of(dataset, rows, is_set(dataset.column("difficult")))
    for row, box in zip(rows.tolist(), boxes, strict=True):
        image = dataset.files[row]
        file = files[row] if places[row] >= 0 else homes.of(image, files[row], dataset.splits[row])
        if dataset.has_regions and places[row] < 0 and (shape := shape_of(image)):
            pixels = np.zeros(shape.upright[::-1], dtype=np.uint8)
            area_of_row(dataset, row, shape.upright).fill(pixels, 1)
            box = box._replace(shape=ObjectShape(mask=encode(pixels > 0), area=int(pixels.sum())))
            target.lose("added regions lie over the shapes that they are parts of", [image])
        if scale := original.box_scales.get(image):  # the file keeps the old size's coordinates
            box = box.mapped(partial(np.multiply, np.reciprocal(scale)))
        found[row] = file, NewBox(box, image, original.image_refs.get((file, image), [""])[0])
        if not (box.is_upright or "oriented" in OBJECT_FORMATS[format].keeps):
            target.lose(f"new boxes are made upright, as {format} has no others", [image])
    outlined = original.column("source_shape").str.contains("polygon|mask").to_numpy()
    moved = rows[places[rows] >= 0]
    target.lose(
        "moved objects have their polygon or mask replaced by the new box",
        dataset.paths.iloc[moved[outlined[places[moved]]]],
    )
    return found


class _Homes:
    """Finds the annotation file for a box that is added to an image, and makes one if need be."""

    def __init__(self, corrections: Corrections) -> None:
        self._corrections, original = corrections, corrections.original
        self._files: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self._neighbours: dict[str, str] = {}  # an annotation file, for each folder of images
        self._unannotated = set(original.unannotated)
        for (image, file), split in zip(_listings(original), original.image_splits, strict=True):
            if file:
                self._files[image].append((file, split))
                self._neighbours[os.path.dirname(image)] = file
        for file, image in original.image_refs:
            if image in self._unannotated and not self._files[image]:
                self._files[image].append((file, 0))

    def of(self, image: str, named: str, split: int) -> str:
        if not self._files[image]:
            self._files[image] = [(self._create(image), split)]
        file = max(self._files[image], key=lambda own: (own[0] == named, own[1] == split))[0]
        self._corrections.listings.add((image, file))
        return file

    def _create(self, image: str) -> str:
        corrections = self._corrections
        neighbour = self._neighbours.get(os.path.dirname(image), "")
        stem, file = os.path.splitext(os.path.basename(image))[0], ""
        if neighbour and not corrections.original.image_refs:
            file = os.path.join(os.path.dirname(neighbour), stem + os.path.splitext(neighbour)[1])
        elif corrections.format.startswith("yolo"):
            file = yolo_layout.usual_label_file(image)
        if image not in self._unannotated or not file or os.path.lexists(file):
            raise InputError(
                f"{corrections.original.source} has no place for a box in {image}. "
                f"Remove that row, {OR_REBUILD}"
            )
        size = shape.upright if (shape := shape_of(image)) else (0, 0)
        blank = ExportedImage(os.path.basename(image), "", size, "", [])
        written = OBJECT_FORMATS[corrections.format].write(iter([blank]), [])
        corrections.new_files[file] = next(written)[1].encode()
        return file


def _edit(
    corrections: Corrections,
    after: Dataset,
    places: Ints,
    moves: dict[int, NewBox],
    target: ExportFolder,
) -> None:
    """Note what has become of each of the source's annotations."""
    before, keeps = corrections.original, OBJECT_FORMATS[corrections.format].keeps
    rows = np.flatnonzero(places >= 0)
    places, paths = places[rows], after.paths.iloc[rows]
    labels, is_labelled = after.annotations["label"].to_numpy()[rows], after.labels[rows] >= 0
    relabelled = (before.annotations["label"].to_numpy()[places] != labels) & is_labelled
    others = ~is_labelled & (before.labels[places] >= 0)
    if "split" in after.columns:
        others |= before.splits[places] != after.splits[rows]
    if "difficult" in after.columns:
        others |= (
            is_set(before.column("difficult"))[places] != is_set(after.column("difficult"))[rows]
        )
    target.lose("changes of split or difficulty, or blanked labels, need --rebuild", paths[others])
    ignored = after.ignored[rows]
    reflagged = before.ignored[places] != ignored
    if not keeps & {"ignore", "difficult"}:
        what = f"ignored objects keep their label, as {corrections.format} cannot ignore"
        target.lose(what, paths[reflagged])
        reflagged[:] = False
    elif "ignore" not in keeps:
        target.lose(MARKED_DIFFICULT, paths[reflagged & ignored])

    files, refs = before.column("source").tolist(), before.column("source_ref").tolist()
    for at in np.flatnonzero(relabelled | reflagged | np.isin(rows, list(moves))).tolist():
        corrections.patch_of(files[places[at]]).edits[refs[places[at]]] = Edit(
            labels[at] if relabelled[at] else None,
            bool(ignored[at]) if reflagged[at] else None,
            moved=moves.get(rows[at]),
        )
    for row in np.setdiff1d(np.arange(len(before)), places):
        if before.files[row] in corrections.images:
            corrections.patch_of(files[row]).edits[refs[row]] = Edit(remove=True)
