"""Gathering what the methods work from: a dataset's embeddings, or the user's own numbers."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from labelclean.dataset.contents import Content, identify
from labelclean.dataset.images import Rendering
from labelclean.dataset.scaling import choose_rendering
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError
from labelclean.methods.judging import Evidence
from labelclean.probe.backbones import resolve_backbone
from labelclean.probe.embedding import embed
from labelclean.probe.supplied import read_features, read_probabilities
from labelclean.runtime.observer import Observer
from labelclean.settings import AnyPath, EmbedOptions
from labelclean.wording import listing


@dataclass(frozen=True)
class Gathered:
    """Evidence, and how it was come by."""

    evidence: Evidence
    faults: list[str]  # for each row, why it cannot be read, or ""
    rendering: Rendering | None  # None where no image was decoded
    settings: dict[str, Any] = field(default_factory=dict)


def gather(
    dataset: Dataset,
    embedding: EmbedOptions,
    observer: Observer,
    features: AnyPath | None = None,
    pred_probs: AnyPath | None = None,
) -> Gathered:
    """Read the numbers that the user supplied or, without any, embed the images."""
    bare = Evidence(
        labels=dataset.labels,
        class_count=len(dataset.classes),
        splits=dataset.splits,
        groups=dataset.groups,
        readable=np.ones(len(dataset), dtype=bool),
    )
    if features is None and pred_probs is None:
        return _embedded(dataset, bare, embedding, observer)
    evidence = replace(
        bare,
        features=None if features is None else read_features(Path(features), dataset),
        probabilities=None if pred_probs is None else read_probabilities(Path(pred_probs), dataset),
    )
    named = {"features": features, "pred_probs": pred_probs}
    settings = {name: str(file) for name, file in named.items() if file is not None}
    return Gathered(evidence, [""] * len(dataset), None, settings)


def read_contents(dataset: Dataset, observer: Observer) -> list[Content]:
    """Identify the dataset's files, and stop if most cannot be found."""
    contents = identify(dataset.files, observer)
    _require_most(dataset, [content.fault for content in contents])
    return contents


def _embedded(
    dataset: Dataset, bare: Evidence, options: EmbedOptions, observer: Observer
) -> Gathered:
    backbone = resolve_backbone(options)
    contents = read_contents(dataset, observer)
    rendering = choose_rendering(contents, dataset.training, options, observer)
    embeddings = embed(contents, backbone, rendering, options, observer)
    _require_most(dataset, embeddings.faults)
    if unreadable := _describe_faults(dataset, embeddings.faults):
        observer.warn(f"{len(unreadable):,} unreadable: {listing(unreadable, 3, '; ')}")
    evidence = replace(
        bare,
        readable=np.array([not fault for fault in embeddings.faults]),
        features=embeddings.features,
        thumbnails=embeddings.thumbnails,
        digests=[content.digest for content in contents],
        standardise=True,
    )
    settings = {
        "backbone": backbone.name,
        "weights_sha256": backbone.weights_sha256,
        "input_size": backbone.side_px,
        "precision": options.precision,
        "bands": rendering.bands and list(rendering.bands),
        "pixel_range": rendering.pixel_range and list(rendering.pixel_range),
    }
    return Gathered(evidence, embeddings.faults, rendering, settings)


def _describe_faults(dataset: Dataset, faults: list[str]) -> list[str]:
    return [f"{file} ({fault})" for file, fault in zip(dataset.files, faults, strict=True) if fault]


def _require_most(dataset: Dataset, faults: list[str]) -> None:
    unreadable = _describe_faults(dataset, faults)
    if 2 * len(unreadable) > len(dataset):
        advice = "Check the files."
        if dataset.format == "manifest":
            advice = "A path must be absolute, or relative to the manifest's folder."
        raise InputError(
            f"{dataset.source}: {len(unreadable):,} of {len(dataset):,} images cannot be read. "
            f"The first that was tried: {unreadable[0]}. {advice}"
        )
