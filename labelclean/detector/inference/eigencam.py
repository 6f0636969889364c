"""EigenCAM (Muhammad and Yeasin 2020): where a pyramid's features vary most."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from labelclean.arrays import Floats, Pixels
from labelclean.dataset.tiles import Window
from labelclean.detector.inference.tiled import TiledDetector
from labelclean.detector.layers.pyramid import POOLED_LEVELS, STRIDES
from labelclean.detector.scenes import padded_batch
from labelclean.runtime.device import fitting_memory
from labelclean.runtime.optimising import mixed_precision


def eigencams(looks: Sequence[tuple[Pixels, TiledDetector]]) -> list[Floats]:
    """Return each detector's heat on one scene, from 0 to 1, on one grid.

    A principal component's sign is arbitrary. The first detector takes the sign of its longer tail,
    since objects are rare. The others are aligned with it, so that their maps can be compared.
    """
    first, *others = (_projections(*look) for look in looks)
    first = [level * np.sign((level**3).sum()) for level in first]
    heats = [first]
    for levels in others:
        resized = (_resized(level, first[0].shape) for level in levels)
        pairs = zip(resized, first, strict=True)
        heats.append([own if (own * led).sum() >= 0 else -own for own, led in pairs])
    return [_normalised(np.sum([_normalised(each) for each in levels], axis=0)) for levels in heats]


@torch.no_grad()
def _projections(pixels: Pixels, tiled: TiledDetector) -> list[Floats]:
    """Project each level on its first principal direction, at the finest level's stride.

    Tiles are run twice: to find each level's direction for the whole scene, so that they agree,
    and then to project on it. Memory therefore does not grow with the scene's features.
    """
    height, width, _ = pixels.shape
    windows = tiled.tiling.windows(width, height)
    first = list(_levels(pixels, windows[:1], tiled))

    def tiles() -> Iterator[list[Tensor]]:
        yield from first
        yield from _levels(pixels, windows[1:], tiled)

    moments = sum(torch.stack([_moments(level) for level in levels]) for levels in tiles())
    assert isinstance(moments, Tensor)
    means = moments[:, -1, :-1] / moments[:, -1, -1:]
    scatters = moments[:, :-1, :-1] - moments[:, :-1, -1:] * means[:, None]
    directions = torch.linalg.eigh(scatters).eigenvectors[..., -1]

    step = STRIDES[0]
    sums = np.zeros((POOLED_LEVELS, -(-height // step), -(-width // step)), dtype=np.float32)
    covers = np.zeros_like(sums[0])
    for (left, top, right, bottom), levels in zip(windows, tiles(), strict=True):
        place = np.s_[top // step : -(-bottom // step), left // step : -(-right // step)]
        covers[place] += 1
        for number, level in enumerate(levels):
            projected = ((level - means[number]) @ directions[number]).float().numpy()
            region = (0, 0, (right - left) / STRIDES[number], (bottom - top) / STRIDES[number])
            sums[number][place] += _resized(projected, covers[place].shape, region)
    return list(sums / covers)


def _levels(pixels: Pixels, windows: list[Window], tiled: TiledDetector) -> Iterator[list[Tensor]]:
    """Yield each tile's levels as (height, width, channels), without the padding."""
    detector = tiled.detector.eval()
    device = next(detector.parameters()).device
    for left, top, right, bottom in windows:
        tile = torch.from_numpy(padded_batch([pixels[top:bottom, left:right]])).to(device)
        with mixed_precision(device, tiled.dtype), fitting_memory("Pass --device cpu."):
            levels = detector.pyramid(detector.backbone(tile)).levels[:POOLED_LEVELS]
        yield [
            level[0, :, : -((top - bottom) // stride), : -((left - right) // stride)]
            .permute(1, 2, 0)
            .cpu()
            .double()
            for level, stride in zip(levels, STRIDES, strict=False)
        ]


def _moments(level: Tensor) -> Tensor:
    """Return the features' Gram matrix. An appended constant also gives their sums and count."""
    rows = torch.nn.functional.pad(level.flatten(0, 1), (0, 1), value=1)
    return rows.T @ rows


def _resized(
    values: Floats, shape: Sequence[int], region: tuple[float, float, float, float] | None = None
) -> Floats:
    image = Image.fromarray(values)
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR, region))


def _normalised(heat: Floats) -> Floats:
    return np.asarray(heat.clip(min=0) / max(float(heat.max()), 1e-12))
