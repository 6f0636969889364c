"""The Large Selective Kernel network (Li et al. 2023), written from its description."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from timm.layers import DropPath, LayerNorm2d
from torch import Tensor, nn

from labelclean.detector.layers.own_network import OwnNetwork

_EXPANSIONS = (8, 8, 4, 4)
_DROPOUT = _DEEPEST_DROP_PATH = 0.1
_FIRST_BRANCH_SCALE = 0.01
_DILATION = 3

# How the authors' ImageNet checkpoints name each layer, and how it is named here.
_PUBLISHED_NAMES = {
    r"^patch_embed(\d)\.proj": r"stages.\1.reduce",
    r"^patch_embed(\d)\.norm": r"stages.\1.first_norm",
    r"^norm(\d)": r"stages.\1.last_norm",
    r"^block(\d)": r"stages.\1.blocks",
    r"\.norm1": ".attention.norm",
    r"\.norm2": ".mixing.norm",
    r"\.layer_scale_1": ".attention.scale",
    r"\.layer_scale_2": ".mixing.scale",
    r"\.attn\.proj_1": ".attention.layers.before",
    r"\.attn\.proj_2": ".attention.layers.after",
    r"\.attn\.spatial_gating_unit": ".attention.layers",
    r"\.conv0\.": ".near.",
    r"\.conv_spatial\.": ".far.",
    r"\.conv1\.": ".near_half.",
    r"\.conv2\.": ".far_half.",
    r"\.conv_squeeze\.": ".gates.",
    r"\.conv\.": ".widen.",
    r"\.mlp\.fc1": ".mixing.layers.0",
    r"\.mlp\.dwconv\.dwconv": ".mixing.layers.1",
    r"\.mlp\.fc2": ".mixing.layers.4",
}


class LSKNet(OwnNetwork):
    published_names = _PUBLISHED_NAMES

    def __init__(self, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__(widths)
        drops = torch.linspace(0, _DEEPEST_DROP_PATH, sum(depths), device="cpu").split(list(depths))
        shapes = zip(pairwise([3, *widths]), _EXPANSIONS, drops, strict=True)
        self.stages = nn.ModuleDict(
            {
                str(number): _Stage(*sides, expansion, rates.tolist(), is_first=number == 1)
                for number, (sides, expansion, rates) in enumerate(shapes, 1)
            }
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                fan_out = layer.out_channels // layer.groups * layer.kernel_size[0] ** 2
                nn.init.normal_(layer.weight, std=(2 / fan_out) ** 0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages.values():
            maps.append(stage(maps[-1]))
        return maps[1:]


class _Stage(nn.Sequential):
    def __init__(
        self, inputs: int, width: int, expansion: int, drops: Sequence[float], is_first: bool
    ) -> None:
        super().__init__()
        side, stride = (7, 4) if is_first else (3, 2)
        self.reduce = nn.Conv2d(inputs, width, side, stride, side // 2)
        self.first_norm = nn.BatchNorm2d(width)
        self.blocks = nn.Sequential(*(_LskBlock(width, expansion * width, drop) for drop in drops))
        self.last_norm = LayerNorm2d(width, eps=1e-6)


class _LskBlock(nn.Sequential):
    def __init__(self, width: int, hidden: int, drop: float) -> None:
        super().__init__()
        self.attention = _Branch(_Selection(width), width, drop)
        mixing = nn.Sequential(
            nn.Conv2d(width, hidden, 1),
            nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden),
            nn.GELU(),
            nn.Dropout(_DROPOUT),
            nn.Conv2d(hidden, width, 1),
            nn.Dropout(_DROPOUT),
        )
        self.mixing = _Branch(mixing, width, drop)


class _Branch(nn.Module):
    """A residual branch that starts small, and is sometimes skipped in training."""

    def __init__(self, layers: nn.Module, width: int, drop: float) -> None:
        super().__init__()
        self.norm, self.layers, self.drop = nn.BatchNorm2d(width), layers, DropPath(drop)
        self.scale = nn.Parameter(torch.full((width,), _FIRST_BRANCH_SCALE))

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.drop(self.layers(self.norm(maps)))
        return maps.addcmul(branch, self.scale.to(branch.dtype)[:, None, None])


class _Selection(nn.Module):
    """Spatial attention that mixes a 5 px and a 23 px receptive field at each position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = nn.Conv2d(width, width, 1)
        self.near = nn.Conv2d(width, width, 5, padding=2, groups=width)
        self.far = _Dilated(width, width, 7, padding=3, groups=width)
        self.near_half = nn.Conv2d(width, width // 2, 1)
        self.far_half = nn.Conv2d(width, width // 2, 1)
        self.gates = nn.Conv2d(2, 2, 7, padding=3)
        self.widen = nn.Conv2d(width // 2, width, 1)
        self.after = nn.Conv2d(width, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = nn.functional.gelu(self.before(maps))
        near = self.near(hidden)
        near, far = self.near_half(near), self.far_half(self.far(near))
        both = torch.cat([near, far], dim=1)
        summary = torch.stack([both.mean(dim=1), both.amax(dim=1)], dim=-1).permute(0, 3, 1, 2)
        gates = self.gates(summary).sigmoid()
        attended: Tensor = self.after(hidden * self.widen(near * gates[:, :1] + far * gates[:, 1:]))
        return attended + maps


class _Dilated(nn.Conv2d):
    """A dilated convolution, as a plain one over each interleaved grid. CPUs learn that faster."""

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        rows, columns = -(-height // _DILATION), -(-width // _DILATION)
        margins = (0, 0, 0, -width % _DILATION, 0, -height % _DILATION)
        cells = nn.functional.pad(maps.permute(0, 2, 3, 1), margins)
        grids = cells.reshape(count, rows, _DILATION, columns, _DILATION, channels)
        grids = super().forward(grids.permute(0, 2, 4, 1, 3, 5).flatten(0, 2).permute(0, 3, 1, 2))
        cells = torch.unflatten(grids, 0, (count, _DILATION, _DILATION)).permute(0, 4, 1, 5, 2, 3)
        return cells.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)
