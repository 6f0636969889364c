"""What a scene's patch scores say of its regions, and of the parts of those."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import log_softmax

from labelclean.arrays import Floats, Ints, Mask, one_hot, softmax
from labelclean.dataset.masks import Area, connected
from labelclean.regions.scenes import POINTS, Scene

_PURE_FILL = 0.7  # of a cell, for it to be part of a region
_FEWEST_CELLS = 2  # of a part
_LARGEST_GAP = 12  # between a patch's logits
_BLUR_CELLS = 0.5
_AROUND = np.ones((3, 3), dtype=bool)


class Part(NamedTuple):
    """Connected cells of one region, in which the network sees one class."""

    region: int
    seen: int
    # The class that it has if the network disagrees, or else would have if it had been left out.
    rival: int
    size: int  # in cells
    points: Area | None  # its outline, finer than the cells, if the network disagrees
    measures: tuple[float, ...]  # that tell a real object from the network's mistake


def region_scores(scene: Scene, logits: Floats) -> tuple[Floats, Floats, Floats]:
    """Return (2, regions, classes) scores, sizes in whole cells, and the shares that look right.

    A patch that straddles an outline hardly counts, so a rough outline does not matter.
    """
    weights = scene.fills.power(3)
    sizes = weights.sum(axis=1) + np.float32(1e-6)
    logs = log_softmax(logits, axis=1).clip(min=-_LARGEST_GAP)
    means = weights @ logs / sizes[:, None]
    shares = np.log(weights @ np.exp(logs) / sizes[:, None] + np.exp(-_LARGEST_GAP))
    votes = weights @ one_hot(logits.argmax(axis=1), logits.shape[1])
    agreement = votes[np.arange(len(sizes)), scene.labels] / sizes
    return np.stack([means, shares]).astype(np.float32), sizes, agreement


def parts_of(scene: Scene, logits: Floats, known: Mask) -> list[Part]:
    """Divide the regions by the class that is seen. Both agreeing and other parts are returned."""
    shape, fills = scene.codes.shape[:2], scene.fills.tocoo()
    owners, is_pure = np.full(shape, -1), fills.data >= _PURE_FILL
    owners.flat[fills.coords[1][is_pure]] = fills.coords[0][is_pure]
    logs = log_softmax(logits, axis=1).clip(min=-_LARGEST_GAP).reshape(*shape, -1)
    seen = ndimage.gaussian_filter(softmax(logits).reshape(logs.shape), _BLUR_CELLS, axes=(0, 1))
    seen, given = seen.argmax(axis=2), np.append(scene.labels, -1)
    points, parts = given[scene.regions], []

    @cache
    def fill_of(label: int) -> Floats:
        by_cell = (points == label).reshape(shape[0], POINTS, shape[1], POINTS)
        return np.asarray(by_cell.mean(axis=(1, 3)))

    for label in filter(known.__getitem__, np.unique(seen).tolist()):
        # An object that reaches a cell beyond its outline has only been drawn roughly.
        is_rim = ndimage.binary_dilation(fill_of(label) >= 0.5, _AROUND) & (given[owners] != label)
        holders = np.where((seen == label) & ~is_rim, owners, -1)
        for region in np.unique(holders[holders >= 0]).tolist():
            cells, rival = holders == region, int(given[region])
            if rival == label and (rival := surrounding(scene.regions == region, points)) >= 0:
                # Had it been left out, the cells along its outline would count too.
                is_free = (seen == label) & (fill_of(label) + fill_of(rival) >= _PURE_FILL)
                cells |= ndimage.binary_dilation(cells, _AROUND) & is_free
            if rival >= 0 and known[rival] and cells.sum() >= _FEWEST_CELLS:
                for own in connected(cells, _FEWEST_CELLS):
                    measures = _measures(own, logs, label, rival)
                    finer = _points(own, logs, label, rival) if rival == given[region] else None
                    parts.append(Part(region, label, rival, int(own.pixels.sum()), finer, measures))
    return parts


def surrounding(inside: Mask, points: Ints) -> int:
    """Return the class along most of a region's outline, or -1, given each point's class."""
    beyond = np.concatenate(
        [
            *(points[1:][inside[:-1]], points[:-1][inside[1:]]),
            *(points[:, 1:][inside[:, :-1]], points[:, :-1][inside[:, 1:]]),
        ]
    )
    beyond = beyond[(beyond >= 0) & (beyond != points[inside].max(initial=-1))]
    return int(np.bincount(beyond).argmax()) if len(beyond) else -1


def _measures(cells: Area, logs: Floats, seen: int, rival: int) -> tuple[float, ...]:
    own = logs[cells.window][cells.pixels]
    margins, size = own[:, seen] - own[:, rival], np.log(len(own))
    sureness = -np.log1p(1e-3 - np.exp(own[:, seen]).mean())
    depth = np.log(ndimage.distance_transform_edt(np.pad(cells.pixels, 1)).max())
    return size, margins.mean(), depth, margins.max(), sureness, size * margins.mean() / 4


def _points(cells: Area, logs: Floats, seen: int, rival: int) -> Area:
    """Trace where the class that is seen beats the given one, within a cell of the part."""
    left, top, right, bottom = cells.bounds
    window = slice(max(top - 1, 0), bottom + 1), slice(max(left - 1, 0), right + 1)
    inside = np.zeros(logs.shape[:2], dtype=bool)
    inside[cells.window] = cells.pixels
    margins, inside = logs[window][..., seen] - logs[window][..., rival], inside[window]
    margins = np.where(ndimage.binary_dilation(inside, _AROUND), margins, margins.clip(max=-1))
    margins[inside] = margins[inside].clip(min=1)
    fine = ndimage.zoom(margins, POINTS, order=1, mode="nearest", grid_mode=True)
    return Area.of(fine > 0, POINTS * window[1].start, POINTS * window[0].start)
