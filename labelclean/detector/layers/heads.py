"""The region head: a class and a refined box for each proposal."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from labelclean.detector.designs import RefinementStage
from labelclean.detector.geometry.boxes import enclosing_boxes, upright
from labelclean.detector.geometry.coders import RegionCoder
from labelclean.detector.geometry.matching import Matcher, Targets, positive_places
from labelclean.detector.geometry.overlap import Overlaps, rotated_overlaps, upright_overlaps
from labelclean.detector.layers.equivariant import aligned_to
from labelclean.detector.layers.pyramid import BINS, Pyramid
from labelclean.detector.recipes import Architecture

# Standard deviations: of the shifts and log sides relative to the box, and of the angle.
_JITTER = RegionCoder(stds=(0.12, 0.15, 0.2, 0.24, 0.12))


class Classified(NamedTuple):
    """The sampled regions' logits and labels. The last class is background."""

    logits: Tensor
    labels: Tensor


class StageOutput(NamedTuple):
    """What a stage makes of a training batch."""

    classified: Classified  # its loss is the caller's choice
    box_loss: Tensor
    refined: list[Tensor]  # each tile's regions for the next stage, if there is one


class RegionHead(nn.Module):
    """Two fully connected layers over rotated RoIAlign."""

    def __init__(
        self, architecture: Architecture, class_count: int, stage: RefinementStage
    ) -> None:
        super().__init__()
        self._stage, self._coder, self._background = stage, stage.coder, class_count
        if stage.takes_upright:
            self._coder = RegionCoder((*stage.coder.stds[:-1], architecture.hull_turn_std))
        self._box_count = class_count if stage.has_box_for_each_class else 1
        self._matcher = Matcher(0.5, 0.5, count=architecture.regions, positive_share=0.25)
        self._copies = architecture.jittered_copies
        self._finest_px = BINS * architecture.anchor_scale
        width = architecture.head_width
        self.first = nn.Linear(BINS * BINS * architecture.pyramid_width, width)
        self.second = nn.Linear(width, width)
        self.classifier = nn.Linear(width, class_count + 1)
        self.regressor = nn.Linear(width, self._box_count * len(self._coder.stds))
        nn.init.xavier_uniform_(self.first.weight)
        nn.init.xavier_uniform_(self.second.weight)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.normal_(self.regressor.weight, std=0.001)
        for layer in (self.first, self.second, self.classifier, self.regressor):
            nn.init.zeros_(layer.bias)

    def forward(self, pyramid: Pyramid, regions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the logits and offsets of every tile's regions, joined."""
        tiles = torch.cat([each.new_full((len(each),), tile) for tile, each in enumerate(regions)])
        joined = torch.cat(list(regions))
        pooled = pyramid.pool(tiles.long(), joined, self._finest_px)
        if self._stage.aligns_orientations:
            pooled = aligned_to(pooled, joined[:, 4])
        hidden = self.second(self.first(pooled.flatten(1)).relu_()).relu_().float()
        # Sixteen bits would tie many scores.
        with torch.autocast(hidden.device.type, enabled=False):
            logits, deltas = self.classifier(hidden), self.regressor(hidden)
        return logits, deltas.unflatten(1, (self._box_count, -1))

    def boxes(self, regions: Tensor, deltas: Tensor, labels: Tensor) -> Tensor:
        """Return the regions, refined as objects of these classes."""
        # A diverged network must reach the check of its loss, not index the pyramid with NaN.
        return self._coder.decode(
            regions, self._of_class(deltas.detach(), labels).nan_to_num(0, 0, 0)
        )

    def refined(self, regions: Sequence[Tensor], logits: Tensor, deltas: Tensor) -> list[Tensor]:
        """Return each tile's regions, refined as their likeliest classes."""
        boxes = self.boxes(torch.cat(list(regions)), deltas, logits[:, :-1].argmax(dim=1))
        return list(boxes.split([len(each) for each in regions]))

    def learn(
        self,
        pyramid: Pyramid,
        proposals: Sequence[Tensor],
        targets: Sequence[Targets],
        is_last: bool,
    ) -> StageOutput:
        """Run a sample of the proposals and of the objects themselves."""
        samples, sampled, classes, wanted = [], [], [], []
        for proposed, (boxes, labels) in zip(proposals, targets, strict=True):
            regions = torch.cat([self._around(boxes), proposed])
            usable = (labels >= 0).repeat(1 + self._copies)
            usable = torch.cat([usable, usable.new_ones(len(proposed))])
            sample = self._matcher.sample(self._overlaps(regions, boxes), labels, usable)
            samples.append(sample)
            sampled.append(regions[sample.rows])
            classes += [labels[sample.objects], torch.full_like(sample.negatives, self._background)]
            wanted.append(self._coder.encode(regions[sample.positives], boxes[sample.objects]))
        logits, deltas = self(pyramid, sampled)
        labels, positive = torch.cat(classes), positive_places(samples)
        box_loss = functional.smooth_l1_loss(
            self._of_class(deltas[positive], labels[positive]), torch.cat(wanted), reduction="sum"
        )
        refined = []
        if not is_last:  # the next stage adds the objects again, as they are
            tiles = zip(self.refined(sampled, logits, deltas), samples, targets, strict=True)
            refined = [own[sample.rows >= len(objects)] for own, sample, (objects, _) in tiles]
        return StageOutput(Classified(logits, labels), box_loss / max(1, len(labels)), refined)

    def _of_class(self, deltas: Tensor, labels: Tensor) -> Tensor:
        chosen = labels.clamp(max=self._box_count - 1)
        return deltas.take_along_dim(chosen[:, None, None], dim=1)[:, 0]

    def _overlaps(self, regions: Tensor, boxes: Tensor) -> Overlaps:
        if self._stage.takes_upright:
            return upright_overlaps(enclosing_boxes(regions), enclosing_boxes(boxes))
        return rotated_overlaps(regions, boxes)

    def _around(self, objects: Tensor) -> Tensor:
        """Return the objects themselves, and copies that are nearly right."""
        copies = objects.repeat(self._copies, 1)
        around = torch.cat([objects, _JITTER.decode(copies, torch.randn_like(copies))])
        return upright(around) if self._stage.takes_upright else around
