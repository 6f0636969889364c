"""The models on clean labels, and what weight averages, more views and fusion add to them.

An average never steers training, and `resume.safetensors` holds the plain weights. So each gain is
measured within one run. Finished runs are not trained again.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from common import print_table

import labelclean
from labelclean import DetectorOptions, FusionOptions

RUNS = {  # each with its seed
    "oriented-rcnn-0": (0, DetectorOptions(preset="cpu", ema=True)),
    "roi-transformer-0": (0, DetectorOptions(preset="cpu", model="roi-transformer", ema=True)),
    "oriented-rcnn-1": (1, DetectorOptions(preset="cpu", swa=3)),
    "roi-transformer-1": (1, DetectorOptions(preset="cpu", model="roi-transformer", swa=3)),
    "redet-0": (0, DetectorOptions(preset="cpu", model="redet", ema=True)),
    "rotation-0": (0, DetectorOptions(preset="cpu", rotation=0.5, ema=True)),
    # A third of the epochs, since each holds nearly four times the tiles.
    "scales-0": (0, DetectorOptions(preset="cpu", scales=(0.75, 1, 1.5), epochs=4, ema=True)),
}
ONE_VIEW, SCALES = FusionOptions(scales=(1,)), FusionOptions(scales=(0.75, 1, 1.5))
VIEWS = (SCALES, FusionOptions(scales=(0.5, 1, 1.5)), replace(ONE_VIEW, flips="both"))


def score(args: argparse.Namespace, files: list[Path], fusion: FusionOptions) -> str:
    out = args.work / f"scores-{args.runs[0]}"
    summary = labelclean.eval_det(args.val, checkpoint=files, fusion=fusion, out=out).summary
    return f"{summary['map50']:.3f}"


def gains(name: str, args: argparse.Namespace) -> tuple[str, ...]:
    (seed, options), out = RUNS[name], args.work / name
    averaged = labelclean.train_det(
        args.train, val=args.val, out=out, resume=True, seed=seed, detector=options
    ).checkpoint
    plain = [out / "resume.safetensors"]
    return (
        name,
        score(args, plain, ONE_VIEW),
        f"{score(args, [averaged], ONE_VIEW)} ({'EMA' if options.ema else 'SWA'})",
        *(score(args, plain, views) for views in VIEWS),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=RUNS)
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks/recipe"))
    args = parser.parse_args()
    print_table(
        ("Run", "Plain", "Averaged", "Scales 0.75, 1, 1.5", "Scales 0.5, 1, 1.5", "Four flips"),
        (gains(name, args) for name in args.runs),
    )
    pairs = [[f"{model}-{n}" for model in ("oriented-rcnn", "roi-transformer")] for n in (0, 1)]
    plain = {name: args.work / name / "resume.safetensors" for name in args.runs}
    print_table(
        ("Fused", "One view", "Scales 0.75, 1, 1.5"),
        (
            (
                " + ".join(pair),
                *(score(args, [plain[n] for n in pair], v) for v in (ONE_VIEW, SCALES)),
            )
            for pair in pairs
            if set(pair) <= set(plain)
        ),
    )


if __name__ == "__main__":
    main()
