"""Which of a folder's JSON files are COCO's, and the split that each holds."""

import re
from collections import defaultdict

from labelclean.formats import splits
from labelclean.formats.splits import split_of_file
from labelclean.formats.tree import RelPath, Tree
from labelclean.settings import ReadOptions

_LISTS = re.compile(r'"(?:images|annotations)"\s*:\s*\[')
# COCO keeps its other tasks in files of the same shape.
_OTHER_TASKS = ("captions", "person_keypoints", "stuff", "panoptic", "image_info", "labels")
_HEAD_BYTES = 1 << 16
_NEAR_THE_TOP = 3
_FILES_SAMPLED = 20


def claim(tree: Tree, options: ReadOptions) -> list[RelPath]:
    """Return the COCO files near the top of a folder or, if there are none, further down."""
    candidates = _candidates(tree)
    relpaths = [r for r in candidates if _is_coco(tree, r)]
    if relpaths:  # a split whose download failed must be reported
        relpaths += [r for r in candidates if split_of_file(r) and not tree.head(r).strip()]
    relpaths = [r for r in relpaths if len(r) <= _NEAR_THE_TOP] or relpaths
    instances = {r for r in relpaths if r[-1].startswith("instances")}
    covered = {"", *map(split_of_file, instances)}
    return [
        r
        for r in relpaths
        if not instances
        or r in instances
        or (split_of_file(r) not in covered and not r[-1].startswith(_OTHER_TASKS))
    ]


def _candidates(tree: Tree) -> list[RelPath]:
    """Other tools keep a JSON file for each image. A sample of those speaks for the folder."""
    relpaths, per_image = tree.ending_in(".json"), defaultdict(list)
    for relpath in relpaths:
        if relpath[-1][:-5] in tree.image_stems:
            per_image[relpath[:-1]].append(relpath)
    others = {
        relpath
        for own in per_image.values()
        if not any(_is_coco(tree, r) for r in own[:: len(own) // _FILES_SAMPLED + 1])
        for relpath in own
    }
    return [relpath for relpath in relpaths if relpath not in others]


def _is_coco(tree: Tree, relpath: RelPath) -> bool:
    head = tree.head(relpath, _HEAD_BYTES)
    # Many categories may fill the head. In a short file they are only a list of classes.
    is_cut = len(head.encode()) > _HEAD_BYTES // 2 and '"categories"' in head
    return not head.lstrip().startswith("[") and (is_cut or bool(_LISTS.search(head)))


def splits_of(tree: Tree, relpaths: list[RelPath]) -> tuple[list[str], list[str]]:
    """Return each file's split, and notes. A folder that holds all the files divides nothing."""
    shared = 0
    while all(len(r) > shared + 1 and r[shared] == relpaths[0][shared] for r in relpaths):
        shared += 1
    found = [split_of_file(r[shared:]) if len(relpaths) > 1 else "" for r in relpaths]
    notes = splits.unnamed_parts(
        dict(zip(map("/".join, relpaths), found, strict=True)), tree.source
    )
    if (
        not any(found)
        and not tree.is_file
        and (split := split_of_file(relpaths[0])) in ("val", "test")
    ):
        notes.append(
            f"{'/'.join(relpaths[0])} has no training split beside it, so its rows count as "
            f"training rows, not as {split} rows, and may be changed."
        )
    return found, notes
