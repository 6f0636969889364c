"""DINOv2's forward pass, straight from timm's weights.

It is written once, over a few operators. torch runs them in floating point, and ONNX Runtime in
integers. Bypassing timm saves its import, and lets the last block skip unused tokens.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelclean.arrays import Floats, Pixels
from labelclean.probe.backbones import NativeBackbone

HEAD_WIDTH = 64
NORM_EPSILON = 1e-6
_MID_GREY = 128

# `Tokens` are an engine's (n, length, width) values.
type Layer[Tokens] = Callable[[Tokens], Tokens]


class Operators[Tokens](Protocol):
    """What an engine provides. Those that take weights return a layer, and prepare them once."""

    def linear(self, weight: Floats, bias: Floats, quantise: bool = True) -> Layer[Tokens]: ...

    def layer_norm(self, weight: Floats, bias: Floats) -> Layer[Tokens]: ...

    def prepend(self, token: Floats) -> Layer[Tokens]: ...

    def after_gelu(self, weight: Floats, bias: Floats) -> Layer[Tokens]:
        """Return GELU followed by a linear layer."""

    def attention(self, query_key_value: Tokens, width: int, kept: int | None) -> Tokens:
        """Attend from the first `kept` tokens. The queries are scaled already."""

    def add(self, fresh: Tokens, other: Tokens) -> Tokens:
        """Return the sum, which may overwrite `fresh`."""

    def between(self, tokens: Tokens, start: int, stop: int | None) -> Tokens: ...

    def mean(self, tokens: Tokens) -> Tokens:
        """Average the tokens into one."""

    def side_by_side(self, parts: Sequence[Tokens]) -> Tokens: ...


class _VitBlock[Tokens](NamedTuple):
    attention_norm: Layer[Tokens]
    query_key_value: Layer[Tokens]
    attention_out: Layer[Tokens]
    mlp_norm: Layer[Tokens]
    mlp_in: Layer[Tokens]
    mlp_out: Layer[Tokens]


class VisionTransformer[Tokens]:
    """Maps patches to one token of features from several depths.

    Early blocks keep the colour and texture that the last one has learnt to ignore, and that
    aerial, medical and industrial classes often differ by. With `blocks`, counted from 1, the
    output is the patch tokens after each of them instead, and later blocks are left out.
    """

    def __init__(
        self,
        weights: Mapping[str, Floats],
        record: NativeBackbone,
        operators: Operators[Tokens],
        blocks: Sequence[int] = (),
    ) -> None:
        def affine(name: str, scale: Floats | None = None) -> tuple[Floats, Floats]:
            weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            return (weight, bias) if scale is None else (weight * scale[:, None], bias * scale)

        def block(name: str) -> _VitBlock[Tokens]:
            return _VitBlock(
                operators.layer_norm(*affine(f"{name}.norm1")),
                operators.linear(*affine(f"{name}.attn.qkv", query_scale)),
                operators.linear(*affine(f"{name}.attn.proj", weights[f"{name}.ls1.gamma"])),
                operators.layer_norm(*affine(f"{name}.norm2")),
                operators.linear(*affine(f"{name}.mlp.fc1")),
                operators.after_gelu(*affine(f"{name}.mlp.fc2", weights[f"{name}.ls2.gamma"])),
            )

        self._operators, self._record, self._grids = operators, record, blocks
        self._width = weights["cls_token"].shape[-1]
        query_scale = np.ones(3 * self._width, dtype=np.float32)
        query_scale[: self._width] = HEAD_WIDTH**-0.5
        depth = max(blocks, default=sum(name.endswith("attn.qkv.weight") for name in weights))
        self._blocks = [block(f"blocks.{n}") for n in range(depth)]
        self._embed = operators.linear(
            *_from_levels(*affine("patch_embed.proj"), record), quantise=False
        )
        self._final_norm = operators.layer_norm(*affine("norm"))
        positions = weights["pos_embed"][0]
        self._with_class_token = operators.prepend(weights["cls_token"] + positions[0])
        side = round((len(positions) - 1) ** 0.5)
        self._positions = positions[1:].reshape(side, side, self._width)

    def patches(self, pixels: Pixels) -> NDArray[np.int8]:
        """Cut (n, height, width, 3) pictures into (n, length, values) levels about mid-grey."""
        (count, height, width, _), px = pixels.shape, self._record.patch_px
        cells = pixels.reshape(count, height // px, px, width // px, px * 3).swapaxes(2, 3)
        return (cells.reshape(count, -1, px * px * 3) ^ np.uint8(_MID_GREY)).view(np.int8)

    def positions(self, height: int, width: int) -> Floats:
        """Fit the position embeddings to a picture of this size, as timm does."""
        trained = len(self._positions)
        down, across = (_bicubic(trained, px // self._record.patch_px) for px in (height, width))
        return np.asarray(across @ np.tensordot(down, self._positions, 1)).reshape(-1, self._width)

    def __call__(self, patches: Tokens, positions: Tokens) -> Tokens:
        operators, outputs = self._operators, []
        tokens = self._with_class_token(operators.add(self._embed(patches), positions))
        for depth, block in enumerate(self._blocks, 1):
            class_only = not self._grids and depth == len(self._blocks)
            tokens = self._run(block, tokens, kept=1 if class_only else None)
            if class_only:
                outputs.append(self._final_norm(tokens))
            elif depth in (self._grids or self._record.taps):
                tapped = self._final_norm(tokens)
                grid = operators.between(tapped, 1, None)
                if self._grids:
                    outputs.append(grid)
                else:
                    outputs += [operators.between(tapped, 0, 1), operators.mean(grid)]
        return operators.side_by_side(outputs)

    def _run(self, block: _VitBlock[Tokens], tokens: Tokens, kept: int | None) -> Tokens:
        """Apply a block, computing its output for the first `kept` tokens only."""
        operators = self._operators
        mixed = block.query_key_value(block.attention_norm(tokens))
        attended = block.attention_out(operators.attention(mixed, self._width, kept))
        tokens = operators.add(attended, operators.between(tokens, 0, kept) if kept else tokens)
        return operators.add(block.mlp_out(block.mlp_in(block.mlp_norm(tokens))), tokens)


def _from_levels(weight: Floats, bias: Floats, record: NativeBackbone) -> tuple[Floats, Floats]:
    """Fold the normalisation of each band into the patches' (width, 3, px, px) projection."""
    weight = weight.transpose(0, 2, 3, 1) / (255 * np.array(record.band_std))
    bias = bias + (weight * (_MID_GREY - 255 * np.array(record.band_mean))).sum(axis=(1, 2, 3))
    return weight.reshape(len(weight), -1).astype(np.float32), bias.astype(np.float32)


def _bicubic(source: int, target: int) -> Floats:
    """Return the (target, source) matrix of antialiased bicubic resampling."""
    identity = Image.fromarray(np.eye(source, dtype=np.float32))
    return np.asarray(identity.resize((source, target), Image.Resampling.BICUBIC))
