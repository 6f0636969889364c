"""The whole search: prints, candidates, comparison."""

import hashlib
from collections.abc import Sequence

import numpy as np

from labelclean.arrays import Ints
from labelclean.copies.candidates import candidates, stems_of
from labelclean.copies.comparison import LINK, Links, among_look_alikes, compare
from labelclean.copies.prints import PrintStore
from labelclean.copies.result import Copies
from labelclean.dataset.contents import Content
from labelclean.dataset.images import Rendering
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import core_count, stream
from labelclean.settings import AnyPath
from labelclean.streaming import Rows, select

_VERSION = 10  # raise it when the search would find something else
_PAIRS_PER_STEP = 64
_MOST_THREADS = 8  # beyond which they wait for the interpreter lock


def find_copies(
    files: Sequence[Content],
    rendering: Rendering,
    cache_dir: AnyPath | None,
    observer: Observer,
    compares: bool = True,
) -> Copies:
    """Find the copies among whole images. Any file may be listed many times, or have a fault.

    The result depends on the pixels and on Roboflow's names, and not on the order of the files.
    Without `compares`, the images are only decoded and measured, and no pair is linked.
    """
    listed = np.flatnonzero([not file.fault for file in files])
    intact = [file for file in files if not file.fault]
    digests = np.array([file.file_digest for file in intact], dtype="S32")
    stems = stems_of(file.file for file in intact)
    # Of several names for the same bytes, one with a stem speaks for them.
    order = np.argsort(-stems, kind="stable")
    digests, first, numbers = np.unique(digests[order], return_index=True, return_inverse=True)
    image_of = np.full(len(files), -1)
    image_of[listed[order]] = numbers
    stems = stems[order[first]]

    images = [intact[number] for number in order[first].tolist()]
    with PrintStore(images, rendering, cache_dir, observer) as store:
        prints, quality = store.complete()
        readable = np.setdiff1d(np.arange(len(digests)), list(store.faults))
        links = np.zeros(0, dtype=LINK)
        if compares and len(readable) > 1:
            key = hashlib.sha256(digests[readable].tobytes() + stems[readable].tobytes()).digest()
            with Cache(cache_dir, "copies", [_VERSION, store.settings], observer) as cache:
                if known := dict(cache.fetch([key])):
                    links = np.frombuffer(known[key], dtype=LINK).copy()
                else:
                    links = _search(select(prints, readable), stems[readable], observer)
                    cache.store([(key, links.tobytes())])
    links["images"] = readable[links["images"]]
    faults = [
        file.fault or store.faults.get(image, "")
        for file, image in zip(files, image_of.tolist(), strict=True)
    ]
    image_of[np.isin(image_of, list(store.faults))] = -1
    return Copies(image_of, len(digests), links, faults, quality)


def _search(prints: Rows, stems: Ints, observer: Observer) -> Links:
    found, pairs = [np.zeros(0, dtype=LINK)], candidates(prints, stems)
    steps = (pairs[n : n + _PAIRS_PER_STEP] for n in range(0, len(pairs), _PAIRS_PER_STEP))
    jobs = ((step, prints[step["images"]]) for step in steps)
    threads = min(core_count(), _MOST_THREADS)
    with observer.progress("Comparing images", len(pairs)) as advance:
        for count, links in stream(lambda job: (len(job[0]), compare(*job)), jobs, threads):
            found.append(links)
            advance(count)
    return among_look_alikes(np.concatenate(found), len(prints))
