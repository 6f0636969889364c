"""Features for a dataset's images: from the cache where possible, computed where not."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import numpy as np

from labelclean.arrays import Floats, Ints, Pixels
from labelclean.copies.prints import PrintStore
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering
from labelclean.dataset.pictures import Picture, pictures
from labelclean.errors import InputError
from labelclean.probe.backbones import Backbone
from labelclean.probe.precision import settle_precision
from labelclean.probe.thumbnails import THUMBNAIL_VALUES, extremes_of
from labelclean.runtime.cache import Cache, RereadCache
from labelclean.runtime.observer import Observer
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import EmbedOptions
from labelclean.streaming import MOST_HELD_ROWS, Rows, Streamed

_ROWS_PER_STEP = 256


@dataclass(frozen=True)
class Embeddings[Features: Rows]:
    """One row for each sample. Where `faults` gives a reason, the row is zero."""

    features: Features
    extremes: Floats  # (n, 2) of the thumbnails
    faults: list[str]


class Embedder:
    """One backbone and one rendering, with their cache.

    `with_prints` saves the search for copies from decoding the embedded images again.
    """

    def __init__(
        self,
        backbone: Backbone,
        rendering: Rendering,
        options: EmbedOptions,
        observer: Observer,
        with_prints: bool = False,
    ) -> None:
        self._with_prints = with_prints
        self._backbone, self._rendering = backbone, rendering
        self.precision = settle_precision(backbone, options, observer)
        self._options, self._observer = replace(options, precision=self.precision), observer
        self._scaling = repr([float(bound) for bound in rendering.pixel_range or ()]).encode()
        self._faults: dict[bytes, str] = {}
        self._width = 0  # of the features, which is known once the first have arrived

    def embed(self, contents: list[Content]) -> Embeddings[Floats]:
        """Return every sample's features. Identical samples are embedded once."""
        features, extremes = self._load(contents, self._cache(Cache))
        return Embeddings(features, extremes, self._faults_of(contents))

    def stream(self, contents: list[Content]) -> Embeddings[Rows]:
        """Embed every sample, and leave the features of a large set in the cache."""
        if len(contents) <= MOST_HELD_ROWS:
            return self.embed(contents)
        cache, extremes = self._cache(RereadCache), np.zeros((len(contents), 2), dtype=np.float32)
        with cache:
            cache.absorb_parts()
            for rows, entries in self._entries(contents, cache):
                extremes[rows] = extremes_of(entries[:, :THUMBNAIL_VALUES].astype(np.float32))
        faults = self._faults_of(contents)
        features = Streamed(len(contents), partial(self._reread, contents, faults, cache))
        return Embeddings(features, extremes, faults)

    def embed_share(self, contents: list[Content], processes: ProcessGroup) -> None:
        """Put this process's share of the samples in the cache, and wait for the other shares."""
        own = {
            self._key_of(content): content
            for content in contents
            if not content.fault
            and int.from_bytes(content.file_digest) % processes.size == processes.rank
        }
        with self._cache(Cache) as cache:
            if processes.leads:
                cache.absorb_parts()
            processes.barrier()
            for key, _ in cache.fetch(sorted(own)):
                del own[key]
            with cache.part(processes.rank) as part:
                deque(self._compute([own[key] for key in sorted(own)], part), maxlen=0)
        processes.barrier()

    def _reread(
        self, contents: list[Content], faults: list[str], cache: Cache, rows: Ints
    ) -> Floats:
        """Return some rows. Any that have left the cache since are embedded again."""
        wanted = [Content("", fault=faults[n]) if faults[n] else contents[n] for n in rows.tolist()]
        known_faults = len(self._faults)
        features = self._load(wanted, cache)[0]
        if len(self._faults) > known_faults:
            raise InputError("Both the cache and the images changed during the run. Run it again.")
        return features

    def _load(self, contents: list[Content], cache: Cache) -> tuple[Floats, Floats]:
        features = np.zeros((len(contents), self._width), dtype=np.float32)
        extremes = np.zeros((len(contents), 2), dtype=np.float32)
        with cache:
            cache.absorb_parts()
            for rows, entries in self._entries(contents, cache):
                if not features.size:
                    features = np.zeros((len(contents), self._width), dtype=np.float32)
                features[rows] = entries[:, THUMBNAIL_VALUES:]
                extremes[rows] = extremes_of(entries[:, :THUMBNAIL_VALUES].astype(np.float32))
        return features, extremes

    def _entries(self, contents: list[Content], cache: Cache) -> Iterator[tuple[list[int], Floats]]:
        """Yield the rows of the readable samples, a few at a time, with their entries."""
        waiting: dict[bytes, list[int]] = {}
        for row, content in enumerate(contents):
            if not content.fault:
                waiting.setdefault(self._key_of(content), []).append(row)

        def found() -> Iterator[tuple[bytes, bytes]]:
            yield from cache.fetch(sorted(waiting))
            yield from self._compute([contents[waiting[key][0]] for key in sorted(waiting)], cache)

        entries = ((row, value) for key, value in found() for row in waiting.pop(key))
        while batch := dict(islice(entries, _ROWS_PER_STEP)):
            values = np.frombuffer(b"".join(batch.values()), dtype="<f2").reshape(len(batch), -1)
            self._width = values.shape[1] - THUMBNAIL_VALUES
            yield list(batch), values

    def _faults_of(self, contents: list[Content]) -> list[str]:
        return [content.fault or self._faults.get(content.digest, "") for content in contents]

    def _key_of(self, content: Content) -> bytes:
        """8-bit images do not depend on the scaling, so they keep their entries when it changes."""
        return content.digest + self._scaling * (content.may_be_deep and not content.fault)

    def _cache(self, kind: type[Cache]) -> Cache:
        backbone, options = self._backbone, self._options
        network = [backbone.name, backbone.weights_sha256, backbone.side_px]
        settings = [*network, self._rendering.bands, self.precision]
        return kind(options.cache_dir, "embeddings", settings, self._observer)

    def _pictures(self, contents: list[Content]) -> Iterator[Picture]:
        side, rendering = self._backbone.side_px, self._rendering
        if self._with_prints and contents and contents[0].corners is None:
            with PrintStore(contents, rendering, self._options.cache_dir, Observer()) as store:
                yield from store.pictures(side)
        else:
            yield from pictures(contents, side, rendering)

    def _compute(self, missing: list[Content], cache: Cache) -> Iterator[tuple[bytes, bytes]]:
        """Yield each sample's entry, once it is stored."""
        backbone, observer = self._backbone, self._observer

        def decoded() -> Iterator[tuple[int, Pixels]]:
            for position, picture in self._pictures(missing):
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
