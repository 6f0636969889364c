"""From the images that a tool's files describe to a dataset: of objects, or of whole images."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from labelclean.dataset.paths import locate
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import collecting
from labelclean.formats.annotators.outlines import enclose
from labelclean.formats.objects import Annotation, Parsed
from labelclean.formats.reader import Reading
from labelclean.formats.tables.finding import ImageFinder
from labelclean.formats.tables.reading import with_options_recorded
from labelclean.formats.tree import Tree
from labelclean.settings import ReadOptions
from labelclean.wording import counted, listing

# Under this name, the files of `export --only-problems` record what was sent.
RECORD = "labelclean"

_USUAL_QUESTIONS = ("choice", "label", "class", "category")


@dataclass(slots=True)
class Entry:
    """One image, as a tool describes it."""

    ref: str  # its place in the file; the `source_ref` of its label, if it has no objects
    image: str = ""  # as the tool names it, and then its file
    split: str = ""
    size: tuple[float, float] | None = None
    objects: list[Annotation] = field(default_factory=list)
    # Labels of the whole image. Label Studio may ask several questions, each under its own name.
    tags: dict[str, list[str]] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)  # the kind of each shape that is no box
    faults: list[tuple[object, str]] = field(default_factory=list)
    is_annotated: bool = True


class AnnotationFile(NamedTuple):
    path: str
    checksum: int
    entries: list[Entry]
    is_of_one_image: bool = False  # and so goes when that is dropped


class TaggedImage(NamedTuple):
    """An image with one label, to be written. It is already in its place."""

    image: str  # relative to the output folder
    split: str
    size: tuple[int, int]
    label: str


def refuse_tasks(file: str) -> InputError:
    return InputError(
        f"{file} holds only the problems that were sent to annotators. Name the dataset itself, "
        "and pass this file as --decisions."
    )


def find_images(entries: Sequence[Entry], file: str, finder: ImageFinder) -> None:
    """Turn each entry's `image` from the name in the file into a path."""
    names, splits = [entry.image for entry in entries], [entry.split for entry in entries]
    found = finder.find(names, splits, Path(file)) if entries else None
    for entry, image in zip(entries, found or locate(names, Path(file).parent), strict=True):
        entry.image = image


def read_entries(
    tree: Tree,
    options: ReadOptions,
    format: str,
    files: Sequence[AnnotationFile],
    advice: str,
    unlabelled: Iterable[str] = (),
    companions: Iterable[str] = (),
    class_order: Iterable[str] = (),
) -> Reading:
    """Read the objects, unless most images have only a label of their own. Name the rest."""
    source, entries = tree.source, [entry for file in files for entry in file.entries]
    refuse_faults(
        [f"{f.path}:{at}: {fault}." for f in files for e in f.entries for at, fault in e.faults],
        advice,
    )
    _refuse_repeats(files)
    question, unjudged = _question(entries, options.label_column, source), _passed_over(files)
    boxed = sum(bool(entry.objects) for entry in entries)
    tagged = sum(question in entry.tags for entry in entries)
    if not boxed and not tagged:
        found = f", only {listing(list(unjudged))}" if unjudged else ""
        raise InputError(
            f"{source}: found no boxes, polygons or labels of whole images{found}. {advice}"
        )
    has_objects = 2 * boxed >= tagged and not options.label_column
    for file in files:
        for entry in file.entries:
            others = [name for name in entry.tags if has_objects or name != question]
            kinds = [f"image label{f' under {name!r}' * bool(name)}" for name in others]
            for kind in kinds + ["box or polygon"] * (0 if has_objects else len(entry.objects)):
                unjudged[kind].append(file.path)
    if has_objects:
        table = _objects(source, format, files)
        table.unlabelled += unlabelled
        dataset, notes = table.finish(advice)
    else:
        dataset = _whole_images(source, format, files, question, list(unlabelled))
        dataset, notes = replace(dataset, role_columns=(question,)), []
    unchecked = [
        f"{counted(len(paths), 'annotation')} of the kind {kind}, kept but not judged, in "
        f"{listing([os.path.basename(path) for path in dict.fromkeys(paths)], 3)}."
        for kind, paths in unjudged.items()
    ]
    dataset = replace(
        dataset,
        companions=tuple(companions),
        class_order=tuple(class_order),
        unchecked=(*dataset.unchecked, *unchecked),
    )
    return with_options_recorded(dataset, options, tree.root), notes


def _question(entries: Sequence[Entry], named: str | None, source: Path) -> str:
    """Return the name under which the classes are: its answers repeat, as free text does not."""
    answers: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        for name, labels in entry.tags.items():
            answers[name].update(labels[:1])

    if named and named not in answers:
        raise InputError(
            f"--label-column {named}: {source} has no choices of that name. "
            f"Its names are: {listing(list(filter(None, answers))) or 'none'}."
        )

    def likelihood(name: str) -> tuple[bool, bool, int]:
        counts = answers[name]
        has_classes = 1 < len(counts) <= counts.total() / 2
        return has_classes, name.lower().startswith(_USUAL_QUESTIONS), counts.total()

    return named or max(answers, key=likelihood, default="")


def _passed_over(files: Sequence[AnnotationFile]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for file in files:
        for entry in file.entries:
            for kind in entry.passed_over:
                found[kind].append(file.path)
    return found


def _refuse_repeats(files: Sequence[AnnotationFile]) -> None:
    """In two splits, an image is read twice, as a leak."""
    firsts: dict[tuple[str, str], str] = {}
    faults = []
    for file in files:
        for entry in file.entries:
            place = f"{file.path}:{entry.ref}"
            if entry.is_annotated and firsts.setdefault((entry.image, entry.split), place) != place:
                first = firsts[entry.image, entry.split]
                faults.append(f"{entry.image} is annotated twice: in {first} and {place}.")
    refuse_faults(faults, "Name the one file to read, or remove one of each pair.")


def _objects(source: Path, format: str, files: Sequence[AnnotationFile]) -> collecting.ObjectTable:
    table = collecting.ObjectTable(source, format)
    entries = [entry for file in files for entry in file.entries]
    enclose([entry.objects for entry in entries])
    annotated = {entry.image for entry in entries if entry.is_annotated}
    for path, checksum, own, is_of_one_image in files:
        for entry in own:
            if entry.is_annotated:
                ref = "" if is_of_one_image else entry.ref
                parsed = Parsed(entry.objects, size=entry.size, image_ref=ref)
                table.add(entry.image, entry.split, path, checksum, parsed)
            elif entry.image not in annotated:
                table.add_unannotated(entry.image, path, entry.ref)
    return table


def _whole_images(
    source: Path, format: str, files: Sequence[AnnotationFile], question: str, unlabelled: list[str]
) -> Dataset:
    root = os.path.join((source if source.is_dir() else source.parent).resolve(), "")
    rows, faults = [], []
    for path, checksum, entries, _ in files:
        for entry in entries:
            labels = list(dict.fromkeys(entry.tags.get(question, ())))
            if len(labels) > 1:
                faults.append(f"{path}:{entry.ref}: the image is labelled {listing(labels)}.")
            label = "".join(labels[:1])
            rows.append((entry.image, label, entry.split, path, entry.ref, f"h{checksum:08x}"))
    refuse_faults(
        faults,
        "Several labels for one image are read only from a table. Export the project as CSV, "
        "or give each image one label.",
    )
    split_of = {os.path.dirname(row[0]): row[2] for row in rows}  # they lie among labelled ones
    rows += [(image, "", split_of[os.path.dirname(image)], "", "", "") for image in unlabelled]
    columns = ["path", "label", "split", "source", "source_ref", "source_hash"]
    table = pd.DataFrame(rows, columns=columns, dtype=str)
    images = table["path"].tolist()
    table = table.assign(
        path=pd.Series([i.removeprefix(root).replace(os.sep, "/") for i in images], dtype=str),
        source_dataset=str(source.resolve()),
        source_format=format,
    )
    table = table if (table["split"] != "").any() else table.drop(columns="split")
    return Dataset.from_rows(table, images, source, format)
