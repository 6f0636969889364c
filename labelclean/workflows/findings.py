"""From a judgement to the tables that users read: findings, the cleaned manifest, its changes."""

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints
from labelclean.dataset.formats.manifest import spare_name
from labelclean.dataset.table import Dataset
from labelclean.methods.judging import Judgement
from labelclean.methods.posing import MIN_CLASS_SIZE
from labelclean.settings import Action

# A label is replaced only by a suggestion at least this sure.
NEARLY_SURE = 0.95

_DECIMALS = 6


def assess(dataset: Dataset, judgement: Judgement, faults: list[str]) -> pd.DataFrame:
    """Return `score`, `status`, `reason` and the suggestion, in the dataset's row order."""
    verdict, rows, assessed = judgement.verdict, judgement.posed.rows, judgement.assessed
    unreadable = np.array([bool(fault) for fault in faults])
    unlabelled = dataset.labels < 0
    small = judgement.posed.class_sizes[dataset.labels] < MIN_CLASS_SIZE
    wrong = judgement.flagged
    suggested, sureness = _suggestions(dataset, judgement)
    suggests = assessed | (unlabelled & (rows >= 0) & (not verdict.blind))
    names = np.where(suggests, np.array(dataset.classes, dtype=object)[suggested], "")
    reasons = np.select(
        [unreadable, wrong, assessed, unlabelled, small, np.full(len(rows), verdict.blind)],
        [
            np.array(faults, dtype=object),
            "looks like " + names,
            "",
            "no label",
            f"its class has under {MIN_CLASS_SIZE} different training samples",
            "the features cannot tell the classes apart",
        ],
        "its class has too few samples outside its own group",
    )
    status = np.select([unreadable, wrong, assessed], ["unreadable", "wrong", "ok"], "unassessed")
    return pd.DataFrame(
        {
            "score": np.where(assessed, verdict.score[rows], np.nan),
            "status": pd.Series(status, dtype=str),
            "reason": pd.Series(reasons, dtype=str),
            "suggested_label": pd.Series(names, dtype=str),
            "suggestion_score": np.where(suggests, sureness, np.nan).round(_DECIMALS),
        }
    )


def _suggestions(dataset: Dataset, judgement: Judgement) -> tuple[Ints, Floats]:
    """Return each sample's most likely class, never its own label if that was flagged."""
    verdict, rows = judgement.verdict, judgement.posed.rows
    belief = verdict.suggestions.copy()
    flagged = np.flatnonzero(judgement.flagged)
    belief[rows[flagged], np.searchsorted(judgement.posed.classes, dataset.labels[flagged])] = -1
    return judgement.posed.classes[belief.argmax(axis=1)[rows]], belief.max(axis=1)[rows].astype(
        float
    )


def rank(manifest: pd.DataFrame, assessment: pd.DataFrame) -> pd.DataFrame:
    """Join the two, most suspect first. The index still gives each row's place in the dataset."""
    taken = [*manifest.columns, *assessment.columns]
    clashes = {name: spare_name(name, taken) for name in assessment.columns if name in manifest}
    findings = pd.concat([manifest.rename(columns=clashes), assessment], axis=1)
    keys = assessment[["score", "status"]].assign(
        wrong=assessment["status"] == "wrong", path=manifest["path"]
    )
    order = keys.sort_values(
        ["wrong", "score", "status", "path"], ascending=[False, False, False, True]
    )
    return findings.loc[order.index].round({"score": _DECIMALS})


def clean(
    dataset: Dataset, manifest: pd.DataFrame, assessment: pd.DataFrame, action: Action
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cleaned manifest and the list of changes. Only training rows change."""
    status = assessment["status"]
    changed = status.isin(["wrong", "unreadable"]) & dataset.training
    sure = assessment["suggestion_score"] >= NEARLY_SURE
    relabelled = changed & (status == "wrong") & sure & (action == "relabel")
    cleaned = manifest.assign(
        label=manifest["label"].mask(relabelled, assessment["suggested_label"])
    )
    changes = manifest[[name for name in ("id", "path", "label") if name in manifest]].assign(
        action=np.where(relabelled, "relabel", "drop"),
        new_label=cleaned["label"].where(relabelled, ""),
        score=assessment["score"].round(_DECIMALS),
        reason=assessment["reason"],
    )
    return cleaned[relabelled | ~changed], changes[changed]
