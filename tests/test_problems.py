"""Problems, their fixes in `cleaned.csv`, and the decisions that settle them one by one."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import COLOURS, blobs, mislabel, picture, read_rows, write_supplied
from scenes import contents, read, write_dota
from test_check import FILE_RULES, Growing, check_supplied, found, only, textured
from test_cli import run
from test_decisions import decide

import labelclean
from labelclean import GateOptions, InputError
from labelclean.cleaning import assessment
from labelclean.probe.embedding import Embedder
from labelclean.rules import checks, registry
from labelclean.settings import RuleName


@pytest.fixture
def detect(embedding):
    return lambda data, **options: labelclean.detect(data, embedding=embedding, **options)


@pytest.fixture
def check(embedding):
    return lambda data, **options: labelclean.check(data, embedding=embedding, **options)


def cards(result):
    """Return the lines of decisions.csv that the report's cards would save."""
    page = (result.out / "report.html").read_text()
    state = json.loads(re.search(r'id="state">(.*?)</script>', page, re.DOTALL)[1])
    return pd.DataFrame([card["row"] for card in state["cards"]], columns=state["columns"])


def settle(result, rule, decision, new_label="", file="decisions.csv"):
    """Make one decision on every card of a rule."""
    chosen = cards(result).query("rule == @rule")
    assert len(chosen)
    chosen.assign(decision=decision, new_label=new_label).to_csv(file, index=False)
    return file


def names(table):
    return ["/".join(Path(path).parts[-3:]) for path in table["path"]]


def of_rule(result, rule):
    return result.problems.query("rule == @rule")


@pytest.fixture
def delivery():
    """A leak with two training copies, a harmless copy, a damaged file and two wrong labels."""
    train, val = textured(Path("d/train"), count=30), Path("d/val/red")
    val.mkdir(parents=True)
    shutil.copy(train / "red/00.png", train / "red/again.png")
    shutil.copy(train / "red/00.png", val / "leak.png")
    shutil.copy(train / "blue/00.png", train / "blue/twin.png")
    (train / "green/broken.png").write_text("not an image")
    os.rename(train / "blue/01.png", train / "red/wrong.png")
    os.rename(train / "blue/02.png", val / "wrong.png")
    return Path("d")


@pytest.fixture
def scenes():
    """Scene s1 of the training split is in val as well."""
    write_dota(Path("d/train"), scenes=24)
    write_dota(Path("d/val"), scenes=2, seed=1)
    for folder, suffix in (("images", "png"), ("labelTxt", "txt")):
        shutil.copy(f"d/train/{folder}/s1.{suffix}", f"d/val/{folder}/leak.{suffix}")
    return Path("d")


def box_twice(file, label=None):
    lines = Path(file).read_text().splitlines()
    words = lines[3].split()
    Path(file).write_text("\n".join([*lines, " ".join([*words[:8], label or words[8], "1"])]))


def test_every_rule_has_one_record_and_is_documented():
    modules = [getattr(checks, name) for name in dir(checks) if not name.startswith("_")]
    assert sorted(rule.name for m in modules for rule in m.RULES) == sorted(get_args(RuleName))
    text = (Path(__file__).parents[1] / "docs/check.md").read_text()
    assert all(f"| `{name}` | {rule.severity} |" in text for name, rule in registry.RULES.items())


def test_detect_and_check_list_the_same_problems(delivery, detect, check):
    result = detect(delivery)
    corners = [f"{axis}{n}" for n in range(1, 5) for axis in "xy"]
    assert list(read_rows(result.out / "problems.csv")[0]) == [
        *("rule", "status", "score", "path", "label", *corners, "source", "source_ref"),
        *("fix", "new_label", *(f"new_{name}" for name in corners), "applied"),
        *("message", "other_path", "sample"),
    ]
    assert result.problems.equals(check(delivery).detection.problems)
    rules = {"unreadable-image", "duplicate-leak", "duplicate", "wrong-label"}
    assert set(cards(result)["rule"]) - {""} == set(result.summary["problems"]) == rules


def test_the_cleaned_copy_passes_and_every_problem_is_accounted_for(delivery, detect, check):
    result = detect(delivery)
    assert (
        set(names(result.changes))
        == set(names(result.problems.query("applied")))
        == {f"train/{name}.png" for name in ("red/00", "red/again", "red/wrong", "green/broken")}
    )
    counts = result.summary["problems"]
    assert counts["wrong-label"]["left"] == {"not in the training split": 1}
    assert counts["duplicate"]["left"] == {"not named in --fix": 1}
    assert not check(delivery).passed
    assert check(labelclean.export(result.out / "cleaned.csv").out).passed


def test_the_terminal_says_what_is_left_for_a_person(delivery, tiny_weights):
    (delivery / "val/red/broken.png").write_text("nor this")
    text = run("detect", delivery, "--weights", tiny_weights, "--input-size", 28).stdout
    assert re.search(r"wrong-label +1 \(not in the training split\) +2 +1\n", text)
    assert "`check` will fail on it until a person settles: unreadable-image\n" in text


def test_the_terminal_says_when_the_noise_that_is_left_will_fail():
    features, truth = blobs([100] * 3, separation=9)
    for share_in_val, says in ((0, False), (0.5, True)):
        split = np.where(np.arange(300) % 10 < 10 * share_in_val, "val", "train")
        write_supplied(features, mislabel(truth, 0.2), split=split)
        text = run("detect", "rows.csv", "--features", "features.npy").stdout
        assert ("which `check` fails" in text) == says


def test_a_wrong_label_that_an_export_cannot_ignore_gets_its_likely_class(detect, monkeypatch):
    monkeypatch.setattr(checks.labels, "_NEARLY_SURE_OF_OBJECTS", 2)
    dota = write_dota(Path("d"))
    for format, is_lost in (("coco", False), ("yolo", True), ("dota", True)):
        result = detect(labelclean.export(dota, format=format, out=format).out)
        summary = result.summary
        assert (summary["ignored"], summary["export_loses_ignore"]) == (1, is_lost)
        assert summary["noise_in_cleaned"] < 0.015
        assert result.changes[["label", "likely_label"]].to_numpy().tolist() == [["red", "blue"]]
        copy = labelclean.export(result.out / "cleaned.csv")
        assert len(copy.summary["relabelled"]) == is_lost
        assert read(copy.out).annotations["label"][0] == ("blue" if is_lost else "red")
    monkeypatch.setattr(checks.labels, "_LIKELY", 2)
    result = detect("yolo")
    assert (result.summary["ignored"], result.summary["ignored_with_likely_label"]) == (1, 0)
    assert result.summary["noise_in_cleaned"] > 0.015
    assert contents(labelclean.export(result.out / "cleaned.csv").out) == contents("yolo")


def test_fix_adds_rules_or_leaves_only_decisions(delivery, detect):
    assert "train/blue/twin.png" in names(detect(delivery, fix=["duplicate"]).changes)
    file = decide(delivery, {"train/green/00.png": "drop"})
    assert names(detect(delivery, fix=["none"], decisions=file).changes) == ["train/green/00.png"]
    with pytest.raises(InputError, match="A rule in --fix is 'leak'"):
        detect(delivery, fix=["leak"])


def test_rules_that_need_no_features_embed_nothing(delivery, detect, check, monkeypatch):
    monkeypatch.setattr(Embedder, "embed", None)
    select = ("unreadable-image", "duplicate-leak")
    result = detect(delivery, select=select)
    assert (set(result.problems["rule"]), result.summary["method"]) == (set(select), None)
    assert len(result.changes) == 3
    assert not check(delivery, gate=GateOptions(select=select)).passed


def test_detect_says_which_selected_rules_it_could_not_check(photos, detect):
    result = detect(photos, select=("duplicate", "duplicate-leak"))
    assert result.summary["warnings"] == ["Not checked: duplicate-leak: there are no splits"]
    with pytest.raises(InputError, match="No selected rule can be checked"):
        detect(photos, select=("duplicate-leak",))


def test_many_leaks_are_one_error_and_nothing_is_dropped(delivery, check):
    for number in range(5, 10):
        shutil.copy(delivery / f"train/red/0{number}.png", delivery / "val/red")
    result = check(delivery)
    assert found(result).count("duplicate-leak") == 1
    leaks = of_rule(result.detection, "duplicate-leak")
    assert (len(leaks), leaks["applied"].any()) == (8, False)
    assert check(delivery, update_baseline=True).passed
    assert check(delivery, baseline="labelclean-baseline.txt").passed


def test_one_file_in_two_splits_is_not_dropped(detect):
    rows = read(textured(Path("d"))).to_rows().assign(split="train")
    pd.concat([rows, rows[:1].assign(split="val")]).to_csv("d/rows.csv", index=False)
    result = detect("d/rows.csv")
    assert result.summary["problems"]["duplicate-leak"]["left"] == {"both splits name one file": 1}
    assert result.changes.empty


def test_the_file_that_a_link_leads_to_is_not_dropped(delivery, detect):
    (delivery / "val/red/leak.png").unlink()
    (delivery / "val/red/leak.png").symlink_to((delivery / "train/red/00.png").resolve())
    changed = names(detect(delivery).changes)
    assert ("train/red/00.png" in changed, "train/red/again.png" in changed) == (False, True)


def test_a_stray_is_found_that_is_not_far_but_varies_as_no_image_does():
    features, truth = blobs([100] * 3, separation=8, width=12)
    rng = np.random.default_rng(1)
    features = features @ rng.normal(size=(12, 96)) + rng.normal(0, 0.1, (300, 96))
    features[1] = features[:100].mean(axis=0) + rng.normal(0, 3.5, 96)
    write_supplied(features, truth)
    problems = labelclean.detect("rows.csv", features="features.npy").problems
    assert Path(problems.query("rule == 'no-class'")["path"].iloc[0]).name == "1.jpg"


def test_an_image_of_no_class_is_never_relabelled():
    features, truth = blobs([100] * 3, separation=8)
    labels = mislabel(truth, 0.15)
    features[0], labels[0] = 14 * np.eye(32)[1] + 9 * np.eye(32)[20], 0
    write_supplied(features, labels)
    result = labelclean.detect("rows.csv", features="features.npy", action="relabel")
    stray = result.findings.query("path.str.endswith('/0.jpg')").iloc[0]
    assert (stray["status"], stray["suggestion_score"] > 0.95) == ("wrong", True)
    assert result.changes.iloc[0][["path", "action"]].tolist() == [stray["path"], "drop"]
    assert result.summary["relabelled"] > 30
    file = settle(result, "no-class", "keep")
    result = labelclean.detect(
        "rows.csv", features="features.npy", action="relabel", decisions=file
    )
    assert result.changes.iloc[0]["action"] == "relabel"


def test_a_decision_settles_its_own_problem_alone(photos, check):
    shutil.copy(photos / "red/stray0.png", photos / "red/twin.png")
    first = check(photos)
    file = settle(first, "duplicate", "keep")
    assert found(check(photos, decisions=file)) == [r for r in found(first) if r != "duplicate"]
    labels_kept = found(check(photos, decisions=settle(check(photos), "wrong-label", "keep")))
    assert labels_kept == ["duplicate"]


def test_keeping_a_pair_does_not_excuse_another_twin(delivery, check):
    file = settle(check(delivery), "duplicate-leak", "keep")
    kept = check(delivery, decisions=file)
    assert not only(kept, "duplicate-leak")
    assert "train/red/00.png" in names(kept.detection.cleaned)
    Image.open(delivery / "val/red/leak.png").save(delivery / "val/red/new.jpg", quality=95)
    assert only(check(delivery, decisions=file), "duplicate-leak")


def test_a_decision_without_a_rule_keeps_its_sample_in_the_cleaned_manifest(delivery, detect):
    result = detect(delivery, decisions=decide(delivery, {"train/red/00.png": "keep"}))
    assert "train/red/00.png" in names(result.cleaned)
    assert result.summary["problems"]["duplicate-leak"]["left"] == {"a decision keeps it": 1}


@pytest.mark.parametrize("how", ["default", "card", "typed"])
def test_a_leaking_scene_goes_whole(scenes, check, how):
    options = {"gate": FILE_RULES, "fix": ["none"] * (how != "default")}
    if how == "card":
        options["decisions"] = settle(check(scenes, **options), "duplicate-leak", "drop")
    if how == "typed":
        Path("typed.csv").write_text("path,decision\ntrain/images/s1.png,drop\n")
        options["decisions"] = "typed.csv"
    result = check(scenes, **options)
    assert result.passed == (how != "default")
    copy = labelclean.export(result.out / "cleaned.csv").out
    assert contents(scenes).keys() - contents(copy).keys() == {
        "train/images/s1.png",
        "train/labelTxt/s1.txt",
    }
    again = check(copy, **options | {"decisions": "decisions.csv"} if how == "card" else {})
    assert (again.passed, again.summary.get("unapplied", 0)) == (True, 0)


def test_a_damaged_scene_has_a_card_that_settles_it(scenes, check):
    (scenes / "val/images/s0.png").write_text("not an image")
    first = check(scenes)
    result = check(scenes, decisions=settle(first, "unreadable-image", "drop"))
    assert (len(only(first, "unreadable-image")), only(result, "unreadable-image")) == (1, [])
    assert "val/images/s0.png" not in names(result.detection.cleaned)


def test_the_second_of_two_identical_boxes_goes(check):
    root = write_dota(Path("d"))
    box_twice(root / "labelTxt/s1.txt")
    box_twice(root / "labelTxt/s2.txt", "red")
    first = check(root, gate=FILE_RULES)
    assert first.detection.changes[["source_ref", "action"]].values.tolist() == [["9", "drop"]]
    assert first.summary["problems"]["duplicate-box"]["left"] == {"the labels differ": 1}
    file = settle(first, "duplicate-box", "drop")
    result = check(root, gate=FILE_RULES, decisions=file, fix=["none"])
    assert (result.passed, result.detection.changes["source_ref"].tolist()) == (True, ["9", "9"])


def test_relabelling_both_boxes_leaves_them_repeated_and_dropping_both_warns(check):
    root = write_dota(Path("d"))
    box_twice(root / "labelTxt/s1.txt")
    second = cards(check(root, gate=FILE_RULES)).assign(rule="wrong-label", other="")
    both = pd.concat([second.assign(copy=1), second])
    both.assign(decision="relabel", new_label="green").to_csv("both.csv", index=False)
    assert found(check(root, gate=FILE_RULES, decisions="both.csv"), "error") == ["duplicate-box"]
    both.assign(decision="drop").to_csv("both.csv", index=False)
    (warning,) = check(root, gate=FILE_RULES, decisions="both.csv").violations
    assert (warning["severity"], "drop both" in warning["message"]) == ("warning", True)


def test_a_box_that_a_person_relabels_loses_its_ignore(detect):
    rows = read(write_dota(Path("d"))).to_rows()
    rows.assign(ignore=(rows.index < 2).astype(int)).to_csv("d/rows.csv", index=False)
    result = detect("d/rows.csv", decisions=decide("d/rows.csv", {0: "blue"}))
    assert result.cleaned[["label", "ignore"]][:2].values.tolist() == [
        ["blue", "0"],
        ["green", "1"],
    ]


def test_a_doubtful_label_is_counted_shown_and_left_alone(monkeypatch):
    """Which labels are doubtful is the method's affair, so here it is told."""
    judge = assessment.judge

    def doubting(*arguments):
        judgement = judge(*arguments)
        return replace(judgement, doubtful=np.arange(120) == 7)

    monkeypatch.setattr(assessment, "judge", doubting)
    severe = GateOptions(severity={"wrong-label": "error"})
    result = check_supplied(*blobs([40] * 3, separation=9), gate=severe, action="relabel")
    assert (result.passed, found(result, "warning")) == (True, ["wrong-label"])
    summary, top = result.summary, result.detection.findings.iloc[0]
    tallies = (summary, summary["splits"]["train"], summary["classes"]["0"])
    assert [(each["doubtful"], each["flagged"]) for each in tallies] == [(1, 0)] * 3
    assert (top["status"], top["label"], top["suggested_label"] in "12") == ("doubtful", "0", True)
    problem = result.detection.problems.iloc[0]
    assert (problem["status"], problem["new_label"]) == ("doubtful", top["suggested_label"])
    assert result.detection.changes.empty
    assert len(cards(result)) == 1
    assert "1 more is doubtful" in run("detect", "rows.csv", "--features", "features.npy").stdout


@pytest.mark.parametrize(("top", "warnings"), [(0.04, []), (0.08, ["noise"])])
def test_noise_that_may_be_over_the_limit_is_not_settled(monkeypatch, top, warnings):
    monkeypatch.setattr(assessment.Judgement, "noise_interval", lambda *_: [0, top])
    result = check_supplied(*blobs([40] * 3, separation=9))
    assert (result.passed, found(result)) == (True, warnings)


def test_losing_much_of_the_baseline_fails_and_cleaning_does_not():
    data = Growing()

    def check(rows):
        return check_supplied(
            data.features[rows],
            data.labels[rows],
            {"path": [f"img/{n}.jpg" for n in rows]},
            baseline="known.txt",
            gate=GateOptions(max_removed=0.05),
        )

    assert found(check(np.arange(150)), "error") == ["removed-samples"]
    cleaned = check(np.flatnonzero(data.labels[:400] == data.truth[:400].astype(str)))
    assert (cleaned.passed, cleaned.summary["gate"]["changes"]["removed"]) == (True, 40)


def test_deleted_boxes_are_removed_and_not_added(check):
    root = write_dota(Path("d"))
    check(root, gate=FILE_RULES, update_baseline=True)
    for scene in range(4):
        (root / f"labelTxt/s{scene}.txt").write_text("")
    result = check(root, gate=FILE_RULES, baseline="labelclean-baseline.txt")
    assert result.summary["gate"]["changes"] == {"added": 0, "edited": 0, "moved": 0, "removed": 24}
    assert found(result, "error") == ["removed-samples"]


@pytest.mark.parametrize(
    "gate",
    [
        GateOptions(select=("wrong-label",), severity={"wrong-label": "error"}),
        GateOptions(severity={"wrong-label": "error", "edited-label": "warning", "noise": "off"}),
    ],
)
def test_flipped_labels_are_wrong_labels_when_that_rule_is_the_stricter(gate):
    data = Growing()
    flipped = np.flatnonzero(data.labels[:400] == data.truth[:400].astype(str))[:3]
    data.labels[flipped] = (data.truth[flipped] + 1) % 4
    assert found(data.check(gate=gate), "error") == ["wrong-label"] * 3


def test_every_format_says_that_decided_fixes_are_unapplied():
    features, truth = blobs([100] * 3, separation=9)
    labels = mislabel(truth, 0.1)
    write_supplied(features, labels)
    file = decide("rows.csv", {int(n): str(truth[n]) for n in np.flatnonzero(labels != truth)})
    done = run("check", "rows.csv", "--features", "features.npy", "--decisions", file)
    texts = [done.stdout] + [
        Path("labelclean-out/check", name).read_text()
        for name in ("summary.md", "junit.xml", "check.sarif", "report.html")
    ]
    assert done.exit_code == 0
    assert all("30 decided fixes are unapplied" in text for text in texts)
    assert "Estimated noise: 10.0%" in done.stdout
    summary = json.loads(Path("labelclean-out/check/summary.json").read_text())
    assert (summary["unapplied"], round(summary["noise_after_decisions"], 2)) == (30, 0)


def test_a_failed_gate_says_how_to_mend_before_how_to_accept(photos, tiny_weights):
    picture(COLOURS["red"], np.random.default_rng(3)).save(photos / "red/cut.png")
    (photos / "red/cut.png").write_bytes((photos / "red/cut.png").read_bytes()[:100])
    done = run("check", photos, "--weights", tiny_weights, "--input-size", 28)
    for text in (done.stdout, Path("labelclean-out/check/summary.md").read_text()):
        assert text.index("To mend unreadable-image: Restore") < text.index("--update-baseline")
