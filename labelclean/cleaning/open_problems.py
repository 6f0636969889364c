"""The images that a finished run found problems in, with all that annotators need to see."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Floats
from labelclean.dataset import geometry
from labelclean.dataset.box_cells import as_array, box_in
from labelclean.dataset.contents import Content, identify
from labelclean.dataset.images import Rendering, is_image_file, shape_of
from labelclean.dataset.paths import locate, paths_from
from labelclean.dataset.table import CORNER_COLUMNS, Dataset, Item
from labelclean.dataset.tabular import read_table, unescaped
from labelclean.errors import InputError
from labelclean.formats.annotators.tasks import REMOVE, Finding, Mark, Sent
from labelclean.rules.decisions import Decision, blank_decisions
from labelclean.rules.identity import sample_keys
from labelclean.rules.problem import Add, Reshape
from labelclean.rules.registry import LABEL_RULES
from labelclean.runtime.observer import Observer
from labelclean.settings import OUTPUT_ROOT
from labelclean.wording import counted, listing

_TABLES = ("problems.csv", "findings.csv", "cleaned.csv", "changes.csv")
_IDENTITY = ("file", "label", *CORNER_COLUMNS, "source_ref")
_LEAST_SIDE_PX = 4  # tools discard a box without area, which would look like a decision


class FinishedRun(NamedTuple):
    """The output folder of `detect` or `check`, and what its summary says."""

    folder: Path
    source: Path
    source_format: str
    rendering: Rendering


def find_run(data: Path) -> FinishedRun:
    """Return the run whose output is named, or else the latest usual one on `data`."""
    named = data.parent if data.name in _TABLES else data
    if _is_run(named):
        return _read_run(named)
    usual = filter(_is_run, (Path(OUTPUT_ROOT, command) for command in ("detect", "check")))
    for folder in sorted(usual, key=lambda folder: -(folder / "summary.json").stat().st_mtime):
        run = _read_run(folder)
        if data.resolve() in (
            Path.cwd().resolve(),
            run.source.resolve(),
            run.source.resolve().parent,
        ):
            return run
    raise InputError(
        f"--only-problems needs the results of detect or check, and there are none for {data}. "
        "Run `labelclean detect` on it, and name that run's output folder."
    )


def _is_run(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (*_TABLES, "summary.json"))


def _read_run(folder: Path) -> FinishedRun:
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        for kind in {"tags", "masks"} & set(summary):
            raise InputError(
                f"--only-problems cannot send {kind}. Review them in {folder / 'report.html'}"
            )
        rendering = Rendering.of(summary["settings"])
        return FinishedRun(folder, Path(summary["source"]), summary["input_format"], rendering)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{folder / 'summary.json'} cannot be read. Run detect again.") from error


def open_problems(
    run: FinishedRun, observer: Observer
) -> tuple[list[tuple[Content, Sent]], list[str]]:
    """Return the images and the classes. Warnings name the problems that nobody can be shown."""
    problems = _table(run.folder / "problems.csv", ("rule", "fix"))
    problems = problems.reindex(columns=list(dict.fromkeys([*problems, "sample"])), fill_value="")
    changes = _table(run.folder / "changes.csv", ("action", "new_label", "reason"))
    changes = changes[changes["reason"].str.startswith("decided")]
    is_of_image = [
        bool(path) and is_image_file(file) for path, file in problems[["path", "file"]].values
    ]
    shown = problems[np.array(is_of_image, dtype=bool) | (problems["label"] != "")]
    _warn_of(problems.drop(shown.index), "of no one image", observer)
    dataset = _dataset(run.folder, shown, run.source)
    labels, moves = _as_decided(dataset, changes)
    added = _by_item(changes[changes["action"] == Add.action].assign(rule=""), dataset)
    contents = identify(dataset.image_files, observer)
    found = _by_item(shown, dataset)
    sizes = {
        image: shape.upright
        for image in sorted({item.image for item in found})
        if not contents[image].fault and (shape := shape_of(dataset.image_files[image]))
    }
    unreadable = [
        row.Index for item, rows in found.items() if item.image not in sizes for row in rows
    ]
    _warn_of(problems.loc[unreadable], "of images that cannot be read", observer)

    wholes = [dataset.image_item(image) for image in sizes]
    boxes = {
        whole: [
            dataset.annotation_item(n)
            for n in dataset.annotations_of(whole)
            if labels[n] is not None
        ]
        for whole in wholes
    }
    items = [*wholes, *(item for own in boxes.values() for item in own)]
    blanks = blank_decisions(items, dataset, sample_keys(dataset, contents))

    def mark(item: Item) -> Mark:
        label = "" if item.annotation is None else labels[item.annotation] or ""
        own = [problem for problem in found.get(item, []) if problem.fix != Add.action]
        made = _mark(blanks[item], label, own)
        if item.annotation is None or not dataset.has_objects:
            return made
        moved, size = moves.get(item.annotation), sizes[item.image]
        corners = _drawn(_corners(moved) if moved else dataset.corners[item.annotation], size)
        proposed = _drawn(_corners(made.new_box), size) if made.new_box else ()
        return made._replace(corners=corners, new_corners=proposed)

    def marks_in(scene: Item) -> list[Mark]:
        """The boxes that are proposed, or that decisions add, follow the scene's own."""
        proposals = [problem for problem in found.get(scene, []) if problem.fix == Add.action]
        return [
            *map(mark, boxes[scene]),
            *(_missing(blanks[scene], row, sizes[scene.image]) for row in added.get(scene, [])),
            *(_missing(blanks[scene], row, sizes[scene.image]) for row in proposals),
        ]

    images = [
        (
            contents[whole.image],
            Sent(
                blanks[whole].path,
                blanks[whole].split,
                sizes[whole.image],
                mark(whole),
                marks_in(whole) if dataset.has_objects else None,
            ),
        )
        for whole in wholes
    ]
    classes = sorted({label for label in labels if label and label.strip()})
    return images, classes


def _warn_of(problems: pd.DataFrame, kind: str, observer: Observer) -> None:
    if len(problems):
        rules = [f"{count:,} {rule}" for rule, count in problems["rule"].value_counts().items()]
        observer.warn(
            f"Left out {counted(len(problems), 'problem')} {kind} ({listing(rules)}). "
            "See report.html for those."
        )


def _table(file: Path, needed: tuple[str, ...] = ()) -> pd.DataFrame:
    """Read one of a run's tables, with each row's absolute `file`."""
    table = unescaped(
        read_table(file, lambda names: "path" in names, may_be_empty=True).astype(str)
    )
    if absent := [name for name in ("path", "label", *needed) if name not in table]:
        raise InputError(f"{file} has no column {listing(absent)}. Run detect again.")
    cells = table.reindex(columns=[f"new_{name}" for name in CORNER_COLUMNS], fill_value="")
    new_boxes = [" ".join(row).strip() for row in cells.to_numpy()] if "new_x1" in table else ""
    files = pd.array(locate(table["path"].tolist(), file.parent), dtype=str)
    return table.assign(file=files, new_box=new_boxes)


def _identities(table: pd.DataFrame) -> list[tuple[str, ...]]:
    """A run's tables write an annotation in the same way, so its text identifies it."""
    names = _IDENTITY if "x1" in table and (table["x1"] != "").any() else _IDENTITY[:2]
    columns = table.reindex(columns=names, fill_value="").reindex(columns=_IDENTITY, fill_value="")
    return list(columns.itertuples(index=False, name=None))


def _dataset(folder: Path, problems: pd.DataFrame, source: Path) -> Dataset:
    rows = _table(folder / "findings.csv")
    rows = rows[[name for name in ("path", "id", "split", *_IDENTITY) if name in rows]]
    rows = rows.sort_values("file", kind="stable")
    if "x1" in rows:  # findings.csv has no row for an image without objects
        empty = sorted(set(problems["file"]) - set(rows["file"]))
        blank = pd.DataFrame({"file": empty}, dtype=str).reindex(
            columns=rows.columns, fill_value=""
        )
        rows = pd.concat([rows, blank], ignore_index=True)
    from_root = paths_from(source if source.is_dir() else source.parent)
    rows = rows.assign(path=pd.array(list(map(from_root, rows["file"])), dtype=str))
    return Dataset.from_rows(rows, rows["file"].tolist(), source, "manifest")


def _as_decided(dataset: Dataset, changes: pd.DataFrame) -> tuple[list[str | None], dict[int, str]]:
    """Return the labels as the decisions leave them, where None is dropped, and the moved boxes."""
    decided: dict[tuple[str, ...], list[str | None]] = {}
    boxes, rows = {}, changes[["action", "new_label", "new_box"]].to_numpy()
    for name, (action, label, box) in zip(_identities(changes), rows, strict=True):
        if action == Reshape.action:
            boxes[name] = box
        else:
            decided.setdefault(name, []).append(None if action == "drop" else label)
    names = _identities(dataset.annotations)
    own = zip(names, dataset.annotations["label"], strict=True)
    labels = [decided[name].pop() if decided.get(name) else label for name, label in own]
    return labels, {row: boxes[name] for row, name in enumerate(names) if name in boxes}


def _by_item(problems: pd.DataFrame, dataset: Dataset) -> dict[Item, list[Any]]:
    """Find each problem's annotation, or else its image. Of equal rows, training's come first."""
    rows = defaultdict(list)
    identities = _identities(dataset.annotations)
    for row in np.argsort(dataset.splits, kind="stable").tolist():
        rows[identities[row]].append(row)
    images, found, seen = dataset.images_by_file(), defaultdict(list), Counter[object]()
    records: list[Any] = list(problems.itertuples())
    for name, problem in zip(_identities(problems), records, strict=True):
        if equal := rows.get(name):
            item = dataset.annotation_item(equal[seen[name, problem.rule] % len(equal)])
            seen[name, problem.rule] += 1
            found[item].append(problem)
        elif name[0] in images:
            found[dataset.image_item(images[name[0]])].append(problem)
    return found


def _mark(blank: Decision, label: str, problems: list[Any]) -> Mark:
    """As in the report, a class that the sample looks like is proposed instead of dropping it."""
    findings, proposals = [], [(False, False, "", "")]
    for problem in problems:
        twin = f" The other is {problem.other_path}." * (
            problem.other_path not in ("", problem.path)
        )
        is_of_label = problem.rule in LABEL_RULES
        findings.append(Finding(problem.rule, problem.message + twin, is_of_label, problem.sample))
        proposal = problem.new_label or REMOVE * (problem.fix in ("drop", "ignore"))
        if proposal or problem.new_box:
            is_sure = problem.status == "wrong" and bool(problem.fix)
            proposals.append((is_sure, proposal == REMOVE, proposal, problem.new_box))
    is_sure, _, proposal, box = max(proposals)
    return Mark(blank.sample, blank.copy, blank.copies, label, (), findings, proposal, is_sure, box)


def _missing(scene: Decision, row: Any, size: tuple[int, int]) -> Mark:
    """Return a box that the dataset lacks, from a row of the problems or of the changes."""
    findings = [Finding(row.rule, row.message, False)] if row.rule else []
    mark = Mark(scene.sample, scene.copy, scene.copies, row.new_label, findings=findings)
    return mark._replace(
        corners=_drawn(_corners(row.new_box), size),
        is_sure=not findings or row.status == "wrong",
        new_box=row.new_box,
        is_missing=True,
    )


def _corners(text: str) -> Floats:
    return as_array([box_in(text)]).reshape(4, 2)


def _drawn(corners: Floats, size: tuple[int, int]) -> list[float]:
    """Tools cut shapes at the image's edge, so they are sent as they will come back."""
    corners = corners.clip(0, size)
    low, high = corners.min(axis=0), corners.max(axis=0)
    is_valid = not geometry.faults(corners[None], np.array([size], dtype=float))[0]
    if is_valid and geometry.areas(corners[None])[0] >= _LEAST_SIDE_PX:
        return list(corners.ravel().tolist())
    low = np.minimum(low, np.subtract(size, _LEAST_SIDE_PX)).clip(0)
    high = np.maximum(high, low + _LEAST_SIDE_PX).clip(0, size)
    return geometry.box_corners(*low.tolist(), *high.tolist())
