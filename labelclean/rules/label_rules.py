"""The rules on labels: how much noise there is and, against a baseline, whether it grew."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import bdtrc

from labelclean.arrays import Ints, Mask, rows_by
from labelclean.formats import spelling_of
from labelclean.rules.subject import Subject, Violation
from labelclean.settings import GateOptions, RuleName
from labelclean.wording import counted, listing, percent

_CONFIDENT = 0.9
# Even right labels are flagged this often, and more so the less sure the method's flags are.
_LEAST_CLEAN_RATE = 0.01
_FALSE_ALARMS = 0.01  # of clean batches
_FEWEST_CHANGED = 10


def wrong_labels(subject: Subject) -> Iterator[Violation]:
    """Yield the flagged samples, most suspect first."""
    assert subject.opinion is not None
    table, labels = subject.opinion.assessment, subject.dataset.rows["label"].tolist()
    edited = subject.opinion.doubt >= _CONFIDENT
    edited &= False if subject.changes is None else subject.changes.edited
    flagged = table[subject.having("wrong")].sort_values("score", ascending=False, kind="stable")
    for row, suggested, score in flagged[["suggested_label", "score"]].itertuples():
        rule: RuleName = "edited-label" if edited[row] else "wrong-label"
        verb = "Changed to" if edited[row] else "Labelled"
        message = f"{verb} {labels[row]!r}, and looks like {suggested!r} (score {score:.2f})."
        yield Violation(rule, message, (row,))
    # With most of a class gone, the method cannot say that its samples belonged there.
    for old, new, count in () if subject.changes is None else subject.changes.emptied:
        is_decided = not (
            subject.touched & ~subject.review.decided & (subject.review.labels == new)
        ).any()
        if spelling_of(old) != spelling_of(new) and not is_decided:
            message = f"Most of {old!r} ({count:,}) is now labelled {new!r}."
            yield Violation("edited-label", message, key=f"{old}\n{new}", acceptable=False)
    for row in np.flatnonzero(subject.review.contradicted).tolist():
        message = (
            f"Changed to {labels[row]!r}, after a decision for {subject.review.labels[row]!r}."
        )
        yield Violation("edited-label", message, (row,))


def noise(subject: Subject) -> Iterator[Violation]:
    """Hold the estimated noise to its limits. Under a baseline that is the noise of the change."""
    options, judged, clean_rate = subject.options, _judged(subject), _clean_rate(subject)

    def excess(rows: Ints, limit: float, option: str) -> str:
        assert subject.opinion is not None
        estimate = float(subject.opinion.doubt[rows].mean()) if len(rows) else 0
        # Two flags among twenty right labels are no rare thing, though they are 10%.
        by_chance = subject.changes is not None and flagged[rows].sum() <= _most(
            len(rows), clean_rate
        )
        if estimate <= limit or by_chance:
            return ""
        noun = "label" if subject.changes is None else "added or edited label"
        return (
            f"estimated noise in {counted(len(rows), noun)} is {percent(estimate)}, "
            f"above {option} {limit:g}."
        )

    flagged = subject.having("wrong")
    if fault := excess(np.flatnonzero(judged), options.max_noise, "--max-noise"):
        yield Violation("noise", f"The {fault}", acceptable=False)
    if options.max_class_noise is not None:
        classes = subject.dataset.classes
        members = rows_by(np.where(judged, subject.dataset.labels, -1), len(classes))
        for name, rows in zip(classes, members, strict=True):
            if fault := excess(rows, options.max_class_noise, "--max-class-noise"):
                yield Violation("class-noise", f"{name!r}: the {fault}", key=name, acceptable=False)


def added_labels(subject: Subject) -> Iterator[Violation]:
    """Compare the added samples with a clean batch of their size."""
    if subject.changes is None:
        return
    added = subject.changes.added & subject.having("ok", "wrong")
    rate, batch = _clean_rate(subject), "a clean batch"
    if (limit := subject.options.max_noise) > max(rate, GateOptions.max_noise):
        rate, batch = limit, f"a batch at --max-noise {limit:g}"
    count, flagged = int(added.sum()), int((added & subject.having("wrong")).sum())
    if flagged > (most := _most(count, rate)):
        message = (
            f"{flagged:,} of {counted(count, 'added label')} look wrong. In {batch} of that size, "
            f"at most {most:,} would."
        )
        yield Violation("added-labels", message, acceptable=False)


def too_little_assessed(subject: Subject) -> Iterator[Violation]:
    """A gate that could judge nothing has shown nothing."""
    assert subject.opinion is not None
    table, changes = subject.opinion.assessment, subject.changes
    settled = subject.having("ok", "wrong") | subject.review.decided
    wanted, noun = subject.dataset.is_sample & ~subject.dataset.ignored, "sample"
    if changes is not None and settled.any():
        wanted, noun = wanted & (changes.added | changes.edited), "added or edited sample"
    count, assessed = int(wanted.sum()), int((settled & wanted).sum())
    is_few = changes is not None and count < _FEWEST_CHANGED
    if not settled.any() or (assessed < subject.options.min_assessed * count and not is_few):
        reasons = table["reason"][wanted & ~settled].value_counts().index.tolist()
        message = f"Only {assessed:,} of {counted(count, noun)} could be judged: "
        message += f"{listing(reasons, 2, '; ')}."
        yield Violation("too-little-assessed", message, acceptable=False)
    elif subject.opinion.weak:
        message = (
            "The result is weak: the classes can hardly be told apart, so noise may be missed."
        )
        yield Violation("too-little-assessed", message, key="weak")


def alike_classes(subject: Subject) -> Iterator[Violation]:
    """Against a baseline, a new pair means that a batch was filed under a name of its own."""
    assert subject.opinion is not None
    for names in subject.opinion.alike:
        yield Violation(
            "alike-classes",
            f"{' and '.join(map(repr, names))} cannot be told apart, so mix-ups are not found.",
            key="\n".join(names),
            doubtful=subject.changes is None or not _touches(subject, names),
        )


def _touches(subject: Subject, names: Sequence[str]) -> bool:
    return bool(subject.dataset.rows["label"][subject.touched].isin(names).any())


def _judged(subject: Subject) -> Mask:
    judged, changes = subject.having("ok", "wrong"), subject.changes
    if changes is None:
        return judged | (subject.review.decided & subject.present)
    return judged & (changes.added | changes.edited)


def _clean_rate(subject: Subject) -> float:
    """Estimate how often a right label is flagged, from the unsure flags on untouched samples."""
    assert subject.opinion is not None
    before = subject.having("ok", "wrong") & ~subject.touched
    sureness = subject.opinion.assessment["suggestion_score"][before & subject.having("wrong")]
    return _LEAST_CLEAN_RATE + float((1 - sureness).sum()) / max(1, int(before.sum()))


def _most(count: int, rate: float) -> int:
    """Return the number of flags that only one batch in a hundred exceeds."""
    return int(np.argmax(bdtrc(np.arange(count + 1), count, rate) < _FALSE_ALARMS))
