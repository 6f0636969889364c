"""The mistakes that a converter or a tool can make with every box, and how each is undone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats

_USUAL_SIDES = (224, 256, 300, 320, 384, 416, 448, 480, 512, 600, 608, 640, 800, 1000, 1024, 1280)
_FACTORS = 2 ** (np.arange(-96, 97) / 32)
_SHIFTS = np.indices((17, 17)).reshape(2, -1).T / 4 - 2  # in boxes' sizes


class Repair(NamedTuple):
    """The top left and bottom right corners that the boxes would have without a mistake."""

    cause: str
    low: Floats
    high: Floats
    is_named: bool = True  # and not merely the best of many numbers


def repairs_of(low: Floats, high: Floats, image: Floats) -> Iterator[Repair]:
    """Undo each mistake. All three arguments are (n, 2), and `image` is a width and a height."""
    yield from _conventions(low, high)
    yield from _axes(low, high, image)
    for cause, scale, is_named in _scales(image):
        yield Repair(cause, low * scale, high * scale, is_named)
    yield from _shifts(low, high)


def _conventions(low: Floats, high: Floats) -> Iterator[Repair]:
    sides, centre = high - low, (low + high) / 2
    yield Repair("centres were written as top left corners", low - sides / 2, centre)
    yield Repair("top left corners were written as centres", centre, high + sides / 2)
    yield Repair("bottom right corners were written as widths and heights", low, sides)
    yield Repair("corners were written as centres and sizes", centre, sides)
    for corner in (low, high):
        yield Repair("widths and heights were written as bottom right corners", corner, low + high)
    turned = sides[:, ::-1]
    for corner in (low, centre - turned / 2):
        yield Repair("widths and heights are swapped", corner, corner + turned)


def _axes(low: Floats, high: Floats, image: Floats) -> Iterator[Repair]:
    for scale in (np.ones(2), image / image[:, ::-1]):  # in pixels, or in shares of the image
        yield Repair("x and y are swapped", low[:, ::-1] * scale, high[:, ::-1] * scale)
    turned = low[:, ::-1], high[:, ::-1]
    for cause, (start, end), axes in (
        ("x is measured from the right", (low, high), (True, False)),
        ("y is measured from the bottom", (low, high), (False, True)),
        ("the images are upside down, as against their boxes", (low, high), (True, True)),
        ("the images are turned right, as against their boxes", turned, (True, False)),
        ("the images are turned left, as against their boxes", turned, (False, True)),
    ):
        yield Repair(cause, np.where(axes, image - end, start), np.where(axes, image - start, end))


def _scales(image: Floats) -> Iterator[tuple[str, Floats, bool]]:
    for scale in (image / image[:, ::-1], image[:, ::-1] / image):
        yield "the images' widths and heights were swapped", scale, True
    yield "the coordinates are shares of the image's size, not pixels", image, True
    yield "the coordinates are percentages of the image's size, not pixels", image / 100, True
    yield "pixels were read as shares of the image's size", 1 / image, True
    wrong = "the scale is wrong: the coordinates are {:.2g} times what they should be".format
    for side in _USUAL_SIDES:
        yield f"the scale is wrong: the boxes fit images of {side} x {side} px", image / side, False
        scale = image.max(axis=1, keepdims=True) / side
        yield f"{wrong(1 / np.median(scale))}, as for images {side} px long", scale, False
    for factor in _FACTORS:
        yield wrong(1 / factor), np.full(2, factor), False


def _shifts(low: Floats, high: Floats) -> Iterator[Repair]:
    usual = np.median(high - low)
    for step in _SHIFTS:
        for size, amounts, unit in (
            (high - low, -100 * step, "% of its size"),
            (usual, -usual * step, " px"),
        ):
            ways = [
                f"{abs(amount):.0f}{unit} {names[int(amount > 0)]}"
                for amount, names in zip(amounts, (("left", "right"), ("up", "down")), strict=True)
                if amount
            ]
            cause = f"every box is shifted, by about {' and '.join(ways)}"
            yield Repair(cause, low + step * size, high + step * size, False)
