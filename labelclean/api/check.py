"""The gate for CI."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from labelclean.cleaning import summary
from labelclean.cleaning.examination import Examination, Request
from labelclean.cleaning.guards import require_judgeable
from labelclean.cleaning.results import OUTPUT_FILES, Detection, Results
from labelclean.errors import InputError, TooLittleDataError
from labelclean.report import gate_formats
from labelclean.report.review_page import Remark
from labelclean.rules import gate as rules
from labelclean.rules.baseline import Changes, read_baseline, write_baseline
from labelclean.rules.subject import Opinion, Subject, Violation
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.runtime.processes import Team
from labelclean.runtime.versions import versions
from labelclean.settings import (
    BASELINE_NAME,
    LABEL_RULES,
    REPORT_LIMIT,
    Action,
    AnyPath,
    EmbedOptions,
    GateOptions,
    MethodName,
    MethodOptions,
    ReadOptions,
    TrainOptions,
)


@dataclass(frozen=True)
class Check:
    """What `check` found. `detection` is None if no selected rule needed the labels judged."""

    out: Path
    passed: bool
    violations: list[dict[str, Any]]
    summary: dict[str, Any]
    detection: Detection | None


def check(
    data: AnyPath | None = None,
    *,
    out: AnyPath | None = None,
    gate: GateOptions | None = None,
    baseline: AnyPath | None = None,
    update_baseline: bool = False,
    method: MethodName | None = None,
    action: Action | None = None,
    features: AnyPath | None = None,
    pred_probs: AnyPath | None = None,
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
    if Team.from_environment().leads:  # first of all, so that not even a kill leaves an old verdict
        OutputFolder(out, "check").withdraw(gate_formats.VERDICT_FILES)
    gate, embedding = gate or GateOptions(), embedding or EmbedOptions()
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
    request = Request(
        method=method or "posterior",
        action=action,
        features=features,
        pred_probs=pred_probs,
        from_train=from_train,
        decisions=decisions,
        report_limit=report_limit,
        seed=seed,
        reading=reading or ReadOptions(),
        embedding=embedding,
        training=training or TrainOptions(),
        parameters=parameters or MethodOptions(),
    )
    examination = Examination(data, request, OutputFolder(out, "check"), Recorder(observer))
    if file is None and Path(BASELINE_NAME).is_file():
        examination.observer.warn(
            f"{BASELINE_NAME} is here, and is not used. To use it, pass --baseline {BASELINE_NAME}"
        )
    if reference is not None:  # before embedding, which can take long
        reference.require_same(reference.settings | examination.foreseen)
    judges = any(gate.severity_of(rule) != "off" for rule in LABEL_RULES)
    if judges:
        _require_judgeable(examination)
    examination.prepare((*OUTPUT_FILES, *gate_formats.FILES.values()), file)

    changes = None
    settings = {"method": request.method, **examination.gathered.settings}
    if reference is not None:
        reference.require_same(settings)
        changes = reference.compare(examination.whole, examination.keys)
    results = Results(examination, changes) if judges else None
    outcome = rules.run_rules(_subject(examination, results, changes, gate))
    if file is not None and update_baseline:
        outcome = outcome.accepted()
        entries = list(outcome.baseline_entries())
        if earlier is not None:  # what was accepted under rules that did not run still is
            entries += [
                (*key, note) for key, note in earlier.findings.items() if key[0] in outcome.skipped
            ]
        if not outcome.new:
            write_baseline(file, examination.whole, examination.keys, entries, settings)
    return _publish(examination, results, outcome, file, update_baseline and not outcome.new)


def _require_judgeable(examination: Examination) -> None:
    try:
        require_judgeable(examination.samples)
    except InputError as error:
        raise TooLittleDataError(
            f"{error} To check only files, boxes and copies, name those rules with --select."
        ) from error


def _subject(
    examination: Examination, results: Results | None, changes: Changes | None, gate: GateOptions
) -> Subject:
    whole, gathered = examination.whole, examination.gathered
    faults = np.full(len(whole), "", dtype=object)
    faults[examination.sample_rows] = gathered.faults
    if gathered.rendering is not None and len(empty := np.flatnonzero(~whole.is_sample)):
        # No crop is cut from an image without objects, so nothing has decoded it yet.
        faults[empty] = examination.copies.select(empty).faults
    opinion = None
    if results is not None:
        doubt = np.zeros(len(whole))
        doubt[examination.sample_rows] = results.judgement.error_probabilities
        table = results.assessment.reindex(whole.rows.index)
        opinion = Opinion(
            table, doubt, results.summary["weak"], results.summary["indistinguishable"]
        )
    return Subject(
        dataset=whole,
        files=examination.files,
        keys=examination.keys,
        faults=faults.tolist(),
        review=examination.review,
        changes=changes,
        opinion=opinion,
        features=None if whole.has_objects else gathered.evidence.features,
        thumbnails=None if whole.has_objects else gathered.evidence.thumbnails,
        copies=lambda: examination.copies,
        images_were_decoded=gathered.rendering is not None,
        options=gate,
        observer=examination.observer,
    )


def _publish(
    examination: Examination,
    results: Results | None,
    outcome: rules.Outcome,
    baseline: Path | None,
    updated: bool,
) -> Check:
    record = {"baseline": baseline and str(baseline), "baseline_updated": updated, **outcome.record}
    content = (
        results.summary
        if results
        else {
            **summary.heading(None, examination.whole),
            "samples": len(examination.samples),
            "warnings": examination.observer.warnings,
            "settings": examination.gathered.settings,
            "versions": versions(),
        }
    )
    content["gate"] = record
    with examination.folder.publishing() as scratch:
        detection = results.write(scratch, _remarks(outcome, updated)) if results else None
        if detection is None:
            write_json(scratch / "summary.json", content)
        for kind, name in gate_formats.FILES.items():
            (scratch / name).write_text(gate_formats.render(content, kind), encoding="utf-8")
    examination.workshop.discard_checkpoints()
    return Check(
        examination.folder.path, record["passed"], record["violations"], content, detection
    )


def _remarks(outcome: rules.Outcome, with_known: bool) -> dict[int, list[Remark]]:
    """List what a decision could settle, errors first. Of a pair, either may be the one to go."""

    def urgency(violation: Violation) -> tuple[bool, bool]:
        return outcome.severity(violation) != "error", violation.rule != "wrong-label"

    remarks: dict[int, list[Remark]] = {}
    violations = [*outcome.new, *outcome.known * with_known]
    for violation in sorted(violations, key=urgency):
        for row in (
            () if violation.of_images and outcome.subject.dataset.has_objects else violation.rows
        ):
            partner = next((other for other in violation.rows if other != row), None)
            remarks.setdefault(row, []).append(Remark(violation.rule, partner))
    return remarks
