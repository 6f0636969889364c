"""Features for a dataset's images: from the cache where possible, computed where not."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from labelclean.arrays import Floats, Pixels
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering
from labelclean.dataset.pictures import pictures
from labelclean.probe.backbones import Backbone
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.search import THUMBNAIL_VALUES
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


def embed(
    contents: list[Content],
    backbone: Backbone,
    rendering: Rendering,
    options: EmbedOptions,
    observer: Observer,
) -> Embeddings:
    """Return every sample's features. Identical samples are embedded once."""
    # 8-bit images do not depend on the scaling, so they keep their entries when it changes.
    scaling = repr([float(bound) for bound in rendering.pixel_range or ()]).encode()

    def key_of(content: Content) -> bytes:
        return (
            content.digest + scaling
            if content.may_be_deep and not content.fault
            else content.digest
        )

    rows = _Rows([key_of(content) for content in contents])
    settings = [
        backbone.name,
        backbone.weights_sha256,
        backbone.side_px,
        rendering.bands,
        options.precision,
    ]
    faults: dict[bytes, str] = {}
    with Cache(options.cache_dir, "embeddings", settings, observer) as cache:
        for key, value in cache.fetch(sorted(rows.waiting)):
            rows.fill(key, value)
        missing = [contents[rows.waiting[key][0]] for key in sorted(rows.waiting)]

        def decoded() -> Iterator[tuple[int, Pixels]]:
            for position, picture in pictures(missing, backbone.side_px, rendering):
                if isinstance(picture, str):
                    faults[missing[position].digest] = picture
                else:
                    yield position, picture

        # Files that do not decode must not, by themselves, cost a rerun the network.
        remaining = decoded()
        if first := next(remaining, None):
            from labelclean.probe.inference import Inference

            inference = Inference(backbone, options, observer)
            observer.info(
                f"Embedding {len(missing) - len(faults):,} samples with {backbone.name} "
                f"at {backbone.side_px} px ({inference})"
            )
            with observer.progress("Embedding", len(missing)) as advance:
                for positions, features in inference.run(chain([first], remaining)):
                    keys = (key_of(missing[position]) for position in positions)
                    entries = list(
                        zip(keys, (row.astype("<f2").tobytes() for row in features), strict=True)
                    )
                    cache.store(entries)
                    for key, value in entries:
                        rows.fill(key, value)
                    advance(len(entries))
    return Embeddings(
        features=rows.features[:, THUMBNAIL_VALUES:],
        thumbnails=rows.features[:, :THUMBNAIL_VALUES],
        faults=[content.fault or faults.get(content.digest, "") for content in contents],
    )
