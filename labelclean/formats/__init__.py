"""The formats that a dataset is read from, and written in."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats import coco, dota, hrsc, voc, yolo
from labelclean.formats.annotators.writers import WRITERS
from labelclean.formats.memory import InMemory
from labelclean.formats.recognise import read_any
from labelclean.formats.splits import split_in
from labelclean.formats.tables import box_writing
from labelclean.formats.tables.joining import BOX_TABLE, IMAGE_TABLE
from labelclean.runtime.observer import Observer
from labelclean.runtime.output import refuse_incomplete
from labelclean.settings import AnyPath, ReadOptions

OBJECT_FORMATS = {
    "dota": dota.FORMAT,
    "yolo": yolo.FORMAT,
    "yolo-obb": yolo.ORIENTED_FORMAT,
    "coco": coco.FORMAT,
    "voc": voc.FORMAT,
    "rolabelimg": voc.ROLABELIMG_FORMAT,
    "dior": voc.DIOR_FORMAT,
    "hrsc": hrsc.FORMAT,
    "box-table": box_writing.FORMAT,
    **WRITERS,
}


def read_dataset(
    data: AnyPath | InMemory, options: ReadOptions, observer: Observer, changes_labels: bool = True
) -> Dataset:
    """Read a dataset in any format, and say what was read."""
    if isinstance(data, InMemory):
        dataset, notes = data.dataset, list(data.notes)
    elif Path(data).exists():
        refuse_incomplete(data)
        dataset, notes = read_any(Path(data), options)
    else:
        raise InputError(f"{Path(data)}: no such file or folder. Name a dataset's folder or file.")
    if options.multi_label and not dataset.has_tags:
        raise InputError(
            f"--multi-label is for tables that label whole images, and {dataset.source} is read "
            f"as {dataset.format}{', with boxes' * dataset.has_objects}. Name a table, or leave "
            "the option out."
        )
    observer.info(f"Read {dataset.describe()}")
    for note in (
        *notes,
        *(f"Not checked: {note}" for note in dataset.unchecked),
        *_look_alike_names(dataset.classes),
        *_foreign_truth(dataset),
        *_unused_images(dataset, options),
        *_held_out_name(dataset) * changes_labels,
    ):
        observer.warn(note)
    return replace(dataset, group_regex=options.group_regex)


def spelling_of(name: str) -> str:
    """Reduce a class's name to what is left without its case and spacing."""
    return re.sub(r"[\s_]+|(?<=[^\W\d])-", "", unicodedata.normalize("NFC", name)).casefold()


def _look_alike_names(classes: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[spelling_of(name)].append(repr(name))
    return [
        f"{' and '.join(names)} differ only by case or spacing, and are likely the same class."
        for names in spellings.values()
        if len(names) > 1
    ]


def _unused_images(dataset: Dataset, options: ReadOptions) -> list[str]:
    is_table = dataset.format in ("manifest", IMAGE_TABLE, BOX_TABLE)
    note = f"--images is for tables, and is not used for {dataset.format}."
    return [note] * (options.images is not None and not is_table)


def _foreign_truth(dataset: Dataset) -> list[str]:
    if not dataset.classes or dataset.truth.isin(dataset.classes).any():
        return []
    return [
        f"No true_label is one of the labels: {dataset.truth.iloc[0]!r} is not "
        f"{dataset.annotations['label'].iloc[0]!r}. Write both columns the same way."
    ]


def _held_out_name(dataset: Dataset) -> list[str]:
    split = split_in([dataset.source.resolve().stem])
    if "split" in dataset.columns or split not in ("val", "test"):
        return []
    return [
        f"{dataset.source} is named by itself, so its rows count as training rows and may be "
        f"changed. To have them only reported, as {split} rows, name the whole dataset."
    ]
