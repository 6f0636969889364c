"""Detecting objects with trained checkpoints, and writing what they find."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from labelclean.dataset.contents import identify
from labelclean.dataset.images import is_image_file
from labelclean.dataset.table import CORNER_COLUMNS, Dataset
from labelclean.dataset.tabular import write_exact
from labelclean.detector.annotated import report_unreadable
from labelclean.detector.inference.eigencam import eigencams
from labelclean.detector.inference.evaluation import Detections
from labelclean.detector.inference.predictor import FusedOutput, Predictor
from labelclean.detector.inference.tiled import fuse_views
from labelclean.errors import InputError
from labelclean.formats import read_dataset, submission
from labelclean.formats.export.files import safe_name
from labelclean.formats.manifest import MANIFEST_NAME
from labelclean.formats.tree import Tree
from labelclean.report.drawings import draw_detections, side_by_side, with_heat_map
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
    each_path,
    require_range,
)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Prediction:
    """What `predict_det` wrote. Paths in the table are relative to `out`, or absolute."""

    out: Path
    predictions: pd.DataFrame
    summary: dict[str, Any]


def predict_det(
    data: AnyPath = ".",
    *,
    checkpoint: AnyPath | Sequence[AnyPath],
    out: AnyPath | None = None,
    min_score: float = MIN_SCORE,
    scale: float | None = None,
    pictures: int = 100,
    picture_score: float = 0.3,
    eigencam: bool = False,
    fusion: FusionOptions | None = None,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> Prediction:
    """Detect objects, and write them as a manifest, as DOTA submission files and as pictures.

    Args:
        data: An image, a folder of images, or a manifest, COCO or YOLO file that lists them.
        checkpoint: The output folder of `train_det`, or the checkpoint in it. Several are fused.
        out: The folder to write into; by default `labelclean-out/predict-det`.
        min_score: Less sure detections are left out.
        scale: The images' scale, where their resolution is not that of the training images.
        pictures: How many images to draw.
        picture_score: Less sure detections are not drawn.
        eigencam: Also draw where each checkpoint looks, side by side.
        fusion: More views of each scene, and the checkpoints' weights.
        reading: How a dataset file is read.
        embedding: The bands, device and precision.
        observer: Receives progress and warnings.
    """
    require_range("--min-score", min_score, 0, 1)
    require_range("--picture-score", picture_score, 0, 1)
    require_range("--pictures", pictures, 0)
    if eigencam and not pictures:
        raise InputError("--eigencam draws the first --pictures images, and that is 0. Raise it.")
    recorder, folder = Recorder(observer), OutputFolder(out, "predict-det")
    files = _images_in(Path(data), reading or ReadOptions(), recorder)
    predictor = Predictor(
        each_path(checkpoint),
        scale,
        fusion or FusionOptions(),
        embedding or EmbedOptions(),
        recorder,
    )
    names = submission.image_names(files)
    painters = {"pictures": _detections_picture} | ({"eigencam": _heat_picture} if eigencam else {})
    shown = [f"{safe_name(name)}.jpg" for name in names[:pictures]]
    drawn = [f"{kind}/{name}" for kind in painters for name in shown]
    submitted = [f"dota/{name}" for name in submission.file_names(predictor.classes)]
    folder.reserve((PREDICTIONS_NAME, "summary.json", *drawn, *submitted), inputs=(data, *files))

    found: dict[str, Detections] = {}
    faults = dict.fromkeys(files, "")
    with folder.publishing() as scratch:
        results = predictor.run(identify(files, recorder), min_score, recorder)
        for number, result in enumerate(results):
            if isinstance(result, str):
                faults[files[number]] = result
                continue
            found[files[number]] = result.found
            for kind, paint in painters.items() if number < pictures else ():
                (scratch / kind).mkdir(exist_ok=True)
                picture = paint(result, predictor.classes, picture_score)
                picture.save(scratch / kind / shown[number], quality=90)
        report_unreadable(list(faults.items()), data, recorder)
        table = _table(found, predictor.classes)
        # A path that differs from its file is written relative to the output folder.
        dataset = Dataset.from_rows(
            table.assign(path=""), table["path"].tolist(), Path(data), "manifest"
        )
        submission.write(
            dataset,
            dict(zip(files, names, strict=True)),
            predictor.classes,
            scratch / "dota",
        )
        table = dataset.to_rows(folder.path)
        counts = table["label"].value_counts()
        summary = {
            "format_version": FORMAT_VERSION,
            "source": str(data),
            "checkpoint": str(predictor.members[0].file),
            "images": len(found),
            "unreadable": len(files) - len(found),
            "detections": len(dataset),
            "classes": {name: int(counts.get(name, 0)) for name in predictor.classes},
            "warnings": recorder.warnings,
            "settings": {"min_score": min_score, **predictor.settings},
            "versions": versions(),
        }
        write_exact(table, scratch / PREDICTIONS_NAME)
        write_json(scratch / "summary.json", summary)
    return Prediction(folder.path, table, summary)


def _detections_picture(seen: FusedOutput, classes: Sequence[str], least: float) -> Image.Image:
    output = seen.outputs[0]
    return draw_detections(output.pixels, *seen.found.scaled(output.zoom).scoring(least), classes)


def _heat_picture(seen: FusedOutput, classes: Sequence[str], least: float) -> Image.Image:
    panels, heats = [], eigencams([(output.pixels, output.member.tiled) for output in seen.outputs])
    for output, heat in zip(seen.outputs, heats, strict=True):
        found = fuse_views(output.votes).scaled(output.zoom).scoring(least)
        panels.append(
            (
                output.member.name,
                draw_detections(with_heat_map(output.pixels, heat), *found, classes),
            )
        )
    return side_by_side(panels)


def _images_in(source: Path, reading: ReadOptions, observer: Observer) -> list[str]:
    """A folder's images are taken whether or not they are annotated."""
    if source.is_file() and is_image_file(str(source)):
        return [str(source.parent.resolve() / source.name)]
    if source.is_dir() and not (source / MANIFEST_NAME).is_file():
        tree = Tree(source).with_images
        if not tree.images:
            raise InputError(f"{source} holds no images. Name an image, or a folder of them.")
        return sorted(tree.path(relpath) for relpath in tree.images)
    return sorted(set(read_dataset(source, reading, observer, changes_labels=False).image_files))


def _table(found: dict[str, Detections], classes: Sequence[str]) -> pd.DataFrame:
    """Return a manifest. An image without detections keeps a row."""
    rows = []
    for file, (corners, scores, labels) in found.items():
        rows += [
            (file, classes[label], *(f"{value:.2f}" for value in box), f"{score:.6f}")
            for box, score, label in zip(
                corners.reshape(-1, 8).tolist(), scores.tolist(), labels.tolist(), strict=True
            )
        ] or [(file, *[""] * 10)]
    return pd.DataFrame(rows, columns=["path", "label", *CORNER_COLUMNS, "score"], dtype=str)
