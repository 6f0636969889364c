"""Scenes of coloured ground, each with a square of grass and a strip of water, and their masks."""

from pathlib import Path

import numpy as np
from PIL import Image

GROUND, GRASS, WATER = range(3)
CLASSES = ("ground", "grass", "water")
COLOURS = np.array([(190, 60, 50), (50, 190, 60), (50, 60, 200)], dtype=np.uint8)
SIDE = 84


def layout(number):
    rng = np.random.default_rng(number)
    mask = np.full((SIDE, SIDE), GROUND, dtype=np.uint8)
    top, left = rng.integers(2, 18), rng.integers(2, 46)
    mask[top : top + 35, left : left + 35] = GRASS
    mask[rng.integers(62, 70) :] = WATER
    return np.rot90(mask, number % 4).copy()


def write_scene(file, number):
    rng, pixels = np.random.default_rng(number), COLOURS[layout(number)]
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    grain = rng.integers(-12, 12, (SIDE // 3, SIDE // 3, 1)).repeat(3, 0).repeat(3, 1)
    Image.fromarray((pixels + grain).astype(np.uint8)).save(file)


def write_masks(root, count=24, first=0, mask="masks/{}.png", image="images/{}.png", draw=None):
    """Return the masks. `draw` makes a picture of one; without it, classes.txt is written too."""
    for number in range(first, first + count):
        write_scene(root / image.format(f"{number:02}"), number)
        file = root / mask.format(f"{number:02}")
        file.parent.mkdir(parents=True, exist_ok=True)
        (draw or Image.fromarray)(layout(number)).save(file)
    if draw is None:
        (root / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    return [layout(number) for number in range(first, first + count)]


def values_in(file):
    return np.array(Image.open(file))


def edit_mask(file, old, new):
    values = values_in(file)
    Image.fromarray(np.where(values == old, new, values).astype(np.uint8)).save(file)


class NearestMedian:
    """Stands in for the small network, which a backbone of random weights leaves unsure."""

    def __init__(self, features, labels, rows, class_count, seed):
        own = (features[rows[labels[rows] == label], :2] for label in range(class_count))
        self._centres = np.array([np.median(each, axis=0) for each in own])

    def __call__(self, features):
        gaps = ((features[:, None, :2] - self._centres) ** 2).sum(axis=2)
        return -10 * gaps / self._centres.var(axis=0).sum() / 3
