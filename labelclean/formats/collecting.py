"""Gathering annotation files, with their images, into a dataset."""

import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Ints
from labelclean.dataset import geometry
from labelclean.dataset.images import Shape, shape_of
from labelclean.dataset.shapes import ObjectShape
from labelclean.dataset.table import CORNER_COLUMNS, Dataset
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import resized
from labelclean.formats.objects import Annotation, Parsed, number
from labelclean.formats.splits import SplitList, overlaps_in
from labelclean.formats.text_files import read_annotation_file
from labelclean.wording import counted, listing

_OPTIONAL = ("split", "difficult", "ignore", "gsd", "invalid", "source_shape", "source_bounds")
_COLUMNS = ("path", "label", *CORNER_COLUMNS, *_OPTIONAL, "source", "source_ref", "source_hash")
_ROWS_PER_STEP = 50_000
_KEEPS_SHAPES = ContextVar("keeps_shapes", default=False)


@contextmanager
def keeping_shapes(wanted: bool = True) -> Iterator[None]:
    """Fill `Dataset.shapes` of whatever is read meanwhile. They outweigh all the rest."""
    token = _KEEPS_SHAPES.set(wanted)
    try:
        yield
    finally:
        _KEEPS_SHAPES.reset(token)


class _Waiting(NamedTuple):
    """An image of another size than declared. Its rows wait for the evidence of all such images."""

    row: int
    image: str
    mismatch: resized.Mismatch
    add_rows: Callable[[list[Annotation]], None]


class ObjectTable:
    """Collects a dataset's annotations, and all their faults in one pass."""

    def __init__(self, source: Path, format: str) -> None:
        self._names: tuple[object, int] = None, 0  # the last class names, and their checksum
        self._source, self.format = source, format
        self._root = str(source.resolve() if source.is_dir() else source.resolve().parent)
        self._parts: list[pd.DataFrame] = []
        self._rows: list[tuple[str, ...]] = []
        self._files: list[str] = []
        self._faults: list[str] = []
        self._waiting: list[_Waiting] = []
        self._image_refs: dict[tuple[str, str], list[str]] = {}
        self._shapes: dict[tuple[str, str], ObjectShape] = {}
        self.imageless: list[str] = []  # label files
        self.unlabelled: list[str] = []  # images
        self.split_lists: list[SplitList] = []
        self.notes: list[str] = []
        self.unchecked: list[str] = []

    def add(self, image: str, split: str, file: str, checksum: int, parsed: Parsed) -> None:
        """Add an image's annotations. One without any keeps a row."""
        self._faults += [f"{file}:{line}: {fault}." for line, fault in parsed.faults]
        add_rows = partial(self._add_rows, image, split, file, checksum, parsed)
        shape = shape_of(image) if parsed.size and min(parsed.size) > 0 else None
        if shape is None or parsed.size is None or parsed.size == shape.upright:
            add_rows(parsed.annotations)
        elif parsed.size == shape.stored:  # the boxes were drawn before EXIF orientation
            add_rows(_turned_upright(parsed.annotations, shape))
        else:
            mismatch = resized.Mismatch(parsed.size, shape.upright, parsed.annotations)
            self._waiting.append(_Waiting(len(self._files), image, mismatch, add_rows))

    def _add_rows(
        self,
        image: str,
        split: str,
        file: str,
        checksum: int,
        parsed: Parsed,
        annotations: list[Annotation],
    ) -> None:
        path = self._from_root(image)
        source_hash = f"h{checksum:08x}" if file else ""
        if parsed.image_ref:
            self._image_refs.setdefault((file, image), []).append(parsed.image_ref)
        for ref, label, corners, difficult, ignore, invalid, shape in annotations:
            if shape and _KEEPS_SHAPES.get():
                self._shapes[file, ref] = shape
            self._rows.append(
                (
                    path,
                    label,
                    *map(number, corners),
                    split,
                    difficult,
                    ignore,
                    parsed.gsd,
                    invalid,
                    " ".join(shape.kinds) if shape else "",
                    " ".join(map(number, shape.bounds or ())) if shape else "",
                    file,
                    ref,
                    source_hash,
                )
            )
        if not parsed.annotations:
            self._rows.append(
                (path, *[""] * 9, split, "", "", parsed.gsd, "", "", "", file, "", source_hash)
            )
        self._files += [image] * max(1, len(parsed.annotations))
        if len(self._rows) >= _ROWS_PER_STEP:
            self._pack()

    def add_unannotated(self, image: str, file: str, image_ref: str) -> None:
        """Note an image that a file lists, and that nobody has annotated."""
        self.unlabelled.append(image)
        self._image_refs.setdefault((file, image), []).append(image_ref)

    def add_file(
        self,
        image: str,
        split: str,
        file: str,
        parse: Callable[[bytes], Parsed],
        names: object = "",
    ) -> None:
        """Add an image that has an annotation file to itself.

        `names` gives class numbers their meaning, so the file's hash covers it too.
        """
        if names is not self._names[0]:
            self._names = names, zlib.crc32(repr(names).encode())
        try:
            content = read_annotation_file(file)
            self.add(image, split, file, zlib.crc32(content, self._names[1]), parse(content))
        except InputError as error:
            self._faults.append(str(error))

    def _add_waiting(self) -> tuple[Ints, dict[str, resized.Size]]:
        """Return the order that puts their rows in place, and the scale of each resized image."""
        places = np.arange(len(self._files), dtype=float).tolist()
        scales = resized.scales_for([each.mismatch for each in self._waiting])
        names: dict[str, list[str]] = defaultdict(list)
        for each, scale in zip(self._waiting, scales, strict=True):
            each.add_rows(resized.fitted(each.mismatch.annotations, scale))
            places += [each.row - 0.5] * (len(self._files) - len(places))
            fate = "not judged" if scale is None else "kept" if scale == (1, 1) else "scaled to fit"
            names[fate].append(os.path.basename(each.image))
        self.notes += [
            f"{counted(len(own), 'image')} of another size than the annotations declare, whose "
            f"boxes are {fate}: {listing(own, 3)}"
            for fate, own in names.items()
        ]
        images = (each.image for each in self._waiting)
        scaled = {i: s for i, s in zip(images, scales, strict=True) if s and s != (1, 1)}
        return np.argsort(places, kind="stable"), scaled

    def _from_root(self, file: str) -> str:
        is_inside = file.startswith(self._root)
        return os.path.relpath(file, self._root).replace(os.sep, "/") if is_inside else file

    def _pack(self) -> None:
        self._parts.append(pd.DataFrame(self._rows, columns=_COLUMNS, dtype=str))
        self._rows = []

    def finish(
        self, advice: str, companions: Iterable[str] = (), class_order: Iterable[str] = ()
    ) -> tuple[Dataset, list[str]]:
        """Return the dataset and notes on it, or list every faulty line."""
        refuse_faults(self._faults, advice)
        order, box_scales = self._add_waiting() if self._waiting else (None, {})
        if not self._files:
            raise InputError(
                f"{self._source}: found no {self.format} annotations with images. {advice}"
            )
        self._pack()
        rows = pd.concat(self._parts, ignore_index=True)
        if order is not None:
            rows, self._files = rows.iloc[order], [self._files[row] for row in order]
        rows = rows.drop(columns=[name for name in _OPTIONAL if (rows[name] == "").all()])
        rows = rows.assign(source_dataset=str(self._source.resolve()), source_format=self.format)
        remarks = (
            ([*map(self._from_root, self.imageless)], "label file", "without an image"),
            ([*map(self._from_root, self.unlabelled)], "image", "without a label file"),
        )
        notes = [
            f"{counted(len(names), noun)} {remark}: {listing(names, 3)}"
            for names, noun, remark in remarks
            if names
        ]
        dataset = Dataset.from_rows(
            rows,
            self._files,
            self._source,
            self.format,
            companions=tuple(companions),
            class_order=tuple(class_order),
            image_refs=self._image_refs,
            shapes=self._shapes,
            unchecked=tuple(self.unchecked),
            box_scales=box_scales,
            unannotated=tuple(self.unlabelled),
            overlaps=tuple(overlaps_in(self.split_lists)),
            imageless=tuple(sorted({*self.imageless} - {*rows["source"].unique()})),
        )
        return dataset, self.notes + notes


def _turned_upright(annotations: list[Annotation], image: Shape) -> list[Annotation]:
    corners = np.reshape([annotation.corners for annotation in annotations], (-1, 4, 2))
    turn = partial(geometry.turned_upright, orientation=image.orientation, stored_size=image.stored)
    return [
        a._replace(corners=c, shape=a.shape and a.shape.mapped(turn))
        for a, c in zip(annotations, turn(corners).reshape(-1, 8).tolist(), strict=True)
    ]
