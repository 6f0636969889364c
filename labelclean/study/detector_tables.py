"""A detector study's results, laid out as the DLD paper's tables are."""

from typing import NamedTuple

import pandas as pd

_LOSS_TITLES = {
    "plain": "Plain",
    "smoothing": "Label smoothing",
    "dld": "DLD",
    "cleaned": "Cleaned first",
}


class ResultsTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [self.header, ["---:"] * len(self.header), *self.rows]
        return "\n".join([f"## {self.title}", "", *(f"| {' | '.join(c)} |" for c in lines), ""])


def tables(results: pd.DataFrame) -> list[ResultsTable]:
    """Each table varies one thing, and leaves the others at their usual values."""
    decayed = results[results["loss"] == "dld"]
    by_loss = results[results["usual_topk"] & (results["offset"] == 0)]
    by_topk = decayed[decayed["offset"] == 0].sort_values("topk")
    by_offset = decayed[decayed["usual_topk"]].sort_values("offset")
    found = [_table("By loss", by_loss, by_loss["loss"].map(_LOSS_TITLES))]
    if not by_topk["usual_topk"].all():
        names = by_topk["topk"].map(lambda share: f"K = {100 * share:g}%")
        found.append(_table("DLD by top-K", by_topk, names))
    if by_offset["offset"].any():
        names = by_offset["offset"].map(lambda offset: f"EL{offset:+g}" if offset else "EL")
        found.append(_table("DLD by the start of decay", by_offset, names))
    return found


def _table(title: str, runs: pd.DataFrame, columns: pd.Series) -> ResultsTable:
    header = list(dict.fromkeys(columns))
    rows = [
        [
            f"{100 * rate:g}%" if rate else "Clean",
            *(_cell(runs["map50"][(runs["rate"] == rate) & (columns == name)]) for name in header),
        ]
        for rate in sorted(set(runs["rate"]))
    ]
    return ResultsTable(title, ["Noise", *header], rows)


def _cell(scores: pd.Series) -> str:
    points = 100 * scores.dropna()
    if not len(points):
        return "-"
    return f"{points.mean():.1f}" + (f" ± {points.std():.1f}" if len(points) > 1 else "")
