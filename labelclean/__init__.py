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
    from labelclean.api.check import Check, check
    from labelclean.api.demo import demo
    from labelclean.api.detect import detect
    from labelclean.api.eval_det import DetectorEvaluation, eval_det
    from labelclean.api.export import Export, export
    from labelclean.api.inject import Injection, inject
    from labelclean.api.predict_det import Prediction, predict_det
    from labelclean.api.train import Training, train
    from labelclean.api.train_det import DetectorTraining, train_det
    from labelclean.cleaning.outputs import Detection
    from labelclean.detector.training.decay import dld_loss
    from labelclean.detector.training.endpoint import early_learning_end
    from labelclean.study.bench import Study, bench
    from labelclean.study.bench_det import DetectorStudy, bench_det

__version__ = "0.4.0"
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
    "detector.training.decay": ("dld_loss",),
    "detector.training.endpoint": ("early_learning_end",),
    "study.bench": ("bench", "Study"),
    "study.bench_det": ("bench_det", "DetectorStudy"),
    "api.check": ("check", "Check"),
    "api.demo": ("demo",),
    "api.detect": ("detect",),
    "cleaning.outputs": ("Detection",),
    "api.eval_det": ("eval_det", "DetectorEvaluation"),
    "api.export": ("export", "Export"),
    "api.inject": ("inject", "Injection"),
    "api.predict_det": ("predict_det", "Prediction"),
    "api.train": ("train", "Training"),
    "api.train_det": ("train_det", "DetectorTraining"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"labelclean.{module}"), name)
        raise AttributeError(f"module 'labelclean' has no attribute {name!r}")
