"""The two tables, and the manifest that they are read from and written as."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from labelclean.dataset.table import CORNER_COLUMNS, Dataset, Item

BOX, NO_BOX = ["0", "0", "4", "0", "4", "2", "0", "2"], [""] * 8
ROWS = pd.DataFrame(
    [
        ["a.png", "ship", *BOX, "train", "north", "first"],
        ["b.png", "", *NO_BOX, "val", "", "open sea"],
        ["c.png", "car", *BOX, "", "south", ""],
        ["./a.png", "car", *BOX, "Training", "south", "last"],
        ["a.png", "car", *BOX, "val", "", ""],
    ],
    columns=["path", "label", *CORNER_COLUMNS, "split", "group", "note"],
    dtype=str,
)


@pytest.fixture
def dataset():
    files = [f"/data/{Path(path).name}" for path in ROWS["path"]]
    return Dataset.from_rows(ROWS, files, Path("/data/m.csv"), "manifest", lines=np.arange(2, 7))


def test_an_empty_image_is_no_annotation_and_a_file_in_two_splits_is_two_images(dataset):
    assert dataset.images["path"].tolist() == ["a.png", "b.png", "c.png", "a.png"]
    assert (len(dataset), dataset.image_of.tolist()) == (4, [0, 2, 0, 3])
    assert dataset.image_is_empty.tolist() == [False, True, False, False]
    assert [dataset.place_of(item).line for item in (Item(1), Item(0, 2))] == [3, 5]


def test_every_value_is_given_back_in_its_place(dataset):
    pd.testing.assert_frame_equal(dataset.to_rows(), ROWS)


def test_objects_that_share_a_group_join_their_images(dataset):
    assert dataset.image_groups.tolist() == [0, 1, 0, 0]


def test_an_image_that_loses_its_objects_keeps_a_row_without_their_values(dataset):
    rows = dataset.select(dataset.image_of != 0, np.array([True, False, True, True])).to_rows()
    assert rows[["path", "label", "x1", "split", "note"]].to_numpy().tolist() == [
        ["a.png", "", "", "train", ""],
        ["c.png", "car", "0", "", ""],
        ["a.png", "car", "0", "val", ""],
    ]
