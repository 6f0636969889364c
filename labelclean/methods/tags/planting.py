"""Planting mistakes in a matrix of tags."""

import numpy as np

from labelclean.arrays import Mask


def corrupt_tags(tags: Mask, dropped: float, added: float, rng: np.random.Generator) -> Mask:
    """Drop some tags and add others, each at random. Both are shares of the tags that are there."""
    noisy, count = tags.copy(), tags.sum()
    for cells, share in ((np.flatnonzero(tags), dropped), (np.flatnonzero(~tags), added)):
        chosen = rng.choice(cells, min(round(share * count), len(cells)), replace=False)
        noisy.flat[chosen] = ~tags.flat[chosen]
    return noisy
