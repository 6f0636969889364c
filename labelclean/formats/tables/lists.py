"""Tables without a header: `path label` lists with their names files, and RetinaNet's boxes."""

import csv
import os
import re
from pathlib import Path
from statistics import mode

import pandas as pd

from labelclean.dataset.images import IMAGE_SUFFIXES
from labelclean.dataset.sheets import HEADER_SEARCH_LINES, Sheet
from labelclean.dataset.table import NUMBER
from labelclean.dataset.tabular import TEXT_SUFFIXES, read_without_header
from labelclean.errors import InputError, refuse_faults
from labelclean.formats import text_files
from labelclean.formats.tables.columns import PATH_NAMES, find_columns

# The suffix ends the path, so both the path and the label may hold spaces.
_PATH = rf"(?P<path>.+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))}))"
LIST_LINE = re.compile(rf'[ \t]*"?{_PATH}"?(?:(?P<gap>[ \t]+)(?P<label>.*?))?\s*', re.IGNORECASE)
_BARE_PATH = re.compile(rf"(?=\S+$){_PATH}", re.IGNORECASE)
_FIRST_CELL = re.compile(rf'\s*"?{_PATH}"?(?P<delimiter>[,;|\t ])', re.IGNORECASE)
KERAS_BOXES = rf"(?:{NUMBER},){{4}}\d+(?:\s+(?:{NUMBER},){{4}}\d+)*"  # corners, and a class
_HEADERS = {2: ["path", "label"], 6: ["path", "xmin", "ymin", "xmax", "ymax", "label"]}
_NAMES_FILE = re.compile(
    r"(?:_?class(?:es)?|labels?|label_list|class_?names|categories|names|synsets?|synset_words)\.txt"
    r"|.+\.names",
    re.IGNORECASE,
)


def read_headerless(file: Path, rows: int | None = None) -> Sheet | None:
    """Read a file whose lines start with an image's path and go on, or return None."""
    head = text_files.head_of(str(file)) if file.suffix.lower() in TEXT_SUFFIXES else ""
    lines = text_files.lines_of(head)[:HEADER_SEARCH_LINES]
    starts = [_is_entry(line) and _FIRST_CELL.match(line.rstrip()) for line in lines]
    entries = [(n, start) for n, start in enumerate(starts) if start]
    if not entries:
        return None
    # A title may name an image too, so the usual delimiter decides.
    delimiter = mode(start["delimiter"] for _, start in entries)
    above, start = next(each for each in entries if each[1]["delimiter"] == delimiter)
    *titles, cells = (_cells(line, delimiter) for line in lines[: above + 1])
    if 2 * len(entries) < sum(map(_is_entry, lines[above:])):
        return None
    if cells[1:] and os.path.splitext(cells[-1])[1].lower() in IMAGE_SUFFIXES:
        return None  # an image and its mask
    if delimiter == " ":
        is_prose = any(len(title) > 2 and title[0] != "#" for title in titles)
        is_delimited = any(re.search(r"[,;|\t]", line) for line in lines[:above])
        return None if is_prose or is_delimited else _read_list(file, above, rows)
    width = max(len(_cells(each.string, delimiter)) for _, each in entries)
    has_header = any(len(title) >= width or find_columns(title, PATH_NAMES) for title in titles)
    if has_header or cells[0] != start["path"]:
        return None
    if delimiter == "\t" and width <= 2:
        return _read_list(file, above, rows)
    if width not in _HEADERS:
        raise InputError(
            f"{file}: found {width} columns and no header. Add a header, such as `path,label`."
        )
    return read_without_header(file, _HEADERS[width], delimiter, above, rows)


def _cells(line: str, delimiter: str) -> list[str]:
    """Split a line, and leave out the empty cells at its end."""
    trimmed = line.strip().rstrip(delimiter)
    return [
        cell.strip()
        for cell in next(csv.reader([trimmed], delimiter=delimiter, skipinitialspace=True), [])
    ]


def _is_entry(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("# ")


def _read_list(file: Path, above: int, rows: int | None) -> Sheet:
    text = text_files.text_of(text_files.read_annotation_file(str(file), 2 << 30), file)
    lines, entries, faults = text_files.lines_of(text), {}, []
    while above and _BARE_PATH.fullmatch(lines[above - 1].strip()):  # no title, but no label
        above -= 1
    for number, line in enumerate(lines[above:][:rows], above + 1):
        if found := _is_entry(line) and LIST_LINE.fullmatch(line):
            entries[number] = found["path"], found["label"] or ""
        elif _is_entry(line):
            faults.append(f"{file}:{number}: {line.strip()[:80]!r} starts with no image's path.")
    refuse_faults(faults, "Write a path with its suffix, a space and a label on each line.")
    cells = pd.DataFrame(list(entries.values()), list(entries), _HEADERS[2], dtype=str)
    numbers = cells["label"][cells["label"].str.fullmatch(rf"{NUMBER}(?:[\s,;]+{NUMBER})+")]
    numbers = numbers[~numbers.str.fullmatch(KERAS_BOXES)]
    refuse_faults(
        [f"{file}:{line}: the label is {text[:80]!r}." for line, text in numbers.items()],
        "Several labels for one image need a table with the header path,labels. For boxes, "
        "write a table with the header path,xmin,ymin,xmax,ymax,label.",
    )
    return Sheet(cells, delimiter=" ")


def names_file(table: Path, root: str) -> Path | None:
    """Return the file of class names beside a list, or at the top of its dataset."""
    for folder in dict.fromkeys([table.parent.resolve(), Path(root)]):
        found = [
            folder / name for name in sorted(os.listdir(folder)) if _NAMES_FILE.fullmatch(name)
        ]
        found = [file for file in found if file.is_file() and read_headerless(file, 1) is None]
        if len({tuple(text_files.listed_in(str(file))) for file in found}) > 1:
            raise InputError(
                f"{found[0]} and {found[1].name} could each name the classes of {table}. Keep one."
            )
        if found:
            return found[0]
    return None


def class_names(file: Path, numbers: set[int]) -> dict[int, str]:
    """Lines are numbered from 0, unless they carry their numbers, or only counting from 1 fits."""
    lines = text_files.listed_in(str(file))
    numbered = [re.fullmatch(r"(\d{1,9})[\s,:]+(.+)", line) for line in lines]
    names = {int(found[1]): found[2] for found in numbered if found}
    if len(names) == len(lines) and numbers <= names.keys():
        return names
    return dict(enumerate(lines, int(0 not in numbers and len(lines) in numbers)))
