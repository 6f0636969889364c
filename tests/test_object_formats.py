import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from samples import Listener
from scenes import read, write

from labelclean import InputError
from labelclean.dataset import geometry
from labelclean.dataset.contents import box_faults
from labelclean.formats import dota, objects

BOX = "20 12 60 12 60 36 20 36"
CORNERS = [[20, 12], [60, 12], [60, 36], [20, 36]]
YOLO_BOX = "0.2 0.2 0.2 0.2"


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def voc(*boxes, **more):
    return tags(
        annotation=tags(**more)
        + "".join(f"\n{tags(object=tags(name='car') + box)}" for box in boxes)
    )


def coco(*annotations, **image):
    entries = [{"id": n, "image_id": 0, "category_id": 7, **a} for n, a in enumerate(annotations)]
    images = [{"id": 0, "file_name": "a.png", **image}]
    return json.dumps(
        {"images": images, "categories": [{"id": 7, "name": "car"}], "annotations": entries}
    )


def hrsc_class(number, layer, parent, name):
    return tags(
        HRSC_Class=tags(Class_ID=number, Class_Layer=layer, HRS_Class_ID=parent, Class_EngName=name)
    )


UPRIGHT = tags(bndbox=tags(xmin=20, ymin=12, xmax=60, ymax=36))
DIOR = {
    f"{axis}_{corner}": value
    for corner, point in zip(
        ("left_top", "right_top", "right_bottom", "left_bottom"), CORNERS, strict=True
    )
    for axis, value in zip("xy", point, strict=True)
}
HRSC = {
    "d/AllImages/a.bmp": None,
    "d/LandMask/a.png": None,
    "d/Annotations/a.xml": tags(
        HRSC_Image=tags(
            HRSC_Objects=tags(
                HRSC_Object=tags(
                    Class_ID=3, mbox_cx=40, mbox_cy=24, mbox_w=40, mbox_h=24, mbox_ang=0
                )
            )
        )
    ),
    "d/sysdata.xml": tags(
        sysdata=hrsc_class(1, 0, "", "ship")
        + hrsc_class(2, 1, 1, "ferry")
        + hrsc_class(3, 2, 2, "car")
    ),
}
YAML = "path: /gone/d\ntrain: images/train\nnames: [bus, car]\ndownload: rm x\n"
LAYOUTS = {
    "dota": {"d/images/a.png": None, "d/labelTxt/a.txt": f"\ufeff{BOX} car\r\n\r\n"},
    "yolo": {
        "d/images/train/a.png": None,
        "d/labels/train/a.txt": f"1 {YOLO_BOX}",
        "d/x.yaml": YAML,
    },
    "yolo-obb": {"d/a.jpg": None, "d/a.txt": "0 .1 .1 .3 .1 .3 .3 .1 .3", "d/classes.txt": "car\n"},
    "coco": {
        "d/train2017/a.png": None,
        "d/annotations/instances_train2017.json": coco({"bbox": [20, 12, 40, 24]}),
    },
    "voc": {
        "d/JPEGImages/a.jpg": None,
        "d/SegmentationClass/a.png": None,
        "d/Annotations/a.xml": voc(UPRIGHT + tags(part=tags(name="wheel"))),
    },
    "rolabelimg": {
        "d/a.jpg": None,
        "d/a.xml": voc(tags(robndbox=tags(cx=40, cy=24, w=24, h=40, angle=np.pi / 2))),
    },
    "dior": {
        "d/JPEGImages-trainval/a.jpg": None,
        "d/Annotations/Oriented Bounding Boxes/a.xml": voc(tags(robndbox=tags(**DIOR))),
        "d/Annotations/Horizontal Bounding Boxes/a.xml": voc(UPRIGHT),
    },
    "hrsc": HRSC,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_format_is_recognised_and_gives_the_same_box(name):
    write(LAYOUTS[name])
    listener = Listener()
    for dataset in (read("d", listener), read(input_format=name)):
        assert (dataset.format, dataset.classes) == (name, ["car"])
        assert geometry.canonical(dataset.corners).tolist() == [sorted(CORNERS)]
        assert Path(dataset.files[0]).is_file()
        assert "Mask" not in dataset.files[0]
        assert "Segm" not in dataset.files[0]
    assert ["--input-format masks" in note for note in listener.warnings] == [True] * (
        name == "voc"
    )


@pytest.mark.parametrize(("level", "label"), [(1, "ship"), (2, "ferry"), (3, "car")])
def test_hrsc_class_levels(level, label):
    write(HRSC)
    assert read(class_level=level).classes == [label]


def test_dota_headers_and_difficulty():
    parsed = dota.parse(f"imagesource:Google Earth\ngsd:0.25\n{BOX} car 2\n{BOX} bus".encode())
    assert parsed.gsd == "0.25"
    assert [(a.ref, a.label, a.difficult) for a in parsed.annotations] == [
        ("3", "car", "2"),
        ("4", "bus", ""),
    ]
    assert dota.parse(b"gsd:null\n").gsd == ""


def test_empty_missing_and_orphaned_label_files():
    write({f"d/val/images/{name}.png": None for name in "abc"})
    write(
        {
            f"d/val/labelTxt/{name}.txt": text
            for name, text in (("a", f"{BOX} car"), ("b", ""), ("z", ""))
        }
    )
    listener = Listener()
    dataset = read("d", listener)
    assert dataset.to_rows()[["path", "label", "split"]].to_numpy().tolist()[:2] == [
        ["val/images/a.png", "car", "val"],
        ["val/images/b.png", "", "val"],
    ]
    assert listener.warnings == [
        "1 label file without an image: val/labelTxt/z.txt",
        "1 image without a label file: val/images/c.png",
    ]


def test_all_faulty_lines_are_listed_in_one_pass():
    write(
        {
            "d/images/a.png": None,
            "d/labelTxt/a.txt": f"1 2 3\n{BOX} car\n" * 60,
            "d/labelTxt/b.txt": f"{BOX} small car\nnan {BOX}",
        }
    )
    with pytest.raises(InputError) as error:
        read()
    lines = str(error.value).splitlines()
    assert len(lines) == 63
    assert [line.rpartition("/")[2][:22] for line in lines[59:62]] == [
        "a.txt:119: found 3 col",
        "b.txt:1: the difficult",
        "b.txt:2: 'nan' is not ",
    ]


def test_two_sets_of_labels_must_be_chosen_between():
    write(
        {
            "d/images/a.png": None,
            "d/labelTxt-old/a.txt": f"{BOX} old",
            "d/labelTxt-new/a.txt": f"{BOX} new",
        }
    )
    with pytest.raises(InputError, match="annotated twice"):
        read()
    assert read("d/labelTxt-new").classes == ["new"]


def test_yolo_list_files_odd_names_and_relative_paths():
    write(
        {
            "d/images/a.png": None,
            "d/labels/a.txt": f"0 {YOLO_BOX}\n2 {YOLO_BOX}",
            "d/valid/images/b.png": None,
            "d/list.txt": ".\\images\\a.png\r\n",
        }
    )
    write({"d/data.yaml": "train: list.txt\nval: ../valid/images\nnames:\n  0: no\n  2: 01\n"})
    assert read("d/data.yaml").to_rows()[["label", "split"]].to_numpy().tolist() == [
        ["no", "train"],
        ["01", "train"],
        ["", "val"],
    ]


def test_a_coco_polygon_becomes_its_least_rectangle():
    diamond = [50, 10, 70, 30, 60, 40, 55, 33, 40, 20]
    write(
        {
            "d/a.png": None,
            "d/x.json": coco(
                {"segmentation": [diamond]},
                {"segmentation": {"counts": "x"}, "bbox": [1, 1, 5, 5], "iscrowd": 1},
            ),
        }
    )
    dataset = read("d/x.json")
    assert geometry.canonical(dataset.corners)[0].tolist() == [
        [40, 20],
        [50, 10],
        [60, 40],
        [70, 30],
    ]
    assert (dataset.to_rows()["source_ref"].tolist(), dataset.ignored.tolist()) == (
        ["0", "1"],
        [False, True],
    )


def test_a_minimum_above_its_maximum_is_invalid():
    write(
        {
            "d/a.png": None,
            "d/a.xml": voc(tags(bndbox=tags(xmin=9, ymin=1, xmax=2, ymax=5)), UPRIGHT),
        }
    )
    assert box_faults(read()) == ["the box has a minimum above its maximum", ""]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("frame", ["stored", "upright"])
def test_boxes_follow_exif_orientation(orientation, frame):
    image, exif = Image.new("L", (200, 120)), Image.Exif()
    image.paste(255, (20, 12, 60, 36))
    exif[0x0112] = orientation
    Path("d").mkdir()
    image.save("d/a.png", exif=exif)
    upright = ImageOps.exif_transpose(Image.open("d/a.png"))
    left, top, right, bottom = (drawn_on := upright if frame == "upright" else image).getbbox()
    write(
        {
            "d/x.json": coco(
                {"bbox": [left, top, right - left, bottom - top]},
                width=drawn_on.width,
                height=drawn_on.height,
            )
        }
    )
    (corners,) = read().corners
    assert (*corners.min(axis=0), *corners.max(axis=0)) == upright.getbbox()


def test_voc_splits_come_from_image_sets():
    write(
        {
            "d/a.jpg": None,
            "d/b.jpg": None,
            "d/a.xml": voc(UPRIGHT),
            "d/b.xml": voc(UPRIGHT),
            "d/ImageSets/Main/trainval.txt": "a\nb",
            "d/ImageSets/Main/val.txt": "b",
        }
    )
    assert read().image_splits.tolist() == [0, 1]


def test_sidecar_files_do_not_make_class_folders_objects():
    write(
        {
            "d/cat/a.jpg": None,
            "d/cat/a.txt": "a cat on 2 mats",
            "d/dog/b.jpg": None,
            "d/dog/b.xml": "<PAMDataset/>",
            "d/info.json": "{}",
            "d/conf.yaml": "lr: 1",
        }
    )
    assert read().format == "class folders"


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"d/a.xml": '<!DOCTYPE x [<!ENTITY e "boom">]><annotation>&e;</annotation>'}, "entity"),
        ({"d/a.xml": "<annotation>" + "<a>" * 99}, "nested over"),
        ({"d/a.xml": "<annotation>\n<object></annotation>"}, "a.xml:2: not valid"),
        ({"d/a.xml": voc(tags(bndbox=tags(xmin=1)))}, "a.xml:2: <bndbox> has no <ymin>"),
        ({"d/x.json": '{"images": ' + "[" * 100_000}, "nested too deeply"),
        ({"d/x.json": '{"images": [1], "categories": []}'}, "not a COCO file"),
        (
            {"d/x.json": coco({"category_id": 9}, {"bbox": [1]})},
            "(?s)0: its category_id is 9.*1: it has no",
        ),
        (
            {"d/a.txt": f"5 {YOLO_BOX}\n0 10 10 50 50", "d/classes.txt": "car"},
            "(?s)no class 5.*pixels",
        ),
        ({"d/a.jpg": None, "d/a.txt": f"0 {YOLO_BOX}"}, "labels both"),
        ({"d/x.yaml": "train: .\nnames: [a]"}, "no image has a label file"),
        ({"d/x.yaml": "train: gone\nnames: [a]"}, "found no gone"),
        (
            {"d/x.yaml": "train: .\nnames: !!python/object/apply:print [[a]]"},
            "must list the classes",
        ),
    ],
)
def test_faults_are_named(files, complaint):
    write({"d/a.png": None, **files})
    with pytest.raises(InputError, match=complaint):
        read()


def test_a_roboflow_yaml_stays_inside_its_dataset_and_names_a_missing_split():
    write(
        {
            "train/images/other.png": None,
            "d/train/images/a.png": None,
            "d/train/labels/a.txt": f"0 {YOLO_BOX}",
        }
    )
    write({"d/data.yaml": "train: ../train/images\nval: ../val/images\nnames: [car]"})
    listener = Listener()
    assert read("d", listener).to_rows()["path"].tolist() == ["train/images/a.png"]
    assert "found no ../val/images" in listener.warnings[0]


@pytest.mark.parametrize(
    "files",
    [
        {"d/JPEGImages/a.png": None, "d/labels/a.txt": f"0 {YOLO_BOX}"},
        {
            "d/images/a.png": None,
            "d/labels/a.txt": f"0 {YOLO_BOX}",
            "d/t.txt": "/old/data/images/a.png",
            "d/x.yaml": "train: t.txt\nnames: [car]",
        },
        {
            "d/images/a.png": None,
            "d/labelTxt/a.txt": f"{BOX} car 0",
            "d/x.yaml": "train: images\nnames: [car]",
        },
        {"d/train/a.png": None, "d/annotations/mine_train.json": coco({"bbox": [20, 12, 40, 24]})},
        {
            "d/images/a.png": None,
            "d/labelTxt-v1.0/labelTxt/a.txt": "",
            "d/labelTxt-v1.5/x/a.txt": f"{BOX} car",
        },
    ],
)
def test_layouts_as_downloads_have_them(files):
    write(files)
    assert read().corners.tolist() == [CORNERS]
    assert Path(read().files[0]).is_file()


def test_held_out_rows_are_known_as_such():
    for year, split in (("2007", "test"), ("2012", "train")):
        write(
            {
                f"d/{year}/JPEGImages/a (1).jpg": None,
                f"d/{year}/Annotations/a (1).xml": voc(UPRIGHT),
            }
        )
        write({f"d/{year}/ImageSets/Main/{split}.txt": "a (1)\n"})
        write(
            {
                f"c/{split}/images/a.png": None,
                f"c/{split}/annotations/instances_default.json": coco(),
            }
        )
    assert read().image_splits.tolist() == read("c").image_splits.tolist() == [2, 0]
    assert read("d/2007/Annotations").image_splits.tolist() == [2]


def test_a_cvat_rotation_is_applied():
    write(
        {
            "d/a.png": None,
            "d/x.json": coco({"bbox": [28, 4, 24, 40], "attributes": {"rotation": 90}}),
        }
    )
    assert geometry.canonical(read().corners).tolist() == [sorted(CORNERS)]


def test_coordinates_keep_their_sign_and_zero_has_none():
    values = (-0.0, -0.00004, -0.00007, 100.0, -2.5)
    assert [objects.number(value) for value in values] == ["0", "0", "-0.0001", "100", "-2.5"]
