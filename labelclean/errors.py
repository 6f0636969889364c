"""The error that users are meant to see."""

from collections.abc import Sequence

from labelclean.wording import listing


class InputError(Exception):
    """Bad input or usage. The message names the place, the fault and the fix."""


class TooLittleDataError(InputError):
    """There are too few samples to judge any label."""


class WeightsUnavailableError(InputError):
    """A network's weights are not on this machine, and cannot be downloaded."""


def refuse_faults(faults: Sequence[str], advice: str) -> None:
    """Raise one error for all the faulty lines, so that a single pass mends the file."""
    if faults:
        raise InputError(listing(faults, 1000, "\n") + f"\n{advice}")
