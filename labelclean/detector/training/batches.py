"""An epoch's batches: which tiles go together, and how each is flipped and turned."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelclean.arrays import Floats, Ints, Pixels
from labelclean.dataset.crops import PADDING
from labelclean.detector.geometry.boxes import from_corners
from labelclean.detector.geometry.flips import Flip, allowed
from labelclean.detector.geometry.matching import Targets
from labelclean.detector.recipes import Schedule
from labelclean.detector.scenes import SIDE_MULTIPLE, SceneStore, Tile, padded_batch

# Tiles are paired by shape, to save padding, within random pools of this many batches.
_BATCHES_POOLED = 128


class AugmentedTile(NamedTuple):
    """A tile with its augmentation."""

    tile: Tile
    flip: Flip
    degrees: float = 0  # clockwise, about its centre


class Batch(NamedTuple):
    pixels: Tensor
    sizes: Tensor  # each tile's width and height, without the padding
    targets: list[Targets]

    def to(self, device: torch.device) -> Batch:
        def sent(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=device.type == "cuda")

        targets = [Targets(sent(boxes), sent(labels)) for boxes, labels in self.targets]
        return Batch(sent(self.pixels), sent(self.sizes), targets)


class EpochSampler:
    """Samples epochs of equal length. Each depends only on its random generator."""

    def __init__(self, tiles: Sequence[Tile], classes: Sequence[str], schedule: Schedule) -> None:
        self._schedule = schedule
        names, wanted = list(map(_plain, classes)), set(map(_plain, schedule.round_classes))
        self._round = [label for label, name in enumerate(names) if name in wanted]
        self.unknown_round_classes = [n for n in schedule.round_classes if _plain(n) not in names]
        self._occupied = [tile for tile in tiles if (tile.labels >= 0).any()]
        self._empty = [tile for tile in tiles if not (tile.labels >= 0).any()]
        self._empties = min(len(self._empty), round(schedule.empty_tiles * len(self._occupied)))
        self.tile_count = len(self._occupied) + self._empties
        self.steps = -(-self.tile_count // schedule.batch_size)

    def epoch(self, rng: np.random.Generator) -> list[list[AugmentedTile]]:
        """Return each step's draws. A few tiles come twice, so that the last batch is full."""
        size, may = self._schedule.batch_size, allowed(self._schedule.flips)
        empties = rng.permutation(len(self._empty))[: self._empties]
        tiles = [*self._occupied, *(self._empty[index] for index in empties)]
        order = np.resize(rng.permutation(len(tiles)), self.steps * size)
        shapes = -(-np.array([tile.size for tile in tiles])[order] // SIDE_MULTIPLE)
        order = order[np.lexsort((*shapes.T, np.arange(len(order)) // (_BATCHES_POOLED * size)))]
        batches = rng.permutation(order.reshape(self.steps, size))
        mirrors = (rng.random((self.steps, size, 2)) < 0.5) & may[:2]
        transposes = (rng.random(self.steps) < 0.5) & may.transposes
        turning = rng.spawn(1)[0]
        return [
            [
                AugmentedTile(tiles[n], Flip(x, y, transposed), self._angle(tiles[n], turning))
                for n, (x, y) in zip(batch, mirrored, strict=True)
            ]
            for batch, mirrored, transposed in zip(batches, mirrors, transposes, strict=True)
        ]

    def _angle(self, tile: Tile, rng: np.random.Generator) -> float:
        if rng.random() >= self._schedule.rotation:
            return 0
        degrees = rng.uniform(-180, 180)
        return 90 * round(degrees / 90) if np.isin(tile.labels, self._round).any() else degrees


def load(draws: Sequence[AugmentedTile], store: SceneStore) -> Batch:
    """Read, flip and turn the tiles."""
    pictures, targets = [], []
    for tile, flip, degrees in draws:
        left, top, right, bottom = tile.window
        pixels = flip.pixels(store.pixels(tile.scene, tile.zoom)[top:bottom, left:right])
        corners, labels = flip.corners(tile.corners, tile.size), tile.labels
        if degrees:
            pixels, corners, labels = _turned(pixels, corners, labels, degrees)
        pictures.append(pixels)
        targets.append(Targets(from_corners(corners), torch.from_numpy(labels)))
    sizes = torch.tensor([picture.shape[1::-1] for picture in pictures])
    return Batch(torch.from_numpy(padded_batch(pictures)), sizes, targets)


def _turned(
    pixels: Pixels, corners: Floats, labels: Ints, degrees: float
) -> tuple[Pixels, Floats, Ints]:
    """Turn a tile about its centre. An object whose centre leaves the tile is ignored."""
    image = Image.fromarray(pixels).rotate(-degrees, Image.Resampling.BILINEAR, fillcolor=PADDING)
    centre = np.array(image.size) / 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = (corners - centre) @ np.array([[cos, sin], [-sin, cos]])
    stays = (np.abs(offsets.mean(axis=1)) < centre).all(axis=1)
    return np.asarray(image), offsets + centre, np.where(stays, labels, -1)


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()
