"""Whole commands on generated features or cached images, at up to a million rows."""

import argparse
import hashlib
import io
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, timed
from PIL import Image

from labelclean import EmbedOptions, Observer, search
from labelclean.copies import keypoints
from labelclean.copies.prints import PRINT, PrintStore
from labelclean.dataset.images import Rendering
from labelclean.methods.contract import MOST_CELLS
from labelclean.probe.backbones import resolve_backbone
from labelclean.probe.embedding import Embedder
from labelclean.probe.thumbnails import THUMBNAIL_VALUES
from labelclean.runtime.cache import Cache

WIDTH, EMBEDDED_WIDTH, NOISE = 384, 2688, 0.2
ROWS_PER_PART, COPIED_EVERY = 2000, 100
CLASSES_PER_FAMILY, LOOKS_PER_CLASS, LOOK_WIDTH = 5, 3, 32
SIZES = ("100000x100", "1000000x100", "200000x5000")
COMMANDS = ("posterior", "check", "cl", "aum", "topofilter")


def draw(rows: int, classes: int) -> tuple[pd.DataFrame, Iterator[np.ndarray]]:
    """Classes come in families that overlap, and each has several looks and a long-tailed size."""
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, dtype=np.float32)

    families = normal(classes // CLASSES_PER_FAMILY, WIDTH).repeat(CLASSES_PER_FAMILY, axis=0)
    looks = (0.5 * families + 0.22 * normal(classes, WIDTH))[:, None]
    looks = looks + 0.2 * normal(classes, LOOKS_PER_CLASS, WIDTH)
    nuisance, sizes = 0.15 * normal(LOOK_WIDTH, WIDTH), np.geomspace(1, 3, classes)
    truth = rng.choice(classes, rows, p=sizes / sizes.sum())
    labels = (truth + (rng.random(rows) < NOISE) * rng.integers(1, classes, rows)) % classes
    paths = [f"images/{row // ROWS_PER_PART}/{row}.bmp" for row in range(rows)]

    def parts() -> Iterator[np.ndarray]:  # in parts: a child inherits our peak memory
        for part in np.split(truth, range(ROWS_PER_PART, rows, ROWS_PER_PART)):
            centres = looks[part, rng.integers(LOOKS_PER_CLASS, size=len(part))]
            yield centres + normal(len(part), WIDTH) + normal(len(part), LOOK_WIDTH) @ nuisance

    return pd.DataFrame({"path": paths, "label": labels, "true_label": truth}), parts()


def generate_features(rows: int, classes: int, folder: Path) -> None:
    table, parts = draw(rows, classes)
    with (folder / "features.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            part.astype("<f4").tofile(file)
    table.to_csv(folder / "rows.csv", index=False)


def generate_images(rows: int, classes: int, folder: Path) -> None:
    """Write tiny files, and fill a cache as if they had been embedded and described."""
    table, parts = draw(rows, classes)
    rng, options = np.random.default_rng(1), EmbedOptions(cache_dir=folder / "cache")
    embeddings = Embedder(resolve_backbone(options), Rendering(), options, Observer())._cache(Cache)
    prints = PrintStore([], Rendering(), options.cache_dir, Observer())._cache
    Image.new("RGB", (4, 4)).save(blank := io.BytesIO(), "BMP")
    # A run fills the cache in the order of the hashes, which makes later reads sequential.
    contents = [blank.getvalue()[:-48] + rng.bytes(48) for _ in range(rows)]
    contents.sort(key=lambda content: hashlib.sha256(content).digest(), reverse=True)
    with embeddings, prints:
        for number, part in enumerate(parts):
            (folder / f"images/{number}").mkdir(parents=True, exist_ok=True)
            digests = []
            for path in table["path"][number * ROWS_PER_PART :][: len(part)]:
                content = contents.pop()
                (folder / path).write_bytes(content)
                digests.append(hashlib.sha256(content).digest())
            entries = np.full((len(part), THUMBNAIL_VALUES + EMBEDDED_WIDTH), 128, "<f2")
            entries[:, THUMBNAIL_VALUES:] = np.tile(part.astype("<f2"), EMBEDDED_WIDTH // WIDTH)
            embeddings.store(zip(digests, map(np.ndarray.tobytes, entries), strict=True))
            described = random_prints(len(part), rng)
            prints.store(zip(digests, map(np.void.tobytes, described), strict=True))
    table.to_csv(folder / "rows.csv", index=False)


def random_prints(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return prints that match no other, apart from a few that are exact copies."""

    def noise(*shape: int) -> np.ndarray:
        return np.frombuffer(rng.bytes(int(np.prod(shape))), np.uint8).reshape(shape)

    prints, shape = np.zeros(count, PRINT), (count, keypoints.COUNT)
    prints["colours"] = noise(count, 4, 4, 3).repeat(2, axis=1).repeat(2, axis=2)
    prints["grey"], prints["pixel_count"] = noise(count, 64, 64), 256**2
    prints["quality"] = (1, 240, 10, 0, False)
    points = prints["keypoints"]
    points["place"], points["axis"] = (noise(*shape) + 1j * noise(*shape)) / 5 - 25 - 25j, 2
    directions = noise(*shape, keypoints.WIDTH) - np.float32(127.5)
    lengths = np.linalg.norm(directions, axis=2, keepdims=True)
    points["descriptor"] = directions * (keypoints.LENGTH / lengths)
    prints[1::COPIED_EVERY] = prints[:-1:COPIED_EVERY]
    return prints


def run(folder: Path, command: str, cpu: bool) -> tuple[str, ...]:
    words = ["check", "--max-noise", 1] if command == "check" else ["detect", "--method", command]
    out, features = folder / words[0], folder / "features.npy"
    words += ["--features", features] if features.exists() else ["--cache-dir", folder / "cache"]
    words += [folder / "rows.csv", "--out", out, "--quiet"]
    seconds, memory = timed(sys.executable, "-m", "labelclean", *words, cpu=cpu)
    summary = json.loads((out / "summary.json").read_text())
    return (
        *(folder.name, command, f"{seconds:.0f} s", f"{memory / 1024:.1f} GiB"),
        *(f"{summary['evaluation']['f1']:.3f}", f"{summary['estimated_noise']:.1%}"),
        f"{(out / 'report.html').stat().st_size / 1e6:.1f} MB",
    )


def recall(folder: Path, count: int = 32, queries: int = 500) -> tuple[str, ...]:
    """Measure the approximate search against an exact one."""
    points = np.load(folder / "features.npy")
    started = time.perf_counter()
    found = search.nearest_among(points, points, count)[1][:queries]
    seconds = time.perf_counter() - started
    exact = search.load_faiss().knn(points[:queries], points, count)[1]
    shared = np.mean([np.isin(ours, theirs) for ours, theirs in zip(found, exact, strict=True)])
    return folder.name, f"{seconds:.0f} s", f"{shared:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, help="each as ROWSxCLASSES")
    parser.add_argument("--commands", nargs="*", default=COMMANDS, choices=COMMANDS)
    parser.add_argument(
        "--recall", action="store_true", help="measure the neighbour search, at the first size"
    )
    parser.add_argument(
        "--images",
        action="store_true",
        help="use cached images and not --features, which takes 18 GB of disk for a million",
    )
    parser.add_argument("--cpu", action="store_true", help="give the time spent on all cores")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    args = parser.parse_args()
    jobs = []
    for size in args.sizes:
        rows, classes = map(int, size.split("x"))
        folder = args.work / (f"{size}-images" if args.images else size)
        if not (folder / "rows.csv").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (generate_images if args.images else generate_features)(rows, classes, folder)
        fits = rows * classes <= MOST_CELLS
        jobs += [(folder, c, args.cpu) for c in args.commands if fits or c in COMMANDS[:2]]
    header = ("Size", "Command", "Time", "Peak memory", "F1", "Estimate", "Report")
    print_table(header, (run(*job) for job in jobs))
    if args.recall:
        print_table(("Size", "Search", "Recall at 32"), [recall(args.work / args.sizes[0])])


if __name__ == "__main__":
    main()
