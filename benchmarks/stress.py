"""The inputs that break simple methods: copies, small sets, rare classes, no signal, and more."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from common import SEEDS, arguments, clean_rows, detect, plant, print_table
from PIL import Image

import labelclean

Case = Callable[[pd.DataFrame, Path, int], float]


def f1(result: labelclean.Detection) -> float:
    return result.summary["evaluation"]["f1"]


def flagged(findings: pd.DataFrame) -> float:
    return (findings["status"] == "wrong").sum() / max(1, findings["score"].notna().sum())


def some_classes(rows: pd.DataFrame, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(rows["label"].unique().tolist())[:count]


def small_sample(rows: pd.DataFrame, size: int, seed: int) -> pd.DataFrame:
    """Draw from few enough classes that most of them are large enough to judge."""
    return rows[rows["label"].isin(some_classes(rows, size // 15, seed))].sample(
        size, random_state=seed
    )


def without_copies(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """F1, 10% noise"""
    return f1(detect(plant(rows, work, rate=0.1, seed=seed), work))


def exact_copies(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """F1, the same with every image three times"""
    return f1(detect(pd.concat([plant(rows, work, rate=0.1, seed=seed)] * 3), work))


def altered_copies(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """F1, the same with one copy resized and one flipped, both recompressed"""
    noisy = plant(rows, work, rate=0.1, seed=seed)
    folder = work.resolve() / "copies"
    folder.mkdir(exist_ok=True)
    names = [f"{folder}/{row}" for row in range(len(noisy))]
    for name, path in zip(names, noisy["path"], strict=True):
        image = Image.open(path).convert("RGB")
        image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(f"{name}a.jpg", quality=85)
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(f"{name}b.jpg", quality=85)
    copies = [noisy.assign(path=[f"{name}{kind}.jpg" for name in names]) for kind in "ab"]
    return f1(detect(pd.concat([noisy, *copies]), work))


def clean_200(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """Flagged, 200 clean images"""
    return flagged(detect(small_sample(rows, 200, seed), work).findings)


def noisy_200(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """F1, 200 images with 20% noise"""
    return f1(detect(plant(small_sample(rows, 200, seed), work, rate=0.2, seed=seed), work))


def rare_classes(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """Flagged, of clean classes of 10 to 20 among large ones"""
    rare = some_classes(rows, min(3, rows["label"].nunique() - 2), seed)
    few = [
        rows[rows["label"] == name].sample(size, random_state=seed)
        for name, size in zip(rare, (10, 20, 15), strict=False)
    ]
    findings = detect(pd.concat([rows[~rows["label"].isin(rare)], *few]), work).findings
    return flagged(findings[findings["label"].isin(rare)])


def no_signal(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """Flagged, random features (1 if not called weak)"""
    np.save(work / "random.npy", np.random.default_rng(seed).normal(size=(len(rows), 384)))
    summary = detect(rows, work, features=work / "random.npy").summary
    return summary["flagged"] / len(rows) if summary["weak"] else 1


def two_classes(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """F1, the two largest classes with 30% noise"""
    pair = rows[rows["label"].isin(rows["label"].value_counts().index[:2])]
    return f1(detect(plant(pair, work, rate=0.3, seed=seed), work))


def two_names(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """Flagged, of one class under two names"""
    name = some_classes(rows, 1, seed)[0]
    half = rows[rows["label"] == name].sample(frac=0.5, random_state=seed).index
    result = detect(rows.assign(label=rows["label"].mask(rows.index.isin(half), "alias")), work)
    return flagged(result.findings[result.findings["label"].isin([name, "alias"])])


def sure_scores(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """Truly wrong, of the scores above 0.9 at 1% noise"""
    sure = detect(plant(rows, work, rate=0.01, seed=seed), work).findings.query("score > 0.9")
    return (sure["label"] != sure["true_label"]).mean()


def rows_added(rows: pd.DataFrame, work: Path, seed: int) -> float:
    """Flags that change when rows are shuffled and 1% are added, 10% noise"""
    noisy = plant(rows, work, rate=0.1, seed=seed)
    fewer = noisy.sample(frac=0.99, random_state=seed)
    before, after = (
        set(detect(table, work).findings.query("status == 'wrong'")["path"]) & set(fewer["path"])
        for table in (fewer, noisy)
    )
    return len(before ^ after) / max(1, len(before))


CASES: tuple[Case, ...] = (
    without_copies,
    exact_copies,
    altered_copies,
    clean_200,
    noisy_200,
    rare_classes,
    no_signal,
    two_classes,
    two_names,
    sure_scores,
    rows_added,
)


def main() -> None:
    args = arguments(__doc__, ("eurosat", "ucmerced", "grocery", "elpv"), peer=False)
    tables = [clean_rows(args.data / name, args.work) for name in args.sets]

    def mean(case: Case, rows: pd.DataFrame) -> str:
        return f"{pd.Series([case(rows, args.work, seed) for seed in SEEDS]).mean():.3f}"

    lines = ((case.__doc__, *(mean(case, rows) for rows in tables)) for case in CASES)
    print_table(("Case", *args.sets), lines)


if __name__ == "__main__":
    main()
