from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import blobs, flagged_names, write_supplied

import labelclean
from labelclean import InputError
from labelclean.arrays import softmax

FEATURES, TRUTH = blobs([40] * 3, separation=8)
NAMES = np.array(["10", "2", "cat"])[np.where(np.arange(120) == 5, 2, TRUTH)]
PROBABILITIES = softmax(FEATURES[:, :3] / 2)


@pytest.fixture
def rows():
    return write_supplied(FEATURES, NAMES, id=[f"{row:03}" for row in range(120)])[0]


def keyed(values, key, columns=None):
    keys = pd.read_csv("rows.csv", dtype=str)[key]
    table = pd.DataFrame(values, columns=columns).rename(columns=str)
    return pd.concat([keys, table], axis=1).sample(frac=1, random_state=0)


@pytest.mark.parametrize("key", ["id", "path"])
def test_every_form_of_features_gives_the_same_findings(rows, key):
    expected = labelclean.detect(rows, features="features.npy")
    assert flagged_names(expected) == ["5.jpg"]
    table = keyed(FEATURES, key)
    table.assign(true_label=1).to_csv("plain.csv", index=False)
    table.to_csv("indexed.csv")
    table.to_csv("german.csv", index=False, sep=";", decimal=",")
    table[[key]].assign(vector=list(FEATURES[table.index])).to_parquet("lists.parquet", index=False)
    for file in ("plain.csv", "indexed.csv", "german.csv", "lists.parquet"):
        assert labelclean.detect(rows, features=file).findings.equals(expected.findings)


def test_probabilities_by_position_and_by_name(rows):
    np.save("p.npy", PROBABILITIES)
    keyed(PROBABILITIES[:, ::-1].round(2), "path", ["cat", "2", "10"]).to_csv("p.csv", index=False)
    for file in ("p.npy", "p.csv"):
        top = labelclean.detect(rows, pred_probs=file).findings
        assert top.query("status == 'wrong'")[["id", "suggested_label"]].values.tolist() == [
            ["005", "10"]
        ]


def test_hard_predictions_are_not_mistaken_for_copies(rows):
    np.save("p.npy", np.eye(3)[TRUTH])
    assert flagged_names(labelclean.detect(rows, pred_probs="p.npy")) == ["5.jpg"]


@pytest.mark.parametrize(
    ("option", "values", "complaint"),
    [
        ("features", FEATURES[1:], r"\(119, 32\).*120 rows"),
        ("features", FEATURES[:, 0], "two-dimensional"),
        ("features", np.where(np.arange(120)[:, None] == 3, np.nan, FEATURES), "NaN.*row 4"),
        ("features", np.array([{"a": 1}] * 120), "not a .npy array of numbers"),
        ("pred_probs", PROBABILITIES[:, :2], "2 columns for 3 classes.*10, 2, cat"),
        ("pred_probs", PROBABILITIES * 0.9, "sum to 0.9"),
        ("pred_probs", FEATURES[:, :3], "softmax"),
    ],
)
def test_faulty_arrays_are_named(rows, option, values, complaint):
    np.save("bad.npy", values)
    with pytest.raises(InputError, match=complaint):
        labelclean.detect(rows, **{option: "bad.npy"})
    assert not Path("labelclean-out/detect/findings.csv").exists()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda table: table.drop(index=7), "no row for img/7.jpg"),
        (lambda table: table.drop(columns="path"), "no `id` or `path` column"),
        (lambda table: table.assign(note="hello"), "note is 'hello'"),
        (lambda table: pd.concat([table, table[:1].assign(**{"0": 9})]), "lines 2 and 122"),
    ],
)
def test_faulty_tables_are_named(rows, spoil, complaint):
    spoil(keyed(FEATURES, "path")).to_csv("bad.csv", index=False)
    with pytest.raises(InputError, match=complaint):
        labelclean.detect(rows, features="bad.csv")


@pytest.mark.parametrize("as_vectors", [False, True])
def test_one_table_may_hold_labels_and_features_and_the_label_is_no_feature(rows, as_vectors):
    table = keyed(FEATURES, "path").sort_index()
    if as_vectors:
        table = table[["path"]].assign(vector=[str(row.tolist()) for row in FEATURES], note="x")
    table.assign(grade=1000 * np.unique(NAMES, return_inverse=True)[1]).to_csv("t.csv", index=False)
    reading = labelclean.ReadOptions(label_column="grade")
    assert flagged_names(labelclean.detect("t.csv", features="t.csv", reading=reading)) == ["5.jpg"]
