"""A detector, put together from its parts as its design says."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from labelclean.detector.designs import DESIGNS
from labelclean.detector.geometry.matching import Targets
from labelclean.detector.geometry.overlap import rotated_nms
from labelclean.detector.layers.backbones import FeatureMaps
from labelclean.detector.layers.equivariant import ORIENTATIONS, is_equivariant, made_equivariant
from labelclean.detector.layers.heads import Classified, RegionHead
from labelclean.detector.layers.proposals import ProposalNetwork
from labelclean.detector.layers.pyramid import FeaturePyramid
from labelclean.detector.layers.winograd import use_winograd
from labelclean.detector.recipes import Architecture
from labelclean.errors import InputError
from labelclean.runtime.observer import Observer

NMS_IOU = 0.1
OUTPUT_LAYERS = ("output", "classifier", "regressor")


class ScoredBoxes(NamedTuple):
    """Detected objects, best first."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor

    @staticmethod
    def joined(parts: Sequence[ScoredBoxes]) -> ScoredBoxes:
        return ScoredBoxes(*(torch.cat(values) for values in zip(*parts, strict=True)))

    def select(self, rows: Tensor) -> ScoredBoxes:
        return ScoredBoxes(*(values[rows] for values in self))

    def suppressed(self) -> ScoredBoxes:
        return self.select(rotated_nms(self.boxes, self.scores, self.labels, NMS_IOU))


class Detector(nn.Module):
    """Takes tiles as (n, height, width, 3) bytes, with sides that are multiples of 32."""

    def __init__(self, backbone: FeatureMaps, architecture: Architecture, class_count: int) -> None:
        super().__init__()
        design = DESIGNS[architecture.model]
        self._most_candidates = 2 * architecture.proposals
        self.backbone = backbone
        pyramid = FeaturePyramid(backbone.widths, architecture.pyramid_width)
        self.pyramid = made_equivariant(pyramid) if design.is_equivariant else pyramid
        self.proposals = ProposalNetwork(architecture, design)
        self._heads = [RegionHead(architecture, class_count, stage) for stage in design.stages]
        self.early_heads, self.head = nn.ModuleList(self._heads[:-1]), self._heads[-1]
        use_winograd(self)

    def forward(
        self, pixels: Tensor, sizes: Tensor, targets: Sequence[Targets]
    ) -> tuple[list[Classified], Tensor]:
        """Return each stage's classified sample, and the sum of the other losses."""
        pyramid = self.pyramid(self.backbone(pixels))
        loss = self.proposals.loss(pyramid, targets, sizes)
        regions, stages = self.proposals.propose(pyramid), []
        for head in self._heads:
            classified, box_loss, regions = head.learn(pyramid, regions, targets, head is self.head)
            stages.append(classified)
            loss = loss + box_loss
        return stages, loss

    @torch.no_grad()
    def detect(self, pixels: Tensor, min_score: float) -> list[ScoredBoxes]:
        """Return each tile's objects. The stages' logits are averaged."""
        pyramid = self.pyramid(self.backbone(pixels))
        regions, votes = self.proposals.propose(pyramid), []
        for head in self._heads:
            logits, deltas = head(pyramid, regions)
            votes.append(logits)
            if head is not self.head:
                regions = head.refined(regions, logits, deltas)
        counts, found = [len(each) for each in regions], []
        chances = torch.stack(votes).mean(dim=0).softmax(dim=1)[:, :-1]
        for own, scores, offsets in zip(
            regions, chances.split(counts), deltas.split(counts), strict=True
        ):
            pairs = (scores > min_score).nonzero()
            best = scores[pairs.unbind(1)].topk(min(len(pairs), self._most_candidates))
            rows, labels = pairs[best.indices].T
            boxes = self.head.boxes(own[rows], offsets[rows], labels)
            found.append(ScoredBoxes(boxes, best.values, labels).suppressed())
        return found

    def on_device(self, device: torch.device) -> Detector:
        """Move to a device, in the memory layout that its convolutions run fastest on."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def check_pairing(architecture: Architecture, backbone: FeatureMaps, observer: Observer) -> None:
    """An equivariant design runs on a plain backbone, as in the DLD paper, but gains nothing."""
    design = DESIGNS[architecture.model]
    if not design.is_equivariant or is_equivariant(backbone):
        return
    fault = f"{design.title} wants an equivariant backbone, and {architecture.backbone} is not"
    advice = f"Use --backbone {design.backbones['cpu']}, or --model roi-transformer."
    if any(width % ORIENTATIONS for width in backbone.widths):
        raise InputError(f"{fault}, nor are its widths multiples of {ORIENTATIONS}. {advice}")
    observer.warn(f"{fault}, so its features will not turn with the image. {advice}")
