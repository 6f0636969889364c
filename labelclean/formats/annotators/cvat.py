"""CVAT for images 1.1: one XML file, with an <image> for each image and its shapes inside."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from xml.sax.saxutils import quoteattr

from labelclean.dataset.shapes import ObjectShape
from labelclean.errors import InputError
from labelclean.formats import splits, xml_tree
from labelclean.formats.annotators import outlines
from labelclean.formats.annotators.entries import (
    RECORD,
    AnnotationFile,
    Entry,
    TaggedImage,
    find_images,
    read_entries,
    refuse_tasks,
)
from labelclean.formats.annotators.outlines import Rectangle
from labelclean.formats.coco import MAX_BYTES
from labelclean.formats.objects import (
    Annotation,
    Box,
    ExportedImage,
    finite,
    number,
    upright_box,
)
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_in, split_of_file
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.text_files import read_annotation_file
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.xml_tree import Element
from labelclean.settings import ReadOptions

FILE_NAME = "annotations.xml"
IGNORE_NAMES = ("ignore", "is_crowd", "iscrowd")  # of attributes

_ADVICE = "Each <image> needs a name, and each of its shapes a label and numbers."
_SIGNS = re.compile(r"<(?:meta|track)\b|<image\s[^>]*\bname\s*=|<version>1\.")
_NO_SUBSET = ("", "default")


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """A file that shows no root is broken, and is claimed so that it is reported."""
    heads = {r: tree.head(r).replace("\0", "") for r in tree.xml_files("annotations")}
    heads |= {r: "" for r in tree.ending_in(FILE_NAME) if "<" not in tree.head(r)}
    return [r for r, head in heads.items() if _SIGNS.search(head) or "<" not in head]


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    finder, files = ImageFinder(tree, options.images), []
    classes: dict[str, None] = {}
    parts: dict[str, str] = {}  # each subset's split
    for relpath in relpaths:
        file = tree.path(relpath)
        content = read_annotation_file(file, MAX_BYTES)
        root = load(content, file)
        meta = root.child("meta") or Element("meta", 0, 0)
        declared = (label for label in meta.named("label") if not label.value("parent"))
        classes |= dict.fromkeys(label.value("name") for label in declared)
        if RECORD in classes:
            raise refuse_tasks(file)
        own = next((part.value("subset") for part in meta.children if part.value("subset")), "")
        by_name = split_of_file(relpath) * (len(relpaths) > 1)
        entries = []
        for entry, image in entries_in(root):
            subset = image.attributes.get("subset", own)
            entry.split = split_in([subset]) or by_name
            if entry.split or subset.lower() not in _NO_SUBSET:
                parts[subset or entry.split] = entry.split
            entry.image = _name_of(image, subset or os.path.splitext(relpath[-1])[0], file)
            entries.append(entry)
        find_images(entries, file, finder)
        files.append(AnnotationFile(file, zlib.crc32(content), entries))
    if classes:  # a file that was edited by hand may use more
        for entry in (entry for file in files for entry in file.entries):
            used = (*entry.tags.get("", ()), *(annotation.label for annotation in entry.objects))
            classes |= dict.fromkeys(filter(None, used))
    notes = splits.unnamed_parts(parts, tree.source)
    dataset, more = read_entries(tree, options, "cvat", files, _ADVICE, class_order=classes)
    return dataset, notes + more


def _name_of(image: Element, subset: str, file: str) -> str:
    """A task's export has its images in images/, and a project's in a folder for each subset."""
    name = image.attributes.get("name", "")
    likely = (f"images/{subset}/{name}", f"images/{name}")
    folder = os.path.dirname(file)
    return next((path for path in likely if os.path.isfile(os.path.join(folder, path))), name)


def load(content: bytes, file: str) -> Element:
    root = xml_tree.parse(content, file)
    if track := root.child("track"):
        raise InputError(
            f"{file}:{track.line}: holds the tracks of a video, which labelclean does not read. "
            "In CVAT, export the task as 'CVAT for images 1.1', with its images."
        )
    return root


def images_in(root: Element) -> dict[str, Element]:
    return xml_tree.by_line(root.named("image"))


def shapes_in(root: Element) -> dict[str, Element]:
    return xml_tree.by_line(shape for image in root.named("image") for shape in image.children)


def entries_in(root: Element) -> list[tuple[Entry, Element]]:
    """Return each image's entry, which does not know its file yet, and its element."""
    refs, described = iter(shapes_in(root)), []
    for image_ref, image in images_in(root).items():
        entry = Entry(image_ref, size=size_of(image))
        if not image.attributes.get("name"):
            entry.faults.append((image.line, "the <image> has no name"))
        for element, ref in zip(image.children, refs, strict=False):
            try:
                if element.tag == "tag":
                    entry.tags.setdefault("", []).append(_attribute(element, "label"))
                elif annotation := _object(ref, element):
                    entry.objects.append(_with_flags(annotation, element))
                else:
                    entry.passed_over.append(element.tag)
            except ValueError as error:
                entry.faults.append((element.line, str(error)))
        described.append((entry, image))
    return described


def size_of(image: Element) -> tuple[float, float] | None:
    try:
        width, height = _numbers(image, "width", "height")
    except ValueError:
        return None
    return width, height


def values_in(shape: Element) -> dict[str, str]:
    """Return what the annotator set in a shape's <attribute> elements."""
    return {each.attributes.get("name", ""): each.text for each in shape.named("attribute")}


def _attribute(element: Element, name: str) -> str:
    if name not in element.attributes:
        raise ValueError(f"the <{element.tag}> has no {name}")
    return element.attributes[name]


def _numbers(element: Element, *names: str) -> list[float]:
    return finite([_attribute(element, name) for name in names])


def _object(ref: str, element: Element) -> Annotation | None:
    if element.tag not in ("box", "polygon", "ellipse", "mask"):
        return None
    label = _attribute(element, "label")
    if element.tag == "polygon":
        points = re.split("[;,]", _attribute(element, "points").strip("; "))
        return outlines.of_polygon(ref, label, finite(points))
    if element.tag == "mask":
        left, top, width, height = _numbers(element, "left", "top", "width", "height")
        corners, _ = upright_box(left, top, left + width, top + height)
        return Annotation(ref, label, corners, shape=ObjectShape(mask={}))
    (degrees,) = finite([element.attributes.get("rotation", 0)])
    if element.tag == "ellipse":
        x, y, rx, ry = _numbers(element, "cx", "cy", "rx", "ry")
        return outlines.of_ellipse(ref, label, Rectangle(x, y, 2 * rx, 2 * ry, degrees))
    left, top, right, bottom = _numbers(element, "xtl", "ytl", "xbr", "ybr")
    x, y = (left + right) / 2, (top + bottom) / 2
    return outlines.of_rectangle(ref, label, Rectangle(x, y, right - left, bottom - top, degrees))


def _with_flags(annotation: Annotation, element: Element) -> Annotation:
    if not element.children:
        return annotation
    on = {name for name, text in values_in(element).items() if text.lower() in ("true", "1")}
    is_ignored = not on.isdisjoint(IGNORE_NAMES)
    return annotation._replace(difficult="1" * ("difficult" in on), ignore="1" * is_ignored)


def geometry_of(drawing: Rectangle | Sequence[float]) -> tuple[str, dict[str, str]]:
    """Return the tag of a shape, and the attributes that place it."""
    if not isinstance(drawing, Rectangle):
        points = (f"{number(x)},{number(y)}" for x, y in outlines.pairs(drawing))
        return "polygon", {"points": ";".join(points)}
    sides = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(number, drawing.unturned), strict=True))
    return "box", sides | ({"rotation": str(drawing.degrees)} if drawing.degrees else {})


def element_text(tag: str, attributes: Mapping[str, object], inner: str = "") -> str:
    pairs = "".join(f" {name}={quoted(str(value))}" for name, value in attributes.items())
    return f"<{tag}{pairs}>{inner}</{tag}>"


def quoted(text: str) -> str:
    return quoteattr(xml_tree.legal(text), {'"': "&quot;"})


def value_text(name: str, value: str) -> str:
    return element_text("attribute", {"name": name}, quoted(value)[1:-1])


def tag_text(label: str, values: Mapping[str, str] = {}) -> str:
    inner = "".join(value_text(*pair) for pair in values.items())
    return element_text("tag", {"label": label, "source": "file"}, inner)


def box_text(box: Box, values: Mapping[str, str] = {}) -> str:
    tag, place = geometry_of(outlines.drawing_of(box))
    flags = {"difficult": box.difficult, "ignore": box.ignore}
    values = {name: "true" for name, is_on in flags.items() if is_on} | dict(values)
    attributes = {"label": box.label, "source": "file", "occluded": 0, **place, "z_order": 0}
    return element_text(tag, attributes, "".join(value_text(*pair) for pair in values.items()))


def attribute_spec(name: str, input_type: str, *values: str) -> dict[str, Any]:
    """Declare an attribute, as CVAT's editor of labels takes it. The first value is the default."""
    spec = {"name": name, "mutable": False, "input_type": input_type}
    return spec | {"default_value": values[0], "values": list(values)}


def document(
    images: Iterable[tuple[ExportedImage | TaggedImage, list[str]]],
    labels: Sequence[Mapping[str, Any]],
) -> str:
    """Return the file for images with the texts of their shapes, and labels with attributes."""
    lines: list[str] = []
    subsets: dict[str, None] = {}
    for image, shapes in images:
        attributes = {"id": len(lines), "name": os.path.basename(image.image)}
        subsets[image.split] = None
        if image.split:
            attributes |= {"subset": image.split, "task_id": list(subsets).index(image.split)}
        attributes |= {"width": image.size[0], "height": image.size[1]}
        inner = "".join(f"\n    {shape}" for shape in shapes)
        lines.append("  " + element_text("image", attributes, inner + "\n  ") + "\n")
    declared = [
        {
            "name": label["name"],
            "type": label["type"],
            "attributes": {
                "attribute": [a | {"values": "\n".join(a["values"])} for a in label["attributes"]]
            },
        }
        for label in labels
    ]
    about = {"name": "labelclean", "labels": {"label": declared}}
    if any(subsets):
        tasks = [{"id": n, "name": name, "subset": name} for n, name in enumerate(subsets)]
        meta: dict[str, Any] = {
            "project": about | {"tasks": {"task": tasks}, "subsets": "\n".join(subsets)}
        }
    else:
        meta = {"task": about | {"size": str(len(lines)), "mode": "annotation"}}
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n'
    return f"{head}{xml_tree.write('meta', meta, 1)}{''.join(lines)}</annotations>\n"


def write(scenes: Iterator[ExportedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    images, is_used = [], dict.fromkeys(("difficult", "ignore"), False)
    for scene in scenes:
        images.append((scene._replace(boxes=[]), list(map(box_text, scene.boxes))))
        for flag in is_used:
            is_used[flag] |= any(getattr(box, flag) for box in scene.boxes)
    specs = [attribute_spec(flag, "checkbox", "false") for flag in is_used if is_used[flag]]
    labels = [{"name": name, "type": "any", "attributes": specs} for name in classes]
    yield FILE_NAME, document(images, labels)


def write_tagged(images: list[TaggedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    labels = [{"name": name, "type": "tag", "attributes": []} for name in classes]
    tagged = ((image, [tag_text(image.label)] * bool(image.label)) for image in images)
    yield FILE_NAME, document(tagged, labels)


def image_folder(split: str) -> str:
    return f"images/{split}" if split else "images"


READER = Reader(("cvat",), claim, read, suffixes=(".xml",))
