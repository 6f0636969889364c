"""Telling a dataset's format from the evidence for each, and naming the files that are left."""

import os
from dataclasses import replace
from pathlib import Path

import pandas as pd

from labelclean.dataset.table import SPLITS, Dataset, MissingSplit, split_named
from labelclean.errors import InputError
from labelclean.formats import coco, dota, folders, hrsc, unread, voc, yolo
from labelclean.formats.annotators import cvat, label_studio, labelme
from labelclean.formats.manifest import MANIFEST_NAME
from labelclean.formats.masks import reading as masks
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_in
from labelclean.formats.tables import reading as tables
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions
from labelclean.wording import listing

# Where several formats hold the labels of the same images, the first of them is read.
READERS = (
    yolo.DESCRIBED_READER,
    dota.READER,
    hrsc.READER,
    voc.READER,
    label_studio.READER,  # its tasks have `annotations`, as COCO has
    coco.READER,
    yolo.READER,
    cvat.READER,
    labelme.READER,
    tables.READER,
    masks.READER,
    yolo.YAML_READER,
)

Claims = dict[Reader, list[RelPath]]

# The share of a table's labels that the folders must predict, to be classes and not batches.
_AGREEMENT = 0.9


def read_any(source: Path, options: ReadOptions) -> Reading:
    """Read a file or folder in the named format, or in the one that accounts for its images."""
    wanted: str = options.input_format
    if wanted == "auto" and (options.path_column or options.label_column):
        wanted = "manifest"
    if wanted in ("auto", "manifest") and (source / MANIFEST_NAME).is_file():
        source = source / MANIFEST_NAME
    tree, readers = Tree(source), [r for r in READERS if wanted in ("auto", *r.names)]
    claims = {reader: files for reader in readers if (files := reader.claim(tree, options))}
    if tree.is_file:
        return _read_file(tree, claims, readers, options)
    if wanted == "auto":
        dataset, notes = _recognise(tree, claims, options)
    elif claims:
        _, (dataset, notes) = _best_reading(tree, claims, options)
    elif wanted == "folders":
        dataset, notes = _require_images(tree, folders.read_folders(tree), [])
        notes += folders.require_known_splits(tree, dataset)
    elif wanted == "manifest":
        raise InputError(f"{source} holds no manifest with those columns. Name the file itself.")
    else:
        raise InputError(f"{source}: found no {wanted} annotations. Check --input-format.")
    return dataset, list(dict.fromkeys([*tree.notes, *notes]))


def _read_file(tree: Tree, claims: Claims, readers: list[Reader], options: ReadOptions) -> Reading:
    name = tree.source.name.lower()
    if name.endswith(unread.ARCHIVES):
        raise InputError(f"{tree.source} is an archive. Unpack it, and name the folder.")
    by_suffix = [reader for reader in readers if name.endswith(reader.suffixes)]
    # Whatever else it is, the reader of tables can say which kinds of file are read.
    fallback = [reader for reader in readers if reader is tables.READER]
    named = [reader for reader in readers if reader.suffixes and options.input_format != "auto"]
    if reader := next(iter([*claims, *by_suffix, *fallback, *named]), None):
        return reader.read(tree, tree.relpaths, options)
    raise InputError(
        f"{tree.source} is a file. --input-format {options.input_format} needs a folder."
    )


def _recognise(tree: Tree, claims: Claims, options: ReadOptions) -> Reading:
    """Choose among the claims and class folders, and say which files that leaves unread."""
    chosen = None
    if any(not reader.yields_to_folders for reader in claims):
        chosen, reading = _best_reading(tree, claims, options)
    else:
        reading = folders.read_folders(tree)
        if claims and (table := _table_over_folders(tree, claims, reading[0], options)):
            chosen, reading = table
    dataset, notes = reading
    explained = {*dataset.annotation_files(), *dataset.companions, *dataset.imageless}
    explained.update(dataset.image_lists)
    explained.update(map(tree.path, claims[chosen] if chosen else ()))
    rivals: dict[str, list[RelPath]] = {}
    for reader, files in claims.items():
        own = [relpath for relpath in files if tree.path(relpath) not in explained]
        rivals.setdefault(reader.names[0], []).extend(own)
        explained.update(map(tree.path, own))
    unknown = unread.annotation_like(tree, explained)
    if chosen is None:
        _require_images(tree, reading, unknown)
        notes += _require_classes(tree, dataset, unknown)
        notes += folders.require_known_splits(tree, dataset)
    filled = set(map(split_in, {relpath[:-1] for relpath in tree.images}))
    filled |= {SPLITS[number] for number in set(dataset.image_splits.tolist())}
    unchecked = (
        *dataset.unchecked,
        *unread.unread_notes(rivals, unknown),
        *unread.packed_parts(tree, filled),
    )
    if chosen is not None and not any(isinstance(note, MissingSplit) for note in unchecked):
        empty = [r for r in tree.empty_folders if split_in(r) not in {"", *filled}]
        unchecked += tuple(unread.empty_folder_notes(empty, filled))
    return replace(dataset, unchecked=unchecked), notes


def _best_reading(tree: Tree, claims: Claims, options: ReadOptions) -> tuple[Reader, Reading]:
    """Take the first format, unless a later one labels over twice as many images."""
    (best, files), *others = claims.items()
    reading = best.read(tree, files, options)
    for reader, files in others:
        labelled = _labelled_images(reading[0])
        if 2 * labelled >= len(tree.images):
            break
        if reader.yields_to_folders and not best.yields_to_folders:
            continue  # a table beside annotations usually holds facts about the images
        try:
            rival = reader.read(tree, files, options)
        except InputError:
            continue  # its files are named as unread
        if _labelled_images(rival[0]) > 2 * labelled:
            best, reading = reader, rival
    return best, reading


def _labelled_images(dataset: Dataset) -> int:
    return len(set(dataset.image_files) - set(dataset.unannotated))


def _table_over_folders(
    tree: Tree, claims: Claims, by_folder: Dataset, options: ReadOptions
) -> tuple[Reader, Reading] | None:
    """Return the table's reading, unless the folders are classes."""
    if options.images or not folders.may_be_classes(by_folder.classes):
        return _best_reading(tree, claims, options)
    try:
        reader, (table, notes) = _best_reading(tree, claims, options)
    except InputError:
        if 2 * sum(map(folders.may_only_divide, by_folder.classes)) > len(by_folder.classes):
            raise
        return None
    folder_of = dict(zip(by_folder.files, by_folder.annotations["label"], strict=True))
    pairs = pd.DataFrame(
        {"folder": map(folder_of.get, table.files), "label": table.annotations["label"]}
    ).dropna()
    # A competition's table says nothing of the folder of test images.
    reached = by_folder.annotations["label"].isin(pairs["folder"]).sum()
    if pairs.empty or 2 * len(pairs) < reached:
        return None
    predicted = pairs.value_counts().groupby("folder").max().sum()
    agree = predicted >= _AGREEMENT * len(pairs) and (
        pairs["folder"].nunique() > 1 or pairs["label"].nunique() == 1
    )
    agree = agree or bool(pairs["label"].isin(by_folder.classes).any())
    return None if agree and not _says_more(table, by_folder) else (reader, (table, notes))


def _says_more(table: Dataset, by_folder: Dataset) -> bool:
    """Say whether a table has what its class folders lack, or is what their loader reads."""
    rows = pd.Index(by_folder.files).get_indexer(pd.Index(table.files))
    adds_labels = (table.labels >= 0) & (by_folder.labels[rows] < 0)
    adds_splits = ~table.training & by_folder.training[rows]
    is_metadata = any(Path(file).stem == "metadata" for file in table.annotation_files())
    return (
        table.has_objects
        or (is_metadata and "file_name" in table.role_columns)
        or bool(((adds_labels | adds_splits) & (rows >= 0)).any())
    )


def _require_images(tree: Tree, reading: Reading, unknown: list[RelPath]) -> Reading:
    archives = tree.ending_in(*unread.ARCHIVES)
    if len(reading[0]) and (len(reading[0].classes) > 1 or not archives or unknown):
        return reading
    if archives:
        raise InputError(
            f"{os.path.join(tree.source, *archives[0])} is an archive. Unpack it, and name the "
            "folder."
        )
    if unknown:
        raise InputError(f"{tree.source}: {_not_understood(unknown)}")
    raise InputError(
        f"{tree.source}: found no class folders with images, no annotations and no manifest. Keep "
        f"each class in its own folder, or list the images in {MANIFEST_NAME}."
    )


def _require_classes(tree: Tree, by_folder: Dataset, unknown: list[RelPath]) -> list[str]:
    """Refuse to take batches for classes while the labels lie in unread files. Return notes."""
    names = by_folder.classes
    are_classes = folders.may_be_classes(names)
    sidecars = [r for r in unknown if os.path.splitext(r[-1])[0] in tree.image_stems]
    if 2 * len(sidecars) > len(by_folder):
        values = (f"{mark}{name}" for name in names for mark in '">')
        are_classes &= any(value in tree.head(sidecars[0]) for value in values)
    doubt = f"The folders ({listing(names)}) do not look like classes."
    advice = "If they are, pass --input-format folders."
    may_divide = not are_classes or any(map(split_named, names))
    if may_divide and len(names) > 1 and "split" not in by_folder.columns:
        inner = folders.repeated_subfolders(tree)
        if len(inner) > 1:
            raise InputError(
                f"{tree.source}: {doubt} {advice} Each holds {listing(inner)}. If those are the "
                "classes, add _train, _val or _test to each folder's name, or name one folder."
            )
    if are_classes:
        return []
    if unknown:
        raise InputError(
            f"{tree.source}: {_not_understood(unknown)}" + f" {doubt} {advice}" * (len(names) > 1)
        )
    return [f"{doubt} {advice}"] * (len(names) > 1)


def _not_understood(unknown: list[RelPath]) -> str:
    return (
        f"the labels seem to be in {unread.named(unknown)}, in no format that labelclean "
        "recognises. To learn why, name the file or pass --input-format. For a table, add "
        "--path-column and --label-column."
    )
