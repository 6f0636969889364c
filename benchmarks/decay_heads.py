"""For `decay.py`: training a detector's head alone, on regions that were pooled once.

The backbone, pyramid and proposal network learn first, from the boxes without their classes, and
are then frozen. Each region keeps its first principal components. A step of the head then takes
about a hundredth of the time of a whole one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

import labelclean
from labelclean import DetectorOptions, Observer, ReadOptions
from labelclean.detector import annotated, checkpoints
from labelclean.detector.designs import DESIGNS
from labelclean.detector.geometry.boxes import to_corners
from labelclean.detector.geometry.flips import Flip, every_flip
from labelclean.detector.geometry.matching import Matcher
from labelclean.detector.geometry.overlap import Overlaps, rotated_overlaps
from labelclean.detector.inference.evaluation import Detections
from labelclean.detector.layers.heads import Classified, RegionHead
from labelclean.detector.layers.pyramid import BINS
from labelclean.detector.model import Detector
from labelclean.detector.recipes import PRESETS
from labelclean.detector.scenes import Scene, SceneStore
from labelclean.detector.training.batches import AugmentedTile, load
from labelclean.runtime.device import choose_dtype
from labelclean.runtime.optimising import mixed_precision, seeded
from labelclean.runtime.processes import ProcessGroup

CPU = torch.device("cpu")
DTYPE = choose_dtype("auto", CPU)
# The head takes 7 x 7 x 10 principal components, in place of 7 x 7 x 64 features.
ARCHITECTURE = replace(PRESETS["cpu"].architecture, pyramid_width=10)
STAGE = DESIGNS["oriented-rcnn"].stages[0]
TRUNK = DetectorOptions(preset="cpu", epochs=4, scale=0.5, tile=1024)  # a scene is one tile
FLIPS = every_flip("both")
TRAINING_PROPOSALS, TEST_PROPOSALS = 200, 100


class Pooled(NamedTuple):
    """A flipped scene's regions: its objects, their jittered copies, and then its proposals."""

    regions: Tensor
    features: Tensor
    first_proposal: int
    objects: Tensor  # their places in the scene
    boxes: Tensor
    overlaps: Overlaps


@dataclass
class Features:
    head: dict[str, Tensor]  # the weights that were learnt without classes
    training: list[list[Pooled]]  # by scene, then by flip
    validation: list[Pooled]


def scenes_in(manifest: Path) -> list[Scene]:
    dataset = annotated.read_objects(manifest, ReadOptions(), Observer())
    return annotated.scenes_of(dataset, Observer())


def pooled_features(training: Path, validation: Path, work: Path) -> Features:
    """Train the layers under the head, and pool every scene's regions with them."""
    file = work / "features.pt"
    if not file.exists():
        rows = pd.read_csv(training)
        rows = rows.assign(label=rows["label"].where(rows["label"].isna(), "object"))
        rows = rows.drop(columns="true_label")
        rows.to_csv(work / "boxes.csv", index=False)
        rows[rows["path"].isin(rows["path"].unique()[:8])].to_csv(work / "few.csv", index=False)
        trunk = labelclean.train_det(
            work / "boxes.csv",
            val=work / "few.csv",
            out=work / "trunk",
            detector=TRUNK,
            resume=True,
        )
        stored = checkpoints.read(trunk.checkpoint, CPU)
        store, detector = SceneStore(work / "scenes", stored.view), stored.detector.eval()
        seen, unseen = scenes_in(training), scenes_in(validation)
        contents = [scene.content for scene in (*seen, *unseen)]
        with store.filled(contents, ProcessGroup(), Observer()), seeded(0, CPU):
            features = Features(
                {k: v for k, v in detector.head.state_dict().items() if "classifier" not in k},
                [[_pool(detector, store, scene, flip) for flip in FLIPS] for scene in seen],
                [_pool(detector, store, scene, FLIPS[0], TEST_PROPOSALS) for scene in unseen],
            )
            torch.save(_projected(features), file)
    with torch.serialization.safe_globals([Features, Pooled, Overlaps]):
        return torch.load(file, mmap=True)


def _projected(features: Features) -> Features:
    """Restate the regions, and the head's first layer, in the training regions' components."""
    sample = torch.cat([own[0].features[::2] for own in features.training]).flatten(1).float()
    mean = sample.mean(dim=0)
    *_, axes = torch.pca_lowrank(sample, BINS**2 * ARCHITECTURE.pyramid_width)

    def restated(scene: Pooled) -> Pooled:
        return scene._replace(features=(scene.features.flatten(1) - mean) @ axes)

    weight, bias = features.head["first.weight"], features.head["first.bias"]
    return Features(
        features.head | {"first.weight": weight @ axes, "first.bias": bias + weight @ mean},
        [[restated(scene) for scene in own] for own in features.training],
        [restated(scene) for scene in features.validation],
    )


@torch.no_grad()
def _pool(
    detector: Detector, store: SceneStore, scene: Scene, flip: Flip, count: int = TRAINING_PROPOSALS
) -> Pooled:
    (tile,) = store.tiles(scene, sorted(set(scene.truth)))
    pixels, _, ((boxes, _),) = load([AugmentedTile(tile, flip)], store)
    with mixed_precision(CPU, DTYPE):
        pyramid = detector.pyramid(detector.backbone(pixels))
        around = detector.head._around(boxes)
        regions = torch.cat([around, detector.proposals.propose(pyramid)[0][:count]])
        tiles = torch.zeros(len(regions), dtype=torch.int64)
        features = pyramid.pool(tiles, regions, BINS * ARCHITECTURE.anchor_scale)
    objects, overlaps = torch.from_numpy(tile.objects), rotated_overlaps(regions, boxes)
    return Pooled(regions, features, len(around), objects, boxes, overlaps)


def _pyramid_of(features: Tensor) -> Any:
    return SimpleNamespace(pool=lambda *_: features)


class HeadAlone(nn.Module):
    """Stands for a detector in `DetectorTrainer`. A batch's pixels are its `Pooled` scenes."""

    def __init__(self, features: Features, class_count: int) -> None:
        super().__init__()
        self.head = RegionHead(ARCHITECTURE, class_count, STAGE)
        self.head.load_state_dict(features.head, strict=False)
        self.backbone = SimpleNamespace(is_pretrained=True)
        self._background = class_count
        self._matcher = Matcher(0.5, 0.5, count=ARCHITECTURE.regions, positive_share=0.25)
        self.last: tuple[Classified, list[Tensor]] | None = None  # and its positives' objects

    def forward(
        self, scenes: Sequence[Pooled], _: object, labels: Sequence[Tensor]
    ) -> tuple[list[Classified], Tensor]:
        """Sample and score regions as `RegionHead.learn` does."""
        regions, features, classes, matched, owners = [], [], [], [], []
        for scene, own in zip(scenes, labels, strict=True):
            usable = torch.ones(len(scene.regions), dtype=torch.bool)
            sample = self._matcher.sample(scene.overlaps, own[scene.objects], usable)
            rows = sample.rows
            regions.append(scene.regions[rows])
            features.append(scene.features.index_select(0, rows))
            owners.append(scene.objects[sample.objects])
            classes += [own[owners[-1]], torch.full_like(sample.negatives, self._background)]
            matched.append(scene.boxes[sample.objects])
        logits, deltas = self.head(_pyramid_of(torch.cat(features)), regions)
        classified = Classified(logits, torch.cat(classes))
        positive = classified.labels != self._background
        wanted = STAGE.coder.encode(torch.cat(regions)[positive], torch.cat(matched))
        box_loss = functional.smooth_l1_loss(deltas[positive, 0], wanted, reduction="sum")
        self.last = classified, owners
        return [classified], box_loss / len(logits)

    def detect(self, scene: Pooled) -> Detections:
        """Run `Detector.detect`, with what was pooled in place of the frozen layers."""
        regions = [scene.regions[scene.first_proposal :]]
        detector: Any = SimpleNamespace(
            backbone=lambda _: None,
            pyramid=lambda _: _pyramid_of(scene.features[scene.first_proposal :]),
            proposals=SimpleNamespace(propose=lambda _: regions),
            head=self.head,
            _heads=[self.head],
            _most_candidates=2 * TEST_PROPOSALS,
        )
        ((boxes, scores, labels),) = Detector.detect(detector, torch.empty(0), 0.05)
        found = Detections(to_corners(boxes.double()).numpy(), scores.numpy(), labels.numpy())
        return found.scaled(1 / TRUNK.scale)


class PooledBatch(NamedTuple):
    pixels: list[Pooled]
    sizes: None
    labels: list[Tensor]

    def to(self, _: torch.device) -> PooledBatch:
        return self
