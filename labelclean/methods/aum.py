"""Area under the Margin (Pleiss et al. 2020): wrong labels are learnt late, if at all."""

import numpy as np
from scipy.special import expit

from labelclean.arrays import Floats, Mask, softmax
from labelclean.methods.contract import Records, Task, Verdict
from labelclean.methods.filters import margins, record_screening, verdict_of
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.settings import MethodOptions

_PASSES = 2


def record(task: Task, trainer: Trainer, options: MethodOptions) -> Records:
    """Train twice, each time with other threshold samples moved to a class that does not exist."""
    count, class_count = len(task.labels), task.class_count
    train, others = np.split(np.arange(count), [task.train_count])
    order = np.random.default_rng([trainer.seed, 2]).permutation(train)
    share = max(1, len(train) // (class_count + 1))
    areas, is_threshold = np.zeros((2, count, _PASSES), dtype=np.float32)
    probabilities = np.zeros((count, class_count), dtype=np.float32)
    with trainer.observer.progress("Recording margins", _PASSES * trainer.epochs) as advance:
        for number in range(_PASSES):
            is_threshold[order[number * share : (number + 1) * share], number] = 1
            labels = np.where(is_threshold[:, number], class_count, task.labels)
            with trainer.start(labels, class_count + 1, f"aum {number}") as learner:
                for _ in range(trainer.epochs):
                    logits = np.vstack([learner.train_epoch(train), learner.evaluate(others)[0]])
                    areas[:, number] += margins(logits, labels) / trainer.epochs
                    probabilities += softmax(logits[:, :class_count]) / (_PASSES * trainer.epochs)
                    advance(1)
    return {
        "margins": areas,
        "threshold_samples": is_threshold,
        "aum_probs": probabilities,
        **record_screening(task, trainer),
    }


def decide(task: Task, records: Records, options: MethodOptions, observer: Observer) -> Verdict:
    """Flag the samples that fall short in every pass that judged them."""
    # The frozen probe learns a few threshold samples by heart, and little else: a label that
    # leads there is no suspect. A fine-tuned network lifts all margins, and needs no ceiling.
    ceiling = np.inf if task.features is None else 0.0
    lead = best_lead(
        records["margins"], records["threshold_samples"] > 0, options.aum_percentile, ceiling
    )
    return verdict_of(task, records, lead < 0, expit(-lead), records["aum_probs"])


def best_lead(areas: Floats, is_threshold: Mask, percentile: float, ceiling: float) -> Floats:
    """Return each sample's greatest lead over a pass's threshold, for (n, passes) areas."""
    thresholds = np.nanpercentile(np.where(is_threshold, areas, np.nan), percentile, axis=0)
    return np.asarray(
        np.where(is_threshold, -np.inf, areas - np.minimum(thresholds, ceiling)).max(axis=1)
    )
