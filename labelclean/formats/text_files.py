"""Reading annotation files, and patching those that have an object on each line."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from labelclean.errors import InputError
from labelclean.formats.objects import Edit

MAX_ANNOTATION_BYTES = 64 << 20  # of one image's file


def read_annotation_file(file: str, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    """Read a whole file, unless it is too large to be what it claims."""
    try:
        if not os.path.isfile(file):
            raise InputError(f"{file}: no such file. Check the path.")
        if os.path.getsize(file) > limit:
            raise InputError(f"{file}: over the limit of {limit >> 20:,} MiB. Split it.")
        return Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Make it readable.") from error


def text_of(content: bytes, file: object) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8 text. Save it as UTF-8.") from error


def lines_of(text: str) -> list[str]:
    """Split at the line ends that editors count, and keep them."""
    return re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)


def patch_lines(
    content: bytes,
    edits: Mapping[str, Edit],
    rewrite: Callable[[list[str], Edit], None],
    added: Sequence[str] = (),
) -> bytes:
    """Apply edits to a file with an object on each line, keeping every other byte.

    `rewrite` gets the line cut into fields and the spaces between, the fields at even places.
    """
    mark = b"\xef\xbb\xbf" if content.startswith(b"\xef\xbb\xbf") else b""
    lines = lines_of(content.decode("utf-8-sig"))
    for ref, edit in edits.items():
        line = lines[int(ref) - 1]
        parts = re.split(r"(\s+)", line.strip())
        rewrite(parts, edit)
        lines[int(ref) - 1] = "" if edit.remove else line.replace(line.strip(), "".join(parts))
    text, ending = "".join(lines), line_ending(content)
    is_open = text[-1:] not in ("", "\r", "\n")
    text += "".join(ending + line if is_open else line + ending for line in added)
    return mark + text.encode()


def line_ending(content: bytes) -> str:
    found = re.search(rb"\r\n?|\n", content)
    return found[0].decode() if found else "\n"


def last_fields(*contents: bytes, at_least: int) -> list[str]:
    """Return the last line that has so many fields, from the first content that has one."""
    for content in contents:
        for line in reversed(content.decode("utf-8-sig").splitlines()):
            if len(fields := line.split()) >= at_least:
                return fields
    return []


def head_of(file: str, size: int = 4096) -> str:
    """Return enough of a file to recognise it by, or "" if it cannot be read.

    The zeros of UTF-16 are dropped, so that its reader gets to say what is wrong.
    """
    try:
        with open(file if os.path.isfile(file) else os.devnull, "rb") as stream:
            head = stream.read(size).decode("utf-8-sig", errors="ignore")
        return head.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    except OSError:
        return ""


def listed_in(file: str) -> list[str]:
    """Read a list with one entry on each line."""
    text = text_of(read_annotation_file(file), file)
    return [line.strip() for line in text.splitlines() if line.strip()]
