"""COCO: one JSON file for many images. A polygon becomes its rectangle of least area."""

import json
import math
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, count, pairwise
from pathlib import Path
from typing import Any

from labelclean.dataset import geometry, run_lengths
from labelclean.dataset.masks import Area
from labelclean.dataset.paths import locate
from labelclean.dataset.regions import BACKGROUND, with_mask_faults
from labelclean.dataset.shapes import ObjectShape, area_of, bounds_of
from labelclean.dataset.table import COCO_MASKS, UNSET, Dataset, MissingSplit
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import coco_files, collecting, json_pointers, objects, text_files
from labelclean.formats.json_pointers import JsonPatch
from labelclean.formats.masks import coco_masks
from labelclean.formats.objects import Annotation, Box, ExportedImage, NewBox, Parsed, Patch, Writer
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions

MAX_BYTES = 2 << 30

_ADVICE = "Each annotation needs a known image_id and category_id, and a bbox or a polygon."
# Marks four corners that are the box itself. Decisions and baselines know a box by its corners.
_IS_QUADRILATERAL = "quadrilateral"


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    table, files = collecting.ObjectTable(tree.source, "coco"), list(map(tree.path, relpaths))
    file_splits, table.notes = coco_files.splits_of(tree, relpaths)
    classes: dict[str, None] = {}
    owner: dict[tuple[str, str], str] = {}  # in two splits, an image is read twice, as a leak
    faults: dict[tuple[str, str], str] = {}
    for file, split in zip(files, file_splits, strict=True):
        content = text_files.read_annotation_file(file, MAX_BYTES)
        checksum, document = zlib.crc32(content), load(content, file)
        del content
        by_image = _annotations(document, file)
        if not owner:
            table.format = _format_of(document, options)
        broken = {} if table.format == "coco" else _mask_faults(document)
        classes |= dict.fromkeys(_classes(document))
        if not document["images"]:
            table.unchecked.append(MissingSplit.of(split, f"{file} lists no images."))
        paths = _image_files([image["file_name"] for image in document["images"]], Path(file))
        for image, path in zip(document["images"], paths, strict=True):
            if (first := owner.setdefault((path, split), file)) != file:
                raise InputError(f"{path} is in both {first} and {file}. Name one of them.")
            size = _declared_size(image)
            ref = str(image["id"])
            parsed = Parsed(by_image.pop(ref, []), size=size, image_ref=ref)
            if table.format == COCO_MASKS:  # tools mark every region in run lengths as a crowd
                parsed = parsed._replace(annotations=[a._replace(ignore="") for a in parsed[0]])
            faults |= {(file, path): broken[ref]} if ref in broken else {}
            table.add(path, split, file, checksum, parsed)
    dataset, notes = table.finish(_ADVICE, class_order=classes)
    listings = zip(dataset.images["source"], dataset.image_files, strict=True)
    if faults:
        dataset = with_mask_faults(dataset, [faults.get(listing, "") for listing in listings])
    if table.format == COCO_MASKS and options.input_format == "auto":
        notes.append(
            "The shapes cover whole images, so they are judged as masks. To judge them as "
            "objects, pass --input-format coco."
        )
    return dataset, notes


def _format_of(document: Any, options: ReadOptions) -> str:
    """Shapes that leave most pixels uncovered are objects, or on request masks on a background."""
    if options.input_format != "coco" and coco_masks.covers_its_images(document):
        return COCO_MASKS
    return f"{COCO_MASKS}:{BACKGROUND}" if options.input_format == COCO_MASKS else "coco"


def _mask_faults(document: Any) -> dict[str, str]:
    """Say by image's id why a shape in it cannot be used."""
    sizes = {str(image["id"]): _declared_size(image) for image in document["images"]}
    entries = document.get("annotations", [])
    return {
        image: f"the annotation {ref} cannot be used: {fault}"
        for ref, entry in zip(refs_of(entries), entries, strict=True)
        for image in [str(entry["image_id"])]
        if (fault := coco_masks.fault_of(entry.get("segmentation"), sizes[image]))
    }


def _classes(document: Any) -> list[str]:
    """Leave out a category that is only the parent of others, as Roboflow's first is."""
    used = {str(entry["category_id"]) for entry in document.get("annotations", [])}
    parents = {str(category.get("supercategory")) for category in document["categories"]}
    return [
        str(category["name"])
        for category in document["categories"]
        if category["name"] is not None
        if str(category["id"]) in used
        or str(category["name"]) not in parents
        or category["name"] == category.get("supercategory")
    ]


def _declared_size(image: dict[str, Any]) -> tuple[float, float] | None:
    try:
        width, height = objects.finite([image.get("width"), image.get("height")])
    except ValueError:
        return None
    return width, height


def _is_set(flag: object) -> bool:
    """Converters write flags as text too, and "0" is not set."""
    return bool(flag) and str(flag).strip().lower() not in UNSET


def load(content: bytes, file: object) -> Any:
    document = json_pointers.load(content, file)
    needs = {"images": ("id", "file_name"), "categories": ("id", "name"), "annotations": ()}
    for key, fields in needs.items():
        items = (
            document.get(key, [] if key == "annotations" else None)
            if isinstance(document, dict)
            else None
        )
        if not isinstance(items, list) or not all(
            isinstance(i, dict) and i.keys() >= set(fields) for i in items
        ):
            raise InputError(
                f"{file}: not a COCO file. `{key}` must be a list of objects"
                f"{' with ' * bool(fields)}{' and '.join(fields)}."
            )
        repeated = Counter(str(item["id"]) for item in items).most_common(1) if fields else []
        if repeated and repeated[0][1] > 1:
            raise InputError(
                f"{file}: several {key} have the id {repeated[0][0]}. Give each its own."
            )
    return document


def refs_of(annotations: list[Any]) -> list[str]:
    """An annotation is known by its id or, where ids are absent or repeat, by its position."""
    ids = [str(annotation.get("id")) for annotation in annotations]
    usable = len(set(ids)) == len(ids) and "None" not in ids
    return ids if usable else [f"#{position}" for position in range(len(ids))]


def _annotations(document: Any, file: str) -> dict[str, list[Annotation]]:
    names = {str(category["id"]): category["name"] for category in document["categories"]}
    images = {str(image["id"]) for image in document["images"]}
    joints = {str(each["id"]): each.get("keypoints") or () for each in document["categories"]}
    entries, faults, polygons = [], [], []
    annotations = document.get("annotations", [])
    used = {str(entry.get("category_id")) for entry in annotations}
    refuse_faults(
        [
            f"{file}: the category {key} has no name."
            for key in names
            if names[key] is None and key in used
        ],
        "Write its name in place of null.",
    )
    for ref, entry in zip(refs_of(annotations), annotations, strict=True):
        try:
            for key, known in (("image_id", images), ("category_id", names)):
                if str(entry.get(key)) not in known:
                    raise ValueError(f"its {key} is {entry.get(key)!r}")
            corners, invalid = _outline(entry)
        except (ValueError, TypeError) as error:
            faults.append(f"{file}: annotation {ref}: {error}.")
            continue
        if len(corners) != 8:
            polygons.append(corners)
        ignore = "1" if _is_set(entry.get("iscrowd")) or _is_set(entry.get("ignore")) else ""
        label = str(names[str(entry["category_id"])])
        shape = _shape(entry, corners, joints.get(str(entry["category_id"]), ()))
        entries.append(
            (str(entry["image_id"]), Annotation(ref, label, corners, "", ignore, invalid, shape))
        )
    refuse_faults(faults, _ADVICE)
    enclosing = iter(geometry.enclosing_corners(polygons).tolist())
    by_image = defaultdict(list)
    for image, annotation in entries:
        is_polygon = len(annotation.corners) != 8
        by_image[image].append(
            annotation._replace(corners=next(enclosing)) if is_polygon else annotation
        )
    return by_image


def corners_in(entry: dict[str, Any]) -> list[float]:
    """Return the eight coordinates of one annotation's box."""
    points = _outline(entry)[0]
    return points if len(points) == 8 else list(geometry.enclosing_corners([points])[0].tolist())


def _outline(entry: dict[str, Any]) -> tuple[list[float], str]:
    """Return the coordinates of a box (eight) or of a polygon (any other number)."""
    parts = entry.get("segmentation")
    if isinstance(parts, list) and parts and not isinstance(parts[0], list):
        parts = [parts]
    if isinstance(parts, list):
        points = objects.finite(
            v for part in parts if len(part) >= 6 and len(part) % 2 == 0 for v in part
        )
        if len(points) == 8 and not (entry.get(_IS_QUADRILATERAL) or _is_rectangle(points)):
            points += points[:2]
        if points:
            return points, ""
    box = objects.finite(entry.get("bbox") or ())
    if not box and isinstance(parts, dict) and parts:
        return objects.upright_box(*Area.of(run_lengths.decode(parts)).bounds)
    if len(box) != 4:
        raise ValueError(f"it has no polygon, and its bbox has {len(box)} numbers, not 4")
    if _turns(entry):  # CVAT's, in degrees
        angle = math.radians(*objects.finite([entry["attributes"]["rotation"]]))
        return geometry.corners_of(
            box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3], angle
        ), ""
    return objects.upright_box(box[0], box[1], box[0] + box[2], box[1] + box[3])


def _shape(
    entry: dict[str, Any], outline: list[float], keypoint_names: Sequence[str]
) -> ObjectShape | None:
    """Return what the entry has beyond four corners. A faulty extra is no reason to stop."""
    shape, parts = ObjectShape(), entry.get("segmentation")
    if isinstance(parts, dict) and parts:
        area = entry.get("area")
        shape = ObjectShape(mask=parts, area=area if isinstance(area, int | float) else None)
    elif isinstance(parts, list) and parts:
        own = bounds = bounds_of(outline)
        with suppress(ValueError, TypeError):
            x, y, width, height = objects.finite(entry.get("bbox") or ())
            bounds = (x, y, x + width, y + height) if min(width, height) > 0 else own
        if len(outline) != 8:
            parts = parts if isinstance(parts[0], list) else [parts]
            sizes = [len(part) for part in parts if len(part) >= 6 and len(part) % 2 == 0]
            spans = pairwise(accumulate(sizes, initial=0))
            shape = ObjectShape(bounds, [outline[start:end] for start, end in spans])
        elif math.dist(own, bounds) > 0.01 and not _turns(entry):
            shape = ObjectShape(bounds)
    if entry.get("keypoints"):
        with suppress(ValueError, TypeError):
            points = objects.finite(entry["keypoints"])
            if len(points) % 3 == 0 and any(points[2::3]):
                shape = shape._replace(keypoints=points, keypoint_names=keypoint_names)
    return shape if shape.bounds or shape.mask or shape.keypoints else None


def _turns(entry: dict[str, Any]) -> bool:
    attributes = entry.get("attributes")
    return isinstance(attributes, dict) and bool(attributes.get("rotation"))


def _is_rectangle(points: list[float]) -> bool:
    """A rectangle's diagonals are equal and halve each other. Its corners keep their order."""
    a, b, c, d = (complex(*points[at : at + 2]) for at in (0, 2, 4, 6))
    return abs(a + c - b - d) < 0.01 and abs(abs(a - c) - abs(b - d)) < 0.01


def _image_files(names: list[Any], file: Path) -> list[str]:
    """File names are relative to a folder that the format does not record. Find it."""
    names = [str(name) for name in names]
    part = re.sub(r"^instances_?|_coco$", "", file.stem) or "images"
    inner: tuple[str, ...] = (
        ".",
        "images",
        f"images/{part}",
        part,
        f"{part}/images",
        "JPEGImages",
        "data",
    )
    if split := split_in([file.stem]):
        inner += (split, f"images/{split}", f"{split}/images")
    folders = [base / name for base in (file.parent, file.parent.parent) for name in inner]
    bare = [re.split(r"[/\\]", name)[-1] for name in names]  # for paths from another machine
    choices = [(listed, folder) for listed in (names, bare) for folder in folders]
    step = len(names) // 20 + 1
    listed, folder = max(
        choices, key=lambda c: sum(map(os.path.isfile, locate(c[0][::step], c[1])))
    )
    return locate(listed, folder)


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    document = load(content, original.source)
    # A name may stand for a class, and also for an unused parent of the classes.
    uses = Counter(str(entry["category_id"]) for entry in document.get("annotations", []))
    by_use = sorted(document["categories"], key=lambda category: uses[str(category["id"])])
    ids = {str(category["name"]): category["id"] for category in by_use}
    refs = refs_of(document.get("annotations", []))

    entries, images = document.get("annotations", []), {str(i["id"]): i for i in document["images"]}

    def id_of(label: str) -> object:
        if label not in ids:
            raise InputError(f"{changes.file} has no category {label}. Pass --rebuild to add it.")
        return ids[label]

    def declared(new: NewBox) -> Box:
        image = images[new.image_ref]
        return new.as_declared((image.get("width"), image.get("height")))

    result = JsonPatch(content)
    for position, (ref, entry) in enumerate(zip(refs, entries, strict=True)):
        edit, pointer = changes.edits.get(ref), f"/annotations/{position}"
        if edit is None:
            continue
        if edit.remove:
            result.remove(pointer)
            continue
        values = {} if edit.label is None else {"category_id": id_of(edit.label)}
        values |= _moved(entry, declared(edit.moved)) if edit.moved else {}
        if edit.ignore is not None:
            values["iscrowd"] = int(edit.ignore)
            values |= {"ignore": 0} if "ignore" in entry and not edit.ignore else {}
        for key, value in values.items():
            result.set(pointer, key, value)
    for position, image in enumerate(images):
        if image in changes.dropped_images:
            result.remove(f"/images/{position}")

    has_polygons = bool(changes.added) and any(entry.get("segmentation") for entry in entries)
    added = []
    for fresh_id, new in zip(_fresh_ids(entries), changes.added, strict=False):
        box = declared(new)
        keys = {
            "id": fresh_id,
            "image_id": images[new.image_ref]["id"],
            "category_id": id_of(box.label),
        }
        bare: dict[str, Any] = {"segmentation": []} if box.is_upright and not has_polygons else {}
        added.append(keys | _geometry(box) | bare)
    if "annotations" in document:
        for entry in added:
            result.append("/annotations", entry)
    elif added:
        result.set("", "annotations", added)
    return result.result()


def _fresh_ids(entries: list[dict[str, Any]]) -> Iterator[object]:
    """Count on from the highest id, in text if the others are."""
    ids = [entry.get("id") for entry in entries]
    numbers = count(1 + max((int(i) for i in map(str, ids) if i.isdecimal()), default=0))
    yield from map(str, numbers) if ids and isinstance(ids[0], str) else numbers


def _moved(entry: dict[str, Any], box: Box) -> dict[str, Any]:
    """Return the keys to set, so that nothing in the entry still describes the old box."""
    values, attributes = _geometry(box), entry.get("attributes")
    del values["iscrowd"]
    can_turn = isinstance(attributes, dict) and "rotation" in attributes
    if isinstance(attributes, dict) and can_turn:
        x, y, width, height, angle = (0.0,) * 5 if entry.get("segmentation") else box.rectangle
        values["attributes"] = attributes | {"rotation": round(math.degrees(angle) % 360, 4)}
        if not entry.get("segmentation"):
            values["bbox"] = [round(v, 4) for v in (x - width / 2, y - height / 2, width, height)]
    if not entry.get("segmentation") and (box.is_upright or can_turn):
        del values["segmentation"]
        values.pop(_IS_QUADRILATERAL, None)
    if "area" not in entry:
        del values["area"]
    return {key: value for key, value in values.items() if entry.get(key) != value}


def write(
    scenes: Iterator[ExportedImage],
    classes: Sequence[str],
    file_of: Callable[[str], str] = lambda split: f"{split or 'annotations'}.json",
) -> Iterator[tuple[str, str]]:
    ids = {name: number for number, name in enumerate(classes, 1)}
    extras: dict[str, dict[str, Any]] = {}
    splits: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for scene in scenes:
        images, annotations = splits[scene.split]
        width, height = scene.size
        image = {"id": len(images) + 1, "file_name": os.path.basename(scene.image)}
        images.append(json.dumps(image | {"width": width, "height": height}))
        for box in scene.boxes:
            keys = {
                "id": len(annotations) + 1,
                "image_id": len(images),
                "category_id": ids[box.label],
            }
            annotations.append(json.dumps(keys | _geometry(box)))
            if points := len(box.shape.keypoints) // 3:
                names = list(box.shape.keypoint_names) or [str(n + 1) for n in range(points)]
                extras[box.label] = {"keypoints": names, "skeleton": []}
    categories = json.dumps(
        [{"id": number, "name": name, **extras.get(name, {})} for name, number in ids.items()]
    )
    for split, (images, annotations) in splits.items():
        listed_images, listed_annotations = ",\n".join(images), ",\n".join(annotations)
        text = (
            f'{{"info": {{}}, "licenses": [], "categories": {categories},\n'
            f'"images": [\n{listed_images}],\n"annotations": [\n{listed_annotations}]}}\n'
        )
        yield file_of(split), text


def _geometry(box: Box) -> dict[str, Any]:
    shape, (left, top, right, bottom) = box.shape, box.bounds
    polygons = [[round(value, 4) for value in part] for part in shape.polygons] or [box.corners]
    area = shape.area if shape.mask and shape.area else sum(map(area_of, polygons))
    values = {
        "segmentation": shape.mask or polygons,
        "bbox": [round(value, 4) for value in (left, top, right - left, bottom - top)],
        "area": round(area, 4),
        "iscrowd": int(box.ignore),
    }
    if not (shape.polygons or shape.mask or _is_rectangle(box.corners)):
        values[_IS_QUADRILATERAL] = True
    if shape.keypoints:
        points = [int(v) if at % 3 == 2 else round(v, 4) for at, v in enumerate(shape.keypoints)]
        values |= {"keypoints": points, "num_keypoints": sum(seen > 0 for seen in points[2::3])}
    return values


READER = Reader(("coco", COCO_MASKS), coco_files.claim, read, suffixes=(".json",))
FORMAT = Writer(
    lambda split: "images",
    write,
    patch,
    frozenset({"oriented", "ignore", "polygon", "mask", "keypoints"}),
)
# The layout that CVAT and Datumaro insist on. They call a dataset without splits `default`.
INSTANCES_FORMAT = replace(
    FORMAT,
    image_folder=lambda split: f"images/{split or 'default'}",
    write=partial(write, file_of=lambda split: f"annotations/instances_{split or 'default'}.json"),
)
