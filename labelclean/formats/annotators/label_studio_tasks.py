"""Problems as Label Studio's tasks.

The sure fixes are sent already made, as predictions. Those become an annotation only when a
person submits the task, which vouches for the image as it then is.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from labelclean.errors import refuse_faults
from labelclean.formats import json_pointers
from labelclean.formats.annotators import label_studio, outlines, tasks
from labelclean.formats.annotators.entries import RECORD
from labelclean.formats.annotators.label_studio import CONFIG_NAME, CONTROLS, FILE_NAME, Task
from labelclean.formats.annotators.tasks import NO_CLASS, REMOVE, Answer, Mark, Returned, Sent, Tool
from labelclean.formats.tables.finding import local_name
from labelclean.formats.xml_tree import legal

_BOX_ID = "box"


def _shown(mark: Mark) -> str:
    if mark.is_missing and not mark.is_sure:
        return REMOVE
    return mark.proposal if mark.is_sure and mark.proposal else mark.label


def _write(images: Sequence[tuple[str, Sent]], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    results = [_results(sent) for _, sent in images]
    written = (
        {
            "data": label_studio.data_of(sent.placed(image))
            | {"problems": _notes(sent), RECORD: tasks.encoded(sent)},
            "predictions": [{"model_version": RECORD, "result": own}],
        }
        for (image, sent), own in zip(images, results, strict=True)
    )
    controls = '  <Text name="problems" value="$problems"/>\n'
    if images[0][1].boxes is None:
        controls += label_studio.control_text("choices", [*classes, REMOVE])
    else:
        has_blank = any(not mark.label for _, sent in images for mark in sent.boxes or ())
        controls += label_studio.shape_controls(
            [*classes, *[NO_CLASS] * has_blank, REMOVE], results
        )
        controls += '  <Header value="The whole image"/>\n'
        controls += label_studio.control_text("choices", [REMOVE])
    return label_studio.files_of(written, controls)


def _results(sent: Sent) -> list[dict[str, Any]]:
    results = [
        label_studio.region_of(
            mark.box(_shown(mark), is_fixed=True), sent.size, f"{_BOX_ID}{number}"
        )
        | ({"meta": {"text": [mark.note]}} if mark.findings else {})
        for number, mark in enumerate(sent.boxes or (), 1)
    ]
    if label := _shown(sent.whole):
        results.append(label_studio.result_of("choices", {"choices": [legal(label)]}))
    return results


def _notes(sent: Sent) -> str:
    named = [(f"Box {number}", mark) for number, mark in enumerate(sent.boxes or (), 1)]
    return "\n".join(
        f"{name}{f', labelled {mark.label}' * bool(mark.label)}. {mark.note}"
        for name, mark in (("The image", sent.whole), *named)
        if mark.findings
    )


def read(content: bytes, file: str) -> tuple[list[Returned], list[str]]:
    """Return the images, and the names of those that cannot be used, each with the reason."""
    returned, unusable = [], []
    for task in label_studio.tasks_in(json_pointers.load(content, file), file):
        name = local_name(task.image)
        if not isinstance(record := task.data.get(RECORD), str):
            unusable.append(f"{name} (its data has no record `{RECORD}`)")
            continue
        sent = tasks.decoded(record, f"{file}:{task.ref}")
        entry = label_studio.entry_of(task, sent.size)
        refuse_faults([f"{file}:{at}: {fault}." for at, fault in entry.faults], "Export it again.")
        outlines.enclose([entry.objects])
        chosen = entry.tags.get(CONTROLS["choices"], [])
        ids = {result.pointer: str(result.whole.get("id", "")) for result in task.results}
        boxes = [
            Answer(label, "", corners, ids[ref].removeprefix(_BOX_ID))
            for ref, label, corners, *_ in entry.objects
        ]
        shapes = [kind for kind in entry.passed_over if kind.startswith(("rectangle", "polygon"))]
        if task.annotation is None or not (chosen or boxes or _is_submitted(task)):
            returned.append(_untouched(sent))
        elif len(chosen) > 1 or shapes:
            unusable.append(f"{name} (it has several labels where one is needed)")
        elif sent.boxes and not (boxes or chosen or task.annotation.get("parent_prediction")):
            # So it is when the annotator was never shown the prediction.
            unusable.append(f"{name} (it is empty; to remove every box, label each {REMOVE})")
        else:
            whole = Answer("".join(chosen))
            returned.append(Returned(sent, whole, boxes, _shown, _is_submitted(task), True))
    return returned, unusable


def _is_submitted(task: Task) -> bool:
    """The action "Create annotations from predictions" makes ones that nobody spent time on."""
    annotation = task.annotation or {}
    is_copy = bool(annotation.get("parent_prediction")) or not task.is_full
    return not is_copy or annotation.get("lead_time", 0) not in (None, "")


def _untouched(sent: Sent) -> Returned:
    boxes = [Answer(_shown(m), "", m.corners, str(n)) for n, m in enumerate(sent.boxes or (), 1)]
    return Returned(sent, Answer(_shown(sent.whole)), boxes, _shown, False)


TOOL = Tool(
    _write,
    (
        "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        "LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={out}",
        f"Create a project, with {{out}}/{CONFIG_NAME} as the code of its labeling interface.",
        "Under Settings, Cloud Storage, add {out}/images as local files, and do not sync it. Then "
        f"import {{out}}/{FILE_NAME}.",
        f"In each task, correct the prediction and submit it. The label {REMOVE} removes a box or "
        "an image.",
        "Export the project as JSON, and pass that file as --decisions.",
    ),
)
