"""Find wrong labels in image datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from labelclean.errors import InputError
from labelclean.runtime.observer import Observer
from labelclean.settings import (
    DetectorGrid,
    DetectorOptions,
    EmbedOptions,
    FusionOptions,
    GateOptions,
    Grid,
    LossOptions,
    MethodOptions,
    ReadOptions,
    TrainOptions,
)

if TYPE_CHECKING:
    from labelclean.detector.decay import dld_loss, early_learning_end
    from labelclean.workflows.bench import Study, bench
    from labelclean.workflows.bench_det import DetectorStudy, bench_det
    from labelclean.workflows.check import Check, check
    from labelclean.workflows.demo import demo
    from labelclean.workflows.detect import detect
    from labelclean.workflows.eval_det import DetectorEvaluation, eval_det
    from labelclean.workflows.export import Export, export
    from labelclean.workflows.inject import Injection, inject
    from labelclean.workflows.predict_det import Prediction, predict_det
    from labelclean.workflows.results import Detection
    from labelclean.workflows.train import Training, train
    from labelclean.workflows.train_det import DetectorTraining, train_det

__version__ = "0.3.0"
__all__ = [
    "Check",
    "Detection",
    "DetectorEvaluation",
    "DetectorGrid",
    "DetectorOptions",
    "DetectorStudy",
    "DetectorTraining",
    "EmbedOptions",
    "Export",
    "FusionOptions",
    "GateOptions",
    "Grid",
    "Injection",
    "InputError",
    "LossOptions",
    "MethodOptions",
    "Observer",
    "Prediction",
    "ReadOptions",
    "Study",
    "TrainOptions",
    "Training",
    "bench",
    "bench_det",
    "check",
    "demo",
    "detect",
    "dld_loss",
    "early_learning_end",
    "eval_det",
    "export",
    "inject",
    "predict_det",
    "train",
    "train_det",
]

# Loaded on first use, so that the command line starts without pandas.
_NAMES_IN = {
    "detector.decay": ("dld_loss", "early_learning_end"),
    "workflows.bench": ("bench", "Study"),
    "workflows.bench_det": ("bench_det", "DetectorStudy"),
    "workflows.check": ("check", "Check"),
    "workflows.demo": ("demo",),
    "workflows.detect": ("detect",),
    "workflows.results": ("Detection",),
    "workflows.eval_det": ("eval_det", "DetectorEvaluation"),
    "workflows.export": ("export", "Export"),
    "workflows.inject": ("inject", "Injection"),
    "workflows.predict_det": ("predict_det", "Prediction"),
    "workflows.train": ("train", "Training"),
    "workflows.train_det": ("train_det", "DetectorTraining"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"labelclean.{module}"), name)
        raise AttributeError(f"module 'labelclean' has no attribute {name!r}")
