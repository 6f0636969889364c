"""Images that are far blurrier, darker or brighter than the dataset's others."""

from collections.abc import Iterator

import numpy as np

from labelclean.quality.outliers import FEWEST_IMAGES, commonest_classes, find_outliers
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import Context, Rule
from labelclean.settings import RuleName


def poor_images(context: Context) -> Iterator[Problem]:
    """Dropped images still count as usual or not, so that dropping them moves no limit."""
    assert context.copies is not None
    dataset, copies = context.dataset, context.copies
    classes = np.full(len(dataset.images), -1)
    classes[~dataset.image_is_empty] = commonest_classes(dataset.image_of, dataset.labels)
    # Against a baseline, new images must not set the limits that they are judged by.
    is_old = (
        np.zeros(len(classes), bool) if context.changes is None else ~context.changes.new_images
    )
    images = np.flatnonzero(copies.image_of >= 0)
    found = find_outliers(copies.quality[copies.image_of[images]], classes[images], is_old[images])
    kinds: tuple[tuple[RuleName, str], ...] = (
        ("blurred", "The image is far less sharp than the others."),
        ("exposure", "The image is far darker than the others."),
        ("exposure", "The image is far brighter than the others."),
    )
    for (rule, message), chosen in zip(kinds, found, strict=True):
        for image in images[chosen & ~context.review.dropped_images[images]]:
            yield Problem(rule, message, dataset.image_item(image), fix=Remove(), since=2)


def _skip(context: Context) -> str:
    copies = context.copies
    readable = 0 if copies is None else (copies.image_of >= 0).sum()
    if not readable:
        return "there are no images"
    return f"there are under {FEWEST_IMAGES} images to compare" * bool(readable < FEWEST_IMAGES)


RULES = (
    Rule(
        name="blurred",
        severity="warning",
        description="An image is far less sharp than the dataset's others.",
        advice="Drop these images in the report, or with --fix blurred.",
        find=poor_images,
        needs=("measures",),
        skip=_skip,
    ),
    Rule(
        name="exposure",
        severity="warning",
        description="An image is far darker or brighter than the dataset's others.",
        advice="Drop these images in the report, or with --fix exposure.",
        find=poor_images,
        needs=("measures",),
        skip=_skip,
    ),
)
