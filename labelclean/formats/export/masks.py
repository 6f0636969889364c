"""What a manifest changes in the masks that it was read from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from labelclean.dataset.contents import read_bytes
from labelclean.dataset.images import UnreadableImageError
from labelclean.dataset.masks import MaskImage
from labelclean.dataset.regions import area_of_row
from labelclean.dataset.table import MASKS, Dataset
from labelclean.errors import InputError, refuse_faults
from labelclean.formats.export.boxes import differ, places_in
from labelclean.formats.export.corrections import Corrections
from labelclean.formats.export.files import ExportFolder
from labelclean.formats.export.provenance import changed_files, read_source
from labelclean.formats.masks.legend import VOID
from labelclean.formats.masks.maps import RegionMaps
from labelclean.wording import listing

_FORMATS = ("source", "csv", "parquet")


@dataclass(frozen=True, kw_only=True)
class MaskCorrections(Corrections):
    """The regions to paint, by mask: those of the source, and those that the manifest adds."""

    manifest: Dataset
    repainted: dict[str, dict[int, str]] = field(default_factory=dict)  # by the source's rows
    added: dict[str, list[int]] = field(default_factory=dict)  # the manifest's rows

    @property
    def count(self) -> int:
        return sum(map(len, (*self.repainted.values(), *self.added.values())))

    def patched(self, files: Iterable[str]) -> Iterator[tuple[str, bytes | None, bytes]]:
        original, maps = self.original, RegionMaps(self.original)
        images = {file: image for image, file in enumerate(original.images["source"])}
        for file in files:
            try:
                content = read_bytes(file)
                if file not in self.repainted and file not in self.added:
                    yield file, content, content
                    continue
                mask, names = MaskImage(content), self.repainted.get(file, {})
            except UnreadableImageError as error:
                raise InputError(f"{file}: {error}. Mend it, or drop its image.") from error
            areas = maps.areas(images[file], mask.size)
            strokes = [(area, names[row]) for row, area in areas if row in names]
            strokes += [
                (area_of_row(self.manifest, row, mask.size), self.manifest.column("label")[row])
                for row in self.added.get(file, ())
            ]
            coded = [(area, original.mask_codes[name]) for area, name in strokes]
            yield file, content, mask.painted(coded, original.masks_by_colour)


def format_for(dataset: Dataset, format: str, rebuilds: bool) -> str:
    if format not in _FORMATS or rebuilds:
        raise InputError(
            f"{dataset.source} has masks, which are written as a corrected copy of their source, "
            f"or as a table of regions. Choose a --format from {', '.join(_FORMATS)}, without "
            "--rebuild, --tile or --classes."
        )
    return MASKS if format == "source" else format


def compare(dataset: Dataset, target: ExportFolder) -> MaskCorrections:
    """A row with another label is repainted, a lost one becomes void, and a new one is painted."""
    original = read_source(dataset, "or run detect on it where it is now.")
    if stale := changed_files(dataset, original):
        raise InputError(
            f"{listing(stale, 3)} changed after {dataset.source} was made. Run detect again."
        )
    if new := set(dataset.classes) - set(original.mask_codes):
        raise InputError(
            f"The masks have no value for {listing(sorted(new))}. Mend the label, or add it to the "
            "list of classes."
        )
    is_added = (dataset.column("source_ref").str.strip() == "").to_numpy()
    places = np.where(is_added, -1, places_in(original, dataset))
    is_odd = ~is_added & (places < 0)
    is_odd[places >= 0] = differ(
        original.corners[places[places >= 0]], dataset.corners[places >= 0]
    )
    refs = dataset.column("source")[is_odd] + ":" + dataset.column("source_ref")[is_odd]
    refuse_faults(
        [
            f"{dataset.source}: the region {ref} is not in its mask as the row has it."
            for ref in refs
        ],
        "A row can change its label, and not its place. If the list of classes has changed, run "
        "detect again.",
    )
    found = MaskCorrections(original, MASKS, set(dataset.image_files), set(), manifest=dataset)
    labels = np.full(len(original), VOID, dtype=object)
    labels[places[~is_added]] = dataset.column("label")[~is_added]
    files = original.column("source").tolist()
    for row in np.flatnonzero(labels != original.column("label").to_numpy()).tolist():
        name = labels[row] if labels[row].strip() else VOID
        if original.files[row] in found.images and name in original.mask_codes:
            found.repainted.setdefault(files[row], {})[row] = name
        elif original.files[row] in found.images:
            target.lose("dropped regions stay, as no value of the masks means void", [files[row]])
    masks = dict(zip(original.image_files, original.images["source"], strict=True))
    for row in np.flatnonzero(is_added & (dataset.labels >= 0)).tolist():
        if dataset.files[row] not in masks:
            raise InputError(
                f"{dataset.files[row]} has no mask to add a region to. Remove its row."
            )
        found.added.setdefault(masks[dataset.files[row]], []).append(row)
    return found
