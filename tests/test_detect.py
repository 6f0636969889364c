import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import MISFILED, blobs, flagged_names, mislabel, read_rows, write_supplied

import labelclean
from labelclean import InputError


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_folder_becomes_findings_a_manifest_and_a_report(photos, embedding):
    before = snapshot(photos)
    result = labelclean.detect(photos, embedding=embedding)
    assert snapshot(photos) == before
    assert result.out == Path("labelclean-out/detect")

    findings = read_rows(result.out / "findings.csv")
    assert sorted(Path(row["path"]).name for row in findings[:2]) == MISFILED
    assert [row["status"] for row in findings] == ["wrong"] * 2 + ["ok"] * 60
    assert findings[0]["suggested_label"] == "blue"
    cleaned = read_rows(result.out / "cleaned.csv")
    assert len(cleaned) == 60
    assert all((result.out / row["path"]).is_file() for row in cleaned)
    assert [row["action"] for row in read_rows(result.out / "changes.csv")] == ["drop"] * 2

    summary = json.loads((result.out / "summary.json").read_text())
    assert summary == result.summary
    assert summary["estimated_noise"] == pytest.approx(2 / 62, abs=0.005)
    assert summary["classes"]["red"]["estimated_noise"] == pytest.approx(2 / 22, abs=0.01)
    assert summary["confused_pairs"] == [
        {"label": "red", "likely_class": "blue", "estimated_count": 2}
    ]
    assert "evaluation" not in summary
    page = (result.out / "report.html").read_text()
    assert page.count('class="picture main p') == 12
    assert not re.search(r"https?:|src=|<link", page)


def test_the_cleaned_manifest_moves_with_its_dataset(photos, embedding):
    labelclean.detect(photos, out="photos/checked", action="relabel", embedding=embedding)
    shutil.move(photos, "moved")
    again = labelclean.detect("moved/checked/cleaned.csv", embedding=embedding)
    assert (again.summary["assessed"], again.summary["flagged"]) == (62, 0)


def test_unreadable_files_are_findings_and_the_run_goes_on(photos, embedding):
    (photos / "blue/empty.png").touch()
    (photos / "blue/cut.png").write_bytes((photos / "blue/00.png").read_bytes()[:200])
    (photos / "blue/gone.png").symlink_to("nowhere")
    result = labelclean.detect(photos, embedding=embedding)
    unreadable = result.findings.query("status == 'unreadable'")
    cut, empty, gone = unreadable["reason"]
    assert ("truncated" in cut, "empty" in empty, "missing" in gone) == (True,) * 3
    assert unreadable["score"].isna().all()
    assert flagged_names(result) == MISFILED
    assert (len(result.cleaned), len(result.changes)) == (60, 5)


def test_mostly_missing_images_stop_the_run_and_show_the_path(embedding):
    rows, _ = write_supplied(*blobs([20, 20]))
    with pytest.raises(InputError, match=re.escape(str(Path("img/0.jpg").resolve()))):
        labelclean.detect(rows, embedding=embedding)


@pytest.mark.parametrize("sizes", [[50], [50, 9], [3, 3, 3]])
def test_too_little_to_judge_states_the_minimum(sizes):
    rows, features = write_supplied(*blobs(sizes))
    with pytest.raises(InputError, match="at least 2 classes of 10"):
        labelclean.detect(rows, features=features)


def test_tiny_classes_and_empty_labels_are_unassessed():
    features, labels = blobs([40, 40, 3])
    names = np.array(["a", "b", "tiny"])[labels]
    names[41] = ""
    rows, features = write_supplied(features, names)
    result = labelclean.detect(rows, features=features)
    unassessed = result.findings.query("status == 'unassessed'")
    assert unassessed[["label", "suggested_label"]].values.tolist() == [
        ["", "b"],
        *[["tiny", ""]] * 3,
    ]
    assert [warning[-8:] for warning in result.summary["warnings"]] == ["tiny (3)"]
    assert len(result.cleaned) == 83


def test_features_without_signal_are_called_weak():
    rows, features = write_supplied(*blobs([100] * 3, separation=0))
    summary = labelclean.detect(rows, features=features).summary
    assert (summary["weak"], summary["flagged"], summary["estimated_noise"]) == (True, 0, None)
    assert re.search(r"weak.*held-out accuracy \d\d\.\d%", summary["warnings"][0])


def test_relabel_replaces_only_sure_training_labels():
    features, truth = blobs([100] * 3, separation=8)
    labels = mislabel(truth, 0.1)
    features[0], labels[0] = 4 * (np.eye(32)[1] + np.eye(32)[2]), 0  # wrong, but is it 1 or 2?
    split = np.where(np.arange(300) % 3 == 2, "test", "train")
    rows, features = write_supplied(features, labels, true_label=truth, split=split)
    result = labelclean.detect(rows, features=features, action="relabel")
    dropped = result.changes.query("action == 'drop'")["path"].tolist()
    assert dropped[0] == "../../img/0.jpg"
    assert result.summary["relabelled"] > 4 * len(dropped)
    left = (result.cleaned["label"] != result.cleaned["true_label"]).groupby(
        result.cleaned["split"]
    )
    in_test = (labels != truth)[split == "test"].sum()
    assert left.sum().to_dict() == {"train": 0, "test": in_test}
    assert result.summary["splits"]["test"]["flagged"] == in_test > 0
    assert result.summary["evaluation"]["recall"] == 1


def test_true_labels_and_file_names_steer_nothing():
    features, truth = blobs([50] * 3, separation=3)
    rows, features = write_supplied(features, mislabel(truth, 0.2), true_label=truth, id=range(150))
    first = labelclean.detect(rows, features=features).findings.set_index("id")["score"]
    table = pd.read_csv(rows).drop(columns="true_label")
    table.assign(path=[f"{150 - row}.png" for row in range(150)]).to_csv(rows, index=False)
    second = labelclean.detect(rows, features=features).findings.set_index("id")["score"]
    assert first.to_dict() == second.to_dict()


def test_users_text_stays_text():
    features, labels = blobs([30] * 4)
    labels[0] = 1
    names = np.array(["=1+1", '<img src=x onerror="a()">', "NA", "01"])[labels]
    rows, features = write_supplied(features, names, score="mine")
    out = labelclean.detect(rows, features=features, action="relabel").out
    assert {row["label"] for row in read_rows(out / "cleaned.csv")} == set(names)
    top = read_rows(out / "findings.csv")[0]
    assert (top["suggested_label"], top["input_score"]) == ("'=1+1", "mine")
    page = (out / "report.html").read_text()
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
