"""Options that several commands share, each declared once."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from labelclean.cli.expansion import expanding
from labelclean.cli.terminal import Terminal, reporting_errors
from labelclean.errors import InputError
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import (
    REPORT_LIMIT,
    Action,
    BoxFormat,
    Device,
    Effort,
    EmbedOptions,
    Flips,
    FusionOptions,
    InputFormat,
    MethodOptions,
    Precision,
    ProbeName,
    PruneRule,
    ReadOptions,
    RuleName,
    TrainOptions,
)

DATA_HELP = "Class folders, a manifest, or DOTA, YOLO, COCO or XML annotations."
Data = Annotated[Path, typer.Argument(metavar="DATA", help=DATA_HELP)]
OptionalData = Annotated[
    Path | None, typer.Argument(metavar="DATA", help=DATA_HELP, show_default=".")
]
METHOD_HELP = "posterior, or a published filter: TopoFilter, AuM, Confident Learning."
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write.", show_default="labelclean-out/<command>"),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds noise, splits and training.")]
Rate = Annotated[
    float, typer.Option(metavar="SHARE", help="The share of training labels to change, 0 to 1.")
]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from the run in --out.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace that run.")]
PREDICTION_FORMS = (
    "COCO results, YOLO text files with confidences, a DOTA submission, or predict-det's table."
)
CHECKPOINT_HELP = (
    "The output folder of train-det, or the checkpoint in it. Repeat it to fuse several."
)
Rescale = Annotated[
    float | None,
    typer.Option(metavar="FACTOR", help="Resizes every scene.", show_default="as in training"),
]
Features = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Your own features: a table keyed by id or path, or a .npy in manifest order.",
    ),
]


def examples(*lines: str) -> str:
    """Lay commands out for the end of a help page."""
    return "\n\n".join(["[bold]Examples[/]", *lines])


def numbers[Number: (int, float)](
    option: str, text: str | None, kind: type[Number]
) -> tuple[Number, ...] | None:
    """Parse a list such as 4,3,2 or 80/10/10."""
    if text is None:
        return None
    try:
        return tuple(kind(part) for part in re.split(r"\s*[,/:]\s*|\s+", text.strip()))
    except ValueError as error:
        noun = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{option} is {text!r}. Give {noun}, separated by commas.") from error


def words(text: str) -> tuple[str, ...]:
    """Parse a list such as cl,aum."""
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def typed(values: tuple[object, ...]) -> str:
    """Write a list as it is typed."""
    return ",".join(map(str, values))


def in_panel(panel: str) -> Callable[..., Any]:
    """Return a maker of options that `--help` shows under one heading."""

    def option(text: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
        return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **more)

    return option


_reading, _images, _output = in_panel("Reading"), in_panel("Images"), in_panel("Terminal")
_training, _methods = in_panel("Training"), in_panel("Published methods")
_fusion = in_panel("Fusion")
_PUBLISHED = MethodOptions()


SELECT_HELP = f"Only these rules, of: {', '.join(get_args(RuleName))}."


def rule_names(select: list[str] | None) -> Any:
    return None if select is None else words(",".join(select))


def judging_options(
    action: Annotated[
        Action | None,
        typer.Option(
            help="What cleaned.csv does with a wrong training label. relabel needs a nearly sure "
            "suggestion; without one an image is dropped, and an object marked to be ignored.",
            show_default="drop for images, relabel for objects",
        ),
    ] = None,
    fix: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="More rules whose sure fixes go into cleaned.csv, such as duplicate,missing-box. "
            "With none, only decisions change it.",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="Give the noise for each value of a column or a COCO attribute, such as "
            "annotator. Repeatable.",
        ),
    ] = None,
    decisions: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Decisions saved from report.html, or back from CVAT or Label Studio. They "
            "overrule the method. Repeatable; the last wins.",
        ),
    ] = None,
    report_limit: Annotated[
        int, typer.Option(metavar="N", help="The most suspects that report.html holds.")
    ] = REPORT_LIMIT,
    features: Features = None,
    pred_probs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Your own out-of-fold probabilities: a table with a column for each class, "
            "or a .npy with the classes sorted by name.",
        ),
    ] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help=f"Your own detector's output, as more evidence on the boxes: {PREDICTION_FORMS}",
        ),
    ] = None,
    from_train: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Use what `labelclean train` wrote, without training again."
        ),
    ] = None,
    seed: Seed = 0,
) -> dict[str, Any]:
    """The arguments that `detect` and `check` share."""
    return locals() | {
        "by": by or (),
        "decisions": decisions or (),
        "fix": words(",".join(fix or ())),
    }


def read_options(
    input_format: Annotated[
        InputFormat, _reading(f"The layout of DATA: {', '.join(get_args(InputFormat))}.", "FORMAT")
    ] = "auto",
    path_column: Annotated[str | None, _reading("The manifest's column of paths.", "NAME")] = None,
    label_column: Annotated[str | None, _reading("Its column of labels.", "NAME")] = None,
    images: Annotated[
        Path | None, _reading("Where a table's images lie, when that cannot be seen.", "DIR")
    ] = None,
    box_format: Annotated[
        BoxFormat, _reading(f"A table's boxes: {', '.join(get_args(BoxFormat))}.", "FORM")
    ] = "auto",
    group_regex: Annotated[
        str | None,
        _reading("Hold out together the samples whose paths give the same match.", "PATTERN"),
    ] = None,
    literal_labels: Annotated[
        bool,
        _reading(
            "Take each label as one name, even if it looks like a list.", None, "--literal-labels"
        ),
    ] = False,
    multi_label: Annotated[
        bool, _reading("The table holds several tags for each image.", None, "--multi-label")
    ] = False,
    class_level: Annotated[
        int, _reading("HRSC2016: 1 is ship, 2 its four kinds, 3 as annotated.", "N")
    ] = 3,
) -> ReadOptions:
    return ReadOptions(**locals())


def pixel_options(
    bands: Annotated[
        str | None, _images("One band or three, counted from 1, such as 4,3,2.", "R,G,B")
    ] = None,
    pixel_range: Annotated[
        str | None,
        _images("Black and white in 16-bit and float images.", "LOW,HIGH", show_default="measured"),
    ] = None,
    device: Annotated[Device, _images("Where the network runs.")] = "auto",
    precision: Annotated[Precision, _images("auto takes the fastest that is sound.")] = "auto",
    cache_dir: Annotated[
        Path | None,
        _images(
            "Where embeddings and measurements are kept.",
            "DIR",
            envvar="LABELCLEAN_CACHE_DIR",
            show_default="the platform's cache folder",
        ),
    ] = None,
) -> EmbedOptions:
    extent: Any = numbers("--pixel-range", pixel_range, float)  # the record checks its length
    return EmbedOptions(
        bands=numbers("--bands", bands, int),
        pixel_range=extent,
        device=device,
        precision=precision,
        cache_dir=cache_dir,
    )


_Weights = Annotated[
    Path | None, _images("Local .safetensors weights for the named backbone.", "FILE")
]


def _backbone(default: str, others: str = "") -> Any:
    text = f"A timm model, by name or as a local .safetensors file.{others}"
    return _images(text, "NAME", show_default=default)


@expanding(pixels=pixel_options)
def embed_options(
    effort: Annotated[
        Effort | None,
        _images(
            "Time against accuracy. low looks once, at a small size. normal looks again at "
            "uncertain labels, with a larger model, and high does so at many more.",
            show_default="normal",
        ),
    ] = None,
    backbone: Annotated[str | None, _backbone("DINOv2, by effort; ResNet-18 to fine-tune")] = None,
    weights: _Weights = None,
    input_size: Annotated[
        int | None,
        _images(
            "The side that images are resized to.",
            "PX",
            show_default="by effort for DINOv2, else 224",
        ),
    ] = None,
    batch_size: Annotated[
        int | None, _images("Images in a batch.", "N", show_default="by device")
    ] = None,
    *,
    pixels: EmbedOptions,
) -> EmbedOptions:
    return replace(
        pixels,
        effort=effort,
        backbone=backbone,
        weights=weights,
        input_size=input_size,
        batch_size=batch_size,
    )


@expanding(pixels=pixel_options)
def backbone_options(
    backbone: Annotated[
        str | None,
        _backbone(
            "ResNet-50; cpu: ResNet-18; equivariant for redet",
            " Or lsknet-t, lsknet-s, swin-t, internimage-t, internimage-s, internimage-b,"
            " reresnet18, reresnet50.",
        ),
    ] = None,
    weights: _Weights = None,
    batch_size: Annotated[
        int | None, _images("Tiles in a step, over all processes.", "N", show_default="8; cpu: 2")
    ] = None,
    *,
    pixels: EmbedOptions,
) -> EmbedOptions:
    return replace(pixels, backbone=backbone, weights=weights, batch_size=batch_size)


def fusion_options(
    scales: Annotated[
        str | None,
        _fusion(
            "Look at each multiple of --scale, such as 0.5,1,1.5.",
            "LIST",
            show_default="as in training",
        ),
    ] = None,
    test_flips: Annotated[Flips, _fusion("Look at flipped scenes too: 2, 4 or 8 views.")] = "none",
    fusion_weights: Annotated[
        str | None, _fusion("How much each --checkpoint counts.", "LIST", show_default="equally")
    ] = None,
) -> FusionOptions:
    return FusionOptions(
        scales=numbers("--scales", scales, float),
        flips=test_flips,
        weights=numbers("--fusion-weights", fusion_weights, float),
    )


def train_options(
    probe: Annotated[
        ProbeName,
        _training("frozen: a small head on cached embeddings. finetune: the whole network."),
    ] = "frozen",
    epochs: Annotated[
        int | None, _training("Of each training run.", "N", show_default="20; 50 to fine-tune")
    ] = None,
    learning_rate: Annotated[
        float | None,
        _training(
            "Adam's.", "RATE", "--learning-rate", "--lr", show_default="1.5e-3; 1e-5 to fine-tune"
        ),
    ] = None,
) -> TrainOptions:
    return TrainOptions(probe=probe, epochs=epochs, learning_rate=learning_rate)


def method_options(
    topo_k: Annotated[
        int, _methods("TopoFilter: neighbours in the graph.", "N")
    ] = _PUBLISHED.topo_k,
    topo_zeta: Annotated[
        float, _methods("TopoFilter: the share of votes that a label needs.", "SHARE")
    ] = _PUBLISHED.topo_zeta,
    topo_votes: Annotated[
        int, _methods("TopoFilter: neighbours that vote.", "N")
    ] = _PUBLISHED.topo_votes,
    topo_start: Annotated[
        int, _methods("TopoFilter: the epoch after which it first filters.", "N")
    ] = _PUBLISHED.topo_start,
    topo_every: Annotated[
        int, _methods("TopoFilter: epochs between filters.", "N")
    ] = _PUBLISHED.topo_every,
    aum_percentile: Annotated[
        float, _methods("AuM: the threshold samples' percentile.", "0-100")
    ] = _PUBLISHED.aum_percentile,
    folds: Annotated[int, _methods("For out-of-fold probabilities.", "N")] = _PUBLISHED.folds,
    cl_filter: Annotated[
        PruneRule, _methods("CL: cleanlab's filter_by, such as prune_by_class or both.", "RULE")
    ] = _PUBLISHED.cl_filter,
    cl_fraction: Annotated[
        float, _methods("CL: the share of the estimated errors to flag.", "SHARE")
    ] = _PUBLISHED.cl_fraction,
) -> MethodOptions:
    return MethodOptions(**locals())


def terminal_options(
    json: Annotated[bool, _output("Print the summary as JSON.", None, "--json")] = False,
    quiet: Annotated[
        bool, _output("Print only warnings and errors.", None, "--quiet", "-q")
    ] = False,
) -> Terminal:
    leads = ProcessGroup.from_environment().leads
    return Terminal(json=json and leads, quiet=quiet or not leads, warns=leads)


ALL_GROUPS: dict[str, Callable[..., Any]] = {
    "reading": read_options,
    "embedding": embed_options,
    "training": train_options,
    "parameters": method_options,
    "terminal": terminal_options,
}


def command(**groups: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a command of a function that takes groups of options."""
    return lambda run: reporting_errors()(expanding(**groups)(run))
