"""Sharpness and exposure, measured on a small copy of an image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelclean.arrays import Floats, Pixels

Measures = NDArray[np.void]

SIDE = 256  # images are fitted inside this square, and never enlarged
MEASURES = np.dtype(
    [
        ("sharpness", "<f4"),  # a logarithm; NaN if the image is too small or too flat to have any
        ("highlights", "<f4"),  # the level that 0.1% of the pixels reach in some channel
        ("shadows", "<f4"),  # the grey level that 1% of the pixels stay under
        ("clipped", "<f4"),  # the share of the channels' values that are at their maximum
        ("is_on_white", "?"),
    ]
)

_MIDDLE_SIDE, _COARSE_SIDE, _SMALLEST_SIDE = 128, 32, 12
# Sharpness compares fine detail with coarse. The weights sum to 0.3 and not to zero: heavy blur
# leaves only rounding noise at the fine scale, and then shows as a loss at the coarse one.
_SCALE_WEIGHTS = np.array([2 / 3, 1 / 3, -0.7])
_FLAT, _FEATURELESS = 0.5, 3  # grey levels of coarse detail: in one direction, and in every one
_SHADOW_QUANTILE, _HIGHLIGHT_QUANTILE = 0.01, 0.999
_WHITE, _DARK = 250, 100
_PLAIN_EDGE_SHARE = 0.98


def measure(pixels: Pixels) -> tuple[float, float, float, float, bool]:
    """Return the `MEASURES` of (height, width, 3) pixels."""
    grey = Image.fromarray(pixels).convert("L")
    levels = np.asarray(grey)
    red, green, blue = channels = np.moveaxis(pixels[::2, ::2], 2, 0).copy()
    highlights = _quantile(np.maximum(np.maximum(red, green), blue), _HIGHLIGHT_QUANTILE)
    shadows = _quantile(levels[::2, ::2], _SHADOW_QUANTILE)
    is_on_white = shadows < _DARK and _has_white_margins(levels)
    clipped = np.count_nonzero(channels >= _WHITE) / channels.size
    return _sharpness(grey), highlights, shadows, float(clipped), is_on_white


def _sharpness(grey: Image.Image) -> float:
    """Take the least sharp of four directions, since motion blurs along only one."""
    if min(grey.size) < _SMALLEST_SIDE:
        return np.nan
    fine = grey.convert("F")
    middle = _reduced(fine, _MIDDLE_SIDE)
    coarse = _reduced(middle, min(_COARSE_SIDE, max(fine.size) // 4))
    detail = np.array([_detail(np.asarray(image)) for image in (fine, middle, coarse)])
    if detail[-1].max() < _FEATURELESS:
        return np.nan
    # Stripes have no detail along them at any scale, and that is no blur.
    textured = detail[:, detail[-1] >= _FLAT]
    return float((_SCALE_WEIGHTS @ np.log(textured + 1e-3)).min())


def _reduced(image: Image.Image, side: int) -> Image.Image:
    scale = min(1, side / max(image.size))
    width, height = (max(3, round(length * scale)) for length in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


def _detail(levels: Floats) -> list[float]:
    """Return the 4-norm of the second differences in each direction.

    With the fourth power, a few crisp edges suffice in an image that is mostly sky or sea.
    """
    height, width = levels.shape

    def shifted(down: int, across: int) -> Floats:
        return levels[1 + down : height - 1 + down, 1 + across : width - 1 + across]

    twice, norms = 2 * shifted(0, 0), []
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        squares = shifted(down, across) + shifted(-down, -across)
        squares -= twice
        squares *= squares
        norms.append(float(np.einsum("ij,ij->", squares, squares) / squares.size) ** 0.25)
    return norms


def _quantile(levels: Pixels, share: float) -> float:
    counts = np.bincount(levels.ravel(), minlength=256)
    return float(np.searchsorted(counts.cumsum(), share * levels.size))


def _has_white_margins(levels: Pixels) -> bool:
    """Two opposite edges are white in a product photo, a scan or a padded image."""
    edges = (levels[[0, -1]], levels[:, [0, -1]])
    return any((pair >= _WHITE).mean() > _PLAIN_EDGE_SHARE for pair in edges)
