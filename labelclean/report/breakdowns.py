"""The tables of `--by`, as the terminal, the report and Markdown show them."""

import heapq
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from labelclean.wording import counted, percent, printable

VALUES_SHOWN = 10
HEADER = ("Samples", "Judged", "Flagged", "Doubtful", "Noise", "Interval")

_LONGEST_VALUE = 60


class Breakdown(NamedTuple):
    """One column's table. Each row has a value, and then the cells that `HEADER` names."""

    column: str
    rows: list[tuple[str, ...]]
    note: str  # on the values that are left out


def breakdowns(summary: Mapping[str, Any], limit: int = VALUES_SHOWN) -> Iterator[Breakdown]:
    """Yield the values of each column that are most surely noisy, noisiest first."""
    overall = summary.get("estimated_noise") or 0
    for column, tallies in summary.get("by", {}).items():
        shown = heapq.nlargest(limit, tallies.items(), key=lambda item: _evidence(item[1], overall))
        shown.sort(key=lambda item: -(item[1]["estimated_noise"] or 0))
        rows = [
            (
                short(value) or "(blank)",
                *(f"{tally[name]:,}" for name in ("samples", "assessed")),
                *(f"{count:,}" for count in findings_in(tally)),
                percent(tally["estimated_noise"]),
                " to ".join(map(percent, tally["noise_interval"] or [None])),
            )
            for value, tally in shown
        ]
        rest = len(tallies) - len(shown)
        note = f"summary.json has {counted(rest, 'more value')}." * bool(rest)
        yield Breakdown(short(column), rows, note)


def findings_in(tally: Mapping[str, Any]) -> tuple[int, int]:
    """Return the sure findings and the doubtful ones, missing tags included."""
    return (
        tally["flagged"] + tally.get("missing", 0),
        tally["doubtful"] + tally.get("doubtful_missing", 0),
    )


def markdown_tables(summary: Mapping[str, Any]) -> Iterator[str]:
    for column, rows, note in breakdowns(summary):
        yield markdown_table((f"By {as_code(column)}", *HEADER), rows)
        if note:
            yield note


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Only the first cell of each row may be a user's text."""
    lines = [
        header,
        ("---", *["--:"] * (len(header) - 1)),
        *((as_code(value), *cells) for value, *cells in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _evidence(tally: Mapping[str, Any], overall: float) -> float:
    """Weigh how surely a value is noisier than the rest, so that 1 of 1 does not hide 30 of 100."""
    share = tally["estimated_noise"]
    if share is None:
        return -math.inf
    sides = ((share, overall), (1 - share, 1 - overall))
    divergence = sum(p * math.log(p / max(q, 1e-9)) for p, q in sides if p > 0)
    return math.copysign(tally["assessed"] * divergence, share - overall)


def short(text: str) -> str:
    """Keep both ends of a long value, since paths and addresses differ at either."""
    text, half = printable(text, in_line=True), _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]}…{text[1 - half :]}"


def as_code(text: str) -> str:
    """In a code span, no text becomes a link, a mention or markup. A bar would end the cell."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text.replace('|', '¦')} {fence}"
