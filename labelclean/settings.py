"""Option records shared by the commands. Importing them costs nothing, so `--help` stays quick."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, get_args

from labelclean.errors import InputError

AnyPath = str | PathLike[str]
Action = Literal["drop", "relabel"]
Device = Literal["auto", "cpu", "cuda", "mps"]
InputFormat = Literal["auto", "folders", "manifest"]
MethodName = Literal["posterior"]
NoiseType = Literal["uniform", "asym", "instance"]
Precision = Literal["auto", "fp32", "bf16", "fp16"]

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
OUTPUT_ROOT = "labelclean-out"


def require_choice(option: str, value: str, choices: Any) -> None:
    """Check a value against a Literal type, for callers that run no type checker."""
    if value not in get_args(choices):
        raise InputError(f"{option} is {value!r}. Choose from: {', '.join(get_args(choices))}.")


def require_range(option: str, value: float | None, low: float, high: float | None = None) -> None:
    """Check that a number, where given, lies between two inclusive bounds."""
    if value is not None and not (low <= value and (high is None or value <= high)):
        allowed = f"at least {low}" if high is None else f"from {low} to {high}"
        raise InputError(f"{option} is {value}. It must be {allowed}.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How a dataset is read into the table."""

    input_format: InputFormat = "auto"
    path_column: str | None = None
    label_column: str | None = None
    group_regex: str | None = None

    def __post_init__(self) -> None:
        require_choice("--input-format", self.input_format, InputFormat)


@dataclass(frozen=True, kw_only=True)
class EmbedOptions:
    """How images become features."""

    backbone: str = DEFAULT_BACKBONE
    weights: AnyPath | None = None
    input_size: int | None = None
    bands: tuple[int, ...] | None = None  # counted from 1, as in GDAL
    pixel_range: tuple[float, float] | None = None
    device: Device = "auto"
    precision: Precision = "auto"
    batch_size: int | None = None
    cache_dir: AnyPath | None = None

    def __post_init__(self) -> None:
        require_choice("--device", self.device, Device)
        require_choice("--precision", self.precision, Precision)
        require_range("--input-size", self.input_size, 28, 1024)
        require_range("--batch-size", self.batch_size, 1)
        if self.bands is not None and (len(self.bands) not in (1, 3) or min(self.bands) < 1):
            raise InputError(
                "--bands takes one band or three, counted from 1. For example: --bands 4,3,2"
            )
        if self.pixel_range is not None and not (
            len(self.pixel_range) == 2 and 0 < self.pixel_range[1] - self.pixel_range[0] < 1e30
        ):
            raise InputError(
                "--pixel-range takes the values shown as black and as white, the lower first. "
                "For example: --pixel-range 0,3000"
            )
