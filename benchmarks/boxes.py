"""Missing, loose and spurious boxes: planted ones, real omissions, untouched sets, and cost."""

import argparse
import os
import resource
import shutil
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from box_sets import (
    SCENES_HELP,
    Boxes,
    check,
    corners_in,
    load,
    measure,
    plant,
    ranking,
    table_of,
)
from common import arguments, print_table, timed
from PIL import Image

from labelclean import Observer
from labelclean.boxes import KINDS, planting
from labelclean.dataset.contents import image_sizes
from labelclean.dataset.crops import outlined

Row = tuple[object, ...]

BORDER_PX, SHEET_COLUMNS, PICTURE_PX = 4, 10, 150
# Each takes a set's corners and the sizes of their images.
SHARED_FAULTS = {
    "centres as corners": lambda c, _: c + np.ptp(c, axis=1, keepdims=True) / 2,
    "corners as centres": lambda c, _: c - np.ptp(c, axis=1, keepdims=True) / 2,
    "x and y swapped": lambda c, _: c[..., ::-1],
    "scaled by 0.8": lambda c, _: 0.8 * c,
    "made for 416 px": lambda c, sizes: c * 416 / sizes,
    "40 px to the right": lambda c, _: c + np.array([40, 0]),
}


def planted(args: argparse.Namespace) -> Iterator[Row]:
    for name in args.sets:
        clean = load(args.data / name, args.scenes)
        faulty, dropped = plant(clean, args.seed or 0)
        dataset, found = check(faulty, args.work)
        for kind in KINDS:
            if not (rate := found.of(kind).rate()):
                yield name, kind, f"not checked: {found.not_checked.get(kind)}"
                continue
            scores = measure(ranking(faulty, dataset, found, kind), kind, clean, faulty, dropped)
            *figures, tight = (f"{value:.2f}" for value in scores.values())
            yield name, kind, *figures, "-" if kind == "spurious" else tight, f"{rate.estimate:.1%}"


def omissions(args: argparse.Namespace) -> Iterator[Row]:
    """A cell of the corrected set was omitted if no given box finds it."""
    cells = pd.read_csv(args.data / "answers/bccd-corrected.csv")
    given = load(args.data / "bccd", args.scenes, {*cells["path"].map(os.path.basename)})
    ranked = ranking(given, *check(given, args.work), "missing")
    names = pd.Index([os.path.basename(file) for file in given.files])
    images = names.get_indexer(cells["path"].map(os.path.basename))
    sides = ["xmin", "ymin", "xmax", "ymin", "xmax", "ymax", "xmin", "ymax"]
    corners, images = cells[sides].to_numpy().reshape(-1, 4, 2)[images >= 0], images[images >= 0]
    boxes = corners_in(given.table), given.table["image"].to_numpy(), np.zeros(len(given.table))
    omitted = np.setdiff1d(range(len(images)), planting.match_missing(*boxes, corners, images)[0])
    hits, _ = planting.match_missing(
        ranked.corners, ranked.images, ranked.scores, corners[omitted], images[omitted]
    )
    sizes = image_sizes(given.files, Observer())

    def is_inner(corners: np.ndarray, images: np.ndarray) -> np.ndarray:
        return (np.minimum(corners, sizes[images, None] - corners) > BORDER_PX).all(axis=(1, 2))

    inner, is_scored = is_inner(corners[omitted], images[omitted]), np.isin(ranked.images, images)
    inner_proposals = np.where(hits >= 0, inner[hits], is_inner(ranked.corners, ranked.images))
    for cells, count, kept in (
        ("away from the border", inner.sum(), is_scored & inner_proposals),
        ("all", len(omitted), is_scored),
    ):
        scores = planting.score(hits[kept] >= 0, ranked.scores[kept], ranked.sure[kept], count)
        yield cells, count, *(f"{value:.2f}" for value in scores.values())


def untouched(args: argparse.Namespace) -> Iterator[Row]:
    """Count the findings, and draw the sure ones in a sheet for each set."""
    for name in args.sets:
        boxes = load(args.data / name, args.scenes)
        dataset, found = check(boxes, args.work)
        pictures, cells = [], []
        for suspects in map(found.of, KINDS):
            rate = suspects.rate()
            counts = f"{suspects.sure.sum()}, {suspects.doubtful.sum()}"
            cells.append(f"{counts}, {rate.estimate:.1%}" if rate else "not checked")
            for row in np.flatnonzero(suspects.sure):
                own = suspects.annotations[row]
                corners = suspects.corners[row] if own < 0 else dataset.corners[own]
                with Image.open(dataset.image_files[suspects.images[row]]) as scene:
                    lines = [(corners[None], "cyan" if own < 0 else "yellow", 1)]
                    pictures.append(outlined(scene.convert("RGB"), corners, PICTURE_PX, lines))
        size = (SHEET_COLUMNS, 1 + len(pictures) // SHEET_COLUMNS)
        sheet = Image.new("RGB", tuple(PICTURE_PX * side for side in size))
        for number, picture in enumerate(pictures):
            sheet.paste(picture, [PICTURE_PX * n for n in divmod(number, SHEET_COLUMNS)[::-1]])
        sheet.save(args.work / f"sure-{name}.png")
        yield name, len(dataset), *cells, f"{len(pictures) / len(dataset):.1%}", len(found.faults)


def shared(args: argparse.Namespace) -> Iterator[Row]:
    for name in args.sets:
        files, table = load(args.data / name, args.scenes)
        sizes = image_sizes(files, Observer())[table["image"], None]
        for fault, spoil in SHARED_FAULTS.items():
            spoilt = table_of(table["image"], table["label"], spoil(corners_in(table), sizes))
            _, found = check(Boxes(files, spoilt), args.work)
            yield name, fault, "; ".join(each.cause for each in found.faults) or "none"


def cost(args: argparse.Namespace) -> Iterator[Row]:
    """Time whole runs of `detect`, each on the cache that those before it left."""
    files, table = load(args.data / args.sets[0], args.scenes)
    shutil.rmtree(cache := args.work / "box-cache", ignore_errors=True)
    most = np.arange(len(files) - max(1, len(files) // 100))
    edited = table[table["image"].isin(most)].sample(5, random_state=0).index
    relabelled, moved = table.copy(), table.copy()
    relabelled.loc[edited, "label"] = np.roll(table["label"][edited], 1)
    moved.loc[edited, ["x1", "x2", "x3", "x4"]] += 5
    cold = 0.0
    for run, boxes, images in (
        ("cold", table, most),
        ("five classes edited", relabelled, most),
        ("five boxes moved", moved, most),
        ("1% more scenes", table, None),
    ):
        manifest = Boxes(files, boxes).manifest(args.work / "boxes.csv", images)
        shutil.rmtree(out := args.work / "box-run", ignore_errors=True)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = sys.executable, "-m", "labelclean", "detect", manifest
        _, memory = timed(*command, "--out", out, "--cache-dir", cache)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        cold = cold or seconds
        stored = sum(file.stat().st_size for file in cache.iterdir()) / 2**20
        yield (
            run,
            f"{seconds / len(files):.2f}",
            f"{seconds / cold:.2f}",
            round(memory),
            round(stored),
        )


SCORES = ("Precision", "Recall", "F1", "Average precision")
PARTS = {
    planted: ("Set", "Fault", *SCORES, "Proposals from IoU 0.7", "Estimated rate"),
    omissions: ("Omitted cells", "Count", *SCORES),
    untouched: (
        "Set",
        "Boxes",
        *(f"{kind.title()}: sure, doubtful, rate" for kind in KINDS),
        "Sure, of the boxes",
        "Shared faults",
    ),
    shared: ("Set", "Every box", "Cause named"),
    cost: ("Run", "Core-seconds a scene", "Share of the cold run", "Memory, MiB", "Cache, MiB"),
}


def main() -> None:
    args = arguments(
        __doc__,
        ("nwpu", "aquarium", "hit-uav"),
        peer=False,
        parts=[part.__name__ for part in PARTS],
        avx2=True,
        scenes=SCENES_HELP,
        seed="of the planted faults",
    )
    for part, header in PARTS.items():
        if part.__name__ in args.parts:
            print_table(header, part(args))


if __name__ == "__main__":
    main()
