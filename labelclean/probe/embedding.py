"""Features for a dataset's images: from the cache where possible, computed where not."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from labelclean.arrays import Floats, Pixels
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering
from labelclean.dataset.pictures import pictures
from labelclean.probe.backbones import Backbone
from labelclean.probe.precision import settle_precision
from labelclean.probe.thumbnails import THUMBNAIL_VALUES
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import EmbedOptions


@dataclass(frozen=True)
class Embeddings:
    """One row for each sample. Where `faults` gives a reason, the row is zero."""

    features: Floats
    thumbnails: Floats
    faults: list[str]


class _Rows:
    """Collects features into one array, whose width is known only once the first arrives."""

    def __init__(self, keys: list[bytes]) -> None:
        self.features: Floats = np.zeros((len(keys), 0), dtype=np.float32)
        self.waiting: dict[bytes, list[int]] = {}
        for row, key in enumerate(keys):
            if key:
                self.waiting.setdefault(key, []).append(row)

    def fill(self, key: bytes, value: bytes) -> None:
        vector = np.frombuffer(value, dtype="<f2")
        if not self.features.size:
            self.features = np.zeros((len(self.features), len(vector)), dtype=np.float32)
        self.features[self.waiting.pop(key)] = vector


class Embedder:
    """One backbone and one rendering, with their cache."""

    def __init__(
        self, backbone: Backbone, rendering: Rendering, options: EmbedOptions, observer: Observer
    ) -> None:
        self._backbone, self._rendering = backbone, rendering
        self.precision = settle_precision(backbone, options, observer)
        self._options, self._observer = replace(options, precision=self.precision), observer
        self._scaling = repr([float(bound) for bound in rendering.pixel_range or ()]).encode()
        self._faults: dict[bytes, str] = {}

    def embed(self, contents: list[Content]) -> Embeddings:
        """Return every sample's features. Identical samples are embedded once."""
        rows = _Rows([self._key_of(content) for content in contents])
        with self._cache() as cache:
            cache.absorb_parts()
            for key, value in cache.fetch(sorted(rows.waiting)):
                rows.fill(key, value)
            missing = [contents[rows.waiting[key][0]] for key in sorted(rows.waiting)]
            for key, value in self._compute(missing, cache):
                rows.fill(key, value)
        return Embeddings(
            features=rows.features[:, THUMBNAIL_VALUES:],
            thumbnails=rows.features[:, :THUMBNAIL_VALUES],
            faults=[content.fault or self._faults.get(content.digest, "") for content in contents],
        )

    def embed_share(self, contents: list[Content], processes: ProcessGroup) -> None:
        """Put this process's share of the samples in the cache, and wait for the other shares."""
        own = {
            self._key_of(content): content
            for content in contents
            if not content.fault
            and int.from_bytes(content.file_digest) % processes.size == processes.rank
        }
        with self._cache() as cache:
            if processes.leads:
                cache.absorb_parts()
            processes.barrier()
            for key, _ in cache.fetch(sorted(own)):
                del own[key]
            with cache.part(processes.rank) as part:
                deque(self._compute([own[key] for key in sorted(own)], part), maxlen=0)
        processes.barrier()

    def _key_of(self, content: Content) -> bytes:
        """8-bit images do not depend on the scaling, so they keep their entries when it changes."""
        return content.digest + self._scaling * (content.may_be_deep and not content.fault)

    def _cache(self) -> Cache:
        backbone, options = self._backbone, self._options
        network = [backbone.name, backbone.weights_sha256, backbone.side_px]
        settings = [*network, self._rendering.bands, self.precision]
        return Cache(options.cache_dir, "embeddings", settings, self._observer)

    def _compute(self, missing: list[Content], cache: Cache) -> Iterator[tuple[bytes, bytes]]:
        """Yield each sample's entry, once it is stored."""
        backbone, observer = self._backbone, self._observer

        def decoded() -> Iterator[tuple[int, Pixels]]:
            for position, picture in pictures(missing, backbone.side_px, self._rendering):
                if isinstance(picture, str):
                    self._faults[missing[position].digest] = picture
                else:
                    yield position, picture

        # Do not load the network if the only uncached files are those that do not decode.
        remaining = decoded()
        if not (first := next(remaining, None)):
            return
        from labelclean.probe.inference import Inference

        inference = Inference(backbone, self._options, observer)
        observer.info(
            f"Embedding {len(missing) - len(self._faults):,} samples with {backbone.name} "
            f"at {backbone.side_px} px ({inference})"
        )
        with observer.progress("Embedding", len(missing)) as advance:
            for positions, features in inference.run(chain([first], remaining)):
                entries = [
                    (self._key_of(missing[position]), row.astype("<f2").tobytes())
                    for position, row in zip(positions, features, strict=True)
                ]
                cache.store(entries)
                yield from entries
                advance(len(entries))
