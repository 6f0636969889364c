"""`detect` and `check` on objects in memory, as from a notebook."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import MISFILED, Listener, blobs, mislabel, read_rows, write_supplied
from scenes import read, write_dota
from scipy.sparse import csr_array

import labelclean
from labelclean import GateOptions, InputError
from labelclean.arrays import softmax
from labelclean.probe.column_order import likely_columns

FEATURES, TRUTH = blobs([30] * 12, separation=9)
WRONG = [5, 100, 350]
LABELS = TRUTH.copy()
LABELS[WRONG] = [11, 10, 2]
PROBABILITIES = softmax(FEATURES[:, :12])
TEXT_ORDER = sorted(range(12), key=str)


def flagged(result):
    return sorted(result.findings.query("status == 'wrong'").index)


@pytest.mark.parametrize(
    "labels",
    [
        LABELS,
        LABELS.astype(np.float32),
        LABELS.astype(object),
        pd.array(LABELS, dtype="Int8"),
        pd.Categorical(LABELS, categories=range(12, -1, -1)),
        LABELS + 1,
        LABELS * 5 - 7,
        LABELS / 0.8,
    ],
)
def test_numbers_as_labels_mean_columns_in_numeric_order(labels):
    table = pd.DataFrame({"label": labels})
    result = labelclean.detect(table, pred_probs=PROBABILITIES)
    assert flagged(result) == WRONG
    assert result.findings.loc[350, "suggested_label"] == labels[5]
    assert result.cleaned.equals(table.drop(index=WRONG))


def test_text_and_files_keep_the_order_of_text():
    rows, _ = write_supplied(FEATURES, LABELS)
    for data in (rows, pd.DataFrame({"label": LABELS.astype(str)})):
        result = labelclean.detect(data, pred_probs=PROBABILITIES[:, TEXT_ORDER])
        assert result.summary["flagged"] == 3


def test_missing_labels_and_class_indices_with_gaps():
    kept = TRUTH != 7
    labels = pd.Series(LABELS).mask(np.arange(360) == 40)[kept]
    narrow = softmax(np.delete(FEATURES[kept, :12], 7, axis=1))
    for probabilities in (PROBABILITIES[kept], narrow):
        result = labelclean.detect(labels, pred_probs=probabilities)
        assert flagged(result) == WRONG
        assert result.findings.loc[40, ["status", "suggested_label"]].tolist() == ["unassessed", 1]
        assert "11" in result.summary["classes"]
    with pytest.raises(InputError, match=r"12 columns for 12 classes|make it a missing value"):
        labelclean.detect(labels.fillna(-1), pred_probs=narrow)


def test_every_kind_of_array_gives_the_same_findings_and_stays_as_it_was():
    import torch

    table = pd.DataFrame({"label": LABELS, "vector": list(FEATURES)}, index=np.arange(360) * 3)
    expected = labelclean.detect(table, features=FEATURES)
    assert flagged(expected) == [row * 3 for row in WRONG]
    assert "Left out, holding arrays or other objects: vector" in expected.summary["warnings"]
    named = pd.DataFrame(FEATURES, table.index).add_prefix("f")
    for features in (
        FEATURES.tolist(),
        np.asfortranarray(FEATURES),
        torch.tensor(FEATURES, requires_grad=True),
        list(torch.tensor(FEATURES, requires_grad=True)),
        csr_array(FEATURES),
        pd.DataFrame(FEATURES),
        named.sample(frac=1, random_state=0).assign(label=1),
        table["vector"],
        table,
    ):
        assert labelclean.detect(table, features=features).findings.equals(expected.findings)
    halved = labelclean.detect(torch.tensor(LABELS), features=torch.tensor(FEATURES).bfloat16())
    assert flagged(halved) == WRONG
    assert np.array_equal(FEATURES, blobs([30] * 12, separation=9)[0])
    assert table.columns.tolist() == ["label", "vector"]


def test_tables_of_probabilities_are_matched_by_name_and_by_key():
    table = pd.DataFrame({"id": np.arange(360) + 1000, "label": LABELS})
    named = pd.DataFrame(PROBABILITIES[:, TEXT_ORDER], columns=TEXT_ORDER)
    for given in (named, named.assign(id=table["id"])[::-1].reset_index(drop=True)):
        assert flagged(labelclean.detect(table, pred_probs=given)) == WRONG


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"s/{row}" for row in range(360)], name="sample"),
        pd.Index([7, 8] * 180),
        pd.MultiIndex.from_product([range(36), list("abcdefghij")]),
        pd.date_range("2020-01-01", periods=360)[::-1],
    ],
)
def test_results_keep_the_index_and_the_types(index):
    columns = {"label": LABELS, "row": np.arange(360), "score": 0.5, 3: pd.Timestamp(0)}
    table = pd.DataFrame(columns, index)
    before = table.copy()
    result = labelclean.check(table, pred_probs=PROBABILITIES).detection
    assert result.findings.index.equals(index[result.findings["row"]])
    assert sorted(result.findings["row"][:3]) == WRONG
    assert (result.findings["input_score"] == 0.5).all()
    assert result.cleaned.equals(table[~table["row"].isin(WRONG)].rename(columns=str))
    assert result.changes.index.equals(index[WRONG])
    assert set(result.problems["index"]) == set(index[WRONG])
    assert table.equals(before)


def test_paths_open_from_the_current_folder_and_from_the_output(photos, embedding):
    paths = sorted(path.relative_to(Path.cwd()) for path in photos.rglob("*.png"))
    table = pd.DataFrame({"File Name": paths, "class": [path.parent.name for path in paths]})
    table = table.sample(frac=1, random_state=0)
    result = labelclean.detect(table, embedding=embedding, action="relabel")
    assert sorted(path.name for path in table.loc[flagged(result), "File Name"]) == MISFILED
    assert result.cleaned["path"].equals(table["File Name"].astype(str))
    assert result.cleaned.loc[flagged(result), "label"].tolist() == ["blue", "blue"]
    for part in (result.findings, result.changes, result.problems):
        assert all(Path(path).is_file() for path in part["path"])
    assert all(
        (result.out / row["path"]).is_file() for row in read_rows(result.out / "cleaned.csv")
    )
    by_path = labelclean.detect(table.set_index("File Name"), embedding=embedding)
    assert [path.name for path in flagged(by_path)] == MISFILED


def test_objects_keep_their_rows_beside_an_empty_image():
    dataset = read(write_dota(Path("d"), scenes=3))
    table = dataset.to_rows(Path())
    empty = pd.DataFrame({"path": ["d/none.png"]})
    last = table[table["label"] != ""][-1:]
    table = pd.concat([empty, table, last], ignore_index=True).rename(index="r{}".format)
    result = labelclean.detect(table, select=["duplicate-box"], features=np.eye(len(dataset) + 1))
    assert result.changes.index.tolist() == result.problems["index"].tolist() == [table.index[-1]]
    assert result.cleaned.index.equals(table.index[:-1])
    assert sorted(result.findings.index) == sorted(table.index[table["label"].fillna("") != ""])


def test_an_image_folder_and_a_subset_of_one(photos, embedding):
    from torch.utils.data import Subset
    from torchvision.datasets import ImageFolder

    (photos / "cyan").mkdir()
    folder = ImageFolder("photos", allow_empty=True)
    before = copy.deepcopy(vars(folder))
    result = labelclean.detect(folder, embedding=embedding)
    assert [Path(folder.samples[row][0]).name for row in flagged(result)] == MISFILED
    assert result.findings.sort_index()["path"].tolist() == [path for path, _ in folder.samples]
    assert vars(folder) == before

    backwards = Subset(Subset(folder, range(1, 62)), range(60, -1, -1))
    truth = np.array([*folder.targets[:60], 0, 0])[:0:-1]
    folder.targets[0] = 2
    result = labelclean.detect(backwards, pred_probs=np.eye(4)[truth])
    assert flagged(result) == [0, 1]
    assert "targets differ" in result.summary["warnings"][0]


def test_the_gate_and_its_baseline_follow_the_index():
    table, strict = pd.DataFrame({"label": LABELS}), GateOptions(max_noise=0.001)
    assert not labelclean.check(table, features=FEATURES, gate=strict).passed
    labelclean.check(table, features=FEATURES, baseline="b.txt", update_baseline=True)
    again = labelclean.check(table[:0:-1], features=FEATURES[:0:-1], baseline="b.txt")
    assert again.passed
    assert again.summary["gate"]["changes"] == {"added": 0, "edited": 0, "moved": 0, "removed": 1}


def test_two_tables_do_not_share_the_decisions_that_a_browser_keeps():
    def storage_key(labels):
        page = labelclean.detect(labels, features=FEATURES).out / "report.html"
        return re.search(r'"storageKey": ?"(.*?)"', page.read_text())[1]

    assert storage_key(LABELS) == storage_key(LABELS.copy()) != storage_key(TRUTH)


TABLE = pd.DataFrame({"label": LABELS})


@pytest.mark.parametrize(
    ("data", "features", "complaint"),
    [
        (TABLE, None, "no path column.*pass features or pred_probs"),
        (["a.png"], None, "data is of type list"),
        (np.eye(12)[LABELS], FEATURES, "one-dimensional array of labels"),
        (TABLE[:0], FEATURES[:0], "no rows"),
        (TABLE[["label", "label"]], FEATURES, "several columns are named label"),
        (TABLE.rename(columns={"label": "y"}), FEATURES, "no label column"),
        (pd.DataFrame({"label": [["a", "b"]] * 360}), FEATURES, "10 that lack it"),
        (TABLE, FEATURES[1:], r"features: the array's shape is \(359, 32\)"),
        (TABLE, [[1, 2], [3]], "not an array of numbers"),
        (TABLE, {"a": 1}, "not an array of numbers"),
        (TABLE, np.where(np.arange(360)[:, None] == 3, np.nan, FEATURES), "NaN.*row 3"),
        (TABLE[::-1], pd.DataFrame(FEATURES), "not clear which row"),
        (TABLE, pd.DataFrame(FEATURES, index=range(1, 361)), "not clear which row"),
    ],
)
def test_faulty_objects_are_named(data, features, complaint):
    with pytest.raises(InputError, match=complaint):
        labelclean.detect(data, features=features)


def test_no_torch_is_imported():
    script = (
        "import sys, labelclean, numpy as np, pandas as pd; y = np.arange(40) % 2\n"
        "labelclean.detect(pd.DataFrame({'label': y}), pred_probs=np.eye(2)[y].tolist())\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_permuted_columns_are_refused_with_the_likely_order():
    rows, _ = write_supplied(FEATURES, LABELS)
    np.save("p.npy", PROBABILITIES)
    with pytest.raises(InputError, match=r"p.npy.*likely order: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10"):
        labelclean.detect(rows, pred_probs="p.npy")
    with pytest.raises(InputError, match=r"likely order: 0, 1, 10, 11, 2, 3"):
        labelclean.check(TABLE, pred_probs=PROBABILITIES[:, TEXT_ORDER], method="cl")
    named = pd.DataFrame(PROBABILITIES).rename(columns={3: 4, 4: 3})
    named.assign(path=pd.read_csv(rows)["path"]).to_csv("p.csv", index=False)
    with pytest.raises(InputError, match=r"read the column 3 as 4, 4 as 3\. Rename"):
        labelclean.detect(rows, pred_probs="p.csv", observer=Listener())


def predictions(sizes, separation, seed):
    features, truth = blobs(sizes, separation, width=len(sizes), seed=seed)
    return softmax(separation * features + np.log(sizes)), truth


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("sizes", "separation"),
    [([200, 200], 1), ([950, 50], 2), ([100] * 12, 1), ([8] * 100, 5), ([900, 60, 40], 2)],
)
def test_a_permutation_is_found_under_noise(sizes, separation, seed):
    probabilities, truth = predictions(sizes, separation, seed)
    columns = np.roll(np.arange(len(sizes)), 1)
    found = likely_columns(probabilities[:, np.argsort(columns)], mislabel(truth, 0.1, seed))
    assert np.array_equal(found, columns)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("sizes", "separation"),
    [([50, 50], 0), ([10] * 100, 0), ([100] * 12, 0.3), ([100] * 12, 6), ([2000, 50, 12, 2], 3)],
)
def test_heavy_noise_and_poor_models_are_no_permutation(sizes, separation, seed):
    probabilities, truth = predictions(sizes, separation, seed)
    chance = np.random.default_rng(seed).random(len(truth))
    count = len(sizes)
    for labels in (
        mislabel(truth, 0.9 * (1 - 1 / count), seed),
        np.where(chance < (0.6 if count > 4 else 0.49), (truth + 1) % count, truth),
        np.where((chance < 0.5) & (truth < 2), 1 - truth, truth),
        np.where(truth == 1, 0, truth),
    ):
        assert likely_columns(probabilities, labels) is None
    merged = np.eye(count)[np.where(truth == 0, 1, truth)]
    assert likely_columns(merged, truth) is None
