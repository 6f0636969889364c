"""Wrong regions in masks, beside cleanlab's segmentation module on the same patch probabilities.

A set is a folder of `images` and index `masks` with `classes.txt`, or a COCO set of polygons, from
which masks are painted. Faults are painted into copies of the masks, so a region that takes its
neighbour's class merges with it.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.segmentation.filter import find_label_issues
from cleanlab.segmentation.rank import get_label_quality_scores
from common import timed
from PIL import Image
from scipy import ndimage
from sklearn.metrics import average_precision_score, precision_recall_curve

import labelclean
from labelclean import Observer, ReadOptions
from labelclean.arrays import softmax
from labelclean.dataset.contents import identify
from labelclean.dataset.images import shape_of
from labelclean.dataset.masks import connected, distinct
from labelclean.dataset.regions import area_in
from labelclean.dataset.table import CORNER_COLUMNS
from labelclean.formats import read_dataset
from labelclean.formats.masks.maps import RegionMaps
from labelclean.regions.evidence import surrounding
from labelclean.regions.scenes import resampled
from labelclean.regions.segmenter import Segmenter

PARTS = ("untouched", "swapped", "left-out", "rough", "time")
SHARE, VOID, ROUGH_PX = 0.2, 255, 6


def painted_from_polygons(source: Path, scenes: slice, root: Path) -> Path:
    """Paint some of a COCO set's scenes, in the order of their hashes, on a background."""
    dataset = read_dataset(source, ReadOptions(input_format="coco-masks"), Observer())
    digests = [file.file_digest.hex() for file in identify(dataset.image_files, Observer())]
    maps, values = RegionMaps(dataset), np.append(dataset.labels + 1, 0).astype(np.uint8)
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for image in np.argsort(digests)[scenes]:
        file = Path(shutil.copy(dataset.image_files[image], root / "images"))
        mask = values[maps.rows(image, shape_of(str(file)).upright)]
        Image.fromarray(mask).save(root / f"masks/{file.stem}.png")
    (root / "classes.txt").write_text("\n".join(["background", *dataset.classes]))
    return root


def load(root: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    names = [name for name in (root / "classes.txt").read_text().split("\n") if name != "void"]
    names = list(filter(None, names))
    masks = {file.stem: np.array(Image.open(file)) for file in sorted(root.glob("masks/*.png"))}
    return names, {stem: np.where(own < len(names), own, VOID) for stem, own in masks.items()}


def spoil(masks: dict, names: list[str], part: str, least: float, seed: int) -> tuple[dict, dict]:
    """Return the masks with faults, and by name the pixels of each one's wrong region."""
    rng, masks, truth = np.random.default_rng(seed), dict(masks), {}
    if part == "rough":
        return {stem: roughened(mask, rng) for stem, mask in masks.items()}, truth
    classes = [n for n, name in enumerate(names) if name != "background"]
    for stem in rng.permutation(list(masks)) if part != "untouched" else ():
        mask = masks[stem].copy()
        present = [value for value in distinct(mask)[0] if value in classes]
        areas = [area for value in present for area in connected(mask == value, least * mask.size)]
        if not areas or len(truth) >= round(SHARE * len(masks)):
            continue
        area, inside = areas[rng.integers(len(areas))], np.zeros(mask.shape, dtype=bool)
        inside[area.window] = area.pixels
        label = rng.choice([other for other in classes if other != area.read(mask)[0]])
        if part == "left-out":
            label = surrounding(inside, np.where(mask == VOID, -1, mask.astype(int)))
        if label >= 0:
            area.fill(mask, label)
            masks[stem], truth[stem] = mask, inside
    return masks, truth


def roughened(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move every outline, by a smooth field with a deviation of a few pixels along each axis."""
    field = ndimage.zoom(
        rng.normal(0, ROUGH_PX, (2, 8, 8)), (1, *np.divide(mask.shape, 8)), order=1
    )
    return ndimage.map_coordinates(mask, np.indices(mask.shape) + field, order=0, mode="nearest")


def write(masks: dict, names: list[str], images: Path, root: Path) -> Path:
    shutil.rmtree(root, ignore_errors=True)
    (root / "masks").mkdir(parents=True)
    (root / "images").symlink_to(images.resolve())
    (root / "classes.txt").write_text("\n".join(names))
    for stem, mask in masks.items():
        Image.fromarray(mask).save(root / f"masks/{stem}.png")
    return root


def detect(root: Path, out: Path) -> tuple[labelclean.Detection, dict[str, np.ndarray]]:
    """Run labelclean, and keep each scene's held-out probabilities for the peer."""
    kept, call = {}, Segmenter.__call__

    def keeping(segmenter: Segmenter, number: int, codes: np.ndarray) -> tuple:
        logits, known = call(segmenter, number, codes)
        kept[number] = softmax(logits).reshape(*codes.shape[:2], -1)
        return logits, known

    Segmenter.__call__ = keeping
    try:
        result = labelclean.detect(root, out=out, select=["wrong-region"])
    finally:
        Segmenter.__call__ = call
    files = identify([str(file) for file in root.glob("images/*")], Observer())
    stems = [Path(file.file).stem for file in sorted(files, key=lambda file: file.file_digest)]
    return result, {stems[number]: chances for number, chances in kept.items()}


def peer(masks: dict, names: list[str], chances: dict) -> tuple[pd.Series, pd.Series]:
    """Return cleanlab's score for each frame, and whether it finds any pixel of it wrong."""
    shape, columns = next(iter(chances.values())).shape[:2], np.argsort(np.argsort(names))
    labels, probabilities = [], []
    for stem, mask in masks.items():
        own = np.stack([resampled(chances[stem][..., column], shape) for column in columns])
        given = resampled(mask, shape).astype(int)
        # It knows no void, so those cells are given the class that is predicted.
        labels.append(np.where(given == VOID, own.argmax(axis=0), given))
        probabilities.append(own)
    given, predicted = np.stack(labels), np.stack(probabilities)
    quality = get_label_quality_scores(given, predicted, verbose=False)[0]
    issues = find_label_issues(given, predicted, n_jobs=1, verbose=False)
    return pd.Series(1 - quality, list(masks)), pd.Series(issues.any(axis=(1, 2)), list(masks))


def is_right_region(root: Path, finding: pd.Series, truth: np.ndarray) -> bool:
    """Most of the finding's pixels must be the planted region's."""
    corners = finding[list(CORNER_COLUMNS)].astype(float).tolist()
    if finding["pixels"]:
        return bool(area_in(corners, finding["pixels"]).read(truth).mean() > 0.5)
    mask = np.asarray(Image.open(root / f"masks/{finding['stem']}.png"))
    x, y = map(int, finding["source_ref"][1:].split("y"))
    area = next(own for own in connected(mask == mask[y, x]) if own.seed == (x, y))
    return bool(area.read(truth).mean() > 0.5)


def f1(flagged: pd.Series, wrong: pd.Series) -> float:
    return 2 * (flagged & wrong).sum() / max(flagged.sum() + wrong.sum(), 1)


def trial(source: Path, part: str, seed: int, args: argparse.Namespace) -> list[dict]:
    """Return the figures for all frames, and for those that no constant was chosen on."""
    names, masks = load(source)
    least = 0.002 if "background" in names else 0.01
    masks, truth = spoil(masks, names, part, least, seed)
    root = write(masks, names, source / "images", args.work / "masks")
    result, chances = detect(root, args.work / "masks-out")
    problems = result.problems[result.problems["rule"] == "wrong-region"]
    problems = problems.assign(stem=[Path(path).stem for path in problems["path"]])
    best = problems.sort_values("score").groupby("stem").tail(1).set_index("stem", drop=False)
    peer_scores, peer_flags = peer(masks, names, chances)
    rows, every = [], list(masks)
    held_out = [stem for stem in every if not stem.startswith(args.tuned_on)]
    for frames in (every, held_out)[: 1 + (held_out != every)]:
        wrong = pd.Series([stem in truth for stem in frames], frames)
        scores = best["score"].reindex(frames).fillna(0)
        sure, row = scores > 0.5, {"set": source.name, "masks": part, "seed": seed}
        row |= {"frames": len(frames), "sure": sure.mean(), "shown": (scores > 0).mean()}
        row |= {"estimate": result.summary["masks"]["estimated_noise"]} if frames is every else {}
        row["cleanlab flags"] = peer_flags[frames].mean()
        if truth:
            hits = [is_right_region(root, best.loc[s], truth[s]) for s in sure.index[sure & wrong]]
            precision, recall, _ = precision_recall_curve(wrong, peer_scores[frames])
            row |= {
                "F1": f1(sure, wrong),
                "right region": np.mean(hits),
                "planted shown": (scores > 0)[wrong].mean(),
                "cleanlab F1": f1(peer_flags[frames], wrong),
                "cleanlab best F1": (2 * precision * recall / (precision + recall + 1e-9)).max(),
                "cleanlab AP": average_precision_score(wrong, peer_scores[frames]),
            }
        rows.append(row)
    return rows


def cold_time(source: Path, work: Path) -> None:
    shutil.rmtree(cache := work / "masks-cache", ignore_errors=True)
    command = sys.executable, "-m", "labelclean", "detect", source, "--cache-dir", cache
    count = len(list(source.glob("images/*")))
    for state in ("cold", "warm"):
        seconds, memory = timed(*command, "--out", work / "masks-timed", cpu=True)
        print(f"{source.name}, {state}: {seconds / count:.2f} core-s a scene, {memory:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a set of masks, or of COCO's polygons")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[2, 3])
    parser.add_argument("--scenes", nargs=2, type=int, default=[130, 260], help="of a COCO set")
    parser.add_argument("--tuned-on", default="0016E5", help="how those frames' names start")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    args = parser.parse_args()
    source, rows = args.data, []
    if not (source / "masks").is_dir():
        source = painted_from_polygons(source, slice(*args.scenes), args.work / source.name)
    if "time" in args.parts:
        cold_time(source, args.work)
    for part in (part for part in args.parts if part != "time"):
        for seed in args.seeds if part == "swapped" else args.seeds[:1]:
            rows += trial(source, part, seed, args)
    print(pd.DataFrame(rows).round(3).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
