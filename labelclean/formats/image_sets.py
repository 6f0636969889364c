"""The lists by which VOC, DIOR-R and HRSC2016 assign images to splits."""

import os
from collections import defaultdict
from collections.abc import Iterator

from labelclean.formats import collecting, text_files
from labelclean.formats.objects import Scene
from labelclean.formats.tree import Route, Tree

# A later list overrides an earlier one.
_LISTS = {"trainval.txt": "train", "train.txt": "train", "val.txt": "val", "test.txt": "test"}


class ImageSets:
    """Knows each annotation file's split, from the lists or else from its folders."""

    def __init__(self, tree: Tree) -> None:
        self._tree, around = tree, tree.with_images
        routes = [r for r in around.ending_in(".txt") if "ImageSets" in r[-3:-1]]
        self.files = [around.path(route) for route in routes]
        self._splits: dict[str, dict[str, str]] = defaultdict(dict)  # by the folder they serve
        for name, split in _LISTS.items():
            for route in routes:
                if route[-1] == name and route[-2] in ("ImageSets", "Main"):
                    folder = os.path.join(around.path(route[: route.index("ImageSets")]), "")
                    self._splits[folder] |= dict.fromkeys(
                        text_files.listed_in(around.path(route)), split
                    )

    def split_of(self, route: Route) -> str:
        file, stem = self._tree.path(route), os.path.splitext(route[-1])[0]
        listed = (
            splits.get(stem) for folder, splits in self._splits.items() if file.startswith(folder)
        )
        return next(filter(None, listed), "") or collecting.split_in(route[:-1])


class ImageSetWriter:
    """Notes scenes as they pass, and then writes their lists."""

    def __init__(self) -> None:
        self._stems: dict[str, list[str]] = defaultdict(list)

    def note(self, scene: Scene) -> None:
        self._stems[scene.split or "train"].append(scene.stem)

    def files(self, folder: str) -> Iterator[tuple[str, str]]:
        for split, stems in self._stems.items():
            yield f"{folder}/{split}.txt", "".join(f"{stem}\n" for stem in stems)
