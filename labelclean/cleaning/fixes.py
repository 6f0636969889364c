"""From problems and decisions to the cleaned manifest, and an account of every change."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from labelclean.arrays import Mask, Names
from labelclean.dataset.paths import paths_from
from labelclean.dataset.table import CORNER_COLUMNS, DOUBTED_LABEL, LIKELY_LABEL, Dataset
from labelclean.rules.problem import Ignore, Outcome, Problem, Relabel
from labelclean.rules.rule import Context
from labelclean.wording import DOUBTFUL, HELD_OUT, NOT_NAMED

# Where several fixes meet in one annotation, the later of these wins.
_ACTIONS = ("", "ignore", "relabel", "drop")


@dataclass(frozen=True)
class Cleaning:
    """Paths in the dataset and the tables hold for the output folder. Tables are by position."""

    original: Dataset
    actions: Names  # on each annotation: ignore, relabel, drop or ""
    has_likely_label: Mask  # ignored, with a class for formats that cannot ignore
    cleaned: pd.DataFrame
    changes: pd.DataFrame
    outcomes: list[Outcome]


def clean(context: Context, problems: list[Problem], fixed_rules: Set[str], out: Path) -> Cleaning:
    """Apply the decisions, and the sure fixes of these rules."""
    dataset, review = context.dataset, context.review
    actions = np.where(review.actions == "keep", "", review.actions)
    labels, reasons = review.labels.copy(), "decided: " + actions
    dropped_images = dict.fromkeys(np.flatnonzero(review.dropped_images).tolist(), "decided: drop")
    guesses = np.full(len(dataset), "", dtype=object)
    obstacles = [_obstacle(problem, dataset, fixed_rules) for problem in problems]
    for problem, obstacle in zip(problems, obstacles, strict=True):
        if obstacle or problem.item is None or problem.fix is None:
            continue
        if problem.item.annotation is None:
            dropped_images.setdefault(problem.item.image, _reason(problem))
        for row in dataset.annotations_of(problem.item):
            if _ACTIONS.index(problem.fix.action) > _ACTIONS.index(actions[row]):
                actions[row], reasons[row] = problem.fix.action, _reason(problem)
                labels[row] = problem.fix.label if isinstance(problem.fix, Relabel) else labels[row]
                guesses[row] = problem.fix.likely_label if isinstance(problem.fix, Ignore) else ""

    original = dataset.seen_from(out)
    dropped = actions == "drop"
    kept_images = ~dataset.images.index.isin(list(dropped_images))
    renamed = (actions == "relabel") | (review.merged & ~dropped)
    only_merged = review.merged & (actions == "")
    reasons[only_merged] = "decided: merge its class"
    changes = pd.DataFrame(
        {
            "action": pd.Series(actions, dtype=str).mask(only_merged, "relabel"),
            "new_label": pd.Series(labels, dtype=str).where(renamed, ""),
            "score": context.assessment.table["score"],
            "reason": pd.Series(reasons, dtype=str),
        }
    )
    outcomes = [
        Outcome(problem, not obstacle, obstacle * _remains(problem, dropped, kept_images))
        for problem, obstacle in zip(problems, obstacles, strict=True)
    ]
    edited = _edited(original, actions, changes["new_label"])
    if (ignored := actions == "ignore").any():
        likely = pd.Series(guesses, dtype=str).where(ignored, "")
        changes[LIKELY_LABEL] = likely
        doubts = {DOUBTED_LABEL: edited.column("label"), LIKELY_LABEL: likely}
        edited = edited.annotated(
            **{name: edited.column(name).mask(ignored, own) for name, own in doubts.items()}
        )
    described = _described(original, changes[changes["action"] != ""], dropped_images)
    if files := list(map(paths_from(out), review.dropped_files)):
        strays = pd.DataFrame({"path": files, "action": "drop", "reason": "decided: drop"})
        strays = strays.reindex(columns=described.columns, fill_value="").assign(score=np.nan)
        described = pd.concat([described, strays.set_axis([-1] * len(files))])
    return Cleaning(
        original,
        actions,
        (guesses != "") & ignored,
        edited.select(~dropped, kept_images).rows_by_position(),
        described,
        # A rule that was not selected may have run, for the sake of its fixes alone.
        [
            each
            for each in outcomes
            if each.applied or context.severities[each.problem.rule] != "off"
        ],
    )


def _edited(dataset: Dataset, actions: Names, new_labels: "pd.Series[str]") -> Dataset:
    """Give the annotations their new labels and marks. A relabelled box is no longer ignored."""
    ignored, relabelled = actions == "ignore", actions == "relabel"
    columns = {"label": dataset.column("label").mask(new_labels != "", new_labels)}
    restored = relabelled & dataset.ignored
    if (ignored | restored).any():
        columns["ignore"] = dataset.column("ignore").mask(ignored, "1").mask(restored, "0")
    return dataset.annotated(**columns)


def _described(
    dataset: Dataset, changes: pd.DataFrame, dropped_images: dict[int, str]
) -> pd.DataFrame:
    """Say what each change is made to. A dropped image is listed itself if it has no objects."""
    of_objects = ("source", "source_ref", *CORNER_COLUMNS) * dataset.has_objects
    names = [name for name in ("id", "path", "label", *of_objects) if name in dataset.columns]
    empty = {image: why for image, why in dropped_images.items() if dataset.image_is_empty[image]}
    images = dataset.images.reindex(index=list(empty), columns=names, fill_value="")
    return dataset.in_order(
        dataset.annotation_rows()[names].join(changes, how="inner"),
        images.assign(
            action="drop", new_label="", score=np.nan, reason=list(empty.values())
        ).reindex(columns=[*names, *changes.columns], fill_value=""),
    )


def _obstacle(problem: Problem, dataset: Dataset, fixed_rules: Set[str]) -> str:
    """Say why a problem is not fixed unasked, or give ""."""
    if not problem.sure:
        return DOUBTFUL
    if problem.item is None or problem.fix is None:
        return problem.withheld or "only a person can choose the fix"
    if dataset.split_of(problem.item) != "train":
        return HELD_OUT
    return problem.withheld or NOT_NAMED * (problem.rule not in fixed_rules)


def _remains(problem: Problem, dropped: Mask, kept_images: Mask) -> bool:
    """A problem also goes when another's fix drops what it is about."""
    return all(
        kept_images[item.image] if item.annotation is None else not dropped[item.annotation]
        for item in problem.items
    )


def _reason(problem: Problem) -> str:
    if problem.looks_like:
        return f"looks like {problem.looks_like}"
    return problem.message[0].lower() + problem.message[1:].removesuffix(".")
