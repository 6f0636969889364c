"""Boxes that are missing, loose or on nothing: one by one, as a rate, and as a shared fault."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from labelclean.arrays import Mask
from labelclean.boxes import KINDS, Suspects, SystematicFault
from labelclean.boxes.findings import estimate_rate
from labelclean.dataset.box_cells import as_corners, bounds_text
from labelclean.dataset.box_edits import rounded_like
from labelclean.dataset.table import Item
from labelclean.rules.checks.noise import LEAST_CLEAN_RATE, most_flags
from labelclean.rules.problem import Add, Fix, Problem, Remove, Reshape
from labelclean.rules.rule import NOT_APPLICABLE, Context, Rule
from labelclean.settings import BoxFault, GateOptions, RuleName
from labelclean.wording import counted, percent

_NAMES: dict[BoxFault, RuleName] = {
    "missing": "missing-box",
    "loose": "loose-box",
    "spurious": "spurious-box",
}
_MESSAGES = {
    "missing": "A box of {label!r} {seems} be missing at {at}",
    "loose": "The box of {label!r} {seems} fit badly: its object lies at {at}",
    "spurious": "The box of {label!r} {seems} hold no object",
}


def faulty_boxes(kind: BoxFault, context: Context) -> Iterator[Problem]:
    """Yield the sure problems of one kind and then the doubtful ones, each most suspect first."""
    dataset, found = context.dataset, context.boxes.findings.of(kind)
    is_sure, rows = found.sure, np.flatnonzero(found.sure | found.doubtful)
    rows = rows[np.lexsort((-found.chance[rows], ~is_sure[rows]))]
    names = [*dataset.classes, ""]
    for row, box in zip(rows, as_corners(rounded_like(dataset, found.corners[rows])), strict=True):
        sure, score, label = bool(is_sure[row]), float(found.chance[row]), names[found.labels[row]]
        item: Item = dataset.annotation_item(found.annotations[row])
        fix: Fix = Reshape(box) if kind == "loose" else Remove()
        if kind == "missing":
            item, fix = Item(int(found.images[row])), Add(label, box)
        place = bounds_text(box)
        what = _MESSAGES[kind].format(label=label, seems="seems to" if sure else "may", at=place)
        message = f"{what} (score {score:.2f})."
        yield Problem(_NAMES[kind], message, item, fix=fix, sure=sure, score=score, since=2)


def box_noise(context: Context) -> Iterator[Problem]:
    """Hold the rate of faulty boxes to the limit. Under a baseline, that of the change."""
    limit, rates = context.options.max_noise, {}
    flagged = objects = 0
    false_rate = usual_rate = LEAST_CLEAN_RATE  # of findings, among the untouched objects
    for kind in context.boxes.checked:
        found = context.boxes.findings.of(kind)
        rows, is_object = _counted(kind, found, context), (found.annotations >= 0) | found.sure
        if rows.any():
            rates[kind] = estimate_rate(found.ratios[rows]).estimate
        flagged += int(found.sure[rows].sum())
        objects = max(objects, int(is_object[rows].sum()))
        chances, others = found.chance[~rows & found.sure], max(1, int(is_object[~rows].sum()))
        false_rate += float((1 - chances).sum()) / others
        usual_rate += len(chances) / others
    rate, has_baseline = total_rate(rates), context.changes is not None
    # Two findings among twenty sound boxes are no rare thing, though they are 10%.
    if rate > limit and (not has_baseline or flagged > most_flags(objects, min(false_rate, 1))):
        parts = ", ".join(f"{percent(own)} {kind}" for kind, own in rates.items())
        message = (
            f"An estimated {percent(rate)} of the {'new or changed ' * has_baseline}objects have a "
            f"faulty box or none ({parts}), above --max-noise {limit:g}."
        )
        yield Problem("box-noise", message, acceptable=False, since=2)
    elif has_baseline:
        usual_rate = max(usual_rate, limit * (limit > GateOptions.max_noise))
        if flagged > (most := most_flags(objects, min(usual_rate, 1))):
            message = (
                f"{flagged:,} of {counted(objects, 'new or changed object')} seem to have a faulty "
                f"box or none. In a batch as good as the rest, at most {most:,} would."
            )
            yield Problem("box-noise", message, acceptable=False, since=2)


def total_rate(rates: dict[BoxFault, float]) -> float:
    """Missing boxes are a share of the objects, and the other kinds of the boxes that there are."""
    missing = rates.get("missing", 0)
    return min(1.0, missing + (1 - missing) * (sum(rates.values()) - missing))


def _counted(kind: BoxFault, found: Suspects, context: Context) -> Mask:
    """Return the rows whose rate is held to the limit."""
    changes, dataset = context.changes, context.dataset
    if changes is None:
        return ~found.excused
    if kind != "missing":
        return np.asarray(np.append(changes.added, False)[found.annotations] & ~found.excused)
    # Format 1 lists no omissions, so it cannot tell old ones from boxes that were removed.
    images = changes.new_images & ~dataset.images_with(changes.edited | changes.moved)
    rows = (images | (changes.thinned_images & (changes.version > 1)))[found.images]
    places = np.flatnonzero(rows & (found.annotations < 0))
    where = (found.images[places], found.corners[places])
    rows[places] = ~changes.knows_places(_NAMES[kind], context.keys, *where)
    return np.asarray(rows & ~found.excused)


def misplaced_boxes(context: Context) -> Iterator[Problem]:
    for fault in context.boxes.findings.faults:
        yield shared_fault(fault, any(fault is each for each in context.boxes.open_faults))


def shared_fault(fault: SystematicFault, sure: bool = True) -> Problem:
    scope = {"dataset": "dataset", "new": "new images"}.get(fault.scope, f"{fault.scope} split")
    message = (
        f"The boxes of the {scope} do not lie on their objects. The likely cause: {fault.cause}. "
        f"Undoing that makes them fit better in {percent(fault.agreement, 0)} of the images tried."
    )
    # A decision on the new images would excuse every later batch too.
    key, acceptable = f"the boxes of the {scope}", fault.scope != "new"
    return Problem("misplaced-boxes", message, sure=sure, key=key, acceptable=acceptable)


def _skip(kinds: tuple[BoxFault, ...], context: Context) -> str:
    """Give the reason, unless one of these kinds was checked."""
    boxes = context.boxes
    if not context.dataset.has_boxes:
        return NOT_APPLICABLE
    reasons = [boxes.findings.not_checked.get(kind, "") for kind in kinds if kind in boxes.kinds]
    return reasons[0] if reasons and all(reasons) else ""


_single = partial(Rule, severity="warning", needs=("boxes",))
_overall = partial(Rule, severity="error", needs=("boxes",), implied_by=tuple(_NAMES.values()))
RULES = (
    _single(
        name="missing-box",
        description="An object has no box.",
        advice="Add these boxes in the report, or with --fix missing-box.",
        find=partial(faulty_boxes, "missing"),
        skip=partial(_skip, ("missing",)),
        box_fault="missing",
    ),
    _single(
        name="loose-box",
        description="A box fits its object badly.",
        advice="Move these boxes in the report, or with --fix loose-box.",
        find=partial(faulty_boxes, "loose"),
        skip=partial(_skip, ("loose",)),
        box_fault="loose",
    ),
    _single(
        name="spurious-box",
        description="A box holds no object.",
        advice="Drop these boxes in the report, or with --fix spurious-box.",
        find=partial(faulty_boxes, "spurious"),
        skip=partial(_skip, ("spurious",)),
        box_fault="spurious",
    ),
    _overall(
        name="box-noise",
        description="Too many boxes are missing, loose or spurious.",
        advice="Mend the boxes in the report, or with --fix missing-box,loose-box,spurious-box.",
        find=box_noise,
        skip=partial(_skip, KINDS),
        is_limit=True,
    ),
    _overall(
        name="misplaced-boxes",
        description="Nearly all the boxes of the dataset, a split or a batch share one fault.",
        advice="Mend the program that wrote or converted these boxes, and write them again.",
        find=misplaced_boxes,
        skip=lambda context: "" if context.boxes.findings.faults else _skip(KINDS, context),
    ),
)
