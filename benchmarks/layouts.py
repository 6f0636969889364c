"""Generated datasets in the layouts that labelclean recognises, for timing their readers."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image
from table_layouts import TABLE_LAYOUTS, Files

BOXES_PER_IMAGE, IMAGES_PER_BATCH, SIDE = 10, 20, 400
NAMES = [f"c{number}" for number in range(BOXES_PER_IMAGE)]
LEFTS = range(10, 10 + 38 * BOXES_PER_IMAGE, 38)
YOLO = "".join(f"{n} {(left + 15) / SIDE} 0.5 0.075 0.1\n" for n, left in enumerate(LEFTS))


def yolo(count: int, lists_images: bool = False) -> Files:
    for n in range(count):
        yield from ((f"images/{n}.png", None), (f"labels/{n}.txt", YOLO))
    train = [f"images/{n}.png" for n in range(count)] if lists_images else "images"
    yield "data.yaml", f"train: {train}\nnames: {NAMES}\n"


def darknet(count: int) -> Files:
    for n in range(count):
        yield from ((f"obj/{n}.png", None), (f"obj/{n}.txt", YOLO))
    for split, numbers in (("train", range(0, count, 2)), ("valid", range(1, count, 2))):
        yield f"{split}.txt", "".join(f"data/obj/{n}.png\n" for n in numbers)
    yield "obj.names", "\n".join(NAMES)
    yield "obj.data", "train = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names\n"


def labelimg(count: int) -> Files:
    for n in range(count):
        batch = n // IMAGES_PER_BATCH
        yield from ((f"{batch}/{n}.png", None), (f"{batch}/{n}.txt", YOLO))
        yield f"{batch}/classes.txt", "\n".join(NAMES[batch % 7 :] + NAMES[: batch % 7])


def make_sense(count: int) -> Files:
    for n in range(count):
        yield from ((f"photos/{n}.png", None), (f"labels_project/{n}.txt", YOLO))
    yield "labels.txt", "\n".join(NAMES)


def dota(count: int) -> Files:
    text = "".join(f"{x} 9 {x + 30} 9 {x + 30} 49 {x} 49 c{x} 0\n" for x in LEFTS)
    for n in range(count):
        yield from ((f"images/{n}.png", None), (f"labelTxt/{n}.txt", text))


def voc(count: int) -> Files:
    box = "<bndbox><xmin>{}</xmin><ymin>9</ymin><xmax>{}</xmax><ymax>49</ymax></bndbox>"
    text = "".join(f"<object><name>c{x}</name>{box.format(x, x + 30)}</object>\n" for x in LEFTS)
    for n in range(count):
        yield f"JPEGImages/{n}.png", None
        yield f"Annotations/{n}.xml", f"<annotation>{text}</annotation>"
    yield "ImageSets/Main/train.txt", "\n".join(map(str, range(count)))


def coco(count: int, per_file: int = 0, scale: int = 1) -> Files:
    yield from ((f"images/{n}.png", None) for n in range(count))
    for start in range(0, count, per_file or count):
        numbers = range(start, min(count, start + (per_file or count)))
        size = {"width": SIDE * scale, "height": SIDE * scale}
        document = {
            "images": [{"id": n, "file_name": f"{n}.png"} | size for n in numbers],
            "categories": [{"id": x, "name": f"c{x}"} for x in LEFTS],
            "annotations": [
                {"image_id": n, "category_id": x, "bbox": [x * scale, 9, 30, 40]}
                for n in numbers
                for x in LEFTS
            ],
        }
        yield f"part{start}.json", json.dumps(document)


def cvat(count: int) -> Files:
    yield from ((f"images/{n}.png", None) for n in range(count))
    boxes = "".join(
        f'<box label="c{x}" xtl="{x}" ytl="9" xbr="{x + 30}" ybr="49"/>\n' for x in LEFTS
    )
    images = (
        f'<image name="{n}.png" width="{SIDE}" height="{SIDE}">\n{boxes}</image>'
        for n in range(count)
    )
    yield "annotations.xml", f"<annotations>{''.join(images)}</annotations>"


def label_studio(count: int, is_minimal: bool = False) -> Files:
    yield from ((f"images/{n}.png", None) for n in range(count))
    size = {"y": 2, "width": 7, "height": 10, "rotation": 0}
    values = [{"x": x / 4, **size, "rectanglelabels": [f"c{x}"]} for x in LEFTS]
    results = [{"id": str(v["x"]), "from_name": "label", "value": v} for v in values]
    images = ({"image": f"/data/upload/1/{n:08x}-{n}.png"} for n in range(count))
    tasks = [
        data | {"id": n, "label": values}
        if is_minimal
        else {"id": n, "annotations": [{"result": results}], "data": data}
        for n, data in enumerate(images)
    ]
    yield "project.json", json.dumps(tasks)


def labelme(count: int) -> Files:
    shapes = [
        {"label": f"c{x}", "points": [[x, 9], [x + 30, 49]], "shape_type": "rectangle"}
        for x in LEFTS
    ]
    document = {"shapes": shapes, "imageWidth": SIDE, "imageHeight": SIDE}
    for n in range(count):
        yield f"{n // IMAGES_PER_BATCH}/{n}.png", None
        yield f"{n // IMAGES_PER_BATCH}/{n}.json", json.dumps(document | {"imagePath": f"{n}.png"})


def folders(count: int) -> Files:
    for n in range(count * BOXES_PER_IMAGE):
        yield f"{'val' if n % 7 == 0 else 'train'}/{NAMES[n % len(NAMES)]}/{n}.png", None


LAYOUTS: dict[str, Callable[[int], Files]] = {
    "class folders": folders,
    "dota": dota,
    "voc": voc,
    "coco": coco,
    "coco, in many files": partial(coco, per_file=IMAGES_PER_BATCH),
    "coco, images resized": partial(coco, scale=2),
    "cvat": cvat,
    "label-studio": label_studio,
    "label-studio, JSON-MIN": partial(label_studio, is_minimal=True),
    "labelme": labelme,
    "yolo": yolo,
    "yolo, images in the yaml": partial(yolo, lists_images=True),
    "yolo, Darknet": darknet,
    "yolo, a list in each folder": labelimg,
    "yolo, make-sense": make_sense,
    **TABLE_LAYOUTS,
}


def write_layout(name: str, folder: Path, annotations: int) -> None:
    """Every image is a link to one blank picture, which is kept beside the folder."""
    blank = folder.with_suffix(".png")
    Image.new("1", (SIDE, SIDE)).save(blank)
    for relative, text in LAYOUTS[name](annotations // BOXES_PER_IMAGE):
        (file := folder / relative).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            os.symlink(blank, file)
        else:
            file.write_bytes(text if isinstance(text, bytes) else text.encode())
