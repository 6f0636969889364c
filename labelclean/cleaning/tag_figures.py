"""The figures of `summary.json` that differ for tags, since a tag can also be missing."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, Mask, rows_by
from labelclean.cleaning.breakdown import columns_named
from labelclean.cleaning.steps import Audit
from labelclean.dataset.table import SPLITS
from labelclean.dataset.tags import true_tags
from labelclean.methods.tags.estimates import errors_by_part
from labelclean.metrics import evaluate, share
from labelclean.rules.rule import Context
from labelclean.rules.tally import Tally

Figures = dict[str, Any]

_NO_TAGS = dict.fromkeys(("samples", "assessed", "flagged", "doubtful"), 0)


def figures_of_tags(tallies: Figures, audit: Audit) -> Figures:
    """Count the missing tags into `tallies`. Return the figures that replace or join the others."""
    context = audit.context
    dataset, counter = context.dataset, _Counter(context)
    tags, every = counter.tags, np.arange(len(counter.tags.images))
    tallies |= counter.figures(every) | _evaluation(context, tags, dataset.image_splits >= 0)
    for name, own in tallies["splits"].items():
        images = dataset.image_splits == SPLITS.index(name)
        own |= counter.figures(every[images[tags.images]]) | _evaluation(context, tags, images)
    by_class = rows_by(tags.classes, len(dataset.classes))
    for name, rows in zip(dataset.classes, by_class, strict=True):
        tallies["classes"][name] |= counter.figures(rows)
    for name, of_images in columns_named(dataset.whole_images, list(audit.by)).items():
        by_value = counter.by_value(audit.by[name], of_images)
        earlier = tallies["by"][name]
        tallies["by"][name] = {v: earlier.get(v, _NO_TAGS) | own for v, own in by_value.items()}
    labels, dropped_images = dataset.annotations["label"], _dropped_images(audit)
    removed = (audit.cleaning.actions == "drop") & ~dropped_images[dataset.image_of]
    return {
        **tallies,
        "tags": {
            "images": len(dataset.images),
            "unassessed": sorted(
                {*labels[context.having("unassessed")]} - {*labels[context.judged]}
            ),
            "dropped_images": int(dropped_images.sum()),
            "removed": int(removed.sum()),
        },
        "noise_in_cleaned": counter.left(audit, dropped_images),
        **({"noise_after_decisions": counter.undecided()} if audit.request.decisions else {}),
    }


def _dropped_images(audit: Audit) -> Mask:
    return ~np.isin(audit.context.dataset.image_positions, audit.cleaning.cleaned.index)


class _Counter:
    """Figures for some rows of a `Tally`."""

    def __init__(self, context: Context) -> None:
        self._context, self.tags = context, Tally.of(context)
        self._is_given = np.arange(len(self.tags.images)) < len(context.dataset)
        self._is_judged = (self.tags.judged | self.tags.confirmed) & bool(context.assessment.method)

    def figures(self, rows: Ints, errors: Floats | None = None) -> Figures:
        """The noise is that before any decided fix."""
        tags, errors = self.tags, self.tags.errors if errors is None else errors
        given, absent = rows[self._is_given[rows]], rows[~self._is_given[rows]]
        judged = given[self._is_judged[given]]
        dropped = int(self._context.review.mislabelled[given].sum())
        added = int(tags.confirmed[absent].sum())
        wrong, missing = float(errors[judged].sum()) + dropped, float(errors[absent].sum()) + added
        total = len(judged) + dropped + missing
        noise = share(wrong + missing, total)
        ends = self._context.assessment.interval(np.r_[judged, absent])
        if ends and noise is not None:  # decisions, or a rate of their own, move the estimate
            shift = noise - (tags.noise(np.r_[judged, absent]) or 0)
            ends = [float(np.clip(end + shift, 0, 1)) for end in ends]
        return {
            "missing": int(tags.flagged[absent].sum()),
            "doubtful_missing": int(tags.doubtful[absent].sum()),
            "estimated_noise": noise,
            "estimated_wrong": share(wrong, total),
            "estimated_missing": share(missing, total),
            "noise_interval": ends,
        }

    def by_value(self, of_tags: pd.Series[str], of_images: pd.Series[str]) -> Figures:
        """A missing tag counts under its image's value."""
        dataset, tags, absent = self._context.dataset, self.tags, ~self._is_given
        of_absent = of_images.to_numpy()[tags.images[absent]]
        if is_by_tag := of_tags.equals(dataset.column("label").str.strip()):
            of_absent = np.array(dataset.classes, dtype=object)[tags.classes[absent]]
        codes, values = pd.factorize(np.r_[of_tags.to_numpy(), of_absent], sort=True)
        errors = tags.errors.copy()
        sizes = np.bincount(codes, tags.weights * self._is_judged, len(values))
        for kind in () if is_by_tag else (self._is_given & tags.judged, absent & tags.judged):
            errors[kind] = errors_by_part(errors[kind], codes[kind], sizes)
        members = zip(values.tolist(), rows_by(codes, len(values)), strict=True)
        return {value: self.figures(rows, errors) for value, rows in members}

    def undecided(self) -> float | None:
        return self.tags.noise(self._is_judged)

    def left(self, audit: Audit, dropped_images: Mask) -> float | None:
        """A tag that a rule has added or removed is a mistake if that finding was one."""
        tags, rows = self.tags, self._is_judged & ~dropped_images[self.tags.images]
        mended = sum(
            2 * problem.score - 1
            for problem, is_applied, _ in audit.cleaning.outcomes
            if is_applied and problem.score and not dropped_images[problem.items[0].image]
        )
        errors = float(tags.errors[rows].sum())
        return share(max(errors - mended, 0.0), float(tags.weights[rows].sum()))


def _evaluation(context: Context, tags: Tally, images: Mask) -> Figures:
    """Score the sure findings of both kinds against `true_labels`, over the tags given or true."""
    dataset, review = context.dataset, context.review
    if (truth := true_tags(dataset)) is None or context.assessment.method is None:
        return {}
    images = images & ~review.dropped_images
    given = {*zip(dataset.image_of.tolist(), review.labels.tolist(), strict=True)}
    given |= {(each.image, each.label) for each in review.placements.added}
    true = {(image, tag) for image, own in enumerate(truth) for tag in own}
    found = zip(
        tags.images[tags.flagged].tolist(), tags.classes[tags.flagged].tolist(), strict=True
    )
    flagged = {(image, dataset.classes[tag]) for image, tag in found}
    cells = [cell for cell in given | true | flagged if cell[1] and images[cell[0]]]
    is_given, is_true, is_flagged = (
        np.array([cell in chosen for cell in cells], bool) for chosen in (given, true, flagged)
    )
    is_wrong = is_given != is_true
    figures = asdict(evaluate(is_flagged, is_wrong))
    for name, rows in (("wrong_tags", is_given), ("missing_tags", ~is_given)):
        own = evaluate(is_flagged[rows], is_wrong[rows])
        figures[name] = {"precision": own.precision, "recall": own.recall, "f1": own.f1}
    return {"evaluation": figures} if cells else {}
