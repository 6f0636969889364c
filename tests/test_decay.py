import math
import runpy
from dataclasses import replace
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


SHAPES = {
    "exponential": lambda t: 1 - np.exp(-t),
    "stretched": lambda t: 1 - np.exp(-(t**0.8)),
    "tanh": np.tanh,
    "ramp": lambda t: np.minimum(t, 1),
    "parabola": lambda t: 1 - (1 - np.minimum(t, 1)) ** 2,
    "sigmoid": lambda t: (1 - np.exp(-t)) / (1 + np.exp(4 - t)),
    "power law": lambda t: 1 - (1 + t) ** -3.0,
    "two paces": lambda t: 1 - 0.6 * np.exp(-4 * t) - 0.4 * np.exp(-t),
}


def flattening(at, shape="exponential", rise=0.05, length=None):
    """A curve that has made 95% of its rise at an epoch."""
    times = np.linspace(0, 20, 4000)
    pace = times[np.argmax(SHAPES[shape](times) >= 0.95)] / (at - 1)
    return 0.9 - rise + rise * SHAPES[shape](pace * np.arange(length or 2 * at))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("at", [8, 12, 20, 40, 60])
def test_the_endpoint_is_where_the_curve_flattens_whatever_its_rise(shape, at):
    for rise in (0.01, 0.1, 0.8):
        assert abs(early_learning_end(flattening(at, shape, rise)) - at) <= at / 3


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("jitter", "share"), [(0.01, 0.8), (0.02, 0.7)])
def test_jitter_seldom_moves_it_by_a_third(shape, jitter, share):
    rng, are_near = np.random.default_rng(0), []
    for at in (8, 12, 20) * 15:
        end = early_learning_end(flattening(at, shape) + rng.normal(0, jitter * 0.05, 2 * at))
        are_near.append(end is not None and abs(end - at) <= at / 3)
    assert np.mean(are_near) >= share


# Training accuracy in thousandths, from two runs of benchmarks/decay.py: clean, and at 40% noise.
RECORDED = [
    "783 853 885 895 909 914 919 920 922 927 928 929 934 935 939 938 938 941 945 944 947 945 944 "
    "946 953 956 954 958 956 958 957 955 957 959 959 958",
    "766 831 847 850 856 856 864 861 865 870 871 874 870 876 879 878 880 881 881 883 881 884 887 "
    "888 894 894 894 894 898 897 899 898 895 896 900 899",
]


@pytest.mark.parametrize("recorded", RECORDED)
def test_a_detectors_first_jump_is_not_taken_for_its_whole_rise(recorded):
    curve = np.array(recorded.split(), dtype=float) / 1000
    at = 1 + np.argmax(curve - curve[0] >= 0.95 * (curve[-1] - curve[0]))
    assert abs(early_learning_end(curve) - at) <= at / 3


def test_later_accuracies_never_change_it():
    curve = flattening(12, length=36)
    end = early_learning_end(curve)
    assert early_learning_end(curve[: end - 1]) is None
    assert early_learning_end([*curve[:end], 0.5, 0.9]) == end


def test_a_curve_must_rise_and_then_stop():
    epochs, rng = np.arange(36), np.random.default_rng(0)
    for curve in (0.5 + 0.01 * epochs, 0.9 - 0.01 * epochs, []):
        assert early_learning_end(curve) is None
    climbs = [0.5 + 0.01 * epochs + rng.normal(0, 0.002, 36) for _ in range(20)]
    assert sum(early_learning_end(each) is not None for each in climbs) <= 1


def test_the_papers_polynomial_comes_later_the_larger_the_rise():
    small, large = (
        early_learning_end(flattening(12, rise=r, length=60), degree=2) for r in (0.05, 0.3)
    )
    assert 12 < small < large - 10


def schedule_of(epochs, preset="paper"):
    return replace(PRESETS[preset].schedule, epochs=epochs)


def follow(accuracy_at, steps_per_epoch, epochs, preset="paper", **options):
    loss, pasts = LossOptions(dld=True, **options), []
    curve = AccuracyCurve(steps_per_epoch, schedule_of(epochs, preset), loss)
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


@pytest.mark.parametrize(("preset", "epoch"), [("paper", 13), ("cpu", 10)])
def test_a_curve_that_never_flattens_ends_with_half_of_the_learning_left(preset, epoch):
    curve, pasts = follow(lambda progress: progress**2, 10, 36, preset)
    assert (curve.endpoint_epoch, curve.endpoint.source) == (epoch, "half")
    assert "still rises" in curve.describe_endpoint()
    assert pasts[10 * epoch - 1 :][:2] == [None, 1]
    rates = [schedule_of(36, preset).rate_at(step, 360) for step in range(360)]
    assert sum(rates[10 * epoch :]) / sum(rates) == pytest.approx(0.5, abs=0.03)


def test_a_given_endpoint_leaves_its_own_epoch_undecayed():
    curve, pasts = follow(lambda progress: 0.9, 10, 36, el=12)
    assert (curve.endpoint_epoch, curve.endpoint.source) == (12, "given")
    assert (pasts[119], pasts[120], pasts[129], pasts[130]) == (0, 1, 1, 2)


@pytest.mark.parametrize(
    ("epochs", "options", "advice"),
    [
        (3, {}, "--epochs 36"),
        (12, {}, "--epochs 36"),
        (36, {"el": 18}, "--el 10 or less"),
        (36, {"el": 40}, "keep 100%"),
        (36, {}, None),
        (36, {"el": 10}, None),
        (3, {"dld": False}, None),
    ],
)
def test_a_run_in_which_decay_cannot_act_is_known_beforehand(epochs, options, advice):
    loss = LossOptions(**{"dld": True} | options)
    reason = AccuracyCurve(50, schedule_of(epochs, "cpu"), loss).why_decay_cannot_act()
    assert advice in reason if advice else reason is None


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
