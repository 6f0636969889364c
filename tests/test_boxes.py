from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from drawn_boxes import SIZE, corners_in, draw_scenes, with_corners
from samples import Listener
from scenes import read

from labelclean import EmbedOptions
from labelclean.boxes import KINDS, check_boxes, planting
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return draw_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def check(tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    usual = EmbedOptions(weights=tiny_weights, precision="fp32", cache_dir=folder)

    def run(table, options=None, **extras):
        table.to_csv(folder / "rows.csv", index=False)
        dataset, observer = read(folder / "rows.csv"), Listener()
        files, embedding = identify(dataset.image_files, observer), replace(usual, **options or {})
        return check_boxes(dataset, files, Rendering(), embedding, observer, **extras)

    return run


def plant(rows):
    images = pd.factorize(rows["path"])[0]
    sizes = np.tile(SIZE, (images.max() + 1, 1)).astype(float)
    return planting.plant(corners_in(rows), images, sizes, np.random.default_rng(0)), images


def test_planted_faults_are_found_and_mended(rows, check):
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
    loose = kept[found.loose.annotations[found.loose.sure]]
    assert set(loose) <= set(planted.loosened)
    likeliest = found.loose.annotations[np.argsort(-found.loose.chance)[: len(planted.loosened)]]
    assert np.isin(kept[likeliest], planted.loosened).mean() > 0.8
    better = planting.corner_ious(found.loose.corners[found.loose.sure], corners_in(rows)[loose])
    assert np.median(better) > 0.7
    spurious = found.spurious.annotations[found.spurious.sure]
    assert (spurious >= len(kept)).sum() == len(added)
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
