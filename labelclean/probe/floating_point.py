"""A backbone in floating point, on any of torch's devices."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from labelclean.arrays import Floats, Pixels
from labelclean.probe.backbones import Backbone
from labelclean.probe.networks import Normaliser, timm_model
from labelclean.probe.transformer_weights import load_transformer
from labelclean.probe.vit import HEAD_WIDTH, NORM_EPSILON, Layer
from labelclean.runtime.device import describe, fitting_memory, reuse_memory
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import stream

# Past this many Python threads, the interpreter lock costs more than another worker gains.
_MOST_WORKERS = 12
# Up to here, plain matrix products beat the fused attention kernel on a CPU.
_PLAIN_ATTENTION_TOKENS = 300


class FloatEngine:
    """On a CPU each worker has its own cores, which is faster than sharing all for each operator.

    On a GPU two workers take turns, so that one prepares its batch while the other computes.
    """

    def __init__(
        self,
        backbone: Backbone,
        device: torch.device,
        dtype: torch.dtype,
        observer: Observer,
        blocks: Sequence[int] = (),
    ) -> None:
        self._device, self._dtype, self.on_cpu = device, dtype, device.type == "cpu"
        self._turn = nullcontext() if self.on_cpu else threading.Lock()
        if backbone.native or blocks:
            self._network = self._transformer(backbone, blocks, observer)
        else:
            with fitting_memory("Pass --device cpu."):
                self._network = self._from_timm(backbone, observer)

    def __str__(self) -> str:
        return describe(self._device, self._dtype)

    def __call__(self, pixels: Pixels) -> Floats:
        with self._turn, fitting_memory(), torch.inference_mode():
            return self._network(pixels).float().cpu().numpy()

    def map[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        threads = torch.get_num_threads()
        workers = min(threads, _MOST_WORKERS) if self.on_cpu else 2
        reuse_memory()
        try:
            yield from stream(
                work, jobs, workers, lambda: torch.set_num_threads(max(1, threads // workers))
            )
        finally:
            torch.set_num_threads(threads)

    def _transformer(
        self, backbone: Backbone, blocks: Sequence[int], observer: Observer
    ) -> Callable[[Pixels], Tensor]:
        operators = _TorchOperators(self._device, self._dtype)
        network = load_transformer(backbone, operators, blocks, observer)
        positions = lru_cache(16)(lambda size: operators.tensor(network.positions(*size)))
        return lambda pixels: network(
            operators.tensor(network.patches(pixels)), positions(pixels.shape[1:3])
        )

    def _from_timm(self, backbone: Backbone, observer: Observer) -> Callable[[Pixels], Tensor]:
        model = timm_model(backbone, observer).eval().to(self._device, self._dtype)
        config = model.pretrained_cfg
        normalise = Normaliser(config["mean"], config["std"], self._device)
        upload = partial(torch.as_tensor, device=self._device)
        return lambda pixels: model(normalise(upload(pixels)).to(self._dtype))


class _TorchOperators:
    """Runs each operator at once."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype

    def tensor(self, values: np.ndarray) -> Tensor:
        with fitting_memory("Pass a smaller --batch-size, or --device cpu."):
            return torch.as_tensor(values, device=self._device).to(self._dtype)

    def linear(self, weight: Floats, bias: Floats, quantise: bool = True) -> Layer[Tensor]:
        return partial(functional.linear, weight=self.tensor(weight), bias=self.tensor(bias))

    def after_gelu(self, weight: Floats, bias: Floats) -> Layer[Tensor]:
        linear = self.linear(weight, bias)
        return lambda tokens: linear(functional.gelu(tokens))

    def layer_norm(self, weight: Floats, bias: Floats) -> Layer[Tensor]:
        affine = self.tensor(weight), self.tensor(bias)
        return lambda tokens: functional.layer_norm(tokens, weight.shape, *affine, NORM_EPSILON)

    def prepend(self, token: Floats) -> Layer[Tensor]:
        first = self.tensor(token)
        return lambda tokens: torch.cat([first.expand(len(tokens), -1, -1), tokens], dim=1)

    def attention(self, query_key_value: Tensor, width: int, kept: int | None) -> Tensor:
        count, length, _ = query_key_value.shape
        heads = query_key_value.view(count, length, 3, -1, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        if heads.is_cpu and length <= _PLAIN_ATTENTION_TOKENS:
            query, key, value = heads.contiguous()
            attended = (query[:, :, :kept] @ key.mT).softmax(dim=-1) @ value
        else:
            query, key, value = heads
            attended = functional.scaled_dot_product_attention(
                query[:, :, :kept], key, value, scale=1.0
            )
        return torch.reshape(attended.transpose(1, 2), (count, -1, width))

    def add(self, fresh: Tensor, other: Tensor) -> Tensor:
        return fresh.add_(other)

    def between(self, tokens: Tensor, start: int, stop: int | None) -> Tensor:
        return tokens[:, start:stop]

    def mean(self, tokens: Tensor) -> Tensor:
        return tokens.mean(dim=1, keepdim=True, dtype=torch.float32)

    def side_by_side(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.float() for part in parts], dim=2)
