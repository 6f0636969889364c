"""The commands, on objects."""

import numpy as np
import pandas as pd
import pytest
from samples import blobs, read_rows
from scenes import write, write_dota

import labelclean
from labelclean import Grid, TrainOptions
from labelclean.dataset import images
from labelclean.dataset.table import CORNER_COLUMNS
from labelclean.methods import METHODS


@pytest.fixture
def scenes(tmp_path):
    return write_dota(tmp_path / "d")


@pytest.mark.parametrize("method", sorted(METHODS))
def test_a_finding_names_its_file_and_line(scenes, embedding, method):
    result = labelclean.detect(scenes, method=method, embedding=embedding)
    top = read_rows(result.out / "findings.csv")[0]
    assert (top["source"], top["source_ref"]) == ("../../d/labelTxt/s0.txt", "3")
    assert (top["status"], top["suggested_label"]) == ("wrong", "blue")
    assert (len(result.findings), len(result.cleaned)) == (48, 49)
    assert "line 3" in (result.out / "report.html").read_text()


def test_each_scene_is_decoded_once(scenes, embedding, monkeypatch):
    opened = []
    monkeypatch.setattr(images, "_load", lambda *a, load=images._load: opened.append(1) or load(*a))
    labelclean.inject(scenes, type="instance", embedding=embedding)
    assert len(opened) == 8


def test_invalid_boxes_are_findings_and_the_others_go_on(scenes, embedding):
    boxes = ("5 5 5 5 5 9 5 9", "300 0 310 0 310 9 300 9", "-5 -5 9 -5 9 9 -5 9")
    write({"d/labelTxt/s8.txt": "".join(f"{box} red\n" for box in boxes)})
    result = labelclean.detect(scenes, embedding=embedding)
    assert result.findings.query("status == 'invalid'")["source_ref"].sort_values().tolist() == [
        "1",
        "2",
    ]
    assert (result.summary["invalid"], result.summary["assessed"]) == (2, 49)


def test_injection_changes_classes_and_keeps_boxes_and_scenes_whole(scenes):
    clean = labelclean.inject(scenes, rate=0).manifest
    noisy = labelclean.inject(scenes, rate=0.25, split=(75, 25)).manifest
    assert noisy[list(CORNER_COLUMNS)].equals(clean[list(CORNER_COLUMNS)])
    assert (noisy["label"] != clean["label"]).sum() == 9
    assert noisy.groupby("path")["split"].nunique().max() == 1


def test_train_and_bench(scenes, embedding):
    run = labelclean.train(scenes, embedding=embedding).out
    direct = labelclean.detect(scenes, method="cl", embedding=embedding)
    assert labelclean.detect(scenes, method="cl", from_train=run).findings.equals(direct.findings)
    grid = Grid(types=("uniform",), rates=(0.1,), seeds=1, methods=("posterior",), split=(7, 0, 1))
    study = labelclean.bench(
        scenes, grid=grid, embedding=embedding, training=TrainOptions(epochs=5)
    )
    assert study.results["f1"].item() > 0.7


def supplied(features, labels, lengths=20, scene=None, **columns):
    """Write objects whose images do not exist, with their features."""
    count = len(labels)
    box = {"x1": 0, "y1": 0, "x2": lengths, "y2": 0, "x3": lengths, "y3": 10, "x4": 0, "y4": 10}
    paths = [f"{number}.png" for number in (np.arange(count) if scene is None else scene)]
    pd.DataFrame({"id": range(count), "path": paths, "label": labels, **box, **columns}).to_csv(
        "m.csv", index=False
    )
    np.save("f.npy", features)
    return labelclean.detect("m.csv", features="f.npy")


def flagged(result):
    return sorted(result.findings.query("status == 'wrong'")["id"].astype(int))


@pytest.mark.parametrize("in_metres", [False, True])
def test_size_tells_apart_classes_that_look_alike(in_metres):
    features, truth = blobs([60, 60], separation=0)
    lengths, labels = np.where(truth, 60, 20), np.where(np.arange(120) == 4, 1, truth)
    if in_metres:  # in pixels, all are the same size
        assert flagged(supplied(features, labels, gsd=lengths / 20)) == [4]
    else:
        assert flagged(supplied(features, labels, lengths)) == [4]


def test_a_wholly_mislabelled_scene_is_found_and_a_class_of_one_scene_is_spared():
    features, labels = blobs([200, 200, 200, 30], width=64)
    scene = np.minimum(np.arange(630) // 10, 60)
    features += np.random.default_rng(1).normal(0, 1, (61, 64))[scene]
    labels[scene == 0] = 1
    result = supplied(features, labels, scene=scene)
    assert flagged(result) == list(range(10))
    assert result.summary["assessed"] == 630


def test_a_doubtful_object_is_ignored_and_an_emptied_image_keeps_its_row():
    features, labels = blobs([80] * 3, separation=8)
    features[0] = 4 * (np.eye(32)[1] + np.eye(32)[2])
    features[1:9] = features[80:88] + features[1:9] - 8 * np.eye(32)[0]
    result = supplied(features, labels, ignore=np.arange(240) == 239)
    assert result.changes.set_index("id")["action"]["0"] == "ignore"
    assert result.cleaned.iloc[0][["label", "ignore"]].tolist() == ["0", "1"]
    assert result.findings.iloc[-1]["reason"] == "marked to be ignored"
    dropped = labelclean.detect("m.csv", features="f.npy", action="drop").cleaned
    assert dropped.iloc[0][["path", "label", "x1"]].tolist() == ["../../0.png", "", ""]
