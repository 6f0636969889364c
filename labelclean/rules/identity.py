"""How baselines and decisions know a sample: by its content, wherever it has moved."""

import hashlib
import re
from collections.abc import Sequence

import pandas as pd

from labelclean.dataset.contents import Content
from labelclean.dataset.geometry import canonical
from labelclean.dataset.table import Dataset

# The letter keeps a spreadsheet from reading a key as a number.
KEY = re.compile(r"h[0-9a-f]{16}(-[0-9a-f]{8})?")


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


def image_key(key: str) -> str:
    return key.partition("-")[0]


def numbered_copies(dataset: Dataset, keys: Sequence[str]) -> pd.DataFrame:
    """Return `sample`, `copy` and `copies`: what tells apart the rows that have one content."""
    table = dataset.rows[["path", "label"]].assign(sample=list(keys), copy=1, copies=1)
    shared = table[table.duplicated("sample", keep=False)].sort_values(["path", "label"])
    table.loc[shared.index, "copy"] = shared.groupby("sample").cumcount() + 1
    table.loc[shared.index, "copies"] = shared.groupby("sample")["copy"].transform("size")
    return table[["sample", "copy", "copies"]]


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
