"""Problems as a CVAT task.

CVAT's export does not say which images were opened. So labels are sent as they are, and only
an edit or the attribute `decision` settles anything.
"""

import json
from collections.abc import Iterator, Sequence
from textwrap import wrap

from labelclean.errors import refuse_faults
from labelclean.formats.annotators import cvat, outlines, tasks
from labelclean.formats.annotators.entries import RECORD
from labelclean.formats.annotators.tasks import NO_CLASS, Answer, Mark, Returned, Sent, Tool
from labelclean.formats.xml_tree import Element

LABELS_NAME = "labels.json"

_UNDECIDED, _CHOICES = "undecided", ("accept", "keep", "drop")
_LONGEST_VALUE = 4000  # CVAT cuts an attribute at 4,096 characters
_QUESTIONS = [
    cvat.attribute_spec("problem", "text", ""),
    cvat.attribute_spec("decision", "select", _UNDECIDED, *_CHOICES),
]


def _write(images: Sequence[tuple[str, Sent]], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    written, most_parts, has_blank = [], 1, False
    for image, sent in images:
        parts = wrap(tasks.encoded(sent), _LONGEST_VALUE, break_on_hyphens=False)
        record = {f"record{n}": part for n, part in enumerate(parts, 1)}
        if sent.boxes is None:
            shapes = [cvat.tag_text(sent.whole.label or NO_CLASS, _asking(sent.whole))]
        else:
            record = _asking(sent.whole) | record
            shapes = [
                cvat.box_text(mark.box(mark.label), _asking(mark) | {"box": str(number)})
                for number, mark in enumerate(sent.boxes, 1)
            ]
        written.append((sent.placed(image), [*shapes, cvat.tag_text(RECORD, record)]))
        most_parts = max(most_parts, len(parts))
        has_blank |= not all(m.label for m in ([sent.whole] if sent.boxes is None else sent.boxes))
    has_boxes = images[0][1].boxes is not None
    own = [*_QUESTIONS, *[cvat.attribute_spec("box", "text", "")] * has_boxes]
    labels = [
        {"name": name, "type": "any" if has_boxes else "tag", "attributes": own}
        for name in (*classes, *[NO_CLASS] * has_blank)
    ]
    records = [cvat.attribute_spec(f"record{n + 1}", "text", "") for n in range(most_parts)]
    labels.append({"name": RECORD, "type": "tag", "attributes": _QUESTIONS * has_boxes + records})
    yield cvat.FILE_NAME, cvat.document(written, labels)
    yield LABELS_NAME, json.dumps(labels, indent=2, ensure_ascii=False) + "\n"


def _asking(mark: Mark) -> dict[str, str]:
    return {"problem": mark.note[:_LONGEST_VALUE], "decision": _UNDECIDED}


def read(content: bytes, file: str) -> tuple[list[Returned], list[str]]:
    """Return the images, and the names of those that cannot be used, each with the reason."""
    root = cvat.load(content, file)
    described, shapes = cvat.entries_in(root), cvat.shapes_in(root)
    faults = (fault for entry, _ in described for fault in entry.faults)
    refuse_faults([f"{file}:{line}: {fault}." for line, fault in faults], "Export it again.")
    outlines.enclose([entry.objects for entry, _ in described])
    returned, unusable = [], []
    for entry, image in described:
        name, tags = image.attributes["name"], list(image.named("tag"))
        record = next((tag for tag in tags if tag.attributes["label"] == RECORD), None)
        values = cvat.values_in(record) if record else {}
        text = "".join(values.get(f"record{n + 1}", "").strip() for n in range(len(values)))
        if record is None or not text:
            unusable.append(f"{name} (it has no tag `{RECORD}` with a record)")
            continue
        sent = tasks.decoded(text, f"{file}:{record.line}")
        classes = [tag for tag in tags if tag.attributes["label"] != RECORD]
        if sent.boxes is not None:
            whole = Answer("", _choice(record))
        elif len(classes) == 1:
            whole = Answer(classes[0].attributes["label"], _choice(classes[0]))
        else:
            unusable.append(f"{name} (it needs one class, and has {len(classes)})")
            continue
        if entry.passed_over:
            unusable.append(f"{name} (it has a {entry.passed_over[0]}, which is no box)")
            continue
        boxes = [
            Answer(label, _choice(shapes[ref]), corners, cvat.values_in(shapes[ref]).get("box", ""))
            for ref, label, corners, *_ in entry.objects
        ]
        returned.append(Returned(sent, whole, boxes, lambda mark: mark.label, False))
    return returned, unusable


def _choice(shape: Element) -> str:
    choice = cvat.values_in(shape).get("decision", "").strip().lower()
    return choice if choice in _CHOICES else ""


TOOL = Tool(
    _write,
    (
        f"In CVAT, create a task. Paste {{out}}/{LABELS_NAME} into the Raw tab of its labels, and "
        "upload the files in {out}/images.",
        f"Under Actions, upload the annotations {{out}}/{cvat.FILE_NAME} as CVAT 1.1.",
        "Read each attribute `problem`. Correct, add or delete boxes and labels, or set "
        f"`decision` to accept (the proposal), keep or drop. Leave the tag `{RECORD}` in place.",
        "Export the task as CVAT for images 1.1, and pass that file as --decisions.",
    ),
)
