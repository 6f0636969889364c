"""The dataset that every format is read into: its images, and their annotations."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, Mask, Names, join_groupings, rows_by
from labelclean.dataset.geometry import canonical
from labelclean.errors import InputError

CORNER_COLUMNS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
# With `source_ref`, these hold paths, which are kept right wherever a manifest is written.
SOURCE_PATH_COLUMNS = ("source", "source_dataset")
SPLITS = ("train", "val", "test")

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

_SPLIT_NAME = re.compile(
    r"(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id|idation)?|dev|eval)"
    r"|(?P<test>test(?:ing)?|holdout))[-_ ]?(?:set|data|images|\d+)?",
    re.IGNORECASE,
)
# DOTA's tiling tools name a tile SCENE__size__x___y.
_TILE_NAME = r"([^/\\]+)__[\d.]+__\d+___\d+\.\w+$"


def split_named(name: str) -> str | None:
    """Return the split that a folder name or a manifest value stands for, if any."""
    match = _SPLIT_NAME.fullmatch(name.strip())
    return match.lastgroup if match else None


def numbers_in(column: "pd.Series[str]") -> Floats:
    """Read a column of numbers, with NaN for anything else. A spreadsheet may write 1,5."""
    try:  # many times faster, where nothing needs mending
        numbers = column.mask(column == "", "nan").astype("float64[pyarrow]")
    except ValueError:
        texts = column.str.strip().str.replace(",", ".")
        numbers = texts.where(texts.str.fullmatch(NUMBER), "nan").astype("float64[pyarrow]")
    values = np.asarray(numbers.to_numpy(dtype=float, na_value=np.nan))
    return np.where(np.isfinite(values), values, np.nan)


def is_set(column: "pd.Series[str]") -> Mask:
    """Read a column of flags."""
    return ~column.str.strip().str.lower().isin(("", "0", "0.0", "false", "no")).to_numpy()


class Item(NamedTuple):
    """An annotation in its image or, without one, a whole scene with all of its objects."""

    image: int  # in `Dataset.images`
    annotation: int | None = None  # in `Dataset.annotations`


class Place(NamedTuple):
    """Where a sample is: its image, and the line or id of its annotation."""

    path: str
    annotation: str | None = None
    line: int | None = None
    id: str | None = None


class SplitOverlap(NamedTuple):
    """Images that the dataset's lists put in two splits. Each is read once, in one of them."""

    splits: tuple[str, str]
    file: str  # the yaml or the list that names them a second time
    images: tuple[str, ...]


@dataclass(frozen=True)
class Dataset:
    """Images and their annotations.

    Both are stored in `rows`, as the text of a manifest, so that every value can be given back
    exactly. A row is an annotation, or keeps an image that has none. `rows` always has `path`
    and `label`, and is never changed in place. The arrays below have an entry for each row.
    """

    rows: pd.DataFrame
    files: list[str]  # where each row's image is, as an absolute path
    source: Path
    format: str
    role_columns: tuple[str, ...] = ()  # the source's own names for path, label and the like
    group_regex: str | None = None
    companions: tuple[str, ...] = ()  # files that belong to the dataset, and hold no annotation
    class_order: tuple[str, ...] = ()  # where the source declares one
    lines: Ints | None = None  # of a manifest's rows, in its file
    unannotated: tuple[str, ...] = ()  # images without a label file
    imageless: tuple[str, ...] = ()  # label files without an image, which have no rows either
    overlaps: tuple[SplitOverlap, ...] = ()
    fixed_classes: tuple[str, ...] | None = None  # see `relabelled`

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> "pd.Series[str]":
        """Return an optional column, or blanks."""
        return self.rows[name] if name in self.rows else pd.Series("", self.rows.index, dtype=str)

    @property
    def has_objects(self) -> bool:
        return all(name in self.rows for name in CORNER_COLUMNS)

    @cached_property
    def corners(self) -> Floats:
        """(n, 4, 2) pixels; NaN in the row that keeps an image without objects."""
        return np.stack([numbers_in(self.rows[name]) for name in CORNER_COLUMNS], axis=1).reshape(
            -1, 4, 2
        )

    @cached_property
    def is_sample(self) -> Mask:
        """False in the rows that only keep an image without objects."""
        return (
            ~np.isnan(self.corners[:, 0, 0]) if self.has_objects else np.ones(len(self), dtype=bool)
        )

    @cached_property
    def annotations(self) -> pd.DataFrame:
        """Each annotation's `image` and `label`, indexed by its row."""
        return self.rows[["label"]].assign(image=self.image_of)[self.is_sample]

    @cached_property
    def images(self) -> pd.DataFrame:
        """Each image's `file`, `split` and first `row`. A file in two splits is two images."""
        first = np.unique(self.image_of, return_index=True)[1]
        files = np.array(self.files, dtype=object)[first]
        return pd.DataFrame({"file": files, "split": self.splits[first], "row": first})

    @cached_property
    def image_of(self) -> Ints:
        """Each row's position in `images`."""
        if not self.has_objects:
            return np.arange(len(self))
        files = pd.factorize(np.array(self.files, dtype=object))[0]
        return pd.factorize(files * len(SPLITS) + self.splits)[0]

    def annotation_at(self, row: int) -> Item:
        return Item(int(self.image_of[row]), int(row))

    def image_at(self, row: int) -> Item:
        """Return a row's whole image. An image with one label is the same item as that label."""
        return Item(int(self.image_of[row])) if self.has_objects else self.annotation_at(row)

    def rows_of(self, item: Item) -> list[int]:
        """Return an annotation's row, or all the rows of a scene."""
        return self._scenes[item.image] if item.annotation is None else [item.annotation]

    @cached_property
    def _scenes(self) -> list[list[int]]:
        return [rows.tolist() for rows in rows_by(self.image_of, len(self.images))]

    @property
    def file_keys(self) -> list[str]:
        """Equal for rows that name one file and, if they are objects, the same corners."""
        if not self.has_objects:
            return self.files
        boxes = canonical(self.corners)
        return [
            f"{file} {box.tobytes().hex()}" for file, box in zip(self.files, boxes, strict=True)
        ]

    def samples(self) -> Self:
        """Return the dataset without the rows that only keep an empty image."""
        return self if self.is_sample.all() else self.select(self.is_sample)

    @cached_property
    def ignored(self) -> Mask:
        """The objects whose labels are marked as not to be relied on."""
        return is_set(self.column("ignore")) & self.has_objects

    @cached_property
    def classes(self) -> list[str]:
        """Class names, sorted. A blank label is no class."""
        if self.fixed_classes is not None:
            return list(self.fixed_classes)
        return sorted(name for name in self.rows["label"].unique() if name.strip())

    @cached_property
    def labels(self) -> Ints:
        """Each row's position in `classes`, or -1 where it has no label."""
        return pd.Index(self.classes, dtype=str).get_indexer(pd.Index(self.rows["label"]))

    @cached_property
    def truth(self) -> "pd.Series[str]":
        """Each row's `true_label`, or its label where it has none. For measuring, never judging."""
        truth = self.rows.get("true_label", self.rows["label"])
        return truth.where(truth.str.strip() != "", self.rows["label"])

    @cached_property
    def splits(self) -> Ints:
        """Each row's position in `SPLITS`. Rows without a split are training rows."""
        if "split" not in self.rows:
            return np.zeros(len(self), dtype=np.int64)
        codes, names = pd.factorize(self.rows["split"])
        return np.array([SPLITS.index(split_named(name) or "train") for name in names])[codes]

    @property
    def training(self) -> Mask:
        """The rows that may be changed."""
        return np.asarray(self.splits == 0)

    @cached_property
    def groups(self) -> Ints:
        """A number for each set of rows that must be held out together."""
        names = [
            self._captured(self.group_regex) if self.group_regex else self._captured(_TILE_NAME)
        ]
        if "group" in self.rows:
            names.append(self.rows["group"])
        if self.has_objects:
            names.append(pd.Series(self.files, dtype=str))
        alone = -1 - np.arange(len(self))
        return join_groupings(
            *(np.where(name.str.strip() == "", alone, pd.factorize(name)[0]) for name in names)
        )

    def _captured(self, pattern: str) -> "pd.Series[str]":
        try:
            expression = re.compile(pattern)
        except re.error as error:
            raise InputError(f"--group-regex {pattern}: {error}. Mend the pattern.") from error
        codes, paths = pd.factorize(self.rows["path"])
        matches = [expression.search(path) for path in paths.tolist()]
        if pattern == self.group_regex and not any(matches):
            raise InputError(
                f"--group-regex {pattern} matches no path. "
                f"The first path is {self.rows['path'].iloc[0]}"
            )
        part = min(expression.groups, 1)
        return pd.Series([(match and match[part]) or "" for match in matches], dtype=str).take(
            codes
        )

    def select(self, chosen: Mask) -> Self:
        """Return the dataset of the chosen rows."""
        files = [self.files[row] for row in np.flatnonzero(chosen)]
        lines = None if self.lines is None else self.lines[chosen]
        return replace(
            self, rows=self.rows[chosen].reset_index(drop=True), files=files, lines=lines
        )

    def relabelled(self, labels: Names) -> Self:
        """Return the dataset under other labels, with its classes as they were.

        Probabilities and recorded evidence have a column for each, even if it is now empty.
        """
        rows = self.rows.assign(label=pd.Series(labels, dtype=str))
        return replace(self, rows=rows, fixed_classes=tuple(self.classes))

    @property
    def root(self) -> Path:
        """The folder that the source's own paths start from."""
        return self.source.resolve() if self.source.is_dir() else self.source.parent.resolve()

    def place_of(self, item: Item) -> Place:
        """Say where a person would go to mend an item."""
        row = self.rows_of(item)[0]
        if self.lines is not None:
            return Place(self.files[row], str(self.root / self.source.name), int(self.lines[row]))
        if (
            item.annotation is None
            or "source_ref" not in self.rows
            or not self.rows["source_ref"].iloc[row]
        ):
            return Place(self.files[row])
        source, ref = self.rows["source"].iloc[row], self.rows["source_ref"].iloc[row]
        if self.format == "coco":
            return Place(self.files[row], source, id=ref)
        return Place(self.files[row], source, int(re.split("[^0-9]", ref)[0]))

    def rows_from(self, folder: Path) -> pd.DataFrame:
        """Return the rows with paths that hold for a manifest kept in `folder`."""
        start = folder.resolve()

        @cache
        def seen_from_there(file: str) -> str:
            if start.is_relative_to(file or "."):  # a dataset around its output can be renamed
                return prefix(file).rstrip("/") or "."
            parent, name = os.path.split(file)
            return prefix(parent) + name if file else ""

        prefix = cache(lambda parent: _prefix(Path(parent), start))
        pairs = zip(self.rows["path"].tolist(), self.files, strict=True)
        moved = {"path": [path if path == file else seen_from_there(file) for path, file in pairs]}
        for name in SOURCE_PATH_COLUMNS:
            if name in self.rows and "source_ref" in self.rows:
                moved[name] = [seen_from_there(file) for file in self.rows[name].tolist()]
        return self.rows.assign(**moved)

    def describe(self) -> str:
        """Say what was read."""
        kind = f"objects in {len(set(self.files)):,} images" if self.has_objects else "samples"
        text = f"{self.source} ({self.format}): {self.is_sample.sum():,} {kind}, "
        text += f"{len(self.classes):,} classes"
        if self.splits.any():
            counts = zip(SPLITS, np.bincount(self.splits[self.is_sample]), strict=False)
            text += "; " + ", ".join(f"{count:,} {name}" for name, count in counts if count)
        return text


def without(rows: pd.DataFrame, dropped: Mask, has_objects: bool) -> pd.DataFrame:
    """Drop rows of a manifest. An image that loses its last object keeps a row."""
    if not has_objects:
        return rows[~dropped]
    emptied = ~rows["path"].isin(rows["path"][~dropped]) & ~rows["path"].duplicated()
    of_the_image = {
        "path",
        "split",
        "group",
        "gsd",
        "source",
        "source_hash",
        "source_dataset",
        "source_format",
    }
    blanked = {
        name: rows[name].mask(emptied, "") for name in rows.columns if name not in of_the_image
    }
    return rows.assign(**blanked)[~dropped | emptied]


def path_from(folder: Path, file: str) -> str:
    """Return the path by which a table kept in `folder` names a file."""
    return _prefix(Path(file).parent, folder.resolve()) + Path(file).name


def _prefix(parent: Path, start: Path) -> str:
    """Paths are relative inside one tree, so that it can move; between trees, absolute."""
    same_tree = parent.parts[:2] == start.parts[:2]
    route = Path(os.path.relpath(parent, start)) if same_tree else parent
    return "" if route == Path() else route.as_posix().rstrip("/") + "/"
