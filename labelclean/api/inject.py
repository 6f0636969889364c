"""Building a noisy dataset whose true labels are known."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from labelclean import noise
from labelclean.arrays import Ints, join_groupings
from labelclean.boxes import KINDS
from labelclean.cleaning.evidence import gather
from labelclean.cleaning.guards import require_apart
from labelclean.cleaning.planted_boxes import plant_boxes
from labelclean.cleaning.planted_regions import plant_regions, require_plantable_regions
from labelclean.cleaning.planted_tags import plant_tags, require_plantable_tags
from labelclean.dataset.contents import identify
from labelclean.dataset.regions import refuse_masks
from labelclean.dataset.table import Dataset
from labelclean.dataset.tabular import write_exact
from labelclean.dataset.tags import refuse_tags
from labelclean.errors import InputError
from labelclean.formats import read_dataset
from labelclean.formats.manifest import MANIFEST_NAME
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder, write_json
from labelclean.sampling import long_tail, stratified_parts
from labelclean.settings import (
    AnyPath,
    EmbedOptions,
    NoiseType,
    PlantedType,
    ReadOptions,
    require_choice,
    require_range,
)
from labelclean.streaming import Rows, select
from labelclean.wording import listing

FORMAT_VERSION = 1

_SPLIT_TOLERANCE = 0.05


@dataclass(frozen=True)
class Injection:
    """What `inject` wrote. Paths in the manifest are relative to `out`, or absolute."""

    out: Path
    manifest: pd.DataFrame
    summary: dict[str, Any]  # the content of noise.json


def inject(
    data: AnyPath = ".",
    *,
    out: AnyPath | None = None,
    type: PlantedType = "uniform",
    rate: float = 0.3,
    sparsity: float = 0.75,
    imbalance: float = 1.0,
    split: tuple[float, ...] | None = None,
    features: AnyPath | None = None,
    seed: int = 0,
    reading: ReadOptions | None = None,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> Injection:
    """Plant wrong labels or faulty boxes in the training rows, and write a manifest with the truth.

    Args:
        data: Class folders, or a manifest.
        out: The folder to write into; by default `labelclean-out/inject`.
        type: How wrong labels are chosen, or which fault boxes or tags get.
        rate: The share of training labels, boxes, tags or masks to change.
        sparsity: For `asym`, the share of the other classes that a class is never mistaken for.
        imbalance: Above 1, thin the training rows until the largest class is this many times
            the smallest.
        split: Proportions for a new stratified split: train, validation and optionally test.
        features: For `instance`, the user's own features instead of the backbone's.
        seed: Seeds the split, the thinning and the noise.
        reading: How the dataset is read.
        embedding: How images become features.
        observer: Receives progress and warnings. Nothing is printed.

    Raises:
        InputError: The input cannot be used. The message says why, and what to do.
    """
    require_choice("--type", type, PlantedType)
    require_range("--rate", rate, 0, 1)
    require_range("--sparsity", sparsity, 0, 1)
    require_range("--imbalance", imbalance, 1, 1_000_000)
    require_range("--seed", seed, 0)
    recorder = Recorder(observer)
    fault = next((kind for kind in KINDS if kind == type), None)
    if fault and imbalance > 1:
        raise InputError(f"--imbalance would drop boxes too. Leave it out with --type {type}.")
    dataset = read_dataset(data, reading or ReadOptions(), recorder)
    if dataset.has_tags:
        require_plantable_tags(dataset, type, imbalance)
    elif dataset.has_regions:
        require_plantable_regions(dataset, type, imbalance)
        dataset = _from_truth(dataset, recorder)
    elif not fault:
        dataset = with_truth(dataset, recorder)
    folder = OutputFolder(out, "inject")
    require_apart(folder, dataset, writes_manifest=True)
    folder.reserve((MANIFEST_NAME, "noise.json"), inputs=(dataset.source, features))

    if split is not None:
        dataset = with_split(dataset, split, seed, recorder, embedding or EmbedOptions())
    embeddings = None
    if type == "instance":
        embeddings = gather(
            dataset, embedding or EmbedOptions(), recorder, features
        ).evidence.features
    if dataset.has_tags:
        noisy, figures = plant_tags(dataset, type, rate, seed, recorder)
    elif dataset.has_regions:
        noisy, figures = plant_regions(dataset, type, rate, seed)
    elif fault:
        noisy, figures = plant_boxes(dataset, fault, rate, seed, recorder)
    else:
        kind = cast(NoiseType, type)
        noisy, _, figures = plant(dataset, kind, rate, sparsity, imbalance, seed, embeddings)
    if hidden := figures.get("unidentifiable_classes"):
        recorder.warn(
            f"A wrong label is as frequent as the right one in {listing(hidden)}, so no method "
            "can identify the truth there. Lower --rate or --sparsity."
        )
    content = {
        "format_version": FORMAT_VERSION,
        "source": str(dataset.source),
        "type": type,
        "rate": rate,
        "sparsity": sparsity if type == "asym" else None,
        "imbalance": imbalance,
        "split": split and list(split),
        "seed": seed,
        **figures,
        "warnings": recorder.warnings,
    }
    manifest = noisy.to_rows(folder.path)
    with folder.publishing() as scratch:
        write_exact(manifest, scratch / MANIFEST_NAME)
        write_json(
            scratch / "noise.json", content, "transition" if "transition" in content else None
        )
    return Injection(folder.path, manifest, content)


def with_truth(dataset: Dataset, observer: Observer) -> Dataset:
    """Add `true_label`. Where it exists, it resets the training labels, so noise never adds up."""
    refuse_tags(dataset, "bench", "To measure the method on tags, run inject and then detect.")
    refuse_masks(dataset, "bench", "To measure the method on masks, run inject and then detect.")
    return _from_truth(dataset, observer)


def _from_truth(dataset: Dataset, observer: Observer) -> Dataset:
    labels, truth = dataset.annotations["label"], dataset.truth
    restored = (truth != labels) & dataset.training & (dataset.labels >= 0)
    if restored.any():
        observer.warn(f"{restored.sum():,} labels that were already wrong start from true_label.")
    return dataset.annotated(label=labels.mask(restored, truth), true_label=truth)


def with_split(
    dataset: Dataset,
    shares: tuple[float, ...],
    seed: int,
    observer: Observer,
    embedding: EmbedOptions,
) -> Dataset:
    """Split a dataset by class. Groups, and identical files, stay in one split."""
    if (
        len(shares) not in (2, 3)
        or not all(0 <= share < np.inf for share in shares)
        or not shares[0]
    ):
        raise InputError(
            "--split takes the proportions of training, validation and test rows. "
            "For example: --split 80/10/10"
        )
    if dataset.image_splits.any():
        raise InputError(
            f"{dataset.source} already has validation or test rows. Leave out --split to keep them."
        )
    contents = identify(dataset.image_files, observer, embedding)
    if unread := list(dict.fromkeys(content.file for content in contents if content.fault)):
        observer.warn(
            f"{len(unread):,} files cannot be read, so copies among them may fall in different "
            f"splits: {listing(unread, 2)}"
        )
    keys = [content.digest or content.file for content in contents]
    groups = join_groupings(dataset.image_groups, pd.factorize(np.array(keys, dtype=object))[0])
    # Images without objects are shared out like one more class.
    empty = np.flatnonzero(dataset.image_is_empty)
    order = np.argsort(np.r_[dataset.positions, dataset.image_positions[empty]])
    images, labels = (
        np.r_[dataset.image_of, empty][order],
        np.r_[dataset.labels, np.full(len(empty), -1)][order],
    )
    parts = stratified_parts(labels, groups[images], shares, np.random.default_rng([seed, 0]))
    realised = np.bincount(parts, minlength=len(shares)) / len(parts)
    if np.abs(realised - np.array(shares) / sum(shares)).max() > _SPLIT_TOLERANCE:
        made = "/".join(f"{100 * share:.0f}" for share in realised)
        observer.warn(f"Groups are kept whole, so the nearest split is {made}.")
    return dataset.with_splits(parts[np.unique(images, return_index=True)[1]])


def plant(
    dataset: Dataset,
    type: NoiseType,
    rate: float,
    sparsity: float,
    imbalance: float,
    seed: int,
    embeddings: Rows | None,
) -> tuple[Dataset, Ints, dict[str, Any]]:
    """Return the noisy dataset, the annotations that it keeps, and what was done."""
    thinning, corrupting = (np.random.default_rng([seed, stream]) for stream in (1, 2))
    eligible = np.flatnonzero(dataset.training & (dataset.labels >= 0) & ~dataset.ignored)
    # Rows that list one file are one image, and get one label.
    files = pd.factorize(np.array(dataset.file_keys, dtype=object)[eligible])[0]
    images = eligible[np.unique(files, return_index=True)[1]]
    present, truth = np.unique(dataset.labels[images], return_inverse=True)
    if len(present) < 2:
        raise InputError(
            f"{dataset.source}: the training rows have {len(present)} class(es). "
            "Planting wrong labels takes at least 2."
        )
    kept = long_tail(truth, imbalance, thinning) if imbalance > 1 else np.ones(len(truth), bool)
    labels = truth.copy()
    if type == "instance":
        assert embeddings is not None
        labels[kept] = noise.corrupt_by_features(
            truth[kept], select(embeddings, images[kept]), rate, corrupting
        )
    else:
        transition = (
            noise.uniform_transition(len(present), rate)
            if type == "uniform"
            else noise.asymmetric_transition(np.bincount(truth[kept]), rate, sparsity, corrupting)
        )
        labels[kept] = noise.corrupt(truth[kept], transition, rate, corrupting)

    classes = np.array(dataset.classes, dtype=object)[present]
    names = dataset.annotations["label"].to_numpy(dtype=object, copy=True)
    names[eligible] = classes[labels[files]]
    rows = np.ones(len(dataset), dtype=bool)
    rows[eligible] = kept[files]
    noisy = dataset.annotated(label=pd.Series(names, dtype=str))
    counts = noise.count_transitions(truth[kept], labels[kept], len(present))
    changed = int(counts.sum() - counts.trace())
    return (
        noisy.select(rows, dataset.images_with(rows) | dataset.image_is_empty),
        np.flatnonzero(rows),
        {
            "samples": int(rows.sum() + dataset.image_is_empty.sum()),
            "training_samples": int(counts.sum()),
            "changed": changed,
            "realised_rate": changed / int(counts.sum()),
            "removed": int((~rows).sum()),
            "classes": classes.tolist(),
            "transition": list(map(_shares, counts)),
            "unidentifiable_classes": classes[noise.unidentifiable(counts)].tolist(),
        },
    )


def _shares(counts: Ints) -> list[float]:
    """Divide counts by their sum. All zeros are one object, as there may be millions."""
    shares, present = [0.0] * len(counts), np.flatnonzero(counts)
    for column, share in zip(
        present, (counts[present] / counts.sum()).round(6).tolist(), strict=True
    ):
        shares[column] = share
    return shares
