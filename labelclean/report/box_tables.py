"""The figures on faulty boxes, as the terminal, the report and Markdown show them."""

import heapq
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from labelclean.report.breakdowns import VALUES_SHOWN, short
from labelclean.wording import counted, percent

Summary = Mapping[str, Any]


class BoxTable(NamedTuple):
    """Each row has a name, and then a cell for each further entry of the header."""

    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def box_headline(summary: Summary) -> str:
    """Say in a line what was found of the boxes, or give "" if they were not checked."""
    if "boxes" not in summary:
        return ""
    sure, doubtful = (
        sum(tally[name] for tally in summary["boxes"].values()) for name in ("flagged", "doubtful")
    )
    more = f", and {doubtful:,} more {'is' if doubtful == 1 else 'are'} doubtful" * bool(doubtful)
    rates = ", ".join(f"{r} {percent(t['estimated_rate'])}" for r, t in summary["boxes"].items())
    return (
        f"{counted(sure, 'box problem')}{more}. "
        f"Estimated box noise: {percent(summary['estimated_box_noise'])} ({rates})"
    )


def box_scores(summary: Summary) -> Iterator[str]:
    """Say how well the faults that `inject` planted were found."""
    for rule, tally in summary.get("boxes", {}).items():
        if truth := tally.get("evaluation"):
            names = {"precision": "precision", "recall": "recall", "f1": "F1"}
            figures = ", ".join(f"{title} {percent(truth[name])}" for name, title in names.items())
            tight = truth.get("tight_proposals")
            fit = f"; {percent(tight, 0)} of the proposals fit tightly" * (tight is not None)
            yield f"{rule} against {counted(truth['planted'], 'planted fault')}: {figures}{fit}"


def box_tables(summary: Summary, limit: int = VALUES_SHOWN) -> Iterator[BoxTable]:
    """Yield a table of the rules, and then of the worst splits, classes and values of --by."""
    if "boxes" not in summary:
        return
    rules = summary["boxes"]
    yield BoxTable(
        ("Boxes", "Judged", "Flagged", "Doubtful", "Rate", "Interval"),
        [
            (
                rule,
                *(f"{tally[name]:,}" for name in ("assessed", "flagged", "doubtful")),
                percent(tally["estimated_rate"]),
                " to ".join(map(percent, tally["rate_interval"] or [None])),
            )
            for rule, tally in rules.items()
        ],
    )
    parts = [("split", summary["splits"]), ("class", summary["classes"])]
    for title, tallies in (*parts, *summary.get("by", {}).items()):
        worst = heapq.nlargest(limit, tallies.items(), key=lambda item: _surely(item[1]))
        worst.sort(key=lambda item: -(item[1]["estimated_box_noise"] or 0))
        if len(worst) > 1:
            rows = [(short(name) or "(blank)", *_cells(tally)) for name, tally in worst]
            yield BoxTable((f"Boxes by {short(title)}", *rules, "Box noise"), rows)


def _surely(tally: Summary) -> float:
    """Rank by the intervals' lower ends, so that 1 of 1 does not hide 30 of 100."""
    return float(sum((own["rate_interval"] or [0])[0] for own in tally["boxes"].values()))


def _cells(tally: Summary) -> list[str]:
    each = (f"{t['flagged']:,} ({percent(t['estimated_rate'])})" for t in tally["boxes"].values())
    return [*each, percent(tally["estimated_box_noise"])]
