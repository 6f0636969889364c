"""Recognising a dataset's format, and reading it into the table."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from labelclean.dataset.formats.folders import read_folders
from labelclean.dataset.formats.manifest import is_manifest, read_manifest
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath, ReadOptions
from labelclean.wording import listing

MANIFEST_NAME = "manifest.csv"


def read_dataset(data: AnyPath, options: ReadOptions, observer: Observer) -> Dataset:
    """Read class folders or a manifest, and say what was read."""
    source = Path(data)
    if not source.exists():
        raise InputError(f"{source}: no such file or folder. Name class folders or a manifest.")
    dataset, notes = _read(source, options)
    observer.info(f"Read {dataset.describe()}")
    for note in (*notes, *_look_alike_names(dataset.classes), *_foreign_truth(dataset)):
        observer.warn(note)
    return replace(dataset, group_regex=options.group_regex)


def _read(source: Path, options: ReadOptions) -> tuple[Dataset, list[str]]:
    if not source.is_dir():
        if options.input_format == "folders":
            raise InputError(f"{source} is a file. --input-format folders needs a folder.")
        return read_manifest(source, options), []
    if options.input_format != "folders" and (source / MANIFEST_NAME).is_file():
        return read_manifest(source / MANIFEST_NAME, options), []

    dataset, notes = read_folders(source)
    names_columns = options.path_column or options.label_column
    wants_manifest = options.input_format == "manifest" or bool(names_columns)
    needs_one = len(dataset.classes) < 2 and options.input_format != "folders"
    manifests = [file for file in sorted(source.iterdir()) if is_manifest(file, options, needs_one)]
    if options.input_format == "folders" or (len(dataset.classes) > 1 and not wants_manifest):
        if manifests and options.input_format == "auto":
            notes.append(f"Labels come from the folder names. To use {manifests[0]}, name it.")
    elif len(manifests) > 1:
        raise InputError(f"{source} holds several manifests. Name one: {listing(manifests)}")
    elif manifests:
        return read_manifest(manifests[0], options), []
    elif wants_manifest:
        raise InputError(f"{source} holds no manifest with those columns. Name the file itself.")
    if not len(dataset):
        raise InputError(
            f"{source}: found no class folders with images, and no manifest. Keep each class in "
            f"its own folder, or list the images in {MANIFEST_NAME} under `path` and `label`."
        )
    return dataset, notes


def _look_alike_names(classes: list[str]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[re.sub(r"[\s_]+|(?<=[^\W\d])-", "", name).casefold()].append(repr(name))
    return [
        f"{' and '.join(names)} differ only by case or spacing, and are likely the same class."
        for names in spellings.values()
        if len(names) > 1
    ]


def _foreign_truth(dataset: Dataset) -> list[str]:
    if not dataset.classes or dataset.truth.isin(dataset.classes).any():
        return []
    return [
        f"No true_label is one of the labels: {dataset.truth.iloc[0]!r} is not "
        f"{dataset.rows['label'].iloc[0]!r}. Write both columns the same way."
    ]
