"""Small, seeded datasets."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from labelclean import MethodOptions, Observer, noise
from labelclean.methods import METHODS
from labelclean.methods.indexing import Evidence, index_labels
from labelclean.methods.judging import judge
from labelclean.probe import frozen
from labelclean.probe.contract import Trainer

COLOURS = {"blue": (40, 60, 200), "green": (50, 190, 60), "red": (200, 50, 40)}
MISFILED = ["stray0.png", "stray1.png"]


def picture(colour, rng, side=16):
    return Image.fromarray((rng.normal(colour, 25, (side, side, 3))).clip(0, 255).astype(np.uint8))


def write_classes(root, count=20, misfiled=0, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            picture(colour, rng).save(root / name / f"{number:02}.png")
    for name in MISFILED[:misfiled]:
        picture(COLOURS["blue"], rng).save(root / "red" / name)
    return root


def tiny_transformer(side=70):
    import torch
    from timm.models import VisionTransformer

    torch.manual_seed(0)
    shape = {"embed_dim": 128, "num_heads": 2, "depth": 12, "patch_size": 14}
    return VisionTransformer(img_size=side, num_classes=0, init_values=0.3, **shape).eval()


def blobs(sizes, separation=6.0, width=32, seed=0):
    """Return features and labels of Gaussian classes."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    points = np.random.default_rng(seed).normal(size=(len(labels), width))
    return (points + separation * np.eye(width)[labels]).astype(np.float32), labels


def mislabel(labels, rate, seed=0):
    transition = noise.uniform_transition(labels.max() + 1, rate)
    return noise.corrupt(labels, transition, rate, np.random.default_rng(seed))


def evidence(features, labels, **fields):
    count = len(labels)
    defaults = {
        "class_count": labels.max() + 1,
        "splits": np.zeros(count, dtype=int),
        "groups": np.arange(count),
        "readable": np.ones(count, dtype=bool),
    }
    return Evidence(features=features, labels=labels, **defaults | fields)


def judged(name, features, labels, seed=0, **fields):
    """Apply a method with the frozen probe."""
    method, options = METHODS[name], MethodOptions()
    indexed = index_labels(evidence(features, labels, **fields), method.sees_small_classes)
    task = indexed.task
    probe = frozen.FrozenProbe(task.features, task.train_count, frozen.LEARNING_RATE)
    records = method.record(task, Trainer(probe, frozen.EPOCHS, seed, Observer()), options)
    return judge(method, indexed, records, options, Observer())


def write_supplied(features, labels, **columns):
    """Write `rows.csv`, whose images do not exist, and `features.npy`."""
    paths = [f"img/{row}.jpg" for row in range(len(labels))]
    pd.DataFrame({"path": paths, "label": labels, **columns}).to_csv("rows.csv", index=False)
    np.save("features.npy", features)
    return Path("rows.csv"), Path("features.npy")


def read_rows(file):
    with open(file, encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def flagged_names(result):
    return sorted(Path(path).name for path in result.findings.query("status == 'wrong'")["path"])


class Listener(Observer):
    def __init__(self):
        self.infos, self.warnings = [], []

    def info(self, message):
        self.infos.append(message)

    def warn(self, message):
        self.warnings.append(message)
