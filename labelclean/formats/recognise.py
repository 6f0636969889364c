"""Telling a dataset's format from its layout, and handing it to its reader."""

import re
from pathlib import Path

from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats import coco, dota, hrsc, text_files, voc, yolo, yolo_config
from labelclean.formats.folders import read_folders
from labelclean.formats.manifest import MANIFEST_NAME, is_manifest, read_manifest
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions
from labelclean.wording import listing

Reading = tuple[Dataset, list[str]]  # with notes for the user

_FAMILIES = {"yolo-obb": "yolo", "rolabelimg": "voc", "dior": "voc"}
_ROOT_TAG = re.compile(r"<(?![?!])(\w+)")


def read_any(source: Path, options: ReadOptions) -> Reading:
    """Read a file or folder in the named format, or in the first that fits it."""
    wanted = _FAMILIES.get(options.input_format, options.input_format)
    if options.path_column or options.label_column:
        wanted = "manifest" if wanted == "auto" else wanted
    if not source.is_dir():
        return _read_file(source, wanted, options)
    if wanted in ("auto", "manifest") and (source / MANIFEST_NAME).is_file():
        return read_manifest(source / MANIFEST_NAME, options), []
    tree = Tree(source)
    reading = _read_objects(tree, wanted, options)
    if not reading and wanted not in ("auto", "folders", "manifest"):
        raise InputError(
            f"{source}: found no {options.input_format} annotations. Check --input-format."
        )
    dataset, notes = reading or _read_images(tree, wanted, options)
    return dataset, list(dict.fromkeys([*tree.notes, *notes]))


def _read_file(source: Path, wanted: str, options: ReadOptions) -> Reading:
    suffix = source.suffix.lower()
    if wanted == "coco" or (wanted, suffix) == ("auto", ".json"):
        return coco.read(source, [str(source.parent.resolve() / source.name)])
    if wanted in ("auto", "yolo") and suffix in yolo_config.SUFFIXES:
        return yolo.read(source, yolo_config.load(source))
    if wanted not in ("auto", "manifest"):
        raise InputError(
            f"{source} is a file. --input-format {options.input_format} needs a folder."
        )
    return read_manifest(source, options), []


def _read_objects(tree: Tree, wanted: str, options: ReadOptions) -> Reading | None:
    def allowed(name: str) -> bool:
        return wanted in ("auto", name)

    is_dota = allowed("dota") and bool(dota.label_files(tree))
    # Some tools put a YOLO yaml beside DOTA's label files.
    if (
        allowed("yolo")
        and (file := yolo_config.find(tree))
        and (not is_dota or yolo.has_labels(tree))
    ):
        return yolo.read(tree.source, yolo_config.load(file))
    if is_dota:
        return dota.read(tree)
    root_tags = _root_tags(tree) if allowed("hrsc") or allowed("voc") else {}
    if allowed("hrsc") and (relpaths := _xml_files(root_tags, hrsc.ROOT_TAG)):
        return hrsc.read(tree, relpaths, options.class_level)
    if allowed("voc") and (relpaths := _xml_files(root_tags, voc.ROOT_TAG)):
        return voc.read(tree, relpaths)
    if allowed("coco") and (files := coco.annotation_files(tree)):
        return coco.read(tree.source, files)
    if wanted == "yolo" or (wanted == "auto" and yolo.has_labels(tree.with_images)):
        file = yolo_config.find(tree.with_images)
        config = yolo_config.load(file) if file else yolo_config.from_folder(tree.with_images)
        return yolo.read(tree.source, config)
    return None


def _root_tags(tree: Tree) -> dict[RelPath, str | None]:
    """Return each XML file's root tag, or None where it shows none."""
    tags = {}
    for relpath in tree.ending_in(".xml"):
        found = _ROOT_TAG.search(text_files.head_of(tree.path(relpath)).replace("\0", ""))
        tags[relpath] = found[1] if found else None
    return tags


def _xml_files(tags: dict[RelPath, str | None], root_tag: str) -> list[RelPath]:
    """Return the files with this root, and any broken ones among them, which must be reported."""
    folders = {relpath[:-1] for relpath, tag in tags.items() if tag == root_tag}
    return [
        relpath
        for relpath, tag in tags.items()
        if relpath[:-1] in folders and tag in (root_tag, None)
    ]


def _read_images(tree: Tree, wanted: str, options: ReadOptions) -> Reading:
    source = tree.source
    dataset, notes = read_folders(tree)
    needs_table = wanted == "manifest" or (wanted == "auto" and len(dataset.classes) < 2)
    files = [
        source / relpath[0]
        for relpath in tree.relpaths
        if len(relpath) == 1 and wanted != "folders"
    ]
    manifests = [file for file in files if is_manifest(file, options, needs_table)]
    if not needs_table:
        notes += [
            f"Labels come from the folder names. To use {file}, name it." for file in manifests[:1]
        ]
    elif len(manifests) > 1:
        raise InputError(f"{source} holds several manifests. Name one: {listing(manifests)}")
    elif manifests:
        return read_manifest(manifests[0], options), []
    elif wanted == "manifest":
        raise InputError(f"{source} holds no manifest with those columns. Name the file itself.")
    if not len(dataset):
        raise InputError(
            f"{source}: found no class folders with images, no annotations and no manifest. Keep "
            f"each class in its own folder, or list the images in {MANIFEST_NAME}."
        )
    return dataset, notes
