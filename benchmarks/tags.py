"""Missing and wrong tags: planted ones beside cleanlab, mending, untouched sets, the gate and cost.

The constants were chosen on ucmerced-tags and camvid, and those of the model's own error on all
four sets. Tags are derived from masks or boxes where a set has none: an image has the tag of each
class that it holds.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import SEEDS, arguments, print_table, timed
from PIL import Image, ImageDraw

import labelclean
from labelclean import EmbedOptions, Observer, ReadOptions
from labelclean.cleaning.evidence import gather
from labelclean.dataset.tag_cells import cell_of, tags_in
from labelclean.dataset.tags import tag_matrix, true_tags
from labelclean.formats import read_dataset
from labelclean.metrics import evaluate

Row = tuple[object, ...]

RATE, MENDED_SHARES = 0.1, (0.5, 0.8)
LEAST_AREA = 0.01  # of a frame, for a class of a mask to count as a tag
BATCH, BATCHES = 100, 5
SHEET_COLUMNS, PICTURE_PX, MOST_PICTURES = 6, 256, 24


def table_of(name: str, args: argparse.Namespace) -> Path:
    """Return a set's table of tags, and write it first if the set has masks or boxes."""
    source, file = args.data.resolve() / name, args.work / f"{name}.csv"
    if (source / "tags.csv").exists():
        return source / "tags.csv"
    if (source / "masks").is_dir():
        names = (source / "classes.txt").read_text().split()[:11]  # the last value is void
        images, tags = sorted((source / "images").iterdir()), []
        for image in images:
            mask = np.asarray(Image.open(source / "masks" / f"{image.stem}.png")).ravel()
            areas = np.bincount(mask, minlength=len(names)) / len(mask)
            tags.append(
                [own for own, area in zip(names, areas, strict=False) if area >= LEAST_AREA]
            )
    else:
        boxes = read_dataset(source, ReadOptions(), Observer())
        images, tags = boxes.image_files, [sorted(set(own)) for own in boxes.image_tags]
    pd.DataFrame({"path": images, "labels": map(";".join, tags)}).to_csv(file, index=False)
    return file


def reading() -> ReadOptions:
    return ReadOptions(multi_label=True)


def plant(table: Path, args: argparse.Namespace, seed: int, rate: float = RATE) -> Path:
    out = args.work / "planted"
    return labelclean.inject(table, out=out, rate=rate, seed=seed, reading=reading()).out


def detect(data: Path, args: argparse.Namespace, **options: object) -> labelclean.Detection:
    options = {"embedding": EmbedOptions(input_size=args.size), "report_limit": 0} | options
    return labelclean.detect(data, out=args.work / "found", reading=reading(), **options)


def cleanlab_on(manifest: Path, args: argparse.Namespace) -> tuple[float, float, np.ndarray]:
    """Return cleanlab's F1, the same at its best threshold, and the probabilities that it got.

    Those are from a logistic regression for each tag, in five folds, on labelclean's features.
    Its strength is the best of three by held-out likelihood.
    """
    from cleanlab.multilabel_classification.filter import find_multilabel_issues_per_class
    from cleanlab.multilabel_classification.rank import get_label_quality_scores_per_class

    dataset = read_dataset(manifest / "manifest.csv", ReadOptions(), Observer())
    features = gather(dataset, EmbedOptions(input_size=args.size), Observer()).evidence.features[:]
    given = tag_matrix(dataset)
    truth = np.array([[tag in own for tag in dataset.classes] for own in true_tags(dataset)])
    chances = out_of_fold(features, given)
    labels = [np.flatnonzero(row).tolist() for row in given]
    flagged = find_multilabel_issues_per_class(labels, chances, n_jobs=1)
    quality = get_label_quality_scores_per_class(labels, chances)
    wrong = (given != truth).ravel()
    caught = np.cumsum(wrong[np.argsort(np.asarray(quality).reshape(given.shape).ravel())])
    best = (2 * caught / (np.arange(1, len(wrong) + 1) + wrong.sum())).max()
    return evaluate(flagged.ravel(), wrong).f1, best, chances


def out_of_fold(features: np.ndarray, given: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize
    from scipy.special import expit

    points = (features - features.mean(axis=0)) / features.std(axis=0)
    values, vectors = np.linalg.eigh(points @ points.T)
    # The same problem in the leading components, which hold nearly all that it can use.
    points = (vectors[:, -512:] * np.sqrt(values[-512:].clip(min=0))).astype(np.float32)
    points = np.column_stack([points, np.full(len(points), 30, np.float32)])
    folds = np.random.default_rng(0).permutation(len(points)) % 5

    def fitted(train: np.ndarray, strength: float) -> np.ndarray:
        own, targets = points[train], given[train]
        scale = (1 / np.sqrt((own**2).sum(axis=0) / 10 + strength))[:, None]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = (flat.reshape(-1, given.shape[1]) * scale).astype(np.float32)
            logits = own @ weights
            value = (np.logaddexp(0, logits) - targets * logits).sum(dtype=float)
            slope = own.T @ (expit(logits) - targets) + strength * weights
            return value + strength * (weights**2).sum() / 2, (slope * scale).ravel().astype(float)

        start = np.zeros(points.shape[1] * given.shape[1])
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 25}).x
        return expit(points[~train] @ (found.reshape(-1, given.shape[1]) * scale))

    def likelihood(strength: float) -> float:
        chances = fitted(folds != 0, strength)
        return np.log(np.where(given[folds == 0], chances, 1 - chances) + 1e-9).sum()

    strength, chances = max((100, 300, 1000), key=likelihood), np.zeros(given.shape)
    for fold in range(5):
        chances[folds == fold] = fitted(folds != fold, strength)
    return chances


def planted(args: argparse.Namespace) -> Iterator[Row]:
    for name in args.sets:
        figures = []
        for seed in np.add(SEEDS, args.seed or 0).tolist():
            manifest = plant(table_of(name, args), args, seed)
            summary = detect(manifest, args).summary
            own, (theirs, best, chances) = summary["evaluation"], cleanlab_on(manifest, args)
            shared = detect(manifest, args, pred_probs=chances).summary["evaluation"]["f1"]
            kinds = (own[kind]["f1"] for kind in ("missing_tags", "wrong_tags"))
            noise = own["true_noise"], summary["estimated_noise"], *summary["noise_interval"]
            figures.append([own["f1"], own["precision"], *kinds, shared, theirs, best, *noise])
        *scores, true, estimate, low, high = np.mean(figures, axis=0)
        noise = f"{true:.1%}", f"{estimate:.1%} ({low:.1%} to {high:.1%})"
        yield name, *(f"{score:.3f}" for score in scores), *noise


def mended(args: argparse.Namespace) -> Iterator[Row]:
    """Mend the surest of the true findings in the data, and see what becomes of the others."""
    for name in args.sets:
        figures, scores = {share: [] for share in MENDED_SHARES}, []
        for seed in np.add(SEEDS, args.seed or 0).tolist():
            manifest = plant(table_of(name, args), args, seed) / "manifest.csv"
            rows = pd.read_csv(manifest, dtype=str, keep_default_na=False)
            names = rows["path"].map(lambda path: Path(path).name)
            given, truth = (
                dict(zip(names, (set(tags_in(cell)) for cell in rows[column]), strict=True))
                for column in ("labels", "true_labels")
            )
            before = detect(manifest, args)
            scores.append(before.summary["evaluation"]["f1"])
            found = [
                (image, tag)
                for (image, tag), status in findings(before).items()
                if status == "wrong" and tag in given[image] ^ truth[image]
            ]
            for share, own in figures.items():
                count, tags = int(share * len(found)), dict(given)
                for image, tag in found[:count]:
                    tags[image] = tags[image] ^ {tag}
                file = manifest.with_name("mended.csv")
                rows.assign(labels=[cell_of(sorted(tags[image])) for image in names]).to_csv(
                    file, index=False
                )
                after = detect(file, args)
                left = pd.Series(map(findings(after).get, found[count:]))
                true = after.summary["evaluation"]["true_noise"]
                estimate, (low, high) = map(
                    after.summary.get, ("estimated_noise", "noise_interval")
                )
                stays = (left == "wrong").mean(), left.notna().mean()
                own.append([*stays, true, estimate, low <= true <= high])
        for share, own in figures.items():
            *shares, covered = np.mean(own, axis=0)
            cells = (f"{value:.1%}" for value in shares)
            yield name, f"{np.mean(scores):.3f}", f"{share:.0%}", *cells, f"{covered:.0%}"


def findings(result: labelclean.Detection) -> dict[tuple[str, str], str]:
    """Return the status of each finding by its image's name and its tag, surest first."""
    rows = result.problems[result.problems["rule"].str.endswith("-tag")]
    rows = rows.sort_values("score", ascending=False, kind="stable").itertuples()
    return {(Path(row.path).name, row.label or row.new_label): row.status for row in rows}


def untouched(args: argparse.Namespace) -> Iterator[Row]:
    """Also draws the findings, surest first, to be looked at."""
    for name in args.sets:
        result = detect(table_of(name, args), args)
        summary, rows = result.summary, result.problems.dropna(subset="score")
        rows = rows[rows["rule"].str.endswith("-tag")].nlargest(MOST_PICTURES, "score")
        lines = -(-len(rows) // SHEET_COLUMNS) or 1
        sheet = Image.new("RGB", (SHEET_COLUMNS * PICTURE_PX, lines * PICTURE_PX))
        for number, row in enumerate(rows.itertuples()):
            picture = Image.open(result.out / row.path).convert("RGB").resize((PICTURE_PX,) * 2)
            text = f"{row.rule} {row.label or row.new_label} {row.score:.2f}"
            ImageDraw.Draw(picture).text((3, 3), text, font_size=18, stroke_width=2, stroke_fill=0)
            line, column = divmod(number, SHEET_COLUMNS)
            sheet.paste(picture, (column * PICTURE_PX, line * PICTURE_PX))
        sheet.save(args.work / f"{name}-findings.png")
        count, sure = summary["samples"], summary["flagged"] + summary["missing"]
        doubtful = summary["doubtful"] + summary["doubtful_missing"]
        shares = (f"{own} ({own / count:.1%})" for own in (sure, doubtful, summary["unassessed"]))
        high = summary["noise_interval"][1]
        yield name, count, *shares, f"{summary['estimated_noise']:.1%} (up to {high:.1%})"


def gate(args: argparse.Namespace) -> Iterator[Row]:
    """Add a batch, clean or with planted mistakes, to a baseline of the other images."""
    file, baseline = args.work / "gate.csv", args.work / "baseline.txt"

    def passes(rows: pd.DataFrame, **options: bool) -> bool:
        rows.to_csv(file, index=False)
        limits = labelclean.GateOptions(select=("noise", "added-labels"))
        options |= {"out": args.work / "gate", "report_limit": 0, "reading": reading()}
        return labelclean.check(file, baseline=baseline, gate=limits, **options).passed

    for name in args.sets:
        versions = []
        for rate in (0, RATE):
            out = plant(table_of(name, args), args, 0, rate)
            rows = pd.read_csv(out / "manifest.csv", dtype=str, keep_default_na=False)
            versions.append(rows[["labels"]].assign(path=[out.resolve() / p for p in rows["path"]]))
        order = np.random.default_rng(0).permutation(len(versions[0]))
        count = min(BATCHES, len(order) // (2 * BATCH))
        old, batches = versions[0].iloc[order[count * BATCH :]], order[: count * BATCH]
        passes(old, update_baseline=True)
        failed = [
            sum(
                not passes(pd.concat([old, rows.iloc[batch]])) for batch in np.split(batches, count)
            )
            for rows in versions
        ]
        yield name, *(f"{own} of {count}" for own in failed)


def cost(args: argparse.Namespace) -> Iterator[Row]:
    """The same images, with their tags and with their folders' single labels."""
    for name in ("ucmerced-tags/tags.csv", "ucmerced"):
        shutil.rmtree(cache := args.work / "cache", ignore_errors=True)
        command = (sys.executable, "-m", "labelclean", "detect", args.data / name)
        command += ("--quiet", "--out", args.work / "timed", "--cache-dir", cache)
        (cold, memory), (warm, _) = (timed(*command, cpu=True) for _ in range(2))
        yield name, f"{cold:.0f}", f"{warm:.1f}", f"{memory:.0f}"


PARTS = {
    "planted": (
        planted,
        "Set|F1|Precision|Missing tags|Wrong tags|From cleanlab's probabilities|cleanlab"
        "|cleanlab, best cut|True noise|Estimated",
    ),
    "mended": (
        mended,
        "Set|F1 before|Mended|Stay wrong|Wrong or doubtful|True noise|Estimated|Interval covers",
    ),
    "untouched": (untouched, "Set|Tags|Sure|Doubtful|Unassessed|Estimated noise"),
    "gate": (gate, "Set|Clean batches failed|Noisy batches failed"),
    "cost": (cost, "Input|Cold, CPU seconds|Cached|Peak MiB"),
}

if __name__ == "__main__":
    parsed = arguments(
        __doc__,
        ("ucmerced-tags", "camvid", "aquarium", "nwpu"),
        peer=False,
        parts=tuple(PARTS),
        seed="the first seed",
        size="the backbone's input size",
    )
    for part in parsed.parts:
        measure, header = PARTS[part]
        print_table(header.split("|"), measure(parsed))
