"""Decisions on tags. Each says whether an image should have a tag, whatever it has now."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from labelclean.arrays import Mask
from labelclean.dataset.box_edits import Addition
from labelclean.dataset.table import Dataset, Item
from labelclean.rules.decisions import Decision
from labelclean.rules.identity import Keys, image_key


@dataclass(frozen=True)
class DecidedTags:
    """What decisions make of a dataset's tags."""

    wanted: dict[tuple[int, str], bool]  # by image and tag
    kept: Mask  # annotations
    dropped: Mask
    added: list[Addition]
    unknown: list[tuple[Decision, int, str]]  # each asks for a tag that no image has
    lost: list[Decision]  # their images are not in the dataset


def is_on_tag(decision: Decision) -> bool:
    return decision.sample != image_key(decision.sample)


def decide_tags(
    dataset: Dataset,
    keys: Keys,
    decisions: Sequence[Decision],
    on_images: Mapping[Item, Sequence[Decision]],
    names: Mapping[str, str],
    dropped_images: Mask,
) -> DecidedTags:
    """A decision on a tag holds for every exact copy of its image. `names` renames merged tags."""
    copies = defaultdict(list)
    for image, key in enumerate(keys.images):
        copies[key].append(image)
    labels = dataset.annotations["label"].replace(dict(names)).tolist()
    present = list(zip(dataset.image_of.tolist(), labels, strict=True))
    had, classes = set(present), set(labels)
    # To keep a whole image, without naming a rule, is to confirm its tags as they are.
    wanted = {
        (item.image, tag): (item.image, tag) in had
        for item, made in on_images.items()
        if any(decision.is_on_whole_sample for decision in made)
        for tag in classes
    }
    unknown, lost = [], []
    for decision in filter(is_on_tag, decisions):
        images = copies.get(image_key(decision.sample), [])
        wishes = {names.get(tag, tag): wish for tag, wish in _wishes(decision).items()}
        if not images:
            lost.append(decision)
        elif odd := [tag for tag, wish in wishes.items() if wish and tag not in classes]:
            unknown.append((decision, images[0], odd[0]))
        else:
            wanted |= {(image, tag): wish for image in images for tag, wish in wishes.items()}
    wanted = {cell: wish for cell, wish in wanted.items() if not dropped_images[cell[0]]}
    verdicts = [wanted.get(cell) for cell in present]
    return DecidedTags(
        wanted,
        kept=np.array([verdict is True for verdict in verdicts], dtype=bool),
        dropped=np.array([verdict is False for verdict in verdicts], dtype=bool),
        added=[Addition(*cell, ()) for cell, wish in wanted.items() if wish and cell not in had],
        unknown=unknown,
        lost=lost,
    )


def _wishes(decision: Decision) -> dict[str, bool]:
    if decision.decision == "relabel":
        return {decision.label: False, decision.new_label: True}
    return {decision.tag: decision.decision != "drop"}
