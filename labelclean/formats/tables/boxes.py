"""Upright boxes in a table: which columns hold them, and by which convention."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from labelclean.arrays import Floats
from labelclean.dataset.table import NUMBER, numbers_in
from labelclean.dataset.tabular import column_key
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.objects import number
from labelclean.settings import BoxFormat

CONVENTIONS: dict[BoxFormat, str] = {
    "xyxy": "two corners",
    "xywh": "the top left corner and the size",
    "cxcywh": "the centre and the size",
}

_CORNERS = (
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "left top right bottom",
    "x0 y0 x1 y1",
    "x1 y1 x2 y2",
    "xtl ytl xbr ybr",
)
_TOP_LEFT = ("xmin ymin", "left top", "x0 y0", "x1 y1")
_CENTRE = ("cx cy", "xc yc", "xcenter ycenter", "xcentre ycentre", "centerx centery")
_SIZE = ("w h", "width height")
# The columns' names, and the conventions that they leave open.
_LAYOUTS: tuple[tuple[str, tuple[BoxFormat, ...]], ...] = (
    *((names, ("xyxy",)) for names in _CORNERS),
    *((f"{place} {size}", ("xywh",)) for place, size in product(_TOP_LEFT, _SIZE)),
    *((f"{place} {size}", ("cxcywh",)) for place, size in product(_CENTRE, _SIZE)),
    *((f"x y {size}", ("xywh", "cxcywh")) for size in _SIZE),
    *((f"{cell}{each}", (each,)) for cell, each in product(("bbox", "box"), CONVENTIONS)),
    *((cell, tuple(CONVENTIONS)) for cell in ("bbox", "box", "boundingbox")),
)
_IMAGE_SIZES = ("imagewidth imageheight", "imgwidth imgheight", "imgw imgh", "width height")
_FOUR_NUMBERS = r"^[\s\[(]*" + r"[\s,;]+".join([f"({NUMBER})"] * 4) + r"[\s\])]*$"
_SLACK_PX = 2
# A convention is ruled out if this many more boxes, and this share, fail under it than the best.
_MORE_MISFITS, _MORE_MISFIT_SHARE = 3, 0.02
_MOST_MISFIT_SHARE = 0.2


@dataclass(frozen=True)
class BoxColumns:
    """Where a table keeps its boxes."""

    names: tuple[str, ...]  # four columns, or one whose cells hold four numbers
    conventions: tuple[BoxFormat, ...]  # those that the names allow
    image_size: tuple[str, ...]  # the columns of the image's width and height, if any

    def values(self, rows: pd.DataFrame, file: Path) -> Floats:
        """Return (n, 4) numbers as written. A row of NaN names an image without objects."""
        cells = rows[list(self.names)]
        parts = cells if len(self.names) == 4 else cells.iloc[:, 0].str.extract(_FOUR_NUMBERS)
        values = np.column_stack([numbers_in(parts[name].fillna("")) for name in parts.columns])
        texts = rows[["label", *self.names]]
        is_object = texts.apply(lambda column: column.str.strip(" []") != "").any(axis=1)
        faulty = cells[is_object.to_numpy() & ~(np.abs(values) < 1e9).all(axis=1)]
        refuse_faults(
            [
                f"{file}:{line}: the box is {', '.join(box)[:80]!r}."
                for line, *box in faulty.itertuples()
            ],
            f"Give each object a row with four numbers in {', '.join(self.names)}, and an empty "
            "image none and no label.",
        )
        return values

    def cells(self, values: Sequence[float]) -> dict[str, str]:
        """Return the cells that hold four numbers."""
        texts = [f"{value:.6g}" if abs(value) <= 1 else number(value) for value in values]
        if len(self.names) == 1:
            return {self.names[0]: f"[{', '.join(texts)}]"}
        return dict(zip(self.names, texts, strict=True))


def box_columns(names: Sequence[str]) -> BoxColumns | None:
    """Find the columns of a box. `bbox_width` is the box's where `width` is the image's."""
    keys = {column_key(name).replace(".", ""): name for name in names}
    for prefix, (layout, conventions) in product(("bbox", "box", ""), _LAYOUTS):
        if all(prefix + key in keys for key in layout.split()):
            own = tuple(keys[prefix + key] for key in layout.split())
            sizes = (tuple(keys.get(key, "") for key in pair.split()) for pair in _IMAGE_SIZES)
            size = next((pair for pair in sizes if all(pair) and pair[0] not in own), ())
            return BoxColumns(own, conventions, size)
    return None


def require_upright(rows: pd.DataFrame, file: Path) -> None:
    for name in rows.columns:
        is_angle = re.fullmatch("(?:b?box)?(?:angle|theta|rotation)", column_key(name))
        if is_angle and np.nan_to_num(numbers_in(rows[name])).any():
            raise InputError(
                f"{file}: the column {name} turns the boxes, by a convention that cannot be seen. "
                "Give each box's corners as x1,y1,x2,y2,x3,y3,x4,y4, or rename the column."
            )


def are_shares(values: Floats) -> bool:
    """Say whether boxes are given as shares of the image's size. A few may overhang."""
    given = values[~np.isnan(values[:, 0])]
    return len(given) > 0 and bool(np.mean(given.max(axis=1) <= 1.001) > 0.8)


def to_bounds(values: Floats, convention: str) -> Floats:
    """Return left, top, right and bottom."""
    place, rest = values[:, :2], values[:, 2:]
    if convention == "xyxy":
        return values
    start = place - rest / 2 if convention == "cxcywh" else place
    return np.hstack([start, start + rest])


def from_bounds(bounds: Floats, convention: str) -> Floats:
    start, size = bounds[:, :2], bounds[:, 2:] - bounds[:, :2]
    if convention == "xyxy":
        return bounds
    return np.hstack([start + size / 2 if convention == "cxcywh" else start, size])


def settle_convention(columns: BoxColumns, pixels: Floats, sizes: Floats, file: Path) -> BoxFormat:
    """Choose the one convention under which the boxes lie inside their images."""
    if len(columns.conventions) == 1:
        return columns.conventions[0]
    misfits = {}
    for convention in columns.conventions:
        start, end = np.hsplit(to_bounds(pixels, convention), 2)
        fails = (start < -_SLACK_PX) | (end < start) | (end > sizes + _SLACK_PX)
        misfits[convention] = int(fails.any(axis=1).sum())
    fewest, margin = min(misfits.values()), max(_MORE_MISFITS, _MORE_MISFIT_SHARE * len(pixels))
    fitting = [each for each, count in misfits.items() if count < fewest + margin]
    any_fits = fewest <= _MOST_MISFIT_SHARE * len(pixels)
    if len(fitting) == 1 and any_fits:
        return fitting[0]
    open_ones = fitting if any_fits else columns.conventions
    meanings = " or ".join(f"{CONVENTIONS[each]} ({each})" for each in open_ones)
    raise InputError(
        f"{file}: {', '.join(columns.names)} could give {meanings}, and the boxes lie inside their "
        f"images under {'each' if any_fits else 'none'} of these. Say which with --box-format."
    )
