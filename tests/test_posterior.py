from dataclasses import replace

import numpy as np
import pytest
from samples import blobs, judged, mislabel
from scipy.optimize import approx_fprime

from labelclean import noise
from labelclean.arrays import one_hot
from labelclean.methods import ridge
from labelclean.methods.contract import OwnError
from labelclean.methods.posterior.fitting import Objective
from labelclean.methods.posterior.model import LabelModel, Labels
from labelclean.metrics import evaluate


def run(features, labels, **fields):
    result = judged("posterior", features, labels, **fields)
    return result.flagged, result.verdict


@pytest.mark.parametrize("landmarks", [None, 20])
@pytest.mark.parametrize("group_size", [1, 3, 30])
def test_held_out_scores_equal_refitting_without_the_group(monkeypatch, landmarks, group_size):
    points, labels = blobs([30] * 3, separation=3, width=8)
    groups = np.random.default_rng(0).permutation(90) // group_size
    kernel = np.exp(-((points[:, None] - points) ** 2).sum(2) / (2 * (points**2).sum(1).mean()))
    if landmarks:
        monkeypatch.setattr(ridge, "_EXACT_UP_TO", 0)
        monkeypatch.setattr(ridge, "_MOST_LANDMARKS", landmarks)
        rows = ridge._landmarks(labels)
        inner = kernel[np.ix_(rows, rows)] + ridge._JITTER * np.eye(landmarks)
        kernel = kernel[:, rows] @ np.linalg.solve(inner, kernel[rows])
    targets = one_hot(labels, 3) - np.float32(1 / 3)
    model = ridge.HeldOutRidge(points, labels, groups, lambda _: None)
    out, kept = groups == 0, groups != 0
    results = zip(
        ridge.STRENGTHS, model.held_out(targets), model.predictor(targets)(points), strict=True
    )
    for strength, held_out, predicted in results:
        system = kernel + strength * np.eye(90)
        weights = np.linalg.solve(system[np.ix_(kept, kept)], targets[kept])
        assert held_out[out] == pytest.approx(kernel[np.ix_(out, kept)] @ weights, abs=2e-3)
        assert predicted == pytest.approx(kernel @ np.linalg.solve(system, targets), abs=2e-3)


def small_model():
    rng = np.random.default_rng(0)
    scores, given = rng.normal(size=(2, 40, 3)).astype(np.float32), rng.integers(0, 3, 40)
    labels = Labels(given, np.where(np.arange(40) < 5, 1, -1))
    model = replace(LabelModel.initial(2, 3, -1), resemblance=0.3)
    return *model.with_pairs_counted(model.infer(model.logits(scores), labels), labels), scores


@pytest.mark.parametrize("own_error", [None, OwnError(0.05, 0.1), OwnError(3, 3)])
def test_the_gradient_is_the_losss(own_error):
    model, labels, scores = small_model()
    objective = Objective(model, scores, labels, own_error)
    point = objective.start + np.random.default_rng(1).normal(0, 0.1, 10)
    numeric = approx_fprime(point, lambda at: objective(at)[0], 1e-3)
    assert objective(point)[1] == pytest.approx(numeric, abs=0.05, rel=0.02)


def test_every_image_gets_some_label():
    model, _, scores = small_model()
    each = (Labels(np.full(40, label), np.full(40, -1)) for label in range(3))
    total = sum(model.infer(model.logits(scores), labels).likelihood for labels in each)
    assert total == pytest.approx(1, abs=1e-5)


def test_asymmetric_noise_and_its_level_are_recovered():
    features, truth = blobs([150] * 8, separation=4.5)
    rng = np.random.default_rng(0)
    transition = noise.asymmetric_transition(np.bincount(truth), 0.3, 0.75, rng)
    labels = noise.corrupt(truth, transition, 0.3, rng)
    flags, verdict = run(features, labels)
    assert evaluate(flags, labels != truth).f1 > 0.97
    assert verdict.score.mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_two_classes_with_heavy_noise(seed):
    features, truth = blobs([250] * 2, separation=4, seed=seed)
    labels = mislabel(truth, 0.3, seed)
    flags, verdict = run(features, labels)
    assert evaluate(flags, labels != truth).f1 > 0.95
    assert verdict.score.mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("sizes", [[20] * 10, [12] * 8, [15] * 2, [300] * 6])
@pytest.mark.parametrize("separation", [1, 2, 3.5])
def test_overlapping_clean_classes_are_not_called_noise(sizes, separation):
    assert run(*blobs(sizes, separation))[0].mean() <= 0.02


def test_a_single_wrong_label_is_found():
    features, labels = blobs([300] * 4)
    labels[7] = 2
    assert np.flatnonzero(run(features, labels)[0]).tolist() == [7]


def test_near_copies_do_not_vouch_for_each_other():
    features, truth = blobs([80] * 4, width=128)
    labels = mislabel(truth, 0.1)
    copies = np.tile(features, (4, 1))
    copies += np.random.default_rng(1).normal(0, 0.1, copies.shape)
    assert evaluate(run(copies, np.tile(labels, 4))[0], np.tile(labels != truth, 4)).f1 > 0.95


def test_a_mislabelled_group_does_not_vouch_for_itself():
    features, labels = blobs([200] * 3, width=64)
    groups = np.arange(600) // 20
    features += np.random.default_rng(1).normal(0, 0.6, (30, 64))[groups]
    labels[groups == 0] = 1
    result = judged("posterior", features, labels, groups=groups)
    assert np.array_equal(result.flagged, groups == 0)
    assert result.noise_interval()[0] > 0


def test_a_few_strays_that_vouch_for_each_other_in_a_sound_group_are_shown():
    features, labels = blobs([200] * 3, width=64)
    groups = np.arange(600) // 20
    features += np.random.default_rng(1).normal(0, 0.6, (30, 64))[groups]
    features[:4] = features[200:400].mean(axis=0) + np.random.default_rng(2).normal(0, 0.8, (4, 64))
    features[:4, 40:50] += 4
    result = judged("posterior", features, labels, groups=groups)
    assert not judged("posterior", features, labels).doubtful[:4].any()
    assert result.doubtful[:4].all()
    assert (result.flagged | result.doubtful)[4:].sum() <= 1


def test_a_class_seen_in_one_group_is_not_flagged_for_it():
    features, labels = blobs([100, 100, 30])
    groups = np.where(labels == 2, -1, np.arange(230))
    result = judged("posterior", features, labels, groups=groups)
    assert (result.assessed.all(), result.flagged.any()) == (True, False)


@pytest.mark.parametrize("renamed", [75, 20])
def test_one_class_under_two_names_is_a_pair_and_other_errors_still_show(renamed):
    features, labels = blobs([150] * 4)
    labels[:renamed], labels[-1] = 4, 0
    flags, verdict = run(features, labels)
    assert verdict.alike == ((0, 4),)
    assert np.flatnonzero(flags).tolist() == [599]


def test_a_clean_test_split_is_not_tarred_by_noisy_training():
    features, truth = blobs([200] * 4, separation=3.5)
    splits = np.where(np.arange(800) % 4 == 0, 2, 0)
    labels = np.where(splits == 0, mislabel(truth, 0.4), truth)
    assert run(features, labels, splits=splits)[0][splits == 2].mean() <= 0.01


def test_features_in_two_dimensions_keep_their_lengths():
    features, truth = blobs([100] * 3, separation=0, width=3)
    features = features[:, :2] + 8 * truth[:, None].astype(np.float32)
    labels = mislabel(truth, 0.1)
    assert np.array_equal(run(features, labels)[0], labels != truth)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_the_scale_of_features_is_irrelevant(scale):
    features, truth = blobs([60] * 3, separation=8)
    labels = mislabel(truth, 0.1)
    assert np.array_equal(run(features * np.float32(scale), labels)[0], labels != truth)


def test_large_sets_use_landmarks_and_approximate_search():
    features, truth = blobs([2600] * 4 + [15])
    labels = truth.copy()
    labels[:10400] = mislabel(truth[:10400], 0.2)
    flags, _ = run(features, labels)
    assert evaluate(flags, labels != truth).f1 > 0.99
    assert flags[10400:].sum() <= 1


def test_a_crowd_of_near_copies_does_not_vouch_for_itself():
    features, labels = blobs([100] * 3)
    crowd = features[0] + np.random.default_rng(1).normal(0, 0.03, (25, 32))
    flags, _ = run(np.vstack([features[1:], crowd]), np.r_[labels[1:], [1] * 25])
    assert np.flatnonzero(flags).tolist() == list(range(299, 324))


def test_small_tight_classes_are_not_taken_for_copies():
    features, labels = blobs([12] * 6, separation=500)
    assert judged("posterior", features, labels).assessed.all()


def test_a_swap_between_two_large_classes_beside_rare_ones():
    features, truth = blobs([700, 1500, 100, 300], separation=2.5)
    transition = 0.7 * np.eye(4) + 0.3 * np.eye(4)[[1, 0, 1, 0]]
    labels = noise.corrupt(truth, transition, 0.3, np.random.default_rng(0))
    flags, verdict = run(features, labels)
    assert verdict.alike == ()
    assert evaluate(flags, labels != truth).f1 > 0.8


@pytest.mark.parametrize(
    ("sizes", "separation"), [([50] * 3, 0.75), ([50] * 3, 1), ([100] * 10, 0.5)]
)
def test_weak_features_are_not_read_as_heavy_noise(sizes, separation):
    for seed in range(6):
        assert run(*blobs(sizes, separation, seed=seed))[0].mean() <= 0.02
