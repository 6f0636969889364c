"""Every model and backbone, trained on a few real scenes and scored on those same scenes."""

import argparse
import time
from pathlib import Path

import numpy as np
from common import print_table

import labelclean
from labelclean import DetectorOptions, EmbedOptions, Observer, ReadOptions
from labelclean.detector.annotated import read_objects

TARGET = 0.8
SYSTEMS = (
    *(f"oriented-rcnn:{name}" for name in ("resnet18", "resnet50", "swin-t", "convnext_tiny")),
    *(f"oriented-rcnn:{name}" for name in ("lsknet-t", "lsknet-s")),
    *(f"roi-transformer:{name}" for name in ("resnet18", "lsknet-t")),
    *(f"redet:{name}" for name in ("reresnet18", "reresnet50")),
)


def few_scenes(args: argparse.Namespace) -> Path:
    dataset = read_objects(args.data, ReadOptions(), Observer()).without_empty_images()
    chosen = np.random.default_rng(args.seed).choice(sorted(set(dataset.files)), args.scenes, False)
    rows = dataset.select(np.isin(dataset.files, chosen)).to_rows(args.work).assign(split="train")
    rows.to_csv(args.work / "scenes.csv", index=False)
    print(f"{len(rows)} objects of {rows['label'].nunique()} classes in {args.scenes} scenes\n")
    return args.work / "scenes.csv"


def overfit(system: str, scenes: Path, args: argparse.Namespace) -> tuple[str, ...]:
    (model, backbone), started = system.split(":"), time.perf_counter()
    summary = labelclean.train_det(
        scenes,
        val=scenes,
        out=args.work / f"{model}-{backbone}",
        overwrite=True,
        seed=args.seed,
        detector=DetectorOptions(model=model, preset="cpu", epochs=args.epochs, flips="none"),
        embedding=EmbedOptions(backbone=backbone),
    ).summary
    return (
        *(model, backbone, "ImageNet" if summary["settings"]["pretrained"] else "scratch"),
        f"{summary['map50']:.3f}" + " (missed)" * (summary["map50"] < TARGET),
        f"{time.perf_counter() - started:.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an object dataset")
    parser.add_argument("--systems", nargs="+", default=SYSTEMS, metavar="MODEL:BACKBONE")
    parser.add_argument("--scenes", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks/overfit"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    scenes = few_scenes(args)
    print_table(
        ("Model", "Backbone", "From", "mAP50", "Seconds"),
        (overfit(system, scenes, args) for system in args.systems),
    )


if __name__ == "__main__":
    main()
