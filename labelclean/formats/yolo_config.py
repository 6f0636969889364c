"""A YOLO dataset's yaml: its class names, and where its images are. Nothing in it is ever run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from labelclean.dataset.paths import locate
from labelclean.dataset.table import SPLITS, split_named
from labelclean.errors import InputError
from labelclean.formats import collecting, text_files
from labelclean.formats.collecting import SplitList
from labelclean.formats.tree import Tree, refuse_dangling
from labelclean.wording import listing

SUFFIXES = (".yaml", ".yml")

_MAX_BYTES = 1 << 20
# Lists the splits that only repeat another, since loaders insist on `train` and `val`.
PLACEHOLDERS = "placeholder_splits"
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
    split_lists: tuple[SplitList, ...] = ()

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
    inside = [
        tree.source / relpath[0] for relpath in tree.ending_in(*SUFFIXES) if len(relpath) == 1
    ]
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
    lists = [tree.path(r) for r in tree.relpaths if r[-1] in _NAME_LISTS]
    names = text_files.listed_in(lists[0]) if lists else []
    images = [(collecting.split_in(relpath[:-1]), tree.path(relpath)) for relpath in tree.images]
    split_lists = tuple(  # Darknet's train.txt and valid.txt
        SplitList(split, tree.path(relpath), listed_images(Path(tree.path(relpath))))
        for relpath in tree.ending_in(".txt")
        if len(relpath) <= 2 and (split := split_named(relpath[-1][:-4]))
        if not relpath[-1].lower().startswith("trainval")
    )
    return Config(lists[0] if lists else "", tuple(names), images, split_lists=split_lists)


def load(file: Path) -> Config:
    """Read a yaml, and find its images."""
    settings = settings_in(str(file))
    splits: dict[str, str] = {}
    is_listed, notes, split_lists = False, [], []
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
                continue
            if place.is_file():
                is_listed, naming_file, found = True, place, listed_images(place)
            else:
                tree, naming_file = Tree(place), file.resolve()
                found = [os.path.join(place, *relpath) for relpath in tree.images]
                notes += tree.notes
            for image in found:
                splits.setdefault(image, split)
            if not _is_placeholder(split, settings):
                is_repeat = settings[split] in map(settings.get, SPLITS[: SPLITS.index(split)])
                naming_file = file.resolve() if is_repeat else naming_file
                split_lists.append(SplitList(split, str(naming_file), found, is_repeat))
    images = [(split, image) for image, split in splits.items()]
    return Config(
        str(file.resolve()),
        _names(settings, file),
        images,
        "kpt_shape" in settings,
        is_listed,
        tuple(notes),
        tuple(split_lists),
    )


def _is_placeholder(split: str, settings: dict[str, Any]) -> bool:
    repeats = any(settings.get(other) == settings[split] for other in SPLITS if other != split)
    return repeats and split in settings.get(PLACEHOLDERS, ())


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
    if found := next(filter(os.path.exists, places), None):
        return Path(os.path.normpath(found))
    steps = {step for place in places for step in (place, *place.parents)}
    refuse_dangling(step for step in steps if os.path.islink(step) and not os.path.exists(step))
    return None


def listed_images(place: Path) -> list[str]:
    """Return the file that each entry of a list names."""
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
    if placeholders := [split for split in settings if split not in places]:
        settings[PLACEHOLDERS] = placeholders
    settings |= {"nc": len(classes), "names": dict(enumerate(classes)), **more}

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    return yaml.dump(settings, Dumper=Dumper, allow_unicode=True, sort_keys=False)
