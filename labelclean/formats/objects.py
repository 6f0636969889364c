"""The records that the object formats read, write and patch, and their coordinates."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labelclean.dataset import geometry
from labelclean.dataset.table import Dataset


class Annotation(NamedTuple):
    """An object as it was read."""

    ref: str  # its line, or id, in the file
    label: str
    corners: Sequence[float]  # x1, y1, ..., x4, y4
    difficult: str = ""
    ignore: str = ""
    invalid: str = ""


class Parsed(NamedTuple):
    """What one image's annotations hold."""

    annotations: list[Annotation]
    faults: Sequence[tuple[object, str]] = ()  # a line, and what is wrong with it
    gsd: str = ""
    size: tuple[float, float] | None = None  # of the image, as the annotations declare it


class Edit(NamedTuple):
    """A correction to one annotation."""

    label: str | None = None
    ignore: bool | None = None
    remove: bool = False


Edits = Mapping[str, Edit]  # by `source_ref`


class Box(NamedTuple):
    """An object to be written."""

    label: str
    corners: list[float]
    rectangle: list[float]  # x, y, width, height, angle
    difficult: bool
    ignore: bool

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        xs, ys = self.corners[::2], self.corners[1::2]
        return min(xs), min(ys), max(xs), max(ys)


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
    patch: Callable[[bytes, Edits, Dataset], bytes]
    keeps: frozenset[str]  # what it can express, of: oriented, difficult, ignore, gsd
    needs_size: bool = True


def number(value: float) -> str:
    """Write a coordinate in the fewest digits, to a ten-thousandth."""
    return f"{value:z.4f}".rstrip("0").rstrip(".")


def finite(texts: Iterable[object]) -> list[float]:
    """Read numbers. Raises ValueError, naming the first that is none."""
    values = []
    for text in texts:
        try:
            values.append(float(text))  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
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
