"""Moving and adding boxes in the source's own files, and shapes through conversions."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import ExifTags, Image
from scenes import SIZE, contents, read, write, write_dota
from test_export import edited
from test_object_formats import BOX, LAYOUTS, UPRIGHT, YOLO_BOX, coco, tags, voc

import labelclean
from labelclean import InputError
from labelclean.dataset.geometry import box_corners, corners_of
from labelclean.dataset.table import CORNER_COLUMNS
from labelclean.formats import OBJECT_FORMATS

CORNERS = list(CORNER_COLUMNS)
MOVED, ADDED = box_corners(50, 40, 90, 70), box_corners(100, 10, 130, 50)
TURNED = corners_of(100, 60, 20, 50, 0.4)
# Its rectangle of least area is turned, and reaches far beyond these bounds.
POLYGON, BOUNDS = [20, 10, 100, 60, 90, 90, 60, 95, 30, 40], [20, 10, 80, 85]
JOINTS = [30, 20, 2, 0, 0, 0, 60, 70, 1]


def texts(corners):
    return [f"{value:.4f}" for value in corners]


def moving(corners, row=0):
    def change(rows):
        rows.loc[row, CORNERS] = texts(corners)
        return rows

    return change


def adding(corners, label, image=None):
    """Add a row as a person would, with nothing but its path, label and corners."""

    def change(rows):
        first = rows["path"][0]
        path = first if image is None else Path(first).with_name(image).as_posix()
        new = {"path": path, "label": label, **dict(zip(CORNERS, texts(corners), strict=True))}
        return pd.concat([rows, pd.DataFrame([new])], ignore_index=True)

    return change


def holds(dataset, corners, label):
    wanted = np.reshape(corners, (1, 4, 1, 2))
    distances = np.abs(dataset.corners[:, None] - wanted).max(axis=3).min(axis=2).max(axis=1)
    return dataset.annotations["label"][distances < 0.01].tolist() == [label]


@pytest.mark.parametrize("format", OBJECT_FORMATS)
def test_boxes_are_moved_and_added_and_all_else_stays(format):
    source = labelclean.export(write_dota(Path("d"), 2), format=format, rebuild=True, out="s").out
    moved = TURNED if "oriented" in OBJECT_FORMATS[format].keeps else MOVED
    label = read(source).annotations["label"][1]

    def change(rows):
        rows = adding(ADDED, "blue", "s2.png")(adding(ADDED, "red")(moving(moved, 1)(rows)))
        return rows.drop(index=5)

    result = labelclean.export(edited(source, change))
    before, after = read(source), read(result.out)
    assert (len(after), result.summary["changes"]) == (len(before) + 1, 4)
    assert holds(after, moved, label)
    for name, added in (("s0", "red"), ("s2", "blue")):
        assert holds(after.select(after.paths.str.contains(name).to_numpy()), ADDED, added)
    assert all(
        holds(after, before.corners[row], before.annotations["label"][row])
        for row in {*range(len(before))} - {1, 5}
    )
    old, new = contents(source), contents(result.out)
    assert old.keys() == new.keys()
    assert all(old[name] == new[name] for name in old if "s1" in name)


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_added_box_only_adds_bytes(name):
    write(LAYOUTS[name])
    out = labelclean.export(edited("d", adding(ADDED, "car"))).out
    assert holds(read(out), ADDED, "car")
    file = Path(read().column("source")[0])
    old, new = file.read_bytes(), (out / file.relative_to(Path("d").resolve())).read_bytes()
    shared = next((at for at, pair in enumerate(zip(old, new)) if len({*pair}) > 1), len(old))  # noqa: B905
    assert new.endswith(old[shared:])


@pytest.mark.parametrize("name", ["dota", "yolo", "voc"])
def test_a_missing_label_file_is_created_in_a_copy_and_by_a_patch(name):
    write(LAYOUTS[name])
    image = Path(read().files[0])
    write({image.with_stem("b"): None})
    manifest = edited("d", adding(ADDED, "car", f"b{image.suffix}"))
    copy = labelclean.export(manifest, out="copy").out
    assert (holds(read(copy), ADDED, "car"), read(copy).unannotated) == (True, ())
    patch = labelclean.export(manifest, format="patch").out.resolve() / "changes.patch"
    subprocess.run(["git", "apply", patch], cwd="d", check=True)
    assert read().to_rows()[["path", *CORNERS]].equals(read(copy).to_rows()[["path", *CORNERS]])


def test_new_lines_follow_the_files_own_form():
    write({"d/images/a.png": None, "d/labelTxt/a.txt": f"gsd:1\r\n{BOX}\tcar"})
    out = labelclean.export(edited("d", lambda rows: adding(ADDED, "bus")(moving(MOVED)(rows)))).out
    assert (out / "labelTxt/a.txt").read_bytes() == (
        b"gsd:1\r\n50 40 90 40 90 70 50 70\tcar\r\n100 10 130 10 130 50 100 50 bus"
    )


def test_new_xml_follows_the_files_own_indentation():
    box = "\r\n\t\t<bndbox>" + tags(xmin=1, ymin=2, xmax=30, ymax=40) + "</bndbox>"
    old = f"<annotation>\r\n\t<object>\r\n\t\t<name>a</name>{box}\r\n\t</object>\r\n</annotation>"
    write({"d/a.png": None, "d/a.xml": old})
    new = (labelclean.export(edited("d", adding(ADDED, "b"))).out / "a.xml").read_bytes().decode()
    assert "\t</object>\r\n\t<object>\r\n\t\t<name>b</name>\r\n" in new
    assert new.endswith("\t\t\t<ymax>50</ymax>\r\n\t\t</bndbox>\r\n\t</object>\r\n</annotation>")


@pytest.mark.parametrize(
    ("old", "settings", "moved", "added"),
    [
        (f"{YOLO_BOX} 0.93", "", [0.35, 55 / 120, 0.2, 0.25, 0.93], [1]),
        (
            f"{YOLO_BOX} .2 .2 2",
            "kpt_shape: [1, 3]",
            [0.35, 55 / 120, 0.2, 0.25, 0.2, 0.2, 2],
            [0] * 3,
        ),
        (
            ".1 .1 .5 .2 .6 .7 .3 .8 .1 .4",
            "",
            np.divide(MOVED, SIZE * 4),
            [0.65, 50 / 120, 0.5, 50 / 120],
        ),
    ],
)
def test_yolo_dialects_keep_their_columns(old, settings, moved, added):
    config = f"train: images\nnames: [car]\n{settings}"
    write({"d/images/a.png": None, "d/labels/a.txt": f"0 {old}\n", "d/data.yaml": config})
    out = labelclean.export(edited("d", lambda rows: adding(ADDED, "car")(moving(MOVED)(rows)))).out
    first, second = np.loadtxt(out / "labels/a.txt")
    assert first[1:] == pytest.approx(moved, abs=1e-6)
    assert second[5:] == pytest.approx(added, abs=1e-6)


def test_a_moved_coco_box_keeps_nothing_that_contradicts_it():
    entries = (
        {"id": 7, "bbox": BOUNDS, "segmentation": [POLYGON], "area": 3000, "note": "kept"},
        {"id": 41, "bbox": [1, 1, 9, 9], "attributes": {"rotation": 30}},
        {"id": 99, "bbox": [5, 5, 9, 9]},
    )
    write({"d/a.png": None, "d/x.json": coco(*entries)})

    def change(rows):
        return adding(ADDED, "car")(moving(TURNED, 1)(moving(MOVED)(rows))).drop(index=2)

    result = labelclean.export(edited("d", change))
    first, second, new = json.loads((result.out / "x.json").read_text())["annotations"]
    assert (first["bbox"], first["area"], first["note"]) == ([50, 40, 40, 30], 1200, "kept")
    assert (first["segmentation"], "segmentation" in second) == ([MOVED], False)
    assert (new["id"], new["bbox"], new["iscrowd"]) == (100, [100, 10, 30, 40], 0)
    assert holds(read(result.out), TURNED, "car")
    assert "polygon or mask replaced" in " ".join(result.summary["warnings"])


def test_a_box_is_written_in_the_stored_pixels_where_the_file_uses_those():
    size = tags(size=tags(width=SIZE[0], height=SIZE[1]))
    write({"d/a.xml": voc(UPRIGHT).replace("<object>", f"{size}<object>")})
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", SIZE).save("d/a.jpg", exif=exif)
    assert holds(read(labelclean.export(edited("d", moving(MOVED))).out), MOVED, "car")


def test_a_resized_image_does_not_move_its_boxes():
    write(LAYOUTS["yolo"])
    manifest, before = edited("d"), Path("d/labels/train/a.txt").read_bytes()
    Image.new("RGB", (400, 240)).save("d/images/train/a.png")
    assert (labelclean.export(manifest).out / "labels/train/a.txt").read_bytes() == before


def test_a_label_file_that_has_appeared_is_not_emptied():
    write(LAYOUTS["yolo"] | {"d/images/train/b.png": None})
    manifest = edited("d")
    write({"d/labels/train/b.txt": f"1 {YOLO_BOX}"})
    with pytest.raises(InputError, match=r"b\.txt changed"):
        labelclean.export(manifest)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: pd.concat([rows, rows]), "is repeated"),
        (adding([5] * 8, "car"), r"edited\.csv:3: the box has no area"),
        (adding(ADDED, "car", "other.png"), "no place for a box"),
    ],
)
def test_a_row_that_cannot_be_patched_in_is_named(change, said):
    write(LAYOUTS["dota"])
    with pytest.raises(InputError, match=said):
        labelclean.export(edited("d", change))


@pytest.fixture
def outlined():
    """A polygon with key points, a mask, and a polygon in two parts."""
    mask = {"size": [120, 200], "counts": [1210, 20, 100, 20, 22650]}
    parts = [[110, 10, 130, 10, 120, 30], [150, 60, 170, 60, 160, 90]]
    entries = (
        {"bbox": BOUNDS, "segmentation": [POLYGON], "keypoints": JOINTS},
        {"bbox": [10, 10, 2, 20], "segmentation": mask, "area": 40, "iscrowd": 1},
        {"bbox": [110, 10, 60, 80], "segmentation": parts},
    )
    document = json.loads(coco(*entries))
    document["categories"][0]["keypoints"] = ["nose", "ear", "tail"]
    write({"d/a.png": None, "d/x.json": json.dumps(document)})
    return entries


@pytest.mark.parametrize("format", ["yolo", "voc", "coco"])
@pytest.mark.parametrize("route", ["source", "manifest", "source gone"])
def test_a_conversion_writes_the_shapes_own_bounds(outlined, format, route):
    data = "d" if route == "source" else edited("d")
    if route == "source gone":
        Path("d/x.json").unlink()
    result = labelclean.export(data, format=format, rebuild=True)
    if format == "coco":
        bounds = json.loads((result.out / "annotations.json").read_text())["annotations"][0]["bbox"]
    else:
        corners = read(result.out).corners[0]
        bounds = [*corners.min(axis=0), *np.ptp(corners, axis=0)]
    assert bounds == pytest.approx(BOUNDS, abs=0.01)
    said, loses = " ".join(result.summary["warnings"]), format != "coco" or route == "source gone"
    for loss in ("2 objects lose their polygon", "objects lose their key", "lose their mask"):
        assert (loss in said) == loses
    assert "become upright" not in said


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_moved_box_is_converted_without_its_old_bounds(outlined, is_gone):
    manifest = edited("d", moving(MOVED))
    if is_gone:
        Path("d/x.json").unlink()
    assert holds(read(labelclean.export(manifest, format="voc").out), MOVED, "car")


@pytest.mark.filterwarnings("ignore:__array__")
def test_pycocotools_finds_the_shapes_of_a_rebuilt_file(outlined):
    from pycocotools.coco import COCO

    loaded = COCO(labelclean.export(edited("d"), rebuild=True).out / "annotations.json")
    for entry, before in zip(loaded.anns.values(), outlined, strict=True):
        assert entry["segmentation"] == before["segmentation"]
        assert loaded.annToMask(entry).sum() == pytest.approx(entry["area"], rel=0.05)
    assert (loaded.anns[1]["keypoints"], loaded.anns[1]["num_keypoints"]) == (JOINTS, 2)
    assert loaded.cats[1]["keypoints"] == ["nose", "ear", "tail"]


def test_a_tile_shifts_polygons_and_key_points(outlined):
    out = labelclean.export("d", tile=110, overlap=20).out
    document = json.loads((out / "annotations.json").read_text())
    tile = next(i["id"] for i in document["images"] if i["file_name"] == "a__110__0___10.png")
    entry = next(a for a in document["annotations"] if a["image_id"] == tile)
    assert entry["segmentation"] == [np.subtract(POLYGON, [0, 10] * 5).tolist()]
    assert (entry["bbox"], entry["keypoints"]) == ([20, 0, 80, 85], [30, 10, 2, 0, 0, 0, 60, 60, 1])


def test_yolo_keeps_polygons_and_key_points_if_asked_or_rebuilt(outlined):
    for format in ("yolo-seg", "yolo-pose"):
        out = labelclean.export("d", format=format, out=format).out
        assert (
            contents(labelclean.export(out, rebuild=True).out)["labels/train/a.txt"].split(b"\n")[0]
            == ((out / "labels/train/a.txt").read_bytes().split(b"\n")[0])
        )
    polygon = Path("yolo-seg/labels/train/a.txt").read_text().splitlines()[0].split()[1:]
    assert np.array(polygon, float) * (SIZE * 5) == pytest.approx(POLYGON, abs=0.01)
    poses = np.loadtxt("yolo-pose/labels/train/a.txt")
    assert poses[0, 5:] * ((*SIZE, 1) * 3) == pytest.approx(JOINTS, abs=0.01)
    settings = yaml.safe_load(Path("yolo-pose/data.yaml").read_text())
    assert (settings["kpt_shape"], settings["kpt_names"]) == ([3, 3], {0: ["nose", "ear", "tail"]})


@pytest.mark.filterwarnings("ignore:OpenCV", "ignore:Loading COCO")
@pytest.mark.parametrize("format", ["yolo", "yolo-seg", "voc", "coco"])
def test_supervision_reads_the_same_boxes(outlined, format):
    from supervision import DetectionDataset

    manifest = edited("d", lambda rows: rows.drop(index=1))
    out = labelclean.export(manifest, format=format, rebuild=True).out
    load, *names = {
        "voc": (DetectionDataset.from_pascal_voc, "JPEGImages", "Annotations"),
        "coco": (DetectionDataset.from_coco, "images", "annotations.json"),
    }.get(format, (DetectionDataset.from_yolo, "images/train", "labels/train", "data.yaml"))
    (found,) = load(*(str(out / name) for name in names)).annotations.values()
    # supervision counts VOC's pixels from 1, and rounds a polygon's.
    assert found.xyxy == pytest.approx(np.array([[20, 10, 100, 95], [110, 10, 170, 90]]), abs=1)


def test_whole_pixels_do_not_grow_a_small_box():
    write(
        {
            "d/images/a.png": None,
            "d/labelTxt/a.txt": "9.99 9.99 18.01 9.99 18.01 18.01 9.99 18.01 car",
        }
    )
    out = labelclean.export("d", format="voc").out
    assert holds(read(out), box_corners(10, 10, 18, 18), "car")


@pytest.mark.parametrize("format", ["voc", "hrsc"])
def test_control_characters_in_a_name_leave_xml_readable(format):
    write(LAYOUTS["dota"])
    result = labelclean.export(edited("d", lambda r: r.assign(label="a\x01<b>\nc")), format=format)
    assert read(result.out).classes == ["a%01<b>\nc"]
    assert "classes are renamed" in " ".join(result.summary["warnings"])


def test_exports_have_what_mmrotates_loaders_insist_on():
    source = write_dota(Path("d"), 1)
    tiles = labelclean.export(source, tile=100, overlap=50).out
    lines = [line for file in tiles.glob("labelTxt/*") for line in file.read_text().splitlines()]
    assert {len(line.split()) for line in lines} == {10}
    shutil.rmtree(tiles)
    root = ElementTree.parse(labelclean.export(source, format="hrsc").out / "Annotations/s0.xml")
    ships = root.findall("HRSC_Objects/HRSC_Object")
    assert len(ships) == 6
    for ship in ships:
        x, y, length, beam = (float(ship.findtext(f"mbox_{tag}")) for tag in ("cx", "cy", "w", "h"))
        bow = int(ship.findtext("header_x")), int(ship.findtext("header_y"))
        assert np.hypot(bow[0] - x, bow[1] - y) == pytest.approx(length / 2, abs=1)
        assert length >= beam


def test_only_boxes_that_detect_doubted_get_their_likely_class():
    write(LAYOUTS["yolo"] | {"d/labels/train/a.txt": f"1 {YOLO_BOX}\n" * 4})
    marks = {
        "ignore": ["1", "1", "1", "0"],
        "doubted_label": ["car", "", "bus", "car"],  # the user's own; edited since; restored
        "likely_label": ["bus", "", "bus", "bus"],
    }
    manifest = edited("d", lambda rows: rows.assign(**marks))
    for options in ({}, {"rebuild": True}, {"format": "voc"}):
        result = labelclean.export(manifest, **options)
        copy = read(result.out)
        assert (copy.annotations["label"].tolist(), copy.unchecked) == (["bus", *["car"] * 3], ())
        listed = pd.read_csv(result.out / "labelclean-relabelled.csv", dtype=str)
        assert listed[["source_ref", "old_label", "new_label"]].to_numpy().tolist() == [
            ["1", "car", "bus"]
        ]
    assert read(labelclean.export(manifest, format="coco").out).classes == ["car"]


def test_a_yolo_export_says_when_val_only_repeats_train():
    write(LAYOUTS["dota"])
    result = labelclean.export("d", format="yolo")
    assert "no validation split" in " ".join(result.summary["warnings"])
    assert (result.out / "data.yaml").read_text().startswith("# There is no val split")
