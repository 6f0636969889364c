"""Find wrong labels in image datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from labelclean.errors import InputError
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions, Grid, MethodOptions, ReadOptions, TrainOptions

if TYPE_CHECKING:
    from labelclean.workflows.bench import Study, bench
    from labelclean.workflows.demo import demo
    from labelclean.workflows.detect import Detection, detect
    from labelclean.workflows.export import Export, export
    from labelclean.workflows.inject import Injection, inject
    from labelclean.workflows.train import Training, train

__version__ = "0.1.0"
__all__ = [
    "Detection",
    "EmbedOptions",
    "Export",
    "Grid",
    "Injection",
    "InputError",
    "MethodOptions",
    "Observer",
    "ReadOptions",
    "Study",
    "TrainOptions",
    "Training",
    "bench",
    "demo",
    "detect",
    "export",
    "inject",
    "train",
]

# Loaded on first use, so that the command line starts without pandas.
_WORKFLOW_OF = {
    "bench": "bench",
    "Study": "bench",
    "train": "train",
    "Training": "train",
    "demo": "demo",
    "detect": "detect",
    "Detection": "detect",
    "export": "export",
    "Export": "export",
    "inject": "inject",
    "Injection": "inject",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _WORKFLOW_OF:
            raise AttributeError(f"module 'labelclean' has no attribute {name!r}")
        return getattr(import_module(f"labelclean.workflows.{_WORKFLOW_OF[name]}"), name)
