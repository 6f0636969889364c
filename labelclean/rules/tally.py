"""The labels that noise is counted over: the annotations, and then any that may be missing."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.dataset.table import Dataset
from labelclean.metrics import share
from labelclean.rules.baseline import Changes
from labelclean.rules.rule import Context, Omissions


def added_images(dataset: Dataset, changes: Changes) -> Mask:
    """Return the new images, without those that have only moved to another split."""
    return changes.new_images & ~dataset.images_with(changes.moved)


@dataclass(frozen=True, kw_only=True)
class Tally:
    """Noise is the expected number of mistakes, as a share of the labels given or missing."""

    noun: str
    images: Ints
    classes: Ints
    errors: Floats  # the chance of a mistake
    weights: Floats  # 1, or for a label that nobody has given or removed, that chance
    confidence: Floats  # in the proposed fix
    judged: Mask
    flagged: Mask
    doubtful: Mask
    confirmed: Mask  # by a person
    added: Mask  # since the baseline
    edited: Mask
    touched: Mask

    @classmethod
    def of(cls, context: Context) -> Self:
        dataset, changes, review = context.dataset, context.changes, context.review
        none, assessment = np.zeros(len(dataset), dtype=bool), context.assessment
        given = cls(
            noun="tag" if dataset.has_tags else "region" if dataset.has_regions else "label",
            images=dataset.image_of,
            classes=dataset.labels,
            errors=assessment.errors,
            weights=np.ones(len(dataset)),
            confidence=assessment.errors
            if dataset.has_tags
            else assessment.table["suggestion_score"].to_numpy(),
            judged=context.judged,
            flagged=context.having("wrong"),
            doubtful=context.having("doubtful"),
            confirmed=review.decided & ~review.dropped,
            added=none if changes is None else changes.added,
            edited=none if changes is None else changes.edited,
            touched=context.touched,
        )
        if assessment.omissions is None:
            return given
        absent = cls._of_omissions(assessment.omissions, context)
        names = [field.name for field in fields(cls) if field.name != "noun"]
        joined = {name: np.r_[getattr(given, name), getattr(absent, name)] for name in names}
        return cls(noun=given.noun, **joined)

    @classmethod
    def _of_omissions(cls, omissions: Omissions, context: Context) -> Self:
        changes, none = context.changes, np.zeros(len(omissions.images), dtype=bool)
        new = none if changes is None else changes.new_images[omissions.images]
        added = (
            none if changes is None else added_images(context.dataset, changes)[omissions.images]
        )
        decided = {(each.image, each.label) for each in context.review.placements.added}
        confirmed = none.copy()
        for row in np.flatnonzero(omissions.errors == 0).tolist() if decided else ():
            tag = context.dataset.classes[omissions.labels[row]]
            confirmed[row] = (int(omissions.images[row]), tag) in decided
        return cls(
            noun="",
            images=omissions.images,
            classes=omissions.labels,
            errors=omissions.errors,
            weights=np.where(omissions.edited | confirmed, 1, omissions.errors),
            confidence=omissions.errors,
            judged=~confirmed,
            flagged=omissions.sure,
            doubtful=omissions.doubtful,
            confirmed=confirmed,
            added=added,
            edited=omissions.edited,
            touched=new | omissions.edited | (changes is None),
        )

    def count(self, rows: Mask | Ints) -> int:
        return max(round(float(self.weights[rows].sum())), int(self.flagged[rows].sum()))

    def noise(self, rows: Mask | Ints) -> float | None:
        return share(float(self.errors[rows].sum()), float(self.weights[rows].sum()))
