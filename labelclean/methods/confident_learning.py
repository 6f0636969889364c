"""Confident Learning (Northcutt et al. 2021): out-of-fold probabilities, pruned by cleanlab."""

import warnings

import numpy as np

from labelclean.arrays import rows_by, softmax
from labelclean.methods.contract import Records, Task, Verdict
from labelclean.methods.filters import margins, record_screening, verdict_of
from labelclean.methods.folds import out_of_fold
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions

# In a split of one class, a label is flagged when the other classes together are this likely.
_SURE_ALONE = 0.9
_SUGGESTION_TEMPER = 0.5


def record(task: Task, trainer: Trainer, options: MethodOptions) -> Records:
    """Cross-validate the probe, unless the user has brought probabilities."""
    if task.probabilities is not None:
        return {}
    probabilities = out_of_fold(task, trainer, options.folds)
    return {"pred_probs": probabilities, **record_screening(task, trainer)}


def decide(task: Task, records: Records, options: MethodOptions, observer: Observer) -> Verdict:
    """Prune each split by itself, so that test labels move no threshold of the training rows."""
    from cleanlab.filter import find_label_issues

    probabilities = records["pred_probs"] if task.probabilities is None else task.probabilities
    labels = task.labels
    flagged = np.zeros(len(labels), dtype=bool)
    for rows in rows_by(np.where(labels >= 0, task.splits, -1), int(task.splits.max()) + 1):
        if len(np.unique(labels[rows])) < 2:  # cleanlab needs two classes; nothing to count here
            flagged[rows] = probabilities[rows, labels[rows]] < 1 - _SURE_ALONE
            continue
        with warnings.catch_warnings(action="ignore"):  # small classes are reported once, by us
            flagged[rows] = find_label_issues(
                labels[rows],
                probabilities[rows],
                filter_by=options.cl_filter,
                frac_noise=options.cl_fraction,
                n_jobs=1,
            )
    suspicion = (1 - margins(probabilities, labels)) / 2
    # A model that was trained on these labels is too sure of itself to replace them unchecked.
    suggestions = softmax(_SUGGESTION_TEMPER * np.log(probabilities + 1e-30))
    return verdict_of(task, records, flagged, suspicion, suggestions)
