"""Reading and writing generated boxes, at the size of DOTA and ten times that."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_table, timed
from layouts import LAYOUTS, write_layout
from PIL import Image

from labelclean.dataset.geometry import corners_of
from labelclean.formats import read_dataset
from labelclean.runtime.observer import Observer
from labelclean.settings import ReadOptions

BOXES_PER_SCENE, SIDE, CLASSES = 65, 1024, 15


def generate(folder: Path, boxes: int) -> None:
    """Write a DOTA dataset of blank scenes."""
    rng = np.random.default_rng(0)
    for name in ("images", "labelTxt"):
        (folder / name).mkdir(parents=True)
    Image.new("1", (SIDE, SIDE)).save(folder / "blank.png")
    for scene in range(boxes // BOXES_PER_SCENE):
        shutil.copyfile(folder / "blank.png", folder / f"images/{scene}.png")
        shapes = rng.uniform((60, 60, 10, 10, 0), (960, 960, 80, 40, 3), (BOXES_PER_SCENE, 5))
        lines = (
            " ".join(f"{value:.1f}" for value in corners_of(*shape))
            + f" c{rng.integers(CLASSES)} 0\n"
            for shape in shapes.tolist()
        )
        (folder / f"labelTxt/{scene}.txt").write_text("".join(lines))


def measure(format: str, folder: Path) -> list[str]:
    """Time writing from a manifest, reading back into one, and patching with 10% changed."""
    command, work = (sys.executable, "-m", "labelclean"), folder / format
    steps = (
        ("export", folder / "table", "--format", format, "--rebuild", "--out", work / "written"),
        ("inject", work / "written", "--rate", 0.1, "--out", work / "noisy"),
        ("export", work / "noisy", "--link", "--out", work / "patched"),
    )
    cells = ["{:.1f} s, {:,.0f} MiB".format(*timed(*command, *step, "--quiet")) for step in steps]
    shutil.rmtree(work)
    return cells


def reading_time(layout: str, annotations: int) -> str:
    """Return the CPU time to recognise and read a layout."""
    with tempfile.TemporaryDirectory() as scratch:
        write_layout(layout, folder := Path(scratch, "data"), annotations)
        start = time.process_time()
        dataset = read_dataset(folder, ReadOptions(), Observer())
        seconds = time.process_time() - start
    assert len(dataset) == annotations
    return f"{seconds:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boxes", type=int, nargs="+", default=(130_000, 1_300_000))
    parser.add_argument("--formats", nargs="+", default=("dota", "yolo-obb", "coco", "rolabelimg"))
    parser.add_argument("--reading", nargs="*", choices=LAYOUTS, help="time only these readers")
    args = parser.parse_args()
    if args.reading is not None:
        sizes = (10_000, 100_000)
        times = (
            (name, *(reading_time(name, n) for n in sizes)) for name in args.reading or LAYOUTS
        )
        print_table(("Annotations", *(f"{size:,}" for size in sizes)), times)
        return
    for boxes in args.boxes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            generate(folder / "source", boxes)
            export = ("export", folder / "source", "--format", "csv", "--out", folder / "table")
            timed(sys.executable, "-m", "labelclean", *export, "--quiet")
            rows = ((format, *measure(format, folder)) for format in args.formats)
            print_table((f"{boxes:,} boxes", "Write", "Read and inject", "Patch"), rows)


if __name__ == "__main__":
    main()
