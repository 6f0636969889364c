"""The figures on missing, loose and spurious boxes, for `summary.json`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, rows_by
from labelclean.boxes import Suspects
from labelclean.boxes.findings import estimate_rate
from labelclean.cleaning.planted_boxes import evaluation
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.rules.checks.box_faults import total_rate
from labelclean.rules.registry import BOX_RULES
from labelclean.rules.rule import Context

Figures = dict[str, Any]


def add_box_figures(summary: Figures, context: Context, by: Mapping[str, pd.Series[str]]) -> None:
    """Give the summary, and each of its splits, classes and values, the figures of each rule."""
    dataset, kinds = context.dataset, context.boxes.checked
    if not kinds:
        return
    for kind in kinds:
        found, rule = context.boxes.findings.of(kind), BOX_RULES[kind]
        divisions = [
            ({"": summary}, [""], np.zeros(len(found.images), dtype=int)),
            (summary["splits"], list(SPLITS), dataset.image_splits[found.images]),
            (summary["classes"], dataset.classes, found.labels),
        ]
        for name, column in by.items():
            codes, values = pd.factorize(column)
            divisions.append((summary["by"][name], list(values), _values(found, codes, dataset)))
        measures = np.column_stack([~found.excused, found.sure, found.doubtful])
        for tallies, names, keys in divisions:
            for name, rows in zip(names, rows_by(keys, len(names)), strict=True):
                if name in tallies:
                    own = _tally(measures[rows], found.ratios[rows])
                    tallies[name].setdefault("boxes", {})[rule] = own
        summary["boxes"][rule] |= evaluation(kind, found, context.review)
    parts = (summary["splits"], summary["classes"], *summary.get("by", {}).values())
    for tally in (summary, *(each for part in parts for each in part.values())):
        rates = {kind: tally["boxes"][BOX_RULES[kind]]["estimated_rate"] for kind in kinds}
        known = {kind: rate for kind, rate in rates.items() if rate is not None}
        tally["estimated_box_noise"] = total_rate(known) if known else None


def _tally(measures: Any, ratios: Any) -> Figures:
    assessed, flagged, doubtful = measures.sum(axis=0).tolist()
    rate = estimate_rate(ratios[measures[:, 0]]) if assessed else None
    return {
        "assessed": assessed,
        "flagged": flagged,
        "doubtful": doubtful,
        "estimated_rate": rate and rate.estimate,
        "rate_interval": rate and [rate.low, rate.high],
    }


def _values(found: Suspects, codes: Ints, dataset: Dataset) -> Ints:
    """A box that is missing counts towards the value that most boxes of its image have."""
    pairs = pd.DataFrame({"image": dataset.image_of, "code": codes}).value_counts().index
    usual = pairs.to_frame(index=False).drop_duplicates("image")
    of_images = np.full(len(dataset.images), -1)
    of_images[usual["image"]] = usual["code"]
    return np.where(found.annotations < 0, of_images[found.images], codes[found.annotations])
