import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs

from labelclean import noise
from labelclean.metrics import Evaluation, evaluate
from labelclean.sampling import long_tail, stratified_parts

SIZES = st.lists(st.integers(1, 90), min_size=2, max_size=25)


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("kind", ["uniform", "asym", "instance"])
@given(sizes=SIZES, rate=st.floats(0, 1), sparsity=st.floats(0, 1))
def test_the_realised_rate_is_the_requested_one(kind, sizes, rate, sparsity):
    features, truth = blobs(sizes)
    if kind == "instance":
        labels = noise.corrupt_by_features(truth, features, rate, rng())
    elif kind == "asym":
        transition = noise.asymmetric_transition(np.array(sizes), rate, sparsity, rng())
        labels = noise.corrupt(truth, transition, rate, rng())
    else:
        labels = noise.corrupt(truth, noise.uniform_transition(len(sizes), rate), rate, rng())
    assert (labels != truth).sum() == round(rate * len(truth))
    if kind != "asym":
        assert np.abs(np.bincount(truth, labels != truth) - rate * np.array(sizes)).max() < 1.5


def test_uniform_noise_in_small_classes_favours_no_target():
    truth = np.repeat(np.arange(21), 80)
    labels = noise.corrupt(truth, noise.uniform_transition(21, 0.1), 0.1, rng())
    counts = noise.count_transitions(truth, labels, 21)
    assert (np.diag(counts) == 72).all()
    assert (counts.sum(axis=0) > 72).all()


@pytest.mark.parametrize(("sparsity", "targets"), [(0, 9), (0.25, 7), (0.75, 2), (1, 1)])
def test_asymmetric_noise_has_class_levels_and_few_targets(sparsity, targets):
    transition = noise.asymmetric_transition(np.full(10, 100), 0.3, sparsity, rng())
    assert ((transition > 0).sum(axis=1) == targets + 1).all()
    assert transition.sum(axis=1) == pytest.approx(1)
    assert np.diag(transition).mean() == pytest.approx(0.7)
    assert 0.02 < np.diag(transition).std() < 0.08


def test_instance_noise_follows_looks():
    features, truth = blobs([200] * 4)
    features[:40, 2] += 4  # these resemble class 2
    labels = noise.corrupt_by_features(truth, features, 0.1, rng())
    assert (labels[:40] == 2).sum() >= 12  # uniform noise would give one or two


def test_unidentifiable_classes():
    assert noise.unidentifiable(np.array([[3, 4], [1, 6]])).tolist() == [True, False]


@given(sizes=SIZES)
def test_a_split_is_stratified(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    parts = stratified_parts(labels, np.arange(len(labels)), (80, 10, 10), rng())
    for part, share in enumerate((0.8, 0.1, 0.1)):
        assert np.abs(np.bincount(labels, parts == part) - share * np.array(sizes)).max() < 1


@given(seed=st.integers(0, 99), group_count=st.integers(100, 900))
def test_a_split_keeps_groups_whole(seed, group_count):
    labels, groups = rng(seed).integers(0, (4, group_count), (600, 2)).T
    parts = stratified_parts(labels, groups, (80, 20, 0), rng())
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    assert np.bincount(parts) / 600 == pytest.approx([0.8, 0.2], abs=0.02)


def test_a_long_tail_falls_geometrically():
    labels = np.repeat(np.arange(3), 100)
    assert sorted(np.bincount(labels[long_tail(labels, 25, rng())])) == [4, 20, 100]


def test_metrics_by_hand():
    flagged, wrong = np.arange(10) < 4, np.isin(np.arange(10), (0, 1, 2, 7, 8, 9))
    assert evaluate(flagged, wrong) == Evaluation(0.75, 0.5, 0.6, 0.6, 0.5, -0.2, 0.4)
    nothing = np.zeros(3, dtype=bool)
    assert evaluate(nothing, nothing) == Evaluation(None, None, None, 0, 0, 0, 0)


def test_the_largest_remainders_are_rounded_up_and_ties_fall_at_random():
    shares = np.array([0.2, 1.9, 0.3, 0.3, 0.3, 0])
    drawn = [noise.apportion(shares, 3, np.random.default_rng(seed)) for seed in range(30)]
    assert {tuple(counts) for counts in drawn} == {
        (0, 2, 1, 0, 0, 0),
        (0, 2, 0, 1, 0, 0),
        (0, 2, 0, 0, 1, 0),
    }
