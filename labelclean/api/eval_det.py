"""Measuring a detector, or its predictions, against a dataset."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, rows_by
from labelclean.dataset.contents import Content
from labelclean.dataset.table import Dataset, numbers_in
from labelclean.dataset.tabular import write_for_spreadsheet
from labelclean.detector import annotated
from labelclean.detector.inference.evaluation import Detections
from labelclean.detector.scenes import Scene
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import submission
from labelclean.formats.tables.columns import find_columns
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.versions import versions
from labelclean.settings import (
    MIN_SCORE,
    PREDICTIONS_NAME,
    AnyPath,
    EmbedOptions,
    FusionOptions,
    ReadOptions,
    SplitChoice,
    each_path,
    require_choice,
)
from labelclean.wording import counted, listing

FORMAT_VERSION = 1

_SCORE_NAMES = (("score",), ("confidence", "conf", "probability"))


@dataclass(frozen=True)
class DetectorEvaluation:
    """What `eval_det` wrote."""

    out: Path
    classes: pd.DataFrame
    summary: dict[str, Any]


def eval_det(
    data: AnyPath = ".",
    *,
    checkpoint: AnyPath | Sequence[AnyPath] | None = None,
    predictions: AnyPath | None = None,
    split: SplitChoice = "auto",
    out: AnyPath | None = None,
    scale: float | None = None,
    fusion: FusionOptions | None = None,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> DetectorEvaluation:
    """Measure rotated average precision at IoU 0.5, for each class and overall.

    Args:
        data: The objects to be found, in any format. Where it has `true_label`, that is used.
        checkpoint: The output folder of `train_det`, or the checkpoint in it. Several are fused.
        predictions: Instead of a checkpoint, a manifest with a `score` column, the output folder
            of `predict_det`, or a folder of DOTA submission files.
        split: The rows of `data` to use. `auto` is the first it has of val, test and train; of
            train, only the scenes that were not trained on, if there are any.
        out: The folder to write into; by default `labelclean-out/eval-det`.

    The other arguments are those of `predict_det`.
    """
    require_choice("--split", split, SplitChoice)
    sources = each_path(predictions or checkpoint or ())
    if not sources or None not in (checkpoint, predictions):
        raise InputError("Pass either --checkpoint, to run a detector, or --predictions.")
    recorder, folder = Recorder(observer), OutputFolder(out, "eval-det")
    whole = annotated.read_objects(data, reading or ReadOptions(), recorder)
    dataset = annotated.in_split(whole, split, recorder)
    folder.reserve(("summary.json", "classes.csv"), inputs=(dataset.source, *sources))
    scenes = annotated.scenes_of(dataset, recorder, by_content=checkpoint is not None)
    if checkpoint is None:
        if scale or fusion not in (None, FusionOptions()):
            recorder.warn("--predictions are scored as they are: no scale, flip or fusion applies.")
        classes, found = _supplied(Path(sources[0]), scenes, whole, recorder)
        settings = None
        annotated.check_classes(scenes, classes, recorder)
    else:
        from labelclean.detector.inference.predictor import Predictor

        predictor = Predictor(
            sources, scale, fusion or FusionOptions(), embedding or EmbedOptions(), recorder
        )
        classes, found, faults = predictor.classes, [], {}
        is_unsplit = split == "auto" and not dataset.image_splits.any()
        scenes = _held_out_scenes(scenes, predictor.has_learnt_from, is_unsplit, recorder)
        annotated.check_classes(scenes, classes, recorder)
        results = predictor.run([scene.content for scene in scenes], MIN_SCORE, recorder)
        for number, result in enumerate(results):
            if isinstance(result, str):
                faults[scenes[number].content.digest] = result
            else:
                found.append(result.found)
        scenes = annotated.readable(scenes, faults, dataset.source, recorder)
        settings = predictor.settings
    summary = {
        "format_version": FORMAT_VERSION,
        "source": str(dataset.source),
        "predictions" if checkpoint is None else "checkpoint": str(sources[0]),
        "images": len(scenes),
        **annotated.measure(scenes, [scene.truth for scene in scenes], found, classes),
        "warnings": recorder.warnings,
        "settings": settings,
        "versions": versions(),
    }
    table = pd.DataFrame([{"class": name, **row} for name, row in summary["classes"].items()])
    with folder.publishing() as scratch:
        write_json(scratch / "summary.json", summary)
        write_for_spreadsheet(table.round(6), scratch / "classes.csv")
    return DetectorEvaluation(folder.path, table, summary)


def _held_out_scenes(
    scenes: list[Scene], was_learnt: Callable[[Content], bool], may_choose: bool, observer: Observer
) -> list[Scene]:
    """Scenes that were trained on inflate the scores. Leave them out, or warn that they count."""
    unseen = [scene for scene in scenes if not was_learnt(scene.content)]
    seen = counted(len(scenes) - len(unseen), "image")
    if may_choose and 0 < len(unseen) < len(scenes):
        observer.info(f"Leaving out the {seen} trained on. To include them, pass --split all.")
        return unseen
    if len(unseen) < len(scenes):
        observer.warn(f"The detector was trained on {seen} of these, so the figures flatter it.")
    return scenes


def _supplied(
    source: Path, scenes: list[Scene], whole: Dataset, observer: Observer
) -> tuple[list[str], list[Detections]]:
    """Read predictions, and return their classes and each scene's share of them."""
    if (source / PREDICTIONS_NAME).is_file():
        source /= PREDICTIONS_NAME
    real, measured = cache(os.path.realpath), [scene.content.file for scene in scenes]
    if is_submission := bool(submission.files_in(source)):
        predicted = submission.read(source, sorted({*whole.truth} - {""}))
        files = submission.locate(predicted.image_files, measured, list(set(whole.image_files)))
    else:
        try:
            predicted = annotated.read_objects(source, ReadOptions(literal_labels=True), observer)
        except InputError as error:
            raise InputError(
                f"{error}\nOptions for reading apply to DATA only. Predictions need the columns "
                "path, label, x1 to y4 and score."
            ) from error
        files = predicted.image_files
    numbers = {real(file): number for number, file in enumerate(measured)}
    places = np.array([numbers.get(real(file), -1) for file in files], dtype=int)
    known = set(map(real, whole.image_files))
    listed = np.array([real(file) in known for file in files], dtype=bool)
    if len(places) and (places < 0).all():
        raise InputError(
            f"{source} names none of the images that are measured. Its first is "
            f"{predicted.image_files[0]}, and theirs is {scenes[0].content.file}. Check the paths, "
            "and --split."
        )
    if strays := sorted({predicted.image_files[row] for row in np.flatnonzero(~listed)}):
        observer.warn(
            f"Left out the predictions for {counted(len(strays), 'image')} that "
            f"{whole.source} does not list: {listing(strays, 3)}"
        )
    # A submission cannot tell an image without detections from one that was never looked at.
    if not is_submission and (absent := sorted({*range(len(scenes))} - {*places.tolist()})):
        observer.warn(
            f"{source} has no row for {counted(len(absent), 'image')}, whose objects count as "
            f"missed: {listing([measured[number] for number in absent], 3)}"
        )
    scores = _scores(predicted)
    used = places[predicted.image_of]
    return predicted.classes, [
        Detections(predicted.corners[rows], scores[rows], predicted.labels[rows])
        for rows in rows_by(used, len(scenes))
    ]


def _scores(predicted: Dataset) -> Floats:
    names = find_columns(list(predicted.columns), _SCORE_NAMES)
    if not names:
        raise InputError(
            f"{predicted.source} has no score column, and precision needs detections ranked. "
            "Name a manifest with `score`, as predict-det writes."
        )
    texts = predicted.column(names[0])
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
