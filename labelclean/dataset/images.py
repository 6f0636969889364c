"""Decoding any image file, by its content, into RGB at the size that is wanted."""

import io
import logging
import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from labelclean.arrays import Pixels
from labelclean.dataset.codecs import is_heif, lacks_codec, open_picture, reason_for
from labelclean.dataset.embedded import open_image
from labelclean.dataset.geometry import TRANSPOSING
from labelclean.dataset.rasters import Raster, TiffRaster, is_tiff, shown_bands, tiff_shape
from labelclean.errors import InputError

MAX_PIXELS = 500_000_000

ONE_AT_A_TIME_PIXELS = 50_000_000
_large_image = threading.Lock()
# Transparency becomes grey, on which both dark and light drawings stay visible.
_BEHIND_TRANSPARENCY = (128, 128, 128, 255)
_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
IMAGE_SUFFIXES = frozenset(
    [
        ".avif",
        ".bmp",
        ".dcm",
        ".dng",
        ".gif",
        ".heic",
        ".heif",
        ".hif",
        ".j2k",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".jxl",
        ".mpo",
        ".pbm",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tga",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
_SIDECAR_SUFFIXES = frozenset(
    [".csv", ".json", ".md", ".npy", ".pdf", ".tfw", ".txt", ".xml", ".yaml", ".yml"]
)

# Pillow's own limit is a quarter of a large aerial scene. Ours is checked below.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# A damaged TIFF becomes a finding. Its decoder need not also write to the terminal.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class UnreadableImageError(Exception):
    """One image cannot be used. The message is the reason; the run goes on without it."""


@dataclass(frozen=True)
class Rendering:
    """How stored values become RGB. One rendering serves a whole dataset."""

    bands: tuple[int, ...] | None = None
    pixel_range: tuple[float, float] | None = None  # for images deeper than 8 bits

    @property
    def settings(self) -> dict[str, Any]:
        """The form that summaries and checkpoints store."""
        bands, extent = self.bands, self.pixel_range
        return {"bands": bands and list(bands), "pixel_range": extent and list(extent)}

    @staticmethod
    def of(settings: dict[str, Any]) -> Rendering:
        bands, extent = settings.get("bands"), settings.get("pixel_range")
        return Rendering(bands and tuple(bands), extent and tuple(extent))


def is_image_file(path: str) -> bool:
    """Say whether a file is meant as an image: by its suffix or, failing that, its content."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in IMAGE_SUFFIXES:
        return True
    if suffix in _SIDECAR_SUFFIXES or not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as stream:
        return bool(suffix_of(stream))
    return False


def suffix_of(stream: BinaryIO) -> str:
    """Return the suffix that suits an image's content, or "" if it is no image that can be read."""
    with suppress(UnreadableImageError), _faults_as_unreadable():
        kind = "TIFF" if is_tiff(stream.read(4)) else open_picture(stream).format or "JXL"
        return {"JPEG": ".jpg", "MPO": ".jpg", "JPEG2000": ".jp2"}.get(kind, f".{kind.lower()}")
    return ""


def may_be_sound(reason: str) -> bool:
    """Say whether an image was left undecoded for a limit of ours, and not for a fault in it."""
    return lacks_codec(reason) or reason.startswith("over the limit")


def may_be_deep(head: bytes) -> bool:
    """Say from a file's first bytes whether it could hold more than 8 bits or four bands."""
    if head.startswith(b"\x89PNG"):
        return head[24:25] == b"\x10"
    return not head.startswith((b"\xff\xd8", b"RIFF", b"GIF8", b"BM")) and not is_heif(head)


def render(
    content: bytes, file: str, side: int, rendering: Rendering, square: bool = True
) -> Pixels:
    """Return (height, width, 3) pixels: the whole image made square, or else fitted inside."""
    with decoded(content, 2 * side if square else side, exact=not square) as image:
        return _rendered(image, file, side, rendering, square)


def render_both(
    content: bytes, file: str, square_side: int, fitted_side: int, rendering: Rendering
) -> tuple[Pixels, Pixels]:
    """Return what `render` gives, square and fitted. Most files are decoded once for the two."""
    with decoded(content, fitted_side, exact=True) as image:
        fitted = _rendered(image, file, fitted_side, rendering, False)
        if isinstance(image, Raster) or _is_drafted_as(
            content, image, fitted_side, 2 * square_side
        ):
            return _rendered(image, file, square_side, rendering, True), fitted
    return render(content, file, square_side, rendering), fitted


def _is_drafted_as(content: bytes, image: Image.Image, side: int, other_side: int) -> bool:
    """Say whether decoding for `other_side` would give the image that was decoded for `side`."""
    if min(image.size) < min(side, 2 * other_side):  # too small to be reduced for either
        return True
    other = open_picture(io.BytesIO(content))
    drafted = other.draft(None, (other_side, other_side))
    is_whole = drafted is None or drafted[1][2:] == other.size
    return is_whole and sorted(other.size) == sorted(image.size)


def _rendered(
    image: Image.Image | Raster, file: str, side: int, rendering: Rendering, square: bool
) -> Pixels:
    if isinstance(image, Raster):
        return _render_raster(image, file, side, rendering, square)
    pixels = np.asarray(resized(_as_rgb(image), side, square))
    return pixels if rendering.bands is None else pixels[..., shown_bands(3, rendering.bands, file)]


@contextmanager
def scene(content: bytes, file: str, rendering: Rendering) -> Iterator[Image.Image]:
    """Yield the whole image in RGB. While a very large one is in use, no other is decoded."""
    with decoded(content) as image:
        if isinstance(image, Raster):
            yield Image.fromarray(
                _render_raster(image, file, max(image.values.shape), rendering, False)
            )
        elif rendering.bands is None:
            yield _as_rgb(image)
        else:
            planes = _as_rgb(image).split()
            yield Image.merge("RGB", [planes[b] for b in shown_bands(3, rendering.bands, file)])


class Shape(NamedTuple):
    """An image's size as stored, and the EXIF orientation that turns it upright."""

    stored: tuple[int, int]
    orientation: int

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation in TRANSPOSING else self.stored


def shape_of(file: str) -> Shape | None:
    """Read a file's header, or return None if that cannot be done."""
    with suppress(UnreadableImageError), _faults_as_unreadable():
        if (stream := open_image(file)) is None:
            return None
        with stream:
            head = stream.read(4)
            stream.seek(0)
            if is_tiff(head):
                return Shape(*tiff_shape(stream))
            image = open_picture(stream)
            exif = Image.Exif()  # Image.getexif would decode a whole PNG to look for it
            exif.load(image.info.get("exif", b""))
            return Shape(image.size, exif.get(ExifTags.Base.Orientation, 1))
    return None


def value_range(content: bytes, file: str, bands: tuple[int, ...] | None) -> tuple[float, ...]:
    """Return the 1st and 99th percentiles of a deep image. An 8-bit or blank image gives ()."""
    with _faults_as_unreadable():
        if is_tiff(content) and TiffRaster(content).is_8_bit:
            return ()  # known from the header, without decoding
    with decoded(content) as image:
        if not isinstance(image, Raster) or image.values.dtype == np.uint8:
            return ()
        shown = set(shown_bands(image.values.shape[2], bands, file))
        step = math.ceil(max(image.values.shape[:2]) / 256)
        values = np.concatenate([image.band(band, step).ravel() for band in shown])
    values = values[~np.isnan(values)]
    return tuple(np.percentile(values, (1, 99)).tolist()) if values.size else ()


@contextmanager
def decoded(
    content: bytes, smallest_side: int | None = None, exact: bool = False
) -> Iterator[Image.Image | Raster]:
    """Yield the upright image as stored. A JPEG may be reduced, as far as `smallest_side`.

    Unless `exact`, it may then gain a fraction of a pixel at its right and lower edges.
    """
    with _faults_as_unreadable():
        if is_tiff(content) and (tiff := TiffRaster(content)).holds_bands:
            with _admitted(max(tiff.pixel_count, tiff.value_count // 4)):
                yield tiff.decode()
            return
        image = open_picture(io.BytesIO(content))
        with _admitted(image.width * image.height):
            yield _load(image, content, smallest_side, exact)


def as_stored(content: bytes) -> Image.Image:
    """Decode an image in its own mode, as a mask needs."""
    with _faults_as_unreadable():
        image = open_picture(io.BytesIO(content))
        with _admitted(image.width * image.height):
            image.load()
        return image


@contextmanager
def _faults_as_unreadable() -> Iterator[None]:
    try:
        yield
    except InputError, UnreadableImageError:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not an image in a format that can be read") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise every kind of error on damaged files
        raise UnreadableImageError(reason_for(error)) from error


def _admitted(pixel_count: int) -> AbstractContextManager[object]:
    if pixel_count > MAX_PIXELS:
        raise UnreadableImageError(f"over the limit of {MAX_PIXELS:,} pixels")
    return _large_image if pixel_count > ONE_AT_A_TIME_PIXELS else nullcontext()


def _load(
    image: Image.Image, content: bytes, smallest_side: int | None, exact: bool
) -> Image.Image | Raster:
    if (
        image.format in ("PNG", "JPEG2000")
        and image.mode not in _DEEP_MODES
        and may_be_deep(content)
    ):
        import imagecodecs  # Pillow would keep only the high byte of 16-bit colour

        decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
        values = np.atleast_3d(decode(content))
        if values.dtype != np.uint8:
            return Raster(values[..., :1] if values.shape[2] == 2 else values)
    # JPEG decodes faster at a reduced size, which is rounded up.
    drafted = image.draft(None, (smallest_side, smallest_side)) if smallest_side else None
    if exact and drafted and drafted[1][2:] != image.size:
        image = image.resize(image.size, Image.Resampling.LANCZOS, drafted[1])
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return Raster(np.atleast_3d(np.asarray(image))) if image.mode in _DEEP_MODES else image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        ground = Image.new("RGBA", image.size, _BEHIND_TRANSPARENCY)
        image = Image.alpha_composite(ground, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def resized(image: Image.Image, side: int, square: bool) -> Image.Image:
    """Make an image square, or else fit it inside that square without enlarging it."""
    scale = min(1, side / max(image.size))
    fitted = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    # When an image is enlarged a lot, a sharper filter gives better features.
    is_tiny = square and 2 * max(image.size) <= side
    method = Image.Resampling.LANCZOS if is_tiny else Image.Resampling.BICUBIC
    return image.resize((side, side) if square else fitted, method, reducing_gap=3)


def _render_raster(
    raster: Raster, file: str, side: int, rendering: Rendering, square: bool
) -> Pixels:
    shown = shown_bands(raster.values.shape[2], rendering.bands, file)
    planes = {}
    for band in set(shown):
        if raster.values.dtype == np.uint8:
            plane = raster.values[..., band]
        else:
            black, white = rendering.pixel_range or (0, 1)  # unset only where all are blank
            levels = raster.band(band)
            levels -= black
            levels *= 255 / (white - black)
            plane = (
                np.nan_to_num(levels.clip(0, 255, out=levels), copy=False).round().astype(np.uint8)
            )
        planes[band] = np.asarray(resized(Image.fromarray(plane), side, square))
    return np.stack([planes[band] for band in shown], axis=2)
