"""Options that several commands share, each declared once."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from labelclean.cli.terminal import Terminal, reporting_errors
from labelclean.errors import InputError
from labelclean.settings import (
    DEFAULT_BACKBONE,
    Device,
    EmbedOptions,
    InputFormat,
    Precision,
    ReadOptions,
)

Number = TypeVar("Number", int, float)

Data = Annotated[Path, typer.Argument(metavar="DATA", help="Class folders, or a manifest.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write.", show_default="labelclean-out/<command>"),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds everything that is random.")]
Rate = Annotated[
    float, typer.Option(metavar="SHARE", help="The share of training labels to change, 0 to 1.")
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


def numbers(option: str, text: str | None, kind: type[Number]) -> tuple[Number, ...] | None:
    """Parse a list such as 4,3,2 or 80/10/10."""
    if text is None:
        return None
    try:
        return tuple(kind(part) for part in re.split(r"\s*[,/:]\s*|\s+", text.strip()))
    except ValueError as error:
        noun = "whole numbers" if kind is int else "numbers"
        raise InputError(f"{option} is {text!r}. Give {noun}, separated by commas.") from error


def in_panel(panel: str) -> Callable[..., Any]:
    """Return a maker of options that `--help` shows under one heading."""

    def option(text: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
        return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **more)

    return option


_reading, _images, _output = in_panel("Reading"), in_panel("Images"), in_panel("Terminal")


def read_options(
    input_format: Annotated[InputFormat, _reading("The layout of DATA.")] = "auto",
    path_column: Annotated[str | None, _reading("The manifest's column of paths.", "NAME")] = None,
    label_column: Annotated[str | None, _reading("Its column of labels.", "NAME")] = None,
    group_regex: Annotated[
        str | None,
        _reading("Hold out together the samples whose paths give the same match.", "PATTERN"),
    ] = None,
) -> ReadOptions:
    return ReadOptions(
        input_format=input_format,
        path_column=path_column,
        label_column=label_column,
        group_regex=group_regex,
    )


def embed_options(
    backbone: Annotated[
        str, _images("A timm model, by name or as a local .safetensors file.", "NAME")
    ] = DEFAULT_BACKBONE,
    weights: Annotated[
        Path | None, _images("Local .safetensors weights for the named backbone.", "FILE")
    ] = None,
    input_size: Annotated[
        int | None,
        _images(
            "The side that images are resized to.", "PX", show_default="98 for DINOv2, else 224"
        ),
    ] = None,
    bands: Annotated[
        str | None, _images("One band or three, counted from 1, such as 4,3,2.", "R,G,B")
    ] = None,
    pixel_range: Annotated[
        str | None,
        _images("Black and white in 16-bit and float images.", "LOW,HIGH", show_default="measured"),
    ] = None,
    device: Annotated[Device, _images("Where the network runs.")] = "auto",
    precision: Annotated[Precision, _images("auto uses 16 bits where they are native.")] = "auto",
    batch_size: Annotated[
        int | None, _images("Images embedded at once.", "N", show_default="by device")
    ] = None,
    cache_dir: Annotated[
        Path | None,
        _images(
            "Where embeddings are kept.",
            "DIR",
            envvar="LABELCLEAN_CACHE_DIR",
            show_default="the platform's cache folder",
        ),
    ] = None,
) -> EmbedOptions:
    extent: Any = numbers("--pixel-range", pixel_range, float)  # the record checks its length
    return EmbedOptions(
        backbone=backbone,
        weights=weights,
        input_size=input_size,
        bands=numbers("--bands", bands, int),
        pixel_range=extent,
        device=device,
        precision=precision,
        batch_size=batch_size,
        cache_dir=cache_dir,
    )


def terminal_options(
    json: Annotated[bool, _output("Print the summary as JSON.", None, "--json")] = False,
    quiet: Annotated[
        bool, _output("Print only warnings and errors.", None, "--quiet", "-q")
    ] = False,
) -> Terminal:
    return Terminal(json=json, quiet=quiet)


def command(**groups: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace each named parameter with the options of the function that builds its value."""

    def decorate(run: Callable[..., None]) -> Callable[..., None]:
        members = {name: inspect.signature(build).parameters for name, build in groups.items()}
        own = [p for name, p in inspect.signature(run).parameters.items() if name not in groups]
        parameters = [*own, *(p for group in members.values() for p in group.values())]

        @functools.wraps(run)
        def expanded(**given: Any) -> None:
            with reporting_errors():
                built = {
                    name: build(**{option: given.pop(option) for option in members[name]})
                    for name, build in groups.items()
                }
                run(**given, **built)

        signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
        expanded.__dict__["__signature__"] = signature
        expanded.__annotations__ = {p.name: p.annotation for p in parameters}
        return expanded

    return decorate
