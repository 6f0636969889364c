"""The default method. docs/method.md explains it."""

from dataclasses import replace

from labelclean.methods.contract import Records, Task, Verdict, is_too_wide
from labelclean.methods.folds import out_of_fold
from labelclean.methods.posterior.estimation import estimate
from labelclean.methods.posterior.groups import with_groups_judged
from labelclean.methods.posterior.shortlists import estimate_by_shortlists
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions


def record(task: Task, trainer: Trainer, options: MethodOptions) -> Records:
    """Train only where there is nothing else to go on: fine-tuned features know the labels."""
    if task.features is not None or task.probabilities is not None:
        return {}
    return {"pred_probs": out_of_fold(task, trainer, options.folds)}


def decide(task: Task, records: Records, options: MethodOptions, observer: Observer) -> Verdict:
    """Flag the labels that are more likely wrong than right."""
    if task.features is None and task.probabilities is None:
        task = replace(task, probabilities=records["pred_probs"])
    learnt = task.learnt_count or task.train_count
    if task.probabilities is None and is_too_wide(len(task.labels), learnt, task.class_count):
        return estimate_by_shortlists(task, observer)
    return with_groups_judged(task, estimate(task, observer), observer)
