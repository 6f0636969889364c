"""The eight flips and right-angle rotations, applied to pixels and to boxes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from labelclean.arrays import Floats, Pixels
from labelclean.detector.geometry.boxes import long_side_first
from labelclean.settings import Flips

_RGB = np.dtype("V3")  # NumPy flips whole pixels much faster than their three bytes


class Flip(NamedTuple):
    """Mirrors, and then a swap of the axes. A `size` is the width and height before them."""

    mirrors_x: bool = False
    mirrors_y: bool = False
    transposes: bool = False

    def pixels(self, pixels: Pixels) -> Pixels:
        whole = pixels.view(_RGB)[:: -1 if self.mirrors_y else 1, :: -1 if self.mirrors_x else 1]
        return np.array(whole.swapaxes(0, 1) if self.transposes else whole, order="C").view(
            np.uint8
        )

    def corners(self, corners: Floats, size: tuple[int, int]) -> Floats:
        mirrored = np.where(self[:2], size - corners, corners)
        return mirrored[..., ::-1] if self.transposes else mirrored

    def inverse(self, boxes: Tensor, size: Sequence[int]) -> Tensor:
        """Return boxes that were found in the flipped picture, as they lie in the original."""
        x, y, width, height, angle = boxes.unbind(1)
        if self.transposes:
            x, y, angle = y, x, math.pi / 2 - angle
        if self.mirrors_x:
            x, angle = size[0] - x, -angle
        if self.mirrors_y:
            y, angle = size[1] - y, -angle
        return long_side_first(x, y, width, height, angle)


def allowed(flips: Flips) -> Flip:
    """Say which of the three may be done."""
    return Flip(flips != "none", flips in ("both", "all"), flips == "all")


def every_flip(flips: Flips) -> list[Flip]:
    return [Flip(*map(bool, each)) for each in np.ndindex(*(1 + may for may in allowed(flips)))]
