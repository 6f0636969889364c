"""A dataset's images and masks as the search for wrong regions takes them, one at a time."""

from collections.abc import Iterator

import numpy as np

from labelclean.arrays import Floats, Ints, components
from labelclean.boxes.tokens import TokenSource
from labelclean.dataset.contents import Content
from labelclean.dataset.masks import Area
from labelclean.dataset.regions import BACKGROUND, has_background
from labelclean.dataset.table import Dataset, Item
from labelclean.formats.masks.maps import UNCOVERED, RegionMaps
from labelclean.regions.scenes import POINTS, Scene, grid_of, resampled


class RegionScenes:
    """Scenes are numbered by their place in `images`. An annotation without a label is void."""

    def __init__(
        self, dataset: Dataset, images: Ints, contents: list[Content], sizes: Floats
    ) -> None:
        self._dataset, self._maps, self.images = dataset, RegionMaps(dataset), images
        self._contents, self._sizes = contents, sizes
        self.grids = np.array([grid_of(*sizes[image]) for image in images]).reshape(-1, 2)
        self.classes, self.background = list(dataset.classes), -1
        if has_background(dataset):
            self.classes += [BACKGROUND] * (BACKGROUND not in self.classes)
            self.background = self.classes.index(BACKGROUND)
        self._labels = np.append(np.where(dataset.ignored, -1, dataset.labels), self.background)
        # For each scene that has been read: the annotation of each region, or UNCOVERED.
        self.leaders: dict[int, Ints] = {}
        self.leader_of = np.arange(len(dataset))  # the annotation that stands for each

    def read(self, source: TokenSource, numbers: Ints) -> Iterator[tuple[int, Scene]]:
        files = [self._contents[image] for image in self.images[numbers]]
        tokens = source.scenes(files, self.grids[numbers].tolist())
        for number, codes in zip(numbers.tolist(), tokens, strict=True):
            if codes is not None:
                regions = self._regions(number)
                yield number, Scene(codes, regions, self._labels[self.leaders[number]])

    def rows(self, number: int) -> Ints:
        """Return the annotation at each pixel."""
        width, height = self._sizes[self.images[number]].astype(int).tolist()
        return self._maps.rows(self.images[number], (width, height))

    def pixels_of(self, number: int, region: int, points: Area, rows: Ints) -> Area:
        """Return the pixels of a region that lie under some of the scene's points."""
        marked = np.zeros(POINTS * self.grids[number, ::-1], dtype=np.uint8)
        points.fill(marked, 1)
        near = Area.of(resampled(marked, rows.shape) > 0)
        is_own = (
            np.append(self.leader_of, UNCOVERED)[rows[near.window]] == self.leaders[number][region]
        )
        return Area.of(near.pixels & is_own, *near.bounds[:2])

    def _regions(self, number: int) -> Ints:
        rows = self.rows(number)
        if self._dataset.has_mask_files:
            self._join_touching(rows, self._dataset.annotations_of(Item(self.images[number])))
        points = resampled(rows, tuple(POINTS * self.grids[number, ::-1]))
        points = np.where(points == UNCOVERED, UNCOVERED, self.leader_of[points])
        leaders, regions = np.unique(points, return_inverse=True)
        is_labelled = self._labels[leaders] >= 0
        self.leaders[number] = leaders[is_labelled]
        return np.where(is_labelled, np.cumsum(is_labelled) - 1, -1)[regions].reshape(points.shape)

    def _join_touching(self, rows: Ints, own: list[int]) -> None:
        """Neighbours that a manifest gives one label are one region, as they would be in a mask."""
        pairs = [(rows[1:], rows[:-1]), (rows[:, 1:], rows[:, :-1])]
        first, second = np.hstack(
            [[one[one != other], other[one != other]] for one, other in pairs]
        )
        joined = (self._labels[first] == self._labels[second]) & (self._labels[first] >= 0)
        if joined.any():
            members, covered = np.array(own), rows[rows != UNCOVERED]
            sets = components(len(own), *np.searchsorted(own, [first[joined], second[joined]]))
            sizes = np.bincount(np.searchsorted(own, covered), minlength=len(own))
            largest = np.zeros(len(own), dtype=int)
            largest[sets[np.argsort(sizes)]] = members[np.argsort(sizes)]
            self.leader_of[own] = largest[sets]
