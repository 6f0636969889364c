"""Class folders: a new copy, or the moves that would bring the original into line."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from labelclean.dataset.contents import identify_samples
from labelclean.dataset.images import Rendering
from labelclean.dataset.paths import common_folder
from labelclean.dataset.pictures import pictures
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.dataset.tabular import write_for_spreadsheet
from labelclean.errors import InputError
from labelclean.formats.export.files import ExportFolder, UniqueNames, safe_name
from labelclean.formats.folders import read_folders
from labelclean.formats.tree import Tree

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


def write_moves(dataset: Dataset, target: ExportFolder) -> int:
    """List what to move and remove in the original class folders. Returns how many changes."""
    root = Path(common_folder([os.path.dirname(file) for file in set(dataset.files)]))
    original, _ = (
        read_folders(Tree(root)) if root.is_dir() and root != root.parent else (dataset, [])
    )
    labels = dict(zip(dataset.files, dataset.annotations["label"], strict=True))
    folders = dict(zip(original.files, original.annotations["label"], strict=True))
    agreeing = np.mean([folders.get(file) in dataset.classes for file in labels])
    if original is dataset or agreeing <= 0.5:
        raise InputError(
            f"{dataset.source}: its images are not kept in class folders, so there is nothing "
            "to move. Use the manifest itself, or --format folders."
        )
    names, moves = UniqueNames(), []
    for path in original.paths:
        names.claim(os.path.splitext(path)[0])
    for path, (file, folder) in zip(original.paths, folders.items(), strict=True):
        label = labels.get(file)
        if label is None:
            moves.append(("remove", file, ""))
        elif label != folder and label.strip():
            parts = path.split("/")
            place = parts.index(folder) if folder else 1
            parts[place : place + bool(folder)] = [
                label if label in original.classes else safe_name(label)
            ]
            stem, suffix = os.path.splitext("/".join(parts))
            moves.append(("move", file, str(root / (names.claim(stem) + suffix))))
    table = pd.DataFrame(moves, columns=["action", "from", "to"], dtype=str)
    write_for_spreadsheet(table, target.path("moves.csv"))
    return len(moves)
