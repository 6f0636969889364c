"""The study's `report.html`, and its plots."""

from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.report import plots
from labelclean.report.page import data_url, render_page
from labelclean.study.projection import describe_clusters
from labelclean.study.tables import METRICS


def write_study_report(
    folder: Path,
    results: pd.DataFrame,
    means: pd.DataFrame,
    projection: pd.DataFrame | None,
    summary: dict[str, Any],
) -> None:
    """Write the page, and each of its plots as a file too."""

    def keep(name: str, picture: bytes) -> str:
        (folder / name).write_bytes(picture)
        return data_url(picture, "png")

    curves = {}
    for number, (_, rows) in enumerate(results.groupby(["dataset", "imbalance"], sort=False), 1):
        dataset, imbalance = rows.iloc[0][["dataset", "imbalance"]]
        title = f"{dataset}, imbalance {imbalance:g}" if imbalance > 1 else dataset
        curves[title] = keep(f"curves-{number}.png", plots.curves(rows))
    render_page(
        folder / "report.html",
        "study.html",
        summary=summary,
        wins={
            metric: [f"{cell['wins']} / {cell['losses']}" for cell in row.values()]
            for metric, row in summary["wins"].items()
        },
        curves=curves,
        map="" if projection is None else keep("map.png", plots.result_map(projection)),
        clusters=[] if projection is None else describe_clusters(projection).to_dict("records"),
        means=means.to_dict("records"),
        metrics=METRICS,
    )
