"""Detection quality on oriented boxes: planted noise, whole scenes, look-alikes, and none."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import SEEDS, arguments, clean_rows, detect, plant, print_table

import labelclean

Planter = Callable[[pd.DataFrame, Path, int], pd.DataFrame]

RATES = {"nwpu": (0.02, 0.1, 0.2, 0.3, 0.4)}
YOLO_ROUTES = (("hit-uav", "yolo-obb"), ("hit-uav", "yolo"), ("aquarium", "yolo"))
LOOK_ALIKES = {
    "dota": ("small-vehicle", "large-vehicle"),
    "nwpu": ("tennis_court", "basketball_court"),
    "hit-uav": ("Person", "Bicycle"),
}


def uniform(rate: float) -> Planter:
    return lambda rows, work, seed: plant(rows, work, rate=rate, seed=seed)


def whole_scenes(rows: pd.DataFrame, work: Path, seed: int) -> pd.DataFrame:
    """In a tenth of the scenes, every class gets another's name."""
    rng, labels = np.random.default_rng(seed), rows["label"].to_numpy(dtype=object, copy=True)
    classes, scenes = sorted(set(labels)), rows["path"].unique().tolist()
    for scene in rng.choice(scenes, round(len(scenes) / 10), replace=False):
        inside, step = (rows["path"] == scene).to_numpy(), rng.integers(1, len(classes))
        labels[inside] = [classes[(classes.index(x) + step) % len(classes)] for x in labels[inside]]
    return rows.assign(label=labels)


def swapped(pair: tuple[str, str]) -> Planter:
    def planter(rows: pd.DataFrame, work: Path, seed: int) -> pd.DataFrame:
        chosen = rows[rows["label"].isin(pair)].sample(frac=0.2, random_state=seed).index
        other = rows["label"].map({pair[0]: pair[1], pair[1]: pair[0]})
        return rows.assign(label=rows["label"].mask(rows.index.isin(chosen), other))

    return planter


def measure(args: argparse.Namespace, name: str, rows: pd.DataFrame) -> Iterator[tuple[str, ...]]:
    cases = {f"{rate:.0%} uniform": uniform(rate) for rate in RATES.get(name, (0.2,))}
    if rows["path"].nunique() >= 50:
        cases["10% of scenes"] = whole_scenes
    if pair := LOOK_ALIKES.get(name):
        cases[f"20% of {' and '.join(pair)} swapped"] = swapped(pair)
    for case, planter in cases.items():
        results = [detect(planter(rows, args.work, seed), args.work) for seed in SEEDS]
        f1 = np.mean([result.summary["evaluation"]["f1"] for result in results])
        changed = pd.concat(
            result.cleaned.loc[
                result.cleaned["id"].isin(result.changes.query("action == 'relabel'")["id"])
            ]
            for result in results
        )
        right = (changed["label"] == changed["true_label"]).mean()
        yield (
            name,
            case,
            f"{f1:.3f}",
            f"{right:.1%} of {len(changed) / len(SEEDS):.0f}" if len(changed) else "-",
        )


def lone_class(rows: pd.DataFrame, work: Path, method: str) -> str:
    """Confine each of three classes in turn to its fullest scene, and count its flags there."""
    counts = rows.groupby(["label", "path"]).size().sort_values(ascending=False).reset_index()
    flags = total = 0
    for label, path, count in counts.drop_duplicates("label").head(3).itertuples(index=False):
        kept = rows[(rows["label"] != label) | (rows["path"] == path)]
        flags += detect(kept, work, method=method).summary["classes"][label]["flagged"]
        total += count
    return f"{flags} of {total}"


def yolo_route(args: argparse.Namespace, name: str, format: str) -> tuple[str, ...]:
    """Plant 10% of noise in a YOLO dataset, clean it, and compare the copy with the truth."""
    work, counts = args.work, np.zeros(4, dtype=int)
    clean = labelclean.export(args.data / name, format=format, link=True, out=work / "clean").out
    for seed in SEEDS:
        planted = labelclean.inject(clean, rate=0.1, seed=seed, out=work / "scratch").out
        noisy = labelclean.export(planted, link=True, out=work / "noisy").out
        found = labelclean.detect(noisy, out=work / "found", report_limit=0)
        copy = labelclean.export(found.out / "cleaned.csv", link=True, out=work / "copy").out
        truth, before, after = map(classes_by_box, (clean, noisy, copy))
        wrong = {box for box in truth if before[box] != truth[box]}
        gone = sum(after.get(box, truth[box]) == truth[box] for box in wrong)
        changed = sum(after.get(box, truth[box]) != truth[box] for box in truth.keys() - wrong)
        counts += gone, len(wrong), changed, len(truth) - len(wrong)
    shares = (f"{a / b:.2%} of {b / len(SEEDS):,.0f}" for a, b in counts.reshape(2, 2))
    return name, format, *shares


def classes_by_box(dataset: Path) -> dict[tuple[str, str], str]:
    """Read YOLO's label files without labelclean. A box is known by its file and coordinates."""
    return {
        (str(file.relative_to(dataset)), line.partition(" ")[2]): line.partition(" ")[0]
        for file in dataset.rglob("labels/**/*.txt")
        for line in file.read_text().splitlines()
    }


def main() -> None:
    args = arguments(__doc__, ("nwpu", "hit-uav", "dota"), peer=False, parts=("quality", "yolo"))
    if "quality" in args.parts:
        quality(args)
    if "yolo" in args.parts:
        header = ("Set", "Format", "Wrong labels gone", "Right labels changed")
        print_table(header, (yolo_route(args, *route) for route in YOLO_ROUTES))


def quality(args: argparse.Namespace) -> None:
    tables = {}
    for name in args.sets:
        rows = clean_rows(args.data / name, args.work).query("label != ''")
        tables[name] = rows.assign(id=range(len(rows)))
    lines = (line for name, rows in tables.items() for line in measure(args, name, rows))
    print_table(("Set", "Noise", "F1", "Replaced labels right"), lines)

    name, rows = next(iter(tables.items()))

    def by_method(method: str) -> tuple[str, ...]:
        planted = (planter(rows, args.work, 0) for planter in (uniform(0.2), whole_scenes))
        scores = [
            detect(noisy, args.work, method=method).summary["evaluation"]["f1"] for noisy in planted
        ]
        return method, *(f"{f1:.3f}" for f1 in scores), lone_class(rows, args.work, method)

    header = (
        f"{name}, one seed",
        "F1, 20% uniform",
        "F1, 10% of scenes",
        "Flagged, of classes seen in one scene",
    )
    print_table(header, map(by_method, ("posterior", "topofilter", "aum", "cl")))

    for name in args.sets:
        result = labelclean.detect(args.data / name, out=args.work / "scratch")
        top = [
            f"{Path(row.path).name}:{row.source_ref}"
            for row in result.findings.head(15).itertuples()
        ]
        print(f"\nUntouched {name}: {result.summary['flagged']} of {len(result.findings)} flagged.")
        print(f"First findings: {' '.join(top)}")


if __name__ == "__main__":
    main()
