"""One table of a file, with what is needed to find its cells there again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

HeaderTest = Callable[[Sequence[str]], bool]

HEADER_SEARCH_LINES = 30


@dataclass(frozen=True)
class Sheet:
    """Only a workbook holds more than one."""

    cells: pd.DataFrame  # indexed by line, or by row from 1
    name: str = ""  # in a workbook
    places: Mapping[str, int] = field(default_factory=dict)  # of each column in a line, from 0
    delimiter: str = ""
    is_spaced: bool = False  # a space after a delimiter is not part of the value
    embedded: tuple[str, ...] = ()  # the columns that hold images, which `cells` has paths to
    left_out: tuple[str, ...] = ()  # the columns of other bytes
    class_names: Mapping[str, list[str]] = field(default_factory=dict)  # for columns of numbers
    outer: Sheet | None = None  # the table as stored, where a line holds several of these rows


def named_columns(line: Sequence[str]) -> int:
    """Count the columns that a line would name as the header. pandas gives its index no name."""
    return len(line) if all(line[1:]) and line[1:] else sum(map(bool, line))


def under_header(header: Sequence[str], cells: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, int]]:
    """Name numbered columns of text, and leave out those with neither a name nor a value."""
    wanted = [n for n, name in enumerate(header) if name.strip() or cells[n].str.strip().any()]
    names = [header[n].strip() or f"unnamed_{n + 1}" for n in wanted]
    return cells[wanted].set_axis(names, axis=1), dict(zip(names, wanted, strict=True))
