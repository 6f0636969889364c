"""The steps that `detect` and `check` share: reading, gathering evidence, judging and writing."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Ints, Mask
from labelclean.cleaning import summary
from labelclean.cleaning.evidence import (
    Gathered,
    backbone_for,
    gather,
    share_embedding,
    with_copies,
)
from labelclean.cleaning.guards import require_apart, require_room
from labelclean.cleaning.saved_runs import open_run
from labelclean.cleaning.trainers import Workshop
from labelclean.copies import Copies, find_copies
from labelclean.dataset.contents import Content, for_each_file, identify
from labelclean.dataset.images import Rendering
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.errors import InputError
from labelclean.formats import read_dataset
from labelclean.methods import METHODS
from labelclean.methods.contract import Records
from labelclean.methods.indexing import MIN_CLASS_SIZE, Evidence, among, index_labels
from labelclean.methods.judging import Judgement, judge
from labelclean.probe.backbones import Backbone
from labelclean.rules.baseline import Changes
from labelclean.rules.decisions import read_decisions
from labelclean.rules.identity import numbered_copies, sample_keys
from labelclean.rules.review import Review, review
from labelclean.runtime.observer import Observer, Recorder
from labelclean.runtime.output import OutputFolder
from labelclean.runtime.processes import Team
from labelclean.settings import (
    Action,
    AnyPath,
    EmbedOptions,
    MethodName,
    MethodOptions,
    ReadOptions,
    TrainOptions,
    each_path,
    require_choice,
    require_range,
)
from labelclean.wording import counted, listing


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments that `detect` documents."""

    method: MethodName
    action: Action | None
    features: AnyPath | None
    pred_probs: AnyPath | None
    from_train: AnyPath | None
    decisions: AnyPath | Sequence[AnyPath]
    report_limit: int
    seed: int
    reading: ReadOptions
    embedding: EmbedOptions
    training: TrainOptions
    parameters: MethodOptions

    def __post_init__(self) -> None:
        require_choice("--method", self.method, MethodName)
        if self.action is not None:
            require_choice("--action", self.action, Action)
        require_range("--seed", self.seed, 0)
        require_range("--report-limit", self.report_limit, 0, 100_000)
        if self.pred_probs and not self.from_train and self.method not in ("posterior", "cl"):
            raise InputError(
                f"--method {self.method} watches a model train, so it cannot use --pred-probs. "
                "Pass --features instead, or choose posterior or cl."
            )

    @property
    def decision_files(self) -> Sequence[AnyPath]:
        return each_path(self.decisions)


class Examination:
    """One dataset under one request. Each costly step runs once, when it is first needed."""

    def __init__(
        self, data: AnyPath | None, request: Request, folder: OutputFolder, observer: Recorder
    ) -> None:
        self.folder, self.observer = folder, observer
        self._run = None if request.from_train is None else open_run(Path(request.from_train))
        if self._run is not None:
            if request.features or request.pred_probs or request.training != TrainOptions():
                observer.info("With --from-train, options for features and training are not used.")
            self._run.require(request.method)
            parameters = self._run.options(request.parameters)
            request = replace(request, features=None, pred_probs=None, parameters=parameters)
            if data is None:
                reading = ReadOptions(group_regex=self._run.summary["settings"]["group_regex"])
                data, request = self._run.manifest, replace(request, reading=reading)
        self.request = request
        self.whole = read_dataset("." if data is None else data, request.reading, observer)
        self.samples = self.whole.samples()
        self.sample_rows = np.flatnonzero(self.whole.is_sample)
        self.workshop = Workshop(request.training, request.embedding, folder, observer)
        self._uses_images = not (request.features or request.pred_probs or request.from_train)

    @cached_property
    def _backbone(self) -> Backbone | None:
        if not self._uses_images:
            return None
        return backbone_for(self.request.embedding, self.workshop.pixels_in)

    @property
    def foreseen(self) -> dict[str, Any]:
        """The settings that are known before any image is read."""
        network = self._backbone.settings if self._backbone else {}
        return {"method": self.request.method, **network}

    def prepare(self, names: Sequence[str], *inputs: AnyPath | None) -> None:
        """Check the output folder before any long work. Under torchrun, share that work out."""
        request, team = self.request, Team.from_environment()
        if request.method != "posterior":
            require_room(self.samples)
        require_apart(self.folder, self.samples)
        own = (self.samples.source, request.features, request.pred_probs, *request.decision_files)
        self.folder.reserve(names, (*own, *inputs))
        if team.size > 1 and self.workshop.pixels_in is None and (backbone := self._backbone):
            with team.joined():
                paths = list(dict.fromkeys(self.whole.files))
                found = team.gathered(identify(list(team.share(paths)), self.observer))
                by_path = dict(zip(paths, found, strict=True))
                self.files = [by_path[path] for path in self.whole.files]
                files = [self.files[row] for row in self.sample_rows]
                share_embedding(
                    self.samples, files, backbone, request.embedding, team, self.observer
                )
        if not team.leads:
            raise SystemExit(0)

    @cached_property
    def files(self) -> list[Content]:
        return identify(self.whole.files, self.observer)

    @cached_property
    def keys(self) -> list[str]:
        return sample_keys(self.whole, self.files)

    def identities(self, rows: Ints) -> pd.DataFrame:
        """Return what decisions on these rows would be known by, reading no more than it must."""
        if "files" in self.__dict__:
            return numbered_copies(self.whole, self.keys).iloc[rows]
        files = pd.Series(self.whole.files, dtype=str)
        chosen = files.isin(files.iloc[rows]).to_numpy()
        if sizes := set(map(_size_of, files.iloc[rows])) - {None}:  # only these can be copies
            chosen = (
                files.map(for_each_file(_size_of, files, Observer())).isin(sizes).to_numpy()
                | chosen
            )
        part = self.whole.select(chosen)
        keys = sample_keys(part, identify(part.files, Observer()))
        return numbered_copies(part, keys).set_axis(np.flatnonzero(chosen)).loc[rows]

    @cached_property
    def review(self) -> Review:
        if not (files := self.request.decision_files):
            return review(self.whole, [], [])
        found = review(self.whole, self.keys, read_decisions(files, self.whole, self.keys))
        self.observer.info(f"Decisions settle {counted(int(found.decided.sum()), 'sample')}")
        for note in _notes_on(found, self.whole):
            self.observer.warn(note)
        return found

    @cached_property
    def reviewed(self) -> Dataset:
        """The samples, under the labels that decisions give them."""
        if not self.review.decided.any():
            return self.samples
        return self.samples.relabelled(self.review.labels[self.sample_rows])

    @cached_property
    def _gathering(self) -> tuple[Gathered, Records | None]:
        if self._run is not None:
            return self._run.evidence(self.samples, self.observer)
        request, files = self.request, None
        if self._uses_images:
            files = [self.files[row] for row in self.sample_rows]
        supplied = (
            request.features,
            request.pred_probs,
            self.workshop.pixels_in,
            files,
            self._backbone,
        )
        return gather(self.samples, request.embedding, self.observer, *supplied), None

    @property
    def gathered(self) -> Gathered:
        return self._gathering[0]

    @property
    def rendering(self) -> Rendering:
        embedding = self.request.embedding
        return self.gathered.rendering or Rendering(embedding.bands, embedding.pixel_range)

    @cached_property
    def copies(self) -> Copies:
        cache_dir = self.request.embedding.cache_dir
        return find_copies(self.files, self.rendering, cache_dir, self.observer)

    def judge(self, changes: Changes | None = None) -> tuple[Judgement, dict[str, Any]]:
        """Return the method's judgement, and the settings that led to it."""
        request, method = self.request, METHODS[self.request.method]
        trusted = self.review.decided[self.sample_rows] & (self.reviewed.labels >= 0)
        gathered, saved = self._gathering
        labels = np.where(self.samples.ignored, -1, self.reviewed.labels)
        evidence = replace(
            gathered.evidence,
            labels=labels,
            trusted=trusted & (labels >= 0),
            original_labels=pd.Index(self.reviewed.classes).get_indexer(
                pd.Index(self.samples.rows["label"])
            ),
        )
        if self._uses_images:
            evidence = with_copies(evidence, self.samples, self.copies.select(self.sample_rows))
        if changes is not None:
            added, edited = (
                rows[self.sample_rows] & ~trusted for rows in (changes.added, changes.edited)
            )
            evidence = _holding_out(evidence, added, edited, self.observer)
        indexed = index_labels(evidence, method.sees_small_classes)
        if saved is None:
            trainer = self.workshop.trainer(gathered, indexed, request.seed)
            records = method.record(indexed.task, trainer, request.parameters)
        else:
            records = {name: values[indexed.samples] for name, values in saved.items()}
            if "pred_probs" in records:
                records["pred_probs"] = among(records["pred_probs"], indexed.classes)
        judgement = judge(method, indexed, records, request.parameters, self.observer)
        for caution in summary.cautions(self.reviewed, judgement):
            self.observer.warn(caution)
        return judgement, {
            "seed": request.seed,
            "group_regex": request.reading.group_regex,
            **(self.workshop.settings if records and saved is None else {}),
            **gathered.settings,
            **(asdict(request.parameters) if request.method != "posterior" else {}),
        }


def _size_of(file: str) -> int | None:
    return os.path.getsize(file) if os.path.isfile(file) else None


def _holding_out(evidence: Evidence, added: Mask, edited: Mask, observer: Observer) -> Evidence:
    """Give the added and the edited samples splits of their own, which nothing is learnt from.

    A class that was too small to learn from before has only its new samples to go by.
    """
    usable = evidence.readable & (evidence.labels >= 0)
    for_learning = evidence.splits == evidence.splits[usable].min(initial=len(SPLITS))
    before = evidence.labels[usable & for_learning & ~added & ~edited]
    is_known = np.bincount(before, minlength=evidence.class_count) >= MIN_CLASS_SIZE
    if is_known.sum() < 2:
        observer.warn(
            "Too few samples are as they were in the baseline, so the changed ones are judged by "
            "each other."
        )
        return evidence
    held = is_known[evidence.labels] | ~for_learning
    own_splits = (len(SPLITS), len(SPLITS) + 1)
    return replace(
        evidence, splits=np.select([added & held, edited & held], own_splits, evidence.splits)
    )


def _notes_on(found: Review, dataset: Dataset) -> Iterator[str]:
    paths = dataset.rows["path"]
    if stale := [f"{paths.iloc[row]} ({reason})" for _, row, reason in found.stale]:
        yield f"Not applied: {counted(len(stale), 'stale decision')}, on {listing(stale, 3, '; ')}"
    if found.unmatched:
        yield f"No sample of this dataset fits {counted(found.unmatched, 'decision')}."
    if contradicted := paths[found.contradicted].tolist():
        yield (
            f"A decision overrules the label given since to {listing(contradicted, 3)}. "
            "To keep that label, remove the decision."
        )
