"""Fusion, views, weight averages and EigenCAM."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch
from detectors import BACKBONE, Interrupter, assert_same_weights, weights
from PIL import Image
from safetensors.torch import load_file
from samples import Listener
from scenes import contents
from test_cli import run

import labelclean
from labelclean import DetectorOptions, EmbedOptions, FusionOptions, InputError
from labelclean.dataset.tiles import Tiling
from labelclean.detector import checkpoints, recipes
from labelclean.detector.geometry.boxes import from_corners, long_side_first, to_corners
from labelclean.detector.geometry.flips import every_flip
from labelclean.detector.geometry.overlap import paired_iou
from labelclean.detector.inference.eigencam import eigencams
from labelclean.detector.inference.fusion import Vote, fused
from labelclean.detector.inference.tiled import TiledDetector
from labelclean.detector.layers import backbones
from labelclean.detector.model import ScoredBoxes
from labelclean.detector.training.averaging import WeightAverages


def vote(rows, weight=1):
    rows = torch.tensor(rows, dtype=torch.float64).view(-1, 7)
    return Vote(
        ScoredBoxes(rows[:, :5], rows[:, 5], rows[:, 6].long()), torch.full((2,), float(weight))
    )


def test_fusion_weights_boxes_by_score_and_lowers_lone_ones():
    first = vote([[10, 10, 20, 10, 0, 0.9, 0], [90, 90, 20, 10, 0, 0.6, 0]], weight=2)
    second = vote([[13, 10, 20, 10, 0, 0.9, 0], [10, 10, 20, 10, 0, 0.3, 1]])
    boxes, scores, labels = fused([first, second])
    assert boxes[:, 0].tolist() == pytest.approx([11, 90, 10])
    assert scores.tolist() == pytest.approx([0.9, 0.4, 0.1])
    assert labels.tolist() == [0, 0, 1]
    assert not len(fused([vote([]), vote([])]).scores)


@pytest.mark.parametrize(
    ("first", "second", "mean"),
    [
        ([30, 10, 1.5], [30, 10, -1.5], [30, 10, math.pi / 2]),
        ([21, 20, 0.1], [21, 20, 0.1 - math.pi / 2], [20.5, 20.5, 0.1]),
    ],
)
def test_fusion_aligns_angles_that_name_the_same_box(first, second, mean):
    found = fused([vote([[0, 0, *each, 0.5, 0]]) for each in (first, second)])
    assert paired_iou(found.boxes, vote([[0, 0, *mean, 1, 0]]).found.boxes).tolist() == [
        pytest.approx(1)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_fusion_equals_taking_the_boxes_one_by_one(seed):
    rng = np.random.default_rng(seed)
    rows = rng.uniform([0, 0, 24, 12, -0.3, 0.05, 0], [60, 30, 34, 18, 0.3, 1, 2], (240, 7))
    clusters = []

    def mean(members):
        return np.average(np.array(members)[:, :5], axis=0, weights=np.array(members)[:, 5])

    def ious(*boxes):
        first, *others = shapely.polygons(to_corners(torch.tensor(np.array(boxes))).numpy())
        return shapely.area(first.intersection(others)) / shapely.area(first.union(others))

    for row in rows[np.argsort(-rows[:, 5])]:
        alike = [c for c in clusters if int(row[6]) == int(c[0][6])]
        fits = ious(row[:5], *map(mean, alike))
        if max(fits, default=0) > 0.55:
            alike[np.argmax(fits)].append(row)
        else:
            clusters.append([row])
    found = fused([vote(part.tolist()) for part in np.split(rows, 3)])
    np.testing.assert_allclose(found.boxes, [mean(c) for c in clusters], atol=1e-6)
    scores = [np.mean(c, axis=0)[5] * min(len(c), 3) / 3 for c in clusters]
    np.testing.assert_allclose(found.scores, scores, atol=1e-6)


def test_every_flip_is_undone():
    boxes = long_side_first(*torch.tensor([[20.0, 30, 16, 6, 0.4], [70, 10, 9, 8, -1.1]]).T)
    assert [len(every_flip(name)) for name in ("none", "horizontal", "both", "all")] == [1, 2, 4, 8]
    for flip in every_flip("all"):
        seen = from_corners(flip.corners(to_corners(boxes).numpy(), (90, 50)))
        torch.testing.assert_close(flip.inverse(seen, (90, 50)), boxes, atol=0.05, rtol=0)


def relabelled(result, name, classes):
    described = checkpoints.description_of(result.checkpoint) | {"classes": classes}
    checkpoints.write(Path(name), weights(result.out), described)
    return name


def test_views_and_checkpoints_agree_on_each_object(trained):
    root, result = trained
    alone = labelclean.predict_det(root, checkpoint=result.out, pictures=0).predictions
    twice = labelclean.predict_det(root, checkpoint=[result.out] * 2, pictures=0).predictions
    assert twice.equals(alone)
    done = run(
        *("eval-det", root, "--checkpoint", result.out, "--checkpoint", result.checkpoint),
        *("--scales", "0.9,1", "--test-flips", "horizontal", "--fusion-weights", "2,1", "--json"),
    )
    assert "fusing 8 passes" in done.stderr
    assert json.loads(done.stdout)["map50"] > 0.8
    fusion = FusionOptions(scales=(1.1,), flips="all")
    assert labelclean.eval_det(root, checkpoint=result.out, fusion=fusion).summary["map50"] > 0.8


def test_a_higher_min_score_only_leaves_fused_boxes_out(trained):
    root, result = trained
    options = {"checkpoint": result.out, "pictures": 0, "fusion": FusionOptions(flips="both")}
    every, sure = (
        labelclean.predict_det(root, min_score=least, **options).predictions.query("score != ''")
        for least in (0.05, 0.6)
    )
    assert 0 < len(sure) < len(every)
    assert sure.values.tolist() == every[every["score"].astype(float) > 0.6].values.tolist()


def test_a_class_is_decided_by_the_checkpoints_that_know_it(trained):
    root, result = trained
    other = relabelled(result, "other", ["teal", "green", "red"])
    alone = labelclean.predict_det(root, checkpoint=result.out, pictures=0).predictions
    both = labelclean.predict_det(root, checkpoint=[result.out, other], pictures=0)
    for name in ("blue", "teal"):
        scores = both.predictions.query(f"label == {name!r}")["score"]
        assert scores.tolist() == alone.query("label == 'blue'")["score"].tolist()
    assert "blue, teal" in both.summary["warnings"][0]


def test_eigencam_puts_checkpoints_side_by_side(trained):
    root, result = trained
    both = [result.out, result.checkpoint]
    out = labelclean.predict_det(root, checkpoint=both, pictures=1, eigencam=True).out
    assert list(contents(out / "eigencam")) == ["s0.jpg"]
    assert Image.open(out / "eigencam/s0.jpg").width > 2 * Image.open(out / "pictures/s0.jpg").width


@pytest.mark.parametrize("tiling", [Tiling(640, 0), Tiling(99, 30)])
def test_eigencam_shows_the_objects_whatever_the_sign_of_the_features(trained, tiling):
    _, result = trained
    pixels = np.full((150, 230, 3), 90, dtype=np.uint8)
    pixels[80:100, 140:172] = (220, 40, 40)
    detectors = [checkpoints.read(result.out, torch.device("cpu")).detector for _ in range(2)]
    for weight in detectors[1].pyramid.outputs.parameters():
        weight.data.neg_()
    looks = [
        (pixels, TiledDetector(each, tiling, torch.float32, range(3), 3)) for each in detectors
    ]
    heat, negated = eigencams(looks)
    np.testing.assert_allclose(heat, negated, atol=1e-4)
    assert (heat.min(), heat.max()) == (0, 1)
    assert heat[20:25, 35:43].mean() > 3 * heat.mean()


def raw(folder):
    return checkpoints.weights_in(load_file(Path(folder, checkpoints.STATE)))


class Collector(Listener):
    def __init__(self):
        super().__init__()
        self.epochs = []

    def info(self, message):
        if message.startswith("Epoch"):
            self.epochs.append({name: each.clone() for name, each in raw("run").items()})


def test_swa_is_the_mean_of_the_last_epochs(train):
    seen = Collector()
    train(detector=DetectorOptions(epochs=4, swa=3), observer=seen)
    for name, saved in weights("run").items():
        mean = torch.stack([each[name] for each in seen.epochs[1:]]).double().mean(dim=0)
        torch.testing.assert_close(saved.double(), mean, atol=1e-6, rtol=1e-5)


def test_ema_trails_the_weights_and_leaves_training_alone(train, backbone):
    # With one step in an epoch, every step's weights can be seen.
    options, seen = DetectorOptions(epochs=3, ema=True, swa=0), Collector()
    embedding = replace(backbone, batch_size=6)
    result = train(detector=options, embedding=embedding, observer=seen)
    train(detector=replace(options, ema=False), embedding=embedding, out="plain")
    torch.testing.assert_close(raw("run"), weights("plain"), atol=0, rtol=0)
    average, *later = (each["head.second.weight"] for each in seen.epochs)
    for count, step in enumerate(later, 1):
        average = step.lerp(average, (1 + count) / (10 + count))
    torch.testing.assert_close(weights("run")["head.second.weight"], average)
    assert (
        labelclean.eval_det("d", checkpoint="run").summary["classes"] == result.summary["classes"]
    )


def test_ema_leaves_indices_as_they_are():
    network = torch.nn.Linear(2, 2)
    network.indices = torch.nn.Buffer(torch.arange(1000))
    averages = WeightAverages(network, replace(recipes.PRESETS["cpu"].schedule, ema=True))
    for _ in range(200):
        averages.after_step()
    assert averages.result.indices.tolist() == list(range(1000))
    # A counter on the CPU could not be shared between GPUs.
    assert [each is averages.result.indices for each in averages.buffers()] == [True]


def test_the_whole_recipe_resumes_as_the_same_run(train, monkeypatch):
    monkeypatch.setitem(
        backbones.OWN_NETWORKS, "reresnet18", lambda: backbones._equivariant(BACKBONE)
    )
    options = DetectorOptions(
        model="redet", epochs=3, scale=0.4, scales=(1, 0.6), rotation=0.5, ema=True, swa=2
    )
    start = {"detector": options, "embedding": EmbedOptions(batch_size=4)}
    whole = train(out="whole", **start)
    with pytest.raises(KeyboardInterrupt):
        train(observer=Interrupter(2), **start)
    assert train(resume=True, **start).summary == whole.summary
    assert_same_weights("whole", "run")
    assert labelclean.eval_det("d", checkpoint="run").summary["classes"] == whole.summary["classes"]
    with pytest.raises(InputError, match=r"--scales 0\.6,1, --rotation 0\.5, --ema, --swa 2\)"):
        train(resume=True, **start | {"detector": DetectorOptions(model="redet", scale=0.4)})


def test_bad_options_name_their_fix(trained, train):
    root, result = trained
    for attempt, message in (
        (lambda: DetectorOptions(rotation=30), "not an angle"),
        (lambda: DetectorOptions(scales=(1, 1)), "each given once"),
        (lambda: FusionOptions(scales=(512, 1024)), "from 0.1 to 4"),
        (lambda: train(detector=DetectorOptions(epochs=2, swa=3)), "raise --epochs"),
        (lambda: train(embedding=EmbedOptions(backbone="lsknet")), "lsknet-t, lsknet-s"),
        (lambda: labelclean.predict_det(root, checkpoint=[]), "at least one --checkpoint"),
        (
            lambda: labelclean.eval_det(
                root, checkpoint=result.out, fusion=FusionOptions(weights=(1, 2))
            ),
            "one weight",
        ),
    ):
        with pytest.raises(InputError, match=message):
            attempt()
