"""The DLD paper's study, on a user's own data: one detector, under planted noise, by loss."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean import __version__
from labelclean.api.inject import with_truth
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import write_exact
from labelclean.detector import annotated, recipes
from labelclean.detector.training.data import DetectorData, split_scenes
from labelclean.errors import InputError
from labelclean.probe.backbones import resolve_backbone
from labelclean.runtime.device import choose_device
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.processes import ProcessGroup
from labelclean.runtime.versions import versions
from labelclean.settings import AnyPath, DetectorGrid, DetectorOptions, EmbedOptions, ReadOptions
from labelclean.study.detector_tables import ResultsTable, tables
from labelclean.study.detector_trials import TrialRunner, planned
from labelclean.wording import counted

FORMAT_VERSION = 1


@dataclass(frozen=True)
class DetectorStudy:
    """What `bench_det` wrote."""

    out: Path
    results: pd.DataFrame  # every run
    tables: list[ResultsTable]
    summary: dict[str, Any]


def bench_det(
    data: AnyPath = ".",
    *,
    val: AnyPath | None = None,
    out: AnyPath | None = None,
    grid: DetectorGrid | None = None,
    detector: DetectorOptions | None = None,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> DetectorStudy:
    """Train a detector under planted noise with each loss, and compare their validation mAP.

    Runs that were finished in `out` are not repeated, and an unfinished one goes on.

    Args:
        data: An object dataset, whose labels are taken as true.
        out: The folder to write into; by default `labelclean-out/bench-det`.
        grid: What to run; by default the rates and losses of the paper's main table.

    The other arguments are those of `train_det`.
    """
    if ProcessGroup.from_environment().size > 1:
        raise InputError(
            "bench-det runs in one process. To use several GPUs, start it once for each, with "
            "its own CUDA_VISIBLE_DEVICES and --rates, and then once with all the rates."
        )
    grid, options = grid or DetectorGrid(), detector or DetectorOptions()
    reading, embedding = reading or ReadOptions(), embedding or EmbedOptions()
    recorder, folder = Recorder(observer), OutputFolder(out, "bench-det")
    recipe = recipes.choose(options, embedding.batch_size, choose_device(embedding.device).type, 1)
    backbone = resolve_backbone(embedding, recipe.architecture.backbone)
    whole = with_truth(annotated.read_objects(data, reading, recorder), recorder)
    other = None if val is None else annotated.read_objects(val, reading, recorder)
    folder.reserve(("results.csv", "tables.md", "summary.json"), inputs=(data, val))
    scenes = split_scenes(whole, other, folder.path, recorder)
    settings = {
        **asdict(
            replace(recipe, architecture=replace(recipe.architecture, backbone=backbone.name))
        ),
        "weights_sha256": backbone.weights_sha256,
        "bands": embedding.bands,
        "pixel_range": embedding.pixel_range,
    }
    runs = folder.path / f"runs-{_identity(scenes, settings)}"
    runner = TrialRunner(
        runs, *_training_and_validation(whole, other, scenes), options, embedding, recorder
    )

    trials, rows = planned(grid), []
    epochs = counted(recipe.schedule.epochs, "epoch")
    recorder.info(f"{counted(len(trials), 'run')} of {epochs}, in {runs}")
    for number, trial in enumerate(trials, 1):
        recorder.info(f"Run {number}/{len(trials)}: {trial.name}")
        rows.append({**asdict(trial), "usual_topk": trial.has_usual_topk, **runner.run(trial)})
        results = pd.DataFrame(rows).astype(dict.fromkeys(("topk", "el", "map50"), float))
        summary = {
            "format_version": FORMAT_VERSION,
            "source": str(whole.source),
            "folder": runs.name,
            "runs_planned": len(trials),
            "runs": rows,
            "warnings": recorder.warnings,
            "settings": asdict(grid) | {"detector": settings},
            "versions": versions(),
        }
        laid_out = tables(results)
        with folder.publishing() as scratch:
            write_exact(results.round(6), scratch / "results.csv")
            write_json(scratch / "summary.json", summary)
            heading = "# Validation mAP50 after the last epoch, in percent\n"
            text = "\n".join([heading, *(table.markdown() for table in laid_out)])
            (scratch / "tables.md").write_text(text, encoding="utf-8")
    return DetectorStudy(folder.path, results, laid_out, summary)


def _identity(scenes: DetectorData, settings: dict[str, Any]) -> str:
    """Changes with the data or the recipe, so that a resumed study never mixes two of either."""
    settings = json.loads(json.dumps(settings), parse_int=float)  # 1 and 1.0 are one setting
    digest = hashlib.sha256(json.dumps([__version__, settings, len(scenes.training)]).encode())
    for scene in (*scenes.training, *scenes.validation):
        digest.update(scene.content.digest + scene.corners.astype("<f4").tobytes())
        digest.update(json.dumps([scene.truth.tolist(), scene.difficult.tolist()]).encode())
    return digest.hexdigest()[:10]


def _training_and_validation(
    whole: Dataset, other: Dataset | None, scenes: DetectorData
) -> tuple[Dataset, Dataset]:
    """Return the training and the validation rows, which every run shares."""

    def with_only(dataset: Dataset, files: set[str]) -> Dataset:
        return dataset.select(images=pd.Series(dataset.image_files).isin(files).to_numpy())

    training = annotated.in_split(whole, "train", Observer())
    measured = annotated.in_split(whole if other is None else other, "auto", Observer())
    measured = measured if scenes.split is None else training
    return (
        with_only(training, {scene.content.file for scene in scenes.training}),
        with_only(measured, {scene.content.file for scene in scenes.validation}),
    )
