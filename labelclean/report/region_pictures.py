"""A region of a mask, drawn in its scene."""

import numpy as np
from PIL import Image, ImageColor, ImageFilter

from labelclean.dataset.masks import Area

_SURROUNDINGS, _FEWEST_PX = 2.0, 96
_VEIL = 0.35  # how much darker the rest of the scene is


def highlighted(scene: Image.Image, area: Area, side: int, colour: str) -> Image.Image:
    """Show the area with its outline, in as much of the scene as gives it a context."""
    bounds = np.reshape(area.bounds, (2, 2))
    extent = np.minimum(max(_SURROUNDINGS * np.ptp(bounds, axis=0).max(), _FEWEST_PX), scene.size)
    low = (bounds.mean(axis=0) - extent / 2).clip(0, scene.size - extent).astype(int)
    left, top, right, bottom = np.r_[low, low + extent.astype(int)].tolist()
    size = tuple((extent * side / extent.max()).round().clip(min=1).astype(int).tolist())
    picture = scene.resize(size, Image.Resampling.BICUBIC, (left, top, right, bottom), 3)
    shape = Image.new("L", (right - left, bottom - top))
    shape.paste(Image.fromarray(area.pixels), (area.bounds[0] - left, area.bounds[1] - top))
    shape = shape.resize(size, Image.Resampling.BILINEAR).point(lambda value: 255 * (value > 96))
    pixels = np.array(picture)
    rim = np.asarray(shape.filter(ImageFilter.MaxFilter(3 if side < 160 else 5))) > 0
    pixels[~rim] = pixels[~rim] * (1 - _VEIL)
    pixels[rim & (np.asarray(shape) == 0)] = ImageColor.getrgb(colour)
    return Image.fromarray(pixels)
