"""The verdict: which problems count, how much, and whether the dataset passes."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from labelclean.dataset.box_cells import as_array
from labelclean.dataset.table import Place
from labelclean.formats.positions import with_lines
from labelclean.rules.identity import place_key, problem_key, tag_key
from labelclean.rules.problem import Problem
from labelclean.rules.registry import RULES, not_checked, skipped_rules
from labelclean.rules.rule import Context
from labelclean.settings import RuleName
from labelclean.wording import counted

MOST_LISTED = 1000  # of each rule


@dataclass(frozen=True)
class Gate:
    """The problems that count, and those that a baseline excuses."""

    context: Context
    new: list[Problem]
    known: list[Problem]
    rolled_up: list[Problem]  # one of the new problems counts in their place
    skipped: dict[RuleName, str]  # with the reason

    def accepted(self) -> Gate:
        """Return the gate once the dataset, as it is, has become the baseline.

        That fails only if too few labels were judged to know what is being accepted.
        """
        blind = [
            problem
            for problem in self.new
            if RULES[problem.rule].with_judgement == "implied" and not problem.acceptable
        ]
        known = [problem for problem in (*self.known, *self.new) if problem.acceptable]
        known += [problem for problem in self.rolled_up if problem.sure]
        return replace(self, new=blind, known=known, rolled_up=[])

    def baseline_entries(self) -> Iterator[tuple[str, str, str]]:
        paths = self.context.dataset.images["path"].tolist()
        for problem in self.known:
            note = os.path.basename(problem.file) or problem.key
            if problem.item is not None:
                note = paths[problem.item.image]
            yield problem.rule, _key(problem, self.context), note

    def record(self) -> dict[str, Any]:
        """Return what `summary.json` holds under `gate`, and every other format is made from."""
        context = self.context
        counts = Counter((problem.rule, context.severity_of(problem)) for problem in self.new)
        known, listed = Counter(problem.rule for problem in self.known), Counter[str]()
        shown = []
        for problem in sorted(self.new, key=lambda each: context.severity_of(each) != "error"):
            listed[problem.rule] += 1
            if listed[problem.rule] <= MOST_LISTED:
                shown.append((problem, _places(problem, context)))
        exact = with_lines(place for _, places in shown for place in places)
        violations = [
            _described(problem, [exact.get(place, place) for place in places], context)
            for problem, places in shown
        ]
        rules: dict[str, dict[str, Any]] = {
            name: {
                "severity": context.severities[name],
                "errors": counts[name, "error"],
                "warnings": counts[name, "warning"],
                "known": known[name],
                "skipped": self.skipped.get(name),
                "default_severity": rule.severity,
                "description": rule.description,
                "advice": rule.advice,
            }
            for name, rule in RULES.items()
        }
        totals = {
            name: sum(rule[name] for rule in rules.values())
            for name in ("errors", "warnings", "known")
        }
        return {
            "passed": not totals["errors"],
            **totals,
            "changes": context.changes and context.changes.counts,
            "rules": rules,
            "not_checked": _not_checked(context, self.skipped),
            "unread": len(context.dataset.unchecked),
            "violations": violations,
        }


def apply_gate(context: Context, problems: list[Problem]) -> Gate:
    """Set aside the problems that the baseline knows."""
    gate = Gate(context, [], [], [], skipped_rules(context))
    for problem in problems:
        if problem.rule in gate.skipped:
            continue
        if problem.rolled_up:
            gate.rolled_up.append(problem)
        elif _is_known(problem, context):
            gate.known.append(problem)
        else:
            gate.new.append(replace(problem, sure=False) if _is_old(problem, context) else problem)
    return gate


def _is_known(problem: Problem, context: Context) -> bool:
    """A problem of unchanged samples counts as known, even if only a drifting score raised it."""
    changes, items = context.changes, problem.items
    if changes is None or not problem.acceptable:
        return False
    is_unchanged = items and not problem.key and not _is_touched(problem, context)
    if is_unchanged and problem.since <= changes.version:
        return True
    if problem.place:
        images, corners = np.array([items[0].image]), as_array([problem.place])
        return bool(changes.knows_places(problem.rule, context.keys, images, corners)[0])
    rows = [item.annotation for item in items if item.annotation is not None]
    is_further_copy = changes.added[rows].any()
    return (problem.rule, _key(problem, context)) in changes.known and not is_further_copy


def _is_old(problem: Problem, context: Context) -> bool:
    """On unchanged samples, a problem that the baseline's rules could not find only warns."""
    if context.changes is None or problem.since <= context.changes.version:
        return False
    return problem.acceptable and not _is_touched(problem, context)


def _is_touched(problem: Problem, context: Context) -> bool:
    """A box or a tag may be missing because it has been removed since the baseline."""
    changes, item = context.changes, problem.item
    if problem.absent_tag and changes and changes.lost(_key(problem, context)):
        return True
    is_emptier = problem.place and changes and item and changes.thinned_images[item.image]
    return bool(is_emptier) or any(map(context.is_new, problem.items))


def _key(problem: Problem, context: Context) -> str:
    if problem.key or not problem.items:
        return problem_key(problem.key).removeprefix("p")
    if problem.absent_tag:
        return tag_key(context.keys.of(problem.items[0]), problem.absent_tag)
    if problem.place:
        return place_key(context.keys.of(problem.items[0]), problem.place)
    return "+".join(sorted(map(context.keys.of, problem.items)))


def _places(problem: Problem, context: Context) -> list[Place]:
    dataset = context.dataset
    places = [Place(problem.file)] if problem.file else list(map(dataset.place_of, problem.items))
    if problem.place and dataset.has_regions and dataset.lines is None:
        places = [places[0]._replace(annotation=dataset.images["source"][problem.items[0].image])]
    return places or [Place(str(dataset.source.resolve()))]


def _described(problem: Problem, places: list[Place], context: Context) -> dict[str, Any]:
    return {
        "rule": problem.rule,
        "severity": context.severity_of(problem),
        "message": problem.message,
        "key": _key(problem, context),
        "locations": [
            {
                **place._asdict(),
                "path": _shown(place.path),
                "annotation": place.annotation and _shown(place.annotation),
            }
            for place in places
        ],
    }


def _not_checked(context: Context, skipped: dict[RuleName, str]) -> list[str]:
    notes = [*not_checked(context, skipped), *context.dataset.unchecked]
    if context.assessment.method is not None:
        reasons = context.assessment.table["reason"][context.having("unassessed") & context.touched]
        notes += [
            f"{counted(count, 'sample')} ({reason})"
            for reason, count in reasons.value_counts().items()
        ]
    return notes


def _shown(file: str) -> str:
    """CI services find files by their paths from the current folder."""
    here = Path.cwd().resolve()
    return (
        Path(file).relative_to(here) if Path(file).is_relative_to(here) else Path(file)
    ).as_posix()
