"""Running the rules, and settling what passes."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from labelclean.dataset.table import Place
from labelclean.errors import InputError
from labelclean.rules import file_rules, label_rules
from labelclean.rules.duplicates import duplicates, listed_twice
from labelclean.rules.identity import image_key
from labelclean.rules.strays import strays
from labelclean.rules.subject import Subject, Violation
from labelclean.settings import RULES, RuleName, Severity
from labelclean.wording import counted

MOST_LISTED = 1000  # of each rule
_NOT_APPLICABLE, _TURNED_OFF = "does not apply", "turned off"


class _Check(NamedTuple):
    rules: tuple[RuleName, ...]
    run: Callable[[Subject], Iterable[Violation]]


_CHECKS = (
    _Check(("unreadable-image", "invalid-box", "missing-label-file"), file_rules.faulty_files),
    _Check(("duplicate-box",), file_rules.duplicate_boxes),
    _Check(("similar-class-names",), file_rules.class_names),
    _Check(("stale-decision",), file_rules.stale_decisions),
    _Check(("duplicate", "duplicate-conflict", "duplicate-leak"), duplicates),
    _Check(("duplicate-leak",), listed_twice),
    _Check(("no-class",), strays),
    _Check(("wrong-label", "edited-label"), label_rules.wrong_labels),
    _Check(("noise", "class-noise"), label_rules.noise),
    _Check(("added-labels",), label_rules.added_labels),
    _Check(("alike-classes",), label_rules.alike_classes),
    _Check(("too-little-assessed",), label_rules.too_little_assessed),
)


@dataclass(frozen=True)
class Outcome:
    """The violations that count, and those that a baseline excuses."""

    subject: Subject
    new: list[Violation]
    known: list[Violation]
    skipped: dict[RuleName, str]  # with the reason

    def severity(self, violation: Violation) -> Severity:
        return "warning" if violation.doubtful else self.subject.options.severity_of(violation.rule)

    def accepted(self) -> "Outcome":
        """Return the outcome once the dataset, as it is, has become the baseline."""
        blind = [v for v in self.new if v.rule == "too-little-assessed" and not v.acceptable]
        known = [violation for violation in (*self.known, *self.new) if violation.acceptable]
        return Outcome(self.subject, blind, known, self.skipped)

    def baseline_entries(self) -> Iterator[tuple[str, str, str]]:
        paths = self.subject.dataset.rows["path"].tolist()
        for violation in self.known:
            note = (
                paths[violation.rows[0]]
                if violation.rows
                else os.path.basename(violation.file) or violation.key
            )
            yield violation.rule, _key(violation, self.subject), note

    @cached_property
    def record(self) -> dict[str, Any]:
        """What `summary.json` holds under `gate`, and every other format is made from."""
        subject, changes = self.subject, self.subject.changes
        counts = Counter((v.rule, self.severity(v)) for v in self.new)
        known, listed = Counter(v.rule for v in self.known), Counter[str]()
        order = {rule: place for place, rule in enumerate(RULES)}
        violations = []
        for violation in sorted(
            self.new, key=lambda v: (self.severity(v) != "error", order[v.rule])
        ):
            listed[violation.rule] += 1
            if listed[violation.rule] <= MOST_LISTED:
                violations.append(self._described(violation))
        rules: dict[str, dict[str, Any]] = {
            rule: {
                "severity": subject.options.severity_of(rule),
                "errors": counts[rule, "error"],
                "warnings": counts[rule, "warning"],
                "known": known[rule],
                "skipped": self.skipped.get(rule),
            }
            for rule in RULES
        }
        totals = {
            name: sum(rule[name] for rule in rules.values())
            for name in ("errors", "warnings", "known")
        }
        return {
            "passed": not totals["errors"],
            **totals,
            "changes": changes and _change_counts(subject),
            "rules": rules,
            "not_checked": _not_checked(subject, self.skipped),
            "violations": violations,
        }

    def _described(self, violation: Violation) -> dict[str, Any]:
        dataset = self.subject.dataset
        places = [dataset.place_of(row, of_image=violation.of_images) for row in violation.rows]
        return {
            "rule": violation.rule,
            "severity": self.severity(violation),
            "message": violation.message,
            "key": _key(violation, self.subject),
            "locations": [
                {
                    **place._asdict(),
                    "path": _shown(place.path),
                    "annotation": place.annotation and _shown(place.annotation),
                }
                for place in places or [Place(violation.file or str(dataset.source.resolve()))]
            ],
        }


def run_rules(subject: Subject) -> Outcome:
    """Apply every selected rule that can be applied."""
    skipped, found = _skipped(subject), []
    if len(skipped) == len(RULES):
        reasons = (f"{rule} ({why})" for rule, why in skipped.items() if why != _TURNED_OFF)
        raise InputError(f"No selected rule can be checked: {', '.join(reasons)}. Select others.")
    for check in _CHECKS:
        if wanted := set(check.rules) - set(skipped):
            found += [violation for violation in check.run(subject) if violation.rule in wanted]
    new: list[Violation] = []
    known: list[Violation] = []
    for violation in found:
        (known if _is_known(violation, subject) else new).append(violation)
    return Outcome(subject, new, known, skipped)


def _is_known(violation: Violation, subject: Subject) -> bool:
    """Whatever concerns only untouched samples is known, even if a drifting score made it new."""
    if subject.changes is None or not violation.acceptable:
        return False
    rows = list(violation.rows)
    if rows and not subject.touched[rows].any():
        return True
    is_another = not violation.of_images and subject.changes.added[rows].any()  # a further copy
    return (violation.rule, _key(violation, subject)) in subject.changes.known and not is_another


def _key(violation: Violation, subject: Subject) -> str:
    keys = [subject.keys[row] for row in violation.rows]
    keys = sorted(map(image_key, keys) if violation.of_images else keys)
    return "+".join(keys) or hashlib.sha256(violation.key.encode()).hexdigest()[:16]


def _skipped(subject: Subject) -> dict[RuleName, str]:
    dataset, options = subject.dataset, subject.options
    no_images = all(file.fault for file in subject.files)
    reasons: list[tuple[bool, tuple[RuleName, ...], str]] = [
        (
            not dataset.has_objects,
            ("invalid-box", "duplicate-box", "missing-label-file"),
            _NOT_APPLICABLE,
        ),
        (dataset.format in ("manifest", "coco"), ("missing-label-file",), _NOT_APPLICABLE),
        (not subject.review.decisions, ("stale-decision",), _NOT_APPLICABLE),
        (
            not dataset.splits.any() and not dataset.overlaps,
            ("duplicate-leak",),
            "there are no splits",
        ),
        (dataset.has_objects, ("no-class",), "it is for whole images"),
        (
            subject.features is None and subject.thumbnails is None,
            ("no-class",),
            "there are no features",
        ),
        (not subject.images_were_decoded, ("unreadable-image",), "the images are not used"),
        (no_images, ("duplicate", "duplicate-conflict", "duplicate-leak"), "there are no images"),
        (options.max_class_noise is None, ("class-noise",), "--max-class-noise is not set"),
        (subject.changes is None, ("added-labels",), "there is no baseline"),
        (
            subject.changes is None and not subject.review.decisions,
            ("edited-label",),
            "there is no baseline",
        ),
    ]
    skipped = {rule: _TURNED_OFF for rule in RULES if options.severity_of(rule) == "off"}
    for applies, rules, reason in reasons:
        skipped = {rule: reason for rule in rules if applies} | skipped
    return {rule: skipped[rule] for rule in RULES if rule in skipped}


def _not_checked(subject: Subject, skipped: dict[RuleName, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for rule, reason in skipped.items():
        by_reason.setdefault(reason, []).append(rule)
    by_reason.pop(_NOT_APPLICABLE, None)
    notes = [f"{', '.join(rules)}: {reason}" for reason, rules in by_reason.items()]
    if subject.opinion is not None:
        reasons = subject.opinion.assessment["reason"][
            subject.having("unassessed") & subject.touched
        ]
        notes += [
            f"{counted(count, 'sample')} ({reason})"
            for reason, count in reasons.value_counts().items()
        ]
    return notes


def _change_counts(subject: Subject) -> dict[str, int]:
    assert subject.changes is not None
    counts = {
        name: int(getattr(subject.changes, name).sum()) for name in ("added", "edited", "moved")
    }
    return counts | {"removed": subject.changes.removed}


def _shown(file: str) -> str:
    """CI services find files by their paths from the current folder."""
    here = Path.cwd().resolve()
    return (
        Path(file).relative_to(here) if Path(file).is_relative_to(here) else Path(file)
    ).as_posix()
