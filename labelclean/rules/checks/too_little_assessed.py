"""Too few labels were judged for a pass to mean anything."""

from collections.abc import Iterator

from labelclean.rules.problem import Problem
from labelclean.rules.rule import Context, Rule
from labelclean.wording import counted, listing

_FEWEST_CHANGED = 10


def too_little_assessed(context: Context) -> Iterator[Problem]:
    changes, settled = context.changes, context.judged | context.review.decided
    wanted, noun = ~(context.dataset.ignored | context.misplaced), "sample"
    if context.assessment.masks is not None:
        wanted &= ~context.assessment.masks.too_small
    if changes is not None and settled.any():
        wanted, noun = wanted & (changes.added | changes.edited), "added or edited sample"
    count, assessed = int(wanted.sum()), int((settled & wanted).sum())
    is_few = changes is not None and count < _FEWEST_CHANGED
    if not settled.any() or (assessed < context.options.min_assessed * count and not is_few):
        reasons = context.assessment.table["reason"][wanted & ~settled].value_counts()
        message = f"Only {assessed:,} of {counted(count, noun)} could be judged: "
        message += f"{listing(reasons.index.tolist(), 2, '; ')}."
        yield Problem("too-little-assessed", message, acceptable=False)
    elif context.assessment.weak:
        message = (
            "The result is weak: the classes can hardly be told apart, so noise may be missed."
        )
        yield Problem("too-little-assessed", message, key="weak")


RULES = (
    Rule(
        name="too-little-assessed",
        severity="error",
        description="Too few labels could be judged, or the result is weak.",
        advice="Add samples to the small classes, or try --effort high or your own --features.",
        find=too_little_assessed,
        needs=("judgement",),
        with_judgement="implied",
        is_limit=True,
    ),
)
