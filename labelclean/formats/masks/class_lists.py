"""The files that say which class each number or colour of a mask stands for."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from labelclean.dataset.shapes import Code
from labelclean.dataset.table import numbers_in
from labelclean.dataset.tabular import column_key, read_table
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.text_files import read_annotation_file, text_of
from labelclean.formats.tree import RelPath, Tree

ClassList = list[tuple[str, Code]]

_FILE = re.compile(
    r"_?(?:label[-_]?map|classes|class[-_]?(?:names|dict|map|list)|label[-_]colou?rs|labels"
    r"|id2label)\.(?:txt|csv|tsv|json|names)",
    re.IGNORECASE,
)
_IMAGE_NAME = re.compile(r"\.(?:jpe?g|png|tiff?|bmp)\b", re.IGNORECASE)
_GAP = r"\s*[\s,;:=]\s*"
_RGB = rf"(?P<r>\d+){_GAP}(?P<g>\d+){_GAP}(?P<b>\d+)"
_COLOUR = rf"(?:[(\[]?{_RGB}[)\]]?|#(?P<hex>[0-9a-f]{{6}}))"
_NUMBER, _NAME = r"(?P<number>-?\d+)", r"(?P<name>.*?[^\d\s,;:=].*?)"
# The first of these that fits every line is the file's form. CVAT's has two more fields.
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        rf"(?P<name>[^:]+):(?:{_COLOUR})?:[^:]*:[^:]*",
        rf"{_NUMBER}{_GAP}{_NAME}{_GAP}{_COLOUR}",
        rf"{_NUMBER}{_GAP}{_COLOUR}{_GAP}{_NAME}",
        rf"{_NAME}{_GAP}{_COLOUR}",
        rf"{_COLOUR}{_GAP}{_NAME}",
        rf"{_NUMBER}{_GAP}{_NAME}",
        rf"{_NAME}{_GAP}{_NUMBER}",
    )
]
_NAME_COLUMNS = ("name", "classname", "class", "classes", "label", "category")
_NUMBER_COLUMNS = ("pixelvalue", "value", "id", "index", "classid", "labelid")
_COLOUR_COLUMNS = ("color", "colour", "rgb", "hex")
_BAND_COLUMNS = (("r", "g", "b"), ("red", "green", "blue"))
_ADVICE = "Give each line a class's name, alone or with its number or its colour as r,g,b."


def class_list_files(tree: Tree) -> list[RelPath]:
    """Return the files that are named as such lists are, the nearest and most telling first."""
    found = [relpath for relpath in tree.relpaths if _FILE.fullmatch(relpath[-1])]
    # Such a file may as well be a table of the images, above all if it is called `labels`.
    found = [relpath for relpath in found if not _IMAGE_NAME.search(tree.head(relpath))]
    return sorted(found, key=lambda r: (r[-1].lower().startswith("labels."), len(r), r))


def read_class_list(file: str) -> ClassList:
    """A class without a number of its own has that of its line, from 0."""
    text = text_of(read_annotation_file(file), file)
    if file.lower().endswith(".json"):
        return _from_json(text, file)
    is_table = file.lower().endswith((".csv", ".tsv"))
    if any(_is_header(re.split("[,;\t]", line)) for line in text.splitlines()[: 10 * is_table]):
        return _from_table(file)
    return parse(text, file)


def _is_header(names: Sequence[str]) -> bool:
    return any(column_key(name.strip('" ')) in _NAME_COLUMNS for name in names)


def _from_table(file: str) -> ClassList:
    table = read_table(Path(file), _is_header).rename(columns=column_key).fillna("").astype(str)
    name, number, colour = (
        [column for column in columns if column in table][:1]
        for columns in (_NAME_COLUMNS, _NUMBER_COLUMNS, _COLOUR_COLUMNS)
    )
    bands = next((list(own) for own in _BAND_COLUMNS if {*own} <= {*table}), [])
    listed, faults = [], []
    for place, (line, row) in enumerate(table.iterrows()):
        numbers = numbers_in(row[[*number, *bands]].astype(str))
        whole = [f"{value:.0f}" if value % 1 == 0 else "?" for value in numbers]
        ink = ",".join(whole[len(number) :] or row[colour]).strip()
        fields = re.fullmatch(_COLOUR if bands or colour else "", ink, re.IGNORECASE)
        if "?" in whole or not fields or _is_too_bright(fields) or not row[name[0]].strip():
            faults.append(f"{file}:{line}: {','.join(row)[:80]!r} is no class.")
            continue
        own = {"name": row[name[0]], "number": whole[0] if number else ""}
        listed.append(_entry(fields.groupdict() | own, place))
    refuse_faults(faults, _ADVICE)
    return listed


def _is_too_bright(found: re.Match[str]) -> bool:
    return any(int(found.groupdict().get(band) or 0) > 255 for band in "rgb")


def parse(text: str, file: str) -> ClassList:
    lines = [
        (number, line.replace('"', "").strip().rstrip(",;"))
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(" \t,;") and not re.match(r"\s*#(?![0-9a-fA-F]{6}\b)", line)
    ]
    fits = [[form.fullmatch(line) for _, line in lines] for form in _FORMS]
    best = max(fits, key=lambda found: sum(map(bool, found)))
    if not lines or 2 * sum(map(bool, best)) <= len(lines) or _only_ends_in_numbers(best, fits):
        first = -1 if lines and lines[0][1] == "__ignore__" else 0  # as labelme counts
        return [(line, Code(place, None)) for place, (_, line) in enumerate(lines, first)]
    faults = [
        f"{file}:{number}: {line[:80]!r} is not like the other lines."
        for (number, line), found in zip(lines, best, strict=True)
        if not found or _is_too_bright(found)
    ]
    refuse_faults(faults, _ADVICE)
    return [_entry(found.groupdict(), place) for place, found in enumerate(best) if found]


def _only_ends_in_numbers(best: list[Any], fits: list[list[Any]]) -> bool:
    """`background`, `grade 1` and `grade 2` are three names."""
    names = {found["name"] for found in best if found}
    return best is fits[-1] and (not all(best) or len(names) < len(best))


def _entry(fields: dict[str, Any], place: int) -> tuple[str, Code]:
    colour = None
    if fields.get("hex"):
        colour = int(fields["hex"], 16)
    elif fields.get("r"):
        colour = int.from_bytes([int(fields[band]) for band in "rgb"])
    return fields["name"].strip(), Code(int(fields.get("number") or place), colour)


def _from_json(text: str, file: str) -> ClassList:
    """Read a list of names, or a mapping between names and their numbers or colours."""
    try:
        content = json.loads(text)
        pairs = content.items() if isinstance(content, dict) else enumerate(content)
        lines = [f"{key}\t{value}" for key, value in pairs if not isinstance(value, dict)]
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as JSON. Mend it, or remove it.") from error
    return parse("\n".join(lines), file)
