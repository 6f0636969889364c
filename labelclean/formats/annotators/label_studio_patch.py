"""Correcting a Label Studio file, and leaving every other character as it was."""

import hashlib
from typing import Any

from labelclean.dataset.table import Dataset
from labelclean.formats import json_pointers
from labelclean.formats.annotators import label_studio, outlines
from labelclean.formats.annotators.label_studio import Result, Task, geometry_of
from labelclean.formats.annotators.outlines import Rectangle
from labelclean.formats.json_pointers import JsonPatch, step
from labelclean.formats.objects import Edit, NewBox, Patch

_COPIED_KEYS = ("from_name", "to_name", "type")


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    document, result = json_pointers.load(content, changes.file), JsonPatch(content)
    tasks = {task.ref: task for task in label_studio.tasks_in(document, changes.file)}
    dropped = set(changes.dropped_images)
    dropped |= {ref for ref, edit in changes.edits.items() if edit.remove and ref in tasks}
    for ref in dropped:
        for pointer in filter(None, tasks[ref].pointers):
            result.remove(pointer)
    kept = [task for ref, task in tasks.items() if ref not in dropped]
    if original.has_objects:
        regions = _Regions(list(tasks.values()), result)
        for task in kept:
            regions.edit(task, changes.edits)
        for new in changes.added:
            regions.add(tasks[new.image_ref or label_studio.ONLY_TASK], new)
        regions.finish(document)
        return result.result()
    (question,) = original.role_columns
    answers = (each for task in tasks.values() for each in task.results if each.control == question)
    usual = next(answers, None)
    for task in kept:
        if (edit := changes.edits.get(task.ref)) and edit.label is not None:
            _choose(task, edit.label, usual, document, result)
    return result.result()


def _choose(task: Task, label: str, usual: Result | None, document: Any, result: JsonPatch) -> None:
    """Set a task's class. `usual` is another task's answer to the same question."""
    question, pointer = usual.control if usual else "choice", task.pointers[-1]
    answers = [each for each in task.results if each.control == question and not each.kind]
    for answer in answers:
        if answer.value_pointer:
            _set_name(answer, "choices", label, result)
        else:
            result.set(pointer, question, label)
    if answers:
        return
    new = label_studio.result_of("choices", {"choices": [label]}) | _wiring(usual)
    if not task.is_full:
        result.set(pointer, question, label)
    elif task.annotation is not None:
        result.append(task.results_pointer, new)
    else:
        _annotate(pointer, [new], document, result)


def _annotate(task: str, results: list[Any], document: Any, result: JsonPatch) -> None:
    """Give a task its first annotation that counts."""
    record = json_pointers.value_at(document, task)
    key = label_studio.annotations_key(record)
    if isinstance(record.get(key), list):
        result.append(task + step(key), {"result": results})
    else:
        result.set(task, key, [{"result": results}])


def _set_name(answer: Result, key: str, name: str, result: JsonPatch) -> None:
    """Make a list hold this one name. One that has a name already keeps its layout."""
    if isinstance(names := answer.value.get(key), list) and len(names) == 1:
        result.set(answer.value_pointer + step(key), "0", name)
    else:
        result.set(answer.value_pointer, key, [name])


def _wiring(result: Result | None) -> dict[str, Any]:
    """Return the keys that tie a result to the project's label config."""
    return {key: result.whole[key] for key in _COPIED_KEYS if result and key in result.whole}


class _Regions:
    """Edits shapes. New ones follow those that the file has, as its label config is unknown."""

    def __init__(self, tasks: list[Task], result: JsonPatch) -> None:
        self._result = result
        self._regions = {task.ref: task.regions() for task in tasks}
        self._new_lists: dict[tuple[str, str], list[object]] = {}  # for JSON-MIN
        self._new_annotations: dict[str, list[object]] = {}  # by task
        self._examples: dict[tuple[str, str | None], list[Result]] = {}  # by kind and label
        for regions in self._regions.values():
            for region in regions:
                for label in region[0].value.get(region[0].labels_key) or ():
                    self._examples.setdefault((region[0].kind, str(label)), region)
                    self._examples.setdefault((region[0].kind, None), region)

    def edit(self, task: Task, edits: dict[str, Edit]) -> None:
        removed = set()
        for region in self._regions[task.ref]:
            edit = edits.get(region[0].pointer, Edit())
            if edit.remove:
                removed.add(str(region[0].whole.get("id", region[0].pointer)))
                for each in region:
                    self._result.remove(each.pointer)
                continue
            if edit.label is not None:
                self._relabel(region[0], edit.label, task.is_full)
            if edit.moved:
                size = task.size_for(edit.moved.image)
                place = geometry_of(edit.moved.as_declared(size), region[0].kind, size)
                for each in region:
                    for key, value in place.items():
                        self._result.set(each.value_pointer, key, value)
        if removed and task.is_full and task.annotation:  # Label Studio fails on a loose end
            for position, whole in enumerate(task.annotation["result"]):
                ends = (whole.get(end) for end in ("from_id", "to_id") if isinstance(whole, dict))
                if any(end is not None and str(end) in removed for end in ends):
                    self._result.remove(f"{task.results_pointer}/{position}")

    def _relabel(self, first: Result, label: str, is_full: bool) -> None:
        _set_name(first, first.labels_key or f"{first.kind}labels", label, self._result)
        example = self._examples.get((first.kind, label), [first])[0]
        if is_full and first.labels_key and example.control != first.control:
            self._result.set(first.pointer, "from_name", example.control)  # which has that class

    def add(self, task: Task, new: NewBox) -> None:
        size = task.size_for(new.image)
        box = new.as_declared(size)
        is_rectangle = isinstance(outlines.drawing_of(box), Rectangle)
        kinds = ("rectangle", "polygon") if is_rectangle else ("polygon", "rectangle")
        names = [(kind, label) for kind in (*kinds, "ellipse") for label in (box.label, None)]
        example = next((self._examples[name] for name in names if name in self._examples), None)
        own = label_studio.region_of(box, size, hashlib.sha256(repr(box).encode()).hexdigest()[:10])
        if example is None:
            self._append(task, own)
        for each in example or ():
            if each.labels_key or each.whole.get("type", each.kind) == each.kind:
                labels = {each.labels_key: [box.label]} if each.labels_key else {}
                value = geometry_of(box, each.kind, size) | labels
                self._append(
                    task, own | _wiring(each) | {"from_name": each.control, "value": value}
                )

    def _append(self, task: Task, whole: dict[str, Any]) -> None:
        if task.is_full and task.annotation is None:
            self._new_annotations.setdefault(task.pointers[-1], []).append(whole)
            return
        if task.is_full:
            self._result.append(task.results_pointer, whole)
            return
        control = whole["from_name"]
        value = whole["value"] | {key: whole[key] for key in ("original_width", "original_height")}
        if isinstance(task.data.get(control), list):
            self._result.append(task.results_pointer + step(control), value)
        else:
            self._new_lists.setdefault((task.results_pointer, control), []).append(value)

    def finish(self, document: Any) -> None:
        for task, results in self._new_annotations.items():
            _annotate(task, results, document, self._result)
        for (pointer, control), values in self._new_lists.items():
            self._result.set(pointer, control, values)
