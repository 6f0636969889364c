"""What `detect` or `check` was asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from labelclean.errors import InputError
from labelclean.settings import (
    Action,
    AnyPath,
    EmbedOptions,
    GateOptions,
    MethodName,
    MethodOptions,
    Numbers,
    ReadOptions,
    TrainOptions,
    each_path,
    require_choice,
    require_range,
)

_DEFAULTS = {
    "gate": GateOptions(),
    "reading": ReadOptions(),
    "embedding": EmbedOptions(),
    "training": TrainOptions(),
    "parameters": MethodOptions(),
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments that `detect` and `check` document."""

    data: AnyPath | Any | None
    method: MethodName
    action: Action | None
    fix: Sequence[str]
    by: Sequence[str]
    features: Numbers | None
    pred_probs: Numbers | None
    predictions: AnyPath | None
    from_train: AnyPath | None
    decisions: Sequence[AnyPath]
    report_limit: int
    seed: int
    gate: GateOptions
    reading: ReadOptions
    embedding: EmbedOptions
    training: TrainOptions
    parameters: MethodOptions

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Pick the request out of a command's arguments, and fill in the default options."""
        given = {field.name: arguments[field.name] for field in fields(cls)}
        for name, default in _DEFAULTS.items():
            given[name] = given[name] or default
        given["by"] = [given["by"]] if isinstance(given["by"], str) else given["by"]
        given["decisions"] = each_path(given["decisions"])
        return cls(**given)

    def __post_init__(self) -> None:
        require_choice("--method", self.method, MethodName)
        if self.action is not None:
            require_choice("--action", self.action, Action)
        require_range("--seed", self.seed, 0)
        require_range("--report-limit", self.report_limit, 0, 100_000)
        needs_training = self.method not in ("posterior", "cl")
        if needs_training and self.pred_probs is not None and not self.from_train:
            raise InputError(
                f"--method {self.method} watches a model train, so it cannot use --pred-probs. "
                "Pass --features instead, or choose posterior or cl."
            )

    @property
    def has_numbers(self) -> bool:
        return self.features is not None or self.pred_probs is not None

    @property
    def uses_images(self) -> bool:
        return not (self.has_numbers or self.from_train)
