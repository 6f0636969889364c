"""Pascal VOC, and the two formats that add an oriented box to it: roLabelImg and DIOR-R."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from labelclean.dataset import geometry
from labelclean.dataset.shapes import ObjectShape
from labelclean.dataset.table import Dataset
from labelclean.formats import collecting, objects, xml_tree
from labelclean.formats.image_sets import ImageSets, ImageSetWriter
from labelclean.formats.objects import Annotation, Box, ExportedImage, Parsed, Patch, Writer, number
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.xml_tree import Element
from labelclean.settings import ReadOptions

ROOT_TAG = "annotation"

_BOUNDS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")
_OUTLINES = ("polygon", "segm")  # as Roboflow and LabelMe add them
_DIOR_CORNERS = tuple(
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
)


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    return tree.xml_files(ROOT_TAG)


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    # DIOR-R holds every image's upright boxes too, in a folder of their own.
    relpaths = [
        relpath for relpath in relpaths if "oriented" in "/".join(relpath[:-1]).lower()
    ] or relpaths
    table, sets, dialects = collecting.ObjectTable(tree.source, "voc"), ImageSets(tree), set[str]()
    sets.read_into(table, relpaths, partial(parse, dialects=dialects))
    table.format = next((name for name in ("dior", "rolabelimg") if name in dialects), "voc")
    return table.finish(
        "Each <object> needs a <name>, and a <bndbox> or <robndbox> of numbers.", sets.files
    )


def parse(content: bytes, file: str, dialects: set[str]) -> Parsed:
    """Read one file, and note in `dialects` which kinds of box it has."""
    root, annotations, faults = xml_tree.parse(content, file), [], []
    for ref, element in xml_tree.by_ref(root, "object").items():
        try:
            dialect, corners, invalid = _box(element)
        except ValueError as error:
            faults.append((element.line, str(error)))
            continue
        dialects.add(dialect)
        label, difficult = element.value("name"), element.value("difficult")
        annotations.append(Annotation(ref, label, corners, difficult, "", invalid, _shape(element)))
    return Parsed(
        annotations, faults, size=xml_tree.declared_size(root.child("size"), "width", "height")
    )


def _shape(element: Element) -> ObjectShape | None:
    """The polygon is `<x1><y1>...`, or `<pt>`s. One that cannot be read counts as a mask."""
    polygon = element.child("polygon")
    if polygon is None:
        return ObjectShape(mask={}) if element.child("segm") else None
    leaves = (leaf for child in polygon.children for leaf in child.children or [child])
    with suppress(ValueError):
        points = objects.finite(leaf.text for leaf in leaves if re.fullmatch(r"[xy]\d*", leaf.tag))
        if len(points) >= 6 and len(points) % 2 == 0:
            return ObjectShape(polygons=[points])
    return ObjectShape(mask={})


def _box(element: Element) -> tuple[str, list[float], str]:
    if rotated := element.child("robndbox"):
        if rotated.child(_DIOR_CORNERS[0]):
            return "dior", rotated.numbers(*_DIOR_CORNERS), ""
        return "rolabelimg", geometry.corners_of(*rotated.numbers(*_ROTATED)), ""
    if upright := element.child("bndbox"):
        return "voc", *objects.upright_box(*upright.numbers(*_BOUNDS))
    raise ValueError("the object has no box")


def _patch(dialect: str, content: bytes, changes: Patch, original: Dataset) -> bytes:
    schema = xml_tree.ObjectSchema(
        "object",
        "name",
        str,
        lambda root: xml_tree.declared_size(root.child("size"), "width", "height"),
        partial(_object, dialect),
        partial(_moved, dialect),
    )
    return xml_tree.patch(content, changes, schema)


def _moved(dialect: str, box: Box, element: Element) -> dict[str, Any]:
    values: dict[str, Any] = dict.fromkeys(_OUTLINES)
    upright, rotated = element.child("bndbox"), element.child("robndbox")
    if rotated or (dialect != "voc" and not box.is_upright):
        values["robndbox"] = _rotated(_box(element)[0] if rotated else dialect, box)
    if "robndbox" in values and not rotated:
        values |= {"type": "robndbox", "bndbox": None}
    elif upright:
        is_whole = all(value.is_integer() for value in upright.numbers(*_BOUNDS))
        bounds = _whole(box) if is_whole else map(number, box.bounds)
        values["bndbox"] = dict(zip(_BOUNDS, bounds, strict=True))
    return values


def _write(
    dialect: str, scenes: Iterator[ExportedImage], classes: Sequence[str]
) -> Iterator[tuple[str, str]]:
    sets = ImageSetWriter()
    folder = "Annotations/Oriented Bounding Boxes" if dialect == "dior" else "Annotations"
    for scene in scenes:
        sets.note(scene)
        document = {
            "folder": "JPEGImages",
            "filename": os.path.basename(scene.image),
            "size": {"width": scene.size[0], "height": scene.size[1], "depth": 3},
            "segmented": 0,
            "object": [_object(dialect, box) for box in scene.boxes],
        }
        yield f"{folder}/{scene.stem}.xml", xml_tree.write(ROOT_TAG, document)
    yield from sets.files("ImageSets/Main")
    # Without it, Datumaro and CVAT know only VOC's own twenty classes.
    if dialect == "voc" and not any(re.search(r"[:\x00-\x1f]|^#", name) for name in classes):
        yield "labelmap.txt", "".join(f"{name}:::\n" for name in classes)


def _object(dialect: str, box: Box) -> dict[str, Any]:
    common = {
        "name": box.label,
        "pose": "Unspecified",
        "truncated": 0,
        "difficult": int(box.difficult or box.ignore),
    }
    if dialect == "voc":
        return common | {"bndbox": dict(zip(_BOUNDS, _whole(box), strict=True))}
    return {"type": "robndbox", **common, "robndbox": _rotated(dialect, box)}


def _whole(box: Box) -> tuple[int, int, int, int]:
    """Many loaders insist on whole numbers, none negative. Rounding outwards would grow the box."""
    left, top, right, bottom = (max(0, math.floor(value + 0.5)) for value in box.bounds)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _rotated(dialect: str, box: Box) -> dict[str, str]:
    if dialect == "dior":
        return dict(zip(_DIOR_CORNERS, map(number, box.corners), strict=True))
    # roLabelImg's angles run from 0 to π.
    texts = [*map(number, box.rectangle[:4]), f"{box.rectangle[4] % math.pi:.7f}"]
    return dict(zip(_ROTATED, texts, strict=True))


def _format(dialect: str, *keeps: str) -> Writer:
    return Writer(
        lambda split: "JPEGImages",
        partial(_write, dialect),
        partial(_patch, dialect),
        frozenset({"difficult", *keeps}),
        spelling=xml_tree.legal,
    )


READER = Reader(("voc", "rolabelimg", "dior"), claim, read)
FORMAT = _format("voc")
ROLABELIMG_FORMAT = _format("rolabelimg", "oriented")
DIOR_FORMAT = _format("dior", "oriented")
