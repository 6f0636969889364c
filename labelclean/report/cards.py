"""The report's cards: a record for each problem, with all that is needed to settle it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from labelclean.dataset.table import Item
from labelclean.rules.decisions import Decision, blank_decisions
from labelclean.rules.problem import Ignore, Outcome, Relabel, Remove
from labelclean.rules.registry import RULES
from labelclean.rules.rule import Context

Card = dict[str, Any]


def make_cards(
    context: Context, outcomes: Sequence[Outcome], limit: int, fewest: int
) -> list[Card]:
    """Return the most urgent cards. Up to `fewest`, the most suspect other samples follow."""
    dataset, table = context.dataset, context.assessment.table

    def urgency(outcome: Outcome) -> tuple[bool, bool, bool]:
        problem = outcome.problem
        is_error = context.severity_of(problem) == "error"
        return not is_error, not problem.sure, not RULES[problem.rule].judges_label

    chosen = sorted(outcomes, key=urgency)[:limit]
    items = {item for outcome in chosen for item in outcome.problem.items}
    scores = table["score"][context.having("ok") & ~context.review.dropped]
    others = map(dataset.annotation_item, scores.nlargest(fewest + len(items)).index)
    fillers = [item for item in others if item not in items][
        : max(0, min(limit, fewest) - len(chosen))
    ]
    blanks = blank_decisions([*items, *fillers], dataset, context.keys)
    return [
        *(_of_problem(context, outcome, blanks) for outcome in chosen),
        *(_of_sample(context, item, blanks[item]) for item in fillers),
    ]


def card_id(row: Mapping[str, Any]) -> str:
    """Name a card, or a line of decisions.csv, the same way in every report of the dataset."""
    return "{sample}/{copy}/{copies}/{rule}/{other}".format_map(row)


def _of_problem(context: Context, outcome: Outcome, blanks: Mapping[Item, Decision]) -> Card:
    problem, rule = outcome.problem, RULES[outcome.problem.rule]
    item, other = problem.items[0], problem.other
    card = _of_sample(context, item, blanks[item])
    proposed = "relabel" if problem.looks_like else "drop"
    return card | {
        "rule": problem.rule,
        "other": "" if other is None else blanks[other].sample,
        "status": problem.status,
        "message": problem.message,
        "score": problem.score,
        "suggested": problem.looks_like,
        "offers_relabel": rule.offers_relabel,
        "fix": problem.fix and proposed,
        "if_undecided": _if_undecided(outcome),
        "partner": other and _of_item(context, other, blanks[other]),
    }


def _of_sample(context: Context, item: Item, blank: Decision) -> Card:
    """Return the card of a sample that no rule objects to."""
    card = _of_item(context, item, blank)
    table = context.assessment.table
    score, suggested = (
        (None, "") if card["is_scene"] else table.loc[card["row"], ["score", "suggested_label"]]
    )
    return card | {
        "status": "ok",
        "message": "",
        "score": score,
        "suggested": "" if suggested == card["label"] else suggested,
        "offers_relabel": True,
        "fix": None,
        "if_undecided": "It stays as it is.",
        "partner": None,
    }


def _of_item(context: Context, item: Item, blank: Decision) -> Card:
    """`place` names an item briefly: the end of its path, and any annotation's file and line."""
    dataset, is_scene = context.dataset, item.annotation is None
    row, place = item.image if item.annotation is None else item.annotation, dataset.place_of(item)
    short = "/".join(blank.path.replace("\\", "/").split("/")[-2:])
    if place.annotation is not None and dataset.has_objects:
        short += f" · {os.path.basename(place.annotation)}:{place.line or place.id}"
    return blank._asdict() | {
        "row": row,  # in the table of images or of annotations
        "is_scene": is_scene,
        "picture": f"w{row}" if is_scene else f"p{row}",
        "place": short,
        "decided_label": "" if is_scene else context.review.labels[row],
    }


def _if_undecided(outcome: Outcome) -> str:
    match outcome.problem.fix if outcome.applied else None:
        case Relabel(label):
            return f"cleaned.csv relabels it as {label}."
        case Ignore():
            return "cleaned.csv marks it to be ignored."
        case Remove():
            return "cleaned.csv drops it."
    if outcome.left:
        return f"It stays as it is ({outcome.left})."
    return "The fix of another problem drops it, or its twin."
