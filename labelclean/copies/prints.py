"""Prints: all that the search knows of an image. They are kept in the cache.

They also hold its sharpness and exposure, so that it need not be decoded again for those.
"""

from collections import deque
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
from labelclean.dataset.images import Rendering, render, render_both, resized
from labelclean.dataset.pictures import Picture, pictures
from labelclean.quality import measures
from labelclean.runtime.cache import RereadCache
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath
from labelclean.streaming import MOST_HELD_ROWS, Rows, Streamed

Prints = NDArray[np.void]

COLOUR_SIDE = 8
PRINT = np.dtype(
    [
        ("colours", "<f2", (COLOUR_SIDE, COLOUR_SIDE, 3)),
        ("keypoints", KEYPOINT, COUNT),
        ("quality", measures.MEASURES),
        ("grey", "u1", (SIDE, SIDE)),
        ("pixel_count", "<u4"),
    ]
)

_VERSION = 5  # raise it when prints change
_BYTES = np.dtype((np.void, PRINT.itemsize))  # NumPy copies these far faster than fields
_IMAGES_PER_STEP, _ENTRIES_PER_STEP = 32, 256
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
        self._cache = RereadCache(cache_dir, "prints", self.settings, observer)
        self.faults: dict[int, str] = {}  # why images do not decode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._cache.__exit__(*details)

    def complete(self) -> tuple[Rows, measures.Measures]:
        """Return every image's print and measures, which are zeros if it does not decode.

        The prints of a large set stay in the cache.
        """
        numbers = np.arange(len(self._images))
        if len(numbers) <= MOST_HELD_ROWS:
            prints = self._load(numbers, self._observer)
            held = Streamed(len(prints), lambda rows: prints.view(_BYTES)[rows].view(PRINT))
            return held, prints["quality"].copy()
        quality = np.zeros(len(numbers), dtype=measures.MEASURES)
        for places, prints in self._found(numbers, self._observer):
            quality[places] = prints["quality"]
        return Streamed(len(numbers), self._reread), quality

    def pictures(self, side: int) -> Iterator[Picture]:
        """Yield square pictures, and cache any missing prints from the same decoding."""
        digests = sorted(image.digest for image in self._images)
        known = {digest for digest, _ in self._cache.fetch(digests)}
        undescribed: deque[tuple[bytes, Pixels]] = deque()

        def render_whole(image: Content) -> Pixels:
            content, rendering = image.read(), self._rendering
            if image.digest in known:
                return render(content, image.file, side, rendering)
            square, fitted = render_both(content, image.file, side, measures.SIDE, rendering)
            undescribed.append((image.digest, fitted))
            return square

        for picture in pictures(list(self._images), side, self._rendering, True, render_whole):
            yield picture
            if len(undescribed) >= _IMAGES_PER_STEP:
                self._describe(dict(undescribed.popleft() for _ in range(_IMAGES_PER_STEP)))
        if undescribed:
            self._describe(dict(undescribed))

    def _describe(self, fitted: dict[bytes, Pixels]) -> Prints:
        made = make_prints(list(fitted.values()))
        self._cache.store(zip(fitted, map(np.void.tobytes, made), strict=True))
        return made

    def _reread(self, numbers: Ints) -> Prints:
        distinct, places = np.unique(numbers, return_inverse=True)
        return self._load(distinct, Observer()).view(_BYTES)[places].view(PRINT)

    def _load(self, numbers: Ints, observer: Observer) -> Prints:
        loaded = np.zeros(len(numbers), dtype=_BYTES)
        for places, prints in self._found(numbers, observer):
            loaded[places] = prints.view(_BYTES)
        return loaded.view(PRINT)

    def _found(self, numbers: Ints, observer: Observer) -> Iterator[tuple[list[int], Prints]]:
        """Yield places among the distinct `numbers`, a few at a time, with their prints."""
        waiting = {self._images[n].digest: place for place, n in enumerate(numbers.tolist())}
        stored = self._cache.fetch(sorted(waiting))
        while entries := dict(islice(stored, _ENTRIES_PER_STEP)):
            yield list(map(waiting.pop, entries)), np.frombuffer(b"".join(entries.values()), PRINT)
        with observer.progress("Describing images", len(waiting)) as advance:
            decoded = self._decoded(numbers[list(waiting.values())].tolist())
            while batch := dict(islice(decoded, _IMAGES_PER_STEP)):
                yield [waiting[digest] for digest in batch], self._describe(batch)
                advance(len(batch))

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
