"""The numbers of rows that a Hugging Face dataset declares, which its loader insists on."""

from collections.abc import Iterator, Mapping

import yaml

CARDS = ("README.md", "dataset_infos.json", "dataset_info.json")


def with_counts(content: bytes, counts: Mapping[str, tuple[int, int]]) -> bytes:
    """Return a card with each split's old number of rows replaced by its new one."""
    try:
        text = content.decode()
        # A README starts with a document of YAML, and JSON is YAML too.
        root = next(yaml.compose_all(text.replace("\t", " "), yaml.SafeLoader), None)
    except (UnicodeDecodeError, yaml.YAMLError, RecursionError):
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
