"""Every rule, which of them are selected, and running those."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import get_args

from labelclean.errors import InputError
from labelclean.rules import checks
from labelclean.rules.problem import Problem, Remove
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.settings import GateOptions, RuleName, Severity, require_choice
from labelclean.wording import counted, listing

_DEFINED = {
    rule.name: rule
    for module in pkgutil.iter_modules(checks.__path__, f"{checks.__name__}.")
    for rule in import_module(module.name).RULES
}
RULES: dict[RuleName, Rule] = {name: _DEFINED[name] for name in get_args(RuleName)}
LABEL_RULES = frozenset(name for name, rule in RULES.items() if rule.judges_label)
BOX_RULES = {rule.box_fault: name for name, rule in RULES.items() if rule.box_fault}

TURNED_OFF = "turned off"


def severities(options: GateOptions) -> dict[RuleName, Severity]:
    """Return the severity of every rule, which is `off` for those that are not selected."""
    selected = set(RULES if options.select is None else options.select)
    if any("judgement" in RULES[name].needs for name in selected):
        selected |= {name for name, rule in RULES.items() if rule.with_judgement == "implied"}
    levels: dict[RuleName, Severity] = {
        name: options.severity.get(name, rule.severity) if name in selected else "off"
        for name, rule in RULES.items()
    }
    for name, rule in RULES.items():
        if rule.implied_by and name not in (options.select or ()):
            is_on = any(levels[other] != "off" for other in rule.implied_by)
            levels[name] = options.severity.get(name, rule.severity) if is_on else "off"
    if set(levels.values()) == {"off"}:
        raise InputError("No rule is left to check. Name some with --select.")
    return levels


def rules_to_run(levels: dict[RuleName, Severity]) -> list[Rule]:
    on = [name for name in RULES if levels[name] != "off"]
    judges = any("judgement" in RULES[name].needs for name in on)
    return [
        rule
        for name, rule in RULES.items()
        if name in on or (judges and rule.with_judgement == "runs")
    ]


def rules_to_fix(names: Sequence[str]) -> set[str]:
    """Add the rules of `--fix` to the usual ones. `none` leaves the usual ones out."""
    for name in set(names) - {"none"}:
        require_choice("A rule in --fix", name, RuleName)
    usual = {name for name, rule in RULES.items() if rule.fixed_by_default and "none" not in names}
    return usual | set(names) - {"none"}


def _why_skipped(rule: Rule, context: Context) -> str:
    own = rule.skip(context)
    if own == NOT_APPLICABLE or "judgement" not in rule.needs:
        return own
    return context.assessment.skipped or own


def skipped_rules(context: Context) -> dict[RuleName, str]:
    """Say why each rule that does not count in this run does not."""
    reasons = {
        name: TURNED_OFF if context.severities[name] == "off" else _why_skipped(rule, context)
        for name, rule in RULES.items()
    }
    if all(reasons.values()):
        skipped = (f"{name} ({why})" for name, why in reasons.items() if why != TURNED_OFF)
        raise InputError(f"No selected rule can be checked: {', '.join(skipped)}. Select others.")
    return {name: why for name, why in reasons.items() if why}


def not_checked(context: Context, skipped: Mapping[RuleName, str]) -> list[str]:
    """Say which of these rules were skipped and why, and which boxes the others passed over."""
    by_reason: dict[str, list[str]] = {}
    for rule, reason in skipped.items():
        by_reason.setdefault(reason, []).append(rule)
    by_reason.pop(NOT_APPLICABLE, None)
    notes = [f"{', '.join(rules)}: {reason}" for reason, rules in by_reason.items()]
    found, rules = context.boxes.findings, ", ".join(BOX_RULES[k] for k in context.boxes.checked)
    for fault in found.faults if rules else ():
        images = counted(int(fault.images.sum()), "image")
        notes.append(f"{rules} in {images}: their boxes share one fault")
    if rules and (rare := [context.dataset.classes[label] for label in found.rare_classes]):
        notes.append(f"{rules} for some boxes of {listing(rare)}: too few other images show them")
    return notes


def find_problems(context: Context, rules: Sequence[Rule]) -> list[Problem]:
    """Return the problems that no decision settles, in the order of the rules."""
    rules, review = [rule for rule in rules if not _why_skipped(rule, context)], context.review
    order = {rule.name: place for place, rule in enumerate(rules)}
    problems = [
        problem
        for find in dict.fromkeys(rule.find for rule in rules)
        for problem in find(context)
        # A decided label is not judged, so whatever is still said of it must not be hidden.
        if problem.rule in order and (problem.rule in LABEL_RULES or not review.settles(problem))
    ]
    problems.sort(key=lambda problem: order[problem.rule])
    classless = {problem.item for problem in problems if RULES[problem.rule].bars_relabel}
    for place, problem in enumerate(problems):
        if problem.looks_like and problem.item in classless:
            problem = replace(problem, fix=problem.fix and Remove(), looks_like="")
        if problem.item is not None and review.keeps(problem.item) and not problem.place:
            problem = replace(problem, withheld="a decision keeps it")
        problems[place] = problem
    return problems
