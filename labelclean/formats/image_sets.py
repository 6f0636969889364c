"""The lists by which VOC, DIOR-R and HRSC2016 assign images to splits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from labelclean.dataset.images import IMAGE_SUFFIXES
from labelclean.dataset.table import SPLITS, MissingSplit, split_named
from labelclean.formats import collecting, splits, text_files
from labelclean.formats.objects import ExportedImage, Parsed
from labelclean.formats.pairing import pair_with_images
from labelclean.formats.splits import SplitList, split_in
from labelclean.formats.tree import RelPath, Tree
from labelclean.wording import counted, listing

_CLASS_ENTRY = re.compile(r"\S+[ \t]+(?:-?1|0)[ \t]*[\r\n]")


class _StemList(NamedTuple):
    split: str
    file: str
    folder: str  # whose annotation files it serves
    stems: frozenset[str]


class ImageSets:
    """Knows each annotation file's split, from the lists or else from its folders."""

    def __init__(
        self,
        tree: Tree,
        task: str = "Main",
        by_folders: Callable[[RelPath], str] = lambda relpath: split_in(relpath[:-1]),
    ) -> None:
        """`task` is the subfolder of ImageSets that has the lists."""
        self._tree, self._by_folders, around = tree, by_folders, tree.with_images
        relpaths = [r for r in around.ending_in(".txt") if "ImageSets" in r[-3:-1]]
        self.files = [around.path(relpath) for relpath in relpaths]
        main = [r for r in relpaths if r[-2] in ("ImageSets", task)]
        # VOC's lists for one class, such as cat_train.txt, have a 1 or a -1 after each name.
        split_of = {
            r: split_named(r[-1][:-4]) or split_in(r[-1:])
            for r in main
            if split_named(r[-1][:-4]) or not _CLASS_ENTRY.match(around.head(r))
        }
        self._other_lists = [around.path(r) for r, split in split_of.items() if not split]
        self._lists = [
            _StemList(
                split,
                around.path(relpath),
                os.path.join(around.path(relpath[: relpath.index("ImageSets")]), ""),
                _stems_in(around.path(relpath), around.image_stems),
            )
            for split in reversed(SPLITS)  # an image in two lists is read in the later split
            for relpath in split_of
            if split_of[relpath] == split
        ]

    def _split_of(self, relpath: RelPath) -> str:
        naming = self._naming(relpath)
        return naming[0].split if naming else self._by_folders(relpath)

    def read_into(
        self,
        table: collecting.ObjectTable,
        relpaths: list[RelPath],
        parse: Callable[..., Parsed],
        names: object = "",
    ) -> None:
        """Add each annotation file to the table, with its image and in its split."""
        pairs = pair_with_images(self._tree, relpaths, table)
        split_of = self.assign(table, pairs)
        for relpath, image in pairs:
            file = self._tree.path(relpath)
            table.add_file(image, split_of[relpath], file, partial(parse, file=file), names)

    def assign(
        self, table: collecting.ObjectTable, pairs: list[tuple[RelPath, str]]
    ) -> dict[RelPath, str]:
        """Return the split of each file, given with its image. The lists' faults go to `table`."""
        table.split_lists += self._split_lists(pairs)
        split_of = {relpath: self._split_of(relpath) for relpath, _ in pairs}
        table.notes += self._check_unsplit(split_of)
        table.unchecked += self._unmet_lists(list(split_of))
        return split_of

    def leaves_out(self, relpath: RelPath) -> bool:
        """Say whether there are lists, and none has this name."""
        return bool(self._lists) and not self._naming(relpath)

    def _unmet_lists(self, relpaths: list[RelPath]) -> Iterator[str]:
        """Name the lists that are empty, or that name images without an annotation file."""
        stems = {os.path.splitext(relpath[-1])[0] for relpath in relpaths}
        for each in self._lists:
            if not each.stems:
                yield MissingSplit.of(each.split, f"{each.file} lists no images.")
            elif absent := sorted(each.stems - stems):
                yield MissingSplit.of(
                    each.split * stems.isdisjoint(each.stems),
                    f"{each.file} lists {counted(len(absent), 'image')} without an annotation "
                    f"file: {listing(absent, 3)}",
                )

    def _check_unsplit(self, split_of: dict[RelPath, str]) -> list[str]:
        """Refuse a list or a folder that may be a split of an unknown name."""
        parts = {"/".join(r[:-1]): split for r, split in split_of.items()}
        if not self._lists:
            return splits.unnamed_parts(parts, self._tree.source)
        rest = {os.path.splitext(r[-1])[0] for r, split in split_of.items() if not split}
        parts = {each.file: each.split for each in self._lists}
        for file in self._other_lists if rest else ():
            stems = _stems_in(file, self._tree.with_images.image_stems)
            # A list of all the images is no split.
            if stems & rest and all(stems.isdisjoint(each.stems) for each in self._lists):
                parts[file] = ""
        notes = splits.unnamed_parts(parts, self._tree.source)
        if rest and not notes:
            notes.append(
                f"Read as training data, being in no list of a split: {listing(sorted(rest), 3)}"
            )
        return notes

    def _split_lists(self, pairs: Iterable[tuple[RelPath, str]]) -> list[SplitList]:
        """Return the lists in terms of images, given each annotation file's image."""
        images: dict[tuple[str, str], list[str]] = defaultdict(list)
        for relpath, image in pairs:
            naming = self._naming(relpath)
            # trainval.txt holds the validation images by definition.
            if any(each.split == "val" for each in naming):
                naming = [each for each in naming if not is_trainval(each.file)]
            for each in naming:
                images[each.split, each.file].append(image)
        return [SplitList(*key, listed) for key, listed in images.items()]

    def _naming(self, relpath: RelPath) -> list[_StemList]:
        file, stem = self._tree.path(relpath), os.path.splitext(relpath[-1])[0]
        naming = [e for e in self._lists if stem in e.stems and file.startswith(e.folder)]
        # Splits that have folders of their own may each have an image of this name.
        own = split_in(relpath[:-1]) if len(naming) > 1 else ""
        if own and stem in self._repeated_stems:
            return [each for each in naming if each.split == own] or naming
        return naming

    @cached_property
    def _repeated_stems(self) -> set[str]:
        stems = Counter(
            os.path.splitext(relpath[-1])[0] for relpath in self._tree.ending_in(".xml")
        )
        return {stem for stem, count in stems.items() if count > 1}


def _stems_in(file: str, known: set[str]) -> frozenset[str]:
    """Some tools list each image's path, where VOC has its bare name."""
    names = (re.split(r"[/\\]", entry)[-1] for entry in text_files.listed_in(file))
    return frozenset(name if name in known else _without_image_suffix(name) for name in names)


def _without_image_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in IMAGE_SUFFIXES else name


def is_trainval(file: str) -> bool:
    return bool(re.match("train[-_ ]?val", os.path.basename(file), re.IGNORECASE))


class ImageSetWriter:
    """Notes scenes as they pass, and then writes their lists."""

    def __init__(self) -> None:
        self._stems: dict[str, list[str]] = defaultdict(list)

    def note(self, scene: ExportedImage) -> None:
        self._stems[scene.split or "train"].append(scene.stem)

    def files(self, folder: str) -> Iterator[tuple[str, str]]:
        for split, stems in self._stems.items():
            yield f"{folder}/{split}.txt", "".join(f"{stem}\n" for stem in stems)
