"""How baselines and decisions know a sample: by its content, wherever it has moved."""

import hashlib
import re
from collections.abc import Sequence, Set

from labelclean.dataset.contents import Content
from labelclean.dataset.geometry import canonical
from labelclean.dataset.table import Dataset, Item

# The letter keeps a spreadsheet from reading a key as a number.
KEY = re.compile(r"h[0-9a-f]{16}(-[0-9a-f]{8})?")
PROBLEM_KEY = re.compile(r"p[0-9a-f]{16}")


def sample_keys(dataset: Dataset, files: Sequence[Content]) -> list[str]:
    """Name each row by its image's bytes, then by any corners. Stored files hold these keys.

    Where the image cannot be read, its `id`, or else its path, stands in for the bytes.
    """
    ids = [""] * len(dataset) if dataset.has_objects else dataset.column("id").tolist()
    keys = [
        "h" + (file.file_digest or _digest((own or path.replace("\\", "/")).encode()))[:8].hex()
        for file, own, path in zip(files, ids, dataset.rows["path"].tolist(), strict=True)
    ]
    if not dataset.has_objects:
        return keys
    boxes = zip(keys, canonical(dataset.corners).astype("<f8"), dataset.is_sample, strict=True)
    return [
        f"{key}-{_digest(box.tobytes())[:4].hex()}" if real else key for key, box, real in boxes
    ]


def problem_key(text: str) -> str:
    """Name a problem that is not a sample's, in the place of a sample's key."""
    return "p" + _digest(text.encode())[:8].hex()


def image_key(key: str) -> str:
    return key.partition("-")[0]


def key_of(item: Item, dataset: Dataset, keys: Sequence[str]) -> str:
    key = keys[dataset.rows_of(item)[0]]
    return image_key(key) if item.annotation is None else key


def items_by_key(wanted: Set[str], dataset: Dataset, keys: Sequence[str]) -> dict[str, list[Item]]:
    """Find the items that have these keys. Decisions number each key's copies in this order."""
    items = [
        dataset.annotation_at(row)
        for row, key in enumerate(keys)
        if key in wanted and dataset.is_sample[row]
    ]
    if dataset.has_objects:
        firsts = dataset.images["row"].tolist()
        items += [dataset.image_at(row) for row in firsts if image_key(keys[row]) in wanted]
    rows = dataset.rows.iloc[[dataset.rows_of(item)[0] for item in items]]
    found: dict[str, list[Item]] = {}
    names = dict(zip(items, zip(rows["path"], rows["label"], strict=True), strict=True))
    for item in sorted(items, key=names.__getitem__):
        found.setdefault(key_of(item, dataset, keys), []).append(item)
    return found


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
