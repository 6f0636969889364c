"""Measuring what int8 does to a network's features, on pictures that are nobody's data."""

from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw

from labelclean.arrays import Pixels
from labelclean.probe.backbones import Backbone
from labelclean.probe.floating_point import FloatEngine
from labelclean.probe.int8 import Int8Engine
from labelclean.runtime.observer import Observer

_PICTURES = 12
_SIDE_PX = 98


@cache
def int8_error(backbone: Backbone) -> float:
    """Return the mean squared difference from fp32, once each feature has unit variance."""
    rng = np.random.default_rng(0)
    pixels = np.stack([_shapes(2 + n**2, rng) for n in range(_PICTURES)])
    exact = FloatEngine(backbone, torch.device("cpu"), torch.float32, Observer())(pixels)
    rounded = Int8Engine(backbone, Observer())(pixels)
    with np.errstate(all="ignore"):  # NaN passes no limit
        return float(np.mean((rounded - exact) ** 2 / (exact.var(axis=0) + 1e-12)))


def _shapes(count: int, rng: np.random.Generator) -> Pixels:
    """Draw ever smaller shapes over each other, which gives edges at all scales as photos have."""
    picture, tint = Image.new("RGB", (_SIDE_PX, _SIDE_PX)), rng.integers(0, 100, 3)
    draw = ImageDraw.Draw(picture)
    for radius in np.geomspace(2 * _SIDE_PX, 3, count):
        x, y = rng.uniform(0, _SIDE_PX, 2)
        colour = tuple(tint + rng.integers(0, 100) + rng.integers(0, 56, 3))
        sides, turn = rng.integers(3, 9), rng.uniform(0, 360)
        draw.regular_polygon((x, y, radius), int(sides), turn, colour)
    return np.asarray(picture)
