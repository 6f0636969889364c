"""Finding a dataset's problems."""

from collections.abc import Sequence
from typing import Any

from labelclean.cleaning.outputs import OUTPUT_FILES, Detection, write_outputs
from labelclean.cleaning.request import Request
from labelclean.cleaning.steps import audit
from labelclean.cleaning.summary import summarise
from labelclean.rules.registry import RULES, skipped_rules
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder
from labelclean.settings import (
    REPORT_LIMIT,
    Action,
    AnyPath,
    EmbedOptions,
    GateOptions,
    MethodName,
    MethodOptions,
    Numbers,
    ReadOptions,
    RuleName,
    TrainOptions,
)


def detect(
    data: AnyPath | Any | None = None,
    *,
    out: AnyPath | None = None,
    method: MethodName = "posterior",
    select: Sequence[RuleName] | None = None,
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
) -> Detection:
    """Find wrong labels and other problems. Writes them, a cleaned manifest and a report.

    Args:
        data: The path of a dataset in any format, a DataFrame with a manifest's columns, or a
            torchvision `ImageFolder`. With `features` or `pred_probs`, labels alone will do. By
            default what `from_train` was trained on, or else the current folder.
        out: The folder to write into; by default `labelclean-out/detect`.
        method: The method that judges the labels.
        select: The only rules to run.
        action: What `cleaned.csv` does with a wrong training label. By default images are
            dropped, and objects relabelled.
        fix: More rules whose sure fixes go into `cleaned.csv`. `none` leaves out the usual ones.
        by: Columns or COCO attributes, such as an annotator, for whose values to give the noise.
        features: The user's own features: a table or `.npy` file, an array, a tensor or a
            DataFrame.
        pred_probs: The user's own out-of-fold probabilities, likewise.
        predictions: The output of the user's own detector, as more evidence on the boxes.
        from_train: The output folder of `train`, whose evidence is used without training again.
        decisions: Files saved from a report, or back from annotators, the latest last. They
            overrule the method.
        report_limit: The most suspects that `report.html` holds.
        seed: Seeds any training.
        reading: How the dataset is read.
        embedding: How images become features.
        training: The probe that the published methods train.
        parameters: Those methods' own parameters.
        observer: Receives progress and warnings. Nothing is printed.

    Raises:
        InputError: The input cannot be used. The message says why, and what to do.
    """
    gate = GateOptions(select=None if select is None else tuple(select))
    request = Request.from_arguments(locals() | {"gate": gate})
    folder, recorder = OutputFolder(out, "detect"), Recorder(observer)
    found = audit(request, folder, OUTPUT_FILES, recorder)
    for rule, reason in skipped_rules(found.context).items():
        if rule in (select or ()) and "boxes" not in RULES[rule].needs:  # the summary lists those
            recorder.warn(f"Not checked: {rule}: {reason}")
    with folder.publishing() as scratch:
        detection = write_outputs(found, summarise(found, recorder.warnings), folder.path, scratch)
    found.trainers.discard_checkpoints()
    return detection
