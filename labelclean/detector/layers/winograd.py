"""3x3 convolutions by Winograd's algorithm (Lavin and Gray 2016), for a CPU in fp32.

They are most of a training step there. Each square of the output comes from a patch of the input
that is two cells wider. Once patches and filters are transformed, convolving them is a matrix
product with up to four times fewer terms.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import ceil
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_SIDES = (2, 3, 4)  # of the squares
# Where the polynomials are evaluated, besides at infinity. These keep rounding errors near 1e-6.
_POINTS = (0, 1, -1, 2, -0.5)
_FEWEST_CHANNELS = 64  # with fewer, the transforms cost more than they save
_FILTER_COST = 40  # transforming the filters takes as long as convolving this many patches
# What is transformed at once must stay in the processor's cache.
_SQUARES_AT_ONCE, _FILTERS_AT_ONCE = 384, 1 << 15


def use_winograd(network: nn.Module) -> None:
    """Change how a network's 3x3 convolutions are computed. Their weights stay as they are."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and layer.kernel_size == (3, 3)
            and layer.stride == layer.padding == layer.dilation == (1, 1)
            and (layer.groups, layer.padding_mode) == (1, "zeros")
        ):
            layer.__class__ = _Convolution


def convolve_3x3(maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `conv2d` with a padding of one, by whichever algorithm is faster."""
    count, _, height, width = maps.shape
    costs = {
        side: (side + 2) ** 2 * (count * ceil(height / side) * ceil(width / side) + _FILTER_COST)
        for side in _SIDES
    }
    side = min(costs, key=costs.__getitem__)
    saves = min(weight.shape[:2]) >= _FEWEST_CHANNELS and costs[side] < 9 * count * height * width
    is_fp32 = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (saves and is_fp32 and maps.is_cpu):
        return functional.conv2d(maps, weight, bias, padding=1)
    convolved: Tensor = _Winograd.apply(maps, weight, side)
    return convolved if bias is None else convolved.add_(bias[:, None, None])


class _Convolution(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        return convolve_3x3(maps, self.weight, self.bias)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, side: int) -> Tensor:
        context.save_for_backward(maps, weight)
        context.side = side
        output = _new_maps(maps, len(weight))
        for rows, patches in _strips(maps, side):
            for channels, filters in _filters(weight, _transforms(side).of_filter):
                _write(output[:, channels, rows], patches @ filters.mT, side)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        """Convolve the gradient with the reversed filters. Its patches give their gradient too."""
        (maps, weight), side = context.saved_tensors, context.side
        of_reversed = _transforms(side).of_filter.flip(1)
        by_maps = _new_maps(gradient, maps.shape[1])
        by_taps = weight.new_empty(len(weight), 9, maps.shape[1])
        for rows, patches in _strips(gradient, side):
            squares = _transformed(_padded(maps, rows, side, 0), _transforms(side).of_square, side)
            products = torch.empty_like(squares)
            for channels, filters in _filters(weight, of_reversed):
                own = patches[..., channels]
                products.baddbmm_(own, filters, beta=int(channels.start > 0))
                by_filters = (own.mT @ squares).transpose(0, 1)
                back = of_reversed.T.expand(len(by_filters), -1, -1)
                by_taps[channels].baddbmm_(back, by_filters, beta=int(rows.start > 0))
            _write(by_maps[:, :, rows], products, side)
        return by_maps, by_taps.unflatten(1, (3, 3)).permute(0, 3, 1, 2), None


class _Transforms(NamedTuple):
    of_patch: Tensor  # along one axis
    of_square: Tensor  # along one axis
    of_filter: Tensor  # of its nine taps at once


@lru_cache
def _transforms(side: int) -> _Transforms:
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.float64, device="cpu")

    def evaluating(terms: int) -> Tensor:
        at_infinity = torch.eye(terms, device="cpu")[-1:]
        return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])

    return _Transforms(
        evaluating(side + 2).inverse().T.float(),
        evaluating(side).float(),
        torch.kron(evaluating(3), evaluating(3)).float(),
    )


def _filters(weight: Tensor, matrix: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield some output channels at a time, with their transformed (points, outputs, inputs)."""
    step = ceil(_FILTERS_AT_ONCE * torch.get_num_threads() / weight.shape[1])
    for first in range(0, len(weight), step):
        channels = slice(first, first + step)
        taps = weight[channels].permute(0, 2, 3, 1).flatten(1, 2)
        yield channels, matrix.expand(len(taps), -1, -1).bmm(taps).transpose(0, 1)


def _strips(maps: Tensor, side: int) -> Iterator[tuple[slice, Tensor]]:
    """Yield some rows at a time, with their transformed patches."""
    height = maps.shape[2]
    count = max(1, round(maps[:, 0].numel() / side**2 / _SQUARES_AT_ONCE))
    step = side * ceil(height / side / count)
    for top in range(0, height, step):
        rows = slice(top, min(top + step, height))
        yield rows, _transformed(_padded(maps, rows, side, 1), _transforms(side).of_patch, side)


def _padded(maps: Tensor, rows: slice, side: int, margin: int) -> Tensor:
    """Return rows in whole squares, with a margin of their neighbours. Outside is zero."""
    height, width = maps.shape[2:]
    top, bottom = rows.start - margin, side * ceil(rows.stop / side) + margin
    padding = (margin, margin + -width % side, max(0, -top), max(0, bottom - height))
    inside = maps[:, :, max(0, top) : bottom]
    return functional.pad(inside, padding) if any(padding) else inside


def _transformed(maps: Tensor, matrix: Tensor, side: int) -> Tensor:
    """Transform the window at each square. Return (points, squares, channels)."""
    size = matrix.shape[1]
    windows = maps.unfold(2, size, side).unfold(3, size, side).permute(4, 5, 0, 2, 3, 1)
    return _along_both_axes(matrix, windows).view(len(matrix) ** 2, -1, maps.shape[1])


def _write(maps: Tensor, products: Tensor, side: int) -> None:
    """Transform (points, squares, channels) back, into squares that cover these maps."""
    count, channels, height, width = maps.shape
    squares = _along_both_axes(_transforms(side).of_square.T, products)
    squares = squares.view(side, side, count, ceil(height / side), -1, channels)
    squares = squares.permute(2, 5, 3, 0, 4, 1)
    if height % side or width % side:
        whole = squares.movedim(1, -1).flatten(3, 4).flatten(1, 2).movedim(-1, 1)
        maps.copy_(whole[:, :, :height, :width])
    else:
        maps.view_as(squares).copy_(squares)


def _along_both_axes(matrix: Tensor, windows: Tensor) -> Tensor:
    """Multiply the first two axes, which may be flattened into one."""
    points, size = matrix.shape
    down = matrix @ windows.reshape(size, -1)
    return matrix.expand(points, -1, -1).bmm(down.view(points, size, -1))


def _new_maps(like: Tensor, channels: int) -> Tensor:
    shape, layout = (len(like), channels, *like.shape[2:]), torch.channels_last
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)
