"""Cutting large scenes into overlapping tiles."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labelclean.arrays import Floats, Ints
from labelclean.dataset import geometry
from labelclean.dataset.images import decoded
from labelclean.dataset.rasters import Raster
from labelclean.errors import InputError
from labelclean.settings import require_range

# An object belongs to the tiles that hold this much of it, and is not clipped, as in MMRotate.
_LEAST_INSIDE = 0.7
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")

Window = tuple[int, int, int, int]  # left, top, right, bottom


@dataclass(frozen=True)
class Tiling:
    size: int
    overlap: int

    def __post_init__(self) -> None:
        require_range("--tile", self.size, 32)
        if not 0 <= self.overlap < self.size:
            raise InputError(
                f"--overlap is {self.overlap}. It must be from 0 to under --tile {self.size}."
            )

    def windows(self, width: int, height: int) -> list[Window]:
        """Cover a scene. The last tile of a row or column is moved back to the edge."""

        def starts(length: int) -> list[int]:
            last = max(0, length - self.size)
            return [*range(0, last, self.size - self.overlap), last]

        return [
            (x, y, min(x + self.size, width), min(y + self.size, height))
            for y in starts(height)
            for x in starts(width)
        ]


def members(corners: Floats, windows: list[Window], size: tuple[int, int]) -> Iterator[Ints]:
    """Yield the boxes that belong to each window. What overhangs the scene does not count."""
    import shapely

    low, high = corners.min(axis=1), corners.max(axis=1)
    polygons = np.asarray(shapely.polygons(corners)) if len(corners) else np.zeros(0, dtype=object)

    def area_within(window: Window, rows: Ints) -> Floats:
        areas = geometry.areas(corners[rows])
        cut = ((low[rows] < window[:2]) | (high[rows] > window[2:])).any(axis=1)
        areas[cut] = shapely.area(shapely.intersection(polygons[rows[cut]], shapely.box(*window)))
        return areas

    visible = area_within((0, 0, *size), np.arange(len(corners)))
    for window in windows:
        near = np.flatnonzero(((high > window[:2]) & (low < window[2:])).all(axis=1))
        yield near[area_within(window, near) >= _LEAST_INSIDE * visible[near]]


def cut(content: bytes, windows: list[Window]) -> Iterator[tuple[str, bytes]]:
    """Yield each tile's suffix and file, without loss: as PNG, or as TIFF if it is deeper."""
    with decoded(content) as image:
        for left, top, right, bottom in windows:
            stream = io.BytesIO()
            if isinstance(image, Raster):
                image.write_tiff(stream, (slice(top, bottom), slice(left, right)))
                yield ".tif", stream.getvalue()
            else:
                tile = image.crop((left, top, right, bottom))
                tile = tile if tile.mode in _PNG_MODES else tile.convert("RGB")
                tile.save(stream, "PNG", compress_level=1)
                yield ".png", stream.getvalue()
