"""The figures of `summary.json` that differ for tags, since a tag can also be missing."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask, rows_by
from labelclean.cleaning.breakdown import columns_named
from labelclean.cleaning.steps import Audit
from labelclean.dataset.table import SPLITS
from labelclean.dataset.tags import true_tags
from labelclean.metrics import evaluate, share
from labelclean.rules.problem import Remove
from labelclean.rules.rule import Context
from labelclean.rules.tally import Tally


def figures_of_tags(tallies: dict[str, Any], audit: Audit) -> dict[str, Any]:
    """Count the missing tags into `tallies`. Return the figures that replace or join the others."""
    context = audit.context
    dataset, counter = context.dataset, _Counter(context)
    tags, every = counter.tags, np.arange(len(counter.tags.images))
    tallies |= counter.figures(every) | _evaluation(
        context, tags, np.ones(len(dataset.images), bool)
    )
    for name, own in tallies["splits"].items():
        images = dataset.image_splits == SPLITS.index(name)
        own |= counter.figures(every[images[tags.images]]) | _evaluation(context, tags, images)
    for name, rows in zip(
        dataset.classes, rows_by(tags.classes, len(dataset.classes)), strict=True
    ):
        tallies["classes"][name] |= counter.figures(rows)
    for name, column in columns_named(dataset.whole_images, list(audit.by)).items():
        absent = every[len(dataset) :]
        of_absent = column.to_numpy()[tags.images[absent]]
        if audit.by[name].equals(dataset.column("label")):
            of_absent = np.array(dataset.classes, dtype=object)[tags.classes[absent]]
        codes, values = pd.factorize(np.r_[audit.by[name].to_numpy(), of_absent], sort=True)
        blank = dict.fromkeys(("samples", "assessed", "flagged", "doubtful"), 0)
        tallies["by"][name] = {
            value: tallies["by"][name].get(value, blank) | counter.figures(rows)
            for value, rows in zip(values.tolist(), rows_by(codes, len(values)), strict=True)
        }
    left = counter.left_in_cleaned(audit)
    return {
        **tallies,
        "tags": {
            "images": len(dataset.images),
            "dropped_images": len(dataset.images) - len(audit.cleaning.cleaned),
            "unassessed": counter.unassessed(),
        },
        "noise_in_cleaned": left,
        **({"noise_after_decisions": counter.after_decisions()} if audit.request.decisions else {}),
    }


class _Counter:
    """Figures for some rows of a `Tally`. The noise is that before any decided fix."""

    def __init__(self, context: Context) -> None:
        self._context, self.tags = context, Tally.of(context)
        self._is_given = np.arange(len(self.tags.images)) < len(context.dataset)
        self._is_wrong = np.zeros(len(self._is_given), dtype=bool)  # by a decision
        self._is_wrong[self._is_given] = context.review.mislabelled
        self._counted = self.tags.judged | self.tags.confirmed
        self._counted &= context.assessment.method is not None

    def figures(self, rows: Ints) -> dict[str, Any]:
        tags, absent = self.tags, rows[~self._is_given[rows]]
        judged, decided = rows[self._counted[rows]], self._is_wrong[rows].sum()
        wrong = tags.errors[judged[self._is_given[judged]]].sum() + decided
        missing, total = tags.errors[absent].sum(), tags.weights[judged].sum() + decided
        return {
            "missing": int(tags.flagged[absent].sum()),
            "doubtful_missing": int(tags.doubtful[absent].sum()),
            "estimated_noise": share(wrong + missing, total),
            "estimated_wrong": share(wrong, total),
            "estimated_missing": share(missing, total),
            "noise_interval": None if decided else self._context.assessment.interval(judged),
        }

    def unassessed(self) -> list[str]:
        dataset = self._context.dataset
        labels = dataset.annotations["label"]
        return sorted(
            {*labels[self._context.having("unassessed")]} - {*labels[self._context.judged]}
        )

    def after_decisions(self) -> float | None:
        added = len(self._context.review.placements.added)
        rows = self._counted
        return share(self.tags.errors[rows].sum(), self.tags.weights[rows].sum() + added)

    def left_in_cleaned(self, audit: Audit) -> float | None:
        """A tag that a fix has added or removed is still a mistake if the fix was one."""
        dataset, tags = self._context.dataset, self.tags
        applied = [problem for problem, is_applied, _ in audit.cleaning.outcomes if is_applied]
        gone = [
            p.item.image
            for p in applied
            if p.item and isinstance(p.fix, Remove) and p.item.annotation is None
        ]
        fixes = [p.score for p in applied if p.score is not None]
        rows = self._counted & ~np.isin(tags.images, gone)
        mended = sum(2 * score - 1 for score in fixes)
        return (
            share(max(tags.errors[rows].sum() - mended, 0), tags.weights[rows].sum())
            if len(dataset)
            else None
        )


def _evaluation(context: Context, tags: Tally, images: Mask) -> dict[str, Any]:
    """Score the sure findings of both kinds against `true_labels`, over tags given or true."""
    dataset, review = context.dataset, context.review
    if (truth := true_tags(dataset)) is None or context.assessment.method is None:
        return {}
    images = images & ~review.dropped_images
    given = {*zip(dataset.image_of.tolist(), review.labels.tolist(), strict=True)}
    given |= {(each.image, each.label) for each in review.placements.added}
    true = {(image, tag) for image, own in enumerate(truth) for tag in own}
    flagged = {
        (int(tags.images[row]), dataset.classes[tags.classes[row]])
        for row in np.flatnonzero(tags.flagged)
    }
    cells = [cell for cell in given | true | flagged if cell[1] and images[cell[0]]]
    is_given, is_true, is_flagged = (
        np.array([cell in chosen for cell in cells], dtype=bool)
        for chosen in (given, true, flagged)
    )
    is_wrong = is_given != is_true
    kinds = {"wrong_tags": is_given, "missing_tags": ~is_given}
    figures = asdict(evaluate(is_flagged, is_wrong))
    for name, rows in kinds.items():
        own = evaluate(is_flagged[rows], is_wrong[rows])
        figures[name] = {"precision": own.precision, "recall": own.recall, "f1": own.f1}
    return {"evaluation": figures} if cells else {}
