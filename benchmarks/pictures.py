"""Plant blurred and badly exposed images, and count what labelclean and cleanvision report.

Needs `pip install cleanvision`.
"""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from cleanvision import Imagelab
from common import SEEDS, arguments, clean_rows, print_table
from PIL import Image
from spoiling import SPOILERS

import labelclean

SETS = ("ucmerced", "grocery", "aquarium", "eurosat", "elpv", "nwpu", "bccd", "hit-uav")
SHARE = 0.04  # of the images, for each rule
PEER_ISSUES = {"blurred": ["blurry"], "exposure": ["dark", "light"]}


def plant(rows: pd.DataFrame, folder: Path, seed: int) -> pd.DataFrame:
    """Replace some images with spoilt JPEGs, and note each row's `planted` rule and `kind`."""
    rng, changes = np.random.default_rng(seed), {}
    files = iter(rng.permutation(rows["path"].unique()))
    folder.mkdir(parents=True, exist_ok=True)
    for rule, spoilers in SPOILERS.items():
        kinds = cycle(rng.permutation(list(spoilers)))
        for _ in range(round(SHARE * rows["path"].nunique())):
            file, kind, copy = next(files), next(kinds), folder / f"{len(changes)}.jpg"
            spoilt = spoilers[kind](Image.open(file).convert("RGB"), rng)
            spoilt.save(copy, quality=int(rng.choice([75, 90])))
            changes[file] = (str(copy.resolve()), rule, kind)
    planted = [changes.get(file, (file, "", "")) for file in rows["path"]]
    return rows.assign(**pd.DataFrame(planted, rows.index, ["path", "planted", "kind"]))


def ours(rows: pd.DataFrame, work: Path) -> dict[str, set[str]]:
    """Return the files that each rule reports."""
    rows.to_csv(work / "rows.csv", index=False)
    gate = labelclean.GateOptions(select=tuple(SPOILERS))
    out = labelclean.check(work / "rows.csv", out=work / "checked", gate=gate).out
    problems = pd.read_csv(out / "problems.csv")
    return {rule: set(problems["path"][problems["rule"] == rule]) for rule in SPOILERS}


def peer_issues(files: list[str]) -> pd.DataFrame:
    """Return cleanvision's flag and score for each rule. Neither depends on the other images."""
    lab = Imagelab(filepaths=files, verbose=False)
    names = [name for names in PEER_ISSUES.values() for name in names]
    lab.find_issues({name: {} for name in names}, n_jobs=1, verbose=False)
    table = {}
    for rule, names in PEER_ISSUES.items():
        table[f"peer {rule}"] = lab.issues[[f"is_{name}_issue" for name in names]].any(axis=1)
        table |= {name: lab.issues[f"{name}_score"] for name in names}
    return pd.DataFrame(table)


def trials(dataset: Path, work: Path) -> pd.DataFrame:
    """Return a row for each image under each seed, with what both tools make of it."""
    rows, tables = clean_rows(dataset, work), []
    for seed in SEEDS:
        planted = plant(rows, work / "pictures" / str(seed), seed)
        images = planted.drop_duplicates("path")[["path", "planted", "kind"]]
        found = ours(planted, work)
        tables.append(images.assign(**{rule: images["path"].isin(found[rule]) for rule in found}))
    table = pd.concat(tables, ignore_index=True)
    table = table.join(peer_issues(list(table["path"].unique())), on="path")
    others = table[table["planted"] == ""]
    for rule, names in PEER_ISSUES.items():  # each of its three scores may flag 1/3% of the others
        table[f"tuned {rule}"] = (table[names] < others[names].quantile(0.01 / 3)).any(axis=1)
    return table


def figures(table: pd.DataFrame, tool: str) -> Iterator[str]:
    """Yield each rule's recall, and then the share of the other images that either reports."""
    for rule in SPOILERS:
        yield f"{table[tool + rule][table['planted'] == rule].mean():.0%}"
    reported = table[[tool + rule for rule in SPOILERS]].any(axis=1)
    yield f"{reported[table['planted'] == ''].mean():.1%}"


def main() -> None:
    parsed = arguments(__doc__, SETS, peer=False)
    tables = {name: trials(parsed.data / name, parsed.work) for name in parsed.sets}
    print_table(
        ["Set", "labelclean", "cleanvision", "cleanvision, tuned to 1%"],
        (
            [name, *(" / ".join(figures(table, tool)) for tool in ("", "peer ", "tuned "))]
            for name, table in tables.items()
        ),
    )
    print_table(
        ["Planted", *tables],
        (
            [kind, *(f"{t[rule][t['kind'] == kind].mean():.0%}" for t in tables.values())]
            for rule, spoilers in SPOILERS.items()
            for kind in spoilers
        ),
    )


if __name__ == "__main__":
    main()
