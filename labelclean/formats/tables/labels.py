"""The ways in which a table spells a label: as its name, as a number, or as 0/1 columns."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from labelclean.arrays import Floats
from labelclean.dataset.table import numbers_in
from labelclean.dataset.tag_cells import list_in
from labelclean.errors import InputError, refuse_faults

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
        self.require_known([label] * bool(label), file, "folders")
        if self.class_columns:
            return self.flags([label] * bool(label))
        return {self.column: self.numbers.get(label, _NO_CLASS) if self.numbers else label}

    def flags(self, labels: Sequence[str]) -> dict[str, str]:
        """Return the 0/1 cells of a row with these labels."""
        chosen = labels or [_NO_CLASS_COLUMN]
        return {name: str(int(name in chosen)) for name in self.class_columns}

    def require_known(self, labels: Sequence[str], file: Path, other_format: str) -> None:
        for label in labels if self.class_order else ():
            if label not in (self.numbers or self.class_columns):
                raise InputError(
                    f"{file} has no class {label!r}. Mend the label, or pass --format "
                    f"{other_format}."
                )


def named_classes(
    labels: pd.Series[str], names: Mapping[int, str], file: Path, origin: object
) -> tuple[pd.Series[str], dict[str, str]]:
    """Replace class numbers by names. Returns the labels, and each name's number."""
    uses = Counter(names.values())  # ImageNet has two classes called crane
    spelt = {str(n): name if uses[name] == 1 else f"{name} ({n})" for n, name in names.items()}
    known = {"": "", _NO_CLASS: "", **spelt}
    named = labels.str.strip().str.replace(r"^0+(\d)", r"\1", regex=True).map(known)
    for cell in labels[named.isna()].unique():
        if (numbers := list_in(cell)) and {*numbers} <= {*spelt}:
            known[cell] = json.dumps([spelt[number] for number in numbers], ensure_ascii=False)
    named = named.fillna(labels.map(known))
    refuse_faults(
        [f"{file}:{line}: the class is {text!r}." for line, text in labels[named.isna()].items()],
        f"{origin} names only the classes {min(names, default=0)} to {max(names, default=0)}.",
    )
    return named.astype(str), {name: number for number, name in spelt.items()}


def _flags_in(column: pd.Series[str]) -> Floats:
    """pandas and spreadsheets write 1 and 0 as True and False."""
    return numbers_in(column.str.strip().str.lower().replace({"true": "1", "false": "0"}))


def class_columns(cells: pd.DataFrame) -> list[str]:
    """Return the columns that hold nothing but 0 and 1, if they may stand for the classes."""
    flags = [name for name in cells.columns if np.isin(_flags_in(cells[name]), (0, 1)).all()]
    return flags if len(flags) > 1 else []


def from_class_columns(cells: pd.DataFrame, file: Path) -> pd.Series[str]:
    """Return each row's class, from columns of 0 and 1. Several become a list, and none a blank."""
    values = np.column_stack([_flags_in(cells[name]) for name in cells.columns])
    refuse_faults(
        [
            f"{file}:{cells.index[row]}: {cells.columns[column]} is {cells.iat[row, column]!r}."
            for row, column in np.argwhere(~np.isin(values, (0, 1))).tolist()
        ],
        "Write 1 in the column of the image's class, and 0 in the others.",
    )
    is_class = np.asarray(cells.columns != _NO_CLASS_COLUMN)
    names, flags = cells.columns[is_class].to_numpy(dtype=object), values[:, is_class] > 0
    labels = [
        json.dumps(list(own), ensure_ascii=False) if len(own) > 1 else "".join(own)
        for own in map(names.__getitem__, flags)
    ]
    return pd.Series(labels, cells.index, dtype=str)
