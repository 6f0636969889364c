"""Gathering what the methods work from: a dataset's embeddings, or the user's own numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Floats, Ints, Pixels, join_groupings
from labelclean.copies import Copies, Kind, find_copies, same_objects
from labelclean.dataset import geometry
from labelclean.dataset.codecs import lacks_codec
from labelclean.dataset.contents import (
    Content,
    box_faults,
    identify,
    identify_samples,
    require_most_readable,
)
from labelclean.dataset.images import Rendering
from labelclean.dataset.scaling import choose_rendering
from labelclean.dataset.table import Dataset, numbers_in
from labelclean.errors import InputError
from labelclean.formats.memory import InMemory, is_path
from labelclean.methods.contract import Records
from labelclean.methods.indexing import MIN_CLASS_SIZE, Evidence
from labelclean.probe.backbones import Backbone, resolve_backbone
from labelclean.probe.embedding import Embedder
from labelclean.probe.pixels import decode_all
from labelclean.probe.precision import float_precision
from labelclean.probe.supplied import read_features, read_probabilities, read_tag_probabilities
from labelclean.runtime.observer import Observer
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import FINETUNED_BACKBONE, AnyPath, EmbedOptions, Numbers
from labelclean.streaming import Rows, held_if_small, select
from labelclean.wording import listing


@dataclass(frozen=True)
class Gathered:
    """A method's evidence, with the settings and the faults met in gathering it."""

    evidence: Evidence
    faults: list[str]  # for each annotation, why it cannot be read, or ""
    rendering: Rendering | None  # None where no image was decoded
    settings: dict[str, Any]
    backbone: Backbone | None = None
    pixels: Pixels | None = None  # for fine-tuning
    places: Ints | None = None  # each sample's row in `pixels`, once some have been selected
    records: Records | None = None  # from a saved run, so that nothing is trained again
    contents: Sequence[Content] = ()  # of the samples that were embedded

    def select(self, rows: Ints, dataset: Dataset) -> Gathered:
        """Keep some samples, under the labels and splits that `dataset` gives them."""
        old, faults = self.evidence, [self.faults[row] for row in rows]
        evidence = replace(
            bare_evidence(dataset, faults),
            features=None if old.features is None else held_if_small(select(old.features, rows)),
            extremes=None if old.extremes is None else old.extremes[rows],
            digests=None if old.digests is None else [old.digests[row] for row in rows],
            copies=None if old.copies is None else old.copies[rows],
            groups=join_groupings(dataset.groups, old.groups[rows]),
            standardise=old.standardise,
        )
        places = rows if self.places is None else self.places[rows]
        return replace(self, evidence=evidence, faults=faults, places=places)


def bare_evidence(dataset: Dataset, faults: list[str]) -> Evidence:
    """Return the evidence that needs no pixels: labels, splits, groups and sizes."""
    return Evidence(
        labels=np.where(dataset.ignored, -1, dataset.labels),
        class_count=len(dataset.classes),
        splits=dataset.splits,
        groups=dataset.groups,
        readable=np.array([not fault for fault in faults]),
        sizes=_log_sizes(dataset) if dataset.has_objects else None,
    )


def _log_sizes(dataset: Dataset) -> Floats:
    """Measure objects in metres where `gsd` is known, and the others by the usual `gsd`."""
    boxes = geometry.rectangles(dataset.corners)
    sides = np.log(np.sort(np.column_stack([boxes.width, boxes.height]), axis=1) + 1)
    gsd = numbers_in(dataset.column("gsd"))
    usual = gsd[(gsd > 0) & dataset.training]
    if len(usual):
        sides += np.log(np.where(gsd > 0, gsd, np.median(usual)))[:, None]
    return np.asarray(sides[:, ::-1])


def gather(
    dataset: Dataset,
    embedding: EmbedOptions,
    observer: Observer,
    features: Numbers | None = None,
    pred_probs: Numbers | None = None,
    pixels_in: Path | None = None,
    files: list[Content] | None = None,
    backbone: Backbone | None = None,
    memory: InMemory | None = None,
    embeds: bool = True,
) -> Gathered:
    """Read the numbers that the user supplied or, without any, embed the images.

    With `pixels_in`, a folder to work in, the images are decoded for fine-tuning instead. Without
    `embeds` they are only checked, and the settings are still those that a baseline would pin.
    `files`, one for each image, and `backbone` save hashing them again if they are known already.
    Tags share their image's evidence, so for them it has an entry for each image.
    """
    read_pred_probs = read_tag_probabilities if dataset.has_tags else read_probabilities
    dataset = dataset.whole_images
    if features is None and pred_probs is None:
        backbone = backbone or backbone_for(embedding, pixels_in)
        return _from_images(dataset, backbone, embedding, pixels_in, files, embeds, observer)
    if pixels_in is not None:
        raise InputError(
            "--probe finetune trains on the images, and has no use for --features or "
            "--pred-probs. Leave out one or the other."
        )
    faults = box_faults(dataset) if dataset.has_objects else [""] * len(dataset)
    evidence = replace(
        bare_evidence(dataset, faults),
        features=None if features is None else read_features(features, dataset, observer, memory),
        probabilities=None if pred_probs is None else read_pred_probs(pred_probs, dataset, memory),
    )
    named = {"features": features, "pred_probs": pred_probs}
    settings = {
        name: str(given) if is_path(given) else "in memory"
        for name, given in named.items()
        if given is not None
    }
    return Gathered(evidence, faults, None, settings)


def gather_with_copies(
    dataset: Dataset,
    embedding: EmbedOptions,
    observer: Observer,
    features: AnyPath | None = None,
    pixels_in: Path | None = None,
) -> Gathered:
    """Gather the evidence, and search the images for copies."""
    files = identify(dataset.image_files, observer, embedding)
    gathered = gather(dataset, embedding, observer, features, pixels_in=pixels_in, files=files)
    rendering = gathered.rendering or Rendering(embedding.bands, embedding.pixel_range)
    copies = find_copies(files, rendering, embedding.cache_dir, observer)
    return replace(gathered, evidence=with_copies(gathered.evidence, dataset, copies))


def with_copies(evidence: Evidence, dataset: Dataset, copies: Copies) -> Evidence:
    """Hold out together the copies of an image, or of a scene and its boxes."""
    if not copies.image_count:
        return evidence
    if not dataset.has_objects:
        # Images that only may be copies must not make a class too small to judge.
        groups, labels = copies.hold_out_groups(), evidence.labels
        distinct = pd.Series(groups).where(dataset.training).groupby(labels).transform("nunique")
        needed = np.isin(groups, groups[(distinct < MIN_CLASS_SIZE) & (labels >= 0)])
        return replace(
            evidence, copies=np.where(needed, -1 - copies.groups(Kind.AUGMENTED), groups)
        )
    return replace(
        evidence,
        copies=same_objects(copies, dataset),
        groups=join_groupings(evidence.groups, copies.groups(Kind.AUGMENTED)[dataset.image_of]),
    )


def backbone_for(options: EmbedOptions, pixels_in: Path | None) -> Backbone:
    return resolve_backbone(options, FINETUNED_BACKBONE if pixels_in else None)


def _from_images(
    dataset: Dataset,
    backbone: Backbone,
    options: EmbedOptions,
    pixels_in: Path | None,
    files: list[Content] | None,
    embeds: bool,
    observer: Observer,
) -> Gathered:
    files = files or identify(dataset.image_files, observer, options)
    contents = identify_samples(dataset, observer, files)
    faults = [content.fault for content in contents]
    _require_most(dataset, faults)
    rendering = choose_rendering(contents, dataset.training, options, observer)
    settings = {**backbone.settings, "precision": None, **rendering.settings}
    if not embeds:
        return Gathered(bare_evidence(dataset, faults), faults, rendering, settings)
    features: Rows | None = None
    pixels = None
    if pixels_in is None:
        embedder = Embedder(backbone, rendering, options, observer, with_prints=True)
        settings["precision"], embedded = embedder.precision, embedder.stream(contents)
        features, extremes, faults = embedded.features, embedded.extremes, embedded.faults
    else:
        settings["precision"] = float_precision(options, observer)
        decoded = decode_all(contents, backbone.side_px, rendering, pixels_in, observer)
        pixels, extremes, faults = decoded.pixels, decoded.extremes, decoded.faults
    _require_most(dataset, faults)
    for what, chosen in (
        ("unreadable", ["" if lacks_codec(fault) else fault for fault in faults]),
        ("not judged, and kept", [fault if lacks_codec(fault) else "" for fault in faults]),
    ):
        if lost := _unreadable_files(dataset, chosen):
            observer.warn(f"{len(lost):,} {what}: {listing(lost, 3, '; ')}")
    evidence = replace(
        bare_evidence(dataset, faults),
        features=features,
        extremes=extremes,
        digests=[content.digest for content in contents],
        standardise=True,
    )
    return Gathered(evidence, faults, rendering, settings, backbone, pixels, contents=contents)


def share_embedding(
    dataset: Dataset,
    files: list[Content],
    backbone: Backbone,
    options: EmbedOptions,
    processes: ProcessGroup,
    observer: Observer,
) -> None:
    """Fill the cache together with the other processes, for `gather` to find."""
    contents = identify_samples(dataset, observer, files)
    rendering = choose_rendering(contents, dataset.training, options, observer)
    Embedder(backbone, rendering, options, observer).embed_share(contents, processes)


def _unreadable_files(dataset: Dataset, faults: list[str]) -> list[str]:
    found = {
        file: fault
        for file, fault in zip(dataset.files, faults, strict=True)
        if fault and not geometry.is_box_fault(fault)
    }
    return [f"{file} ({fault})" for file, fault in found.items()]


def _require_most(dataset: Dataset, faults: list[str]) -> None:
    advice = "Check the files."
    if any(map(lacks_codec, set(faults))):
        advice = "Convert the images to PNG, JPEG or TIFF, or pass your own --features."
    elif dataset.format == "manifest":
        start = "the current folder" if dataset.lines is None else "the manifest's folder"
        advice = f"A path must be absolute, or relative to {start}. Or pass --images DIR."
    lost = _unreadable_files(dataset, faults)
    require_most_readable(lost, len(set(dataset.files)), dataset.source, advice)
