"""The report's cards: a record for each problem, with all that is needed to settle it."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from labelclean.dataset.box_cells import box_text
from labelclean.dataset.paths import paths_from, tail
from labelclean.dataset.table import Item
from labelclean.report.pictures import Subject
from labelclean.rules.decisions import Decision, blank_decisions
from labelclean.rules.identity import problem_key, tag_key
from labelclean.rules.problem import Add, Ignore, Outcome, Problem, Relabel, Remove, Reshape
from labelclean.rules.registry import RULES
from labelclean.rules.rule import Context

Card = dict[str, Any]


class Action(NamedTuple):
    """A button. The script knows no rule and no kind of decision, only what these say."""

    name: str  # once in a card
    key: str  # the letter that presses it
    title: str
    outcome: str  # what the card says once it is so decided
    fields: Mapping[str, Any]  # that it sets in the card's line of decisions.csv
    proposed: bool = False  # "Accept fixes" presses it
    gives: str = ""  # the class that results; choosing it under "Other class" presses this button
    asks: str = ""  # the column for a class that the reviewer chooses, which also ends the outcome


def has_card(problem: Problem) -> bool:
    """A figure over its limit has none: it is settled by mending what it counts."""
    is_settleable = problem.acceptable and not RULES[problem.rule].is_limit
    return problem.item is not None or is_settleable


def make_cards(
    context: Context, outcomes: Sequence[Outcome], limit: int, fewest: int
) -> list[Card]:
    """Return the most urgent cards. Up to `fewest`, the most suspect other samples follow."""
    dataset, table = context.dataset, context.assessment.table

    def urgency(outcome: Outcome) -> tuple[float, ...]:
        problem = outcome.problem
        is_error = context.severity_of(problem) == "error"
        rule = RULES[problem.rule]
        # The kinds of faulty box share the page by their scores, so that none fills it alone.
        turn = 2 - (problem.score or 0) if rule.box_fault else not rule.judges_label
        if dataset.has_tags and rule.judges_label:  # and so do missing and wrong tags
            turn = -(problem.score or 0)
        return not is_error, problem.item is not None, not problem.sure, turn

    chosen = sorted(outcomes, key=urgency)[:limit]
    items = {item for outcome in chosen for item in outcome.problem.items}
    scores = table["score"][context.having("ok") & ~context.review.dropped]
    others = map(dataset.annotation_item, scores.nlargest(fewest + len(items)).index)
    fillers = [item for item in others if item not in items][
        : max(0, min(limit, fewest) - len(chosen))
    ]
    blanks = blank_decisions([*items, *fillers], dataset, context.keys)
    cards = [
        *(_of_problem(context, outcome, blanks) for outcome in chosen),
        *(_of_unflagged(context, item, blanks[item]) for item in fillers),
    ]
    return list({card_id(card): card for card in cards}.values())


def card_id(row: Mapping[str, Any]) -> str:
    """Name a card, or a line of decisions.csv, the same way in every report of the dataset."""
    return "{sample}/{copy}/{copies}/{rule}/{other}{box}".format_map(row)


def _of_problem(context: Context, outcome: Outcome, blanks: Mapping[Item, Decision]) -> Card:
    problem = outcome.problem
    if problem.item is None:
        card = _of_dataset(context, problem)
    else:
        card = _of_item(context, problem.item, blanks[problem.item])
        card["suggested"] = problem.looks_like
        proposed = "" if problem.fix is None else "relabel" if problem.looks_like else "drop"
        card["actions"] = _actions(card, proposed, RULES[problem.rule].offers_relabel)
        if context.dataset.has_regions and isinstance(problem.fix, Add):
            card |= _of_left_out(context, problem.item, problem.fix)
        if RULES[problem.rule].box_fault:
            card |= _of_faulty_box(problem, problem.item, card)
        if context.dataset.has_tags:
            card |= _of_tagged(context, problem.item, problem.absent_tag, card, bool(problem.fix))
    if problem.other is not None:
        twin = _of_item(context, problem.other, blanks[problem.other])
        if context.dataset.has_tags:
            twin["tags"] = sorted(context.review.tags_of(problem.other.image))
        line = blanks[problem.other]._replace(rule=problem.rule, other=card["sample"])
        card["actions"] += _twin_actions(card, twin, line)
        card |= {"partner": twin, "other": twin["sample"]}
    return card | {
        "rule": problem.rule,
        "status": problem.status,
        "message": problem.message,
        "score": problem.score,
        "if_undecided": _if_undecided(context, outcome),
    }


def _of_faulty_box(problem: Problem, item: Item, card: Card) -> Card:
    """Return what differs where the card is about a box's place, and not about its class."""
    box = box_text(problem.new_corners)
    name = f"b{zlib.crc32(f'{problem.rule} {box}'.encode()):x}-{item.image}-{item.annotation}"
    subject = Subject(name, item, problem.new_corners, among_others=True)
    own: Card = {"picture": name, "subject": subject, "file": ""}
    if isinstance(problem.fix, Add):
        label, add = problem.fix.label, {"decision": "add", "new_box": box}
        title, fields = f"Add as {label}", add | {"new_label": label}
        actions = [
            Action("keep", "k", "Leave out", "Left out", {"decision": "keep"}),
            Action("add", "a", title, f"Added as {label}", fields, proposed=True, gives=label),
            Action("other", "o", "Other class", "Added as", add, asks="new_label"),
        ]
        return own | {"box": box, "suggested": label, "actions": actions}
    if isinstance(problem.fix, Reshape):
        fields = {"decision": "reshape", "new_box": box}
        move = Action("reshape", "a", "Move box", "Moved", fields, proposed=True)
        keep, drop = _actions(card, "", offers_relabel=False)
        return own | {"actions": [keep, move, drop]}
    return own


def _of_left_out(context: Context, item: Item, fix: Add) -> Card:
    """Return what differs where the card is about a part of a mask."""
    box = box_text(fix.corners)
    name = f"r{zlib.crc32(box.encode()):x}-{item.image}"
    label = context.review.labels[fix.over] if fix.over >= 0 else ""
    add = {"decision": "add", "new_box": box}
    title, fields = f"Paint as {fix.label}", add | {"new_label": fix.label}
    return {
        "picture": name,
        "subject": Subject(name, item, fix.corners, pixels=fix.pixels),
        "file": "",
        "box": box,
        "pixels": fix.pixels,
        "shown_label": label,
        "actions": [
            Action("keep", "k", "Keep", "Kept", {"decision": "keep"}, gives=label),
            Action("add", "r", title, f"Now {fix.label}", fields, proposed=True, gives=fix.label),
            Action("other", "o", "Other class", "Now", add, asks="new_label"),
        ],
    }


def _of_unflagged(context: Context, item: Item, blank: Decision) -> Card:
    card = _of_item(context, item, blank)
    score, suggested = context.assessment.table.loc[card["row"], ["score", "suggested_label"]]
    card["suggested"] = "" if suggested == card["shown_label"] else suggested
    card["actions"] = _actions(card, "", offers_relabel=True)
    if context.dataset.has_tags:
        card |= _of_tagged(context, item, "", card, has_fix=False)
    return card | {"status": "ok", "score": score, "if_undecided": "It stays as it is."}


def _of_tagged(context: Context, item: Item, absent: str, card: Card, has_fix: bool) -> Card:
    """Return what differs where the image has tags. All its cards share one picture."""
    picture = {"picture": f"w{item.image}", "subject": None}
    own: Card = picture | {
        "file": context.dataset.image_files[item.image],
        "tags": sorted(context.review.tags_of(item.image)),
    }
    if absent:
        add = {"decision": "add", "new_label": absent}
        actions = [
            Action("keep", "k", "Leave out", f"Left without {absent}", {"decision": "drop"}),
            Action("add", "a", f"Add {absent}", f"Added {absent}", add, proposed=True),
        ]
        names = {"sample": tag_key(card["sample"], absent), "label": absent, "suggested": absent}
        return own | names | {"absent_tag": absent, "actions": actions}
    if tag := card["shown_label"]:
        keep = Action("keep", "k", f"Keep {tag}", f"Kept {tag}", {"decision": "keep"}, gives=tag)
        other = Action("other", "o", "Other tag", "Now", {"decision": "relabel"}, asks="new_label")
        drop = Action("drop", "d", f"Remove {tag}", f"Removed {tag}", {"decision": "drop"}, has_fix)
        return own | {"actions": [keep, other, drop]}
    titles = {"drop": "Drop image"}
    actions = [a._replace(title=titles.get(a.name, a.title)) for a in card["actions"] if not a.asks]
    return own | {"actions": actions}


def _of_item(context: Context, item: Item, blank: Decision) -> Card:
    """`place` names an item briefly: the end of its path, and any annotation's file and line."""
    dataset, review, row = context.dataset, context.review, item.annotation
    place = dataset.place_of(item)
    short = tail(blank.path)
    if place.annotation is not None and dataset.has_boxes:
        file = Path(place.annotation)
        is_own = file.stem == Path(place.path).stem and place.line
        short += f" · line {place.line}" if is_own else f" · {file.name}:{place.line or place.id}"
    return blank._asdict() | {
        "row": row,
        "file": place.path if row is None else "",
        "picture": f"w{item.image}" if row is None else f"p{row}",
        "subject": None if row is None else Subject(f"p{row}", item),
        "place": short,
        "shown_label": blank.label
        if row is None or review.contradicted[row]
        else review.labels[row],
        "partner": None,
    }


def _of_dataset(context: Context, problem: Problem) -> Card:
    """Return the card of some classes, or of a file that is no sample."""
    dataset, key = context.dataset, problem_key(problem.key)
    path = problem.file and paths_from(dataset.root)(problem.file)
    card: Card = Decision(path, "", "", "", "", key, 1, 1)._asdict() | {
        "row": None,
        "file": problem.file,
        "picture": key,
        "subject": None,
        "place": path,
        "shown_label": "",
        "suggested": "",
        "partner": None,
        "actions": [Action("keep", "k", "Accept as it is", "Accepted", {"decision": "keep"})],
    }
    if problem.file in dataset.unannotated or problem.file in dataset.imageless:
        card["actions"].append(Action("drop", "d", "Drop file", "Dropped", {"decision": "drop"}))
    if not problem.classes:
        return card
    rare, common = problem.classes[0], problem.classes[-1]
    row = int(np.argmax(context.review.labels == rare))
    actions = [Action("keep", "k", "Keep apart", "Kept apart", {"decision": "keep"})]
    for name, letter, old, new in (("merge", "r", rare, common), ("back", "w", common, rare)):
        fields = {"decision": "relabel", "label": old, "new_label": new}
        actions.append(
            Action(name, letter, f"Merge {old} into {new}", f"Every {old} is now {new}", fields)
        )
    return card | {
        "row": row,
        "picture": f"p{row}",
        "subject": Subject(f"p{row}", dataset.annotation_item(row)),
        "shown_label": rare,
        "suggested": common,
        "actions": actions,
    }


def _actions(card: Card, proposed: str, offers_relabel: bool) -> list[Action]:
    label, suggested, relabel = card["shown_label"], card["suggested"], {"decision": "relabel"}
    kept = f"Kept as {label}" if label else "Kept"
    actions = [Action("keep", "k", "Keep", kept, {"decision": "keep"}, gives=label)]
    if suggested:
        title, fields = f"Relabel as {suggested}", relabel | {"new_label": suggested}
        actions.append(Action("relabel", "r", title, f"Now {suggested}", fields, gives=suggested))
    if offers_relabel:
        actions.append(Action("other", "o", "Other class", "Now", relabel, asks="new_label"))
    title = "Drop scene" if card["row"] is None else "Drop"
    actions.append(Action("drop", "d", title, "Dropped", {"decision": "drop"}))
    return [action._replace(proposed=action.name == proposed) for action in actions]


def _twin_actions(card: Card, twin: Card, line: Decision) -> list[Action]:
    """Either of a pair may be the one to change. These buttons save a decision on the twin."""
    label, place = card["shown_label"], twin["place"]
    dropped = line._replace(decision="drop")._asdict()
    actions = [Action("drop-twin", "t", "Drop twin", f"Dropped {place}", dropped)]
    if card["suggested"]:
        fields = line._replace(decision="relabel", new_label=label)._asdict()
        title, outcome = f"Relabel twin as {label}", f"{place} is now {label}"
        actions.append(Action("relabel-twin", "w", title, outcome, fields))
    return actions


def _if_undecided(context: Context, outcome: Outcome) -> str:
    match outcome.problem.fix if outcome.applied else None:
        case Relabel(label):
            return f"cleaned.csv relabels it as {label}."
        case Ignore(likely) if likely:
            return f"cleaned.csv marks it to be ignored. Formats without that mark get {likely}."
        case Ignore():
            return "cleaned.csv marks it to be ignored, and its label stays."
        case Remove() if (
            context.dataset.has_tags and outcome.problem.items[0].annotation is not None
        ):
            return "cleaned.csv removes the tag."
        case Add(label, ()):
            return f"cleaned.csv adds {label}."
        case Remove():
            return "cleaned.csv drops it."
        case Add(label) if context.dataset.has_regions:
            return f"cleaned.csv paints it as {label}."
        case Add(label):
            return f"cleaned.csv adds it as {label}."
        case Reshape():
            return "cleaned.csv moves it."
    if outcome.left:
        is_error = context.severity_of(outcome.problem) == "error"
        return f"It stays as it is ({outcome.left}){', and fails the check' * is_error}."
    return f"Another problem's fix drops it{', or its twin' * bool(outcome.problem.other)}."
