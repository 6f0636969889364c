"""One scaling to 8 bits for a dataset's 16-bit and float images, rounded to stay stable."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from labelclean.arrays import Mask
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering, UnreadableImageError, value_range
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import core_count, stream
from labelclean.settings import EmbedOptions

_IMAGES_MEASURED = 256
_IMAGES_PER_STEP = 64


def choose_rendering(
    contents: list[Content], training: Mask, options: EmbedOptions, observer: Observer
) -> Rendering:
    """Settle how pixels are shown, measuring the deep images unless the user gave a range."""
    if options.pixel_range is not None:
        return Rendering(options.bands, options.pixel_range)
    with Cache(options.cache_dir, "ranges", options.bands, observer) as cache:
        for rows in (training, ~training):
            deep = {
                c.file_digest: c
                for c, chosen in zip(contents, rows, strict=True)
                if chosen and c.may_be_deep
            }
            # Taken in hash order, the sample is all but the same after rows move or are added.
            candidates = [deep[digest] for digest in sorted(deep)]
            measured = filter(None, _ranges(candidates, options.bands, cache, observer))
            if ranges := list(islice(measured, _IMAGES_MEASURED)):
                lows, highs = np.array(ranges).T
                low, high = np.quantile(lows, 0.1), np.quantile(highs, 0.9)
                return Rendering(options.bands, round_outwards(float(low), float(high)))
    return Rendering(options.bands)


def round_outwards(low: float, high: float) -> tuple[float, float]:
    """Widen a range to round numbers, starting at zero if the values come near it."""
    if high > 0 and -high / 16 < low < high / 2:
        return 0.0, 2.0 ** math.ceil(math.log2(high))
    step = 2.0 ** math.ceil(math.log2(high - low or abs(high) or 1)) / 2
    black = math.floor(low / step) * step
    return black, max(math.ceil(high / step) * step, black + step)


def _ranges(
    contents: list[Content], bands: tuple[int, ...] | None, cache: Cache, observer: Observer
) -> Iterator[list[float]]:
    def measure(content: Content) -> tuple[bytes, bytes] | None:
        with suppress(UnreadableImageError):  # reported when the image is embedded
            extent = value_range(content.read(), content.file, bands)
            return content.file_digest, json.dumps(extent).encode()
        return None

    if not contents:
        return
    with observer.progress("Measuring pixel values", len(contents)) as advance:
        for start in range(0, len(contents), _IMAGES_PER_STEP):
            step = contents[start : start + _IMAGES_PER_STEP]
            known = dict(cache.fetch([content.file_digest for content in step]))
            missing = (content for content in step if content.file_digest not in known)
            fresh = dict(filter(None, stream(measure, missing, core_count())))
            cache.store(fresh.items())
            known |= fresh
            advance(len(step))
            yield from (json.loads(known.get(content.file_digest, "[]")) for content in step)
