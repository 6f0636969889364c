"""Datasets that Hugging Face's `datasets` wrote, cleaned and exported, and loaded by it again.

Needs `pip install datasets`. A tenth of the labels are changed first.
"""

import argparse
import io
import json
import os
import tempfile
from pathlib import Path

os.environ["HF_DATASETS_OFFLINE"] = "1"

import datasets
import numpy as np
import pandas as pd
import yaml
from common import print_table
from PIL import Image

import labelclean


def noisy_rows(folder: Path, per_class: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    names = sorted(each.name for each in folder.iterdir() if each.is_dir())
    files = [(f, name) for name in names for f in sorted((folder / name).iterdir())[:per_class]]
    rows = pd.DataFrame(files, columns=["file", "truth"]).sample(frac=1, random_state=0)
    shifts = rng.integers(1, len(names), len(rows)) * (rng.random(len(rows)) < 0.1)
    labels = (pd.Index(names).get_indexer(rows["truth"]) + shifts) % len(names)
    splits = np.where(np.arange(len(rows)) % 5, "train", "test")
    return rows.assign(label=np.array(names)[labels], split=splits, key=range(len(rows)))


def write_parquet(rows: pd.DataFrame, root: Path) -> None:
    """Write shards and a card, as `push_to_hub` lays them out."""
    label = datasets.ClassLabel(names=sorted(rows["truth"].unique(), reverse=True))
    features = {"image": datasets.Image(), "label": label, "key": datasets.Value("int64")}
    for split, own in rows.groupby("split"):
        images = [{"bytes": file.read_bytes(), "path": file.name} for file in own["file"]]
        columns = {"image": images, "label": own["label"].tolist(), "key": own["key"].tolist()}
        data = datasets.Dataset.from_dict(columns, datasets.Features(features))
        (root / "data").mkdir(parents=True, exist_ok=True)
        for n in range(2):
            data.shard(2, n).to_parquet(root / f"data/{split}-0000{n}-of-00002.parquet")
    sizes = rows["split"].value_counts().items()
    splits = [{"name": name, "num_bytes": 1, "num_examples": size} for name, size in sizes]
    files = [{"split": each["name"], "path": f"data/{each['name']}-*"} for each in splits]
    card = {
        "dataset_info": {"splits": splits},
        "configs": [{"config_name": "default", "data_files": files}],
    }
    (root / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n# A dataset\n")


def write_image_folder(rows: pd.DataFrame, root: Path, suffix: str) -> None:
    for split, own in rows.groupby("split"):
        (root / split).mkdir(parents=True)
        names = [f"{key}{file.suffix}" for key, file in zip(own["key"], own["file"], strict=True)]
        for name, file in zip(names, own["file"], strict=True):
            (root / split / name).write_bytes(file.read_bytes())
        table = own[["label", "key"]].assign(file_name=names)
        file = root / split / f"metadata.{suffix}"
        if suffix == "jsonl":
            file.write_text("".join(json.dumps(row) + "\n" for row in table.to_dict("records")))
        else:
            (table.to_csv if suffix == "csv" else table.to_parquet)(file, index=False)


def measure(layout: str, rows: pd.DataFrame, work: Path) -> tuple[str, ...]:
    root = work / "dataset"
    if layout == "shards":
        write_parquet(rows, root)
    else:
        write_image_folder(rows, root, layout.removeprefix("metadata."))
    found = labelclean.detect(root, out=work / "detect", action="relabel")
    copy = labelclean.export(found.out / "cleaned.csv", out=work / "copy").out
    loaded = datasets.load_dataset(str(copy), cache_dir=str(work / "cache"))
    expected = dict(zip(found.cleaned["key"].astype(int), found.cleaned["label"], strict=True))
    originals, labels = rows.set_index("key"), {}
    for split, data in loaded.items():
        name_of = getattr(data.features["label"], "int2str", str)
        for sample in data:
            original = originals.loc[sample["key"]]
            pixels = Image.open(io.BytesIO(original["file"].read_bytes())).tobytes()
            assert (split, sample["image"].tobytes()) == (original["split"], pixels)
            labels[sample["key"]] = name_of(sample["label"])
    assert labels == expected
    training = originals[originals["split"] == "train"]
    left = sum(labels.get(key, truth) != truth for key, truth in training["truth"].items())
    counts = (len(labels), found.summary["relabelled"], found.summary["dropped"])
    return layout, *map(str, counts), f"{(training['label'] != training['truth']).sum()} to {left}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders, such as EuroSAT's")
    parser.add_argument("--per-class", type=int, default=50)
    args = parser.parse_args()
    datasets.disable_progress_bars()
    rows, results = noisy_rows(args.folder, args.per_class), []
    for layout in ("shards", "metadata.csv", "metadata.jsonl", "metadata.parquet"):
        with tempfile.TemporaryDirectory() as scratch:
            results.append(measure(layout, rows, Path(scratch)))
    print_table(("Layout", "Loaded", "Relabelled", "Dropped", "Wrong training labels"), results)


if __name__ == "__main__":
    main()
