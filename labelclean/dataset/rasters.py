"""Images that are more than 8-bit colour: 16-bit, float and multi-band files."""

import io
import math
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats
from labelclean.dataset.geometry import MIRRORING_X, MIRRORING_Y, TRANSPOSING
from labelclean.errors import InputError

MAX_BANDS_UNASKED = 4

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GDAL_NO_DATA_TAG = 42113
# Fill values that files use without declaring them.
_USUAL_NO_DATA = (-9999, -32768)
_LARGEST_MEASUREMENT = 1e30


@dataclass(frozen=True)
class Raster:
    """Pixel values as stored, in the shape (height, width, bands)."""

    values: NDArray[Any]
    no_data: float | None = None

    def band(self, index: int, step: int = 1) -> Floats:
        """Return every step-th pixel of a band, with NaN where there is no data."""
        stored = self.values[::step, ::step, index]
        with np.errstate(over="ignore"):
            band = stored.astype(np.float32)
        absent = ~(np.abs(band) < _LARGEST_MEASUREMENT) | np.isin(band, _USUAL_NO_DATA)
        if self.no_data is not None and abs(self.no_data) < _LARGEST_MEASUREMENT:
            absent |= band == np.float32(self.no_data)
        band[absent] = np.nan
        return band

    def write_tiff(self, stream: BinaryIO, window: tuple[slice, slice]) -> None:
        """Write a part of the raster, with its values as they are."""
        import tifffile

        values = self.values[window]
        bands = values.shape[2]
        tifffile.imwrite(
            stream,
            values if bands > 1 else values[..., 0],
            photometric="rgb" if bands == 3 else "minisblack",
            planarconfig="contig" if bands > 1 else None,
            compression="zlib",
            extratags=[]
            if self.no_data is None
            else [(_GDAL_NO_DATA_TAG, "s", 0, str(self.no_data), True)],
        )


def is_tiff(head: bytes) -> bool:
    return head.startswith(_TIFF_SIGNATURES)


def shown_bands(band_count: int, chosen: tuple[int, ...] | None, file: str) -> tuple[int, ...]:
    """Return the zero-based bands to show as red, green and blue."""
    if chosen is not None:
        if max(chosen) > band_count:
            raise InputError(
                f"{file} has {band_count} band(s), and --bands asks for band {max(chosen)}. "
                "Choose bands that every image has."
            )
        return tuple(band - 1 for band in chosen) * (3 // len(chosen))
    if band_count > MAX_BANDS_UNASKED:
        raise InputError(
            f"{file} has {band_count} bands. Choose one or three with --bands, counting from 1. "
            "For example, --bands 4,3,2 is true colour for Sentinel-2 and Landsat 8."
        )
    return {1: (0, 0, 0), 2: (0, 1, 0)}.get(band_count, (0, 1, 2))


class TiffRaster:
    """A TIFF file, opened but not yet decoded."""

    def __init__(self, content: bytes) -> None:
        import tifffile

        self._series = tifffile.TiffFile(io.BytesIO(content)).series[0]
        self._page = self._series.keyframe
        self._size = len(content)
        plain = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
        # Palettes, CMYK and the like are colour pictures, which Pillow knows how to show.
        self.holds_bands = self._page.photometric in plain and self._page.bitspersample >= 8
        alpha = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
        # A fourth band called alpha is often infrared. Beside grey, it does mean transparency.
        if self._page.samplesperpixel == 2 and self._page.bitspersample == 8:
            self.holds_bands &= not any(extra in alpha for extra in self._page.extrasamples)
        self.is_8_bit = self._page.dtype == np.uint8
        self.value_count = math.prod(self._series.shape)
        self.pixel_count = self._page.imagelength * self._page.imagewidth

    def decode(self) -> Raster:
        page = self._page
        ends = zip(page.dataoffsets, page.databytecounts, strict=True)
        if any(start + length > self._size for start, length in ends):
            raise OSError("the file is truncated")
        values, axes = self._series.asarray(), _axes(self._series)
        if axes.endswith("YXS") and len(axes) > 3:
            values, axes = values.reshape(-1, *values.shape[-3:])[0], "YXS"  # the first page
        values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
        values = values.reshape(*values.shape[:2], -1)
        no_data = page.tags.valueof(_GDAL_NO_DATA_TAG)
        return Raster(
            _upright(values, int(page.tags.valueof("Orientation", 1))),
            float(no_data) if no_data else None,
        )


def tiff_shape(stream: BinaryIO) -> tuple[tuple[int, int], int]:
    """Return a TIFF's stored width and height, and its orientation."""
    import tifffile

    series = tifffile.TiffFile(stream).series[0]
    sizes = dict(zip(_axes(series), series.shape, strict=True))
    return (sizes["X"], sizes["Y"]), int(series.keyframe.tags.valueof("Orientation", 1))


def _axes(series: Any) -> str:
    # An array saved with its bands last and no axis metadata looks like many thin pages.
    bands_last = series.axes == "QYX" and series.shape[2] < min(series.shape[:2])
    return "YXS" if bands_last else str(series.axes)


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation."""
    if orientation in TRANSPOSING:
        values = values.swapaxes(0, 1)
    if orientation in MIRRORING_X:
        values = values[:, ::-1]
    if orientation in MIRRORING_Y:
        values = values[::-1]
    return values
