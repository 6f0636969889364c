"""HRSC2016: ships, in XML, with a three-level tree of classes in `sysdata.xml`."""

import cmath
import math
import os
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from labelclean.dataset import geometry
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats import collecting, text_files, xml_tree
from labelclean.formats.image_sets import ImageSets, ImageSetWriter
from labelclean.formats.objects import Annotation, Box, ExportedImage, Parsed, Patch, Writer, number
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions

ROOT_TAG = "HRSC_Image"

_CLASS_FILE = "sysdata.xml"
_ROTATED = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_BOW = ("header_x", "header_y")
_FIRST_ID = 100_000_001
_FINEST = 3


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    return tree.xml_files(ROOT_TAG)


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    level = options.class_level
    around = [
        *(tree.path(r) for r in tree.ending_in(_CLASS_FILE)),
        str(Path(tree.root).parent / _CLASS_FILE),
    ]
    class_files = [file for file in around if os.path.isfile(file)][:1]
    if not class_files and level != _FINEST:
        raise InputError(f"--class-level {level} needs HRSC2016's {_CLASS_FILE} in {tree.source}.")
    names = (
        _names(text_files.read_annotation_file(class_files[0]), class_files[0], level)
        if class_files
        else {}
    )
    table = collecting.ObjectTable(tree.source, "hrsc" if level == _FINEST else f"hrsc:{level}")
    # The full download holds each image in FullDataSet, and again in Train or Test.
    relpaths = [relpath for relpath in relpaths if split_in(relpath[:-1])] or relpaths
    sets = ImageSets(tree)
    sets.read_into(table, relpaths, partial(parse, names=names), names)
    return table.finish(
        "Each <HRSC_Object> needs a known <Class_ID> and its mbox numbers.",
        [*class_files, *sets.files],
    )


def _classes(content: bytes, file: str) -> dict[str, xml_tree.Element]:
    return {c.value("Class_ID"): c for c in xml_tree.parse(content, file).named("HRSC_Class")}


def _names(content: bytes, file: str, level: int) -> dict[str, str]:
    """Map each class id to the name of its ancestor at a level."""
    classes, names = _classes(content, file), {}
    for class_id, entry in classes.items():
        for _ in range(_FINEST):
            if entry.value("Class_Layer") >= str(level):
                entry = classes.get(entry.value("HRS_Class_ID"), entry)
        names[class_id] = entry.value("Class_EngName") or entry.value("Class_ID")
    return names


def parse(content: bytes, file: str, names: dict[str, str]) -> Parsed:
    root, annotations, faults = xml_tree.parse(content, file), [], []
    for ref, element in xml_tree.by_ref(root, "HRSC_Object").items():
        class_id = element.value("Class_ID")
        try:
            if names and class_id not in names:
                raise ValueError(f"{_CLASS_FILE} has no class {class_id!r}")
            corners = geometry.corners_of(*element.numbers(*_ROTATED))
            annotations.append(
                Annotation(ref, names.get(class_id, class_id), corners, element.value("difficult"))
            )
        except ValueError as error:
            faults.append((element.line, str(error)))
    size = xml_tree.declared_size(root, "Img_SizeWidth", "Img_SizeHeight")
    return Parsed(annotations, faults, root.value("Img_Resolution"), size)


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    @cache
    def id_of(label: str) -> str:
        for file in original.companions:
            if file.endswith(_CLASS_FILE):
                names = _names(text_files.read_annotation_file(file), file, _FINEST)
                if label not in names.values():
                    raise InputError(f"{file} has no class {label}. Pass --rebuild to add it.")
                return next(class_id for class_id, name in names.items() if name == label)
        return label

    schema = xml_tree.ObjectSchema(
        "HRSC_Object",
        "Class_ID",
        id_of,
        lambda root: xml_tree.declared_size(root, "Img_SizeWidth", "Img_SizeHeight"),
        lambda box: _object(box, id_of(box.label)),
        _moved,
        parent_tag="HRSC_Objects",
    )
    return xml_tree.patch(content, changes, schema)


def _moved(box: Box, element: xml_tree.Element) -> dict[str, Any]:
    """The bow stays at the end where it was, and no tag is added."""
    try:
        bow = complex(*element.numbers(*_BOW))
    except ValueError:
        bow = 0j
    return {tag: value for tag, value in _place(box, bow).items() if element.child(tag)}


def write(scenes: Iterator[ExportedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    ids, sets = (
        {name: class_id for class_id, name in enumerate(classes, _FIRST_ID)},
        ImageSetWriter(),
    )
    for scene in scenes:
        sets.note(scene)
        document = {
            "Img_ID": scene.stem,
            "Img_FileName": scene.stem,
            "Img_FileFmt": os.path.splitext(scene.image)[1][1:],
            "Img_SizeWidth": scene.size[0],
            "Img_SizeHeight": scene.size[1],
            "Img_SizeDepth": 3,
            "Img_Resolution": scene.gsd,
            "HRSC_Objects": {"HRSC_Object": [_object(box, ids[box.label]) for box in scene.boxes]},
        }
        yield f"Annotations/{scene.stem}.xml", xml_tree.write(ROOT_TAG, document)
    yield from sets.files("ImageSets")
    entries = [
        {"Class_ID": class_id, "Class_Layer": 0, "Class_EngName": name, "Class_ShortName": name}
        for name, class_id in ids.items()
    ]
    yield _CLASS_FILE, xml_tree.write("sysdata", {"HRSC_Classes": {"HRSC_Class": entries}})


def _object(box: Box, class_id: object) -> dict[str, Any]:
    flags = {"Class_ID": class_id, "truncated": 0, "difficult": int(box.difficult or box.ignore)}
    return flags | _place(box)


def _place(box: Box, near_bow: complex = 0j) -> dict[str, Any]:
    """The width is the long side. MMRotate's loader insists on a bow, so one end is named."""
    x, y, width, height, angle = box.rectangle
    if width < height:
        width, height, angle = height, width, angle - math.copysign(math.pi / 2, angle)
    ends = (complex(x, y) + cmath.rect(side * width / 2, angle) for side in (-1, 1))
    bow = min(ends, key=lambda end: abs(end - near_bow))
    tags = ("box_xmin", "box_ymin", "box_xmax", "box_ymax", *_ROTATED, *_BOW)
    rotated = (*map(number, (x, y, width, height)), f"{angle:.7f}")
    values = (*map(round, box.bounds), *rotated, round(bow.real), round(bow.imag))
    return dict(zip(tags, values, strict=True))


READER = Reader(("hrsc",), claim, read)
FORMAT = Writer(
    lambda split: "AllImages",
    write,
    patch,
    frozenset({"oriented", "difficult", "gsd"}),
    spelling=xml_tree.legal,
)
