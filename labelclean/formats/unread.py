"""Finding the files that look like annotations, among those that a reading did not account for."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Set

from labelclean.dataset.table import MASKS, NUMBER, SPLITS, MissingSplit
from labelclean.formats.splits import split_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.wording import counted, listing

ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")

_TEXT = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".yaml", ".yml")
_BINARY = (".parquet", ".arrow", ".xlsx", ".xls", ".ods", ".tfrecord", ".record", ".mat")
_PROSE = re.compile(
    r"(?:readme|licen[cs]es?|copying|notice|changelog|citation|requirements)(?:\.\w+)*\.txt",
    re.IGNORECASE,
)
_SHAPE_KEY = re.compile(
    r"""(?:["'<]|^\s*)(?:bbox|bndbox|box(?:es)?|bounding_?box(?:es)?|polygons?|points|shapes"""
    r"""|regions|objects?|annotations?|labels?|x_?min)(?:["']?\s*:|[ >])""",
    re.IGNORECASE | re.MULTILINE,
)
_ROW_OF_NUMBERS = re.compile(rf"(?:(?<![\w.]){NUMBER}[ \t,;]+){{3}}{NUMBER}")
_TOKEN = re.compile(r"""[^,;|\t\r\n"'<>/\\]+""")
_FILES_SAMPLED = 20
_BARE_NAMES_NEEDED = 3


def is_prose(relpath: RelPath) -> bool:
    """Say whether a text file is a README, a licence or the like."""
    return bool(_PROSE.fullmatch(relpath[-1]))


def annotation_like(tree: Tree, explained: Set[str]) -> list[RelPath]:
    """Return such files, outside `explained`. Many of one kind in a folder are judged together."""
    groups: dict[tuple[RelPath, str], list[RelPath]] = defaultdict(list)
    for relpath in tree.ending_in(*_TEXT, *_BINARY):
        if tree.path(relpath) not in explained and not is_prose(relpath):
            groups[relpath[:-1], os.path.splitext(relpath[-1])[1].lower()].append(relpath)
    names = {relpath[-1] for relpath in tree.images} if groups else set()
    found = []
    for (_, suffix), relpaths in groups.items():
        sample = relpaths[:: len(relpaths) // _FILES_SAMPLED + 1]
        likely = [r for r in sample if suffix in _BINARY or _looks_like_labels(tree, r, names)]
        found += relpaths if likely and len(sample) < len(relpaths) else likely
    return found


def _looks_like_labels(tree: Tree, relpath: RelPath, image_names: Set[str]) -> bool:
    head, stem = tree.head(relpath), os.path.splitext(relpath[-1])[0]
    is_structured = not relpath[-1].lower().endswith((".txt", ".csv", ".tsv"))
    # Notepad saves data.yaml as data.yaml.txt.
    if (is_structured and _SHAPE_KEY.search(head)) or stem.lower().endswith((".yaml", ".yml")):
        return True
    if stem in tree.image_stems or relpath[-1] in image_names or stem in image_names:
        return not is_structured and bool(_ROW_OF_NUMBERS.search(head))
    cells = {cell.strip() for cell in _TOKEN.findall(head)}
    cells |= {word for cell in cells for word in cell.split()}
    if is_structured:  # its numbers are rarely names
        cells = {cell for cell in cells if not cell.isdigit()}
    # A word or two may be an image's name by chance.
    return bool(cells & image_names) or len(cells & tree.image_stems) >= min(
        _BARE_NAMES_NEEDED, len(tree.image_stems) or 1
    )


def packed_parts(tree: Tree, filled: Set[str]) -> list[str]:
    """Name the archives of a split, or of labels, that seem not to have been unpacked."""
    archives = [
        relpath
        for relpath in tree.ending_in(*ARCHIVES)
        if split_in(relpath[-1:]) or re.search("label|annot", relpath[-1], re.IGNORECASE)
        if not os.path.exists(tree.path((*relpath[:-1], relpath[-1].partition(".")[0])))
    ]
    note = f"Archives are not read, so unpack {named(archives)}."
    return [MissingSplit.of(_absent_split(archives, filled), note)] * bool(archives)


def empty_folder_notes(folders: list[RelPath], filled: Set[str]) -> list[str]:
    """Name empty folders. `filled` has the splits that hold images."""
    note = f"These folders are empty: {listing(['/'.join(folder) for folder in folders])}"
    return [MissingSplit.of(_absent_split(folders, filled), note)] * bool(folders)


def _absent_split(relpaths: list[RelPath], filled: Set[str]) -> str:
    absent = set(map(split_in, relpaths)) - {split or "train" for split in filled}
    return next((split for split in SPLITS if split in absent), "")


def unread_notes(rivals: Mapping[str, list[RelPath]], unknown: list[RelPath]) -> list[str]:
    """Name the files of formats that were not chosen, and those of no known format."""
    notes = [
        f"{counted(len(files), 'file')} in the {name} format, which labelclean did not read: "
        f"{named(files)}. To use {'it' if len(files) == 1 else 'them'}, "
        f"{'name the file or ' * (name != MASKS)}pass --input-format {name}."
        for name, files in rivals.items()
        if files
    ]
    if unknown:
        notes.append(
            f"{counted(len(unknown), 'file')} that may hold labels, which labelclean did not "
            f"read: {named(unknown)}."
        )
    return notes


def named(relpaths: list[RelPath]) -> str:
    return listing(["/".join(relpath) for relpath in relpaths], 3)
