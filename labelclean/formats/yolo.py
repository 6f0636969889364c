"""YOLO: a text file for each image, with a class number and coordinates from 0 to 1 on a line.

Four coordinates are an upright box, eight an oriented one, and more a polygon.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial

from labelclean.dataset import geometry
from labelclean.dataset.images import shape_of
from labelclean.dataset.table import NUMBER, Dataset
from labelclean.errors import InputError
from labelclean.formats import collecting, dota, objects, text_files, yolo_config
from labelclean.formats.objects import Annotation, Box, Edit, ExportedImage, Parsed, Patch, Writer
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.yolo_config import Config
from labelclean.settings import ReadOptions

_LINE = re.compile(rf"\s*\d+(?:\.0+)?(?:[ \t]+{NUMBER}){{4,}}\s*$", re.MULTILINE)
_IMAGE_FOLDER = re.compile(r"(.*[/\\])(?:jpeg)?images[/\\](.*)", re.IGNORECASE)
_NAMES = ("yolo", "yolo-obb")
_FILES_SAMPLED = 50
# Boxes overhang a little. Coordinates far beyond that are pixels.
_FARTHEST = 3


def claim_described(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Claim a dataset that has a yaml. Some tools also put one beside DOTA's label files."""
    if tree.is_file or not (file := yolo_config.find(tree)):
        return []
    labels = claim(tree, options)
    return [(file.name,), *labels] if labels or not dota.claim(tree, options) else []


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Return the text files that are named after images, if some of them read like YOLO's."""
    relpaths = [] if tree.is_file else tree.ending_in(".txt")
    named = [r for r in relpaths if r[-1][:-4] in tree.with_images.image_stems]
    sample = named[:: len(named) // _FILES_SAMPLED + 1]
    is_yolo = any(_LINE.match(tree.head(relpath)) for relpath in sample)
    return named if is_yolo or options.input_format in _NAMES else []


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    yaml = tree.source if tree.is_file else yolo_config.find(tree)
    yaml = yaml or yolo_config.find(tree.with_images)
    config = yolo_config.load(yaml) if yaml else yolo_config.from_folder(tree.with_images)
    source = tree.source
    table, widths = collecting.ObjectTable(source, "yolo", config.names), set[int]()
    table.notes += config.notes
    table.split_lists += config.split_lists
    used: dict[str, str] = {}
    for split, image in config.images:
        file = label_file(image)
        if not os.path.exists(file):  # by YOLO's convention, an image without objects
            table.unlabelled.append(image)
            table.add(image, split, "", 0, Parsed([]))
            continue
        if used.setdefault(file, image) != image:
            raise InputError(f"{file} labels both {used[file]} and {image}. Rename or remove one.")
        # Without its image a box has no size in pixels. It is only carried along.
        size = shape.upright if (shape := shape_of(image)) else (1, 1)
        reader = partial(parse, file=file, size=size, config=config, widths=widths)
        table.add_file(image, split, file, reader)
    if config.images and not used:
        tried = label_file(config.images[0][1])
        raise InputError(f"{source}: no image has a label file. The first that was tried: {tried}")
    strays = [] if config.is_listed else _strays(set(used))
    table.imageless += strays
    table.format = "yolo-obb" if widths == {8} else "yolo"
    return table.finish(
        "Write a class number, then four coordinates from 0 to 1, or eight for an oriented box.",
        companions=[*filter(None, [config.file]), *strays],
        class_order=config.names,
    )


def label_file(image: str) -> str:
    """Labels are under `labels` where images are under `images`, or else beside the images."""
    beside = f"{os.path.splitext(image)[0]}.txt"
    places = [beside]
    if found := _IMAGE_FOLDER.match(beside):
        places = [os.path.join(found[1], name, found[2]) for name in ("labels", "Labels")] + places
    return next(filter(os.path.exists, places), places[0])


def _strays(used: set[str]) -> list[str]:
    folders = sorted(filter(os.path.isdir, {os.path.dirname(file) for file in used}))
    files = (
        os.path.join(folder, name) for folder in folders for name in sorted(os.listdir(folder))
    )
    return [
        f
        for f in files
        if f.endswith(".txt") and f not in used and _LINE.match(text_files.head_of(f))
    ]


def parse(
    content: bytes, file: str, size: tuple[int, int], config: Config, widths: set[int]
) -> Parsed:
    """Read one label file, and note in `widths` how many coordinates its lines have."""
    annotations, faults = [], []
    for line_number, line in enumerate(text_files.lines_of(text_files.text_of(content, file)), 1):
        if fields := line.split():
            try:
                class_id, *values = objects.finite(fields[:5] if config.has_keypoints else fields)
                label = config.name_of(class_id)
                annotations.append(_annotation(str(line_number), label, values, size))
                widths.add(len(values))
            except ValueError as error:
                faults.append((line_number, str(error)))
    return Parsed(annotations, faults)


def _annotation(ref: str, label: str, values: list[float], size: tuple[int, int]) -> Annotation:
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"found {len(values) + 1} columns")
    if max(map(abs, values)) > _FARTHEST:
        raise ValueError(f"{max(values, key=abs):g} looks like pixels")
    pixels = [value * size[position % 2] for position, value in enumerate(values)]
    if len(pixels) == 4:
        x, y, width, height = pixels
        corners, invalid = objects.upright_box(
            x - width / 2, y - height / 2, x + width / 2, y + height / 2
        )
        return Annotation(ref, label, corners, invalid=invalid)
    return Annotation(
        ref, label, pixels if len(pixels) == 8 else geometry.enclosing_corners([pixels])[0].tolist()
    )


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    def rewrite(parts: list[str], edit: Edit) -> None:
        if edit.label is not None:
            order = original.class_order
            parts[0] = str(order.index(edit.label)) if order else edit.label
            if not parts[0].isdigit():
                raise InputError(
                    f"{original.source} numbers its classes, and {edit.label} is no number."
                )

    return text_files.patch_lines(content, changes.edits, rewrite)


def _write(
    oriented: bool, scenes: Iterator[ExportedImage], classes: Sequence[str]
) -> Iterator[tuple[str, str]]:
    ids, splits = {name: number for number, name in enumerate(classes)}, set()
    for scene in scenes:
        splits.add(split := scene.split or "train")
        lines = [
            f"{ids[box.label]} {_coordinates(box, scene.size, oriented)}\n" for box in scene.boxes
        ]
        yield f"labels/{split}/{scene.stem}.txt", "".join(lines)
    yield (
        "data.yaml",
        yolo_config.dump({split: f"images/{split}" for split in sorted(splits)}, classes),
    )


def _coordinates(box: Box, size: tuple[int, int], oriented: bool) -> str:
    """Loaders reject a whole image for one coordinate outside it, so all are brought inside."""
    pixels = box.corners if oriented else box.bounds
    values = [
        min(max(value / size[position % 2], 0.0), 1.0) for position, value in enumerate(pixels)
    ]
    if not oriented:
        left, top, right, bottom = values
        values = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return " ".join(f"{value:.7f}" for value in values)


def _image_folder(split: str) -> str:
    return f"images/{split or 'train'}"


DESCRIBED_READER = Reader(_NAMES, claim_described, read, suffixes=yolo_config.SUFFIXES)
READER = Reader(_NAMES, claim, read)
FORMAT = Writer(_image_folder, partial(_write, False), patch, frozenset())
ORIENTED_FORMAT = Writer(_image_folder, partial(_write, True), patch, frozenset({"oriented"}))
