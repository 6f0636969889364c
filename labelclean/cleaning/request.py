"""What `detect` or `check` was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from labelclean.errors import InputError
from labelclean.settings import (
    Action,
    AnyPath,
    EmbedOptions,
    GateOptions,
    MethodName,
    MethodOptions,
    ReadOptions,
    TrainOptions,
    require_choice,
    require_range,
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments that `detect` and `check` document."""

    data: AnyPath | None
    method: MethodName
    action: Action | None
    fix: Sequence[str]
    features: AnyPath | None
    pred_probs: AnyPath | None
    from_train: AnyPath | None
    decisions: Sequence[AnyPath]
    report_limit: int
    seed: int
    gate: GateOptions
    reading: ReadOptions
    embedding: EmbedOptions
    training: TrainOptions
    parameters: MethodOptions

    def __post_init__(self) -> None:
        require_choice("--method", self.method, MethodName)
        if self.action is not None:
            require_choice("--action", self.action, Action)
        require_range("--seed", self.seed, 0)
        require_range("--report-limit", self.report_limit, 0, 100_000)
        if self.pred_probs and not self.from_train and self.method not in ("posterior", "cl"):
            raise InputError(
                f"--method {self.method} watches a model train, so it cannot use --pred-probs. "
                "Pass --features instead, or choose posterior or cl."
            )

    @property
    def uses_images(self) -> bool:
        return not (self.features or self.pred_probs or self.from_train)
