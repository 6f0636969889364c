"""`labelclean eval-det`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.hints import typed_options
from labelclean.cli.terminal import Terminal, opener
from labelclean.settings import SplitChoice

EXAMPLES = options.examples(
    "labelclean eval-det val.json --checkpoint labelclean-out/train-det",
    "labelclean eval-det DOTA/ --predictions submission/",
)


@options.command(
    fusion=options.fusion_options,
    reading=options.read_options,
    embedding=options.pixel_options,
    terminal=options.terminal_options,
)
def run(
    context: typer.Context,
    data: options.Data = Path(),
    *,
    checkpoint: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help=options.CHECKPOINT_HELP)
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help=f"Or a detector's output: {options.PREDICTION_FORMS}"),
    ] = None,
    split: Annotated[
        SplitChoice,
        typer.Option(
            help="auto: the first that DATA has of val, test, and the part of train not trained on."
        ),
    ] = "auto",
    out: options.Out = None,
    scale: options.Rescale = None,
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Measure rotated mAP, of a checkpoint or of predictions."""
    result = labelclean.eval_det(
        data,
        checkpoint=checkpoint or None,
        predictions=predictions,
        split=split,
        out=out,
        scale=scale,
        observer=terminal,
        **groups,
    )
    show_precisions(result.summary, terminal)
    terminal.say(f"Wrote classes.csv and summary.json in {result.out}")
    drawing = ["labelclean", "predict-det", data, *typed_options(context, without=("split", "out"))]
    terminal.finish(
        result.summary, *(drawing if checkpoint else opener(result.out / "classes.csv"))
    )


def show_precisions(summary: dict[str, Any], terminal: Terminal) -> None:
    """Print each class's average precision, and the mean."""

    def shown(share: float | None) -> str:
        return "-" if share is None else f"{share:.3f}"

    terminal.table(
        ("Class", "Objects", "Detections", "Recall", "AP50", "All points"),
        (
            (
                name,
                *(f"{row[key]:,}" for key in ("objects", "detections")),
                *(shown(row[key]) for key in ("recall", "ap50", "ap50_all_points")),
            )
            for name, row in summary["classes"].items()
        ),
    )
    terminal.say()
    terminal.say(
        f"mAP50: {shown(summary['map50'])} (VOC07), {shown(summary['map50_all_points'])} "
        "over all points",
        "bold",
    )
