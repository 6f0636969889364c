"""The figures of `summary.json` that only masks have."""

from typing import Any

import numpy as np

from labelclean.boxes.findings import estimate_rate
from labelclean.cleaning.steps import Audit
from labelclean.dataset.table import SPLITS
from labelclean.rules.registry import LABEL_RULES


def figures_of_masks(audit: Audit) -> dict[str, Any]:
    context = audit.context
    if context.assessment.masks is None:
        return {"masks": {"images": len(context.dataset.images), "judged": 0}}
    ratios, splits = context.mask_ratios, context.dataset.image_splits
    problems = [p for p in audit.problems if p.rule in LABEL_RULES and p.score is not None]

    def figures(images: Any) -> dict[str, Any]:
        own, judged = (
            [p for p in problems if images[p.items[0].image]],
            images & np.isfinite(ratios),
        )
        rate = estimate_rate(ratios[judged]) if judged.any() else None
        return {
            "images": int(images.sum()),
            "judged": int(judged.sum()),
            "flagged": len({p.items[0].image for p in own if p.sure}),
            "left_out": sum(p.sure for p in own if p.place),
            "doubtful_left_out": sum(not p.sure for p in own if p.place),
            "estimated_noise": rate and rate.estimate,
            "noise_interval": rate and [rate.low, rate.high],
        }

    by_split = {SPLITS[number]: figures(splits == number) for number in np.unique(splits).tolist()}
    return {"masks": figures(splits >= 0) | {"splits": by_split}}
