"""ReDet's rotation-equivariant layers (Han et al. 2021), whose maps rotate with the image.

Channels come in fields of eight, one for each orientation, which varies fastest. When the image
turns clockwise by an eighth, so does each map, and each field's channels move up by one.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from labelclean.detector.layers.winograd import convolve_3x3

ORIENTATIONS = 8

_COLOURS = 3


def made_equivariant[Network: nn.Module](network: Network) -> Network:
    """Replace a plain network's convolutions, norms and pooling with new equivariant ones."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d):
            network.set_submodule(name, EquivariantConvolution(layer))
        elif isinstance(layer, nn.BatchNorm2d):
            network.set_submodule(name, FieldNorm(layer))
        elif isinstance(layer, nn.MaxPool2d):
            network.set_submodule(name, nn.MaxPool2d(layer.stride))
    return network


def is_equivariant(network: nn.Module) -> bool:
    return any(isinstance(layer, EquivariantConvolution) for layer in network.modules())


class EquivariantConvolution(nn.Module):
    """Learns one filter for each field, and applies it at every orientation."""

    def __init__(self, like: nn.Conv2d) -> None:
        super().__init__()
        side, fields = like.kernel_size[0], like.out_channels // ORIENTATIONS
        self._stride, self._padding = like.stride[0], side // 2
        # Colours do not change as the image turns.
        inputs = 1 if like.in_channels == _COLOURS else ORIENTATIONS
        self.turns = nn.Buffer(_rotations(side, self._stride, inputs), persistent=False)
        self.weight = nn.Parameter(like.weight.detach()[:fields].clone())
        self.bias = None if like.bias is None else nn.Parameter(torch.zeros(fields))

    def forward(self, maps: Tensor) -> Tensor:
        learnt = self.weight.reshape(len(self.weight), -1, len(self.turns))
        side = 2 * self._padding + self._stride
        turned = (learnt @ self.turns).view(*learnt.shape[:2], ORIENTATIONS, side, side, -1)
        filters = turned.permute(0, 2, 3, 4, 1, 5).flatten(4).flatten(0, 1).permute(0, 3, 1, 2)
        bias = None if self.bias is None else _each_channel(self.bias)
        if (self._stride, self._padding) == (1, 1):
            return convolve_3x3(maps, filters, bias)
        return functional.conv2d(maps, filters, bias, self._stride, self._padding)


def _rotations(side: int, stride: int, inputs: int) -> Tensor:
    """Return the matrix from a filter's (input, y, x) to its turns' (orientation, y, x, input)."""
    steps = torch.arange(side) - side // 2
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    # Filters are round, since corners would be cut off at some angles and not at others.
    disc = x * x + y * y < (side / 2) ** 2
    taps = disc * torch.eye(inputs * side * side).view(-1, inputs, side, side)
    halves = []
    # Half a step to either side, upright and diagonal filters are blurred alike.
    for angle in (-math.pi / ORIENTATIONS, math.pi / ORIENTATIONS):
        cos, sin = math.cos(angle), math.sin(angle)
        grid = torch.stack([x * cos + y * sin, y * cos - x * sin], dim=-1) * 2 / side
        turned = functional.grid_sample(
            taps, grid.expand(len(taps), -1, -1, -1), align_corners=False
        )
        # Taking every other position would favour a corner, so a strided filter averages a cell.
        halves.append(functional.avg_pool2d(functional.pad(turned, [stride - 1] * 4), stride, 1))
    every = [halves[n % 2].rot90(-(n // 2), (2, 3)).roll(n, 1) for n in range(ORIENTATIONS)]
    return torch.stack(every, dim=1).permute(0, 1, 3, 4, 2).flatten(1)


class FieldNorm(nn.BatchNorm2d):
    """BatchNorm whose statistics, scale and shift are shared by a field's orientations."""

    momentum: float
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, like: nn.BatchNorm2d) -> None:
        super().__init__(like.num_features // ORIENTATIONS)
        self.weight.data.copy_(like.weight[: self.num_features])

    def forward(self, maps: Tensor) -> Tensor:
        scale, shift = _each_channel(self.weight), _each_channel(self.bias)
        if not self.training:
            mean, variance = _each_channel(self.running_mean), _each_channel(self.running_var)
            return functional.batch_norm(maps, mean, variance, scale, shift, eps=self.eps)
        self._track(maps)
        # With the batch as one tall image, this is GroupNorm, which needs no copy of the maps.
        tall = maps.permute(0, 2, 3, 1).flatten(0, 1)[None].permute(0, 3, 1, 2)
        normed = functional.group_norm(tall, self.num_features, scale, shift, self.eps)
        return torch.unflatten(normed[0], 1, (len(maps), -1)).transpose(0, 1)

    @torch.no_grad()
    def _track(self, maps: Tensor) -> None:
        means, variances = maps.new_zeros(2, maps.shape[1], dtype=torch.float32)
        functional.batch_norm(maps, means, variances, training=True, momentum=1)
        between, mean = torch.var_mean(means.view(-1, ORIENTATIONS), dim=1, correction=0)
        within = variances.view(-1, ORIENTATIONS).mean(dim=1)
        self.num_batches_tracked += 1
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(between + within, self.momentum)


def _each_channel(values: Tensor) -> Tensor:
    return values[:, None].expand(-1, ORIENTATIONS).flatten()


def aligned_to(pooled: Tensor, angles: Tensor) -> Tensor:
    """Count each region's orientations from its own angle, which makes RoIAlign invariant."""
    steps = torch.arange(ORIENTATIONS, device=angles.device)
    shifts = steps[:, None] - steps - angles[:, None, None] * ORIENTATIONS / math.tau
    distances = ((shifts + ORIENTATIONS / 2) % ORIENTATIONS - ORIENTATIONS / 2).abs()
    fields = torch.unflatten(pooled.flatten(1), 1, (-1, ORIENTATIONS))
    return (fields @ (1 - distances).clamp(min=0).to(pooled.dtype)).view_as(pooled)
