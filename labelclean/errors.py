"""The error that users are meant to see."""

from collections.abc import Sequence


class InputError(Exception):
    """Bad input or usage. The message names the place, the fault and the fix."""


def listing(items: Sequence[object], limit: int = 8, separator: str = ", ") -> str:
    """Join the first few items, and count the rest."""
    shown = separator.join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown}{separator}and {len(items) - limit} more"


def refuse_faults(faults: Sequence[str], advice: str) -> None:
    """Raise one error for all the faulty lines, so that a single pass mends the file."""
    if faults:
        raise InputError(listing(faults, 50, "\n") + f"\n{advice}")
