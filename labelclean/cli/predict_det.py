"""`labelclean predict-det`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.terminal import Terminal, opener
from labelclean.settings import MIN_SCORE
from labelclean.wording import counted, listing

EXAMPLES = options.examples(
    "labelclean predict-det scenes/ --checkpoint labelclean-out/train-det",
    "labelclean predict-det harbour.tif --checkpoint detector.safetensors --min-score 0.5",
    "labelclean predict-det scenes/ --checkpoint a/ --checkpoint b/ --scales 0.75,1,1.5",
    "labelclean predict-det scenes/ --checkpoint plain/ --checkpoint dld/ --eigencam",
)


@options.command(
    fusion=options.fusion_options,
    reading=options.read_options,
    embedding=options.pixel_options,
    terminal=options.terminal_options,
)
def run(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA", help="An image, a folder of them, or a file that lists them."
        ),
    ] = Path(),
    *,
    checkpoint: Annotated[list[Path], typer.Option(metavar="PATH", help=options.CHECKPOINT_HELP)],
    out: options.Out = None,
    min_score: Annotated[
        float, typer.Option(metavar="SCORE", help="Less sure detections are left out.")
    ] = MIN_SCORE,
    scale: options.Rescale = None,
    pictures: Annotated[int, typer.Option(metavar="N", help="How many images to draw.")] = 100,
    picture_score: Annotated[
        float, typer.Option(metavar="SCORE", help="Less sure detections are not drawn.")
    ] = 0.3,
    eigencam: Annotated[
        bool,
        typer.Option("--eigencam", help="Also draw where each checkpoint looks, side by side."),
    ] = False,
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Detect objects in scenes of any size. Writes a manifest, DOTA files and pictures."""
    result = labelclean.predict_det(
        data,
        checkpoint=checkpoint,
        out=out,
        min_score=min_score,
        scale=scale,
        pictures=pictures,
        picture_score=picture_score,
        eigencam=eigencam,
        observer=terminal,
        **groups,
    )
    summary = result.summary
    terminal.say(
        f"{counted(summary['detections'], 'detection')} scoring over {min_score:g}, "
        f"in {counted(summary['images'], 'image')}",
        "bold",
    )
    terminal.table(("Class", "Detections"), ((n, f"{c:,}") for n, c in summary["classes"].items()))
    terminal.say()
    written = [
        "dota/",
        "summary.json",
        "predictions.csv",
        *["pictures/"] * bool(pictures),
        *["eigencam/"] * eigencam,
    ]
    if pictures:
        terminal.say(f"Pictures show the detections from --picture-score {picture_score:g}")
    terminal.say(f"Wrote {listing(written)} in {result.out}")
    terminal.finish(summary, *opener(result.out / written[-1]))
