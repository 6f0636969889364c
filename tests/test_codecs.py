import base64
import io
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import read_rows

import labelclean
from labelclean.dataset.codecs import lacks_codec
from labelclean.dataset.images import (
    Rendering,
    UnreadableImageError,
    is_image_file,
    render,
    shape_of,
)

# Stored at 64 x 32, red on the left and blue on the right, and shown a quarter turn clockwise.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAAB7AABAAAAAAAAAEEAAgAAAAACLQABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADm"
    "aXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAq"
    "QgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQAN"
    "AAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBp"
    "eGkAAAAAAwgICAAAAAlpcm90AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEA"
    "AQAAAG1tZGF0AAAAPSgBr1jm9Oq//+Vrv/6j/IfJ//9f/0q9V+4xE/6eBVpa/3P0fRXdlA5uGcMnVNrcJetN1Xo0zzWl"
    "NDNHn0QAAAAGRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAA="
)
DICOM = bytes(128) + b"DICM" + bytes(300)


def pixels(content):
    return render(content, "f", 64, Rendering(), square=False)


def reason(content):
    with pytest.raises(UnreadableImageError) as raised:
        pixels(content)
    return str(raised.value)


def test_heic_is_decoded_and_turned_upright_once(tmp_path):
    found = pixels(HEIC)
    assert found.shape == (64, 32, 3)
    assert np.allclose(found[[8, 56], 16], [(200, 30, 30), (30, 30, 200)], atol=20)
    (tmp_path / "photo").write_bytes(HEIC)
    assert is_image_file("photo")
    assert shape_of("photo").upright == (32, 64)
    assert "HEIF" not in Image.OPEN


def test_jpeg_xl_is_decoded():
    values = np.random.default_rng(0).integers(0, 256, (8, 9, 3), dtype=np.uint8)
    assert (pixels(bytes(imagecodecs.jpegxl_encode(values, lossless=True))) == values).all()


def test_a_missing_codec_is_told_from_damage(monkeypatch):
    tifffile.imwrite(stream := io.BytesIO(), np.zeros((8, 8), np.uint8))
    with tifffile.TiffFile(io.BytesIO(stream.getvalue())) as tiff:
        place = tiff.pages[0].tags["Compression"].valueoffset
    stream.seek(place)
    stream.write(int(tifffile.COMPRESSION.THUNDERSCAN).to_bytes(2, "little"))
    deep_jpeg = imagecodecs.jpeg8_encode(np.zeros((8, 8), np.uint16), bitspersample=12)
    for sound in (DICOM, b'<?xml version="1.0"?>\n<svg/>', stream.getvalue(), bytes(deep_jpeg)):
        assert lacks_codec(reason(sound))
    for damaged in (HEIC[:200], HEIC[:-60], b"<!DOCTYPE html><html><svg/>", bytes(500)):
        assert not lacks_codec(reason(damaged))
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    assert lacks_codec(reason(HEIC))


def test_a_sound_file_without_a_codec_is_not_judged_and_never_dropped(photos, embedding):
    (photos / "red/scan.dcm").write_bytes(DICOM)
    (photos / "red/cut.heic").write_bytes(HEIC[:200])
    result = labelclean.detect(photos, embedding=embedding)
    statuses = result.findings.set_index(result.findings["path"].str.split("/").str[-1])["status"]
    assert statuses[["scan.dcm", "cut.heic"]].tolist() == ["unassessed", "unreadable"]
    assert any("not judged, and kept" in w and "DICOM" in w for w in result.summary["warnings"])
    moves = labelclean.export(result.out / "cleaned.csv", format="moves").out / "moves.csv"
    moved = " ".join(row["from"] for row in read_rows(moves))
    assert "cut.heic" in moved
    assert "scan.dcm" not in moved
