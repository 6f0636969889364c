"""The figures of `summary.json`."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Mask, sum_by
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.methods.indexing import MIN_CLASS_SIZE
from labelclean.methods.judging import Judgement
from labelclean.metrics import evaluate, share
from labelclean.rules.review import Review
from labelclean.wording import listing

FORMAT_VERSION = 1

_PAIRS_LISTED = 10
_SAMPLES_PER_STEP, _NEGLIGIBLE_BELIEF = 50_000, 1e-6


def heading(method: str | None, dataset: Dataset) -> dict[str, Any]:
    source = {"source": str(dataset.source), "input_format": dataset.format}
    return {"format_version": FORMAT_VERSION, "method": method, **source}


def decisions(review: Review) -> dict[str, int]:
    """Count the samples that decisions settle, and the decisions that could not be applied."""
    settled = {name: int((review.actions == name).sum()) for name in ("keep", "relabel", "drop")}
    return settled | {"stale": len(review.stale), "unmatched": review.unmatched}


def estimated_counts(dataset: Dataset, judgement: Judgement) -> csr_array:
    """Return the expected number of assessed samples by true class (rows) and label (columns)."""
    verdict, indexed, shape = judgement.verdict, judgement.indexed, (len(dataset.classes),) * 2
    samples, counts = np.flatnonzero(judgement.assessed), csr_array(shape)
    for part in np.array_split(samples, len(samples) // _SAMPLES_PER_STEP + 1):
        belief = verdict.belief[indexed.rows[part]]
        rows, columns = np.nonzero(belief > _NEGLIGIBLE_BELIEF)
        classes = indexed.classes[verdict.classes[indexed.rows[part][rows], columns]]
        cells = (classes, dataset.labels[part][rows])
        counts += csr_array((belief[rows, columns].astype(float), cells), shape)
    return counts


def figures(
    dataset: Dataset, judgement: Judgement, assessment: pd.DataFrame, counts: csr_array
) -> dict[str, Any]:
    """Count the findings overall, by split and by class."""
    verdict, assessed = judgement.verdict, judgement.assessed
    flagged = judgement.flagged
    doubt = judgement.error_probabilities

    def tally(samples: float, assessed: float, flagged: float, doubt: float) -> dict[str, Any]:
        return {
            "samples": int(samples),
            "assessed": int(assessed),
            "flagged": int(flagged),
            "estimated_noise": share(doubt, assessed),
        }

    measures = np.column_stack([np.ones(len(dataset)), assessed, flagged, doubt])
    labelled = dataset.labels >= 0
    by_class = sum_by(dataset.labels[labelled], measures[labelled], len(dataset.classes))
    splits = {name: dataset.splits == number for number, name in enumerate(SPLITS)}
    return {
        **tally(*measures.sum(axis=0)),
        "noise_interval": judgement.noise_interval(),
        "unassessed": int((assessment["status"] == "unassessed").sum()),
        "unreadable": int((assessment["status"] == "unreadable").sum()),
        "invalid": int((assessment["status"] == "invalid").sum()),
        "held_out_accuracy": verdict.held_out_accuracy,
        "weak": verdict.weak or verdict.undertrained,
        **_evaluation(dataset, flagged, np.ones(len(dataset), dtype=bool)),
        "splits": {
            name: tally(*measures[rows].sum(axis=0)) | _evaluation(dataset, flagged, rows)
            for name, rows in splits.items()
            if rows.any()
        },
        "classes": {name: tally(*row) for name, row in zip(dataset.classes, by_class, strict=True)},
        "confused_pairs": _confused_pairs(dataset.classes, counts),
        "indistinguishable": _alike_names(dataset, judgement),
    }


def cautions(dataset: Dataset, judgement: Judgement) -> list[str]:
    """Say what could not be judged, and how far the rest can be trusted."""
    verdict, notes = judgement.verdict, []
    sizes = zip(dataset.classes, judgement.indexed.class_sizes, strict=True)
    if small := [f"{name} ({size})" for name, size in sizes if size < MIN_CLASS_SIZE]:
        notes.append(
            f"Not assessed, having under {MIN_CLASS_SIZE} different training samples: "
            f"{listing(small, 20)}"
        )
    notes += [
        f"{' and '.join(map(repr, names))} cannot be told apart, and may be one class. "
        "A mix-up between them is not flagged."
        for names in _alike_names(dataset, judgement)
    ]
    if verdict.undertrained:
        notes.append(
            "The result is weak: the probe has hardly learnt the classes, so many flags are "
            "false. Raise --epochs, or change --learning-rate."
        )
    if verdict.weak:
        extent = "cannot" if verdict.blind else "can hardly"
        merged = ", with alike classes as one" if verdict.alike and not verdict.blind else ""
        outcome = "No label was judged" if verdict.blind else "Check flags by eye"
        notes.append(
            f"The result is weak: the features {extent} tell the classes apart (held-out "
            f"accuracy {verdict.held_out_accuracy:.1%}{merged}). {outcome}. More samples, "
            "--effort high, another --backbone or your own --features may help."
        )
    return notes


def _alike_names(dataset: Dataset, judgement: Judgement) -> list[list[str]]:
    return [
        [dataset.classes[judgement.indexed.classes[column]] for column in columns]
        for columns in judgement.verdict.alike
    ]


def _evaluation(dataset: Dataset, flagged: Mask, rows: Mask) -> dict[str, Any]:
    if "true_label" not in dataset.rows:
        return {}
    truth = dataset.rows["true_label"]
    known = rows & (truth.str.strip() != "").to_numpy() & (dataset.labels >= 0)
    wrong = (truth != dataset.rows["label"]).to_numpy()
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
