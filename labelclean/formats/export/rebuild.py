"""Writing objects in any format, from the table alone."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, rows_by
from labelclean.dataset import geometry, tiles
from labelclean.dataset.contents import box_faults, image_sizes, read_bytes
from labelclean.dataset.images import UnreadableImageError
from labelclean.dataset.table import SPLITS, Dataset, is_set
from labelclean.errors import InputError
from labelclean.formats import OBJECT_FORMATS
from labelclean.formats.export.files import MARKED_DIFFICULT, ExportFolder, UniqueNames, safe_name
from labelclean.formats.objects import Box, ExportedImage


def rebuild(
    dataset: Dataset,
    format: str,
    classes: Sequence[str],
    tiling: tiles.Tiling | None,
    target: ExportFolder,
) -> None:
    """Write a new dataset, and note what it loses."""
    scenes = _Scenes(dataset, format, tiling, target)
    for name, text in OBJECT_FORMATS[format].write(iter(scenes), classes):
        target.write(name, text.encode())


class _Scenes:
    """Puts each image in its place as the format's writer asks for it."""

    def __init__(
        self, dataset: Dataset, format: str, tiling: tiles.Tiling | None, target: ExportFolder
    ) -> None:
        self._dataset, self._name, self._tiling, self._target = dataset, format, tiling, target
        self._format = OBJECT_FORMATS[format]
        self._sizes = image_sizes(dataset.image_files, target.observer)
        absent = {
            file
            for file, size in zip(dataset.image_files, self._sizes[:, 0], strict=True)
            if np.isnan(size)
        }
        if 2 * len(absent) > len(set(dataset.image_files)) and (self._format.needs_size or tiling):
            raise InputError(
                f"{dataset.source}: {format} needs each image's size, and {len(absent):,} images "
                f"cannot be read. One that was tried: {min(absent)}"
            )
        self._difficult = is_set(dataset.column("difficult"))
        self._gsd = list(dataset.images.get("gsd", [""] * len(dataset.images)))
        self._names = UniqueNames()
        invalid = np.array(box_faults(dataset, self._sizes[dataset.image_of]), dtype=bool)
        self._lose("objects are left out, being invalid", invalid)
        self._lose("objects are left out, having no label", dataset.labels < 0)
        self._usable = ~invalid & (dataset.labels >= 0)
        self._note_losses()

    def _lose(self, what: str, rows: Mask | Ints) -> None:
        self._target.lose(what, self._dataset.paths.iloc[rows].tolist())

    def _note_losses(self) -> None:
        dataset, keeps, name = self._dataset, self._format.keeps, self._name
        corners = dataset.corners
        fits = geometry.rectangles(corners)
        enclosing = (
            fits.width * fits.height
            if "oriented" in keeps
            else np.ptp(corners, axis=1).prod(axis=1)
        )
        reshaped = enclosing > 1.01 * geometry.areas(corners)
        outside = ((corners < 0) | (corners > self._sizes[dataset.image_of, None])).any(axis=(1, 2))
        as_difficult = "difficult" in keeps
        losses = {
            "oriented boxes become upright ones": reshaped & ("oriented" not in keeps),
            "quadrilaterals become rectangles": reshaped & (name in ("rolabelimg", "hrsc")),
            "boxes are clipped to their image": (outside & name.startswith("yolo"))
            | ((corners < 0).any(axis=(1, 2)) & (name == "voc")),
            f"objects lose `difficult`, which {name} lacks": self._difficult & (not as_difficult),
            MARKED_DIFFICULT: dataset.ignored & as_difficult,
            f"ignored objects keep their doubted label, as {name} cannot ignore": dataset.ignored
            & (not as_difficult and "ignore" not in keeps),
            f"objects lose `gsd`, which {name} lacks": (dataset.column("gsd") != "").to_numpy()
            & ("gsd" not in keeps),
            "objects lose their COCO ids, attributes and polygons": (
                dataset.column("source_format") == "coco"
            ).to_numpy(),
        }
        for what, rows in losses.items():
            self._lose(what, rows & self._usable)
        if name == "dota":
            spaced = [label for label in dataset.classes if len(label.split()) > 1]
            self._target.lose("classes have their spaces made hyphens", spaced)

    def __iter__(self) -> Iterator[ExportedImage]:
        dataset, target = self._dataset, self._target
        with target.observer.progress("Writing images", len(dataset.images)) as advance:
            for image, rows in enumerate(rows_by(dataset.image_of, len(dataset.images))):
                file = dataset.image_files[image]
                try:
                    yield from self._of_image(image, rows)
                except UnreadableImageError:
                    target.lose(
                        "images cannot be read, and are left out with their objects", [file]
                    )
                advance(1)

    def _of_image(self, image: int, rows: Ints) -> Iterator[ExportedImage]:
        dataset, file = self._dataset, self._dataset.image_files[image]
        if np.isnan(self._sizes[image]).any() and (self._format.needs_size or self._tiling):
            raise UnreadableImageError
        width, height = np.nan_to_num(self._sizes[image]).astype(int).tolist()
        split = SPLITS[dataset.image_splits[image]] if "split" in dataset.columns else ""
        stem, suffix = os.path.splitext(os.path.basename(file))
        place = f"{self._format.image_folder(split)}/{self._names.claim(safe_name(stem))}"
        rows = rows[self._usable[rows]]
        corners = dataset.corners[rows]
        if self._tiling is None:
            self._target.place(file, place + suffix)
            yield ExportedImage(
                place + suffix, split, (width, height), self._gsd[image], self._boxes(rows, corners)
            )
            return
        windows, seen = self._tiling.windows(width, height), np.zeros(len(rows), dtype=bool)
        pieces = zip(
            windows,
            tiles.members(corners, windows, (width, height)),
            tiles.cut(read_bytes(file), windows),
            strict=True,
        )
        for (left, top, right, bottom), inside, (suffix, content) in pieces:
            name = f"{place}__{self._tiling.size}__{left}___{top}{suffix}"
            self._target.write(name, content)
            seen[inside] = True
            boxes = self._boxes(rows[inside], corners[inside] - (left, top))
            yield ExportedImage(name, split, (right - left, bottom - top), self._gsd[image], boxes)
        self._lose(
            "objects fit in no tile; a larger --overlap or --tile would keep them", rows[~seen]
        )

    def _boxes(self, rows: Ints, corners: Floats) -> list[Box]:
        dataset = self._dataset
        columns = (
            [dataset.classes[label] for label in dataset.labels[rows]],
            corners.reshape(-1, 8).round(4).tolist(),
            np.column_stack(geometry.rectangles(corners)).tolist(),
            self._difficult[rows].tolist(),
            dataset.ignored[rows].tolist(),
        )
        return list(map(Box, *columns))
