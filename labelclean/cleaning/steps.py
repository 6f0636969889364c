"""The steps that `detect` and `check` share, in their order: read, gather evidence, find, fix."""

from collections.abc import Sequence, Set
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelclean.arrays import Mask, Names
from labelclean.cleaning import evidence
from labelclean.cleaning.assessment import assess, unassessed
from labelclean.cleaning.box_check import (
    check_decided_boxes,
    kinds_wanted,
    read_detections,
    without_faulty_boxes,
)
from labelclean.cleaning.breakdown import columns_named
from labelclean.cleaning.evidence import Gathered
from labelclean.cleaning.fixes import Cleaning, clean
from labelclean.cleaning.guards import (
    require_apart,
    require_judgeable,
    require_room,
    require_suited_options,
)
from labelclean.cleaning.region_assessment import assess_regions
from labelclean.cleaning.request import Request
from labelclean.cleaning.saved_runs import SavedRun, open_run
from labelclean.cleaning.second_look import first_look
from labelclean.cleaning.tag_assessment import assess_tags, require_judgeable_tags
from labelclean.cleaning.trainers import TrainerFactory
from labelclean.copies import Copies, find_copies
from labelclean.dataset.contents import Content, identify
from labelclean.dataset.geometry import is_box_fault
from labelclean.dataset.images import Rendering
from labelclean.dataset.table import Dataset
from labelclean.errors import InputError, TooLittleDataError
from labelclean.formats import read_dataset
from labelclean.formats.memory import InMemory, is_path, take
from labelclean.probe.backbones import Backbone
from labelclean.rules import registry
from labelclean.rules.baseline import Baseline, Changes
from labelclean.rules.decisions import read_decisions, still_standing
from labelclean.rules.identity import Keys, sample_keys
from labelclean.rules.problem import Problem
from labelclean.rules.returned import is_returned, read_returned
from labelclean.rules.review import Review, match_decisions
from labelclean.rules.rule import BoxCheck, Context, Need
from labelclean.runtime.observer import Observer
from labelclean.runtime.output import OutputFolder
from labelclean.runtime.processes import ProcessGroup
from labelclean.settings import AnyPath, ReadOptions, TrainOptions
from labelclean.wording import counted


@dataclass(frozen=True)
class Audit:
    """All that was found, ready to be written."""

    request: Request
    context: Context
    problems: list[Problem]
    cleaning: Cleaning
    rendering: Rendering
    settings: dict[str, Any]  # that led to it
    trainers: TrainerFactory  # whose checkpoints must last until all is written
    by: dict[str, pd.Series[str]]  # the columns that divide the figures
    memory: InMemory | None  # if the data was no file


def audit(
    request: Request,
    folder: OutputFolder,
    outputs: Sequence[str],
    observer: Observer,
    baseline: Baseline | None = None,
    baseline_file: AnyPath | None = None,
) -> Audit:
    """Find a dataset's problems. Whatever can stop the run does so before the long work."""
    severities = registry.severities(request.gate)
    rules, fixed_rules = registry.rules_to_run(severities), registry.rules_to_fix(request.fix)
    needs = {need for rule in rules for need in rule.needs}
    saved_run = None if request.from_train is None else open_run(request.from_train)
    if saved_run is not None:
        request = _with_saved_run(saved_run, request, observer)
    trainers = TrainerFactory(request.training, request.embedding, folder, observer)

    data = take(request.data, request.reading, needs_images=request.uses_images)
    memory = data if isinstance(data, InMemory) else None
    dataset = read_dataset(data or ".", request.reading, observer)
    require_suited_options(dataset, request)
    backbone = None
    if request.uses_images:
        looks_once = dataset.has_tags or dataset.has_regions
        first = request.embedding if looks_once else first_look(request)
        backbone = evidence.backbone_for(first, trainers.pixels_in)
    if baseline is not None:
        network = backbone.settings if backbone else {}
        baseline.require_same(baseline.settings | network | {"method": request.method})
    by = columns_named(dataset, request.by)
    needs -= set() if dataset.has_boxes else {"boxes"}
    require_apart(folder, dataset)
    shortage = _shortage_of_labels(dataset, request, needs)
    supplied = (request.features, request.pred_probs)
    inputs = (dataset.source, *supplied, request.predictions, baseline_file)
    folder.reserve(outputs, (*filter(is_path, inputs), *request.decisions))
    kinds = () if dataset.has_regions else kinds_wanted(severities)
    detections = read_detections(request.predictions, dataset, kinds, observer)
    embeds = "judgement" in needs or ("features" in needs and not dataset.has_several)
    embeds &= not dataset.has_regions  # those are judged on the patches of whole scenes
    shared_backbone = backbone if embeds and trainers.pixels_in is None else None
    contents = _identify(dataset, shared_backbone, request, observer)
    keys = sample_keys(dataset, contents)
    review = _review(dataset, keys, request.decisions, observer)
    changes = None if baseline is None else baseline.compare(dataset, keys)

    if saved_run is None:
        gathered = evidence.gather(
            dataset,
            request.embedding,
            observer,
            *supplied,
            trainers.pixels_in,
            contents,
            backbone,
            memory,
            embeds,
        )
    else:
        gathered = saved_run.gather(dataset, contents, observer)
    if baseline is not None:
        baseline.require_same({"method": request.method, **gathered.settings})
    options = request.embedding
    rendering = gathered.rendering or Rendering(options.bands, options.pixel_range)
    copies = None
    compares = bool(needs & {"copies", "features", "judgement", "boxes"})
    if needs & {"copies", "measures"} or (request.uses_images and (compares or "pixels" in needs)):
        copies = find_copies(contents, rendering, options.cache_dir, observer, compares)
    faults, image_faults = _faults(dataset, gathered, copies)
    boxes = check_decided_boxes(
        review, contents, changes, gathered, copies, request, kinds, detections, observer
    )
    assessment, misplaced = None, boxes.misplaced_images[dataset.image_of]
    if "judgement" in needs and dataset.has_tags:
        assessment = assess_tags(review, changes, gathered, copies, request, observer)
    elif "judgement" in needs and dataset.has_regions:
        assert copies is not None
        assessment = assess_regions(
            review, contents, changes, rendering, copies, (faults, image_faults), request, observer
        )
    elif "judgement" in needs and not (shortage or _are_all_misplaced(dataset, misplaced, changes)):
        usable = replace(gathered.evidence, readable=gathered.evidence.readable & ~misplaced)
        try:
            gathered = replace(gathered, evidence=usable)
            assessment = assess(dataset, review, changes, gathered, copies, request, trainers)
        except TooLittleDataError as error:
            shortage = error
    if assessment is None:
        skipped = _why_unjudged(boxes, shortage) if "judgement" in needs else ""
        assessment = replace(unassessed(dataset, review, faults), skipped=skipped)

    context = Context(
        dataset=dataset,
        contents=contents,
        keys=keys,
        review=review,
        changes=changes,
        options=request.gate,
        severities=severities,
        action=request.action or ("relabel" if dataset.has_objects else "drop"),
        faults=faults,
        image_faults=image_faults,
        were_decoded=gathered.rendering is not None,
        features=None if dataset.has_several else gathered.evidence.features,
        extremes=None if dataset.has_several else gathered.evidence.extremes,
        copies=copies,
        assessment=without_faulty_boxes(assessment, boxes, dataset, changes),
        boxes=boxes,
    )
    problems = registry.find_problems(context, rules)
    cleaning = clean(context, problems, fixed_rules, folder.path)
    settings = {
        "seed": request.seed,
        **({} if detections is None else {"predictions": str(request.predictions)}),
        "effort": request.embedding.effort,
        "group_regex": request.reading.group_regex,
        **assessment.settings,
        **gathered.settings,
        **(asdict(request.parameters) if request.method != "posterior" else {}),
    }
    return Audit(request, context, problems, cleaning, rendering, settings, trainers, by, memory)


def _with_saved_run(run: SavedRun, request: Request, observer: Observer) -> Request:
    """Return the request with the options that the saved run fixes."""
    if request.has_numbers or request.training != TrainOptions():
        observer.info("With --from-train, options for features and training are not used.")
    run.require(request.method)
    parameters = run.options(request.parameters)
    request = replace(request, features=None, pred_probs=None, parameters=parameters)
    if request.data is None:
        reading = ReadOptions(group_regex=run.summary["settings"]["group_regex"])
        request = replace(request, data=run.manifest, reading=reading)
    return request


def _shortage_of_labels(
    dataset: Dataset, request: Request, needs: Set[Need]
) -> TooLittleDataError | None:
    """Stop if no label can be judged. Objects of one class still have boxes to check."""
    if "judgement" not in needs or dataset.has_regions:
        return None
    try:
        (require_judgeable_tags if dataset.has_tags else require_judgeable)(dataset)
    except InputError as error:
        shortage = TooLittleDataError(
            f"{error} To check only files, boxes and copies, name those rules with --select."
        )
        if dataset.has_objects and "boxes" in needs and request.uses_images:
            return shortage
        raise shortage from error
    if request.method != "posterior":
        require_room(dataset)
    return None


def _are_all_misplaced(dataset: Dataset, misplaced: Mask, changes: Changes | None) -> bool:
    """Say whether a shared fault leaves no training box to learn the classes from."""
    unusable = misplaced if changes is None else misplaced | changes.touched
    return bool(misplaced.any() and unusable[dataset.training].all())


def _why_unjudged(boxes: BoxCheck, shortage: TooLittleDataError | None) -> str:
    """Say why no label was judged, or stop if no box could be judged either."""
    if shortage is None or boxes.open_faults:
        return "the fault that the boxes share must be mended first"
    if not boxes.checked:
        raise shortage
    return "it takes two classes with enough boxes to compare labels"


def _identify(
    dataset: Dataset, backbone: Backbone | None, request: Request, observer: Observer
) -> list[Content]:
    """Hash the images. Under torchrun, all processes do that and fill the cache; one continues."""
    group = ProcessGroup.from_environment()
    if group.size == 1:
        return identify(dataset.image_files, observer, request.embedding)
    with group.joined():
        paths = list(dict.fromkeys(dataset.image_files))
        found = group.all_gather(identify(list(group.share(paths)), observer, request.embedding))
        by_path = dict(zip(paths, found, strict=True))
        contents = [by_path[path] for path in dataset.image_files]
        if backbone is not None:
            evidence.share_embedding(
                dataset.whole_images, contents, backbone, request.embedding, group, observer
            )
    if not group.leads:
        raise SystemExit(0)
    return contents


def _faults(dataset: Dataset, gathered: Gathered, copies: Copies | None) -> tuple[Names, Names]:
    """Say why each annotation, and each image, cannot be used."""
    if dataset.has_tags:
        of_images = _faults(dataset.whole_images, gathered, copies)[1]
        return of_images[dataset.image_of], of_images
    faults = np.array(gathered.faults, dtype=object)
    of_images = np.full(len(dataset.images), "", dtype=object)
    unreadable = [n for n in np.flatnonzero(faults != "") if not is_box_fault(faults[n])]
    of_images[dataset.image_of[unreadable]] = faults[unreadable]
    if copies is not None and gathered.rendering is not None:
        # The search has decoded every image, also those from which nothing was embedded.
        searched = np.array(copies.faults, dtype=object)
        of_images = np.where(searched != "", searched, of_images)
        faults = np.where(searched[dataset.image_of] != "", searched[dataset.image_of], faults)
    return faults, of_images


def _review(dataset: Dataset, keys: Keys, files: Sequence[AnyPath], observer: Observer) -> Review:
    made = []
    for file in map(Path, files):
        if is_returned(file):
            made += read_returned(file, observer.warn)
        else:
            made += read_decisions(file, dataset, keys)
    decisions = still_standing(made)
    review = match_decisions(dataset, keys, decisions, registry.LABEL_RULES)
    if files:
        others = sum(not decision.is_on_sample for decision in decisions)
        observer.info(
            f"Decisions apply to {counted(len(review.by_item) + len(review.tags), 'sample')}"
            + f", and to {counted(others, 'problem')} of classes or files" * bool(others)
        )
    for warning in review.warnings():
        observer.warn(warning)
    return review
