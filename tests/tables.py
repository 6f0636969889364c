"""Datasets whose labels are in tables, as other tools write them."""

import io
import json
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
from samples import COLOURS, Listener, picture

from labelclean import ReadOptions
from labelclean.formats import read_dataset

NAMES = list(COLOURS)


def png(key, kind=0):
    """Return a picture of one class, which differs for each key."""
    rng = np.random.default_rng(zlib.crc32(str(key).encode()))
    picture(COLOURS[NAMES[kind % 3]], rng).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def put(path, content=None, kind=0):
    """Write text, bytes or, by default, a picture."""
    path, content = Path(path), png(path, kind) if content is None else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def put_images(*paths):
    for path in paths:
        put(path)


def put_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    workbook.save(path)


def put_shard(path, kinds, labels=None, names=NAMES, stored="{}.png", **options):
    """Write Parquet as Hugging Face's `datasets` does."""
    images = [
        {"bytes": png((str(path), n), kind), "path": stored.format(n) or None}
        for n, kind in enumerate(kinds)
    ]
    table = pyarrow.table({"image": images, "label": labels or kinds, "n": range(len(kinds))})
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), path, **options)


def read(data="d", listener=None, **options):
    return read_dataset(data, ReadOptions(**options), listener or Listener())


def samples(data="d", listener=None, **options):
    """Return each sample's file, from the current folder, with its label and split."""
    dataset = read(data, listener, **options)
    files = [Path(file).relative_to(Path.cwd()).as_posix() for file in dataset.files]
    splits = [("train", "val", "test")[split] for split in dataset.splits]
    return list(zip(files, dataset.annotations["label"], splits, strict=True))
