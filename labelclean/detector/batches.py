"""An epoch's batches: which tiles go together, and how each is flipped."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from labelclean.detector.boxes import from_corners
from labelclean.detector.matching import Targets
from labelclean.detector.recipes import Schedule
from labelclean.detector.scenes import SIDE_MULTIPLE, SceneStore, Tile, stacked

# Tiles are paired by shape, to save padding, within random pools of this many batches.
_BATCHES_POOLED = 128
_RGB = np.dtype("V3")  # NumPy flips whole pixels much faster than their three bytes


class Draw(NamedTuple):
    """One use of a tile."""

    tile: Tile
    mirrors_x: bool
    mirrors_y: bool
    transposes: bool


class Batch(NamedTuple):
    pixels: Tensor
    sizes: Tensor  # each tile's width and height, without the padding
    targets: list[Targets]

    def to(self, device: torch.device) -> "Batch":
        targets = [Targets(boxes.to(device), labels.to(device)) for boxes, labels in self.targets]
        return Batch(self.pixels.to(device), self.sizes.to(device), targets)


class Plan:
    """Lays out epochs of equal length, each a function of its generator alone."""

    def __init__(self, tiles: Sequence[Tile], schedule: Schedule) -> None:
        self._schedule = schedule
        self._occupied = [tile for tile in tiles if (tile.labels >= 0).any()]
        self._empty = [tile for tile in tiles if not (tile.labels >= 0).any()]
        self._empties = min(len(self._empty), round(schedule.empty_tiles * len(self._occupied)))
        self.tile_count = len(self._occupied) + self._empties
        self.steps = -(-self.tile_count // schedule.batch_size)

    def epoch(self, rng: np.random.Generator) -> list[list[Draw]]:
        """Return each step's draws. A few tiles come twice, so that the last batch is full."""
        size, flips = self._schedule.batch_size, self._schedule.flips
        empties = rng.permutation(len(self._empty))[: self._empties]
        tiles = [*self._occupied, *(self._empty[index] for index in empties)]
        order = np.resize(rng.permutation(len(tiles)), self.steps * size)
        shapes = -(-np.array([tile.size for tile in tiles])[order] // SIDE_MULTIPLE)
        order = order[np.lexsort((*shapes.T, np.arange(len(order)) // (_BATCHES_POOLED * size)))]
        batches = rng.permutation(order.reshape(self.steps, size))
        mirrors = rng.random((self.steps, size, 2)) < 0.5
        mirrors &= [flips != "none", flips in ("both", "all")]
        transposes = (rng.random(self.steps) < 0.5) & (flips == "all")
        return [
            [Draw(tiles[n], x, y, transposed) for n, (x, y) in zip(batch, mirrored, strict=True)]
            for batch, mirrored, transposed in zip(batches, mirrors, transposes, strict=True)
        ]


def load(draws: Sequence[Draw], store: SceneStore) -> Batch:
    """Read and flip the tiles."""
    pictures, targets = [], []
    for tile, mirrors_x, mirrors_y, transposes in draws:
        left, top, right, bottom = tile.window
        pixels = store.pixels(tile.scene).view(_RGB)[top:bottom, left:right]
        pixels = pixels[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1]
        corners = np.where([mirrors_x, mirrors_y], tile.size - tile.corners, tile.corners)
        if transposes:
            pixels, corners = pixels.swapaxes(0, 1), corners[..., ::-1]
        pictures.append(np.array(pixels, order="C").view(np.uint8))
        targets.append(Targets(from_corners(corners), torch.from_numpy(tile.labels)))
    sizes = torch.tensor([picture.shape[1::-1] for picture in pictures])
    return Batch(torch.from_numpy(stacked(pictures)), sizes, targets)
