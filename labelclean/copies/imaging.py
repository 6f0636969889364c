"""Blurring and sampling batches of small, square, grey images.

Positions are (x, y) from the centre. They and all lengths are in pixels of a print, which has
SIDE of them, also where an image has been reduced further.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from labelclean.arrays import Floats, Pixels

SIDE = 64
_BLACK, _WHITE = 8, 250


def centres(stride: int = 1) -> Floats:
    """Return the positions of the pixels along one side of a print reduced by `stride`."""
    return (np.arange(SIDE // stride, dtype=np.float32) + 0.5) * stride - SIDE / 2


@cache
def grid(stride: int = 1) -> Floats:
    """Return every pixel's position, as (3, pixels) homogeneous coordinates."""
    x, y = np.meshgrid(centres(stride), centres(stride))
    return np.stack([x.ravel(), y.ravel(), np.ones_like(x.ravel())])


def blur(images: Floats, sigma: float, stride: int = 1) -> Floats:
    """Blur (n, side, side) images, and give the result at every `stride` pixels of a print."""
    down, across = _gaussian(sigma, SIDE // images.shape[1], stride)
    return np.asarray(down @ images @ across)


@cache
def _gaussian(sigma: float, stride_in: int, stride_out: int) -> tuple[Floats, Floats]:
    weights = np.exp(-0.5 * ((centres(stride_out)[:, None] - centres(stride_in)) / sigma) ** 2)
    weights[weights < 1e-4] = 0  # products too small for single precision are slow
    weights /= weights.sum(axis=1, keepdims=True)
    return weights, weights.T.copy()


def blur_within(images: Floats, mask: Floats, sigma: float, stride: int = 1) -> Floats:
    """Blur as if the pixels outside the mask were not there."""
    return blurring_within(mask, sigma, stride)(images)


def blurring_within(mask: Floats, sigma: float, stride: int = 1) -> Callable[[Floats], Floats]:
    """Return what does `blur_within`, for several batches under one mask."""
    weights = np.maximum(blur(mask, sigma, stride), 1e-6)
    return lambda images: blur(images * mask, sigma, stride) / weights


def sample(images: Floats, x: Floats, y: Floats) -> Floats:
    """Interpolate (n, side, side) images at (n, points) positions. Edges are repeated."""
    count, side, _ = images.shape
    x, y = ((v * (side / SIDE) + (side - 1) / 2).clip(0, side - 1.001) for v in (x, y))
    left, top = np.floor(x), np.floor(y)
    x -= left
    y -= top
    index = (top * side + left).astype(np.intp) + side * side * np.arange(count)[:, None]
    flat = images.ravel()
    a, b, c, d = (flat[step:].take(index) for step in (0, 1, side, side + 1))
    a += (b - a) * x
    c += (d - c) * x
    return np.asarray(a + (c - a) * y)


def warp(images: Floats, transforms: Floats) -> Floats:
    """Look up each pixel where its (2, 3) transform sends it. Beyond the image, give NaN."""
    x, y = (transforms @ grid(SIDE // images.shape[1])).swapaxes(0, 1)
    values = sample(images, x, y)
    values[np.maximum(np.abs(x), np.abs(y)) > SIDE / 2] = np.nan
    return values.reshape(images.shape)


def content(images: Pixels) -> Floats:
    """Return ones, with zeros at the black or white that pads an image or fills turned corners."""
    mask = np.ones(images.shape, dtype=np.float32)
    for plain in (images <= _BLACK, images >= _WHITE):
        some = plain[:, [0, -1]].any(axis=(1, 2)) | plain[:, :, [0, -1]].any(axis=(1, 2))
        if some.any():
            # Blank pixels reach an edge of the image in a straight line.
            blank = np.zeros_like(plain := plain[some])
            for axis, way in ((1, ()), (1, 1), (2, ()), (2, 2)):
                blank |= np.flip(np.logical_and.accumulate(np.flip(plain, way), axis), way)
            mask[some] *= blur(blank.astype(np.float32), 1.0) < 0.01
    return mask


def filled(images: Pixels, mask: Floats) -> Floats:
    """Continue the content smoothly over what is masked out, which leaves no edge there."""
    result, some = images.astype(np.float32), ~mask.all(axis=(1, 2))
    grey, mask = result[some], mask[some]
    far = blur_within(grey, mask, 12)
    near = (blur(grey * mask, 2.5) + 0.01 * far) / (blur(mask, 2.5) + 0.01)
    result[some] = near + mask * (grey - near)
    return result


def dot(ours: Floats, theirs: Floats) -> Floats:
    """Sum the products of each pair of images."""
    return np.asarray(np.einsum("nij,nij->n", ours, theirs))


def correlation(ours: Floats, theirs: Floats) -> Floats:
    """Correlate each pair of images, whose means are zero already. Blank ones give 0."""
    return np.asarray(dot(ours, theirs) / np.sqrt(dot(ours, ours) * dot(theirs, theirs) + 1e-3))
