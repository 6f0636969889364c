"""From the evidence to findings, or to the reasons that there can be none."""

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes.evidence import Evidence
from labelclean.boxes.examples import Origin
from labelclean.boxes.findings import KINDS, BoxFindings, Kind, Suspects
from labelclean.boxes.given import fault_ratios, judge_given
from labelclean.boxes.omissions import judge_places
from labelclean.boxes.sample import Sample, familiar_classes
from labelclean.boxes.scenes import Scenes

_LEAST_SEEN_SHARE, _LEAST_AUC, _FEWEST_COPIES = 0.25, 0.8, 10
_EITHER = "so either the objects are too hard for it or most boxes are wrong"


def judge(scenes: Scenes, sample: Sample, evidence: Evidence) -> BoxFindings:
    boxes, familiar = evidence.boxes, familiar_classes(scenes, sample)
    is_known = familiar[sample.folds[boxes.placed.scenes], scenes.labels[boxes.rows]]
    fitted = is_known & np.isin(boxes.rows, sample.boxes)
    rare = tuple(np.unique(scenes.labels[boxes.rows[~is_known]]).tolist())
    if fitted.sum() < _FEWEST_COPIES:
        reason = "no class is shown in enough unrelated images"
        return BoxFindings(not_checked=dict.fromkeys(KINDS, reason), rare_classes=rare)
    ratios = fault_ratios(evidence, fitted)
    judged = np.flatnonzero(is_known & (boxes.origins == Origin.GIVEN))
    loose, spurious, better = judge_given(scenes, evidence, judged, ratios[judged])
    reasons = _weaknesses(ratios[fitted], boxes.origins[fitted], evidence.is_seen[sample.boxes])
    missing = None if "missing" in reasons else judge_places(scenes, sample, evidence, better)
    if missing is None:
        reasons.setdefault("missing", f"the model recognises none of the objects, {_EITHER}")
    return BoxFindings(
        missing or Suspects.none(),
        Suspects.none() if "loose" in reasons else loose,
        Suspects.none() if "spurious" in reasons else spurious,
        not_checked=reasons,
        rare_classes=rare,
    )


def _weaknesses(ratios: Floats, origins: Ints, is_seen: Mask) -> dict[Kind, str]:
    """Name the checks that the models cannot make, since they fail on held-out scenes."""
    reasons: dict[Kind, str] = {}
    if is_seen.mean() < _LEAST_SEEN_SHARE:
        reasons["missing"] = (
            f"the model finds only {is_seen.mean():.0%} of the given boxes again, {_EITHER}"
        )
    kinds: tuple[tuple[Kind, Origin], ...] = (("loose", Origin.LOOSE), ("spurious", Origin.EMPTY))
    for column, (kind, origin) in enumerate(kinds):
        made, given = (ratios[origins == each, column] for each in (origin, Origin.GIVEN))
        if len(made) < _FEWEST_COPIES:
            reasons[kind] = "the boxes leave too little background to learn from"
        elif np.searchsorted(np.sort(given), made).mean() < _LEAST_AUC * len(given):
            reasons[kind] = f"the model cannot tell the given boxes from {kind} ones, {_EITHER}"
            if kind == "spurious":  # it does not know an object when it sees one
                return dict.fromkeys(KINDS, reasons[kind])
    return reasons
