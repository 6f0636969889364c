"""Matching decisions to the dataset as it is now."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Mask, Names
from labelclean.dataset.box_cells import as_array
from labelclean.dataset.paths import tail
from labelclean.dataset.table import Dataset, Item
from labelclean.rules.decisions import Decision, on_same_copy
from labelclean.rules.identity import Keys, image_key, items_by_key, problem_key, stray_keys
from labelclean.rules.placements import Placements, follow_moves, place_boxes
from labelclean.rules.problem import Problem
from labelclean.rules.region_decisions import regions_to_add
from labelclean.rules.tag_decisions import decide_tags, is_on_tag
from labelclean.wording import counted, listing


class Stale(NamedTuple):
    """A decision that no longer fits its sample, and is not applied."""

    decision: Decision
    image: int
    reason: str


@dataclass(frozen=True)
class Review:
    """What is decided about a dataset. Arrays have an entry for each of its annotations."""

    dataset: Dataset
    keys: Keys
    decisions: list[Decision]
    by_item: dict[Item, list[Decision]]
    as_seen: set[Item]  # decided, and since then neither copied nor moved to another split
    actions: Names  # on the label: keep, relabel, drop or "", relative to the present one
    labels: Names  # "" where it is dropped
    mislabelled: Mask  # a decision says that the present label is wrong
    contradicted: Mask  # relabelled since the decision, to a class that it did not choose
    dropped_images: Mask  # an entry for each image
    merged: Mask  # its class is renamed as a whole, which confirms no label
    accepted: set[tuple[str, str]]  # the rules and keys of accepted problems that have no item
    placements: Placements
    tags: dict[tuple[int, str], bool]  # by image and tag: whether the image should have it
    stale: list[Stale]
    unmatched: int  # decisions whose image is no longer in the dataset

    @cached_property
    def decided(self) -> Mask:
        """The annotations whose labels need no judging."""
        return np.asarray(self.actions != "")

    @cached_property
    def dropped_files(self) -> list[str]:
        """The dropped files that are no samples: images without labels, and the reverse."""
        drops = [d for d in self.decisions if not d.is_on_sample and d.decision == "drop"]
        files: dict[str, list[str]] = {}
        for file, key in stray_keys(self.dataset).items() if drops else ():
            files.setdefault(problem_key(key), []).append(file)
        # The files of one key are one problem, which a decision settles as a whole.
        return sorted({file for decision in drops for file in files.get(decision.sample, ())})

    @cached_property
    def dropped(self) -> Mask:
        return np.asarray(self.actions == "drop")

    @cached_property
    def moved(self) -> Mask:
        """The annotations whose boxes are not where a decision puts them."""
        return np.isin(np.arange(len(self.dataset)), list(self.placements.moved))

    def tags_of(self, image: int) -> set[str]:
        """Return an image's tags as the decisions leave them."""
        kept = set(self.labels[self.dataset.annotations_of(Item(image))]) - {""}
        return kept | {each.label for each in self.placements.added if each.image == image}

    def settles(self, problem: Problem) -> bool:
        """Say whether a person has dropped what the problem is about, or let it stand."""
        items = problem.items
        if not self.decisions:
            return False
        if not items:
            key = problem_key(problem.key)
            return problem.acceptable and not self.accepted.isdisjoint(
                [(problem.rule, key), ("", key)]
            )
        if any(map(self._drops, items)):
            return True
        if problem.absent_tag:
            return (items[0].image, problem.absent_tag) in self.tags
        if problem.place:
            images = np.array([items[0].image])
            return bool(self.placements.cover(images, as_array([problem.place]))[0])
        if len(items) == 2 and not self.as_seen.issuperset(set(items) & set(self.by_item)):
            return False
        for item, other in zip(items, items[::-1], strict=True):
            others = ("", self.keys.of(other))
            # A new label settles a pair only by making its problem go away.
            made = [d for d in self.by_item.get(item, ()) if item == other or not d.new_label]
            if any(d.rule == problem.rule and d.other in others for d in made):
                return True
        is_covered = len(items) == 1 and self._keeps_every_annotation(items[0])
        return (
            problem.since == 1 and not problem.key and (is_covered or all(map(self.keeps, items)))
        )

    def keeps(self, item: Item) -> bool:
        """Say whether a decision that names no rule was made on the item."""
        return any(decision.is_on_whole_sample for decision in self.by_item.get(item, ()))

    def _drops(self, item: Item) -> bool:
        if item.annotation is None:
            return bool(self.dropped_images[item.image])
        return bool(self.dropped[item.annotation])

    def _keeps_every_annotation(self, item: Item) -> bool:
        own = list(map(self.dataset.annotation_item, self.dataset.annotations_of(item)))
        return bool(own) and all(map(self.keeps, own))

    @property
    def unapplied(self) -> int:
        """How many decided fixes the dataset itself does not carry yet."""
        changed = self.dropped | self.merged | self.moved | (self.actions == "relabel")
        return int(
            (changed & ~self.dropped_images[self.dataset.image_of]).sum()
            + self.dropped_images.sum()
            + len(self.dropped_files)
            + len(self.placements.added)
        )

    def warnings(self) -> list[str]:
        paths, notes = self.dataset.images["path"], []
        if stale := [f"{paths.iloc[image]} ({reason})" for _, image, reason in self.stale]:
            count = counted(len(stale), "stale decision")
            notes.append(f"Not applied: {count}, on {listing(stale, 3, '; ')}")
        if self.unmatched:
            notes.append(f"No sample of this dataset fits {counted(self.unmatched, 'decision')}.")
        if contradicted := self.dataset.paths[self.contradicted].tolist():
            notes.append(
                f"A decision overrules the label given since to {listing(contradicted, 3)}. "
                "To keep that label, remove the decision."
            )
        return notes


def match_decisions(
    dataset: Dataset, keys: Keys, decisions: list[Decision], label_rules: Set[str]
) -> Review:
    """Find each decision's item. `keep` confirms a label only under `label_rules`."""
    on_samples = [d for d in follow_moves(decisions, dataset, keys) if d.is_on_sample]
    accepted = {(d.rule, d.sample) for d in decisions if not d.is_on_sample and not d.new_label}
    items = items_by_key({d.sample for d in on_samples}, dataset, keys) if decisions else {}
    others = [d for d in on_samples if not (dataset.has_tags and is_on_tag(d))]
    by_item = _by_item([d for d in others if not d.is_on_place], items, dataset)
    by_scene = _by_item([d for d in others if d.is_on_place], items, dataset)

    names = _merged_names(decisions, set(dataset.classes))
    merged = dataset.annotations["label"].isin(names).to_numpy()
    labels = dataset.annotations["label"].replace(names).to_numpy(dtype=object, copy=True)
    actions = np.full(len(dataset), "", dtype=object)
    mislabelled, contradicted, dropped = np.zeros((3, len(dataset)), dtype=bool)
    dropped_images = np.zeros(len(dataset.images), dtype=bool)
    classes, as_seen, stale = set(dataset.classes), set(), []
    for item, made in list(by_item.items()):
        row, last = item.annotation, made[-1]
        is_in_place = last.split in ("", dataset.split_of(item))
        if is_in_place and len(items[last.sample]) <= last.copies:
            as_seen.add(item)
        on_label = [d for d in made if d.new_label or d.is_on_whole_sample or d.rule in label_rules]
        if any(decision.decision == "drop" for decision in made):
            dropped[dataset.annotations_of(item)] = True
            dropped_images[item.image] |= item == dataset.image_item(item.image)
            if row is not None:
                mislabelled[row] |= any(decision.decision == "drop" for decision in on_label)
        elif on_label and row is not None:
            decision, present = on_label[-1], labels[row]
            seen, wanted = (names.get(name, name) for name in (decision.label, decision.true_class))
            if wanted.strip() and wanted not in classes:  # as when a class is renamed
                stale.append(Stale(decision, item.image, f"there is no class {wanted!r}"))
                del by_item[item]
                continue
            mislabelled[row] = present not in (wanted, "")
            is_restored = dataset.ignored[row] and decision.decision == "relabel"
            actions[row] = "relabel" if present != wanted or is_restored else "keep"
            contradicted[row], labels[row] = present not in (seen, wanted), wanted
    actions[dropped], labels[dropped], contradicted[dropped] = "drop", "", False

    additions = {}
    for scene, made in by_scene.items():
        made = [d._replace(new_label=names.get(d.new_label, d.new_label)) for d in made]
        odd = [d for d in made if d.new_label and d.new_label not in classes]
        stale += [Stale(d, scene.image, f"there is no class {d.new_label!r}") for d in odd]
        if dataset.has_objects and not dropped_images[scene.image]:
            additions[scene] = [decision for decision in made if decision not in odd]
    placements = place_boxes(dataset, by_item, additions, dropped)
    if dataset.has_regions and additions:
        placements.added = regions_to_add(dataset, labels, additions)
    actions[[row for row in placements.confirmed if not actions[row]]] = "keep"

    lost = [decision for decision in others if decision.sample not in items]
    tags = {}
    if dataset.has_tags and decisions:
        decided = decide_tags(dataset, keys, on_samples, by_item, names, dropped_images)
        tags, placements.added = decided.wanted, decided.added
        actions[decided.kept] = "keep"
        actions[decided.dropped], labels[decided.dropped] = "drop", ""
        mislabelled |= decided.dropped
        stale += [
            Stale(d, image, f"there is no class {tag!r}") for d, image, tag in decided.unknown
        ]
        lost += decided.lost
    changed, unmatched = _explain(lost, dataset, keys) if lost else ([], 0)
    # Once its image has been decided on again, an old decision is no longer reported.
    settled = {dataset.files[row] for row in np.flatnonzero(actions != "")} if changed else set()
    stale += [
        each
        for each in changed
        if dataset.has_several or dataset.image_files[each.image] not in settled
    ]
    dismissed = {key for _, key in accepted}
    return Review(
        dataset=dataset,
        keys=keys,
        decisions=decisions,
        by_item=by_item,
        as_seen=as_seen,
        actions=actions,
        labels=labels,
        mislabelled=mislabelled,
        contradicted=contradicted,
        dropped_images=dropped_images,
        merged=merged & ~dropped,
        accepted=accepted,
        placements=placements,
        tags=tags,
        stale=[each for each in stale if problem_key(each.decision.sample) not in dismissed],
        unmatched=unmatched,
    )


def _by_item(
    decisions: list[Decision], items: dict[str, list[Item]], dataset: Dataset
) -> dict[Item, list[Decision]]:
    by_sample: dict[str, list[Decision]] = {}
    for decision in decisions:
        by_sample.setdefault(decision.sample, []).append(decision)
    by_item: dict[Item, list[Decision]] = {}
    for key, copies in items.items():
        by_item |= _assigned(dataset, copies, by_sample[key]) if key in by_sample else {}
    return by_item


def _merged_names(decisions: list[Decision], classes: Set[str]) -> dict[str, str]:
    """Return the last name of each class that is merged into another, which may be merged too."""
    names: dict[str, str] = {}
    for decision in decisions:
        if not decision.is_on_sample and decision.new_label:
            old, new = (names.get(name, name) for name in (decision.label, decision.new_label))
            names = {name: new if into == old else into for name, into in names.items()}
            names[old] = new
    return {old: new for old, new in names.items() if old != new and new in classes}


def _assigned(
    dataset: Dataset, copies: list[Item], decisions: list[Decision]
) -> dict[Item, list[Decision]]:
    """Give the decisions on each copy of one content to the item that is most like that copy.

    Dropping one of several copies must spare the others, also once that copy is gone from the
    dataset and another looks like its new name.
    """
    seen: list[list[Decision]] = []  # for each copy, and the latest first: it wins a tie
    for decision in reversed(decisions):
        same = next((made for made in seen if on_same_copy(made[-1], decision)), None)
        if same is None:
            seen.append([decision])
        else:
            same.insert(0, decision)
    if len(copies) == 1 and seen[0][-1].copies == 1:
        return {copies[0]: seen[0]}
    drops = [made for made in seen if any(each.decision == "drop" for each in made)]
    droppable = len(copies) - max((made[-1].copies for made in drops), default=0) + len(drops)

    def likeness(pair: tuple[Item, list[Decision]]) -> tuple[bool, ...]:
        item, decision = pair[0], pair[1][-1]
        path = dataset.path_of(item)
        return (
            path == decision.path,
            tail(path, 1) == tail(decision.path, 1),
            dataset.label_of(item) == decision.label,
            dataset.split_of(item) == decision.split,
            copies.index(item) + 1 == decision.copy,
        )

    assigned: dict[Item, list[Decision]] = {}
    for item, made in sorted(product(copies, seen), key=likeness, reverse=True):
        is_drop, is_free = made in drops, made not in assigned.values()
        if item not in assigned and is_free and (droppable > 0 or not is_drop):
            assigned[item], droppable = made, droppable - is_drop
    return assigned


def _explain(lost: list[Decision], dataset: Dataset, keys: Keys) -> tuple[list[Stale], int]:
    """Tell a sample that has changed from one that has left the dataset."""
    firsts = sorted(dataset.images_by_file().values())
    by_key = {keys.images[image]: image for image in firsts}
    # Another manifest of the same images spells their paths differently, but ends them alike.
    paths = dict(zip(dataset.images["path"].iloc[firsts].tolist(), firsts, strict=True))
    uses = Counter(map(tail, paths))
    by_path = {tail(path): image for path, image in paths.items() if uses[tail(path)] == 1} | paths
    stale, unmatched = [], 0
    dropped = {decision.sample for decision in lost if decision.decision == "drop"}
    for decision in lost:
        there = by_path.get(decision.path, by_path.get(tail(decision.path)))
        if (image := by_key.get(image_key(decision.sample))) is not None:
            # A repainted region joins its neighbours of the same class, and they all change keys.
            if decision.decision != "drop" and not dataset.has_mask_files:
                stale.append(Stale(decision, image, "its box has been moved or removed"))
        # In another split, an image of that name is a different image.
        elif there is not None and decision.split in ("", dataset.split_of(Item(there))):
            stale.append(Stale(decision, there, "its image has changed"))
        else:
            unmatched += dropped.isdisjoint((decision.sample, image_key(decision.sample)))
    return stale, unmatched
