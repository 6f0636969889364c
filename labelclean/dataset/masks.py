"""Mask files: their values, the regions that those form, and painting over them."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from labelclean.arrays import Ints, Mask
from labelclean.dataset.images import UnreadableImageError, as_stored
from labelclean.dataset.shapes import Code

MOST_VALUES = 256  # in one mask

# A scene is judged in about this many square cells, unless they would be too small or large.
_FEW_CELLS, _MANY_CELLS, _CELL_PX = 1200, 2400, (7, 12, 48)
_TOUCHING = np.ones((3, 3), dtype=bool)
_JPEG, _JPEG_BLUR, _MOST_GREY_SHARE = ("JPEG", "MPO"), 16, 0.02
_GREY = 0x010101
_COLOUR_MODES = ("RGB", "RGBA")

Window = tuple[slice, slice]  # rows and columns


class Area(NamedTuple):
    """Some of an image's pixels."""

    window: Window
    pixels: Mask  # within the window

    @classmethod
    def of(cls, pixels: Mask, left: int = 0, top: int = 0) -> Area:
        """Trim a picture of the pixels, whose corner lies at `left` and `top`."""
        ys, xs = (np.flatnonzero(pixels.any(axis=axis)).tolist() for axis in (1, 0))
        (y0, y1), (x0, x1) = ((own[0], own[-1] + 1) if own else (0, 0) for own in (ys, xs))
        window = slice(top + y0, top + y1), slice(left + x0, left + x1)
        return cls(window, pixels[y0:y1, x0:x1].copy())

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        rows, columns = self.window
        return columns.start, rows.start, columns.stop, rows.stop

    @property
    def seed(self) -> tuple[int, int]:
        """The x and y of the first pixel, by which a manifest names a region."""
        return self.window[1].start + int(self.pixels[0].argmax()), self.window[0].start

    def read(self, values: Ints) -> Ints:
        return values[self.window][self.pixels]

    def fill(self, values: Ints, value: int) -> None:
        values[self.window][self.pixels] = value


def cell_px(width: float, height: float) -> float:
    """Return the side of the cells in which an image is judged. No region is smaller than one."""
    least, usual, most = _CELL_PX
    few, many = (math.sqrt(width * height / cells) for cells in (_FEW_CELLS, _MANY_CELLS))
    return min(max(many, min(max(few, least), usual)), most)


def connected(pixels: Mask, least: float = 1) -> Iterator[Area]:
    """Yield the connected parts that have at least so many pixels."""
    from scipy import ndimage

    whole = Area.of(pixels)
    if not whole.pixels.size:
        return
    numbers, (left, top, _, _) = ndimage.label(whole.pixels, _TOUCHING)[0], whole.bounds
    windows = ndimage.find_objects(numbers)
    for place in np.flatnonzero(np.bincount(numbers.ravel())[1:] >= least).tolist():
        rows, columns = windows[place]
        yield Area.of(numbers[rows, columns] == place + 1, left + columns.start, top + rows.start)


def distinct(values: Ints) -> tuple[Ints, Ints]:
    """Count each value. Masks have long runs, so only those are sorted."""
    flat = values.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    found, members = np.unique(flat[starts], return_inverse=True)
    return found, np.bincount(members, np.diff(starts, append=len(flat))).astype(np.int64)


class MaskImage:
    """A decoded mask. `values` has a number for each pixel: as stored, or a colour as 0xRRGGBB."""

    def __init__(self, content: bytes) -> None:
        """Raises UnreadableImageError."""
        self._image = image = as_stored(content)
        self._format = image.format
        if image.format in _JPEG:
            self._image = image = _black_and_white(image)
        pixels = np.asarray(image)
        self.values: Ints
        if image.mode in _COLOUR_MODES:
            red, green, blue = (pixels[..., band].astype(np.int32) for band in range(3))
            self.values = red << 16 | green << 8 | blue
            if image.mode == "RGBA":  # a transparent pixel shows the black behind it
                self.values[pixels[..., 3] == 0] = 0
        elif image.mode in ("LA", "PA"):
            self.values = pixels[..., 0]
        elif pixels.ndim == 2 and (pixels.dtype.kind != "f" or (pixels % 1 == 0).all()):
            self.values = pixels.astype(np.int32 if pixels.itemsize > 1 else np.uint8)
        else:
            raise UnreadableImageError("it holds neither whole numbers nor RGB colours")
        self._palette = image.getpalette("RGB") or []

    @property
    def size(self) -> tuple[int, int]:
        return self._image.size

    def code_of(self, value: int) -> Code:
        if self._image.mode in _COLOUR_MODES:
            return Code(value % 256 if value == value % 256 * _GREY else None, value)
        if self._palette:
            return Code(value, int.from_bytes(self._palette[3 * value : 3 * value + 3]))
        if self._image.mode == "1":
            return Code(value, value * 0xFFFFFF)
        return Code(value, value * _GREY if 0 <= value < 256 else None)

    def regions(self, values: Iterable[int], least: float = 1) -> Iterator[tuple[int, Area]]:
        for value in values:
            yield from ((value, area) for area in connected(self.values == value, least))

    def painted(self, strokes: Iterable[tuple[Area, Code]], by_colour: bool) -> bytes:
        """Return the file with these areas filled, in its own format, mode and palette."""
        source = self._image
        image = source.copy()
        for area, code in strokes:
            image = _able_to_hold(image, code, by_colour)
            ink = _ink(image, code, by_colour)
            image.paste(ink, area.bounds, Image.fromarray(area.pixels))
        kept = ("transparency", "dpi", "icc_profile", "compression")
        options = {key: image.info[key] for key in kept if key in image.info}
        if self._format == "TIFF":  # with any georeferencing
            options["tiffinfo"] = source.getexif()
        options |= {"quality": 100} if self._format in _JPEG else {}
        file = io.BytesIO()
        image.save(file, self._format, optimize=False, **options)
        return file.getvalue()


def _black_and_white(image: Image.Image) -> Image.Image:
    """JPEG blurs every value, and only black and white can be told apart again."""
    counts = image.convert("L").histogram()
    # Small class numbers all look black, and would pass for an empty mask.
    is_faint = not any(counts[128:]) and counts[0] < (1 - _MOST_GREY_SHARE) * sum(counts)
    if is_faint or sum(counts[_JPEG_BLUR:-_JPEG_BLUR]) > _MOST_GREY_SHARE * sum(counts):
        raise UnreadableImageError("it is a JPEG file, which does not keep exact values")
    return image.convert("L").point(lambda value: 255 * (value > 127)).convert(image.mode)


def _able_to_hold(image: Image.Image, code: Code, by_colour: bool) -> Image.Image:
    """An optimiser may have left a mask no room for a value that it did not use."""
    if by_colour and image.mode in ("1", "L", "LA") and code.colour is not None:
        if code.colour != code.colour % 256 * _GREY:
            return image.convert("RGB")
        return image.convert("L") if image.mode == "1" and code.colour % 0xFFFFFF else image
    if image.mode == "1" and code.number not in (0, 1):
        return image.convert("L").point(lambda value: value // 255)
    return image


def _ink(image: Image.Image, code: Code, by_colour: bool) -> int | tuple[int, ...]:
    """Return what to paint with. A palette that lacks it is extended."""
    number, colour = code.number or 0, code.colour
    rgb = list((number % 256 * _GREY if colour is None else colour).to_bytes(3))
    if image.mode in _COLOUR_MODES:
        rgb = rgb if by_colour else [number] * 3
        return (*rgb, 255)[: len(image.mode)]
    if palette := image.getpalette("RGB"):
        entries = [palette[start : start + 3] for start in range(0, len(palette), 3)]
        if by_colour and rgb in entries:
            number = entries.index(rgb)
        elif by_colour:  # the first entry that no pixel uses
            number = image.histogram()[:256].index(0)
        if by_colour or number >= len(entries):
            entries += [[0, 0, 0]] * (number + 1 - len(entries))
            entries[number] = rgb
            image.putpalette([value for entry in entries for value in entry])
    elif by_colour:
        number = rgb[0]
    if image.mode == "1":
        return 255 * bool(number)
    return (number, 255) if image.mode in ("LA", "PA") else number
