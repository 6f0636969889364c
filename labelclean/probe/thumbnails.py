"""An image's mean colours in a small grid, which are kept with its features."""

from functools import cache

import numpy as np

from labelclean.arrays import Floats, Pixels

THUMBNAIL_SIDE = 8
THUMBNAIL_VALUES = 3 * THUMBNAIL_SIDE**2


def thumbnail(pixels: Pixels) -> Floats:
    """Reduce (side, side, 3) pixels to the mean colours of a small grid."""
    weights = _cell_weights(len(pixels))
    rows = np.tensordot(weights, pixels.astype(np.float32), 1)
    return np.asarray(weights @ rows).ravel()


def extremes_of(thumbnails: Floats) -> Floats:
    """Return the lowest and the highest value of each thumbnail, which show a blank image."""
    return np.stack([thumbnails.min(axis=-1), thumbnails.max(axis=-1)], axis=-1)


@cache
def _cell_weights(side: int) -> Floats:
    fine = np.repeat(np.eye(THUMBNAIL_SIDE, dtype=np.float32), side, axis=1)
    return np.asarray(fine.reshape(THUMBNAIL_SIDE, side, THUMBNAIL_SIDE).sum(axis=2) / side)
