"""Checks that stop a run before its long work starts."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from labelclean.cleaning.request import Request
from labelclean.dataset.regions import refuse_masks
from labelclean.dataset.table import Dataset
from labelclean.dataset.tags import refuse_tags
from labelclean.errors import InputError
from labelclean.methods.contract import MOST_CELLS
from labelclean.methods.indexing import require_classes
from labelclean.runtime.output import OutputFolder


def require_judgeable(dataset: Dataset) -> None:
    """Stop if the labels alone show that too little could be judged."""
    try:
        require_classes(np.bincount(dataset.labels[dataset.labels >= 0]))
    except InputError as error:
        hint = ""
        if dataset.format == "class folders" and len(dataset.classes) == 1:
            hint = f" If the class folders are inside {dataset.classes[0]}, name that folder."
        raise InputError(f"{dataset.source}: {error}{hint}") from error


def require_suited_options(dataset: Dataset, request: Request) -> None:
    """Stop if an option that needs one label for each image is given with tags or masks."""
    unsuited = {
        f"--method {request.method}": request.method != "posterior",
        "--probe finetune": request.training.probe != "frozen",
        "--from-train": request.from_train is not None,
    }
    for option in (option for option, is_given in unsuited.items() if is_given):
        refuse_tags(dataset, option, "Leave it out. To use your own model, pass --pred-probs.")
    if request.action is not None:
        refuse_tags(dataset, "--action", "To change tags, name their rules in --fix.")
    unsuited |= {
        "--features": request.features is not None,
        "--pred-probs": request.pred_probs is not None,
        "--predictions": request.predictions is not None,
        "--action": request.action is not None,
    }
    for option in (option for option, is_given in unsuited.items() if is_given):
        refuse_masks(dataset, option, "Leave it out.")


def require_room(dataset: Dataset) -> None:
    """Stop if a published filter's table of every sample by every class would be too large."""
    if len(dataset) * len(dataset.classes) > MOST_CELLS:
        raise InputError(
            f"{dataset.source} has {len(dataset):,} samples of {len(dataset.classes):,} classes. "
            f"The published filters take up to {MOST_CELLS:,} samples times classes. "
            "Use `detect` with its default method."
        )


def require_apart(folder: OutputFolder, dataset: Dataset, writes_manifest: bool = False) -> None:
    """Stop if the output would land among the classes, or become the dataset's own manifest."""
    has_folders = dataset.format == "class folders"
    root = dataset.source if has_folders else dataset.source.parent
    out = folder.path.resolve()
    inside = os.path.join(out, "")
    if (
        (has_folders or writes_manifest)
        and out.is_relative_to(root.resolve())
        and any(file.startswith(inside) for file in dataset.image_files)
    ):
        raise InputError(
            f"--out {folder.path} holds the dataset's own images. Name a folder of its own."
        )


def require_consent(
    folder: OutputFolder, weights: Sequence[Path], resume: bool, overwrite: bool
) -> bool:
    """Stop rather than replace trained weights unasked. Return whether there is a run to resume."""
    if resume and overwrite:
        raise InputError("--resume keeps earlier training, and --overwrite discards it. Pass one.")
    is_trained = any(file.exists() for file in weights)
    if is_trained and not (resume or overwrite):
        raise InputError(
            f"{folder.path} holds trained weights. Pass --resume to go on from them, --overwrite "
            "to replace them, or --out with another folder."
        )
    return is_trained and resume
