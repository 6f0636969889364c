"""The records that the object formats read, write and patch, and their coordinates."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats
from labelclean.dataset import geometry
from labelclean.dataset.images import shape_of
from labelclean.dataset.shapes import Bounds, ObjectShape, bounds_of
from labelclean.dataset.table import Dataset

_UNDOING_ORIENTATION = {6: 8, 8: 6}  # every other EXIF orientation undoes itself


class Annotation(NamedTuple):
    """An object as it was read."""

    ref: str  # its line, or id, in the file
    label: str
    corners: Sequence[float]  # x1, y1, ..., x4, y4: the box, or a rectangle around the shape
    difficult: str = ""
    ignore: str = ""
    invalid: str = ""
    shape: ObjectShape | None = None  # where the corners do not say it all


class Parsed(NamedTuple):
    """What one image's annotations hold."""

    annotations: list[Annotation]
    faults: Sequence[tuple[object, str]] = ()  # a line, and what is wrong with it
    gsd: str = ""
    size: tuple[float, float] | None = None  # of the image, as the annotations declare it
    image_ref: str = ""  # the image's id or position, in a file that lists many images


class Box(NamedTuple):
    """An object to be written."""

    label: str
    corners: list[float]
    rectangle: list[float]  # x, y, width, height, angle
    difficult: bool
    ignore: bool
    shape: ObjectShape = ObjectShape()

    @property
    def bounds(self) -> Bounds:
        """The shape's own upright box, which may be much smaller than that of the corners."""
        return self.shape.bounds or bounds_of(self.corners)

    @property
    def is_upright(self) -> bool:
        left, top, right, bottom = bounds_of(self.corners)
        upright = np.reshape(geometry.box_corners(left, top, right, bottom), (1, 4, 2))
        own = np.reshape(self.corners, (1, 4, 2))
        return bool(np.array_equal(geometry.canonical(own), geometry.canonical(upright)))

    def mapped(self, move: Callable[[Floats], Floats]) -> Box:
        """Return the object after `move` has been applied to its (n, 2) points."""
        corners = move(np.reshape(self.corners, (4, 2)).astype(float))
        return self._replace(
            corners=corners.ravel().round(4).tolist(),
            rectangle=np.column_stack(geometry.rectangles(corners[None]))[0].tolist(),
            shape=self.shape.mapped(move),
        )


class NewBox(NamedTuple):
    """A box that a patch puts into an annotation file."""

    box: Box  # in the pixels of the upright image
    image: str  # the image's file
    image_ref: str = ""  # as `Parsed` gave it

    def as_declared(self, size: tuple[object, object] | None) -> Box:
        """Return the box in the file's own coordinates, given the image size that it declares."""
        shape = shape_of(self.image) if size else None
        if shape is None or size == shape.upright or size != shape.stored:
            return self.box
        undoing = _UNDOING_ORIENTATION.get(shape.orientation, shape.orientation)
        return self.box.mapped(
            partial(geometry.turned_upright, orientation=undoing, stored_size=shape.upright)
        )


class Edit(NamedTuple):
    """A correction to one annotation."""

    label: str | None = None
    ignore: bool | None = None
    remove: bool = False
    moved: NewBox | None = None  # replaces the box, and any polygon or mask that it stood for


@dataclass(frozen=True)
class Patch:
    """The corrections to one annotation file."""

    file: str
    edits: dict[str, Edit] = field(default_factory=dict)  # by `source_ref`
    added: list[NewBox] = field(default_factory=list)
    dropped_images: set[str] = field(default_factory=set)  # by `image_ref`; their objects are edits
    # New boxes are written as the dataset's others are, also into a file that has none.
    kinds: frozenset[str] = frozenset()  # of shape, in the whole dataset
    example: bytes = b""  # an annotation file with objects, where each image has its own


class ExportedImage(NamedTuple):
    """An image to be written, which is already in its place."""

    image: str  # relative to the output folder
    split: str  # "" where the dataset has none
    size: tuple[int, int]
    gsd: str
    boxes: list[Box]

    @property
    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.image))[0]


@dataclass(frozen=True)
class Writer:
    """How a format is written."""

    image_folder: Callable[[str], str]  # by split
    write: Callable[
        [Iterator[ExportedImage], Sequence[str]], Iterator[tuple[str, str]]
    ]  # names and texts
    patch: Callable[[bytes, Patch, Dataset], bytes]  # gets the file's content, and the original
    # What it can express, of: oriented, difficult, ignore, gsd, polygon, mask, keypoints.
    keeps: frozenset[str]
    needs_size: bool = True
    spelling: Callable[[str], str] = str  # of a class's name, in the format


# In `Writer.keeps`: the format holds a mark of `ignore`, but other programs pass over it.
UNHEEDED_IGNORE = "unheeded ignore"


def heeds_ignore(keeps: Set[str]) -> bool:
    return "ignore" in keeps and UNHEEDED_IGNORE not in keeps


def number(value: float) -> str:
    """Write a coordinate in the fewest digits, to a ten-thousandth."""
    return f"{value:z.4f}".rstrip("0").rstrip(".")


def finite(texts: Iterable[object]) -> list[float]:
    """Read numbers. Raises ValueError, naming the first that is none."""
    values = []
    for text in texts:
        try:
            values.append(float(text))  # type: ignore[arg-type]
        except TypeError, ValueError, OverflowError:
            values.append(math.nan)
        if not abs(values[-1]) < 1e9:
            raise ValueError(f"{str(text)[:30]!r} is not a coordinate")
    return values


def upright_box(left: float, top: float, right: float, bottom: float) -> tuple[list[float], str]:
    """Return a box's corners, and why it is invalid, or ""."""
    inverted = left > right or top > bottom
    return geometry.box_corners(
        left, top, right, bottom
    ), "the box has a minimum above its maximum" * inverted
