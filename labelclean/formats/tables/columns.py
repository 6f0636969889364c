"""Which column of a table means what."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from labelclean.dataset.table import CORNER_COLUMNS, split_named
from labelclean.dataset.tabular import column_key
from labelclean.errors import InputError
from labelclean.settings import ReadOptions
from labelclean.wording import listing

# Each tier is tried before the next. Two names of one tier in a table are ambiguous.
PATH_NAMES = (
    ("path",),
    ("filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename", "fname"),
    ("image", "img", "images", "imageid"),
)
LABEL_NAMES = (
    ("label",),
    ("labels", "class", "classname", "labelname", "category", "categoryname"),
    ("target", "classid", "categoryid"),
    ("choice", "tags"),
)
OPTIONAL_COLUMNS = (
    "id",
    "split",
    "group",
    "true_label",
    "difficult",
    "ignore",
    "gsd",
    *CORNER_COLUMNS,
)
_SPLIT_NAMES = ("subset", "set", "partition", "splits", "splitname", "datasplit")
# These often hold the split, and often something else.
_LOOSE_SPLIT_NAMES = ("dataset", "datasets", "phase", "stage", "mode", "usage", "fold")
# A column of flags: the split of the rows where it is set, and of the others.
_SPLIT_FLAGS = {
    r"istrain(ing)?(image)?": ("train", "test"),
    r"isval(id|idation)?": ("val", "train"),
    r"istest(ing)?": ("test", "train"),
}
_MOST_SPLIT_VALUES = 50
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def find_columns(
    names: Sequence[str], tiers: Sequence[Sequence[str]], chosen: str | None = None
) -> list[str]:
    """Return the columns that have the chosen name, or else the best of the usual names."""
    if chosen and chosen in names:
        return [chosen]
    for tier in [[column_key(chosen)]] if chosen else tiers:
        if found := [name for name in names if column_key(name) in tier]:
            return found
    return []


def is_header(names: Sequence[str], options: ReadOptions) -> bool:
    """Say whether these names include one for the paths and one for the labels."""
    return bool(
        find_columns(names, PATH_NAMES, options.path_column)
        and find_columns(names, LABEL_NAMES, options.label_column)
    )


def roles_of(names: list[str], file: Path, options: ReadOptions) -> dict[str, str]:
    """Map the columns that have a meaning to labelclean's names for them."""
    renames = {}
    for role, tiers, chosen in (
        ("path", PATH_NAMES, options.path_column),
        ("label", LABEL_NAMES, options.label_column),
    ):
        found = find_columns(names, tiers, chosen)
        if role == "label" and len(found) == 1 and not chosen:
            numbered = re.compile(re.escape(column_key(found[0])) + r"\d+")
            found += [name for name in names if numbered.fullmatch(column_key(name))]
        if len(found) != 1:
            fault = f"{listing(found)} could each be the" if found else "found no"
            raise InputError(
                f"{file}: {fault} {chosen or role} column. The header has: {listing(names, 20)}. "
                f"Choose one with --{role}-column, or write the header `path,label`."
            )
        if found[0] in renames:
            raise InputError(f"{file}: {found[0]} cannot be both the path and the label column.")
        renames[found[0]] = role
    for role in ("path", "label"):
        if role in names and role not in renames:
            renames[role] = spare_name(role, names)
    for role in OPTIONAL_COLUMNS:
        found = find_columns(names, [], role)
        if found and found[0] not in renames:
            renames[found[0]] = role
    return renames


def spare_name(name: str, taken: Sequence[str]) -> str:
    """Return a free name for a user's column whose own name labelclean needs."""
    while name in taken:
        name = f"input_{name}"
    return name


def splits_elsewhere(rows: pd.DataFrame, file: Path) -> pd.Series[str] | None:
    """Return the splits that a column of another name than `split` gives, if there is one."""
    found: dict[str, pd.Series[str]] = {}
    for name in rows.columns.difference(["path", "label", *OPTIONAL_COLUMNS], sort=False):
        if (splits := _as_splits(rows[name], rows["label"])) is not None:
            found[name] = splits
    usual = [name for name in found if column_key(name) in _SPLIT_NAMES] or list(found)
    if any(not found[name].equals(found[usual[0]]) for name in usual[1:]):
        raise InputError(
            f"{file}: {listing(usual)} could each be the split column. Name the right one `split`."
        )
    return found[usual[0]] if usual else None


def split_columns(cells: pd.DataFrame) -> list[str]:
    """Return the columns that are sure to give splits, while the labels are not yet known."""
    # With a column as its own labels, only its header can make it a split.
    return [name for name in cells.columns if _as_splits(cells[name], cells[name]) is not None]


def _as_splits(column: pd.Series[str], labels: pd.Series[str]) -> pd.Series[str] | None:
    key, values = column_key(str(column.name)), column.unique()
    if len(values) > _MOST_SPLIT_VALUES:
        return None
    for pattern, (if_set, otherwise) in _SPLIT_FLAGS.items():
        flags = {value: _FLAGS.get(value.strip().lower()) for value in values}
        if re.fullmatch(pattern, key) and {*flags.values()} == {True, False}:
            return column.map({v: if_set if flag else otherwise for v, flag in flags.items()})
    given = column[column.str.strip() != ""]
    named = given[given.isin([value for value in values if split_named(value)])]
    if key in (*_SPLIT_NAMES, *_LOOSE_SPLIT_NAMES):
        is_split = len(named) > 0
    else:  # `train` may also be a class, in a column of predictions
        is_split = 2 * len(named) > len(given) and not labels.isin(named.unique()).any()
    is_all_training = len(named) == len(given) and {*map(split_named, named.unique())} == {"train"}
    return column if is_split and not is_all_training else None


def split_notes(rows: pd.DataFrame, file: Path) -> list[str]:
    """Name a column that is called like a split, but whose values name none."""
    return [
        f"{file}: the column {name} holds {listing(values, 4)}, which are not train, val or test, "
        "so it is not taken as the split. To hold rows out, add a column `split`."
        for name in rows.columns
        if "split" not in rows
        and column_key(name) in _SPLIT_NAMES
        and len(values := rows[name].unique().tolist()) > 1
        and not any(map(split_named, values))
    ]
