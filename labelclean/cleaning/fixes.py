"""From problems and decisions to the cleaned manifest, and an account of every change."""

from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Mask, Names
from labelclean.dataset.box_cells import OMITTED_BOXES, Corners, as_array, with_noted_boxes
from labelclean.dataset.box_edits import Addition, corner_cells, with_added, with_moved
from labelclean.dataset.paths import paths_from
from labelclean.dataset.table import CORNER_COLUMNS, DOUBTED_LABEL, LIKELY_LABEL, Dataset
from labelclean.dataset.tags import with_tags_added
from labelclean.rules.problem import Add, Ignore, Outcome, Problem, Relabel, Reshape
from labelclean.rules.rule import Context
from labelclean.wording import DOUBTFUL, HELD_OUT, NOT_NAMED

# Where several fixes meet in one annotation, the later of these wins.
_ACTIONS = ("", "ignore", "relabel", "drop")


class _BoxFix(NamedTuple):
    """A box that is moved or added, as `changes.csv` explains it."""

    corners: Corners
    reason: str
    score: float | None = None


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
        if isinstance(problem.fix, Add | Reshape):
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
    moves, additions = _box_fixes(context, outcomes, dropped, kept_images)
    if moves or additions:
        described = _with_box_fixes(described, original, moves, additions)
    edited = with_moved(edited, {row: fix.corners for row, fix in moves.items()})
    if dataset.has_tags:
        edited = with_tags_added(edited, [a.image for a in additions], (a.label for a in additions))
    else:
        edited = with_added(edited, list(additions))
    edited = edited.select(np.r_[~dropped, np.ones(len(additions), dtype=bool)], kept_images)
    if "missing" in context.boxes.checked:
        edited = _with_omissions(edited, outcomes, kept_images)
    if files := list(map(paths_from(out), review.dropped_files)):
        strays = pd.DataFrame({"path": files, "action": "drop", "reason": "decided: drop"})
        strays = strays.reindex(columns=described.columns, fill_value="").assign(score=np.nan)
        described = pd.concat([described, strays.set_axis([-1] * len(files))])
    return Cleaning(
        original,
        actions,
        (guesses != "") & ignored,
        edited.rows_by_position(),
        described,
        # A rule that was not selected may have run, for the sake of its fixes alone.
        [
            each
            for each in outcomes
            if each.applied or context.severities[each.problem.rule] != "off"
        ],
    )


def _box_fixes(
    context: Context, outcomes: list[Outcome], dropped: Mask, kept_images: Mask
) -> tuple[dict[int, _BoxFix], dict[Addition, _BoxFix]]:
    """Return the boxes to move, by annotation, and those to add. What is dropped gets neither."""
    placed = context.review.placements
    moves = {row: _BoxFix(box, "decided: reshape") for row, box in placed.moved.items()}
    additions = {each: _BoxFix(each.corners, "decided: add") for each in placed.added}
    for problem, applied, _ in outcomes:
        if applied and problem.item is not None:
            (image, row), fix = problem.item, problem.fix
            made = _BoxFix(problem.new_corners, _reason(problem), problem.score)
            if isinstance(fix, Add):
                additions[Addition(image, fix.label, fix.corners, fix.pixels)] = made
            elif isinstance(fix, Reshape) and row is not None:
                moves.setdefault(row, made)
    return (
        {row: made for row, made in moves.items() if not dropped[row]},
        {each: made for each, made in additions.items() if kept_images[each.image]},
    )


def _with_box_fixes(
    described: pd.DataFrame,
    dataset: Dataset,
    moves: dict[int, _BoxFix],
    additions: dict[Addition, _BoxFix],
) -> pd.DataFrame:
    """List these changes too. Boxes have the columns new_x1 to new_y4."""
    moved = dataset.annotation_rows().iloc[list(moves)]
    images = [each.image for each in additions]
    added = dataset.images.iloc[images].filter(["path", "source", *["id"] * dataset.has_tags])
    boxes, reasons, scores = zip(*moves.values(), *additions.values(), strict=True)
    rows = pd.concat([moved, added], ignore_index=True).reindex(columns=described.columns)
    rows = rows.assign(
        action=[Reshape.action] * len(moves) + [Add.action] * len(additions),
        new_label=[""] * len(moves) + [each.label for each in additions],
        score=np.array(scores, dtype=float),
        reason=reasons,
    )
    rows = rows if dataset.has_tags else rows.join(corner_cells(boxes, "new_"))
    positions = np.r_[dataset.positions[list(moves)], dataset.image_positions[images]]
    table = pd.concat([described, rows.set_axis(positions)]).sort_index(kind="stable")
    texts = table.columns.drop("score")
    return table.astype(dict.fromkeys(texts, "str")).fillna(dict.fromkeys(texts, ""))


def _with_omissions(cleaned: Dataset, outcomes: list[Outcome], kept_images: Mask) -> Dataset:
    """Note the sure omissions that stay in the training split, where train-det will find them."""
    left = [p for p, _, why in outcomes if p.place and p.sure and why not in ("", HELD_OUT)]
    images = (np.cumsum(kept_images) - 1)[[problem.items[0].image for problem in left]]
    return with_noted_boxes(cleaned, OMITTED_BOXES, images, as_array([p.place for p in left]))


def _edited(dataset: Dataset, actions: Names, new_labels: pd.Series[str]) -> Dataset:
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
    """Say what each change is made to. A dropped image is listed itself if it has no annotation."""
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
