"""Where a YOLO dataset without a yaml keeps its splits, and where any keeps its label files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from labelclean.dataset.table import MissingSplit
from labelclean.formats import splits, text_files, yolo_config, yolo_names
from labelclean.formats.image_sets import is_trainval
from labelclean.formats.pairing import UPLOAD_PREFIX, annotated_twice, nearness
from labelclean.formats.splits import SplitList, split_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.yolo_config import Config
from labelclean.formats.yolo_names import ClassList
from labelclean.wording import counted, listing

_IMAGE_FOLDER = re.compile(r"(.*[/\\])(?:jpeg)?images[/\\](.*)", re.IGNORECASE)
_DARKNET_SETTING = re.compile(r"^[ \t]*(\w[\w -]*?)[ \t]*[=:][ \t]*([^#\r\n]*)", re.MULTILINE)
_DEEPEST_LIST = 3


def label_files(images: Iterable[str], spare: Iterable[str], root: str) -> dict[str, str]:
    """Return the label file of each image that has one.

    It is under `labels` where the image is under `images`, or beside the image. Failing that, it
    is the one of `spare` that has the image's name.
    """
    usual = {image: usual_label_file(image) for image in images}
    found = {image: file for image, file in usual.items() if os.path.exists(file)}
    # Folders that follow the convention have no other label files, and no other images.
    folders = {os.path.dirname(path) for pair in found.items() for path in pair}
    waiting = defaultdict(list)
    for image in usual:
        if os.path.dirname(image) not in folders:
            waiting[_stem(image)].append(image)
    for file in spare:
        named = next(filter(None, map(waiting.get, image_stems_for(_stem(file)))), None)
        if named and os.path.dirname(file) not in folders:
            image = max(named, key=lambda image: nearness(image, file, root))
            if found.setdefault(image, file) != file:
                raise annotated_twice(image, found[image], file)
    return found


def usual_label_file(image: str) -> str:
    beside = f"{os.path.splitext(image)[0]}.txt"
    places = [beside]
    if found := _IMAGE_FOLDER.match(beside):
        places = [os.path.join(found[1], name, found[2]) for name in ("labels", "Labels")] + places
    return next(filter(os.path.exists, places), places[0])


def image_stems_for(stem: str) -> tuple[str, ...]:
    """Return the names, less their suffixes, that the image of a label file may have."""
    return stem, unquote(UPLOAD_PREFIX.sub("", stem)), os.path.splitext(stem)[0]


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def darknet_files(tree: Tree) -> list[RelPath]:
    """Return files such as obj.data, which name the lists of classes and of images."""
    return [
        relpath
        for relpath in tree.ending_in(".data")
        if len(relpath) <= _DEEPEST_LIST
        and {"names", "train"} & dict(_DARKNET_SETTING.findall(tree.head(relpath))).keys()
    ]


def from_folder(tree: Tree, labels: list[str], declared: ClassList, data_file: str) -> Config:
    """Describe a dataset by its folders, its lists of images and any obj.data."""
    settings = _darknet_settings(data_file) if data_file else {}
    notes = []
    if names := settings.pop("names", None):
        found = yolo_config.resolve(names, "", Path(data_file), tree.root)
        declared = yolo_names.read_list(str(found)) if found else declared
        notes += [f"{data_file}: found no class names in {names}."] * (not declared.names)
    lists, unchecked = _lists_named_in(settings, data_file, tree)
    known = {*labels, *(each.file for each in lists)}
    lists += [] if settings.keys() >= {"train", "valid"} else _lists_by_name(tree, known)

    images = {tree.path(relpath): relpath[:-1] for relpath in tree.images}
    listed: dict[str, str] = {}
    for each in sorted(lists, key=lambda each: (is_trainval(each.file), each.split != "train")):
        listed = dict.fromkeys(each.images, each.split) | listed
        if absent := [image for image in each.images if image not in images]:
            note = (
                f"{each.file} lists {counted(len(absent), 'image')} that the dataset lacks: "
                f"{listing(absent, 3)}"
            )
            unchecked.append(MissingSplit.of(each.split * (absent == each.images), note))
    label_of = label_files(images, labels, tree.root)
    by_folder = {folder: split_in(folder) for folder in dict.fromkeys(images.values())}
    split_of = {image: listed.get(image) or by_folder[folder] for image, folder in images.items()}
    parts = {"/".join(images[i]): split_of[i] for i in label_of if i not in listed}
    notes += [] if lists else splits.unnamed_parts(parts, tree.source)
    if "train" in split_of.values() and (rest := [i for i in images if not split_of[i]]):
        unchecked.append(
            f"{counted(len(rest), 'image')} in no split: "
            f"{listing([os.path.relpath(image, tree.root) for image in rest], 3)}"
        )
        split_of = {image: split for image, split in split_of.items() if split}
    has_val = any(each.split == "val" for each in lists)
    return Config(
        root=tree.root,
        files=tuple(filter(None, dict.fromkeys([data_file, declared.file]))),
        declared=declared,
        splits=split_of,
        labels=label_of,
        notes=tuple(notes),
        unchecked=tuple(unchecked),
        # trainval.txt holds the validation images by definition.
        split_lists=tuple(each for each in lists if not (has_val and is_trainval(each.file))),
        lists=tuple(each.file for each in lists),
    )


def _darknet_settings(file: str) -> dict[str, str]:
    text = "\n".join(text_files.listed_in(file))
    return {key: value.strip() for key, value in _DARKNET_SETTING.findall(text)}


def _lists_named_in(
    settings: dict[str, str], file: str, tree: Tree
) -> tuple[list[SplitList], list[str]]:
    """Return obj.data's lists, and a sentence on each that is missing or empty."""
    entries = {key: entry for key, entry in settings.items() if entry.lower().endswith(".txt")}
    entries.pop("labels", None)
    split_of = {key: split_in([key]) for key in entries}
    splits.unnamed_parts(split_of, file)
    lists: list[SplitList] = []
    unchecked = []
    for key in sorted(entries, key=lambda key: split_of[key] not in ("", "train")):
        place = yolo_config.resolve(entries[key], "", Path(file), tree.root)
        if place is None or not (images := _images_in_list(place, tree)):
            note = f"{file}: found no images in {entries[key]}, for `{key}`."
            unchecked.append(MissingSplit.of(split_of[key], note))
        elif not any(each.file == str(place) for each in lists):
            lists.append(SplitList(split_of[key] or "train", str(place), images))
        elif split_of[key] not in settings.get(yolo_config.PLACEHOLDERS, ""):
            lists.append(SplitList(split_of[key], file, images, is_repeat=True))
    return lists, unchecked


def _lists_by_name(tree: Tree, known: set[str]) -> Iterator[SplitList]:
    images = set(map(tree.path, tree.images))
    for relpath in tree.ending_in(".txt"):
        if len(relpath) > _DEEPEST_LIST or (file := tree.path(relpath)) in known:
            continue
        split = split_in([relpath[-1][:-4]])
        if split and not images.isdisjoint(listed := _images_in_list(Path(file), tree)):
            yield SplitList(split, file, listed)


def _images_in_list(file: Path, tree: Tree) -> list[str]:
    """An entry that leads nowhere stands for the one image of its name, if there is one."""
    by_name = defaultdict(list)
    for relpath in tree.images:
        for name in {relpath[-1], _stem(relpath[-1])}:
            by_name[name].append(tree.path(relpath))
    images = []
    for image in yolo_config.listed_images(file, Path(tree.root)):
        named = by_name.get(os.path.basename(image), [])
        images.append(named[0] if len(named) == 1 else image)
    return images
