"""COCO's results and YOLO's text files. Both number what only the dataset can name."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from labelclean.dataset.images import shape_of
from labelclean.dataset.table import CORNER_COLUMNS, SPLITS, Dataset, split_named
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import coco, json_pointers, objects, text_files, yolo
from labelclean.formats.export import provenance
from labelclean.formats.yolo_names import is_list_name
from labelclean.runtime.observer import Observer

Row = tuple[Any, ...]  # the image's file, a label, a score and eight coordinates


class _Numbering(NamedTuple):
    """The ids of one of the dataset's COCO files."""

    images: dict[str, str]
    classes: dict[str, str]


def read(
    source: Path, dataset: Dataset, wanted: Sequence[str], observer: Observer
) -> pd.DataFrame | None:
    """Return a manifest's rows with scores, or None if the source has neither form."""
    files = sorted(source.rglob("*")) if source.is_dir() else [source]
    texts = [file for file in files if file.suffix == ".txt" and not is_list_name(file.name)]
    documents = {
        file: json_pointers.load(text_files.read_annotation_file(str(file), coco.MAX_BYTES), file)
        for file in files
        if file.suffix.lower() == ".json"
    }
    lists = {file: each for file, each in documents.items() if _is_results(each)}
    if not (lists or texts):
        return None
    names = _Names(dataset, wanted, observer)
    if lists:
        rows = [row for file, each in lists.items() for row in _coco_rows(file, each, names)]
    else:
        rows = _yolo_rows(texts, names)
    return pd.DataFrame(rows, columns=["path", "label", "score", *CORNER_COLUMNS]).astype(str)


def _is_results(document: Any) -> bool:
    entries = document.get("annotations") if isinstance(document, dict) else document
    return isinstance(entries, list) and all(
        isinstance(entry, dict) and "image_id" in entry for entry in entries[:1]
    )


class _Names:
    """Finds the images and the classes that predictions refer to."""

    def __init__(self, dataset: Dataset, wanted: Sequence[str], observer: Observer) -> None:
        self.dataset, self.observer, self._wanted = dataset, observer, set(wanted)
        self._splits = dict(zip(dataset.image_files, dataset.image_splits.tolist(), strict=True))
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for file in self._splits:
            stem = Path(file).stem
            # Ultralytics writes a stem of digits as a number.
            for name in {stem, stem.lstrip("0") or "0"} if stem.isdecimal() else {stem}:
                self._by_stem[name].append(file)
        self.original = dataset
        if provenance.source_format(dataset) in ("coco", "yolo", "yolo-obb"):
            self.original = provenance.read_source(dataset)

    @property
    def classes(self) -> Sequence[str]:
        """In the order in which a detector that was trained on the dataset numbers them."""
        known = self.original.class_order or self.dataset.classes
        is_numbered = all(name.isdecimal() and len(name) < 5 for name in known)
        if is_numbered and not self.original.class_order:
            return [str(number) for number in range(max(map(int, known), default=0) + 1)]
        return known

    def image(self, stem: str, file: Path) -> str:
        """Return the image of this name or, if the dataset has none, just the name."""
        fitting = self.narrowed(self._by_stem.get(stem, [stem]), file, lambda image: [image])
        if len(fitting) > 1:
            raise InputError(
                f"{file}: {stem} may be {fitting[0]} or {fitting[1]}. Put each split's predictions "
                "in a folder named train, val or test."
            )
        return str(fitting[0])

    def narrowed(
        self, options: list[Any], file: Path, images_of: Callable[[Any], Sequence[str]]
    ) -> list[Any]:
        """Prefer the options in the split that the file's path names, and then the wanted ones."""
        if len(options) < 2:
            return options
        words = [*file.stem.replace("-", "_").split("_"), *file.parts[-2:-4:-1]]
        named = next(filter(None, map(split_named, words)), None)
        tests: tuple[Callable[[str], bool], ...] = (
            lambda image: SPLITS[self._splits.get(image, 0)] == named,
            self._wanted.__contains__,
        )
        for test in tests:
            options = [each for each in options if any(map(test, images_of(each)))] or options
        return options

    def numberings(self) -> Iterator[_Numbering]:
        images: dict[str, dict[str, str]] = defaultdict(dict)
        for (file, image), refs in self.original.image_refs.items():
            images[file] |= dict.fromkeys(refs, image)
        for file, own in images.items() if self.original.format == "coco" else ():
            document = coco.load(text_files.read_annotation_file(file, coco.MAX_BYTES), file)
            yield _Numbering(own, _categories(document))


def _categories(document: Any) -> dict[str, str]:
    return {str(each.get("id")): str(each.get("name")) for each in document.get("categories", ())}


def _coco_rows(file: Path, document: Any, names: _Names) -> list[Row]:
    entries = document["annotations"] if isinstance(document, dict) else document
    if not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{file}: COCO results are a list of objects, and nothing else.")
    images, classes = _numbering(file, document, entries, names)
    rows, faults = [], []
    for number, entry in enumerate(entries, 1):
        try:
            image, category = (str(entry.get(key)) for key in ("image_id", "category_id"))
            if category not in classes:
                raise ValueError(f"the dataset has no category_id {category}")
            if "score" not in entry:
                raise ValueError("it has no score")
            # Ultralytics gives an oriented box as `poly`.
            corners = coco.corners_in({"segmentation": entry["poly"]} if "poly" in entry else entry)
            score = objects.finite([entry["score"]])
            rows.append((images.get(image, image), classes[category], *score, *corners))
        except (ValueError, TypeError) as error:
            faults.append(f"{file}: result {number}: {error}.")
    refuse_faults(faults, "Each result needs an image_id, a category_id, a bbox and a score.")
    return rows


def _numbering(file: Path, document: Any, entries: list[Any], names: _Names) -> _Numbering:
    """The splits of a COCO dataset often use the same ids, so it matters which one is meant."""
    ids = {str(entry.get("image_id")) for entry in entries}
    if isinstance(document, dict) and "images" in document:
        listed = {str(e.get("id")): Path(str(e.get("file_name"))).stem for e in document["images"]}
        images = {key: names.image(stem, file) for key, stem in listed.items()}
        return _Numbering(images, _categories(document))
    known = [each for each in names.numberings() if not ids.isdisjoint(each.images)]
    whole = [each for each in known if ids <= each.images.keys()]
    fitting = names.narrowed(whole, file, lambda each: [each.images[key] for key in ids]) or known
    images = {key: image for each in fitting for key, image in each.images.items() if key in ids}
    if any(
        images.get(key, image) != image for each in fitting for key, image in each.images.items()
    ):
        raise InputError(
            f"{file}: its image ids fit several splits of {names.dataset.source}. Put the split in "
            "the file's name, as in results_val.json, and give each split a file of its own."
        )
    if fitting:
        return _Numbering(images, {k: v for each in fitting for k, v in each.classes.items()})
    classes = next((each.classes for each in names.numberings()), None)
    used = {str(entry.get("category_id")) for entry in entries}
    images = {key: names.image(key, file) for key in ids}
    return _Numbering(images, classes or _counted_classes(file, used, names))


def _counted_classes(file: Path, used: set[str], names: _Names) -> dict[str, str]:
    """Without COCO's categories, an id is a class's place. Some programs count from 1."""
    classes = names.classes
    first = int("0" not in used and str(len(classes)) in used)
    if used and used.isdisjoint(("0", str(len(classes)))):
        names.observer.warn(f"{file}: category_id is taken to count from 0, which is {classes[0]}.")
    return {str(number): name for number, name in enumerate(classes, first)}


def _yolo_rows(files: list[Path], names: _Names) -> list[Row]:
    rows, faults, classes = [], [], dict(enumerate(names.classes))
    for file in files:
        image = names.image(file.stem, file)
        size = shape.upright if os.path.isabs(image) and (shape := shape_of(image)) else (1, 1)
        text = text_files.text_of(text_files.read_annotation_file(str(file)), file)
        for number, fields in enumerate(map(str.split, text_files.lines_of(text)), 1):
            try:
                if fields and (len(fields) < 6 or len(fields) % 2):
                    raise ValueError(f"found {len(fields)} columns")
                if values := objects.finite(fields):
                    if values[0] not in classes:
                        raise ValueError(f"the dataset has no class {values[0]:g}")
                    corners = yolo.annotation_of("", "", values[1:-1], size).corners
                    rows.append((image, classes[int(values[0])], values[-1], *corners))
            except ValueError as error:
                faults.append(f"{file}:{number}: {error}.")
    refuse_faults(
        faults,
        "Write a class number, coordinates from 0 to 1, and a confidence on each line. "
        "Ultralytics does so with save_txt=True save_conf=True.",
    )
    return rows
