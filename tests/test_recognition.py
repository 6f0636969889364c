"""Choosing a format, naming what is left unread, and never losing a split."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import Listener
from scenes import read, write
from test_cli import run
from test_object_formats import BOX, UPRIGHT, YOLO_BOX, coco, tags, voc

import labelclean
from labelclean import GateOptions, InputError
from labelclean.dataset.contents import box_faults, image_sizes
from labelclean.dataset.table import SPLITS, split_named
from labelclean.formats.folders import may_be_classes
from labelclean.rules.checks import boxes

CAR = {"bbox": [20, 12, 40, 24]}


def warnings_of(path="d", **options):
    listener = Listener()
    read(path, listener, **options)
    return listener.warnings


def splits_of(path="d"):
    dataset = read(path)
    return {
        Path(file).stem: SPLITS[split]
        for file, split in zip(dataset.image_files, dataset.image_splits, strict=True)
    }


def images(*names):
    write({f"d/{name}.png": None for name in names})


def test_a_second_format_is_named_in_the_gate_and_the_report():
    write({"d/a.png": None, "d/a.xml": voc(UPRIGHT), "d/more.json": coco(CAR)})
    result = labelclean.check("d", gate=GateOptions(select=("invalid-box",)))
    note = next(note for note in result.summary["gate"]["not_checked"] if "more.json" in note)
    assert "--input-format coco" in note
    assert f"Not checked: {note}" in result.summary["warnings"]
    assert "more.json" in (result.out / "report.html").read_text()
    assert warnings_of(input_format="voc") == []


def test_a_stray_file_does_not_outvote_the_format_that_labels_the_images():
    images(*"abcde")
    write({f"d/{name}.txt": f"0 {YOLO_BOX}" for name in "abcde"} | {"d/a.xml": voc(UPRIGHT)})
    assert read().format == "yolo"
    assert "a.xml" in warnings_of()[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("via.json", '{"a.png9": {"filename": "a.png", "regions": []}}'),
        ("notes/boxes.txt", "a.png 1 2 3 4 0\n"),
        ("cat/a.txt", "Car 0.0 0 -1.5 599.4 156.4 629.7 189.2\n"),
        ("all.tfrecord", "x"),
    ],
)
def test_files_of_no_known_format_are_named(name, text):
    images("cat/a", "cat/b", "dog/c")
    write({f"d/{name}": text})
    assert any(w.startswith("Not checked") and name in w for w in warnings_of())


def test_batches_are_not_taken_for_classes():
    images("north/a", "north/b", "south/c")
    shapes = json.dumps({"objects": [{"classTitle": "car"}]})
    write({f"d/{name}.json": shapes for name in ("north/a", "north/b", "south/c")})
    with pytest.raises(InputError, match=r"north/a\.json.*do not look like classes"):
        read()
    assert read(input_format="folders").classes == ["north", "south"]


def test_batches_without_any_labels_get_a_warning():
    images("batch_1/a", "batch_2/b")
    assert "do not look like classes" in warnings_of()[0]


def test_a_table_is_read_unless_it_only_repeats_the_folders():
    names = [f"{folder}/{number}" for folder in ("north", "south") for number in range(4)]
    images(*names)
    rows = (f"{name}.png,{('cat', 'dog')[at % 2]}\n" for at, name in enumerate(names))
    write({"d/labels.csv": "path,label\n" + "".join(rows)})
    assert read().classes == ["cat", "dog"]
    write({"d/labels.csv": "path,label\n" + "".join(f"{n}.png,{n[0]}\n" for n in names)})
    assert read().classes == ["north", "south"]
    assert "labels.csv" in warnings_of()[0]


@pytest.mark.parametrize("named", ["d", "d/photos.zip"])
def test_an_archive_is_to_be_unpacked(named):
    Path("d").mkdir()
    zipfile.ZipFile("d/photos.zip", "w").close()
    with pytest.raises(InputError, match=r"photos\.zip is an archive\. Unpack it"):
        read(named)


def test_usual_names_of_splits():
    names = {
        "train": ("Training", "train2017", "trainval35k", "valminusminival2014", "train_val"),
        "val": ("Validation", "minival", "minival2014", "evaluation", "dev_set"),
        "test": ("test-dev2017", "held_out", "PrivateTest", "test_challenge"),
        None: ("valley", "trainer", "contest", "devil", "mini"),
    }
    assert all(split_named(name) == split for split, own in names.items() for name in own)


def dataset_with_parts(format, *parts):
    """One image in each part, named after its position."""
    for number, part in enumerate(parts):
        files = {
            "folders": {f"{part}/{c}/{number}.png": None for c in ("cat", "dog")},
            "inside": {f"{c}/{part}/{number}.png": None for c in ("cat", "dog")},
            "dota": {f"{part}/labelTxt/{number}.txt": f"{BOX} car"},
            "yolo": {f"{part}/labels/{number}.txt": f"0 {YOLO_BOX}"},
            "voc": {f"{part}/{number}.xml": voc(UPRIGHT)},
            "lists": {f"A/{number}.xml": voc(UPRIGHT), f"ImageSets/Main/{part}.txt": str(number)},
            "coco": {f"{part}.json": coco(CAR, file_name=f"{part}/images/{number}.png")},
        }[format]
        if format not in ("folders", "inside"):
            files[
                f"{part}/images/{number}.png".replace(part, "A" if format == "lists" else part)
            ] = None
        write({f"d/{name}": content for name, content in files.items()})


LAYOUTS = ("folders", "inside", "dota", "yolo", "voc", "lists", "coco")


@pytest.mark.parametrize("format", LAYOUTS)
def test_minival_is_held_out(format):
    dataset_with_parts(format, "train", "minival", "test-dev")
    assert splits_of() == {"0": "train", "1": "val", "2": "test"}


@pytest.mark.parametrize("format", LAYOUTS)
def test_a_split_of_an_unknown_name_is_refused(format):
    dataset_with_parts(format, "train", "val", "gallery")
    with pytest.raises(InputError, match=r"cannot tell the split of \S*gallery"):
        read()


def test_what_lies_beside_a_held_out_split_alone_is_for_training():
    dataset_with_parts("coco", "annotations", "val")
    assert splits_of() == {"0": "train", "1": "val"}
    assert "Read as training data" in warnings_of()[0]


@pytest.mark.parametrize("named", ["dev", "dev/set"])
def test_a_folder_around_all_coco_files_is_no_split(named):
    for name in "ab":
        write(
            {
                f"dev/set/{name}.png": None,
                f"dev/set/{name}.json": coco(CAR, file_name=f"{name}.png"),
            }
        )
    assert splits_of(named) == splits_of(".") == {"a": "train", "b": "train"}


def test_every_coco_file_is_read():
    for n in range(53):
        write({f"d/{n}.png": b"", f"d/a/b/c/part{n}.json": coco(CAR, file_name=f"{n}.png")})
    assert len(read()) == 53


def test_coco_files_of_other_tasks_are_named_and_other_splits_read():
    images("a", "b")
    write({f"d/{task}_train.json": coco(CAR) for task in ("instances", "person_keypoints")})
    write({"d/val.json": coco(CAR, file_name="b.png")})
    assert splits_of() == {"a": "train", "b": "val"}
    assert "person_keypoints_train.json" in warnings_of()[0]


def test_coco_flags_and_sizes_may_be_text():
    flags = ("0", "false", 0.0, None, "1", True, "true")
    images("a")
    write({"d/x.json": coco(*(CAR | {"iscrowd": f} for f in flags), width="200", height="120")})
    assert read().ignored.tolist() == [False] * 4 + [True] * 3
    assert warnings_of() == []


def with_categories(*categories):
    images("a")
    write({"d/x.json": json.dumps(json.loads(coco(CAR)) | {"categories": categories})})


def test_a_category_without_a_name_is_refused_if_it_is_used():
    with_categories({"id": 7, "name": "car"}, {"id": 8, "name": None})
    assert read().class_order == ("car",)
    with_categories({"id": 7, "name": None})
    with pytest.raises(InputError, match="the category 7 has no name"):
        read()


@pytest.mark.parametrize("parent", ["traffic", "car"])
def test_the_parent_of_roboflows_categories_is_no_class(parent):
    with_categories(
        {"id": 0, "name": parent, "supercategory": "none"},
        {"id": 6, "name": "bus", "supercategory": parent},
        {"id": 7, "name": "car", "supercategory": parent},
    )
    assert read().class_order == ("bus", "car")


def test_a_label_file_may_be_named_like_a_licence():
    images("images/license_plate1", "images/readme")
    write({f"d/labelTxt/{name}.txt": f"{BOX} plate" for name in ("license_plate1", "readme")})
    write({"d/labelTxt/LICENSE.txt": "Free for all.", "d/labelTxt/classes.txt": "plate"})
    assert len(read()) == 2
    assert warnings_of() == []


def resize_case(declared, *boxes):
    """The middle one of three images of 200 x 120 declares another size."""
    images(*"abc")
    size = tags(width=declared[0], height=declared[1])
    drawn = (
        tags(bndbox=tags(**dict(zip(("xmin", "ymin", "xmax", "ymax"), b, strict=True))))
        for b in boxes
    )
    write({"d/a.xml": voc(UPRIGHT), "d/b.xml": voc(*drawn, size=size), "d/c.xml": voc(UPRIGHT)})
    dataset = read()
    assert [Path(file).stem for file in dataset.files] == ["a", *"b" * len(boxes), "c"]
    return dataset.corners[1, ::2].ravel().tolist(), box_faults(dataset)[1]


@pytest.mark.parametrize(
    ("declared", "boxes", "fitted"),
    [
        ((400, 240), [(40, 20, 80, 60), (300, 100, 380, 200)], [20, 10, 40, 30]),
        ((100, 60), [(10, 10, 30, 20)] * 3, [20, 20, 60, 40]),
        # Only the declared size is wrong.
        ((100, 60), [(10, 10, 180, 20)], [10, 10, 180, 20]),
        ((400, 240), [(10, 10, 30, 20)] * 3, [10, 10, 30, 20]),
        ((120, 200), [(10, 10, 180, 20)], [10, 10, 180, 20]),
        ((201, 121), [(10, 10, 30, 20)], [10, 10, 30, 20]),
    ],
)
def test_boxes_follow_an_image_that_was_resized(declared, boxes, fitted):
    assert resize_case(declared, *boxes) == (fitted, "")


@pytest.mark.parametrize(
    ("declared", "box"), [((400, 400), (10, 10, 300, 300)), ((400, 240), (10, 10, 30, 20))]
)
def test_boxes_are_not_judged_where_no_scale_is_certain(declared, box):
    assert resize_case(declared, box)[1] == "the box was drawn on an image of another size"


def test_a_box_under_a_pixel_is_invalid():
    images("a")
    sizes = ((0.4, 0.4), (0.2, 30), (0.9, 0.9), (1, 1), (1, 30))
    write({"d/a.txt": "".join(f"0 .5 .5 {w / 200:.6f} {h / 120:.6f}\n" for w, h in sizes)})
    dataset = read()
    faults = box_faults(dataset, image_sizes(dataset.files, Listener()))
    assert faults == ["the box is less than a pixel across"] * 3 + [""] * 2


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_a_pile_of_boxes_leaves_one_and_few_pairs(jitter):
    Path("d").mkdir()
    Image.new("L", (200, 120)).save("d/a.png")
    shifts = np.random.default_rng(0).uniform(0, jitter, (5000, 2))
    write({"d/x.json": coco(*({"bbox": [20 + x, 12 + y, 40, 24]} for x, y in shifts.tolist()))})
    pairs = boxes._coinciding(read(), np.arange(5000))
    assert set(pairs[:, 0].tolist()) == set(range(1, 5000))
    assert len(pairs) < 10 * 5000


@pytest.mark.parametrize(
    ("format", "files", "note"),
    [
        ("coco", {"val.json": '{"images": [], "categories": []}'}, "val.json lists no images"),
        ("lists", {"ImageSets/Main/val.txt": ""}, "val.txt lists no images"),
        ("lists", {"ImageSets/Main/val.txt": "gone"}, "without an annotation file: gone"),
        ("dota", {"val/images/.keep": ""}, "are empty: val/images"),
        ("folders", {"val.tar.gz": "x"}, "unpack val.tar.gz"),
    ],
)
def test_a_split_that_gave_nothing_is_not_checked(format, files, note):
    dataset_with_parts(format, "train")
    write({f"d/{name}": text for name, text in files.items()})
    assert any(note in each for each in read().unchecked)


def test_an_empty_coco_file_among_the_splits_is_refused():
    dataset_with_parts("coco", "train")
    write({"d/val.json": ""})
    with pytest.raises(InputError, match=r"val\.json: not valid JSON"):
        read()


def test_image_sets_may_list_paths():
    dataset_with_parts("lists", "train", "val")
    write({"d/ImageSets/Main/val.txt": "C:\\data\\JPEGImages\\1.png\r\n"})
    assert splits_of() == {"0": "train", "1": "val"}


def test_which_folder_names_may_be_classes():
    classes = (["cat_images", "dog_images"], ["with_masks", "no_masks"], ["1", "2"], ["c_1", "c_2"])
    batches = (
        ["a_images_part_1", "a_images_part_2"],
        ["2024-05-01", "2024-05-02"],
        ["job 1", "job 2"],
    )
    assert all(map(may_be_classes, classes))
    assert not any(map(may_be_classes, batches))


@pytest.mark.parametrize("tops", [("train", "gallery", "query"), ("batch1", "batch2")])
def test_folders_above_the_classes_are_not_the_classes(tops):
    dataset_with_parts("folders", *tops)
    with pytest.raises(InputError, match="Each holds cat, dog"):
        read()
    assert read(input_format="folders").classes == sorted(tops)


def test_a_moved_box_goes_back_in_the_coordinates_of_the_declared_size():
    images("a")
    write({"d/x.json": coco({"bbox": [300, 100, 80, 100]}, width=400, height=240)})
    manifest = labelclean.export("d", format="csv", out="rows").out / "manifest.csv"
    rows = pd.read_csv(manifest, dtype=str, keep_default_na=False)
    rows.assign(x1="140", x4="140").to_csv("rows/moved.csv", index=False)
    labelclean.export("rows/moved.csv", out="copy")
    (annotation,) = json.loads(Path("copy/x.json").read_text())["annotations"]
    assert annotation["bbox"] == [280, 100, 100, 100]


def yolo_with(yaml):
    write({"d/images/train/a.png": None, "d/labels/train/a.txt": f"0 {YOLO_BOX}"})
    write({"d/data.yaml": f"names: [car]\ntrain: images/train\n{yaml}"})


def gate_on(*words):
    result = run("check", "d", "--select", "missing-split,duplicate-leak", *words)
    return result.exit_code, result.stdout


@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("coco", {"val.json": '{"images": [], "categories": []}'}),
        ("lists", {"ImageSets/Main/val.txt": ""}),
        ("lists", {"ImageSets/Main/val.txt": "gone"}),
        ("dota", {"val/images/.keep": ""}),
        ("folders", {"val.tar.gz": "x"}),
        ("folders", {"val/.keep": ""}),
    ],
)
def test_a_missing_validation_split_fails_the_gate(format, files):
    dataset_with_parts(format, "train")
    write({f"d/{name}": text for name, text in files.items()})
    result = labelclean.check("d", gate=GateOptions(select=("missing-split",)))
    assert (result.passed, len(result.violations)) == (False, 1)


def test_a_pass_ends_by_saying_that_it_is_partial():
    yolo_with("val: images/val")
    code, text = gate_on()
    assert (code, "error[missing-split]" in text) == (1, True)
    yolo_with("test: images/test")
    code, text = gate_on()
    assert (code, "warning[missing-split]" in text) == (0, True)
    assert "does not cover the whole dataset" in text.splitlines()[-1]
    assert "Part of the dataset" in Path("labelclean-out/check/summary.md").read_text()
    yolo_with("")
    assert "dataset" not in gate_on()[1]
    write({"d/more.json": coco(CAR)})
    assert "does not cover the whole dataset" in gate_on()[1].splitlines()[-1]


def test_a_baseline_accepts_the_split_that_was_missing_and_no_other():
    yolo_with("test: images/test")
    assert gate_on("--update-baseline")[0] == 0
    assert "[missing-split]" not in gate_on("--baseline", "labelclean-baseline.txt")[1]
    yolo_with("val: images/val\ntest: images/test")
    assert gate_on("--baseline", "labelclean-baseline.txt")[0] == 1


@pytest.mark.parametrize("holder", ["val/images", "test/test", "test/unknown"])
def test_the_one_folder_of_a_split_is_no_class(holder):
    images("train/cat/a", "train/dog/b", f"{holder}/c")
    assert read().classes == ["cat", "dog"]
    images("train/" + holder.partition("/")[2] + "/d")
    assert "" not in read().annotations["label"].tolist()


def test_every_format_tells_a_split_from_a_name_in_camel_case():
    write({"d/a.png": None, "d/b.png": None, "d/trainData.json": coco(CAR)})
    write({"d/valData.json": coco(CAR).replace("a.png", "b.png")})
    assert read().training.tolist() == [True, False]
