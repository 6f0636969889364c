import copy

import pytest
import torch
from torch import nn

from labelclean.detector.layers import winograd
from labelclean.runtime.optimising import mixed_precision


@pytest.fixture
def sides(monkeypatch):
    """The side of the squares in each convolution that takes Winograd's algorithm."""
    taken, apply = [], winograd._Winograd.apply
    monkeypatch.setattr(
        winograd._Winograd, "apply", lambda *given: taken.append(given[2]) or apply(*given)
    )
    return taken


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(
    ("size", "side"), [((8, 10), 2), ((9, 15), 3), ((24, 32), 4), ((31, 23), 4), ((3, 99), 3)]
)
def test_outputs_and_gradients_are_torchs_own(size, side, in_parts, layout, sides, monkeypatch):
    if in_parts:
        monkeypatch.setattr(winograd, "_SQUARES_AT_ONCE", 12)
        monkeypatch.setattr(winograd, "_FILTERS_AT_ONCE", 64 * 5)
    winograd._transforms.cache_clear()
    torch.manual_seed(0)
    plain = nn.Conv2d(64, 72, 3, padding=1).to(memory_format=layout)
    winograd.use_winograd(ours := copy.deepcopy(plain))
    maps = torch.randn(2, 64, *size).contiguous(memory_format=layout).requires_grad_()
    with torch.inference_mode():  # training must be able to use what this leaves in the cache
        inferred = ours(maps)
    upstream, results = torch.randn(2, 72, *size), []
    for layer in (plain, ours):
        output = layer(maps)
        results.append(
            [output, *torch.autograd.grad(output, [maps, *layer.parameters()], upstream)]
        )
    assert sides == [side] * 2
    assert torch.equal(inferred, results[1][0])
    for expected, found in zip(*results, strict=True):
        assert (found - expected).abs().max() < 1e-5 * expected.abs().max()


def test_other_convolutions_are_left_to_torch(sides):
    others = [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"kernel_size": 1}]
    others += [{"padding_mode": "reflect"}, {"out_channels": 8}]
    usual = {"in_channels": 64, "out_channels": 64, "kernel_size": 3, "padding": 1}
    layers = nn.ModuleList(nn.Conv2d(**usual | other) for other in [{}, *others])
    winograd.use_winograd(layers)
    maps = torch.randn(1, 64, 16, 16)
    for layer in layers[1:]:
        layer(maps)
    layers[0](maps[:, :, :4, :4])
    with mixed_precision(maps.device, torch.bfloat16):
        assert layers[0](maps).dtype == torch.bfloat16
    assert not sides
    layers[0](maps)
    assert sides
