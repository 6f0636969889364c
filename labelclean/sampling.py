"""Choosing rows: stratified splits that keep groups whole, and long tails."""

from collections.abc import Sequence

import numpy as np

from labelclean.arrays import Ints, Mask, rows_by
from labelclean.noise import apportion


def stratified_parts(
    labels: Ints, groups: Ints, shares: Sequence[float], rng: np.random.Generator
) -> Ints:
    """Assign each row to a part, so that every class is divided by `shares` and no group is."""
    _, labels = np.unique(labels, return_inverse=True)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    proportions = np.asarray(shares, dtype=float)
    room = np.stack([apportion(proportions, int(size), rng) for size in np.bincount(labels)])
    parts = np.zeros(len(labels), dtype=np.int64)
    members = rows_by(groups, len(sizes))
    # Large groups go first, each to a part drawn by the room left; single rows fill what remains.
    shuffled = rng.permutation(np.flatnonzero(sizes > 1))
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        classes, counts = np.unique(labels[members[group]], return_counts=True)
        overflow = (counts[:, None] - room[classes].clip(min=0)).clip(min=0).sum(axis=0)
        free = (counts @ room[classes].clip(min=0) + 1e-9 * proportions) * (proportions > 0)
        free *= overflow == overflow[proportions > 0].min()
        part = rng.choice(len(free), p=free / free.sum())
        parts[members[group]] = part
        room[classes, part] -= counts
    for label, rows in enumerate(rows_by(np.where(sizes[groups] == 1, labels, -1), len(room))):
        quota = apportion(room[label].clip(min=0).astype(float), len(rows), rng)
        parts[rng.permutation(rows)] = np.repeat(np.arange(len(proportions)), quota)
    return parts


def long_tail(labels: Ints, ratio: float, rng: np.random.Generator) -> Mask:
    """Keep rows so that class sizes fall geometrically, the largest `ratio` times the smallest."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    ranking = np.lexsort((rng.random(len(sizes)), -sizes))
    wanted = np.geomspace(sizes.max(), sizes.max() / ratio, len(sizes)).round().clip(min=1)
    members = rows_by(labels, len(sizes))
    kept = np.zeros(len(labels), dtype=bool)
    for label, count in zip(ranking, wanted.astype(int), strict=True):
        kept[rng.permutation(members[label])[:count]] = True
    return kept


def fair_sample_first(labels: Ints, count: int) -> Ints:
    """Order rows so that the first `count` are the earliest, with a few of every class.

    For rows in hash order, that sample hardly changes when rows are added.
    """
    members = rows_by(labels, int(labels.max()) + 1)
    quota = max(1, count // (4 * sum(len(rows) > 0 for rows in members)))
    later = np.ones(len(labels), dtype=bool)
    later[np.concatenate([rows[:quota] for rows in members])] = False
    order = np.argsort(later, kind="stable")
    return np.concatenate([np.sort(order[:count]), order[count:]])
