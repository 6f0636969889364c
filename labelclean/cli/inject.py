"""`labelclean inject`."""

from pathlib import Path
from typing import Annotated

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.terminal import Terminal
from labelclean.settings import EmbedOptions, PlantedType, ReadOptions
from labelclean.wording import percent

EXAMPLES = options.examples(
    "labelclean inject photos/ --rate 0.1",
    "labelclean inject photos/ --type asym --sparsity 0.75 --split 80/10/10",
    "labelclean inject photos/ --type instance --imbalance 10",
    "labelclean inject data.yaml --type missing --rate 0.1",
)
_DONE = {
    "missing": "Dropped {:,} of {:,} training boxes",
    "loose": "Loosened {:,} of {:,} training boxes",
    "spurious": "Added {:,} to {:,} training boxes",
}
_MASKS_DONE = "Changed one region in {changed_masks:,} of {training_samples:,} training masks"
_TAGS_DONE = (
    "Dropped {dropped_tags:,} of {training_samples:,} training tags, and added {added_tags:,}"
)


@options.command(
    reading=options.read_options, embedding=options.embed_options, terminal=options.terminal_options
)
def run(
    data: options.Data = Path(),
    *,
    out: options.Out = None,
    type: Annotated[
        PlantedType,
        typer.Option(
            help="uniform: any other class. asym: a level and a few targets for each class. "
            "instance: ambiguous images, as the classes that they resemble. missing, loose, "
            "spurious: boxes are dropped, moved, or put on nothing. Tags are dropped (missing), "
            "added (spurious), or both (uniform). In masks, a region gets any other class "
            "(uniform), or the one around it (missing)."
        ),
    ] = "uniform",
    rate: options.Rate = 0.3,
    sparsity: Annotated[
        float,
        typer.Option(
            metavar="SHARE", help="For asym: the share of classes that a class is never taken for."
        ),
    ] = 0.75,
    imbalance: Annotated[
        float,
        typer.Option(
            metavar="RATIO",
            help="Thin the training rows until the largest class is this many times the smallest.",
        ),
    ] = 1.0,
    split: Annotated[
        str | None,
        typer.Option(metavar="80/10/10", help="First make a stratified train/val/test split."),
    ] = None,
    features: options.Features = None,
    seed: options.Seed = 0,
    reading: ReadOptions,
    embedding: EmbedOptions,
    terminal: Terminal,
) -> None:
    """Plant wrong labels or faulty boxes, to measure a method. Writes a manifest with the truth."""
    result = labelclean.inject(
        data,
        out=out,
        type=type,
        rate=rate,
        sparsity=sparsity,
        imbalance=imbalance,
        split=options.numbers("--split", split, float),
        features=features,
        seed=seed,
        reading=reading,
        embedding=embedding,
        observer=terminal,
    )
    summary = result.summary
    done = _DONE.get(type, "Changed {:,} of {:,} training labels").format(
        summary["changed"], summary["training_samples"]
    )
    if "dropped_tags" in summary:
        done = _TAGS_DONE.format_map(summary)
    if "changed_masks" in summary:
        done = _MASKS_DONE.format_map(summary)
    terminal.say(f"{done} ({percent(summary['realised_rate'])}, {type})", "bold")
    if summary["removed"]:
        terminal.say(f"Left out {summary['removed']:,} training rows to make the long tail")
    terminal.say(f"Wrote manifest.csv and noise.json in {result.out}")
    bands = ("--bands", ",".join(map(str, embedding.bands))) if embedding.bands else ()
    groups = ("--group-regex", reading.group_regex) if reading.group_regex else ()
    terminal.finish(summary, "labelclean", "detect", result.out, *bands, *groups)
