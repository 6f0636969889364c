"""Predicting the class of every patch, by networks that have not seen the scene or its like."""

from collections.abc import Iterable

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes.projection import Projection
from labelclean.boxes.tokens import Codes
from labelclean.regions.folds import FOLDS, Folds, layout_of
from labelclean.regions.head import Head
from labelclean.regions.scenes import Scene
from labelclean.streaming import steps

FEWEST_EXAMPLES = 5  # regions of a class, for a network to know it

_MOST_PATCHES, _WIDTH = 90_000, 384
_LEAST_FILL = 0.55  # of a patch, for it to be an example of its region
# A region gives this many patches for the root of its cells, so that large ones do not rule.
_PATCHES_PER_ROOT, _FEWEST_PER_SCENE = 2, 200
# How far the classes' frequencies are taken out of the logits, so that rare objects are seen.
_BALANCE, _RARE_PATCHES = 0.6, 20


class Segmenter:
    """Learns from a bounded sample of the patches of some scenes, each given with its number."""

    def __init__(
        self, scenes: Iterable[tuple[int, Scene]], count: int, groups: Ints, classes: int, seed: int
    ) -> None:
        rng, numbers = np.random.default_rng([seed, 5]), list[int]()
        layouts, codes, examples = [], [], []
        for number, scene in scenes:
            cells, regions = _sample(scene, _MOST_PATCHES // count, rng)
            layouts.append(layout_of(scene.codes))
            codes.append(scene.codes.reshape(-1, scene.codes.shape[-1])[cells])
            examples.append([np.full(len(cells), len(numbers)), regions, scene.labels[regions]])
            numbers.append(number)
        self.knows: Mask = np.zeros((FOLDS, classes), dtype=bool)
        if not sum(map(len, codes)):
            return
        owners, regions, labels = np.concatenate(examples, axis=1)
        self._groups, self._folds = groups, Folds(np.stack(layouts), groups[numbers])
        self._fold_of = dict(zip(numbers, self._folds.of_scenes.tolist(), strict=True))
        self._project = Projection(codes, _WIDTH)
        self._offsets = _BALANCE * np.log(np.bincount(labels, minlength=classes) + _RARE_PATCHES)
        self._heads: dict[int, Head] = {}
        features = np.concatenate([self._project(own) for own in codes if len(own)])
        firsts = np.unique(np.column_stack([owners, regions]), axis=0, return_index=True)[1]
        for fold in np.unique(self._folds.of_scenes).tolist():
            teaches = self._folds.teachers(fold)[owners]
            sizes = np.bincount(labels[firsts[teaches[firsts]]], minlength=classes)
            if (sizes >= FEWEST_EXAMPLES).sum() > 1:
                self.knows[fold] = sizes >= FEWEST_EXAMPLES
                rows = np.flatnonzero(teaches)
                self._heads[fold] = Head(features, labels, rows, classes, seed + fold)

    def __call__(self, number: int, codes: Codes) -> tuple[Floats, Mask]:
        """Return a scene's (cells, classes) logits, row by row, and the classes that are known."""
        fold = self._fold_of.get(number)
        if fold is None:
            fold = self._folds.fold_for(layout_of(codes), int(self._groups[number]))
        cells = codes.reshape(-1, codes.shape[-1])
        logits = np.zeros((len(cells), len(self._offsets)), dtype=np.float32)
        for part in steps(len(cells)) if fold in self._heads else ():
            logits[part] = self._heads[fold](self._project(cells[part])) - self._offsets
        return logits, self.knows[fold]


def _sample(scene: Scene, most: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Choose cells, each with the region that it shows."""
    fills = scene.fills.tocoo()
    regions, cells = (own[fills.data >= _LEAST_FILL] for own in fills.coords)
    sizes = np.bincount(regions)[regions]
    chances = np.minimum(_PATCHES_PER_ROOT / np.sqrt(sizes), 1)
    count = min(max(round(chances.sum()), _FEWEST_PER_SCENE), most)
    chosen = np.argsort(rng.random(len(cells)) / chances)[:count]
    return cells[chosen], regions[chosen]
