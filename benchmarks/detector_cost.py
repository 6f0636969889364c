"""Each model's and backbone's training step, on two tiles: its time, and its peak memory."""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch
from common import print_table
from detector_step import DEVICE, STEPS, WARM_UP, first_batches, ours
from overfit import SYSTEMS

from labelclean import DetectorOptions
from labelclean.detector import recipes
from labelclean.detector.training.batches import Batch
from labelclean.runtime.device import choose_dtype

PAPER_SYSTEMS = (
    *(f"oriented-rcnn:{name}" for name in ("resnet50", "swin-t", "lsknet-t", "lsknet-s")),
    *("roi-transformer:resnet50", "redet:reresnet50"),
)


def cost(recipe: recipes.Recipe, batches: list[Batch], class_count: int) -> tuple[str, str]:
    step, seconds = ours(recipe, class_count, choose_dtype("auto", DEVICE)), []
    for batch in batches:
        started = time.perf_counter()
        step(batch)
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    peak = torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else peak
    return f"{statistics.mean(seconds[WARM_UP:]):.2f} s", f"{peak / 2**30:.1f} GiB"


def rows(preset: str, args: argparse.Namespace) -> Iterator[tuple[str, ...]]:
    recipe = recipes.choose(DetectorOptions(preset=preset), 2, DEVICE.type, 1)
    batches, count = first_batches(recipe, STEPS[preset], args)
    for system in args.systems or (SYSTEMS if preset == "cpu" else PAPER_SYSTEMS):
        model, backbone = system.split(":")
        shape = replace(recipe.architecture, model=model, backbone=backbone)
        # A process of its own gives each system its own peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures = process.submit(cost, replace(recipe, architecture=shape), batches, count)
            yield preset, model, backbone, *figures.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an object dataset")
    parser.add_argument("--presets", nargs="+", default=list(STEPS), choices=STEPS)
    parser.add_argument("--systems", nargs="+", metavar="MODEL:BACKBONE")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    args = parser.parse_args()
    print_table(
        ("Preset", "Model", "Backbone", "Step", "Peak memory"),
        (row for preset in args.presets for row in rows(preset, args)),
    )


if __name__ == "__main__":
    main()
