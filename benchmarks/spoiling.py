"""Ways to blur a picture or to spoil its exposure. Lengths are shares of its longer side."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from scipy.signal import fftconvolve

Spoiler = Callable[[Image.Image, np.random.Generator], Image.Image]


def gaussian(share: float) -> Spoiler:
    return lambda image, _: image.filter(ImageFilter.GaussianBlur(share * max(image.size)))


def defocus(share: float) -> Spoiler:
    """Spread each point over a disc of this radius."""

    def spoil(image: Image.Image, _: np.random.Generator) -> Image.Image:
        radius = share * max(image.size)
        return _convolved(image, radius + 0.5 - np.abs(_offsets(radius)))

    return spoil


def motion(share: float) -> Spoiler:
    """Spread each point along a line of this length, in any direction."""

    def spoil(image: Image.Image, rng: np.random.Generator) -> Image.Image:
        reach = share * max(image.size) / 2
        offsets = _offsets(reach) * np.exp(1j * rng.uniform(0, np.pi))
        return _convolved(
            image, np.minimum(1 - np.abs(offsets.imag), reach + 0.5 - np.abs(offsets.real))
        )

    return spoil


def enlarged(side: int) -> Spoiler:
    """Reduce to a thumbnail, and enlarge again."""

    def spoil(image: Image.Image, _: np.random.Generator) -> Image.Image:
        small = image.copy()
        small.thumbnail((side, side))
        return small.resize(image.size, Image.Resampling.BICUBIC)

    return spoil


def gain(factor: float) -> Spoiler:
    return lambda image, _: ImageEnhance.Brightness(image).enhance(factor)


def shifted(levels: int) -> Spoiler:
    return lambda image, _: image.point(lambda level: min(max(level + levels, 0), 255))


def _offsets(reach: float) -> np.ndarray:
    steps = np.arange(-int(reach) - 1, int(reach) + 2)
    return steps + 1j * steps[:, None]


def _convolved(image: Image.Image, weights: np.ndarray) -> Image.Image:
    kernel, margin = weights.clip(0, 1), len(weights) // 2
    padded = np.pad(np.asarray(image, dtype=np.float32), [(margin,) * 2] * 2 + [(0, 0)], "reflect")
    pixels = fftconvolve(padded, (kernel / kernel.sum())[..., None], "valid")
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


SPOILERS: dict[str, dict[str, Spoiler]] = {
    "blurred": {
        "Gaussian, 0.8%": gaussian(0.008),
        "Gaussian, 1.5%": gaussian(0.015),
        "Gaussian, 3%": gaussian(0.03),
        "defocus, 2%": defocus(0.02),
        "motion, 5%": motion(0.05),
        "motion, 10%": motion(0.1),
        "enlarged from 32 px": enlarged(32),
    },
    "exposure": {
        "times 0.1": gain(0.1),
        "times 0.2": gain(0.2),
        "times 0.3": gain(0.3),
        "times 3": gain(3),
        "times 5": gain(5),
        "plus 150": shifted(150),
    },
}
