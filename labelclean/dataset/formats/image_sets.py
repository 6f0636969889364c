"""The lists by which VOC, DIOR-R and HRSC2016 assign images to splits."""

import os
from collections import defaultdict
from collections.abc import Iterator

from labelclean.dataset.formats import objects
from labelclean.dataset.formats.objects import Scene
from labelclean.dataset.formats.tree import Route, Tree

# A later list overrides an earlier one.
_LISTS = {"trainval.txt": "train", "train.txt": "train", "val.txt": "val", "test.txt": "test"}


class ImageSets:
    """Knows each annotation file's split, from the lists or else from its folders."""

    def __init__(self, tree: Tree) -> None:
        routes = [r for r in tree.ending_in(".txt") if r[-2:-1] in (("ImageSets",), ("Main",))]
        self.files = [tree.path(route) for route in routes]
        self._splits = {
            stem: split
            for name, split in _LISTS.items()
            for file in self.files
            if os.path.basename(file) == name
            for stem in objects.text_of(objects.read_annotation_file(file), file).split()
        }

    def split_of(self, route: Route) -> str:
        return self._splits.get(os.path.splitext(route[-1])[0]) or objects.split_in(route[:-1])


class ImageSetWriter:
    """Notes scenes as they pass, and then writes their lists."""

    def __init__(self) -> None:
        self._stems: dict[str, list[str]] = defaultdict(list)

    def note(self, scene: Scene) -> None:
        self._stems[scene.split or "train"].append(scene.stem)

    def files(self, folder: str) -> Iterator[tuple[str, str]]:
        for split, stems in self._stems.items():
            yield f"{folder}/{split}.txt", "".join(f"{stem}\n" for stem in stems)
