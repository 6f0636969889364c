"""The pairs of images that are worth comparing: by keypoints, by colours, and by names."""

import os
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask
from labelclean.copies.alignment import inverted
from labelclean.copies.colours import close_pairs
from labelclean.copies.comparison import LINK, Links
from labelclean.copies.matching import consensus, voted_pairs
from labelclean.streaming import Rows, mapped

# Roboflow names every export of NAME.jpg NAME_jpg.rf.HASH.jpg.
_EXPORTED = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+\.\w+")
_NAMESAKES = 8  # that each image is compared with, since any number of files can share a stem
_FEWEST_INLIERS, _FEWEST_INLIERS_WITH_NAMES = 4, 2
_PAIRS_PER_STEP = 512


def stems_of(files: Iterable[str]) -> Ints:
    """Give one number to the files named as exports of one photo, and -1 to other names."""
    matches = (_EXPORTED.fullmatch(os.path.basename(file)) for file in files)
    return pd.factorize(
        np.array([match and match[1] for match in matches], dtype=object), sort=True
    )[0]


def candidates(prints: Rows, stems: Ints) -> Links:
    """Return each pair once, with a rough transform, and with the wider view first."""
    pairs, orientations = close_pairs(mapped(lambda part: part["colours"], prints))
    coloured = np.zeros(len(pairs), dtype=LINK)
    coloured["images"], coloured["transform"] = pairs, orientations
    coloured["same_colours"] = True
    coloured = coloured[_first_of_each(pairs)]

    voted = voted_pairs(mapped(lambda part: part["keypoints"]["descriptor"], prints))
    pairs = np.vstack([voted, _namesakes(stems)])
    pairs = np.sort(pairs[_first_of_each(pairs)], axis=1)
    steps = np.array_split(pairs, len(pairs) // _PAIRS_PER_STEP + 1)
    links = np.concatenate([coloured, *(_matched(step, prints, stems) for step in steps)])
    links["named"] = _share_a_stem(links["images"], stems)
    narrower = np.abs(np.linalg.det(links["transform"][..., :2])) < 0.99
    links["images"][narrower] = links["images"][narrower, ::-1]
    links["transform"][narrower] = inverted(links["transform"][narrower])
    return links[_first_of_each(links["images"])]


def _matched(pairs: Ints, prints: Rows, stems: Ints) -> Links:
    links = np.zeros(len(pairs), dtype=LINK)
    links["images"] = pairs
    links["transform"], inliers = consensus(*prints[pairs.T]["keypoints"])
    fewest = np.where(_share_a_stem(pairs, stems), _FEWEST_INLIERS_WITH_NAMES, _FEWEST_INLIERS)
    return links[inliers >= fewest]


def _namesakes(stems: Ints) -> Ints:
    order = np.argsort(stems, kind="stable")
    pairs = [np.column_stack([order[:-gap], order[gap:]]) for gap in range(1, _NAMESAKES + 1)]
    return np.vstack([each[_share_a_stem(each, stems)] for each in pairs])


def _share_a_stem(pairs: Ints, stems: Ints) -> Mask:
    ours, theirs = stems[pairs.T]
    return np.asarray((ours == theirs) & (ours >= 0))


def _first_of_each(pairs: Ints) -> Ints:
    """Return where each pair first stands, in either order."""
    keys: Ints = pairs.min(axis=1) << 32 | pairs.max(axis=1)
    return np.unique(keys, return_index=True)[1]
