"""Small, seeded datasets of tags."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

NAMES = ["boat", "car", "road", "sea", "tall tree"]
LAYOUTS = ("list", "spaced", "python", "rows", "flags", "jsonl", "parquet")


def tagged(count=300, seed=0, separation=7.0):
    """Return features, and a matrix of the tags that they show. Boats are only at sea."""
    rng = np.random.default_rng(seed)
    tags = rng.random((count, len(NAMES))) < (0.5, 0.3, 0.4, 0.4, 0.5)
    tags[:, 0] &= tags[:, 3]
    features = rng.normal(size=(count, 24))
    features[:, : len(NAMES)] += separation * tags
    return features.astype(np.float32), tags


def names_in(row):
    return [name for name, is_set in zip(NAMES, row, strict=True) if is_set]


def flipped(tags, *cells):
    changed = tags.copy()
    for image, name in cells:
        changed[image, NAMES.index(name)] ^= True
    return changed


def first(tags, name, has, skip=0):
    """Return an image that has a tag, or lacks it."""
    return int(np.flatnonzero(tags[:, NAMES.index(name)] == has)[skip])


def write_images(count, folder="d"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"{folder}/{number}.png")


def write_tags(tags, layout="list", folder="d", **columns):
    """Write a table of tags as people keep them, and return its file."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({"image": [f"{n}.png" for n in range(len(tags))], **columns})
    lists, file = list(map(names_in, tags)), Path(folder, "tags.csv")
    if layout == "flags":
        table[NAMES] = tags.astype(int)
    else:
        write = {"list": ";".join, "spaced": ", ".join, "python": repr}.get(layout, list)
        table["tags"] = list(map(write, lists))
    if layout == "jsonl":
        file = file.with_suffix(".jsonl")
        file.write_text("".join(json.dumps(row) + "\n" for row in table.to_dict("records")))
    elif layout == "parquet":
        table.to_parquet(file := file.with_suffix(".parquet"))
    else:
        table = table.explode("tags") if layout == "rows" else table
        table.to_csv(file, index=False, lineterminator="\r\n")
    return file


def found(result, status="wrong"):
    """Return the findings on tags, as (rule, image, tag)."""
    rows = result.problems.query("status == @status and (label != '' or new_label != '')")
    return {(r.rule, int(Path(r.path).stem), r.label or r.new_label) for r in rows.itertuples()}
