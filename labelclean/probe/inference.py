"""Running a backbone over image files, as fast as the hardware allows."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch

from labelclean.arrays import Floats, Pixels
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.networks import build_encoder
from labelclean.probe.thumbnails import thumbnail
from labelclean.runtime.device import (
    choose_device,
    choose_dtype,
    describe,
    fitting_memory,
    reuse_memory,
)
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import core_count, stream
from labelclean.settings import EmbedOptions

# A CPU is fastest on a batch that stays in its cache; a GPU wants a large one.
_CPU_BATCH_PIXELS = 16 * 112**2
_GPU_BATCH_PIXELS = 256 * 112**2
# Past this many Python threads, the interpreter lock costs more than another worker gains.
_MOST_WORKERS = 12


class Inference:
    """Embeds pictures on worker threads, while the next ones are being decoded.

    On a CPU each worker has its own cores, which is faster than sharing all for each operator.
    """

    def __init__(self, backbone: Backbone, options: EmbedOptions, observer: Observer) -> None:
        self._device = choose_device(options.device)
        self._dtype = choose_dtype(options.precision, self._device)
        self._encoder = build_encoder(backbone, self._device, self._dtype, observer)
        on_cpu = self._device.type == "cpu"
        pixels = _CPU_BATCH_PIXELS if on_cpu else _GPU_BATCH_PIXELS
        self._batch_size = options.batch_size or max(2, pixels // backbone.side_px**2)
        self._turn = nullcontext() if on_cpu else threading.Lock()
        self._cores = torch.get_num_threads() if on_cpu else core_count()

    def __str__(self) -> str:
        return describe(self._device, self._dtype)

    def run(self, pictures: Iterator[tuple[int, Pixels]]) -> Iterator[tuple[list[int], Floats]]:
        """Yield batches of positions, each with a thumbnail and then its features."""
        workers = min(self._cores, _MOST_WORKERS) if self._device.type == "cpu" else 2
        batches = iter(lambda: list(islice(pictures, self._batch_size)), [])
        threads = torch.get_num_threads()
        reuse_memory()
        try:
            yield from stream(
                self._embed,
                batches,
                workers,
                lambda: torch.set_num_threads(max(1, self._cores // workers)),
            )
        finally:
            torch.set_num_threads(threads)

    def _embed(self, batch: list[tuple[int, Pixels]]) -> tuple[list[int], Floats]:
        images = [image for _, image in batch]
        pixels = torch.from_numpy(np.stack(images))
        with self._turn, fitting_memory(), torch.inference_mode():
            inputs = self._encoder.normalise(pixels).to(self._dtype)
            features = self._encoder.network(inputs).half().cpu().numpy()
        if not np.isfinite(features).all():
            raise InputError(
                f"The backbone's features are not finite ({self}). "
                "Try --precision fp32, and check the weights."
            )
        thumbnails = np.stack([thumbnail(image) for image in images]).astype(np.float16)
        return [position for position, _ in batch], np.hstack([thumbnails, features])
