"""Nearest neighbours."""

import os
import sys
from typing import Any

import numpy as np

from labelclean.arrays import Floats, Ints, rows_by
from labelclean.runtime.hardware import gpu_signs
from labelclean.settings import Device
from labelclean.streaming import Rows, mapped, select, steps

_EXACT_UP_TO = 10_000
_QUERIES_PER_STEP = 256
_POINTS_PER_CELL, _CELLS_SEARCHED, _OWN_CELLS = 64, 16, 2
_MOST_GPU_NEIGHBOURS = 2048
_OLDEST_FAISS_CARD = (7, 0)  # Volta. On an older one, faiss aborts the process.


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


def search_gpu(requested: Device) -> int | None:
    """Return the card that torch uses, if faiss has kernels for it."""
    if requested not in ("auto", "cuda") or (requested == "auto" and not gpu_signs()):
        return None
    import torch

    from labelclean.runtime.device import choose_device

    device = choose_device(requested)
    usable = (
        device.type == "cuda" and torch.cuda.get_device_capability(device) >= _OLDEST_FAISS_CARD
    )
    return device.index if usable else None


def nearest_others(source: Rows, count: int) -> tuple[Floats, Ints]:
    """Return squared distances to each point's nearest others, and their rows.

    Small sets need no faiss, which keeps its import out of the default run.
    """
    if len(source) > _EXACT_UP_TO:
        return _nearest_in_cells(source, count)
    # Uncentred, single precision would blur small distances.
    points = source[:]
    points = np.ascontiguousarray(points - points.mean(axis=0), dtype=np.float32)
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


def _nearest_in_cells(source: Rows, count: int) -> tuple[Floats, Ints]:
    """Search each point's nearest cells of a clustering. One cell is in memory at a time."""
    faiss, cell_count = load_faiss(), int(len(source) ** 0.5)
    sample = source[:: max(1, len(source) // (_POINTS_PER_CELL * cell_count))]
    centre = sample.mean(axis=0)
    points = select(source, convert=lambda part: np.asarray(part - centre, dtype=np.float32))
    clustering = faiss.Kmeans(len(centre), cell_count, niter=5, min_points_per_centroid=1)
    clustering.train(sample - centre)
    cells = mapped(lambda part: clustering.index.search(part, _OWN_CELLS)[1], points)
    distances = np.full((cells.size, count + 1), np.inf, dtype=np.float32)
    nearest = np.full(distances.shape, -1)
    for middle, members, asking in zip(
        clustering.centroids,
        rows_by(cells[:, 0], cell_count),
        rows_by(cells.ravel(), cell_count),
        strict=True,
    ):
        if len(members):
            known = points[members] - middle
            for part in steps(len(asking)):
                some = asking[part]
                gaps, places = faiss.knn(points[some // _OWN_CELLS] - middle, known, count + 1)
                is_other = (places >= 0) & (members[places] != some[:, None] // _OWN_CELLS)
                distances[some] = np.where(is_other, gaps, np.inf)
                nearest[some] = np.where(is_other, members[places], -1)
    distances, nearest = distances.reshape(len(source), -1), nearest.reshape(len(source), -1)
    order = mapped(lambda part: np.argsort(part, axis=1, kind="stable")[:, :count], distances)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(nearest, order, 1)


def _smallest(values: Floats, count: int) -> Ints:
    """Return the columns of each row's smallest values. Partitioning values beats indices."""
    limits = np.partition(values, count - 1, axis=1)[:, count - 1 : count]
    rows, columns = np.nonzero(values <= limits)
    starts = np.searchsorted(rows, np.arange(len(values)))
    order = np.lexsort((values[rows, columns], rows))
    return np.asarray(columns[order[starts[:, None] + np.arange(count)]])


def nearest_among(
    points: Floats, queries: Floats, count: int, gpu: int | None = None
) -> tuple[Floats, Ints]:
    """Return squared distances to each query's nearest points, and their rows; -1 if too few.

    The search is exact on the card numbered `gpu`, and on small sets. Otherwise it covers only
    the nearest cells of a clustering.
    """
    faiss = load_faiss()
    points, queries = (np.ascontiguousarray(x, dtype=np.float32) for x in (points, queries))
    width = points.shape[1]
    index = flat = faiss.IndexFlatL2(width)
    if gpu is not None and count <= _MOST_GPU_NEIGHBOURS and gpu < faiss.get_num_gpus():
        index = faiss.index_cpu_to_gpus_list(flat, gpus=[gpu])
    elif len(points) > _EXACT_UP_TO:
        index = faiss.IndexIVFFlat(flat, width, int(len(points) ** 0.5))
        index.cp.niter, index.cp.max_points_per_centroid = 5, _POINTS_PER_CELL
        index.nprobe = _CELLS_SEARCHED
        index.train(points)
    index.add(points)
    distances, rows = index.search(queries, count)
    return distances, rows


def neighbours(points: Floats, count: int, gpu: int | None = None) -> Ints:
    """Return the rows of each point's nearest others, nearest first; -1 if there are too few."""
    rows = nearest_among(points, points, count + 1, gpu)[1]
    # Among equal points, a point need not come first in its own list.
    itself_last = np.argsort(rows == np.arange(len(points))[:, None], axis=1, kind="stable")
    return np.take_along_axis(rows, itself_last[:, :count], axis=1)
