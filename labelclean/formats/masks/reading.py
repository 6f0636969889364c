"""Reading a folder of masks into regions."""

import os
import zlib
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from labelclean.dataset.contents import read_bytes
from labelclean.dataset.images import UnreadableImageError, shape_of
from labelclean.dataset.masks import MOST_VALUES, Area, MaskImage, cell_px, distinct
from labelclean.dataset.regions import corners_of, with_mask_faults
from labelclean.dataset.shapes import Code
from labelclean.dataset.table import MASKS
from labelclean.errors import InputError
from labelclean.formats import unread
from labelclean.formats.collecting import ObjectTable
from labelclean.formats.image_sets import ImageSets
from labelclean.formats.masks.class_lists import ClassList, class_list_files, read_class_list
from labelclean.formats.masks.layout import Layout, are_masks, layout_of, split_of
from labelclean.formats.masks.legend import Legend, legend_for
from labelclean.formats.objects import Annotation, Parsed
from labelclean.formats.reader import Reader, Reading
from labelclean.formats.tree import RelPath, Tree
from labelclean.runtime.parallel import core_count, stream
from labelclean.settings import ReadOptions
from labelclean.wording import counted, listing

_ADVICE = "Keep the masks in a folder such as `masks`, each named as its image is."
_MOST_THREADS = 8


class _Contents(NamedTuple):
    """What is kept of a mask once its pixels are gone."""

    checksum: int = 0
    fault: str = ""
    uses: dict[Code, int] = {}  # noqa: RUF012  # pixels
    regions: list[tuple[Code, Annotation]] = []  # noqa: RUF012  # still without their labels


def ref_of(area: Area) -> str:
    return "x{}y{}".format(*area.seed)


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    layout = layout_of(tree)
    if not layout.pairs or not (options.input_format == MASKS or are_masks(tree, layout)):
        return []
    return layout.masks


def read(tree: Tree, relpaths: list[RelPath], options: ReadOptions) -> Reading:
    layout, table = layout_of(tree), ObjectTable(tree.source, MASKS)
    lists = class_list_files(tree)
    list_file, listed = _class_list(tree, lists)
    sets = ImageSets(tree, "Segmentation", split_of)
    # Either of a pair may be the one whose folder names the split.
    named = [
        image if split_of(image) or not split_of(mask) else mask for mask, image in layout.pairs
    ]
    pairs = [(tree.path(mask), tree.path(image)) for mask, image in layout.pairs]
    splits = sets.assign(
        table, [(own, image) for own, (_, image) in zip(named, pairs, strict=True)]
    )
    found = list(stream(lambda pair: _contents(*pair), pairs, min(core_count(), _MOST_THREADS)))
    uses = Counter[Code]()
    for contents in found:
        uses.update(contents.uses)
    legend = legend_for(listed, uses)
    _require_complete(listed, list_file, legend, found)
    faults = []
    for (mask, image), own, contents in zip(pairs, named, found, strict=True):
        names = {code: legend.name_of(code) for code in contents.uses}
        regions = [each._replace(label=n) for code, each in contents.regions if (n := names[code])]
        table.add(image, splits[own], mask, contents.checksum, Parsed(regions))
        unknown = [legend.shown(code) for code, name in names.items() if name is None]
        faults.append(contents.fault or _unknown_values(unknown, list_file))
    _note_strays(tree, layout, sets, table)
    if not listed:
        table.notes.append(
            "The masks have no list of classes, so each class is called by its value. To name "
            "them, write classes.txt with a name on each line, from the value 0."
        )
    companions = [*sets.files, *map(tree.path, lists * bool(listed))]
    dataset, notes = table.finish(_ADVICE, companions, filter(None, legend.codes))
    if any(faults):
        dataset = with_mask_faults(dataset, faults)
    return replace(dataset, mask_codes=legend.codes, masks_by_colour=legend.by_colour), notes


def _class_list(tree: Tree, relpaths: list[RelPath]) -> tuple[str, ClassList]:
    """Return the nearest list's file and its classes. Lists of the same name must agree with it."""
    if not relpaths:
        return "", []
    first, *others = (tree.path(r) for r in relpaths if r[-1] == relpaths[0][-1])
    listed = read_class_list(first)
    if other := next((file for file in others if read_class_list(file) != listed), None):
        raise InputError(f"{first} and {other} list different classes. Make them the same.")
    return first, listed


def _contents(file: str, image: str) -> _Contents:
    checksum = 0
    try:
        content = read_bytes(file)
        checksum, mask = zlib.crc32(content), MaskImage(content)
    except UnreadableImageError as error:
        return _Contents(checksum, f"the mask cannot be read: {error}")
    if (shape := shape_of(image)) and shape.upright != mask.size:
        fault = "the mask is {} x {} pixels, and its image {} x {}".format(
            *mask.size, *shape.upright
        )
        turned = ", once its EXIF orientation is applied" * (shape.stored == mask.size)
        return _Contents(checksum, fault + turned)
    values, counts = distinct(mask.values)
    if len(values) > MOST_VALUES:
        fault = f"the mask has {len(values):,} different values, as if it had been smoothed"
        return _Contents(checksum, fault)
    least, uses = cell_px(*mask.size) ** 2, Counter[Code]()
    for value, count in zip(values.tolist(), counts.tolist(), strict=True):
        uses[mask.code_of(value)] += count
    regions = [
        (mask.code_of(value), Annotation(ref_of(area), "", corners_of(area)))
        for value, area in mask.regions(values[counts >= least].tolist(), least)
    ]
    return _Contents(checksum, "", uses, regions)


def _unknown_values(values: list[str], list_file: str) -> str:
    where = f"is no class in {os.path.basename(list_file)}" if list_file else "is no class"
    if len(values) > 1:
        return f"the mask has the values {listing(values, 5)}, each of which {where}"
    return f"the mask has the value {values[0]}, which {where}" if values else ""


def _require_complete(listed: ClassList, file: str, legend: Legend, found: list[_Contents]) -> None:
    """A list that is one short may have left out the background, which shifts every name."""
    beyond = sum(
        any(code.number == len(listed) and legend.name_of(code) is None for code in each.uses)
        for each in found
    )
    seen = {code.number for each in found for code in each.uses}
    if beyond and (beyond > max(2, len(found) / 20) or 0 not in seen):
        raise InputError(
            f"{file} names the values 0 to {len(listed) - 1}, and {counted(beyond, 'mask')} also "
            f"{'has' if beyond == 1 else 'have'} {len(listed)}. If the list leaves out the value "
            "0, make `background` its first line. If the last value is not to be judged, make "
            "`void` its last."
        )


def _note_strays(tree: Tree, layout: Layout, sets: ImageSets, table: ObjectTable) -> None:
    """An image lacks its mask if its neighbours have one, unless the splits' lists leave it out."""
    folders = {image[:-1] for _, image in layout.pairs}
    lacking = {r for r in layout.maskless if r[:-1] in folders and not sets.leaves_out(r)}
    table.unlabelled += map(tree.path, sorted(lacking))
    table.imageless += map(tree.path, layout.imageless)
    for files, what in (
        ([r for r in layout.maskless if r not in lacking], "image{} without masks"),
        (layout.others, "mask{} of another kind"),
    ):
        if files:
            noun = what.format("s" * (len(files) > 1))
            table.unchecked.append(f"{len(files):,} {noun}: {unread.named(files)}.")


READER = Reader((MASKS,), claim, read)
