"""`labelclean train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.earlier_runs import mention_earlier_run
from labelclean.cli.terminal import Terminal
from labelclean.wording import counted, percent

EXAMPLES = options.examples(
    "labelclean train labelclean-out/inject",
    "labelclean train photos/ --probe finetune --epochs 20 --record cl,aum,topofilter",
    "labelclean train labelclean-out/detect/cleaned.csv --record none --overwrite",
)

_ACCURACIES = {
    "val_accuracy": "Validation accuracy",
    "test_accuracy": "Test accuracy",
    "out_of_fold_accuracy": "Out-of-fold accuracy on the training rows",
}


@options.command(**options.ALL_GROUPS)
def run(
    context: typer.Context,
    data: options.Data = Path(),
    *,
    out: options.Out = None,
    record: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Evidence to save, or none. cl: out-of-fold probabilities (one more training "
            "run for each fold). aum: margins (two more). topofilter: its kept set (one more).",
            show_default="all three; cl,aum to fine-tune",
        ),
    ] = None,
    features: options.Features = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    seed: options.Seed = 0,
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Train a probe. Saves its weights, features, out-of-fold probabilities and margins."""
    names: Any = None if record is None else [n for n in options.words(record) if n != "none"]
    mention_earlier_run(context, terminal, after=["inject"])
    result = labelclean.train(
        data,
        out=out,
        record=names,
        features=features,
        resume=resume,
        overwrite=overwrite,
        seed=seed,
        observer=terminal,
        **groups,
    )
    summary, settings = result.summary, result.summary["settings"]
    terminal.say(
        f"Trained the {settings['probe']} probe on {summary['training_samples']:,} samples "
        f"for {counted(settings['epochs'], 'epoch')}"
    )
    for key, name in _ACCURACIES.items():
        if summary[key] is not None:
            terminal.say(f"{name}: {percent(summary[key])}", "bold")
    if summary["val_accuracy"] is None and summary["test_accuracy"] is None:
        terminal.say("There are no validation or test rows. inject --rate 0 --split makes some.")
    terminal.say(f"Wrote the weights, history and evidence in {result.out}")
    if summary["recorded"]:
        next_words = ("--from-train", result.out, "--method", summary["recorded"][0])
        terminal.finish(summary, "labelclean", "detect", *next_words)
    else:
        terminal.finish(summary, "labelclean", "detect", data)
