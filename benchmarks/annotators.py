"""Opening labelclean's files for annotation tools with the tools' own libraries.

Those libraries pin other versions than labelclean does, so they run in an environment of their
own, which has `datumaro`, `label-studio-sdk` and `labelme`. Any disagreement ends the script.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table

import labelclean
from labelclean.dataset.table import CORNER_COLUMNS, Dataset
from labelclean.formats import read_dataset

CONSUMERS = Path(__file__).with_name("annotator_libraries.py")
LIBRARIES = {"cvat": "Datumaro", "label-studio": "Label Studio's SDK", "labelme": "labelme"}


def read(data: Path) -> Dataset:
    return read_dataset(data, labelclean.ReadOptions(), labelclean.Observer())


def consume(python: str, format: str, folder: Path, back: Path) -> pd.DataFrame:
    """Return what the library reads. It also writes that again, into `back`."""
    command = [python, CONSUMERS, format, folder, back]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return pd.DataFrame(rows, columns=["image", "label", "left", "top", "right", "bottom"])


def table_of(dataset: Dataset) -> pd.DataFrame:
    rows = pd.DataFrame({"image": [Path(f).stem for f in dataset.files]})
    rows["label"] = dataset.annotations["label"]
    bounds = np.zeros((len(dataset), 4))
    if dataset.has_objects:
        bounds = np.hstack([dataset.corners.min(axis=1), dataset.corners.max(axis=1)])
        own = dataset.column("source_bounds")
        bounds[own != ""] = np.array([b.split() for b in own[own != ""]], float).reshape(-1, 4)
    rows[["left", "top", "right", "bottom"]] = bounds
    return rows


def largest_gap(ours: pd.DataFrame, theirs: pd.DataFrame) -> float:
    """Require the same labels in each image, and return how far the bounds differ at most."""
    first, second = (dict(list(t.groupby(["image", "label"]))) for t in (ours, theirs))
    if {k: len(v) for k, v in first.items()} != {k: len(v) for k, v in second.items()}:
        raise SystemExit("The library reads other labels.")
    pairs = ([t[key].iloc[:, 2:].to_numpy() for t in (first, second)] for key in first)
    gap = max(np.abs(a[:, None] - b).max(axis=2).min(axis=1).max() for a, b in pairs)
    if gap > 0.1:
        raise SystemExit(f"The library reads a shape {gap:.2f} px away.")
    return float(gap)


def measure(data: Path, python: str, work: Path) -> Iterator[list[object]]:
    for format, library in LIBRARIES.items():
        written, back = work / format, work / f"{format}-back"
        labelclean.export(data, format=format, out=written, link=True, rebuild=True)
        ours = table_of(read(written))
        gap = largest_gap(ours, consume(python, format, written, back))
        for file in sorted(back.glob("*.*")):
            options = labelclean.ReadOptions(images=written)
            again = read_dataset(file, options, labelclean.Observer())
            own = ours[ours["image"].isin([Path(f).stem for f in again.image_files])]
            gap = max(gap, largest_gap(own, table_of(again)))
        yield [data.name, library, f"{len(ours):,} labels, within {gap:.3f} px"]

    # Repeated rows are problems that need no model.
    rows = read(data).to_rows(work).filter(["path", "label", *CORNER_COLUMNS]).head(200)
    pd.concat([rows, rows[rows["label"] != ""].iloc[::10]]).to_csv(work / "rows.csv", index=False)
    gate = labelclean.GateOptions(select=["duplicate", "duplicate-box"])

    def check(*decisions: Path) -> labelclean.Detection:
        out = work / "check"
        return labelclean.check(
            work / "rows.csv", out=out, gate=gate, decisions=decisions
        ).detection

    for format in ("cvat", "label-studio"):
        problems, sent, back = (
            len(check().problems),
            work / f"{format}-sent",
            work / f"{format}-done",
        )
        labelclean.export(work / "check", only_problems=True, format=format, out=sent)
        consume(python, format, sent, back)
        for file in sorted(back.glob("*.*")):
            result = check(file)
            if len(result.problems) or result.summary["warnings"]:
                raise SystemExit(f"{file} left problems: {result.summary['warnings']}")
            yield [
                data.name,
                f"{LIBRARIES[format]}, {file.name}",
                f"settles all {problems} problems",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="datasets in any format")
    parser.add_argument("--python", required=True, help="the interpreter that has the libraries")
    args = parser.parse_args()

    def rows() -> Iterator[list[object]]:
        for data in args.data:
            with tempfile.TemporaryDirectory() as scratch:
                yield from measure(data, args.python, Path(scratch))

    print_table(("Dataset", "Library", "Result"), rows())


if __name__ == "__main__":
    main()
