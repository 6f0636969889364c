"""Choosing the decoder for an image's bytes, and telling a missing codec from a damaged file."""

import re
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

# Left to itself Pillow also opens EPS, by running Ghostscript on the file.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "TGA")
_HEAD_BYTES = 1 << 16

_HEIF = re.compile(rb"....ftyp(?:he[iv][cxms]|m[is]f1)", re.DOTALL)
_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n")
# How the images start that no decoder here reads, or that an installation may lack one for.
_SIGNATURES = {
    "DICOM": rb".{128}DICM",
    "camera raw": rb"FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\0|FOVb|\0MRM|....ftypcrx ",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(?:RADIANCE|RGBE)",
    "JPEG XR": rb"II\xbc",
    "JPEG-LS": rb"\xff\xd8(?:\xff\xe8\0\x20.{30}){0,1}\xff\xf7",
    "12-bit JPEG": rb"\xff\xd8.*?\xff[\xc1-\xc3]\0[\x0b\x11][\x09-\x10]",
    "FITS": rb"SIMPLE  =",
    "NITF": rb"NITF0|NSIF0",
    "QOI": rb"qoif",
    "DDS": rb"DDS \x7c",
    "ICO": rb"\0\0\x01\0[\x01-\x20]\0",
    "SVG": rb"(?:\xef\xbb\xbf)?\s*(?:<[?!](?!(?i:doctype html))[^>]*>\s*)*<svg",
    "PDF": rb"%PDF-",
    "PostScript": rb"%!PS",
}
# How libheif and tifffile say that a file's compression is beyond them.
_NO_DECODER = re.compile(
    r"No decoding plugin|Unsupported codec|<COMPRESSION\.\w+: \d+> (?:not supported|requires)"
)
_NEEDS_CODEC = "needs a codec that is not installed"


class MissingCodecError(Exception):
    """The file may well be sound, but nothing here decodes it."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"{_NEEDS_CODEC} ({kind})")


def lacks_codec(reason: str) -> bool:
    """Tell the reason that a sound file was not decoded from the reason that a file is damaged."""
    return reason.startswith(_NEEDS_CODEC)


def is_heif(head: bytes) -> bool:
    """AVIF shares the container, and Pillow reads it."""
    return bool(_HEIF.match(head)) and b"avif" not in head[: int.from_bytes(head[:4])]


def open_picture(stream: BinaryIO) -> Image.Image:
    """Open an image by its content. Except in JPEG XL, no pixel is decoded yet."""
    stream.seek(0)
    head = stream.read(256)
    stream.seek(0)
    if is_heif(head):
        return _open_heif(stream)
    if head.startswith(_JPEG_XL):
        return _decode_jpeg_xl(stream.read())
    try:
        return Image.open(stream, formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        stream.seek(0)
        head = stream.read(_HEAD_BYTES)
        for kind, signature in _SIGNATURES.items():
            if re.match(signature, head, re.DOTALL):
                raise MissingCodecError(kind) from None
        raise


def reason_for(error: Exception) -> str:
    """Say why a decoder failed."""
    if isinstance(error, MissingCodecError):
        return str(error)
    if isinstance(error, ImportError) or _NO_DECODER.search(str(error)):
        return str(MissingCodecError(str(error).strip()))
    return f"cannot be decoded: {str(error).strip()}"


def _open_heif(stream: BinaryIO) -> Image.Image:
    """The class is used directly, so that Pillow stays as it was for the calling program."""
    try:
        from pi_heif import HeifImageFile
    except ImportError as error:
        raise MissingCodecError("HEIC: pip install pi-heif") from error
    image: Image.Image = HeifImageFile(stream)
    return image


def _decode_jpeg_xl(content: bytes) -> Image.Image:
    import imagecodecs

    values = imagecodecs.jpegxl_decode(content, index=0)
    if values.dtype != "uint8":
        raise MissingCodecError("JPEG XL of more than 8 bits")
    return Image.fromarray(values)
