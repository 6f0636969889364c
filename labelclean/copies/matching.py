"""From keypoints to candidate pairs of images, each with a rough transform."""

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.copies.keypoints import COUNT, LENGTH, WIDTH, Keypoints, Points

_TABLES, _BLOCK, _HASHED_PER_STEP = 3, 256, 65_536
# Correlations of two descriptors: enough for a vote, and enough to support a transform.
_VOTING, _SUPPORTING = 0.85, 0.75
_FEWEST_VOTES, _MOST_PARTNERS = 2, 4
_PROPOSALS = 6


def voted_pairs(keypoints: Keypoints) -> Ints:
    """Return (m, 2) images: each with the few that hold most of its keypoints' nearest matches."""
    nearest = _nearest_matches(keypoints["descriptor"])
    own, count = np.flatnonzero(nearest >= 0), len(keypoints)
    codes, votes = np.unique(own // COUNT * count + nearest[own] // COUNT, return_counts=True)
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
    present = np.flatnonzero(descriptors.any(axis=2))
    best = np.full(len(descriptors) * COUNT, _VOTING * LENGTH**2, dtype=np.float32)
    nearest = np.full(len(best), -1)

    def of(rows: Ints) -> Floats:
        return descriptors[rows // COUNT, rows % COUNT].astype(np.float32)

    for planes in np.random.default_rng(0).standard_normal((_TABLES, WIDTH, 32), dtype=np.float32):
        parts = np.array_split(present, len(present) // _HASHED_PER_STEP + 1)
        codes = np.concatenate([np.packbits(of(part) @ planes > 0).view(">u4") for part in parts])
        order = present[np.argsort(codes, kind="stable")]
        for start in range(0, len(order), _BLOCK):
            rows = order[start : start + _BLOCK]
            block, images = of(rows), (rows // COUNT).astype(np.int32)
            products = block @ block.T.copy()  # the copy avoids a slower, symmetric routine
            np.putmask(products, images[:, None] == images, 0)
            other = products.argmax(axis=1)
            product = products[np.arange(len(rows)), other]
            better = product > best[rows]
            best[rows[better]], nearest[rows[better]] = product[better], rows[other[better]]
    return nearest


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
