"""Samples as pictures inside a page."""

import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from labelclean.arrays import Floats
from labelclean.dataset.box_cells import Corners, as_array
from labelclean.dataset.contents import read_bytes
from labelclean.dataset.crops import outlined, surroundings_px
from labelclean.dataset.images import (
    Rendering,
    UnreadableImageError,
    may_be_deep,
    render,
    scene,
    value_range,
)
from labelclean.dataset.regions import area_in
from labelclean.dataset.scaling import round_outwards
from labelclean.dataset.table import Dataset, Item
from labelclean.errors import InputError
from labelclean.formats.masks.maps import RegionMaps
from labelclean.report.page import data_url
from labelclean.report.region_pictures import highlighted
from labelclean.runtime.parallel import core_count, stream

_EXAMPLE_PX, _CARD_PX = 128, 208
# Pictures that can be enlarged share a number of pixels, which bounds the size of the page.
_ENLARGED_PIXELS, _MOST_ENLARGED, _LARGEST_PX = 64_000_000, 500, 1024
_LARGEST_CLOSE_UP_PX = 448
_PROPOSED_COLOUR = "cyan"  # as in review.css


class Subject(NamedTuple):
    """What a picture shows: an annotation, a box that is proposed in a scene, or both."""

    name: str
    item: Item
    proposed: Corners = ()
    among_others: bool = False  # the boxes nearby are drawn too
    pixels: str = ""  # of a proposed region


class Outline(NamedTuple):
    """Where an object lies in its scene. Points are x and y in turn, in the scene's own pixels."""

    scene: int  # its key in `Pictures.scenes`
    size: tuple[int, int]
    given: list[float]
    proposed: Corners


@dataclass(frozen=True)
class Pictures:
    """Data URLs of what can be shown: with --features, nothing need be."""

    samples: dict[str, str] = field(default_factory=dict)  # by the subject's name
    scenes: dict[int, str] = field(default_factory=dict)
    outlines: dict[str, Outline] = field(default_factory=dict)


def draw_pictures(
    dataset: Dataset,
    suspects: Sequence[Subject],
    examples: Iterable[int],
    rendering: Rendering,
    whole: Mapping[str, str],
) -> Pictures:
    """Draw the suspects, the rows that are examples, and the named files `whole`.

    The first suspects get more pixels and, if they are objects, their scenes.
    """
    enlarged = list(dict.fromkeys(suspects))[:_MOST_ENLARGED]
    count = len(enlarged) + len(whole)
    if dataset.has_objects:
        count += len({subject.item.image for subject in enlarged})
    largest = min(_LARGEST_PX, math.isqrt(_ENLARGED_PIXELS // max(count, 1)))
    sides = (
        {Subject(f"p{row}", dataset.annotation_item(row)): _EXAMPLE_PX for row in examples}
        | dict.fromkeys(suspects, _CARD_PX)
        | dict.fromkeys(enlarged, largest)
    )
    by_file: dict[str, dict[Subject, int]] = {}
    for subject, side in sides.items():
        by_file.setdefault(dataset.image_files[subject.item.image], {})[subject] = side
    maps = RegionMaps(dataset) if dataset.has_regions else None
    tasks = [
        *((file, partial(_of_rows, dataset, maps, rows)) for file, rows in by_file.items()),
        *((file, partial(_of_whole, name, max(largest, _CARD_PX))) for name, file in whole.items()),
    ]
    pictures = Pictures()
    for part in stream(lambda task: _of_file(*task, rendering), tasks, core_count()):
        for name, drawn in vars(part).items():
            getattr(pictures, name).update(drawn)
    return pictures


def _of_file(
    file: str, draw: Callable[[bytes, str, Rendering], Pictures], rendering: Rendering
) -> Pictures:
    try:
        content = read_bytes(file)
        if rendering.pixel_range is None and may_be_deep(content):
            extent = value_range(content, file, rendering.bands)
            rendering = replace(rendering, pixel_range=round_outwards(*extent) if extent else None)
        return draw(content, file, rendering)
    except UnreadableImageError, InputError:
        return Pictures()


def _of_whole(name: str, side: int, content: bytes, file: str, rendering: Rendering) -> Pictures:
    pixels = render(content, file, side, rendering, square=False)
    return Pictures({name: _jpeg(Image.fromarray(pixels))})


def _of_rows(
    dataset: Dataset,
    maps: RegionMaps | None,
    sides: Mapping[Subject, int],
    content: bytes,
    file: str,
    rendering: Rendering,
) -> Pictures:
    if dataset.has_objects:
        with scene(content, file, rendering) as image:
            return _of_one_scene(dataset, maps, sides, image)
    pixels = render(content, file, max(sides.values()), rendering, square=False)
    return Pictures(dict.fromkeys((each.name for each in sides), _jpeg(Image.fromarray(pixels))))


def _of_one_scene(
    dataset: Dataset, maps: RegionMaps | None, sides: Mapping[Subject, int], image: Image.Image
) -> Pictures:
    pictures, key = Pictures(), min(subject.item.image for subject in sides)
    images = {subject.item.image for subject in sides}
    areas = {row: area for n in images for row, area in maps.areas(n, image.size)} if maps else {}
    for (name, item, box, among_others, pixels), side in sides.items():
        given = dataset.corners[[] if item.annotation is None else [item.annotation]]
        proposed = as_array([box] if box else [])
        corners: Floats = np.concatenate([given, proposed]).reshape(-1, 2)
        if side > _CARD_PX:
            pictures.outlines[name] = Outline(key, image.size, given.round(1).ravel().tolist(), box)
            # A close-up gains nothing from more pixels than the scene has there.
            most = min(side, _LARGEST_CLOSE_UP_PX)
            side = int(np.clip(surroundings_px(corners), _CARD_PX, most))
        own = None if item.annotation is None else areas.get(item.annotation)
        if area := area_in(box, pixels, image.size) if pixels else own:
            colour = _PROPOSED_COLOUR if pixels else "yellow"
            pictures.samples[name] = _jpeg(highlighted(image, area, side, colour))
            continue
        others = dataset.corners[dataset.annotations_of(Item(item.image)) if among_others else []]
        outlines = [(others, "white", 0.5), (given, "yellow", 1), (proposed, _PROPOSED_COLOUR, 1)]
        pictures.samples[name] = _jpeg(outlined(image, corners, side, outlines))
    if pictures.outlines:
        scale = min(1, max(sides.values()) / max(image.size))
        size = (math.ceil(image.width * scale), math.ceil(image.height * scale))
        pictures.scenes[key] = _jpeg(image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2))
    return pictures


def _jpeg(picture: Image.Image) -> str:
    encoded, side = io.BytesIO(), max(picture.size)
    halves_colour = side > 100  # a smaller one is enlarged, and would smear
    quality = 75 if side > _CARD_PX else 85
    picture.save(encoded, "JPEG", quality=quality, subsampling=2 * halves_colour, optimize=True)
    return data_url(encoded.getvalue(), "jpeg")
