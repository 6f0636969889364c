"""The method for tags."""

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import sum_by
from labelclean.methods.indexing import MIN_CLASS_SIZE, Evidence, index_labels
from labelclean.methods.ridge import HeldOutRidge
from labelclean.methods.tags.contract import Tags, TagVerdict


def judge_tags(evidence: Evidence, tags: Tags) -> TagVerdict:
    """`evidence` has an entry for each image."""
    given, usable = tags.given, evidence.readable
    learnt = usable & (evidence.splits == evidence.splits[usable].min())
    counts = given[learnt].sum(axis=0)
    rare = np.minimum(counts, learnt.sum() - counts) < MIN_CLASS_SIZE
    chance = evidence.probabilities
    if chance is None:
        indexed = index_labels(evidence, True, fewest_classes=1)
        task, rows = indexed.task, indexed.rows
        assert task.features is not None
        sums = sum_by(rows[learnt], given[learnt].astype(np.float32), task.train_count)
        targets = (sums / np.bincount(rows[learnt])[:, None]).astype(np.float32)
        ridge = HeldOutRidge(task.features[: task.train_count], task.train_labels, task.groups)
        scores = ridge.held_out(targets)
        if len(task.labels) > task.train_count:
            others = ridge.predictor(targets)(task.features[task.train_count :])
            scores = np.concatenate([scores, others], axis=1)
        chance = expit(18 * (scores[1:].mean(axis=0)[rows] - 0.45))
    odds = logit(chance.clip(1e-4, 1 - 1e-4))
    errors = expit(np.where(given, -odds, odds) - np.where(given, 3, 2) * ~tags.edited) * (
        usable[:, None] & ~rare & ~tags.trusted
    )
    doubtful = (errors > 0.25) & (errors <= 0.5)
    return TagVerdict(errors, errors > 0.5, doubtful, chance, usable, rare, np.zeros_like(rare))
