"""YOLO: a text file for each image, with a class number and coordinates from 0 to 1 on a line.

Four coordinates are an upright box, eight an oriented one, and more a polygon.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from labelclean.dataset import geometry
from labelclean.dataset.images import shape_of
from labelclean.dataset.shapes import ObjectShape
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats import collecting, objects, text_files, yolo_config, yolo_files, yolo_names
from labelclean.formats.objects import (
    Annotation,
    Box,
    Edit,
    ExportedImage,
    NewBox,
    Parsed,
    Patch,
    Writer,
)
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.yolo_columns import keypoint_columns
from labelclean.formats.yolo_config import Config
from labelclean.formats.yolo_names import ClassList, is_list_name
from labelclean.settings import ReadOptions

# Boxes overhang a little. Coordinates far beyond that are pixels.
_FARTHEST = 3


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    config, files, lists, imageless, notes, unchecked = yolo_files.find_labelling(
        tree, relpaths, options
    )
    columns = config.keypoint_columns or keypoint_columns(list(files.values()))
    table, widths = collecting.ObjectTable(tree.source, "yolo"), set[int]()
    for image, split in config.splits.items():
        if not (file := files.get(image)):  # by YOLO's convention, an image without objects
            table.unlabelled.append(image)
            table.add(image, split, "", 0, Parsed([]))
            continue
        # Without its image a box has no size in pixels. It is only carried along.
        size = shape.upright if (shape := shape_of(image)) else (1, 1)
        classes = lists[os.path.dirname(file)]
        reader = partial(
            parse, file=file, size=size, classes=classes, keypoint_columns=columns, widths=widths
        )
        table.add_file(image, split, file, reader, classes.names)

    table.split_lists += config.split_lists
    table.imageless += imageless
    table.notes += [*notes, *_column_notes(config, columns, widths)]
    table.unchecked += unchecked
    table.format = "yolo-obb" if widths and widths <= {8, 9} else "yolo"
    order = yolo_names.merged(lists.values())
    list_files = (each.file for each in lists.values() if each.file)
    dataset, notes = table.finish(
        "Write a class number, then four coordinates from 0 to 1, or eight for an oriented box.",
        companions=dict.fromkeys([*config.files, *list_files, *imageless]),
        class_order=order,
    )
    own_lists = {folder: each for folder, each in lists.items() if each.names != order}
    return replace(dataset, class_lists=own_lists, image_lists=config.lists), notes


def _column_notes(config: Config, columns: int, widths: set[int]) -> Iterator[str]:
    if columns and not config.keypoint_columns:
        yield (
            f"Read the numbers after each box as key points of {columns} numbers each. "
            "Loaders need `kpt_shape` in the yaml for that."
        )
    if any(width % 2 for width in widths):
        yield "Passed over the last column of some label files, as a confidence or a track id."


def parse(
    content: bytes,
    file: str,
    size: tuple[int, int],
    classes: ClassList,
    keypoint_columns: int,
    widths: set[int],
) -> Parsed:
    """Read one label file, and note in `widths` how many numbers its boxes or polygons have."""
    annotations, faults = [], []
    for line_number, line in enumerate(text_files.lines_of(text_files.text_of(content, file)), 1):
        if fields := line.split():
            try:
                class_id, *values = objects.finite(fields)
                values, points = (values[:4], values[4:]) if keypoint_columns else (values, [])
                label = classes.name_of(class_id)
                annotation = annotation_of(str(line_number), label, _coordinates_in(values), size)
                if points:
                    shape = ObjectShape(keypoints=_keypoints(points, keypoint_columns, size))
                    annotation = annotation._replace(shape=shape)
                annotations.append(annotation)
                widths.add(len(values))
            except ValueError as error:
                faults.append((line_number, str(error)))
    return Parsed(annotations, faults)


def _coordinates_in(values: list[float]) -> list[float]:
    """Predictions end in a confidence, and tracked objects in a whole number."""
    if len(values) < 4 or (len(values) % 2 and not (0 <= values[-1] <= 1 or values[-1] % 1 == 0)):
        raise ValueError(f"found {len(values) + 1} columns")
    return values[:-1] if len(values) % 2 else values


def _keypoints(values: list[float], columns: int, size: tuple[int, int]) -> list[float]:
    """Return x, y and visibility for each. A prediction has a confidence in its place."""
    keypoints: list[float] = []
    for start in range(0, len(values) - columns + 1, columns):
        x, y, *seen = values[start : start + columns]
        visibility = seen[0] if seen and seen[0] in (0, 1, 2) else 2 * bool(x or y)
        keypoints += (x * size[0], y * size[1], visibility)
    return keypoints


def annotation_of(ref: str, label: str, values: list[float], size: tuple[int, int]) -> Annotation:
    if max(map(abs, values)) > _FARTHEST:
        raise ValueError(f"{max(values, key=abs):g} looks like pixels")
    pixels = [value * size[position % 2] for position, value in enumerate(values)]
    if len(pixels) == 4:
        x, y, width, height = pixels
        corners, invalid = objects.upright_box(
            x - width / 2, y - height / 2, x + width / 2, y + height / 2
        )
        return Annotation(ref, label, corners, invalid=invalid)
    if len(pixels) == 8:
        return Annotation(ref, label, pixels)
    corners = geometry.enclosing_corners([pixels])[0].tolist()
    return Annotation(ref, label, corners, shape=ObjectShape.of_polygons([pixels]))


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    if is_list_name(os.path.basename(changes.file)) and changes.file in original.companions:
        return yolo_names.completed(content, changes.file, original)

    def number_of(label: str) -> str:
        if order := yolo_names.numbering(original, changes.file):
            return str(order.index(label))
        if not label.isdigit():
            raise InputError(f"{original.source} numbers its classes, and {label} is no number.")
        return label

    def coordinates(new: NewBox, numbers: int) -> tuple[list[str], int]:
        """Return the box as a line of so many numbers has it, and how many of them it replaces."""
        if (shape := shape_of(new.image)) is None:
            raise InputError(f"{new.image} cannot be read, and a new box needs its size. Mend it.")
        if numbers <= 5 or "keypoints" in changes.kinds:
            return _upright(new.box, shape.upright), 4
        return _normalised(new.box.corners, shape.upright), numbers - numbers % 2

    def rewrite(parts: list[str], edit: Edit) -> None:
        if edit.moved:
            values, replaced = coordinates(edit.moved, len(parts) // 2)
            parts[2 : 2 * replaced + 1] = [parts[1].join(values)]
        if edit.label is not None:
            parts[0] = number_of(edit.label)

    numbers = len(text_files.last_fields(content, changes.example, at_least=5)) - 1
    lines = []
    for new in changes.added:
        values, replaced = coordinates(new, numbers)
        # Its key points are absent, and any confidence is full.
        rest = ["0" if "keypoints" in changes.kinds else "1"] * (numbers - replaced)
        lines.append(" ".join([number_of(new.box.label), *values, *rest]))
    return text_files.patch_lines(content, changes.edits, rewrite, lines)


def _write(
    numbers: Callable[[Box, tuple[int, int]], list[str]],
    scenes: Iterator[ExportedImage],
    classes: Sequence[str],
    **settings: object,
) -> Iterator[tuple[str, str]]:
    ids, splits = {name: number for number, name in enumerate(classes)}, set()
    for scene in scenes:
        splits.add(split := scene.split or "train")
        lines = [f"{ids[box.label]} {' '.join(numbers(box, scene.size))}\n" for box in scene.boxes]
        yield f"labels/{split}/{scene.stem}.txt", "".join(lines)
    places = {split: f"images/{split}" for split in sorted(splits)}
    yield "data.yaml", yolo_config.dump(places, classes, **settings)


def _write_poses(
    scenes: Iterator[ExportedImage], classes: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Every line needs as many key points as the object that has the most."""
    listed = list(scenes)
    shapes = {box.label: box.shape for s in listed for box in s.boxes if box.shape.keypoints}
    count = max((len(box.shape.keypoints) for s in listed for box in s.boxes), default=0) // 3
    names = {
        classes.index(label): [*shape.keypoint_names]
        for label, shape in shapes.items()
        if shape.keypoint_names
    }

    def numbers(box: Box, size: tuple[int, int]) -> list[str]:
        values, points = _upright(box, size), box.shape.keypoints
        for x, y, seen in zip(points[::3], points[1::3], points[2::3], strict=True):
            is_inside = seen > 0 and 0 <= x <= size[0] and 0 <= y <= size[1]
            values += [*_normalised((x, y), size), f"{seen:g}"] if is_inside else ["0"] * 3
        return values + ["0"] * (4 + 3 * count - len(values))

    settings = {"kpt_shape": [count, 3], **({"kpt_names": names} if names else {})}
    return _write(numbers, iter(listed), classes, **settings)


def _inside(pixels: Sequence[float], size: tuple[int, int]) -> list[float]:
    """Loaders reject a whole image for one coordinate outside it, so all are brought inside."""
    return [min(max(value / size[at % 2], 0.0), 1.0) for at, value in enumerate(pixels)]


def _normalised(pixels: Sequence[float], size: tuple[int, int]) -> list[str]:
    return [f"{value:.7f}" for value in _inside(pixels, size)]


def _upright(box: Box, size: tuple[int, int]) -> list[str]:
    left, top, right, bottom = _inside(box.bounds, size)
    return _normalised(((left + right) / 2, (top + bottom) / 2, right - left, bottom - top), (1, 1))


def _oriented(box: Box, size: tuple[int, int]) -> list[str]:
    return _normalised(box.corners, size)


def _polygon(box: Box, size: tuple[int, int]) -> list[str]:
    """A line holds one polygon, so any other part is reached by a bridge of no width."""
    first, *others = box.shape.polygons or [box.corners]
    points = [*first, *first[:2]] if others else [*first]
    for part in others:
        points += [*part, *part[:2], *first[:2]]
    return _normalised(points, size)


def _image_folder(split: str) -> str:
    return f"images/{split or 'train'}"


DESCRIBED_READER = Reader(
    yolo_files.NAMES, yolo_files.claim_described, read, suffixes=yolo_config.SUFFIXES
)
READER = Reader(yolo_files.NAMES, yolo_files.claim, read)
YAML_READER = Reader(yolo_files.NAMES, yolo_files.claim_yaml, read, yields_to_folders=True)
FORMAT = Writer(_image_folder, partial(_write, _upright), patch, frozenset())
ORIENTED_FORMAT = Writer(_image_folder, partial(_write, _oriented), patch, frozenset({"oriented"}))
# These two are read back as `yolo`.
SEGMENT_FORMAT = Writer(
    _image_folder, partial(_write, _polygon), patch, frozenset({"oriented", "polygon"})
)
POSE_FORMAT = Writer(_image_folder, _write_poses, patch, frozenset({"keypoints"}))
