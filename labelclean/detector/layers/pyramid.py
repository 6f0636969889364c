"""The feature pyramid, and reading from it: rotated RoIAlign, and single neighbourhoods."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from labelclean.detector.geometry.boxes import in_frame
from labelclean.detector.geometry.constants import constant, constant_like

STRIDES = (4, 8, 16, 32, 64)
POOLED_LEVELS = 4
BINS = 7

_SAMPLES = 2  # along each side of a bin


class FeaturePyramid(nn.Module):
    """An FPN over a backbone's four maps. The fifth level is the fourth, subsampled."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in widths)
        self.outputs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in widths)
        for name, values in self.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(values)

    def forward(self, maps: Sequence[Tensor]) -> Pyramid:
        merged = [lateral(each) for lateral, each in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            merged[level] += functional.interpolate(merged[level + 1], merged[level].shape[2:])
        levels = [output(each) for output, each in zip(self.outputs, merged, strict=True)]
        return Pyramid([*levels, levels[-1][..., ::2, ::2]])


class Pyramid:
    """A batch's pyramid levels, also stored in one tensor with a row for each position.

    RoIAlign over all tiles and levels is then one weighted sum of rows.
    """

    def __init__(self, levels: list[Tensor]) -> None:
        self.levels = levels
        self._table = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in levels])
        shapes = tuple(level.shape[2:] for level in levels)
        self.shapes = constant(shapes, torch.int64, levels[0].device)
        counts = self.shapes.prod(dim=1) * len(levels[0])
        self._starts = counts.cumsum(dim=0) - counts

    def pool(self, tiles: Tensor, regions: Tensor, finest_px: float) -> Tensor:
        """Rotated RoIAlign: (n, BINS, BINS, channels), each region from the level for its size."""
        sizes = (regions[:, 2] * regions[:, 3]).sqrt()
        levels = (sizes / finest_px + 1e-6).log2().floor().clamp(0, POOLED_LEVELS - 1).long()
        strides = constant_like(STRIDES, regions)[levels, None]
        x, y, width, height = (regions[:, :4] / strides).T[..., None]

        steps = (torch.arange(BINS * _SAMPLES, device=regions.device) + 0.5) / (BINS * _SAMPLES)
        steps = steps.view(BINS, _SAMPLES) - 0.5
        grid = (BINS, BINS, _SAMPLES, _SAMPLES)
        along = steps[None, :, None, :].expand(grid).flatten()
        across = steps[:, None, :, None].expand(grid).flatten()
        right, down = in_frame((along * width, across * height), -regions[:, 4:])

        heights, widths = self.shapes[levels].int().T[..., None]
        rows, row_weights = _bilinear(y + down - 0.5, heights)
        columns, column_weights = _bilinear(x + right - 0.5, widths)
        rows = [self._first_rows(tiles, levels).int()[:, None] + row * widths for row in rows]
        places = torch.stack([row + column for row in rows for column in columns], dim=-1)
        weights = torch.stack([a * b for a in row_weights for b in column_weights], dim=-1)
        pooled = self._sum(places, weights / _SAMPLES**2, terms=4 * _SAMPLES**2)
        return pooled.view(len(regions), BINS, BINS, self._table.shape[1])

    def neighbourhoods(self, tiles: Tensor, positions: Tensor) -> Tensor:
        """Return the (n, 3, 3, channels) around positions, counted through one tile's levels."""
        counts = self.shapes.prod(dim=1)
        levels = torch.bucketize(positions, counts.cumsum(dim=0), right=True)
        cells = (positions - (counts.cumsum(dim=0) - counts)[levels])[:, None, None]
        heights, widths = self.shapes[levels].T[..., None, None]
        steps = torch.arange(-1, 2, device=positions.device)
        rows, columns = cells // widths + steps[:, None], cells % widths + steps
        inside = (rows >= 0) & (rows < heights) & (columns >= 0) & (columns < widths)
        places = self._first_rows(tiles, levels)[:, None, None] + rows * widths + columns
        read = self._sum((places * inside).int(), inside, terms=1)
        return read.view(len(tiles), 3, 3, self._table.shape[1])

    def _first_rows(self, tiles: Tensor, levels: Tensor) -> Tensor:
        return self._starts[levels] + tiles * self.shapes.prod(dim=1)[levels]

    def _sum(self, places: Tensor, weights: Tensor, terms: int) -> Tensor:
        weights = weights.to(self._table.dtype).view(-1, terms)
        summed: Tensor = _WeightedRows.apply(self._table, places.view(-1, terms), weights)
        return summed


def _bilinear(coordinates: Tensor, lengths: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return the two nearest cells and their weights. Over a cell beyond the edge, both are 0."""
    reached = (coordinates >= -1) & (coordinates <= lengths)
    coordinates = coordinates.clamp(min=0).minimum(lengths - 1)
    lower = coordinates.int()
    beyond = (coordinates - lower) * reached
    return [lower, (lower + 1).minimum(lengths - 1)], [reached.float() - beyond, beyond]


class _WeightedRows(torch.autograd.Function):
    """`embedding_bag`, whose gradient is another one: faster than its own, and summed in fp32."""

    @staticmethod
    def forward(context: Any, table: Tensor, places: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(places, weights)
        context.row_count = len(table)
        return functional.embedding_bag(
            places, table.detach(), per_sample_weights=weights, mode="sum"
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        places, weights = context.saved_tensors
        ordered, order = places.flatten().sort(stable=True)
        rows = torch.arange(context.row_count, dtype=ordered.dtype, device=ordered.device)
        summed = functional.embedding_bag(
            order // places.shape[1],
            gradient.contiguous(),
            offsets=torch.searchsorted(ordered, rows),
            per_sample_weights=weights.flatten().index_select(0, order),
            mode="sum",
        )
        return summed, None, None
