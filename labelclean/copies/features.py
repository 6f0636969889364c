"""Near copies among samples whose pixels were not compared: the user's features, and crops."""

import numpy as np

from labelclean.arrays import Floats, Ints, components
from labelclean.search import nearest_others
from labelclean.streaming import Rows, mapped

_SKETCH_WIDTH = 128
# A copy is far nearer than a sample's eighth neighbour. Ratios are of squared distances.
_REFERENCE_NEIGHBOUR, _COPY_RATIO = 8, 0.1
# With more copies than that, the eighth is one too. A farther neighbour needs a stricter ratio.
_FAR_NEIGHBOUR, _FAR_COPY_RATIO = 64, 0.01


def copies_in_features(features: Rows, labels: Ints) -> Ints:
    """Give one number to rows that nearly coincide. It only decides what is held out together."""
    count = len(labels)
    if count <= 2 * _REFERENCE_NEIGHBOUR:
        return np.arange(count)
    distances, nearest = nearest_others(_sketch(features), min(_FAR_NEIGHBOUR, count // 2))
    first = slice(_REFERENCE_NEIGHBOUR)
    near = _links(distances[:, first], nearest[:, first], _COPY_RATIO)
    far = _links(distances, nearest, _FAR_COPY_RATIO)
    # A tight crowd that makes up much of a class is that class, not copies of one picture.
    crowds = components(count, *far)
    cells = crowds * (labels.max() + 1) + labels
    _, cell, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    whole_classes = crowds[2 * sizes[cell] > np.bincount(labels)[labels]]
    return components(count, *np.hstack([near, far[:, ~np.isin(crowds[far[0]], whole_classes)]]))


def _links(distances: Floats, nearest: Ints, ratio: float) -> Ints:
    """Return the (2, m) pairs that are much closer than either's last neighbour."""
    reference = np.where(nearest[:, -1] >= 0, distances[:, -1], 0)
    close = distances < ratio * np.minimum(reference[:, None], reference[nearest])
    return np.stack([np.nonzero(close)[0], nearest[close]])


def _sketch(features: Rows) -> Floats:
    """Project at random, which keeps distances well enough to tell a copy from a neighbour."""
    if features.shape[1] <= _SKETCH_WIDTH:
        return features[:]
    shape = (features.shape[1], _SKETCH_WIDTH)
    projection = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    return mapped(lambda part: part @ projection, features)
