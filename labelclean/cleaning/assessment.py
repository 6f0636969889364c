"""Running the method, and tabulating its result for each annotation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from labelclean.arrays import Floats, Ints, Mask, Names, rows_by
from labelclean.cleaning.evidence import Gathered, with_copies
from labelclean.cleaning.request import Request
from labelclean.cleaning.second_look import SecondLook
from labelclean.cleaning.trainers import TrainerFactory
from labelclean.copies import Copies
from labelclean.dataset.codecs import lacks_codec
from labelclean.dataset.geometry import is_box_fault
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.methods import METHODS
from labelclean.methods.indexing import MIN_CLASS_SIZE, Evidence, among, index_labels
from labelclean.methods.judging import Judgement, judge
from labelclean.rules.baseline import Changes
from labelclean.rules.review import Review
from labelclean.rules.rule import Assessment
from labelclean.runtime.observer import Observer
from labelclean.wording import listing

_DECIMALS = 6
_SAMPLES_PER_STEP, _NEGLIGIBLE_BELIEF = 50_000, 1e-6
TYPICAL_SHOWN, _TYPICAL_CANDIDATES = 3, 200


def assess(
    dataset: Dataset,
    review: Review,
    changes: Changes | None,
    gathered: Gathered,
    copies: Copies | None,
    request: Request,
    trainers: TrainerFactory,
) -> Assessment:
    """Judge the labels as the decisions leave them."""
    method, observer = METHODS[request.method], trainers.observer
    reviewed = dataset.relabelled(review.labels) if review.decisions else dataset
    labels = np.where(dataset.ignored, -1, reviewed.labels)
    trusted = review.decided & (labels >= 0)
    original = np.where(dataset.ignored, -1, dataset.labels)
    evidence = replace(gathered.evidence, labels=labels, trusted=trusted, original_labels=original)
    if copies is not None and request.from_train is None:  # a saved run has its own
        evidence = with_copies(evidence, dataset, copies)
    if changes is not None:
        added, edited = changes.added & ~trusted, changes.edited & ~trusted
        evidence = _holding_out(evidence, added, edited, observer)
    indexed = index_labels(evidence, method.sees_small_classes)
    if gathered.records is None:
        trainer = trainers.trainer(gathered, indexed, request.seed)
        records = method.record(indexed.task, trainer, request.parameters)
    else:
        records = {name: values[indexed.samples] for name, values in gathered.records.items()}
        if "pred_probs" in records:
            records["pred_probs"] = among(records["pred_probs"], indexed.classes)
    second_look = SecondLook(request, gathered, observer)
    indexed = second_look.offered_to(indexed)
    judgement = judge(method, indexed, records, request.parameters, observer)
    for caution in _cautions(reviewed, judgement):
        observer.warn(caution)

    table = _table(reviewed, judgement)
    table = overruled(table, review, np.array(gathered.faults, dtype=object))
    return Assessment(
        method=request.method,
        table=table,
        errors=judgement.error_probabilities,
        interval=judgement.noise_interval,
        confusion=_confusion(reviewed, judgement),
        typical=partial(_typical, reviewed, judgement, table),
        held_out_accuracy=judgement.verdict.held_out_accuracy,
        weak=judgement.verdict.weak or judgement.verdict.undertrained,
        alike=_alike_names(dataset, judgement),
        second_look=second_look.record,
        settings=trainers.settings if records and gathered.records is None else {},
    )


def unassessed(dataset: Dataset, review: Review, faults: Names) -> Assessment:
    """Return the assessment of a run whose rules need no method."""
    table = pd.DataFrame(
        {
            "score": np.nan,
            "status": "unassessed",
            "reason": "no selected rule judges labels",
            "suggested_label": "",
            "suggestion_score": np.nan,
        },
        dataset.annotations.index,
    )
    table = overruled(table, review, faults)
    confusion = csr_array((len(dataset.classes),) * 2)
    return Assessment(table=table, errors=np.zeros(len(dataset)), confusion=confusion)


def _holding_out(evidence: Evidence, added: Mask, edited: Mask, observer: Observer) -> Evidence:
    """Hold out the added and the edited samples, by giving them splits of their own.

    A class that was too small before is still learnt from its new samples.
    """
    usable = evidence.readable & (evidence.labels >= 0)
    for_learning = evidence.splits == evidence.splits[usable].min(initial=len(SPLITS))
    before = evidence.labels[usable & for_learning & ~added & ~edited]
    is_known = np.bincount(before, minlength=evidence.class_count) >= MIN_CLASS_SIZE
    if is_known.sum() < 2:
        observer.warn(
            "Too few samples are as they were in the baseline, so the changed ones are judged by "
            "each other."
        )
        return evidence
    held = is_known[evidence.labels] | ~for_learning
    own_splits = (len(SPLITS), len(SPLITS) + 1)
    return replace(
        evidence, splits=np.select([added & held, edited & held], own_splits, evidence.splits)
    )


def _table(dataset: Dataset, judgement: Judgement) -> pd.DataFrame:
    verdict, rows, assessed = judgement.verdict, judgement.indexed.rows, judgement.assessed
    unlabelled, wrong, doubtful = dataset.labels < 0, judgement.flagged, judgement.doubtful
    small = judgement.indexed.class_sizes[dataset.labels] < MIN_CLASS_SIZE
    suggested, confidence = _suggestions(judgement)
    suggests = assessed | ((unlabelled | dataset.ignored) & (rows >= 0) & (not verdict.blind))
    names = np.where(suggests, np.array(dataset.classes, dtype=object)[suggested], "")
    reasons = np.select(
        [wrong, doubtful, assessed, unlabelled, dataset.ignored, small],
        [
            "looks like " + names,
            "may be " + names,
            "",
            "no label",
            "marked to be ignored",
            f"its class has under {MIN_CLASS_SIZE} different training samples",
        ],
        "the features cannot tell the classes apart",
    )
    return pd.DataFrame(
        {
            "score": np.where(assessed, verdict.score[rows].astype(float), np.nan),
            "status": statuses(wrong, doubtful, assessed),
            "reason": pd.Series(reasons, dtype=str),
            "suggested_label": pd.Series(names, dtype=str),
            "suggestion_score": np.where(suggests, confidence, np.nan).round(_DECIMALS),
        }
    )


def _suggestions(judgement: Judgement) -> tuple[Ints, Floats]:
    """Return each sample's most likely class, never its own label if that is in doubt."""
    verdict, indexed = judgement.verdict, judgement.indexed
    suspect = np.zeros(len(verdict.score), dtype=bool)
    suspect[indexed.rows[judgement.flagged | judgement.doubtful]] = True
    barred = suspect[:, None] & (verdict.classes == indexed.task.labels[:, None])
    belief = np.where(barred, -1, verdict.suggestions)
    best = np.arange(len(belief)), belief.argmax(axis=1)
    classes, confidence = indexed.classes[verdict.classes[best]], belief[best].astype(float)
    return classes[indexed.rows], confidence[indexed.rows]


def statuses(wrong: Mask, doubtful: Mask, assessed: Mask) -> pd.Series[str]:
    status = np.select([wrong, doubtful, assessed], ["wrong", "doubtful", "ok"], "unassessed")
    return pd.Series(status, dtype=str)


def overruled(table: pd.DataFrame, review: Review, faults: Names) -> pd.DataFrame:
    """Override the method's result where a sample has a fault or a decision."""
    actions, labels = (pd.Series(each, dtype=str) for each in (review.actions, review.labels))
    reasons, faulty = pd.Series(faults, table.index, dtype=str), faults != ""
    is_classed = actions.isin(("keep", "relabel"))
    status = table["status"].mask(is_classed, "ok")
    status[faulty] = list(map(_status_of_fault, faults[faulty]))
    return table.assign(
        score=table["score"].mask(is_classed & ~faulty, 0),
        status=status,
        reason=table["reason"].mask(faulty, reasons).mask(actions != "", "decided: " + actions),
        suggested_label=table["suggested_label"].mask(is_classed, labels),
        suggestion_score=table["suggestion_score"].mask(is_classed, 1),
    )


def _status_of_fault(fault: str) -> str:
    if lacks_codec(fault):
        return "unassessed"
    return "invalid" if is_box_fault(fault) else "unreadable"


def _confusion(dataset: Dataset, judgement: Judgement) -> csr_array:
    """Return the expected number of assessed samples by true class (rows) and label (columns)."""
    verdict, indexed, shape = judgement.verdict, judgement.indexed, (len(dataset.classes),) * 2
    samples, counts = np.flatnonzero(judgement.assessed), csr_array(shape)
    for part in np.array_split(samples, len(samples) // _SAMPLES_PER_STEP + 1):
        belief = verdict.belief[indexed.rows[part]]
        rows, columns = np.nonzero(belief > _NEGLIGIBLE_BELIEF)
        classes = indexed.classes[verdict.classes[indexed.rows[part][rows], columns]]
        cells = (classes, dataset.labels[part][rows])
        counts += csr_array((belief[rows, columns].astype(float), cells), shape)
    return counts


def _cautions(dataset: Dataset, judgement: Judgement) -> list[str]:
    """Say what could not be judged, and how far the rest can be trusted."""
    verdict, notes = judgement.verdict, []
    sizes = judgement.indexed.class_sizes
    in_use = np.unique(dataset.labels[dataset.labels >= 0])  # decisions can empty a class
    if small := [f"{dataset.classes[n]} ({sizes[n]})" for n in in_use if sizes[n] < MIN_CLASS_SIZE]:
        notes.append(
            f"Not assessed, having under {MIN_CLASS_SIZE} different training samples: "
            f"{listing(small, 20)}"
        )
    notes += [
        f"{' and '.join(map(repr, names))} cannot be told apart, and may be one class. "
        "A mix-up between them is not flagged."
        for names in _alike_names(dataset, judgement)
    ]
    if verdict.undertrained:
        notes.append(
            "The result is weak: the probe has hardly learnt the classes, so many flags are "
            "false. Raise --epochs, or change --learning-rate."
        )
    if verdict.weak:
        extent = "cannot" if verdict.blind else "can hardly"
        merged = ", with alike classes as one" if verdict.alike and not verdict.blind else ""
        outcome = "No label was judged" if verdict.blind else "Check flags by eye"
        notes.append(
            f"The result is weak: the features {extent} tell the classes apart (held-out "
            f"accuracy {verdict.held_out_accuracy:.1%}{merged}). {outcome}. More samples, "
            "--effort high, another --backbone or your own --features may help."
        )
    return notes


def _alike_names(dataset: Dataset, judgement: Judgement) -> list[list[str]]:
    return [
        [dataset.classes[judgement.indexed.classes[column]] for column in columns]
        for columns in judgement.verdict.alike
    ]


def _typical(
    dataset: Dataset, judgement: Judgement, table: pd.DataFrame, classes: Sequence[str]
) -> dict[str, list[int]]:
    """Choose examples of each class: the most representative of its surely right samples."""
    indexed, scores = judgement.indexed, table["score"].to_numpy()
    sound_labels = np.where(table["status"] == "ok", dataset.labels, -1)
    typical = {}
    for name, own in zip(dataset.classes, rows_by(sound_labels, len(dataset.classes)), strict=True):
        if name in classes and len(own):
            count = min(_TYPICAL_CANDIDATES, max(TYPICAL_SHOWN, len(own) // 2))
            own = own[np.argsort(scores[own], kind="stable")[:count]]
            if indexed.task.features is not None:
                own = own[representatives(indexed.task.features[indexed.rows[own]])]
            typical[name] = own[:TYPICAL_SHOWN].tolist()
    return typical


def representatives(points: Floats) -> list[int]:
    """Choose a few medoids greedily, each minimising the points' distance to the nearest one."""
    squares = np.einsum("ij,ij->i", points, points)
    distances = squares[:, None] + squares - 2 * points @ points.T
    chosen, nearest = [], np.full(len(points), np.inf)
    for _ in range(TYPICAL_SHOWN):
        chosen.append(int(np.minimum(distances, nearest).sum(axis=1).argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return list(dict.fromkeys(chosen))
