"""What the object formats share: annotations on their way into the table, and out of it."""

import math
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean.dataset import geometry
from labelclean.dataset.formats.tree import Route, Tree
from labelclean.dataset.images import shape_of
from labelclean.dataset.table import CORNER_COLUMNS, Dataset, split_named
from labelclean.errors import InputError, refuse_faults
from labelclean.wording import listing

MAX_ANNOTATION_BYTES = 64 << 20  # of one image's file

_OPTIONAL = ("split", "difficult", "ignore", "gsd", "invalid")
_COLUMNS = ("path", "label", *CORNER_COLUMNS, *_OPTIONAL, "source", "source_ref", "source_hash")
_ROWS_PER_STEP = 50_000
_MASK_FOLDER = re.compile("mask|segment|semantic|instance", re.IGNORECASE)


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


class Scene(NamedTuple):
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
class Format:
    """How a format is written."""

    image_folder: Callable[[str], str]  # by split
    write: Callable[[Iterator[Scene], Sequence[str]], Iterator[tuple[str, str]]]  # names and texts
    patch: Callable[[bytes, Edits, Dataset], bytes]
    keeps: frozenset[str]  # what it can express, of: oriented, difficult, ignore, gsd
    needs_size: bool = True


def number(value: float) -> str:
    """Write a coordinate in the fewest digits, to a ten-thousandth."""
    return f"{value + 0.0:.4f}".rstrip("0").rstrip(".").replace("-0", "0", -1e-4 < value < 0)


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


def read_annotation_file(file: str, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    """Read a whole file, unless it is too large to be what it claims."""
    try:
        if not os.path.isfile(file):
            raise InputError(f"{file}: no such file. Check the path.")
        if os.path.getsize(file) > limit:
            raise InputError(f"{file}: over the limit of {limit >> 20:,} MiB. Split it.")
        return Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Make it readable.") from error


def text_of(content: bytes, file: object) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8 text. Save it as UTF-8.") from error


def lines_of(text: str) -> list[str]:
    """Split at the line ends that editors count, and keep them."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def patch_lines(content: bytes, edits: Edits, rewrite: Callable[[list[str], Edit], None]) -> bytes:
    """Apply edits to a file with an object on each line, keeping every other byte.

    `rewrite` gets the line cut into fields and the spaces between, the fields at even places.
    """
    mark = b"\xef\xbb\xbf" if content.startswith(b"\xef\xbb\xbf") else b""
    lines = lines_of(content.decode("utf-8-sig"))
    for ref, edit in edits.items():
        line = lines[int(ref) - 1]
        parts = re.split(r"(\s+)", line.strip())
        rewrite(parts, edit)
        lines[int(ref) - 1] = "" if edit.remove else line.replace(line.strip(), "".join(parts))
    return mark + "".join(lines).encode()


def split_in(names: Iterable[str]) -> str:
    """Return the split that the first of these folder or file names mentions, or ""."""
    words = (word for name in names for word in re.split(r"[-_. ]", name))
    return next(filter(None, map(split_named, words)), "")


class ObjectTable:
    """Collects a dataset's annotations, and all their faults in one pass."""

    def __init__(self, source: Path, format: str) -> None:
        self._source, self.format = source, format
        self._root = str(source.resolve() if source.is_dir() else source.resolve().parent)
        self._parts: list[pd.DataFrame] = []
        self._rows: list[tuple[str, ...]] = []
        self._files: list[str] = []
        self._faults: list[str] = []
        self._resized: list[str] = []
        self.imageless: list[str] = []  # label files
        self.unlabelled: list[str] = []  # images

    def add(self, image: str, split: str, file: str, checksum: int, parsed: Parsed) -> None:
        """Add an image's annotations. One without any keeps a row."""
        self._faults += [f"{file}:{line}: {fault}." for line, fault in parsed.faults]
        path = (
            os.path.relpath(image, self._root).replace(os.sep, "/")
            if image.startswith(self._root)
            else image
        )
        source_hash = f"h{checksum:08x}" if file else ""
        for ref, label, corners, difficult, ignore, invalid in self._upright(image, parsed):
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
                    file,
                    ref,
                    source_hash,
                )
            )
        if not parsed.annotations:
            self._rows.append(
                (path, *[""] * 9, split, "", "", parsed.gsd, "", file, "", source_hash)
            )
        self._files += [image] * max(1, len(parsed.annotations))
        if len(self._rows) >= _ROWS_PER_STEP:
            self._pack()

    def add_file(self, image: str, split: str, file: str, parse: Callable[[bytes], Parsed]) -> None:
        """Add an image that has an annotation file to itself."""
        try:
            content = read_annotation_file(file)
            self.add(image, split, file, zlib.crc32(content), parse(content))
        except InputError as error:
            self._faults.append(str(error))

    def _upright(self, image: str, parsed: Parsed) -> list[Annotation]:
        """Boxes belong to the upright image, unless the declared size is the stored one."""
        shape = shape_of(image) if parsed.size and all(parsed.size) else None
        if shape is None or parsed.size == shape.upright:
            return parsed.annotations
        if parsed.size != shape.stored:
            self._resized.append(os.path.basename(image))
            return parsed.annotations
        corners = np.array([annotation.corners for annotation in parsed.annotations]).reshape(
            -1, 4, 2
        )
        turned = geometry.turned_upright(corners, shape.orientation, shape.stored).reshape(-1, 8)
        return [
            a._replace(corners=c) for a, c in zip(parsed.annotations, turned.tolist(), strict=True)
        ]

    def _pack(self) -> None:
        self._parts.append(pd.DataFrame(self._rows, columns=_COLUMNS, dtype=str))
        self._rows = []

    def finish(
        self, advice: str, companions: Iterable[str] = (), class_order: Iterable[str] = ()
    ) -> tuple[Dataset, list[str]]:
        """Return the dataset and notes on it, or list every faulty line."""
        refuse_faults(self._faults, advice)
        if not self._files:
            raise InputError(
                f"{self._source}: found no {self.format} annotations with images. {advice}"
            )
        self._pack()
        rows = pd.concat(self._parts, ignore_index=True)
        rows = rows.drop(columns=[name for name in _OPTIONAL if (rows[name] == "").all()])
        rows = rows.assign(source_dataset=str(self._source.resolve()), source_format=self.format)
        remarks = (
            (self.imageless, "label files have no image"),
            (self.unlabelled, "images have no label file"),
            (self._resized, "images are not the size that their annotations declare"),
        )
        notes = [
            f"{len(names):,} {remark}: {listing(names, 3)}" for names, remark in remarks if names
        ]
        dataset = Dataset(
            rows,
            self._files,
            self._source,
            self.format,
            companions=tuple(companions),
            class_order=tuple(class_order),
        )
        return dataset, notes


def pair_with_images(
    tree: Tree, routes: list[Route], table: ObjectTable
) -> list[tuple[Route, str]]:
    """Find each annotation file's image: of the same name, and nearest in the tree."""
    around = tree
    if not tree.images and tree.source.resolve().parent != tree.source.resolve():
        around = Tree(tree.source.resolve().parent)  # the label folder itself was named
    images = defaultdict(list)
    for route in around.images:
        images[os.path.splitext(route[-1])[0]].append(around.path(route))
    pairs = []
    owner: dict[str, str] = {}
    for route in routes:
        file, stem = tree.path(route), os.path.splitext(route[-1])[0]
        if stem not in images:
            table.imageless.append("/".join(route))
            pairs.append(
                (
                    route,
                    os.path.join(os.path.dirname(os.path.dirname(file)), "images", f"{stem}.png"),
                )
            )
            continue
        image = max(images[stem], key=lambda image: _nearness(image, file, around.root))
        if owner.setdefault(image, file) != file:
            raise InputError(
                f"{image} is annotated twice: in {owner[image]} and {file}. "
                "Name the one folder of annotations to read."
            )
        pairs.append((route, image))
    folders = {os.path.dirname(image) for image in owner}
    table.unlabelled += [
        os.path.relpath(image, around.root)
        for found in images.values()
        for image in found
        if image not in owner and os.path.dirname(image) in folders
    ]
    return pairs


def _nearness(image: str, file: str, root: str) -> tuple[bool, int, int]:
    ours, theirs = (os.path.dirname(path[len(root) :]).split(os.sep) for path in (image, file))
    is_mask = any(_MASK_FOLDER.search(name) for name in ours)
    return not is_mask, len(set(ours) & set(theirs)), -len(ours)


def head_of(file: str, size: int = 4096) -> str:
    """Return enough of a file to recognise it by, or "" if it cannot be read."""
    try:
        with open(file if os.path.isfile(file) else os.devnull, "rb") as stream:
            return stream.read(size).decode("utf-8-sig", errors="ignore")
    except OSError:
        return ""
