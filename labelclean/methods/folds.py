"""Out-of-fold probabilities."""

import numpy as np

from labelclean.arrays import Floats, softmax
from labelclean.errors import InputError
from labelclean.methods.contract import Problem
from labelclean.probe.contract import Trainer
from labelclean.sampling import stratified_parts


def out_of_fold(problem: Problem, trainer: Trainer, fold_count: int) -> Floats:
    """Predict each training row by the model that never saw its group; the others by all."""
    rng = np.random.default_rng([trainer.seed, 1])
    folds = stratified_parts(problem.train_labels, problem.groups, [1] * fold_count, rng)
    used = np.unique(folds)
    if len(used) < 2:
        raise InputError(
            "All training samples are in one group, so none can be held out. "
            "Use finer groups, or none."
        )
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
