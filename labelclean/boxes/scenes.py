"""A dataset's scenes and boxes as arrays, in an order that depends on their content alone."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, join_groupings, rows_by
from labelclean.boxes import shapes
from labelclean.boxes.tokens import PATCH_PX
from labelclean.dataset.contents import Content, box_faults
from labelclean.dataset.table import SPLITS, Dataset, is_set

NEW = len(SPLITS)  # the part that new scenes form, after the splits
# Scenes are scaled until small boxes, or else middling ones, have about these sizes.
_SMALL_BOX_PX, _MIDDLING_BOX_PX = 20, 40
_MOST_ENLARGEMENT = 2
_FEWEST_CELLS, _MOST_CELLS = 500, 250_000
_SCALES_PER_OCTAVE = 3


@dataclass(frozen=True)
class Scenes:
    """The readable images, sorted by hash, and their boxes, sorted by scene and place."""

    images: Ints  # each scene's row in the dataset
    files: list[Content]
    sizes: Floats  # (scenes, 2): width and height
    groups: Ints  # the first scene among those that are held out together
    parts: Ints  # the split, or NEW
    annotations: Ints  # each box's row in the dataset
    scene_of: Ints
    boxes: Floats
    labels: Ints  # -1 where there is none
    is_valid: Mask  # has an area, and lies in its image
    is_judged: Mask  # valid, and neither ignored nor difficult
    is_vouched: Mask
    class_count: int
    seed: int

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        files: list[Content],
        sizes: Floats,
        groups: Ints,
        is_new: Mask,
        vouched: Mask,
        seed: int,
    ) -> Scenes:
        digests = np.array([file.file_digest for file in files], dtype="S32")
        parts = np.where(is_new, NEW, dataset.image_splits)
        images = np.lexsort((parts, digests))
        images = images[(digests != b"")[images] & np.isfinite(sizes[images]).all(axis=1)]
        scene_of = np.full(len(files), -1)
        scene_of[images] = np.arange(len(images))
        scene_of, boxes = scene_of[dataset.image_of], shapes.from_corners(dataset.corners)
        rows = np.lexsort((dataset.labels, *boxes.T, scene_of))
        rows = rows[(scene_of[rows] >= 0) & (shapes.sizes(boxes[rows]) > 0)]
        is_valid = np.array(box_faults(dataset, sizes[dataset.image_of]), dtype=object) == ""
        is_set_aside = dataset.ignored | is_set(dataset.column("difficult"))
        joined = join_groupings(groups, dataset.image_groups, digests)[images]
        _, leaders, members = np.unique(joined, return_index=True, return_inverse=True)
        return cls(
            images=images,
            files=[files[image] for image in images],
            sizes=sizes[images],
            groups=leaders[members],
            parts=parts[images],
            annotations=rows,
            scene_of=scene_of[rows],
            boxes=boxes[rows],
            labels=dataset.labels[rows],
            is_valid=is_valid[rows],
            is_judged=(is_valid & ~is_set_aside)[rows],
            is_vouched=vouched[rows],
            class_count=len(dataset.classes),
            seed=seed,
        )

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def members(self) -> list[Ints]:
        """The boxes of each scene."""
        return rows_by(self.scene_of, len(self))

    @cached_property
    def oriented(self) -> bool:
        return shapes.are_oriented(self.boxes[self.typical])

    @cached_property
    def typical(self) -> Mask:
        """The boxes that describe the dataset: those for training, if there are any."""
        training = self.is_judged & (self.parts[self.scene_of] == 0)
        return training if training.any() else np.ones(len(self.boxes), dtype=bool)

    @cached_property
    def grids(self) -> Ints:
        """Each scene's columns and rows of patches, at a scale that suits the boxes' sizes.

        Scales come in steps, so that an edit seldom changes them and the cache still serves.
        """
        extents, sizes = np.sqrt(self.sizes.prod(axis=1)), shapes.sizes(self.boxes[self.typical])
        # Objects in photographs grow with the image. In maps and slides they do not.
        relative = sizes / extents[self.scene_of[self.typical]]
        grows = np.log(relative).std() < 0.9 * np.log(sizes).std()
        small, middling = np.quantile(relative if grows else sizes, [0.1, 0.5])
        scale = np.log2(min(_SMALL_BOX_PX / small, _MIDDLING_BOX_PX / middling))
        scale = 2 ** (np.round(scale * _SCALES_PER_OCTAVE) / _SCALES_PER_OCTAVE)
        least, most = (PATCH_PX * cells**0.5 / extents for cells in (_FEWEST_CELLS, _MOST_CELLS))
        scales = np.clip(scale / extents if grows else scale, least, most)
        cells = self.sizes * np.minimum(scales, _MOST_ENLARGEMENT)[:, None] / PATCH_PX
        return np.asarray(cells.round().clip(min=1).astype(int))

    def of_images(self, count: int) -> Ints:
        """Return the scene of each of the dataset's images, or -1."""
        scenes = np.full(count, -1)
        scenes[self.images] = np.arange(len(self))
        return scenes

    def overlaps(
        self, placed: shapes.Placed, own: Ints | None = None, among: Mask | None = None
    ) -> tuple[Floats, Floats]:
        """Return the largest share of each box that lies in a given one, and the reverse.

        Each box's `own` given box does not count, nor do those that are not `among` these.
        """
        near, given = shapes.touching(*placed, self.boxes, self.scene_of)
        counts = (self.is_valid if among is None else self.is_valid & among)[given]
        counts = counts if own is None else counts & (own[near] != given)
        near, given = near[counts], given[counts]
        shared = shapes.intersections(placed.boxes[near], self.boxes[given])
        inside, around = (
            shapes.best_of(len(placed.boxes), near, given, shared / shapes.sizes(boxes) ** 2)[1]
            for boxes in (placed.boxes[near], self.boxes[given])
        )
        return inside, around

    def tidied(self, boxes: Floats, scenes: Ints) -> Floats:
        """Keep upright boxes within their images."""
        return boxes if self.oriented else shapes.clipped(boxes, self.sizes[scenes])

    def draws(self, scenes: Ints, boxes: Floats, purpose: str, count: int) -> Floats:
        """Return (n, count) numbers from 0 to 1 that depend only on each box and its image."""
        salt, places = f"{purpose} {self.seed}".encode(), (boxes.round(2) + 0.0).astype("<f8")
        hashes = b"".join(
            hashlib.shake_128(salt + self.files[scene].file_digest + box.tobytes()).digest(
                4 * count
            )
            for scene, box in zip(scenes, places, strict=True)
        )
        return np.asarray((np.frombuffer(hashes, dtype="<u4").reshape(-1, count) + 0.5) / 2**32)
