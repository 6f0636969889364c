"""The baseline: a dataset's samples, findings and settings, as they were when it was accepted.

It is one sorted line of tab-separated fields for each, so that git shows and merges it well.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from labelclean.arrays import Floats, Ints, Mask
from labelclean.dataset.box_cells import Corners, box_in
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.errors import InputError, refuse_faults
from labelclean.probe.backbones import effort_of
from labelclean.rules.identity import KEY, Keys, image_key, tag_key
from labelclean.rules.placements import are_near
from labelclean.settings import EmbedOptions

FORMAT_VERSION = 2  # version 1 has the same lines, written under fewer rules
PINNED = ("method", "backbone", "weights_sha256", "input_size", "bands", "pixel_range")
RECORDED = (*PINNED, "effort", "precision")  # the last two may differ from run to run

_HEADING = (
    "# labelclean baseline. To accept the dataset as it is: labelclean check --update-baseline"
)
_FEWEST_EMPTIED = 10
_UPDATE = "Pass --update-baseline to write it anew."

Sample = tuple[str, str, str]  # key, split, label

_SAME, _MOVED, _EDITED, _ADDED = range(4)
_FIELDS_SHARED = {_SAME: slice(3), _MOVED: slice(0, 3, 2), _EDITED: slice(1)}


@dataclass(frozen=True)
class Changes:
    """How a dataset differs from the baseline. An annotation is added, edited or moved, or none."""

    added: Mask
    edited: Mask  # given another label
    moved: Mask  # to another split
    new_images: Mask  # in which nothing is as it was
    thinned_images: Mask  # that have fewer boxes than they had
    counts: dict[str, int]  # of the samples added, edited, moved and removed
    removed: list[str]  # keys
    earlier_count: int  # of the baseline's samples
    emptied: list[tuple[str, str, int]]  # classes that are mostly another old one now, and how many
    known: frozenset[tuple[str, str]]  # findings, by rule and key
    version: int  # of the baseline's format, which tells what rules it was made with

    @property
    def touched(self) -> Mask:
        return self.added | self.edited | self.moved

    def lost(self, key: str) -> bool:
        """Say whether the baseline had this sample, and it is gone."""
        return key in self._removed

    @cached_property
    def _removed(self) -> frozenset[str]:
        return frozenset(self.removed)

    def knows_places(self, rule: str, keys: Keys, images: Ints, corners: Floats) -> Mask:
        """Say at which of these places, give or take a little, the rule had a finding."""
        return are_near(corners, images, lambda n: self._places.get((rule, keys.images[n]), ()))

    @cached_property
    def _places(self) -> dict[tuple[str, str], list[Corners]]:
        places: dict[tuple[str, str], list[Corners]] = defaultdict(list)
        for rule, key in self.known:
            image, _, box = key.partition("@")
            with suppress(ValueError):  # most findings are at no place
                places[rule, image] += [box_in(box)] if box else []
        return places


@dataclass(frozen=True)
class Baseline:
    file: Path
    version: int
    settings: dict[str, Any]
    samples: list[Sample]
    findings: dict[tuple[str, str], str]  # notes, by rule and key

    def completing(self, options: EmbedOptions) -> EmbedOptions:
        """Fill in the pinned settings that the user has not given."""
        pinned = {name: self.settings.get(name) for name in ("bands", "pixel_range")}
        network = {name: self.settings.get(name) for name in ("backbone", "input_size")}
        effort = self.settings.get("effort") or effort_of(*network.values())
        if options.effort in (None, effort) and options.backbone in (None, network["backbone"]):
            pinned |= network | {"effort": effort}
        missing: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in pinned.items()
            if getattr(options, name) is None
        }
        return replace(options, **missing)

    def require_same(self, settings: dict[str, Any]) -> None:
        """Findings made under other settings cannot be compared with these."""
        for name in PINNED:
            then, now = self.settings.get(name), settings.get(name)
            if then != now and (then is not None or name != "pixel_range"):
                then, now = ("none" if value is None else value for value in (then, now))
                option = name.removesuffix("_sha256").replace("_", "-")
                option += " and --effort" * (name in ("backbone", "input_size"))
                raise InputError(
                    f"{self.file} pins {name} to {then}, and this run has {now}. Use the same "
                    f"--{option}, or pass --update-baseline to change it."
                )

    def compare(self, dataset: Dataset, keys: Keys) -> Changes:
        """Pair the dataset's samples with the baseline's, the closest matches first."""
        now = _samples(dataset, keys)
        if dataset.has_tags:
            left = _with_tags_renamed(self.samples, now)
        else:
            renamed = _renamed_classes(self.samples, now)
            left = [(key, split, renamed.get(label, label)) for key, split, label in self.samples]
        rows, matches = list(range(len(now))), np.full(len(now), _ADDED)
        sizes, edits = Counter(label for _, _, label in left), Counter[tuple[str, str]]()
        for closeness, fields in _FIELDS_SHARED.items():
            waiting = defaultdict(list)
            for sample in left:
                waiting[sample[fields]].append(sample)
            for row in rows:
                if partners := waiting.get(now[row][fields]):
                    edits[partners.pop()[2], now[row][2]] += closeness == _EDITED
                    matches[row] = closeness
            left = [sample for samples in waiting.values() for sample in samples]
            rows = np.flatnonzero(matches == _ADDED).tolist()
        emptied = [
            (old, new, count)
            for (old, new), count in edits.items()
            if old and new and new in sizes and count >= max(_FEWEST_EMPTIED, sizes[old] / 2)
        ]
        removed = [key for key, _, _ in left]
        if dataset.has_several:
            # An image without objects has a line of its own, which comes and goes as boxes do.
            before, after = ({image_key(s[0]) for s in each} for each in (self.samples, now))
            matches[[row for row in rows if row >= len(dataset) and now[row][0] in before]] = _SAME
            removed = [key for key in removed if key not in after]
        of_annotations, of_empty_images = np.split(matches, [len(dataset)])
        new_images = ~dataset.images_with(of_annotations == _SAME)
        new_images[dataset.image_is_empty] = of_empty_images != _SAME
        if dataset.has_tags:  # an image is not new because its tags are
            earlier = {(image_key(key), split) for key, split, _ in self.samples}
            pairs = zip(keys.images, dataset.image_splits.tolist(), strict=True)
            new_images = np.array([(key, SPLITS[split]) not in earlier for key, split in pairs])
        lost = Counter(image_key(key) for key in removed if "-" in key)
        gained = np.bincount(dataset.image_of[of_annotations == _ADDED], minlength=len(new_images))
        kinds = {"added": _ADDED, "edited": _EDITED, "moved": _MOVED}
        counts = {name: int((matches == kind).sum()) for name, kind in kinds.items()}
        return Changes(
            added=of_annotations == _ADDED,
            edited=of_annotations == _EDITED,
            moved=of_annotations == _MOVED,
            new_images=new_images,
            thinned_images=np.array([lost[key] for key in keys.images] if lost else 0) > gained,
            counts=counts | {"removed": len(removed)},
            removed=removed,
            earlier_count=len(self.samples),
            emptied=emptied,
            known=frozenset(self.findings),
            version=self.version,
        )


def read_baseline(file: Path) -> Baseline:
    """Read a baseline, and list every faulty line."""
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    except FileNotFoundError as error:
        raise InputError(f"{file}: no such file. Pass --update-baseline to make it.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read as a baseline: {error}") from error
    if not lines[0].startswith(_HEADING.partition(".")[0]):
        raise InputError(f"{file} is not a labelclean baseline. Name another file.")
    versions = {line.removeprefix("format").strip() for line in lines if line.startswith("format")}
    if not versions <= set(map(str, range(1, FORMAT_VERSION + 1))):
        raise InputError(f"{file} was written by a newer labelclean. Upgrade to read it.")
    settings, samples, findings, faults = {}, [], {}, []
    parse = cache(json.loads)
    for number, line in enumerate(lines, 1):
        try:
            match line.split(maxsplit=3):
                case "sample", key, split, label if KEY.fullmatch(key) and split in SPLITS:
                    samples.append((key, split, str(parse(label))))
                case "finding", rule, key, note:
                    findings[rule, key] = str(json.loads(note))
                case "setting", name, *value if name in RECORDED:
                    settings[name] = json.loads(" ".join(value))
                case [] | ["format", _] | ["#", *_]:
                    pass
                case _:
                    raise ValueError
        except ValueError:
            is_conflict = line.startswith(("<<<<<<<", "=======", ">>>>>>>", "|||||||"))
            fault = (
                "a merge conflict is unresolved"
                if is_conflict
                else f"{line[:80]!r} is not understood"
            )
            faults.append(f"{file}:{number}: {fault}.")
    refuse_faults(faults, f"Mend the file, or delete it. {_UPDATE}")
    return Baseline(file, min(map(int, versions), default=1), settings, samples, findings)


def write_baseline(
    file: Path,
    dataset: Dataset,
    keys: Keys,
    findings: Iterable[tuple[str, str, str]],
    settings: dict[str, Any],
) -> None:
    """Replace the file, whole or not at all. A finding is a rule, a key and a note to people."""
    quoted = cache(lambda value: json.dumps(value, ensure_ascii=False))
    lines = [_HEADING, f"format\t{FORMAT_VERSION}"]
    lines += {f"finding\t{rule}\t{key}\t{quoted(note)}" for rule, key, note in findings}
    lines += [
        f"sample\t{k}\t{split}\t{quoted(label)}" for k, split, label in _samples(dataset, keys)
    ]
    lines += [f"setting\t{name}\t{json.dumps(settings.get(name))}" for name in RECORDED]
    target = file.resolve()
    scratch = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_text("\n".join(sorted(lines)) + "\n", encoding="utf-8", newline="\n")
        os.replace(scratch, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {file}: {error.strerror}. Name another --baseline."
        ) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def _samples(dataset: Dataset, keys: Keys) -> list[Sample]:
    """List the annotations, and then the images that have none.

    An ignored object is not judged, so it counts as edited once it no longer is ignored.
    """
    splits = np.array(SPLITS, dtype=object)[dataset.image_splits]
    labels = dataset.annotations["label"].mask(dataset.ignored, "").tolist()
    empty = [(keys.images[n], splits[n], "") for n in np.flatnonzero(dataset.image_is_empty)]
    return [*zip(keys.annotations, splits[dataset.image_of], labels, strict=True), *empty]


def _with_tags_renamed(before: list[Sample], now: list[Sample]) -> list[Sample]:
    """A tag is renamed if it has gone, and a new one is on just the same old images."""
    shared = {image_key(s[0]) for s in before} & {image_key(s[0]) for s in now}
    old, new = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for samples, images in ((before, old), (now, new)):
        for key, _, tag in samples:
            images[tag] |= {image_key(key)} & shared
    fresh = {frozenset(on): tag for tag, on in new.items() if tag and on and tag not in old}
    names = {t: fresh.get(frozenset(on)) for t, on in old.items() if t and t not in new}
    return [
        (tag_key(image_key(key), name), split, name)
        if (name := names.get(tag))
        else (key, split, tag)
        for key, split, tag in before
    ]


def _renamed_classes(before: list[Sample], now: list[Sample]) -> dict[str, str]:
    """A class is renamed if it has gone, and all that is left of it has one name that is new."""
    old, new = ({label for _, _, label in samples} - {""} for samples in (before, now))
    gone, fresh = old - new, new - old
    if not (gone and fresh):
        return {}
    was = {key: label for key, _, label in before if label in gone}
    moves = {(was[key], label) for key, _, label in now if key in was}
    sources, targets = (Counter(move[side] for move in moves) for side in (0, 1))
    return {a: b for a, b in moves if b in fresh and sources[a] == targets[b] == 1}
