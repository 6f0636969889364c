"""What is sent to annotators for one image, and what comes back, whatever their tool is.

Each image carries a record of what was sent. The file that comes back is compared with that, so
it needs no other file, and holds however the dataset has changed meanwhile.
"""

import base64
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from labelclean.errors import InputError
from labelclean.formats.annotators.outlines import box_at
from labelclean.formats.objects import Box, ExportedImage

RECORD_VERSION = 1
# The tools get these beside the dataset's classes.
REMOVE, NO_CLASS = "(remove)", "(no class)"

_MAX_RECORD_BYTES = 64 << 20


class Finding(NamedTuple):
    """A problem, as annotators see it."""

    rule: str
    message: str
    is_of_label: bool
    key: str = ""  # what decisions know it by, if not by its sample


class Mark(NamedTuple):
    """A box or a whole image, with its problems if it has any."""

    sample: str
    copy: int
    copies: int
    label: str
    corners: Sequence[float] = ()  # as they are drawn
    findings: Sequence[Finding] = ()
    proposal: str = ""  # a class, or REMOVE
    is_sure: bool = False
    new_box: str = ""  # where it is proposed to be, in a decision's words
    new_corners: Sequence[float] = ()  # the same, as it is drawn
    is_missing: bool = False  # the dataset has no such box, and `sample` is the scene

    @property
    def note(self) -> str:
        fix = "remove it" if self.proposal == REMOVE else f"relabel it as {self.proposal}"
        if self.new_box:
            fix = "add this box" if self.is_missing else "move it there"
        notes = [f"{finding.rule}: {finding.message}" for finding in self.findings]
        return " ".join(
            notes + [f"Proposed: {fix}."] * bool(notes and (self.proposal or self.new_box))
        )

    @property
    def fixed_corners(self) -> Sequence[float]:
        """Where the box is once a sure fix is made."""
        return self.new_corners if self.is_sure and self.new_corners else self.corners

    def box(self, label: str, is_fixed: bool = False) -> Box:
        return box_at(label or NO_CLASS, self.fixed_corners if is_fixed else self.corners)


class Sent(NamedTuple):
    """An image that needs work."""

    path: str  # as the dataset names it
    split: str
    size: tuple[int, int]
    whole: Mark  # the image's one label, or else the scene
    boxes: Sequence[Mark] | None  # None where the dataset labels whole images

    def placed(self, image: str) -> ExportedImage:
        return ExportedImage(image, "", self.size, "", [])


class Answer(NamedTuple):
    """A box or a whole image, as it came back."""

    label: str
    choice: str = ""  # accept, keep or drop, where the tool asks
    corners: Sequence[float] = ()
    number: str = ""  # the box's place in `Sent.boxes`, from 1, if the tool has kept it


class Returned(NamedTuple):
    """An image that came back."""

    sent: Sent
    whole: Answer
    boxes: list[Answer]
    shown: Callable[[Mark], str]  # the label that the tool was given for a mark
    is_confirmed: bool  # a person has vouched for the image as it now is
    shows_fixes: bool = False  # the tool was given each box's `fixed_corners`


class Tool(NamedTuple):
    """How a tool is sent its work."""

    # Gets each image's place in the export with what is sent, and the classes.
    write: Callable[[Sequence[tuple[str, Sent]], Sequence[str]], Iterator[tuple[str, str]]]
    steps: tuple[str, ...]  # for the user; {out} is the export's folder


def encoded(sent: Sent) -> str:
    """Return the record, as text that no tool will reformat."""
    packed = zlib.compress(json.dumps(sent).encode())
    return f"v{RECORD_VERSION}:{base64.urlsafe_b64encode(packed).decode()}"


def decoded(record: str, where: str) -> Sent:
    version, _, text = record.strip().removeprefix("v").partition(":")
    if version.isdecimal() and len(version) < 9 and int(version) > RECORD_VERSION:
        raise InputError(f"{where} was written by a newer labelclean. Upgrade to read it.")
    try:
        unpacker = zlib.decompressobj()
        content = unpacker.decompress(base64.urlsafe_b64decode(text), _MAX_RECORD_BYTES)
        path, split, (width, height), whole, boxes = json.loads(content if unpacker.eof else b"")
        marks = [Mark(*mark) for mark in (whole, *(boxes or ()))]
        marks = [mark._replace(findings=[Finding(*f) for f in mark.findings]) for mark in marks]
    except (ValueError, TypeError, zlib.error) as error:
        raise InputError(
            f"{where}: labelclean's record of this image has been edited. Put it back from the "
            "file that was sent, or remove the image."
        ) from error
    return Sent(path, split, (width, height), marks[0], None if boxes is None else marks[1:])
