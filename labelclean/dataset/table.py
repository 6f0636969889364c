"""The one table that every format is read into, and every command works on."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask, join_groupings
from labelclean.errors import InputError

CORNER_COLUMNS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
SPLITS = ("train", "val", "test")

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


@dataclass(frozen=True)
class Dataset:
    """Samples as rows of text, exactly as they were given.

    `rows` always has `path` and `label`. It is never changed in place.
    """

    rows: pd.DataFrame
    files: list[str]  # where each row's image is, as an absolute path
    source: Path
    format: str
    role_columns: tuple[str, ...] = ()  # the source's own names for path, label and the like
    group_regex: str | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def classes(self) -> list[str]:
        """Class names, sorted. A blank label is no class."""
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
        alone = -1 - np.arange(len(self))
        return join_groupings(
            *(np.where(name.str.strip() == "", alone, pd.factorize(name)[0]) for name in names)
        )

    def _captured(self, pattern: str) -> "pd.Series[str]":
        try:
            expression = re.compile(pattern)
        except re.error as error:
            raise InputError(f"--group-regex {pattern}: {error}. Mend the pattern.") from error
        matches = [expression.search(path) for path in self.rows["path"].tolist()]
        if pattern == self.group_regex and not any(matches):
            raise InputError(
                f"--group-regex {pattern} matches no path. "
                f"The first path is {self.rows['path'].iloc[0]}"
            )
        part = min(expression.groups, 1)
        return pd.Series([(match and match[part]) or "" for match in matches], dtype=str)

    def select(self, chosen: Mask) -> Self:
        """Return the dataset of the chosen rows."""
        files = [self.files[row] for row in np.flatnonzero(chosen)]
        return replace(self, rows=self.rows[chosen].reset_index(drop=True), files=files)

    def rows_from(self, folder: Path) -> pd.DataFrame:
        """Return the rows with paths that hold for a manifest kept in `folder`."""
        start = folder.resolve()
        prefixes: dict[str, str] = {}
        paths = []
        for written, file in zip(self.rows["path"].tolist(), self.files, strict=True):
            parent, name = os.path.split(file)
            if parent not in prefixes:
                prefixes[parent] = _prefix(Path(parent), start)
            paths.append(written if written == file else prefixes[parent] + name)
        return self.rows.assign(path=paths)

    def describe(self) -> str:
        """Say what was read."""
        text = (
            f"{self.source} ({self.format}): {len(self):,} samples, {len(self.classes):,} classes"
        )
        if self.splits.any():
            counts = zip(SPLITS, np.bincount(self.splits), strict=False)
            text += "; " + ", ".join(f"{count:,} {name}" for name, count in counts if count)
        return text


def _prefix(parent: Path, start: Path) -> str:
    """Paths are relative inside one tree, so that it can move; between trees, absolute."""
    same_tree = parent.parts[:2] == start.parts[:2]
    route = Path(os.path.relpath(parent, start)) if same_tree else parent
    return "" if route == Path() else route.as_posix().rstrip("/") + "/"
