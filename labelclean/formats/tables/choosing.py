"""Choosing the columns of paths and labels, also where they have none of the usual names."""

import re
from pathlib import Path

from labelclean.dataset.sheets import Sheet
from labelclean.dataset.tabular import column_key
from labelclean.errors import InputError
from labelclean.formats import manifest
from labelclean.formats.tables import columns, labels
from labelclean.formats.tables.finding import ImageFinder
from labelclean.settings import ReadOptions

ROWS_TRIED = 50

_ROBOFLOW_CLASSES = "_classes.csv"
_LABEL_STUDIO_COLUMNS = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time")
_ID_NAMES = (("id", "idcode", "imgid", "imgname", "name"),)


def path_column(sheet: Sheet, file: Path, options: ReadOptions, finder: ImageFinder) -> str | None:
    """Choose the column of the images: by its name or, failing that, by what its cells name."""
    names = list(sheet.embedded or sheet.cells.columns)
    if options.path_column:
        chosen = columns.find_columns(list(sheet.cells.columns), (), options.path_column)
        return chosen[0] if len(chosen) == 1 else None
    usual = columns.find_columns(names, columns.PATH_NAMES)
    if len(usual) == 1 or len(sheet.embedded) == 1:
        return (usual or names)[0]
    head = manifest.as_text(sheet.cells.iloc[:: len(sheet.cells) // ROWS_TRIED + 1])
    taken = columns.find_columns(names, columns.LABEL_NAMES, options.label_column)
    counts = {
        name: finder.count_named(head[name].tolist(), file.parent)
        for name in usual or names
        if name not in taken and not _is_row_number(name)
    }
    best = [name for name, count in counts.items() if count and count == max(counts.values())]
    return best[0] if len(best) == 1 else None


def unfound_ids(sheet: Sheet) -> str | None:
    """Return the column that would name the images, had they been found."""
    names = list(sheet.cells.columns)
    is_table_of_ids = len(names) > 1 and not columns.find_columns(names, columns.PATH_NAMES)
    return next(iter(columns.find_columns(names, _ID_NAMES)), None) if is_table_of_ids else None


def explain_no_paths(sheet: Sheet, file: Path) -> None:
    """Raise if there is more to say than that no column has a usual name."""
    if sheet.left_out:
        raise InputError(
            f"{file}: the bytes in the column {sheet.left_out[0]} are not image files. Store each "
            "image encoded, as JPEG or PNG, or give its path."
        )
    if name := unfound_ids(sheet):
        raise InputError(
            f"{file}: found no path column, and few or no images nearby are named as in the column "
            f"{name}. Pass --images DIR with their folder, or choose a --path-column."
        )


def _is_row_number(name: str) -> bool:
    return bool(re.fullmatch(r"unnamed:?\d+|index", column_key(name)))


def has_labels(sheet: Sheet, path: str, options: ReadOptions) -> bool:
    """Say whether any column is meant as the label, or may be."""
    named = columns.find_columns(
        list(sheet.cells.columns), columns.LABEL_NAMES, options.label_column
    )
    return bool(named or (not options.label_column and _other_columns(sheet, path)))


def _other_columns(sheet: Sheet, path: str) -> list[str]:
    taken = {
        column_key(name)
        for name in (path, *columns.OPTIONAL_COLUMNS, *sheet.embedded, *_LABEL_STUDIO_COLUMNS)
    }
    return [n for n in sheet.cells.columns if column_key(n) not in taken and not _is_row_number(n)]


def label_columns(
    sheet: Sheet,
    path: str | None,
    has_boxes: bool,
    file: Path,
    options: ReadOptions,
    may_guess: bool,
) -> tuple[str | None, list[str], list[str]]:
    """Return the label's column, if the usual names miss it, or else its 0/1 columns."""
    if options.label_column or path is None:
        return options.label_column, [], []
    if file.name == _ROBOFLOW_CLASSES:
        return None, [name for name in sheet.cells.columns if name != path], []
    if has_boxes or columns.find_columns(list(sheet.cells.columns), columns.LABEL_NAMES):
        return None, [], []
    others = manifest.as_text(sheet.cells[_other_columns(sheet, path)])
    others = others.drop(columns=columns.split_columns(others))
    if len(sheet.class_names) == 1:
        return next(iter(sheet.class_names)), [], []
    if may_guess and (flags := labels.class_columns(others)):
        return None, flags, [f"{file}: the 0/1 columns {', '.join(flags[:8])} are the classes."]
    if may_guess and others.shape[1] == 1 and 2 * others.iloc[:, 0].nunique() <= len(others):
        name = others.columns[0]
        note = f"{file}: {name} is taken as the label. To confirm that, pass --label-column."
        return name, [], [note]
    return None, [], []
