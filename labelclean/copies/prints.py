"""Prints: all that the search knows of an image. They are kept in the cache.

They also hold its sharpness and exposure, so that it need not be decoded again for those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from labelclean.arrays import Ints, Pixels
from labelclean.copies.imaging import SIDE
from labelclean.copies.keypoints import COUNT, KEYPOINT, describe
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering, resized
from labelclean.dataset.pictures import pictures
from labelclean.quality import measures
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath

Prints = NDArray[np.void]

COLOUR_SIDE = 8
# Finding candidates takes only a summary, so the pixels of a whole dataset are never in memory.
_SUMMARY_FIELDS = [
    ("colours", "<f2", (COLOUR_SIDE, COLOUR_SIDE, 3)),
    ("keypoints", KEYPOINT, COUNT),
    ("quality", measures.MEASURES),
]
SUMMARY = np.dtype(_SUMMARY_FIELDS)
PRINT = np.dtype([*_SUMMARY_FIELDS, ("grey", "u1", (SIDE, SIDE)), ("pixel_count", "<u4")])

_VERSION = 4  # raise it when prints change
_IMAGES_PER_STEP = 32
# From RGB to brightness and two differences of colour, as in JPEG.
_TO_YCBCR = np.array(
    [[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], dtype=np.float32
)


class PrintStore:
    """The prints of distinct, identified images: from the cache where possible, or made."""

    def __init__(
        self,
        images: Sequence[Content],
        rendering: Rendering,
        cache_dir: AnyPath | None,
        observer: Observer,
    ) -> None:
        self._images, self._rendering, self._observer = images, rendering, observer
        self.settings = [_VERSION, asdict(rendering)]
        self._cache = Cache(cache_dir, "prints", self.settings, observer)
        self.faults: dict[int, str] = {}  # why images do not decode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._cache.__exit__(*details)

    def summaries(self) -> Prints:
        """Return every image's summary. One that does not decode is all zeros."""
        return self._load(np.arange(len(self._images)), SUMMARY, self._observer)

    def of(self, numbers: Ints) -> Prints:
        """Return some images' whole prints, in an array of the same shape."""
        distinct, places = np.unique(numbers, return_inverse=True)
        return self._load(distinct, PRINT, Observer())[places]

    def _load(self, numbers: Ints, dtype: np.dtype[np.void], observer: Observer) -> Prints:
        loaded = np.zeros((len(numbers), dtype.itemsize), dtype=np.uint8)
        waiting = {self._images[n].digest: place for place, n in enumerate(numbers.tolist())}

        def fill(digest: bytes, value: bytes) -> None:
            loaded[waiting.pop(digest)] = np.frombuffer(value, np.uint8, dtype.itemsize)

        for entry in self._cache.fetch(sorted(waiting)):
            fill(*entry)
        with observer.progress("Describing images", len(waiting)) as advance:
            decoded = self._decoded(numbers[list(waiting.values())].tolist())
            while batch := dict(islice(decoded, _IMAGES_PER_STEP)):
                made = make_prints(list(batch.values()))
                entries = list(zip(batch, map(np.void.tobytes, made), strict=True))
                self._cache.store(entries)
                for entry in entries:
                    fill(*entry)
                advance(len(batch))
        return loaded.view(dtype)[:, 0]

    def _decoded(self, numbers: list[int]) -> Iterator[tuple[bytes, Pixels]]:
        images = [self._images[number] for number in numbers]
        for place, picture in pictures(images, measures.SIDE, self._rendering, square=False):
            if isinstance(picture, str):
                self.faults[numbers[place]] = picture
            else:
                yield images[place].digest, picture


def make_prints(images: Sequence[Pixels]) -> Prints:
    """Make the prints of (height, width, 3) pictures."""
    prints = np.zeros(len(images), dtype=PRINT)
    prints["quality"] = [measures.measure(image) for image in images]
    prints["pixel_count"] = [image.size // 3 for image in images]
    squares = (resized(Image.fromarray(image), SIDE, square=True) for image in images)
    pixels = np.stack([np.asarray(square) for square in squares])
    strip = Image.fromarray(pixels.reshape(-1, SIDE, 3))
    prints["grey"] = np.asarray(strip.convert("L")).reshape(-1, SIDE, SIDE)
    cell = SIDE // COLOUR_SIDE
    rows = pixels.reshape(-1, COLOUR_SIDE, cell, COLOUR_SIDE, cell, 3).sum(axis=2, dtype=np.uint16)
    prints["colours"] = rows.sum(axis=3) / cell**2 @ _TO_YCBCR
    prints["keypoints"] = describe(np.ascontiguousarray(prints["grey"]))
    return prints
