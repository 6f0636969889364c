"""Running a backbone over image files, as fast as the hardware allows."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from labelclean.arrays import Floats
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering, UnreadableImageError, render
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.networks import build_encoder
from labelclean.runtime.device import choose_device, choose_dtype, fitting_memory, reuse_memory
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import core_count, stream
from labelclean.search import thumbnail
from labelclean.settings import EmbedOptions

# A CPU is fastest on a batch that stays in its cache; a GPU wants a large one.
_CPU_BATCH_PIXELS = 16 * 112**2
_GPU_BATCH_PIXELS = 256 * 112**2
# Past this many Python threads, the interpreter lock costs more than another lane gains.
_MOST_LANES = 12


@dataclass(frozen=True)
class Batch:
    """A thumbnail and then features for each image that decoded, and the reasons of the rest."""

    embedded: list[Content]
    features: Floats
    faults: dict[bytes, str]


class Inference:
    """Embeds images in lanes. Each decodes its batch and then runs it, so the two overlap.

    On a CPU every lane has its own cores, which beats sharing all cores for every small operator.
    """

    def __init__(
        self, backbone: Backbone, rendering: Rendering, options: EmbedOptions, observer: Observer
    ) -> None:
        self._device = choose_device(options.device)
        self._dtype = choose_dtype(options.precision, self._device)
        self._encoder = build_encoder(backbone, self._device, self._dtype, observer)
        self._side_px, self._rendering = backbone.side_px, rendering
        on_cpu = self._device.type == "cpu"
        pixels = _CPU_BATCH_PIXELS if on_cpu else _GPU_BATCH_PIXELS
        self._batch_size = options.batch_size or max(2, pixels // backbone.side_px**2)
        self._turn = nullcontext() if on_cpu else threading.Lock()
        self._cores = torch.get_num_threads() if on_cpu else core_count()

    def __str__(self) -> str:
        return f"{self._device.type}, {str(self._dtype).removeprefix('torch.')}"

    def run(self, contents: list[Content]) -> Iterator[Batch]:
        """Yield the batches in order."""
        lanes = min(self._cores, _MOST_LANES)
        starts = range(0, len(contents), self._batch_size)
        batches = (contents[start : start + self._batch_size] for start in starts)
        threads = torch.get_num_threads()
        reuse_memory()
        try:
            yield from stream(
                self._embed, batches, lanes, lambda: torch.set_num_threads(self._cores // lanes)
            )
        finally:
            torch.set_num_threads(threads)

    def _embed(self, contents: list[Content]) -> Batch:
        embedded, images, faults = [], [], {}
        for content in contents:
            try:
                images.append(render(content.read(), content.file, self._side_px, self._rendering))
                embedded.append(content)
            except UnreadableImageError as error:
                faults[content.digest] = str(error)
        if not images:
            return Batch([], np.empty((0, 0), dtype=np.float16), faults)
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
        return Batch(embedded, np.hstack([thumbnails, features]), faults)
