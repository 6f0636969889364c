"""Decisions on where boxes lie. These are matched by overlap, since no key outlasts an edit.

A proposal shifts a little from run to run, and a format may round the box that was accepted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import shapes
from labelclean.dataset.box_cells import Corners, as_array, box_in, box_text
from labelclean.dataset.box_edits import Addition
from labelclean.dataset.table import Dataset, Item
from labelclean.rules.decisions import Decision
from labelclean.rules.identity import Keys, box_keys, image_key

SAME_OBJECT_IOU = 0.3
# No proposal overlaps a given box this much. So a box that does has been drawn for it since.
DRAWN_SINCE_IOU = 0.5
_SAME_CLASS_IOU, _SAME_BOX_IOU, _ROUNDING_PX = 0.7, 0.9, 1


@dataclass
class Placements:
    """What decisions make of a dataset's geometry."""

    added: list[Addition] = field(default_factory=list)
    moved: dict[int, Corners] = field(default_factory=dict)  # by annotation
    carried: set[int] = field(default_factory=set)  # annotations that are as a person put them
    confirmed: set[int] = field(default_factory=set)  # those that were added, with their class
    looked_at: list[tuple[int, Corners]] = field(default_factory=list)  # places, by image
    complete_images: set[int] = field(default_factory=set)  # said to lack no box at all

    def cover(self, images: Ints, corners: Floats) -> Mask:
        """Say at which of these places a person has added a box, or declined to."""
        own = np.array([image for image, _ in self.looked_at], dtype=int)
        overlap = best_overlaps(corners, images, as_array([box for _, box in self.looked_at]), own)
        return (overlap > SAME_OBJECT_IOU) | np.isin(images, list(self.complete_images))


def best_overlaps(corners: Floats, images: Ints, others: Floats, other_images: Ints) -> Floats:
    """Return each box's highest IoU with one of the others in its image."""
    boxes, other_boxes = shapes.from_corners(corners), shapes.from_corners(others)
    return shapes.nearest(boxes, images, other_boxes, other_images)[1]


def follow_moves(decisions: Sequence[Decision], dataset: Dataset, keys: Keys) -> list[Decision]:
    """Where the dataset carries a decided move, give that box's decisions its new key."""
    moves = [decision for decision in decisions if decision.decision == "reshape"]
    if not moves or not dataset.has_objects:
        return list(decisions)
    present, images = set(keys.annotations), {key: n for n, key in enumerate(keys.images)}
    renamed: dict[str, int] = {}  # the row that each old key's box now is
    for move in reversed(moves):  # a box may have been moved again, under its new key
        image, box = image_key(move.sample), box_in(move.new_box)
        if move.sample in present or move.sample in renamed or image not in images:
            continue
        rows = dataset.annotations_of(Item(images[image]))
        same = _are_same(box, dataset.corners[rows])
        if same.any():
            renamed[move.sample] = rows[same.argmax()]
        elif (key := box_keys([image], as_array([box]))[0]) in renamed:
            renamed[move.sample] = renamed[key]
    return [
        each
        if (row := renamed.get(each.sample)) is None
        else each._replace(
            sample=keys.annotations[row],
            new_box=each.new_box and box_text(dataset.corners[row].ravel()),
        )
        for each in decisions
    ]


def place_boxes(
    dataset: Dataset,
    on_boxes: Mapping[Item, Sequence[Decision]],
    on_places: Mapping[Item, Sequence[Decision]],
    dropped: Mask,
) -> Placements:
    """Work out which boxes are still to be moved and added. `on_places` is by scene."""
    found = Placements()
    for (image, row), made in on_boxes.items():
        moves = [decision for decision in made if decision.decision == "reshape"]
        if moves and row is not None and not dropped[row]:
            box = box_in(moves[-1].new_box)
            found.looked_at.append((image, box))
            if _are_rounded(box, dataset.corners[[row]])[0]:
                found.carried.add(row)
            else:
                found.moved[row] = box
    for scene, made in on_places.items():
        for decision in made:
            boxes = [box_in(text) for text in (decision.box, decision.new_box) if text]
            found.looked_at += [(scene.image, box) for box in boxes]
            if not boxes:
                found.complete_images.add(scene.image)
            if decision.decision == "add":
                addition = Addition(scene.image, decision.new_label, boxes[-1])
                _add(addition, bool(decision.box), dataset, dropped, found)
    return found


def _add(
    addition: Addition, was_proposed: bool, dataset: Dataset, dropped: Mask, found: Placements
) -> None:
    """A box is added once: not if the dataset has it by now, or another box for its object."""
    rows = dataset.annotations_of(Item(addition.image))
    corners = as_array([found.moved.get(row) or dataset.corners[row].ravel() for row in rows])
    same, overlap = _are_same(addition.corners, corners), _ious(addition.corners, corners)
    is_alike = dataset.annotations["label"].array[rows] == addition.label
    least = DRAWN_SINCE_IOU if was_proposed else np.where(is_alike, _SAME_CLASS_IOU, 1)
    found.carried.update(np.array(rows)[same].tolist())
    found.confirmed.update(np.array(rows)[same & is_alike].tolist())
    if not (same | ((overlap >= least) & ~dropped[rows])).any():
        found.added.append(addition)


def _ious(box: Corners, corners: Floats) -> Floats:
    own = shapes.from_corners(as_array([box])).repeat(len(corners), axis=0)
    return shapes.ious(own, shapes.from_corners(corners))


def _are_same(box: Corners, corners: Floats) -> Mask:
    """A format without oriented boxes keeps only their bounds."""
    own = as_array([box])
    gaps = [np.abs(edge(corners, axis=1) - edge(own, axis=1)) for edge in (np.min, np.max)]
    has_bounds = np.hstack(gaps).max(axis=1, initial=0) <= _ROUNDING_PX
    is_upright = shapes.from_corners(corners)[:, 4] == 0
    return np.asarray(
        _are_rounded(box, corners)
        | (has_bounds & is_upright)
        | (_ious(box, corners) > _SAME_BOX_IOU)
    )


def _are_rounded(box: Corners, corners: Floats) -> Mask:
    gaps = np.abs(corners[:, :, None] - as_array([box])[:, None]).max(axis=3)
    return np.asarray(gaps.min(axis=1).max(axis=1) <= _ROUNDING_PX / 2 + 0.01)
