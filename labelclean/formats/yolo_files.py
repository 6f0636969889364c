"""Recognising a YOLO dataset, and finding each image's split, label file and class names."""

import os
import re
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from labelclean.dataset.paths import relative_if_possible
from labelclean.dataset.table import NUMBER
from labelclean.errors import InputError
from labelclean.formats import text_files, yolo_config, yolo_layout
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.yolo_config import Config
from labelclean.formats.yolo_names import ClassList, ClassLists, is_list_name
from labelclean.settings import ReadOptions
from labelclean.wording import counted, listing

_LINE = re.compile(rf"\s*\d+(?:\.0+)?(?:[ \t]+(?>{NUMBER})){{4,}}[ \t]*$", re.MULTILINE)
NAMES = ("yolo", "yolo-obb")
_FILES_SAMPLED = 50


class Labelling(NamedTuple):
    """Which of a dataset's files label its images."""

    config: Config
    files: dict[str, str]  # by image
    lists: dict[str, ClassList]  # by folder of label files
    imageless: list[str]
    notes: list[str]
    unchecked: list[str]


def claim_described(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Claim label files that have a yaml, which is the best evidence of any format."""
    if tree.is_file:
        return yolo_layout.darknet_files(tree)
    yamls = claim_yaml(tree, options)
    return [*yamls, *labels] if yamls and (labels := claim(tree, options)) else []


def claim_yaml(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """A yaml alone is the weakest: tools also put one beside other formats and class folders."""
    inside, beside, _ = ([], [], []) if tree.is_file else yolo_config.candidates(tree)
    return [(file.name,) for file in inside + beside if yolo_config.is_complete(file)]


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Return the text files that are named after images, in folders where they read like YOLO's."""
    relpaths = [] if tree.is_file else tree.ending_in(".txt")
    stems = tree.with_images.image_stems if relpaths else set()
    folders = defaultdict(list)
    for relpath in relpaths:
        if not stems or not stems.isdisjoint(yolo_layout.image_stems_for(relpath[-1][:-4])):
            folders[relpath[:-1]].append(relpath)
    sampled = {
        folder: [tree.head(relpath) for relpath in own[:: len(own) // _FILES_SAMPLED + 1]]
        for folder, own in folders.items()
    }
    found = {folder for folder, heads in sampled.items() if any(map(_LINE.match, heads))}
    if options.input_format in NAMES and not found:
        found = set(folders)
    found |= {folder for folder, heads in sampled.items() if found and not "".join(heads).strip()}
    return [relpath for folder, own in folders.items() if folder in found for relpath in own]


def find_labelling(tree: Tree, claimed: list[RelPath], options: ReadOptions) -> Labelling:
    around, holder = _dataset_around(tree), tree
    if tree.is_file:
        claimed, holder = claim(around, options), around
    candidates = [holder.path(r) for r in claimed if r[-1].lower().endswith(".txt")]
    config = _config(tree, around, candidates)
    paired = config.labels or yolo_layout.label_files(config.splits, candidates, config.root)
    files = {image: paired[image] for image in config.splits if image in paired}
    _require_labels(tree, config, files)

    other_lists = [around.path(r) for r in around.relpaths if is_list_name(r[-1])]
    finder = ClassLists(config.root, config.declared, other_lists)
    lists = finder.for_folders({os.path.dirname(f): os.path.dirname(i) for i, f in files.items()})

    imageless = [] if config.is_listed else _strays(set(paired.values()))
    unchecked = list(config.unchecked)
    if unused := sorted({*candidates} - {*imageless, *paired.values()}):
        unchecked.append(
            f"{counted(len(unused), 'label file')} for no image of any split: "
            f"{listing([relative_if_possible(file, config.root) for file in unused], 3)}"
        )
    return Labelling(config, files, lists, imageless, [*config.notes, *finder.notes], unchecked)


def _dataset_around(tree: Tree) -> Tree:
    """A yaml that names its splits needs no listing of its folder, which may be anywhere."""
    is_yaml = tree.is_file and not yolo_layout.darknet_files(tree)
    if is_yaml and yolo_config.has_splits(yolo_config.settings_in(str(tree.source))):
        return tree
    return tree.with_images


def _config(tree: Tree, around: Tree, labels: list[str]) -> Config:
    """Use the yaml, or else obj.data, or else the folders. A yaml is never passed over."""
    is_darknet = tree.is_file and bool(yolo_layout.darknet_files(tree))
    yaml = None if is_darknet else tree.source if tree.is_file else _yaml_of(tree, around)
    declared = ClassList()
    if yaml is not None:
        settings = yolo_config.settings_in(str(yaml))
        declared = yolo_config.names_in(settings, yaml)
        if yolo_config.has_splits(settings) or not declared.names:
            return yolo_config.load(yaml)
    data_files = [Path(around.path(relpath)) for relpath in yolo_layout.darknet_files(around)]
    data_file = tree.source.resolve() if is_darknet else _one_of(data_files, tree)
    return yolo_layout.from_folder(around, labels, declared, str(data_file or ""))


def _yaml_of(tree: Tree, around: Tree) -> Path | None:
    tiers = [
        files for each in dict.fromkeys([tree, around]) for files in yolo_config.candidates(each)
    ]
    complete = (list(filter(yolo_config.is_complete, files)) for files in tiers)
    return _one_of(next(filter(None, chain(complete, tiers)), []), tree)


def _one_of(files: list[Path], tree: Tree) -> Path | None:
    if len(files) > 1:
        raise InputError(f"{tree.source} holds several YOLO datasets. Name one: {listing(files)}")
    return files[0] if files else None


def _require_labels(tree: Tree, config: Config, label_of: dict[str, str]) -> None:
    if not config.splits:
        raise InputError(
            f"{tree.source}: found YOLO labels, but no images. Put the images beside the label "
            "files, or in a folder `images` beside their folder."
        )
    if not label_of:
        tried = yolo_layout.usual_label_file(next(iter(config.splits)))
        raise InputError(
            f"{tree.source}: no image has a label file. The first that was tried: {tried}"
        )
    owners: dict[str, str] = {}
    for image, file in label_of.items():
        if owners.setdefault(file, image) != image:
            raise InputError(
                f"{file} labels both {owners[file]} and {image}. Rename or remove one."
            )


def _strays(used: set[str]) -> list[str]:
    folders = sorted(filter(os.path.isdir, {os.path.dirname(file) for file in used}))
    files = (
        os.path.join(folder, name) for folder in folders for name in sorted(os.listdir(folder))
    )
    return [
        f
        for f in files
        if f.endswith(".txt") and f not in used and _LINE.match(text_files.head_of(f))
    ]
