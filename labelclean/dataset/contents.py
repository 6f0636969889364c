"""Identifying files by a hash of their bytes, whatever their names and folders."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from labelclean.arrays import Floats
from labelclean.dataset import geometry
from labelclean.dataset.embedded import open_image
from labelclean.dataset.images import UnreadableImageError, may_be_deep, shape_of
from labelclean.dataset.stamps import stamp_of
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.runtime.cache import Cache
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import stream
from labelclean.settings import EmbedOptions
from labelclean.streaming import steps

_FILES_PER_JOB = 256
# Reading waits on the disk or the network, so it takes more threads than cores.
_READERS = 4
_BLOCK = 1 << 20
_HASHES_VERSION = 1  # raise it when `may_be_deep` changes


@dataclass(frozen=True, slots=True)
class Content:
    """A sample's identity: its image's bytes and any corners. Or the reason that it has none."""

    file: str
    file_digest: bytes = b""
    may_be_deep: bool = False
    fault: str = ""
    corners: Floats | None = None  # (4, 2), in canonical order

    @property
    def digest(self) -> bytes:
        if self.fault or self.corners is None:
            return b"" if self.fault else self.file_digest
        return hashlib.sha256(self.file_digest + self.corners.astype("<f8").tobytes()).digest()

    def read(self) -> bytes:
        """Return the bytes that were identified."""
        content = read_bytes(self.file)
        if hashlib.sha256(content).digest() != self.file_digest:
            raise UnreadableImageError("the file changed while it was being read")
        return content


def read_bytes(file: str) -> bytes:
    """Read a whole image file."""
    try:
        if (source := open_image(file)) is None:
            raise UnreadableImageError(_absence(file))
        with source:
            return source.read()
    except OSError as error:
        raise UnreadableImageError(f"cannot be opened: {error.strerror}") from error


def identify(
    files: list[str], observer: Observer, options: EmbedOptions | None = None
) -> list[Content]:
    """Hash every file, once. Given `options`, their cache knows the files that are unchanged."""
    if options is None:
        found = for_each_file(_identify, files, observer)
    else:
        # If the cache cannot be written, the steps that lose more by it say so.
        with Cache(options.cache_dir, "hashes", _HASHES_VERSION, Observer()) as cache:
            found = _identify_changed(list(dict.fromkeys(files)), cache, observer)
    return [found[file] for file in files]


def _identify_changed(files: list[str], cache: Cache, observer: Observer) -> dict[str, Content]:
    """An entry holds a file's stamp, its digest, and whether it may be deep."""
    folder, found = os.getcwd(), dict[str, Content]()

    def key_of(file: str) -> bytes:
        return os.path.join(folder, file).encode(errors="surrogatepass")

    def inspect(job: list[str], known: dict[bytes, bytes]) -> list[tuple[Content, bytes]]:
        return [_recalled(file, known.get(key_of(file), b"")) for file in job]

    jobs = ((job, dict(cache.fetch(list(map(key_of, job))))) for job in _jobs(files))
    with observer.progress("Reading files", len(files)) as advance:
        for finished in stream(lambda job: inspect(*job), jobs, _READERS):
            found.update((content.file, content) for content, _ in finished)
            cache.store((key_of(content.file), entry) for content, entry in finished if entry)
            advance(len(finished))
    return found


def _recalled(file: str, entry: bytes) -> tuple[Content, bytes]:
    """Return a file's identity, and any new entry to keep for it."""
    stamp = stamp_of(file)
    if stamp and entry[:-33] == stamp:
        return Content(file, entry[-33:-1], bool(entry[-1])), b""
    content = _identify(file)
    is_sound = stamp and not content.fault and stamp_of(file) == stamp
    return content, stamp + content.file_digest + bytes([content.may_be_deep]) if is_sound else b""


def _jobs(files: list[str]) -> Iterator[list[str]]:
    return (files[part] for part in steps(len(files), _FILES_PER_JOB))


def identify_samples(
    dataset: Dataset, observer: Observer, files: list[Content] | None = None
) -> list[Content]:
    """Identify every annotation, given any known `files` of the images. A box may have a fault."""
    contents = identify(dataset.image_files, observer) if files is None else files
    if not dataset.has_objects:
        return contents
    boxes = zip(
        [contents[image] for image in dataset.image_of.tolist()],
        geometry.canonical(dataset.corners),
        box_faults(dataset, image_sizes(dataset.files, observer)),
        strict=True,
    )
    return [
        Content(c.file, c.file_digest, c.may_be_deep, c.fault or fault, corners)
        for c, corners, fault in boxes
    ]


def image_sizes(files: list[str], observer: Observer) -> Floats:
    """Return each upright image's width and height, or NaN where they cannot be read."""
    shapes = for_each_file(shape_of, files, observer)
    sizes = np.array([shape.upright if shape else (np.nan, np.nan) for shape in shapes.values()])
    return sizes.reshape(-1, 2)[pd.factorize(np.array(files, dtype=object))[0]]


def box_faults(dataset: Dataset, sizes: Floats | None = None) -> list[str]:
    """Say why each object is invalid, or give "". `sizes` are its image's, where known."""
    found = geometry.faults(
        dataset.corners, np.full((len(dataset), 2), np.nan) if sizes is None else sizes
    )
    notes = [
        note if geometry.is_box_fault(note) else "" for note in dataset.column("invalid").tolist()
    ]
    return [noted or fault for noted, fault in zip(notes, found, strict=True)]


def for_each_file[Fact](
    inspect: Callable[[str], Fact], files: Iterable[str], observer: Observer
) -> dict[str, Fact]:
    """Inspect each distinct file, on several threads."""
    names = list(dict.fromkeys(files))
    jobs, facts = _jobs(names), list[Fact]()
    with observer.progress("Reading files", len(names)) as advance:
        for finished in stream(lambda job: [inspect(file) for file in job], jobs, _READERS):
            facts += finished
            advance(len(finished))
    return dict(zip(names, facts, strict=True))


def _identify(file: str) -> Content:
    try:
        if (source := open_image(file)) is None:
            return Content(file, fault=_absence(file))
        with source:
            head = source.read(_BLOCK)
            digest = hashlib.sha256(head)
            while block := source.read(_BLOCK):
                digest.update(block)
    except OSError as error:
        return Content(file, fault=f"cannot be opened: {error.strerror}")
    if not head:
        return Content(file, fault="the file is empty")
    return Content(file, digest.digest(), may_be_deep(head))


def _absence(file: str) -> str:
    return "not a file" if os.path.exists(file) else "the file is missing"


def require_most_readable(lost: Sequence[str], total: int, source: object, advice: str) -> None:
    """Stop if over half of the images are lost. Each is named with its reason."""
    if 2 * len(lost) > total:
        raise InputError(
            f"{source}: {len(lost):,} of {total:,} images cannot be read. "
            f"The first that was tried: {lost[0]}. {advice}"
        )
