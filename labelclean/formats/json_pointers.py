"""Finding and changing the values that JSON pointers name, and leaving every other character.

A pointer is a path such as `/shapes/3/label` (RFC 6901).
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from labelclean.errors import InputError
from labelclean.formats.text_files import text_of

_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:\ufeff]*")


class Member(NamedTuple):
    """An item of an array, or a key of an object with its value."""

    name: str  # the key, or the position
    start: int
    value: int  # where the value starts
    end: int


def load(content: bytes, file: object) -> Any:
    try:
        return json.loads(text_of(content, file))
    except RecursionError as error:
        raise InputError(f"{file}: nested too deeply to hold annotations.") from error
    except ValueError as error:
        raise InputError(f"{file}: not valid JSON: {error}. Mend it there.") from error


def step(key: str) -> str:
    """Return the part of a pointer that leads to a key."""
    return "/" + key.replace("~", "~0").replace("/", "~1")


def value_at(document: Any, pointer: str) -> Any:
    for name in pointer.split("/")[1:]:
        key = name.replace("~1", "/").replace("~0", "~")
        document = document[int(key) if isinstance(document, list) else key]
    return document


def starts_of(text: str, pointers: Iterable[str]) -> dict[str, int]:
    """Return the character at which each value starts. Absent values are left out."""
    wanted = set(pointers)
    containers = _containers(text, {_parent(pointer) for pointer in wanted})
    return {
        pointer: member.value
        for parent, (_, members) in containers.items()
        for member in members
        if (pointer := parent + step(member.name)) in wanted
    }


class JsonPatch:
    """Collects changes to a document. No two of them may overlap."""

    def __init__(self, content: bytes) -> None:
        self._text = content.decode()
        self._set: dict[str, dict[str, object]] = defaultdict(dict)  # by their containers
        self._removed: dict[str, set[str]] = defaultdict(set)
        self._appended: dict[str, list[object]] = defaultdict(list)

    def set(self, container: str, key: str, value: object) -> None:
        """Set a key of an object, which is added if need be, or an item of an array."""
        self._set[container][key] = value

    def remove(self, pointer: str) -> None:
        self._removed[_parent(pointer)].add(pointer)

    def append(self, array: str, value: object) -> None:
        self._appended[array].append(value)

    def result(self) -> bytes:
        text, pieces, at = self._text, [], 0
        changed = {*self._set, *self._removed, *self._appended}
        containers = _containers(text, changed)
        changes = (change for name in changed for change in self._changes(name, *containers[name]))
        for start, end, replacement in sorted(changes):
            pieces += [text[at:start], replacement]
            at = end
        return "".join([*pieces, text[at:]]).encode()

    def _changes(
        self, pointer: str, opening: int, members: list[Member]
    ) -> Iterator[tuple[int, int, str]]:
        values, removed = dict(self._set.get(pointer, {})), self._removed.get(pointer, set())
        has_kept, previous_end = False, opening + 1
        for member, following in zip(members, [*members[1:], None], strict=False):
            if pointer + step(member.name) not in removed:
                has_kept = True
                if member.name in values:
                    yield member.value, member.end, self._dumped(values.pop(member.name))
            elif has_kept:  # with the comma before it
                yield previous_end, member.end, ""
            else:
                yield member.start, following.start if following else member.end, ""
            previous_end = member.end
        added = [f"{self._dumped(key)}: {self._dumped(value)}" for key, value in values.items()]
        added += map(self._dumped, self._appended.get(pointer, ()))
        if added:
            indent = self._text[opening + 1 : members[0].start] if members else ""
            comma = "," + (indent or " ")
            yield previous_end, previous_end, comma * has_kept + comma.join(added)

    def _dumped(self, value: object) -> str:
        return json.dumps(value, ensure_ascii=self._text.isascii())


def _parent(pointer: str) -> str:
    return pointer.rpartition("/")[0]


def _containers(text: str, pointers: set[str]) -> dict[str, tuple[int, list[Member]]]:
    """Return where these arrays and objects open, and their members. Others are only skipped."""
    on_the_way = {p[:cut] for p in pointers for cut, mark in enumerate(f"{p}/") if mark == "/"}
    found, waiting = {}, [("", _skip(text, 0))]
    while waiting:
        pointer, opening = waiting.pop()
        members = list(_members(text, opening))
        if pointer in pointers:
            found[pointer] = opening, members
        inner = ((pointer + step(member.name), member.value) for member in members)
        waiting += [(name, at) for name, at in inner if name in on_the_way and text[at] in "[{"]
    return found


def _members(text: str, opening: int) -> Iterator[Member]:
    at, position = _skip(text, opening + 1), 0
    while text[at] not in "]}":
        name, value = str(position), at
        if text[opening] == "{":
            name, after = _DECODER.raw_decode(text, at)
            value = _skip(text, after)
        end = _DECODER.raw_decode(text, value)[1]
        yield Member(name, at, value, end)
        at, position = _skip(text, end), position + 1


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN.match(text, at)
    return gap.end() if gap else at


def text_in(value: object) -> str:
    """Read a name, which may be written as a number. Raises ValueError."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"the label is {json.dumps(value)[:30]}, and must be text")
    return str(value).encode(errors="replace").decode()  # JSON can spell half a character
