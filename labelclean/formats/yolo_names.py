"""The lists that give YOLO's class numbers their names. Each folder may have its own."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.formats import text_files
from labelclean.formats.objects import Patch
from labelclean.wording import listing

# In order of trust: Label Studio, labelImg, Darknet, Roboflow, make-sense and others.
_LIST_NAMES = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"notes\.json",
        r"classes\.txt",
        r"obj\.names",
        r".+\.(names|labels)",
        r"_?(predefined_classes|class_?(names|list)|labels?(_?(list|names|map))?|names)\.txt",
    )
)
_HIGHEST_ID = 99_999
_NOT_A_NAME = re.compile(r"\.(jpe?g|png|bmp|tiff?|webp)\b|^\d+([ \t]+[\d.]+){4}", re.I | re.M)


class ClassList(NamedTuple):
    """Class names by number. Without any, the numbers are the names."""

    file: str = ""
    names: tuple[str, ...] = ()

    def name_of(self, class_id: float) -> str:
        is_listed = not self.names or class_id < len(self.names)
        if class_id < 0 or not class_id.is_integer() or not is_listed:
            raise ValueError(
                f"there is no class {class_id:g}" + f" in {self.file}" * bool(self.file)
            )
        return self.names[int(class_id)] if self.names else str(int(class_id))

    def contradicts(self, other: ClassList) -> bool:
        """Say whether the two give one class different numbers."""
        numbers = {name: number for number, name in enumerate(other.names)}
        return any(
            numbers.get(name, number) != number and other.names[number : number + 1] != (name,)
            for number, name in enumerate(self.names)
        )


def by_number(names: dict[int, str]) -> tuple[str, ...]:
    """List the names in order. A number that is skipped is its own name."""
    return tuple(names.get(number, str(number)) for number in range(max(names, default=-1) + 1))


def merged(lists: Iterable[ClassList]) -> tuple[str, ...]:
    """Return the longest list, followed by the classes that only the others have."""
    distinct = [each.names for each in dict.fromkeys(lists)]
    longest = max(distinct, key=len)
    known = set(longest)
    return longest + tuple(dict.fromkeys(n for own in distinct for n in own if n not in known))


def is_list_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _LIST_NAMES)


def read_list(file: str) -> ClassList:
    """Read a list of names. It has none if the file turns out to hold something else."""
    if not file.lower().endswith(".json"):
        is_other = _NOT_A_NAME.search(text_files.head_of(file))
        return ClassList(file, () if is_other else tuple(text_files.listed_in(file)))
    try:  # Label Studio's numbers may have gaps, which its classes.txt does not show
        categories = json.loads(text_files.read_annotation_file(file))["categories"]
        names = {int(category["id"]): str(category["name"]) for category in categories}
    except ValueError, TypeError, KeyError, OverflowError, RecursionError:
        return ClassList(file)
    has_gaps = names.keys() != set(range(len(names)))
    is_needed = has_gaps or not Path(file).with_name("classes.txt").exists()
    is_sane = max(names, default=0) <= _HIGHEST_ID
    return ClassList(file, by_number(names) if is_needed and is_sane else ())


class ClassLists:
    """Finds the list that a folder of label files was written with."""

    def __init__(self, root: str, declared: ClassList, others: Iterable[str] = ()) -> None:
        """`declared` is the one in a yaml or obj.data. `others` are lists anywhere in `root`."""
        self._root, self._declared = root, declared
        self._others = [found for found in map(read_list, others) if found.names]
        self._list_in = cache(_list_in)
        self.notes: list[str] = []

    def for_folders(self, image_folders: dict[str, str]) -> dict[str, ClassList]:
        """Return each label folder's list, given a folder of its images."""
        own = {folder: self._nearest(folder, images) for folder, images in image_folders.items()}
        if self._declared.names:
            self._require_agreement(own)
            return dict.fromkeys(own, self._declared)
        without = [folder for folder, found in own.items() if not found.names]
        if not without or not self._others:
            return own
        longest = max(self._others, key=lambda found: len(found.names))
        if any(found.names != longest.names[: len(found.names)] for found in self._others):
            raise InputError(
                f"{listing(without, 3)}: no list of class names, and the other folders' lists "
                f"differ: {listing([found.file for found in self._others], 3)}. Put the right "
                "classes.txt beside these labels."
            )
        if len(without) < len(own):
            self.notes.append(f"Took the class names for {listing(without, 3)} from {longest.file}")
        return own | dict.fromkeys(without, longest)

    def _nearest(self, *folders: str) -> ClassList:
        around = sorted({*folders, *self._parents(folders)}, key=len, reverse=True)
        found = map(self._list_in, dict.fromkeys([*folders, *around]))
        return next((each for each in found if each.names), ClassList())

    def _parents(self, folders: Iterable[str]) -> Iterator[str]:
        for folder in folders:
            while folder.startswith(self._root) and len(folder) > len(self._root):
                folder = os.path.dirname(folder)
                yield folder

    def _require_agreement(self, own: dict[str, ClassList]) -> None:
        """Either side may be stale, and the wrong choice would rewrite right labels."""
        odd = [found for found in dict.fromkeys(own.values()) if found.contradicts(self._declared)]
        if not odd:
            return
        fault = (
            f"{listing([found.file for found in odd], 3)} and {self._declared.file} give the "
            "classes different numbers."
        )
        if len({found.names for found in own.values()}) > 1:
            raise InputError(
                f"{fault} If the labels follow their folders' lists, move {self._declared.file} "
                "away. If they follow that file, delete the lists."
            )
        self.notes.append(f"{fault} The names of {self._declared.file} are used.")


def numbering(dataset: Dataset, label_file: str) -> tuple[str, ...]:
    """Return the classes as a label file numbers them. Those that its list lacks come last."""
    _, own = dataset.class_lists.get(os.path.dirname(label_file), ("", ()))
    return own + _lacking(own, dataset)


def lists_to_complete(dataset: Dataset, patches: Iterable[Patch]) -> set[str]:
    """Return the folders' own lists that lack a class which these patches write."""
    files = set()
    for patch in patches:
        file, own = dataset.class_lists.get(os.path.dirname(patch.file), ("", ()))
        labels = {e.label for e in patch.edits.values()} | {new.box.label for new in patch.added}
        if file and labels - {None, *own}:
            files.add(file)
    return files


def completed(content: bytes, file: str, dataset: Dataset) -> bytes:
    """Append the classes that a folder's list lacks."""
    lacking = _lacking(read_list(file).names, dataset)
    if file.lower().endswith(".json"):
        raise InputError(f"{file} has no class {listing(lacking)}. Add it, or pass --rebuild.")
    end = b"\r\n" if b"\r\n" in content else b"\n"
    return end.join([content.rstrip(), *map(str.encode, lacking), b""])


def _lacking(names: tuple[str, ...], dataset: Dataset) -> tuple[str, ...]:
    known = set(names)
    return tuple(name for name in dataset.class_order if name not in known)


def _list_in(folder: str) -> ClassList:
    names = sorted(filter(is_list_name, os.listdir(folder))) if os.path.isdir(folder) else []
    files = (
        os.path.join(folder, n) for pattern in _LIST_NAMES for n in names if pattern.fullmatch(n)
    )
    lists = map(read_list, filter(os.path.isfile, files))
    return next((found for found in lists if found.names), ClassList())
