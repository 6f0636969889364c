import numpy as np
import pytest
from samples import blobs, judged, mislabel, write_supplied

import labelclean
from labelclean import EmbedOptions
from labelclean.arrays import one_hot
from labelclean.probe.backbones import resolve_backbone


def as_people_label(features, truth, seed=0):
    """Mistakes go to the nearer classes, and are commonest near them."""
    looks = 0.55 * features[:, : truth.max() + 1] + 0.8 * one_hot(truth, truth.max() + 1)
    return (looks + np.random.default_rng(seed).gumbel(size=looks.shape)).argmax(axis=1)


def test_mistakes_that_follow_looks_are_flagged_and_counted():
    features, truth = blobs([1000] * 4, separation=4.5, width=8)
    labels = as_people_label(features, truth)
    wrong = labels != truth
    write_supplied(features, labels, true_label=truth)
    summary = labelclean.detect("rows.csv", features="features.npy").summary
    low, high = summary["noise_interval"]
    assert low < wrong.mean() < high < low + 0.04
    assert summary["evaluation"]["f1"] > 0.97


@pytest.mark.parametrize("rate", [0, 0.005])
def test_a_models_own_errors_are_not_taken_for_peoples(rate):
    """Some images are blurred, so the model errs far from any border. Their labels are right."""
    features, truth = blobs([1000] * 4, separation=4.5, width=8)
    features += (np.random.default_rng(1).standard_t(3, features.shape) * 0.8).astype(np.float32)
    labels = mislabel(truth, rate) if rate else truth
    assert (judged("posterior", features, labels).flagged & (labels == truth)).mean() < 0.02


@pytest.mark.parametrize("separation", [1, 1.5, 2])
def test_overlapping_pairs_among_distinct_families_are_not_noise(separation):
    features, labels = blobs([400] * 4, separation=8)
    labels = 2 * labels + np.arange(1600) % 2
    features[:, 31] += separation * (labels % 2)
    judgement = judged("posterior", features, labels)
    assert judgement.flagged.mean() < 0.02
    low, high = judgement.noise_interval()
    assert (low, high > 0.1) == (0, True)  # it could be noise, and the interval says so


def test_no_judgement_and_a_filter_have_no_interval():
    for separation, method in ((0, "posterior"), (6, "cl")):
        write_supplied(*blobs([60, 60], separation))
        summary = labelclean.detect("rows.csv", features="features.npy", method=method).summary
        assert summary["noise_interval"] is None


def test_effort_chooses_what_is_not_named():
    def chosen(**options):
        backbone = resolve_backbone(EmbedOptions(**options))
        return backbone.name.split("_")[1], backbone.side_px

    assert [chosen(effort=effort) for effort in ("low", "normal", None, "high")] == [
        ("small", 70),
        ("small", 98),
        ("small", 98),
        ("base", 224),
    ]
    assert chosen(effort="high", input_size=140) == ("base", 140)
    assert chosen(effort="high", backbone="vit_small_patch14_dinov2") == ("small", 224)
