"""Detecting objects with a trained checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Pixels
from labelclean.dataset.contents import Content, identify, image_sizes
from labelclean.dataset.formats import read_dataset
from labelclean.dataset.formats.manifest import MANIFEST_NAME
from labelclean.dataset.formats.tree import Tree
from labelclean.dataset.images import UnreadableImageError, is_image_file
from labelclean.dataset.scaling import choose_rendering
from labelclean.dataset.table import CORNER_COLUMNS, Dataset
from labelclean.dataset.tabular import write_exact
from labelclean.detector import checkpoints
from labelclean.detector.evaluation import Detections
from labelclean.detector.inference import detect_in
from labelclean.errors import InputError
from labelclean.exporters import submission
from labelclean.exporters.files import safe_name
from labelclean.report.drawings import draw_detections
from labelclean.runtime.device import choose_device, choose_dtype, describe, reuse_memory
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.parallel import stream
from labelclean.settings import (
    MIN_SCORE,
    PREDICTIONS_NAME,
    AnyPath,
    EmbedOptions,
    ReadOptions,
    require_range,
)
from labelclean.wording import counted
from labelclean.workflows.annotated import report_unreadable
from labelclean.workflows.summary import FORMAT_VERSION, versions

# Scenes are decoded ahead of the network only while several of them fit in memory with ease.
_DECODED_AHEAD_PIXELS = 50_000_000


@dataclass(frozen=True)
class Prediction:
    """What `predict_det` wrote. Paths in the table are relative to `out`, or absolute."""

    out: Path
    predictions: pd.DataFrame
    summary: dict[str, Any]


class Predictor:
    """A checkpoint, ready to run over image files."""

    def __init__(self, checkpoint: AnyPath, scale: float | None, options: EmbedOptions) -> None:
        require_range("--scale", scale, 0.01, 4)
        self._device = choose_device(options.device)
        self._dtype = choose_dtype(options.precision, self._device)
        stored = checkpoints.read(Path(checkpoint), self._device)
        self._detector, self.classes, self.file = stored.detector, stored.classes, stored.file
        self.view = replace(stored.view, scale=scale or stored.view.scale)
        self._options = replace(
            options,
            bands=options.bands or stored.view.rendering.bands,
            pixel_range=options.pixel_range or stored.view.rendering.pixel_range,
        )

    def run(
        self, contents: list[Content], min_score: float, observer: Observer
    ) -> Iterator[tuple[Pixels, Detections] | str]:
        """Yield each scaled scene with its objects, or the reason that it cannot be read."""
        everything = np.ones(len(contents), dtype=bool)
        rendering = choose_rendering(contents, everything, self._options, observer)
        self.view = replace(self.view, rendering=rendering)
        sizes = image_sizes([content.file for content in contents], observer)
        largest = np.nan_to_num(sizes).prod(axis=1).max() * max(1, self.view.scale) ** 2
        is_large = largest > _DECODED_AHEAD_PIXELS
        decoded = map(self._decode, contents) if is_large else stream(self._decode, contents, 2)
        observer.info(
            f"Detecting in {counted(len(contents), 'image')}, at {self.view.scale:.0%} of full "
            f"size ({describe(self._device, self._dtype)})"
        )
        reuse_memory()
        with observer.progress("Detecting", len(contents)) as advance:
            for pixels in decoded:
                if isinstance(pixels, str):
                    yield pixels
                else:
                    found = detect_in(pixels, self._detector, self.view, self._dtype, min_score)
                    yield pixels, found
                advance(1)

    def _decode(self, content: Content) -> Pixels | str:
        try:
            return content.fault or self.view.pixels(content)
        except UnreadableImageError as error:
            return str(error)


def predict_det(
    data: AnyPath = ".",
    *,
    checkpoint: AnyPath,
    out: AnyPath | None = None,
    min_score: float = MIN_SCORE,
    scale: float | None = None,
    pictures: int = 100,
    picture_score: float = 0.3,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> Prediction:
    """Detect objects, and write them as a manifest, as DOTA submission files and as pictures.

    Args:
        data: An image, a folder of images, or a manifest, COCO or YOLO file that lists them.
        checkpoint: The output folder of `train_det`, or the checkpoint in it.
        out: The folder to write into; by default `labelclean-out/predict-det`.
        min_score: Less sure detections are left out.
        scale: The images' scale, where their resolution is not that of the training images.
        pictures: How many images to draw.
        picture_score: Less sure detections are not drawn.
        reading: How a dataset file is read.
        embedding: The bands, device and precision.
        observer: Hears progress and warnings.
    """
    require_range("--min-score", min_score, 0, 1)
    require_range("--picture-score", picture_score, 0, 1)
    require_range("--pictures", pictures, 0)
    recorder, folder = Recorder(observer), OutputFolder(out, "predict-det")
    files = _images_in(Path(data), reading or ReadOptions(), recorder)
    predictor = Predictor(checkpoint, scale, embedding or EmbedOptions())
    names = submission.image_names(files)
    drawn = [f"pictures/{safe_name(name)}.jpg" for name in names[:pictures]]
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
            pixels, found[files[number]] = result
            if number < pictures:
                corners, scores, labels = result[1].scoring(picture_score)
                (scratch / "pictures").mkdir(exist_ok=True)
                draw_detections(
                    pixels, corners * predictor.view.scale, scores, labels, predictor.classes
                ).save(scratch / drawn[number], quality=90)
        report_unreadable(list(faults.items()), data, recorder)
        table = _table(found, predictor.classes)
        # A path that differs from its file is written relative to the output folder.
        dataset = Dataset(table.assign(path=""), table["path"].tolist(), Path(data), "manifest")
        submission.write(
            dataset.samples(),
            dict(zip(files, names, strict=True)),
            predictor.classes,
            scratch / "dota",
        )
        table = dataset.rows_from(folder.path)
        counts = table["label"].value_counts()
        summary = {
            "format_version": FORMAT_VERSION,
            "source": str(data),
            "checkpoint": str(predictor.file),
            "images": len(found),
            "unreadable": len(files) - len(found),
            "detections": int(dataset.is_sample.sum()),
            "classes": {name: int(counts.get(name, 0)) for name in predictor.classes},
            "warnings": recorder.warnings,
            "settings": {"min_score": min_score, **predictor.view.settings},
            "versions": versions(),
        }
        write_exact(table, scratch / PREDICTIONS_NAME)
        write_json(scratch / "summary.json", summary)
    return Prediction(folder.path, table, summary)


def _images_in(source: Path, reading: ReadOptions, observer: Observer) -> list[str]:
    """A folder's images are taken whether or not they are annotated."""
    if source.is_file() and is_image_file(str(source)):
        return [str(source.parent.resolve() / source.name)]
    if source.is_dir() and not (source / MANIFEST_NAME).is_file():
        tree = Tree(source).with_images
        if not tree.images:
            raise InputError(f"{source} holds no images. Name an image, or a folder of them.")
        return sorted(tree.path(route) for route in tree.images)
    return sorted(set(read_dataset(source, reading, observer, changes_labels=False).files))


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
