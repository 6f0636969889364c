"""Writing a dataset for another tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labelclean.dataset.contents import identify
from labelclean.dataset.regions import has_background
from labelclean.dataset.scaling import choose_rendering
from labelclean.dataset.table import COCO_MASKS, CORNER_COLUMNS, MASKS, Dataset, numbers_in
from labelclean.dataset.tabular import write_exact
from labelclean.dataset.tiles import Tiling
from labelclean.errors import InputError
from labelclean.formats import OBJECT_FORMATS, read_dataset
from labelclean.formats.annotators.writers import TAG_WRITERS
from labelclean.formats.collecting import keeping_shapes
from labelclean.formats.export import (
    class_folders,
    corrections,
    masks,
    problems,
    provenance,
    source,
    whole_images,
)
from labelclean.formats.export.boxes import shapes_of
from labelclean.formats.export.files import ExportFolder, added_by_hand, export_holding
from labelclean.formats.export.likely_labels import with_likely_labels
from labelclean.formats.export.rebuild import WRITERS
from labelclean.formats.export.rebuild import rebuild as write_rebuilt
from labelclean.formats.manifest import MANIFEST_NAME
from labelclean.formats.tables import copying, tag_copying
from labelclean.formats.tables.joining import BOX_TABLE, IMAGE_TABLE
from labelclean.runtime.ledger import Ledger
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, owners_in
from labelclean.settings import AnyPath, EmbedOptions, ExportFormat, ReadOptions, require_choice
from labelclean.wording import listing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Export:
    """What `export` wrote."""

    out: Path
    summary: dict[str, Any]


def export(
    data: AnyPath = ".",
    *,
    out: AnyPath | None = None,
    format: ExportFormat = "source",
    classes: Sequence[str] | None = None,
    tile: int | None = None,
    overlap: int = 200,
    link: bool = False,
    rebuild: bool = False,
    bands: tuple[int, ...] | None = None,
    only_problems: bool = False,
    reading: ReadOptions | None = None,
    observer: Observer | None = None,
) -> Export:
    """Write a manifest, or any dataset, into a new folder. The original is never changed.

    Args:
        data: Usually the `cleaned.csv` of `detect`.
        out: The folder to write into; by default `labelclean-out/export`.
        format: `source` is a corrected copy of what the samples were read from, or else class
            folders. `patch` and `moves` write only the changes to the original.
        classes: The order of the classes, in formats that number them.
        tile: Cut scenes into squares of this many pixels.
        overlap: The pixels that neighbouring tiles share.
        link: Link to the images, instead of copying them.
        rebuild: Write from the manifest alone, even where the source's files could be patched.
        bands: The bands to show, when objects of multi-band scenes become class folders.
        only_problems: Write the images that need work, as tasks for `cvat` or `label-studio`.
            `data` is then the output of `detect` or `check`, or the dataset that they last read.

    The other arguments are those of `detect`. What a conversion loses is in `summary["warnings"]`.
    """
    require_choice("--format", format, ExportFormat)
    tiling = None if tile is None else Tiling(tile, overlap)
    recorder = Recorder(observer)
    if only_problems:
        if tiling or classes:
            raise InputError("--only-problems sends whole images. Leave out --tile and --classes.")
        return _export_problems(Path(data), format, OutputFolder(out, "export"), link, recorder)
    with keeping_shapes(format in WRITERS or bool(rebuild or tiling or classes)):
        dataset = read_dataset(data, reading or ReadOptions(), recorder)
    origin = provenance.source_format(dataset)
    if dataset.has_mask_files:
        chosen = masks.format_for(dataset, format, bool(rebuild or tiling or classes))
    else:
        chosen = _resolve_format(format, origin, dataset)
    if not (chosen in WRITERS and dataset.has_objects) and (tiling or classes):
        raise InputError(
            f"--tile and --classes are for boxes, in the formats {', '.join(WRITERS)}."
        )
    folder = OutputFolder(out, "export")
    inputs = [str(dataset.source), *dataset.annotation_files(), *dataset.companions]
    _require_new(folder, dataset.image_files, inputs, recorder)

    if link and (other := export_holding(dataset.image_files)):
        recorder.warn(
            f"The links lead into {other}, which is itself an export. A new export into that "
            "folder will break or change them. To be safe from that, leave out --link."
        )

    decided = provenance.decided_for(dataset)
    content: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": str(dataset.source),
        "format": chosen,
        "decision_files": decided.decision_files,
    }
    with folder.publishing() as scratch:
        target = ExportFolder(scratch, folder.path.resolve(), link, recorder)
        if writer := WRITERS.get(origin or "" if chosen == "patch" else chosen):
            dataset, content["relabelled"] = with_likely_labels(dataset, writer.keeps, target)
        if chosen in ("csv", "parquet"):
            _write_table(dataset, chosen, folder.path, target)
        elif dataset.has_mask_files:
            painted = masks.compare(dataset, target)
            content |= {"changes": painted.count, "root": source.folders_of(painted.original)[0]}
            source.write_copy(painted, target, decided.dropped_files)
        elif chosen == "moves":
            content["changes"] = class_folders.write_moves(dataset, target)
        elif chosen == IMAGE_TABLE or (chosen == "patch" and origin is None):
            compare_rows = tag_copying.compare if dataset.has_tags else copying.compare
            tables = copying.TableCorrections(dataset, target, compare_rows)
            content |= {"changes": tables.count, "root": tables.root}
            (tables.write_patch if chosen == "patch" else tables.write_copy)()
        elif chosen == "folders":
            content |= _write_folders(dataset, format == "source" and not rebuild, bands, target)
        elif chosen == "patch" or (chosen == origin and not (rebuild or tiling or classes)):
            assert origin is not None
            compare = corrections.compare if dataset.has_objects else whole_images.compare
            found = compare(dataset, origin, target)
            content |= {"changes": found.count, "root": source.folders_of(found.original)[0]}
            if chosen == "patch":
                source.write_patch(found, target, decided.dropped_files)
            else:
                source.write_copy(found, target, decided.dropped_files)
        elif not dataset.has_objects:
            whole_images.rebuild(dataset, chosen, target)
        else:
            content["classes"] = _convert(dataset, chosen, classes, tiling, target)
        target.report()
    if chosen in (IMAGE_TABLE, BOX_TABLE) and "changes" in content:
        content["column_options"] = copying.column_options(dataset)
    if dataset.has_mask_files or has_background(dataset):  # the copy might be read as objects
        as_masks = MASKS if dataset.has_mask_files else COCO_MASKS
        content["column_options"] = ["--input-format", as_masks] * (format == "source")
    files = sum(owner == "export" for owner in owners_in(folder.path).values())
    content |= {
        "samples": len(dataset),
        "files": files,
        "warnings": recorder.warnings,
    }
    return Export(folder.path, content)


def _export_problems(
    data: Path, format: str, folder: OutputFolder, link: bool, recorder: Recorder
) -> Export:
    from labelclean.cleaning.open_problems import find_run, open_problems  # loads every rule

    run = find_run(data)
    chosen = run.source_format if format == "source" else format
    if chosen not in problems.TOOLS:
        raise InputError(f"--only-problems needs --format {' or '.join(problems.TOOLS)}.")
    recorder.info(f"Read the problems in {run.folder}")
    images, classes = open_problems(run, recorder)
    files = [content.file for content, _ in images]
    _require_new(folder, files, [run.folder / "problems.csv"], recorder)
    tool = problems.TOOLS[chosen]
    with folder.publishing() as scratch:
        target = ExportFolder(scratch, folder.path.resolve(), link, recorder)
        sent = problems.write_problems(images, classes, run.rendering, tool, target)
        target.report()
    summary = {
        "format_version": FORMAT_VERSION,
        "source": str(run.source),
        "format": chosen,
        "images": len(sent),
        "problems": sum(
            len(m.findings) for each in sent for m in (each.whole, *(each.boxes or ()))
        ),
        "steps": [step.format(out=folder.path.resolve()) for step in tool.steps] * bool(sent),
        "warnings": recorder.warnings,
    }
    return Export(folder.path, summary)


def _resolve_format(format: str, origin: str | None, dataset: Dataset) -> str:
    """Resolve `source`, `patch` and `moves` to the format that suits the dataset."""
    if dataset.has_tags:
        return tag_copying.format_for(dataset, format)
    if not dataset.has_objects:
        if format in WRITERS and format not in TAG_WRITERS:
            raise InputError(
                f"{dataset.source} labels whole images, and {format} needs boxes. "
                f"Use --format folders, csv, parquet, {', '.join(TAG_WRITERS)}."
            )
        if origin is not None and format in ("source", "patch"):
            return origin if format == "source" else format
        if format in ("source", "patch") and copying.is_from_tables(dataset):
            return IMAGE_TABLE if format == "source" else format
        return {"source": "folders", "patch": "moves"}.get(format, format)
    if format not in ("source", "patch", "moves"):
        return format
    if origin is None:
        raise InputError(
            f"{dataset.source} does not say which one dataset its objects were read from. "
            f"Choose a --format: {', '.join(OBJECT_FORMATS)}."
        )
    return origin if format == "source" else "patch"


def _require_new(
    folder: OutputFolder, files: list[str], others: Sequence[AnyPath], observer: Observer
) -> None:
    """An export replaces the earlier one in its folder, which must hold neither input nor work."""
    out = folder.path.resolve()
    if any(Path(file).is_relative_to(out) for file in files[:: len(files) // 100 + 1]):
        raise InputError(f"{folder.path} holds this run's input. Pass --out with a new folder.")
    folder.reserve((), [*others, *files])
    if earlier := Ledger.read(folder.path).files_of("export"):
        if added := added_by_hand(folder.path, earlier):
            folder.refuse_edits(added)
        observer.info(f"Replacing the earlier export in {folder.path}")


def _write_folders(
    dataset: Dataset, keeps_layout: bool, bands: tuple[int, ...] | None, target: ExportFolder
) -> dict[str, Any]:
    original = class_folders.original_of(dataset) if keeps_layout else None
    if original is not None and class_folders.can_mirror(dataset, original):
        changes = class_folders.write_copy(dataset, original, target)
        return {"changes": changes, "root": str(original.source.resolve())}
    contents = identify(dataset.image_files, target.observer) if dataset.has_objects else []
    training = dataset.image_splits[: len(contents)] == 0
    rendering = choose_rendering(contents, training, EmbedOptions(bands=bands), target.observer)
    class_folders.write_folders(dataset, target, rendering)
    return {}


def _convert(
    dataset: Dataset,
    format: str,
    classes: Sequence[str] | None,
    tiling: Tiling | None,
    target: ExportFolder,
) -> list[str]:
    """Write the dataset anew, and return its classes in the order written."""
    original = provenance.source_if_useful(dataset, target.observer)
    order = _class_order(dataset, classes, original.class_order if original is not None else ())
    if original is not None and original.unchecked:
        target.observer.warn(
            f"A conversion leaves out what was not checked: {' '.join(original.unchecked)}"
        )
    is_current = original is not None and not provenance.changed_files(dataset, original)
    shapes = shapes_of(dataset, original if is_current else None)
    if format == "yolo" == provenance.source_format(dataset):  # a rebuilt one keeps its task
        kinds = {kind for shape in shapes.values() for kind in shape.kinds}
        format = "yolo-pose" if "keypoints" in kinds else "yolo-seg" if kinds else format
    write_rebuilt(dataset, shapes, format, order, tiling, target)
    return order


def _class_order(
    dataset: Dataset, given: Sequence[str] | None, declared: Sequence[str]
) -> list[str]:
    """Keep the source's own order where there is one, so that class numbers keep their meaning."""
    if given is None:
        numbered = all(
            name.isascii() and name.isdigit() and len(name) < 5 for name in dataset.classes
        )
        if not declared and numbered and provenance.source_format(dataset) in ("yolo", "yolo-obb"):
            declared = [str(n) for n in range(max(map(int, dataset.classes), default=-1) + 1)]
        return list(dict.fromkeys([*declared, *dataset.classes]))
    if len(set(given)) < len(given):
        raise InputError("--classes names a class twice. Name each once.")
    if absent := [name for name in dataset.classes if name not in given]:
        raise InputError(
            f"--classes lacks {listing(absent)}. Name every class, in the order wanted."
        )
    return list(given)


def _write_table(dataset: Dataset, format: str, out: Path, target: ExportFolder) -> None:
    rows = dataset.to_rows(out)
    if format == "csv":
        write_exact(rows, target.path(MANIFEST_NAME))
        return
    if dataset.has_objects:
        rows = rows.assign(**{name: numbers_in(rows[name]) for name in CORNER_COLUMNS})
    rows.to_parquet(target.path("manifest.parquet"), index=False)
