"""Detecting objects in a scene of any size, tile by tile."""

import torch
from torch import Tensor

from labelclean.arrays import Pixels
from labelclean.dataset.tiles import Window
from labelclean.detector.boxes import hulls, to_corners
from labelclean.detector.evaluation import Detections
from labelclean.detector.model import Detector, Found
from labelclean.detector.scenes import View, stacked
from labelclean.runtime.device import fitting_memory
from labelclean.runtime.optimising import mixed_precision
from labelclean.settings import MIN_SCORE

_GPU_TILES_AT_ONCE = 4  # these take less memory than the two of a training step
_EDGE_PX = 4


def detect_in(
    pixels: Pixels, detector: Detector, view: View, dtype: torch.dtype, min_score: float = MIN_SCORE
) -> Detections:
    """Return a scaled scene's objects, best first, in the pixels of the original."""
    device = next(detector.parameters()).device
    height, width, _ = pixels.shape
    windows = view.tiling.windows(width, height)
    at_once = 1 if device.type == "cpu" else _GPU_TILES_AT_ONCE
    parts = []
    detector.eval()
    for start in range(0, len(windows), at_once):
        batch = windows[start : start + at_once]
        tiles = stacked([pixels[top:bottom, left:right] for left, top, right, bottom in batch])
        with mixed_precision(device, dtype), fitting_memory("Pass --device cpu."):
            found = detector.detect(torch.from_numpy(tiles).to(device), min_score)
        for each, window in zip(found, batch, strict=True):
            each.boxes[:, :2] += each.boxes.new_tensor(window[:2])
            whole = is_seen_whole(hulls(each.boxes), window, (width, height), view.tiling.overlap)
            parts.append(each.select(whole))
    merged = Found(*(torch.cat(values) for values in zip(*parts, strict=True)))
    boxes, scores, labels = (values.cpu() for values in merged.suppressed())
    return Detections(
        to_corners(boxes.double()).numpy() / view.scale, scores.numpy(), labels.numpy()
    )


def is_seen_whole(upright: Tensor, window: Window, size: tuple[int, int], overlap: int) -> Tensor:
    """False for a box at a tile's inner edge that the next tile shows more of, or off the scene.

    Left in, half an object could outscore the whole one and suppress it.
    """
    low, high = upright[:, :2], upright[:, 2:]
    start, end, scene = (upright.new_tensor(pair) for pair in (window[:2], window[2:], size))
    cut_before = (start > 0) & (low < start + _EDGE_PX) & (high < start + overlap - _EDGE_PX)
    cut_after = (end < scene) & (high > end - _EDGE_PX) & (low > end - overlap + _EDGE_PX)
    return ~(cut_before | cut_after | (high <= 0) | (low >= scene)).any(dim=1)
