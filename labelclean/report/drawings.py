"""Detections drawn on their scene."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from labelclean.arrays import Floats, Ints, Pixels

_SHORTEST_SIDE, _LONGEST_SIDE = 1024, 4096  # of the longer side
_MOST_CAPTIONS = 40  # more would hide the objects, and the key names their colours anyway
_FONT_PX = 14
_GOLDEN = 0.618034


def draw_detections(
    pixels: Pixels, corners: Floats, scores: Floats, labels: Ints, classes: Sequence[str]
) -> Image.Image:
    """Outline boxes in their classes' colours, with a key that counts them."""
    image = Image.fromarray(pixels)
    zoom = float(np.clip(max(image.size), _SHORTEST_SIDE, _LONGEST_SIDE)) / max(image.size)
    size = (max(1, round(image.width * zoom)), max(1, round(image.height * zoom)))
    image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(_FONT_PX)

    def write(place: tuple[float, float], text: str, label: int, anchor: str) -> None:
        text = " ".join(text.split())
        left, top, right, bottom = canvas.textbbox(place, text, font, anchor)
        canvas.rectangle((left - 2, top - 2, right + 2, bottom + 2), _colour(label))
        canvas.text(place, text, "black", font, anchor)

    outlines = [[(x, y) for x, y in box] for box in (corners * zoom).tolist()]
    for points, label in zip(outlines, labels, strict=True):
        for colour, width in (("black", 4), (_colour(label), 2)):
            canvas.line([*points, *points[:2]], colour, width, "curve")
    if len(outlines) <= _MOST_CAPTIONS:
        for points, score, label in zip(outlines, scores, labels, strict=True):
            x, y = min(points, key=lambda point: point[1])
            write((x, max(y - 4, _FONT_PX)), f"{score:.2f}", label, "mb")
    for line, (label, count) in enumerate(zip(*np.unique(labels, return_counts=True), strict=True)):
        write((6, 6 + line * (_FONT_PX + 6)), f"{classes[label]}: {count}", label, "lt")
    return image


def _colour(label: int) -> str:
    red, green, blue = colorsys.hsv_to_rgb((0.15 + label * _GOLDEN) % 1, 0.65, 1)
    return f"rgb({int(255 * red)},{int(255 * green)},{int(255 * blue)})"
