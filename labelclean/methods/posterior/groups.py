"""Finding whole scenes, or other groups, that are mislabelled together.

Judged one by one, the samples of such a group vouch for each other. So the samples that a group
holds of one class are then taken as a single sample, a cell, and judged by the other groups alone.
"""

from dataclasses import replace

import numpy as np

from labelclean.arrays import Floats, Ints, join_groupings, sum_by, unit_rows
from labelclean.methods.contract import Task, Verdict, learnt_count_of
from labelclean.methods.posterior.estimation import estimate
from labelclean.methods.posterior.verdicts import DOUBTFUL_SCORE
from labelclean.runtime.observer import Observer

_FEWEST_CELLS = 6
# A cell that holds more of its class than this is what the class means.
_MOST_OF_A_CLASS = 0.5
_STRAY_RATE, _HIGHEST_STRAY_SCORE = 0.1, 0.4


def with_groups_judged(task: Task, verdict: Verdict, observer: Observer) -> Verdict:
    """Add to a verdict on single samples the doubt about the cells that they are in."""
    # Out-of-fold probabilities have had their groups held out already, or never can.
    if verdict.blind or task.features is None or task.groups.max() == task.copies.max():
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

    # Members come along unlabelled, to say what each looks like in a cell that mixes classes.
    crowded = (known_elsewhere & (sizes > 1))[cell]
    members, points = rows[crowded], task.features[rows]
    sums = sum_by(cell, points, len(sizes))
    classes, columns = np.unique(labels, return_inverse=True)
    cell_labels = np.concatenate([columns, np.full(len(members), -1)])
    cells = Task(
        labels=cell_labels,
        original_labels=cell_labels,
        class_count=len(classes),
        train_count=len(sizes),
        splits=np.zeros(len(sizes) + len(members), dtype=np.int64),
        copies=join_groupings(task.groups[rows][first]),
        groups=join_groupings(task.groups[rows][first]),
        assessable=np.concatenate([known_elsewhere, np.zeros(len(members), dtype=bool)]),
        trusted=np.bincount(cell, task.trusted[rows], len(sizes) + len(members)) > 0,
        features=np.vstack([_as_long_as(sums, points, cell), points[crowded]]),
        probabilities=None,
        learnt_count=learnt_count_of(len(sizes), len(classes)),
    )
    of_cells = estimate(cells, observer)
    if of_cells.weak:
        return verdict

    own = np.arange(len(members)), columns[cell[crowded]]
    cell_error, alone = of_cells.score[cell[crowded]], of_cells.belief[len(sizes) :]
    # A few strays in a sound cell also vouch for each other. That makes them doubtful at most.
    misfit = _STRAY_RATE * (1 - alone[own])
    straying = _HIGHEST_STRAY_SCORE * misfit / (misfit + alone[own] + 1e-30)
    error = np.maximum(cell_error, straying * ~task.trusted[members])
    rivals = (
        of_cells.suggestions[cell[crowded]] + error[:, None] * of_cells.suggestions[len(sizes) :]
    )
    rivals[own] = 0
    shift = np.zeros((len(members), task.class_count))
    shift[:, classes] = error[:, None] * rivals / (rivals.sum(axis=1, keepdims=True) + 1e-30)
    return _moved(task, verdict, members, believed[crowded], shift)


def _as_long_as(sums: Floats, points: Floats, cell: Ints) -> Floats:
    """Give each cell its members' mean direction and length. A plain mean would be shorter."""
    lengths = np.bincount(cell, np.linalg.norm(points, axis=1)) / np.bincount(cell)
    return unit_rows(sums) * lengths[:, None].astype(np.float32)


def _moved(task: Task, verdict: Verdict, rows: Ints, believed: Ints, shift: Floats) -> Verdict:
    """Move (rows, classes) shares of the belief in each row's believed class to other classes."""
    belief, suggestions, score = (
        verdict.belief.copy(),
        verdict.suggestions.copy(),
        verdict.score.copy(),
    )
    error, labels = shift.sum(axis=1), task.labels[rows]
    assert verdict.doubtful is not None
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
        belief=belief,
        suggestions=suggestions,
    )
