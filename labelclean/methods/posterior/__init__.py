"""The default method. docs/method.md explains it."""

from dataclasses import replace

from labelclean.methods.contract import Problem, Records, Verdict, is_too_wide
from labelclean.methods.folds import out_of_fold
from labelclean.methods.posterior.estimation import estimate
from labelclean.methods.posterior.groups import with_groups_judged
from labelclean.methods.posterior.shortlists import estimate_by_shortlists
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions


def record(problem: Problem, trainer: Trainer, options: MethodOptions) -> Records:
    """Train only where there is nothing else to go on: fine-tuned features know the labels."""
    if problem.features is not None or problem.probabilities is not None:
        return {}
    return {"pred_probs": out_of_fold(problem, trainer, options.folds)}


def decide(
    problem: Problem, records: Records, options: MethodOptions, observer: Observer
) -> Verdict:
    """Flag the labels that are more likely wrong than right."""
    if problem.features is None and problem.probabilities is None:
        problem = replace(problem, probabilities=records["pred_probs"])
    learnt = problem.learnt_count or problem.train_count
    if problem.probabilities is None and is_too_wide(
        len(problem.labels), learnt, problem.class_count
    ):
        return estimate_by_shortlists(problem, observer)
    return with_groups_judged(problem, estimate(problem, observer), observer)
