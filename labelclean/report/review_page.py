"""`report.html`: the figures, and the suspects laid out for a person to decide on."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.dataset.images import Rendering
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.report import gate_formats
from labelclean.report.page import render_page
from labelclean.report.pictures import picture_urls
from labelclean.settings import RULES, RuleName

_FEWEST_SUSPECTS, _LINES_SHOWN = 12, 3
_MOST_MATRIX_CLASSES, _MOST_LISTED_CLASSES = 30, 200
_SUSPECT_PX, _TYPICAL_PX = 208, 128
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
    rendering: Rendering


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
    sides = dict.fromkeys(
        [*(row for rows in typical.values() for row in rows), *partners], _TYPICAL_PX
    )
    pictures = picture_urls(
        dataset, sides | dict.fromkeys(page.remarks, _SUSPECT_PX), page.rendering
    )
    earlier = [decision._asdict() for decision in page.decisions]
    # Unsaved progress belongs to this dataset, and gives way once decisions are passed back in.
    owner = json.dumps([str(dataset.source.resolve()), earlier]).encode()
    by_noise = sorted(
        summary["classes"].items(), key=lambda item: -(item[1]["estimated_noise"] or 0)
    )
    render_page(
        file,
        "report.html",
        script="review.js",
        summary=summary,
        gate_verdict=gate_formats.verdict(summary) if "gate" in summary else None,
        gate_lines=list(gate_formats.listed(summary["gate"], _LINES_SHOWN))
        if "gate" in summary
        else [],
        classes=by_noise[:_MOST_LISTED_CLASSES],
        matrix=_matrix(dataset.classes, page.counts),
        suspects=suspects,
        suspect_count=page.suspect_count,
        rules=list(dict.fromkeys(rule for suspect in suspects for rule in suspect["rules"])),
        pairs=Counter((s["label"], s["suggested"]) for s in suspects),
        typical={name: [row for row in rows if row in pictures] for name, rows in typical.items()},
        pictures=pictures,
        meanings={name: meaning for name, (_, meaning) in RULES.items()},
        state={
            "storageKey": f"labelclean:{hashlib.sha256(owner).hexdigest()[:16]}",
            "classes": dataset.classes,
            "earlier": earlier,
            "suspects": suspects,
        },
    )


def _suspect(page: Page, row: Any, assessed: dict[Any, Any]) -> dict[str, Any]:
    sample, remarks = _sample(page.dataset, row), page.remarks[row]
    partner = next((remark.partner for remark in remarks if remark.partner is not None), None)
    suggested = assessed["suggested_label"]
    return {
        **sample,
        **{name: assessed[name] for name in ("sample", "copy", "copies", "status", "reason")},
        "score": None if np.isnan(assessed["score"]) else round(assessed["score"], 3),
        "suggested": "" if suggested == sample["label"] else suggested,
        "rules": list(dict.fromkeys(remark.rule for remark in remarks)),
        "partner": None if partner is None else _sample(page.dataset, partner),
    }


def _sample(dataset: Dataset, row: int) -> dict[str, Any]:
    """`place` names a sample briefly: the end of its path, and any annotation's file and line."""
    path, place = dataset.rows["path"].iloc[row], dataset.place_of(row)
    short = "/".join(path.replace("\\", "/").split("/")[-2:])
    if place.annotation is not None and dataset.has_objects:
        short += f" · {os.path.basename(place.annotation)}:{place.line or place.id}"
    label, split = dataset.rows["label"].iloc[row], SPLITS[dataset.splits[row]]
    return {"row": row, "path": path, "place": short, "label": label, "split": split}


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
