"""Writing objects in any format, from the table alone."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask, rows_by
from labelclean.dataset import geometry, tiles
from labelclean.dataset.contents import box_faults, image_sizes, read_bytes
from labelclean.dataset.images import UnreadableImageError
from labelclean.dataset.shapes import ObjectShape
from labelclean.dataset.table import SPLITS, Dataset, is_set
from labelclean.errors import InputError
from labelclean.formats import OBJECT_FORMATS, coco, yolo
from labelclean.formats.export.boxes import boxes_of
from labelclean.formats.export.files import MARKED_DIFFICULT, ExportFolder, UniqueNames, safe_name
from labelclean.formats.objects import Box, ExportedImage
from labelclean.settings import ToolFormat

WRITERS = OBJECT_FORMATS | {
    "coco-instances": coco.INSTANCES_FORMAT,
    "yolo-seg": yolo.SEGMENT_FORMAT,
    "yolo-pose": yolo.POSE_FORMAT,
}

_OVERHANG_PX = 0.01
_WITH_ATTRIBUTES = "|".join(("coco", *get_args(ToolFormat)))
# Each kind of shape in words, and the formats that hold it.
_SHAPES = {
    "polygon": ("polygon", "coco and yolo-seg"),
    "mask": ("mask", "coco, without --tile,"),
    "keypoints": ("key points", "coco and yolo-pose"),
}


def rebuild(
    dataset: Dataset,
    shapes: Mapping[int, ObjectShape],
    format: str,
    classes: Sequence[str],
    tiling: tiles.Tiling | None,
    target: ExportFolder,
) -> None:
    """Write a new dataset, and note what it loses."""
    if format == "yolo-pose" and not any(shape.keypoints for shape in shapes.values()):
        raise InputError(f"{dataset.source} has no key points. Use --format yolo.")
    scenes = _Scenes(dataset, shapes, format, tiling, target)
    for name, text in WRITERS[format].write(iter(scenes), classes):
        target.write(name, text.encode())
    if format.startswith("yolo") and (note := _placeholder_note(scenes.splits)):
        target.observer.warn(note)


def _placeholder_note(splits: set[str]) -> str:
    if "val" not in splits:
        return (
            "There is no validation split, and YOLO's loaders insist on one, so `val` in data.yaml "
            f"names the {'training' if 'train' in splits else 'test'} images. Scores on it will "
            "mislead. To hold images out, fill the manifest's `split` column."
        )
    if "train" not in splits:
        return (
            "There is no training split, and YOLO's loaders insist on one, so `train` in data.yaml "
            "names held-out images. Do not train on it."
        )
    return ""


class _Scenes:
    """Puts each image in its place as the format's writer asks for it."""

    def __init__(
        self,
        dataset: Dataset,
        shapes: Mapping[int, ObjectShape],
        format: str,
        tiling: tiles.Tiling | None,
        target: ExportFolder,
    ) -> None:
        self._dataset, self._name, self._tiling, self._target = dataset, format, tiling, target
        self._format, self._shapes = WRITERS[format], shapes
        self.splits: set[str] = set()  # that were written
        self._sizes = image_sizes(dataset.image_files, target.observer)
        absent = {
            file
            for file, size in zip(dataset.image_files, self._sizes[:, 0], strict=True)
            if np.isnan(size)
        }
        if 2 * len(absent) > len(set(dataset.image_files)) and (self._format.needs_size or tiling):
            raise InputError(
                f"{dataset.source}: {format} needs each image's size, and {len(absent):,} images "
                f"cannot be read. One that was tried: {min(absent)}"
            )
        self._difficult = is_set(dataset.column("difficult"))
        self._gsd = list(dataset.images.get("gsd", [""] * len(dataset.images)))
        self._names = UniqueNames()
        invalid = np.array(box_faults(dataset, self._sizes[dataset.image_of]), dtype=bool)
        self._lose("objects are left out, being invalid", invalid)
        self._lose("objects are left out, having no label", dataset.labels < 0)
        self._usable = ~invalid & (dataset.labels >= 0)
        self._note_losses()

    def _lose(self, what: str, rows: Mask | Ints) -> None:
        self._target.lose(what, self._dataset.paths.iloc[rows].tolist())

    def _note_losses(self) -> None:
        dataset, keeps, name = self._dataset, self._format.keeps, self._name
        corners, kinds = dataset.corners, dataset.column("source_shape")
        fits = geometry.rectangles(corners)
        enclosing = (
            fits.width * fits.height
            if "oriented" in keeps
            else np.ptp(corners, axis=1).prod(axis=1)
        )
        reshaped = (enclosing > 1.01 * geometry.areas(corners)) & ~self._having("polygon", kinds)
        extents = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
        for row, shape in self._shapes.items():
            if shape.bounds and ("oriented" not in keeps or "polygon" in keeps):
                extents[row] = shape.bounds
        negative = (extents < -_OVERHANG_PX).any(axis=1)
        beyond = (extents[:, 2:] > self._sizes[dataset.image_of] + _OVERHANG_PX).any(axis=1)
        as_difficult = "difficult" in keeps and "ignore" not in keeps
        has_gsd = (dataset.column("gsd") != "").to_numpy()
        losses = {
            "oriented boxes become upright ones": reshaped & ("oriented" not in keeps),
            "quadrilaterals become rectangles": reshaped & (name in ("rolabelimg", "hrsc")),
            "boxes are clipped to their image": (
                (negative | beyond) & name.startswith(("yolo", "label-studio"))
            )
            | (negative & (name == "voc")),
            f"objects lose `difficult`, which {name} lacks": self._difficult
            & ("difficult" not in keeps),
            MARKED_DIFFICULT: dataset.ignored & as_difficult,
            f"ignored objects keep their label, as {name} cannot ignore": dataset.ignored
            & (not keeps & {"ignore", "difficult"}),
            f"objects lose `gsd`, which {name} lacks": has_gsd & ("gsd" not in keeps),
            "objects lose `gsd`, as loaders of tiles fail on header lines": has_gsd
            & (name == "dota" and self._tiling is not None),
            "objects lose any ids and attributes that their source gave them": (
                dataset.column("source_format").str.match(_WITH_ATTRIBUTES).to_numpy()
            ),
        }
        for kind, (words, holders) in _SHAPES.items():
            had = self._having(kind, kinds)
            if kind not in keeps or (kind == "mask" and self._tiling):
                losses[f"objects lose their {words}, which {holders} would keep"] = had
            else:
                had[[row for row, shape in self._shapes.items() if _holds(shape, kind)]] = False
                why = "the box was moved, or the source no longer gives it"
                losses[f"objects lose their {words}, as {why}"] = had
        for what, rows in losses.items():
            self._lose(what, rows & self._usable)
        spelt = ((label, self._format.spelling(label)) for label in dataset.classes)
        renamed = [f"{label!r} to {new}" for label, new in spelt if label != new]
        self._target.lose(f"classes are renamed, as {name} cannot hold their names", renamed)
        if name == "hrsc":
            others = [f for f in dataset.image_files if self._tiling or not f.endswith(".bmp")]
            self._target.lose("images are not the .bmp files that MMRotate looks for", others)

    def _having(self, kind: str, recorded: pd.Series[str]) -> Mask:
        having = recorded.str.contains(kind).to_numpy(copy=True)
        having[[row for row, shape in self._shapes.items() if kind in shape.kinds]] = True
        return having

    def __iter__(self) -> Iterator[ExportedImage]:
        dataset, target = self._dataset, self._target
        with target.observer.progress("Writing images", len(dataset.images)) as advance:
            for image, rows in enumerate(rows_by(dataset.image_of, len(dataset.images))):
                file = dataset.image_files[image]
                try:
                    yield from self._of_image(image, rows)
                except UnreadableImageError:
                    target.lose(
                        "images cannot be read, and are left out with their objects", [file]
                    )
                advance(1)

    def _of_image(self, image: int, rows: Ints) -> Iterator[ExportedImage]:
        dataset, file = self._dataset, self._dataset.image_files[image]
        if np.isnan(self._sizes[image]).any() and (self._format.needs_size or self._tiling):
            raise UnreadableImageError
        width, height = np.nan_to_num(self._sizes[image]).astype(int).tolist()
        split = SPLITS[dataset.image_splits[image]] if "split" in dataset.columns else ""
        stem, suffix = os.path.splitext(os.path.basename(file))
        place = f"{self._format.image_folder(split)}/{self._names.claim(safe_name(stem))}"
        self.splits.add(split or "train")
        rows = rows[self._usable[rows]]
        corners = dataset.corners[rows]
        if self._tiling is None:
            self._target.place(file, place + suffix)
            yield ExportedImage(
                place + suffix, split, (width, height), self._gsd[image], self._boxes(rows)
            )
            return
        windows, seen = self._tiling.windows(width, height), np.zeros(len(rows), dtype=bool)
        pieces = zip(
            windows,
            tiles.members(corners, windows, (width, height)),
            tiles.cut(read_bytes(file), windows),
            strict=True,
        )
        for (left, top, right, bottom), inside, (suffix, content) in pieces:
            name = f"{place}__{self._tiling.size}__{left}___{top}{suffix}"
            self._target.write(name, content)
            seen[inside] = True
            boxes = self._boxes(rows[inside], (left, top))
            # MMRotate reads every line of a tile's DOTA file as an object.
            gsd = "" if self._name == "dota" else self._gsd[image]
            yield ExportedImage(name, split, (right - left, bottom - top), gsd, boxes)
        self._lose(
            "objects fit in no tile; a larger --overlap or --tile would keep them", rows[~seen]
        )

    def _boxes(self, rows: Ints, origin: tuple[int, int] | None = None) -> list[Box]:
        boxes = boxes_of(self._dataset, rows, self._difficult, origin or (0, 0))
        for at, row in enumerate(rows.tolist()):
            if shape := self._shapes.get(row):
                shape = shape.mapped(lambda points: points - origin) if origin else shape
                boxes[at] = boxes[at]._replace(shape=shape)
        return boxes


def _holds(shape: ObjectShape, kind: str) -> bool:
    return bool(shape.mask) if kind == "mask" else kind in shape.kinds
