"""Tables that keep all of an image's boxes in one cell."""

import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from scenes import read, write
from test_export import edited
from test_export_boxes import ADDED, MOVED, adding, holds, moving

import labelclean
from labelclean import InputError
from labelclean.dataset.geometry import box_corners
from labelclean.dataset.table import Item

NAMES = ["car", "bus"]
# Only as the top left corner and the size do they fit their image.
BOXES = [[10.0 + n, 70.0, 70.0, 44.0] for n in range(4)]
OBJECTS = [
    {"id": [], "bbox": [], "area": [], "category": []},
    {"id": [0, 1, 2], "bbox": BOXES[:3], "area": [3080] * 3, "category": [0, 1, 0]},
    {"id": [3], "bbox": BOXES[3:], "area": [3080], "category": [1]},
]


def image_folder(as_records=False):
    named = [own | {"category": [NAMES[n] for n in own["category"]]} for own in OBJECTS]
    if as_records:
        named = [
            [dict(zip(own, each, strict=True)) for each in zip(*own.values(), strict=True)]
            for own in named
        ]
    rows = ({"file_name": f"{n}.png", "objects": own} for n, own in enumerate(named))
    write({f"d/train/{n}.png": None for n in range(3)})
    write({"d/train/metadata.jsonl": "".join(f"{json.dumps(row)}\r\n" for row in rows)})


def parquet():
    write({"a.png": None, "d/README.md": "---\nsplits:\n- name: train\n  num_examples: 3\n---\n"})
    images = [{"bytes": Path("a.png").read_bytes(), "path": f"{n}.png"} for n in range(3)]
    table = pyarrow.table({"image_id": range(3), "image": images, "objects": OBJECTS})
    inner = {"category": {"names": NAMES, "_type": "ClassLabel"}}
    features = {"image": {"_type": "Image"}, "objects": {"feature": inner, "_type": "Sequence"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), "d/train-0.parquet")


def keras():
    boxes = [f"{10 + n},70,{80 + n},114,{n % 2}" for n in range(4)]
    lines = f"\ufeff0.png \r\n1.png {' '.join(boxes[:3])}\r\n2.png {boxes[3]}\r\n"
    write({f"d/train/{n}.png": None for n in range(3)})
    write({"d/train/_annotations.txt": lines, "d/train/_classes.txt": "car\r\nbus"})


LAYOUTS = [image_folder, lambda: image_folder(as_records=True), parquet, keras]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_box_is_read_with_its_class_and_line(layout):
    layout()
    dataset = read()
    assert dataset.annotations["label"].tolist() == ["car", "bus", "car", "bus"]
    assert dataset.image_is_empty.tolist() == [True, False, False]
    assert dataset.corners[1].ravel().tolist() == box_corners(11, 70, 81, 114)
    assert dataset.place_of(Item(1, 1)).line == 2
    assert dataset.unchecked == ()


def corrections(rows):
    """Relabel the first box, move the second, and drop the third and the last image."""
    first, second, third, last = rows.index[rows["label"] != ""]
    rows.loc[first, "label"] = "bus"
    return adding(ADDED, "car")(moving(MOVED, second)(rows)).drop(index=[third, last])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_copy_has_every_kind_of_correction(layout):
    layout()
    copy = read(labelclean.export(edited("d", corrections)).out, box_format=convention(layout))
    assert [Path(file).name for file in copy.files] == ["0.png", "1.png", "1.png"]
    assert len(copy.images) == 2
    assert holds(copy, ADDED, "car")
    assert holds(copy, MOVED, "bus")
    assert holds(copy, box_corners(10, 70, 80, 114), "bus")


def convention(layout):
    return "auto" if layout is keras else "xywh"


def test_a_shard_keeps_its_schema_and_its_ids_areas_and_card_stay_true():
    parquet()
    out = labelclean.export(edited("d", corrections)).out
    old, new = (pyarrow.parquet.read_table(Path(root, "train-0.parquet")) for root in ("d", out))
    assert new.schema.equals(old.schema, check_metadata=True)
    assert new.drop_columns("objects") == old.drop_columns("objects").slice(0, 2)
    objects = new["objects"].to_pylist()
    assert [(own["id"], own["area"]) for own in objects] == [([4], [1200]), ([0, 1], [3080, 1200])]
    assert "num_examples: 2" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ({"bbox": BOXES, "category": [0]}, r"jsonl:1: cannot read the boxes"),
        ({"bbox": BOXES[:1], "kind": [0]}, "has bbox, kind. It needs"),
    ],
)
def test_faulty_objects_are_named(objects, said):
    row = json.dumps({"file_name": "0.png", "objects": objects})
    write({"d/0.png": None, "d/metadata.jsonl": row})
    with pytest.raises(InputError, match=said):
        read()
