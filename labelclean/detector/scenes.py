"""Scenes as a detector sees them: reduced, and cut into tiles."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from labelclean.arrays import Floats, Ints, Mask, Names, Pixels
from labelclean.dataset import geometry
from labelclean.dataset.contents import Content
from labelclean.dataset.crops import PADDING
from labelclean.dataset.images import MAX_PIXELS, Rendering, UnreadableImageError, scene
from labelclean.dataset.tiles import Tiling, Window, members
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import core_count, stream
from labelclean.runtime.processes import ProcessGroup

SIDE_MULTIPLE = 32

_THINNEST_PX = 1


class Scene(NamedTuple):
    """An image and its objects, in the image's own pixels."""

    content: Content
    corners: Floats
    labels: Names  # "" for an object to be ignored
    truth: Names
    difficult: Mask


@dataclass(frozen=True)
class View:
    """How a scene becomes a network's input."""

    rendering: Rendering
    scale: float
    tiling: Tiling
    scales: tuple[float, ...] = (1,)  # multiples of the scale

    @property
    def zooms(self) -> list[float]:
        """Each size that a scene is seen at, as a share of its own."""
        return [self.scale * factor for factor in self.scales]

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "scale": self.scale,
            "scales": list(self.scales),
            "tile": self.tiling.size,
            "overlap": self.tiling.overlap,
            **self.rendering.settings,
        }

    @staticmethod
    def of(settings: dict[str, Any]) -> View:
        tiling, scales = Tiling(settings["tile"], settings["overlap"]), settings["scales"]
        return View(Rendering.of(settings), settings["scale"], tiling, tuple(scales))

    def pixels(self, content: Content) -> dict[float, Pixels]:
        """Decode a scene, and scale it to each zoom."""
        with scene(content.read(), content.file, self.rendering) as image:
            return {zoom: np.asarray(_scaled(image, zoom)) for zoom in self.zooms}


def _scaled(image: Image.Image, zoom: float) -> Image.Image:
    if zoom == 1:
        return image
    size = [max(1, int(side * zoom)) for side in image.size]
    if size[0] * size[1] > MAX_PIXELS:
        raise UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels, once scaled")
    # Naming the source region keeps the scale exact, whatever the sides round to.
    right, bottom = np.minimum(np.array(size) / zoom, image.size)
    return image.resize((size[0], size[1]), Image.Resampling.BICUBIC, (0, 0, right, bottom))


class Tile(NamedTuple):
    """A window on a scaled scene, with the objects that reach into it."""

    scene: Content
    zoom: float
    window: Window
    objects: Ints  # their places in the scene
    corners: Floats  # from the window's own corner
    labels: Ints  # -1: neither a target nor background

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.window
        return right - left, bottom - top


class SceneStore:
    """Scaled scenes on disk, so that each is decoded once and a tile is a slice."""

    def __init__(self, folder: Path, view: View) -> None:
        self._folder, self.view = folder, view

    @contextmanager
    def filled(
        self, contents: Sequence[Content], processes: ProcessGroup, observer: Observer
    ) -> Iterator[dict[bytes, str]]:
        """Decode the scenes, and yield why any could not be. They are removed afterwards."""
        distinct = list({content.digest: content for content in contents}.values())
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            faults = []
            with observer.progress("Decoding scenes", len(processes.share(distinct))) as advance:
                for fault in stream(self._store, processes.share(distinct), core_count()):
                    faults.append(fault)
                    advance(1)
            pairs = zip(distinct, processes.all_gather(faults), strict=True)
            yield {content.digest: fault for content, fault in pairs if fault}
        finally:
            if processes.leads:
                shutil.rmtree(self._folder, ignore_errors=True)

    def pixels(self, content: Content, zoom: float) -> Pixels:
        return np.asarray(np.load(self._file(content, zoom), "r"))

    def tiles(self, scene: Scene, classes: Sequence[str]) -> Iterator[Tile]:
        """Cut a scene at every zoom. An object that a tile cuts short is ignored there."""
        for zoom in self.view.zooms:
            yield from self._tiles_at(zoom, scene, classes)

    def _tiles_at(self, zoom: float, scene: Scene, classes: Sequence[str]) -> Iterator[Tile]:
        height, width, _ = self.pixels(scene.content, zoom).shape
        corners = scene.corners * zoom
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers.get(name, -1) for name in scene.labels], dtype=np.int64)
        sides = geometry.rectangles(corners)
        labels[np.minimum(sides.width, sides.height) < _THINNEST_PX] = -1
        low, high = corners.min(axis=1), corners.max(axis=1)
        windows = self.view.tiling.windows(width, height)
        for window, whole in zip(windows, members(corners, windows, (width, height)), strict=True):
            near = np.flatnonzero(((high > window[:2]) & (low < window[2:])).all(axis=1))
            seen = np.where(np.isin(near, whole), labels[near], -1)
            yield Tile(scene.content, zoom, window, near, corners[near] - window[:2], seen)

    def _store(self, content: Content) -> str:
        try:
            for zoom, pixels in self.view.pixels(content).items():
                np.save(self._file(content, zoom), pixels)
        except UnreadableImageError as error:
            return str(error)
        return ""

    def _file(self, content: Content, zoom: float) -> Path:
        return self._folder / f"{content.digest.hex()}-{zoom}.npy"


def padded_batch(tiles: Sequence[Pixels]) -> Pixels:
    """Join tiles into a batch, padded below and to the right."""
    # BatchNorm cannot learn from a single position, so the coarsest map gets at least two.
    sides = np.max([(1, SIDE_MULTIPLE + 1), *(tile.shape[:2] for tile in tiles)], axis=0)
    height, width = -(-sides // SIDE_MULTIPLE) * SIDE_MULTIPLE
    batch = np.empty((len(tiles), height, width, 3), dtype=np.uint8)
    batch[:] = np.tile(np.array(PADDING, dtype=np.uint8), (width, 1))
    for padded, tile in zip(batch, tiles, strict=True):
        padded[: tile.shape[0], : tile.shape[1]] = tile
    return batch
