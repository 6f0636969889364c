import io
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from PIL import Image
from samples import Listener, blobs, write_classes
from tables import NAMES, png, put, put_images, put_shard, put_workbook, read, samples
from typer.testing import CliRunner

import labelclean
from labelclean import InputError, ReadOptions
from labelclean.cli.app import app
from labelclean.dataset import embedded
from labelclean.dataset.contents import read_bytes
from labelclean.dataset.images import UnreadableImageError
from labelclean.formats.tables.tags import compound_labels


@pytest.mark.parametrize("data", ["d", "d/train.csv"])
@pytest.mark.parametrize(
    "table",
    [
        "image_id,label\n0.jpg,cat\n1.jpg,dog\n",
        "id,label\n0,cat\n1,dog\n",
        ",id_code,class\n5,0,cat\n6,1,dog\n",
        "Photo;Label\r\n0.png;cat\r\n1.png;dog\r\n",
    ],
)
def test_kaggle_names_are_found_in_their_own_split(data, table):
    put_images(
        *(f"d/{folder}/{n}.jpg" for folder in ("train", "test", "train_masks") for n in "01")
    )
    put("d/train.csv", table)
    put("d/test.csv", "id\n0\n1\n")
    put("d/sample_submission.csv", "image_id,label\n0.jpg,cat\n1.jpg,cat\n")
    listener = Listener()
    assert samples(data, listener) == [
        ("d/train/0.jpg", "cat", "train"),
        ("d/train/1.jpg", "dog", "train"),
    ]
    said = " ".join(listener.warnings)
    assert data != "d" or (
        "submission.csv, which holds placeholders" in said and "2 in test/" in said
    )


def test_a_missing_image_is_not_replaced_by_its_namesake():
    put_images(*(f"d/train/{n}.jpg" for n in "012"), *(f"d/test/{n}.jpg" for n in "0123"))
    put("d/train.csv", "id,label\n0,a\n1,a\n2,b\n3,b\n")
    assert samples()[3][0] == "d/train/3"
    put_images("e/pics/dog/1.jpg", "e/pics/dog/2.jpg", "e/pics/cat/2.jpg")
    put(
        "e/m.csv",
        "path,label\n/old/cat/1.jpg,a\n/old/dog/1.jpg,b\n/old/dog/2.jpg,b\n/old/cat/2.jpg,a",
    )
    assert [Path(file).exists() for file, _, _ in samples("e/m.csv")] == [False, True, True, True]


def test_ambiguous_names_need_the_folder(monkeypatch):
    put_images("d/small/a.jpg", "d/large/a.jpg", "far/away/a.png")
    put("d/labels.csv", "image,label\na.jpg,cat\n")
    with pytest.raises(InputError, match=r"a\.jpg could be .*large.* or .*small.*--images DIR"):
        read("d/labels.csv")
    assert samples("d/labels.csv", images="d/large")[0][0] == "d/large/a.jpg"
    assert samples(images="far")[0][0] == "far/away/a.png"
    Path("empty").mkdir()
    for folder, complaint in (("nowhere", "no such folder"), ("empty", "few or none")):
        with pytest.raises(InputError, match=complaint):
            read("d/labels.csv", images=folder)


def test_images_in_parts_are_no_classes():
    put_images(*(f"d/images_part_{n // 2}/p{n}.jpg" for n in range(4)))
    put("d/metadata.csv", "image_id,dx\np0,a\np1,b\np2,a\np3,b\n")
    listener = Listener()
    assert read(listener=listener).classes == ["a", "b"]
    assert "metadata.csv: dx is taken as the label" in listener.warnings[0]
    put("d/metadata.csv", "image_id,dx,sex\np0,a,f\np1,b,f\np2,a,m\np3,b,m\n")
    with pytest.raises(InputError, match=r"metadata\.csv: found no label column.*--label-column"):
        read()
    assert read(label_column="dx").classes == ["a", "b"]


def test_facts_beside_class_folders_are_no_labels():
    put_images("d/cat/0.jpg", "d/cat/1.jpg", "d/dog/2.jpg", "d/dog/3.jpg")
    put("d/credits.csv", "file,photographer\n0.jpg,al\n1.jpg,bo\n2.jpg,al\n3.jpg,bo\n")
    assert read().classes == ["cat", "dog"]


def test_label_studio_server_paths():
    put_images("d/up/8a3b1c2d-a.jpg", "d/b c.jpg", "d/x/e.jpg", "d/y/e.jpg", "d/f.jpg")
    paths = (
        "/data/upload/1/8a3b1c2d-a.jpg",
        "/data/upload/1/0123abcd-b%20c.jpg",
        "/data/local-files/?d=pics/y/e.jpg",
        "s3://bucket/f.jpg?signature=1",
    )
    put("d/p.csv", "id,image,choice\n" + "".join(f"{n},{p},c{n}\n" for n, p in enumerate(paths)))
    files = [file for file, _, _ in samples("d/p.csv")]
    assert files == ["d/up/8a3b1c2d-a.jpg", "d/b c.jpg", "d/y/e.jpg", "d/f.jpg"]


def test_a_table_in_each_split():
    put_images("d/train/0.png", "d/validation/0.png", "d/test/0.png")
    put("d/train/metadata.csv", "file_name,label\n0.png,a\n")
    put("d/validation/metadata.jsonl", '{"file_name": "0.png", "label": "b"}\n')
    pd.DataFrame({"file_name": ["0.png"], "label": ["c"]}).to_parquet("d/test/metadata.parquet")
    assert samples() == [
        ("d/test/0.png", "c", "test"),
        ("d/train/0.png", "a", "train"),
        ("d/validation/0.png", "b", "val"),
    ]
    put("d/spare/0.png")
    put("d/spare/metadata.csv", "file_name,label\n0.png,a\n")
    with pytest.raises(InputError, match=r"the split of d/spare/metadata\.csv cannot be told"):
        read()


def test_tables_that_compete_are_not_joined():
    put_images("d/0.png", "d/1.png")
    for name in ("train", "train_folds"):
        put(f"d/{name}.csv", "path,label\n0.png,a\n1.png,b\n")
    with pytest.raises(InputError, match="several manifests"):
        read()


@pytest.mark.parametrize("largest_held", [1 << 20, 1000])
def test_parquet_with_images(monkeypatch, largest_held):
    monkeypatch.setattr(embedded, "_LARGEST_HELD_GROUP_BYTES", largest_held)
    first = "d/data/train-00000-of-00002.parquet"
    put_shard(first, [0, 1, 2, 0, 1], row_group_size=2)
    put_shard("d/data/train-00001-of-00002.parquet", [2], stored="")
    put_shard("d/data/test-00000-of-00001.parquet", [0, 0], [-1, 1])
    found = samples()
    assert [label for _, label, _ in found] == ["", "green", *NAMES, "blue", "green", "red"]
    assert [split for _, _, split in found] == ["test"] * 2 + ["train"] * 6
    assert [Path(file).name for file, _, _ in found[-2:]] == ["4.png", "1.png"]
    for row in (4, 0, 3, 1, 2):
        assert read_bytes(found[2 + row][0]) == png((first, row), row)
    put_shard(first, [1, 2, 0, 1])  # a row is gone, so the old paths must not name other images
    with pytest.raises(UnreadableImageError, match="missing"):
        read_bytes(found[2][0])


def test_errors_name_the_cause_and_print_no_bytes():
    put_shard("d/a/train.parquet", [0, 1], [0, 7])
    with pytest.raises(InputError, match=r"parquet:2: the class is '7'.\n.*classes 0 to 2"):
        read()
    with pytest.raises(InputError, match="holds the images themselves") as raised:
        labelclean.detect(pd.read_parquet("d/a/train.parquet"))
    assert len(str(raised.value)) < 200
    for name in "ab":
        put_shard(f"d/{name}/train.parquet", [0, 1])
    with pytest.raises(InputError, match="several configurations"):
        read()
    put("e/data/train.parquet", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        read("e")


def test_roboflow_class_columns():
    put_images("d/train/a.jpg", "d/train/b.jpg", "d/valid/c.jpg")
    put(
        "d/train/_classes.csv",
        "filename, class, red oak, Unlabeled\na.jpg, 0, 1, 0\nb.jpg, 0, 0, 1\n",
    )
    put("d/valid/_classes.csv", "filename, class, red oak, Unlabeled\nc.jpg, 1, 0, 0\n")
    assert [each[1:] for each in samples()] == [
        ("red oak", "train"),
        ("", "train"),
        ("class", "val"),
    ]
    put("d/valid/_classes.csv", "filename, class, red oak\nc.jpg, 1, 1\n")
    with pytest.raises(InputError, match=r"csv:2: .*class.*red oak.*\nSeveral labels"):
        read()


@pytest.mark.parametrize(
    ("lines", "names", "labels"),
    [
        ("my pics/a b.jpg 0\nmy pics/c.jpg 1\n", None, ["0", "1"]),
        (
            "\ufeffmy pics\\a b.jpg\t1\r\n\r\nmy pics\\c.jpg\t0\r\n",
            "cat\nred fox\n",
            ["red fox", "cat"],
        ),
        ("a b.jpg 1\nc.jpg 2", "cat\nred fox\n", ["cat", "red fox"]),
        ("a b.jpg 7\nc.jpg 3\n", "3 cat\n7 red fox\n", ["red fox", "cat"]),
        ("a b.jpg 0\nc.jpg 1\n", "crane\ncrane\n", ["crane (0)", "crane (1)"]),
        ("a b.jpg red fox\nc.jpg 01\n", "unused\n", ["red fox", "01"]),
        ("a b.jpg,cat\nc.jpg,NA\n", None, ["cat", "NA"]),
        ("Final labels\n\na b.jpg;cat;\nc.jpg;NA;\n", None, ["cat", "NA"]),
        ("image label\na b.jpg cat\nc.jpg NA\n", None, ["cat", "NA"]),
    ],
)
def test_lists(lines, names, labels):
    put_images("d/my pics/a b.jpg", "d/my pics/c.jpg")
    put("d/train.txt", lines)
    if names:
        put("d/classes.txt", names)
    for data in ("d", "d/train.txt"):
        assert [each[:2] for each in samples(data)] == [
            ("d/my pics/a b.jpg", labels[0]),
            ("d/my pics/c.jpg", labels[1]),
        ]


def test_lists_of_splits_and_their_faults():
    put_images("d/a.jpg", "d/b.jpg")
    for name, lines in {
        "train": "a.jpg 0\n",
        "val": "b.jpg 1\n",
        "trainval": "a.jpg 0\nb.jpg 1\n",
    }.items():
        put(f"d/{name}.txt", lines)
    assert samples() == [("d/a.jpg", "0", "train"), ("d/b.jpg", "1", "val")]
    put("d/val.txt", "b.jpg 0 1\n")
    with pytest.raises(InputError, match=r"val\.txt:1: the label is '0 1'.\nSeveral labels"):
        read()


def put_scene(path):
    Image.new("RGB", (100, 50)).save(stream := io.BytesIO(), "PNG")
    put(path, stream.getvalue())


BOXES = [
    (1, 2, 21, 22),
    (2, 30, 12, 48),
    (3, 1, 43, 11),
    (70, 30, 90, 50),
    (80, 4, 98, 24),
    (60, 20, 70, 40),
]


def corner_and_size(left, top, right, bottom):
    return left, top, right - left, bottom - top


def centre_shares(left, top, right, bottom):
    return (left + right) / 200, (top + bottom) / 100, (right - left) / 100, (bottom - top) / 50


@pytest.mark.parametrize(
    ("header", "row", "convert"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "a.png,100,50,car,{},{},{},{}", None),
        ("", "a.png,{},{},{},{},car", None),
        ("ImageID;LabelName;XMin;XMax;YMin;YMax", "a;car;{0},0;{2},0;{1};{3}", None),
        ("path,label,x,y,w,h", "a.png,car,{},{},{},{}", corner_and_size),
        (
            "path,label,bbox_x,bbox_y,bbox_width,bbox_height",
            "a.png,car,{},{},{},{}",
            corner_and_size,
        ),
        ("id,label,bbox,source", 'a,car,"[{}, {}, {}, {}]",lab', corner_and_size),
        ("path,label,bbox", "a.png,car,{} {} {} {}", None),
        ("path,label,cx,cy,w,h", "a.png,car,{},{},{},{}", centre_shares),
    ],
)
def test_tables_of_upright_boxes(header, row, convert):
    put_scene("d/a.png")
    rows = [row.format(*(convert(*box) if convert else box)) for box in BOXES]
    put("d/_annotations.csv", "\n".join([header, *rows]).strip())
    dataset = read()
    assert dataset.classes == ["car"]
    assert dataset.corners[:, [0, 2]].reshape(-1, 4).tolist() == [list(box) for box in BOXES]


def test_boxes_that_fit_several_conventions_are_not_guessed():
    put_scene("d/a.png")
    put("d/b.csv", "path,label,x,y,w,h,who\na.png,car,40,20,10,10,al\na.png,bus,60,20,10,10,bo\n")
    with pytest.raises(InputError, match=r"x, y, w, h could give .*corner.*centre.*--box-format"):
        read()
    dataset = read(box_format="cxcywh")
    assert dataset.corners[:, 0].tolist() == [[35, 15], [55, 15]]
    assert dataset.column("who").tolist() == ["al", "bo"]


def test_a_box_beside_each_images_label_leaves_the_images_whole():
    put("m.csv", "path,label,xmin,ymin,xmax,ymax\na.png,car,1,1,5,5\nb.png,bus,1,1,5,5\n")
    listener = Listener()
    assert not read("m.csv", listener).has_objects
    assert "--box-format" in listener.warnings[0]
    assert read("m.csv", box_format="xyxy").has_objects


def test_a_workbook_is_read_as_it_is_shown():
    rows = [["Labels, final"], [], ["File", "Label"], ["a.jpg", "01"], [], ["b.jpg", "NA"]]
    put_workbook(
        "m.xlsx", Notes=[["Read me"]], Data=[*rows, ["c.jpg", 1.0], ["d.jpg", 2], ["e.jpg", True]]
    )
    workbook = openpyxl.load_workbook("m.xlsx")
    workbook["Data"]["B8"].number_format = "000"
    workbook.save("m.xlsx")
    assert [label for _, label, _ in samples("m.xlsx")] == ["01", "NA", "1", "002", "TRUE"]


def test_the_sheets_of_a_workbook():
    first, second = ([["path", "label"], [path, "x"]] for path in ("a.jpg", "b.jpg"))
    put_workbook("m.xlsx", Train=first, Test=second)
    assert samples("m.xlsx") == [("a.jpg", "x", "train"), ("b.jpg", "x", "test")]
    put_workbook("m.xlsx", Monday=first, Tuesday=second)
    assert len(read("m.xlsx")) == 2
    put_workbook("m.xlsx", Old=first, New=first)
    with pytest.raises(InputError, match=r"Keep one sheet: .*Old.*New"):
        read("m.xlsx")
    put("m.xlsx", "path,label\n")
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read("m.xlsx")


@pytest.mark.parametrize(
    ("column", "values", "splits"),
    [
        ("subset", ("train", "Validation", "test"), [0, 1, 2]),
        ("data set", ("train", "valid", ""), [0, 1, 0]),
        ("whatever", ("training", "test", "test"), [0, 2, 2]),
        ("is_valid", ("False", "True", "False"), [0, 1, 0]),
        ("predicted", ("train", "bus", "train"), [0, 0, 0]),
    ],
)
def test_splits_under_another_name(column, values, splits):
    rows = zip("abc", ("train", "bus", "car"), values, strict=True)
    labels = "".join(f"{p},{x if column == 'predicted' else 'x'},{v}\n" for p, x, v in rows)
    put("m.csv", f"path,label,{column}\n{labels}")
    dataset = read("m.csv")
    assert dataset.splits.tolist() == splits
    assert dataset.to_rows()[column].tolist() == list(values)


def test_unknown_splits_never_train_in_silence():
    put("m.csv", "path,label,subset\na,x,train\nb,x,extra\n")
    with pytest.raises(InputError, match=r"m\.csv:3: the subset is 'extra'"):
        read("m.csv")
    put("m.csv", "path,label,partition\na,x,0\nb,x,2\n")
    read("m.csv", listener := Listener())
    assert "partition holds 0, 2" in listener.warnings[0]


def test_names_that_share_a_word_are_no_tags():
    oaks = ["oak", "red oak", "pin oak", "white oak"]
    assert compound_labels([*oaks, "northern red oak", "maple", "red maple"]) == []
    assert compound_labels(["apple", "apple scab", "apple rust", "apple rot"]) == []
    assert compound_labels(["clear", "clear water", "farm clear", "farm clear water", "haze"])
    assert compound_labels(["0", "16", "5", "7", "16 0"]) == ["16 0"]
    put("m.csv", "path,labels\na,disc\nb,block\nc,disc block\n")
    with pytest.raises(InputError, match="Several labels"):
        read("m.csv")
    put("m.csv", "path,label\na,disc\nb,block\nc,disc block\n")
    read("m.csv", listener := Listener())
    assert "'disc block' is also a class" in listener.warnings[0]


def test_its_own_manifest_is_never_taken_for_tags():
    root = write_classes(Path("d"), count=1)
    (root / "red").rename(root / "blue, green")
    out = labelclean.export(root, format="csv").out
    assert read(out).classes == ["blue", "blue, green", "green"]


def test_a_table_of_classes_is_no_table_of_images():
    put_images(*(f"d/train/{n}.jpg" for n in range(4)))
    put("d/train.csv", "id,label\n0,0\n1,1\n2,2\n3,0\n")
    put("d/names.csv", "id,class\n0,cat\n1,dog\n2,fox\n")
    assert len(read()) == 4


def test_images_is_a_setting_and_serves_a_dataframe(embedding):
    write_classes(Path("far"))
    rows = [(f"{name}/{n:02}", name) for name in NAMES for n in range(20)]
    table = pd.DataFrame(rows, columns=["path", "label"])
    found = labelclean.detect(table, reading=ReadOptions(images="far"), embedding=embedding)
    assert all(map(os.path.isfile, found.cleaned["path"]))
    put("d/t.csv", table.to_csv(index=False))
    put("labelclean.toml", 'images = "far"')
    assert CliRunner().invoke(app, ["export", "d", "--format", "folders"]).exit_code == 0
    assert len(read("labelclean-out/export")) == 60


def test_a_table_that_says_more_than_its_class_folders_is_read():
    put_images("d/cat/0.jpg", "d/cat/1.jpg", "d/dog/2.jpg")
    rows = "cat/0.jpg,cat\ncat/1.jpg,cat\ndog/2.jpg,dog\n"
    put("d/index.csv", f"path,label\n{rows}")
    assert read().format == "class folders"
    Path("d/index.csv").unlink()
    put("d/metadata.csv", f"file_name,label\n{rows}")
    assert read().format == "table"
    Path("d/metadata.csv").unlink()
    put("d/train.txt", "cat/0.jpg 0\ndog/2.jpg 1\n")
    put("d/val.txt", "cat/1.jpg 0\n")
    assert [split for _, _, split in samples()] == ["train", "train", "val"]


@pytest.mark.parametrize("data", ["d", "d/train.csv"])
def test_ids_of_images_that_lie_elsewhere(data):
    put_images("far/a.jpg", "far/b.jpg")
    put("d/train.csv", "id,label\nA.JPG,x\nb,y\n")
    with pytest.raises(InputError, match=r"the column id\. Pass --images DIR"):
        read(data)
    assert [file for file, _, _ in samples(data, images="far")] == ["far/a.jpg", "far/b.jpg"]


def test_faults_of_other_layouts_are_named():
    pd.DataFrame({"image": [b"x" * 9999], "label": [1]}).to_parquet("raw.parquet")
    with pytest.raises(InputError, match="the column image are not image files"):
        read("raw.parquet")
    put("d/train/a.jpg")
    put("d/train/_annotations.txt", "a.jpg 1 1 5 5 0\n")
    with pytest.raises(InputError, match="For boxes, write a table"):
        read()


def test_features_are_keyed_by_the_names_in_the_table():
    write_classes(Path("d/train_images"))
    names = [f"{name}/{n:02}.png" for name in NAMES for n in range(20)]
    features, labels = blobs([20] * 3, width=4)
    pd.DataFrame({"image_id": names, "label": labels}).to_csv("d/train.csv", index=False)
    pd.DataFrame(features).assign(image_id=names)[::-1].to_csv("f.csv", index=False)
    found = labelclean.detect("d/train.csv", features="f.csv", select=["wrong-label"])
    assert found.summary["held_out_accuracy"] == 1


def test_the_label_is_the_column_that_is_left_beside_the_split():
    put_images(*(f"d/photos/IMG_{n}.png" for n in range(4)))
    rows = (f"IMG_{n};{'ab'[n % 2]};{'Training' if n else 'Validation'}\n" for n in range(4))
    put("d/labels.csv", "id;species;subset\n" + "".join(rows))
    dataset = read()
    assert (dataset.classes, dataset.training.tolist()) == (["a", "b"], [False, True, True, True])


def test_a_list_may_start_with_an_image_that_has_no_label():
    put_images("d/a.png", "d/b.png", "d/c.png")
    put("d/train.txt", "a.png\nb.png cat\nc.png dog\n")
    assert read().annotations["label"].tolist() == ["", "cat", "dog"]
