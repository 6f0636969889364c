"""From keypoints to candidate pairs of images, each with a rough transform."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.copies.keypoints import COUNT, LENGTH, WIDTH, Keypoints, Points
from labelclean.streaming import steps

_TABLES, _BLOCK, _HASHED_PER_STEP = 3, 256, 8192
# Correlations of two descriptors: enough for a vote, and enough to support a transform.
_VOTING, _SUPPORTING = 0.85, 0.75
_FEWEST_VOTES, _MOST_PARTNERS = 2, 4
_PROPOSALS = 6
_VOTERS_PER_STEP, _BLOCKS_PER_STEP = 8192, 4


def voted_pairs(descriptors: Ints) -> Ints:
    """Return (m, 2) images: each with the few that hold most of its keypoints' nearest matches."""
    nearest = _nearest_matches(descriptors.reshape(-1, WIDTH))
    parts = steps(len(nearest), _VOTERS_PER_STEP * COUNT)
    return np.vstack([_most_voted(nearest[part], part.start, len(descriptors)) for part in parts])


def _most_voted(nearest: Ints, start: int, count: int) -> Ints:
    own = np.flatnonzero(nearest >= 0)
    ballots = (start + own) // COUNT * count + nearest[own] // COUNT
    codes, votes = np.unique(ballots, return_counts=True)
    codes, votes = codes[votes >= _FEWEST_VOTES], votes[votes >= _FEWEST_VOTES]
    first, second = np.divmod(codes, count)
    order = np.lexsort((-votes, first))
    rank = np.arange(len(order)) - np.searchsorted(first, first)
    return np.column_stack([first, second])[order[rank < _MOST_PARTNERS]]


def _nearest_matches(descriptors: Ints) -> Ints:
    """Return each keypoint's best match in another image, or -1.

    Sorting by the signs of random projections brings like descriptors into one block, so the
    cost grows only linearly. An image has many keypoints, and can afford to miss some.
    """
    # Products of descriptors are whole numbers, of about LENGTH**2 at most.
    best = np.full(len(descriptors), int(_VOTING * LENGTH**2), dtype=np.int16)
    nearest: Ints = np.full(len(best), -1, dtype=np.int32 if len(best) < 2**31 else np.int64)
    for planes in np.random.default_rng(0).standard_normal((_TABLES, WIDTH, 32), dtype=np.float32):
        for rows in _blocks(descriptors, planes):
            other, product = _best_in_blocks(descriptors.take(rows, axis=0), rows // COUNT)
            better = product > best[rows]
            matches = np.take_along_axis(rows, other, axis=1)
            best[rows[better]], nearest[rows[better]] = product[better], matches[better]
    return nearest


def _blocks(descriptors: Ints, planes: Floats) -> Iterator[Ints]:
    """Yield (blocks, size) rows of the keypoints that are present, in the order of their hashes."""
    keys, count = np.empty(len(descriptors), dtype=np.uint64), 0
    for part in steps(len(descriptors), _HASHED_PER_STEP):
        present = np.flatnonzero(descriptors[part].any(axis=1))
        signs = descriptors[part].astype(np.float32) @ planes > 0
        codes = np.packbits(signs).view(">u4")[present].astype(np.uint64)
        keys[count : count + len(present)] = codes << 32 | (present + part.start).astype(np.uint64)
        count += len(present)
    keys[:count].sort()
    whole = keys[: count - count % _BLOCK].reshape(-1, _BLOCK)
    rest = [keys[None, whole.size : count]] * (count > whole.size)
    for some in chain((whole[part] for part in steps(len(whole), _BLOCKS_PER_STEP)), rest):
        yield some.astype(np.uint32).astype(np.int64)


def _best_in_blocks(descriptors: Ints, images: Ints) -> tuple[Ints, Floats]:
    """Return each keypoint's best match in its block, from another image, and their product."""
    points = descriptors.astype(np.float32)
    products = points @ points.mT.copy()  # the copy avoids a slower, symmetric routine
    products.reshape(len(points), -1)[:, :: images.shape[1] + 1] = 0
    other = products.argmax(axis=2)
    # Few keypoints match their own image best, and only those are searched again.
    block, row = np.nonzero(np.take_along_axis(images, other, axis=1) == images)
    products[block, row] *= images[block] != images[block, row, None]
    other[block, row] = products[block, row].argmax(axis=1)
    return other, np.take_along_axis(products, other[..., None], axis=2)[..., 0]


def consensus(ours: Keypoints, theirs: Keypoints) -> tuple[Floats, Ints]:
    """Return the (n, 2, 3) transforms that most matched keypoints agree on, and how many do.

    Points are complex numbers, so that a turn with a change of scale is a product.
    """
    pair = np.arange(len(ours))[:, None]
    products = ours["descriptor"].astype(np.float32) @ theirs["descriptor"].astype(np.float32).mT
    matched, likeness = theirs[pair, products.argmax(axis=2)], products.max(axis=2) / LENGTH**2
    flipped = ours["mirrored"] != matched["mirrored"]
    source, axis = (np.where(flipped, ours[name].conj(), ours[name]) for name in ("place", "axis"))
    target, turn = matched["place"], matched["axis"] / axis

    # Each of the best matches proposes a transform. Its error grows with the distance.
    tried = (pair, np.argsort(-likeness, axis=1)[:, :_PROPOSALS], None)
    reach = turn[tried] * (source[:, None] - source[tried])
    agrees = (
        (np.abs(target[:, None] - target[tried] - reach) < 2 + 0.3 * np.abs(reach))
        & (np.abs(turn[:, None] / turn[tried] - 1) < 0.55)
        & (flipped[:, None] == flipped[tried])
        & (likeness[:, None] > _SUPPORTING)
    )
    winner = (pair[:, 0], agrees.sum(axis=2).argmax(axis=1))
    inliers = agrees[winner]
    for tolerance in (4, 2):
        factor, shear, shift = _fit(source, target, turn, inliers)
        errors = np.abs(factor * source + shear * source.conj() + shift - target)
        inliers = agrees[winner] & (errors < tolerance)
    factor, shear, shift = _fit(source, target, turn, inliers)
    down = np.where(flipped[tried][winner], -1j, 1j) * (factor - shear)
    columns = np.hstack([factor + shear, down, shift])
    return np.stack([columns.real, columns.imag], axis=1).astype(np.float32), inliers.sum(axis=1)


def _fit(source: Points, target: Points, turn: Points, used: Mask) -> tuple[Points, ...]:
    """Fit target = factor * source + shear * conj(source) + shift, by least squares.

    Where the points lie too close to tell, the keypoints' own turns decide, and there is no shear.
    """
    terms = np.stack([source, source.conj(), np.ones_like(source)], axis=1) * used[:, None]
    prior = np.array([20, 200, 1e-3], dtype=np.float32)
    right = terms.conj() @ target[..., None]
    right[:, 0, 0] += prior[0] * ((turn * used).sum(axis=1) + 1e-3) / (used.sum(axis=1) + 1e-3)
    return tuple(np.linalg.solve(terms.conj() @ terms.mT + np.diag(prior), right).swapaxes(0, 1))
