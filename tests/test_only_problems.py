"""The tools are played by code that does what they do: it rounds, renumbers and reorders."""

import json
import re
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from drawn_boxes import spoilt
from PIL import Image
from scenes import read, write_dota
from test_box_rules import RULES, boxes
from test_cli import run

import labelclean
from labelclean import GateOptions, InputError
from labelclean.formats.annotators import cvat_tasks, tasks

BOX_RULES = GateOptions(select=["invalid-box", "duplicate-box", "unreadable-image"])


def sent(data, format):
    return labelclean.export(data, only_problems=True, format=format, out="sent").out


def through_cvat(folder, edit=lambda images: None):
    text = (folder / "annotations.xml").read_text()
    text = re.sub(r'(?<=[",;])-?\d+\.\d+(?=[",;])', lambda found: f"{float(found[0]):.2f}", text)
    root = ElementTree.fromstring(text.encode())
    images = {image.get("name"): image for image in root.iter("image")}
    for image in images.values():
        image.set("id", "99")
        image[:] = image[::-1]
    edit(images)
    with zipfile.ZipFile("back.zip", "w") as archive:
        archive.writestr("annotations.xml", ElementTree.tostring(root))
    return "back.zip"


def choose(shape, choice):
    shape.find("attribute[@name='decision']").text = choice


def through_label_studio(folder, edit=lambda results: None, submitted=None, **keys):
    exported = json.loads((folder / "tasks.json").read_text())
    results = {}
    for task in exported:
        name, (prediction,) = Path(task["data"]["image"]).name, task.pop("predictions")
        results[name] = prediction["result"][::-1]
        annotation = {"result": results[name], "lead_time": 2.5, "parent_prediction": 8} | keys
        task |= {"id": task["id"] + 40, "predictions": [8]}
        task["annotations"] = [annotation] * (submitted is None or name in submitted)
    edit(results)
    Path("back.json").write_text(json.dumps(exported))
    return "back.json"


def decided(result):
    changes = result.changes[result.changes["reason"].str.startswith("decided")]
    return sorted(
        (Path(row["path"]).name, row.get("source_ref", ""), row["action"], row["new_label"])
        for _, row in changes.iterrows()
    )


@pytest.fixture
def detect(photos, embedding):
    def again(*files):
        return labelclean.detect(photos, decisions=files, embedding=embedding)

    again()
    return again


def test_cvat_settles_only_what_was_edited_or_chosen(detect, photos):
    folder = sent(photos, "cvat")
    assert sorted(file.name for file in (folder / "images").iterdir()) == [
        "stray0.png",
        "stray1.png",
    ]
    assert "Proposed: relabel it as blue." in (folder / "annotations.xml").read_text()
    untouched = detect(through_cvat(folder))
    assert (decided(untouched), untouched.summary["flagged"]) == ([], 2)
    assert "leaves 2 problems undecided" in untouched.summary["warnings"][0]

    def edit(images):
        choose(images["stray0.png"].find("tag[@label='red']"), "accept")
        images["stray1.png"].find("tag[@label='red']").set("label", "green")

    assert decided(detect(through_cvat(folder, edit))) == [
        ("stray0.png", "", "relabel", "blue"),
        ("stray1.png", "", "relabel", "green"),
    ]

    def keep_and_drop(images):
        for name, choice in (("stray0.png", "keep"), ("stray1.png", "drop")):
            choose(images[name].find("tag[@label='red']"), choice)

    result = detect(through_cvat(folder, keep_and_drop))
    assert (decided(result), len(result.problems)) == ([("stray1.png", "", "drop", "")], 0)


def test_label_studio_settles_only_what_a_person_submitted(detect):
    folder = sent("labelclean-out/detect/cleaned.csv", "label-studio")
    assert decided(detect(folder / "tasks.json")) == []
    for nobody in ({"lead_time": None}, {"was_cancelled": True}):
        assert decided(detect(through_label_studio(folder, **nobody))) == []
    result = detect(through_label_studio(folder, submitted=["stray0.png"]))
    assert decided(result) == [("stray0.png", "", "relabel", "blue")]

    def edit(results):
        results["stray0.png"][0]["value"]["choices"] = ["red"]
        results["stray1.png"][0]["value"]["choices"] = ["(remove)"]

    result = detect(through_label_studio(folder, edit))
    assert (decided(result), len(result.problems)) == ([("stray1.png", "", "drop", "")], 0)


def test_what_was_decided_is_not_sent_again(detect, photos):
    detect(through_label_studio(sent(photos, "label-studio"), submitted=["stray0.png"]))
    assert [file.name for file in (sent(photos, "cvat") / "images").iterdir()] == ["stray1.png"]


@pytest.fixture
def check():
    """In s0, line 9 repeats line 3, line 10 has no area, and line 11 overhangs the image."""
    root = write_dota(Path("d"), scenes=2)
    lines = (root / "labelTxt/s0.txt").read_text().splitlines()
    lines += [lines[2], "5 5 5 5 5 9 5 9 blue 0", "190 100 230 100 230 130 190 130 green 0"]
    (root / "labelTxt/s0.txt").write_text("\n".join(lines))

    def again(*files):
        return labelclean.check(root, decisions=files, gate=BOX_RULES).detection

    again()
    return again


def test_boxes_come_back_from_cvat_by_their_place(check):
    folder = sent("d", "cvat")
    untouched = check(through_cvat(folder))
    assert (decided(untouched), len(untouched.problems)) == ([], 2)
    assert not any("moved" in warning for warning in untouched.summary["warnings"])

    def edit(images):
        image = images["s0.png"]
        shapes = [shape for shape in image if shape.tag != "tag"]
        for shape in shapes:
            if shape.findtext("attribute[@name='problem']"):
                choose(shape, "accept")
        green, other = [s for s in shapes if s.get("label") == "green" and s.get("rotation")]
        green[:] = []  # a new label resets the attributes
        green.set("label", "blue")
        image.remove(other)
        moved = next(s for s in shapes if s.get("xbr") == "200")
        moved.set("xtl", "185")
        ElementTree.SubElement(image, "box", label="red", xtl="1", ytl="99", xbr="9", ybr="110")

    result = check(through_cvat(folder, edit))
    greens = set(read().annotations.query("label == 'green'")["source_ref"][:2])
    changes = {ref: (action, label) for _, ref, action, label in decided(result)}
    assert sorted(changes.pop(ref) for ref in greens) == [("drop", ""), ("relabel", "blue")]
    assert (changes.pop("11"), changes.pop("")) == (("reshape", ""), ("add", "red"))
    assert (changes, len(result.problems)) == (dict.fromkeys(["9", "10"], ("drop", "")), 0)


def test_boxes_come_back_from_label_studio_also_as_json_min(check):
    folder = sent("d", "label-studio")
    both = [("s0.png", "10", "drop", ""), ("s0.png", "9", "drop", "")]
    assert decided(check(through_label_studio(folder))) == both
    (task,) = json.loads(Path("back.json").read_text())
    values = [result["value"] for result in task["annotations"][0]["result"]]
    record = task["data"] | {"id": 1, "label": values, "annotation_id": 1, "lead_time": 3}
    Path("min.json").write_text(json.dumps([record]))
    assert decided(check("min.json")) == both

    def unseen(results):
        results["s0.png"].clear()

    with pytest.raises(InputError, match="it is empty"):
        check(through_label_studio(folder, unseen, parent_prediction=None))


def test_the_file_that_came_back_spares_boxes_that_were_added_since(check):
    back = through_label_studio(sent("d", "label-studio"))
    labels = Path("d/labelTxt/s0.txt")
    lines = labels.read_text().splitlines()
    labels.write_text("\n".join(["1 1 9 1 9 9 1 9 red 0", *lines[2:8]]))
    assert decided(check(back)) == []


def test_a_leak_is_dropped_from_training_or_kept(photos):
    rows = read(photos).to_rows(Path()).assign(split="train")
    shutil.copy(photos / "red/00.png", "copy.png")
    rows.loc[len(rows)] = {"path": "copy.png", "label": "red", "split": "val"}
    rows.to_csv("rows.csv", index=False)

    def check(*files):
        gate = GateOptions(select=["duplicate-leak"])
        return labelclean.check("rows.csv", decisions=files, gate=gate)

    folder = sent(check().out, "cvat")
    for choice, changes in (("accept", [("00.png", "", "drop", "")]), ("keep", [])):
        result = check(through_cvat(folder, lambda i, c=choice: choose(i["00.png"][1], c)))
        assert (result.passed, decided(result.detection)) == (True, changes)


@pytest.mark.parametrize(("choice", "dropped"), [("keep", 0), ("drop", 1)])
def test_an_image_without_a_label_file_is_sent_and_settled(choice, dropped):
    write_dota(Path("d"), scenes=2)
    Path("d/labelTxt/s1.txt").unlink()

    def check(*files):
        gate = GateOptions(select=["missing-label-file"])
        return labelclean.check("d", decisions=files, gate=gate).detection

    folder = sent(check().out, "cvat")
    result = check(through_cvat(folder, lambda images: choose(images["s1.png"][0], choice)))
    assert (len(result.problems), len(result.summary["dropped_files"])) == (0, dropped)
    assert not any("decision" in warning for warning in result.summary["warnings"])


def test_names_stay_text_there_and_back(photos):
    rows = read(photos).to_rows(Path())
    rows["label"] = rows["label"].map({"blue": "=1+1", "green": '<a & "b">', "red": "NA"})
    rows.loc[[*rows.index, 0, 20, 40]].to_csv("rows.csv", index=False)

    def check(*files):
        gate = GateOptions(select=["duplicate"])
        reading = labelclean.ReadOptions(literal_labels=True)
        return labelclean.check("rows.csv", decisions=files, gate=gate, reading=reading).detection

    folder = sent(check().out, "cvat")
    assert decided(check(through_cvat(folder))) == []

    def edit(images):
        for image in images.values():
            image[1].set("label", "=1+1")

    assert [row[2:] for row in decided(check(through_cvat(folder, edit)))] == [
        ("relabel", "=1+1")
    ] * 2


def test_what_a_browser_cannot_show_is_converted_or_named(check):
    Image.open("d/images/s0.png").save("d/images/s0.tif")
    Path("d/images/s0.png").unlink()
    Path("d/images/s1.png").write_bytes(b"")
    result = labelclean.export(check().out, only_problems=True, format="label-studio")
    assert [file.name for file in (result.out / "images").iterdir()] == ["s0.png"]
    assert "cannot be read (1 unreadable-image)" in result.summary["warnings"][0]


def test_a_long_record_fits_cvat_and_an_edited_one_is_refused():
    corners = np.random.default_rng(0).uniform(0, 99, (300, 2)).tolist()
    boxes = [
        tasks.Mark(f"h{n}", 1, 1, "a", [x, y, x + 5, y, x + 5, y + 5, x, y + 5])
        for n, (x, y) in enumerate(corners)
    ]
    image = tasks.Sent("a.png", "train", (200, 120), tasks.Mark("h", 1, 1, ""), boxes)
    text = dict(cvat_tasks.TOOL.write([("a.png", image)], ["a"]))["annotations.xml"]
    values = [each.text or "" for each in ElementTree.fromstring(text.encode()).iter("attribute")]
    assert 3000 < max(map(len, values)) <= 4096
    ((back, *_),), _ = cvat_tasks.read(text.encode(), "f")
    assert [mark.corners for mark in back.boxes] == [mark.corners for mark in boxes]
    with pytest.raises(InputError, match="has been edited"):
        cvat_tasks.read(text.replace('"record2">', '"record2">abcd').encode(), "f")


def test_the_command_prints_the_steps_and_names_each_misuse(check):
    result = run("export", "d", "--only-problems", "--format", "cvat", "--out", "sent")
    assert "2 problems in 1 image" in result.stdout
    assert "sent/labels.json" in result.stdout
    with pytest.raises(InputError, match="pass this file as --decisions"):
        read("sent")
    with pytest.raises(InputError, match="--format cvat or label-studio"):
        labelclean.export("d", only_problems=True)
    with pytest.raises(InputError, match="none for d/images"):
        sent("d/images", "cvat")
    with pytest.raises(InputError, match="no usable image from `export --only-problems`"):
        check(labelclean.export("d", format="cvat", out="whole").out / "annotations.xml")


@pytest.fixture
def detect_boxes(drawn, finder, embedding):
    """In s0 a box is missing, in s1 one is loose, and in s2 one is on nothing."""
    spoilt(drawn).to_csv("rows.csv", index=False)

    def again(*files):
        return labelclean.detect("rows.csv", decisions=files, select=RULES, embedding=embedding)

    again()
    return again


def with_problem(image):
    return next(box for box in image.iter("box") if box.find("attribute[@name='problem']").text)


def test_cvat_accepts_the_proposed_boxes_exactly(detect_boxes, drawn):
    folder = sent("rows.csv", "cvat")
    assert len(detect_boxes(through_cvat(folder)).problems) == 3

    def accept(images):
        for image in images.values():
            choose(with_problem(image), "accept")

    result = detect_boxes(through_cvat(folder, accept))
    assert (boxes(result.cleaned), len(result.problems)) == (boxes(drawn), 0)
    assert result.summary["warnings"] == []


def test_boxes_that_are_moved_and_drawn_in_cvat_become_decisions(detect_boxes):
    def edit(images):
        for name, top in (("s0.png", "1"), ("s1.png", "2")):
            with_problem(images[name]).set("ytl", top)
        drawn = {"label": "red", "xtl": "3", "ytl": "3", "xbr": "12", "ybr": "11"}
        ElementTree.SubElement(images["s2.png"], "box", drawn)

    result = detect_boxes(shutil.copy(through_cvat(sent("rows.csv", "cvat"), edit), "first.zip"))
    changes = result.changes[["action", "new_y1"]].to_numpy().tolist()
    assert changes == [["add", "1"], ["reshape", "2"], ["add", "3"]]
    assert result.problems["rule"].tolist() == ["spurious-box"]

    def undo(images):  # the next round shows the box that was drawn
        images["s2.png"].remove(images["s2.png"].find("box[@xtl='3']"))

    result = detect_boxes("first.zip", through_cvat(sent("rows.csv", "cvat"), undo))
    assert result.changes["new_y1"].tolist() == ["1", "2"]


def test_label_studio_makes_the_sure_box_fixes_once_submitted(detect_boxes, drawn, finder):
    folder = sent("rows.csv", "label-studio")
    assert detect_boxes(through_label_studio(folder, lead_time=None)).changes.empty
    assert boxes(detect_boxes(through_label_studio(folder)).cleaned) == boxes(drawn)
    finder.chance = 0.3
    detect_boxes()
    result = detect_boxes(through_label_studio(sent("rows.csv", "label-studio")))
    assert (len(result.changes), len(result.problems)) == (0, 0)
