"""The region head: a class and a refined box for each proposal."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from labelclean.detector.coders import RegionCoder
from labelclean.detector.matching import Matcher, Targets
from labelclean.detector.overlap import rotated_overlaps
from labelclean.detector.pyramid import BINS, Pyramid
from labelclean.detector.recipes import Architecture

# Standard deviations: of the shifts and log sides relative to the box, and of the angle.
_JITTER = RegionCoder(stds=(0.12, 0.15, 0.2, 0.24, 0.12))


class Classified(NamedTuple):
    """The sampled regions' logits and labels. The last class is background."""

    logits: Tensor
    labels: Tensor


class RegionHead(nn.Module):
    """Two fully connected layers over rotated RoIAlign."""

    def __init__(self, architecture: Architecture, class_count: int, coder: RegionCoder) -> None:
        super().__init__()
        self._coder, self._background = coder, class_count
        self._matcher = Matcher(0.5, 0.5, count=architecture.regions, positive_share=0.25)
        self._copies = architecture.jittered_copies
        self._finest_px = BINS * architecture.anchor_scale
        width = architecture.head_width
        self.first = nn.Linear(BINS * BINS * architecture.pyramid_width, width)
        self.second = nn.Linear(width, width)
        self.classifier = nn.Linear(width, class_count + 1)
        self.regressor = nn.Linear(width, len(coder.stds))
        nn.init.xavier_uniform_(self.first.weight)
        nn.init.xavier_uniform_(self.second.weight)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.normal_(self.regressor.weight, std=0.001)
        for layer in (self.first, self.second, self.classifier, self.regressor):
            nn.init.zeros_(layer.bias)

    def forward(self, pyramid: Pyramid, regions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the logits and offsets of every tile's regions, joined."""
        tiles = torch.cat([each.new_full((len(each),), tile) for tile, each in enumerate(regions)])
        pooled = pyramid.pool(tiles.long(), torch.cat(list(regions)), self._finest_px)
        hidden = self.second(self.first(pooled.flatten(1)).relu_()).relu_().float()
        # Sixteen bits would tie many scores.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.classifier(hidden), self.regressor(hidden)

    def refine(self, pyramid: Pyramid, regions: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Return each tile's logits and refined boxes."""
        logits, deltas = self(pyramid, regions)
        boxes = self._coder.decode(torch.cat(list(regions)), deltas)
        counts = [len(each) for each in regions]
        return list(zip(logits.split(counts), boxes.split(counts), strict=True))

    def learn(
        self, pyramid: Pyramid, proposals: Sequence[Tensor], targets: Sequence[Targets]
    ) -> tuple[Classified, Tensor]:
        """Return a sample's class scores, whose loss is the caller's choice, and its box loss."""
        sampled, classes, wanted = [], [], []
        for regions, (boxes, labels) in zip(proposals, targets, strict=True):
            regions = torch.cat([self._around(boxes[labels >= 0]), regions])
            usable = torch.ones_like(regions[:, 0], dtype=torch.bool)
            sample = self._matcher.sample(rotated_overlaps(regions, boxes), labels, usable)
            sampled.append(regions[torch.cat([sample.positives, sample.negatives])])
            classes += [labels[sample.objects], torch.full_like(sample.negatives, self._background)]
            wanted.append(self._coder.encode(regions[sample.positives], boxes[sample.objects]))
        logits, deltas = self(pyramid, sampled)
        labels = torch.cat(classes)
        box_loss = functional.smooth_l1_loss(
            deltas[labels != self._background], torch.cat(wanted), reduction="sum"
        )
        return Classified(logits, labels), box_loss / max(1, len(labels))

    def _around(self, objects: Tensor) -> Tensor:
        """Return the objects themselves, and copies that are nearly right."""
        copies = objects.repeat(self._copies, 1)
        return torch.cat([objects, _JITTER.decode(copies, torch.randn_like(copies))])
