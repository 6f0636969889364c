"""Back into the source's own format: a corrected copy of it, or the corrections as a patch."""

import difflib
import os
import re
from collections.abc import Iterable, Set
from pathlib import Path

import numpy as np

from labelclean.dataset.contents import image_sizes
from labelclean.dataset.embedded import is_embedded, open_parquet
from labelclean.dataset.paths import common_folder
from labelclean.dataset.table import Dataset, split_named
from labelclean.formats import yolo_config
from labelclean.formats.export.corrections import Corrections
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.export.mirror import Mirror
from labelclean.formats.export.yaml_copy import yaml_for_copy
from labelclean.formats.tables import dataset_cards

_INNER_FOLDER = re.compile("(jpeg)?images|labels", re.IGNORECASE)


def folders_of(original: Dataset) -> tuple[str, str | None]:
    """Return the folder whose layout a copy keeps, and the one of which it takes everything."""
    source = original.source.resolve()
    # The path of a missing image is only a guess, and may lie outside the dataset.
    files = {*filter(os.path.lexists, set(original.image_files)), *original.annotation_files()}
    yamls = [file for file in original.companions if file.endswith(yolo_config.SUFFIXES)]
    if not yamls:  # a yaml can be pointed anywhere, so it need not lie with its data
        files |= {*original.companions}
    root = Path(common_folder({os.path.dirname(file) for file in files}))
    if source.is_dir():
        return common_folder([str(root), str(source)]), str(source)
    if not yamls:
        is_described = str(source) in original.companions and root == source.parent
        return str(root), str(root) if is_described else None
    declared = source.parent / yolo_config.settings_in(yamls[0]).get("path", "")
    # Beside a yaml may lie a whole project, so the dataset ends where its usual folders do.
    homes = {source.parent, Path(os.path.realpath(declared))}
    while root not in homes and (_INNER_FOLDER.fullmatch(root.name) or split_named(root.name)):
        root = root.parent
    return str(root), str(root) if any(map(root.is_relative_to, homes)) else None


def write_copy(corrections: Corrections, target: ExportFolder, dropped: Set[str]) -> None:
    """Copy the source in its own layout, without lost images and the `dropped` stray files."""
    original = corrections.original
    strays = dropped & {*original.unannotated, *original.imageless} - corrections.images
    corrections.drop_unlisted_images(strays)
    mirror = Mirror(*folders_of(original), target)
    kept = original.select(images=np.array([f in corrections.images for f in original.image_files]))
    shared = [file for file, _ in original.image_refs]
    files = list(dict.fromkeys([*kept.annotation_files(), *shared, *corrections.new_files]))
    images = list(dict.fromkeys(kept.image_files))
    images += sorted(corrections.images & {*original.unannotated} - {*images})
    is_yolo = corrections.format.startswith("yolo")
    # A YOLO loader's .cache holds the old labels.
    caches = [file for file in mirror.files if is_yolo and file.endswith((".cache", ".cache3"))]
    done: dict[str, str | None] = dict.fromkeys(
        [*original.image_files, *original.annotation_files(), *caches, *strays]
    )
    done |= {file: mirror.name_of(file) for file in (*files, *images)}
    with target.observer.progress("Writing files", len(images) + len(files)) as advance:
        for file, _, content in corrections.patched(files):
            target.write(mirror.name_of(file), content)
            advance(1)
        for image in images:
            if not is_embedded(image):
                target.place(image, mirror.name_of(image))
            advance(1)

    lost = {*original.image_files, *strays} - corrections.images
    stems = {Path(file).stem for file in lost} - {Path(image).stem for image in images}
    for file in original.companions:
        if file.endswith(yolo_config.SUFFIXES):
            content = yaml_for_copy(file, mirror, lost)
        elif file in corrections.patches:
            content = next(corrections.patched([file]))[2]
        elif stems and "ImageSets" in Path(file).parts:
            content = _without_entries(Path(file).read_bytes(), stems)
        else:
            continue
        done[file] = mirror.name_of(file)
        target.write(mirror.name_of(file), content)
    if shards := [file for file in files if file.lower().endswith(".parquet")]:
        counts = [(Path(f), _rows_in(f), _rows_in(target.path(mirror.name_of(f)))) for f in shards]
        done |= dataset_cards.write_cards(counts, mirror, target)
    mirror.copy_the_rest(done, {*original.companions, *original.image_lists})
    if is_yolo:
        sizes = image_sizes(kept.files, target.observer)
        outside = ((kept.corners < -0.01) | (kept.corners > sizes[:, None] + 0.01)).any(axis=(1, 2))
        outside &= ~kept.column("source_shape").str.contains("polygon").to_numpy()
        what = "boxes overhang their image as they did in the source; --rebuild would clip them"
        target.lose(what, kept.paths[np.asarray(outside)])


def _rows_in(shard: str | Path) -> int:
    with open_parquet(shard) as parquet:
        return int(parquet.metadata.num_rows)


def _without_entries(content: bytes, entries: set[str]) -> bytes:
    """Take images out of a list, whose lines may end in a number."""
    names = set(map(os.fsencode, entries))
    lines = content.splitlines(keepends=True)
    return b"".join(line for line in lines if not {line.strip(), *line.split()[:1]} & names)


def write_patch(corrections: Corrections, target: ExportFolder, dropped: Set[str]) -> None:
    """Write a unified diff, for `patch -p1 --binary` or `git apply` in the source's folder."""
    target.lose("stray files were dropped, which this patch does not delete", sorted(dropped))
    if corrections.original.has_objects:
        lost = sorted(set(corrections.original.image_files) - corrections.images)
        target.lose("images were dropped, which this patch does not delete", lost)
    root = folders_of(corrections.original)[0]
    write_diffs(corrections.patched(sorted(corrections.patches)), root, target)


def write_diffs(
    versions: Iterable[tuple[str, bytes | None, bytes]], root: str, target: ExportFolder
) -> None:
    """Write `changes.patch` from each file's name, its content if it exists, and its new one."""
    pieces = []
    for file, before, after in versions:
        name = os.fsencode(Path(file).relative_to(root).as_posix())
        name += b"\t" if b" " in name else b""
        old, new = (re.findall(rb"[^\n]*\n|[^\n]+", content) for content in (before or b"", after))
        old_name = b"/dev/null" if before is None else b"a/" + name
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, old_name, b"b/" + name):
            pieces.append(
                line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            )
    target.write("changes.patch", b"".join(pieces))
