"""The columns that `--by` names. They divide the figures, and never reach a method."""

from collections.abc import Sequence
from functools import cache

import pandas as pd

from labelclean.dataset.table import CORNER_COLUMNS, Dataset
from labelclean.dataset.tabular import column_key
from labelclean.errors import InputError
from labelclean.formats.coco_attributes import OWNERS, read_attributes
from labelclean.formats.tables.columns import find_columns
from labelclean.wording import listing

_NOT_OFFERED = {
    *CORNER_COLUMNS,
    "source_ref",
    "source_hash",
    "source_dataset",
    "source_format",
    "source_bounds",
}
_COLUMNS_LISTED = 60


def columns_named(dataset: Dataset, names: Sequence[str]) -> dict[str, pd.Series[str]]:
    """Return each annotation's value of each column or COCO attribute. A missing value is ""."""
    attributes = cache(lambda: read_attributes(dataset))
    own_names = dict(zip(dataset.role_columns, ("path", "label"), strict=False))
    known = [*dataset.columns, *own_names]
    columns = {}
    for name in dict.fromkeys(names):
        if found := find_columns(known, [], name):
            column = dataset.column(own_names.get(found[0], found[0]))
        elif found := _attributes_named(list(attributes()), name):
            each_row = zip(*(attributes()[each] for each in found), strict=True)
            column = pd.Series([next(filter(None, values), "") for values in each_row], dtype=str)
        else:
            offered = [each for each in dataset.columns if each not in _NOT_OFFERED]
            offered += _in_order_of_search(list(attributes()))
            raise InputError(
                f"--by {name}: {dataset.source} has no such column or attribute. "
                f"Choose among: {listing(offered, _COLUMNS_LISTED)}."
                + " To have others, list the images in a manifest."
                * (len(offered) <= 3)
            )
        columns[name] = column.str.strip()
    return columns


def _attributes_named(known: list[str], name: str) -> list[str]:
    """A name is a whole dotted name, or its end. An object's own value comes before its image's."""
    ending = f".{column_key(name)}"
    return _in_order_of_search([each for each in known if f".{column_key(each)}".endswith(ending)])


def _in_order_of_search(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (OWNERS.index(name.split(".")[0]), name.count("."), name))
