"""YOLO as other tools write it: read, corrected, and read again."""

import json

import numpy as np
import pandas as pd
import pytest
from scenes import contents, read, write
from test_object_formats import CORNERS, YOLO_BOX
from test_recognition import splits_of, warnings_of

import labelclean
from labelclean import GateOptions, InputError

NAMES, YAML_NAMES = "bus\r\ncar\r\n", "names: [bus, car]\n"
CAR, BUS = f"1 {YOLO_BOX}\r\n", f"0 {YOLO_BOX}\r\n"


def pair(images, labels, name, text=CAR):
    return {f"{images}/{name}.png": None, f"{labels}/{name}.txt": text}


def split_folders(val="val"):
    return pair("images/train", "labels/train", "a") | pair(f"images/{val}", f"labels/{val}", "b")


ONE_FOLDER = pair("images", "labels", "a") | pair("images", "labels", "b")
BESIDE = pair("obj", "obj", "a") | pair("obj", "obj", "b")
# Each holds a car in the images a and b, with b's split.
DIALECTS = {
    "darknet": (
        "val",
        BESIDE
        | {
            "obj.data": "classes= 2\ntrain  = data/all.txt\nvalid = data/5k.txt # held out\n"
            "names = data/cfg/road.names\nbackup = backup/\n",
            "cfg/road.names": NAMES,
            "all.txt": "data/obj/a.png\n",
            "5k.txt": "C:\\darknet\\data\\obj\\b.png\r\n",
        },
    ),
    "lists alone": (
        "test",
        BESIDE | {"obj.names": NAMES, "sets/train.txt": "obj/a.png", "sets/2007_test.txt": "b"},
    ),
    "cvat 1.1": (
        "val",
        pair("obj_Train_data", "obj_Train_data", "a")
        | pair("obj_Validation_data", "obj_Validation_data", "b")
        | {
            "obj.data": "classes = 2\nTrain = data/Train.txt\nValidation = data/Validation.txt\n"
            "names = data/obj.names\n",
            "obj.names": NAMES,
            "Train.txt": "data/obj_Train_data/a.png\n",
            "Validation.txt": "data/obj_Validation_data/b.png\n",
        },
    ),
    "cvat ultralytics": (
        "val",
        split_folders("Validation")
        | {
            "data.yaml": "Train: Train.txt\nValidation: Validation.txt\npath: .\n" + YAML_NAMES,
            "Train.txt": "data/images/train/a.png\n",
            "Validation.txt": "data/images/Validation/b.png\n",
        },
    ),
    "label studio": (
        "train",
        {
            "images/a.png": None,
            "images/b.png": None,
            "labels/0a1b2c3d-a.txt": f"5 {YOLO_BOX}",
            "labels/9f8e7d6c-b.txt": f"5 {YOLO_BOX}",
            "classes.txt": NAMES,
            "notes.json": json.dumps(
                {"categories": [{"id": 2, "name": "bus"}, {"id": 5, "name": "car"}], "info": {}}
            ),
        },
    ),
    "make-sense": (
        "train",
        pair("photos", "labels_road_2024-05-01", "a")
        | pair("photos", "labels_road_2024-05-01", "b")
        | {"labels.txt": NAMES},
    ),
    "roboflow darknet": (
        "val",
        pair("train", "train", "a")
        | pair("valid", "valid", "b")
        | {"train/_darknet.labels": NAMES, "valid/_darknet.labels": NAMES},
    ),
    "a list in each folder": (
        "train",
        pair("mon", "mon", "a", BUS)
        | pair("tue", "tue", "b")
        | {"mon/classes.txt": "car\nbus\n", "tue/classes.txt": "bus\ncar\nvan\n"},
    ),
    "a list that lacks a class": (
        "train",
        pair("mon", "mon", "a", BUS)
        | pair("tue", "tue", "b")
        | {"mon/classes.txt": "car", "tue/classes.txt": NAMES},
    ),
    "validation key": (
        "val",
        split_folders("x")
        | {"data.yaml": "train: images/train\nvalidation: images/x\n" + YAML_NAMES},
    ),
    "yaml of images": (
        "val",
        ONE_FOLDER | {"data.yaml": "train: [images/a.png]\nvalid:\n - images/b.png\n" + YAML_NAMES},
    ),
    "yaml as json": (
        "val",
        split_folders()
        | {"x.yml": '{"train": "images/train", "val": "images/val", "names": ["bus", "car"]}'},
    ),
    "yaml of names only": ("val", split_folders() | {"data.yaml": "nc: 2\n" + YAML_NAMES}),
    "yaml without names": (
        "val",
        split_folders("x")
        | {"set.yaml": "train: images/train\nval: images/x\nnc: 2", "classes.txt": NAMES},
    ),
    "yaml with `classes`": (
        "val",
        split_folders("x")
        | {"set.yaml": "train: images/train\nval: images/x\nclasses: [bus, car]"},
    ),
    "yaml further down": (
        "test",
        {f"v1/{name}": content for name, content in split_folders("x").items()}
        | {"v1/data.yaml": "train: images/train\ntest_night: images/x\n" + YAML_NAMES},
    ),
}


def make(files):
    write({f"d/{name}": content for name, content in files.items()})


@pytest.mark.parametrize("name", DIALECTS)
def test_a_dialect_is_read_and_corrected(name):
    split, files = DIALECTS[name]
    make(files)
    assert read().annotations["label"].tolist() == ["car", "car"]
    assert read().corners.tolist() == [CORNERS] * 2
    assert splits_of() == {"a": "train", "b": split}
    assert warnings_of() == []

    manifest = labelclean.export("d", format="csv", out="rows").out / "manifest.csv"
    rows = pd.read_csv(manifest, dtype=str, keep_default_na=False)
    rows.assign(label=["bus", "car"]).to_csv("rows/mended.csv", index=False)
    labelclean.export("rows/mended.csv", out="copy")
    assert read("copy").annotations["label"].tolist() == ["bus", "car"]
    assert splits_of("copy") == splits_of()
    assert contents("copy").keys() == contents("d").keys()


def test_obj_data_may_be_named():
    make(DIALECTS["darknet"][1])
    assert splits_of("d/obj.data") == {"a": "train", "b": "val"}


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"x.yaml": "train: images/train\nval: gone\n" + YAML_NAMES}, "found no gone"),
        (
            {"x.yaml": "train: images/train\nval: none\n" + YAML_NAMES, "none/.keep": ""},
            "no images in none",
        ),
        ({"x.yaml": "train: images/train\n" + YAML_NAMES}, "any split: labels/val/b.txt"),
        ({"obj.data": "valid = gone.txt\nnames = n.names", "n.names": NAMES}, "gone.txt"),
        ({"data.yaml.txt": YAML_NAMES}, "data.yaml.txt"),
        (BESIDE | {"train.txt": "obj/a.png"}, "1 image in no split: obj/b.png"),
    ],
)
def test_what_no_split_holds_is_not_checked(files, note):
    make(split_folders() | files)
    gate = labelclean.check("d", gate=GateOptions(select=("invalid-box",))).summary["gate"]
    assert any(note in each for each in gate["not_checked"])


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"data.yaml": "train: [images\n"}, "not valid YAML"),
        ({"data.yaml": "kinds: [bus, car]"}, "not a YOLO dataset"),
        ({"data.yaml": ""}, "not a YOLO dataset"),
        ({"set.yaml": ("train: images\n" + YAML_NAMES).encode("utf-16")}, "not UTF-8"),
        (
            {"data.yaml": "train: images/train\nnight: images/val\n" + YAML_NAMES},
            "split of `night`",
        ),
        ({"data.yaml": "train: none\n" + YAML_NAMES, "none/.keep": ""}, "no images in none"),
        (
            {"data.yaml": "train: images\n" + YAML_NAMES, "labels/val/classes.txt": "car\nbus"},
            "give the classes different numbers",
        ),
        (
            {"x/classes.txt": NAMES, "labels/val/classes.txt": "car\nbus"},
            "labels/train: no list of class names",
        ),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(files, complaint):
    make(split_folders() | files)
    with pytest.raises(InputError, match=complaint):
        read()


def test_labels_without_their_images_say_so():
    make({"labels/a.txt": CAR, "classes.txt": NAMES})
    with pytest.raises(InputError, match="found YOLO labels, but no images"):
        read()


def test_a_yaml_does_not_hide_class_folders():
    make({"cat/a.png": None, "dog/b.png": None, "data.yaml": "train: .\nnames: [cat, dog]"})
    assert read().classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("line", "format"),
    [
        (f"{YOLO_BOX} 0.87", "yolo"),
        (f"{YOLO_BOX} 41", "yolo"),
        (".1 .1 .3 .1 .3 .3 .1 .3 0.5", "yolo-obb"),
    ],
)
def test_a_confidence_or_a_track_id_is_passed_over(line, format):
    make(pair(".", ".", "a", f"0 {line}"))
    assert (read().format, read().corners.tolist()) == (format, [CORNERS])
    assert "last column" in warnings_of()[0]


def random_boxes():
    rng = np.random.default_rng(0)
    return rng, rng.uniform(0.25, 0.75, (40, 1, 2)), rng.uniform(0.05, 0.4, (40, 1, 2))


def write_lines(values):
    make(pair(".", ".", "a", "\n".join("0 " + " ".join(map(str, row)) for row in values.tolist())))


@pytest.mark.parametrize(
    ("points", "visibility"), [(2, 2), (17, 1), (2, None), (6, None), (4, 0.9)]
)
def test_key_points_are_no_polygon(points, visibility):
    rng, centres, sizes = random_boxes()
    places = centres + sizes * rng.uniform(-0.5, 0.5, (40, points, 2))
    if visibility is not None:
        places = np.dstack([places, np.full((40, points), visibility)])
    write_lines(np.hstack([centres[:, 0], sizes[:, 0], places.reshape(40, -1)]))
    assert np.allclose(np.ptp(read().corners, axis=1), sizes[:, 0] * (200, 120), atol=0.01)
    assert "key points" in warnings_of()[0]


@pytest.mark.parametrize("corners", [3, 4, 5, 8])
@pytest.mark.parametrize("scale", [0.1, 1])
def test_polygons_are_no_key_points(corners, scale):
    rng, centres, sizes = random_boxes()
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.uniform(0, 6, (40, 1))
    outline = centres + scale * sizes / 2 * np.dstack([np.cos(angles), np.sin(angles)])
    write_lines(outline.reshape(40, -1))
    assert warnings_of() == []
    assert np.abs(read().corners.mean(axis=1) / (200, 120) - centres[:, 0]).max() < 0.1


def test_old_labels_elsewhere_do_not_fill_an_image_without_objects():
    make(pair("images", "labels", "a") | pair("images", "old", "b"))
    assert len(read()) == 1
    assert any("old/b.txt" in warning for warning in warnings_of())


@pytest.mark.parametrize("end", ["\r", "\r\n", " \n\n"])
def test_darknets_files_may_have_any_line_ends(end):
    files = DIALECTS["darknet"][1].items()
    make({n: text and "\ufeff" + end.join(text.splitlines()) + end for n, text in files})
    assert (read().classes, splits_of()) == (["car"], {"a": "train", "b": "val"})


def test_an_edited_classes_txt_outranks_label_studios_notes():
    notes = json.dumps({"categories": [{"id": 0, "name": "x"}, {"id": 1, "name": "y"}]})
    make(ONE_FOLDER | {"classes.txt": NAMES, "notes.json": notes})
    assert (read().classes, warnings_of()) == (["car"], [])
