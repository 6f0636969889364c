"""Generated datasets whose labels are in tables. `count` is a tenth of the annotations."""

import io
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
from PIL import Image

Files = Iterator[tuple[str, str | bytes | None]]  # a name, and its content or None for an image

CLASSES, ROWS_PER_SHARD = 10, 10_000


def text_table(count: int, name: str, header: str, row: str, folder: str = "images") -> Files:
    yield from ((f"{folder}/p{n}.png", None) for n in range(10 * count))
    flags = [",".join(str(int(k == c)) for c in range(CLASSES)) for k in range(CLASSES)]
    rows = (row.format(n=n, k=n % CLASSES, flags=flags[n % CLASSES]) for n in range(10 * count))
    yield name, "\n".join([header, *rows]).lstrip()


def box_table(count: int, header: str, row: str) -> Files:
    yield from ((f"p{n}.png", None) for n in range(count))
    boxes = ((n, k, 2 + 40 * k) for n in range(count) for k in range(CLASSES))
    rows = (row.format(n=n, k=k, left=left, right=left + 30) for n, k, left in boxes)
    yield "_annotations.csv", "\n".join([header, *rows]).lstrip()


def workbook(count: int) -> Files:
    yield from ((f"images/p{n}.png", None) for n in range(10 * count))
    rows = [(f"images/p{n}.png", f"c{n % CLASSES}") for n in range(10 * count)]
    pd.DataFrame(rows, columns=["path", "label"]).to_excel(out := io.BytesIO(), index=False)
    yield "labels.xlsx", out.getvalue()


def shards(count: int) -> Files:
    Image.new("1", (400, 400)).save(picture := io.BytesIO(), "PNG")
    for start in range(0, 10 * count, ROWS_PER_SHARD):
        numbers = range(start, min(10 * count, start + ROWS_PER_SHARD))
        rows = [({"bytes": picture.getvalue(), "path": f"p{n}.png"}, n % CLASSES) for n in numbers]
        table = pd.DataFrame(rows, columns=["image", "label"])
        yield f"data/train-{start:07}.parquet", table.to_parquet(row_group_size=100)


TABLE_LAYOUTS: dict[str, Callable[[int], Files]] = {
    "Kaggle ids": partial(text_table, name="train.csv", header="id,label", row="p{n},c{k}"),
    "Label Studio's CSV": partial(
        text_table, name="a.csv", header="image,choice", row="/data/upload/1/0123abcd-p{n}.png,c{k}"
    ),
    "Hugging Face image folder": partial(
        text_table,
        name="train/metadata.jsonl",
        header="",
        row='{{"file_name": "p{n}.png", "label": {k}}}',
        folder="train",
    ),
    "Parquet with images": shards,
    "Roboflow's class columns": partial(
        text_table,
        name="train/_classes.csv",
        header="filename," + ",".join(f"c{k}" for k in range(CLASSES)),
        row="p{n}.png,{flags}",
        folder="train",
    ),
    "path label list": partial(text_table, name="train.txt", header="", row="images/p{n}.png {k}"),
    "xlsx": workbook,
    "box-table": partial(
        box_table,
        header="filename,width,height,class,xmin,ymin,xmax,ymax",
        row="p{n}.png,400,400,c{k},{left},9,{right},49",
    ),
    "box-table, a bbox cell": partial(
        box_table, header="image_id,label,bbox", row='p{n},c{k},"[{left}, 9, 30, 40]"'
    ),
}
