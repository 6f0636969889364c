"""Annotation XML, read with the place of every element, so that it can be patched in place."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from labelclean.errors import InputError
from labelclean.formats.objects import Box, Patch, finite

_DEEPEST = 32
ATTRIBUTE = re.compile(rb"""(\s+)([^\s=/>]+)(\s*=\s*)("[^"]*"|'[^']*')""")
_OPENING = re.compile(rb"<[^\s/>]+(?P<attributes>(?:%b)*)\s*(?P<empty>/?)>" % ATTRIBUTE.pattern)
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(slots=True)
class Element:
    tag: str
    line: int
    start: int  # the byte at which its opening tag begins
    close: int = 0  # and its closing tag
    text: str = ""
    children: list[Element] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)

    def child(self, tag: str) -> Element | None:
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

    def named(self, tag: str) -> Iterator[Element]:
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


class ObjectSchema(NamedTuple):
    """How a format with one file for each image writes its objects."""

    tag: str
    label_tag: str
    label_text: Callable[[str], str]
    size_in: Callable[[Element], tuple[float, float] | None]  # given the root
    new: Callable[[Box], Mapping[str, Any]]
    moved: Callable[[Box, Element], Mapping[str, Any]]  # the children to set; None removes one
    parent_tag: str = ""  # if the objects are not the root's own children


Splice = tuple[int, int, bytes]  # a span, and what replaces it


def patch(content: bytes, changes: Patch, schema: ObjectSchema) -> bytes:
    """Apply the changes to a file's objects, keeping every other byte."""
    root = parse(content, changes.file)
    elements, size, editor = by_ref(root, schema.tag), schema.size_in(root), Editor(content, root)
    splices: list[Splice] = []
    for ref, edit in changes.edits.items():
        element, values = elements[ref], {}
        if edit.remove:
            splices.append(editor.removal(element))
            continue
        if edit.label is not None:
            values[schema.label_tag] = schema.label_text(edit.label)
        if edit.ignore and element.value("difficult") in ("", "0"):
            values["difficult"] = "1"
        if edit.moved:
            values |= schema.moved(edit.moved.as_declared(size), element)
        splices += editor.settings(element, values)
    if changes.added:
        added: dict[str, Any] = {
            schema.tag: [schema.new(new.as_declared(size)) for new in changes.added]
        }
        parent = root.child(schema.parent_tag) if schema.parent_tag else root
        splices.append(
            editor.insertion(parent or root, added if parent else {schema.parent_tag: added})
        )
    return spliced(content, splices)


def spliced(content: bytes, splices: Iterable[Splice]) -> bytes:
    pieces, at = [], 0
    for start, end, replacement in sorted(splices):
        pieces += [content[at:start], replacement]
        at = end
    return b"".join([*pieces, content[at:]])


class Editor:
    """Works out splices that follow the document's own encoding and indentation."""

    def __init__(self, content: bytes, root: Element) -> None:
        self._content = content
        # Character references are right in whatever encoding the file declares.
        declared = re.match(rb"[^>]*encoding=.(?!utf-?8)", content, re.IGNORECASE)
        self._encoding = "ascii" if declared else "utf-8"
        first = self._space_before(root.children[0]) if root.children else b""
        self._indent = first.lstrip(b"\r\n")

    def removal(self, element: Element) -> Splice:
        return element.start - len(self._space_before(element)), self._end(element), b""

    def settings(self, parent: Element, values: Mapping[str, Any]) -> Iterator[Splice]:
        absent: dict[str, Any] = {}
        for tag, value in values.items():
            if (child := parent.child(tag)) is None:
                absent |= {} if value is None else {tag: value}
            elif value is None:
                yield self.removal(child)
            elif isinstance(value, Mapping):
                yield from self.settings(child, value)
            else:
                yield self._filling(child, self._encoded(_escaped(value)))
        if absent:
            yield self.insertion(parent, absent)

    def insertion(self, parent: Element, children: Mapping[str, Any]) -> Splice:
        """Put new children after the last one."""
        outer, last = self._space_before(parent), parent.children[-1] if parent.children else None
        space = self._space_before(last) if last else outer and outer + self._indent
        written = "".join(write(tag, value) for tag, value in children.items())
        text = b"".join(
            space + self._indent * (len(spaces) // 2) * bool(space) + self._encoded(line)
            for spaces, line in re.findall(r"( *)(<.*)\n", written)
        )
        if last is None:
            return self._filling(parent, text + outer)
        return self._end(last), self._end(last), text

    def _filling(self, element: Element, text: bytes) -> Splice:
        inside = self._opening(element).end()
        if self._content[inside - 2 : inside] == b"/>":
            return inside - 2, inside, b">%b</%b>" % (text, element.tag.encode())
        return inside, element.close, text

    def _opening(self, element: Element) -> re.Match[bytes]:
        opening = _OPENING.match(self._content, element.start)
        assert opening is not None  # the parser has accepted it
        return opening

    def _end(self, element: Element) -> int:
        inside = self._opening(element).end()
        is_empty = self._content[inside - 2 : inside] == b"/>"
        return inside if is_empty else self._content.index(b">", element.close) + 1

    def _space_before(self, element: Element) -> bytes:
        start = element.start
        while self._content[start - 1 : start].isspace():
            start -= 1
        return self._content[start : element.start]

    def _encoded(self, text: str) -> bytes:
        return text.encode(self._encoding, "xmlcharrefreplace")


def legal(text: str) -> str:
    """XML cannot hold most control characters, not even as references. Spell them as in a URL."""
    return _ILLEGAL.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _escaped(value: object) -> str:
    return escape(legal(str(value)), {"\r": "&#13;", "\n": "&#10;"})


def write(tag: str, content: Any, depth: int = 0) -> str:
    """Write nested mappings as indented XML. A list repeats its tag."""
    indent = "  " * depth
    if isinstance(content, list):
        return "".join(write(tag, item, depth) for item in content)
    if isinstance(content, Mapping):
        inner = "".join(write(name, value, depth + 1) for name, value in content.items())
        return f"{indent}<{tag}>\n{inner}{indent}</{tag}>\n"
    return f"{indent}<{tag}>{_escaped(content)}</{tag}>\n"


def declared_size(
    parent: Element | None, width_tag: str, height_tag: str
) -> tuple[float, float] | None:
    """Return the image size that a document states, if it does."""
    try:
        width, height = parent.numbers(width_tag, height_tag) if parent else (0, 0)
    except ValueError:
        return None
    return width, height
