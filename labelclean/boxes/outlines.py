"""The second stage: a small network that sees a box's crop, and says where its object is."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import shapes
from labelclean.boxes.tokens import CROP_CELLS, crop_extents
from labelclean.boxes.training import Noise, trained
from labelclean.runtime.cache import Cache

WIDTH, _HIDDEN, _LAYERS, _SUMMARY, _CUES = 128, 48, 2, 8, 8
_CELLS = CROP_CELLS**2
_MIDDLE = CROP_CELLS // 2
# Each cell's centre, and those of its quarters, as shares of the crop's sides.
_PLACES = (np.indices((CROP_CELLS, CROP_CELLS)).reshape(2, -1).T[:, ::-1] - _MIDDLE) / CROP_CELLS
_QUARTERS = np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]]) / (4 * CROP_CELLS)
_STEP_UNITS = np.array([4, 4, 3, 3, 1.5])
_BATCH, _STEPS_PER_ROOT_OF_CROPS = 48, 10
_LEARNING_RATE, _NOISE = 4e-3, 0.7


class Outlines(NamedTuple):
    """What the network says of some boxes."""

    boxes: Floats  # the object's own box
    fit: Floats  # the logit of the IoU that is expected between the two
    presence: Floats  # the logit of there being an object at all


class Lessons(NamedTuple):
    """Crops to learn from, and the right answers."""

    inputs: Tensor
    shapes: Tensor
    steps: Tensor
    ious: Tensor  # 0 where there is no object
    masks: Tensor


class _Network(nn.Module):
    """Convolutions over the crop's cells. Each cell votes for a box, and the votes are weighed."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.shape = nn.Linear(WIDTH + _CUES, _HIDDEN), nn.Linear(2, _HIDDEN)
        self.places = nn.Parameter(0.1 * torch.randn(_CELLS, _HIDDEN))
        self.near = nn.ModuleList(nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1) for _ in range(_LAYERS))
        self.overall = nn.ModuleList(nn.Linear(_HIDDEN, _HIDDEN) for _ in range(_LAYERS))
        self.cells = nn.Linear(_HIDDEN, 10 + _SUMMARY)
        self.whole = nn.Sequential(
            nn.Linear(_CELLS * _SUMMARY + _HIDDEN, 128), nn.GELU(), nn.Linear(128, 7)
        )
        self.origins = torch.tensor(np.pad(_PLACES, ((0, 0), (0, 3))) * _STEP_UNITS).float()

    def forward(self, inputs: Tensor, shape: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        state = self.tokens(inputs) + self.places + self.shape(shape)[:, None]
        for near, overall in zip(self.near, self.overall, strict=True):
            active = functional.relu(state)
            grid = active.unflatten(1, (CROP_CELLS, CROP_CELLS)).permute(0, 3, 1, 2)
            context = overall(active[:, _CELLS // 2] + active.mean(dim=1))
            state = state + near(grid).permute(0, 2, 3, 1).flatten(1, 2) + context[:, None]
        active = functional.relu(state)
        masks, votes, say, summary = self.cells(active).split([4, 5, 1, _SUMMARY], dim=2)
        whole = self.whole(torch.cat([summary.flatten(1), active.mean(dim=1)], dim=1))
        votes = votes + self.origins
        return whole[:, :5] + (say.softmax(dim=1) * votes).sum(dim=1), whole[:, 5:], masks, votes


def with_cues(tokens: Floats) -> Tensor:
    """Add to (n, cells, WIDTH) tokens their likeness to the middle and to their neighbours."""
    own = torch.from_numpy(tokens).unflatten(1, (CROP_CELLS, CROP_CELLS))
    centred = functional.normalize(own - own.mean(dim=(1, 2), keepdim=True), dim=3)
    inner, middle = slice(_MIDDLE - 1, _MIDDLE + 2), slice(_MIDDLE, _MIDDLE + 1)
    core = functional.normalize(centred[:, inner, inner].mean(dim=(1, 2), keepdim=True), dim=3)
    unit = functional.normalize(own, dim=3)
    across = functional.pad((unit[:, :, 1:] * unit[:, :, :-1]).sum(dim=3) - 0.7, (1, 1))
    down = functional.pad((unit[:, 1:] * unit[:, :-1]).sum(dim=3) - 0.7, (0, 0, 1, 1))
    places = torch.tensor(_PLACES.T).float().view(2, 1, CROP_CELLS, CROP_CELLS)
    cues = [(centred * each).sum(dim=3) for each in (core, centred[:, middle, middle])]
    cues += [
        1.5 * edge for edge in (across[:, :, 1:], across[:, :, :-1], down[:, 1:], down[:, :-1])
    ]
    cues += list(places.expand(-1, len(own), -1, -1))
    return torch.cat([own, 8 * torch.stack(cues, dim=3)], dim=3).flatten(1, 2).half()


def lessons_of(inputs: Tensor, boxes: Floats, objects: Floats, present: Mask, px: float) -> Lessons:
    """Pair the crops of `boxes` with the boxes of their `objects`. `px` is a usual box's size."""
    objects, extents = shapes.aligned(objects, boxes[:, 4]), crop_extents(boxes)
    steps = objects - boxes
    steps[:, :2] = shapes.turned(steps[:, :2], -boxes[:, 4])
    steps[:, :4] /= np.tile(extents, 2)
    points = (_PLACES[:, None] + _QUARTERS).reshape(-1, 2) * extents[:, None]
    reach = shapes.reach(boxes[:, None, :2] + shapes.turned(points, boxes[:, 4:]), objects[:, None])
    masks = ((1.15 - reach) / 0.3).clip(0, 1).reshape(-1, _CELLS, 4) * present[:, None, None]
    answers = (steps * _STEP_UNITS, shapes.ious(boxes, objects) * present, masks)
    return Lessons(inputs, _shapes(boxes, px), *(torch.tensor(each).float() for each in answers))


def _shapes(boxes: Floats, px: float) -> Tensor:
    return torch.tensor(np.log([boxes[:, 2] / boxes[:, 3], shapes.sizes(boxes) / px]).T).float()


def train(
    lessons: Lessons, rows: Ints, weights: Floats, seed: int, data: bytes, cache: Cache
) -> nn.Module:
    """Learn from some rows, each drawn as often as its weight says."""
    steps = int(_STEPS_PER_ROOT_OF_CROPS * len(rows) ** 0.5)
    drawn = np.random.default_rng(seed).choice(rows, (steps, _BATCH), p=weights / weights.sum())
    noisy = Noise(_NOISE)
    logistic = functional.binary_cross_entropy_with_logits

    def loss_of(network: _Network, chosen: Ints) -> Tensor:
        batch = Lessons(*(each.index_select(0, torch.from_numpy(chosen)) for each in lessons))
        moves, judged, masks, votes = network(noisy(batch.inputs), batch.shapes)
        present, inside = (batch.ious > 0).float(), batch.masks.mean(dim=2)
        placed = functional.smooth_l1_loss(moves, batch.steps, beta=0.05, reduction="none")
        voted = (votes - batch.steps[:, None]).abs().mean(dim=2) * inside
        loss: Tensor = (
            3 * (placed.mean(dim=1) * present).mean()
            + 3 * (voted.sum(dim=1) / (inside.sum(dim=1) + 0.1)).mean()
            + 2 * logistic(masks, batch.masks)
            + logistic(judged[:, 0], batch.ious)
            + 0.3 * logistic(judged[:, 1], present)
        )
        return loss

    return trained(_Network, loss_of, drawn, _LEARNING_RATE, data, cache)


def outline(network: nn.Module, inputs: Tensor, boxes: Floats, px: float, turns: bool) -> Outlines:
    """Read the crops of some boxes."""
    moves, judged = (
        each.double().numpy() for each in network(inputs.float(), _shapes(boxes, px))[:2]
    )
    steps = moves / _STEP_UNITS
    steps[:, :4] *= np.tile(crop_extents(boxes), 2)
    steps[:, :2] = shapes.turned(steps[:, :2], boxes[:, 4])
    steps[:, 2:4] = np.maximum(steps[:, 2:4], -2 / 3 * boxes[:, 2:4])
    steps[:, 4] *= turns
    return Outlines(boxes + steps, *judged.T)
