"""Finding the image that an annotation file is named after."""

import os
import re
from collections import defaultdict

from labelclean.errors import InputError
from labelclean.formats.collecting import ObjectTable
from labelclean.formats.tree import RelPath, Tree

# A folder whose images are made from others of the same names.
DERIVED_FOLDER = re.compile("mask|segment|semantic|instance|thumb|depth|trimap", re.IGNORECASE)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)(?=.)")  # Label Studio adds it to a file's name


def pair_with_images(
    tree: Tree, relpaths: list[RelPath], table: ObjectTable
) -> list[tuple[RelPath, str]]:
    """Find each annotation file's image: of the same name, and nearest in the tree."""
    around = tree.with_images
    images = defaultdict(list)
    for relpath in around.images:
        images[os.path.splitext(relpath[-1])[0]].append(around.path(relpath))
    pairs = []
    owner: dict[str, str] = {}
    for relpath in relpaths:
        file, stem = tree.path(relpath), os.path.splitext(relpath[-1])[0]
        if stem not in images:
            table.imageless.append(file)
            pairs.append(
                (
                    relpath,
                    os.path.join(os.path.dirname(os.path.dirname(file)), "images", f"{stem}.png"),
                )
            )
            continue
        image = max(images[stem], key=lambda image: nearness(image, file, around.root))
        if owner.setdefault(image, file) != file:
            raise annotated_twice(image, owner[image], file)
        pairs.append((relpath, image))
    folders = (
        {os.path.basename(os.path.dirname(image)) for image in owner} if around is tree else set()
    )
    folders |= {os.path.dirname(image) for image in owner}
    table.unlabelled += [
        image
        for found in images.values()
        for image in found
        if image not in owner
        and {os.path.dirname(image), os.path.basename(os.path.dirname(image))} & folders
    ]
    return pairs


def annotated_twice(image: str, first: str, second: str) -> InputError:
    return InputError(
        f"{image} is annotated twice: in {first} and {second}. "
        "Name the one folder of annotations to read."
    )


def nearness(image: str, file: str, root: str) -> tuple[bool, int, int]:
    """Rank the images of one name by how likely an annotation file is to mean each."""
    ours, theirs = (os.path.dirname(path[len(root) :]).split(os.sep) for path in (image, file))
    is_derived = any(DERIVED_FOLDER.search(name) for name in ours)
    return not is_derived, len(set(ours) & set(theirs)), -len(ours)
