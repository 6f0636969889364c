"""From problems and decisions to the cleaned manifest, and an account of every change."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from labelclean.arrays import Mask
from labelclean.dataset.table import CORNER_COLUMNS, Dataset, without
from labelclean.rules.problem import Outcome, Problem, Relabel
from labelclean.rules.rule import Context
from labelclean.wording import DOUBTFUL, HELD_OUT, NOT_NAMED

# Where several fixes meet in one row, the later of these wins.
_ACTIONS = ("", "ignore", "relabel", "drop")


@dataclass(frozen=True)
class Cleaning:
    """Paths in the tables hold for the output folder, and the index gives the dataset's rows."""

    manifest: pd.DataFrame  # as it was read
    cleaned: pd.DataFrame
    changes: pd.DataFrame
    outcomes: list[Outcome]


def clean(context: Context, problems: list[Problem], fixed_rules: Set[str], out: Path) -> Cleaning:
    """Apply the decisions, and the sure fixes of these rules."""
    dataset, review = context.dataset, context.review
    actions = np.where(review.actions == "keep", "", review.actions)
    labels, reasons = review.labels.copy(), "decided: " + actions
    in_dropped_scene = review.in_dropped_scene.copy()
    obstacles = [_obstacle(problem, dataset, fixed_rules) for problem in problems]
    for problem, obstacle in zip(problems, obstacles, strict=True):
        if obstacle or problem.item is None or problem.fix is None:
            continue
        for row in dataset.rows_of(problem.item):
            in_dropped_scene[row] |= problem.item.annotation is None
            if _ACTIONS.index(problem.fix.action) > _ACTIONS.index(actions[row]):
                actions[row], reasons[row] = problem.fix.action, _reason(problem)
                labels[row] = problem.fix.label if isinstance(problem.fix, Relabel) else labels[row]

    ignored, relabelled, dropped = (actions == action for action in _ACTIONS[1:])
    restored, relabelled = relabelled & dataset.ignored, relabelled | (review.merged & ~dropped)
    only_merged = review.merged & (actions == "")
    actions[only_merged], reasons[only_merged] = "relabel", "decided: merge its class"

    manifest = dataset.rows_from(out)
    cleaned = manifest.assign(
        label=manifest["label"].mask(relabelled, pd.Series(labels, dtype=str))
    )
    if (ignored | restored).any():
        marks = dataset.column("ignore").mask(ignored, "1")
        cleaned["ignore"] = marks.mask(restored, "0")
    named = [
        "id",
        "path",
        "label",
        *("source", "source_ref", *CORNER_COLUMNS) * dataset.has_objects,
    ]
    changes = manifest[[name for name in named if name in manifest]].assign(
        action=pd.Series(actions, dtype=str),
        new_label=cleaned["label"].where(relabelled, ""),
        score=context.assessment.table["score"],
        reason=pd.Series(reasons, dtype=str),
    )
    outcomes = [
        Outcome(
            problem, not obstacle, obstacle * _remains(problem, dataset, dropped, in_dropped_scene)
        )
        for problem, obstacle in zip(problems, obstacles, strict=True)
    ]
    return Cleaning(
        manifest,
        without(cleaned[~in_dropped_scene], dropped[~in_dropped_scene], dataset.has_objects),
        changes[actions != ""],
        # A rule that was not selected may have run, for the sake of its fixes alone.
        [
            each
            for each in outcomes
            if each.applied or context.severities[each.problem.rule] != "off"
        ],
    )


def _obstacle(problem: Problem, dataset: Dataset, fixed_rules: Set[str]) -> str:
    """Say why a problem is not fixed unasked, or give ""."""
    if not problem.sure:
        return DOUBTFUL
    if problem.item is None or problem.fix is None:
        return problem.withheld or "only a person can choose the fix"
    if dataset.splits[dataset.rows_of(problem.item)[0]]:
        return HELD_OUT
    return problem.withheld or NOT_NAMED * (problem.rule not in fixed_rules)


def _remains(problem: Problem, dataset: Dataset, dropped: Mask, in_dropped_scene: Mask) -> bool:
    """A problem also goes when another's fix drops what it is about."""
    return not any(
        (in_dropped_scene if item.annotation is None else dropped)[dataset.rows_of(item)[0]]
        for item in problem.items
    )


def _reason(problem: Problem) -> str:
    if problem.looks_like:
        return f"looks like {problem.looks_like}"
    return problem.message[0].lower() + problem.message[1:].removesuffix(".")
