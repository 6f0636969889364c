"""Out-of-fold probabilities."""

import numpy as np

from labelclean.arrays import Floats, Ints, join_groupings, softmax
from labelclean.methods.contract import Task
from labelclean.probe.contract import Trainer
from labelclean.sampling import stratified_parts

_MOST_OF_A_CLASS = 1 / 3


def out_of_fold(task: Task, trainer: Trainer, fold_count: int) -> Floats:
    """Predict each training row by the model that never saw its group; the others by all."""
    rng = np.random.default_rng([trainer.seed, 1])
    folds = stratified_parts(task.train_labels, _held_out_together(task), [1] * fold_count, rng)
    used = np.unique(folds)
    others = np.arange(task.train_count, len(task.labels))
    probabilities = np.zeros((len(task.labels), task.class_count), dtype=np.float32)
    with trainer.observer.progress("Cross-validating", len(used) * trainer.epochs) as advance:
        for fold in used:
            held_out = np.flatnonzero(folds == fold)
            with trainer.start(task.labels, task.class_count, f"fold {fold}") as learner:
                for _ in range(trainer.epochs):
                    learner.train_epoch(np.flatnonzero(folds != fold))
                    advance(1)
                logits = learner.evaluate(np.concatenate([held_out, others]))[0]
            predicted = softmax(trainer.probe.sharpening * logits)
            probabilities[held_out] = predicted[: len(held_out)]
            probabilities[others] += predicted[len(held_out) :] / len(used)
    return probabilities


def _held_out_together(task: Task) -> Ints:
    """Keep groups whole, except those that hold so much of a class that it would be unlearnt."""
    labels, groups = task.train_labels, task.groups
    _, cell, sizes = np.unique(
        groups * task.class_count + labels, return_inverse=True, return_counts=True
    )
    dominant = (sizes[cell] > _MOST_OF_A_CLASS * np.bincount(labels)[labels]) & task.assessable[
        : len(labels)
    ]
    return join_groupings(np.where(np.isin(groups, groups[dominant]), -1 - task.copies, groups))
