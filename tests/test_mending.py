"""Mending some labels must not hide the others, and mistakes without a stark one must show."""

import numpy as np
import pytest
from samples import blobs, evidence, judged, mislabel, write_supplied
from test_decisions import decide

import labelclean
from labelclean import Observer, noise
from labelclean.arrays import one_hot, softmax
from labelclean.methods import METHODS
from labelclean.methods.indexing import index_labels
from labelclean.methods.judging import judge
from labelclean.methods.posterior.own_error import estimate_own_error, fitted_on_predictions
from labelclean.methods.ridge import HeldOutRidge
from labelclean.metrics import evaluate

FEATURES, TRUTH = blobs([100] * 12, separation=4.3)
LABELS = mislabel(TRUTH, 0.1)


@pytest.fixture(scope="module")
def findings():
    """The flagged samples, the surest first."""
    judgement = judged("posterior", FEATURES, LABELS)
    scores = judgement.verdict.score[judgement.indexed.rows]
    return np.argsort(-scores)[: judgement.flagged.sum()]


@pytest.mark.parametrize(("share", "stay_wrong"), [(0.25, 0.95), (0.5, 0.9), (0.8, 0.6)])
def test_mending_the_top_and_running_again_finds_the_rest(findings, share, stay_wrong):
    mended, rest = np.split(findings, [round(share * len(findings))])
    labels = LABELS.copy()
    labels[mended] = TRUTH[mended]
    again = judged("posterior", FEATURES, labels)
    assert again.flagged[rest].mean() >= stay_wrong
    assert (again.flagged | again.doubtful)[rest].mean() >= 0.95
    low, high = again.noise_interval()
    assert low <= np.mean(labels != TRUTH) <= high < 0.12


def test_mending_everything_ends_the_loop():
    judgement = judged("posterior", FEATURES, TRUTH)
    assert judgement.flagged.mean() <= 0.005
    assert (judgement.flagged | judgement.doubtful).mean() <= 0.02
    assert judgement.noise_interval()[0] == 0


@pytest.mark.parametrize("action", ["relabel", "drop"])
@pytest.mark.parametrize("share", [0.5, 0.95])
def test_decisions_leave_the_other_findings_wrong(findings, share, action):
    decided, rest = np.split(findings, [round(share * len(findings))])
    write_supplied(FEATURES, LABELS, id=range(len(LABELS)))
    made = {row: action if action == "drop" else str(TRUTH[row]) for row in decided.tolist()}
    made[int(decided[0])] = "keep"  # a slip of the finger
    result = labelclean.detect(
        "rows.csv", features="features.npy", decisions=decide("rows.csv", made)
    )
    status = result.findings.set_index("id")["status"][list(map(str, rest))]
    assert (status != "wrong").sum() <= 1


def test_a_corrected_label_makes_mistakes_like_it_likelier():
    features, truth = blobs([200] * 4, separation=2.5)
    labels = np.where((truth == 0) & (np.arange(800) % 8 == 0), 1, truth)
    wrong = np.flatnonzero(labels != truth)
    corrected, rest = wrong[6:], wrong[:6]
    mended = labels.copy()
    mended[corrected] = truth[corrected]
    decided = {"trusted": np.isin(np.arange(800), corrected), "original_labels": labels}
    silently, openly = (
        judged("posterior", features, mended, **fields).error_probabilities[rest]
        for fields in ({}, decided)
    )
    assert (openly > silently).all()
    assert (openly > 0.5).all()


@pytest.mark.parametrize("count", [3, 8, 20])
def test_plain_mistakes_between_one_pair_of_classes_are_not_taken_for_overlap(count):
    features, labels = blobs([80] * 3, separation=8)
    labels[80 : 80 + count] = 0
    assert np.flatnonzero(judged("posterior", features, labels).flagged).tolist() == list(
        range(80, 80 + count)
    )


def test_mistakes_on_ambiguous_images_are_found_and_counted():
    labels = noise.corrupt_by_features(TRUTH, FEATURES, 0.1, np.random.default_rng(0))
    judgement = judged("posterior", FEATURES, labels)
    assert evaluate(judgement.flagged, labels != TRUTH).f1 > 0.7
    low, high = judgement.noise_interval()
    assert low <= 0.1 <= high
    assert judgement.error_probabilities.mean() > 0.05


@pytest.mark.parametrize("separation", [2.5, 3])
def test_the_models_own_error_is_told_whatever_the_labels(separation):
    features, truth = blobs([200] * 6, separation)
    ridge = HeldOutRidge(features - features.mean(axis=0), truth, np.arange(len(truth)))
    actual = np.mean(ridge.held_out(one_hot(truth, 6))[-1].argmax(axis=1) != truth)
    by_looks = noise.corrupt_by_features(truth, features, 0.1, np.random.default_rng(0))
    likely = []
    for labels in (truth, mislabel(truth, 0.1), by_looks):
        scores = ridge.held_out(one_hot(labels, 6))
        likely.append(
            estimate_own_error(scores, fitted_on_predictions(ridge, scores), labels).likely
        )
    assert actual / 1.6 < min(likely) <= max(likely) < 1.6 * actual
    assert max(likely) < 1.25 * min(likely)


@pytest.mark.parametrize("sharpening", [1, 8])
def test_a_users_overconfident_model_does_not_pass_its_errors_for_noise(sharpening):
    features, truth = blobs([300] * 5, separation=2.8)
    probabilities = softmax(sharpening * 2.8 * features[:, :5])
    assert np.mean(probabilities.argmax(axis=1) != truth) > 0.06
    assert judged_by(probabilities, truth).mean() < 0.005
    labels = mislabel(truth, 0.1)
    assert evaluate(judged_by(probabilities, labels), labels != truth).f1 > 0.75


def judged_by(probabilities, labels):
    indexed = index_labels(evidence(None, labels, probabilities=probabilities), False)
    return judge(METHODS["posterior"], indexed, {}, labelclean.MethodOptions(), Observer()).flagged


def test_a_class_that_is_never_predicted_counts_as_the_models_own_error():
    features, labels = blobs([600, 300])
    labels[:30] = 2
    ridge = HeldOutRidge(features - features.mean(axis=0), labels, np.arange(900))
    scores = ridge.held_out(one_hot(labels, 3))
    own_error = estimate_own_error(scores, fitted_on_predictions(ridge, scores), labels)
    assert own_error.likely < 30 / 900 < own_error.allowed
