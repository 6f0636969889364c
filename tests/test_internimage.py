import itertools
import math

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from labelclean import EmbedOptions, InputError, Observer
from labelclean.detector.layers import backbones
from labelclean.detector.layers.internimage import InternImage, deformable_sum
from labelclean.probe.backbones import resolve_backbone
from labelclean.runtime.optimising import mixed_precision

WIDTH, DEPTHS = 16, (1, 1, 2, 1)


@pytest.mark.parametrize(("size", "published"), [("t", 30), ("s", 50), ("b", 97)])
def test_it_has_the_published_size(size, published):
    with torch.device("meta"):
        maps = backbones.untrained_backbone(f"internimage-{size}")
    hidden = maps.widths[-1] * 3 // 2
    classifier = (maps.widths[-1] + 2) * hidden + 1000 * (hidden + 1)
    assert round((sum(w.numel() for w in maps.parameters()) + classifier) / 1e6) == published


def by_loop(values, offsets, shares):
    _, height, width, _, _ = values.shape
    summed = torch.zeros_like(values)
    for place in itertools.product(*map(range, values.shape[:4])):
        image, row, column, group = place
        for point, (right, down) in enumerate(itertools.product((-1, 0, 1), repeat=2)):
            x, y = offsets[place][point] + torch.tensor([column + right, row + down])
            near = (range(math.floor(each.item()), math.floor(each.item()) + 2) for each in (x, y))
            for i, j in itertools.product(*near):
                if 0 <= i < width and 0 <= j < height:
                    weight = (1 - abs(x - i)) * (1 - abs(y - j)) * shares[place][point]
                    summed[place] += weight * values[image, j, i, group]
    return summed


def test_the_operator_and_its_gradients_equal_a_plain_loop():
    torch.manual_seed(0)
    inputs = [torch.randn(2, 2, 3, 2, *last, requires_grad=True) for last in ([4], [9, 2], [9])]
    ours, plain = deformable_sum(*inputs), by_loop(*inputs)
    torch.testing.assert_close(ours, plain)
    upstream = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(e, inputs, upstream) for e in (ours, plain)))


class Published:
    """The authors' network, as functions of tensors that it makes up under their names."""

    def __init__(self, norms_after):
        classifier = ("conv_head.0.weight", "conv_head.1.0.running_mean", "head.weight")
        self.state, self._norms_after = {name: torch.ones(1) for name in classifier}, norms_after

    def tensor(self, name, *shape):
        return self.state.setdefault(name, torch.randn(shape) / math.prod(shape[1:]) ** 0.5)

    def pair(self, name, *shape):
        return self.tensor(f"{name}.weight", *shape), self.tensor(f"{name}.bias", shape[0])

    def norm(self, name, x):
        return functional.layer_norm(x, x.shape[3:], *self.pair(name, x.shape[3]), eps=1e-6)

    def linear(self, name, x, width):
        return functional.linear(x, *self.pair(name, width, x.shape[3]))

    def convolve(self, name, x, width, stride=2, groups=1):
        weight = self.tensor(f"{name}.weight", width, x.shape[3] // groups, 3, 3)
        bias = None if "downsample" in name else self.tensor(f"{name}.bias", width)
        return functional.conv2d(x.movedim(3, 1), weight, bias, stride, 1, 1, groups).movedim(1, 3)

    def dcn(self, name, x):
        width, cells = x.shape[3], (*x.shape[:3], x.shape[3] // 16)
        context = self.convolve(f"{name}.dcn.dw_conv.0", x, width, 1, width)
        context = functional.gelu(self.norm(f"{name}.dcn.dw_conv.1.1", context))
        summed = deformable_sum(
            self.linear(f"{name}.dcn.input_proj", x, width).view(*cells, 16),
            self.linear(f"{name}.dcn.offset", context, 18 * cells[3]).view(*cells, 9, 2),
            self.linear(f"{name}.dcn.mask", context, 9 * cells[3]).view(*cells, 9).softmax(4),
        )
        return self.linear(f"{name}.dcn.output_proj", summed.flatten(3), width)

    def mlp(self, name, x):
        hidden = functional.gelu(self.linear(f"{name}.mlp.fc1", x, 4 * x.shape[3]))
        return self.linear(f"{name}.mlp.fc2", hidden, x.shape[3])

    def maps(self, x):
        x = self.norm("patch_embed.norm1.1", self.convolve("patch_embed.conv1", x, WIDTH // 2))
        x = self.convolve("patch_embed.conv2", functional.gelu(x), WIDTH)
        x = self.norm("patch_embed.norm2.1", x)
        for level, depth in enumerate(DEPTHS):
            for block, (n, layer) in itertools.product(
                range(depth), [(1, self.dcn), (2, self.mlp)]
            ):
                name = f"levels.{level}.blocks.{block}"
                if self._norms_after:
                    scale = self.tensor(f"{name}.gamma{n}", x.shape[3])
                    x = x + scale * self.norm(f"{name}.norm{n}.0", layer(name, x))
                else:
                    x = x + layer(name, self.norm(f"{name}.norm{n}.0", x))
            yield (x := x if self._norms_after else self.norm(f"levels.{level}.norm.0", x))
            if level < 3:
                x = self.convolve(f"levels.{level}.downsample.conv", x, 2 * x.shape[3])
                x = self.norm(f"levels.{level}.downsample.norm.1", x)


def load(monkeypatch, norms_after, depths=DEPTHS):
    networks = {"internimage-t": lambda: InternImage(WIDTH, depths, 0.1, norms_after)}
    monkeypatch.setattr(backbones, "OWN_NETWORKS", networks)
    named = resolve_backbone(EmbedOptions(backbone="internimage-t", weights="w.safetensors"))
    return backbones.trainable_backbone(named, Observer())


@pytest.mark.parametrize("norms_after", [False, True])
@pytest.mark.parametrize("form", ["{}", "model.{}", "backbone.{}"])
def test_the_authors_tensors_give_the_authors_maps(monkeypatch, norms_after, form):
    torch.manual_seed(0)
    published, images = Published(norms_after), torch.randn(1, 64, 96, 3)
    expected = list(published.maps(images))
    scale = "layer_scale" if "model" in form else "gamma"  # as on the hub
    named = {form.format(k).replace("gamma", scale): v for k, v in published.state.items()}
    save_file(named, "w.safetensors")
    maps = load(monkeypatch, norms_after).eval()
    torch.testing.assert_close(maps.network(images.movedim(3, 1)), expected, atol=1e-3, rtol=1e-3)
    for other in ((not norms_after, DEPTHS), (norms_after, (1, 1, 1, 1))):
        with pytest.raises(InputError, match="belong together"):
            load(monkeypatch, *other)


@pytest.mark.parametrize("norms_after", [False, True])
def test_it_learns_in_mixed_precision_and_loads_from_a_detector(monkeypatch, norms_after):
    start = InternImage(WIDTH, DEPTHS, 0, norms_after).state_dict()
    save_file({f"backbone.network.{k}": v for k, v in start.items()}, "w.safetensors")
    maps = load(monkeypatch, norms_after).train()
    torch.testing.assert_close(maps.network.state_dict(), start)
    with mixed_precision(torch.device("cpu"), torch.bfloat16):
        found = maps(torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8))
    assert [each.shape[1:] for each in found] == [(16 << n, 16 >> n, 24 >> n) for n in range(4)]
    sum(each.square().mean() for each in found).backward()
    assert all(w.grad.isfinite().all() for w in maps.parameters() if w.requires_grad)
    assert not any(w.requires_grad for w in maps.network.stem.parameters())
