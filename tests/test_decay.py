import math
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from labelclean import InputError, LossOptions, dld_loss, early_learning_end
from labelclean.detector.recipes import PRESETS
from labelclean.detector.training.curve import AccuracyCurve


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randn(100, 4, requires_grad=True), torch.randint(4, (100,))


@pytest.mark.parametrize("decay", ["falling", "printed"])
@pytest.mark.parametrize("past", [None, -3, 0])
def test_the_loss_is_cross_entropy_until_the_endpoint(batch, past, decay):
    expected = functional.cross_entropy(*batch, label_smoothing=0.1)
    torch.testing.assert_close(dld_loss(*batch, past, decay=decay, label_smoothing=0.1), expected)


@pytest.mark.parametrize(
    ("decay", "past", "weight"),
    [("falling", 10, 0.3679), ("falling", 24, 0.0907), ("printed", 24, 1.5169)],
)
def test_only_the_largest_losses_are_weighted(batch, decay, past, weight):
    losses = functional.cross_entropy(*batch, reduction="none").sort().values
    expected = (losses[:93].sum() + weight * losses[93:].sum()) / 100
    ours = dld_loss(*batch, past, topk=0.07, decay=decay)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(each, batch[0]) for each in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


def test_dense_logits_and_ignored_labels_mean_what_they_do_in_cross_entropy():
    logits, labels = torch.randn(2, 3, 4, 4), torch.randint(3, (2, 4, 4))
    labels[0, :2] = -100
    torch.testing.assert_close(
        dld_loss(logits, labels, 0), functional.cross_entropy(logits, labels)
    )
    flat = logits.movedim(1, -1)[labels >= 0], labels[labels >= 0]
    torch.testing.assert_close(dld_loss(logits, labels, 9), dld_loss(*flat, 9))


def test_percentages_are_refused(batch):
    with pytest.raises(InputError, match="from 0 to 1"):
        dld_loss(*batch, 1, topk=5)
    with pytest.raises(InputError, match=r"pass 0\.05"):
        LossOptions(topk=5)
    with pytest.raises(InputError, match="from 0 to 1"):
        early_learning_end([91.0, 92.0])


def saturating(count, pace):
    return [0.95 - 0.05 * math.exp(-n / pace) for n in range(count)]


def test_the_endpoint_is_where_the_curve_flattens_and_then_stays():
    curve = saturating(36, pace=3)
    end = early_learning_end(curve)
    assert 10 <= end <= 18
    assert early_learning_end(curve[: end - 1]) is None
    assert early_learning_end([*curve[:end], 0.5, 0.9]) == end
    jitter = np.random.default_rng(0).normal(0, 0.002, 36)
    assert abs(early_learning_end(curve + jitter) - end) <= 2


def test_neither_a_steady_climb_nor_a_lucky_fit_is_flat():
    assert early_learning_end([0.5 + 0.01 * n for n in range(36)]) is None
    for seed in range(20):
        jitter = np.random.default_rng(seed).normal(0, 0.01, 36)
        assert early_learning_end(np.clip(saturating(36, pace=5) + jitter, 0, 1)) >= 10


def follow(accuracy_at, steps_per_epoch, epochs, **options):
    curve, pasts = AccuracyCurve(steps_per_epoch, epochs, LossOptions(dld=True, **options)), []
    for step in range(steps_per_epoch * epochs):
        pasts.append(curve.periods_past)
        curve.record(accuracy_at(step / (steps_per_epoch * epochs)), 1)
    return curve, pasts


def test_a_short_run_finds_the_endpoint_of_a_long_one():
    def accuracy_at(progress):
        return 0.95 - 0.05 * math.exp(-12 * progress)

    (short, short_pasts), (long, long_pasts) = (
        follow(accuracy_at, 120, 3),
        follow(accuracy_at, 10, 36),
    )
    assert short.endpoint == long.endpoint
    assert short.endpoint.source == "curve"
    assert short.endpoint_epoch == pytest.approx(long.endpoint_epoch / 12, abs=1e-3)
    assert short_pasts == long_pasts
    assert long_pasts[-1] == 36 - long.endpoint_epoch


def test_a_curve_that_never_flattens_ends_at_half_and_says_so():
    curve, pasts = follow(lambda progress: min(1, 3 * progress**2), 18, 4)
    assert (curve.endpoint_epoch, curve.endpoint.source) == (2, "half")
    assert "has not flattened by half" in curve.describe_endpoint()
    assert pasts[35:37] == [None, 1]


def test_a_given_endpoint_leaves_its_own_epoch_undecayed():
    curve, pasts = follow(lambda progress: 0.9, 10, 36, el=12)
    assert (curve.endpoint_epoch, curve.endpoint.source) == (12, "given")
    assert (pasts[119], pasts[120], pasts[129], pasts[130]) == (0, 1, 1, 2)


def test_the_paper_preset_is_the_published_schedule_at_any_length():
    schedule = PRESETS["paper"].schedule
    rates = [schedule.rate_at(step, 36_000) for step in (0, 500, 23_999, 24_000, 32_999, 33_000)]
    assert rates == pytest.approx([1 / 3, 1, 1, 0.1, 0.1, 0.01])
    assert [schedule.rate_at(step, 12) for step in (7, 8, 11)] == pytest.approx([1, 0.1, 0.01])


def test_the_example_beats_plain_cross_entropy(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples/dld_in_your_loop.py"))
    plain, decayed = (
        float(line.split()[-1].rstrip("%")) for line in capsys.readouterr().out.splitlines()
    )
    assert decayed > plain + 3
