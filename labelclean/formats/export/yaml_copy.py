"""A YOLO yaml for the copy: the original's bytes, but for paths that would lead elsewhere."""

import json
import os
import re
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

import yaml

from labelclean.dataset.images import IMAGE_SUFFIXES
from labelclean.formats import yolo_config
from labelclean.formats.export.mirror import Mirror
from labelclean.formats.splits import split_in

_LIKE_A_PATH = re.compile(r"[/\\]|\.[a-z]")
_NO_PATHS = ("path", "download", yolo_config.PLACEHOLDERS)


def yaml_for_copy(file: str, mirror: Mirror, lost: Set[str]) -> bytes:
    """Without `path`, loaders start from the yaml's own folder. `lost` images leave any list."""
    settings, text = yolo_config.settings_in(file), Path(file).read_bytes().decode()
    values: dict[str, object] = {}
    for key, value in settings.items():
        entries = value if isinstance(value, list) else [value]
        is_split = bool(split_in([key]))
        if key not in _NO_PATHS and (is_split or isinstance(value, str)):
            new = [_entry(each, is_split, file, settings, mirror, lost) for each in entries]
            if new != entries:
                kept = [each for each in new if each is not None]
                values[key] = kept if isinstance(value, list) else next(iter(kept), "")
    is_in_place = mirror.name_of(file) == os.path.relpath(file, mirror.root).replace(os.sep, "/")
    if settings.get("path", "") not in ("", *(".", "./") * is_in_place):
        values["path"] = None

    for key, start, colon, end in reversed(list(_spans(text))):
        if key not in values:
            continue
        line = re.compile(r"[ \t]*(#.*)?(\r?\n|\Z)").match(text, end)
        if values[key] is None and line and text[start - 1 : start] in ("", "\n", "\ufeff"):
            text = text[:start] + text[line.end() :]
        else:
            text = f"{text[:colon]}: {_written(values[key] or '')}{text[end:]}"
    return text.encode()


def _entry(
    entry: Any, is_split: bool, file: str, settings: dict[str, Any], mirror: Mirror, lost: Set[str]
) -> Any:
    """Return an entry as the copy needs it, or None if its image is left out."""
    if not (isinstance(entry, str) and entry and (is_split or _LIKE_A_PATH.search(entry))):
        return entry
    root, folder = settings.get("path", ""), os.path.dirname(mirror.name_of(file))
    place = yolo_config.resolve(entry, root, Path(file))
    if place is None and entry.lower().endswith(tuple(IMAGE_SUFFIXES)):
        place = Path(os.path.normpath(os.path.join(os.path.dirname(file), root, entry)))
    if str(place) in lost:
        return None
    if place is None or not (place.is_relative_to(mirror.root) or (is_split and place.is_file())):
        return entry
    wanted = os.path.relpath(mirror.name_of(str(place)), folder or ".").replace(os.sep, "/")
    plain = os.path.normpath(entry).replace(os.sep, "/")
    # Roboflow writes ../train/images for a folder beside the yaml, and loaders allow for that.
    is_roboflow = plain == f"../{wanted}" and not root
    around = (Path(file).parent, mirror.destination / folder)
    is_roboflow &= not any(os.path.exists(os.path.normpath(each / entry)) for each in around)
    return entry if plain == wanted or is_roboflow else wanted


def _spans(text: str) -> Iterator[tuple[str, int, int, int]]:
    """Yield each top-level key, where it starts and ends, and where its value ends."""
    depth, end, key = 0, 0, None
    events: Iterator[Any] = yaml.parse(text, yaml.BaseLoader)
    for event in events:
        is_node = isinstance(event, yaml.ScalarEvent | yaml.AliasEvent)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if event.end_mark.index > event.start_mark.index:
            end = event.end_mark.index
        if depth == 1 and (is_node or isinstance(event, yaml.CollectionEndEvent)):
            if key is None:
                key = getattr(event, "value", ""), event.start_mark.index, end
            else:
                yield *key, max(end, key[2])
                key = None


def _written(value: object) -> str:
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z_.][\w./-]*", value)
    if is_plain and yaml.safe_load(str(value)) == value:
        return str(value)
    return json.dumps(value, ensure_ascii=False)
