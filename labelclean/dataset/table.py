"""The dataset that every format is read into: its images, and their annotations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, Mask, Names, components, join_groupings, rows_by
from labelclean.dataset.geometry import canonical
from labelclean.dataset.paths import paths_from
from labelclean.dataset.shapes import Code, ObjectShape
from labelclean.dataset.tag_cells import TAGS_COLUMN, cell_of
from labelclean.errors import InputError

CORNER_COLUMNS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
# With `source_ref`, these hold paths, which are kept right wherever a manifest is written.
SOURCE_PATH_COLUMNS = ("source", "source_dataset")
MASKS, COCO_MASKS = "masks", "coco-masks"  # the formats whose annotations are regions
MASK_FAULT = "mask_fault"  # why an image's mask, or a part of it, cannot be used
# A manifest repeats these in every row of an image.
IMAGE_COLUMNS = (
    "path",
    "split",
    "group",
    "gsd",
    "source",
    "source_hash",
    "source_dataset",
    "source_format",
    MASK_FAULT,
)
# On a box that `detect` has marked as ignored: the label that it found wrong, and its best guess.
DOUBTED_LABEL, LIKELY_LABEL = "doubted_label", "likely_label"
SPLITS = ("train", "val", "test")
UNSET = ("", "0", "0.0", "false", "no")  # the ways to write a flag that is not set

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

_SPLIT_NAME = re.compile(
    r"(?:(?:mini|public|private)[-_ ]?)?"
    r"(?:(?P<train>train(?:ing|[-_ ]?val)?|valminusminival)"
    r"|(?P<val>val(?:id(?:at(?:e|ion))?)?|dev(?:el(?:opment)?)?|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|h[eo]ld[-_ ]?out))"
    r"(?:[-_ ]?(?:set|data|images|split|dev|std|challenge))?[-_ ]?(?:\d+k?)?",
    re.IGNORECASE,
)
# DOTA's tiling tools name a tile SCENE__size__x___y.
_TILE_NAME = r"([^/\\]+)__[\d.]+__\d+___\d+\.\w+$"


def split_named(name: str) -> str | None:
    """Return the split that a folder name or a manifest value stands for, if any."""
    match = _SPLIT_NAME.fullmatch(name.strip())
    return match.lastgroup if match else None


def numbers_in(column: pd.Series[str]) -> Floats:
    """Read a column of numbers, with NaN for anything else. A spreadsheet may write 1,5."""
    try:  # many times faster, where nothing needs mending
        numbers = column.mask(column == "", "nan").astype("float64[pyarrow]")
    except ValueError:
        texts = column.str.strip().str.replace(",", ".")
        numbers = texts.where(texts.str.fullmatch(NUMBER), "nan").astype("float64[pyarrow]")
    values = np.asarray(numbers.to_numpy(dtype=float, na_value=np.nan))
    return np.where(np.isfinite(values), values, np.nan)


def is_set(column: pd.Series[str]) -> Mask:
    """Read a column of flags."""
    return ~column.str.strip().str.lower().isin(UNSET).to_numpy()


def _splits_in(table: pd.DataFrame) -> Ints:
    if "split" not in table:
        return np.zeros(len(table), dtype=np.int64)
    codes, names = pd.factorize(table["split"])
    return np.array([SPLITS.index(split_named(name) or "train") for name in names], int)[codes]


class Item(NamedTuple):
    """An annotation in its image or, without one, a whole scene with all its objects or tags."""

    image: int  # in `Dataset.images`
    annotation: int | None = None  # in `Dataset.annotations`


class Place(NamedTuple):
    """Where a sample is: its image, and the line or id of its annotation."""

    path: str
    annotation: str | None = None
    line: int | None = None
    id: str | None = None
    column: int | None = None


class MissingSplit(str):
    """A sentence in `Dataset.unchecked` that is about a whole split."""

    name: str

    @classmethod
    def of(cls, split: str, sentence: str) -> str:
        """Without the name of a split, the sentence stays an ordinary one."""
        note = cls(sentence)
        note.name = split
        return note if split else sentence


class SplitOverlap(NamedTuple):
    """Images that the dataset's lists put in two splits. Each is read once, in one of them."""

    splits: tuple[str, str]
    file: str  # the yaml or the list that names them a second time
    is_repeat: bool  # the yaml gives the second split the very entry of an earlier one
    images: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Images, and the annotations in them. An image with one label has one annotation.

    Both tables hold the text that was read, so that every value can be given back exactly, and
    are never changed in place. The dataset's length is its number of annotations. Arrays have an
    entry for each annotation, unless their names start with `image_`.
    """

    images: pd.DataFrame  # `path` and any other IMAGE_COLUMNS; one file in two splits is two images
    annotations: pd.DataFrame  # `label`, any corners, and the other columns
    image_files: list[str]  # absolute paths
    image_of: Ints  # each annotation's position in `images`
    columns: tuple[str, ...]  # of both tables, in a manifest's order
    positions: Ints  # among the rows that were read, which gives a manifest its order
    image_positions: Ints  # of each image's first row
    source: Path
    format: str
    has_tags: bool = False  # see `dataset.tags`
    role_columns: tuple[str, ...] = ()  # the source's own names for path, label and the like
    group_regex: str | None = None
    companions: tuple[str, ...] = ()  # files that belong to the dataset, and hold no annotation
    class_order: tuple[str, ...] = ()  # where the source declares one
    lines: Ints | None = None  # the line in a manifest's file, for each position
    unannotated: tuple[str, ...] = ()  # images without a label file; only YOLO has them in `images`
    imageless: tuple[str, ...] = ()  # label files that have no image, and gave no annotation
    overlaps: tuple[SplitOverlap, ...] = ()
    # By folder of label files, where it numbers the classes otherwise: its list, and the names.
    class_lists: Mapping[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    image_lists: tuple[str, ...] = ()  # the files that list each split's images, for YOLO
    # By image, the factors by which its boxes were scaled, since it was resized after them.
    box_scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    unchecked: tuple[str, ...] = ()  # sentences on the files and splits that could not be read
    fixed_classes: tuple[str, ...] | None = None  # see `relabelled`
    # By annotation file and image: the image's entries in a file that lists many.
    image_refs: Mapping[tuple[str, str], list[str]] = field(default_factory=dict)
    # By `source` and `source_ref`. Only filled under `collecting.keeping_shapes`.
    shapes: Mapping[tuple[str, str], ObjectShape] = field(default_factory=dict)
    # What each class is painted with in mask files, and whether by its colour or by its number.
    mask_codes: Mapping[str, Code] = field(default_factory=dict)
    masks_by_colour: bool = False

    @classmethod
    def from_rows(
        cls, rows: pd.DataFrame, files: list[str], source: Path, format: str, **details: Any
    ) -> Self:
        """Divide a manifest's rows into the two tables. `files` has each row's absolute path.

        Among objects, a row without corners only names an image.
        """
        rows = rows.reset_index(drop=True)
        image_of = first = positions = np.arange(len(rows))
        own = [name for name in IMAGE_COLUMNS if name in rows]
        images, annotations = rows[own], rows.drop(columns=own)
        if all(name in rows for name in CORNER_COLUMNS):
            codes = pd.factorize(np.array(files, dtype=object))[0]
            image_of = pd.factorize(codes * len(SPLITS) + _splits_in(rows))[0]
            first = np.unique(image_of, return_index=True)[1]
            positions = np.flatnonzero(~np.isnan(numbers_in(rows["x1"])))
            # An empty image keeps its row's other cells, and a box any value unlike its image's.
            images = rows.iloc[first].copy()
            images.loc[np.isin(first, first[image_of[positions]]), annotations.columns] = ""
            repeated = [
                name for name in own if rows[name].array[first[image_of]].equals(rows[name].array)
            ]
            annotations = rows.drop(columns=repeated).iloc[positions]
            files = [files[row] for row in first]
        return cls(
            images=images.reset_index(drop=True),
            annotations=annotations.reset_index(drop=True),
            image_files=files,
            image_of=image_of[positions],
            columns=tuple(rows.columns),
            positions=positions,
            image_positions=first,
            source=source,
            format=format,
            **details,
        )

    def to_rows(self, folder: Path | None = None) -> pd.DataFrame:
        """Return a manifest: a row for each annotation, and one for each image without any.

        Tags share their image's row. With `folder`, its paths hold for a manifest kept there.
        """
        dataset = self if folder is None else self.seen_from(folder)
        return dataset.rows_by_position().reset_index(drop=True)

    def rows_by_position(self) -> pd.DataFrame:
        """Return the manifest, indexed by each row's position among those that were read."""
        if self.has_tags:
            return self.whole_images.rows_by_position().rename(columns={"label": TAGS_COLUMN})
        empty = self.images[self.image_is_empty].reindex(columns=self.columns, fill_value="")
        return self.in_order(self.annotation_rows(), empty)

    def annotation_rows(self) -> pd.DataFrame:
        """Return the annotations, with their images' columns."""
        return pd.DataFrame({name: self.column(name) for name in self.columns})

    def in_order(self, annotations: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
        """Merge tables of some annotations and some images, by their positions as read."""
        if not len(images):
            return annotations.set_axis(self.positions[annotations.index]).sort_index(kind="stable")
        order = np.r_[self.positions[annotations.index], self.image_positions[images.index]]
        rows = pd.concat([annotations, images.astype(annotations.dtypes)])
        return rows.set_axis(order).sort_index(kind="stable")

    def __len__(self) -> int:
        return len(self.annotations)

    def column(self, name: str) -> pd.Series[str]:
        """Return each annotation's value in a column of either table, or blanks."""
        if name in self.annotations:
            return self.annotations[name]
        if name not in self.images:
            return pd.Series("", self.annotations.index, dtype=str)
        values = self.images[name]
        return values.take(self.image_of).reset_index(drop=True) if self.has_several else values

    @property
    def has_objects(self) -> bool:
        return all(name in self.columns for name in CORNER_COLUMNS)

    @cached_property
    def has_regions(self) -> bool:
        """The objects are the regions of masks. See `dataset.regions`."""
        return self._is_from(MASKS) or self._is_from(COCO_MASKS)

    @cached_property
    def has_mask_files(self) -> bool:
        return self._is_from(MASKS)

    @property
    def has_boxes(self) -> bool:
        return self.has_objects and not self.has_regions

    def _is_from(self, format: str) -> bool:
        if not (self.has_objects and {"source", "source_hash", "source_format"} <= {*self.columns}):
            return False
        return bool(self.images["source_format"].str.startswith(format).any())

    @property
    def has_several(self) -> bool:
        """An image has any number of annotations, and is an item of its own."""
        return self.has_objects or self.has_tags

    @cached_property
    def image_tags(self) -> list[list[str]]:
        """The labels in each image."""
        labels = self.annotations["label"].tolist()
        return [[labels[row] for row in rows] for rows in self._by_image]

    @cached_property
    def whole_images(self) -> Self:
        """The dataset with each image's tags as its one label. The tags stay its classes."""
        if not self.has_tags:
            return self
        cells = pd.array(list(map(cell_of, self.image_tags)), dtype=str)
        own = [name for name in IMAGE_COLUMNS if name in self.images]
        return replace(
            self,
            images=self.images[own],
            annotations=self.images.drop(columns=own).assign(label=cells),
            image_of=np.arange(len(cells)),
            positions=self.image_positions,
            has_tags=False,
            fixed_classes=tuple(self.classes),
        )

    @cached_property
    def paths(self) -> pd.Series[str]:
        """Each annotation's image, as the source names it."""
        return self.column("path")

    @cached_property
    def files(self) -> list[str]:
        """Each annotation's image, as an absolute path."""
        return [self.image_files[image] for image in self.image_of.tolist()]

    @cached_property
    def corners(self) -> Floats:
        """(n, 4, 2) pixels."""
        columns = [numbers_in(self.annotations[name]) for name in CORNER_COLUMNS]
        return np.stack(columns, axis=1).reshape(-1, 4, 2)

    @cached_property
    def image_is_empty(self) -> Mask:
        return ~self.images_with(np.ones(len(self), dtype=bool))

    def images_with(self, annotations: Mask) -> Mask:
        """Return the images that hold any of these annotations."""
        return np.bincount(self.image_of[annotations], minlength=len(self.images)) > 0

    def images_by_file(self) -> dict[str, int]:
        """Return the first image of each file."""
        return {file: image for image, file in reversed(list(enumerate(self.image_files)))}

    def annotation_item(self, annotation: int) -> Item:
        return Item(int(self.image_of[annotation]), int(annotation))

    def image_item(self, image: int) -> Item:
        """An image with one label is the same item as that label."""
        return Item(int(image), None if self.has_several else int(image))

    def annotations_of(self, item: Item) -> list[int]:
        """Return the item's one annotation, or all those of a scene."""
        return self._by_image[item.image] if item.annotation is None else [item.annotation]

    @cached_property
    def _by_image(self) -> list[list[int]]:
        return [own.tolist() for own in rows_by(self.image_of, len(self.images))]

    def path_of(self, item: Item) -> str:
        return str(self.images["path"].iloc[item.image])

    def label_of(self, item: Item) -> str:
        """A whole scene has no label."""
        return "" if item.annotation is None else self.annotations["label"].iloc[item.annotation]

    def split_of(self, item: Item) -> str:
        return SPLITS[int(self.image_splits[item.image])]

    @property
    def file_keys(self) -> list[str]:
        """Equal for annotations of one file that, if they are objects, have the same corners."""
        if not self.has_objects:
            return self.files
        boxes = canonical(self.corners)
        return [
            f"{file} {box.tobytes().hex()}" for file, box in zip(self.files, boxes, strict=True)
        ]

    @cached_property
    def ignored(self) -> Mask:
        """The objects whose labels are marked as not to be relied on."""
        return is_set(self.column("ignore")) & self.has_objects

    @cached_property
    def classes(self) -> list[str]:
        """Class names, sorted. A blank label is no class."""
        if self.fixed_classes is not None:
            return list(self.fixed_classes)
        return sorted(name for name in self.annotations["label"].unique() if name.strip())

    @cached_property
    def labels(self) -> Ints:
        """Each annotation's position in `classes`, or -1 where it has no label."""
        return pd.Index(self.classes, dtype=str).get_indexer(pd.Index(self.annotations["label"]))

    @cached_property
    def truth(self) -> pd.Series[str]:
        """Each `true_label`, or the label where there is none. For measuring, never judging."""
        truth = self.annotations.get("true_label", self.annotations["label"])
        return truth.where(truth.str.strip() != "", self.annotations["label"])

    @cached_property
    def image_splits(self) -> Ints:
        """Each image's position in `SPLITS`. Images without a split are for training."""
        return _splits_in(self.images)

    @cached_property
    def splits(self) -> Ints:
        return self.image_splits[self.image_of]

    @property
    def training(self) -> Mask:
        """The annotations that may be changed."""
        return np.asarray(self.splits == 0)

    @cached_property
    def image_groups(self) -> Ints:
        """A number for each set of images that must be held out together."""
        names = [self._captured(self.group_regex or _TILE_NAME)]
        if "group" in self.images:
            names.append(self.images["group"])
        if self.has_several:
            names.append(pd.Series(self.image_files, dtype=str))
        groupings = list(map(_grouped_by, names))
        if "group" in self.annotations:  # the objects of an image name several groups
            named = _grouped_by(self.annotations["group"])
            _, first, members = np.unique(named, return_index=True, return_inverse=True)
            linked = self.image_of[first[members]]
            groupings.append(components(len(self.images), self.image_of, linked))
        return join_groupings(*groupings)

    @cached_property
    def groups(self) -> Ints:
        return pd.factorize(self.image_groups[self.image_of])[0]

    def _captured(self, pattern: str) -> pd.Series[str]:
        try:
            expression = re.compile(pattern)
        except re.error as error:
            raise InputError(f"--group-regex {pattern}: {error}. Mend the pattern.") from error
        codes, paths = pd.factorize(self.images["path"])
        matches = [expression.search(path) for path in paths.tolist()]
        if pattern == self.group_regex and not any(matches):
            raise InputError(
                f"--group-regex {pattern} matches no path. The first path is {paths[0]}"
            )
        part = min(expression.groups, 1)
        return pd.Series([(match and match[part]) or "" for match in matches], dtype=str).take(
            codes
        )

    def select(self, annotations: Mask | None = None, images: Mask | None = None) -> Self:
        """Keep some annotations and some images. Either follows from the other if left out."""
        kept = np.ones(len(self), dtype=bool) if annotations is None else annotations
        if images is None or not self.has_several:
            images = self.images_with(kept) & (True if images is None else images)
        kept = kept & images[self.image_of]
        if kept.all() and images.all():
            return self
        return replace(
            self,
            images=self.images[images].reset_index(drop=True),
            annotations=self.annotations[kept].reset_index(drop=True),
            image_files=list(compress(self.image_files, images)),
            image_of=(np.cumsum(images) - 1)[self.image_of[kept]],
            positions=self.positions[kept],
            image_positions=self.image_positions[images],
        )

    def without_empty_images(self) -> Self:
        return self.select(images=~self.image_is_empty)

    def annotated(self, **columns: pd.Series[str]) -> Self:
        """Return the dataset with these columns of its annotations set."""
        names = tuple(dict.fromkeys([*self.columns, *columns]))
        return replace(self, annotations=self.annotations.assign(**columns), columns=names)

    def with_splits(self, image_splits: Ints) -> Self:
        """Return the dataset with each image in the given split."""
        return replace(
            self,
            images=self.images.assign(split=np.array(SPLITS)[image_splits]),
            annotations=self.annotations.drop(columns="split", errors="ignore"),
            columns=tuple(dict.fromkeys([*self.columns, "split"])),
        )

    def relabelled(self, labels: Names) -> Self:
        """Return the dataset under other labels, with its classes as they were.

        Probabilities and recorded evidence have a column for each, even if it is now empty.
        """
        dataset = self.annotated(label=pd.Series(labels, dtype=str))
        return replace(dataset, fixed_classes=tuple(self.classes))

    @property
    def root(self) -> Path:
        """The folder that the source's own paths start from."""
        return self.source.resolve() if self.source.is_dir() else self.source.parent.resolve()

    def annotation_files(self) -> list[str]:
        """Return the files that the objects, and the images without any, were read from."""
        names = [*self.images.get("source", ()), *self.annotations.get("source", ())]
        return [name for name in dict.fromkeys(names) if name]

    def position_of(self, item: Item) -> int:
        """Return an annotation's position among the rows that were read, or a scene's first."""
        if item.annotation is None:
            return int(self.image_positions[item.image])
        return int(self.positions[item.annotation])

    def place_of(self, item: Item) -> Place:
        """Say where a person would go to mend an item."""
        file, annotation = self.image_files[item.image], item.annotation
        if self.lines is not None:
            line = int(self.lines[self.position_of(item)])
            return Place(file, str(self.root / self.source.name), line)
        if self.has_tags and (annotation is None or "source_ref" not in self.annotations):
            return self.whole_images.place_of(Item(item.image, item.image))
        if annotation is None or "source_ref" not in self.columns:
            return Place(file)
        ref = self.annotations["source_ref"].iloc[annotation]
        source = self.images["source"].iloc[item.image]
        if "source" in self.annotations:
            source = self.annotations["source"].iloc[annotation]
        if self.format == "coco" or self.has_regions or ref.startswith("/"):  # an id or the like
            return Place(file, source, id=ref)
        return Place(file, source, int(re.split("[^0-9]", ref)[0])) if ref else Place(file)

    def seen_from(self, folder: Path) -> Self:
        """Return the dataset with paths that hold for a manifest kept in `folder`."""
        seen_from_there = paths_from(folder)

        def moved(table: pd.DataFrame, files: list[str]) -> pd.DataFrame:
            columns = {}
            if "path" in table:
                pairs = zip(table["path"].tolist(), files, strict=True)
                columns["path"] = [p if p == file else seen_from_there(file) for p, file in pairs]
            for name in SOURCE_PATH_COLUMNS:
                if name in table and "source_ref" in self.columns:
                    columns[name] = list(map(seen_from_there, table[name].tolist()))
            return table.assign(**{name: pd.array(v, dtype=str) for name, v in columns.items()})

        images = moved(self.images, self.image_files)
        return replace(self, images=images, annotations=moved(self.annotations, self.files))

    def describe(self) -> str:
        """Say what was read."""
        kind = "samples"
        if self.has_several:
            kind = "regions in " if self.has_regions else "objects in "
            kind = "tags on " if self.has_tags else kind
            kind += f"{len(set(self.image_files)):,} images"
        text = f"{self.source} ({self.format}): {len(self):,} {kind}, {len(self.classes):,} classes"
        if self.image_splits.any():
            counts = zip(SPLITS, np.bincount(self.splits), strict=False)
            text += "; " + ", ".join(f"{count:,} {name}" for name, count in counts if count)
        return text


def _grouped_by(names: pd.Series[str]) -> Ints:
    """Give equal names one number, and every blank its own."""
    return np.where(names.str.strip() == "", -1 - np.arange(len(names)), pd.factorize(names)[0])
