"""Labels of whole images in the annotation tools' formats: written anew, or patched."""

import os

import numpy as np
import pandas as pd

from labelclean.dataset.contents import image_sizes
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.errors import refuse_faults
from labelclean.formats.annotators.entries import TaggedImage
from labelclean.formats.annotators.writers import TAG_WRITERS, WRITERS
from labelclean.formats.export.corrections import Corrections, unchanged_source
from labelclean.formats.export.files import ExportFolder, UniqueNames, safe_name
from labelclean.formats.export.provenance import OR_REBUILD
from labelclean.formats.objects import Edit, Patch


def rebuild(dataset: Dataset, format: str, target: ExportFolder) -> None:
    sizes, names, images = image_sizes(dataset.files, target.observer), UniqueNames(), []
    rows = zip(dataset.files, dataset.annotations["label"], dataset.splits, sizes, strict=True)
    with target.observer.progress("Writing images", len(dataset)) as advance:
        for file, label, number, size in rows:
            advance(1)
            if np.isnan(size).any():
                target.lose("images cannot be read, and are left out", [file])
                continue
            split = SPLITS[number] if "split" in dataset.columns else ""
            stem, suffix = os.path.splitext(os.path.basename(file))
            name = f"{WRITERS[format].image_folder(split)}/{names.claim(safe_name(stem))}{suffix}"
            target.place(file, name)
            images.append(TaggedImage(name, split, (int(size[0]), int(size[1])), label))
    for name, text in TAG_WRITERS[format](images, dataset.classes):
        target.write(name, text.encode())


def compare(dataset: Dataset, format: str, target: ExportFolder) -> Corrections:
    """Read the source again, and find the images that the manifest has relabelled or lost."""
    original = unchanged_source(dataset)
    before, after = (
        pd.Index(
            list(map(str, zip(d.files, d.column("source"), d.column("source_ref"), strict=True)))
        )
        for d in (original, dataset)
    )
    refuse_faults(
        [
            f"{dataset.source}: the row of {path} is new or repeated."
            for path in dataset.paths[~after.isin(before) | after.duplicated()]
        ],
        f"Only labels and removals can be put into the source. Undo that, {OR_REBUILD}",
    )
    patches: dict[str, Patch] = {}
    labels, unpatched = dataset.annotations["label"].tolist(), []
    columns = (original.column(name) for name in ("path", "label", "source", "source_ref"))
    rows = zip(after.get_indexer(before).tolist(), original.splits, *columns, strict=True)
    for row, split, path, label, file, ref in rows:
        is_edited = row < 0 or labels[row] != label
        if is_edited and file and (row < 0 or labels[row].strip()):
            edit = Edit(remove=True) if row < 0 else Edit(labels[row])
            patches.setdefault(file, Patch(file)).edits[ref] = edit
        elif row >= 0 and (is_edited or split != dataset.splits[row]):
            unpatched.append(path)
    target.lose(
        "changes of split, blanked labels or labels without a file need --rebuild", unpatched
    )
    listings = set(zip(dataset.files, dataset.column("source"), strict=True))
    return Corrections(
        original, format, images=set(dataset.files), listings=listings, patches=patches
    )
