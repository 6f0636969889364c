"""What the three published filters share: a check for signal, and the shape of their verdict."""

from dataclasses import replace

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, one_hot, unit_rows
from labelclean.methods.contract import Problem, Recording, Records, Verdict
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

    def sampled(problem: Problem, trainer: Trainer, options: MethodOptions) -> Records:
        if problem.features is not None and problem.train_count > _MOST_ROWS_TRAINED:
            part = problem.learnt_part()
            problem = replace(
                problem, train_count=part.train_count, copies=part.copies, groups=part.groups
            )
        return record(problem, trainer, options)

    return sampled


def record_screening(problem: Problem, trainer: Trainer) -> Records:
    """Record held-out scores on features that have seen no label."""
    key = problem.labels.tobytes()
    if key not in trainer.screenings:
        trainer.screenings[key] = _screening_scores(problem, trainer)
    return {"screening": trainer.screenings[key]}


def _screening_scores(problem: Problem, trainer: Trainer) -> Floats:
    learnt = problem.learnt_part()
    features = trainer.probe.untrained_features()[: learnt.train_count]
    points = features - features.mean(axis=0)
    points = points if problem.features is not None else unit_rows(points)
    labels = learnt.train_labels
    ridge = HeldOutRidge(points, labels, learnt.copies, strengths=(_SCREENING_STRENGTH,))
    scores = np.zeros((len(problem.labels), problem.class_count), dtype=np.float32)
    scores[: len(labels)] = ridge.held_out(one_hot(labels, problem.class_count))[0]
    return scores


def verdict_of(
    problem: Problem, records: Records, flagged: Mask, suspicion: Floats, probabilities: Floats
) -> Verdict:
    """Build a filter's verdict. Its noise estimate is the share that it flags.

    `suspicion`, from 0 to 1, ranks the flagged rows in the upper half of the score, and the
    others in the lower. Without a screening record, the flags stand exactly as they are.
    """
    as_given = one_hot(problem.labels, problem.class_count)
    rival = np.where(as_given > 0, -1, probabilities).argmax(axis=1)
    labels = problem.train_labels
    judged = problem.assessable[: problem.train_count]
    agreement = np.mean((probabilities[: problem.train_count].argmax(axis=1) == labels)[judged])
    if "screening" in records:
        learnt = problem.learnt_part()
        screening = screen(learnt, records["screening"][None, : learnt.train_count])
    else:
        screening = Screening(np.arange(problem.class_count), False, float(agreement))
    if screening.blind:
        return screening.no_verdict(problem)
    flagged = flagged & (screening.merged[rival] != screening.merged[problem.labels])
    guessing = np.bincount(labels).max() / len(labels)
    return Verdict(
        score=(flagged + suspicion.astype(np.float64).clip(1e-5, 1 - 1e-5)) / 2,
        flagged=flagged,
        belief=np.where(flagged[:, None], one_hot(rival, problem.class_count), as_given),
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
