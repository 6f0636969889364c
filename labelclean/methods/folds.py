"""Out-of-fold probabilities."""

import numpy as np

from labelclean.arrays import Floats, Ints, join_groupings, softmax
from labelclean.methods.contract import Problem
from labelclean.probe.contract import Trainer
from labelclean.sampling import stratified_parts

_MOST_OF_A_CLASS = 1 / 3


def out_of_fold(problem: Problem, trainer: Trainer, fold_count: int) -> Floats:
    """Predict each training row by the model that never saw its group; the others by all."""
    rng = np.random.default_rng([trainer.seed, 1])
    folds = stratified_parts(
        problem.train_labels, _held_out_together(problem), [1] * fold_count, rng
    )
    used = np.unique(folds)
    others = np.arange(problem.train_count, len(problem.labels))
    probabilities = np.zeros((len(problem.labels), problem.class_count), dtype=np.float32)
    with trainer.observer.progress("Cross-validating", len(used) * trainer.epochs) as advance:
        for fold in used:
            held_out = np.flatnonzero(folds == fold)
            with trainer.start(problem.labels, problem.class_count, f"fold {fold}") as learner:
                for _ in range(trainer.epochs):
                    learner.train_epoch(np.flatnonzero(folds != fold))
                    advance(1)
                logits = learner.evaluate(np.concatenate([held_out, others]))[0]
            predicted = softmax(trainer.probe.sharpening * logits)
            probabilities[held_out] = predicted[: len(held_out)]
            probabilities[others] += predicted[len(held_out) :] / len(used)
    return probabilities


def _held_out_together(problem: Problem) -> Ints:
    """Keep groups whole, except those that hold so much of a class that it would be unlearnt."""
    labels, groups = problem.train_labels, problem.groups
    _, cell, sizes = np.unique(
        groups * problem.class_count + labels, return_inverse=True, return_counts=True
    )
    dominant = (sizes[cell] > _MOST_OF_A_CLASS * np.bincount(labels)[labels]) & problem.assessable[
        : len(labels)
    ]
    return join_groupings(np.where(np.isin(groups, groups[dominant]), -1 - problem.copies, groups))
