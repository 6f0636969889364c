"""Find wrong labels in image datasets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from labelclean.errors import InputError
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions, ReadOptions

if TYPE_CHECKING:
    from labelclean.workflows.demo import demo
    from labelclean.workflows.detect import Detection, detect
    from labelclean.workflows.inject import Injection, inject

__version__ = "0.1.0"
__all__ = [
    "Detection",
    "EmbedOptions",
    "Injection",
    "InputError",
    "Observer",
    "ReadOptions",
    "demo",
    "detect",
    "inject",
]

# Loaded on first use, so that the command line starts without pandas.
_WORKFLOW_OF = {
    "demo": "demo",
    "detect": "detect",
    "Detection": "detect",
    "inject": "inject",
    "Injection": "inject",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _WORKFLOW_OF:
            raise AttributeError(f"module 'labelclean' has no attribute {name!r}")
        return getattr(import_module(f"labelclean.workflows.{_WORKFLOW_OF[name]}"), name)
