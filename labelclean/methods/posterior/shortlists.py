"""The default method for very many classes, where a sample cannot afford a belief in each.

A sample is weighed between its label and the few classes whose means are nearest. A few more stand
for all the rest. The noise is taken to be uniform, since most pairs have no mistakes to count.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from labelclean.arrays import Floats, Ints, rows_by, softmax, unit_rows
from labelclean.methods.contract import OwnError, Task, Verdict
from labelclean.methods.posterior import verdicts
from labelclean.methods.posterior.fitting import fit
from labelclean.methods.posterior.model import LabelModel, Labels, units_of
from labelclean.runtime.observer import Observer
from labelclean.search import nearest_among
from labelclean.streaming import Rows, steps

_NEAR, _FAR, _ROUNDS = 8, 4, 3
_LENGTH = _NEAR + _FAR
_ABSENT = -10.0  # the score of a class that is listed twice
_ROWS_PER_STEP = 128  # whose lists of means stay in the processor's cache
_ROWS_PER_SEARCH = 16_384
_SIGNAL_DEVIATIONS = 3.0


def estimate_by_shortlists(task: Task, observer: Observer) -> Verdict:
    """Judge every sample by the means of the classes, without its own share in them."""
    assert task.features is not None
    labels, train_count = task.labels, task.train_count
    fitted = np.flatnonzero(task.assessable[:train_count])
    columns, belief = labels.clip(min=0)[:, None], np.ones((len(labels), 1), dtype=np.float32)
    stands_for = np.repeat([1, (task.class_count - _NEAR) / _FAR], [_NEAR, _FAR])
    model = replace(
        LabelModel.initial(1, _LENGTH, -2.0),
        biases=np.log(stands_for, dtype=np.float32),
        pair_factors=_pair_factors(task.class_count),
    )
    splits = rows_by(np.where(labels >= 0, task.splits, -1), task.splits.max() + 1)
    first = np.zeros(len(labels), dtype=np.int64)  # in a shortlist, the label comes first
    verified = np.where(task.trusted, 0, -1)
    with observer.progress("Judging labels", _ROUNDS) as advance:
        for round_number in range(_ROUNDS):
            columns, scores = _shortlists(task, task.features, columns, belief)
            if round_number == 0:
                accuracy = float(np.mean(scores[0, fitted].argmax(axis=1) == 0))
            given = Labels(first[fitted], verified[fitted])
            model = fit(model, scores[:, fitted], given, {"weights", "level"})
            logits = model.logits(scores)
            prior = softmax(logits)
            belief = prior.copy()
            for rows in filter(len, splits):
                given = Labels(first[rows], verified[rows])
                own_noise = fit(replace(model, level=-2.0), scores[:, rows], given, {"level"})
                belief[rows] = own_noise.infer(logits[rows], given).belief
            belief[task.trusted] = np.arange(_LENGTH) == 0
            advance(1)
    guessing = float(np.bincount(labels[fitted]).max() / len(fitted))
    blind = accuracy < guessing + _SIGNAL_DEVIATIONS * (guessing / len(fitted)) ** 0.5
    score = verdicts.error_probability(belief, first) * (labels >= 0)
    against = verdicts.odds_against(prior * (stands_for == 1), first)
    expected = 1 - float(prior[fitted].max(axis=1).mean())
    unusual = np.zeros(len(labels), dtype=bool)
    return Verdict(
        score=score,
        flagged=score > 0.5,
        doubtful=verdicts.is_doubtful(score, against),
        # Nothing here measures the model's own error without the labels, so it may all be noise.
        own_error=OwnError(0, expected),
        disputed=against > 1,
        belief=belief,
        suggestions=verdicts.tempered(belief, unusual) * (stands_for == 1),
        columns=columns,
        held_out_accuracy=accuracy,
        weak=blind or verdicts.is_weak(prior[fitted], guessing),
        blind=blind,
    )


def _pair_factors(class_count: int) -> Floats:
    """Another class gives this very label rarely. Its other mistakes fall on the rest of a list."""
    to_label = (_LENGTH - 1) / (class_count - 1)
    factors = np.full((_LENGTH, _LENGTH), (_LENGTH - 1 - to_label) / (_LENGTH - 2), np.float32)
    factors[1:, 0], factors[0] = to_label, 1
    return factors


def _shortlists(task: Task, points: Rows, columns: Ints, belief: Floats) -> tuple[Ints, Floats]:
    """Return each row's label and nearest other classes, and its (1, n, length) cosines to them."""
    count = task.train_count
    sums = _class_sums(task, points, columns[:count], belief[:count])
    directions = unit_rows(sums.copy())
    # A row's near copies are in the sums too, with about its own direction and belief.
    copies = np.zeros((len(points), 1), dtype=np.float32)
    copies[:count, 0] = np.bincount(task.copies)[task.copies]
    listed = np.empty((len(points), _LENGTH), dtype=np.int64)
    scores = np.empty((1, *listed.shape), dtype=np.float32)
    for rows in steps(len(points), _ROWS_PER_SEARCH):
        part = points[rows]
        listed[rows] = _listed(part, task.labels[rows], directions)
        same = listed[rows, :, None] == columns[rows, None, :]
        own = copies[rows] * (same * belief[rows, None, :]).sum(axis=2)
        scores[0, rows] = _cosines(part, sums, listed[rows], own)
    scores /= units_of(scores[:, :count])
    near, far = listed[:, :_NEAR], listed[:, _NEAR:]
    scores[0, :, _NEAR:][(far[..., None] == near[:, None]).any(axis=2)] = _ABSENT
    return listed, scores


def _class_sums(task: Task, points: Rows, columns: Ints, belief: Floats) -> Floats:
    """Add up the training rows in each class, weighted by the belief that they belong to it."""
    sums = np.zeros((task.class_count, points.shape[1]), dtype=np.float32)
    for rows in steps(len(belief), _ROWS_PER_SEARCH):
        count = len(belief[rows])
        cells = (columns[rows].ravel(), np.repeat(np.arange(count), columns.shape[1]))
        shares = csr_array((belief[rows].ravel(), cells), (task.class_count, count))
        sums += shares @ points[rows][:count]
    return sums


def _listed(points: Floats, labels: Ints, directions: Floats) -> Ints:
    nearest, count = nearest_among(directions, points, _NEAR)[1].clip(min=0), len(directions)
    labels = np.where(labels >= 0, labels, nearest[:, 0])[:, None]
    label_last = np.argsort(nearest == labels, axis=1, kind="stable")[:, :-1]
    far = (nearest[:, :1] + np.arange(1, _FAR + 1) * (count // (_FAR + 1))) % count
    return np.hstack([labels, np.take_along_axis(nearest, label_last, axis=1), far])


def _cosines(points: Floats, sums: Floats, listed: Ints, own: Floats) -> Floats:
    """Compare each point with the listed classes' sums, less its `own` share in each."""
    cosines = np.empty(listed.shape, dtype=np.float32)
    for rows in steps(len(points), _ROWS_PER_STEP):
        others = sums[listed[rows]] - own[rows, :, None] * points[rows, None]
        lengths = np.sqrt(np.einsum("nkd,nkd->nk", others, others)) + 1e-12
        cosines[rows] = np.einsum("nkd,nd->nk", others, points[rows]) / lengths
    return cosines
