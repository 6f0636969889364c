"""What users stored with 0.3.0 keeps its meaning. `stored/0.3.0/README.md` describes the files.

In `photos`, train/red holds four blue pictures, named after the decisions on them. In the box
datasets, the first box of s0 to s3 is wrong, and the decisions keep, relabel and drop the first
three of those.
"""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scenes import contents
from test_cli import run

import labelclean
from labelclean import EmbedOptions, GateOptions, InputError

ARCHIVE = Path(__file__).parent / "stored/0.3.0/files.tar.xz"
EMBEDDING = EmbedOptions(weights="weights.safetensors", input_size=28)
BOX_FORMATS = ("dota", "coco", "yolo", "voc")
CORNERS = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]
UNCHANGED = {"added": 0, "edited": 0, "moved": 0, "removed": 0}


@pytest.fixture(autouse=True)
def unpacked(isolated):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(filter="data")


def check(data, **options):
    """The baseline supplies the input size, so only the file of weights is named."""
    embedding = EmbedOptions(weights="weights.safetensors")
    return labelclean.check(data, baseline=f"{data}-baseline.txt", embedding=embedding, **options)


def changes(result):
    return {name: result.summary["gate"]["changes"][name] for name in UNCHANGED}


def errors(result):
    return {v["rule"] for v in result.violations if v["severity"] == "error"}


def labels_in(table):
    """Map each image's name to its labels, in the order of the rows."""
    labelled = table[table["label"].fillna("") != ""]
    return (
        labelled.groupby(labelled["path"].map(lambda p: Path(p).stem))["label"].agg(list).to_dict()
    )


def labels_of(data):
    out = labelclean.export(data, format="csv", out="table").out
    return labels_in(pd.read_csv(out / "manifest.csv"))


@pytest.mark.parametrize("data", ["photos", *BOX_FORMATS])
def test_a_baseline_knows_every_sample_and_excuses_its_findings(data):
    result = check(data)
    assert changes(result) == UNCHANGED
    assert errors(result) == set()
    assert result.passed
    assert result.summary["gate"]["known"] >= 1


def test_a_baseline_of_images_tells_what_changed():
    shutil.move("photos/train/blue/05.png", "photos/train/blue/renamed.png")
    shutil.move("photos/train/green/06.png", "photos/train/blue/edited.png")
    shutil.move("photos/train/red/07.png", "photos/val/red/moved.png")
    shutil.copy("photos/train/red/08.png", "photos/val/red/new-leak.png")
    Path("photos/train/blue/09.png").unlink()
    result = check("photos")
    assert changes(result) == {"added": 1, "edited": 1, "moved": 1, "removed": 1}
    assert errors(result) == {"edited-label", "duplicate-leak"}
    assert "blue/leak.png" not in str(result.violations)


def test_a_baseline_of_boxes_tells_what_changed():
    file = Path("dota/labelTxt/s6.txt")
    source, gsd, first, _, *others = file.read_text().splitlines(keepends=True)
    file.write_text("".join([source, gsd, *reversed(others), first.replace("blue", "green")]))
    result = check("dota")
    assert changes(result) == UNCHANGED | {"edited": 1, "removed": 1}
    assert errors(result) == {"edited-label"}


def test_a_leak_that_was_not_known_then_only_warns_until_samples_join_it():
    """0.3.0 exported `train` again as `val`, and did not count that as a leak."""
    leaks = [v["severity"] for v in check("yolo").violations if v["rule"] == "duplicate-leak"]
    assert leaks == ["warning"]
    shutil.copy("photos/val/red/00.png", "yolo/images/train/new.png")
    Path("yolo/labels/train/new.txt").touch()
    assert "duplicate-leak" in errors(check("yolo"))


def test_a_wrong_label_that_was_missed_then_is_a_warning():
    file, strict = Path("dota-baseline.txt"), GateOptions(severity={"wrong-label": "error"})
    assert not [v for v in check("dota", gate=strict).violations if v["rule"] == "wrong-label"]
    lines = file.read_text().splitlines(keepends=True)
    lines.remove(next(line for line in lines if line.startswith("finding\twrong-label")))
    file.write_text("".join(lines))
    result = check("dota", gate=strict)
    assert [v["severity"] for v in result.violations if v["rule"] == "wrong-label"] == ["warning"]
    assert result.passed


def test_a_baseline_pins_its_settings():
    with pytest.raises(InputError, match="pins method to posterior"):
        check("photos", method="cl")


def test_decisions_on_images_follow_them():
    shutil.move("photos/train/red/relabel.png", "photos/train/red/moved.png")
    result = labelclean.detect("photos", decisions="photos-decisions.csv", embedding=EMBEDDING)
    cleaned = labels_in(result.cleaned)
    assert [cleaned.get(name) for name in ("keep", "moved", "drop")] == [["red"], ["blue"], None]
    counts = {"keep": 1, "relabel": 1, "drop": 1, "stale": 0, "unmatched": 0}
    assert counts.items() <= result.summary["decisions"].items()
    wrong = labels_in(result.findings.query("status == 'wrong'"))
    assert not {"keep", "moved", "drop"} & set(wrong)


def test_decisions_on_copies_settle_them_and_tell_them_apart():
    def copies(**options):
        result = labelclean.check("photos", embedding=EMBEDDING, **options)
        rules = {v["rule"] for v in result.violations if v["rule"].startswith("duplicate")}
        return rules, {"/".join(Path(p).parts[-3:]) for p in result.detection.cleaned["path"]}

    assert copies()[0] == {"duplicate", "duplicate-leak"}
    rules, cleaned = copies(decisions="copies-decisions.csv")
    assert rules == set()
    assert {"train/green/00.png", "train/blue/00.png", "val/blue/leak.png"} <= cleaned
    assert "train/green/twin.png" not in cleaned


@pytest.mark.parametrize("data", BOX_FORMATS)
def test_decisions_on_boxes_reach_the_export(data):
    before = labels_of(data)
    result = labelclean.detect(data, decisions=f"{data}-decisions.csv", embedding=EMBEDDING)
    assert result.summary["decisions"]["stale"] == result.summary["decisions"]["unmatched"] == 0
    after = labels_of(labelclean.export(result.out / "cleaned.csv").out)
    assert [before[scene][0] for scene in ("s0", "s1", "s2")] == ["green", "red", "blue"]
    assert after["s0"] == before["s0"]
    assert after["s1"] == ["green", *before["s1"][1:]]
    assert after["s2"] == before["s2"][1:]


def test_a_cleaned_manifest_of_images_exports_without_the_dropped_ones():
    assert run("export", "photos-detect/cleaned.csv", "--out", "clean").exit_code == 0
    dropped = {f"train/red/{name}.png" for name in ("keep", "relabel", "drop", "open")}
    original = contents("photos")
    assert contents("clean") == {name: original[name] for name in original.keys() - dropped}


@pytest.mark.parametrize("data", BOX_FORMATS)
def test_a_cleaned_manifest_of_boxes_still_patches_its_source(data):
    exported = labelclean.export(f"{data}-detect/cleaned.csv")
    expected = labels_in(pd.read_csv(f"{data}-detect/cleaned.csv"))
    assert exported.summary["changes"] >= 1
    assert labels_of(exported.out) == expected != labels_of(data)


def test_a_cleaned_manifest_notices_that_its_source_has_changed():
    with open("dota/labelTxt/s5.txt", "a") as file:
        file.write("0 0 8 0 8 4 0 4 red 0\n")
    with pytest.raises(InputError, match=r"s5\.txt changed"):
        labelclean.export("dota-detect/cleaned.csv")


def test_an_output_folder_is_still_known_as_one():
    result = labelclean.detect("photos", out="photos-detect", embedding=EMBEDDING)
    assert len(pd.read_csv("photos-detect/cleaned.csv")) == len(result.cleaned)


@pytest.mark.parametrize("data", ["photos", "dota"])
def test_an_injected_manifest_is_scored_against_its_truth(data):
    rows = pd.read_csv(f"{data}-inject/manifest.csv").dropna(subset="label")
    planted = (rows["label"] != rows["true_label"]).mean()
    summary = labelclean.detect(f"{data}-inject", embedding=EMBEDDING).summary
    assert summary["samples"] == len(rows)
    assert summary["evaluation"]["true_noise"] == pytest.approx(planted, abs=1e-3)
    assert planted > 0.05


@pytest.mark.parametrize("method", ["aum", "cl", "topofilter"])
def test_a_probe_run_gives_the_findings_that_it_gave_then(method):
    then = pd.read_csv(f"probe-{method}/findings.csv").set_index("path")
    now = labelclean.detect(from_train="probe", method=method, out="now").findings.set_index("path")
    assert sorted(now.index) == sorted(then.index)
    assert set(now.query("status == 'wrong'").index) == set(then.query("status == 'wrong'").index)
    assert np.allclose(now["score"].astype(float)[then.index], then["score"], atol=1e-3)


def test_a_probe_run_serves_the_default_method_and_knows_its_images():
    findings = labelclean.detect("photos", from_train="probe").findings
    assert set(labels_in(findings[:4])) == {"keep", "relabel", "drop", "open"}
    shutil.move("photos/train/red/open.png", "photos/train/blue")
    with pytest.raises(InputError, match=r"a new image, label or split for train/blue/open\.png"):
        labelclean.detect("photos", from_train="probe")


def test_a_checkpoint_predicts_the_boxes_that_it_did_then():
    then = pd.read_csv("predicted/predictions.csv").query("score > 0.9")
    embedding = EmbedOptions(device="cpu", precision="fp32")
    found = labelclean.predict_det("dota", checkpoint="detector", out="now", embedding=embedding)
    now = pd.read_csv(found.out / "predictions.csv").query("score > 0.5")
    pairs = then.reset_index().merge(now, on=["path", "label"], suffixes=("", "_now"))
    gaps = np.abs(pairs[CORNERS].to_numpy() - pairs[[f"{c}_now" for c in CORNERS]].to_numpy())
    assert len(then) > 80
    assert pairs["index"][gaps.max(axis=1) < 0.1].nunique() == len(then)


@pytest.mark.parametrize("source", [{"checkpoint": "detector"}, {"predictions": "predicted"}])
def test_a_checkpoint_and_its_predictions_are_scored(source):
    assert (
        labelclean.eval_det("dota-detect/cleaned.csv", split="all", **source).summary["map50"] > 0.8
    )
