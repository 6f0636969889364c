"""The steps of the check, in order."""

from dataclasses import replace

import numpy as np

from labelclean.arrays import Ints, Mask
from labelclean.boxes import shapes, systematic
from labelclean.boxes.examples import Placed
from labelclean.boxes.findings import KINDS, BoxFindings, Detections, SystematicFault
from labelclean.boxes.sample import choose_sample, shortage
from labelclean.boxes.scenes import NEW, Scenes
from labelclean.boxes.tokens import TokenSource
from labelclean.dataset.contents import Content, image_sizes
from labelclean.dataset.images import Rendering
from labelclean.dataset.table import SPLITS, Dataset
from labelclean.probe.backbones import Backbone, resolve_backbone
from labelclean.runtime.observer import Observer
from labelclean.settings import EmbedOptions


def check_boxes(
    dataset: Dataset,
    files: list[Content],
    rendering: Rendering,
    options: EmbedOptions,
    observer: Observer,
    *,
    seed: int = 0,
    backbone: Backbone | None = None,
    image_groups: Ints | None = None,
    new_images: Mask | None = None,
    vouched: Mask | None = None,
    detections: Detections | None = None,
) -> BoxFindings:
    """Look for missing, loose and spurious boxes in every split, learning from the training one.

    `files` has an entry for each image. `image_groups` joins images that must be held out
    together, beyond the dataset's own groups: pass the copies. `new_images` are judged as one
    batch, and are not learnt from if the others suffice. A `vouched` annotation is never a finding.
    """
    backbone = backbone or resolve_backbone(options)
    if backbone.native is None:
        return _unchecked(
            f"it needs a DINOv2 backbone's patch tokens, and {backbone.name} has none"
        )
    count = len(dataset.images)
    scenes = Scenes.of(
        dataset,
        files,
        image_sizes(dataset.image_files, observer),
        np.arange(count) if image_groups is None else image_groups,
        np.zeros(count, dtype=bool) if new_images is None else new_images,
        np.zeros(len(dataset), dtype=bool) if vouched is None else vouched,
        seed,
    )
    is_training = dataset.image_splits[scenes.images] == 0
    # Boxes that lie outside their images may be the sign of a fault that all boxes share.
    if shortage(replace(scenes, is_judged=np.ones_like(scenes.is_judged)), is_training):
        return _unchecked(shortage(scenes, is_training))
    source = TokenSource(backbone, rendering, options, observer)
    faults = _shared_faults(scenes, count, source)
    is_sound = ~np.any([np.zeros(count, dtype=bool), *(f.images for f in faults)], axis=0)
    wanted = is_sound[scenes.images]
    if shortage(scenes, wanted & (scenes.parts == 0)):
        scenes = replace(scenes, parts=dataset.image_splits[scenes.images])
    if reason := shortage(scenes, wanted & is_training):
        reason = (
            "the fault that the training boxes share must be mended first" if faults else reason
        )
        return replace(_unchecked(reason), faults=faults)

    from labelclean.boxes.evidence import Scored, gather
    from labelclean.boxes.judging import judge

    own = None
    if detections is not None:
        homes, boxes = (
            scenes.of_images(count)[detections.images],
            shapes.from_corners(detections.corners),
        )
        order = np.lexsort((detections.confidences, *boxes.T, homes))
        order = order[(homes[order] >= 0) & (shapes.sizes(boxes[order]) > 0)]
        own = Scored(Placed(boxes, homes).take(order), detections.confidences[order])
    sample = choose_sample(scenes, wanted & (scenes.parts == 0))
    evidence = gather(scenes, sample, wanted, own, source, observer)
    return replace(judge(scenes, sample, evidence), faults=faults)


def _unchecked(reason: str) -> BoxFindings:
    return BoxFindings(not_checked=dict.fromkeys(KINDS, reason))


def _shared_faults(scenes: Scenes, count: int, source: TokenSource) -> tuple[SystematicFault, ...]:
    """Test each split, and the new images. A fault of them all is one fault."""
    faults, tested = [], 0
    for part in np.unique(scenes.parts).tolist():
        own = np.flatnonzero(scenes.parts == part)
        tested += systematic.can_tell(scenes, own)
        if found := systematic.diagnose(scenes, own, source):
            images = np.isin(np.arange(count), scenes.images[own])
            scope = "new" if part == NEW else SPLITS[part]
            faults.append(SystematicFault(found.cause, images, scope, found.agreement))
    if faults and len(faults) == tested:
        return (replace(faults[0], images=np.ones(count, dtype=bool), scope="dataset"),)
    return tuple(faults)
