"""A YOLO dataset's yaml: its class names, and where its images are. Nothing in it is ever run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from labelclean.dataset.table import SPLITS
from labelclean.errors import InputError
from labelclean.formats import collecting, text_files
from labelclean.formats.manifest import locate
from labelclean.formats.tree import Tree
from labelclean.wording import listing

SUFFIXES = (".yaml", ".yml")

_MAX_BYTES = 1 << 20
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


@dataclass(frozen=True)
class Config:
    """What is known of a YOLO dataset before its labels are read."""

    file: str  # the yaml or the list of names; "" if there is neither
    names: tuple[str, ...]
    images: list[tuple[str, str]]  # a split, and a file
    has_keypoints: bool = False
    is_listed: bool = False  # whether list files chose the images
    notes: tuple[str, ...] = ()

    def name_of(self, class_id: float) -> str:
        if (
            class_id < 0
            or not class_id.is_integer()
            or (self.names and class_id >= len(self.names))
        ):
            raise ValueError(
                f"there is no class {class_id:g}" + f" in {self.file}" * bool(self.file)
            )
        return self.names[int(class_id)] if self.names else str(int(class_id))


def find(tree: Tree) -> Path | None:
    """Return a folder's yaml: the one inside it, or the one of its own name beside it."""
    folder = Path(tree.root)
    inside = [tree.source / route[0] for route in tree.ending_in(*SUFFIXES) if len(route) == 1]
    beside = [Path(f"{folder}{suffix}") for suffix in SUFFIXES]
    for files in (inside, beside):
        heads = {file: text_files.head_of(str(file), _MAX_BYTES) for file in files}
        found = [
            f
            for f, head in heads.items()
            if re.search(r"(?m)^names\s*:", head) and re.search(r"(?m)^(train|val|test)\s*:", head)
        ]
        if len(found) > 1:
            raise InputError(
                f"{tree.source} holds several YOLO datasets. Name one: {listing(found)}"
            )
        if found:
            return found[0]
    return None


def from_folder(tree: Tree) -> Config:
    """Describe a dataset that has no yaml."""
    lists = [tree.path(r) for r in tree.routes if r[-1] in _NAME_LISTS]
    names = text_files.listed_in(lists[0]) if lists else []
    images = [(collecting.split_in(route[:-1]), tree.path(route)) for route in tree.images]
    return Config(lists[0] if lists else "", tuple(names), images)


def load(file: Path) -> Config:
    """Read a yaml, and find its images."""
    settings = settings_in(str(file))
    splits: dict[str, str] = {}
    is_listed, notes = False, []
    for split in SPLITS:
        entries = settings.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            place = _resolve(entry, str(settings.get("path", "")), file.resolve())
            if place is None:
                notes.append(
                    f"{file}: found no {entry} under its `path`, or beside it, for `{split}`."
                )
                if split == "train":
                    raise InputError(f"{notes[-1]} Mend one of them.")
            else:
                is_listed |= place.is_file()
                for image in _images_at(place):
                    splits.setdefault(image, split)  # `val` is often `train` again
    images = [(split, image) for image, split in splits.items()]
    return Config(
        str(file.resolve()),
        _names(settings, file),
        images,
        "kpt_shape" in settings,
        is_listed,
        tuple(notes),
    )


def settings_in(file: str) -> dict[str, Any]:
    """Read a yaml with every value as text, so that a class called `no` or `01` stays so."""
    text = text_files.text_of(text_files.read_annotation_file(file, _MAX_BYTES), file)
    try:
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(settings, dict) or not isinstance(settings.get("path", ""), str):
        raise InputError(f"{file}: not a YOLO dataset. It needs `train` and `names`.")
    return settings


def _names(settings: dict[str, Any], file: Path) -> tuple[str, ...]:
    names = settings.get("names")
    if isinstance(names, dict) and all(key.isdigit() and len(key) < 6 for key in names):
        by_id = {int(key): name for key, name in names.items()}
        names = [by_id.get(number, str(number)) for number in range(max(by_id, default=-1) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{file}: `names` must list the classes, or map numbers to them.")
    return tuple(names)


def _resolve(entry: str, root: str, file: Path) -> Path | None:
    """`path` is often stale, so the places around the yaml are tried after it."""
    folder, root, entry = file.parent, root.replace("\\", "/"), entry.replace("\\", "/")
    bases = (folder / root, folder, folder / Path(root).name, folder / file.stem)
    parts = Path(entry).parts
    # An entry may lead out of the dataset and back in, or come from another machine.
    tails = [Path(*parts[start:]) for start in range(max(1, len(parts) - 1))]
    places = [base / tail for tail in tails for base in bases]
    if parts[:1] == ("..",) and not root:  # Roboflow's ../train/images is inside the dataset
        places.insert(0, folder / Path(*parts[1:]))
    return next((Path(os.path.normpath(place)) for place in places if os.path.exists(place)), None)


def _images_at(place: Path) -> list[str]:
    if not place.is_file():
        return [os.path.join(place, *route) for route in Tree(place).images]
    entries = text_files.listed_in(str(place))
    steps = [re.split(r"[/\\]", entry) for entry in entries]
    # Entries may begin with folders of another machine, which are dropped until one is found.
    for start in range(len(steps[0]) if steps else 0):
        files = locate(["/".join(parts[start:]) or parts[-1] for parts in steps], place.parent)
        if any(map(os.path.isfile, files[:100])):
            return files
    return locate(entries, place.parent)


def dump(places: Mapping[str, object], classes: Sequence[str], **more: object) -> str:
    """Write a yaml whose paths are relative to itself. Loaders insist on `train` and `val`."""
    fallback = next(iter(places.values()))
    settings = {"train": fallback, "val": places.get("train", fallback), **places}
    settings |= {"nc": len(classes), "names": dict(enumerate(classes)), **more}

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    return yaml.dump(settings, Dumper=Dumper, allow_unicode=True, sort_keys=False)
