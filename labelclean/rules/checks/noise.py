"""How much noise there is and, against a baseline, whether it grew."""

from collections.abc import Iterator

import numpy as np
from scipy.special import bdtrc

from labelclean.arrays import Ints, Mask, rows_by
from labelclean.rules.problem import Problem
from labelclean.rules.rule import Context, Rule
from labelclean.rules.tally import Tally
from labelclean.settings import GateOptions
from labelclean.wording import counted, percent

# Even right labels are flagged this often, and more so the less sure the method's flags are.
LEAST_CLEAN_RATE = 0.01
_FALSE_ALARMS = 0.01  # of clean batches


def noise(context: Context) -> Iterator[Problem]:
    """Hold the estimated noise to its limits. Under a baseline that is the noise of the change."""
    options, labels = context.options, Tally.of(context)
    counts, clean_rate = _counted(context, labels), _clean_rate(labels)
    noun = f"{'' if context.changes is None else 'added or edited '}{labels.noun}"

    def excess(rows: Ints, limit: float, option: str) -> str:
        count, estimate = labels.count(rows), labels.noise(rows) or 0
        # Two flags among twenty right labels are no rare thing, though they are 10%.
        by_chance = context.changes and labels.flagged[rows].sum() <= most_flags(count, clean_rate)
        if estimate <= limit or by_chance:
            return ""
        return (
            f"estimated noise in {counted(count, noun)} is {percent(estimate)}, "
            f"above {option} {limit:g}."
        )

    every = np.flatnonzero(counts)
    interval = context.assessment.interval(every)
    if fault := excess(every, options.max_noise, "--max-noise"):
        yield Problem("noise", f"The {fault}", acceptable=False)
    elif interval and (labels.noise(every) or 0) <= options.max_noise < interval[1]:
        message = (
            f"It is not settled that the noise in {counted(labels.count(every), noun)} is under "
            f"--max-noise {options.max_noise:g}: it may be up to {percent(interval[1])}."
        )
        yield Problem("noise", message, sure=False, acceptable=False)
    if options.max_class_noise is not None:
        classes = context.dataset.classes
        members = rows_by(np.where(counts, labels.classes, -1), len(classes))
        for name, rows in zip(classes, members, strict=True):
            if fault := excess(rows, options.max_class_noise, "--max-class-noise"):
                yield Problem("class-noise", f"{name!r}: the {fault}", key=name, acceptable=False)


def added_labels(context: Context) -> Iterator[Problem]:
    """Compare the added samples with a clean batch of their size."""
    labels = Tally.of(context)
    added = labels.added & labels.judged
    rate, batch = _clean_rate(labels), "a clean batch"
    if (limit := context.options.max_noise) > max(rate, GateOptions.max_noise):
        rate, batch = limit, f"a batch at --max-noise {limit:g}"
    count, flagged = labels.count(added), int((added & labels.flagged).sum())
    if flagged > (most := most_flags(count, rate)):
        message = (
            f"{flagged:,} of {counted(count, f'added {labels.noun}')} look wrong"
            f"{' or missing' * context.dataset.has_tags}. In {batch} of that size, "
            f"at most {most:,} would."
        )
        yield Problem("added-labels", message, acceptable=False)


def _counted(context: Context, labels: Tally) -> Mask:
    """Return the rows whose noise is held to the limits."""
    if context.changes is None:
        return labels.judged | labels.confirmed
    return labels.judged & (labels.added | labels.edited)


def _clean_rate(labels: Tally) -> float:
    """Estimate how often a right label is flagged, from the unsure flags on untouched samples."""
    before = labels.judged & ~labels.touched
    doubt = 1 - labels.confidence[before & labels.flagged]
    return LEAST_CLEAN_RATE + float(np.nansum(doubt)) / max(1, labels.count(before))


def most_flags(count: int, rate: float) -> int:
    """Return the number of flags that only one batch in a hundred exceeds."""
    return int(np.argmax(bdtrc(np.arange(count + 1), count, rate) < _FALSE_ALARMS))


_ADVICE = "Mend the labels that look wrong, in the report or in the dataset."
RULES = (
    Rule(
        name="noise",
        severity="error",
        description="The noise is above the limit, or may be.",
        advice=_ADVICE,
        find=noise,
        needs=("judgement",),
        is_limit=True,
    ),
    Rule(
        name="class-noise",
        severity="error",
        description="A class's estimated noise is above the limit.",
        advice=_ADVICE,
        find=noise,
        needs=("judgement",),
        skip=lambda c: "--max-class-noise is not set" * (c.options.max_class_noise is None),
        is_limit=True,
    ),
    Rule(
        name="added-labels",
        severity="error",
        description="Added samples hold more wrong labels than a clean batch would.",
        advice="Review the added samples, and mend their labels.",
        find=added_labels,
        needs=("judgement",),
        skip=lambda context: "" if context.changes else "there is no baseline",
        is_limit=True,
    ),
)
