"""One battery, for every registered method."""

from dataclasses import asdict

import numpy as np
import pytest
from samples import blobs, evidence, judged, mislabel

from labelclean.methods import METHODS
from labelclean.methods.indexing import index_labels
from labelclean.metrics import evaluate

FEATURES, TRUTH = blobs([100] * 4)
LABELS = mislabel(TRUTH, 0.2)


@pytest.fixture(params=sorted(METHODS))
def run(request):
    def scores_and_flags(features, labels, **fields):
        result = judged(request.param, features, labels, **fields)
        return np.where(
            result.assessed, result.verdict.score[result.indexed.rows], np.nan
        ), result.flagged

    return scores_and_flags


def test_planted_errors_are_found_and_ranked_first(run):
    scores, flags = run(FEATURES, LABELS)
    wrong = LABELS != TRUTH
    assert evaluate(flags, wrong).f1 > 0.9
    assert wrong[np.argsort(-scores)[:80]].mean() > 0.9
    assert np.array_equal(flags, scores > 0.5)
    assert 0 <= scores.min() < scores.max() <= 1


@pytest.mark.parametrize("name", sorted(METHODS))
def test_inputs_are_untouched(name):
    """A method gets sorted copies, which torch could write to even if they were read-only."""
    features, labels = FEATURES.copy(), LABELS.copy()
    used = judged(name, features, labels).indexed.task
    fresh = index_labels(evidence(FEATURES, LABELS), METHODS[name].sees_small_classes).task
    np.testing.assert_equal(asdict(used), asdict(fresh))
    np.testing.assert_equal((features, labels), (FEATURES, LABELS))


def test_a_run_repeats_also_on_read_only_arrays(run):
    features, labels = FEATURES.copy(), LABELS.copy()
    features.flags.writeable = labels.flags.writeable = False
    assert np.array_equal(run(features, labels)[0], run(features, labels)[0])


def test_row_order_does_not_matter(run):
    order = np.random.default_rng(0).permutation(len(LABELS))
    assert np.array_equal(run(FEATURES[order], LABELS[order])[0], run(FEATURES, LABELS)[0][order])


def test_identical_copies_share_their_originals_fate(run):
    tripled = run(np.tile(FEATURES, (3, 1)), np.tile(LABELS, 3))[0]
    assert np.array_equal(tripled, np.tile(run(FEATURES, LABELS)[0], 3))


def test_a_rare_class_survives(run):
    features, labels = blobs([200, 200, 200, 12])
    assert run(features, labels)[1][labels == 3].sum() <= 1


def test_a_tiny_class_is_not_judged(run):
    features, labels = blobs([60, 4, 60])
    assert np.array_equal(np.isnan(run(features, labels)[0]), labels == 1)


def test_held_out_rows_are_judged_and_steer_nothing(run):
    splits = np.where(np.arange(400) % 5 == 0, 2, 0)
    train = splits == 0
    scores, flags = run(FEATURES, LABELS, splits=splits)
    assert evaluate(flags[~train], (LABELS != TRUTH)[~train]).f1 > 0.85
    assert np.allclose(scores[train], run(FEATURES[train], LABELS[train])[0], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_features_without_signal_flag_nothing(run, seed):
    features, labels = blobs([100] * 4, separation=0, seed=seed)
    assert not run(features, labels)[1].any()


def test_one_class_under_two_names_is_not_flagged_wholesale(run):
    labels = np.where(np.arange(400) < 50, 4, TRUTH)
    assert run(FEATURES, labels)[1].mean() <= 0.02


def test_an_empty_label_is_not_judged(run):
    labels = np.where(np.arange(400) == 3, -1, TRUTH)
    assert np.flatnonzero(np.isnan(run(FEATURES, labels)[0])).tolist() == [3]


@pytest.mark.parametrize("name", sorted(METHODS))
def test_a_seed_moves_training_and_hardly_the_flags(name):
    first, second = (judged(name, FEATURES, LABELS, seed=seed) for seed in (0, 1))
    assert np.array_equal(first.verdict.score, second.verdict.score) == (name == "posterior")
    assert (first.flagged != second.flagged).mean() < 0.05


def test_a_small_set_of_wide_features_is_not_learnt_by_heart(run):
    features, truth = blobs([100] * 3, separation=14, width=600)
    labels = mislabel(truth, 0.25)
    assert evaluate(run(features, labels)[1], labels != truth).f1 > 0.8
    assert run(features, truth)[1].mean() <= 0.02
