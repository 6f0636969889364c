import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from labelclean import EmbedOptions, InputError, Observer
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering, UnreadableImageError, render
from labelclean.dataset.scaling import choose_rendering, round_outwards

ORANGE = (240, 120, 20)
NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def tiff(values, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, **options)
    return stream.getvalue()


def colour(content, **rendering):
    return render(content, "f", 8, Rendering(**rendering))[4, 4].tolist()


def measured(*contents, training=None, **options):
    files = [f"{number}.tif" for number in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        Path(file).write_bytes(content)
    chosen = np.array(training or [True] * len(files))
    options = EmbedOptions(cache_dir=".cache", **options)
    return choose_rendering(identify(files, Observer()), chosen, options, Observer()).pixel_range


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *(("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM", "JPEG2000")),
        *(("RGBA", kind) for kind in ("PNG", "TIFF")),
        *(("P", kind) for kind in ("PNG", "GIF", "TIFF")),
        *(("CMYK", kind) for kind in ("JPEG", "TIFF")),
    ],
)
def test_formats_and_modes_show_the_same_colour(mode, kind):
    image = Image.new("RGB", (24, 16), ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert colour(saved(image, kind)) == pytest.approx(ORANGE, abs=4)


@pytest.mark.parametrize("kind", ["MPO", "TIFF", "GIF"])
def test_the_first_frame_counts(kind):
    first, second = Image.new("RGB", (16, 16), ORANGE), Image.new("RGB", (16, 16))
    content = saved(first, kind, save_all=True, append_images=[second])
    assert colour(content) == pytest.approx(ORANGE, abs=4)


def test_grey_and_transparent_images():
    assert colour(saved(Image.new("L", (8, 8), 77), "PNG")) == [77] * 3
    assert colour(saved(Image.new("RGBA", (8, 8), (255, 0, 0, 0)), "PNG")) == [128] * 3
    for kind in ("PNG", "TIFF", "JPEG2000"):
        assert colour(saved(Image.new("LA", (8, 8), (77, 255)), kind)) == [77] * 3


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = ImageOps.exif_transpose(
        Image.open(io.BytesIO(saved(Image.fromarray(NOISE), "PNG", exif=exif)))
    )
    content = saved(Image.fromarray(NOISE), kind, exif=exif)
    assert np.array_equal(render(content, "f", 32, Rendering()), upright)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
def test_a_truncated_file_is_never_shown_in_part(kind):
    content = saved(Image.fromarray(NOISE), kind)
    with pytest.raises(UnreadableImageError):
        colour(content[: len(content) * 3 // 4])


def test_an_image_past_the_pixel_limit_is_refused_from_its_header():
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    content[16:24] = struct.pack(">II", 25_000, 25_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UnreadableImageError, match="limit"):
        colour(bytes(content))


DEEP = np.full((20, 20, 3), (4000, 2000, 1000), dtype=np.uint16)


@pytest.mark.parametrize(
    "content",
    [
        tiff(DEEP, photometric="rgb"),
        tiff(DEEP, photometric="rgb", compression="lzw", byteorder=">"),
        tiff(DEEP.astype(np.float32), photometric="rgb"),
        tiff(DEEP.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        tiff(np.dstack([DEEP, 0 * DEEP[..., :1]]), photometric="rgb"),
        bytes(imagecodecs.png_encode(DEEP)),
    ],
    ids=["rgb", "lzw", "float", "planar", "four-band", "png"],
)
def test_deep_images_are_scaled_and_not_clipped(content):
    assert measured(content) == (0, 4096)
    assert colour(content, pixel_range=(0, 4096)) == [249, 125, 62]


@pytest.mark.parametrize("layout", [{"planarconfig": "contig"}, {}])
def test_many_bands_need_a_choice(layout):
    content = tiff(np.full((20, 20, 13), np.arange(13) * 10, dtype=np.uint16), **layout)
    assert colour(content, bands=(4, 3, 2), pixel_range=(0, 255)) == [30, 20, 10]
    assert colour(content, bands=(13,), pixel_range=(0, 255)) == [120] * 3
    with pytest.raises(InputError, match=r"13 bands.*--bands 4,3,2"):
        measured(content)
    with pytest.raises(InputError, match="band 14"):
        measured(content, bands=(14,))


@pytest.mark.parametrize("fill", [np.nan, 60000, -9999, -3.4e38])
def test_no_data_is_black_and_does_not_stretch_the_scale(fill):
    values = np.full((20, 20), fill, dtype=np.float32)
    values[:3] = np.linspace(10, 900, 20)
    content = tiff(values, extratags=[(42113, "s", 0, "60000")])
    assert measured(content) == (0, 1024)
    assert colour(content, pixel_range=(0, 1024)) == [0, 0, 0]


def test_the_scale_ignores_a_few_added_images_and_the_test_split():
    ramp = np.arange(400).reshape(20, 20)
    usual = [tiff((ramp * 7 + offset).astype(np.uint16)) for offset in range(30)]
    bright = [tiff((ramp * 100 + offset).astype(np.uint16)) for offset in range(30)]
    assert measured(*usual) == measured(*usual, *bright[:2]) == (0, 4096)
    assert measured(*usual, *bright, training=[True] * 30 + [False] * 30) == (0, 4096)


def test_8_bit_images_need_no_scale():
    assert measured(tiff(NOISE), saved(Image.fromarray(NOISE), "PNG")) is None


@given(st.integers(-70_000, 70_000), st.integers(1, 70_000))
def test_a_rounded_range_keeps_the_values_and_their_contrast(low, span):
    black, white = round_outwards(low, low + span)
    assert black <= low + span / 16
    assert low + span <= white <= black + 4 * span
