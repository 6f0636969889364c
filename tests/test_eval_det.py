import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from samples import Listener
from scenes import write
from test_cli import imports, run

from labelclean import InputError, eval_det
from labelclean.dataset.geometry import corners_of
from labelclean.dataset.table import CORNER_COLUMNS
from labelclean.detector.inference.evaluation import Detections, Objects, evaluate
from labelclean.formats.submission import file_names, image_names


def box(x, angle=0.0):
    return corners_of(x, 50, 20, 6, angle)


def manifest(name, rows, extra):
    table = [(path, label, *corners, value) for path, label, corners, value in rows]
    pd.DataFrame(table, columns=["path", "label", *CORNER_COLUMNS, extra]).to_csv(name, index=False)


@pytest.fixture
def case():
    """Ships in score order: true, repeat, difficult, crosswise, true. One of three is missed."""
    ships = [("a.png", "ship", box(x), int(x == 80)) for x in (20, 50, 80, 110)]
    manifest("truth.csv", [*ships, ("b.png", "oil tank", box(20), 0)], "difficult")
    found = [(box(20), 0.9), (box(21), 0.8), (box(80), 0.7), (box(50, 1.57), 0.6), (box(110), 0.5)]
    rows = [("a.png", "ship", *each) for each in found]
    manifest(
        "found.csv",
        [*rows, ("b.png", "oil tank", box(22), 0.4), ("b.png", "car", box(9), 1)],
        "score",
    )


SHIP = {
    "objects": 3,
    "detections": 5,
    "recall": 2 / 3,
    "ap50": (4 + 3 / 2) / 11,
    "ap50_all_points": 1 / 2,
}


def test_a_case_worked_by_hand(case):
    summary = eval_det("truth.csv", predictions="found.csv").summary
    assert summary["classes"]["ship"] == pytest.approx(SHIP)
    assert summary["classes"]["car"]["ap50"] is None
    assert (summary["map50"], summary["map50_all_points"]) == pytest.approx((0.75, 0.75))


def test_submission_files_give_the_same_figures(case):
    rows = pd.read_csv("found.csv", dtype=str).assign(path=lambda table: table["path"].str[0])
    for label, own in rows.groupby("label"):
        lines = own[["path", "score", *CORNER_COLUMNS]].to_csv(sep=" ", header=False, index=False)
        write(
            {
                f"dota/Task1_{label.replace(' ', '-')}.txt": "\ufeff"
                + lines.replace("\n", "\r\n\r\n")
            }
        )
    expected = eval_det("truth.csv", predictions="found.csv").summary["classes"]
    assert eval_det("truth.csv", predictions="dota").summary["classes"] == expected
    write({"dota/Task1_ship.txt": "a 0.5 1 2 3\na high 1 2 3 4 5 6 7 8\n"})
    with pytest.raises(InputError, match=r"(?s)ship.txt:1: found 5 columns.*ship.txt:2"):
        eval_det("truth.csv", predictions="dota")


@pytest.mark.parametrize("name", ["a", "a.png", "val__a.png"])
def test_a_stem_that_two_splits_share_is_found_under_either_name(name):
    rows = [(f"{split}/a.png", "ship", box(20), split) for split in ("train", "val")]
    manifest("truth.csv", rows, "split")
    write({"dota/Task1_ship.txt": f"{name} 1 {' '.join(map(str, box(20)))}"})
    summary = eval_det("truth.csv", predictions="dota").summary
    assert (summary["map50"], summary["warnings"]) == (1, [])


def test_images_that_were_never_predicted_are_named(case):
    manifest("found.csv", [("a.png", "ship", box(20), 1)], "score")
    assert (
        "no row for 1 image"
        in eval_det("truth.csv", predictions="found.csv").summary["warnings"][0]
    )


def test_the_command_needs_no_images_and_no_torch(case):
    assert "torch" not in imports("eval-det", "truth.csv", "--predictions", "found.csv")
    assert json.loads(Path("labelclean-out/eval-det/summary.json").read_text())["map50"] == 0.75
    assert "mAP50: 0.750" in run("eval-det", "truth.csv", "--predictions", "found.csv").stdout


def test_a_detection_of_any_class_on_an_ignored_object_is_passed_over():
    manifest("truth.csv", [("a.png", "ship", box(20), 0), ("a.png", "car", box(60), 1)], "ignore")
    manifest(
        "found.csv", [("a.png", "ship", box(60), 0.9), ("a.png", "ship", box(20), 0.5)], "score"
    )
    summary = eval_det("truth.csv", predictions="found.csv").summary
    assert (summary["map50"], list(summary["classes"])) == (1, ["ship"])


def test_the_validation_split_is_measured_unless_another_is_named():
    manifest(
        "truth.csv",
        [("a.png", "ship", box(20), "train"), ("b.png", "ship", box(20), "val")],
        "split",
    )
    manifest(
        "found.csv", [("a.png", "ship", box(90), 0.9), ("b.png", "ship", box(20), 0.5)], "score"
    )
    listener = Listener()
    assert eval_det("truth.csv", predictions="found.csv", observer=listener).summary["map50"] == 1
    assert not listener.warnings
    assert eval_det("truth.csv", predictions="found.csv", split="train").summary["map50"] == 0
    with pytest.raises(InputError, match="no test rows"):
        eval_det("truth.csv", predictions="found.csv", split="test")


@pytest.mark.parametrize(
    ("row", "column", "message"),
    [
        (("z.png", "ship", box(20), 1), "score", "names none of the images"),
        (("a.png", "0", box(20), 1), "score", "same class names"),
        (("a.png", "ship", box(20), "high"), "score", "the score 'high'"),
        (("a.png", "ship", box(20), 1), "note", "no score column"),
    ],
)
def test_predictions_that_cannot_be_measured_are_refused(case, row, column, message):
    manifest("found.csv", [row], column)
    with pytest.raises(InputError, match=message):
        eval_det("truth.csv", predictions="found.csv")


def test_one_source_of_detections_is_needed(case):
    for given_sources in ({}, {"checkpoint": "c", "predictions": "found.csv"}):
        with pytest.raises(InputError, match="either"):
            eval_det("truth.csv", **given_sources)


def test_tied_scores_do_not_depend_on_their_order():
    held = Objects(np.reshape(box(20), (1, 4, 2)), np.zeros(1, int), np.zeros(1, bool))
    for places in ((20, 90), (90, 20)):
        corners = np.reshape([box(x) for x in places], (2, 4, 2))
        assert (
            evaluate([(held, Detections(corners, np.ones(2), np.zeros(2, int)))], 1)[0].ap50 == 0.5
        )


@given(st.integers(0, 1000))
def test_crowded_scenes_agree_with_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    objects, found = (
        np.reshape([box(x, rng.normal(0, 0.1)) for x in rng.uniform(0, 60, count)], (-1, 4, 2))
        for count in (8, 25)
    )
    difficult, scores = np.arange(8) < 2, rng.random(25)
    hits, taken, outlines = [], set(), shapely.polygons(objects)
    for outline in shapely.polygons(found[np.argsort(-scores)]):
        iou = [outline.intersection(each).area / outline.union(each).area for each in outlines]
        best = np.argmax(iou)
        if iou[best] <= 0.5 or not difficult[best]:
            hits.append(iou[best] > 0.5 and best not in taken)
            taken |= {best} if iou[best] > 0.5 else set()
    true = np.cumsum(hits)
    precision = true / np.arange(1, len(hits) + 1)
    expected = np.mean([precision[10 * true >= 6 * n].max(initial=0) for n in range(11)])
    scene = (
        Objects(objects, np.zeros(8, int), difficult),
        Detections(found, scores, np.zeros(25, int)),
    )
    assert evaluate([scene], 1)[0].ap50 == pytest.approx(expected)


def test_submission_names_are_distinct_words():
    files = ["/d/a/0 1.png", "/d/b/0 1.png", "/d/b/0 1.jpg", "/d/b/P2.png"]
    assert image_names(files) == ["a__0-1.png", "b__0-1.png", "b__0-1.jpg", "P2"]
    assert file_names(["Ship", "ship", "../x"]) == [
        "Task1_Ship.txt",
        "Task1_ship-2.txt",
        "Task1_%2E.%2Fx.txt",
    ]
