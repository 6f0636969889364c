"""Nearest neighbours, and groups of copies."""

import os
import sys
from functools import cache
from typing import Any

import numpy as np

from labelclean.arrays import Floats, Ints, Pixels, components

THUMBNAIL_SIDE = 8
THUMBNAIL_VALUES = 3 * THUMBNAIL_SIDE**2

_EXACT_UP_TO = 10_000
_QUERIES_PER_STEP = 1024
_SKETCH_WIDTH = 128
# A copy is far nearer than an image's eighth neighbour. Ratios are of squared distances.
_REFERENCE_NEIGHBOUR = 8
_COPY_RATIO_IN_FEATURES = 0.1
_COPY_RATIO_IN_PIXELS = 0.03
# With more copies than that, the eighth is one too. A farther neighbour needs a stricter ratio.
_FAR_NEIGHBOUR, _FAR_STRICTNESS = 64, 10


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


def thumbnail(pixels: Pixels) -> Floats:
    """Reduce (side, side, 3) pixels to the mean colours of a small grid."""
    weights = _cell_weights(len(pixels))
    rows = np.tensordot(weights, pixels.astype(np.float32), 1)
    return np.asarray(weights @ rows).ravel()


@cache
def _cell_weights(side: int) -> Floats:
    fine = np.repeat(np.eye(THUMBNAIL_SIDE, dtype=np.float32), side, axis=1)
    return np.asarray(fine.reshape(THUMBNAIL_SIDE, side, THUMBNAIL_SIDE).sum(axis=2) / side)


def find_copies(features: Floats | None, thumbnails: Floats | None, labels: Ints) -> Ints:
    """Give one number to rows that show the same picture: resized, recompressed, flipped or turned.

    The numbers only decide what is held out together, so joining too much costs little.
    """
    spaces = [] if features is None else [(sketch(features), _COPY_RATIO_IN_FEATURES)]
    if thumbnails is not None:
        spaces.append((without_orientation(thumbnails), _COPY_RATIO_IN_PIXELS))
    count = len(labels)
    if count <= 2 * _REFERENCE_NEIGHBOUR:
        return np.arange(count)
    near_links, far_links = [], []
    for points, ratio in spaces:
        distances, nearest = _nearest(points - points.mean(axis=0), min(_FAR_NEIGHBOUR, count // 2))
        first = slice(_REFERENCE_NEIGHBOUR)
        near_links.append(_links(distances[:, first], nearest[:, first], ratio))
        far_links.append(_links(distances, nearest, ratio / _FAR_STRICTNESS))
    # A tight crowd that makes up much of a class is that class, not copies of one picture.
    crowds = components(count, *np.hstack(far_links))
    cells = crowds * (labels.max() + 1) + labels
    _, cell, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    whole_classes = crowds[2 * sizes[cell] > np.bincount(labels)[labels]]
    links = np.hstack(far_links)
    links = links[:, ~np.isin(crowds[links[0]], whole_classes)]
    return components(count, *np.hstack([*near_links, links]))


def _links(distances: Floats, nearest: Ints, ratio: float) -> Ints:
    """Return the (2, m) pairs that are much closer than either's last neighbour."""
    reference = np.where(nearest[:, -1] >= 0, distances[:, -1], 0)
    close = distances < ratio * np.minimum(reference[:, None], reference[nearest])
    return np.stack([np.nonzero(close)[0], nearest[close]])


def sketch(features: Floats) -> Floats:
    """Project at random, which keeps distances well enough to tell a copy from a neighbour."""
    if features.shape[1] <= _SKETCH_WIDTH:
        return features
    shape = (features.shape[1], _SKETCH_WIDTH)
    return features @ np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def without_orientation(thumbnails: Floats) -> Floats:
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
    """Return squared distances to each point's nearest others, and their rows.

    Small sets need no faiss, which keeps its import out of the default run.
    """
    points = np.ascontiguousarray(points, dtype=np.float32)
    if len(points) > _EXACT_UP_TO:
        distances, rows = nearest_among(points, points, count + 1, cells_searched=2)
        return distances[:, 1:], rows[:, 1:]
    squares = np.einsum("ij,ij->i", points, points)
    found = []
    for start in range(0, len(points), _QUERIES_PER_STEP):
        gaps = squares - 2 * points[start : start + _QUERIES_PER_STEP] @ points.T
        np.fill_diagonal(gaps[:, start:], np.inf)
        rows = _smallest(gaps, count)
        found.append((np.take_along_axis(gaps, rows, axis=1), rows))
    gaps, rows = (np.vstack(part) for part in zip(*found, strict=True))
    order = np.argsort(gaps, axis=1, kind="stable")
    distances = (np.take_along_axis(gaps, order, axis=1) + squares[:, None]).clip(min=0)
    return distances, np.take_along_axis(rows, order, axis=1)


def _smallest(values: Floats, count: int) -> Ints:
    """Return the columns of each row's smallest values. Partitioning values beats indices."""
    limits = np.partition(values, count - 1, axis=1)[:, count - 1 : count]
    rows, columns = np.nonzero(values <= limits)
    starts = np.searchsorted(rows, np.arange(len(values)))
    order = np.lexsort((values[rows, columns], rows))
    return np.asarray(columns[order[starts[:, None] + np.arange(count)]])


def nearest_among(
    points: Floats, queries: Floats, count: int, gpu: bool = False, cells_searched: int = 16
) -> tuple[Floats, Ints]:
    """Return squared distances to each query's nearest points, and their rows; -1 if too few.

    The search is exact on a GPU, and on small sets. Otherwise it covers only the nearest cells
    of a clustering.
    """
    faiss = load_faiss()
    points, queries = (np.ascontiguousarray(x, dtype=np.float32) for x in (points, queries))
    width = points.shape[1]
    index = flat = faiss.IndexFlatL2(width)
    if gpu and faiss.get_num_gpus():
        index = faiss.index_cpu_to_all_gpus(flat, ngpu=1)
    elif len(points) > _EXACT_UP_TO:
        index = faiss.IndexIVFFlat(flat, width, int(len(points) ** 0.5))
        index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 5, 64, cells_searched
        index.train(points)
    index.add(points)
    distances, rows = index.search(queries, count)
    return distances, rows


def neighbours(points: Floats, count: int, gpu: bool = False) -> Ints:
    """Return the rows of each point's nearest others, nearest first; -1 if there are too few."""
    rows = nearest_among(points, points, count + 1, gpu)[1]
    # Among equal points, a point need not come first in its own list.
    itself_last = np.argsort(rows == np.arange(len(points))[:, None], axis=1, kind="stable")
    return np.take_along_axis(rows, itself_last[:, :count], axis=1)
