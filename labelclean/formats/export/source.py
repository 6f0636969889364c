"""Back into the source's own format: a corrected copy of it, or the corrections as a patch."""

import difflib
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from labelclean.dataset.contents import image_sizes
from labelclean.dataset.table import SPLITS, Item
from labelclean.formats import yolo_config
from labelclean.formats.collecting import split_in
from labelclean.formats.export.corrections import Corrections
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.objects import Edit, Patch
from labelclean.formats.text_files import listed_in
from labelclean.formats.tree import Tree


def write_copy(corrections: Corrections, target: ExportFolder) -> None:
    """Copy the source in its own layout. Images that the manifest has lost are left out."""
    original, root = corrections.original, corrections.root
    corrections = _without_lost_images(corrections)
    kept = original.select(images=np.array([f in corrections.images for f in original.image_files]))
    images, files = list(dict.fromkeys(kept.image_files)), kept.annotation_files()
    with target.observer.progress("Writing files", len(images) + len(files)) as advance:
        for file, _, content in corrections.patched(files):
            target.write(os.path.relpath(file, root), content)
            advance(1)
        for image in images:
            target.place(image, os.path.relpath(image, root))
            advance(1)
    lost = {Path(file).stem for file in original.image_files} - {
        Path(image).stem for image in images
    }
    for file in original.companions:
        if file.endswith(yolo_config.SUFFIXES):
            _write_yaml(file, corrections, target)
            continue
        _, _, content = next(corrections.patched([file]))
        if lost and "ImageSets" in Path(file).parts:
            content = _without_entries(content, lost)
        target.write(
            os.path.relpath(file, root) if Path(file).is_relative_to(root) else Path(file).name,
            content,
        )
    _copy_the_rest(corrections, target)
    if corrections.format.startswith("yolo"):
        sizes = image_sizes(kept.files, target.observer)
        outside = ((kept.corners < -0.01) | (kept.corners > sizes[:, None] + 0.01)).any(axis=(1, 2))
        what = "boxes overhang their image as they did in the source; --rebuild would clip them"
        target.lose(what, kept.paths[np.asarray(outside)])


def _without_entries(content: bytes, entries: set[str]) -> bytes:
    """Take images out of a list, whose lines may end in a number."""
    names = set(map(os.fsencode, entries))
    lines = content.splitlines(keepends=True)
    return b"".join(line for line in lines if not {line.strip(), *line.split()[:1]} & names)


def _entries_naming(images: set[str], file: Path) -> set[str]:
    listed = zip(listed_in(str(file)), yolo_config.listed_images(file), strict=True)
    return {entry for entry, image in listed if image in images}


def _copy_the_rest(corrections: Corrections, target: ExportFolder) -> None:
    """Where a whole folder was read, bring along the files that were not: masks, licences, more."""
    original, root = corrections.original, corrections.root
    folder = original.source.resolve()
    folder = folder.parent if folder.suffix in yolo_config.SUFFIXES else folder
    if not Path(root).is_relative_to(folder):
        return
    handled, tree = (
        {*original.image_files, *original.annotation_files(), *original.companions},
        Tree(Path(root)),
    )
    names = ["/".join(relpath) for relpath in tree.relpaths if tree.path(relpath) not in handled]
    # A YOLO loader's .cache holds the old labels.
    names = [n for n in names if not n.endswith(".cache") and not (target.folder / n).exists()]
    lost, may_hold_labels = set(original.image_files) - corrections.images, []
    for name in names:
        file = Path(root, name)
        is_list = corrections.format.startswith("yolo") and file.suffix == ".txt"
        if lost and is_list and split_in([file.stem]) and (gone := _entries_naming(lost, file)):
            target.write(name, _without_entries(file.read_bytes(), gone))
            continue
        target.place(str(file), name)
        may_hold_labels += [name] * name.endswith((".txt", ".xml", ".json", ".csv"))
    target.lose(
        "other files are copied as they are, with any labels that they hold", may_hold_labels
    )


def _without_lost_images(corrections: Corrections) -> Corrections:
    """Where a file lists many images, a lost one has to be edited out of it."""
    original, patches = corrections.original, dict(corrections.patches)
    refs = original.column("source_ref").tolist()
    for number, (image, file) in enumerate(
        zip(original.image_files, original.images["source"], strict=True)
    ):
        # Another split may still list it.
        if (file, image) in original.image_refs and (image, file) not in corrections.listings:
            patch = patches.setdefault(file, Patch(file))
            own = (refs[row] for row in original.annotations_of(Item(number)))
            patch.edits.update(dict.fromkeys(own, Edit(remove=True)))
            patch.dropped_images.update(original.image_refs[file, image])
    return replace(corrections, patches=patches)


def _write_yaml(file: str, corrections: Corrections, target: ExportFolder) -> None:
    """The original's paths may lead back to the old labels, so they are written anew."""
    original, root = corrections.original, corrections.root
    members: dict[str, list[str]] = defaultdict(list)
    for image, split in dict(zip(original.image_files, original.image_splits, strict=True)).items():
        if image in corrections.images:
            members[SPLITS[split]].append(Path(image).relative_to(root).as_posix())
    for (_, split), _, _, shared in original.overlaps:  # the copy must not hide a leak
        kept = [Path(i).relative_to(root).as_posix() for i in shared if i in corrections.images]
        if kept:
            members[split] = list(dict.fromkeys([*members[split], *kept]))
    everything = {image for images in members.values() for image in images}
    places = {}
    for split, images in members.items():
        folder = os.path.commonpath([os.path.dirname(image) for image in images]).replace(
            os.sep, "/"
        )
        places[split] = folder
        if sum(image.startswith(f"{folder}/") for image in everything) != len(images):
            places[split] = f"{split}.txt"
            target.write(places[split], "".join(f"./{image}\n" for image in images).encode())
    shapes = {
        key: [int(item) for item in value if re.fullmatch("[0-9]{1,6}", item)]
        for key, value in yolo_config.settings_in(file).items()
        if key in ("kpt_shape", "flip_idx") and all(isinstance(item, str) for item in value)
    }
    target.write(Path(file).name, yolo_config.dump(places, original.class_order, **shapes).encode())


def write_patch(corrections: Corrections, target: ExportFolder) -> None:
    """Write a unified diff, for `patch -p1 --binary` or `git apply` in the source's folder."""
    root, pieces = corrections.root, []
    for file, *versions in corrections.patched(sorted(corrections.patches)):
        name = os.fsencode(Path(file).relative_to(root).as_posix())
        old, new = (re.findall(rb"[^\n]*\n|[^\n]+", content) for content in versions)
        ending = b"\t" if b" " in name else b""
        for line in difflib.diff_bytes(
            difflib.unified_diff, old, new, b"a/" + name + ending, b"b/" + name + ending
        ):
            pieces.append(
                line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            )
    target.write("changes.patch", b"".join(pieces))
