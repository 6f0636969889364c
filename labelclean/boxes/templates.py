"""Template matching: places that look like a boxed object of the same scene.

The first stage blurs objects that stand in rows, and misses kinds that other scenes seldom show.
"""

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional

from labelclean.arrays import Floats, Mask
from labelclean.boxes import shapes

_STEPS_PER_CELL, _MOST_TEMPLATES = 3, 24
_LEAST_HEAT, _LEAST_SIMILARITY, _HEAT_POWER = 0.1, 0.2, 0.15
_CLEARANCE, _SAME_PLACE_IOU = 1.6, 0.12
_SQUARE = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
# A template is the tokens at nine points in a box and four around it, in units of its sides.
_POINTS = np.r_[0.3 * _SQUARE, 0.7 * _SQUARE[1::2]]


def match(
    tokens: Floats, heat: Floats, image_size: Floats, templates: Floats, given: Floats
) -> tuple[Floats, Floats]:
    """Return copies of the `templates` at warm places beside the `given` boxes, and their cosines.

    `tokens` and `heat` have a row and a column for each of the scene's cells.
    """
    from scipy.ndimage import maximum_filter

    fine = functional.interpolate(
        torch.from_numpy(heat)[None, None], scale_factor=_STEPS_PER_CELL, mode="bilinear"
    )[0, 0].numpy()
    step = image_size / fine.shape[::-1]
    y, x = np.nonzero((fine > _LEAST_HEAT) & ~_covered(given, fine.shape, step))
    if not len(y) or not len(templates):
        return np.zeros((0, 5)), np.zeros(0)
    templates = templates[:: 1 + len(templates) // _MOST_TEMPLATES]
    centres, grid = (np.column_stack([x, y]) + 0.5) * step, torch.from_numpy(tokens).float()
    grid = functional.normalize(grid - grid.mean(dim=(0, 1)), dim=2)
    cosines = np.stack([_cosines(grid, box, centres, image_size) for box in templates])
    best, similarity = cosines.argmax(axis=0), cosines.max(axis=0).astype(float)
    scores = np.zeros(fine.shape)
    scores[y, x] = similarity * fine[y, x] ** _HEAT_POWER
    peaks = (scores == maximum_filter(scores, size=3))[y, x] & (similarity > _LEAST_SIMILARITY)
    boxes = np.column_stack([centres, templates[best, 2:]])[peaks]
    together = np.zeros(len(boxes), dtype=np.int64)
    kept = shapes.unsuppressed(boxes, together, scores[y, x][peaks], _SAME_PLACE_IOU)
    return boxes[kept], similarity[peaks][kept]


def _covered(boxes: Floats, shape: tuple[int, ...], step: Floats) -> Mask:
    """Mark the points at which a box would mostly repeat one of these."""
    draw = ImageDraw.Draw(picture := Image.new("1", (shape[1], shape[0])))
    for corners in shapes.to_corners(boxes * (1, 1, _CLEARANCE, _CLEARANCE, 1)) / step:
        draw.polygon(corners.ravel().tolist(), fill=1)
    return np.asarray(picture)


def _cosines(grid: Tensor, box: Floats, centres: Floats, image_size: Floats) -> Floats:
    """Compare a box's template with the same points around each centre."""

    def sampled(maps: Tensor, points: Floats) -> Tensor:
        places = torch.from_numpy(2 * points / image_size - 1).float()
        return functional.grid_sample(maps, places, padding_mode="border", align_corners=False)

    offsets = shapes.turned(_POINTS * box[2:4], box[4:])
    template = sampled(grid.permute(2, 0, 1)[None], (box[:2] + offsets)[None, None])[0, :, 0]
    products = (grid @ functional.normalize(template, dim=0)).permute(2, 0, 1)[:, None]
    return sampled(products, (centres + offsets[:, None])[:, None]).mean(dim=0).ravel().numpy()
