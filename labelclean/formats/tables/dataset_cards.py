"""The numbers of rows that a Hugging Face dataset declares, which its loader insists on."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import yaml

from labelclean.formats.export.files import ExportFolder
from labelclean.formats.export.mirror import Mirror
from labelclean.formats.splits import split_in

_CARDS = ("README.md", "dataset_infos.json", "dataset_info.json")


def write_cards(
    tables: Iterable[tuple[Path, int, int]], mirror: Mirror, target: ExportFolder
) -> dict[str, str]:
    """Copy the cards, given each table's rows before and after. Returns their names in the copy."""
    counts: dict[str, tuple[int, int]] = {}
    for file, before, after in tables:
        # A card may call a split by its file's name, its folder's, or the usual one.
        names = [re.split(r"[-.]", file.name)[0], file.parent.name]
        usual = split_in(names) or "train"
        for name in {*names, "validation" if usual == "val" else usual}:
            old, new = counts.get(name, (0, 0))
            counts[name] = old + before, new + after
    cards = {f: mirror.name_of(f) for f in mirror.files if os.path.basename(f) in _CARDS}
    for card, name in cards.items():
        target.write(name, _with_counts(Path(card).read_bytes(), counts))
    return cards


def _with_counts(content: bytes, counts: Mapping[str, tuple[int, int]]) -> bytes:
    """Return a card with each split's old number of rows replaced by its new one."""
    try:
        text = content.decode()
        # A README starts with a document of YAML, and JSON is YAML too.
        root = next(yaml.compose_all(text.replace("\t", " "), yaml.SafeLoader), None)
    except UnicodeDecodeError, yaml.YAMLError, RecursionError:
        return content
    for split, node in sorted(_declared(root, set()), key=lambda each: -each[1].start_mark.index):
        if split in counts and node.value == str(counts[split][0]):
            text = f"{text[: node.start_mark.index]}{counts[split][1]}{text[node.end_mark.index :]}"
    return text.encode()


def _declared(node: yaml.Node | None, seen: set[int]) -> Iterator[tuple[str, yaml.Node]]:
    """Yield each split's name, with the node of its `num_examples`."""
    if id(node) in seen:  # through an alias
        return
    seen.add(id(node))
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        entries = {str(key.value): value for key, value in node.value}
        if "name" in entries and "num_examples" in entries:
            yield str(entries["name"].value), entries["num_examples"]
        children = list(entries.values())
    for child in children:
        yield from _declared(child, seen)
