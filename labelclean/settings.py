"""Option records shared by the commands. Importing them costs nothing, so `--help` stays quick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, get_args

from labelclean.errors import InputError

AnyPath = str | PathLike[str]
Numbers = AnyPath | Any  # a file, or an array, a tensor, a list of rows or a DataFrame
Action = Literal["drop", "relabel"]
BoxFault = Literal["missing", "loose", "spurious"]
BoxFormat = Literal["auto", "xyxy", "xywh", "cxcywh", "none"]
DecayForm = Literal["falling", "printed"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Effort = Literal["low", "normal", "high"]
FilterName = Literal["topofilter", "aum", "cl"]
Flips = Literal["none", "horizontal", "both", "all"]
ToolFormat = Literal["cvat", "label-studio", "labelme"]
ObjectFormat = Literal[
    "dota", "yolo", "yolo-obb", "coco", "voc", "rolabelimg", "dior", "hrsc", "box-table", ToolFormat
]
InputFormat = Literal["auto", "folders", "manifest", "masks", "coco-masks", ObjectFormat]
_ObjectVariant = Literal["coco-instances", "yolo-seg", "yolo-pose"]
ExportFormat = Literal[
    "source", "folders", "csv", "parquet", ObjectFormat, _ObjectVariant, "patch", "moves"
]
LossName = Literal["plain", "smoothing", "dld", "cleaned"]
MethodName = Literal["posterior", "topofilter", "aum", "cl"]
ModelName = Literal["oriented-rcnn", "roi-transformer", "redet"]
NoiseType = Literal["uniform", "asym", "instance"]
PlantedType = Literal[NoiseType, BoxFault]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
Preset = Literal["auto", "cpu", "paper"]
ProbeName = Literal["frozen", "finetune"]
PruneRule = Literal[
    "prune_by_noise_rate", "prune_by_class", "both", "confident_learning", "predicted_neq_given"
]
ReportFormat = Literal["text", "json", "sarif", "junit", "markdown"]
# A name here registers the rule, whose record is in `rules/checks`. Outputs keep this order.
RuleName = Literal[
    "too-little-assessed",
    "noise",
    "class-noise",
    "added-labels",
    "misplaced-boxes",
    "box-noise",
    "mask-noise",
    "removed-samples",
    "missing-split",
    "edited-label",
    "alike-classes",
    "similar-class-names",
    "unreadable-image",
    "missing-label-file",
    "invalid-mask",
    "invalid-box",
    "duplicate-box",
    "duplicate-conflict",
    "duplicate-leak",
    "duplicate",
    "no-class",
    "blurred",
    "exposure",
    "stale-decision",
    "wrong-label",
    "wrong-tag",
    "wrong-region",
    "missing-tag",
    "missing-box",
    "loose-box",
    "spurious-box",
]
Severity = Literal["error", "warning", "off"]
SplitChoice = Literal["auto", "train", "val", "test", "all"]

DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
FINETUNED_BACKBONE = "resnet18.tv_in1k"
BASELINE_NAME = "labelclean-baseline.txt"
MIN_SCORE = 0.05  # of a detection
OUTPUT_ROOT = "labelclean-out"
PLACE_RULES = ("missing-box",)  # their problems lie at a place in a scene, where no annotation is
PREDICTIONS_NAME = "predictions.csv"
REPORT_LIMIT = 300  # suspects in a page
ROUND_CLASSES = ("storage-tank", "roundabout")  # DOTA boxes these upright, however they lie


def each_path(paths: AnyPath | Sequence[AnyPath]) -> list[AnyPath]:
    """Take one path, or several."""
    return [paths] if isinstance(paths, str | PathLike) else list(paths)


def require_choice(option: str, value: str, choices: Any) -> None:
    """Check a value against a Literal type, for callers that run no type checker."""
    if value not in get_args(choices):
        raise InputError(f"{option} is {value!r}. Choose from: {', '.join(get_args(choices))}.")


def require_range(option: str, value: float | None, low: float, high: float | None = None) -> None:
    """Check that a number, where given, lies between two inclusive bounds."""
    if value is not None and not (low <= value and (high is None or value <= high)):
        allowed = f"at least {low}" if high is None else f"from {low} to {high}"
        raise InputError(f"{option} is {value}. It must be {allowed}.")


def require_share(option: str, value: float | None) -> None:
    if value is not None and 1 < value <= 100:
        raise InputError(f"{option} is a share, from 0 to 1. For {value:g}%, pass {value / 100:g}.")
    require_range(option, value, 0, 1)


def require_distinct(option: str, values: Sequence[object]) -> None:
    if not values or len(set(values)) < len(values):
        raise InputError(f"{option} takes one or more values, each given once.")


def require_scales(scales: Sequence[float]) -> None:
    require_distinct("--scales", scales)
    for factor in scales:
        require_range("A factor in --scales", factor, 0.1, 4)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How a dataset is read."""

    input_format: InputFormat = "auto"
    path_column: str | None = None
    label_column: str | None = None
    images: AnyPath | None = None  # the folder that a table's images lie in
    box_format: BoxFormat = "auto"  # how a table gives its upright boxes
    group_regex: str | None = None
    literal_labels: bool = False
    multi_label: bool = False  # a table holds tags, even where that is not evident
    class_level: int = 3  # for HRSC2016: 1 is `ship`, 2 its four kinds, 3 as annotated

    def __post_init__(self) -> None:
        require_choice("--input-format", self.input_format, InputFormat)
        require_choice("--box-format", self.box_format, BoxFormat)
        require_range("--class-level", self.class_level, 1, 3)


@dataclass(frozen=True, kw_only=True)
class EmbedOptions:
    """How images become features."""

    effort: Effort | None = None  # a backbone and an input size; by default `normal`
    backbone: str | None = None  # the probe's own default
    weights: AnyPath | None = None
    input_size: int | None = None
    bands: tuple[int, ...] | None = None  # counted from 1, as in GDAL
    pixel_range: tuple[float, float] | None = None
    device: Device = "auto"
    precision: Precision = "auto"
    batch_size: int | None = None
    cache_dir: AnyPath | None = None

    def __post_init__(self) -> None:
        if self.effort is not None:
            require_choice("--effort", self.effort, Effort)
        require_choice("--device", self.device, Device)
        require_choice("--precision", self.precision, Precision)
        if self.precision == "int8" and self.device not in ("auto", "cpu"):
            raise InputError(
                f"--precision int8 runs on the CPU, and not on --device {self.device}. "
                "Leave out one or the other."
            )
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


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """Which classifier the methods train, and how. None takes the probe's own default."""

    probe: ProbeName = "frozen"
    epochs: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        require_choice("--probe", self.probe, ProbeName)
        require_range("--epochs", self.epochs, 1)
        require_range("--learning-rate", self.learning_rate, 1e-9, 1)


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """The published methods' parameters, at their published values."""

    topo_k: int = 4
    topo_zeta: float = 0.5
    topo_votes: int = 32
    topo_start: int = 10
    topo_every: int = 5
    aum_percentile: float = 99.0
    folds: int = 5
    cl_filter: PruneRule = "prune_by_noise_rate"
    cl_fraction: float = 1.0

    def __post_init__(self) -> None:
        require_range("--topo-k", self.topo_k, 1, 1000)
        require_range("--topo-zeta", self.topo_zeta, 0, 100)
        require_range("--topo-votes", self.topo_votes, 1, 1000)
        require_range("--topo-start", self.topo_start, 1)
        require_range("--topo-every", self.topo_every, 1)
        require_range("--aum-percentile", self.aum_percentile, 0, 100)
        require_range("--folds", self.folds, 2, 100)
        require_choice("--cl-filter", self.cl_filter, PruneRule)
        require_range("--cl-fraction", self.cl_fraction, 0.001, 1)


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """What `check` lets pass."""

    max_noise: float = 0.05
    max_class_noise: float | None = None
    min_assessed: float = 0.5
    max_removed: float = 0.1
    select: tuple[RuleName, ...] | None = None  # by default every rule
    severity: Mapping[RuleName, Severity] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_share("--max-noise", self.max_noise)
        require_share("--max-class-noise", self.max_class_noise)
        require_share("--min-assessed", self.min_assessed)
        require_share("--max-removed", self.max_removed)
        for rule in self.select or ():
            require_choice("A rule in --select", rule, RuleName)
        for rule, level in self.severity.items():
            require_choice("A rule in --severity", rule, RuleName)
            require_choice(f"The severity of {rule}", level, Severity)


@dataclass(frozen=True, kw_only=True)
class DetectorOptions:
    """Which detector is trained, and how. None takes the preset's value."""

    model: ModelName = "oriented-rcnn"
    preset: Preset = "auto"  # `paper` on CUDA, `cpu` elsewhere
    epochs: int | None = None
    learning_rate: float | None = None
    scale: float | None = None
    tile: int | None = None  # after scaling, as is the overlap
    overlap: int | None = None
    flips: Flips | None = None
    scales: tuple[float, ...] = (1,)  # multiples of the scale, at each of which scenes are tiled
    rotation: float = 0  # the share of the tiles that are turned by a random angle
    round_classes: tuple[str, ...] = ROUND_CLASSES  # their tiles turn by right angles only
    ema: bool = False
    swa: int = 0  # the last epochs, whose weights are averaged

    def __post_init__(self) -> None:
        require_choice("--model", self.model, ModelName)
        require_scales(self.scales)
        if not 0 <= self.rotation <= 1:
            raise InputError(
                f"--rotation is {self.rotation:g}. It is the share of the tiles that are turned, "
                "from 0 to 1, and not an angle. 0.5 is usual."
            )
        require_range("--swa", self.swa, 0)
        require_choice("--preset", self.preset, Preset)
        require_range("--epochs", self.epochs, 1, 10_000)
        require_range("--learning-rate", self.learning_rate, 1e-9, 1)
        require_range("--scale", self.scale, 0.01, 4)
        require_range("--tile", self.tile, 64, 4096)
        if self.flips is not None:
            require_choice("--flips", self.flips, Flips)


@dataclass(frozen=True, kw_only=True)
class FusionOptions:
    """The views that each checkpoint takes of a scene, and how much its boxes count."""

    scales: tuple[float, ...] | None = None  # multiples of the scale; by default as in training
    flips: Flips = "none"
    weights: tuple[float, ...] | None = None  # one for each checkpoint; by default equal

    def __post_init__(self) -> None:
        if self.scales is not None:
            require_scales(self.scales)
        require_choice("--test-flips", self.flips, Flips)
        for weight in self.weights or ():
            require_range("A weight in --fusion-weights", weight, 0.001, 1000)


@dataclass(frozen=True, kw_only=True)
class LossOptions:
    """A detector's loss on class labels. By default it is plain cross-entropy."""

    dld: bool = False
    topk: float = 0.05
    el: float | None = None  # the end of early learning, in epochs; by default from the curve
    el_degree: int | None = None  # find that end by the paper's polynomial, of this degree
    decay: DecayForm = "falling"
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require_share("--topk", self.topk)
        require_range("--el", self.el, 0, 10_000)
        require_range("--el-degree", self.el_degree, 2, 6)
        require_choice("--decay", self.decay, DecayForm)
        require_range("--label-smoothing", self.label_smoothing, 0, 0.99)


@dataclass(frozen=True, kw_only=True)
class Grid:
    """What a study runs: every combination of these. The defaults are the published grid."""

    types: tuple[NoiseType, ...] = ("uniform", "asym")
    sparsities: tuple[float, ...] = (0.25, 0.75)  # one `asym` noise for each
    rates: tuple[float, ...] = (0.1, 0.3, 0.5, 0.7)
    imbalances: tuple[float, ...] = (1,)
    methods: tuple[MethodName, ...] = get_args(MethodName)
    seeds: int = 3  # how many
    seed: int = 0  # the first
    split: tuple[float, ...] = (80, 10, 10)

    def __post_init__(self) -> None:
        for name in ("types", "sparsities", "rates", "imbalances", "methods"):
            require_distinct(f"--{name}", getattr(self, name))
        for kind in self.types:
            require_choice("--types", kind, NoiseType)
        for method in self.methods:
            require_choice("--methods", method, MethodName)
        for share in self.sparsities:
            require_range("--sparsities", share, 0, 1)
        for share in self.rates:
            require_range("--rates", share, 0, 1)
        for ratio in self.imbalances:
            require_range("--imbalances", ratio, 1, 1_000_000)
        require_range("--seeds", self.seeds, 1, 1000)
        require_range("--seed", self.seed, 0)


@dataclass(frozen=True, kw_only=True)
class DetectorGrid:
    """What a detector study runs. The defaults are the paper's main table, with two more losses."""

    rates: tuple[float, ...] = (0, 0.2, 0.3, 0.4)
    losses: tuple[LossName, ...] = get_args(LossName)
    topks: tuple[float, ...] = ()  # for DLD, beside the paper's best at each rate
    offsets: tuple[int, ...] = ()  # of the start of decay, in periods, beside 0
    el: float | None = None  # the end of early learning, in epochs; by default from each curve
    seeds: int = 1  # how many
    seed: int = 0  # the first

    def __post_init__(self) -> None:
        require_distinct("--rates", self.rates)
        require_distinct("--losses", self.losses)
        for loss in self.losses:
            require_choice("--losses", loss, LossName)
        for option, shares in (("--rates", self.rates), ("--topks", self.topks)):
            for share in shares:
                require_share(option, share)
        require_range("--el", self.el, 0, 10_000)
        if (self.topks or self.offsets) and "dld" not in self.losses:
            raise InputError("--topks and --offsets vary DLD. Add dld to --losses.")
        require_range("--seeds", self.seeds, 1, 1000)
        require_range("--seed", self.seed, 0, 2**32 - self.seeds)
