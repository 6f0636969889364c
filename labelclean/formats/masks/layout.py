"""Which of a folder's images are masks, and of which images."""

import os
import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from labelclean.dataset.contents import read_bytes
from labelclean.dataset.images import UnreadableImageError, as_stored
from labelclean.dataset.masks import distinct
from labelclean.formats.pairing import DERIVED_FOLDER
from labelclean.formats.splits import split_in
from labelclean.formats.tree import RelPath, Tree

_SPLIT = r"(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)\d*"
_WORD = (
    r"masks?|labels?|lbls?|annots?|annotations?|anns?|gts?|gt[-_]?(?:fine|coarse)|trimaps?"
    r"|ground[-_ ]?truths?|seg(?:mentations?|s|maps?)?|semantics?|targets?"
)
_QUALIFIER = (
    r"class(?:es)?|aug|raw|png|dir|maps?|images?|ids?|trainids?|index(?:ed)?|pixel|binary"
    r"|rgb|colou?r(?:s|ed)?|objects?|instances?|instanceids?"
)
_NAME = rf"(?:(?:{_QUALIFIER})[-_ ]?)*(?:{_WORD})(?:[-_ ]?(?:{_WORD}|{_QUALIFIER}))*"
_FOLDER = re.compile(rf"(?:{_SPLIT}[-_ ]?)?({_NAME})(?:[-_ ]?{_SPLIT})?", re.IGNORECASE)
_SUFFIX = re.compile(rf"[-_. ]({_NAME}|L|P|lab|m)$", re.IGNORECASE)
_PREFIX = re.compile(rf"^({_WORD})[-_ ]?(?=.)", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(
    r"^(?:image|img)[-_ ]?(?=.)|[-_. ](?:leftImg8bit|image|img|sat|rgb)$", re.IGNORECASE
)
_OF_INSTANCES = re.compile("object|instance", re.IGNORECASE)
_FOR_VIEWING = re.compile("colou?r|rgb", re.IGNORECASE)
_LOSSLESS, _LOSSY = (".png", ".tif", ".tiff", ".bmp", ".gif"), (".jpg", ".jpeg")
_FILES_SAMPLED, _LEAST_FLAT_SHARE, _MAIN_VALUES = 5, 0.7, 64


class Layout(NamedTuple):
    pairs: list[tuple[RelPath, RelPath]]  # each mask, with its image
    imageless: list[RelPath]  # masks
    maskless: list[RelPath]  # images
    others: list[RelPath]  # masks of another kind, such as those of instances

    @property
    def masks(self) -> list[RelPath]:
        return [*(mask for mask, _ in self.pairs), *self.imageless]


def layout_of(tree: Tree) -> Layout:
    """Of several kinds of mask, take the one that most images have."""
    kinds: dict[str, list[RelPath]] = defaultdict(list)
    images: dict[str, list[RelPath]] = defaultdict(list)
    for relpath in tree.images:
        if kind := _kind(relpath):
            kinds[kind].append(relpath)
        else:
            images[_stem(relpath)].append(relpath)
    if not kinds:
        return Layout([], [], [], [])
    every = [image for own in images.values() for image in own]
    for image in every:
        if (bare := _IMAGE_AFFIX.sub("", _stem(image))) != _stem(image):
            images[bare].append(image)
    paired = {kind: _paired(masks, images) for kind, masks in kinds.items()}
    best = max(
        sorted(kinds),
        key=lambda kind: (
            bool(paired[kind]) and not _OF_INSTANCES.search(kind),
            len(paired[kind]),
            not _FOR_VIEWING.search(kind),
        ),
    )
    pairs, masked = paired[best], set(paired[best].values())
    return Layout(
        list(pairs.items()),
        [mask for mask in kinds[best] if mask not in pairs],
        [image for image in every if image not in masked],
        [mask for kind, masks in kinds.items() if kind != best for mask in masks],
    )


def are_masks(tree: Tree, layout: Layout) -> bool:
    """Tell masks from photographs in a class folder that is called `mask`, by a few of them."""
    folders = {image[:-1] for _, image in layout.pairs}
    beside = sum(image[:-1] in folders for image in layout.maskless)
    # A dataset of classes may have masks for a few of its folders.
    if len(layout.maskless) - beside > 2 * (len(layout.pairs) + beside):
        return False
    sample = layout.pairs[:: len(layout.pairs) // _FILES_SAMPLED + 1]
    return 2 * sum(_is_flat(tree.path(mask)) for mask, _ in sample) > len(sample)


def split_of(relpath: RelPath) -> str:
    """Return the split that a mask's or an image's folders name, as `trainannot` does."""
    return split_in(re.sub(f"(?i)^({_SPLIT})(?={_NAME}$)", r"\1_", name) for name in relpath[:-1])


def _stem(relpath: RelPath) -> str:
    return os.path.splitext(relpath[-1])[0]


def _kind(relpath: RelPath) -> str:
    """Return what marks a file as a mask, without any split's name, or ""."""
    folders, name = _marking_folders(relpath[:-1]), relpath[-1].lower()
    if not (name.endswith(_LOSSLESS) or (name.endswith(_LOSSY) and (folders or "mask" in name))):
        return ""
    affix = _SUFFIX.search(_stem(relpath)) or _PREFIX.search(_stem(relpath))
    if affix and not folders and affix.re is _PREFIX and affix[1].lower() != "mask":
        affix = None
    marks = [*folders, *([affix[1]] if affix and (not folders or affix.re is _SUFFIX) else [])]
    return "/".join(marks).lower()


@lru_cache(maxsize=64)
def _marking_folders(names: RelPath) -> tuple[str, ...]:
    # A folder of annotations, or one that is called `segmentation`, may hold the images too.
    inner = next((name for name in reversed(names) if not split_in([name])), "")
    if re.fullmatch("(?i)(jpeg)?images?|imgs?", inner):
        return ()
    return tuple(found[1] for name in names if (found := _FOLDER.fullmatch(name)))


def _paired(masks: list[RelPath], images: dict[str, list[RelPath]]) -> dict[RelPath, RelPath]:
    """Give each mask the nearest image of its name. An image goes to its nearest mask."""
    best: dict[RelPath, tuple[tuple[int, ...], RelPath]] = {}
    for mask in masks:
        stem, split = _stem(mask), split_of(mask)
        names = (stem, _SUFFIX.sub("", stem), _PREFIX.sub("", stem), os.path.splitext(stem)[0])
        found = next((images[name] for name in names if name in images), [])
        ranked = [
            (_nearness(mask, image), image)
            for image in found
            if not split or split_of(image) in ("", split)
        ]
        if ranked:
            nearness, image = max(ranked)
            best[image] = max(best.get(image, ((), ())), (nearness, mask))
    return dict(sorted((mask, image) for image, (_, mask) in best.items()))


def _nearness(mask: RelPath, image: RelPath) -> tuple[int, ...]:
    is_derived = any(DERIVED_FOLDER.search(n) for n in {*image[:-1]} - {*mask[:-1]})
    shared = len({*mask[:-1]} & {*image[:-1]})
    return not is_derived, split_of(mask) == split_of(image), shared, -len(image)


def _is_flat(file: str) -> bool:
    try:
        values = np.asarray(as_stored(read_bytes(file)).convert("F"))
    except UnreadableImageError, ValueError:
        return False
    counts = sorted(distinct(values)[1].tolist())
    shares = (values[:, 1:] == values[:, :-1]).sum(), sum(counts[-_MAIN_VALUES:])
    return bool(min(shares) >= _LEAST_FLAT_SHARE * values.size)
