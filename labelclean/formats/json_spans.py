"""Changing parts of a JSON text, and leaving every other character as it was."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

_DECODER = json.JSONDecoder()
_BETWEEN = re.compile(r"[\s,:]*")


def _values(text: str, opening: int) -> Iterator[tuple[int, int]]:
    """Yield the spans inside an array or object. An object's keys alternate with its values."""
    at = _skip(text, opening + 1)
    while text[at] not in "]}":
        end = _DECODER.raw_decode(text, at)[1]
        yield at, end
        at = _skip(text, end)


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN.match(text, at)
    return gap.end() if gap else at


def _value_start(text: str, key: str) -> int | None:
    spans = _values(text, text.index("{"))
    for start, end in spans:
        if json.loads(text[start:end]) == key:
            return _skip(text, end)
        next(spans)
    return None


def with_value(text: str, key: str, value: object) -> str:
    """Set a key of a JSON object, adding it at the end if need be."""
    start = _value_start(text, key)
    if start is None:
        end = len(text.rstrip()[:-1].rstrip())
        return f"{text[:end]}, {json.dumps(key)}: {json.dumps(value)}{text[end:]}"
    return text[:start] + json.dumps(value) + text[_DECODER.raw_decode(text, start)[1] :]


def edit_array(
    text: str, key: str, edit: Callable[[int, str], str | None], added: Sequence[str] = ()
) -> str:
    """Pass each item of a top-level array through `edit`. None removes the item."""
    opening = _value_start(text, key)
    if opening is None:
        return edit_array(with_value(text, key, []), key, edit, added) if added else text
    pieces: list[str] = []
    previous_end, first_gap, gap = opening + 1, None, ""
    for position, (start, end) in enumerate(_values(text, opening)):
        gap, previous_end = text[previous_end:start], end
        first_gap = gap if first_gap is None else first_gap
        if (item := edit(position, text[start:end])) is not None:
            pieces += [gap if pieces else first_gap, item]
    for item in added:
        gap = gap if "," in gap else f",{gap or ' '}"
        pieces += [gap if pieces else first_gap or "", item]
    return text[: opening + 1] + "".join(pieces) + text[previous_end:]
