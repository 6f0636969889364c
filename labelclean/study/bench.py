"""Comparing the methods on a user's own data, under planted noise."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.api.inject import with_split, with_truth
from labelclean.cleaning.evidence import gather_with_copies
from labelclean.cleaning.guards import require_apart, require_judgeable
from labelclean.cleaning.trainers import TrainerFactory
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.dataset.tabular import write_for_spreadsheet
from labelclean.errors import InputError, TooLittleDataError
from labelclean.formats import read_dataset
from labelclean.formats.manifest import MANIFEST_NAME
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.versions import versions
from labelclean.settings import (
    AnyPath,
    EmbedOptions,
    Grid,
    MethodOptions,
    ReadOptions,
    TrainOptions,
    each_path,
)
from labelclean.study import projection, tables
from labelclean.study.cells import Cell, Noise, SplitDataset
from labelclean.study.page import write_study_report
from labelclean.wording import listing

FORMAT_VERSION = 1

_OUTPUT_FILES = ("results.csv", "means.csv", "wins.csv", "summary.json", "report.html", "map.png")


@dataclass(frozen=True)
class Study:
    """What `bench` wrote."""

    out: Path
    results: pd.DataFrame  # every run
    means: pd.DataFrame  # over the seeds
    summary: dict[str, Any]


def bench(
    data: AnyPath | Sequence[AnyPath] = ".",
    *,
    out: AnyPath | None = None,
    grid: Grid | None = None,
    features: AnyPath | None = None,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    training: TrainOptions | None = None,
    parameters: MethodOptions | None = None,
    observer: Observer | None = None,
) -> Study:
    """Run noise types by rates by methods by seeds, and say which method suits the data.

    Runs that were finished in `out` before are not repeated.

    Args:
        data: One dataset or several, whose labels are taken as true.
        out: The folder to write into; by default `labelclean-out/bench`.
        grid: What to run; by default the published study's grid.
        features: The user's own features, for a single dataset.

    The other arguments are those of `detect`.
    """
    sources = list(dict.fromkeys(each_path(data)))
    if not sources or (features is not None and len(sources) > 1):
        raise InputError("Name at least one dataset and, with --features, exactly one.")
    grid, parameters, recorder = grid or Grid(), parameters or MethodOptions(), Recorder(observer)
    folder = OutputFolder(out, "bench")
    datasets = [
        with_truth(
            read_dataset(s, reading or ReadOptions(), recorder).without_empty_images(), recorder
        )
        for s in sources
    ]
    for dataset in datasets:
        require_judgeable(dataset)
        require_apart(folder, dataset)
    folder.reserve(_OUTPUT_FILES, inputs=(*sources, features))
    trainers = TrainerFactory(
        training or TrainOptions(), embedding or EmbedOptions(), folder, recorder
    )

    rows = [
        {"dataset": name, **row}
        for name, dataset in zip(_names(datasets), datasets, strict=True)
        for row in _run(name, dataset, grid, features, parameters, trainers)
    ]
    if not rows:
        raise InputError(
            "Every setting leaves too little to judge. Use more data, or a milder grid."
        )
    results = pd.DataFrame(rows).astype(dict.fromkeys(tables.METRICS, float))
    means = tables.over_seeds(results)
    wins = tables.wins_and_losses(means)
    recorder.info("Drawing the report")
    mapped = projection.project(means, grid.seed)
    _caution(results, mapped is not None, recorder)
    content = {
        "format_version": FORMAT_VERSION,
        "sources": [str(dataset.source) for dataset in datasets],
        "setting_count": len(means.drop_duplicates(tables.SETTING)),
        "recommended": tables.recommend(means),
        "wins": {
            metric: cells.drop(columns="metric").set_index("method").to_dict("index")
            for metric, cells in wins.groupby("metric", sort=False)
        },
        "map": None if mapped is None else projection.projection_name(),
        "warnings": recorder.warnings,
        "settings": asdict(grid) | trainers.settings | asdict(parameters),
        "versions": versions(),
    }
    means = means if mapped is None else mapped
    with folder.publishing() as scratch:
        for name, table in (("results", results), ("means", means), ("wins", wins)):
            write_for_spreadsheet(table.round(6), scratch / f"{name}.csv")
        write_json(scratch / "summary.json", content)
        write_study_report(scratch, results, means, mapped, content)
    return Study(folder.path, results, means, content)


def _names(datasets: list[Dataset]) -> list[str]:
    """Name each dataset after its file or folder or, if two would clash, by its whole path."""
    paths = [dataset.source.resolve() for dataset in datasets]
    short = [(path.parent if path.name == MANIFEST_NAME else path).name for path in paths]
    if len(set(paths)) < len(paths):
        raise InputError("One dataset is named twice. Name each once.")
    return short if len(set(short)) == len(short) else [str(d.source) for d in datasets]


def _run(
    name: str,
    dataset: Dataset,
    grid: Grid,
    features: AnyPath | None,
    parameters: MethodOptions,
    trainers: TrainerFactory,
) -> Iterator[dict[str, Any]]:
    observer = trainers.observer
    gathered = embedded = gather_with_copies(
        dataset, trainers.embedding, observer, features, pixels_in=trainers.pixels_in
    )
    if trainers.pixels_in and ("posterior" in grid.methods or "instance" in grid.types):
        usual = replace(
            trainers.embedding, backbone=None, weights=None, input_size=None, batch_size=None
        )
        embedded = gather_with_copies(dataset, usual, observer)
    if not dataset.training.all():
        observer.info(f"{name} is already split, and keeps its split")
    noises = [
        Noise(kind, sparsity)
        for kind in grid.types
        for sparsity in (grid.sparsities if kind == "asym" else (0,))
    ]
    settings = list(itertools.product(grid.imbalances, noises, grid.rates))
    # One bar covers the study. Only fine-tuning is slow enough to show its epochs beneath it.
    quiet = trainers if trainers.pixels_in else replace(trainers, observer=Observer())
    with (
        Cache(
            trainers.folder.path / ".bench-progress", "runs", FORMAT_VERSION, observer
        ) as finished,
        observer.progress(name, len(settings) * grid.seeds * len(grid.methods)) as advance,
    ):
        for seed in range(grid.seed, grid.seed + grid.seeds):
            split = (
                with_split(
                    dataset,
                    grid.split,
                    seed,
                    observer if features is None else Observer(),
                    trainers.embedding,
                )
                if dataset.training.all()
                else dataset
            )
            if SPLITS.index("test") not in split.splits:
                observer.warn(f"{name} has no test rows, so retrained accuracy is not measured.")
            data = SplitDataset(split, gathered, embedded, seed)
            for imbalance, noise, rate in settings:
                cell = Cell(data, noise, rate, imbalance, quiet)
                place = {"imbalance": imbalance, "noise": str(noise), "rate": rate}
                try:
                    for method, figures in cell.figures(grid.methods, parameters, finished):
                        yield {**place, "method": method, "seed": seed, **figures}
                        advance(1)
                except TooLittleDataError as error:
                    where = f"{name} at {rate:.0%} {noise}, imbalance {imbalance:g}, seed {seed}"
                    observer.warn(f"Left out {where}. {error}")


def _caution(results: pd.DataFrame, mapped: bool, observer: Observer) -> None:
    unidentifiable = results[~results["identifiable"]].drop_duplicates(tables.SETTING)
    if len(unidentifiable):
        names = [
            f"{row.dataset} at {row.rate:.0%} {row.noise}" for row in unidentifiable.itertuples()
        ]
        observer.warn(
            "A wrong label is as frequent as the right one in some class, so no method can "
            f"identify the truth: {listing(names)}"
        )
    if mapped and projection.projection_name() != "UMAP":
        observer.warn("The map is drawn with PCA. For UMAP, run: pip install umap-learn")
