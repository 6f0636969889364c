"""Parquet tables. A column of images is not loaded: it becomes paths that lead into the file."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from labelclean.dataset.embedded import cell_path, open_parquet
from labelclean.dataset.images import suffix_of
from labelclean.dataset.paths import tail
from labelclean.dataset.sheets import Sheet

_CELLS_SNIFFED = 8


def read_parquet(path: Path, rows: int | None) -> Sheet:
    """Columns of other bytes, such as sound, are left out."""
    with open_parquet(path) as parquet:
        schema, count = parquet.schema_arrow, parquet.metadata.num_rows
        binary = [field for field in schema if "binary" in str(field.type)]
        others = [field.name for field in schema if field not in binary]
        # Arrow types keep whole numbers whole beside missing values: 1 must not become 1.0.
        table = _columns(parquet, others, rows).to_pandas(types_mapper=pd.ArrowDtype)
        table = table.reset_index(drop=table.index.names == [None]).rename(columns=str)
        table = table.set_axis(pd.RangeIndex(1, len(table) + 1))
        embedded = []
        for field in binary:
            suffix, names = _image_suffix(parquet, field.name), _stored_names(parquet, field, rows)
            if suffix:
                embedded.append(field.name)
                names = [
                    cell_path(path.name, field.name, row, count, _file_name(name, row, suffix))
                    for row, name in enumerate(names, 1)
                ]
            if any(names):  # Hugging Face allows a path in the place of the bytes
                paths = pd.Series(names, pd.RangeIndex(1, len(names) + 1), dtype=str)
                table = table.assign(**{field.name: paths})
        left_out = tuple(field.name for field in binary if field.name not in table)
        return Sheet(
            table,
            embedded=tuple(embedded),
            left_out=left_out,
            class_names=_class_names(schema.metadata),
        )


def _columns(parquet: Any, names: list[str], rows: int | None) -> Any:
    import pyarrow

    if rows is None or not parquet.metadata.num_rows:
        return parquet.read(names)
    return pyarrow.Table.from_batches([next(parquet.iter_batches(rows, columns=names))])


def _image_suffix(parquet: Any, name: str) -> str:
    """Return the suffix that suits a column's first image, or "" if it starts with none."""
    cells = _columns(parquet, [name], _CELLS_SNIFFED)[0].to_pylist()
    contents = (cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells)
    suffixes = (suffix_of(io.BytesIO(each)) for each in contents if isinstance(each, bytes))
    return next(filter(None, suffixes), "")


def _stored_names(parquet: Any, field: Any, rows: int | None) -> list[str]:
    import pyarrow

    if not pyarrow.types.is_struct(field.type) or "path" not in field.type.names:
        return [""] * min(parquet.metadata.num_rows, rows or parquet.metadata.num_rows)
    names = _columns(parquet, [f"{field.name}.path"], rows).flatten()[0]
    return [str(name or "") for name in names.to_pylist()]


def _file_name(stored: str, row: int, suffix: str) -> str:
    name = tail(stored, 1).replace("\0", "").strip(". ") or str(row)
    return name if os.path.splitext(name)[1] else name + suffix


def _class_names(metadata: dict[bytes, bytes] | None) -> dict[str, list[str]]:
    """Read the `ClassLabel` features that Hugging Face's `datasets` keeps in the schema."""
    found: dict[str, list[str]] = {}
    with suppress(ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError):
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        for column, feature in features.items():
            found.update(_class_labels(column, feature))
    return found


def _class_labels(name: str, feature: Any) -> Iterator[tuple[str, list[str]]]:
    """A field inside a column has a name such as `objects.category`."""
    if isinstance(feature, list):
        yield from _class_labels(name, feature[0])
    elif "feature" in feature:
        yield from _class_labels(name, feature["feature"])
    elif feature.get("_type") == "ClassLabel":
        yield name, list(map(str, feature["names"]))
    elif "_type" not in feature:
        for key, inner in feature.items():
            yield from _class_labels(f"{name}.{key}", inner)
