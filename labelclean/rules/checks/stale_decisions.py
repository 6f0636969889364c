"""Decisions that no longer fit their samples."""

from collections.abc import Iterator

from labelclean.rules.problem import Problem
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule


def stale_decisions(context: Context) -> Iterator[Problem]:
    for decision, image, reason in context.review.stale:
        message = f"The decision to {decision.decision} is not applied: {reason}."
        file = context.dataset.image_files[image]
        yield Problem("stale-decision", message, key=decision.sample, file=file)


RULES = (
    Rule(
        name="stale-decision",
        severity="warning",
        description="A decision's sample has changed.",
        advice="Accept that in the report, or remove these rows from the file of decisions.",
        find=stale_decisions,
        skip=lambda context: "" if context.review.decisions else NOT_APPLICABLE,
    ),
)
