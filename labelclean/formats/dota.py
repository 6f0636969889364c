"""DOTA: a text file for each image, with eight coordinates, a class and a difficulty on a line."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from labelclean.dataset.table import NUMBER, Dataset
from labelclean.errors import InputError
from labelclean.formats import collecting, objects, splits, text_files
from labelclean.formats.objects import Annotation, Box, Edit, ExportedImage, Parsed, Patch, Writer
from labelclean.formats.pairing import pair_with_images
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.splits import split_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.formats.unread import is_prose
from labelclean.settings import ReadOptions

_HEADER = re.compile(r"\s*([A-Za-z][\w ]*):(.*)")
_FIRST_LINES = re.compile(
    rf"^(?:imagesource:|gsd:|\s*(?:{NUMBER}\s+){{8}}[^\s\d.+-])", re.MULTILINE
)
_LABEL_FOLDER = re.compile("labeltxt|annfiles", re.IGNORECASE)
_VERSION = re.compile(r"labelTxt[-_]?(v\d\.\d)")
_UPRIGHT_COPIES = ("hbb", "reclabeltxt")  # how the download's folders for its Task 2 end
_FILES_SAMPLED = 20


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Return the text files in folders that are named, or read, like DOTA's."""
    folders: dict[RelPath, list[RelPath]] = {}
    for relpath in () if tree.is_file else tree.ending_in(".txt"):
        folders.setdefault(relpath[:-1], []).append(relpath)

    def reads_like_dota(relpath: RelPath) -> bool:
        return bool(_FIRST_LINES.search(text_files.head_of(tree.path(relpath))))

    return [
        relpath
        for folder, relpaths in folders.items()
        if _LABEL_FOLDER.search((folder or (tree.root,))[-1].rpartition("/")[2])
        or any(map(reads_like_dota, relpaths[:_FILES_SAMPLED]))
        for relpath in relpaths
        if not (is_prose(relpath) or relpath[-1].lower() == "classes.txt")
        or relpath[-1][:-4] in tree.with_images.image_stems
    ]


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    table = collecting.ObjectTable(tree.source, "dota")
    relpaths = [
        r for r in relpaths if not "/".join(r[:-1]).lower().endswith(_UPRIGHT_COPIES)
    ] or relpaths
    versions = {relpath: _VERSION.findall("/".join(relpath[:-1])) or [""] for relpath in relpaths}
    if len(found := sorted({version[0] for version in versions.values()})) > 1 and all(found):
        relpaths = [relpath for relpath in relpaths if versions[relpath][0] == found[-1]]
        table.notes.append(f"Read the labels of {found[-1]}. For {found[0]}, name its folder.")
    parts = {"/".join(relpath[:-1]): split_in(relpath[:-1]) for relpath in relpaths}
    table.notes += splits.unnamed_parts(parts, tree.source)
    for relpath, image in pair_with_images(tree, relpaths, table):
        file = tree.path(relpath)
        table.add_file(image, split_in(relpath[:-1]), file, partial(parse, file=file))
    return table.finish(
        "Write eight coordinates, a class and optionally a difficulty on each line."
    )


def parse(content: bytes, file: str = "") -> Parsed:
    annotations, faults, gsd = [], [], ""
    for line_number, line in enumerate(text_files.lines_of(text_files.text_of(content, file)), 1):
        fields = line.split()
        if len(fields) in (9, 10) and ":" not in fields[0]:
            try:
                corners = objects.finite(fields[:8])
                if len(fields) == 10 and not fields[9].isdigit():
                    raise ValueError(
                        f"the difficulty is {fields[9]!r}; a class cannot hold a space"
                    )
                difficult = "".join(fields[9:])
                annotations.append(Annotation(str(line_number), fields[8], corners, difficult))
            except ValueError as error:
                faults.append((line_number, str(error)))
        elif header := _HEADER.match(line):
            if header[1].lower() == "gsd" and re.fullmatch(NUMBER, header[2].strip()):
                gsd = header[2].strip()
        elif fields:
            faults.append((line_number, f"found {len(fields)} columns"))
    return Parsed(annotations, faults, gsd)


def as_word(label: str) -> str:
    return "-".join(label.split())


def patch(content: bytes, changes: Patch, original: Dataset) -> bytes:
    def rewrite(parts: list[str], edit: Edit) -> None:
        if edit.moved:
            parts[:16:2] = map(objects.number, edit.moved.box.corners)
        if edit.label is not None:
            parts[16] = as_word(edit.label)
        if edit.ignore and parts[18:] in ([], ["0"]):
            parts[17:] = [parts[15], "1"]

    is_short = len(text_files.last_fields(content, changes.example, at_least=9)) == 9
    lines = [_line(new.box) for new in changes.added]
    lines = [line.removesuffix(" 0") if is_short else line for line in lines]
    return text_files.patch_lines(content, changes.edits, rewrite, lines)


def write(scenes: Iterator[ExportedImage], classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    if len(set(map(as_word, classes))) < len(classes):
        raise InputError("Two classes differ only by spaces, which DOTA cannot hold. Rename one.")
    for scene in scenes:
        lines = [f"imagesource:unknown\ngsd:{scene.gsd}\n"] if scene.gsd else []
        lines += [f"{_line(box)}\n" for box in scene.boxes]
        yield f"{scene.split or '.'}/labelTxt/{scene.stem}.txt", "".join(lines)


def _line(box: Box) -> str:
    corners = " ".join(map(objects.number, box.corners))
    return f"{corners} {as_word(box.label)} {int(box.difficult or box.ignore)}"


READER = Reader(("dota",), claim, read)
FORMAT = Writer(
    lambda split: f"{split or '.'}/images",
    write,
    patch,
    keeps=frozenset({"oriented", "difficult", "gsd"}),
    needs_size=False,
    spelling=as_word,
)
