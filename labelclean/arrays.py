"""Array type names, and the few array operations that several layers share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Names = NDArray[np.object_]
Pixels = NDArray[np.uint8]


def softmax(logits: Floats) -> Floats:
    """Turn (n, classes) logits into probabilities."""
    shares: Floats = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares


def unit_rows(points: Floats) -> Floats:
    """Scale each row of (n, d) points to length one, in place. Zero rows stay zero."""
    points /= np.maximum(np.sqrt(np.einsum("ij,ij->i", points, points)), 1e-30)[:, None]
    return points


def one_hot(labels: Ints, class_count: int) -> Floats:
    """Return (n, classes) indicators. A label of -1 gives a row of zeros."""
    return np.asarray(labels[:, None] == np.arange(class_count), dtype=np.float32)


def sum_by(keys: Ints, values: Floats, key_count: int) -> Floats:
    """Add up the rows of (n, d) values that share a key."""
    from scipy.sparse import csr_array

    ones = np.ones(len(keys), dtype=values.dtype)
    members = csr_array((ones, (keys, np.arange(len(keys)))), shape=(key_count, len(keys)))
    return np.asarray(members @ values)


def rows_by(keys: Ints, key_count: int) -> list[Ints]:
    """List the rows that hold each key from 0 to key_count - 1, in their own order."""
    order = np.argsort(keys, kind="stable")
    edges = np.searchsorted(keys[order], np.arange(key_count + 1))
    return [order[edges[key] : edges[key + 1]] for key in range(key_count)]


def components(count: int, first: Ints, second: Ints) -> Ints:
    """Number the sets formed by linking first[i] with second[i], in order of appearance."""
    if np.array_equal(first, second):
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), dtype=bool), (first, second)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1], dtype=np.int64)


def join_groupings(*groupings: Ints) -> Ints:
    """Return the finest grouping that keeps together whatever any of the given ones does."""
    count = len(groupings[0])
    leaders = []
    for grouping in groupings:
        _, first_rows, members = np.unique(grouping, return_index=True, return_inverse=True)
        leaders.append(first_rows[members])
    return components(count, np.tile(np.arange(count), len(groupings)), np.concatenate(leaders))
