"""`labelclean train-det`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import labelclean
from labelclean.cli import options
from labelclean.cli.earlier_runs import mention_earlier_run
from labelclean.cli.eval_det import show_precisions
from labelclean.cli.terminal import Terminal
from labelclean.settings import DecayForm, DetectorOptions, Flips, LossOptions, ModelName, Preset

EXAMPLES = options.examples(
    "labelclean train-det --dld --topk 0.05",
    "labelclean train-det labelclean-out/detect/cleaned.csv --val val.json",
    "labelclean train-det DOTA/ --model roi-transformer --backbone swin-t --rotation 0.5 --ema",
    "torchrun --nproc-per-node 4 -m labelclean train-det DOTA/ --preset paper --dld",
)
Validation = Annotated[
    Path | None,
    typer.Option(
        metavar="DATA",
        help="What each epoch is measured on.",
        show_default="the validation split, or a tenth of the scenes",
    ),
]

_training, _noise = options.in_panel("Training"), options.in_panel("Noisy labels")
_recipe = options.in_panel("Competition recipe")
_BY_PRESET = "by preset"


def detector_options(
    model: Annotated[ModelName, _training("The detector.")] = DetectorOptions.model,
    preset: Annotated[
        Preset,
        _training(
            "paper: the published heads and schedule. cpu: a light model on reduced images. "
            "auto: paper on CUDA, else cpu."
        ),
    ] = "auto",
    epochs: Annotated[
        int | None, _training("Warm-up and schedule follow it.", "N", show_default=_BY_PRESET)
    ] = None,
    learning_rate: Annotated[
        float | None,
        _training(
            "A pretrained backbone takes a twentieth of it under cpu.",
            "RATE",
            "--learning-rate",
            "--lr",
            show_default=_BY_PRESET,
        ),
    ] = None,
    scale: Annotated[
        float | None,
        _training("Resizes every scene.", "FACTOR", show_default="1; for cpu, by object size"),
    ] = None,
    tile: Annotated[
        int | None, _training("A tile's side, after scaling.", "PX", show_default="1024; cpu: 640")
    ] = None,
    overlap: Annotated[
        int | None,
        _training("Shared by neighbouring tiles.", "PX", show_default="about a fifth of a tile"),
    ] = None,
    flips: Annotated[
        Flips | None,
        _training(
            "both: either axis. all: quarter turns too. Upright photos want horizontal.",
            show_default="both; cpu: all",
        ),
    ] = None,
    scales: Annotated[
        str, _recipe("Train and validate at each multiple of --scale, such as 0.5,1,1.5.", "LIST")
    ] = "1",
    rotation: Annotated[
        float, _recipe("The share of tiles turned by a random angle; 0.5 is usual.", "SHARE")
    ] = 0,
    round_classes: Annotated[
        str, _recipe("Classes boxed upright, whose tiles turn by right angles only.", "LIST")
    ] = options.typed(DetectorOptions.round_classes),
    ema: Annotated[
        bool, _recipe("Keep a moving average of the weights.", None, "--ema/--no-ema")
    ] = False,
    swa: Annotated[int, _recipe("Average the weights of the last epochs.", "EPOCHS")] = 0,
) -> DetectorOptions:
    given: dict[str, Any] = locals() | {
        "scales": options.numbers("--scales", scales, float),
        "round_classes": tuple(filter(None, map(str.strip, round_classes.split(",")))),
    }
    return DetectorOptions(**given)


def _loss_options(
    dld: Annotated[
        bool,
        _noise(
            "Dynamic Loss Decay: once early learning ends, weight the largest class losses down.",
            None,
            "--dld/--no-dld",
        ),
    ] = False,
    topk: Annotated[
        float,
        _noise(
            "The share of the losses that DLD decays. The paper found 0.05 best at 20 to 30% "
            "noise, and 0.07 at 40%.",
            "SHARE",
        ),
    ] = LossOptions.topk,
    el: Annotated[
        float | None,
        _noise(
            "The end of early learning.",
            "EPOCH",
            show_default="where accuracy flattens; at the latest, when half is learnt",
        ),
    ] = None,
    el_degree: Annotated[
        int | None,
        _noise("Find that end by the paper's polynomial, of this degree. It comes later.", "N"),
    ] = None,
    decay: Annotated[
        DecayForm,
        _noise("falling: from 1 towards 0. printed: the paper's formula, which stays above 1."),
    ] = LossOptions.decay,
    label_smoothing: Annotated[
        float, _noise("The baseline that DLD is compared with; 0.1 is usual.", "SHARE")
    ] = 0.0,
) -> LossOptions:
    return LossOptions(**locals())


@options.command(
    detector=detector_options,
    loss=_loss_options,
    reading=options.read_options,
    embedding=options.backbone_options,
    terminal=options.terminal_options,
)
def run(
    context: typer.Context,
    data: options.Data = Path(),
    *,
    val: Validation = None,
    out: options.Out = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    seed: options.Seed = 0,
    terminal: Terminal,
    **groups: Any,
) -> None:
    """Train an oriented detector, with Dynamic Loss Decay if its labels are noisy."""
    mention_earlier_run(context, terminal, after=["inject", "detect", "check"])
    result = labelclean.train_det(
        data,
        val=val,
        out=out,
        resume=resume,
        overwrite=overwrite,
        seed=seed,
        observer=terminal,
        **groups,
    )
    summary = result.summary
    show_precisions(summary, terminal)
    terminal.say(f"Wrote the checkpoint, history.csv and curves.png in {result.out}")
    next_words = ("predict-det", summary["validation"], "--checkpoint", result.out)
    terminal.finish(summary, "labelclean", *next_words)
