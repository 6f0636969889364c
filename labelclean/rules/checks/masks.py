"""Masks that cannot be used, regions of the wrong class, and how many masks have those."""

from collections.abc import Iterator

import numpy as np

from labelclean.boxes.findings import estimate_rate
from labelclean.dataset.box_cells import as_array, bounds_text
from labelclean.dataset.table import MASK_FAULT, Item
from labelclean.rules.checks.labels import CLEARLY_WRONG, reports_edits
from labelclean.rules.checks.noise import most_flags
from labelclean.rules.problem import Add, Problem, Relabel, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, LeftOut, Rule
from labelclean.settings import GateOptions
from labelclean.wording import counted, percent, sentence

_LIKELY = 0.7  # a less sure class is not painted unasked
_LEAST_CLEAN_RATE = 0.02  # of sound masks that have a sure finding


def invalid_masks(context: Context) -> Iterator[Problem]:
    images = context.dataset.images
    for image, fault in enumerate(images.get(MASK_FAULT, ())):
        if fault:
            key, file = f"{context.keys.images[image]} {fault}", images["source"].iloc[image]
            yield Problem(
                "invalid-mask",
                sentence(fault),
                Item(image),
                fix=Remove(),
                key=key,
                file=file,
                since=2,
            )


def wrong_regions(context: Context) -> list[Problem]:
    """Return the sure problems and then the doubtful ones, each most suspect first."""
    masks = context.assessment.masks
    parts = (_of_part(context, part) for part in (masks.left_out if masks else ()))
    problems = [*_of_regions(context), *(p for p in parts if not context.review.settles(p))]
    return sorted(problems, key=lambda problem: (not problem.sure, -(problem.score or 0)))


def _of_regions(context: Context) -> Iterator[Problem]:
    dataset, changes = context.dataset, context.changes
    suspects = context.assessment.table[context.having("wrong", "doubtful")]
    columns = ["status", "score", "suggested_label", "suggestion_score"]
    for row, status, score, suggested, confidence in suspects[columns].itertuples():
        sure, label = status == "wrong", context.review.labels[row]
        is_edit = bool(changes and changes.edited[row]) and _is_bad_edit(context, score)
        corners = tuple(dataset.corners[row].ravel().tolist())
        is_class = suggested in dataset.classes  # and not the background of COCO's objects
        yield Problem(
            "edited-label" if is_edit else "wrong-region",
            f"The region at {bounds_text(corners)} "
            f"{'was changed to' if is_edit else 'is labelled'} {label!r}, "
            f"and {_looks(suggested, score, sure)}.",
            dataset.annotation_item(row),
            fix=Relabel(suggested) if is_class else Remove(),
            sure=sure,
            score=score,
            looks_like=suggested * is_class,
            withheld="no other class is likely enough"
            * bool(sure and confidence < _LIKELY * score),
            since=2,
        )


def _of_part(context: Context, part: LeftOut) -> Problem:
    changes, image = context.changes, part.image
    is_edit = False
    if changes and changes.thinned_images[image] and _is_bad_edit(context, part.chance):
        where = np.array([image]), as_array([part.corners])
        is_edit = not changes.knows_places("wrong-region", context.keys, *where)[0]
    host = (
        "the background" if part.host < 0 else f"a region of {context.review.labels[part.host]!r}"
    )
    looks = _looks(part.label, part.chance, part.sure)
    return Problem(
        "edited-label" if is_edit else "wrong-region",
        f"The part of {host} at {bounds_text(part.corners)} {looks}."
        + " The mask has lost a region since the baseline." * is_edit,
        Item(image),
        fix=Add(part.label, part.corners, part.pixels, part.host),
        sure=part.sure,
        score=part.chance,
        looks_like=part.label,
        since=2,
    )


def _is_bad_edit(context: Context, score: float) -> bool:
    return score >= CLEARLY_WRONG and reports_edits(context, "wrong-region")


def _looks(label: str, score: float, sure: bool) -> str:
    return f"looks like {label!r} (score {score:.2f})" if sure else f"may be {label!r}"


def mask_noise(context: Context) -> Iterator[Problem]:
    """Hold the share of masks with a wrong region to the limit. Under a baseline, the change's."""
    masks, limit = context.assessment.masks, context.options.max_noise
    assert masks is not None
    ratios, has_baseline = context.mask_ratios, context.changes is not None
    flagged = np.zeros(len(ratios), dtype=bool)
    flagged[[p.items[0].image for p in wrong_regions(context) if p.sure]] = True
    judged = np.isfinite(ratios)
    counts = judged & (masks.changed_images | (not has_baseline))
    rate, count = estimate_rate(ratios[counts]).estimate, int(counts.sum())
    if not has_baseline and rate > limit:
        message = (
            f"An estimated {percent(rate)} of the masks have a wrong region, above --max-noise "
            f"{limit:g}."
        )
        yield Problem("mask-noise", message, acceptable=False, since=2)
    elif has_baseline:
        # Two findings among twenty sound masks are no rare thing, though they are 10%.
        usual = flagged[judged & ~counts].sum() / max((judged & ~counts).sum(), 1)
        allowed = _LEAST_CLEAN_RATE + min(usual, limit)
        allowed = min(max(allowed, limit * (limit > GateOptions.max_noise)), 1)
        if (found := int(flagged[counts].sum())) > (most := most_flags(count, allowed)):
            message = (
                f"{found:,} of {counted(count, 'new or changed mask')} seem to have a wrong "
                f"region. In a sound batch of that size, at most {most:,} would."
            )
            yield Problem("mask-noise", message, acceptable=False, since=2)


def _without_masks(context: Context) -> str:
    return NOT_APPLICABLE * (not context.dataset.has_regions)


RULES = (
    Rule(
        name="invalid-mask",
        severity="error",
        description="A mask is damaged, does not fit its image, or has a value that is no class.",
        advice="Write these masks again, or drop their images with --fix invalid-mask.",
        find=invalid_masks,
        skip=_without_masks,
    ),
    Rule(
        name="wrong-region",
        severity="warning",
        description="A region of a mask has the wrong class, or an object was left out.",
        advice="Repaint these regions in the report, or with --fix wrong-region.",
        find=wrong_regions,
        needs=("judgement",),
        skip=_without_masks,
        with_judgement="runs",
        judges_label=True,
        offers_relabel=True,
    ),
    Rule(
        name="mask-noise",
        severity="error",
        description="Too many masks have a wrong region.",
        advice="Repaint the wrong regions in the report, or with --fix wrong-region.",
        find=mask_noise,
        needs=("judgement",),
        skip=_without_masks,
        implied_by=("wrong-region", "noise"),
        is_limit=True,
    ),
)
