"""Running a backbone over pictures, as fast as the hardware allows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Protocol

import numpy as np

from labelclean.arrays import Floats, Pixels
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.int8 import Int8Engine
from labelclean.probe.precision import settle_precision
from labelclean.probe.thumbnails import thumbnail
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions

# A CPU is fastest on a batch that stays in its cache; a GPU wants a large one.
_CPU_BATCH_PIXELS = 12 * 112**2
_GPU_BATCH_PIXELS = 256 * 112**2


class _Engine(Protocol):
    """A network in one precision, and the threads that suit it."""

    on_cpu: bool

    def __call__(self, pixels: Pixels) -> Floats: ...

    def map[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result]: ...


class Inference:
    """Runs a backbone on worker threads, while the next pictures are being decoded.

    With `blocks`, counted from 1, the output is the patch tokens after each, and not features.
    """

    def __init__(
        self,
        backbone: Backbone,
        options: EmbedOptions,
        observer: Observer,
        blocks: tuple[int, ...] = (),
    ) -> None:
        self._engine = _engine_for(backbone, options, observer, blocks)
        self._patch_px = backbone.native.patch_px if blocks and backbone.native else None
        pixels = _CPU_BATCH_PIXELS if self._engine.on_cpu else _GPU_BATCH_PIXELS
        self.batch_size = options.batch_size or max(2, pixels // backbone.side_px**2)

    def __str__(self) -> str:
        return str(self._engine)

    def __call__(self, pixels: Pixels) -> Floats:
        """Map (n, height, width, 3) bytes to (n, values) features, or to patch tokens.

        Those are (n, rows, columns, blocks * width), from sides that are multiples of a patch.
        """
        outputs = self._engine(pixels)
        if not (np.abs(outputs) < np.finfo(np.float16).max).all():  # as the cache stores them
            raise InputError(
                f"The backbone's features are not finite ({self}). "
                "Try --precision fp32, and check the weights."
            )
        grid = [px // self._patch_px for px in pixels.shape[1:3]] if self._patch_px else []
        return outputs.reshape(len(pixels), *grid, -1)

    def map[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        """Yield work(job) in order, from the worker threads. `work` calls this object."""
        return self._engine.map(work, jobs)

    def run(self, pictures: Iterator[tuple[int, Pixels]]) -> Iterator[tuple[list[int], Floats]]:
        """Yield batches of positions, each with a thumbnail and then its features."""
        return self.map(self._embed, iter(lambda: list(islice(pictures, self.batch_size)), []))

    def _embed(self, batch: list[tuple[int, Pixels]]) -> tuple[list[int], Floats]:
        images = np.stack([image for _, image in batch])
        thumbnails = np.stack([thumbnail(image) for image in images])
        return [position for position, _ in batch], np.hstack([thumbnails, self(images)])


def _engine_for(
    backbone: Backbone, options: EmbedOptions, observer: Observer, blocks: tuple[int, ...]
) -> _Engine:
    precision = settle_precision(backbone, options, observer)
    if precision == "int8":
        return Int8Engine(backbone, observer, blocks)
    from labelclean.probe.floating_point import FloatEngine
    from labelclean.runtime.device import DTYPES, choose_device

    device = choose_device(options.device, observer)
    return FloatEngine(backbone, device, DTYPES[precision], observer, blocks)
