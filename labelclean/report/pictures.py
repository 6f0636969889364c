"""Samples as small pictures inside a page."""

import io
from collections.abc import Mapping
from dataclasses import replace

from PIL import Image

from labelclean.dataset.contents import read_bytes
from labelclean.dataset.crops import outlined
from labelclean.dataset.images import (
    Rendering,
    UnreadableImageError,
    may_be_deep,
    render,
    scene,
    value_range,
)
from labelclean.dataset.scaling import round_outwards
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.report.page import data_url
from labelclean.runtime.parallel import core_count, stream


def picture_urls(
    dataset: Dataset, sides: Mapping[int, int], rendering: Rendering
) -> dict[int, str]:
    """Return a data URL for each row that can be shown: with --features none need be."""
    by_file: dict[str, dict[int, int]] = {}
    for row, side in sides.items():
        by_file.setdefault(dataset.files[row], {})[row] = side
    shown = stream(
        lambda rows: _of_one_file(dataset, rows, rendering), by_file.values(), core_count()
    )
    return {row: url for urls in shown for row, url in urls.items()}


def _of_one_file(dataset: Dataset, sides: dict[int, int], rendering: Rendering) -> dict[int, str]:
    file = dataset.files[next(iter(sides))]
    try:
        content = read_bytes(file)
        if rendering.pixel_range is None and may_be_deep(content):
            extent = value_range(content, file, rendering.bands)
            rendering = replace(rendering, pixel_range=round_outwards(*extent) if extent else None)
        if not dataset.has_objects:
            pixels = render(content, file, max(sides.values()), rendering, square=False)
            return dict.fromkeys(sides, _jpeg(Image.fromarray(pixels)))
        with scene(content, file, rendering) as image:
            return {
                row: _jpeg(outlined(image, dataset.corners[row], side))
                for row, side in sides.items()
            }
    except (UnreadableImageError, InputError):
        return {}


def _jpeg(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    halves_colour = max(picture.size) > 100  # a smaller one is enlarged, and would smear
    picture.save(encoded, "JPEG", quality=85, subsampling=2 * halves_colour, optimize=True)
    return data_url(encoded.getvalue(), "jpeg")
