"""The pixels of a dataset's regions, read from its source one image at a time."""

import re
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from labelclean.arrays import Ints
from labelclean.dataset.contents import read_bytes
from labelclean.dataset.images import UnreadableImageError
from labelclean.dataset.masks import Area, MaskImage, cell_px
from labelclean.dataset.regions import area_of_row
from labelclean.dataset.table import Dataset, Item
from labelclean.errors import InputError
from labelclean.formats import coco
from labelclean.formats.masks.coco_masks import area_from
from labelclean.formats.masks.reading import ref_of
from labelclean.formats.text_files import read_annotation_file

UNCOVERED = -1

_SEED = re.compile(r"x(\d+)y(\d+)")


class RegionMaps:
    """Paints each image's regions. Several threads may share it."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._refs = dataset, dataset.column("source_ref").str.strip().tolist()
        self._sources = dataset.images[["source", "source_hash"]].to_numpy().tolist()
        self._shapes: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def rows(self, image: int, size: tuple[int, int]) -> Ints:
        """Return the annotation at each pixel of an image of this width and height."""
        painted = np.full(size[::-1], UNCOVERED, dtype=np.int32)
        for row, area in self.areas(image, size):
            area.fill(painted, row)
        return painted

    def areas(self, image: int, size: tuple[int, int]) -> Iterator[tuple[int, Area]]:
        """Yield the image's annotations with their pixels. The later lie over the earlier."""
        rows = self._dataset.annotations_of(Item(image))
        if read := {self._refs[row]: row for row in rows if self._refs[row]}:
            if self._dataset.has_mask_files:
                yield from self._in_mask(image, read, size)
            else:
                shapes = self._shapes_in(image)
                found = [(row, area_from(shapes.get(ref), size)) for ref, row in read.items()]
                yield from sorted(
                    ((row, area) for row, area in found if area),
                    key=lambda own: -own[1].pixels.sum(),
                )
        for row in rows:
            if not self._refs[row]:
                yield row, area_of_row(self._dataset, row, size)

    def _in_mask(
        self, image: int, rows: dict[str, int], size: tuple[int, int]
    ) -> Iterator[tuple[int, Area]]:
        try:
            mask = MaskImage(self._unchanged(image, read_bytes(self._sources[image][0])))
        except UnreadableImageError as error:
            raise InputError(f"{self._sources[image][0]}: {error}. Put it back.") from error
        if mask.size != size:
            raise self._stale(self._dataset.image_files[image])
        seeds = [map(int, seed.groups()) for seed in map(_SEED.fullmatch, rows) if seed]
        values = {int(mask.values[y, x]) for x, y in seeds if x < size[0] and y < size[1]}
        for _, area in mask.regions(values, cell_px(*size) ** 2):
            if (row := rows.get(ref_of(area))) is not None:
                yield row, area

    def _shapes_in(self, image: int) -> dict[str, Any]:
        file = self._sources[image][0]
        with self._lock:
            if file not in self._shapes:
                content = self._unchanged(image, read_annotation_file(file, coco.MAX_BYTES))
                entries = coco.load(content, file).get("annotations", [])
                shapes = (entry.get("segmentation") for entry in entries)
                self._shapes[file] = dict(zip(coco.refs_of(entries), shapes, strict=True))
        return self._shapes[file]

    def _unchanged(self, image: int, content: bytes) -> bytes:
        file, recorded = self._sources[image]
        if recorded not in ("", f"h{zlib.crc32(content):08x}"):
            raise self._stale(file)
        return content

    def _stale(self, file: str) -> InputError:
        return InputError(
            f"{file} changed after {self._dataset.source} was made. Run detect on the dataset."
        )
