import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import (
    COLOURS,
    Listener,
    blobs,
    flagged_names,
    judged,
    mislabel,
    picture,
    write_supplied,
)
from scenes import write_dota
from test_cli import run

import labelclean
from labelclean import InputError, ReadOptions
from labelclean.dataset.contents import identify
from labelclean.formats import read_dataset
from labelclean.rules.decisions import blank_decisions
from labelclean.rules.identity import sample_keys


def decide(data, choices, file="decisions.csv"):
    """Write decisions as 0.3.0's page did. A choice is keep, drop, or a new label."""
    dataset = read_dataset(data, ReadOptions(), Listener())
    keys, paths = (
        sample_keys(dataset, identify(dataset.image_files, Listener())),
        dataset.to_rows()["path"],
    )
    rows = [key if isinstance(key, int) else paths.tolist().index(key) for key in choices]
    blanks = blank_decisions(map(dataset.annotation_item, rows), dataset, keys)
    table = pd.DataFrame(blanks.values()).drop(columns=["rule", "other"])
    actions = [choice if choice in ("keep", "drop") else "relabel" for choice in choices.values()]
    labels = [choice * (choice not in ("keep", "drop")) for choice in choices.values()]
    table.assign(decision=actions, new_label=labels, format_version=1).to_csv(file, index=False)
    return file


def labels_of(result):
    return {
        "/".join(Path(path).parts[-2:]): label
        for path, label in result.cleaned[["path", "label"]].values
    }


@pytest.fixture
def detect(photos, embedding):
    return lambda *files, data=photos, **options: labelclean.detect(
        data, decisions=files, embedding=embedding, **options
    )


def test_the_keys_that_files_hold_never_change():
    Path("a.png").write_bytes(b"abc")
    Path("m.csv").write_text(
        "path,label,x1,y1,x2,y2,x3,y3,x4,y4\na.png,x,0,0,4,0,4,2,0,2\na.png,x,4,2,4,0,0,0,0,2\nb.png,,,,,,,,,\n"
    )
    dataset = read_dataset("m.csv", ReadOptions(), Listener())
    assert sample_keys(dataset, identify(dataset.image_files, Listener())) == (
        ["hba7816bf8f01cfea", "h5f59d8e87a6efbf4"],
        ["hba7816bf8f01cfea-190ce157"] * 2,
    )


@pytest.mark.parametrize("method", ["posterior", "cl"])
def test_decisions_overrule_the_method_and_silence_it(photos, detect, method):
    choices = {"red/stray0.png": "keep", "red/stray1.png": "green", "blue/00.png": "drop"}
    result = detect(decide(photos, choices), method=method)
    labels = labels_of(result)
    assert (labels["red/stray0.png"], labels["red/stray1.png"]) == ("red", "green")
    assert "blue/00.png" not in labels
    assert not {"stray0.png", "stray1.png"} & set(flagged_names(result))
    assert {"decided: relabel", "decided: drop"} <= set(result.changes["reason"])
    assert result.summary["decisions"] == {
        "keep": 1,
        "relabel": 1,
        "drop": 1,
        "stale": 0,
        "unmatched": 0,
    }
    page = (result.out / "report.html").read_text()
    assert "3 earlier decisions" in page
    assert 'title="red/stray0.png"' not in page


def test_a_person_may_change_validation_rows():
    features, labels = blobs([20, 20])
    write_supplied(features, labels, split=["train", "train", "train", "val"] * 10)
    file = decide("rows.csv", {3: "1", 7: "drop"})
    result = labelclean.detect("rows.csv", features="features.npy", decisions=file)
    assert result.changes[["action", "new_label"]].values.tolist() == [
        ["relabel", "1"],
        ["drop", ""],
    ]


def test_a_decision_follows_a_rename_and_a_move(photos, detect):
    file = decide(
        photos, {"red/stray0.png": "keep", "red/stray1.png": "blue", "red/00.png": "drop"}
    )
    os.rename(photos / "red/stray0.png", photos / "red/renamed.png")
    os.rename(photos / "red/stray1.png", photos / "blue/mended.png")
    os.rename(photos / "red/00.png", photos / "green/gone.png")
    result = detect(file, data=shutil.move(photos, "elsewhere"))
    assert (flagged_names(result), result.summary["warnings"]) == ([], [])
    assert [Path(path).name for path in result.changes["path"]] == ["gone.png"]


def test_a_changed_image_is_stale_and_judged_again(photos, detect):
    file = decide(
        photos, {"red/stray0.png": "keep", "red/stray1.png": "drop", "red/00.png": "keep"}
    )
    picture(COLOURS["blue"], np.random.default_rng(9)).save(photos / "red/stray0.png")
    for name in ("stray1.png", "00.png"):
        (photos / "red" / name).unlink()
    result = detect(file)
    assert flagged_names(result) == ["stray0.png"]
    assert "red/stray0.png (its image has changed)" in result.summary["warnings"][0]
    assert [result.summary["decisions"][name] for name in ("stale", "unmatched")] == [1, 1]


def test_a_renamed_class_is_not_brought_back(photos, detect):
    file = decide(photos, {"red/00.png": "keep", "blue/00.png": "red"})
    os.rename(photos / "red", photos / "crimson")
    result = detect(file)
    assert set(result.cleaned["label"]) == {"blue", "green", "crimson"}
    assert "no class 'red'" in result.summary["warnings"][0]


def test_the_last_file_wins(photos, tiny_weights):
    first, second = (decide(photos, {"red/stray0.png": c}, f"{c}.csv") for c in ("drop", "blue"))
    Path("labelclean.toml").write_text(
        f"weights = '{tiny_weights}'\ninput-size = 28\ndecisions = ['{second}', '{first}']\n"
    )
    for words, action in (((), "drop"), (("--decisions", first, "--decisions", second), "relabel")):
        assert run("detect", photos, "--out", "out", *words).exit_code == 0
        changes = pd.read_csv("out/changes.csv").set_index("path")["action"]
        assert changes["../photos/red/stray0.png"] == action


def test_dropping_one_copy_spares_the_other_even_once_it_is_gone(photos, detect):
    shutil.copy(photos / "blue/00.png", photos / "green/copy.png")
    file = decide(photos, {"green/copy.png": "drop"})
    os.rename(photos / "green/copy.png", photos / "green/a.png")
    labels = labels_of(detect(file))
    assert ("blue/00.png" in labels, "green/a.png" in labels) == (True, False)
    (photos / "green/a.png").unlink()
    assert "blue/00.png" in labels_of(detect(file))


def test_a_drop_spares_a_copy_that_was_added_since_or_was_not_shown(photos, detect):
    file = decide(photos, {"red/stray0.png": "drop"})
    shutil.copy(photos / "red/stray0.png", photos / "blue/stray0.png")
    labels = labels_of(detect(file))
    assert ("blue/stray0.png" in labels, "red/stray0.png" in labels) == (True, False)
    files = read_dataset(photos, ReadOptions(), Listener()).files
    np.save("colours.npy", [np.asarray(Image.open(each)).mean(axis=(0, 1)) for each in files])
    page = (detect(features="colours.npy", report_limit=2).out / "report.html").read_text()
    assert (page.count('"copies": 2'), page.count('"copies": 1')) == (1, 1)


def test_objects_are_known_by_their_corners(embedding):
    root = write_dota(Path("d"))
    file = decide(root, {0: "blue", 1: "drop", 2: "keep"})
    labels = root / "labelTxt/s0.txt"
    lines = labels.read_text().splitlines()
    lines[4] = "1 1 9 1 9 9 1 9 red 0"
    labels.write_text("\n".join(lines[::-1]))
    result = labelclean.detect(root, decisions=file, embedding=embedding)
    decided = result.changes[result.changes["reason"].str.startswith("decided")]
    assert decided[["source_ref", "action"]].values.tolist() == [["5", "drop"], ["6", "relabel"]]
    assert "its box has been moved or removed" in result.summary["warnings"][0]


def decided_boxes(root, file):
    gate = labelclean.GateOptions(select=["duplicate-box", "stale-decision"])
    result = labelclean.check(root, decisions=file, gate=gate).detection
    rows = result.changes[["path", "source_ref", "action", "new_label"]].values.tolist()
    return [(Path(path).stem, *rest) for path, *rest in rows], result.summary["warnings"]


def test_a_box_is_typed_by_its_source_ref():
    root = write_dota(Path("d"), scenes=2)
    Path("typed.csv").write_text(
        "Path;Source;Source Ref;Decision;New Label\n"
        "images/s0.png;;3.0;relabel;blue\n;d/labelTxt/s1.txt;4;drop;\n"
    )
    assert decided_boxes(root, "typed.csv")[0] == [
        ("s0", "3", "relabel", "blue"),
        ("s1", "4", "drop", ""),
    ]
    Path("bad.csv").write_text(
        "path,source_ref,label,decision\n,3,,drop\nimages/s0.png,30,,drop\nimages/s0.png,3,blue,drop"
    )
    message = r"(?s):2: d has 2 objects.*:3: .* no box with the source_ref '30'.*:4: .*'red', not"
    with pytest.raises(InputError, match=message):
        decided_boxes(root, "bad.csv")


def test_a_column_added_to_problems_csv_decides_and_outlasts_shifted_lines():
    root = write_dota(Path("d"), scenes=2)
    labels = root / "labelTxt/s0.txt"
    lines = labels.read_text().splitlines()
    labels.write_text("\n".join([*lines, lines[2]]))
    found = labelclean.check(root, gate=labelclean.GateOptions(select=["duplicate-box"])).detection
    repeated = found.problems.assign(decision="drop", new_label="blue")
    other = found.findings.query("source_ref == '4' and path.str.contains('s0')")
    file = found.out / "mine.csv"
    pd.concat([repeated, other.assign(decision="drop")]).to_csv(file, index=False)
    assert [row[1:3] for row in decided_boxes(root, file)[0]] == [("4", "drop"), ("9", "drop")]
    other.assign(decision="drop").to_csv(file, index=False)
    labels.write_text("\n".join(lines[:3] + lines[4:]))
    assert decided_boxes(root, file) == ([], [])


def test_a_typed_or_resaved_file_is_read(photos, detect):
    Path("typed.csv").write_text(
        "\ufeffPath;Decision;New Label\r\nred\\stray0.png;Relabel ; blue\r\n\r\n"
        "photos/red/stray1.png;keep;\r\nred/00.png;;\r\n"
    )
    Path("none.csv").write_text("path,decision,new_label\n")
    result = detect("typed.csv", "none.csv")
    assert result.changes[["action", "new_label"]].values.tolist() == [["relabel", "blue"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na,b", "not a file of decisions"),
        (
            "path,decision\nred/00.png,yes\nred/01.png,relabel",
            r"(?s)csv:2: .*'yes'.*csv:3: relabel",
        ),
        ("path,decision,new_label\nred/00.png,keep,blue", "only relabel, add and reshape take one"),
        ("path,decision,new_label\nred/00.png,relabel,bleu", "none of the classes"),
        ("path,decision\nred/absent.png,drop", "no sample with the path"),
        ("sample,decision\n1.2E+15,drop", "not one that report.html wrote"),
        ("path,decision,format_version\nred/00.png,drop,3", "newer labelclean"),
    ],
)
def test_a_faulty_file_names_its_lines(detect, text, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        detect("bad.csv")


def test_one_mistaken_decision_leaves_the_other_findings_as_sure():
    features, truth = blobs([60] * 5)
    labels = mislabel(truth, 0.04)
    slip, *others = np.flatnonzero(labels != truth)
    for trusted in (None, np.arange(300) == slip):
        judgement = judged("posterior", features, labels, trusted=trusted)
        assert judgement.verdict.score[judgement.indexed.rows[others]].min() > 0.9


def test_trusted_labels_teach_the_default_method():
    """A rare look of class 0 lies beside class 1. Once some of it is confirmed, the rest passes."""
    features, truth = blobs([150] * 3)
    labels, rare = mislabel(truth, 0.15), np.arange(150, 162)
    features[rare, 9] += 2
    labels[rare] = 0
    unaided = judged("posterior", features, labels)
    aided = judged("posterior", features, labels, trusted=np.isin(np.arange(450), rare[:8]))
    assert unaided.flagged[rare[8:]].all()
    assert aided.flagged[rare[8:]].sum() <= 1
    assert not aided.flagged[rare[:8]].any()
