"""`report.html`: one file that works offline."""

import base64
import io
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from labelclean.arrays import Floats
from labelclean.dataset.contents import read_bytes
from labelclean.dataset.crops import outlined
from labelclean.dataset.images import (
    Rendering,
    UnreadableImageError,
    may_be_deep,
    render,
    scene,
    value_range,
)
from labelclean.dataset.scaling import round_outwards
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.runtime.parallel import core_count, stream
from labelclean.wording import percent

_MOST_SUSPECTS = 60
_FEWEST_SUSPECTS = 12
_MOST_MATRIX_CLASSES = 30
_MOST_LISTED_FILES = 50
_PICTURE_SIDE_PX = 192


@dataclass(frozen=True)
class _Matrix:
    classes: list[str]
    shares: list[list[float]]
    counts: list[list[float]]
    left_out: int


def data_url(picture: bytes, kind: str) -> str:
    """Return a URL that holds the picture itself."""
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"


def render_page(file: Path, template: str, **context: Any) -> None:
    """Fill a template. All text is escaped."""
    pages = Environment(
        loader=PackageLoader("labelclean.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(percent=percent, thousands="{:,}".format)
    file.write_text(pages.get_template(template).render(context), encoding="utf-8")


def write_report(
    file: Path,
    dataset: Dataset,
    findings: pd.DataFrame,
    summary: dict[str, Any],
    counts: Floats,
    rendering: Rendering,
) -> None:
    """Write the report. `findings` is ranked, and indexed by the dataset's rows."""
    findings = findings.assign(path=dataset.rows["path"])
    shown = np.clip(summary["flagged"], _FEWEST_SUSPECTS, _MOST_SUSPECTS)
    suspects = findings[findings["score"].notna()].head(shown)
    rows_of: dict[str, list[int]] = {}
    for row in suspects.index:
        rows_of.setdefault(dataset.files[row], []).append(row)
    pictures: dict[int, str] = {}
    for shown_rows in stream(
        lambda rows: _pictures(dataset, rows, rendering), rows_of.values(), core_count()
    ):
        pictures |= shown_rows
    unusable = findings[findings["status"].isin(["unreadable", "invalid"])].head(_MOST_LISTED_FILES)
    by_noise = sorted(
        summary["classes"].items(), key=lambda item: -(item[1]["estimated_noise"] or 0)
    )
    render_page(
        file,
        "report.html",
        summary=summary,
        classes=by_noise,
        suspects=suspects.assign(
            picture=[pictures.get(row, "") for row in suspects.index],
            place=_place(dataset, suspects.index),
        ).to_dict("records"),
        unusable=unusable.assign(place=_place(dataset, unusable.index)).to_dict("records"),
        matrix=_matrix(dataset.classes, counts),
    )


def _place(dataset: Dataset, rows: "pd.Index[int]") -> list[str]:
    """Name samples briefly: the end of the image's path, and any annotation's file and line."""
    table = dataset.rows.loc[rows].to_dict("records")
    return [
        "/".join(row["path"].replace("\\", "/").split("/")[-2:])
        + (
            f" · {os.path.basename(row.get('source', ''))}:{row['source_ref']}"
            if row.get("source_ref")
            else ""
        )
        for row in table
    ]


def _pictures(dataset: Dataset, rows: list[int], rendering: Rendering) -> dict[int, str]:
    """Return data URLs for rows of one image, if it can be shown: with --features none need be."""
    file = dataset.files[rows[0]]
    try:
        content = read_bytes(file)
        if rendering.pixel_range is None and may_be_deep(content):
            extent = value_range(content, file, rendering.bands)
            rendering = replace(rendering, pixel_range=round_outwards(*extent) if extent else None)
        if not dataset.has_objects:
            pixels = render(content, file, _PICTURE_SIDE_PX, rendering, square=False)
            return dict.fromkeys(rows, _jpeg(Image.fromarray(pixels)))
        with scene(content, file, rendering) as image:
            return {
                row: _jpeg(outlined(image, dataset.corners[row], _PICTURE_SIDE_PX)) for row in rows
            }
    except (UnreadableImageError, InputError):
        return {}


def _jpeg(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=88, subsampling=0)
    return data_url(encoded.getvalue(), "jpeg")


def _matrix(classes: list[str], counts: Floats) -> _Matrix:
    """Keep the classes most involved in mistakes, when all would not fit on a page."""
    totals = counts.sum(axis=1)
    judged = np.flatnonzero(totals > 0)
    involvement = (totals + counts.sum(axis=0) - 2 * np.diag(counts))[judged]
    shown = np.sort(judged[np.argsort(-involvement, kind="stable")[:_MOST_MATRIX_CLASSES]])
    block = counts[np.ix_(shown, shown)]
    return _Matrix(
        classes=[classes[number] for number in shown],
        shares=(block / totals[shown, None]).tolist(),
        counts=block.tolist(),
        left_out=len(judged) - len(shown),
    )
