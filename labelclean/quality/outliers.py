"""The images that are far blurrier, darker or brighter than the dataset's others."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, Mask
from labelclean.quality.measures import Measures

FEWEST_IMAGES = 10

# An outlier is worse than usual by this many standard deviations, and by a margin that a person
# would notice: half the sharpness, under half the light, a ninth clipped, or grey shadows.
_DEVIATIONS = 3
_BLUR_MARGIN, _DARK_MARGIN, _CLIPPED_MARGIN, _SHADOW_MARGIN = 0.7, 0.8, 0.33, 80
_MAD_TO_DEVIATION = 1.48
# A class's own median counts as much as the dataset's once the class has this many images.
_PRIOR_IMAGES = 3


class Outliers(NamedTuple):
    """Masks that do not overlap. Bad exposure also takes detail away, so it comes first."""

    blurred: Mask
    dark: Mask
    bright: Mask


def find_outliers(measures: Measures, classes: Ints, trusted: Mask) -> Outliers:
    """Judge (n,) images. Each must stand out both in the dataset and in its class.

    Args:
        classes: A number for each image's class. Sea is smooth, and night skies are dark.
        trusted: The images that show what is usual. In a class with too few of them, all do.
    """
    trusted_in_class = pd.Series(trusted).groupby(classes).transform("sum").to_numpy()
    reference = trusted | (trusted_in_class < FEWEST_IMAGES)

    def far_below(values: Floats, margin: float) -> Mask:
        return _far_below(values, margin, classes, reference & ~np.isnan(values))

    dark = far_below(np.log1p(measures["highlights"]), _DARK_MARGIN)
    # The root widens the margin where much white is usual.
    burnt = far_below(-np.sqrt(measures["clipped"]), _CLIPPED_MARGIN) & ~measures["is_on_white"]
    bright = (burnt | far_below(-measures["shadows"], _SHADOW_MARGIN)) & ~dark
    return Outliers(far_below(measures["sharpness"], _BLUR_MARGIN) & ~dark & ~bright, dark, bright)


def commonest_classes(images: Ints, labels: Ints) -> Ints:
    """Return the commonest label of each image, which stands for a scene's class.

    Both arrays have an entry for each annotation, and the images are numbered from 0.
    """
    pairs, counts = np.unique(np.column_stack([images, labels]), axis=0, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs[:, 0]))]
    return np.asarray(pairs[np.unique(pairs[:, 0], return_index=True)[1], 1])


def _far_below(values: Floats, margin: float, classes: Ints, reference: Mask) -> Mask:
    """Medians keep the outliers themselves, while they are a minority, from moving the limit."""
    if reference.sum() < FEWEST_IMAGES:
        return np.zeros(len(values), dtype=bool)
    offsets = values - np.median(values[reference])
    by_class = pd.Series(np.where(reference, offsets, np.nan)).groupby(classes)
    sizes = by_class.transform("count")
    usual = (by_class.transform("median").fillna(0) * sizes / (sizes + _PRIOR_IMAGES)).to_numpy()
    deviation = _MAD_TO_DEVIATION * np.median(np.abs(offsets - usual)[reference])
    allowed = max(margin, _DEVIATIONS * deviation)
    return np.asarray((offsets < usual - allowed) & (offsets < -margin))
