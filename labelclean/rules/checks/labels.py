"""Labels that look wrong, and those that were edited into looking so."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from labelclean.formats import spelling_of
from labelclean.rules.problem import Fix, Ignore, Problem, Relabel, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.settings import RuleName, Severity

CLEARLY_WRONG = 0.9
# A label is replaced only by a suggestion at least this sure. Objects are relabelled unasked.
_NEARLY_SURE, _NEARLY_SURE_OF_OBJECTS = 0.95, 0.98
# Where a box cannot be ignored, a suggestion this sure is better than a label that looks wrong.
_LIKELY = 0.7


def wrong_labels(context: Context) -> Iterator[Problem]:
    """Yield the wrong labels and then the doubtful ones, each most suspect first."""
    dataset, table = context.dataset, context.assessment.table
    if dataset.has_tags or dataset.has_regions:  # their own rules also report their edits
        return
    labels, is_edit = dataset.annotations["label"].tolist(), _bad_edits(context)
    in_doubt = context.boxes.suspect_boxes(len(dataset), sure=False)
    suspects = table[context.having("wrong", "doubtful")].sort_values(
        ["status", "score"], ascending=False, kind="stable"
    )
    columns = ["status", "score", "suggested_label", "suggestion_score"]
    for row, status, score, suggested, confidence in suspects[columns].itertuples():
        sure = status == "wrong"
        # A doubtful label's score can be low, since it also depends on the estimated noise.
        looks = f"looks like {suggested!r} (score {score:.2f})" if sure else f"may be {suggested!r}"
        yield Problem(
            "edited-label" if is_edit[row] else "wrong-label",
            f"{'Changed to' if is_edit[row] else 'Labelled'} {labels[row]!r}, and {looks}.",
            dataset.annotation_item(row),
            fix=_fix(context, suggested, confidence) if sure else Relabel(suggested),
            sure=sure,
            score=score,
            looks_like=suggested,
            withheld="its box may be wrong" * bool(sure and in_doubt[row]),
            since=2 if sure else 1,  # the method of format 1 missed whole kinds of noise
        )
    yield from _emptied_classes(context)
    for row in np.flatnonzero(context.review.contradicted).tolist():
        decided = context.review.labels[row]
        message = f"Changed to {labels[row]!r}, after a decision for {decided!r}."
        yield Problem("edited-label", message, dataset.annotation_item(row), looks_like=decided)


def reports_edits(context: Context, rule: RuleName) -> bool:
    """Two rules object to a bad edit, and the more severe one reports it."""
    edited, own = (context.severities[name] for name in ("edited-label", rule))
    return edited != "off" and get_args(Severity).index(edited) <= get_args(Severity).index(own)


def _bad_edits(context: Context) -> list[bool]:
    if context.changes is None or not reports_edits(context, "wrong-label"):
        return [False] * len(context.dataset)
    is_clear = context.having("wrong") & (context.assessment.errors >= CLEARLY_WRONG)
    return list(context.changes.edited & is_clear)


def _fix(context: Context, suggested: str, confidence: float) -> Fix:
    has_objects = context.dataset.has_objects
    if context.action == "drop":
        return Remove()
    if confidence >= (_NEARLY_SURE_OF_OBJECTS if has_objects else _NEARLY_SURE):
        return Relabel(suggested)
    # A removed box would teach a detector that its object is background.
    return Ignore(suggested * (confidence >= _LIKELY)) if has_objects else Remove()


def _emptied_classes(context: Context) -> Iterator[Problem]:
    """With most of a class gone, the method cannot say that its samples belonged there."""
    undecided = context.touched & ~context.review.decided
    for old, new, count in context.changes.emptied if context.changes else ():
        is_open = (undecided & (context.review.labels == new)).any()
        if spelling_of(old) != spelling_of(new) and is_open:
            message = f"Most of {old!r} ({count:,}) is now labelled {new!r}."
            yield Problem("edited-label", message, key=f"{old}\n{new}", acceptable=False)


def _skip(context: Context) -> str:
    if not (context.dataset.has_tags or context.dataset.has_regions):
        return ""
    is_named = "wrong-label" in (*(context.options.select or ()), *context.options.severity)
    if is_named and context.dataset.has_regions:
        return "masks have the rule wrong-region"
    return "tags have the rules wrong-tag and missing-tag" if is_named else NOT_APPLICABLE


RULES = (
    Rule(
        name="wrong-label",
        severity="warning",
        description="A label looks wrong.",
        advice="Relabel or drop these samples in the report.",
        find=wrong_labels,
        needs=("judgement",),
        skip=_skip,
        fixed_by_default=True,
        with_judgement="runs",
        judges_label=True,
        offers_relabel=True,
    ),
    Rule(
        name="edited-label",
        severity="error",
        description="A label was edited into one that is clearly wrong.",
        advice="Undo the edit, or confirm the new label in the report.",
        find=wrong_labels,
        needs=("judgement",),
        skip=lambda c: "" if c.changes or c.review.decisions else "there is no baseline",
        fixed_by_default=True,
        judges_label=True,
        offers_relabel=True,
    ),
)
