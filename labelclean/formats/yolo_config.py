"""A YOLO dataset's yaml: its class names, and where its images are. Nothing in it is ever run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from labelclean.dataset.images import IMAGE_SUFFIXES, is_image_file
from labelclean.dataset.paths import locate
from labelclean.dataset.table import SPLITS, MissingSplit, split_named
from labelclean.errors import InputError
from labelclean.formats import splits, text_files, yolo_names
from labelclean.formats.splits import SplitList, split_in
from labelclean.formats.tree import Tree, refuse_dangling
from labelclean.formats.yolo_names import ClassList

SUFFIXES = (".yaml", ".yml")

_MAX_BYTES = 1 << 20
# Lists the splits that only repeat another, since loaders insist on `train` and `val`.
PLACEHOLDERS = "placeholder_splits"
_NAME_KEYS = ("names", "class_names", "classes", "categories", "labels")
_USUAL_NAME = re.compile(r"data(set)?\.ya?ml", re.IGNORECASE)
_MENTIONS_NAMES = re.compile(r"""(?:^|[\s{,])["']?(?:class_)?names["']?\s*:""", re.I)
_MENTIONS_SPLIT = re.compile(r"(?ims)\A(?=.*^train\s*:)(?=.*^(?:nc|classes|categories)\s*:)")
_NO_SPLIT_KEYS = ("path", "download", PLACEHOLDERS, *_NAME_KEYS)
_DEEPEST_FILE = 3


@dataclass(frozen=True, kw_only=True)
class Config:
    """What is known of a YOLO dataset before its labels are read."""

    root: str
    files: tuple[str, ...]  # the yaml, or obj.data and its names
    declared: ClassList
    splits: dict[str, str]  # of each image
    labels: dict[str, str] | None = None  # each image's label file, if they have been looked for
    keypoint_columns: int = 0  # the numbers of each key point, where a yaml says
    is_listed: bool = False  # whether list files chose the images
    notes: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()
    split_lists: tuple[SplitList, ...] = ()
    lists: tuple[str, ...] = ()  # the files that list images


def candidates(tree: Tree) -> list[list[Path]]:
    """Return the yamls that may describe a folder: those in it, beside it, and further down."""
    relpaths = [r for r in tree.ending_in(*SUFFIXES) if len(r) <= _DEEPEST_FILE]
    tiers = (
        [tree.source / relpath[0] for relpath in relpaths if len(relpath) == 1],
        [Path(f"{tree.root}{suffix}") for suffix in SUFFIXES],
        [tree.source.joinpath(*relpath) for relpath in relpaths if len(relpath) > 1],
    )
    return [[file for file in files if _may_describe(file)] for files in tiers]


def _may_describe(file: Path) -> bool:
    head = text_files.head_of(str(file), _MAX_BYTES)
    mentions = _MENTIONS_NAMES.search(head) or _MENTIONS_SPLIT.search(head)
    return bool(mentions or (_USUAL_NAME.fullmatch(file.name) and file.is_file()))


def is_complete(file: Path) -> bool:
    """Say whether a yaml has both class names and splits, whatever their values are."""
    try:
        settings = settings_in(str(file))
    except InputError:
        return False
    return _names_key(settings) == "names" and has_splits(settings)


def has_splits(settings: dict[str, Any]) -> bool:
    return any(split_named(key) and _entries(value) for key, value in settings.items())


def load(file: Path) -> Config:
    """Read a yaml, and find its images."""
    settings, absolute = settings_in(str(file)), file.resolve()
    parts = _parts(settings, file)
    split_of: dict[str, str] = {}
    split_lists = []
    for number, part in enumerate(parts):
        for image in part.images:
            split_of.setdefault(image, part.split)
        twins = [other for other in parts if settings[other.key] == settings[part.key]]
        twins = [other for other in twins if other.split != part.split]
        if not (twins and {part.key, part.split} & {*_entries(settings.get(PLACEHOLDERS))}):
            is_repeat = any(other in twins for other in parts[:number])
            naming_file = str(absolute) if is_repeat else part.list_file or str(absolute)
            split_lists.append(SplitList(part.split, naming_file, part.images, is_repeat))
    shape = settings.get("kpt_shape")
    return Config(
        root=str(absolute.parent),
        files=(str(absolute),),
        declared=names_in(settings, file),
        splits=split_of,
        keypoint_columns=0 if not shape else 2 if _entries(shape)[1:] == ["2"] else 3,
        is_listed=any(part.list_file for part in parts),
        notes=tuple(note for part in parts for note in part.notes),
        unchecked=tuple(MissingSplit.of(part.split, part.fault) for part in parts if part.fault),
        split_lists=tuple(split_lists),
        lists=tuple(part.list_file for part in parts if part.list_file),
    )


class _Part(NamedTuple):
    """One entry of a split."""

    key: str
    split: str
    images: list[str]
    list_file: str = ""
    fault: str = ""
    is_missing: bool = False  # it names a path that does not exist
    notes: Sequence[str] = ()


def _parts(settings: dict[str, Any], file: Path) -> list[_Part]:
    """Return what each split's entries lead to, the training split first."""
    parts = [
        part
        for key, value in settings.items()
        if key not in _NO_SPLIT_KEYS
        for part in _parts_of(key, _entries(value), settings, file)
    ]
    known = {image for part in parts if part.split for image in part.images}
    parts = [p for p in parts if split_named(p.key) or _is_split(p, known)]
    if not parts:
        raise InputError(f"{file}: not a YOLO dataset. It needs `train` and `names`.")
    notes = splits.unnamed_parts({f"`{part.key}`": part.split for part in parts}, file)
    parts = [part if part.split else part._replace(split="train", notes=notes) for part in parts]
    if fault := next((p.fault for p in parts if p.split == "train" and p.fault), None):
        raise InputError(f"{fault} Mend the entry, or `path`.")
    return sorted(parts, key=lambda part: SPLITS.index(part.split))


def _is_split(part: _Part, known: set[str]) -> bool:
    """A key such as `night` or `val_2` is a split if it leads to images of its own, or once did."""
    if not part.images:
        return part.is_missing and part.split in ("val", "test")
    return is_image_file(part.images[0]) and (bool(part.split) or known.isdisjoint(part.images))


def _parts_of(key: str, entries: list[str], settings: dict[str, Any], file: Path) -> list[_Part]:
    split, root = split_in([key]), settings.get("path", "")
    named = list(filter(_is_image_name, entries))
    parts = [_Part(key, split, _located(named, file.parent / root, file.parent))] if named else []
    for entry in filterfalse(_is_image_name, entries):
        place = resolve(entry, root, file.resolve())
        if place is None:
            fault = f"{file}: found no {entry} under its `path`, or beside it, for `{key}`."
            part = _Part(key, split, [], fault=fault, is_missing="/" in entry)
        elif place.is_file():
            is_list = split_named(key) or place.suffix.lower() == ".txt"
            images = listed_images(place, file.parent / root, file.parent) if is_list else []
            part = _Part(key, split, images, str(place))
        elif split or place.is_relative_to(file.resolve().parent):
            tree = Tree(place)
            images = [os.path.join(place, *relpath) for relpath in tree.images]
            part = _Part(key, split, images, notes=tree.notes)
        else:
            continue
        empty = f"{file}: found no images in {entry}, for `{key}`."
        parts.append(part if part.images or part.fault else part._replace(fault=empty))
    return parts


def _is_image_name(entry: str) -> bool:
    return os.path.splitext(entry)[1].lower() in IMAGE_SUFFIXES


def _entries(value: object) -> list[str]:
    entries = value if isinstance(value, list) else [value]
    return [e for e in entries if isinstance(e, str) and e not in ("", "null", "~", "None")]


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


def _names_key(settings: dict[str, Any]) -> str | None:
    keys = {key.lower() for key, value in settings.items() if not str(value)[:9].isdigit()}
    return next((key for key in _NAME_KEYS if key in keys), None)


def names_in(settings: dict[str, Any], file: Path) -> ClassList:
    """Return a yaml's class names, which may be in a file of their own, or be absent."""
    key = _names_key(settings)
    names = next((value for name, value in settings.items() if name.lower() == key), None)
    if key is None or (key != "names" and isinstance(names, str)):
        return ClassList()
    if isinstance(names, str) and (found := resolve(names, "", file.resolve())) and found.is_file():
        names = list(yolo_names.read_list(str(found)).names)
    if isinstance(names, dict) and all(key.isdecimal() and len(key) < 6 for key in names):
        names = list(yolo_names.by_number({int(key): name for key, name in names.items()}))
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{file}: `{key}` must list the classes, or map numbers to them.")
    return ClassList(str(file.resolve()), tuple(names))


def resolve(entry: str, root: str, file: Path, top: str = "") -> Path | None:
    """`path` is often stale, so the places around the yaml are tried after it."""
    folder, root, entry = file.parent, root.replace("\\", "/"), entry.replace("\\", "/")
    bases = (folder / root, folder, folder / Path(root).name, folder / file.stem, folder / top)
    parts = Path(entry).parts
    # An entry may lead out of the dataset and back in, or come from another machine.
    # The last name of a folder, such as `images`, would fit too many.
    shortest = 1 if Path(entry).suffix.lower() in (".txt", ".names") else 2
    tails = [Path(*parts[start:]) for start in range(max(1, len(parts) - shortest + 1))]
    places = [base / tail for tail in tails for base in bases]
    if parts[:1] == ("..",) and not root:  # Roboflow's ../train/images is inside the dataset
        places.insert(0, folder / Path(*parts[1:]))
    if found := next(filter(os.path.exists, places), None):
        return Path(os.path.normpath(found))
    steps = {step for place in places for step in (place, *place.parents)}
    refuse_dangling(step for step in steps if os.path.islink(step) and not os.path.exists(step))
    return None


def listed_images(place: Path, *roots: Path) -> list[str]:
    """Return the file that each entry of a list names, from its own folder or one of `roots`."""
    return _located(text_files.listed_in(str(place)), place.parent, *roots)


def _located(entries: list[str], *folders: Path) -> list[str]:
    steps = [re.split(r"[/\\]", entry) for entry in entries]
    # Entries may begin with folders of another machine, which are dropped until one is found.
    for start in range(len(steps[0]) if steps else 0):
        tails = ["/".join(parts[start:]) or parts[-1] for parts in steps]
        for folder in folders:
            if any(map(os.path.isfile, locate(tails[:100], folder))):
                return locate(tails, folder)
    return locate(entries, folders[0])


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

    comments = [
        f"# There is no {split} split. Loaders insist on one, so `{split}` repeats another split.\n"
        for split in placeholders
    ]
    text = yaml.dump(settings, Dumper=Dumper, allow_unicode=True, sort_keys=False)
    return "".join(comments) + text
