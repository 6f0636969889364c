"""Faster training of convolutions on a CPU, where their feature maps are small."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

# With this many channels to a cell, oneDNN spends longer rearranging weights than applying them.
_CHANNELS_PER_CELL = 32


class _SmallMapConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        padding: Any = self.padding
        (height, width), (down, across) = self.kernel_size, self.stride
        cells = input.shape[2] * input.shape[3] / (down * across)
        if self.out_channels < _CHANNELS_PER_CELL * cells:
            return super().forward(input)
        maps = functional.pad(
            input.permute(0, 2, 3, 1), (0, 0, padding[1], padding[1], padding[0], padding[0])
        )
        patches = maps.unfold(1, height, down).unfold(2, width, across).permute(0, 1, 2, 4, 5, 3)
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)  # a view, in channels-last order
        return functional.linear(patches.flatten(3), weight, self.bias).permute(0, 3, 1, 2)


def multiply_small_maps(model: nn.Module) -> None:
    """Make a model's ordinary convolutions run as matrix products on small maps."""
    for layer in model.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
            and not isinstance(layer.padding, str)
        ):
            layer.__class__ = _SmallMapConv2d
