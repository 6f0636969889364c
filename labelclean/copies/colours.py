"""Comparing images by a small grid of mean colours, which also serves those without keypoints."""

import numpy as np
from scipy.fft import dctn

from labelclean.arrays import Floats, Ints, Mask
from labelclean.copies.alignment import ORIENTATIONS
from labelclean.copies.imaging import warp
from labelclean.copies.prints import COLOUR_SIDE
from labelclean.search import nearest_others
from labelclean.streaming import mapped, select

_NEIGHBOURS = 8
# Compression keeps brightness much better than colour. Weighted, distances are in grey levels.
_WEIGHTS = np.array([1, 0.2, 0.2], dtype=np.float32) / COLOUR_SIDE
# Shares are of the distance to an image's eighth neighbour. Either a copy is far nearer than
# that, or it is nearer and within rounding.
_COPY_SHARE = 0.06
_ROUNDING, _ROUNDED_SHARE = 1.2, 0.6
_CROWD_ROUNDING = 0.5  # among many copies, the eighth neighbour is one too
_SATURATED, _MOST_HUE_SHIFT, _MOST_CELL_CHANGE = 8, np.pi / 4, 15


def close_pairs(colours: Floats) -> tuple[Ints, Floats]:
    """Return the (m, 2) images whose colours agree in some orientation, and that orientation."""
    grids = select(colours, convert=lambda part: part * _WEIGHTS)
    bounds, count = np.full(len(grids), _ROUNDING), min(_NEIGHBOURS, len(colours) - 1)
    if count == _NEIGHBOURS:
        squares, nearest = nearest_others(select(grids, convert=_flat), count)
        reference = np.sqrt(np.where(nearest[:, -1] >= 0, squares[:, -1], 0))
        bounds = np.maximum(_COPY_SHARE * reference, np.minimum(_ROUNDED_SHARE * reference, bounds))
    squares, nearest = nearest_others(mapped(_without_orientation, grids), count)
    bounds = np.minimum(bounds[:, None], bounds[nearest]).clip(min=_CROWD_ROUNDING)
    # Forgetting orientation only brings images closer, so no copy is lost by this test.
    near = (squares < bounds**2) & (nearest >= 0)
    pairs, bounds = np.column_stack([np.nonzero(near)[0], nearest[near]]), bounds[near]
    gaps = mapped(lambda some: _gaps(grids[some[:, 0]], grids[some[:, 1]]), pairs)
    close = np.sqrt(gaps.min(axis=1)) < bounds
    return pairs[close], ORIENTATIONS[gaps[close].argmin(axis=1)]


def _flat(grids: Floats) -> Floats:
    return grids.reshape(len(grids), -1)


def _gaps(ours: Floats, theirs: Floats) -> Floats:
    """Return (n, orientations) squared distances."""
    return np.column_stack(
        [((ours - turned(theirs, way)) ** 2).sum(axis=(1, 2, 3)) for way in ORIENTATIONS]
    )


def _without_orientation(grids: Floats) -> Floats:
    """Flips change only the signs of cosine coefficients, and quarter turns also transpose them."""
    sizes = np.abs(dctn(grids, axes=(1, 2), norm="ortho")).transpose(0, 3, 1, 2)
    above_diagonal = ~np.tri(COLOUR_SIDE, dtype=bool)
    ordered = np.where(above_diagonal, np.maximum(sizes, sizes.mT), np.minimum(sizes, sizes.mT))
    return _flat(ordered)


def turned(colours: Floats, transforms: Floats) -> Floats:
    """Lay (n, side, side, 3) colours in the frame that the transforms start from."""
    ways = np.broadcast_to(transforms, (len(colours), 2, 3))
    return np.stack([warp(colours[..., band].astype(np.float32), ways) for band in range(3)], 3)


def saturation(colours: Floats, side: int) -> Floats:
    """Return roughly how far the brightest of red, green and blue lies above grey, at this size."""
    excess = 1.5 * np.hypot(colours[..., 1], colours[..., 2], dtype=np.float32)
    return np.asarray(excess.repeat(side // COLOUR_SIDE, 1).repeat(side // COLOUR_SIDE, 2))


def differences(ours: Floats, theirs: Floats) -> tuple[Floats, Floats, Mask]:
    """Compare grids that lie over each other.

    Returns how far a typical cell has changed; how far the colours have, beyond what brightening
    does; and whether they show things of different colours, which no small shift of hue explains.
    """
    ours, theirs = (
        grids.reshape(-1, COLOUR_SIDE**2, 3).astype(np.float32) for grids in (ours, theirs)
    )
    overall = np.median(np.abs(ours - theirs).sum(axis=2), axis=1)
    here, there = (grids[..., 1] + 1j * grids[..., 2] for grids in (ours, theirs))
    brightening = (theirs[..., 0].mean(axis=1) + 1) / (ours[..., 0].mean(axis=1) + 1)
    tint = np.abs(there - brightening[:, None] * here).mean(axis=1)
    product = (there * here.conj()).mean(axis=1)
    shift = product / ((np.abs(here) ** 2).mean(axis=1) + 1e-3)
    both_coloured = np.minimum(np.abs(here).max(axis=1), np.abs(there).max(axis=1)) > _SATURATED
    recoloured = (np.abs(np.angle(shift)) > _MOST_HUE_SHIFT) | (
        np.abs(there - shift[:, None] * here).max(axis=1) > _MOST_CELL_CHANGE
    )
    return overall, tint, both_coloured & recoloured
