"""Reading DINOv2's weights into a `VisionTransformer`, with no need of torch."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from labelclean.arrays import Floats
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone, fitting_weights
from labelclean.probe.vit import Operators, VisionTransformer
from labelclean.runtime.observer import Observer
from labelclean.runtime.weights import hub_weights


def load_transformer[Tokens](
    backbone: Backbone, operators: Operators[Tokens], blocks: Sequence[int], observer: Observer
) -> VisionTransformer[Tokens]:
    """Build the backbone from an engine's operators."""
    if (native := backbone.native) is None:
        raise InputError(f"{backbone.name} gives no patch tokens. Use a DINOv2 backbone.")
    file = backbone.weights_file or hub_weights(f"timm/{backbone.name}", native.revision, observer)
    with fitting_weights(backbone):
        return VisionTransformer(_Weights(file), native, operators, blocks)


class _Weights(Mapping[str, Floats]):
    """Reads each tensor when it is asked for, so that the floats are never all in memory."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored: Any = safe_open(file, "numpy")

    def __getitem__(self, name: str) -> Floats:
        if self._stored.get_slice(name).get_dtype() in ("F16", "F32", "F64"):
            return np.asarray(self._stored.get_tensor(name), dtype=np.float32)
        in_torch: Any = safe_open(self._file, "pt")  # NumPy has no bf16
        return np.asarray(in_torch.get_tensor(name).float().numpy())

    def __iter__(self) -> Iterator[str]:
        yield from self._stored.keys()

    def __len__(self) -> int:
        return len(self._stored.keys())
