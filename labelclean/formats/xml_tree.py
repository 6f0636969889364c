"""Annotation XML, read with the place of every element, so that it can be patched in place."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat
from xml.sax.saxutils import escape

from labelclean.errors import InputError
from labelclean.formats.objects import Edit, finite

_DEEPEST = 32


@dataclass(slots=True)
class Element:
    tag: str
    line: int
    start: int  # the byte at which its opening tag begins
    close: int = 0  # and its closing tag
    text: str = ""
    children: list["Element"] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)

    def child(self, tag: str) -> "Element | None":
        for child in self.children:
            if child.tag == tag:
                return child
        return None

    def value(self, tag: str) -> str:
        child = self.child(tag)
        return child.text.strip() if child else ""

    def numbers(self, *tags: str) -> list[float]:
        """Read child elements as numbers. Raises ValueError."""
        texts = {child.tag: child.text for child in self.children}
        if absent := [tag for tag in tags if tag not in texts]:
            raise ValueError(f"<{self.tag}> has no <{absent[0]}>")
        return finite(texts[tag].strip() for tag in tags)

    def named(self, tag: str) -> Iterator["Element"]:
        """Yield the outermost descendants with this tag."""
        for child in self.children:
            yield from (child,) if child.tag == tag else child.named(tag)


def parse(content: bytes, file: object) -> Element:
    """Read a document. Entities are refused, never expanded."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    open_elements = [Element("", 0, 0)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > _DEEPEST:
            raise InputError(f"{file}:{parser.CurrentLineNumber}: nested over {_DEEPEST} deep.")
        line, at = parser.CurrentLineNumber, parser.CurrentByteIndex
        element = Element(tag, line, at, attributes=attributes)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def end(_: str) -> None:
        open_elements.pop().close = parser.CurrentByteIndex

    def text(characters: str) -> None:
        if not open_elements[-1].children:
            open_elements[-1].text += characters

    def entity(*_: object) -> None:
        raise InputError(
            f"{file}:{parser.CurrentLineNumber}: declares an entity. Write its text out."
        )

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = text, entity
    if b"\0" in content[:4]:
        raise InputError(f"{file}: not UTF-8 text. Save it as UTF-8.")
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(
            f"{file}:{parser.ErrorLineNumber}: not valid UTF-8 XML: {error}."
        ) from error
    return open_elements[0].children[0]


def by_ref(root: Element, tag: str) -> dict[str, Element]:
    return by_line(root.named(tag))


def by_line(elements: Iterable[Element]) -> dict[str, Element]:
    """Name objects by their line; the second on one line is LINE.2."""
    found: dict[str, Element] = {}
    line = repeat = 0
    for element in elements:
        repeat, line = repeat + 1 if element.line == line else 1, element.line
        found[f"{line}.{repeat}" if repeat > 1 else str(line)] = element
    return found


def patch(
    content: bytes,
    edits: Mapping[str, Edit],
    tag: str,
    label_tag: str,
    text_for: Callable[[str], str],
) -> bytes:
    """Apply edits to the objects with this tag, keeping every other byte."""
    elements = by_ref(parse(content, "the annotations"), tag)
    changes = [
        c
        for ref, edit in edits.items()
        for c in _changes(content, elements[ref], edit, label_tag, text_for)
    ]
    pieces, at = [], 0
    for start, end, replacement in sorted(changes):
        pieces += [content[at:start], replacement]
        at = end
    return b"".join([*pieces, content[at:]])


def _changes(
    content: bytes, element: Element, edit: Edit, label_tag: str, text_for: Callable[[str], str]
) -> Iterator[tuple[int, int, bytes]]:
    if edit.remove:
        start = element.start
        while content[start - 1 : start].isspace():
            start -= 1
        yield start, content.index(b">", element.close) + 1, b""
        return
    if edit.label is not None:
        yield _setting(content, element, label_tag, text_for(edit.label))
    if edit.ignore and element.value("difficult") in ("", "0"):
        yield _setting(content, element, "difficult", "1")


def _setting(content: bytes, parent: Element, tag: str, text: str) -> tuple[int, int, bytes]:
    # Character references are right in whatever encoding the file declares.
    declared = re.match(rb"[^>]*encoding=.(?!utf-?8)", content, re.IGNORECASE)
    encoded = escape(text).encode("ascii" if declared else "utf-8", "xmlcharrefreplace")
    whole = b"<%b>%b</%b>" % (tag.encode(), encoded, tag.encode())
    child = parent.child(tag)
    if child is None:
        return parent.close, parent.close, whole
    inside = content.index(b">", child.start) + 1
    is_empty_tag = content[inside - 2 : inside] == b"/>"
    return (child.start, inside, whole) if is_empty_tag else (inside, child.close, encoded)


def write(tag: str, content: Any, depth: int = 0) -> str:
    """Write nested mappings as indented XML. A list repeats its tag."""
    indent = "  " * depth
    if isinstance(content, list):
        return "".join(write(tag, item, depth) for item in content)
    if isinstance(content, Mapping):
        inner = "".join(write(name, value, depth + 1) for name, value in content.items())
        return f"{indent}<{tag}>\n{inner}{indent}</{tag}>\n"
    return f"{indent}<{tag}>{escape(str(content))}</{tag}>\n"


def declared_size(
    parent: Element | None, width_tag: str, height_tag: str
) -> tuple[float, float] | None:
    """Return the image size that a document states, if it does."""
    try:
        width, height = parent.numbers(width_tag, height_tag) if parent else (0, 0)
    except ValueError:
        return None
    return width, height


def legal(text: str) -> str:
    return text


def encoding_for(content: bytes) -> str:
    """Character references are right in whatever encoding the file declares."""
    return "ascii" if re.match(rb"[^>]*encoding=.(?!utf-?8)", content, re.IGNORECASE) else "utf-8"
