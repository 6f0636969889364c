"""Running a backbone over image files, as fast as the hardware allows."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np
import torch

from labelclean.arrays import Floats, Pixels
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.networks import build_encoder
from labelclean.probe.thumbnails import thumbnail
from labelclean.probe.vit import VisionTransformer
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

Job = TypeVar("Job")
Result = TypeVar("Result")


class Inference:
    """Runs a backbone on worker threads, while the next pictures are being decoded.

    On a CPU each worker has its own cores, which is faster than sharing all for each operator.
    With `blocks`, counted from 1, the output is the patch tokens after each, and not features.
    """

    def __init__(
        self,
        backbone: Backbone,
        options: EmbedOptions,
        observer: Observer,
        blocks: tuple[int, ...] = (),
    ) -> None:
        self._device = choose_device(options.device)
        self._dtype = choose_dtype(options.precision, self._device)
        self._encoder = build_encoder(backbone, self._device, self._dtype, observer)
        self._network = self._encoder.network
        if blocks:
            if not isinstance(self._network, VisionTransformer):
                raise InputError(f"{backbone.name} gives no patch tokens. Use a DINOv2 backbone.")
            self._network = partial(self._network.grids, blocks=blocks)
        on_cpu = self._device.type == "cpu"
        pixels = _CPU_BATCH_PIXELS if on_cpu else _GPU_BATCH_PIXELS
        self.batch_size = options.batch_size or max(2, pixels // backbone.side_px**2)
        self._turn = nullcontext() if on_cpu else threading.Lock()
        self._cores = torch.get_num_threads() if on_cpu else core_count()

    def __str__(self) -> str:
        return describe(self._device, self._dtype)

    def __call__(self, pixels: Pixels) -> Floats:
        """Map (n, height, width, 3) bytes to (n, values) features, or to patch tokens.

        Those are (n, rows, columns, blocks * width), from sides that are multiples of a patch.
        """
        with self._turn, fitting_memory(), torch.inference_mode():
            inputs = self._encoder.normalise(torch.tensor(pixels)).to(self._dtype)
            outputs = self._network(inputs).float().cpu().numpy()
        if not (np.abs(outputs) < np.finfo(np.float16).max).all():  # as the cache stores them
            raise InputError(
                f"The backbone's features are not finite ({self}). "
                "Try --precision fp32, and check the weights."
            )
        return outputs

    def map(self, work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Yield work(job) in order, from the worker threads. `work` calls this object."""
        workers = min(self._cores, _MOST_WORKERS) if self._device.type == "cpu" else 2
        threads = torch.get_num_threads()
        reuse_memory()
        try:
            yield from stream(
                work, jobs, workers, lambda: torch.set_num_threads(max(1, self._cores // workers))
            )
        finally:
            torch.set_num_threads(threads)

    def run(self, pictures: Iterator[tuple[int, Pixels]]) -> Iterator[tuple[list[int], Floats]]:
        """Yield batches of positions, each with a thumbnail and then its features."""
        return self.map(self._embed, iter(lambda: list(islice(pictures, self.batch_size)), []))

    def _embed(self, batch: list[tuple[int, Pixels]]) -> tuple[list[int], Floats]:
        images = np.stack([image for _, image in batch])
        thumbnails = np.stack([thumbnail(image) for image in images])
        return [position for position, _ in batch], np.hstack([thumbnails, self(images)])
