"""Finding wrong labels."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.dataset.formats import read_dataset
from labelclean.dataset.images import Rendering
from labelclean.dataset.tabular import write_exact, write_for_spreadsheet
from labelclean.errors import InputError
from labelclean.methods import METHODS
from labelclean.methods.judging import judge
from labelclean.methods.posing import among, pose
from labelclean.report.page import write_report
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.settings import (
    Action,
    AnyPath,
    EmbedOptions,
    MethodName,
    MethodOptions,
    ReadOptions,
    TrainOptions,
    require_choice,
    require_range,
)
from labelclean.workflows import findings, summary
from labelclean.workflows.evidence import gather
from labelclean.workflows.guards import require_apart, require_judgeable
from labelclean.workflows.runs import open_run
from labelclean.workflows.training import Workshop

OUTPUT_FILES = ("findings.csv", "cleaned.csv", "changes.csv", "summary.json", "report.html")


@dataclass(frozen=True)
class Detection:
    """What `detect` wrote. Paths in the tables are relative to `out`, or absolute."""

    out: Path
    findings: pd.DataFrame
    cleaned: pd.DataFrame
    changes: pd.DataFrame
    summary: dict[str, Any]


def detect(
    data: AnyPath | None = None,
    *,
    out: AnyPath | None = None,
    method: MethodName = "posterior",
    action: Action | None = None,
    features: AnyPath | None = None,
    pred_probs: AnyPath | None = None,
    from_train: AnyPath | None = None,
    seed: int = 0,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    training: TrainOptions | None = None,
    parameters: MethodOptions | None = None,
    observer: Observer | None = None,
) -> Detection:
    """Find wrong labels, and write findings, a cleaned manifest, a summary and a report.

    Args:
        data: A dataset in any format. By default what `from_train` was trained on, or else
            the current folder.
        out: The folder to write into; by default `labelclean-out/detect`.
        method: The method that judges the labels.
        action: What `cleaned.csv` does with a wrong training label. By default images are
            dropped, and objects relabelled.
        features: The user's own features, as a table or a `.npy` file.
        pred_probs: The user's own out-of-fold probabilities, likewise.
        from_train: The output folder of `train`, whose evidence is used without training again.
        seed: Seeds any training.
        reading: How the dataset is read.
        embedding: How images become features.
        training: The probe that the published methods train.
        parameters: Those methods' own parameters.
        observer: Hears progress and warnings. Nothing is printed.

    Raises:
        InputError: The input cannot be used. The message says why, and what to do.
    """
    require_choice("--method", method, MethodName)
    if action is not None:
        require_choice("--action", action, Action)
    require_range("--seed", seed, 0)
    reading, embedding = reading or ReadOptions(), embedding or EmbedOptions()
    parameters, chosen = parameters or MethodOptions(), METHODS[method]
    recorder = Recorder(observer)
    if from_train is not None:
        if features or pred_probs or training not in (None, TrainOptions()):
            recorder.info("With --from-train, options for features and training are not used.")
        features = pred_probs = None
    if pred_probs is not None and method not in ("posterior", "cl"):
        raise InputError(
            f"--method {method} watches a model train, so it cannot use --pred-probs. "
            "Pass --features instead, or choose posterior or cl."
        )
    run = None if from_train is None else open_run(Path(from_train))
    if run is not None:
        run.require(method)
        parameters = run.options(parameters)
        if data is None:
            data, reading = (
                run.manifest,
                ReadOptions(group_regex=run.summary["settings"]["group_regex"]),
            )
    whole = read_dataset("." if data is None else data, reading, recorder)
    dataset = whole.samples()
    action = action or ("relabel" if dataset.has_objects else "drop")
    require_judgeable(dataset)
    folder = OutputFolder(out, "detect")
    require_apart(folder, dataset)
    folder.reserve(OUTPUT_FILES, inputs=(dataset.source, features, pred_probs))

    workshop = Workshop(training or TrainOptions(), embedding, folder, recorder)
    if run is None:
        gathered = gather(dataset, embedding, recorder, features, pred_probs, workshop.pixels_in)
        posed = pose(gathered.evidence, chosen.sees_small_classes)
        records = chosen.record(posed.problem, workshop.trainer(gathered, posed, seed), parameters)
    else:
        gathered, saved = run.evidence(dataset, recorder)
        posed = pose(gathered.evidence, chosen.sees_small_classes)
        records = {name: values[posed.samples] for name, values in saved.items()}
        if "pred_probs" in records:
            records["pred_probs"] = among(records["pred_probs"], posed.classes)
    judgement = judge(chosen, posed, records, parameters, recorder)
    for caution in summary.cautions(dataset, judgement):
        recorder.warn(caution)

    manifest = whole.rows_from(folder.path)
    assessment = findings.assess(dataset, judgement, gathered.faults)
    ranked = findings.rank(manifest[whole.is_sample].reset_index(drop=True), assessment)
    cleaned, changes = findings.clean(whole, manifest, assessment, action)
    counts = summary.estimated_counts(dataset, judgement)
    content = {
        "format_version": summary.FORMAT_VERSION,
        "method": method,
        "source": str(dataset.source),
        "input_format": dataset.format,
        **summary.figures(dataset, judgement, assessment, counts),
        "dropped": int((changes["action"] == "drop").sum()),
        "relabelled": int((changes["action"] == "relabel").sum()),
        "ignored": int((changes["action"] == "ignore").sum()),
        "warnings": recorder.warnings,
        "settings": {
            "action": action,
            "seed": seed,
            "group_regex": reading.group_regex,
            **(workshop.settings if records and run is None else {}),
            **gathered.settings,
            **(asdict(parameters) if method != "posterior" else {}),
        },
        "versions": summary.versions(),
    }
    rendering = gathered.rendering or Rendering(embedding.bands, embedding.pixel_range)
    with folder.publishing() as scratch:
        write_for_spreadsheet(ranked, scratch / "findings.csv")
        write_exact(cleaned, scratch / "cleaned.csv")
        write_for_spreadsheet(changes, scratch / "changes.csv")
        write_json(scratch / "summary.json", content)
        write_report(scratch / "report.html", dataset, ranked, content, counts, rendering)
    workshop.discard_checkpoints()
    ranked, cleaned, changes = (t.reset_index(drop=True) for t in (ranked, cleaned, changes))
    return Detection(folder.path, ranked, cleaned, changes, content)
