"""TopoFilter (Wu et al. 2020): clean samples of a class stay connected in feature space."""

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, softmax
from labelclean.methods.contract import Records, Task, Verdict
from labelclean.methods.filters import record_screening, verdict_of
from labelclean.probe.contract import Trainer
from labelclean.runtime.observer import Observer
from labelclean.search import nearest_among, neighbours, search_gpu
from labelclean.settings import MethodOptions


def record(task: Task, trainer: Trainer, options: MethodOptions) -> Records:
    """Train, filtering at intervals and after the last epoch. Only survivors train on."""
    labels, train_count, gpu = task.train_labels, task.train_count, search_gpu(trainer.device)
    filter_after = {*range(options.topo_start, trainer.epochs, options.topo_every), trainer.epochs}
    kept, training = np.zeros(train_count, dtype=bool), np.arange(train_count)
    with (
        trainer.observer.progress("Training and filtering", trainer.epochs) as advance,
        trainer.start(task.labels, task.class_count, "topofilter") as learner,
    ):
        for epoch in range(1, trainer.epochs + 1):
            learner.train_epoch(training)
            if epoch in filter_after:
                logits, features = learner.evaluate(np.arange(len(task.labels)))
                kept = filter_once(features[:train_count], labels, kept, options, gpu)
                training = np.flatnonzero(kept)
            advance(1)

    # The survivors vote on every row. That ranks them all, and judges those that did not train.
    voters = nearest_among(features[training], features, options.topo_votes, gpu)[1]
    votes = np.where(voters >= 0, labels[training][voters], -1)
    sizes = np.bincount(labels[training], minlength=task.class_count)
    passed, support = tally(votes, task.labels, sizes[task.labels], options.topo_zeta)
    passed[:train_count] = kept
    return {
        "topo_kept": passed.astype(np.float32),
        "topo_support": support,
        "topo_probs": softmax(logits),
        **record_screening(task, trainer),
    }


def decide(task: Task, records: Records, options: MethodOptions, observer: Observer) -> Verdict:
    """Flag the samples outside the last kept set."""
    probabilities = records["topo_probs"]
    confidence = probabilities[np.arange(len(probabilities)), task.labels]
    suspicion = 1 - (records["topo_support"] + confidence) / 2
    return verdict_of(task, records, records["topo_kept"] == 0, suspicion, probabilities)


def filter_once(
    features: Floats,
    labels: Ints,
    kept_before: Mask,
    options: MethodOptions,
    gpu: int | None = None,
) -> Mask:
    """Return the rows that survive one round."""
    connected = largest_components(neighbours(features, options.topo_k, gpu), labels)
    candidates = np.flatnonzero(connected | kept_before)
    own = labels[candidates]
    voters = neighbours(features[candidates], options.topo_votes, gpu)
    votes = np.where(voters >= 0, own[voters], -1)
    kept = np.zeros(len(labels), dtype=bool)
    kept[candidates] = tally(votes, own, np.bincount(own)[own] - 1, options.topo_zeta, True)[0]
    # A class that lost every vote keeps its component, or it could never be learnt again.
    return kept | (connected & ~np.isin(labels, labels[kept]))


def largest_components(nearest: Ints, labels: Ints) -> Mask:
    """Mark each label's largest connected component. An edge needs only one end to list it."""
    import networkx

    sources, positions = np.nonzero((nearest >= 0) & (labels[nearest] == labels[:, None]))
    graph: networkx.Graph[int] = networkx.Graph()
    graph.add_nodes_from(range(len(labels)))
    graph.add_edges_from(zip(sources.tolist(), nearest[sources, positions].tolist(), strict=True))
    by_size = sorted(networkx.connected_components(graph), key=lambda rows: (len(rows), -min(rows)))
    connected = np.zeros(len(labels), dtype=bool)
    for rows in {labels[min(rows)]: rows for rows in by_size}.values():
        connected[list(rows)] = True
    return connected


def tally(
    votes: Ints, labels: Ints, classmates: Ints, zeta: float, own_vote: bool = False
) -> tuple[Mask, Floats]:
    """Apply the zeta filter to (n, k) neighbours' labels, nearest first.

    A row hears no more neighbours than it has classmates, so that a small class can win.
    Returns who passes, and the share of the votes that each row's label got.
    """
    heard = classmates.clip(0, votes.shape[1])
    counted = (np.arange(votes.shape[1]) < heard[:, None]) & (votes >= 0)
    rows = np.arange(len(labels))
    counts = np.zeros((len(labels), max(labels.max(), votes.max()) + 1), dtype=np.int16)
    np.add.at(counts, (np.nonzero(counted)[0], votes[counted]), 1)
    counts[rows, labels] += own_vote
    support = counts[rows, labels]
    passed = (counts.argmax(axis=1) == labels) & ((support >= zeta * heard) | (zeta > 1))
    return passed, (support / np.maximum(heard + own_vote, 1)).astype(np.float32)
