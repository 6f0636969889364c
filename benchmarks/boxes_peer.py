"""Faulty boxes and trained detectors: cleanlab's ObjectLab as a peer, and the mAP that fixes win.

Each part trains three detectors with `--preset cpu`, which takes hours at full size.
"""

import argparse
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from box_sets import (
    SCENES_HELP,
    Boxes,
    Ranking,
    check,
    corners_in,
    load,
    measure,
    plant,
    ranking,
    table_of,
)
from cleanlab.object_detection import rank
from common import arguments, print_table

import labelclean
from labelclean.boxes import KINDS, shapes

FOLDS = 3


def train(args: argparse.Namespace, boxes: Boxes, images: np.ndarray) -> Path:
    options = labelclean.DetectorOptions(preset="cpu", epochs=args.epochs)
    manifest = boxes.manifest(args.work / "training.csv", images)
    return labelclean.train_det(
        manifest, out=args.work / "detector", overwrite=True, detector=options
    ).checkpoint


def out_of_fold(args: argparse.Namespace, boxes: Boxes) -> pd.DataFrame:
    folds, tables = np.random.default_rng(0).permutation(len(boxes.files)) % FOLDS, []
    for fold in range(FOLDS):
        checkpoint = train(args, boxes, np.flatnonzero(folds != fold))
        held_out = boxes.manifest(args.work / "held-out.csv", np.flatnonzero(folds == fold))
        result = labelclean.predict_det(
            held_out, checkpoint=checkpoint, out=args.work / "predictions", pictures=0
        )
        table = pd.read_csv(result.out / "predictions.csv").dropna(subset="score")
        paths = [os.path.realpath(result.out / path) for path in table["path"]]
        images = pd.Index(map(os.path.realpath, boxes.files)).get_indexer(paths)
        tables.append(table.assign(image=images))
    return pd.concat(tables, ignore_index=True)


def objectlab(boxes: Boxes, predicted: pd.DataFrame, **thresholds: float) -> dict[str, Ranking]:
    """Rank by ObjectLab's scores of single boxes. It takes upright boxes, so it gets the bounds.

    It has no score for a spurious box. That one is ranked by how little any prediction overlaps.
    """
    classes, images = sorted(set(boxes.table["label"])), range(len(boxes.files))
    given = boxes.table.sort_values("image", kind="stable")
    predicted = predicted.sort_values(["image", "label"], kind="stable")

    def bounds(table: pd.DataFrame, *more: str) -> np.ndarray:
        corners = corners_in(table)
        return np.hstack([corners.min(axis=1), corners.max(axis=1), table[list(more)]])

    labels = [
        {"bboxes": bounds(own), "labels": pd.Index(classes).get_indexer(own["label"])}
        for own in (given[given["image"] == image] for image in images)
    ]
    predictions = [np.empty(len(classes), dtype=object) for _ in images]
    for image, by_class in enumerate(predictions):
        own = predicted[predicted["image"] == image]
        for number, name in enumerate(classes):
            by_class[number] = bounds(own[own["label"] == name], "score")
    inputs = {"labels": labels, "predictions": predictions}
    overlooked = rank.compute_overlooked_box_scores(
        **inputs, high_probability_threshold=thresholds.get("high")
    )
    badly_placed = rank.compute_badloc_box_scores(
        **inputs, low_probability_threshold=thresholds.get("low")
    )
    placed = [
        shapes.Placed(shapes.from_corners(corners_in(table)), table["image"].to_numpy())
        for table in (given, predicted)
    ]
    iou, score = shapes.Scored(placed[1], predicted["score"].to_numpy()).support(placed[0])

    def ranked(table: pd.DataFrame, quality: np.ndarray) -> Ranking:
        table, quality = table[~np.isnan(quality)], quality[~np.isnan(quality)]
        where = table["image"].to_numpy(), table.index.to_numpy(), corners_in(table)
        return Ranking(*where, -quality, np.zeros(len(table), dtype=bool))

    return {
        "missing": ranked(predicted, np.concatenate(overlooked)),
        "loose": ranked(given, np.concatenate(badly_placed)),
        "spurious": ranked(given, iou * score),
    }


def peer(args: argparse.Namespace, clean: Boxes) -> Iterator[tuple[str, ...]]:
    faulty, dropped = plant(clean, 0)

    def row(name: str, rankings: dict[str, Ranking], started: float) -> tuple[str, ...]:
        scores = (measure(rankings[kind], kind, clean, faulty, dropped) for kind in KINDS)
        seconds = time.process_time() - started
        return name, *(f"{each['average_precision']:.2f}" for each in scores), f"{seconds:.0f}"

    shutil.rmtree(cache := args.work / "box-cache", ignore_errors=True)
    os.environ["LABELCLEAN_CACHE_DIR"], started = str(cache), time.process_time()
    result = check(faulty, args.work)
    yield row("labelclean", {kind: ranking(faulty, *result, kind) for kind in KINDS}, started)
    started = time.process_time()
    predicted = out_of_fold(args, faulty)
    yield row("ObjectLab", objectlab(faulty, predicted), started)
    yield row("with lower thresholds", objectlab(faulty, predicted, high=0.5, low=0.2), started)


def recovery(args: argparse.Namespace, clean: Boxes) -> Iterator[tuple[str, ...]]:
    """Train on three quarters of the scenes, and measure on the untouched rest."""
    order = np.random.default_rng(0).permutation(len(clean.files))
    tested, images = np.split(order, [len(order) // 4])
    test = clean.manifest(args.work / "tested.csv", tested)
    table = clean.table.assign(image=pd.Index(images).get_indexer(clean.table["image"]))
    whole = Boxes(
        [clean.files[n] for n in images], table.query("image >= 0").reset_index(drop=True)
    )
    faulty, _ = plant(whole, 0, missing=0.3, loose=0, spurious=0)
    dataset, found = check(faulty, args.work)
    missing, loose, spurious = (ranking(faulty, dataset, found, kind) for kind in KINDS)
    names = np.array(dataset.classes)[found.missing.labels[found.missing.sure]]
    fixed = [
        faulty.table.drop([*loose.rows[loose.sure], *spurious.rows[spurious.sure]]),
        table_of(missing.images[missing.sure], names, missing.corners[missing.sure]),
        table_of(loose.images, faulty.table["label"][loose.rows], loose.corners)[loose.sure],
    ]
    mended = Boxes(whole.files, pd.concat(fixed, ignore_index=True))
    for name, boxes in (("all boxes", whole), ("30% dropped", faulty), ("and fixed", mended)):
        checkpoint = train(args, boxes, np.arange(len(images)))
        result = labelclean.eval_det(test, checkpoint=checkpoint, out=args.work / "evaluation")
        yield name, str(len(boxes.table)), f"{result.summary['map50']:.3f}"


def main() -> None:
    args = arguments(
        __doc__,
        ("nwpu",),
        peer=False,
        parts=("peer", "recovery"),
        scenes=SCENES_HELP,
        epochs="of each detector, instead of the preset's",
    )
    for name in args.sets:
        clean = load(args.data / name, args.scenes)
        if "peer" in args.parts:
            kinds = (f"Average precision, {kind}" for kind in KINDS)
            print_table((name, *kinds, "Core-seconds"), peer(args, clean))
        if "recovery" in args.parts:
            print_table((f"{name}, trained on", "Boxes", "mAP50"), recovery(args, clean))


if __name__ == "__main__":
    main()
