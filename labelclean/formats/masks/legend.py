"""Naming the values of a dataset's masks, by its list of classes or without one."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from labelclean.dataset.shapes import Code
from labelclean.formats.masks.class_lists import ClassList

VOID = ""  # the name of what is not judged

_VOID_NAME = re.compile(r"_*(?:void|ignored?|unlabell?ed|unannotated|no[-_ ]?data)_*", re.I)
_VOID_NUMBERS = (255, 65535, -1)
_WHITE = 0xFFFFFF


def _voc_colour(number: int) -> int:
    """Pascal VOC deals a number's bits out to red, green and blue, from their highest down."""
    return sum((number >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


_VOC_NUMBERS = {_voc_colour(number): number for number in range(256)}


@dataclass(frozen=True)
class Legend:
    """The class of each number or, `by_colour`, of each colour."""

    names: Mapping[int, str]
    by_colour: bool
    codes: Mapping[str, Code]  # what to paint each class with, and VOID if anything means that

    def name_of(self, code: Code) -> str | None:
        """Return None for a value that stands for nothing."""
        key = code.colour if self.by_colour else code.number
        return None if key is None else self.names.get(key)

    def shown(self, code: Code) -> str:
        is_colour = code.number is None or (self.by_colour and code.colour is not None)
        return f"#{code.colour:06x}" if is_colour else str(code.number)


def legend_for(listed: ClassList, uses: Counter[Code]) -> Legend:
    """Choose the reading under which the list explains most of the pixels, which `uses` counts."""
    listed = [(VOID if _VOID_NAME.fullmatch(name) else name, code) for name, code in listed]
    numbers = {code.number: name for name, code in listed if code.number is not None}
    colours = {code.colour: name for name, code in listed if code.colour is not None}
    used = {code.number for code in uses}
    if not listed:
        numbers = {n: str(n) for n in sorted(n for n in used if n is not None)}
    if _is_black_and_white(uses) and len(numbers) <= 2:  # then white is a class, and not void
        numbers = {0: numbers.get(0, "0"), 255: numbers.get(255, numbers.get(1, "255"))} | (
            {1: numbers.get(255, numbers[1])} if 1 in numbers else {}
        )
    elif listed:
        numbers |= {n: VOID for n in _VOID_NUMBERS if n not in numbers}
    else:
        numbers |= dict.fromkeys(_VOID_NUMBERS, VOID)
    as_voc = {colour: numbers[n] for colour, n in _VOC_NUMBERS.items() if n in numbers}
    # An optimiser gives each file its own palette, and then only the colours mean anything.
    numbered = [code for code in uses if code.number is not None]
    is_shuffled = len({code.colour for code in numbered}) > 1 and any(
        len({other.colour for other in numbered if other.number == number}) > 1
        and len({other.number for other in numbered if other.colour == colour}) > 1
        for number, colour in numbered
    )
    readings = [(({_voc_colour(255): VOID} | colours), True)] * bool(colours)
    readings += [(numbers, False)] * (not is_shuffled) + [(as_voc, True)] * bool(listed)
    if not listed:
        plain = {code.colour: f"#{code.colour:06x}" for code in uses if code.colour is not None}
        readings.append((plain | {_voc_colour(255): VOID}, True))
    legends = [_legend(names, by_colour, uses) for names, by_colour in readings]
    return max(
        legends, key=lambda own: sum(n for c, n in uses.items() if own.name_of(c) is not None)
    )


def _is_black_and_white(uses: Counter[Code]) -> bool:
    """Allow for a few pixels of grey, and for masks of one bit among the others."""
    white = sum(count for code, count in uses.items() if code.colour == _WHITE)
    others = sum(count for code, count in uses.items() if code.colour not in (0, _WHITE))
    return any(code == Code(255, _WHITE) for code in uses) and others < white / 4


def _legend(names: Mapping[int, str], by_colour: bool, uses: Counter[Code]) -> Legend:
    codes: dict[str, Code] = {}
    legend = Legend(names, by_colour, codes)
    for code, _ in uses.most_common():
        if (name := legend.name_of(code)) is not None:
            codes.setdefault(name, code)
    for key, name in names.items():
        if not (by_colour and name == VOID and key == _voc_colour(255) and key not in _used(uses)):
            codes.setdefault(name, Code(None, key) if by_colour else Code(key, _voc_colour(key)))
    return legend


def _used(uses: Counter[Code]) -> set[int | None]:
    return {code.colour for code in uses}
