"""The region proposal network: upright anchors in, regions out."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

from labelclean.detector.designs import Design
from labelclean.detector.geometry.boxes import enclosing_boxes
from labelclean.detector.geometry.constants import constant
from labelclean.detector.geometry.matching import Matcher, Targets, positive_places
from labelclean.detector.geometry.overlap import upright_overlaps
from labelclean.detector.layers.pyramid import STRIDES, Pyramid
from labelclean.detector.recipes import Architecture

_RATIOS = (0.5, 1, 2)
# A CPU suppresses each level quickest by itself. On a GPU each call waits, so there is only one.
_SUPPRESS_BY_LEVEL = ("cpu",)


class ProposalNetwork(nn.Module):
    """Scores every anchor, and regresses an object from it."""

    def __init__(self, architecture: Architecture, design: Design) -> None:
        super().__init__()
        self._architecture, self._coder = architecture, design.proposal_coder
        self._nms_iou = design.proposal_nms_iou
        self._matcher = Matcher(
            architecture.anchor_iou, 0.3, count=256, positive_share=0.5, rescues=True
        )
        self._per_anchor = 1 + len(self._coder.stds)
        width = architecture.pyramid_width
        self.hidden = nn.Conv2d(width, width, 3, padding=1)
        self.output = nn.Linear(width, len(_RATIOS) * self._per_anchor)
        for name, values in self.named_parameters():
            nn.init.normal_(values, std=0 if name.endswith("bias") else 0.01)

    @torch.no_grad()
    def propose(self, pyramid: Pyramid) -> list[Tensor]:
        """Return each tile's regions, best first."""
        limit, found = self._architecture.proposals, []
        for level, anchors in zip(pyramid.levels, self._anchors(pyramid), strict=True):
            outputs = self._outputs(self.hidden(level).permute(0, 2, 3, 1))
            outputs = outputs.reshape(len(level), -1, self._per_anchor)
            best = outputs[..., 0].float().topk(min(limit, len(anchors))).indices
            outputs = outputs.take_along_dim(best[..., None], dim=1).float().nan_to_num(0, 0, 0)
            found.append((outputs, anchors[best]))
        counts = [len(anchors[0]) for _, anchors in found]
        outputs, anchors = (torch.cat(parts, dim=1) for parts in zip(*found, strict=True))
        proposals = []
        for tile_outputs, tile_anchors in zip(outputs, anchors, strict=True):
            scores = tile_outputs[:, 0]
            regions = self._coder.decode(tile_anchors, tile_outputs[:, 1:])
            kept = self._suppressed(enclosing_boxes(regions), scores, counts)
            proposals.append(regions[kept[scores[kept].topk(min(limit, len(kept))).indices]])
        return proposals

    def _suppressed(self, upright: Tensor, scores: Tensor, counts: list[int]) -> Tensor:
        """Return the rows that NMS keeps within each level. The levels have these `counts`."""
        if upright.device.type in _SUPPRESS_BY_LEVEL:
            levels = torch.arange(len(scores), device=scores.device).split(counts)
            return torch.cat([own[nms(upright[own], scores[own], self._nms_iou)] for own in levels])
        span = upright.max() - upright.min() + 1
        apart = torch.cat([own + level * span for level, own in enumerate(upright.split(counts))])
        kept: Tensor = nms(apart, scores, self._nms_iou)
        return kept

    def loss(self, pyramid: Pyramid, targets: Sequence[Targets], sizes: Tensor) -> Tensor:
        """Return the loss on a sample of anchors. `sizes` are the tiles' widths and heights.

        Only the sampled positions are run with gradients. That gives the gradients of the whole
        convolution, without its backward pass.
        """
        anchors = torch.cat(self._anchors(pyramid))
        samples, chosen, tiles, wanted = [], [], [], []
        for tile, (boxes, labels) in enumerate(targets):
            overlaps = upright_overlaps(anchors, enclosing_boxes(boxes))
            sample = self._matcher.sample(overlaps, labels, self._usable(anchors, sizes[tile]))
            samples.append(sample)
            chosen.append(sample.rows)
            tiles.append(torch.full_like(chosen[-1], tile))
            wanted.append(self._coder.encode(anchors[sample.positives], boxes[sample.objects]))
        rows, positive = torch.cat(chosen), positive_places(samples)

        patches = pyramid.neighbourhoods(torch.cat(tiles), rows // len(_RATIOS)).flatten(1)
        kernel = self.hidden.weight.permute(0, 2, 3, 1).flatten(1)
        outputs = self._outputs(functional.linear(patches, kernel, self.hidden.bias)).float()
        outputs = outputs.take_along_dim((rows % len(_RATIOS))[:, None, None], dim=1)[:, 0]
        is_object = outputs.new_zeros(len(rows)).index_fill_(0, positive, 1)
        total = functional.binary_cross_entropy_with_logits(
            outputs[:, 0], is_object, reduction="sum"
        ) + functional.smooth_l1_loss(
            outputs[positive, 1:], torch.cat(wanted), beta=1 / 9, reduction="sum"
        )
        return total / max(1, len(rows))

    def _outputs(self, hidden: Tensor) -> Tensor:
        # The view keeps autocast from reusing a weight that it cast while gradients were off.
        outputs = functional.linear(hidden.relu_(), self.output.weight[:], self.output.bias[:])
        return outputs.view(*outputs.shape[:-1], len(_RATIOS), self._per_anchor)

    def _usable(self, anchors: Tensor, size: Tensor) -> Tensor:
        left, top, right, bottom = anchors.unbind(1)
        if self._architecture.anchors_may_overhang:
            return (left + right < 2 * size[0]) & (top + bottom < 2 * size[1])
        return (left >= 0) & (top >= 0) & (right <= size[0]) & (bottom <= size[1])

    def _anchors(self, pyramid: Pyramid) -> list[Tensor]:
        return [
            _grid(*level.shape[2:], stride, stride * self._architecture.anchor_scale, level.device)
            for level, stride in zip(pyramid.levels, STRIDES, strict=True)
        ]


@lru_cache(maxsize=len(STRIDES))
def _grid(height: int, width: int, stride: int, size: int, device: torch.device) -> Tensor:
    """Return a level's anchors, by row, then column, then ratio."""
    ratios = constant(_RATIOS, torch.float32, device).sqrt()
    reach = torch.stack([1 / ratios, ratios], dim=1) * size / 2
    rows, columns = (torch.arange(length, device=device) * stride for length in (height, width))
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)[:, :, None]
    return torch.cat([centres - reach, centres + reach], dim=-1).view(-1, 4)
