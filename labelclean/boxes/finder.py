"""The steps of the check, in order."""

from dataclasses import replace

import numpy as np

from labelclean.arrays import Ints, Mask
from labelclean.boxes import shapes, systematic
from labelclean.boxes.findings import KINDS, BoxFindings, Detections, SystematicFault
from labelclean.boxes.sample import MOST_BOXES, choose_sample, shortage
from labelclean.boxes.scenes import NEW, Scenes
from labelclean.boxes.shapes import Placed, Scored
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
    # Each box has a crop, there are about as many of places, and the sample's boxes have copies.
    crops = 2 * len(scenes.boxes) + 3 * min(len(scenes.boxes), MOST_BOXES)
    source.expect(int(scenes.grids.prod(axis=1).sum()), crops)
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

    from labelclean.boxes.evidence import Supplied, gather
    from labelclean.boxes.judging import judge

    own = Supplied(*_placed(detections, scenes.of_images(count), wanted)) if detections else None
    sample = choose_sample(scenes, wanted & (scenes.parts == 0))
    evidence = gather(scenes, sample, wanted, own, source, observer)
    return replace(judge(scenes, sample, evidence), faults=faults)


def _unchecked(reason: str) -> BoxFindings:
    return BoxFindings(not_checked=dict.fromkeys(KINDS, reason))


def _placed(detections: Detections, scene_of: Ints, wanted: Mask) -> tuple[Scored, Ints]:
    """Put the usable detections in the scenes' order."""
    homes, boxes = scene_of[detections.images], shapes.from_corners(detections.corners)
    order = np.lexsort((detections.labels, detections.confidences, *boxes.T, homes))
    order = order[((homes >= 0) & wanted[homes] & (shapes.sizes(boxes) > 0))[order]]
    scored = Scored(Placed(boxes, homes), detections.confidences.clip(0, 1))
    return scored.take(order), detections.labels[order]


def _shared_faults(scenes: Scenes, count: int, source: TokenSource) -> tuple[SystematicFault, ...]:
    """Test each split, and the new images. A fault of them all is one fault."""
    faults, tested = [], 0
    sound: Ints = np.zeros(0, dtype=np.int64)
    for part in np.unique(scenes.parts).tolist():
        own = np.flatnonzero(scenes.parts == part)
        if not systematic.can_tell(scenes, own):
            continue
        tested += 1
        if found := systematic.diagnose(scenes, own, sound, source):
            images = np.isin(np.arange(count), scenes.images[own])
            scope = "new" if part == NEW else SPLITS[part]
            faults.append(SystematicFault(found.cause, images, scope, found.agreement))
        elif part == 0:
            sound = own
    if faults and len(faults) == tested:
        return (replace(faults[0], images=np.ones(count, dtype=bool), scope="dataset"),)
    return tuple(faults)
