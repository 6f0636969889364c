"""Decisions from what annotators send back: each image is compared with what they were sent."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from labelclean.arrays import Floats
from labelclean.dataset import geometry
from labelclean.dataset.box_cells import as_array, box_text
from labelclean.errors import InputError
from labelclean.formats.annotators import cvat, cvat_tasks, label_studio, label_studio_tasks
from labelclean.formats.annotators.tasks import NO_CLASS, REMOVE, Answer, Mark, Returned, Sent
from labelclean.formats.coco import MAX_BYTES
from labelclean.formats.text_files import read_annotation_file
from labelclean.formats.xml_tree import legal
from labelclean.rules.decisions import Decision
from labelclean.settings import PLACE_RULES
from labelclean.wording import counted, listing

# Tools round coordinates, some of them to whole pixels. Nobody corrects a box by less.
_SAME_PLACE_PX = 0.75
# A box that was deleted, and drawn again with this much overlap, is the same box.
_LEAST_IOU = 0.3


@dataclass
class Comparison:
    """What the annotators made of the images in one file."""

    decisions: list[Decision] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)  # the path of each box without class or area
    undecided: list[str] = field(default_factory=list)  # the path of each problem that is left


def is_returned(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".xml", ".json", ".zip")


def read_returned(path: Path, warn: Callable[[str], None]) -> list[Decision]:
    """Read a tool's export of the tasks that `export --only-problems` wrote."""
    content, file = _content(path)
    tool = label_studio_tasks if file.lower().endswith(".json") else cvat_tasks
    images, unusable = tool.read(content, file)
    if not images:
        raise InputError(
            f"{file} holds no usable image from `export --only-problems`"
            f"{': ' * bool(unusable)}{listing(unusable, 3)}. Import the files that it wrote, "
            "and export those tasks as CVAT for images 1.1, or as Label Studio's JSON."
        )
    found = compare(images)
    notes = (
        (unusable, f"Passed over {counted(len(unusable), 'image')} of {file}"),
        (found.undecided, f"{file} leaves {counted(len(found.undecided), 'problem')} undecided"),
        (
            found.unusable,
            f"Passed over {len(found.unusable):,} of the new or moved boxes in {file}, which have "
            "no class or no area",
        ),
    )
    for names, note in notes:
        if names:
            warn(f"{note}: {listing(list(dict.fromkeys(names)), 3)}")
    return found.decisions


def _content(path: Path) -> tuple[bytes, str]:
    """CVAT's export is an archive, which may or may not have been unpacked."""
    if path.is_dir():
        files = (path / name for name in (cvat.FILE_NAME, label_studio.FILE_NAME))
        path = next(filter(Path.exists, files), path / cvat.FILE_NAME)
    if path.suffix.lower() != ".zip":
        return read_annotation_file(str(path), MAX_BYTES), str(path)
    try:
        with zipfile.ZipFile(path) as archive, archive.open(cvat.FILE_NAME) as stream:
            return stream.read(MAX_BYTES), str(path / cvat.FILE_NAME)
    except Exception as error:  # each kind of compression has its own errors
        raise InputError(
            f"{path}: cannot read {cvat.FILE_NAME} in it ({error}). Unpack it, and name the file."
        ) from error


def compare(images: Sequence[Returned]) -> Comparison:
    found = Comparison()
    for image in images:
        sent, marks = image.sent, image.sent.boxes or ()
        if _settle(image, sent.whole, image.whole, found) == REMOVE:
            continue
        drawn = [m._replace(corners=m.fixed_corners) for m in marks] if image.shows_fixes else marks
        pairs = _paired(drawn, image.boxes, image.shown)
        for number, mark in enumerate(marks):
            gone = Answer(mark.label, "drop", mark.corners)
            answer = image.boxes[pairs[number]] if number in pairs else gone
            if mark.is_missing:
                _settle_missing(image, mark, answer, found)
                continue
            box = _new_box(image, mark, answer)
            if _settle(image, mark, answer, found, bool(box)) != REMOVE and box:
                _place(_blank(sent, mark)._replace(decision="reshape", new_box=box), found)
        for number in sorted(set(range(len(image.boxes))) - set(pairs.values())):
            label, choice, corners, _ = image.boxes[number]
            if label != REMOVE and choice != "drop":
                addition = _blank(sent, sent.whole)._replace(decision="add", new_label=label)
                _place(addition._replace(new_box=_text(corners)), found)
    return found


def _blank(sent: Sent, mark: Mark) -> Decision:
    return Decision(sent.path, mark.label, "", "", sent.split, mark.sample, mark.copy, mark.copies)


def _text(corners: Sequence[float]) -> str:
    return box_text(round(value, 2) for value in corners)


def _place(decision: Decision, found: Comparison) -> None:
    """Add a decision that has a new box. A stray click makes one without any area."""
    corners = as_array([list(map(float, decision.new_box.split()))])
    if decision.new_label == NO_CLASS or geometry.faults(corners, np.full((1, 2), np.inf))[0]:
        found.unusable.append(decision.path)
    else:
        found.decisions.append(decision)


def _new_box(image: Returned, mark: Mark, answer: Answer) -> str:
    """Return where a person has put a box, or "" if it stays. A proposal is taken exactly."""
    if _is_in_place(mark.corners, answer.corners):
        return mark.new_box * (answer.choice == "accept")
    if mark.new_box and _is_in_place(mark.new_corners, answer.corners):
        return mark.new_box * (image.is_confirmed or not (image.shows_fixes and mark.is_sure))
    return _text(answer.corners)


def _settle_missing(image: Returned, mark: Mark, answer: Answer, found: Comparison) -> None:
    """Decide on a box that was proposed, or that an earlier decision adds."""
    is_moved = not _is_in_place(mark.corners, answer.corners)
    outcome = _outcome(mark, answer, image.shown(mark), image.is_confirmed or is_moved)
    blank = _blank(image.sent, mark)._replace(label="", rule=PLACE_RULES[0], box=mark.new_box)
    if outcome is None:
        found.undecided += [image.sent.path] * len(mark.findings)
    elif outcome == REMOVE:
        found.decisions.append(blank._replace(decision="keep"))
    elif mark.findings or is_moved or outcome != mark.label:
        box = _text(answer.corners) if is_moved else mark.new_box
        _place(blank._replace(decision="add", new_label=outcome, new_box=box), found)


def _outcome(mark: Mark, answer: Answer, shown: str, is_confirmed: bool) -> str | None:
    """Return the class that a person chose, or REMOVE, or None if nobody chose."""
    label = "" if answer.label == NO_CLASS else answer.label
    if answer.choice == "drop":
        return REMOVE
    if not _is_same_name(label, shown):
        is_restored = _is_same_name(label, mark.label)
        return mark.label if is_restored else label or None
    if answer.choice:
        return mark.proposal if answer.choice == "accept" and mark.proposal else mark.label
    return shown if is_confirmed else None


def _is_same_name(returned: str, sent: str) -> bool:
    """A tool may trim a name, and XML cannot hold every character."""
    return returned in (sent, sent.strip(), legal(sent))


def _settle(
    image: Returned, mark: Mark, answer: Answer, found: Comparison, is_moved: bool = False
) -> str | None:
    """Add the decisions on one mark, and return its outcome."""
    outcome = _outcome(mark, answer, image.shown(mark), image.is_confirmed)
    # A new label alone says nothing of other problems, and a moved box is not one that is kept.
    keeps_the_rest = (image.is_confirmed or bool(answer.choice)) and not is_moved
    made = [] if outcome is None else list(_decisions(image.sent, mark, outcome, keeps_the_rest))
    found.decisions += made
    if outcome != REMOVE:
        rules = {decision.rule for decision in made}
        left = (each for each in mark.findings if each.is_of_label or not is_moved)
        found.undecided += [image.sent.path for each in left if each.rule not in rules]
    return outcome


def _decisions(sent: Sent, mark: Mark, outcome: str, keeps_the_rest: bool) -> Iterator[Decision]:
    blank = _blank(sent, mark)
    of_label = [finding.rule for finding in mark.findings if finding.is_of_label]
    others = [finding for finding in mark.findings if not finding.is_of_label]
    first = next((finding.rule for finding in mark.findings if not finding.key), "")
    if outcome == REMOVE:
        yield blank._replace(decision="drop", rule=(of_label or [first])[0])
        # An image without a label file is known by its problem alone.
        strays = (finding for finding in others if finding.key)
        yield from (blank._replace(decision="drop", sample=f.key, rule=f.rule) for f in strays)
        return
    if outcome == mark.label:
        yield from (blank._replace(decision="keep", rule=rule) for rule in of_label)
    else:
        # A decision without a rule settles the other problems too.
        for rule in of_label or ["" if keeps_the_rest else first]:
            yield blank._replace(decision="relabel", new_label=outcome, rule=rule)
    for finding in others if keeps_the_rest else ():
        kept = blank._replace(decision="keep", rule=finding.rule)
        yield kept._replace(sample=finding.key, copy=1, copies=1) if finding.key else kept


def _is_in_place(first: Sequence[float], second: Sequence[float]) -> bool:
    """Neither the winding nor the first corner matters."""
    steps = np.reshape(first, (4, 1, 2)) - np.reshape(second, (1, 4, 2))
    gaps = np.abs(steps).max(axis=2)
    return bool(max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) <= _SAME_PLACE_PX)


def _paired(
    marks: Sequence[Mark], answers: Sequence[Answer], shown: Callable[[Mark], str]
) -> dict[int, int]:
    """Match the boxes by place first, since tools renumber them and copy their attributes."""
    from scipy.optimize import linear_sum_assignment

    if not marks or not answers:
        return {}
    before, after = (_bounds([each.corners for each in own]) for own in (marks, answers))
    before, after = before[:, None], after[None]
    sides = np.minimum(before[..., 2:], after[..., 2:]) - np.maximum(
        before[..., :2], after[..., :2]
    )
    shared = sides.clip(0).prod(axis=2)
    areas = [(bounds[..., 2:] - bounds[..., :2]).prod(axis=2) for bounds in (before, after)]
    iou = shared / np.maximum(areas[0] + areas[1] - shared, 1e-9)
    in_place = np.abs(before - after).max(axis=2) <= _SAME_PLACE_PX
    numbers = np.array([str(number) for number in range(1, len(marks) + 1)])
    same_number = numbers[:, None] == np.array([answer.number for answer in answers])
    same_label = np.array(list(map(shown, marks)))[:, None] == np.array([a.label for a in answers])
    allowed = in_place | same_number | (iou >= _LEAST_IOU)
    likeness = allowed * (8 * in_place + 3 * same_number + iou + 0.1 * same_label)
    rows, columns = linear_sum_assignment(likeness, maximize=True)
    return {int(r): int(c) for r, c in zip(rows, columns, strict=True) if allowed[r, c]}


def _bounds(corners: Sequence[Sequence[float]]) -> Floats:
    points = np.array(corners, dtype=float).reshape(-1, 4, 2)
    return np.concatenate([points.min(axis=1), points.max(axis=1)], axis=1)
