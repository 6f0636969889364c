"""The figures of `summary.json`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Ints, Mask, rows_by, sum_by
from labelclean.cleaning.box_figures import add_box_figures
from labelclean.cleaning.mask_figures import figures_of_masks
from labelclean.cleaning.steps import Audit
from labelclean.cleaning.tag_figures import figures_of_tags
from labelclean.dataset.table import SPLITS
from labelclean.formats.export.provenance import loses_ignore
from labelclean.methods.subgroups import errors_within
from labelclean.metrics import evaluate, share
from labelclean.rules.problem import Outcome
from labelclean.rules.registry import RULES, TURNED_OFF, not_checked, skipped_rules
from labelclean.rules.rule import Context
from labelclean.runtime.versions import versions

FORMAT_VERSION = 1

_PAIRS_LISTED = 10


def summarise(audit: Audit, warnings: list[str]) -> dict[str, Any]:
    context, actions = audit.context, audit.cleaning.changes["action"]
    dataset, assessment = context.dataset, context.assessment
    tallies = _tallies(context, audit.by)
    add_box_figures(tallies, context, audit.by)
    tag_figures = figures_of_tags(tallies, audit) if dataset.has_tags else {}
    return {
        "format_version": FORMAT_VERSION,
        "method": assessment.method,
        "source": str(dataset.source),
        "input_format": dataset.format,
        **tallies,
        "unassessed": int(context.having("unassessed").sum()),
        **{
            status: int((assessment.table["status"] == status).sum())
            for status in ("unreadable", "invalid")
        },
        "held_out_accuracy": assessment.held_out_accuracy,
        "weak": assessment.weak,
        "second_look": assessment.second_look,
        "confused_pairs": _confused_pairs(dataset.classes, assessment.confusion),
        "indistinguishable": assessment.alike,
        "problems": _problems(audit.cleaning.outcomes, context),
        "noise_in_cleaned": _noise_in_cleaned(audit),
        "dropped": int((actions == "drop").sum()),
        "relabelled": int((actions == "relabel").sum()),
        "ignored": int((actions == "ignore").sum()),
        "ignored_with_likely_label": int(audit.cleaning.has_likely_label.sum()),
        "added": int((actions == "add").sum()),
        "reshaped": int((actions == "reshape").sum()),
        "not_checked": _not_checked(context),
        "export_loses_ignore": loses_ignore(dataset),
        **(_decisions(context) if audit.request.decisions else {}),
        **tag_figures,
        **(figures_of_masks(audit) if dataset.has_regions else {}),
        "warnings": warnings,
        "settings": {"action": context.action, **audit.settings},
        "versions": versions(),
    }


def _not_checked(context: Context) -> list[str]:
    """List the checks of boxes and labels that the data did not allow. The gate lists more."""
    skipped = {
        name: why
        for name, why in skipped_rules(context).items()
        if why != TURNED_OFF and ("boxes" in RULES[name].needs or why == context.assessment.skipped)
    }
    return not_checked(context, skipped)


def _tallies(context: Context, by: Mapping[str, pd.Series[str]]) -> dict[str, Any]:
    """Count overall, by split, by class and by value. The noise is that before any decided fix."""
    dataset, status = context.dataset, context.assessment.table["status"]
    mislabelled, every = context.review.mislabelled, np.ones(len(dataset), dtype=bool)
    assessed = status.isin(("ok", "doubtful", "wrong")).to_numpy()
    counted, errors = assessed | mislabelled, np.where(mislabelled, 1, context.assessment.errors)
    measures = np.column_stack(
        [every, assessed, status == "wrong", status == "doubtful", errors, counted]
    )

    def tally(sums: Any) -> dict[str, Any]:
        counts = zip(("samples", "assessed", "flagged", "doubtful"), sums, strict=False)
        return {name: int(count) for name, count in counts} | {"estimated_noise": share(*sums[-2:])}

    def interval(rows: Ints) -> list[float] | None:
        judged, mended = rows[assessed[rows]], mislabelled[rows].sum()
        ends = context.assessment.interval(judged)
        if ends and mended:
            ends = [
                min(float((end * len(judged) + mended) / counted[rows].sum()), 1.0) for end in ends
            ]
        return ends

    overall = interval(np.flatnonzero(every))

    def by_value(column: pd.Series[str]) -> dict[str, Any]:
        codes, values = pd.factorize(column, sort=True)
        # Only a method that gives an interval has scores that are probabilities.
        own, judged = errors.copy(), context.judged & (overall is not None)
        own[judged] = errors_within(errors[judged], dataset.labels[judged], codes[judged])
        shifts = np.bincount(codes, own - errors) / np.bincount(codes, counted).clip(min=1)
        sums = sum_by(codes, measures, len(values))
        sums[:, -2] = np.bincount(codes, own)
        parts = (values.tolist(), sums, rows_by(codes, len(values)), shifts.tolist())
        return {
            value: tally(total) | {"noise_interval": _stretched(interval(rows), shift)}
            for value, total, rows, shift in zip(*parts, strict=True)
        }

    labelled = dataset.labels >= 0
    by_class = sum_by(dataset.labels[labelled], measures[labelled], len(dataset.classes))
    splits = {name: dataset.splits == n for n, name in enumerate(SPLITS)}
    return {
        **tally(measures.sum(axis=0)),
        "noise_interval": overall,
        **_evaluation(context, every),
        "splits": {
            name: tally(measures[rows].sum(axis=0)) | _evaluation(context, rows)
            for name, rows in splits.items()
            if rows.any()
        },
        "classes": {name: tally(row) for name, row in zip(dataset.classes, by_class, strict=True)},
        **({"by": {name: by_value(column) for name, column in by.items()}} if by else {}),
    }


def _stretched(ends: list[float] | None, shift: float) -> list[float] | None:
    """Widen an interval to hold whether or not a value's noise level is the dataset's."""
    return ends and [max(ends[0] + min(shift, 0), 0.0), min(ends[1] + max(shift, 0), 1.0)]


def _problems(outcomes: list[Outcome], context: Context) -> dict[str, dict[str, Any]]:
    """Count each rule's problems, and say why those that stay in `cleaned.csv` do."""
    by_rule: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        if not RULES[outcome.problem.rule].is_limit:
            by_rule.setdefault(outcome.problem.rule, []).append(outcome)
    return {
        rule: {
            "wrong": sum(problem.sure for problem, *_ in own),
            "doubtful": sum(not problem.sure for problem, *_ in own),
            "fixed": sum(not each.left for each in own),
            "left": dict(Counter(each.left for each in own if each.left)),
            "errors_left": sum(context.severity_of(p) == "error" for p, _, left in own if left),
        }
        for rule, own in by_rule.items()
    }


def _noise_in_cleaned(audit: Audit) -> float | None:
    """Where the source's format cannot ignore a box, it has its likely class, or its own."""
    context, actions = audit.context, audit.cleaning.actions
    exposed = (actions == "ignore") & loses_ignore(context.dataset)
    errors = np.where((actions == "") | exposed, context.assessment.errors, 0)
    guessed = exposed & audit.cleaning.has_likely_label
    errors[guessed] = 1 - context.assessment.table["suggestion_score"][guessed]
    kept = context.judged | (context.review.decided & (context.assessment.method is not None))
    kept &= exposed | (actions == "") | (actions == "relabel")
    return share(errors[kept].sum(), kept.sum())


def _decisions(context: Context) -> dict[str, Any]:
    """Count the samples that decisions settle, and the decisions that could not be applied."""
    review, rows = context.review, context.judged
    settled = {name: int((review.actions == name).sum()) for name in ("keep", "relabel", "drop")}
    settled["drop"] += int((review.dropped_images & context.dataset.image_is_empty).sum())
    if context.dataset.has_objects:
        settled |= {"add": len(review.placements.added), "reshape": len(review.placements.moved)}
    left = (rows | (review.decided & ~review.dropped)).sum() if context.assessment.method else 0
    return {
        "decisions": settled | {"stale": len(review.stale), "unmatched": review.unmatched},
        "unapplied": review.unapplied,
        "noise_after_decisions": share(context.assessment.errors[rows].sum(), left),
    }


def _evaluation(context: Context, rows: Mask) -> dict[str, Any]:
    if "true_label" not in context.dataset.columns or context.assessment.method is None:
        return {}
    truth, labels = context.dataset.annotations["true_label"], context.review.labels
    known = rows & (truth.str.strip() != "").to_numpy() & ~context.review.dropped
    known &= (context.dataset.labels >= 0) | (context.review.actions == "relabel")
    flagged, wrong = context.having("wrong"), truth.to_numpy() != labels
    return {"evaluation": asdict(evaluate(flagged[known], wrong[known]))} if known.any() else {}


def _confused_pairs(classes: list[str], counts: csr_array) -> list[dict[str, Any]]:
    cells = counts.tocoo()
    listed = np.flatnonzero((cells.row != cells.col) & (cells.data >= 0.5))
    worst = listed[np.argsort(-cells.data[listed], kind="stable")[:_PAIRS_LISTED]]
    return [
        {
            "label": classes[cells.col[cell]],
            "likely_class": classes[cells.row[cell]],
            "estimated_count": round(float(cells.data[cell]), 1),
        }
        for cell in worst
    ]
