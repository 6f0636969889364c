"""Finding wrong labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.dataset.formats import read_dataset
from labelclean.dataset.images import Rendering
from labelclean.dataset.tabular import write_exact, write_for_spreadsheet
from labelclean.methods import METHODS
from labelclean.methods.judging import judge
from labelclean.report.page import write_report
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.settings import (
    Action,
    AnyPath,
    EmbedOptions,
    MethodName,
    ReadOptions,
    require_choice,
)
from labelclean.workflows import findings, summary
from labelclean.workflows.evidence import gather
from labelclean.workflows.guards import require_apart, require_judgeable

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
    data: AnyPath = ".",
    *,
    out: AnyPath | None = None,
    method: MethodName = "posterior",
    action: Action = "drop",
    features: AnyPath | None = None,
    pred_probs: AnyPath | None = None,
    seed: int = 0,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> Detection:
    """Find wrong labels, and write findings, a cleaned manifest, a summary and a report.

    Args:
        data: Class folders, or a manifest.
        out: The folder to write into; by default `labelclean-out/detect`.
        method: The method that judges the labels.
        action: What `cleaned.csv` does with a wrong training label.
        features: The user's own features, as a table or a `.npy` file.
        pred_probs: The user's own out-of-fold probabilities, likewise.
        seed: Seeds whatever is random in the method.
        reading: How the dataset is read.
        embedding: How images become features.
        observer: Hears progress and warnings. Nothing is printed.

    Raises:
        InputError: The input cannot be used. The message says why, and what to do.
    """
    require_choice("--method", method, MethodName)
    require_choice("--action", action, Action)
    reading, embedding = reading or ReadOptions(), embedding or EmbedOptions()
    recorder = Recorder(observer)
    dataset = read_dataset(data, reading, recorder)
    require_judgeable(dataset)
    folder = OutputFolder(out, "detect")
    require_apart(folder, dataset)
    folder.reserve(OUTPUT_FILES, inputs=(dataset.source, features, pred_probs))

    gathered = gather(dataset, embedding, recorder, features, pred_probs)
    judgement = judge(METHODS[method](), gathered.evidence, recorder)
    for caution in summary.cautions(dataset, judgement):
        recorder.warn(caution)

    manifest = dataset.rows_from(folder.path)
    assessment = findings.assess(dataset, judgement, gathered.faults)
    ranked = findings.rank(manifest, assessment)
    cleaned, changes = findings.clean(dataset, manifest, assessment, action)
    counts = summary.estimated_counts(dataset, judgement)
    content = {
        "format_version": summary.FORMAT_VERSION,
        "method": method,
        "source": str(dataset.source),
        "input_format": dataset.format,
        **summary.figures(dataset, judgement, assessment, counts),
        "dropped": int((changes["action"] == "drop").sum()),
        "relabelled": int((changes["action"] == "relabel").sum()),
        "warnings": recorder.warnings,
        "settings": {
            "action": action,
            "seed": seed,
            "group_regex": reading.group_regex,
            **gathered.settings,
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
    ranked, cleaned, changes = (t.reset_index(drop=True) for t in (ranked, cleaned, changes))
    return Detection(folder.path, ranked, cleaned, changes, content)
