"""Finding images that are one picture: exact copies, and resized, recompressed or turned ones."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from scipy.ndimage import gaussian_filter

from labelclean.arrays import Floats, Ints, Pixels, components
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering
from labelclean.dataset.pictures import pictures
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.search import THUMBNAIL_SIDE, nearest_among, sketch, without_orientation
from labelclean.settings import AnyPath

_PRINT_SIDE = 32
_NEIGHBOURS = 8
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_CHROMA_WEIGHT = 0.25  # compression keeps brightness much better than colour
# Distances are in grey levels between thumbnails, and shares are of the distance to an image's
# eighth neighbour. Either a copy is far nearer than that, or it is nearer and within rounding.
_COPY_SHARE = 0.06
_ROUNDING, _ROUNDED_SHARE = 1.2, 0.4
# Among more copies than that, the eighth neighbour is one too.
_CROWD_ROUNDING, _CROWD_CORRELATION = 0.5, 0.99
# Two stretches of sea share a colour. Only copies also share their faint pattern.
_CORRELATION = 0.9
_CANDIDATE_SHARE = 0.2
_PAIRS_PER_STEP = 4096


class Prints:
    """Small pictures of whole images, kept in the cache."""

    def __init__(self, rendering: Rendering, cache_dir: AnyPath | None, observer: Observer) -> None:
        self._rendering, self._cache_dir, self._observer = rendering, cache_dir, observer
        self.faults: dict[bytes, str] = {}

    def of(self, images: Sequence[Content]) -> Pixels:
        """Return a print of each distinct, identified image. One that does not decode is black."""
        prints = np.zeros((len(images), _PRINT_SIDE, _PRINT_SIDE, 3), dtype=np.uint8)
        waiting = {image.digest: position for position, image in enumerate(images)}
        with Cache(self._cache_dir, "prints", asdict(self._rendering), self._observer) as cache:
            for digest, value in cache.fetch(sorted(waiting)):
                prints[waiting.pop(digest)].flat = np.frombuffer(value, dtype=np.uint8)
            missing, fresh = [images[position] for position in waiting.values()], []
            with self._observer.progress("Comparing pixels", len(missing)) as advance:
                for number, picture in pictures(missing, _PRINT_SIDE, self._rendering):
                    if isinstance(picture, str):
                        self.faults[missing[number].digest] = picture
                    else:
                        prints[waiting[missing[number].digest]] = picture
                        fresh.append((missing[number].digest, picture.tobytes()))
                    advance(1)
            cache.store(fresh)
        return prints


def same_pictures(
    images: Sequence[Content], thumbnails: Floats, features: Floats | None, prints: Prints
) -> Ints:
    """Give one number to the distinct files that show one picture."""
    if len(images) < 2:
        return np.arange(len(images))
    grids = thumbnails.reshape(len(images), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)
    luma = (grids @ _LUMA)[..., None]
    grids = (luma + _CHROMA_WEIGHT * (grids - luma)) / np.float32(thumbnails.shape[1] ** 0.5)
    pairs = _candidates(grids, features)
    involved, places = np.unique(pairs, return_inverse=True)
    if not len(involved):
        return np.arange(len(images))
    flat = grids.reshape(len(images), -1)
    references = _nearest(flat, flat[involved])[0][:, -1][places].min(axis=1)
    if len(images) <= _NEIGHBOURS:
        references[:] = _ROUNDING / _COPY_SHARE  # nothing to compare with, so rounding decides
    patterns = gaussian_filter(prints.of([images[n] for n in involved]) @ _LUMA, (0, 1, 1))
    patterns -= patterns.mean(axis=(1, 2), keepdims=True)
    patterns /= np.linalg.norm(patterns, axis=(1, 2), keepdims=True) + 1e-3

    confirmed = np.zeros(len(pairs), dtype=bool)
    for start in range(0, len(pairs), _PAIRS_PER_STEP):
        step = slice(start, start + _PAIRS_PER_STEP)
        first, second, reference = *pairs[step].T, references[step]
        bound = np.maximum(
            _COPY_SHARE * reference, (_ROUNDED_SHARE * reference).clip(max=_ROUNDING)
        )
        for grid, pattern in zip(
            _turns(grids[second]), _turns(patterns[places[step, 1]]), strict=True
        ):
            distance = np.sqrt(((grids[first] - grid) ** 2).sum(axis=(1, 2, 3)))
            correlation = np.einsum("nij,nij->n", patterns[places[step, 0]], pattern)
            confirmed[step] |= (distance < bound) & (correlation > _CORRELATION)
            confirmed[step] |= (distance < _CROWD_ROUNDING) & (correlation > _CROWD_CORRELATION)
    return components(len(images), *pairs[confirmed].T)


def _candidates(grids: Floats, features: Floats | None) -> Ints:
    """Return the (n, 2) neighbours, in either space, whose thumbnails could be one picture's."""
    unturned = without_orientation(grids)
    distances, rows = _nearest(unturned, unturned)
    if features is not None:
        points = sketch(features)
        rows = np.hstack([rows, _nearest(points, points)[1]])
    # Forgetting orientation only brings images closer, so no copy is lost by this test.
    bounds = np.maximum(_ROUNDING, _CANDIDATE_SHARE * distances[:, -1])
    own, found = np.arange(len(rows)), []
    for others in rows.T:
        near = np.linalg.norm(unturned - unturned[others], axis=1) < bounds
        found.append(np.column_stack([own, others])[near & (others != own) & (others >= 0)])
    return np.unique(np.sort(np.vstack(found), axis=1), axis=0)


def _nearest(points: Floats, queries: Floats) -> tuple[Floats, Ints]:
    centre = points.mean(axis=0)  # uncentred, single precision would blur a grey level
    count = min(_NEIGHBOURS + 1, len(points))
    squares, rows = nearest_among(points - centre, queries - centre, count, cells_searched=4)
    return np.sqrt(np.where(rows >= 0, squares, 0).clip(min=0)), rows


def _turns(squares: Floats) -> list[Floats]:
    """Return the eight ways to flip and turn (n, side, side, ...) pictures."""
    sides = (squares, squares.swapaxes(1, 2))
    return [side[:, ::down, ::across] for side in sides for down in (1, -1) for across in (1, -1)]
