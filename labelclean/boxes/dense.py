"""The first stage: a small network sees each patch among its neighbours, and proposes boxes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from labelclean.arrays import Floats, Ints, Mask
from labelclean.boxes import shapes
from labelclean.boxes.training import Noise, trained
from labelclean.runtime.cache import Cache

WIDTH, _NEAR_WIDTH, _FAR_WIDTH, _HIDDEN = 256, 48, 16, 256
_FAR = 3
_AROUND = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x])
_HEAT, _OFFSET, _SIZE, _ELONGATION, _DIRECTION, _SQUARENESS = 0, [1, 2], 3, 4, [5, 6], [7, 8]
_GEOMETRY = slice(1, 9)
_LEAST_HEAT = 0.25
_BATCH, _STEPS_PER_ROOT_OF_BOXES = 256, 17
_LEARNING_RATE, _NOISE = 3e-3, 0.6
_LEAST_SCORE, _VOTING_WITHIN, _DISTINCT_FROM = 0.12, 0.6, 0.85
_CELLS_AT_ONCE = 4096
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 90, endpoint=False)


class Targets(NamedTuple):
    """What each cell of a scene should say."""

    heat: Floats  # 1 at a box's centre, falling off towards its outline; NaN if it is unknown
    weight: Floats  # shares that add up to one for each box
    geometry: Floats


class Proposals(NamedTuple):
    boxes: Floats
    scores: Floats


class Cells:
    """The patches of some scenes in one table, from which neighbourhoods are drawn."""

    def __init__(self, sides: Sequence[Sequence[int]], grids: Iterable[Floats]) -> None:
        self._shapes = np.array(sides)
        self.starts = np.r_[0, self._shapes.prod(axis=1).cumsum()]
        # The last row stands for whatever lies beyond a scene.
        self.tokens = torch.zeros(self.starts[-1] + 1, WIDTH, dtype=torch.float16)
        self._blurred = torch.zeros(len(self.tokens), _FAR_WIDTH, dtype=torch.float16)
        for grid, start, end in zip(grids, self.starts, self.starts[1:], strict=False):
            tokens = torch.from_numpy(grid)
            blurred = functional.avg_pool2d(
                tokens[..., :_FAR_WIDTH].permute(2, 0, 1).float(), 3, 1, 1
            )
            self.tokens[start:end] = tokens.flatten(0, 1)
            self._blurred[start:end] = blurred.flatten(1).T

    def grid(self, number: int) -> Floats:
        own = self.tokens[self.starts[number] : self.starts[number + 1]]
        return own.view(*self._shapes[number], WIDTH).numpy()

    def inputs(self, cells: Ints) -> Tensor:
        scenes = np.searchsorted(self.starts, cells, side="right") - 1
        rows, columns = self._shapes[scenes].T[..., None]
        y, x = np.divmod((cells - self.starts[scenes])[:, None], columns)

        def around(table: Tensor, distance: int) -> Tensor:
            dy, dx = distance * _AROUND.T
            inside = (y + dy >= 0) & (y + dy < rows) & (x + dx >= 0) & (x + dx < columns)
            found = np.where(inside, cells[:, None] + dy * columns + dx, len(table) - 1)
            return table.index_select(0, torch.from_numpy(found.ravel())).view(len(cells), -1)

        own = self.tokens.index_select(0, torch.from_numpy(cells))
        near, far = around(self.tokens[:, :_NEAR_WIDTH], 1), around(self._blurred, _FAR)
        return torch.cat([own, 0.5 * near, 0.5 * far], dim=1).float()


def _centres(grid: Ints, image_size: Floats) -> tuple[Floats, float]:
    """Return the (cells, 2) centres of a scene's patches, and about a patch's side, in pixels."""
    cell = image_size / grid
    centres = (np.indices(grid[::-1].tolist()).reshape(2, -1).T[:, ::-1] + 0.5) * cell
    return centres, float(cell.mean())


def targets_of(grid: Ints, image_size: Floats, boxes: Floats, taught: Mask) -> Targets:
    """Give each cell the box in which it is most central. Boxes not `taught` hide their cells."""
    centres, cell = _centres(grid, image_size)
    heat, owners = np.zeros(len(centres)), np.zeros(len(centres), dtype=np.int64)
    hidden, table = np.zeros(len(centres), dtype=bool), np.arange(len(centres)).reshape(grid[::-1])
    for number, box in enumerate(boxes):
        radius = np.hypot(*box[2:4]) / 2 + cell
        low = np.clip((box[:2] - radius) * grid / image_size, 0, grid - 1).astype(int)
        high = np.clip((box[:2] + radius) * grid / image_size, low, grid).astype(int) + 1
        cells = table[low[1] : high[1], low[0] : high[0]].ravel()
        local = shapes.turned(centres[cells] - box[:2], -box[4]) / (box[2:4] + 0.8 * cell)
        if not taught[number]:
            hidden[cells[np.abs(local).max(axis=1) < 0.5]] = True
            continue
        distance = (local**2).sum(axis=1)
        own = np.exp(-10 * (distance - distance.min()))
        owners[cells[own > heat[cells]]] = number
        heat[cells] = np.maximum(heat[cells], own)
    inside = np.flatnonzero(heat > _LEAST_HEAT)
    weight, geometry = np.zeros(len(heat)), np.zeros((len(heat), 8), dtype=np.float32)
    owner = owners[inside]
    weight[inside] = heat[inside] / np.bincount(owner, heat[inside])[owner]
    geometry[inside] = _encode(boxes[owner], centres[inside], cell)
    return Targets(np.where(hidden & (weight == 0), np.nan, heat), weight, geometry)


def _encode(boxes: Floats, centres: Floats, cell: float) -> Floats:
    """Describe boxes so that nothing jumps when one turns, or its sides change places."""
    size, elongation, angle = shapes.sizes(boxes), np.log(boxes[:, 2] / boxes[:, 3]), boxes[:, 4]
    return np.column_stack(
        [
            3 * (boxes[:, :2] - centres) / size[:, None],
            2 * np.log(size / (3 * cell)),
            np.abs(elongation),
            *(elongation * wave(2 * angle) for wave in (np.cos, np.sin)),
            *(0.3 * wave(4 * angle) for wave in (np.cos, np.sin)),
        ]
    )


def _decode(outputs: Floats, oriented: bool) -> Floats:
    """Invert `_encode`, for outputs whose offsets and sizes are already in pixels."""
    direction, angle = outputs[:, _DIRECTION], np.zeros(len(outputs))
    elongation = direction[:, 0]
    if oriented:
        fit = direction @ [np.cos(2 * _ANGLES), np.sin(2 * _ANGLES)]
        fit += outputs[:, _SQUARENESS] @ [np.cos(4 * _ANGLES), np.sin(4 * _ANGLES)]
        angle = _ANGLES[fit.argmax(axis=1)]
        elongation = (outputs[:, _ELONGATION] + np.hypot(*direction.T)) / 2
    sides = outputs[:, [_SIZE]] * np.exp(np.outer(elongation.clip(-4, 4), [0.5, -0.5]))
    return np.column_stack([outputs[:, _OFFSET], sides, angle])


def train(
    cells: Cells, targets: Targets, usable: Mask, seed: int, data: bytes, cache: Cache
) -> nn.Module:
    """Learn from the `usable` cells: half of each batch on boxes, and half from elsewhere."""
    rng = np.random.default_rng(seed)
    on_boxes = np.flatnonzero(usable & (targets.weight > 0))
    elsewhere = np.flatnonzero(usable & (targets.heat <= _LEAST_HEAT))
    weight = targets.weight[on_boxes]
    steps = int(_STEPS_PER_ROOT_OF_BOXES * weight.sum() ** 0.5)
    half = _BATCH // 2
    positives = rng.choice(on_boxes, (steps, half), p=weight / weight.sum())
    negatives = positives
    if len(elsewhere):
        likeness = _likeness(cells, positives.ravel(), elsewhere, rng)
        negatives = rng.choice(elsewhere, (steps, half), p=likeness / likeness.sum())

    noisy = Noise(_NOISE)

    def build() -> nn.Module:
        return nn.Sequential(
            nn.Linear(WIDTH + 8 * (_NEAR_WIDTH + _FAR_WIDTH), _HIDDEN),
            nn.LayerNorm(_HIDDEN),
            nn.GELU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.GELU(),
            nn.Linear(_HIDDEN, _GEOMETRY.stop),
        )

    def loss_of(network: nn.Module, batch: Ints) -> Tensor:
        outputs = network(noisy(cells.inputs(batch)))
        heat = torch.from_numpy(targets.heat[batch]).float()
        geometry = torch.from_numpy(targets.geometry[batch[:half]])
        found = functional.binary_cross_entropy_with_logits(outputs[:, _HEAT], heat)
        placed = functional.smooth_l1_loss(outputs[:half, _GEOMETRY], geometry, beta=0.1)
        return found + 2 * placed

    return trained(build, loss_of, np.hstack([positives, negatives]), _LEARNING_RATE, data, cache)


def _likeness(cells: Cells, positives: Ints, elsewhere: Ints, rng: np.random.Generator) -> Floats:
    """Weigh the cells outside boxes by how much they look like objects, to a linear probe."""
    count = 8000
    rows = np.r_[rng.choice(positives, count), rng.choice(elsewhere, count)]
    points = functional.pad(cells.tokens[rows].float(), (0, 1), value=1)
    gram = points.T @ points + 100 * torch.eye(WIDTH + 1)
    line = torch.linalg.solve(gram, points[:count].sum(dim=0))
    parts = cells.tokens.split(_CELLS_AT_ONCE)
    scores = torch.cat([part.float() @ line[:-1] + line[-1] for part in parts]).double().numpy()
    return np.asarray(0.02 + scores[elsewhere].clip(0, 0.6) ** 2)


def propose(
    network: nn.Module, tokens: Floats, image_size: Floats, oriented: bool
) -> tuple[Proposals, Floats]:
    """Return a scene's likely objects, and the (rows, columns) heat of its cells."""
    cells, grid = Cells([tokens.shape[:2]], [tokens]), np.array(tokens.shape[1::-1])
    centres, cell = _centres(grid, image_size)
    parts = np.array_split(np.arange(len(centres)), 1 + len(centres) // _CELLS_AT_ONCE)
    raw = torch.cat([network(cells.inputs(part)) for part in parts])
    heat = raw[:, _HEAT].sigmoid().numpy()
    warm = np.flatnonzero(heat > _LEAST_SCORE)
    outputs, scores = raw.double().numpy()[warm], heat[warm].astype(float)
    outputs[:, _SIZE] = 3 * cell * np.exp(outputs[:, _SIZE].clip(-8, 8) / 2)
    outputs[:, _OFFSET] = centres[warm] + outputs[:, _OFFSET] * outputs[:, [_SIZE]] / 3
    merged, best = _merged(outputs, scores, _decode(outputs, oriented))
    return Proposals(_decode(merged, oriented), best), heat.reshape(tokens.shape[:2])


def _merged(outputs: Floats, scores: Floats, boxes: Floats) -> tuple[Floats, Floats]:
    """Average the cells that point at one object, starting from the warmest."""
    left, merged, best = np.argsort(-scores, kind="stable"), [], []
    while len(left):
        leader, others = boxes[left[0]], boxes[left]
        apart = shapes.reach(others[:, :2], leader) + np.abs(
            np.log(outputs[left, _SIZE] / outputs[left[0], _SIZE])
        )
        voters = left[apart < _VOTING_WITHIN]
        weights = scores[voters] ** 3
        merged.append(weights @ outputs[voters] / weights.sum())
        best.append(scores[left[0]])
        left = left[apart >= _DISTINCT_FROM]
    return np.reshape(merged, (-1, outputs.shape[1])), np.array(best)
