"""Detections, and heat maps, drawn on their scene."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from labelclean.arrays import Floats, Ints, Pixels

_SHORTEST_SIDE, _LONGEST_SIDE = 1024, 4096  # of the longer side
_MOST_CAPTIONS = 40  # more would hide the objects, and the key names their colours anyway
_FONT_PX = 14
_HEAT_OPACITY = 0.6
_PANELS_IN_A_ROW, _TITLE_PX, _GAP_PX = 3, 36, 8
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


def with_heat_map(pixels: Pixels, heat: Floats) -> Pixels:
    """Lay a heat map from 0 to 1, of any resolution, over a grey copy of the scene."""
    from matplotlib import colormaps

    scene = Image.fromarray(pixels).convert("L").convert("RGB")
    colours = Image.fromarray(colormaps["inferno"](heat, bytes=True)[..., :3])
    laid = Image.blend(scene, colours.resize(scene.size, Image.Resampling.BILINEAR), _HEAT_OPACITY)
    return np.asarray(laid)


def side_by_side(panels: Sequence[tuple[str, Image.Image]]) -> Image.Image:
    """Put pictures of one scene in rows of up to three, each under its title."""
    width, height = panels[0][1].size
    columns, cell = min(len(panels), _PANELS_IN_A_ROW), (width + _GAP_PX, height + _TITLE_PX)
    sheet = Image.new("RGB", (columns * cell[0] - _GAP_PX, -(-len(panels) // columns) * cell[1]))
    font = ImageFont.load_default(_TITLE_PX * 0.6)
    for number, (title, picture) in enumerate(panels):
        left, top = number % columns * cell[0], number // columns * cell[1]
        # Keep the end of a long path, which tells it from the others.
        while title and font.getlength(title) > width - _GAP_PX:
            title = title[1:]
        ImageDraw.Draw(sheet).text((left + 4, top + 4), " ".join(title.split()), "white", font)
        sheet.paste(picture.resize((width, height)), (left, top + _TITLE_PX))
    return sheet


def _colour(label: int) -> str:
    red, green, blue = colorsys.hsv_to_rgb((0.15 + label * _GOLDEN) % 1, 0.65, 1)
    return f"rgb({int(255 * red)},{int(255 * green)},{int(255 * blue)})"
