"""What the three published filters share: a check for signal, and the shape of their verdict."""

from dataclasses import replace

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, one_hot, unit_rows
from labelclean.methods.contract import Recording, Records, Task, Verdict
from labelclean.methods.ridge import HeldOutRidge
from labelclean.methods.separability import Screening, screen
from labelclean.probe.contract import Trainer
from labelclean.settings import MethodOptions

_SCREENING_STRENGTH = 1.0
_MOST_ROWS_TRAINED = 200_000
# Weak: under this part of the way from always guessing the commonest label to always agreeing.
_WEAK_BELOW = 0.15
_UNDERTRAINED_BELOW = 0.8


def sampling_if_large(record: Recording) -> Recording:
    """A frozen head has learnt all it can from a sample. The other rows are judged as held out."""

    def sampled(task: Task, trainer: Trainer, options: MethodOptions) -> Records:
        if task.features is not None and task.train_count > _MOST_ROWS_TRAINED:
            part = task.learnt_part()
            task = replace(
                task, train_count=part.train_count, copies=part.copies, groups=part.groups
            )
        return record(task, trainer, options)

    return sampled


def record_screening(task: Task, trainer: Trainer) -> Records:
    """Record held-out scores on features that have seen no label."""
    key = task.labels.tobytes()
    if key not in trainer.screenings:
        trainer.screenings[key] = _screening_scores(task, trainer)
    return {"screening": trainer.screenings[key]}


def _screening_scores(task: Task, trainer: Trainer) -> Floats:
    learnt = task.learnt_part()
    features = trainer.probe.untrained_features()[: learnt.train_count]
    points: Floats = features - features.mean(axis=0)
    points = points if task.features is not None else unit_rows(points)
    labels = learnt.train_labels
    ridge = HeldOutRidge(points, labels, learnt.copies, strengths=(_SCREENING_STRENGTH,))
    scores = np.zeros((len(task.labels), task.class_count), dtype=np.float32)
    scores[: len(labels)] = ridge.held_out(one_hot(labels, task.class_count))[0]
    return scores


def verdict_of(
    task: Task, records: Records, flagged: Mask, suspicion: Floats, probabilities: Floats
) -> Verdict:
    """Build a filter's verdict. Its noise estimate is the share that it flags.

    `suspicion`, from 0 to 1, ranks the flagged rows in the upper half of the score, and the
    others in the lower. Without a screening record, the flags stand exactly as they are.
    """
    as_given = one_hot(task.labels, task.class_count)
    rival = np.where(as_given > 0, -1, probabilities).argmax(axis=1)
    labels = task.train_labels
    judged = task.assessable[: task.train_count]
    agreement = np.mean((probabilities[: task.train_count].argmax(axis=1) == labels)[judged])
    if "screening" in records:
        learnt = task.learnt_part()
        screening = screen(learnt, records["screening"][None, : learnt.train_count])
    else:
        screening = Screening(np.arange(task.class_count), False, float(agreement))
    if screening.blind:
        return screening.no_verdict(task)
    flagged = flagged & (screening.merged[rival] != screening.merged[task.labels])
    guessing = np.bincount(labels).max() / len(labels)
    return Verdict(
        score=(flagged + suspicion.astype(np.float64).clip(1e-5, 1 - 1e-5)) / 2,
        flagged=flagged,
        belief=np.where(flagged[:, None], one_hot(rival, task.class_count), as_given),
        suggestions=probabilities,
        held_out_accuracy=screening.accuracy,
        weak=bool(screening.accuracy - guessing < _WEAK_BELOW * (1 - guessing)),
        undertrained=bool(agreement < _UNDERTRAINED_BELOW * screening.accuracy),
        alike=screening.alike,
    )


def margins(values: Floats, labels: Ints) -> Floats:
    """Return the label's value minus the largest other, for (n, classes) values."""
    own = (np.arange(len(labels)), labels)
    others = values.copy()
    others[own] = -np.inf
    return np.asarray(values[own] - others.max(axis=1))
