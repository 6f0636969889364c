"""The gate on simulated changes, on planted copies and strays, and after a small addition."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, clean_rows, print_table, timed
from PIL import Image
from scipy.ndimage import gaussian_filter

import labelclean
from labelclean import GateOptions

CHANGES = 20
# A copy's scale, and its JPEG quality or None for PNG.
COPIES = ((1, 90), (1, 75), (1, 50), (0.5, None), (2, None), (0.75, 85), (0.5, 85), (1.5, 70))
COPIES_PLANTED, STRAYS_PLANTED = 400, 12


def check(rows: pd.DataFrame, work: Path, **options: object) -> labelclean.Check:
    rows.to_csv(work / "rows.csv", index=False)
    return labelclean.check(work / "rows.csv", out=work / "check", report_limit=0, **options)


def failures(rows: pd.DataFrame, work: Path, seed: int) -> Iterator[int]:
    """Count the failed changes of each kind. A hundred of a class are kept back for the last."""
    rng, classes = np.random.default_rng(seed), rows["label"].unique()
    baseline = work / "baseline.txt"

    def fails(before: pd.DataFrame | None, after: pd.DataFrame) -> bool:
        if before is not None:
            check(before, work, baseline=baseline, update_baseline=True)
        return not check(after, work, baseline=baseline).passed

    old = rows.drop(rows.sample(600, random_state=rng).index)
    spare, sizes = rows.drop(old.index), np.linspace(20, 600, CHANGES).astype(int)
    yield sum(
        fails(None if n else old, pd.concat([old, spare.sample(size, random_state=rng)]))
        for n, size in enumerate(sizes)
    )

    def flipped() -> pd.DataFrame:
        chosen = old.sample(5, random_state=rng)["label"]
        others = chosen.map(lambda label: rng.choice(classes[classes != label]))
        return old.assign(label=others.combine_first(old["label"]))

    yield sum(fails(None, flipped()) for _ in range(CHANGES))

    def misfiled() -> tuple[pd.DataFrame, pd.DataFrame]:
        source, name = rng.choice(classes, 2, replace=False)
        batch = rows[rows["label"] == source].sample(100, random_state=rng)
        return rows.drop(batch.index), pd.concat([rows.drop(batch.index), batch.assign(label=name)])

    yield sum(fails(*misfiled()) for _ in range(CHANGES))


def planted(rows: pd.DataFrame, work: Path) -> tuple[str, ...]:
    """Return the copies and the strays found, and what else was reported."""
    rng, folder = np.random.default_rng(0), work / "planted"
    folder.mkdir(exist_ok=True)
    copies, strays = rows.sample(COPIES_PLANTED, random_state=0), []
    originals = {}
    for number, path in enumerate(copies["path"]):
        image, (scale, quality) = Image.open(path).convert("RGB"), COPIES[number % len(COPIES)]
        file = folder.resolve() / f"{number}.{'jpg' if quality else 'png'}"
        image.resize([round(scale * side) for side in image.size]).save(file, quality=quality)
        originals[str(file)] = path
    for number in range(STRAYS_PLANTED):
        cloud = gaussian_filter(rng.normal(size=(64, 64)), 2 + number)
        pixels = 235 + 12 * cloud / cloud.std() if number % 2 else 0 * cloud + 25 * number
        strays.append(str(folder.resolve() / f"stray{number}.png"))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(strays[-1])

    def reported(extra: pd.DataFrame, rule: str) -> set[frozenset[str]]:
        found = check(pd.concat([rows, extra]), work, gate=GateOptions(select=(rule,))).violations
        return {frozenset(str(Path(p["path"]).resolve()) for p in v["locations"]) for v in found}

    pairs = reported(copies.assign(path=list(originals)), "duplicate")
    hits = sum(any(copy in pair for pair in pairs) for copy in originals)
    others = {frozenset(originals.get(file, file) for file in pair) for pair in pairs}
    far = reported(rows.sample(len(strays), random_state=1).assign(path=strays), "no-class")
    far_hits = sum(frozenset([stray]) in far for stray in strays)
    return (
        f"{hits / len(originals):.1%}",
        str(sum(len(pair) > 1 for pair in others)),
        f"{far_hits} of {len(strays)}",
        str(len(far) - far_hits),
    )


def seconds(rows: pd.DataFrame, work: Path) -> tuple[str, ...]:
    """Time the command with nothing cached, with 1% new images, and with none."""
    cache, file = work / "cache", work / "timed.csv"
    shutil.rmtree(cache, ignore_errors=True)
    command = [sys.executable, "-m", "labelclean", "check", file, "-q", "--cache-dir", cache]
    command += ["--out", work / "check", "--baseline", work / "timed.txt"]
    rows.sample(frac=0.99, random_state=0).to_csv(file, index=False)
    cold = timed(*command, "--update-baseline")[0]
    rows.to_csv(file, index=False)
    return tuple(f"{each:.1f} s" for each in (cold, timed(*command)[0], timed(*command)[0]))


def main() -> None:
    args = arguments(
        __doc__, ("eurosat", "ucmerced"), peer=False, parts=("changes", "planted", "time")
    )
    sets = {name: clean_rows(args.data / name, args.work)[["path", "label"]] for name in args.sets}
    if "changes" in args.parts:
        print_table(
            ("Set", "Right labels added", "Five flipped", "100 misfiled"),
            (
                (name, *(f"{n} of {CHANGES}" for n in failures(rows, args.work, 0)))
                for name, rows in sets.items()
            ),
        )
    if "planted" in args.parts:
        print_table(
            ("Set", "Copies found", "Other pairs", "Strays found", "Other strays"),
            ((name, *planted(rows, args.work)) for name, rows in sets.items()),
        )
    if "time" in args.parts:
        print_table(
            ("Set", "Cold", "1% added", "Nothing new"),
            ((name, *seconds(rows, args.work)) for name, rows in sets.items()),
        )


if __name__ == "__main__":
    main()
