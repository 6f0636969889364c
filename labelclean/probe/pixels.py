"""Images decoded once, for the many epochs of fine-tuning."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labelclean.arrays import Floats
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering, UnreadableImageError, render
from labelclean.errors import InputError
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import core_count, stream
from labelclean.search import THUMBNAIL_VALUES, thumbnail


@dataclass(frozen=True)
class Decoded:
    """One row for each file. Where `faults` gives a reason, the row is black."""

    pixels: NDArray[np.uint8]  # (n, side, side, 3), mapped from disk
    thumbnails: Floats
    faults: list[str]


def decode_all(
    contents: list[Content], side_px: int, rendering: Rendering, folder: Path, observer: Observer
) -> Decoded:
    """Decode into a nameless file in `folder`, which the system keeps in memory as room allows."""
    black = np.zeros((side_px, side_px, 3), dtype=np.uint8)

    def decode(content: Content) -> tuple[NDArray[np.uint8], str]:
        if content.fault:
            return black, content.fault
        try:
            return render(content.read(), content.file, side_px, rendering), ""
        except UnreadableImageError as error:
            return black, str(error)

    thumbnails, faults = np.empty((len(contents), THUMBNAIL_VALUES), dtype=np.float32), []
    try:
        with (
            tempfile.TemporaryFile(dir=folder) as file,
            observer.progress("Decoding", len(contents)) as advance,
        ):
            for row, (image, fault) in enumerate(stream(decode, contents, core_count())):
                file.write(image.tobytes())
                thumbnails[row] = thumbnail(image)
                faults.append(fault)
                advance(1)
            file.flush()
            pixels = np.memmap(file, np.uint8, "r", shape=(len(contents), *black.shape))
    except OSError as error:
        raise InputError(
            f"Fine-tuning keeps {len(contents) * black.size / 1e9:.1f} GB of decoded images in "
            f"{folder}: {error.strerror}. Pass --out on a larger disk, or a smaller --input-size."
        ) from error
    return Decoded(pixels, thumbnails, faults)
