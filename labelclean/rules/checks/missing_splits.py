"""Splits that a dataset names, and that gave no samples. No leak into them can be found."""

from collections.abc import Iterator

from labelclean.dataset.table import MissingSplit
from labelclean.rules.problem import Problem
from labelclean.rules.rule import Context, Rule


def missing_splits(context: Context) -> Iterator[Problem]:
    """Roboflow's and COCO's yamls name test images that few people have, so those only warn."""
    for note in context.dataset.unchecked:
        if isinstance(note, MissingSplit):
            yield Problem(
                "missing-split", str(note), sure=note.name != "test", key=note.name, since=2
            )


RULES = (
    Rule(
        name="missing-split",
        severity="error",
        description="A split that the dataset names is missing, empty or still packed.",
        advice="Put the split's files in place, or remove the entry or folder that names it.",
        find=missing_splits,
    ),
)
