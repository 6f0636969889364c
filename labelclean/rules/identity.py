"""How baselines and decisions know a sample: by its content, wherever it has moved."""

import hashlib
import os
import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from labelclean.arrays import Floats
from labelclean.dataset.contents import Content, identify
from labelclean.dataset.geometry import canonical
from labelclean.dataset.table import Dataset, Item
from labelclean.runtime.observer import Observer

# The letter keeps a spreadsheet from reading a key as a number.
KEY = re.compile(r"h[0-9a-f]{16}(-[0-9a-f]{8})?")
PROBLEM_KEY = re.compile(r"p[0-9a-f]{16}")


class Keys(NamedTuple):
    """The names that stored files know a dataset's images and annotations by."""

    images: list[str]
    annotations: list[str]

    def of(self, item: Item) -> str:
        return (
            self.images[item.image]
            if item.annotation is None
            else self.annotations[item.annotation]
        )


def sample_keys(dataset: Dataset, contents: Sequence[Content]) -> Keys:
    """Name each image by its bytes, each object by those and its corners, and each tag likewise.

    Where an image cannot be read, its `id`, or else its path, stands in for the bytes.
    """
    ids = (
        [""] * len(contents) if dataset.has_objects else dataset.whole_images.column("id").tolist()
    )
    images = [
        "h" + (file.file_digest or _digest((own or path.replace("\\", "/")).encode()))[:8].hex()
        for file, own, path in zip(contents, ids, dataset.images["path"].tolist(), strict=True)
    ]
    if dataset.has_tags:
        tags = zip(dataset.image_of.tolist(), dataset.annotations["label"].tolist(), strict=True)
        return Keys(images, [tag_key(images[image], tag) for image, tag in tags])
    if not dataset.has_objects:
        return Keys(images, images)
    return Keys(images, box_keys([images[n] for n in dataset.image_of.tolist()], dataset.corners))


def box_keys(image_keys: Sequence[str], corners: Floats) -> list[str]:
    """Name boxes, given the key of each one's image."""
    boxes = zip(image_keys, canonical(corners).astype("<f8"), strict=True)
    return [f"{image}-{_digest(box.tobytes())[:4].hex()}" for image, box in boxes]


def tag_key(image: str, tag: str) -> str:
    """Name a tag of an image, whether the image has it or not."""
    return f"{image}-{_digest(tag.encode())[:4].hex()}"


def problem_key(text: str) -> str:
    """Name a problem that is not a sample's, in the place of a sample's key."""
    return "p" + _digest(text.encode())[:8].hex()


def place_key(image: str, corners: Sequence[float]) -> str:
    """Name a place in an image. The corners stay legible, so that a nearby place can match."""
    return f"{image}@{','.join(f'{value:.1f}' for value in corners)}"


def stray_keys(dataset: Dataset) -> dict[str, str]:
    """Give the `Problem.key` of each image without a label file, and label file without one."""
    images = identify(list(dataset.unannotated), Observer()) if dataset.unannotated else []
    keys = {image.file: image.digest.hex() or os.path.basename(image.file) for image in images}
    return keys | {file: os.path.basename(file) for file in dataset.imageless}


def image_key(key: str) -> str:
    return key.partition("-")[0]


def items_by_key(wanted: Set[str], dataset: Dataset, keys: Keys) -> dict[str, list[Item]]:
    """Find the items that have these keys. Decisions number each key's copies in this order."""
    items = [dataset.annotation_item(n) for n, key in enumerate(keys.annotations) if key in wanted]
    if dataset.has_several:
        items += [Item(image) for image, key in enumerate(keys.images) if key in wanted]
    found: dict[str, list[Item]] = {}
    for item in items:
        found.setdefault(keys.of(item), []).append(item)
    for copies in found.values():
        if len(copies) > 1:
            copies.sort(key=lambda item: (dataset.path_of(item), dataset.label_of(item)))
    return found


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
