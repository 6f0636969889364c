"""Label Studio's JSON and JSON-MIN: a list of tasks, each with an image and its annotations.

Coordinates are percentages of the image, and a rectangle turns about its top left corner.
"""

import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from labelclean.dataset.images import is_image_file, shape_of
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import json_pointers, splits
from labelclean.formats.annotators import outlines
from labelclean.formats.annotators.cvat import quoted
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
from labelclean.formats.json_pointers import step, text_in
from labelclean.formats.objects import Annotation, Box, ExportedImage, finite
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_in, split_of_file
from labelclean.formats.tables.finding import ImageFinder, local_name
from labelclean.formats.text_files import read_annotation_file
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.xml_tree import legal
from labelclean.settings import ReadOptions
from labelclean.wording import counted, listing

FILE_NAME, CONFIG_NAME = "tasks.json", "label_config.xml"
ONLY_TASK = "/data"  # the ref of a file that is one task, and no list
# The names of the controls in the label config that labelclean writes.
CONTROLS = {"rectanglelabels": "label", "polygonlabels": "polygon", "choices": "choice"}

Size = tuple[float, float]

_ADVICE = "Export the project as JSON. Predictions and cancelled annotations are not read."
_RESULTS = re.compile(r'"result"\s*:\s*\[')
_SIGNS = re.compile(r'"(?:annotation_id|lead_time|(?:rectangle|polygon)labels)"')
_TASK_KEYS = re.compile(r'"(?:annotations|completions|predictions)"\s*:\s*\[')
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
_SPLIT_KEYS = ("split", "subset")
_IMAGE_KEYS = ("image", "img", "image_url", "url", "ocr", "$undefined$")
_HEAD_BYTES = 1 << 14


class Result(NamedTuple):
    """One answer in an annotation: a shape, a shape's labels, a choice or something else."""

    pointer: str
    value_pointer: str
    control: str
    value: dict[str, Any]
    whole: dict[str, Any]  # with its id and the image's size; in JSON-MIN, the value itself

    @property
    def kind(self) -> str:
        """The kind of shape, told by the keys, since JSON-MIN has no types."""
        value = self.value
        if "x" in value and "y" in value:
            return (
                "ellipse" if "radiusX" in value else "rectangle" if "height" in value else "point"
            )
        return "polygon" if "points" in value else "brush" if "rle" in value else ""

    @property
    def labels_key(self) -> str:
        return next((key for key in self.value if key.endswith("labels")), "")


@dataclass
class Task:
    """An image, with the one of its annotations that counts."""

    pointers: list[str]  # JSON-MIN repeats a task for each annotation; the one that counts is last
    data: dict[str, Any]
    is_full: bool
    annotation: dict[str, Any] | None = None
    results_pointer: str = ""
    results: list[Result] = field(default_factory=list)
    annotations: int = 0

    @property
    def ref(self) -> str:
        return self.pointers[-1] or ONLY_TASK

    @cached_property
    def image(self) -> str:
        """The image's address, or "" if there is none."""
        texts = {key: value for key, value in self.data.items() if isinstance(value, str)}
        named = [texts[key] for key in _IMAGE_KEYS if key in texts]
        likely = (text for text in (*named, *texts.values()) if is_image_file(local_name(text)))
        return next(likely, "".join(named[:1]))

    def regions(self) -> list[list[Result]]:
        """Group the results of each shape. The first of a group has its labels, if any has."""
        groups: dict[object, list[Result]] = {}
        shapes = (result for result in self.results if result.kind)
        for result in sorted(shapes, key=lambda result: not result.labels_key):
            place = [result.value.get(key) for key in ("x", "y", "width", "height", "points")]
            name = str(result.whole.get("id") if self.is_full else None), str(place)
            is_repeat = name in groups and groups[name][0].control == result.control
            groups.setdefault(result.pointer if is_repeat else name, []).append(result)
        return list(groups.values())

    def size_for(self, image: str) -> Size:
        """Percentages still hold for an image that was resized, so its own size comes first."""
        sizes = (
            (r.whole.get("original_width"), r.whole.get("original_height")) for r in self.results
        )
        numbers = (size for size in sizes if all(isinstance(side, int | float) for side in size))
        declared: Any = next(numbers, None)
        shape = shape_of(image)
        if shape is None:
            return declared if declared and all(0 < side < 1e9 for side in declared) else (100, 100)
        return shape.stored if declared == shape.stored else shape.upright


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    found = [r for r in tree.ending_in(".json") if _is_export(tree.head(r, _HEAD_BYTES))]
    return found + tree.xml_files("View") if found else []


def _is_export(head: str) -> bool:
    has_tasks = bool(_TASK_KEYS.search(head))
    if has_tasks and _RESULTS.search(head):
        return True
    return head.lstrip().startswith("[") and (
        (has_tasks and '"data"' in head) or bool(_SIGNS.search(head))
    )


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    finder, files, several = ImageFinder(tree, options.images), [], []
    parts: dict[str, str] = {}
    configs = [tree.path(r) for r in relpaths if r[-1].lower().endswith(".xml")]
    relpaths = [r for r in relpaths if tree.path(r) not in configs]
    for relpath in relpaths:
        file = tree.path(relpath)
        content = read_annotation_file(file, MAX_BYTES)
        tasks = tasks_in(json_pointers.load(content, file), file)
        if any(RECORD in task.data for task in tasks):
            raise refuse_tasks(file)
        refuse_faults(
            [f"{file}:{t.ref}: the task names no image." for t in tasks if not t.image], _ADVICE
        )
        by_name, named = split_of_file(relpath) * (len(relpaths) > 1), []
        for task in tasks:
            part = next((str(task.data[key]) for key in _SPLIT_KEYS if task.data.get(key)), "")
            split = split_in([part]) or by_name
            parts |= {part or split: split} if part or split else {}
            named.append(Entry(task.ref, local_name(task.image), split))
        find_images(named, file, finder)
        entries = []
        for task, found in zip(tasks, named, strict=True):
            has_shapes = any(result.kind for result in task.results)
            entries.append(entry_of(task, task.size_for(found.image) if has_shapes else None))
            entries[-1].image, entries[-1].split = found.image, found.split
            several += [os.path.basename(found.image)] * (task.annotations > 1)
        is_one_task = any(task.ref == ONLY_TASK for task in tasks[:1])
        files.append(AnnotationFile(file, zlib.crc32(content), entries, is_one_task))
    dataset, notes = read_entries(tree, options, "label-studio", files, _ADVICE, companions=configs)
    if several:
        note = (
            f"The other annotations of {counted(len(several), 'task')} with several, kept but not "
            f"judged: {listing(several, 3)}. The ground truth counts, or else the latest."
        )
        dataset = replace(dataset, unchecked=(*dataset.unchecked, note))
    return dataset, splits.unnamed_parts(parts, tree.source) + notes


def tasks_in(document: Any, file: object) -> list[Task]:
    listed = {"": document} if isinstance(document, dict) else document
    if isinstance(listed, list):
        listed = {f"/{position}": record for position, record in enumerate(listed)}
    if not isinstance(listed, dict) or not all(isinstance(r, dict) for r in listed.values()):
        raise InputError(f"{file}: not a list of Label Studio's tasks. {_ADVICE}")
    tasks: dict[object, Task] = {}
    for pointer, record in listed.items():
        if isinstance(record.get("data"), dict):
            tasks[pointer] = _full_task(pointer, record)
            continue
        task = _minimal_task(pointer, record)
        if earlier := tasks.get(name := (str(record.get("id", pointer)), task.image)):
            older, task = sorted((earlier, task), key=lambda each: _rank(each.annotation or {}))
            task.pointers[:0] = older.pointers
            task.annotations += older.annotations
        tasks[name] = task
    return list(tasks.values())


def _rank(annotation: dict[str, Any]) -> tuple[bool, str]:
    when = annotation.get("updated_at") or annotation.get("created_at") or ""
    return annotation.get("ground_truth") is True, str(when)


def _objects_in(items: object) -> Iterator[tuple[int, dict[str, Any]]]:
    listed = enumerate(items if isinstance(items, list) else ())
    return ((position, item) for position, item in listed if isinstance(item, dict))


def annotations_key(record: dict[str, Any]) -> str:
    return "completions" if "completions" in record else "annotations"  # as it was before 1.0


def _full_task(pointer: str, record: dict[str, Any]) -> Task:
    key = annotations_key(record)
    done = [
        (position, annotation)
        for position, annotation in _objects_in(record.get(key))
        if not (annotation.get("was_cancelled") or annotation.get("skipped"))
        and isinstance(annotation.get("result"), list)
    ]
    if not done:
        return Task([pointer], record["data"], True)
    position, annotation = max(reversed(done), key=lambda each: _rank(each[1]))
    array = f"{pointer}/{key}/{position}/result"
    results = [
        Result(f"{array}/{n}", f"{array}/{n}/value", str(whole.get("from_name")), value, whole)
        for n, whole in _objects_in(annotation["result"])
        if isinstance(value := whole.get("value"), dict)
    ]
    return Task([pointer], record["data"], True, annotation, array, results, len(done))


def _minimal_task(pointer: str, record: dict[str, Any]) -> Task:
    """The task's own data comes before its id, and the answers after it."""
    keys, task = list(record), Task([pointer], record, False, results_pointer=pointer)
    image = task.image
    is_ordered = "id" in record and image in [record[key] for key in keys[: keys.index("id")]]
    for key in keys[keys.index("id") if is_ordered else 0 :]:
        value, at = record[key], pointer + step(key)
        if key in _BOOKKEEPING or key in _SPLIT_KEYS or value == image:
            continue
        if isinstance(value, dict):
            task.results.append(Result(at, at, key, value, value))
        elif isinstance(value, str):  # a single choice is bare, and has no pointer to a value
            task.results.append(Result(at, "", key, {"choices": [value]}, {}))
        task.results += [Result(f"{at}/{n}", f"{at}/{n}", key, v, v) for n, v in _objects_in(value)]
    if task.results or record.get("annotation_id") not in (None, ""):
        task.annotation, task.annotations = record, 1
    return task


def entry_of(task: Task, size: Size | None) -> Entry:
    entry = Entry(task.ref, size=size, is_annotated=task.annotation is not None)
    for result in task.results:
        if result.kind:
            continue
        try:
            if (labels := choices_in(result)) is None:
                entry.passed_over.append(str(result.whole.get("type", result.control)))
            elif labels:
                entry.tags.setdefault(result.control, []).extend(labels)
        except ValueError as error:
            entry.faults.append((result.pointer, str(error)))
    for result, *_ in task.regions():
        labels = result.value.get(result.labels_key) or [""]
        try:
            if not isinstance(labels, list):
                raise ValueError(f"its {result.labels_key} are not a list")
            if result.kind in ("point", "brush") or len(labels) > 1:
                entry.passed_over.append(result.kind + " with several labels" * (len(labels) > 1))
            elif size:
                entry.objects.append(_object(result, text_in(labels[0]), size))
        except ValueError as error:
            entry.faults.append((result.pointer, str(error)))
    return entry


def choices_in(result: Result) -> list[str] | None:
    choices = result.value.get("choices")
    return list(map(text_in, choices)) if isinstance(choices, list) else None


def _object(result: Result, label: str, size: Size) -> Annotation:
    value, scales = result.value, (size[0] / 100, size[1] / 100)
    if result.kind == "polygon":
        points = [v * scales[n % 2] for n, v in enumerate(outlines.flat(value["points"]))]
        return outlines.of_polygon(result.pointer, label, points)
    sides = ("radiusX", "radiusY") if result.kind == "ellipse" else ("width", "height")
    *percents, degrees = finite([*map(value.get, ("x", "y", *sides)), value.get("rotation") or 0])
    x, y, width, height = (v * scales[n % 2] for n, v in enumerate(percents))
    if result.kind == "ellipse":
        around = Rectangle(x, y, 2 * width, 2 * height, degrees)
        return outlines.of_ellipse(result.pointer, label, around)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
    return outlines.of_rectangle(result.pointer, label, Rectangle(x, y, width, height, degrees))


def geometry_of(box: Box, kind: str, size: Size) -> dict[str, Any]:
    """Return the keys that place a box as a rectangle, an ellipse or a polygon."""

    def percents(values: Sequence[float]) -> list[float]:
        return [round(100 * value / size[n % 2], 9) for n, value in enumerate(values)]

    if kind == "polygon":
        drawing = outlines.drawing_of(box)
        points = box.corners if isinstance(drawing, Rectangle) else drawing
        return {"points": outlines.pairs(percents(points))}
    around = outlines.rectangle_around(box)
    keys, values = ("x", "y", "width", "height"), (*around.corners[:2], *around[2:4])
    if kind == "ellipse":
        keys, values = ("x", "y", "radiusX", "radiusY"), (*around[:2], around[2] / 2, around[3] / 2)
    return dict(zip(keys, percents(values), strict=True)) | {"rotation": around.degrees}


def result_of(type: str, value: dict[str, Any], control: str = "") -> dict[str, Any]:
    return {
        "from_name": control or CONTROLS[type],
        "to_name": "image",
        "type": type,
        "value": value,
    }


def region_of(box: Box, size: Size, id: str) -> dict[str, Any]:
    """Label Studio's validation rejects any figure over 100%, so a shape is cut at the edges."""
    drawing = outlines.drawing_of(box)
    points = np.reshape(drawing.corners if isinstance(drawing, Rectangle) else drawing, (-1, 2))
    if points.min() < -1e-6 or (points - size).max() > 1e-6:
        box = box.mapped(lambda own: own.clip(0, size))
        drawing = outlines.drawing_of(box)
    fits = isinstance(drawing, Rectangle) and drawing.width <= size[0] and drawing.height <= size[1]
    kind = "rectangle" if fits else "polygon"
    value = geometry_of(box, kind, size) | {f"{kind}labels": [legal(box.label)]}  # as in the config
    declared = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    return {"id": id, **declared, **result_of(f"{kind}labels", value)}


def data_of(image: ExportedImage | TaggedImage) -> dict[str, str]:
    """The address is the one that Label Studio serves local files at, from the export's folder."""
    data = {"image": f"/data/local-files/?d={quote(image.image)}"}
    return data | ({"split": image.split} if image.split else {})


def control_text(type: str, classes: Iterable[str], name: str = "") -> str:
    tag = {"choices": "Choices"}.get(type, type.removesuffix("labels").title() + "Labels")
    item = "Choice" if type == "choices" else "Label"
    items = "".join(f"    <{item} value={quoted(label)}/>\n" for label in classes)
    return f'  <{tag} name="{name or CONTROLS[type]}" toName="image">\n{items}  </{tag}>\n'


def files_of(tasks: Iterable[dict[str, Any]], controls: str) -> Iterator[tuple[str, str]]:
    lines = (json.dumps({"id": n, **task}, ensure_ascii=False) for n, task in enumerate(tasks, 1))
    yield FILE_NAME, "[\n" + ",\n".join(lines) + "\n]\n"
    image = '  <Image name="image" value="$image" zoom="true" zoomControl="true"/>\n'
    yield CONFIG_NAME, f"<View>\n{image}{controls}</View>\n"


def shape_controls(classes: Sequence[str], tasks: Iterable[list[dict[str, Any]]]) -> str:
    """Polygons get a control only if some task's results have one."""
    used = {"rectanglelabels"} | {result["type"] for results in tasks for result in results}
    return "".join(
        control_text(t, classes) for t in ("rectanglelabels", "polygonlabels") if t in used
    )


def write(scenes: Iterator[ExportedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    annotated = [
        (data_of(scene), [region_of(box, scene.size, f"r{n}") for n, box in enumerate(scene.boxes)])
        for scene in scenes
    ]
    tasks = ({"data": data, "annotations": [{"result": results}]} for data, results in annotated)
    return files_of(tasks, shape_controls(classes, (results for _, results in annotated)))


def write_tagged(images: list[TaggedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    def task(image: TaggedImage) -> dict[str, Any]:
        annotation = {"result": [result_of("choices", {"choices": [legal(image.label)]})]}
        return {"data": data_of(image), "annotations": [annotation] * bool(image.label)}

    return files_of(map(task, images), control_text("choices", classes))


def image_folder(split: str) -> str:
    return "images"


READER = Reader(("label-studio",), claim, read)
