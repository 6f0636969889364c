"""What `detect` and `check` both write: the tables, the summary and the report."""

import os
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.cleaning.callers_tables import CallersTerms
from labelclean.cleaning.steps import Audit
from labelclean.dataset.box_edits import corner_cells
from labelclean.dataset.paths import paths_from
from labelclean.dataset.regions import PIXELS
from labelclean.dataset.table import CORNER_COLUMNS
from labelclean.dataset.tabular import write_exact, write_for_spreadsheet
from labelclean.formats.tables.columns import spare_name
from labelclean.report.cards import has_card
from labelclean.report.review_page import write_report
from labelclean.rules.decisions import is_keyed, write_decisions
from labelclean.rules.identity import problem_key
from labelclean.rules.problem import Add, Problem
from labelclean.runtime.output import write_json

OUTPUT_FILES = (
    "findings.csv",
    "problems.csv",
    "cleaned.csv",
    "changes.csv",
    "summary.json",
    "report.html",
)

_KEYED_DECISIONS = "keyed-decisions.csv"
_DECIMALS = {"score": 6}


@dataclass(frozen=True)
class Detection:
    """What `detect` wrote. Paths in the tables are relative to `out`, or absolute.

    For data in memory, they open from the current folder, and the tables have the data's index.
    """

    out: Path
    findings: pd.DataFrame
    cleaned: pd.DataFrame
    changes: pd.DataFrame
    summary: dict[str, Any]
    problems: pd.DataFrame


def write_outputs(
    audit: Audit,
    summary: dict[str, Any],
    out: Path,
    scratch: Path,
    known: Set[Problem] = frozenset(),
) -> Detection:
    """Write the files for `out` into `scratch`. The report leaves out the `known` problems."""
    annotations = audit.cleaning.original.annotation_rows()
    findings, problems = _findings(audit, annotations), _problems(audit, annotations, out)
    cleaned, changes = audit.cleaning.cleaned, audit.cleaning.changes.round(_DECIMALS)
    write_for_spreadsheet(findings, scratch / "findings.csv")
    write_for_spreadsheet(problems, scratch / "problems.csv")
    write_exact(cleaned, scratch / "cleaned.csv")
    write_for_spreadsheet(changes, scratch / "changes.csv")
    if audit.request.decisions:
        summary |= _for_export(audit, out, scratch)
    write_json(scratch / "summary.json", summary)
    outcomes = [outcome for outcome in audit.cleaning.outcomes if outcome.problem not in known]
    limit = audit.request.report_limit
    write_report(scratch / "report.html", audit.context, summary, outcomes, audit.rendering, limit)
    if audit.memory is None:
        findings, cleaned, changes, problems = (
            table.reset_index(drop=True) for table in (findings, cleaned, changes, problems)
        )
    else:
        terms = CallersTerms(audit.memory, audit.cleaning.original, out)
        findings, cleaned, changes = map(terms.samples, (findings, cleaned, changes))
        problems = terms.problems(problems)
    return Detection(out, findings, cleaned, changes, summary, problems)


def _for_export(audit: Audit, out: Path, scratch: Path) -> dict[str, list[str]]:
    """Say what `export` needs to know of the decisions, having only this folder to go by."""
    review, from_out = audit.context.review, paths_from(out)
    files = [from_out(os.path.realpath(file)) for file in audit.request.decisions]
    if not all(map(is_keyed, audit.request.decisions)):  # paths and lines differ in the copy
        write_decisions(review.decisions, scratch / _KEYED_DECISIONS)
        files = [_KEYED_DECISIONS]
    return {"decision_files": files, "dropped_files": list(map(from_out, review.dropped_files))}


def _findings(audit: Audit, annotations: pd.DataFrame) -> pd.DataFrame:
    """Return every sample with its assessment, most suspect first."""
    context = audit.context
    table = context.assessment.table
    if audit.request.decisions:
        table = table.assign(decision=pd.Series(context.review.actions, dtype=str))
    taken = [*annotations.columns, *table.columns]
    clashes = {name: spare_name(name, taken) for name in table.columns if name in annotations}
    findings = pd.concat([annotations.rename(columns=clashes), table], axis=1)
    falling = table[["score", "status"]].assign(
        wrong=table["status"] == "wrong", doubtful=table["status"] == "doubtful"
    )
    places = [name for name in ("path", *CORNER_COLUMNS) if name in annotations]
    order = falling.join(annotations[places]).sort_values(
        ["wrong", "doubtful", "score", "status", *places],
        ascending=[False] * 4 + [True] * len(places),
    )
    return (
        findings.loc[order.index].round(_DECIMALS).set_axis(context.dataset.positions[order.index])
    )


def _problems(audit: Audit, annotations: pd.DataFrame, out: Path) -> pd.DataFrame:
    problems = [each.problem for each in audit.cleaning.outcomes]
    paths, from_out = audit.cleaning.original.images["path"].tolist(), paths_from(out)

    def path(problem: Problem, position: int) -> str:
        items = problem.items[position:]
        return paths[items[0].image] if items else ""

    has_regions = audit.context.dataset.has_regions

    def pixels(problem: Problem) -> str:
        return problem.fix.pixels if isinstance(problem.fix, Add) else ""

    def texts(values: Any) -> pd.Series[str]:
        return pd.Series(list(values), dtype=str)

    rows = [
        -1 if p.item is None or p.item.annotation is None else p.item.annotation for p in problems
    ]
    positions = [audit.context.dataset.position_of(p.item) if p.item else -1 for p in problems]
    columns = ["label", *CORNER_COLUMNS, "source", "source_ref"]
    annotations = annotations.reindex(index=rows, columns=columns).astype(str).fillna("")
    annotations = annotations.reset_index(drop=True)
    proposed = corner_cells([p.new_corners for p in problems], "new_")
    if places := {number: p for number, p in enumerate(problems) if p.place}:
        cells = corner_cells([p.place for p in places.values()]).set_axis(list(places))
        images = audit.cleaning.original.images.reindex(columns=["source"], fill_value="")
        cells["source"] = images["source"].array[[p.items[0].image for p in places.values()]]
        hosts = [p.fix.over if isinstance(p.fix, Add) else -1 for p in places.values()]
        cells["label"] = [audit.context.review.labels[row] if row >= 0 else "" for row in hosts]
        annotations.update(cells)
    if lacking := {number: p.items[0].image for number, p in enumerate(problems) if p.absent_tag}:
        images = audit.cleaning.original.images.filter(["source", "source_ref"])
        annotations.update(images.iloc[list(lacking.values())].set_axis(list(lacking)))
    return (
        pd.DataFrame(
            {
                "rule": texts(p.rule for p in problems),
                "status": texts(p.status for p in problems),
                "score": pd.Series(
                    [1 if p.score is None and p.sure else p.score for p in problems], dtype=float
                ),
                "path": texts(from_out(p.file) if p.file else path(p, 0) for p in problems),
                **{name: texts(annotations[name]) for name in columns},
                "fix": texts(p.fix.action if p.fix else "" for p in problems),
                "new_label": texts(
                    p.fix.label if isinstance(p.fix, Add) else p.looks_like for p in problems
                ),
                **{name: proposed[name] for name in proposed.columns},
                **({PIXELS: texts(map(pixels, problems))} if has_regions else {}),
                "applied": pd.Series(
                    [each.applied for each in audit.cleaning.outcomes], dtype=bool
                ),
                "message": texts(p.message for p in problems),
                "other_path": texts(path(p, 1) for p in problems),
                "sample": texts(
                    problem_key(p.key) if not p.items and has_card(p) else "" for p in problems
                ),
            }
        )
        .round(_DECIMALS)
        .set_axis(pd.Index(positions, dtype=int))
    )
