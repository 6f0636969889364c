"""Nearest neighbours, and groups of copies."""

import os
import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats, Ints, components

THUMBNAIL_SIDE = 8
THUMBNAIL_VALUES = 3 * THUMBNAIL_SIDE**2

_EXACT_UP_TO = 10_000
_QUERIES_PER_STEP = 1024
_SKETCH_WIDTH = 128
# A copy is far nearer than an image's eighth neighbour. Ratios are of squared distances.
_REFERENCE_NEIGHBOUR = 8
_COPY_RATIO_IN_FEATURES = 0.1
_COPY_RATIO_IN_PIXELS = 0.03


def load_faiss() -> Any:
    """Import faiss in a way that is safe beside torch."""
    if sys.platform == "darwin":
        # Each bundles an OpenMP runtime. They coexist only in this order, with faiss on one thread.
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
        import torch  # noqa: F401
    import faiss

    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)
    return faiss


def thumbnail(pixels: NDArray[np.uint8]) -> Floats:
    """Reduce (side, side, 3) pixels to the mean colours of a small grid."""
    weights = _cell_weights(len(pixels))
    rows = np.tensordot(weights, pixels.astype(np.float32), 1)
    return np.asarray(weights @ rows).ravel()


@cache
def _cell_weights(side: int) -> Floats:
    fine = np.repeat(np.eye(THUMBNAIL_SIDE, dtype=np.float32), side, axis=1)
    return np.asarray(fine.reshape(THUMBNAIL_SIDE, side, THUMBNAIL_SIDE).sum(axis=2) / side)


def find_copies(features: Floats, thumbnails: Floats | None) -> Ints:
    """Give one number to rows that show the same picture: resized, recompressed, flipped or turned.

    The numbers only decide what is held out together, so joining too much costs little.
    """
    spaces = [(_sketch(features), _COPY_RATIO_IN_FEATURES)]
    if thumbnails is not None:
        spaces.append((_without_orientation(thumbnails), _COPY_RATIO_IN_PIXELS))
    links = [np.zeros((2, 0), dtype=np.int64)]
    for points, ratio in spaces if len(features) > 2 * _REFERENCE_NEIGHBOUR else []:
        distances, neighbours = _nearest(points - points.mean(axis=0), _REFERENCE_NEIGHBOUR)
        reference = np.where(neighbours[:, -1] >= 0, distances[:, -1], 0)
        close = distances < ratio * np.minimum(reference[:, None], reference[neighbours])
        links.append(np.stack([np.nonzero(close)[0], neighbours[close]]))
    return components(len(features), *np.hstack(links))


def _sketch(features: Floats) -> Floats:
    """Project at random, which keeps distances well enough to tell a copy from a neighbour."""
    if features.shape[1] <= _SKETCH_WIDTH:
        return features
    shape = (features.shape[1], _SKETCH_WIDTH)
    return features @ np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def _without_orientation(thumbnails: Floats) -> Floats:
    """Flips change only the signs of cosine coefficients, and quarter turns also transpose them."""
    steps = np.arange(THUMBNAIL_SIDE, dtype=np.float32)
    basis = np.cos(np.pi / THUMBNAIL_SIDE * np.outer(steps, steps + 0.5))
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    grids = thumbnails.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3).transpose(0, 3, 1, 2)
    sizes = np.abs(basis @ grids @ basis.T)
    above_diagonal = steps[:, None] < steps
    ordered = np.where(above_diagonal, np.maximum(sizes, sizes.mT), np.minimum(sizes, sizes.mT))
    return np.asarray(ordered.reshape(len(thumbnails), -1))


def _nearest(points: Floats, count: int) -> tuple[Floats, Ints]:
    """Return squared distances to each point's nearest others, ascending, and their rows."""
    points = np.ascontiguousarray(points, dtype=np.float32)
    if len(points) > _EXACT_UP_TO:
        return _nearest_approximately(points, count)
    squares = np.einsum("ij,ij->i", points, points)
    found = []
    for start in range(0, len(points), _QUERIES_PER_STEP):
        gaps = squares - 2 * points[start : start + _QUERIES_PER_STEP] @ points.T
        np.fill_diagonal(gaps[:, start:], np.inf)
        rows = np.argpartition(gaps, count - 1, axis=1)[:, :count]
        found.append((np.take_along_axis(gaps, rows, axis=1), rows))
    gaps, rows = (np.vstack(part) for part in zip(*found, strict=True))
    order = np.argsort(gaps, axis=1, kind="stable")
    distances = (np.take_along_axis(gaps, order, axis=1) + squares[:, None]).clip(min=0)
    return distances, np.take_along_axis(rows, order, axis=1)


def _nearest_approximately(points: Floats, count: int) -> tuple[Floats, Ints]:
    """Search only the nearest cells of a clustering, where a copy nearly always is."""
    faiss = load_faiss()
    width, cells = points.shape[1], int(len(points) ** 0.5)
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(width), width, cells)
    index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 5, 64, 2
    index.train(points)
    index.add(points)
    distances, rows = index.search(points, count + 1)
    return distances[:, 1:], rows[:, 1:]
