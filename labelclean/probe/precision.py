"""Which arithmetic a backbone runs in. It is a part of every cache key.

A cached run imports no torch, so what only torch can answer is remembered for this machine.
"""

import json
import platform
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any, cast

from labelclean.probe.backbones import Backbone
from labelclean.runtime.cache import Cache
from labelclean.runtime.hardware import gpu_signs, has_amx, onednn_may_use
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions, Precision

# Twice the error of DINOv2-small, which costs it under half a point of accuracy.
MOST_INT8_ERROR = 0.3


def settle_precision(backbone: Backbone, options: EmbedOptions, observer: Observer) -> Precision:
    """Return the precision in which the backbone will run, which is never `auto`."""
    if options.precision not in ("auto", "int8"):
        return options.precision
    if options.precision == "int8":
        options = replace(options, device="cpu")
    elif _uses_gpu(options, observer) or has_amx() or backbone.native is None:
        return float_precision(options, observer)
    if not (obstacle := _int8_obstacle(backbone, options, observer)):
        return "int8"
    precision = float_precision(options, observer)
    tell = observer.warn if options.precision == "int8" else observer.info
    tell(f"Using {precision} and not int8: {obstacle}.")
    return precision


def float_precision(options: EmbedOptions, observer: Observer) -> Precision:
    """Return the precision for what runs in torch."""
    if options.precision not in ("auto", "int8"):
        return options.precision
    return cast(Precision, _torchs_choice(options, observer)["precision"])


def _uses_gpu(options: EmbedOptions, observer: Observer) -> bool:
    if options.device != "auto":
        return options.device != "cpu"
    return bool(gpu_signs() and _torchs_choice(options, observer)["device"] != "cpu")


def _torchs_choice(options: EmbedOptions, observer: Observer) -> Any:
    def ask() -> dict[str, str]:
        from labelclean.runtime.device import DTYPES, choose_device, choose_dtype

        device = choose_device(options.device, observer)
        names = {dtype: name for name, dtype in DTYPES.items()}
        return {"device": device.type, "precision": names[choose_dtype("auto", device)]}

    machine = [gpu_signs(), onednn_may_use("BF16", "AMX"), version("torch")]
    return _remembered(["device", options.device, *machine], ask, options, observer)


def _int8_obstacle(backbone: Backbone, options: EmbedOptions, observer: Observer) -> str:
    """Say why the backbone cannot run in int8. The tests check the published weights."""
    if backbone.native is None:
        return f"only DINOv2 runs in int8, and this is {backbone.name}"
    if backbone.weights_sha256 == backbone.native.weights_sha256:
        return ""

    def measure() -> float:
        from labelclean.probe.int8_check import int8_error

        return int8_error(backbone)

    question = ["int8 error", backbone.weights_sha256, version("onnxruntime")]
    if _remembered(question, measure, options, observer) <= MOST_INT8_ERROR:
        return ""
    return f"rounding changes the features of {backbone.weights_file} too much"


def _remembered(
    question: list[Any], ask: Callable[[], Any], options: EmbedOptions, observer: Observer
) -> Any:
    key = json.dumps([platform.node(), *question]).encode()
    with Cache(options.cache_dir, "machine", None, observer) as cache:
        for _, stored in cache.fetch([key]):
            return json.loads(stored)
        answer = ask()
        cache.store([(key, json.dumps(answer).encode())])
    return answer
