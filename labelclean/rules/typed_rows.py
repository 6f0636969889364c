"""Finding what a typed decision is about. It has a path or a `source_ref`, and no sample's key."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labelclean.dataset.paths import locate
from labelclean.dataset.table import Dataset, Item
from labelclean.rules.identity import Keys, box_keys, problem_key, stray_keys
from labelclean.wording import counted, listing


class Address(NamedTuple):
    """The cells of a row that say what it is about, as `problems.csv` has them."""

    path: str
    source: str
    source_ref: str
    corners: list[float] | None


class Gone(NamedTuple):
    """A box that its image no longer has."""

    key: str


class TypedRows:
    """The rows of one file. Methods raise ValueError for a row that fits nothing, or too much."""

    def __init__(self, dataset: Dataset, keys: Keys, file: Path) -> None:
        self._dataset, self._keys = dataset, keys
        self._folders = (dataset.root, file.parent, Path())

    def item_at(self, address: Address, action: str, labels: tuple[str, str]) -> Item | Gone:
        """`labels` are the row's `label` and `new_label`."""
        dataset = self._dataset
        if dataset.has_objects and address.corners and address.path:
            return self._by_corners(address, labels[0])
        if dataset.has_objects and address.source_ref:
            return self._by_ref(address, labels)
        if dataset.has_objects and address.source and not address.path:
            raise ValueError(f"it names the file {address.source}, and no source_ref in it")
        image = dataset.image_item(self._images_at(address.path)[0])
        if dataset.has_tags:
            return image
        own = list(map(dataset.annotation_item, dataset.annotations_of(image)))
        if action == "reshape":
            self.scene_at(address.path)
        if action in ("relabel", "reshape") and len(own) != 1:
            raise ValueError(f"{address.path} has not just one object; give the box's source_ref")
        return own[0] if len(own) == 1 and action != "drop" else image

    def scene_at(self, path: str) -> Item:
        if not self._dataset.has_several:
            raise ValueError(f"{self._dataset.source} labels whole images, and has no boxes")
        return Item(self._images_at(path)[0])

    def stray_at(self, path: str) -> str | None:
        """Return the key of a file that lacks its partner, and so is no sample."""
        dataset = self._dataset
        for file in self._files_at(path) if dataset.unannotated or dataset.imageless else ():
            if file in self._strays and file not in self._by_file:
                return problem_key(self._strays[file])
        return None

    @cached_property
    def _strays(self) -> dict[str, str]:
        return stray_keys(self._dataset)

    def class_named(self, name: str) -> str:
        for spelling in (name, name.strip()):
            if spelling in self._classes:
                return spelling
        raise ValueError(f"{name!r} is none of the classes: {listing(self._dataset.classes)}")

    def _by_corners(self, address: Address, label: str) -> Item | Gone:
        """Corners outlast the lines and ids of a file, so they come first."""
        dataset, images = self._dataset, self._images_at(address.path)
        (key,) = box_keys(
            [self._keys.images[images[0]]], np.array(address.corners).reshape(1, 4, 2)
        )
        rows = [row for image in images for row in dataset.annotations_of(Item(image))]
        rows = [row for row in rows if self._keys.annotations[row] == key]
        if not rows:
            return Gone(key)
        named = set(self._by_source_ref.get(address.source_ref, ()))
        labels = dataset.annotations["label"]
        return dataset.annotation_item(
            max(rows, key=lambda r: (labels.iloc[r] == label, r in named))
        )

    def _by_ref(self, address: Address, labels: tuple[str, str]) -> Item:
        dataset, ref = self._dataset, address.source_ref
        # A spreadsheet may have made 3.0 of 3.
        rows = self._by_source_ref.get(ref) or self._by_source_ref.get(ref.removesuffix(".0"), [])
        if address.path:
            images = self._images_at(address.path)
            rows = [row for row in rows if dataset.image_of[row] in images]
        if address.source:
            files = self._files_at(address.source)
            rows = [row for row in rows if self._sources[row] in files]
        where = address.source or address.path or dataset.source
        if not rows:
            raise ValueError(f"{where} has no box with the source_ref {ref!r}")
        if len(rows) > 1:
            raise ValueError(
                f"{where} has {counted(len(rows), 'object')} with the source_ref {ref!r}; "
                "give the path and the source too"
            )
        item = dataset.annotation_item(rows[0])
        if labels[0] and (present := dataset.label_of(item)) not in labels:
            raise ValueError(
                f"the box {ref} of {where} is labelled {present!r}, not {labels[0]!r}, so the "
                "file has changed since this row was written"
            )
        return item

    def _files_at(self, path: str) -> list[str]:
        return [locate([path], folder)[0] for folder in self._folders]

    def _images_at(self, path: str) -> list[int]:
        """One file is several images if it is listed in several splits."""
        for file in self._files_at(path):
            if file in self._by_file:
                return self._by_file[file]
        raise ValueError(f"{self._dataset.source} has no sample with the path {path!r}")

    @cached_property
    def _classes(self) -> set[str]:
        return set(self._dataset.classes)

    @cached_property
    def _sources(self) -> list[str]:
        return self._dataset.column("source").tolist()

    @cached_property
    def _by_file(self) -> dict[str, list[int]]:
        return _positions(self._dataset.image_files)

    @cached_property
    def _by_source_ref(self) -> dict[str, list[int]]:
        return _positions(self._dataset.column("source_ref").tolist())


def _positions(names: list[str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for position, name in enumerate(names):
        found[name].append(position)
    return dict(found)
