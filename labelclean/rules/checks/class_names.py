"""Classes that may be one: by their names, or by their looks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, takewhile

import pandas as pd

from labelclean.formats import spelling_of
from labelclean.rules.problem import Problem
from labelclean.rules.rule import Context, Rule

_SHORTEST_TYPO = 4
# A name this much rarer than a similar one is a typo, unless its samples look different.
_RARE_SHARE = 0.2


def alike_classes(context: Context) -> Iterator[Problem]:
    """Against a baseline, a new pair means that a batch was filed under a name of its own."""
    changed = set(context.dataset.annotations["label"][context.touched] if context.changes else ())
    sizes = Counter(context.review.labels if context.assessment.alike else ())
    for names in context.assessment.alike:
        yield Problem(
            "alike-classes",
            f"{' and '.join(map(repr, names))} cannot be told apart, so mix-ups are not found.",
            sure=not changed.isdisjoint(names),
            classes=tuple(sorted(names, key=sizes.__getitem__)),
            key="\n".join(names),
        )


def similar_names(context: Context) -> Iterator[Problem]:
    """Yield the names that differ by case, by spacing, or by one typo."""
    sizes = pd.Series(context.review.labels, dtype=str).value_counts()
    spellings = {name: spelling_of(name) for name in sorted(sizes.index) if name.strip()}
    # Two names are one typo apart only if losing a letter from each can make them equal.
    buckets = defaultdict(list)
    for name, spelt in spellings.items():
        for form in {spelt, *(spelt[:n] + spelt[n + 1 :] for n in range(len(spelt)))}:
            buckets[form, *re.findall(r"\d+", spelt)].append(name)
    for first, second in sorted(
        {pair for names in buckets.values() for pair in combinations(names, 2)}
    ):
        rare, common = sorted((first, second), key=lambda name: sizes[name])
        is_respelt = spellings[first] == spellings[second]
        if is_respelt or _is_typo(spellings[first], spellings[second]):
            how = "differ only by case or spacing" if is_respelt else "differ by one letter"
            yield Problem(
                "similar-class-names",
                f"{rare!r} ({sizes[rare]:,}) and {common!r} ({sizes[common]:,}) {how}.",
                classes=(rare, common),
                key=f"{first}\n{second}",
                sure=is_respelt
                or not _may_differ(context, rare, common, sizes[rare] / sizes[common]),
            )


def _is_typo(first: str, second: str) -> bool:
    """One letter is added, changed, or swapped with the next. `type a` and `type b` are series."""
    start = sum(1 for _ in takewhile(bool, map(str.__eq__, first, second, strict=False)))
    a, b = first[start:], second[start:]
    is_series = len(a) == len(b) == 1
    is_swap = a[:2] == b[1::-1] and a[2:] == b[2:]
    is_near = is_swap or a[1:] in (b, b[1:]) or b[1:] == a
    return is_near and not is_series and max(len(first), len(second)) >= _SHORTEST_TYPO


def _may_differ(context: Context, rare: str, common: str, ratio: float) -> bool:
    """`horse` and `house` are one letter apart too, but their pictures are not alike."""
    if any({rare, common} <= set(names) for names in context.assessment.alike):
        return False
    judged = context.judged & (context.review.labels == rare)
    if judged.any():
        return bool((context.assessment.table["suggested_label"][judged] == rare).mean() > 0.5)
    return ratio > _RARE_SHARE


RULES = (
    Rule(
        name="alike-classes",
        severity="error",
        description="Classes cannot be told apart.",
        advice="If these classes are one, merge them in the report.",
        find=alike_classes,
        needs=("judgement",),
    ),
    Rule(
        name="similar-class-names",
        severity="error",
        description="Class names look like typos of each other.",
        advice="Merge these classes in the report, or give them one name in the dataset.",
        find=similar_names,
    ),
)
