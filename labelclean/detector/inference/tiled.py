"""Detecting objects in a scene of any size: tile by tile, in each view, with each detector."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from labelclean.arrays import Pixels
from labelclean.dataset.tiles import Tiling, Window
from labelclean.detector.geometry.boxes import enclosing_boxes, to_corners
from labelclean.detector.geometry.flips import every_flip
from labelclean.detector.inference.evaluation import Detections
from labelclean.detector.inference.fusion import Vote, fused
from labelclean.detector.model import Detector, ScoredBoxes
from labelclean.detector.scenes import padded_batch
from labelclean.runtime.device import fitting_memory
from labelclean.runtime.optimising import mixed_precision
from labelclean.settings import MIN_SCORE, Flips

_GPU_TILES_AT_ONCE = 4  # these take less memory than the two of a training step
_EDGE_PX = 4


@dataclass(frozen=True)
class TiledDetector:
    """A detector, with the tiling and flips that it applies to scenes."""

    detector: Detector
    tiling: Tiling
    dtype: torch.dtype
    labels: Sequence[int]  # its classes' indices in the ensemble's classes
    class_count: int  # of the ensemble
    weight: float = 1
    flips: Flips = "none"

    def votes(self, zoomed: Mapping[float, Pixels], min_score: float = MIN_SCORE) -> Iterator[Vote]:
        """Yield the objects in each view of a scene, in the pixels of the original."""
        places = torch.tensor(self.labels)
        weights = torch.zeros(self.class_count).index_fill_(0, places, self.weight)
        for zoom, pixels in zoomed.items():
            for flip in every_flip(self.flips):
                boxes, scores, labels = self._in_tiles(
                    flip.pixels(pixels) if any(flip) else pixels, min_score
                )
                boxes = flip.inverse(boxes.double(), pixels.shape[1::-1])
                boxes[:, :4] /= zoom
                yield Vote(ScoredBoxes(boxes, scores.double(), places[labels]), weights)

    def _in_tiles(self, pixels: Pixels, min_score: float) -> ScoredBoxes:
        device = next(self.detector.eval().parameters()).device
        size = (pixels.shape[1], pixels.shape[0])
        windows = self.tiling.windows(*size)
        at_once = 1 if device.type == "cpu" else _GPU_TILES_AT_ONCE
        parts = []
        for start in range(0, len(windows), at_once):
            batch = windows[start : start + at_once]
            tiles = padded_batch(
                [pixels[top:bottom, left:right] for left, top, right, bottom in batch]
            )
            with mixed_precision(device, self.dtype), fitting_memory("Pass --device cpu."):
                found = self.detector.detect(torch.from_numpy(tiles).to(device), min_score)
            for each, window in zip(found, batch, strict=True):
                each.boxes[:, :2] += each.boxes.new_tensor(window[:2])
                whole = is_seen_whole(
                    enclosing_boxes(each.boxes), window, size, self.tiling.overlap
                )
                parts.append(each.select(whole))
        return ScoredBoxes(*(values.cpu() for values in ScoredBoxes.joined(parts).suppressed()))


def fuse_views(votes: Sequence[Vote], min_score: float = MIN_SCORE) -> Detections:
    """Return a scene's objects, best first."""
    found = votes[0].found if len(votes) == 1 else fused(votes).suppressed()
    boxes, scores, labels = found.select(found.scores > min_score)
    return Detections(to_corners(boxes).numpy(), scores.numpy(), labels.numpy())


def is_seen_whole(upright: Tensor, window: Window, size: tuple[int, int], overlap: int) -> Tensor:
    """False for a box at a tile's inner edge that the next tile shows more of, or off the scene.

    Left in, half an object could outscore the whole one and suppress it.
    """
    low, high = upright[:, :2], upright[:, 2:]
    start, end, scene = (upright.new_tensor(pair) for pair in (window[:2], window[2:], size))
    cut_before = (start > 0) & (low < start + _EDGE_PX) & (high < start + overlap - _EDGE_PX)
    cut_after = (end < scene) & (high > end - _EDGE_PX) & (low > end - overlap + _EDGE_PX)
    return ~(cut_before | cut_after | (high <= 0) | (low >= scene)).any(dim=1)
