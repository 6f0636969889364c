"""Knowing files by their bytes, so that neither a move nor a new file of the same name misleads."""

import hashlib
import os
from dataclasses import dataclass

from labelclean.dataset.images import UnreadableImageError, may_be_deep
from labelclean.runtime.observer import Observer
from labelclean.runtime.parallel import stream

_FILES_PER_JOB = 256
# Reading waits on the disk or the network, so it takes more threads than cores.
_READERS = 4
_BLOCK = 1 << 20


@dataclass(frozen=True, slots=True)
class Content:
    """A file's identity, or the reason that it has none."""

    file: str
    digest: bytes = b""
    may_be_deep: bool = False
    fault: str = ""

    def read(self) -> bytes:
        """Return the bytes that were identified."""
        content = read_bytes(self.file)
        if hashlib.sha256(content).digest() != self.digest:
            raise UnreadableImageError("the file changed while it was being read")
        return content


def read_bytes(file: str) -> bytes:
    """Read a whole image file."""
    if not os.path.isfile(file):
        raise UnreadableImageError(_absence(file))
    try:
        with open(file, "rb") as source:
            return source.read()
    except OSError as error:
        raise UnreadableImageError(f"cannot be opened: {error.strerror}") from error


def identify(files: list[str], observer: Observer) -> list[Content]:
    """Hash every file."""
    jobs = (files[start : start + _FILES_PER_JOB] for start in range(0, len(files), _FILES_PER_JOB))
    contents: list[Content] = []
    with observer.progress("Reading files", len(files)) as advance:
        for finished in stream(lambda job: [_identify(file) for file in job], jobs, _READERS):
            contents += finished
            advance(len(finished))
    return contents


def _identify(file: str) -> Content:
    if not os.path.isfile(file):  # also keeps us from waiting on a pipe
        return Content(file, fault=_absence(file))
    try:
        with open(file, "rb") as source:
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
