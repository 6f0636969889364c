"""`report.html`: the figures, and the suspects laid out for a person to decide on."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Names
from labelclean.dataset.images import Rendering
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.report import gate_formats
from labelclean.report.page import render_page
from labelclean.report.pictures import draw_pictures
from labelclean.settings import RULES, RuleName

_FEWEST_SUSPECTS = 12
_MOST_MATRIX_CLASSES, _MOST_LISTED_CLASSES = 30, 200
_SCRIPTS = [f"review/{name}.js" for name in ("decisions", "cards", "filters", "input", "page")]
_RULE_OF_STATUS: dict[str, RuleName] = {
    "wrong": "wrong-label",
    "unreadable": "unreadable-image",
    "invalid": "invalid-box",
}


class Remark(NamedTuple):
    """Why a row is on the page."""

    rule: RuleName
    partner: int | None = None  # the other row of a pair


@dataclass(frozen=True)
class Page:
    """Rows are the dataset's."""

    dataset: Dataset
    summary: dict[str, Any]
    counts: csr_array  # expected samples, by true class and label
    suspects: pd.DataFrame  # their assessments, and what decisions know them by
    remarks: Mapping[int, Sequence[Remark]]
    suspect_count: int  # before the page's limit
    typical: Callable[[Sequence[str]], dict[str, list[int]]]
    decisions: Sequence[NamedTuple]  # made earlier
    decision_format: Mapping[str, Any]  # the columns of decisions.csv, each with its default
    decided_labels: Names  # "" where a decision drops the row
    unassessed: int  # without those that a decision drops
    rendering: Rendering


class _GateGroup(NamedTuple):
    severity: str
    rule: RuleName
    total: int
    lines: list[tuple[str, str, str]]


class _Matrix(NamedTuple):
    classes: list[str]
    shares: list[list[float]]
    counts: list[list[float]]
    left_out: int


def choose_suspects(
    ranked: pd.DataFrame, remarks: Mapping[int, Sequence[Remark]] | None, limit: int
) -> tuple[dict[int, Sequence[Remark]], int]:
    """Return the rows to show, and how many there would be without the limit.

    Without a gate's remarks they are the findings, and if those are few, the nearest misses.
    """
    if remarks is not None:
        rows = np.array(list(remarks), dtype=int)
        rows = rows[np.isin(rows, ranked.index)]
        return {row: remarks[row] for row in rows[:limit].tolist()}, len(rows)
    statuses = ranked["status"][ranked["status"].isin(list(_RULE_OF_STATUS))]
    chosen: dict[Any, Sequence[Remark]] = {
        row: [Remark(_RULE_OF_STATUS[status])] for row, status in statuses.head(limit).items()
    }
    room = max(0, min(limit, _FEWEST_SUSPECTS) - len(chosen))
    return chosen | dict.fromkeys(ranked.index[ranked["status"] == "ok"][:room].tolist(), ()), len(
        statuses
    )


def write_report(file: Path, page: Page) -> None:
    """Write the page."""
    dataset, summary = page.dataset, page.summary
    suspects = [
        _suspect(page, row, assessed) for row, assessed in page.suspects.to_dict("index").items()
    ]
    typical = page.typical(sorted({s[side] for s in suspects for side in ("label", "suggested")}))
    partners = [s["partner"]["row"] for s in suspects if s["partner"]]
    examples = (row for rows in typical.values() for row in rows)
    pictures = draw_pictures(dataset, [*page.remarks, *partners], examples, page.rendering)
    by_noise = sorted(
        summary["classes"].items(), key=lambda item: -(item[1]["estimated_noise"] or 0)
    )
    render_page(
        file,
        "report.html",
        scripts=_SCRIPTS,
        summary=summary,
        gate_verdict=gate_formats.verdict(summary) if "gate" in summary else None,
        gate_groups=_gate_groups(summary["gate"]) if "gate" in summary else [],
        unassessed=page.unassessed,
        classes=by_noise[:_MOST_LISTED_CLASSES],
        matrix=_matrix(dataset.classes, page.counts),
        suspects=suspects,
        suspect_count=page.suspect_count,
        card_ids={suspect["row"]: _card_id(suspect) for suspect in suspects},
        pair_name=_pair_name,
        typical={
            name: [row for row in rows if row in pictures.samples] for name, rows in typical.items()
        },
        pictures=pictures,
        meanings={name: meaning for name, (_, meaning) in RULES.items()},
        state=_state(page, suspects),
    )


def _state(page: Page, suspects: list[dict[str, Any]]) -> dict[str, Any]:
    """What the script is given. It makes nothing of any id, column or facet.

    A card's `id` is the same in every report of the dataset, and a decision in the browser holds
    while the card's `basis` stays the same. `row` is the card's part of a line of decisions.csv.
    """
    columns = page.decision_format
    given = [{**columns, **decision._asdict()} for decision in page.decisions]
    cards = [
        {
            "id": _card_id(suspect),
            "basis": suspect["label"],
            "row": {name: suspect.get(name, default) for name, default in columns.items()},
            "facets": _facets(suspect),
        }
        for suspect in suspects
    ]
    return {
        "storageKey": _storage_key(page.dataset.source.resolve(), columns),
        "viewKey": _storage_key(page.summary, [card["id"] for card in cards]),
        "classes": page.dataset.classes,
        "columns": list(columns),
        "given": [{"id": _card_id(row), "row": row} for row in given],
        "cards": cards,
    }


def _storage_key(*owners: object) -> str:
    return f"labelclean:{hashlib.sha256(json.dumps(owners, default=str).encode()).hexdigest()[:16]}"


def _card_id(row: Mapping[str, Any]) -> str:
    return "{sample}/{copy}/{copies}".format_map(row)


def _pair_name(label: str, suggested: str) -> str:
    return f"{label or 'no label'} → {suggested}"


def _facets(suspect: Mapping[str, Any]) -> dict[str, list[str]]:
    label, suggested = suspect["label"], suspect["suggested"]
    return {
        "class": [label] if label else [],
        "pair": [_pair_name(label, suggested)] if suggested else [],
        "split": [suspect["split"]],
        "rule": suspect["rules"],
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


def _suspect(page: Page, row: Any, assessed: dict[Any, Any]) -> dict[str, Any]:
    sample, remarks = _sample(page, row), page.remarks[row]
    partner = next((remark.partner for remark in remarks if remark.partner is not None), None)
    suggested = assessed["suggested_label"]
    rules = list(dict.fromkeys(remark.rule for remark in remarks))
    fix = {"wrong": "relabel", "unreadable": "drop", "invalid": "drop"}.get(assessed["status"])
    return {
        **sample,
        **{name: assessed[name] for name in ("sample", "copy", "copies", "status", "reason")},
        "score": None if np.isnan(assessed["score"]) else round(assessed["score"], 3),
        "suggested": "" if suggested == sample["label"] else suggested,
        "rules": rules,
        "fix": None if "no-class" in rules else fix,
        "partner": None if partner is None else _sample(page, partner),
    }


def _sample(page: Page, row: int) -> dict[str, Any]:
    """`place` names a sample briefly: the end of its path, and any annotation's file and line."""
    dataset = page.dataset
    path, place = dataset.rows["path"].iloc[row], dataset.place_of(row)
    short = "/".join(path.replace("\\", "/").split("/")[-2:])
    if place.annotation is not None and dataset.has_objects:
        short += f" · {os.path.basename(place.annotation)}:{place.line or place.id}"
    label, split = dataset.rows["label"].iloc[row], SPLITS[dataset.splits[row]]
    return {
        "row": row,
        "path": path,
        "place": short,
        "label": label,
        "decided_label": page.decided_labels[row],
        "split": split,
    }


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
