"""A detector's output for a dataset's images, in any of the usual forms."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints
from labelclean.dataset.table import Dataset, numbers_in
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import read_dataset, results, submission
from labelclean.formats.tables.columns import find_columns
from labelclean.runtime.observer import Observer
from labelclean.settings import PREDICTIONS_NAME, AnyPath, ReadOptions
from labelclean.wording import counted, listing

_SCORE_NAMES = (("score",), ("confidence", "conf", "probability"))


class Predictions(NamedTuple):
    """Scored boxes. Their `images` are places in the list of files that was asked for."""

    source: Path
    classes: list[str]
    images: Ints
    corners: Floats
    labels: Ints
    scores: Floats
    unlisted: list[str]  # the files that were never looked at, where the form can tell


def read_predictions(
    path: AnyPath, dataset: Dataset, wanted: Sequence[str], observer: Observer
) -> Predictions:
    """Read the predictions for the `wanted` images of a dataset."""
    source = Path(path)
    if not source.exists():
        raise InputError(f"--predictions {source}: no such file or folder.")
    if (source / PREDICTIONS_NAME).is_file():
        source /= PREDICTIONS_NAME
    predicted, files, is_table = _read(source, dataset, wanted, observer)
    real = cache(os.path.realpath)
    numbers = {real(file): number for number, file in reversed(list(enumerate(wanted)))}
    places = np.array([numbers.get(real(file), -1) for file in files], dtype=int)
    if len(places) and (places < 0).all():
        raise InputError(
            f"{source} names none of the images that are measured. Its first is "
            f"{predicted.image_files[0]}, and theirs is {wanted[0]}. Check the paths, and any "
            "--split."
        )
    known = set(map(real, dataset.image_files))
    names = zip(predicted.image_files, files, strict=True)
    if strays := sorted({name for name, file in names if real(file) not in known}):
        observer.warn(
            f"Left out the predictions for {counted(len(strays), 'image')} that "
            f"{dataset.source} does not list: {listing(strays, 3)}"
        )
    # The other forms cannot tell an image without detections from one that was never looked at.
    unlisted = sorted(set(numbers.values()) - set(places.tolist())) if is_table else []
    images = places[predicted.image_of]
    columns: tuple[Any, ...] = (images, predicted.corners, predicted.labels, _scores(predicted))
    images, corners, labels, scores = (column[images >= 0] for column in columns)
    return Predictions(
        source, predicted.classes, images, corners, labels, scores, [wanted[n] for n in unlisted]
    )


def _read(
    source: Path, dataset: Dataset, wanted: Sequence[str], observer: Observer
) -> tuple[Dataset, list[str], bool]:
    """Return the boxes, the dataset's file for each of their images, and if they were a table."""
    if submission.files_in(source):
        predicted = submission.read(source, sorted({*dataset.truth} - {""}))
        every = list(set(dataset.image_files))
        return predicted, submission.locate(predicted.image_files, wanted, every), False
    if (rows := results.read(source, dataset, wanted, observer)) is not None:
        predicted = Dataset.from_rows(rows, rows["path"].tolist(), source, "results")
        return predicted, predicted.image_files, False
    advice = (
        "Options for reading apply to DATA only. Predictions are COCO results, YOLO text files "
        "with confidences, a DOTA submission, or a table of path, label, x1 to y4 and score."
    )
    try:
        predicted = read_dataset(
            source, ReadOptions(literal_labels=True), observer, changes_labels=False
        )
    except InputError as error:
        raise InputError(f"{error}\n{advice}") from error
    if not predicted.has_objects:
        raise InputError(f"{source} labels whole images, and a detector needs boxes.\n{advice}")
    return predicted, predicted.image_files, True


def _scores(predicted: Dataset) -> Floats:
    names = find_columns(list(predicted.columns), _SCORE_NAMES)
    if not names:
        raise InputError(
            f"{predicted.source} has no score column, and precision needs detections ranked. "
            "Name a manifest with `score`, as predict-det writes."
        )
    texts: pd.Series[str] = predicted.column(names[0])
    scores = numbers_in(texts)
    faulty = np.flatnonzero(np.isnan(scores) | (predicted.labels < 0))
    paths, labels = predicted.paths, predicted.annotations["label"]
    refuse_faults(
        [
            f"{predicted.source}: a box in {paths[row]} has the label {labels[row]!r} and the "
            f"score {texts[row]!r}."
            for row in faulty
        ],
        "Give every box a class, and a number as its score.",
    )
    return scores
