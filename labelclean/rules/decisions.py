"""`decisions.csv`: what a person made of each sample that they looked at."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labelclean.dataset.table import SPLITS, Dataset
from labelclean.dataset.tabular import column_key, read_table
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.manifest import locate
from labelclean.rules.identity import KEY, numbered_copies
from labelclean.settings import AnyPath
from labelclean.wording import listing

FORMAT_VERSION = 1

_ACTIONS = ("keep", "relabel", "drop")
# The page puts an apostrophe before text that would start a formula, or that looks so escaped.
_ESCAPED = re.compile(r"^'(?='*(\s*[=+\-@]|[\t\r]))")


class Decision(NamedTuple):
    """A row of the file. `path`, `label` and `split` are as they were when it was made."""

    path: str
    label: str
    decision: str
    new_label: str
    split: str
    sample: str
    copy: int  # which of the rows with this content, from 1
    copies: int

    @property
    def true_class(self) -> str:
        return {"keep": self.label, "relabel": self.new_label, "drop": ""}[self.decision]


# The columns that the review page saves, each with its default.
SAVED_COLUMNS = dict.fromkeys(Decision._fields, "") | {"format_version": FORMAT_VERSION}


def read_decisions(
    files: Sequence[AnyPath], dataset: Dataset, keys: Sequence[str]
) -> list[Decision]:
    """Read the files in order. A later decision on a sample replaces an earlier one."""
    made = [decision for file in files for decision in _read(Path(file), dataset, keys)]
    standing: dict[str, list[Decision]] = {}
    for decision in reversed(made):
        later = standing.setdefault(decision.sample, [])
        if not any(_replaces(other, decision) for other in later):
            later.append(decision)
    return [decision for later in standing.values() for decision in later][::-1]


def _replaces(later: Decision, earlier: Decision) -> bool:
    """Copies are numbered anew when one is added or removed, and then only the path tells."""
    return (
        later.copy == earlier.copy if later.copies == earlier.copies else later.path == earlier.path
    )


def _read(file: Path, dataset: Dataset, keys: Sequence[str]) -> list[Decision]:
    table = read_table(file, lambda names: "decision" in map(column_key, names), may_be_empty=True)
    table = table.rename(columns=lambda name: column_key(str(name))).fillna("").astype(str)
    if "decision" not in table or not {"sample", "path"} & set(table):
        raise InputError(
            f"{file} is not a file of decisions: its columns are {listing(list(table)) or 'none'}. "
            "Name one saved from report.html, or write the header `path,decision,new_label`."
        )
    if not set(table.get("formatversion", ())) <= {"", str(FORMAT_VERSION)}:
        raise InputError(f"{file} was written by a newer labelclean. Upgrade to read it.")
    table = table.reindex(columns=list(map(column_key, Decision._fields)), fill_value="")
    by_path = _PathIndex(dataset, keys, file) if (table["sample"] == "").any() else None
    decisions, faults = [], []
    for line, *cells in table.itertuples():
        try:
            if decision := _parse([_ESCAPED.sub("", cell) for cell in cells]):
                decisions.append(
                    decision if decision.sample or not by_path else by_path.bind(decision)
                )
        except ValueError as error:
            faults.append(f"{file}:{line}: {error}.")
    refuse_faults(faults, "Mend these rows, or remove them.")
    return decisions


def _parse(cells: list[str]) -> Decision | None:
    path, label, action, new_label, split, sample, copy, copies = cells
    action, sample = action.strip().lower(), sample.strip()
    if not action:  # a row that was left for later
        return None
    if action not in _ACTIONS:
        raise ValueError(f"the decision is {action!r}, and must be keep, relabel or drop")
    if (action == "relabel") != bool(new_label.strip()):
        raise ValueError(
            f"{action} has the new_label {new_label!r}; only relabel takes one, and must"
        )
    if sample and not KEY.fullmatch(sample):
        raise ValueError(f"the sample {sample!r} is not one that report.html wrote")
    copy, copies = (number.strip().removesuffix(".0") for number in (copy, copies))
    if not all(re.fullmatch("[0-9]*", number) for number in (copy, copies)):
        raise ValueError(f"copy and copies are {copy!r} and {copies!r}, and must be whole numbers")
    return Decision(path, label, action, new_label, split, sample, int(copy or 1), int(copies or 1))


class _PathIndex:
    """Finds the samples of decisions that were typed, and so have only a path."""

    def __init__(self, dataset: Dataset, keys: Sequence[str], file: Path) -> None:
        self._dataset, self._identities = dataset, numbered_copies(dataset, keys)
        self._folders, self._classes = (dataset.root, file.parent, Path()), set(dataset.classes)
        self._rows: dict[str, list[int]] = {}
        for row in np.flatnonzero(dataset.is_sample).tolist():
            self._rows.setdefault(dataset.files[row], []).append(row)

    def bind(self, decision: Decision) -> Decision:
        tried = (locate([decision.path], folder)[0] for folder in self._folders)
        rows = next((self._rows[file] for file in tried if file in self._rows), None)
        if rows is None:
            raise ValueError(
                f"{self._dataset.source} has no sample with the path {decision.path!r}"
            )
        if self._dataset.has_objects and len(rows) > 1:
            raise ValueError(f"{decision.path} has several objects; decide on them in report.html")
        names = [n for n in (decision.new_label, decision.new_label.strip()) if n in self._classes]
        if decision.decision == "relabel" and not names:
            raise ValueError(
                f"{decision.new_label!r} is none of the classes: {listing(self._dataset.classes)}"
            )
        sample, copy, copies = self._identities.iloc[rows[0]].tolist()
        return decision._replace(
            label=decision.label or self._dataset.rows["label"].iloc[rows[0]],
            new_label=next(iter(names), ""),
            split=SPLITS[self._dataset.splits[rows[0]]],
            sample=sample,
            copy=int(copy),
            copies=int(copies),
        )
