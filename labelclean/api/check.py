"""The gate for CI."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labelclean.cleaning.outputs import OUTPUT_FILES, Detection, write_outputs
from labelclean.cleaning.request import Request
from labelclean.cleaning.steps import audit
from labelclean.cleaning.summary import summarise
from labelclean.errors import InputError
from labelclean.report import gate_formats
from labelclean.report.withdrawal import withdraw_verdict
from labelclean.rules.baseline import read_baseline, write_baseline
from labelclean.rules.gate import apply_gate
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import (
    BASELINE_NAME,
    REPORT_LIMIT,
    Action,
    AnyPath,
    EmbedOptions,
    GateOptions,
    MethodName,
    MethodOptions,
    Numbers,
    ReadOptions,
    TrainOptions,
)


@dataclass(frozen=True)
class Check:
    """What `check` found."""

    out: Path
    passed: bool
    violations: list[dict[str, Any]]
    summary: dict[str, Any]
    detection: Detection


def check(
    data: AnyPath | Any | None = None,
    *,
    out: AnyPath | None = None,
    gate: GateOptions | None = None,
    baseline: AnyPath | None = None,
    update_baseline: bool = False,
    method: MethodName | None = None,
    action: Action | None = None,
    fix: Sequence[str] = (),
    by: str | Sequence[str] = (),
    features: Numbers | None = None,
    pred_probs: Numbers | None = None,
    predictions: AnyPath | None = None,
    from_train: AnyPath | None = None,
    decisions: AnyPath | Sequence[AnyPath] = (),
    report_limit: int = REPORT_LIMIT,
    seed: int = 0,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    training: TrainOptions | None = None,
    parameters: MethodOptions | None = None,
    observer: Observer | None = None,
) -> Check:
    """Apply the gate's rules. Writes what `detect` does, and SARIF, JUnit and Markdown.

    Args:
        out: The folder to write into; by default `labelclean-out/check`.
        gate: The limits, and the rules' severities.
        baseline: A file of what was accepted before. Only what has changed since is judged.
        update_baseline: Accept the dataset as it is, into `baseline` or else into
            `labelclean-baseline.txt`.
        method: By default the baseline's, or else `posterior`.

    The other arguments are those of `detect`. A gate that fails raises nothing: see `passed`.
    """
    folder, recorder = OutputFolder(out, "check"), Recorder(observer)
    if ProcessGroup.from_environment().leads:
        withdraw_verdict(folder)  # at once, so that not even a kill leaves an old one
    embedding = embedding or EmbedOptions()
    file = Path(baseline or BASELINE_NAME) if baseline or update_baseline else None
    earlier = read_baseline(file) if file and (file.exists() or not update_baseline) else None
    if earlier is not None:
        method, embedding = method or earlier.settings.get("method"), earlier.completing(embedding)
    reference = None if update_baseline else earlier
    if reference is not None and from_train is not None:
        raise InputError(
            "The run in --from-train has learnt from the changed samples, so they would vouch "
            "for themselves. Leave out --from-train or --baseline."
        )
    request = Request.from_arguments(locals() | {"method": method or "posterior"})
    if file is None and Path(BASELINE_NAME).is_file():
        recorder.warn(
            f"{BASELINE_NAME} is here, and is not used. To use it, pass --baseline {BASELINE_NAME}"
        )
    outputs = (*OUTPUT_FILES, *gate_formats.FILES.values())
    found = audit(request, folder, outputs, recorder, reference, file)

    verdict, updated = apply_gate(found.context, found.problems), False
    known = set(verdict.known)
    if file is not None and update_baseline:
        verdict = verdict.accepted()
        entries = list(verdict.baseline_entries())
        if earlier is not None:  # what was accepted under rules that did not run still is
            entries += [
                (*key, note) for key, note in earlier.findings.items() if key[0] in verdict.skipped
            ]
        if updated := not verdict.new:
            settings = {"method": request.method, **found.settings}
            write_baseline(file, found.context.dataset, found.context.keys, entries, settings)

    summary = summarise(found, recorder.warnings)
    record = {"baseline": file and str(file), "baseline_updated": updated, **verdict.record()}
    summary |= {"gate": record, "not_checked": record["not_checked"]}
    with folder.publishing() as scratch:
        detection = write_outputs(found, summary, folder.path, scratch, known)
        for kind, name in gate_formats.FILES.items():
            (scratch / name).write_text(gate_formats.render(summary, kind), encoding="utf-8")
    found.trainers.discard_checkpoints()
    return Check(folder.path, record["passed"], record["violations"], summary, detection)
