"""From a judgement to the tables that users read: findings, the cleaned manifest, its changes."""

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints
from labelclean.dataset.geometry import is_box_fault
from labelclean.dataset.table import CORNER_COLUMNS, Dataset, without
from labelclean.formats.manifest import spare_name
from labelclean.methods.indexing import MIN_CLASS_SIZE
from labelclean.methods.judging import Judgement
from labelclean.rules.review import Review
from labelclean.settings import Action

# A label is replaced only by a suggestion at least this sure. Objects are relabelled unasked.
_NEARLY_SURE, _NEARLY_SURE_OF_OBJECTS = 0.95, 0.98

_DECIMALS = 6


def assess(dataset: Dataset, judgement: Judgement, faults: list[str]) -> pd.DataFrame:
    """Return `score`, `status`, `reason` and the suggestion, in the dataset's row order."""
    verdict, rows, assessed = judgement.verdict, judgement.indexed.rows, judgement.assessed
    faulty = np.array([bool(fault) for fault in faults])
    invalid = np.array([is_box_fault(fault) for fault in faults])
    unlabelled, wrong = dataset.labels < 0, judgement.flagged
    small = judgement.indexed.class_sizes[dataset.labels] < MIN_CLASS_SIZE
    suggested, sureness = _suggestions(judgement)
    suggests = assessed | ((unlabelled | dataset.ignored) & (rows >= 0) & (not verdict.blind))
    names = np.where(suggests, np.array(dataset.classes, dtype=object)[suggested], "")
    reasons = np.select(
        [faulty, wrong, assessed, unlabelled, dataset.ignored, small],
        [
            np.array(faults, dtype=object),
            "looks like " + names,
            "",
            "no label",
            "marked to be ignored",
            f"its class has under {MIN_CLASS_SIZE} different training samples",
        ],
        "the features cannot tell the classes apart",
    )
    status = np.select(
        [invalid, faulty, wrong, assessed], ["invalid", "unreadable", "wrong", "ok"], "unassessed"
    )
    return pd.DataFrame(
        {
            "score": np.where(assessed, verdict.score[rows], np.nan),
            "status": pd.Series(status, dtype=str),
            "reason": pd.Series(reasons, dtype=str),
            "suggested_label": pd.Series(names, dtype=str),
            "suggestion_score": np.where(suggests, sureness, np.nan).round(_DECIMALS),
        }
    )


def _suggestions(judgement: Judgement) -> tuple[Ints, Floats]:
    """Return each sample's most likely class, never its own label if that was flagged."""
    verdict, indexed = judgement.verdict, judgement.indexed
    barred = verdict.flagged[:, None] & (verdict.classes == indexed.task.labels[:, None])
    belief = np.where(barred, -1, verdict.suggestions)
    best = np.arange(len(belief)), belief.argmax(axis=1)
    return indexed.classes[verdict.classes[best]][indexed.rows], belief[best][indexed.rows].astype(
        float
    )


def with_decisions(assessment: pd.DataFrame, review: Review) -> pd.DataFrame:
    """Add the column `decision`, and say what was decided. The index holds the dataset's rows."""
    actions, labels = (
        pd.Series(each, dtype=str)[assessment.index] for each in (review.actions, review.labels)
    )
    is_classed = actions.isin(("keep", "relabel"))
    is_settled = is_classed & ~assessment["status"].isin(("unreadable", "invalid"))
    return assessment.assign(
        score=assessment["score"].mask(is_settled, 0),
        status=assessment["status"].mask(is_settled, "ok"),
        reason=assessment["reason"].mask(actions != "", "decided: " + actions),
        suggested_label=assessment["suggested_label"].mask(is_classed, labels),
        suggestion_score=assessment["suggestion_score"].mask(is_classed, 1),
        decision=actions,
    )


def rank(manifest: pd.DataFrame, assessment: pd.DataFrame) -> pd.DataFrame:
    """Join the two, most suspect first. The index still gives each row's place in the dataset."""
    taken = [*manifest.columns, *assessment.columns]
    clashes = {name: spare_name(name, taken) for name in assessment.columns if name in manifest}
    findings = pd.concat([manifest.rename(columns=clashes), assessment], axis=1)
    keys = assessment[["score", "status"]].assign(
        wrong=assessment["status"] == "wrong",
        **manifest[[n for n in ("path", *CORNER_COLUMNS) if n in manifest]],
    )
    places = list(keys.columns[3:])
    order = keys.sort_values(
        ["wrong", "score", "status", *places], ascending=[False] * 3 + [True] * len(places)
    )
    return findings.loc[order.index].round({"score": _DECIMALS})


def clean(
    dataset: Dataset,
    manifest: pd.DataFrame,
    assessment: pd.DataFrame,
    action: Action,
    review: Review,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cleaned manifest and its changes. The method changes only training rows."""
    assessment = assessment.reindex(manifest.index)
    wrong = (assessment["status"] == "wrong") & dataset.training
    sure = _NEARLY_SURE_OF_OBJECTS if dataset.has_objects else _NEARLY_SURE
    relabelled = wrong & (assessment["suggestion_score"] >= sure) & (action == "relabel")
    relabelled |= review.actions == "relabel"
    cleaned = manifest.assign(
        label=manifest["label"].mask(relabelled, assessment["suggested_label"])
    )
    # A removed box would teach a detector that its object is background.
    ignored = wrong & ~relabelled & (dataset.has_objects and action == "relabel")
    if ignored.any():
        cleaned["ignore"] = dataset.column("ignore").mask(ignored, "1")
    dropped = (wrong & ~relabelled & ~ignored) | (review.actions == "drop")
    if not dataset.has_objects:
        dropped |= (assessment["status"] == "unreadable") & dataset.training & ~review.decided
    named = [
        "id",
        "path",
        "label",
        *(("source", "source_ref", *CORNER_COLUMNS) * dataset.has_objects),
    ]
    changes = manifest[[name for name in named if name in manifest]].assign(
        action=np.select([relabelled, ignored], ["relabel", "ignore"], "drop"),
        new_label=cleaned["label"].where(relabelled, ""),
        score=assessment["score"].round(_DECIMALS),
        reason=assessment["reason"],
    )
    changed = relabelled | ignored | dropped
    return without(cleaned, dropped.to_numpy(), dataset.has_objects), changes[changed]
