"""The lines and columns of annotations that a JSON file knows by an id or a pointer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from labelclean.dataset.table import Place
from labelclean.errors import InputError
from labelclean.formats import coco, json_pointers
from labelclean.formats.text_files import read_annotation_file, text_of


def with_lines(places: Iterable[Place]) -> dict[Place, Place]:
    """Return each place that has only an id, with its line and column. Each file is read once."""
    by_file: dict[str, list[Place]] = defaultdict(list)
    for place in places:
        if place.annotation and place.id is not None:
            by_file[place.annotation].append(place)
    found: dict[Place, Place] = {}
    for file, own in by_file.items():
        with suppress(InputError, LookupError):  # changed during the run; the ids still stand
            found.update(_in_file(file, own))
    return found


def _in_file(file: str, places: list[Place]) -> Iterator[tuple[Place, Place]]:
    content = read_annotation_file(file, coco.MAX_BYTES)
    pointers = {str(place.id): str(place.id) for place in places}
    if not all(ref.startswith("/") for ref in pointers):
        refs = enumerate(coco.refs_of(json_pointers.load(content, file)["annotations"]))
        pointers = {ref: f"/annotations/{position}" for position, ref in refs if ref in pointers}
    text = text_of(content, file)
    starts = json_pointers.starts_of(text, pointers.values())
    line, line_start, passed = 1, 0, 0
    for start, place in sorted((starts[pointers[str(place.id)]], place) for place in places):
        if breaks := text.count("\n", passed, start):
            line, line_start = line + breaks, text.rindex("\n", passed, start) + 1
        passed = start
        yield place, place._replace(line=line, column=start - line_start + 1)
