"""The method for tags: held-out scores, calibrated together with the rates of both mistakes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from labelclean.arrays import Floats, Ints, Mask, sum_by
from labelclean.methods.indexing import MIN_CLASS_SIZE, Evidence, index_labels
from labelclean.methods.tags import posterior, scores
from labelclean.methods.tags.calibration import Prior
from labelclean.methods.tags.contract import Tags, TagVerdict
from labelclean.methods.tags.own_error import Readings, readings
from labelclean.methods.tags.posterior import Posterior, TagModel, Term
from labelclean.streaming import Rows, select

_SURE, _DOUBTFUL = 0.5, 0.25
_DISPUTED_ODDS = 15  # against a tag, which make it doubtful however rare mistakes are
_SIGNIFICANCE, _LEAST_CORRELATION = 3.5, 0.1
_LEAST_EXPLAINED = 0.15  # of the variance of the tags, below which the result is weak
_VOTE_FLOOR, _PROBABILITY_FLOOR = 0.02, 1e-4
_VOTES, _CO_OCCURRENCE = Prior(0, 0.5, 0.1), Prior(2, 2, 0.5)
_OWN_ODDS = Prior(0, 0.5, 0.1)
_BAD_EDITS = (1, 4)  # a Beta prior on their share
_EDIT_ROUNDS = 30


@dataclass(frozen=True)
class _Order:
    """The images that can be judged, in an order that depends only on their content."""

    images: Ints  # first those that are learnt from
    groups: Ints  # of the learnt ones: the images that must not vouch for each other
    copies: Ints  # of the learnt ones
    features: Rows | None


def judge_tags(evidence: Evidence, tags: Tags) -> TagVerdict:
    """`evidence` has an entry for each image. Its labels are not used."""
    order = _order(evidence)
    images, learnt = order.images, order.images[: len(order.groups)]
    # An edit must not vouch for others like it, unless it brings in a new tag.
    undone = tags.edited & ~_are_rare((tags.given ^ tags.edited)[learnt], order.copies)
    targets = tags.given ^ undone
    # Rates are those before any decision. What is left of the mistakes would understate them.
    observed = tags.original ^ undone
    rare = _are_rare(targets[learnt], order.copies)
    rare |= observed[learnt].all(axis=0) | ~observed[learnt].any(axis=0)
    errors, doubts, log_odds = np.zeros((3, *targets.shape), dtype=np.float32)
    unlearnt, weak = np.zeros_like(rare), False
    if not rare.all():
        cells = images[:, None], np.flatnonzero(~rare)
        own = None if evidence.probabilities is None else evidence.probabilities[cells]
        found = _judge(order, own, targets[cells], observed[cells], evidence.splits[images])
        (errors[cells], doubts[cells]), log_odds[cells], unlearnt[~rare], weak = found
    judged = evidence.readable[:, None] & ~(rare | unlearnt) & ~tags.trusted
    against = np.where(tags.given, -log_odds, log_odds)
    errors[undone & judged] = doubts[undone & judged] = _bad_edits(against[undone & judged])
    errors *= judged
    sure = errors > _SURE
    doubtful = judged & ~sure & ((doubts > _DOUBTFUL) | (against > np.log(_DISPUTED_ODDS)))
    return TagVerdict(errors, sure, doubtful, log_odds, weak, evidence.readable, rare, unlearnt)


def _judge(
    order: _Order, own: Floats | None, targets: Mask, observed: Mask, splits: Ints
) -> tuple[Floats, Floats, Mask, bool]:
    """Return the errors, the log odds, the tags that were not learnt, and if the result is weak.

    The errors are (2, rows, tags), under each of the `Readings`.
    """
    count, ridge = len(order.groups), None
    if order.features is not None:
        ridge = scores.ridge_scores(
            order.features, targets[:count].astype(np.float32), order.groups
        )
    score = np.mean([view for view in (own, ridge) if view is not None], axis=0, dtype=np.float32)
    known = _fit(order, score, own, targets, observed)
    correlation = posterior.correlations(score[:count], targets[:count]).clip(min=0)
    least = max(_SIGNIFICANCE / np.sqrt(len(np.unique(order.copies))), _LEAST_CORRELATION)
    is_seen = correlation >= least
    errors = np.empty((2, *observed.shape), dtype=np.float32)
    for rows, fitted in _by_split(known, splits, observed, count):
        tagged, both = observed[rows], Readings(fitted, fitted)
        if ridge is not None:  # how sure a user's model is says little about its errors
            both = readings(fitted, ridge[rows], tagged, observed[:count], is_seen)
        errors[:, rows] = [np.abs(tagged - reading.beliefs(tagged)) for reading in both]
    if not is_seen.any():
        return errors, known.log_odds, ~is_seen, False
    # A tag that belongs on nearly every image has nothing to be told apart from. It is judged if
    # it is absent little more often than the other tags are forgotten.
    is_universal = (errors[0, :count] > _SURE).mean(axis=0, where=~observed[:count]) > 0.5
    explained = np.average(correlation**2, weights=targets[:count].var(axis=0) * is_seen)
    return errors, known.log_odds, ~(is_seen | is_universal), bool(explained < _LEAST_EXPLAINED)


def _order(evidence: Evidence) -> _Order:
    usable = np.flatnonzero(evidence.readable)
    is_held_out = evidence.splits[usable] > evidence.splits[usable].min()
    if evidence.features is None:
        assert evidence.probabilities is not None
        shuffling = evidence.probabilities[usable].sum(axis=1, dtype=np.float64) * 1e4 % 1
        distinct = np.arange((~is_held_out).sum())
        return _Order(usable[np.lexsort((shuffling, is_held_out))], distinct, distinct, None)
    indexed = index_labels(replace(evidence, probabilities=None), True, fewest_classes=1)
    task, images = indexed.task, usable[np.argsort(indexed.rows[usable], kind="stable")]
    rows = indexed.rows[images]
    learnt = rows[rows < (task.learnt_count or task.train_count)]
    assert task.features is not None
    return _Order(images, task.groups[learnt], task.copies[learnt], select(task.features, rows))


def _are_rare(tagged: Mask, copies: Ints) -> Mask:
    """Copies of an image count once."""
    pictures = np.unique(copies, return_inverse=True)[1]
    count = int(pictures.max()) + 1
    have = (sum_by(pictures, tagged.astype(np.float32), count) > 0).sum(axis=0)
    return np.asarray(np.minimum(have, count - have) < MIN_CLASS_SIZE)


def _fit(
    order: _Order, score: Floats, own: Floats | None, targets: Mask, observed: Mask
) -> Posterior:
    """Judge each tag by the image alone, and then again in the light of the image's other tags."""
    count = len(order.groups)
    terms = []
    if own is not None:
        odds = logit(own.clip(_PROBABILITY_FLOOR, 1 - _PROBABILITY_FLOOR))
        terms.append(Term(odds, _OWN_ODDS))
    first = TagModel(score, terms, observed[:count]).posterior()
    beliefs = first.beliefs(targets)
    residuals = beliefs - expit(first.log_odds)
    terms.append(Term(scores.co_occurrence(residuals, count), _CO_OCCURRENCE))
    if order.features is not None:
        neighbours = scores.find_neighbours(order.features, order.groups)
        votes = scores.votes(neighbours, targets.astype(np.float32), beliefs)
        odds = logit(_VOTE_FLOOR + (1 - 2 * _VOTE_FLOOR) * votes)
        terms.append(Term(odds, _VOTES))
    model = TagModel(score, terms, observed[:count], np.median(first.rates, axis=1).tolist())
    model.allow_noisy_tags()
    return model.posterior()


def _by_split(
    known: Posterior, splits: Ints, tagged: Mask, count: int
) -> Iterator[tuple[Mask, Posterior]]:
    """Yield each split's rows and posterior. The first row is of the split that was learnt from."""
    for split in np.unique(splits).tolist():
        rows = splits == split
        log_odds = known.log_odds[rows]
        if rows[0]:
            yield rows, Posterior(log_odds, known.rates)
        else:
            yield rows, posterior.for_batch(known, log_odds, tagged[rows], tagged[:count])


def _bad_edits(against: Floats) -> Floats:
    """Return the chance that each edit is wrong, given the log odds against it.

    The old tags say one thing and the new the opposite, so only the share of bad edits counts.
    """
    (bad, good), errors = _BAD_EDITS, expit(against)
    for _ in range(_EDIT_ROUNDS):
        errors = expit(against + logit((errors.sum() + bad) / (len(errors) + bad + good)))
    return np.asarray(errors)
