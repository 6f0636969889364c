"""An image's tags as one cell of a manifest."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress

# A manifest of tags has these in the place of `label` and `true_label`.
TAGS_COLUMN, TRUE_TAGS_COLUMN = "labels", "true_labels"
SEPARATOR = ";"

_LONGEST_LIST = 100_000  # characters
# NumPy prints an array without commas, which Python would read as one long name.
_NUMPY_ITEM = r"'[^']*'|-?[0-9]+"
_NUMPY_LIST = re.compile(rf"\[\s*(?:{_NUMPY_ITEM})(?:\s+(?:{_NUMPY_ITEM}))+\s*\]")


def list_in(cell: str) -> list[str] | None:
    """Read a list as JSON, Python or Label Studio write it. Other text gives None."""
    text = cell.strip()
    if not text.startswith(("[", "(", "{")) or len(text) > _LONGEST_LIST:
        return None
    if _NUMPY_LIST.fullmatch(text):
        return [item.strip("'") for item in re.findall(_NUMPY_ITEM, text)]
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = parse(text)
            items = items.get("choices") if isinstance(items, dict) else items
            items = sorted(items) if isinstance(items, set) else items
            if isinstance(items, list | tuple) and all(isinstance(i, str | int) for i in items):
                return list(map(str, items))
    return None


def tags_in(cell: str, separator: str = SEPARATOR) -> list[str]:
    """Return a cell's different tags. Without a separator, only a list holds several."""
    items = list_in(cell)
    if items is None:
        is_bracketed = separator == "," and re.fullmatch(r"\s*\[.*\]\s*", cell)
        text = cell.strip()[1:-1] if is_bracketed else cell
        items = text.split(separator) if separator else [text]
    return list(dict.fromkeys(filter(None, map(str.strip, items))))


def cell_of(tags: Iterable[str]) -> str:
    """Join tags so that `tags_in` gives them back, whatever characters they have."""
    names = list(dict.fromkeys(tags))
    text = SEPARATOR.join(names)
    return text if tags_in(text) == names else json.dumps(names, ensure_ascii=False)
