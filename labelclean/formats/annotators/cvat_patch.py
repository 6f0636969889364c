"""Correcting a CVAT file, and leaving every other byte as it was."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from labelclean.dataset.table import Dataset
from labelclean.formats import xml_tree
from labelclean.formats.annotators import cvat, outlines
from labelclean.formats.objects import Edit, NewBox, Patch
from labelclean.formats.xml_tree import Element, Splice

_GEOMETRY = ("xtl", "ytl", "xbr", "ybr", "rotation", "cx", "cy", "rx", "ry")
_GEOMETRY_OF_MASKS = ("rle", "left", "top", "width", "height")


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    root = cvat.load(content, changes.file)
    file = _Editor(content, root)
    images, shapes = cvat.images_in(root), cvat.shapes_in(root)
    dropped = set(changes.dropped_images)
    found: list[Splice] = []
    if original.has_objects:
        owners = (ref for ref, image in images.items() for _ in image.children)
        for (ref, shape), owner in zip(shapes.items(), owners, strict=True):
            if ref in changes.edits and owner not in dropped:
                found += file.edited(shape, changes.edits[ref], images[owner])
    else:
        dropped |= {ref for ref, edit in changes.edits.items() if edit.remove}
        for ref, edit in changes.edits.items():
            if edit.label is not None and ref not in dropped:
                found += file.tagged(images[ref], edit.label)
    added: dict[str, list[NewBox]] = defaultdict(list)
    for new in changes.added:
        added[new.image_ref].append(new)
    for ref, boxes in added.items():
        texts = [cvat.box_text(new.as_declared(cvat.size_of(images[ref]))) for new in boxes]
        found.append(file.extended(images[ref], texts))
    found += [file.removal(images[ref]) for ref in dropped]
    return xml_tree.spliced(content, found)


class _Editor(xml_tree.Editor):
    """CVAT keeps its values in attributes."""

    def edited(self, shape: Element, edit: Edit, image: Element) -> Iterator[Splice]:
        if edit.remove:
            yield self.removal(shape)
            return
        tag = shape.tag
        values: dict[str, str | None] = {} if edit.label is None else {"label": edit.label}
        if edit.moved:
            box = edit.moved.as_declared(cvat.size_of(image))
            drawing = box.corners if tag == "polygon" else outlines.drawing_of(box)
            tag, place = cvat.geometry_of(drawing)
            values |= dict.fromkeys((*_GEOMETRY, *_GEOMETRY_OF_MASKS)) | place
        yield self._reopened(shape, tag, values)
        if tag != shape.tag and not self._opening(shape)["empty"]:
            yield shape.close + 2, shape.close + 2 + len(shape.tag), tag.encode()
        if edit.ignore is not None:
            marks = [a for a in shape.children if a.attributes.get("name") in cvat.IGNORE_NAMES]
            text = str(edit.ignore).lower()
            for mark in marks:
                replacement = cvat.value_text(mark.attributes["name"], text)
                yield mark.start, self._end(mark), replacement.encode()
            if edit.ignore and not marks:
                yield self.extended(shape, [cvat.value_text("ignore", text)], tag)

    def tagged(self, image: Element, label: str) -> list[Splice]:
        tags = [self._reopened(tag, "tag", {"label": label}) for tag in image.named("tag")]
        return tags or [self.extended(image, [cvat.tag_text(label)])]

    def extended(self, parent: Element, texts: list[str], tag: str = "") -> Splice:
        """Add children at the end, indented as the others are."""
        outer, last = self._space_before(parent), parent.children[-1] if parent.children else None
        space = self._space_before(last) if last else outer and outer + self._indent
        added = b"".join(space + self._encoded(text) for text in texts)
        if last is None:
            return self._filling(replace(parent, tag=tag or parent.tag), added + outer)
        return self._end(last), self._end(last), added

    def _reopened(self, element: Element, tag: str, values: Mapping[str, str | None]) -> Splice:
        """Set the attributes of an opening tag. None removes one."""
        opening, waiting = self._opening(element), dict(values)

        def replaced(found: re.Match[bytes]) -> bytes:
            name = found[2].decode(errors="replace")
            if name not in waiting:
                return found[0]
            value = waiting.pop(name)
            if value is None:
                return b""
            mark, inner = found[4][:1], self._quoted(value)[1:-1]
            inner = inner.replace(b"'", b"&apos;") if mark == b"'" else inner
            return b"".join((*found.group(1, 2, 3), mark, inner, mark))

        text = xml_tree.ATTRIBUTE.sub(replaced, opening["attributes"])
        for name, value in waiting.items():
            text += b"" if value is None else b" %b=%b" % (name.encode(), self._quoted(value))
        return element.start + 1, opening.end("attributes"), tag.encode() + text

    def _quoted(self, value: str) -> bytes:
        return self._encoded(cvat.quoted(value))
