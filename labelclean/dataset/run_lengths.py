"""COCO's run lengths: pixels counted down each column, as numbers or packed into text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labelclean.arrays import Ints, Mask

_FIRST_CHARACTER, _GOES_ON, _NEGATIVE, _BITS = 48, 0x20, 0x10, 5


def counts_of(segmentation: Mapping[str, Any]) -> Ints:
    """Return the lengths of the runs, which start with one outside the shape. Raises ValueError."""
    counts, size = segmentation.get("counts"), segmentation.get("size")
    try:
        runs = _unpacked(counts) if isinstance(counts, str) else np.array(counts, dtype=np.int64)
        height, width = map(int, size or ())
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError("its run lengths cannot be read") from error
    if runs.ndim != 1 or (runs < 0).any() or runs.sum() != height * width:
        raise ValueError(f"its run lengths do not add up to {width} x {height} pixels")
    return runs


def decode(segmentation: Mapping[str, Any]) -> Mask:
    runs, (height, width) = counts_of(segmentation), map(int, segmentation["size"])
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def encode(pixels: Mask) -> dict[str, Any]:
    flat = np.r_[False, pixels.T.ravel()]
    runs = np.diff(np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]), pixels.size])
    return {"size": list(pixels.shape), "counts": _packed(runs.tolist())}


def _packed(runs: list[int]) -> str:
    """From the fourth on, a run is told by its difference from the last one of its kind."""
    characters = bytearray()
    for place, run in enumerate(runs):
        rest, goes_on = run - runs[place - 2] if place > 2 else run, True
        while goes_on:
            rest, bits = divmod(rest, 1 << _BITS)
            goes_on = rest != (-1 if bits & _NEGATIVE else 0)
            characters.append(_FIRST_CHARACTER + bits + _GOES_ON * goes_on)
    return characters.decode()


def _unpacked(text: str) -> Ints:
    codes = np.frombuffer(text.encode("ascii"), dtype=np.uint8).astype(np.int64) - _FIRST_CHARACTER
    ends = np.flatnonzero(codes & _GOES_ON == 0)
    if not len(ends) or ends[-1] != len(codes) - 1:
        raise ValueError
    starts = np.r_[0, ends[:-1] + 1]
    shifts = _BITS * (np.arange(len(codes)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((codes % (1 << _BITS)) << shifts, starts)
    runs -= (codes[ends] & _NEGATIVE != 0) * (1 << (shifts[ends] + _BITS))
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
