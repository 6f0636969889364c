"""Finding whole scenes, or other groups, that are mislabelled together.

Judged one by one, the samples of such a group vouch for each other. So the samples that a group
holds of one class are then taken as a single sample, a cell, and judged by the other groups alone.
"""

from dataclasses import replace

import numpy as np

from labelclean.arrays import Floats, Ints, join_groupings, one_hot, rows_by, unit_rows
from labelclean.methods.contract import Task, Verdict, learnt_count_of
from labelclean.methods.posterior.estimation import Estimate, estimate
from labelclean.methods.posterior.verdicts import DOUBTFUL_SCORE
from labelclean.runtime.observer import Observer
from labelclean.streaming import Rows, Streamed, held_if_small, select, sums_by

_FEWEST_CELLS = 6
# A cell that holds more of its class than this is what the class means.
_MOST_OF_A_CLASS = 0.5
# A member that the other groups place elsewhere becomes doubtful at odds of about 30 to 1.
_STRAY_ODDS, _HIGHEST_STRAY_SCORE = 0.06, 0.4


def with_groups_judged(task: Task, single: Estimate, observer: Observer) -> Verdict:
    """Add to a verdict on single samples what the other groups make of them and their cells."""
    verdict, prior_without = single
    # Out-of-fold probabilities have had their groups held out already, or never can.
    if prior_without is None or task.features is None or task.groups.max() == task.copies.max():
        return verdict
    rows = np.flatnonzero(task.assessable[: task.train_count])
    believed = verdict.belief[rows].argmax(axis=1)
    keys = task.groups[rows] * task.class_count + believed
    _, first, cell, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    labels = believed[first]
    known_elsewhere = (np.bincount(labels)[labels] >= _FEWEST_CELLS) & (
        sizes <= _MOST_OF_A_CLASS * np.bincount(believed)[labels]
    )
    if len(np.unique(labels[known_elsewhere])) < 2:
        return verdict

    points, groups = select(task.features, rows), join_groupings(task.groups[rows][first])
    classes, columns = np.unique(labels, return_inverse=True)
    cells = Task(
        labels=columns,
        original_labels=columns,
        class_count=len(classes),
        train_count=len(sizes),
        splits=np.zeros(len(sizes), dtype=np.int64),
        copies=groups,
        groups=groups,
        assessable=known_elsewhere,
        trusted=np.bincount(cell, task.trusted[rows]) > 0,
        features=_cell_features(points, cell),
        probabilities=None,
        learnt_count=learnt_count_of(len(sizes), len(classes)),
    )
    of_cells = estimate(cells, observer).verdict
    if of_cells.weak:
        return verdict

    crowded = (known_elsewhere & (sizes > 1))[cell]
    members, cell, believed = rows[crowded], cell[crowded], believed[crowded]
    own = np.arange(len(members)), believed
    prior = prior_without(task.groups)
    alone = one_hot(believed, task.class_count)  # in a very large set, not every row is learnt
    alone[members < len(prior)] = prior[members[members < len(prior)]]
    # A few strays in a sound cell also vouch for each other. That makes them doubtful at most.
    misfit = _STRAY_ODDS * (1 - alone[own])
    straying = _HIGHEST_STRAY_SCORE * misfit / (misfit + alone[own] + 1e-30)
    error = np.maximum(of_cells.score[cell], straying)
    rivals = error[:, None] * alone
    rivals[:, classes] += of_cells.suggestions[cell]
    rivals[own] = 0
    shift = error[:, None] * rivals / (rivals.sum(axis=1, keepdims=True) + 1e-30)
    return _moved(task, verdict, members, believed, shift)


def _cell_features(points: Rows, cell: Ints) -> Rows:
    """Give each cell its members' mean direction and length. A plain mean would be shorter."""
    members = rows_by(cell, int(cell.max()) + 1)

    def read(cells: Ints) -> Floats:
        rows = np.concatenate([members[number] for number in cells])
        sizes = np.array([len(members[number]) for number in cells])
        owners = np.repeat(np.arange(len(cells)), sizes)
        sums = sums_by(owners, select(points, rows, _with_lengths), len(cells))
        lengths = (sums[:, -1:] / sizes[:, None]).astype(np.float32)
        return np.asarray(unit_rows(sums[:, :-1].copy()) * lengths)

    return held_if_small(Streamed(len(members), read))


def _with_lengths(points: Floats) -> Floats:
    return np.column_stack([points, np.linalg.norm(points, axis=1)])


def _moved(task: Task, verdict: Verdict, rows: Ints, believed: Ints, shift: Floats) -> Verdict:
    """Move (rows, classes) shares of the belief in each row's believed class to other classes."""
    belief, suggestions, score = (
        verdict.belief.copy(),
        verdict.suggestions.copy(),
        verdict.score.copy(),
    )
    error, labels = shift.sum(axis=1), task.labels[rows]
    assert verdict.doubtful is not None
    assert verdict.disputed is not None
    held = belief[rows, believed].astype(np.float64)
    score[rows] += held * np.where(labels == believed, error, -shift[np.arange(len(rows)), labels])
    for table in (belief, suggestions):
        mass = table[rows, believed]
        table[rows] += mass[:, None] * shift
        table[rows, believed] = mass * (1 - error)
    return replace(
        verdict,
        score=score.clip(0, 1),
        flagged=score > 0.5,
        doubtful=verdict.doubtful | (score > np.maximum(verdict.score, DOUBTFUL_SCORE)),
        disputed=verdict.disputed | (score > 0.5),
        belief=belief,
        suggestions=suggestions,
    )
