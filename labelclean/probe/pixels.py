"""Images decoded once, for the many epochs of fine-tuning."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labelclean.arrays import Floats, Pixels
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering
from labelclean.dataset.pictures import pictures
from labelclean.errors import InputError
from labelclean.probe.thumbnails import extremes_of, thumbnail
from labelclean.runtime.observer import Observer


@dataclass(frozen=True)
class Decoded:
    """One row for each sample. Where `faults` gives a reason, the row is black."""

    pixels: Pixels  # (n, side, side, 3), mapped from disk
    extremes: Floats  # (n, 2) of the thumbnails
    faults: list[str]


def decode_all(
    contents: list[Content], side_px: int, rendering: Rendering, folder: Path, observer: Observer
) -> Decoded:
    """Decode into a nameless file in `folder`, which the system keeps in memory as room allows."""
    black = np.zeros((side_px, side_px, 3), dtype=np.uint8)

    extremes = np.zeros((len(contents), 2), dtype=np.float32)
    faults = [""] * len(contents)
    try:
        with (
            tempfile.TemporaryFile(dir=folder) as file,
            observer.progress("Decoding", len(contents)) as advance,
        ):
            for row, picture in pictures(contents, side_px, rendering):
                if isinstance(picture, str):
                    faults[row] = picture
                    picture = black
                file.seek(row * black.size)
                file.write(picture.tobytes())
                extremes[row] = extremes_of(thumbnail(picture))
                advance(1)
            file.flush()
            pixels = np.memmap(file, np.uint8, "r", shape=(len(contents), *black.shape))
    except OSError as error:
        raise InputError(
            f"Fine-tuning keeps {len(contents) * black.size / 1e9:.1f} GB of decoded images in "
            f"{folder}: {error.strerror}. Pass --out on a larger disk, or a smaller --input-size."
        ) from error
    return Decoded(pixels, extremes, faults)
