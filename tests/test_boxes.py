from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from drawn_boxes import SIZE, corners_in, draw_scenes, hurry, with_corners
from samples import Listener
from scenes import read

from labelclean import EmbedOptions
from labelclean.boxes import (
    KINDS,
    Detections,
    calibration,
    check_boxes,
    dense,
    forecast,
    kinship,
    outlines,
    planting,
    shapes,
    templates,
)
from labelclean.dataset.contents import identify
from labelclean.dataset.geometry import box_corners
from labelclean.dataset.images import Rendering


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def check(tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    usual = EmbedOptions(weights=tiny_weights, precision="int8", cache_dir=folder)

    def run(table, options=None, **extras):
        table.to_csv(folder / "rows.csv", index=False)
        dataset, observer = read(folder / "rows.csv"), Listener()
        files, embedding = identify(dataset.image_files, observer), replace(usual, **options or {})
        return check_boxes(dataset, files, Rendering(), embedding, observer, **extras)

    return run


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    hurry(monkeypatch)


def plant(rows):
    images = pd.factorize(rows["path"])[0]
    sizes = np.tile(SIZE, (images.max() + 1, 1)).astype(float)
    return planting.plant(corners_in(rows), images, sizes, np.random.default_rng(0)), images


def test_planted_faults_are_found_and_mended(rows, check, monkeypatch):
    monkeypatch.setattr(outlines, "_STEPS_PER_ROOT_OF_CROPS", 8)
    planted, images = plant(rows)
    corners = corners_in(rows).copy()
    corners[planted.loosened] = planted.loosened_corners
    added = with_corners(rows.iloc[planted.added_like], planted.added_corners)
    added["path"] = rows["path"].unique()[planted.added_images]
    kept = np.setdiff1d(rows.index, planted.dropped)
    found = check(pd.concat([with_corners(rows, corners).iloc[kept], added]))
    assert (found.not_checked, found.faults) == ({}, ())

    missing, dropped = found.missing, planted.dropped
    proposed = (each[missing.sure] for each in (missing.corners, missing.images, missing.chance))
    hits, ious = planting.match_missing(*proposed, corners[dropped], images[dropped])
    assert (hits >= 0).mean() > 0.9
    assert len(hits) > 0.8 * len(dropped)
    assert np.median(ious) > 0.7
    assert missing.rate().low < 0.1 < missing.rate().high
    originals = np.r_[kept, np.full(len(added), -1)]
    loose = originals[found.loose.annotations[found.loose.sure]]
    assert set(loose) <= set(planted.loosened)
    likeliest = found.loose.annotations[np.argsort(-found.loose.chance)[: len(planted.loosened)]]
    assert np.isin(originals[likeliest], planted.loosened).mean() > 0.8
    better = planting.corner_ious(found.loose.corners[found.loose.sure], corners_in(rows)[loose])
    assert np.median(better) > 0.7
    spurious = found.spurious.annotations[found.spurious.sure]
    assert (spurious >= len(kept)).sum() > 0.8 * len(added)
    assert set(kept[spurious[spurious < len(kept)]]) <= set(planted.loosened)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda c: c + np.ptp(c, axis=1, keepdims=True) / 2, "centres were written as top left"),
        (lambda c: c - np.ptp(c, axis=1, keepdims=True) / 2, "corners were written as centres"),
        (lambda c: c[..., ::-1], "x and y are swapped"),
        (lambda c: c * 2, "the scale is wrong"),
        (lambda c: c / SIZE, "shares of the image's size"),
        (lambda c: c + np.array([0, 20]), "px down"),
    ],
)
def test_a_fault_of_every_box_is_named(rows, check, spoil, cause):
    found = check(with_corners(rows, spoil(corners_in(rows))))
    assert [fault.scope for fault in found.faults] == ["dataset"]
    assert cause in found.faults[0].cause
    assert set(found.not_checked) == set(KINDS)


def test_a_check_that_cannot_be_made_says_why(rows, check):
    assert "there are 40 in 8" in check(rows.head(40)).not_checked["missing"]
    other = check(rows, {"backbone": "resnet18", "weights": None})
    assert "patch tokens" in other.not_checked["loose"]


def test_only_true_faults_are_blamed(rows, check):
    """A wrong class, an ignored or a vouched-for box, and a split that is judged by another."""
    scenes, corners = rows["path"].unique(), corners_in(rows).copy()
    table = rows.assign(ignore="", split=np.where(rows["path"].isin(scenes[24:]), "val", "train"))
    table.loc[:4, "label"] = table["label"][:5].map({"red": "blue"}).fillna("red")
    corners[5] = np.reshape(box_corners(0, 0, *SIZE), (4, 2))
    table.loc[5, "ignore"] = "1"
    corners[10] += (15, 0)
    table = with_corners(table, corners).drop([*range(6, 10), *range(126, 150)])
    unlabelled = pd.DataFrame({"path": scenes[26:], "split": "val"})
    found = check(pd.concat([table, unlabelled]), vouched=np.asarray(table.index == 10))
    assert (found.not_checked, found.loose.sure.sum(), found.spurious.sure.sum()) == ({}, 0, 0)
    assert set(found.missing.images[found.missing.sure]) == set(range(25, 30))
    in_training = np.arange(30) < 24
    assert found.missing.rate(in_training).estimate < 0.02
    assert found.missing.rate(~in_training).low > 0.5


def test_neither_row_order_nor_the_cache_changes_a_result(rows, check, tmp_path, monkeypatch):
    monkeypatch.setattr(dense, "_STEPS_PER_ROOT_OF_BOXES", 4)
    monkeypatch.setattr(outlines, "_STEPS_PER_ROOT_OF_CROPS", 1)
    table = rows.head(110).drop([3, 40, 77])
    order = np.random.default_rng(0).permutation(len(table))
    check(table.assign(label=table["label"].shift(fill_value="red")))
    warm, cold = check(table), check(table.iloc[order], {"cache_dir": tmp_path})
    assert np.array_equal(warm.loose.annotations, order[cold.loose.annotations])
    for kind in KINDS:
        assert len(warm.of(kind).chance) > 50
        assert np.array_equal(warm.of(kind).chance, cold.of(kind).chance)
        assert np.array_equal(warm.of(kind).corners, cold.of(kind).corners)


def test_a_shifted_batch_is_named_and_the_users_boxes_are_proposed(tmp_path, check):
    rows = draw_scenes(tmp_path, oriented=True)
    corners, images = corners_in(rows), pd.factorize(rows["path"])[0]
    is_new, dropped = np.arange(30) >= 24, [2, 31, 64, 90, 103]
    shifts = is_new[images, None, None] * np.ptp(corners, axis=1, keepdims=True) / 2
    labels = pd.factorize(rows["label"], sort=True)[0]
    detections = Detections(images, corners, labels, np.full(len(rows), 0.9))
    table = with_corners(rows, corners + shifts).drop(dropped)
    found = check(table, new_images=is_new, detections=detections)
    (fault,) = found.faults
    assert (fault.scope, fault.images.tolist()) == ("new", is_new.tolist())
    missing = found.missing
    order = np.flatnonzero(missing.sure)[np.argsort(missing.images[missing.sure])]
    assert missing.labels[order].tolist() == labels[dropped].tolist()
    assert planting.corner_ious(missing.corners[order], corners[dropped]).min() > 0.99


def test_boxes_that_cannot_be_learnt_are_not_called_sound(rows, check):
    table = rows.head(100)
    places = np.random.default_rng(0).uniform(20, np.subtract(SIZE, 20), (len(table), 1, 2))
    found = check(with_corners(table, places + 12 * np.reshape(box_corners(-1, -1, 1, 1), (4, 2))))
    assert set(found.not_checked) == set(KINDS)
    assert found.missing.rate() is None


@pytest.mark.parametrize(("guess", "is_raised"), [(4, True), (-1, False)])
def test_many_places_that_look_like_objects_are_not_explained_away(guess, is_raised):
    ratios, guesses = np.full(300, 1.5), np.full(300, float(guess))
    found = calibration.overlooked_ratios(ratios, guesses, np.ones(300, dtype=bool), boxed=1000)
    assert (found > ratios).all() == is_raised


@pytest.mark.parametrize(("seen", "expected"), [(72, 1.5), (94, 50)])
def test_looks_alone_count_only_where_the_network_finds_the_given_boxes(seen, expected):
    found = calibration.as_far_as_trusted(np.array([1.5]), np.array([50.0]), np.arange(100) < seen)
    assert found == pytest.approx([expected])


def test_a_gap_in_a_row_of_boxes_matches_its_neighbours():
    grid, heat = np.zeros((9, 20, 3), dtype=np.float32), np.full((9, 20), 0.5, dtype=np.float32)
    grid[..., 0] = 1
    for left in (2, 6, 10):
        grid[2:7, left : left + 3] = (0, 1, 0)
    grid[2:7, 15:18] = (0, 0, 1)
    row = np.array([[35 + 40 * place, 45, 30, 50, 0.0] for place in range(3)])
    boxes, cosines = templates.match(grid, heat, np.r_[200.0, 90], row[::2], row[::2])
    assert shapes.ious(boxes[[cosines.argmax()]], row[[1]]) > 0.8
    assert np.sort(cosines)[-2:-1].max(initial=0) < 0.5 < cosines.max()


def test_a_proposal_takes_after_the_similar_boxes_of_its_scene():
    boxes = np.array(
        [[20, 20, 10, 30, 0.1], [50, 20, 30, 10, 0.1 + np.pi / 2], [99, 60, 80, 80, 0]]
    )
    scenes = SimpleNamespace(
        boxes=boxes,
        members=[np.arange(3), np.arange(0)],
        is_judged=np.ones(3, dtype=bool),
        oriented=True,
        tidied=lambda boxes, _: boxes,
    )
    rough = shapes.Placed(np.tile([80, 20, 12, 26, 0.0], (2, 1)), np.arange(2))
    drawn, alone = kinship.shaped_alike(scenes, rough, np.full(2, -1))
    assert drawn == pytest.approx([80, 20, 11, 28, 0.05], rel=0.1)
    assert alone.tolist() == rough.boxes[1].tolist()


@pytest.mark.parametrize("angle", [0, 0.5])
def test_planted_faults_are_as_described(angle):
    rng, images = np.random.default_rng(0), np.arange(400) // 4
    boxes = np.c_[
        rng.uniform(40, 360, (400, 2)), rng.uniform(10, 60, (400, 2)), np.full(400, angle)
    ]
    corners = shapes.to_corners(boxes)
    planted = planting.plant(corners, images, np.full((100, 2), 400.0), rng, eligible=images < 50)
    changed = (planted.dropped, planted.loosened, planted.added_like)
    assert [len(rows) for rows in changed] == [20, 10, 10]
    assert np.concatenate(changed).max() < 200
    ious = planting.corner_ious(planted.loosened_corners, corners[planted.loosened])
    assert 0.299 < ious.min() < ious.max() < 0.551
    added = shapes.from_corners(planted.added_corners)
    assert shapes.nearest(added, planted.added_images, boxes, images)[1].max() < 1e-3


def test_a_dropped_box_is_found_once():
    truth = np.reshape(box_corners(0, 0, 10, 10), (1, 4, 2)).astype(float)
    proposed, scores = (
        truth + np.array([1, 3, 5, 0])[:, None, None] * (1, 0),
        np.r_[0.6, 0.7, 0.9, 1],
    )
    hits, _ = planting.match_missing(proposed, np.r_[0, 0, 0, 1], scores, truth, np.r_[0])
    assert hits.tolist() == [-1, 0, -1, -1]
    assert planting.score(hits >= 0, scores, scores > 0.65, 1) == pytest.approx(
        {"precision": 1 / 3, "recall": 1, "f1": 0.5, "average_precision": 1 / 3}
    )


def test_a_long_check_says_once_how_long_it_will_take(monkeypatch):
    clock, said = iter(range(1, 100)), []
    monkeypatch.setattr(forecast, "perf_counter", lambda: next(clock))
    observer = Listener()
    observer.info = said.append
    work = forecast.Forecast(586, 2e9, observer)
    for piece in range(120):
        work.advance(1, was_cached=piece < 100)
    assert [message.split(" in the")[0] for message in said] == [
        "Checking the boxes will take about 10 minutes, and keep about 2.0 GB"
    ]
