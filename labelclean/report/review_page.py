"""`report.html`: the figures, and the problems laid out for a person to decide on."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from labelclean.dataset.images import Rendering
from labelclean.dataset.table import Dataset
from labelclean.report import gate_formats
from labelclean.report.box_tables import box_count, box_scores, box_tables
from labelclean.report.breakdowns import HEADER, breakdowns
from labelclean.report.cards import card_id, has_card, make_cards
from labelclean.report.mask_lines import mask_headline
from labelclean.report.page import render_page
from labelclean.report.pictures import draw_pictures
from labelclean.report.tag_tables import tag_headline
from labelclean.rules.decisions import SAVED_COLUMNS
from labelclean.rules.problem import Outcome
from labelclean.rules.registry import RULES
from labelclean.rules.rule import Context

_FEWEST_SUSPECTS = 12
_MOST_MATRIX_CLASSES, _MOST_LISTED_CLASSES, _EXAMPLES_SHOWN = 30, 200, 3
_SCRIPTS = [f"review/{name}.js" for name in ("decisions", "cards", "filters", "input", "page")]


class _GateGroup(NamedTuple):
    severity: str
    rule: str
    total: int
    lines: list[tuple[str, str, str]]


class _Matrix(NamedTuple):
    classes: list[str]
    shares: list[list[float]]
    counts: list[list[float]]
    left_out: int


def write_report(
    file: Path,
    context: Context,
    summary: dict[str, Any],
    outcomes: Sequence[Outcome],
    rendering: Rendering,
    limit: int,
) -> None:
    """Write the page, with a card for each of the first `limit` problems that can have one."""
    dataset, has_gate = context.dataset, "gate" in summary
    settleable = [outcome for outcome in outcomes if has_card(outcome.problem)]
    notes = [p for p, *_ in outcomes if not (has_card(p) or has_gate or RULES[p.rule].is_limit)]
    # A fault that all boxes share explains the whole page, so it is said at the top too.
    shared = (p for p, *_ in settleable if p.item is None and "boxes" in RULES[p.rule].needs)
    notes += [] if has_gate else shared
    suspects = make_cards(context, settleable, limit, 0 if has_gate else _FEWEST_SUSPECTS)
    shown = [*suspects, *(s["partner"] for s in suspects if s["partner"])]
    classes = {suspect[side] for suspect in suspects for side in ("shown_label", "suggested")}
    typical = _examples(context, sorted(classes - {""}))
    pictures = draw_pictures(
        dataset,
        [each["subject"] for each in shown if each["subject"]],
        (row for rows in typical.values() for row in rows),
        rendering,
        {each["picture"]: each["file"] for each in shown if each["file"]},
    )
    by_noise = sorted(
        summary["classes"].items(), key=lambda item: -(item[1]["estimated_noise"] or 0)
    )
    render_page(
        file,
        "report.html",
        scripts=_SCRIPTS,
        summary=summary,
        gate_verdict=gate_formats.verdict(summary) if has_gate else None,
        gate_advice=gate_formats.advice(summary) if has_gate else [],
        gate_groups=_gate_groups(summary["gate"]) if has_gate else [],
        notes=notes,
        classes=by_noise[:_MOST_LISTED_CLASSES],
        breakdowns=list(breakdowns(summary, _MOST_LISTED_CLASSES)),
        breakdown_header=HEADER,
        tag_headline=tag_headline(summary),
        mask_headline=mask_headline(summary),
        box_count=box_count(summary),
        box_scores=list(box_scores(summary)),
        box_tables=list(box_tables(summary, _MOST_LISTED_CLASSES)),
        matrix=_matrix(dataset.classes, context.assessment.confusion),
        suspects=suspects,
        suspect_count=len(settleable),
        card_ids={s["picture"]: card_id(s) for s in reversed(suspects)},
        pair_name=_pair_name,
        typical={
            name: [row for row in rows if f"p{row}" in pictures.samples]
            for name, rows in typical.items()
        },
        pictures=pictures,
        meanings={name: rule.description for name, rule in RULES.items()},
        state=_state(context, summary, suspects),
    )


def _examples(context: Context, classes: list[str]) -> dict[str, list[int]]:
    """Return typical rows of each class or, if none of it was judged, its first rows."""
    examples = context.assessment.typical(classes)
    for name in set(classes) - set(examples):
        rows = np.flatnonzero((context.review.labels == name) & (context.faults == ""))
        examples[name] = rows[:_EXAMPLES_SHOWN].tolist()
    return examples


def _state(
    context: Context, summary: dict[str, Any], suspects: list[dict[str, Any]]
) -> dict[str, Any]:
    """What the script is given. It makes nothing of any id, column or facet.

    A card's `id` is the same in every report of the dataset, and a decision in the browser holds
    while the card's `basis` stays the same. `row` is the card's part of a line of decisions.csv.
    """
    columns = SAVED_COLUMNS
    given = [{**columns, **decision._asdict()} for decision in context.review.decisions]
    cards = [
        {
            "id": card_id(suspect),
            "basis": suspect["label"],
            "row": {name: suspect.get(name, default) for name, default in columns.items()},
            "facets": _facets(suspect),
        }
        for suspect in suspects
    ]
    return {
        "storageKey": _storage_key(_identity(context.dataset), columns),
        "viewKey": _storage_key(summary, [card["id"] for card in cards]),
        "classes": context.dataset.classes,
        "columns": list(columns),
        "given": [{"id": card_id(row), "row": row} for row in given],
        "cards": cards,
    }


def _identity(dataset: Dataset) -> object:
    """Tell datasets apart by their place or, if they were only in memory, by their rows."""
    if dataset.source.exists():
        return dataset.source.resolve()
    return dataset.paths.tolist(), dataset.column("label").tolist()


def _storage_key(*owners: object) -> str:
    return f"labelclean:{hashlib.sha256(json.dumps(owners, default=str).encode()).hexdigest()[:16]}"


def _pair_name(label: str, suggested: str) -> str:
    return f"{label or 'no label'} → {suggested}"


def _facets(suspect: Mapping[str, Any]) -> dict[str, list[str]]:
    label, suggested = suspect["shown_label"], suspect["suggested"]
    is_absent = (suspect["box"] and not label) or suspect.get("absent_tag")
    return {
        "class": [label or suggested] if label or is_absent else [],
        "pair": [_pair_name(label, suggested)] if suggested and not is_absent else [],
        "split": [suspect["split"]] if suspect["split"] else [],
        "rule": [suspect["rule"]] if suspect["rule"] else [],
        "status": [suspect["status"]],
    }


def _gate_groups(gate: Mapping[str, Any]) -> list[_GateGroup]:
    """Group the violations by severity and rule, errors first."""
    lines: dict[tuple[str, str], list[tuple[str, str, str]]] = {}
    for violation in gate["violations"]:
        group = lines.setdefault((violation["severity"], violation["rule"]), [])
        group.append(gate_formats.line_parts(violation))
    return [
        _GateGroup(severity, rule, total, lines.get((severity, rule), []))
        for severity in ("error", "warning")
        for rule, counts in gate["rules"].items()
        if (total := counts[f"{severity}s"])
    ]


def _matrix(classes: list[str], counts: csr_array) -> _Matrix:
    """Keep the classes most involved in mistakes, when all would not fit on a page."""
    totals = counts.sum(axis=1)
    judged = np.flatnonzero(totals > 0)
    involvement = (totals + counts.sum(axis=0) - 2 * counts.diagonal())[judged]
    shown = np.sort(judged[np.argsort(-involvement, kind="stable")[:_MOST_MATRIX_CLASSES]])
    block = counts[shown][:, shown].toarray()
    return _Matrix(
        classes=[classes[number] for number in shown],
        shares=(block / totals[shown, None]).tolist(),
        counts=block.tolist(),
        left_out=len(judged) - len(shown),
    )
