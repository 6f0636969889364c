"""Measuring a detector, or its predictions, against a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.arrays import rows_by
from labelclean.cleaning.summary import FORMAT_VERSION
from labelclean.dataset.contents import Content
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import write_for_spreadsheet
from labelclean.detector import annotated
from labelclean.detector.inference.evaluation import Detections
from labelclean.detector.scenes import Scene
from labelclean.errors import InputError
from labelclean.formats.predictions import read_predictions
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.versions import versions
from labelclean.settings import (
    MIN_SCORE,
    AnyPath,
    EmbedOptions,
    FusionOptions,
    ReadOptions,
    SplitChoice,
    each_path,
    require_choice,
)
from labelclean.wording import counted, listing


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
            of `predict_det`, COCO results, or a folder of YOLO text files or of DOTA submission
            files.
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
        classes, found = _supplied(sources[0], scenes, whole, recorder)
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
    source: AnyPath, scenes: list[Scene], whole: Dataset, observer: Observer
) -> tuple[list[str], list[Detections]]:
    """Read predictions, and return their classes and each scene's share of them."""
    found = read_predictions(source, whole, [scene.content.file for scene in scenes], observer)
    if found.unlisted:
        observer.warn(
            f"{found.source} has no row for {counted(len(found.unlisted), 'image')}, whose objects "
            f"count as missed: {listing(found.unlisted, 3)}"
        )
    return found.classes, [
        Detections(found.corners[rows], found.scores[rows], found.labels[rows])
        for rows in rows_by(found.images, len(scenes))
    ]
