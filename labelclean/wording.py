"""Putting values into words, the same way in messages, the terminal and pages."""

import math
from collections.abc import Sequence


def listing(items: Sequence[object], limit: int = 8, separator: str = ", ") -> str:
    """Join the first few items, and count the rest."""
    shown = separator.join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown}{separator}and {len(items) - limit} more"


def counted(count: int, noun: str) -> str:
    """Write a number with its noun: 1 file, 2,000 files."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None, decimals: int = 1) -> str:
    """Show a fraction as a percentage, or a dash where there is none."""
    return "-" if share is None or math.isnan(share) else f"{share:.{decimals}%}"
