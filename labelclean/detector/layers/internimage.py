"""InternImage (Wang et al. 2023), with its DCNv3 operator written on `grid_sample`."""

from collections.abc import Sequence

import torch
from timm.layers import DropPath, Mlp
from torch import Tensor, nn
from torch.nn import functional

from labelclean.detector.layers.own_network import OwnNetwork

_GROUP_WIDTH, _POINTS, _EXPANSION = 16, 9, 4
_FIRST_BRANCH_SCALE = 1e-5
_NORM_EPSILON = 1e-6

# How the authors' checkpoints name each layer, and how it is named here.
_PUBLISHED_NAMES = {
    r"^(model|backbone)\.": "",
    r"^patch_embed\.conv(\d)": r"stem.reduce\1.convolution",
    r"^patch_embed\.norm(\d)\.1": r"stem.reduce\1.norm",
    r"\.downsample\.conv\.": ".reduce.convolution.",
    r"\.downsample\.norm\.1": ".reduce.norm",
    r"\.norm\.0\.": ".norm.",
    r"\.norm1\.0": ".sampling.norm",
    r"\.norm2\.0": ".mixing.norm",
    r"\.(gamma|layer_scale)1": ".sampling.scale",
    r"\.(gamma|layer_scale)2": ".mixing.scale",
    r"\.mlp\.": ".mixing.layers.",
    r"\.dcn\.dw_conv\.0": ".sampling.layers.context.convolution",
    r"\.dcn\.dw_conv\.1\.1": ".sampling.layers.context.norm",
    r"\.dcn\.input_proj": ".sampling.layers.before",
    r"\.dcn\.output_proj": ".sampling.layers.after",
    r"\.dcn\.offset": ".sampling.layers.offsets",
    r"\.dcn\.mask": ".sampling.layers.shares",
}


class InternImage(OwnNetwork):
    """Works on (n, height, width, channels), and returns its four maps so."""

    output_fmt = "NHWC"
    published_names = _PUBLISHED_NAMES

    def __init__(
        self, width: int, depths: Sequence[int], deepest_drop: float, norms_after: bool
    ) -> None:
        widths = [width << number for number in range(len(depths))]
        super().__init__(widths)
        self.stem = nn.Sequential()
        self.stem.reduce1 = _NormedConvolution(3, width // 2, stride=2)
        self.stem.activation = nn.GELU()
        self.stem.reduce2 = _NormedConvolution(width // 2, width, stride=2)
        drops = torch.linspace(0, deepest_drop, sum(depths), device="cpu").split(list(depths))
        self.levels = nn.ModuleList(
            _Level(own, rates.tolist(), norms_after, is_last=own == widths[-1])
            for own, rates in zip(widths, drops, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps, cells = [], self.stem(images.permute(0, 2, 3, 1))
        for level in self.levels:
            found, cells = level(cells)
            maps.append(found)
        return maps


def deformable_sum(values: Tensor, offsets: Tensor, shares: Tensor) -> Tensor:
    """DCNv3: each group's weighted sum over a 3x3 neighbourhood whose points have moved.

    Args:
        values: (n, height, width, groups, channels), taken as zero outside.
        offsets: (n, height, width, groups, 9, 2), as x and y in cells. The points are in the
            authors' order, down each column from the left.
        shares: (n, height, width, groups, 9).
    """
    count, height, width, groups, _ = values.shape
    x, y, points = (torch.arange(size, device=values.device) for size in (width, height, _POINTS))
    # Sixteen bits cannot place a point on a large map.
    right, down = offsets.float().permute(5, 0, 3, 4, 1, 2).flatten(1, 2)
    right = (right + (points // 3 - 1)[:, None, None] + x) * (2 / width) + (1 / width - 1)
    down = (down + (points % 3 - 1)[:, None, None] + y[:, None]) * (2 / height) + (1 / height - 1)
    sampled = functional.grid_sample(
        values.float().permute(0, 3, 4, 1, 2).flatten(0, 1),
        torch.stack([right, down], dim=-1).flatten(2, 3),
        align_corners=False,
    )
    shares = shares.permute(0, 3, 4, 1, 2).reshape(count * groups, 1, _POINTS, -1)
    summed = (sampled * shares).sum(dim=2)
    return summed.view(count, groups, -1, height, width).permute(0, 3, 4, 1, 2)


class _Level(nn.Module):
    def __init__(
        self, width: int, drops: Sequence[float], norms_after: bool, is_last: bool
    ) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(_Block(width, drop, norms_after) for drop in drops))
        self.norm = nn.Identity() if norms_after else nn.LayerNorm(width, _NORM_EPSILON)
        self.reduce = (
            nn.Identity() if is_last else _NormedConvolution(width, 2 * width, stride=2, bias=False)
        )

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Return this level's map, and the next level's input."""
        cells = self.norm(self.blocks(cells))
        return cells, self.reduce(cells)


class _Block(nn.Sequential):
    def __init__(self, width: int, drop: float, norms_after: bool) -> None:
        super().__init__()
        mixing = Mlp(width, _EXPANSION * width)
        for layer in (mixing.fc1, mixing.fc2):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.sampling = _Branch(_DeformableConvolution(width), width, drop, norms_after)
        self.mixing = _Branch(mixing, width, drop, norms_after)


class _Branch(nn.Module):
    """A residual branch. One whose norm comes after it also has a scale, which starts small."""

    def __init__(self, layers: nn.Module, width: int, drop: float, norms_after: bool) -> None:
        super().__init__()
        self.layers, self.drop = layers, DropPath(drop)
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.scale = (
            nn.Parameter(torch.full((width,), _FIRST_BRANCH_SCALE)) if norms_after else None
        )

    def forward(self, cells: Tensor) -> Tensor:
        if self.scale is None:
            return cells.add(self.drop(self.layers(self.norm(cells))))
        return cells.add(self.drop(self.scale * self.norm(self.layers(cells))))


class _DeformableConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._groups = width // _GROUP_WIDTH
        self.context = _NormedConvolution(width, width, groups=width)
        self.offsets = nn.Linear(width, self._groups * _POINTS * 2)
        self.shares = nn.Linear(width, self._groups * _POINTS)
        self.before, self.after = nn.Linear(width, width), nn.Linear(width, width)
        for layer in (self.offsets, self.shares, self.before, self.after):
            is_projection = layer in (self.before, self.after)
            (nn.init.xavier_uniform_ if is_projection else nn.init.zeros_)(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, cells: Tensor) -> Tensor:
        context = functional.gelu(self.context(cells))
        summed = deformable_sum(
            self.before(cells).unflatten(3, (self._groups, -1)),
            self.offsets(context).unflatten(3, (self._groups, _POINTS, 2)),
            self.shares(context).unflatten(3, (self._groups, _POINTS)).softmax(dim=4),
        )
        output: Tensor = self.after(summed.flatten(3))
        return output


class _NormedConvolution(nn.Module):
    def __init__(
        self, inputs: int, width: int, stride: int = 1, groups: int = 1, bias: bool = True
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, width, 3, stride, 1, groups=groups, bias=bias)
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)

    def forward(self, cells: Tensor) -> Tensor:
        normed: Tensor = self.norm(self.convolution(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))
        return normed
