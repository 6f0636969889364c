"""The ways in which a table spells a label: as its name, as a number, or as 0/1 columns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from labelclean.dataset.table import numbers_in
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.tables.tags import ONE_LABEL
from labelclean.wording import listing

_NO_CLASS = "-1"  # Hugging Face's and Caffe's mark for a sample without a label
_NO_CLASS_COLUMN = "Unlabeled"  # Roboflow's


@dataclass(frozen=True)
class Spelling:
    """Gives a label back in the table's own form."""

    column: str = ""
    numbers: Mapping[str, str] = field(default_factory=dict)  # by class
    class_columns: tuple[str, ...] = ()

    @property
    def class_order(self) -> tuple[str, ...]:
        return tuple(self.numbers) or tuple(c for c in self.class_columns if c != _NO_CLASS_COLUMN)

    def cells(self, label: str, file: Path) -> dict[str, str]:
        """Return the cells of a row with this label, by column."""
        if label and self.class_order and label not in (self.numbers or self.class_columns):
            raise InputError(
                f"{file} has no class {label!r}. Mend the label, or pass --format folders."
            )
        if self.class_columns:
            chosen = label or _NO_CLASS_COLUMN
            return {name: str(int(name == chosen)) for name in self.class_columns}
        return {self.column: self.numbers.get(label, _NO_CLASS) if self.numbers else label}


def named_classes(
    labels: "pd.Series[str]", names: Mapping[int, str], file: Path, origin: object
) -> tuple["pd.Series[str]", dict[str, str]]:
    """Replace class numbers by names. Returns the labels, and each name's number."""
    uses = Counter(names.values())  # ImageNet has two classes called crane
    spelt = {str(n): name if uses[name] == 1 else f"{name} ({n})" for n, name in names.items()}
    known = {"": "", _NO_CLASS: "", **spelt}
    named = labels.str.strip().str.replace(r"^0+(\d)", r"\1", regex=True).map(known)
    refuse_faults(
        [f"{file}:{line}: the class is {text!r}." for line, text in labels[named.isna()].items()],
        f"{origin} names only the classes {min(names, default=0)} to {max(names, default=0)}.",
    )
    return named.astype(str), {name: number for number, name in spelt.items()}


def class_columns(cells: pd.DataFrame) -> list[str]:
    """Return the columns that hold nothing but 0 and 1, if they may stand for the classes."""
    flags = [name for name in cells.columns if np.isin(numbers_in(cells[name]), (0, 1)).all()]
    return flags if len(flags) > 1 else []


def from_class_columns(cells: pd.DataFrame, file: Path) -> "pd.Series[str]":
    """Return each row's class, from columns of 0 and 1. A row with none has no label."""
    values = np.column_stack([numbers_in(cells[name]) for name in cells.columns])
    refuse_faults(
        [
            f"{file}:{cells.index[row]}: {cells.columns[column]} is {cells.iat[row, column]!r}."
            for row, column in np.argwhere(~np.isin(values, (0, 1))).tolist()
        ],
        "Write 1 in the column of the image's class, and 0 in the others.",
    )
    refuse_faults(
        [
            f"{file}:{cells.index[row]}: the image is {listing([*cells.columns[values[row] > 0]])}."
            for row in np.flatnonzero(values.sum(axis=1) > 1).tolist()
        ],
        ONE_LABEL,
    )
    labels = pd.Series(cells.columns[values.argmax(axis=1)], cells.index, dtype=str)
    return labels.where((labels != _NO_CLASS_COLUMN) & (values.sum(axis=1) > 0), "")
