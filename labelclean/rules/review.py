"""Laying decisions over the dataset as it is now."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Mask, Names
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.rules.decisions import Decision
from labelclean.rules.identity import image_key


class Stale(NamedTuple):
    """A decision that no longer fits its sample, and is not applied."""

    decision: Decision
    row: int  # of its image
    reason: str


@dataclass(frozen=True)
class Review:
    """What is decided about each row of a dataset."""

    decisions: list[Decision]
    actions: Names  # keep, relabel, drop or "", relative to the row's present label
    labels: Names  # "" where the row is dropped
    contradicted: Mask  # given, since the decision, a label that it did not choose
    as_seen: Mask  # decided, and since then neither copied nor moved to another split
    stale: list[Stale]
    unmatched: int  # decisions whose image is no longer in the dataset

    @cached_property
    def decided(self) -> Mask:
        return np.asarray(self.actions != "")

    def settles(self, first: int, second: int) -> bool:
        """Say whether a person has looked at both rows of a pair, and let them stand."""
        return bool(self.as_seen[first] and self.as_seen[second])


def review(dataset: Dataset, keys: Sequence[str], decisions: list[Decision]) -> Review:
    """Find each decision's rows. `keys` may be empty where there are no decisions."""
    labels = dataset.rows["label"].to_numpy(dtype=object, copy=True)
    actions = np.full(len(dataset), "", dtype=object)
    contradicted, stale = np.zeros(len(dataset), dtype=bool), []
    by_sample: dict[str, list[Decision]] = {}
    for decision in decisions:
        by_sample.setdefault(decision.sample, []).append(decision)
    rows_of: dict[str, list[int]] = {}
    for row, key in enumerate(keys):
        if key in by_sample:
            rows_of.setdefault(key, []).append(row)

    classes, as_seen = set(dataset.classes), contradicted.copy()
    for key, rows in rows_of.items():
        for row, decision in _assigned(dataset, rows, by_sample[key]).items():
            wanted = decision.true_class
            if decision.decision == "drop":
                actions[row], labels[row] = "drop", ""
            elif wanted.strip() and wanted not in classes:  # as when a class is renamed
                stale.append(Stale(decision, row, f"there is no class {wanted!r}"))
            else:
                actions[row] = "keep" if labels[row] == wanted else "relabel"
                contradicted[row], labels[row] = labels[row] not in (decision.label, wanted), wanted
                is_in_place = decision.split in ("", SPLITS[dataset.splits[row]])
                as_seen[row] = is_in_place and len(rows) <= decision.copies
    lost = [decision for decision in decisions if decision.sample not in rows_of]
    changed, unmatched = _explain(lost, dataset, keys) if lost else ([], 0)
    # Once its image has been decided on again, an old decision has nothing more to say.
    settled = {dataset.files[row] for row in np.flatnonzero(actions != "")} if changed else set()
    stale += [
        each for each in changed if dataset.has_objects or dataset.files[each.row] not in settled
    ]
    return Review(decisions, actions, labels, contradicted, as_seen, stale, unmatched)


def _assigned(dataset: Dataset, rows: list[int], decisions: list[Decision]) -> dict[int, Decision]:
    """Give each decision on one content to the row that is most like the one that was seen.

    Dropping one of several copies must spare the others, also once that copy is gone from the
    dataset and another looks like its new name.
    """
    decisions = decisions[::-1]  # where two fit alike, the later wins
    if len(rows) == 1 and decisions[0].copies == 1:
        return {rows[0]: decisions[0]}
    drops = [decision.copies for decision in decisions if decision.decision == "drop"]
    droppable = len(rows) - max(drops, default=0) + len(drops)

    def likeness(pair: tuple[int, Decision]) -> tuple[bool, ...]:
        (path, label), decision = dataset.rows[["path", "label"]].iloc[pair[0]], pair[1]
        return (
            path == decision.path,
            _tail(path, 1) == _tail(decision.path, 1),
            label == decision.label,
            SPLITS[dataset.splits[pair[0]]] == decision.split,
        )

    assigned: dict[int, Decision] = {}
    for row, decision in sorted(product(rows, decisions), key=likeness, reverse=True):
        is_drop, is_free = decision.decision == "drop", decision not in assigned.values()
        if row not in assigned and is_free and (droppable > 0 or not is_drop):
            assigned[row], droppable = decision, droppable - is_drop
    return assigned


def _explain(
    lost: list[Decision], dataset: Dataset, keys: Sequence[str]
) -> tuple[list[Stale], int]:
    """Tell a sample that has changed from one that has left the dataset."""
    firsts = np.flatnonzero(~pd.Series(dataset.files).duplicated()).tolist()
    images = {image_key(keys[row]): row for row in firsts}
    # Another manifest of the same images spells their paths differently, but ends them alike.
    paths = dataset.rows["path"].iloc[firsts].tolist()
    uses = Counter(map(_tail, paths))
    places = {_tail(p): row for p, row in zip(paths, firsts, strict=True) if uses[_tail(p)] == 1}
    places |= dict(zip(paths, firsts, strict=True))
    stale, unmatched = [], 0
    for decision in lost:
        row = places.get(decision.path, places.get(_tail(decision.path)))
        if image_key(decision.sample) in images:
            if decision.decision != "drop":
                row = images[image_key(decision.sample)]
                stale.append(Stale(decision, row, "its box has been moved or removed"))
        elif row is not None:
            stale.append(Stale(decision, row, "its image has changed"))
        else:
            unmatched += decision.decision != "drop"
    return stale, unmatched


def _tail(path: str, names: int = 2) -> str:
    return os.sep.join(path.replace("\\", "/").split("/")[-names:])
