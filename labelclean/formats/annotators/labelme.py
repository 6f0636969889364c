"""labelme: a JSON file beside each image. Folders are batches or splits, never classes."""

import json
import math
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from labelclean.dataset import embedded
from labelclean.dataset.paths import locate, tail
from labelclean.dataset.shapes import ObjectShape, bounds_of
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import json_pointers, splits
from labelclean.formats.annotators import outlines
from labelclean.formats.annotators.entries import (
    AnnotationFile,
    Entry,
    TaggedImage,
    find_images,
    read_entries,
)
from labelclean.formats.annotators.outlines import Rectangle
from labelclean.formats.json_pointers import JsonPatch
from labelclean.formats.objects import Annotation, Box, ExportedImage, Patch, finite, upright_box
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_in
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.text_files import read_annotation_file
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions

_ADVICE = "Each file needs `shapes`, and each shape a label and points of x and y."
_MAX_BYTES = 512 << 20  # a file may hold its image
_SIGNS = re.compile(r'"(?:imagePath|imageData|shape_type)"\s*:|"flags"\s*:\s*\{.*"shapes"', re.S)
_FLAGS = "/flags"
_VERSION = "5.0.0"
_WITH_CORNERS = ("polygon", "oriented_rectangle", "rotation")  # the last is X-AnyLabeling's


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Beside these files, any other that is named after an image is a broken one."""
    relpaths = tree.ending_in(".json")
    own = {r for r in relpaths if _is_labelme(tree.head(r))}
    folders = {relpath[:-1] for relpath in own}
    return [
        r for r in relpaths if r in own or (r[:-1] in folders and _stem(r[-1]) in tree.image_stems)
    ]


def _is_labelme(head: str) -> bool:
    has_shapes = all(f'"{key}"' in head for key in ("shapes", "label", "points"))
    is_coco = '"category_id"' in head or '"file_name"' in head  # converters keep labelme's keys
    return (
        head.lstrip().startswith("{") and not is_coco and (has_shapes or bool(_SIGNS.search(head)))
    )


def _stem(path: str) -> str:
    return os.path.splitext(path)[0]


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    finder, files, faults = ImageFinder(tree, options.images), [], []
    around = tree.with_images
    images = list(map(around.path, around.images))
    beside, elsewhere = defaultdict(list), defaultdict(list)
    for image in images:
        beside[_stem(image)].append(image)
    for relpath in relpaths:
        file = tree.path(relpath)
        try:
            content = read_annotation_file(file, _MAX_BYTES)
            document = _load(content, file)
        except InputError as error:
            faults.append(str(error))
            continue
        entry, name = _entry(document), str(document.get("imagePath") or "")
        entry.split = split_in(relpath[-2::-1])
        # A file that was renamed or copied with its image still has the old name inside.
        if twins := beside.get(_stem(file)):
            entry.image = max(twins, key=lambda image: tail(image, 1) == tail(name, 1))
        elif document.get("imageData") and not os.path.isfile(locate([name], Path(file).parent)[0]):
            entry.image = embedded.labelme_path(file, tail(name, 1))
        else:
            entry.image = name or _stem(relpath[-1])
            elsewhere[os.path.dirname(file)].append((entry, file))
        files.append(AnnotationFile(file, zlib.crc32(content), [entry], is_of_one_image=True))
    refuse_faults(faults, _ADVICE)
    for own in elsewhere.values():
        find_images([entry for entry, _ in own], own[0][1], finder)
    labelled = {file.entries[0].image for file in files}
    folders = set() if tree.is_file else set(map(os.path.dirname, labelled))
    unlabelled = [i for i in images if i not in labelled and os.path.dirname(i) in folders]
    parts = {
        "/".join(r[:-1]): file.entries[0].split for r, file in zip(relpaths, files, strict=True)
    }
    notes = splits.unnamed_parts(parts, tree.source)
    dataset, more = read_entries(tree, options, "labelme", files, _ADVICE, unlabelled)
    return dataset, notes + more


def _load(content: bytes, file: str) -> dict[str, Any]:
    document = json_pointers.load(content, file)
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        raise InputError(f"{file}: not a labelme file, as it has no list of `shapes`.")
    return document


def _size(document: dict[str, Any]) -> tuple[float, float] | None:
    try:
        width, height = finite([document.get("imageWidth"), document.get("imageHeight")])
    except ValueError:
        return None
    return width, height


def _set_flags(owner: dict[str, Any]) -> list[str]:
    flags = owner.get("flags")
    return (
        [name for name, value in flags.items() if value is True] if isinstance(flags, dict) else []
    )


def _entry(document: dict[str, Any]) -> Entry:
    entry = Entry(_FLAGS, size=_size(document))
    if labels := [name for name in _set_flags(document) if name != "__ignore__"]:
        entry.tags[""] = labels
    for position, shape in enumerate(document["shapes"]):
        ref = f"/shapes/{position}"
        try:
            if annotation := _object(ref, shape):
                flags = _set_flags(shape)
                is_ignored = "ignore" in flags or annotation.label == "__ignore__"
                is_difficult = "difficult" in flags or shape.get("difficult") is True
                entry.objects.append(
                    annotation._replace(ignore="1" * is_ignored, difficult="1" * is_difficult)
                )
            else:
                entry.passed_over.append(str(shape["shape_type"]))
        except ValueError as error:
            entry.faults.append((ref, str(error)))
    return entry


def _object(ref: str, shape: Any) -> Annotation | None:
    if not isinstance(shape, dict):
        raise ValueError("the shape is not an object")
    kind = shape.get("shape_type") or "polygon"  # all that the first versions drew
    if kind not in ("rectangle", "circle", "mask", *_WITH_CORNERS):
        return None
    label, points = json_pointers.text_in(shape.get("label")), outlines.flat(shape.get("points"))
    if kind in _WITH_CORNERS:
        return outlines.of_polygon(ref, label, points)
    if len(points) not in ((4, 8) if kind == "rectangle" else (4,)):
        raise ValueError(f"the {kind} needs two points, and has {len(points) // 2}")
    if kind == "circle":  # its centre, and a point on it
        side = 2 * math.dist(points[:2], points[2:])
        return outlines.of_ellipse(ref, label, Rectangle(points[0], points[1], side, side))
    corners, _ = upright_box(*bounds_of(points))  # a drag may start at any corner
    return Annotation(ref, label, corners, shape=ObjectShape(mask={}) if kind == "mask" else None)


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    document, result = _load(content, changes.file), JsonPatch(content)
    for ref, edit in changes.edits.items():
        if ref == _FLAGS:
            if edit.remove or edit.label is not None:
                chosen = {} if edit.remove else {str(edit.label): True}
                cleared = dict.fromkeys(set(_set_flags(document)) - {"__ignore__"}, False)
                _put_flags(result, "", document, cleared | chosen)
            continue
        if edit.remove:
            result.remove(ref)
            continue
        shape = json_pointers.value_at(document, ref)
        if edit.label is not None:
            result.set(ref, "label", edit.label)
        if edit.ignore or (edit.ignore is not None and "ignore" in _set_flags(shape)):
            _put_flags(result, ref, shape, {"ignore": edit.ignore})
        if edit.moved:
            box = edit.moved.as_declared(_size(document))
            place = _geometry(box)
            if shape.get("shape_type", "polygon") in _WITH_CORNERS:
                place = {"points": outlines.pairs(box.corners)}
            for key, value in (place | ({"mask": None} if shape.get("mask") else {})).items():
                result.set(ref, key, value)
    for new in changes.added:
        result.append("/shapes", _shape(new.as_declared(_size(document))))
    return result.result()


def _put_flags(result: JsonPatch, at: str, owner: dict[str, Any], flags: dict[str, bool]) -> None:
    if not isinstance(owner.get("flags"), dict):
        result.set(at, "flags", flags)
        return
    for name, value in flags.items():
        result.set(at + _FLAGS, name, value)


def _geometry(box: Box) -> dict[str, Any]:
    """A turned box is a polygon, which every version of labelme opens."""
    drawing = outlines.drawing_of(box)
    if isinstance(drawing, Rectangle) and not drawing.degrees:
        return {"points": outlines.pairs(bounds_of(box.corners)), "shape_type": "rectangle"}
    points = box.corners if isinstance(drawing, Rectangle) else drawing
    return {
        "points": outlines.pairs([round(value, 4) for value in points]),
        "shape_type": "polygon",
    }


def _shape(box: Box) -> dict[str, Any]:
    flags = {name: True for name in ("difficult", "ignore") if getattr(box, name)}
    return {"label": box.label, **_geometry(box), "group_id": None, "flags": flags}


def _file(
    image: ExportedImage | TaggedImage, flags: dict[str, bool], boxes: list[Box]
) -> tuple[str, str]:
    document = {
        "version": _VERSION,
        "flags": flags,
        "shapes": list(map(_shape, boxes)),
        "imagePath": os.path.basename(image.image),
        "imageData": None,
        "imageHeight": image.size[1],
        "imageWidth": image.size[0],
    }
    return f"{_stem(image.image)}.json", json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def write(scenes: Iterator[ExportedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    return (_file(scene, {}, scene.boxes) for scene in scenes)


def write_tagged(images: list[TaggedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    return (_file(i, {name: name == i.label for name in classes}, []) for i in images)


def image_folder(split: str) -> str:
    return split or "images"


READER = Reader(("labelme",), claim, read)
