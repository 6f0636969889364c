"""Putting values into words, the same way in messages, the terminal and pages."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

_CONTROL_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")

# The usual reasons why a problem stays in cleaned.csv.
DOUBTFUL, HELD_OUT, NOT_NAMED = "doubtful", "not in the training split", "not named in --fix"


def printable(text: str, in_line: bool = False) -> str:
    """Spell out control codes, which a terminal would obey and XML cannot hold."""
    return _CONTROL_CODES.sub(
        lambda code: "\n" if code[0] == "\n" and not in_line else repr(code[0])[1:-1], text
    )


def listing(items: Sequence[object], limit: int = 8, separator: str = ", ") -> str:
    """Join the first few items, and count the rest."""
    shown = separator.join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown}{separator}and {len(items) - limit} more"


def counted(count: int, noun: str) -> str:
    """Write a number with its noun: 1 file, 2,000 files."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(reason: str) -> str:
    """Give a phrase a capital and a full stop."""
    return f"{reason[0].upper()}{reason[1:]}."


def percent(share: float | None, decimals: int = 1) -> str:
    """Show a fraction as a percentage, or a dash where there is none."""
    return "-" if share is None or math.isnan(share) else f"{share:.{decimals}%}"


def estimate(summary: Mapping[str, Any]) -> str:
    """Show a summary's estimated noise, with any interval and what decisions would make of it."""
    ends = list(map(percent, summary["noise_interval"] or ()))
    text = percent(summary["estimated_noise"]) + f" ({' to '.join(ends)})" * (len(set(ends)) > 1)
    if summary.get("unapplied"):
        text += f", and {percent(summary['noise_after_decisions'])} once the decisions are applied"
    return text
