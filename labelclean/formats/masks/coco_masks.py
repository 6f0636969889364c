"""COCO's polygons and run lengths as masks."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from labelclean.dataset import run_lengths
from labelclean.dataset.masks import Area
from labelclean.dataset.shapes import area_of
from labelclean.formats import objects

_COVERED_SHARE, _ANNOTATIONS_SAMPLED = 0.8, 5000


def covers_its_images(document: Any) -> bool:
    """Say whether the shapes divide whole images among several classes, as objects do not."""
    entries = document.get("annotations", [])
    wanted = {str(entry.get("image_id")) for entry in entries[:_ANNOTATIONS_SAMPLED]}
    covered, classes = dict.fromkeys(wanted, 0.0), set()
    try:
        sizes = {
            key: float(image["width"]) * float(image["height"])
            for image in document["images"]
            if (key := str(image["id"])) in wanted
        }
        for entry in entries:
            if (key := str(entry.get("image_id"))) in wanted:
                covered[key] += _size_of(entry.get("segmentation")) / sizes[key]
                classes.add((key, str(entry.get("category_id"))))
    except KeyError, TypeError, ValueError, ZeroDivisionError:
        return False
    is_divided = len(classes) > 1.5 * len(wanted)
    return is_divided and bool(np.minimum(list(covered.values()), 1).mean() >= _COVERED_SHARE)


def _size_of(segmentation: Any) -> float:
    if isinstance(segmentation, dict):
        try:
            return float(run_lengths.counts_of(segmentation)[1::2].sum())
        except ValueError:  # it is reported once the masks are read
            return 0
    return sum(map(area_of, _polygons(segmentation)))


def _polygons(segmentation: Any) -> list[list[float]]:
    if not isinstance(segmentation, list) or not segmentation:
        return []
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [objects.finite(part) for part in parts if len(part) >= 6 and len(part) % 2 == 0]


def fault_of(segmentation: Any, size: tuple[float, float] | None) -> str:
    """Say why run lengths cannot be laid over an image of this width and height, or give ""."""
    if not isinstance(segmentation, dict):
        return ""
    try:
        run_lengths.counts_of(segmentation)
    except ValueError as error:
        return str(error)
    height, width = map(int, segmentation["size"])
    if size is None or size == (width, height):
        return ""
    return "its mask is {} x {} pixels, and its image {:g} x {:g}".format(width, height, *size)


def area_from(segmentation: Any, size: tuple[int, int]) -> Area | None:
    """Return the pixels of a shape, if it has any that fit an image of this width and height."""
    if isinstance(segmentation, dict):
        return None if fault_of(segmentation, size) else Area.of(run_lengths.decode(segmentation))
    if not (polygons := [np.reshape(part, (-1, 2)) for part in _polygons(segmentation)]):
        return None
    points = np.concatenate(polygons).clip(0, size)
    low, high = np.floor(points.min(axis=0)).astype(int), np.ceil(points.max(axis=0)).astype(int)
    canvas = Image.new("1", tuple((high - low).tolist()))
    for polygon in polygons:
        ImageDraw.Draw(canvas).polygon((polygon - low).ravel().tolist(), fill=1)
    return Area.of(np.asarray(canvas), *low.tolist())
