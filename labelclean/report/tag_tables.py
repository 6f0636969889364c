"""The figures on tags, as the terminal, the report and Markdown show them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from labelclean.wording import counted, percent

Summary = Mapping[str, Any]

_ROWS_SHOWN = 5


class TagTable(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    texts: int  # how many columns, from the left, hold text


def tag_headline(summary: Summary) -> str:
    """Say in a line what was found, or nothing if no tags were judged."""
    if "tags" not in summary or not summary["assessed"]:
        return ""
    wrong, missing = summary["flagged"], summary["missing"]
    doubtful = summary["doubtful"] + summary["doubtful_missing"]
    return (
        f"{wrong:,} of {counted(summary['assessed'], 'tag')} {'looks' if wrong == 1 else 'look'} "
        f"wrong, and {missing:,} {'seems' if missing == 1 else 'seem'} to be missing"
        + f". {doubtful:,} more {'is' if doubtful == 1 else 'are'} doubtful"
        * bool(doubtful)
    )


def tag_changes(summary: Summary) -> str:
    """Say what cleaned.csv changes, or nothing if it has no tags."""
    if "tags" not in summary:
        return ""
    return (
        f"{counted(summary['tags']['dropped_images'], 'image')} dropped, "
        f"{counted(summary['tags']['removed'], 'tag')} removed, {summary['added']:,} added"
    )


def tag_tables(
    summary: Summary, problems: Sequence[dict[Any, Any]], place: Callable[[dict[Any, Any]], str]
) -> Iterator[TagTable]:
    """Yield the noisiest tags, and the surest findings among the rows of problems.csv."""
    tags = [(name, t) for name, t in summary["classes"].items() if t["flagged"] or t["missing"]]
    if not tags:
        return
    tags.sort(key=lambda item: -item[1]["estimated_noise"])
    counts = ("samples", "flagged", "missing")
    yield TagTable(
        ("Noisiest tags", "Images", "Wrong", "Missing", "Noise"),
        [
            (name, *(f"{tally[count]:,}" for count in counts), percent(tally["estimated_noise"]))
            for name, tally in tags[:_ROWS_SHOWN]
        ],
        1,
    )
    found = [
        row
        for row in problems
        if row["status"] == "wrong" and (row["fix"] == "add" or (row["fix"] and row["label"]))
    ]
    found.sort(key=lambda row: -row["score"])
    yield TagTable(
        ("Top suspects", "Wrong", "Missing", "Score"),
        [
            (place(row), row["label"], row["new_label"], f"{row['score']:.3f}")
            for row in found[:_ROWS_SHOWN]
        ],
        3,
    )
