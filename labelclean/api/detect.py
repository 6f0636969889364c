"""Finding wrong labels."""

from collections.abc import Sequence

from labelclean.cleaning.examination import Examination, Request
from labelclean.cleaning.guards import require_judgeable
from labelclean.cleaning.results import OUTPUT_FILES, Detection, Results
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder
from labelclean.settings import (
    REPORT_LIMIT,
    Action,
    AnyPath,
    EmbedOptions,
    MethodName,
    MethodOptions,
    ReadOptions,
    TrainOptions,
)


def detect(
    data: AnyPath | None = None,
    *,
    out: AnyPath | None = None,
    method: MethodName = "posterior",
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
        decisions: Files saved from a report, the latest last. They overrule the method.
        report_limit: The most suspects that `report.html` holds.
        seed: Seeds any training.
        reading: How the dataset is read.
        embedding: How images become features.
        training: The probe that the published methods train.
        parameters: Those methods' own parameters.
        observer: Hears progress and warnings. Nothing is printed.

    Raises:
        InputError: The input cannot be used. The message says why, and what to do.
    """
    request = Request(
        method=method,
        action=action,
        features=features,
        pred_probs=pred_probs,
        from_train=from_train,
        decisions=decisions,
        report_limit=report_limit,
        seed=seed,
        reading=reading or ReadOptions(),
        embedding=embedding or EmbedOptions(),
        training=training or TrainOptions(),
        parameters=parameters or MethodOptions(),
    )
    examination = Examination(data, request, OutputFolder(out, "detect"), Recorder(observer))
    require_judgeable(examination.samples)
    examination.prepare(OUTPUT_FILES)
    results = Results(examination)
    with examination.folder.publishing() as scratch:
        detection = results.write(scratch)
    examination.workshop.discard_checkpoints()
    return detection
