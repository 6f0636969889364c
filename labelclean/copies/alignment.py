"""Refining the affine transform that lays one print over another."""

import numpy as np

from labelclean.arrays import Floats, Mask
from labelclean.copies.imaging import SIDE, blur, blur_within, correlation, grid, warp

# The eight ways to flip an image and turn it by quarters. The first leaves it as it is.
ORIENTATIONS = np.array(
    [
        np.roll(np.diag([across, down]), swapped, axis=0) @ np.eye(2, 3)
        for swapped in (0, 1)
        for down in (1, -1)
        for across in (1, -1)
    ],
    dtype=np.float32,
)

_STRIDE, _STEPS = 2, 4
_DAMPING = np.diag(np.array([100, 100, 0.1] * 2, dtype=np.float32))
_OVERSTEP = 1.3  # noise in the slopes shortens every step
_CORNERS = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [2 / SIDE] * 4], dtype=np.float32) * SIDE / 2
_LEAST_MOVE = 0.1  # of a corner, in pixels


def texture(images: Floats, mask: Floats) -> Floats:
    """Return the detail that alignment follows, with even contrast. Off the mask it is NaN."""
    detail = blur_within(images, mask, 1.5, _STRIDE) - blur_within(images, mask, 3.5, _STRIDE)
    known = mask[:, ::_STRIDE, ::_STRIDE]
    detail /= np.sqrt(blur(known * detail**2, 4, _STRIDE) + 0.01)
    return np.where(known > 0, detail, np.nan)


def agreement(ours: Floats, theirs: Floats, transforms: Floats) -> Floats:
    """Correlate textures where the transforms make them overlap."""
    warped = warp(theirs, transforms)
    unseen = np.isnan(ours + warped)
    return correlation(np.where(unseen, 0, ours), np.where(unseen, 0, warped))


def align(ours: Floats, theirs: Floats, transforms: Floats) -> tuple[Floats, Mask]:
    """Refine transforms from our textures to theirs, and say which leave the frame in place."""
    transforms = _refined(ours, theirs, transforms)
    unmoved = nearest_orientation(transforms)
    shifts = np.linalg.norm((transforms - unmoved) @ _CORNERS, axis=1)
    # In a faint image the refinement follows noise, and gains little by it.
    no_gain = 1 - agreement(ours, theirs, unmoved) < 1.5 * (1 - agreement(ours, theirs, transforms))
    in_place = no_gain | (shifts.max(axis=1) < _LEAST_MOVE)
    transforms[in_place] = unmoved[in_place]
    return transforms, in_place


def nearest_orientation(transforms: Floats) -> Floats:
    """Round each transform to a flip or a quarter turn."""
    return np.asarray(
        ORIENTATIONS[np.einsum("nij,kij->nk", transforms, ORIENTATIONS).argmax(axis=1)]
    )


def _refined(ours: Floats, theirs: Floats, transforms: Floats) -> Floats:
    """Take inverse compositional Lucas-Kanade steps, giving large residuals less weight."""
    count, points = len(ours), grid(_STRIDE)
    slopes = (
        np.array(np.gradient(ours, _STRIDE, axis=(2, 1))).swapaxes(0, 1).reshape(count, 2, 1, -1)
    )
    jacobian = (np.where(np.isnan(slopes), 0, slopes) * points).reshape(count, 6, -1)
    for _ in range(_STEPS):
        residuals = (warp(theirs, transforms) - ours).reshape(count, 1, -1)
        seen = ~np.isnan(residuals)
        residuals[~seen] = 0
        weighted = jacobian * (seen / (1 + residuals**2))
        step = np.linalg.solve(weighted @ jacobian.mT + _DAMPING, weighted @ residuals.mT)
        transforms = transforms - _OVERSTEP * transforms[..., :2] @ step.reshape(count, 2, 3)
    return transforms


def inverted(transforms: Floats) -> Floats:
    """Invert (n, 2, 3) transforms."""
    linear = np.linalg.pinv(transforms[..., :2])
    return np.concatenate([linear, -linear @ transforms[..., 2:]], axis=2)
