"""Samples that have gone since the baseline. What is left of a dataset may well look clean."""

from collections.abc import Iterator

from labelclean.rules.identity import image_key
from labelclean.rules.problem import Problem
from labelclean.rules.rule import Context, Rule
from labelclean.wording import counted, percent


def removed_samples(context: Context) -> Iterator[Problem]:
    """Removing a sample that had a known problem, or that a decision changes, is cleaning."""
    changes, limit = context.changes, context.options.max_removed
    assert changes is not None
    excused = {key for _, keys in changes.known for key in keys.split("+")}
    excused |= {d.sample for d in context.review.decisions if d.decision in ("drop", "reshape")}
    # Boxes that a shared fault has displaced are reported as that.
    excused |= {context.keys.images[n] for n in context.boxes.misplaced_images.nonzero()[0]}
    count = sum(not {key, image_key(key)} & excused for key in changes.removed)
    if count > limit * changes.earlier_count:
        message = (
            f"{count:,} of the baseline's {counted(changes.earlier_count, 'sample')} are gone: "
            f"{percent(count / changes.earlier_count)}, above --max-removed {limit:g}."
        )
        yield Problem("removed-samples", message, acceptable=False, since=2)


RULES = (
    Rule(
        name="removed-samples",
        severity="error",
        description="Many samples are gone since the baseline.",
        advice="Check that the whole dataset is there, and put back what was lost.",
        find=removed_samples,
        skip=lambda context: "" if context.changes else "there is no baseline",
        is_limit=True,
    ),
)
