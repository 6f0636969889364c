"""Oriented R-CNN, put together from its parts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from labelclean.detector.backbones import FeatureMaps
from labelclean.detector.coders import MidpointCoder, RegionCoder
from labelclean.detector.heads import Classified, RegionHead
from labelclean.detector.matching import Targets
from labelclean.detector.overlap import rotated_nms
from labelclean.detector.proposals import ProposalNetwork
from labelclean.detector.pyramid import FeaturePyramid
from labelclean.detector.recipes import Architecture

NMS_IOU = 0.1
OUTPUT_LAYERS = ("output", "classifier", "regressor")


class Found(NamedTuple):
    """Detected objects, best first."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor

    def select(self, rows: Tensor) -> "Found":
        return Found(*(values[rows] for values in self))

    def suppressed(self) -> "Found":
        return self.select(rotated_nms(self.boxes, self.scores, self.labels, NMS_IOU))


class Detector(nn.Module):
    """Takes tiles as (n, height, width, 3) bytes, with sides that are multiples of 32."""

    def __init__(self, backbone: FeatureMaps, architecture: Architecture, class_count: int) -> None:
        super().__init__()
        self._most_candidates = 2 * architecture.proposals
        self.backbone = backbone
        self.pyramid = FeaturePyramid(backbone.widths, architecture.pyramid_width)
        self.proposals = ProposalNetwork(architecture, MidpointCoder())
        self.head = RegionHead(architecture, class_count, RegionCoder())

    def forward(
        self, pixels: Tensor, sizes: Tensor, targets: Sequence[Targets]
    ) -> tuple[list[Classified], Tensor]:
        """Return each classifying stage's sample, and the sum of the other losses."""
        pyramid = self.pyramid(self.backbone(pixels))
        proposal_loss = self.proposals.loss(pyramid, targets, sizes)
        classified, box_loss = self.head.learn(pyramid, self.proposals.propose(pyramid), targets)
        return [classified], proposal_loss + box_loss

    @torch.no_grad()
    def detect(self, pixels: Tensor, min_score: float) -> list[Found]:
        """Return each tile's objects."""
        pyramid = self.pyramid(self.backbone(pixels))
        found = []
        for logits, boxes in self.head.refine(pyramid, self.proposals.propose(pyramid)):
            scores = logits.softmax(dim=1)[:, :-1]
            rows, labels = (scores > min_score).nonzero().T
            candidates = Found(boxes[rows], scores[rows, labels], labels)
            best = candidates.scores.topk(min(len(rows), self._most_candidates)).indices
            found.append(candidates.select(best).suppressed())
        return found

    def placed(self, device: torch.device) -> "Detector":
        """Move to a device, in the memory layout that its convolutions run fastest on."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
