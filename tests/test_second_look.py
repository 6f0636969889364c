"""The second look: on arrays, and then in whole runs with small stand-in networks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import save_file
from samples import Listener, blobs, evidence, mislabel, tiny_transformer

import labelclean
from labelclean import EmbedOptions, MethodOptions, Observer
from labelclean.errors import WeightsUnavailableError
from labelclean.methods import METHODS
from labelclean.methods.contract import SecondView
from labelclean.methods.indexing import index_labels
from labelclean.methods.judging import judge
from labelclean.probe import transformer_weights
from labelclean.rules.baseline import Baseline

SMALL, BASE = "vit_small_patch14_dinov2.lvd142m", "vit_base_patch14_dinov2.lvd142m"


def looking(first, second, labels, **fields):
    """Return the judgement, and the samples that the second view was asked for."""
    indexed, asked = index_labels(evidence(first, labels, **fields), True), []

    def embed(rows, uncertain):
        asked.extend(indexed.samples[rows])
        return None if second is None else second[indexed.samples[rows]]

    task = replace(indexed.task, second_view=SecondView(embed, 0.11, 0.1, 0.08))
    posterior = METHODS["posterior"]
    return judge(posterior, replace(indexed, task=task), {}, MethodOptions(), Observer()), asked


@pytest.fixture
def views():
    """A weak view and a strong one of the same samples, with their labels and true classes."""
    first, truth = blobs([400] * 4, separation=3)
    return first, blobs([400] * 4, separation=7, seed=1)[0], mislabel(truth, 0.1), truth


def test_a_stronger_view_of_a_few_samples_removes_most_mistakes(views):
    first, second, labels, truth = views
    (once, _), (twice, asked) = looking(first, None, labels), looking(first, second, labels)
    before, after = ((each.flagged != (labels != truth)).sum() for each in (once, twice))
    assert after < 0.5 * before
    assert len(set(asked)) == len(asked) < 0.3 * len(labels)
    unseen = np.setdiff1d(np.arange(len(labels)), asked)
    assert np.array_equal(once.error_probabilities[unseen], twice.error_probabilities[unseen])
    low, high = twice.noise_interval()
    assert low < 0.1 < high


def test_a_view_that_shows_nothing_does_little_harm(views):
    first, _, labels, truth = views
    noise = np.random.default_rng(2).normal(size=first.shape).astype(np.float32)
    before, after = (
        (looking(first, second, labels)[0].flagged != (labels != truth)).sum()
        for second in (None, noise)
    )
    assert after < 1.2 * before


@pytest.mark.parametrize("rate", [0, 0.2])
def test_easy_data_asks_for_nothing(rate):
    features, truth = blobs([200] * 4, separation=7)
    assert looking(features, features, mislabel(truth, rate) if rate else truth)[1] == []


def test_the_choice_hardly_moves_when_samples_are_added_or_shuffled(views):
    first, second, labels, _ = views
    asked = set(looking(first, second, labels)[1])
    order = np.random.default_rng(0).permutation(len(labels))
    assert set(order[looking(first[order], second[order], labels[order])[1]]) == asked
    kept = order[16:]
    fewer = set(kept[looking(first[kept], second[kept], labels[kept])[1]])
    assert len(fewer & asked) > 0.9 * len(asked)


def test_held_out_rows_are_looked_at_and_steer_nothing(views):
    first, second, labels, truth = views
    is_test = np.arange(len(labels)) % 3 == 0
    once, twice = (looking(first, s, labels, splits=2 * is_test)[0] for s in (None, second))
    before, after = ((each.flagged != (labels != truth))[is_test].sum() for each in (once, twice))
    assert after < 0.6 * before
    alone = looking(first[~is_test], second[~is_test], labels[~is_test])[0]
    assert twice.error_probabilities[~is_test] == pytest.approx(alone.error_probabilities, abs=1e-3)


def test_a_persons_word_is_not_looked_at_again(views):
    first, second, labels, truth = views
    trusted = (labels != truth) & (np.arange(len(labels)) % 4 == 0)
    judgement, _ = looking(first, second, labels, trusted=trusted)
    assert not (judgement.flagged | judgement.doubtful)[trusted].any()


@pytest.fixture
def murky():
    """Two classes whose colours overlap, with a fifth of the labels wrong."""
    rng = np.random.default_rng(0)
    truth = np.arange(120) % 2
    for number, label in enumerate(mislabel(truth, 0.2)):
        colour = np.array([100 + 50 * truth[number], 128, 128]) + rng.normal(0, 16, 3)
        pixels = rng.normal(colour, 10, (16, 16, 3)).clip(0, 255).astype(np.uint8)
        Path(f"murky/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"murky/{label}/{number}.png")
    return "murky"


@pytest.fixture
def hub(tiny_weights, monkeypatch):
    """A hub with a tiny network under each name. Remove one to make its download fail."""
    files = {f"timm/{SMALL}": tiny_weights, f"timm/{BASE}": Path("base.safetensors")}
    weights = tiny_transformer().state_dict()
    save_file(weights, files[f"timm/{BASE}"])

    def download(repository, *_):
        if repository not in files:
            raise WeightsUnavailableError(repository)
        return files[repository]

    monkeypatch.setattr(transformer_weights, "hub_weights", download)
    return files


def run(data, **options):
    listener = Listener()
    embedding = EmbedOptions(**{"input_size": 28} | options)
    found = labelclean.detect(data, embedding=embedding, observer=listener, report_limit=0)
    return found.summary, [each for each in listener.warnings if "second look" in each]


def test_a_run_looks_again_and_then_needs_neither_network(murky, hub):
    first, warnings = run(murky, effort="high")
    assert (first["second_look"]["backbone"], first["settings"]["backbone"]) == (BASE, SMALL)
    assert (first["second_look"]["samples"] > 0, warnings) == (True, [])
    hub.clear()
    again, warnings = run(murky, effort="high")
    assert (again["second_look"], warnings) == (first["second_look"], [])
    assert again["estimated_noise"] == first["estimated_noise"]


def test_without_the_second_model_a_run_goes_on_and_says_so(murky, hub, tiny_weights):
    del hub[f"timm/{BASE}"]
    for options, reason in (({}, "could not be downloaded"), ({"weights": tiny_weights}, "own")):
        summary, (warning,) = run(murky, **options)
        assert reason in warning
        assert reason in summary["second_look"]["skipped"]
        assert summary["flagged"] > 0
    summary, warnings = run(murky, effort="low")
    assert (summary["second_look"], warnings) == ({"samples": 0}, [])


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("effort", "stored"),
    [
        ("low", {"backbone": SMALL, "input_size": 70}),
        ("high", {"backbone": BASE, "input_size": 224}),
        ("high", {"backbone": SMALL, "input_size": 98, "effort": "high"}),
    ],
)
def test_a_baseline_keeps_its_effort_and_its_network(effort, stored, is_named):
    baseline = Baseline(Path("baseline"), 1, stored, [], {})
    options = baseline.completing(EmbedOptions(effort=effort if is_named else None))
    expected = (effort, stored["backbone"], stored["input_size"])
    assert (options.effort, options.backbone, options.input_size) == expected
