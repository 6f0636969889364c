"""The figures on masks, as the terminal, the report and Markdown say them."""

from collections.abc import Mapping
from typing import Any

from labelclean.wording import counted, estimate


def mask_headline(summary: Mapping[str, Any]) -> str:
    """Say in a line what was found, or nothing if no masks were judged."""
    masks = summary.get("masks")
    if not masks or not masks["judged"]:
        return ""
    wrong, parts = summary["flagged"], masks["left_out"]
    doubtful = summary["doubtful"] + masks["doubtful_left_out"]
    more = (
        f"{doubtful:,} {'more ' * bool(wrong + parts)}{'is' if doubtful == 1 else 'are'} doubtful"
    )
    if not wrong + parts:
        return f"No region in {counted(masks['judged'], 'mask')} looks wrong" + f". {more}" * bool(
            doubtful
        )
    return (
        f"In {masks['flagged']:,} of {counted(masks['judged'], 'mask')}, "
        f"{counted(wrong, 'region')} "
        f"{'looks' if wrong == 1 else 'look'} wrong and {counted(parts, 'object')} "
        f"{'seems' if parts == 1 else 'seem'} to be left out" + f". {more}" * bool(doubtful)
    )


def mask_rate(summary: Mapping[str, Any]) -> str:
    """Give the estimate that `check` holds to its limit, or nothing."""
    if not mask_headline(summary):
        return ""
    return f"Estimated share of masks with a wrong region: {estimate(summary['masks'])}"
