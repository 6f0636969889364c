"""What COCO files say about each object beyond its label and outline. Read only when asked for."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats import coco, text_files

# Where a short name such as `annotator` is looked for, in this order.
OWNERS = ("annotation", "image", "category")
_OUTLINES = {"segmentation", "bbox", "keypoints"}


def read_attributes(dataset: Dataset) -> dict[str, list[str]]:
    """Return each object's values, under names such as `annotation.attributes.occluded`.

    A manifest that was made from COCO has them too, while its files are as they were.
    """
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(dataset))
    rows_in: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    names = ("source_format", "source", "source_hash", "source_ref")
    for row, (kind, file, checksum, ref) in enumerate(
        zip(*(dataset.column(name).tolist() for name in names), strict=True)
    ):
        if kind == "coco" and ref:
            rows_in[file, checksum].append((row, ref))
    for (file, checksum), rows in rows_in.items():
        content = text_files.read_annotation_file(file, coco.MAX_BYTES)
        if f"h{zlib.crc32(content):08x}" != checksum:
            raise InputError(
                f"{file} has changed since {dataset.source} was made, so its attributes may "
                "belong to other objects. Name that file as the data, or a column for --by."
            )
        document = coco.load(content, file)
        entries = document.get("annotations", [])
        annotations = dict(zip(coco.refs_of(entries), entries, strict=True))
        images, categories = (
            {str(entry["id"]): list(_flat(owner, entry)) for entry in document[key]}
            for owner, key in (("image", "images"), ("category", "categories"))
        )
        for row, ref in rows:
            if entry := annotations.get(ref):
                around = images[str(entry["image_id"])] + categories[str(entry["category_id"])]
                for name, value in (*_flat("annotation", entry), *around):
                    columns[name][row] = value
    return dict(columns)


def _flat(prefix: str, entry: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in entry.items():
        if key in _OUTLINES or value is None:
            continue
        if isinstance(value, dict):
            yield from _flat(f"{prefix}.{key}", value)
        elif isinstance(value, str):  # JSON can spell half a character, which no file can hold
            yield f"{prefix}.{key}", value.encode(errors="replace").decode()
        else:
            yield f"{prefix}.{key}", json.dumps(value)
