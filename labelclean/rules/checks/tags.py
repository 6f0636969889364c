"""Tags that an image should not have, and tags that it lacks."""

from collections.abc import Iterator

import numpy as np

from labelclean.dataset.table import Item
from labelclean.rules.checks.labels import CLEARLY_WRONG, reports_edits
from labelclean.rules.problem import Add, Problem, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.rules.tally import Tally
from labelclean.settings import RuleName


def tag_problems(context: Context) -> Iterator[Problem]:
    """Yield the sure problems and then the doubtful ones, each most suspect first."""
    dataset, tags, changes = context.dataset, Tally.of(context), context.changes
    rows = np.flatnonzero(tags.flagged | tags.doubtful)
    for row in rows[np.lexsort((-tags.errors[rows], ~tags.flagged[rows]))].tolist():
        image, score, sure = int(tags.images[row]), float(tags.errors[row]), bool(tags.flagged[row])
        is_given = row < len(dataset)
        tag = context.review.labels[row] if is_given else dataset.classes[tags.classes[row]]
        rule: RuleName = "wrong-tag" if is_given else "missing-tag"
        is_edit = changes is not None and tags.touched[row] and not changes.new_images[image]
        if is_edit and sure and score >= CLEARLY_WRONG and reports_edits(context, rule):
            rule = "edited-label"
        yield Problem(
            rule,
            _message(tag, is_given, bool(is_edit), score if sure else None),
            Item(image, row if is_given else None),
            fix=Remove() if is_given else Add(tag),
            sure=sure,
            score=score,
            since=2,
        )


def _message(tag: str, is_given: bool, is_edit: bool, score: float | None) -> str:
    if is_given:
        start = f"{'Was given the tag' if is_edit else 'Tagged'} {tag!r}"
        end = "may not show it" if score is None else "does not seem to show it"
    else:
        start = f"{'Has lost the tag' if is_edit else 'Not tagged'} {tag!r}"
        end = "may show it" if score is None else "seems to show it"
    return f"{start}, and {end}{'' if score is None else f' (score {score:.2f})'}."


def _skip(context: Context) -> str:
    return NOT_APPLICABLE * (not context.dataset.has_tags)


RULES = (
    Rule(
        name="wrong-tag",
        severity="warning",
        description="An image does not seem to show one of its tags.",
        advice="Remove these tags in the report, or with --fix wrong-tag.",
        find=tag_problems,
        needs=("judgement",),
        skip=_skip,
        with_judgement="runs",
        judges_label=True,
    ),
    Rule(
        name="missing-tag",
        severity="warning",
        description="An image seems to show something that it has no tag for.",
        advice="Add these tags in the report, or with --fix missing-tag.",
        find=tag_problems,
        needs=("judgement",),
        skip=_skip,
        with_judgement="runs",
        judges_label=True,
    ),
)
