import base64
import json
import os
from pathlib import Path

import numpy as np
import pytest
from samples import Listener, write_classes
from scenes import contents, read, write, write_dota
from test_export import edited
from test_export_boxes import ADDED, MOVED, adding, holds

import labelclean
from labelclean import GateOptions, InputError
from labelclean.dataset.geometry import box_corners, canonical, corners_of
from labelclean.dataset.table import CORNER_COLUMNS, DOUBTED_LABEL, LIKELY_LABEL
from labelclean.formats import OBJECT_FORMATS
from labelclean.formats.annotators.outlines import box_at
from labelclean.formats.objects import Edit, NewBox, Patch

TOOLS = ("cvat", "label-studio", "labelme")
UPRIGHT = box_corners(20, 12, 60, 36)
TURNED = box_corners(76, 60, 100, 100)  # 40 by 24, turned a quarter about (100, 60)

CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta><project><labels>
    <label><name>van</name></label><label><name>car</name></label><label><name>r&amp;d</name></label>
  </labels></project></meta>
  <image id="0" name="a.png" subset="Train" width="200" height="120">
    <box label='car' note="a > b" occluded="0" xtl="20.00" ytl="12.00" xbr="60.00" ybr="36.00"/>
    <box label="van" xtl="68" ytl="68" xbr="108" ybr="92" rotation="90.00">
      <attribute name="is_crowd">true</attribute>
    </box>
    <polygon label="car" points="20,12;40,12;60,12;60,36;20,36"></polygon>
    <ellipse label="van" cx="40" cy="24" rx="20" ry="12"></ellipse>
    <mask label="van" rle="0, 960" left="20" top="12" width="40" height="24"></mask>
    <polyline label="car" points="1,1;5,5"></polyline>
    <tag label="car"></tag>
  </image>
  <image id="1" name="a.png" subset="Validation" width="200" height="120"/>
</annotations>
""".replace("\n", "\r\n")


def region(id, type, control, **value):
    size = {"original_width": 400, "original_height": 240}  # the image was halved since
    return {"id": id, "from_name": control, "to_name": "img", "type": type, "value": value, **size}


BOX = {"x": 10, "y": 10, "width": 20, "height": 20, "rotation": 0}
RESULTS = [
    region("a", "rectanglelabels", "boxes", **BOX, rectanglelabels=["car"]),
    region("a", "choices", "colour", **BOX, choices=["red"]),
    region("b", "rectangle", "rect", **BOX | {"x": 50, "y": 50, "rotation": 90}),
    region("b", "labels", "names", **BOX | {"x": 50, "y": 50, "rotation": 90}, labels=["van"]),
    region(
        *("c", "polygonlabels", "outline"),
        points=[[10, 10], [20, 10], [30, 10], [30, 30], [10, 30]],
        polygonlabels=["car"],
    ),
    region("d", "keypointlabels", "dots", x=1, y=1, width=0.3, keypointlabels=["nose"]),
    {"from_id": "a", "to_id": "b", "type": "relation"},
]
OTHER = [region("z", "rectanglelabels", "boxes", **BOX, rectanglelabels=["old"])]
TASKS = [
    {
        "id": 1,
        "annotations": [
            {"result": RESULTS, "updated_at": "2024-02"},
            {"result": OTHER, "updated_at": "2024-01"},
            {"result": OTHER, "updated_at": "2024-03", "was_cancelled": True},
        ],
        "data": {"photo": "/data/upload/7/0a1b2c3d-a.png"},
    },
    {"id": 2, "annotations": [{"result": []}], "data": {"photo": "s3://bucket/x/b%20c.png"}},
    {
        "id": 3,
        "annotations": [],
        "predictions": [{"result": OTHER}],
        "data": {"photo": "/data/local-files/?d=home/me/d.png"},
    },
]
MINIMAL = [
    {"image": "/data/upload/7/0a1b2c3d-a.png", "id": 1, "annotation_id": 5, "updated_at": "1"},
    {
        "image": "/data/upload/7/0a1b2c3d-a.png",
        "id": 1,
        "boxes": [RESULTS[0]["value"]],
        "rect": [RESULTS[2]["value"]],
        "names": [RESULTS[3]["value"]],
        "outline": [RESULTS[4]["value"]],
        "annotation_id": 6,
        "updated_at": "2",
    },
    {"image": "b c.png", "id": 2, "annotation_id": 7},
]
LABELME = {
    "version": "5.4.1",
    "flags": {},
    "shapes": [
        {"label": "car", "points": [[60, 12], [20, 36]], "shape_type": "rectangle", "mine": 1.50},
        {"label": "van", "points": [[76, 60], [100, 60], [100, 100], [76, 100]]},
        {"label": "car", "points": [[50, 50], [53, 54]], "shape_type": "circle", "flags": None},
        {"label": "car", "points": [[5, 5]], "shape_type": "point"},
    ],
    "imagePath": "..\\images\\a.png",
    "imageData": None,
    "imageHeight": 120,
    "imageWidth": 200,
}


def write_sample(name):
    images = {"d/images/a.png": None, "d/images/b c.png": None}
    write(
        {
            "cvat": {
                "d/annotations.xml": CVAT,
                "d/images/Train/a.png": None,
                "d/images/Validation/a.png": None,
            },
            "label-studio": {"d/p.json": json.dumps(TASKS), "d/images/d.png": None, **images},
            "minimal": {"d/p.json": "\ufeff" + json.dumps(MINIMAL, indent=2), **images},
            "labelme": {"d/labels/a.json": json.dumps(LABELME, indent=2), **images},
        }[name]
    )


def boxes_in(dataset):
    corners = canonical(dataset.corners).reshape(-1, 8).tolist()
    return list(zip(dataset.annotations["label"], corners, strict=True))


def at(label, corners):
    return label, canonical(np.reshape(corners, (1, 4, 2))).ravel().tolist()


def test_cvat_is_read_with_its_subsets_and_what_is_not_judged_is_named():
    write_sample("cvat")
    dataset = read()
    shapes = [("car", UPRIGHT), ("van", TURNED), ("car", UPRIGHT), *[("van", UPRIGHT)] * 2]
    assert boxes_in(dataset) == [at(*shape) for shape in shapes]
    assert dataset.images[["path", "split"]].values.tolist() == [
        ["images/Train/a.png", "train"],
        ["images/Validation/a.png", "val"],
    ]
    assert (dataset.format, dataset.class_order) == ("cvat", ("van", "car", "r&d"))
    assert dataset.ignored.tolist() == [False, True, False, False, False]
    assert ["polyline" in dataset.unchecked[0], "image label" in dataset.unchecked[1]] == [True] * 2


@pytest.mark.parametrize("name", ["label-studio", "minimal"])
def test_label_studio_counts_one_annotation_and_no_prediction(name):
    write_sample(name)
    dataset = read()
    assert boxes_in(dataset) == [at("car", UPRIGHT), at("van", TURNED), at("car", UPRIGHT)]
    assert dataset.images["path"].tolist() == ["images/a.png", "images/b c.png"]
    assert "1 task with several" in dataset.unchecked[-1]
    assert [Path(file).name for file in dataset.unannotated] == ["d.png"] * (name != "minimal")
    os.rename("d/images", "elsewhere")
    assert boxes_in(read("d/p.json", images="elsewhere")) == boxes_in(dataset)


def test_labelme_is_read_from_any_corner_and_from_windows():
    write_sample("labelme")
    dataset = read()
    circle = box_corners(45, 45, 55, 55)
    assert boxes_in(dataset) == [at("car", UPRIGHT), at("van", TURNED), at("car", circle)]
    assert dataset.images["path"].tolist() == ["images/a.png"]
    assert "1 annotation of the kind point" in dataset.unchecked[0]


def test_labelme_batches_are_no_classes_and_an_image_may_be_inside_its_file():
    write({"d/april/new.png": None, "x.png": None})
    inside = base64.b64encode(Path("x.png").read_bytes()).decode()
    write(
        {
            "d/april/new.json": json.dumps(LABELME),  # renamed with its image
            "d/march/a.json": json.dumps(LABELME | {"imageData": inside}),
        }
    )
    dataset = read()
    assert (len(dataset), dataset.classes) == (6, ["car", "van"])
    assert dataset.images["path"].tolist() == ["april/new.png", "march/a.json/imageData/a.png"]
    assert labelclean.check("d", gate=GateOptions(select=["unreadable-image"])).passed
    copy = labelclean.export("d")
    assert (contents(copy.out), copy.summary["warnings"][1:]) == (contents("d"), [])
    converted = labelclean.export("d", format="coco", out="coco").out
    assert contents(converted)["images/a.png"] == Path("x.png").read_bytes()


def test_a_coco_file_that_was_converted_from_these_tools_is_still_coco():
    write_sample("labelme")
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [box | {"shape_type": "rectangle", "annotation_id": 4}],
    }
    write({"d/coco.json": json.dumps(coco)})
    dataset = read()
    assert (dataset.format, "1 file in the labelme format" in dataset.unchecked[0]) == (
        "coco",
        True,
    )


@pytest.mark.parametrize("format", TOOLS)
def test_a_polygon_of_two_parts_stays_one_object_with_its_area(format):
    parts = [[10, 10, 30, 10, 10, 30], [50, 10, 70, 10, 50, 30]]
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": parts}],
    }
    write({"d/coco.json": json.dumps(coco), "d/a.png": None})
    back = labelclean.export(labelclean.export("d", format=format).out, format="coco", out="back")
    (annotation,) = json.loads((back.out / "annotations.json").read_text())["annotations"]
    assert (annotation["bbox"], annotation["area"]) == ([10, 10, 60, 20], 400)


def patched(dataset, **changes):
    file = dataset.images["source"].iloc[0]
    before = Path(file).read_bytes()
    after = OBJECT_FORMATS[dataset.format].patch(before, Patch(file, **changes), dataset)
    Path(file).write_bytes(after)
    return before, after


@pytest.mark.parametrize("name", [*TOOLS, "minimal"])
def test_a_relabel_changes_only_the_bytes_of_the_name(name):
    write_sample(name)
    dataset = read()
    before, after = patched(dataset, edits={dataset.column("source_ref")[0]: Edit("bus")})
    assert after.replace(b"bus", b"car") == before
    assert boxes_in(read()) == [at("bus", UPRIGHT), *boxes_in(dataset)[1:]]


@pytest.mark.parametrize("name", [*TOOLS, "minimal"])
def test_every_shape_is_moved_and_removed_and_boxes_are_added(name):
    write_sample(name)
    dataset = read()
    image, refs = dataset.image_files[0], dataset.column("source_ref").tolist()
    places = [corners_of(50 + 9 * n, 50, 30, 10, 0.5 * (n % 2)) for n in range(len(refs))]
    moves = [Edit("r&d", moved=NewBox(box_at("r&d", place), image)) for place in places]
    last = dataset.image_files[-1]
    (image_ref,) = dataset.image_refs.get((dataset.images["source"].iloc[0], last), [""])
    added = [NewBox(box_at("van", place), last, image_ref) for place in places[:2]]
    patched(dataset, edits=dict(zip(refs, moves, strict=True)), added=added)
    expected = [at("r&d", place) for place in places] + [at("van", place) for place in places[:2]]
    moved = read()
    assert sorted(boxes_in(moved)) == sorted(expected)
    assert moved.files.count(last) >= 2
    _, after = patched(
        moved, edits=dict.fromkeys(moved.column("source_ref")[:2], Edit(remove=True))
    )
    assert sorted(boxes_in(read())) == sorted(boxes_in(moved)[2:])
    assert read().unchecked == dataset.unchecked
    assert [word for word in (b"relation", b'"red"') if word in after] == []


@pytest.mark.parametrize("name", ["cvat", "labelme"])
def test_a_mark_of_ignore_is_set_and_cleared(name):
    write_sample(name)
    refs = read().column("source_ref")
    patched(read(), edits={ref: Edit(ignore=n != 1) for n, ref in enumerate(refs[:3])})
    assert read().ignored[:3].tolist() == [True, False, True]


@pytest.mark.parametrize("name", [*TOOLS, "minimal"])
def test_export_gives_the_files_back_with_the_decisions_made(name):
    write_sample(name)
    first = read().annotations.iloc[0]["source_ref"]
    Path("typed.csv").write_text(f"source_ref,decision,new_label\n{first},relabel,van\n")
    gate = GateOptions(select=["invalid-box"])
    run = labelclean.check("d", decisions="typed.csv", gate=gate, fix=["none"]).out
    copy = labelclean.export(run / "cleaned.csv").out
    assert contents(copy).keys() == contents("d").keys()
    assert boxes_in(read(copy)) == [at("van", UPRIGHT), *boxes_in(read())[1:]]


@pytest.mark.parametrize("name", [*TOOLS, "minimal"])
def test_a_dropped_image_leaves_no_entry_and_a_new_row_becomes_a_box(name):
    write_sample(name)
    write(
        {"d/labels/b c.json": json.dumps(LABELME | {"shapes": [], "imagePath": "b c.png"})}
        if name == "labelme"
        else {}
    )
    rows = read().to_rows(Path())
    rows = rows.tail(1).assign(label="car", **dict(zip(CORNER_COLUMNS, TURNED, strict=True)))
    rows.to_csv("rows.csv", index=False)
    copy = read(labelclean.export("rows.csv").out)
    assert (boxes_in(copy), len(copy.images)) == ([at("car", TURNED)], 1)


@pytest.mark.parametrize("format", TOOLS)
def test_a_label_that_detect_found_wrong_is_mended_although_the_tool_ignores_nothing(format):
    labelclean.export(write_dota(Path("dota"), scenes=1), format=format, out="d")
    rows = read().to_rows(Path())
    rows.loc[0, ["ignore", DOUBTED_LABEL, LIKELY_LABEL]] = "1", "red", "blue"
    rows.to_csv("rows.csv", index=False)
    assert read(labelclean.export("rows.csv").out).annotations["label"][0] == "blue"


@pytest.mark.parametrize("format", TOOLS)
def test_whole_images_are_written_read_and_patched(format):
    write_classes(Path("photos/train"), count=2)
    write_classes(Path("photos/val"), count=1, seed=1)
    rows = read("photos").to_rows(Path())
    rows.loc[0, "label"] = ""
    rows.to_csv("rows.csv", index=False)
    labelclean.export("rows.csv", format=format, out="d")
    dataset = read()

    def table(dataset):
        pixels = [Path(file).read_bytes() for file in dataset.files]
        return sorted(zip(pixels, dataset.column("label"), dataset.splits.tolist(), strict=True))

    assert (dataset.format, table(dataset)) == (format, table(read("rows.csv")))
    rows = dataset.to_rows(Path()).sort_values("label").drop(index=[dataset.labels.argmax()])
    rows.iloc[:2, rows.columns.get_loc("label")] = "red"
    rows.to_csv("mended.csv", index=False)
    copy = labelclean.export("mended.csv")
    assert (copy.summary["format"], copy.summary["changes"]) == (format, 3)
    assert table(read(copy.out)) == table(read("mended.csv"))
    patch = labelclean.export("mended.csv", format="patch", out="patch")
    assert (patch.summary["changes"], b"red" in contents(patch.out)["changes.patch"]) == (3, True)


def test_the_classes_of_json_min_are_told_from_the_data_and_from_free_text():
    records = [
        {"image": f"{n}.png", "camera": "ab"[n % 2], "id": n, "why": f"as {n}", "pet": "xy"[n // 2]}
        | {"annotator": 1, "annotation_id": n}
        for n in range(4)
    ]
    write({"d/p.json": json.dumps(records)} | {f"d/{n}.png": None for n in range(4)})
    dataset = read()
    assert dataset.annotations["label"].tolist() == list("xxyy")
    assert "under 'why'" in dataset.unchecked[0]
    assert len(read(input_format="label-studio", label_column="why").classes) == 4


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("cvat", "</annotations>", "<track/></annotations>", "xml:19: .*video.*for images 1.1"),
        ("cvat", 'xtl="68"', 'xtl="6,8"', "xml:9: '6,8' is not a coordinate"),
        ("cvat", '"Validation"', '"batch2"', "cannot tell the split of batch2"),
        ("cvat", '"Validation"', '"Train"', "annotated twice"),
        ("cvat", CVAT.replace("\r", ""), "", "annotations.xml:1: not valid"),
        ("cvat", "</image>", "", "not valid UTF-8 XML"),
        ("label-studio", '"height": 20', '"height": null', "/0/annotations/0/result/0: 'None'"),
        ("label-studio", '"annotations"', '"predictions"', "no boxes.*Predictions"),
        ("labelme", '"label": "van"', '"label": null', "json:/shapes/1: the label is null"),
        ("labelme", '"imageData"', "imageData", "a.json: not valid JSON"),
    ],
)
def test_a_fault_is_named_with_its_place(name, old, new, message):
    write_sample(name)
    file = next(file for file in Path("d").rglob("*.*") if file.suffix != ".png")
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read()


def test_several_labels_for_an_image_are_refused_and_never_just_the_first():
    image = '<image name="a.png"><tag label="x"/><tag label="y"/></image>'
    write({"d/images/a.png": None, "d/annotations.xml": f"<annotations>{image}</annotations>"})
    with pytest.raises(InputError, match="labelled x, y"):
        read(listener=Listener())


@pytest.mark.parametrize("name", ["label-studio", "labelme"])
def test_a_finding_has_the_line_and_column_of_its_shape(name):
    write_sample(name)
    dataset = read()
    flat = NewBox(box_at("car", box_corners(5, 5, 9, 5)), dataset.image_files[0])
    _, after = patched(dataset, edits={dataset.column("source_ref")[0]: Edit(moved=flat)})
    (found,) = labelclean.check("d", gate=GateOptions(select=["invalid-box"])).violations
    line, column = (found["locations"][0][key] - 1 for key in ("line", "column"))
    shape, _ = json.JSONDecoder().raw_decode("".join(after.decode().splitlines()[line:])[column:])
    assert shape.get("id") == "a" or shape["mine"] == 1.5


def test_an_image_without_a_labelme_file_keeps_the_split_of_its_folder():
    tagged = json.dumps(LABELME | {"shapes": [], "flags": {"car": True}})
    for split in ("train", "val"):
        write({f"d/{split}/a.png": None, f"d/{split}/a.json": tagged, f"d/{split}/b.png": None})
    dataset = read()
    assert dataset.training.tolist() == ["train/" in path for path in dataset.paths]


def with_open_task(**task):
    boxed = {"annotations": [{"result": OTHER}], "data": {"image": "a.png"}}
    tasks = [boxed, {"data": {"image": "b.png"}, **task}]
    write({"d/a.png": None, "d/b.png": None, "d/tasks.json": json.dumps(tasks)})


@pytest.mark.parametrize(
    "task", [{}, {"annotations": []}, {"annotations": [{"result": [], "was_cancelled": True}]}]
)
def test_boxes_are_added_to_a_task_that_has_no_annotation(task):
    with_open_task(**task)
    manifest = edited(
        "d", lambda rows: adding(MOVED, "old", "b.png")(adding(ADDED, "old", "b.png")(rows))
    )
    copy = read(labelclean.export(manifest).out)
    assert (len(copy), copy.unannotated, copy.unchecked) == (3, (), ())
    assert holds(copy, ADDED, "old")


@pytest.mark.parametrize("name", TOOLS)
def test_a_conversion_names_the_attributes_and_shapes_that_it_loses(name):
    write_sample(name)
    warnings = " ".join(labelclean.export(edited("d"), format="coco").summary["warnings"])
    assert "lose any ids and attributes" in warnings
    assert "A conversion leaves out what was not checked" in warnings
