"""DINOv2's forward pass, straight from timm's weights.

Bypassing timm saves its import, and lets the last block skip the tokens that are not used.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from labelclean.probe.backbones import NativeBackbone

_HEAD_WIDTH = 64
_NORM_EPSILON = 1e-6
# Up to here, plain matrix products beat the fused attention kernel on a CPU.
_PLAIN_ATTENTION_TOKENS = 300


class _Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class _VitBlock(NamedTuple):
    attention_norm: _Affine
    query_key_value: _Affine
    attention_out: _Affine
    mlp_norm: _Affine
    mlp_in: _Affine
    mlp_out: _Affine


class VisionTransformer:
    """Maps normalised (n, 3, height, width) images to features from several depths.

    Early blocks keep the colour and texture that the last one has learnt to ignore, and that
    aerial, medical and industrial classes often differ by.
    """

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        record: NativeBackbone,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        def affine(name: str, scale: Tensor | None = None) -> _Affine:
            weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
            if scale is not None:
                weight, bias = weight * scale[:, None], bias * scale
            weight = weight.flatten(1) if weight.dim() > 1 else weight
            return _Affine(weight.to(device, dtype), bias.to(device, dtype))

        self._width = weights["cls_token"].shape[-1]
        self._patch_px, self._taps = record.patch_px, record.taps
        query_scale = torch.ones(3 * self._width)
        query_scale[: self._width] = _HEAD_WIDTH**-0.5
        depth = sum(name.endswith("attn.qkv.weight") for name in weights)
        self._blocks = [
            _VitBlock(
                affine(f"blocks.{n}.norm1"),
                affine(f"blocks.{n}.attn.qkv", query_scale),
                affine(f"blocks.{n}.attn.proj", weights[f"blocks.{n}.ls1.gamma"]),
                affine(f"blocks.{n}.norm2"),
                affine(f"blocks.{n}.mlp.fc1"),
                affine(f"blocks.{n}.mlp.fc2", weights[f"blocks.{n}.ls2.gamma"]),
            )
            for n in range(depth)
        ]
        self._patches = affine("patch_embed.proj")
        self._final_norm = affine("norm")
        positions = weights["pos_embed"].float()
        self._class_token = (weights["cls_token"] + positions[:, :1]).to(device, dtype)
        self._positions = lru_cache(16)(
            lambda rows, columns: _resample(positions[:, 1:], rows, columns).to(device, dtype)
        )

    def grids(self, images: Tensor, blocks: Sequence[int]) -> Tensor:
        """Return (n, rows, columns, blocks * width) patch tokens. Blocks count from 1."""
        tokens, tapped = self._tokens(images), []
        for depth, block in enumerate(self._blocks[: max(blocks)], 1):
            tokens = self._run(block, tokens, kept=tokens.shape[1])
            if depth in blocks:
                tapped.append(self._norm(tokens[:, 1:], self._final_norm))
        return torch.unflatten(torch.cat(tapped, dim=2), 1, (images.shape[2] // self._patch_px, -1))

    def _tokens(self, images: Tensor) -> Tensor:
        count, (rows, columns) = len(images), (px // self._patch_px for px in images.shape[2:])
        patches = images.reshape(count, 3, rows, self._patch_px, columns, self._patch_px)
        patches = patches.permute(0, 2, 4, 1, 3, 5).reshape(count, rows * columns, -1)
        tokens = functional.linear(patches, *self._patches).add_(self._positions(rows, columns))
        return torch.cat([self._class_token.expand(count, -1, -1), tokens], dim=1)

    def __call__(self, images: Tensor) -> Tensor:
        tokens = self._tokens(images)
        features = []
        for depth, block in enumerate(self._blocks[:-1], 1):
            tokens = self._run(block, tokens, kept=tokens.shape[1])
            if depth in self._taps:
                tapped = self._norm(tokens, self._final_norm).float()
                features += [tapped[:, 0], tapped[:, 1:].mean(dim=1)]
        class_token = self._run(self._blocks[-1], tokens, kept=1)
        features.append(self._norm(class_token, self._final_norm)[:, 0].float())
        return torch.cat(features, dim=1)

    def _run(self, block: _VitBlock, tokens: Tensor, kept: int) -> Tensor:
        """Apply a block, computing its output for the first `kept` tokens only."""
        count, length, _ = tokens.shape
        mixed = functional.linear(self._norm(tokens, block.attention_norm), *block.query_key_value)
        heads = mixed.view(count, length, 3, -1, _HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        if tokens.is_cpu and length <= _PLAIN_ATTENTION_TOKENS:
            query, key, value = heads.contiguous()
            attended = (query[:, :, :kept] @ key.mT).softmax(dim=-1) @ value
        else:
            query, key, value = heads
            attended = functional.scaled_dot_product_attention(
                query[:, :, :kept], key, value, scale=1.0
            )
        attended = attended.transpose(1, 2).reshape(count, kept, self._width)
        tokens = functional.linear(attended, *block.attention_out).add_(tokens[:, :kept])
        hidden = functional.linear(self._norm(tokens, block.mlp_norm), *block.mlp_in)
        return functional.linear(functional.gelu(hidden), *block.mlp_out).add_(tokens)

    def _norm(self, tokens: Tensor, norm: _Affine) -> Tensor:
        return functional.layer_norm(tokens, (self._width,), *norm, _NORM_EPSILON)


def _resample(positions: Tensor, rows: int, columns: int) -> Tensor:
    """Fit (1, n², width) position embeddings to a grid of another size, as timm does."""
    trained = round(positions.shape[1] ** 0.5)
    grid = positions.reshape(1, trained, trained, -1).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, size=(rows, columns), mode="bicubic", antialias=True)
    return grid.flatten(2).transpose(1, 2).contiguous()
