"""Class folders: a new copy, or the moves that would bring the original into line."""

import os
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from labelclean.dataset.contents import identify_samples
from labelclean.dataset.images import Rendering
from labelclean.dataset.paths import common_folder
from labelclean.dataset.pictures import pictures
from labelclean.dataset.table import SPLITS, Dataset, split_named
from labelclean.dataset.tabular import write_for_spreadsheet
from labelclean.errors import InputError
from labelclean.formats import read_dataset
from labelclean.formats.export.files import ExportFolder, UniqueNames, safe_name
from labelclean.formats.export.mirror import Mirror
from labelclean.formats.folders import read_folders
from labelclean.formats.tree import Tree
from labelclean.runtime.observer import Observer
from labelclean.settings import ReadOptions

_CROP_SIDE_PX = 224


def write_folders(dataset: Dataset, target: ExportFolder, rendering: Rendering) -> None:
    """Write [split/]class/image. Objects become upright crops."""
    wanted = (dataset.labels >= 0) & ~dataset.ignored
    target.lose("samples are left out, having no usable label", dataset.paths[~wanted])
    dataset = dataset.select(wanted)
    folder_names, file_names = UniqueNames(), UniqueNames()
    folders = [folder_names.claim(safe_name(name)) for name in dataset.classes]
    renamed = zip(dataset.classes, folders, strict=True)
    target.lose(
        "classes are renamed to make folders", (f"{a} to {b}" for a, b in renamed if a != b)
    )
    splits = [f"{name}/" if "split" in dataset.columns else "" for name in SPLITS]
    names = []
    for file, label, split in zip(dataset.files, dataset.labels, dataset.splits, strict=True):
        stem, suffix = os.path.splitext(os.path.basename(file))
        name = file_names.claim(f"{splits[split]}{folders[label]}/{safe_name(stem)}")
        names.append(name + (".png" if dataset.has_objects else suffix))

    contents = identify_samples(dataset, target.observer) if dataset.has_objects else []
    with target.observer.progress("Writing images", len(dataset)) as advance:
        for row, crop in pictures(contents, _CROP_SIDE_PX, rendering):
            if isinstance(crop, str):
                target.lose("objects cannot be cut out", [f"{dataset.files[row]} ({crop})"])
            else:
                Image.fromarray(crop).save(target.path(names[row]), compress_level=1)
            advance(1)
        for file, name in () if dataset.has_objects else zip(dataset.files, names, strict=True):
            target.place(file, name)
            advance(1)


def original_of(dataset: Dataset) -> Dataset | None:
    """Return the class folders that a manifest's images lie in, if they do."""
    if dataset.format == "class folders":
        return dataset
    classes, folders = set(dataset.classes), [os.path.dirname(file) for file in dataset.files]
    is_inside = {folder: not classes.isdisjoint(Path(folder).parts) for folder in set(folders)}
    # A competition's test images have no class folder, and may outnumber the others.
    has_label = (dataset.labels >= 0).tolist()
    if 2 * sum(map(is_inside.__getitem__, compress(folders, has_label))) <= sum(has_label):
        return None
    root = Path(common_folder(is_inside))
    # Only one class may be left, or only one split.
    while root.name in classes or (split_named(root.name) and "split" in dataset.columns):
        root = root.parent
    if not root.is_dir() or root == root.parent:
        return None
    original = read_folders(Tree(root))[0]
    labels = dict(zip(original.files, original.annotations["label"], strict=True))
    agreeing = np.mean([labels.get(file) in classes for file in compress(dataset.files, has_label)])
    return original if agreeing > 0.5 else None


def can_mirror(dataset: Dataset, original: Dataset) -> bool:
    """Say whether the original's layout would be read back as the manifest's labels and splits."""
    if original is dataset:
        return True
    splits = dict(zip(original.files, original.splits.tolist(), strict=True))
    if any(splits.get(f) != split for f, split in zip(dataset.files, dataset.splits, strict=True)):
        return False
    try:  # a table in the folder would be read first, and would hold the old labels
        return read_dataset(original.source, ReadOptions(), Observer()).format == original.format
    except InputError:
        return False


def write_copy(dataset: Dataset, original: Dataset, target: ExportFolder) -> int:
    """Copy the original, with its images moved and left out. Returns how many changes."""
    root = str(original.source.resolve())
    mirror, changes = Mirror(root, root, target), _changes(dataset, original, in_place=False)
    done = {file: mirror.name_of(file) for file in original.files} | changes
    # A file that is named after an image, such as its caption, moves with it.
    stems = {os.path.splitext(file)[0]: name for file, name in changes.items() if name}
    for file in mirror.files if stems else ():
        stem, suffix = os.path.splitext(file)
        if file not in done and (name := changes.get(stem) or stems.get(stem)):
            done[file] = (name if stem in changes else os.path.splitext(name)[0]) + suffix
    images = set(original.files)
    with target.observer.progress("Writing images", len(done)) as advance:
        for file, name in done.items():
            if name is not None:
                (target.place if file in images else target.carry)(file, name)
            advance(1)
    mirror.copy_the_rest(done, set(), keeps_folders=False)
    blanked = dataset.column("label").str.strip() == ""
    labelled = {f for f, label in zip(original.files, original.labels, strict=True) if label >= 0}
    target.lose(
        "images without a label stay in their class folders; --rebuild would leave them out",
        (file for file in compress(dataset.files, blanked) if file in labelled),
    )
    return len(changes)


def write_moves(dataset: Dataset, target: ExportFolder) -> int:
    """List what to move and remove in the original class folders. Returns how many changes."""
    if (original := original_of(dataset)) is None:
        raise InputError(
            f"{dataset.source}: its images are not kept in class folders, so there is nothing "
            "to move. Use the manifest itself, or --format folders."
        )
    moves = [
        ("move", file, str(original.source.resolve() / name)) if name else ("remove", file, "")
        for file, name in _changes(dataset, original, in_place=True).items()
    ]
    table = pd.DataFrame(moves, columns=["action", "from", "to"], dtype=str)
    write_for_spreadsheet(table, target.path("moves.csv"))
    return len(moves)


def _changes(dataset: Dataset, original: Dataset, in_place: bool) -> dict[str, str | None]:
    """Return the new path of each image that changes its class, and None for one that goes."""
    labels = dict(zip(dataset.files, dataset.annotations["label"], strict=True))
    names, classes = UniqueNames(), set(original.classes)
    rows = list(zip(original.paths, original.files, original.annotations["label"], strict=True))
    for path, file, folder in rows:
        # Moves are made one by one, so none may count on another to have freed a name.
        if in_place or labels.get(file) == folder or not labels.get(file, folder).strip():
            names.claim(os.path.splitext(path)[0])
    changes: dict[str, str | None] = {}
    for path, file, folder in rows:
        label = labels.get(file)
        if label is None:
            changes[file] = None
        elif label != folder and label.strip():
            parts = path.split("/")
            # A class may have the name of the split above it.
            is_below = parts[1:-1][:1] == [folder] and "split" in original.columns
            place = 1 if is_below or not folder else parts.index(folder)
            parts[place : place + bool(folder)] = [label if label in classes else safe_name(label)]
            stem, suffix = os.path.splitext("/".join(parts))
            changes[file] = names.claim(stem) + suffix
    return changes
