"""Ways in which `check` could pass, or seem to, on data that it has not seen whole."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from samples import Listener, write_classes
from scenes import write_dota
from test_cli import run

import labelclean
from labelclean import GateOptions, InputError

VERDICTS = ("summary.json", "summary.md", "check.sarif", "junit.xml")
COPIES = GateOptions(select=("duplicate-leak", "duplicate-box"))


@pytest.fixture
def check(embedding):
    return lambda data, **options: labelclean.check(
        data, embedding=embedding, **{"gate": COPIES} | options
    )


def boxes(format, scenes=4):
    """Write `d` in a format, with s0 in val and the other scenes in train."""
    table = labelclean.export(write_dota(Path("dota"), scenes), format="csv", out="table").out
    rows = pd.read_csv(table / "manifest.csv", dtype=str, keep_default_na=False)
    rows["split"] = rows["path"].str.endswith("s0.png").map({True: "val", False: "train"})
    rows.to_csv("table/split.csv", index=False)
    return labelclean.export("table/split.csv", format=format, out="d", rebuild=True).out


def leaks(result):
    assert {violation["rule"] for violation in result.violations} <= {"duplicate-leak"}
    assert result.passed == (not result.violations)
    return [violation["message"] for violation in result.violations]


def append(file, text):
    with open(file, "a") as stream:
        stream.write(text)


def dangle(path):
    shutil.move(path, "unmounted")
    os.symlink("/nowhere/at/all", path)


@pytest.mark.parametrize("link", ["train/red", "val", "val/blue"])
def test_a_folder_that_is_a_dangling_link_is_an_error(link):
    for split in ("train", "val"):
        write_classes(Path("d", split), count=10)
    dangle(f"d/{link}")
    result = run("check", "d")
    assert result.exit_code == 2
    assert f"d/{link} is a link to /nowhere/at/all, which does not exist" in result.stderr


@pytest.mark.parametrize(
    ("format", "link", "named"),
    [
        ("yolo", "images/val", "d/data.yaml"),
        ("yolo", "labels/val", "d"),
        ("coco", "val.json", "d"),
        ("voc", "ImageSets", "d"),
        ("dota", "val/labelTxt", "d"),
    ],
)
def test_a_dangling_link_hides_no_split_of_boxes(format, link, named, check):
    dangle(boxes(format) / link)
    with pytest.raises(InputError, match=f"d/{link} is a link"):
        check(named)


def test_a_dangling_image_is_a_finding(photos, check):
    dangle(photos / "red/00.png")
    (violation,) = check(photos, gate=GateOptions(select=("unreadable-image",))).violations
    assert violation["locations"][0]["path"] == "photos/red/00.png"


def use_yolo_lists():
    for split in ("train", "val"):
        names = sorted(os.listdir(f"d/images/{split}"))
        Path(f"d/{split}.txt").write_text("".join(f"./images/{split}/{n}\n" for n in names))
    Path("d/data.yaml").write_text("train: train.txt\nval: val.txt\nnames: [blue, green, red]\n")


@pytest.mark.parametrize("has_yaml", [True, False])
def test_an_image_in_two_yolo_lists_is_a_leak(has_yaml, check):
    boxes("yolo")
    use_yolo_lists()
    if not has_yaml:
        os.remove("d/data.yaml")
    assert leaks(check("d", baseline="baseline.txt", update_baseline=True)) == []
    append("d/val.txt", "./images/train/s1.png\n")
    result = check("d", baseline="baseline.txt")
    assert leaks(result) == [
        "Both train and val list 1 image: s1.png. List each image in one split only."
    ]
    assert result.violations[0]["locations"][0]["path"] == "d/val.txt"
    assert len(leaks(check(labelclean.export("d", out="copy").out))) == 1


def test_a_few_images_in_two_lists_are_named_one_by_one(check):
    boxes("yolo", scenes=40)
    use_yolo_lists()
    append("d/val.txt", "./images/train/s1.png\n./images/train/s2.png\n")
    assert len(leaks(check("d", gate=GateOptions(select=("duplicate-leak",))))) == 2


@pytest.mark.parametrize(("entry", "count"), [("images", 5), ("train.txt", 4)])
def test_a_val_that_repeats_train_is_one_leak_whose_advice_works(entry, count, check):
    boxes("yolo")
    use_yolo_lists()
    Path("d/data.yaml").write_text(f"train: {entry}\nval: {entry}\nnames: [blue, green, red]\n")
    result = check("d")
    (message,) = leaks(result)
    assert message.startswith(f"`val` repeats `train`, so both list {count} images.")
    assert result.violations[0]["locations"][0]["path"] == "d/data.yaml"
    append("d/data.yaml", f"test: {entry}\n")
    assert len(leaks(check("d"))) == 2
    append("d/data.yaml", message.split("`")[-2].replace("val", "val, test"))
    assert leaks(check("d")) == []


@pytest.mark.parametrize("has_yaml", [True, False])
def test_a_dropped_image_leaves_the_lists_of_a_yolo_copy(has_yaml):
    boxes("yolo")
    use_yolo_lists()
    if not has_yaml:
        os.remove("d/data.yaml")
    before = Path("d/train.txt").read_text()
    manifest = labelclean.export("d", format="csv", out="rows").out / "manifest.csv"
    rows = pd.read_csv(manifest, dtype=str, keep_default_na=False)
    rows[~rows["path"].str.endswith("s1.png")].to_csv("rows/fewer.csv", index=False)
    labelclean.export("rows/fewer.csv", out="copy")
    assert Path("copy/train.txt").read_text() == before.replace("./images/train/s1.png\n", "")
    assert "s1.png" in before == Path("d/train.txt").read_text()


def test_accepting_a_leaking_split_counts_its_leaks_and_lets_them_be_removed(check):
    write_classes(Path("d/train"), count=10)
    shutil.copytree("d/train", "d/val")
    options = {
        "baseline": "b.txt",
        "gate": GateOptions(select=("duplicate-leak", "removed-samples")),
    }
    accepted = check("d", update_baseline=True, **options).summary
    assert accepted["gate"]["known"] == accepted["samples"] / 2
    shutil.rmtree("d/val/red")
    assert check("d", **options).passed


def test_every_format_says_that_a_split_was_not_found(check):
    shutil.rmtree(boxes("yolo") / "images/val")
    out = check("d").out
    for name in VERDICTS:
        assert "found no images/val" in (out / name).read_text()


def test_the_val_key_of_an_export_without_splits_is_no_leak(check):
    labelclean.export(write_dota(Path("dota"), 4), format="yolo", out="d")
    assert "val: images/train" in Path("d/data.yaml").read_text()
    assert leaks(check("d")) == []


@pytest.mark.parametrize("format", ["voc", "rolabelimg", "dior", "hrsc"])
def test_an_image_in_two_image_sets_is_a_leak(format, check):
    lists = next(boxes(format).rglob("val.txt")).parent
    (lists / "trainval.txt").write_text("s0\ns1\ns2\ns3\ns4\n")
    assert leaks(check("d")) == []
    append(lists / "train.txt", "s0\n")
    (message,) = leaks(check("d"))
    assert message.startswith("Both train and val list 1 image: s0.png")


def test_an_image_in_trainval_and_test_is_a_leak(check):
    lists = boxes("voc") / "ImageSets/Main"
    os.rename(lists / "train.txt", lists / "trainval.txt")
    (lists / "test.txt").write_text("s2\n")
    (message,) = leaks(check("d"))
    assert message.startswith("Both train and test list 1 image: s2.png")


def test_an_image_in_two_coco_files_is_a_leak(check):
    train, val = (json.loads(file.read_text()) for file in sorted(boxes("coco").glob("*.json")))
    train["images"].append(val["images"][0] | {"id": 99})
    train["annotations"] += [a | {"id": 100 + a["id"], "image_id": 99} for a in val["annotations"]]
    Path("d/train.json").write_text(json.dumps(train))
    assert len(leaks(check("d"))) == 1
    for format in ("source", "dota"):
        assert (
            len(leaks(check(labelclean.export("d", format=format, out=format + "-copy").out))) == 1
        )


def test_an_image_in_two_splits_of_a_manifest_is_a_leak(photos, check):
    table = labelclean.export(photos, format="csv", out="table").out / "manifest.csv"
    rows = pd.read_csv(table).assign(split="train")
    pd.concat([rows, rows[:1].assign(split="val")]).to_csv(table, index=False)
    assert len(leaks(check(table))) == 1


@pytest.mark.parametrize("split", ["val", "Testing"])
def test_an_export_into_a_split_is_checked(split, check):
    photos = write_classes(Path("photos"), count=10)
    shutil.copytree(photos, "d/train")
    labelclean.export(photos, out=f"d/{split}")
    labelclean.inject(photos, out=f"d/{split}")  # another command's manifest is still no data
    (leak,) = leaks(check("d"))
    assert leak.startswith("30 training images")


def test_an_export_of_boxes_into_a_split_is_checked(check):
    labelclean.export(write_dota(Path("d/train"), 3), out="d/val")
    (leak,) = leaks(check("d"))
    assert leak.startswith("4 training images")


def test_any_other_export_in_a_dataset_is_left_out_and_named(photos, check):
    labelclean.export(photos, out=photos / "cleaned")
    listener = Listener()
    result = check(photos, gate=GateOptions(select=("duplicate",)), observer=listener)
    assert (result.summary["samples"], result.violations) == (62, [])
    assert "photos/cleaned, which `labelclean export` wrote" in listener.warnings[0]


@pytest.fixture
def passed(tiny_weights):
    """Leave a pass in `out`, and return the command that made it."""
    write_classes(Path("d"), count=10)
    words = ["check", "d", "--select", "duplicate", "--weights", tiny_weights, "--out", "out"]
    assert run(*words).exit_code == 0
    assert "Passed" in Path("out/summary.md").read_text()
    assert verdicts() == list(VERDICTS)
    return words


def verdicts():
    return [name for name in VERDICTS if Path("out", name).exists()]


@pytest.mark.parametrize(
    "fault", ["--baseline absent.txt", "--max-noise 7", "--max-noise much", "--no-such-option"]
)
def test_bad_input_leaves_no_verdict(fault, passed):
    assert run(passed[0], *fault.split(), *passed[1:]).exit_code == 2
    assert verdicts() == []
    assert run(*passed).exit_code == 0


def test_a_faulty_settings_file_leaves_no_verdict(passed):
    Path("labelclean.toml").write_text("max-nose = 0.1")
    assert run(*passed).exit_code == 2
    assert verdicts() == []


def test_help_and_other_commands_leave_the_verdict(passed):
    assert run(*passed, "--help").exit_code == 0
    assert run("detect", "absent", "--out", "out").exit_code == 2
    assert verdicts() == list(VERDICTS)


def test_a_failed_run_deletes_no_file_of_the_user():
    Path("out").mkdir()
    Path("out/summary.md").write_text("mine")
    assert run("check", "absent", "--out", "out").exit_code == 2
    assert verdicts() == ["summary.md"]


def test_no_verdict_is_there_while_a_run_could_be_killed(passed, check):
    seen = []

    class Watcher(labelclean.Observer):
        def info(self, message):
            seen.append(verdicts())

    check("d", out="out", gate=GateOptions(select=("duplicate",)), observer=Watcher())
    assert seen[0] == []
    assert verdicts() == list(VERDICTS)


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        (ZeroDivisionError, 3, "Traceback"),
        (MemoryError, 3, "crashed"),
        (KeyboardInterrupt, 130, "Stop"),
    ],
)
def test_a_crash_is_not_a_failed_gate(fault, status, said, passed, monkeypatch):
    def fail(*_):
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", fail)
        result = run(*passed)
    assert (result.exit_code, verdicts()) == (status, [])
    assert said in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_is_not_a_failed_gate(passed):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "labelclean", *passed, "--format", "text"]
    status = subprocess.run(command, stdout=writing, stderr=subprocess.DEVNULL).returncode
    os.close(writing)
    assert status == 141
