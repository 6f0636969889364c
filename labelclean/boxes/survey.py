"""Training the first stage, and running it over every scene."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from labelclean.arrays import Floats, Ints, Mask, rows_by
from labelclean.boxes import dense, shapes, templates
from labelclean.boxes.projection import Projection
from labelclean.boxes.sample import FOLDS, WINDOW_CELLS, NothingToLearnError, Sample
from labelclean.boxes.scenes import Scenes
from labelclean.boxes.shapes import Placed, Scored
from labelclean.boxes.tokens import Codes, TokenSource
from labelclean.boxes.training import fingerprint
from labelclean.runtime.observer import Observer

_PROJECTED_SCENES, _BACKGROUND_STEP = 150, 12
_LEAST_TEMPLATE_HEAT = 0.3
_PROBES = np.array([[0, 0], [-1, -1], [1, -1], [1, 1], [-1, 1]]) / 4


class Survey(NamedTuple):
    """The objects that were seen, each by a network that never learnt from its scene."""

    proposals: Scored
    matches: Scored  # of the scenes' own boxes, scored by their heat
    similarities: Floats  # of the matches
    heat: Floats  # (n, 2): in the middle of each box that was asked about, and around it
    was_read: Mask  # for each scene


def survey(
    scenes: Scenes,
    sample: Sample,
    wanted: Ints,
    asked: Placed,
    source: TokenSource,
    observer: Observer,
) -> Survey:
    """Propose boxes in the `wanted` scenes."""

    def stream(chosen: Ints, description: str) -> Iterator[tuple[int, Codes]]:
        found = source.scenes([scenes.files[scene] for scene in chosen], scenes.grids[chosen])
        with observer.progress(description, len(chosen)) as advance:
            for scene, codes in zip(chosen.tolist(), found, strict=True):
                advance(1)
                if codes is not None:
                    yield scene, codes

    windows = {
        scene: _window(scenes, scene, codes)
        for scene, codes in stream(sample.scenes, "Learning objects")
    }
    learnt = np.array([scene for scene, (_, own) in windows.items() if own.weight.any()], dtype=int)
    if len(np.unique(sample.folds[learnt])) < 2:
        raise NothingToLearnError("too few of the training images with boxes can be decoded")
    was_read, heat = np.zeros(len(scenes), dtype=bool), np.zeros((len(asked.boxes), 2))
    project = Projection(
        [_telling(*window) for window in list(windows.values())[:_PROJECTED_SCENES]], dense.WIDTH
    )
    order, shown = list(windows), {scene: codes.shape[:2] for scene, (codes, _) in windows.items()}
    targets = dense.Targets(
        *map(np.concatenate, zip(*(t for _, t in windows.values()), strict=True))
    )
    cells = dense.Cells(list(shown.values()), (project(windows.pop(scene)[0]) for scene in order))
    folds = np.repeat(sample.folds[order], np.diff(cells.starts))
    data = fingerprint(cells.tokens.numpy(), cells.starts, *targets)
    with source.cache("networks") as cache:
        networks = [
            dense.train(cells, targets, folds != fold, scenes.seed + fold, data, cache)
            for fold in range(FOLDS)
        ]

    def grids() -> Iterator[tuple[int, Floats]]:
        whole = [n for n, scene in enumerate(order) if scenes.grids[scene].max() <= WINDOW_CELLS]
        yield from ((order[number], cells.grid(number)) for number in whole)
        rest = np.setdiff1d(wanted, [order[number] for number in whole])
        yield from ((scene, project(codes)) for scene, codes in stream(rest, "Finding objects"))

    members, proposals, matches = rows_by(asked.scenes, len(scenes)), {}, {}
    for scene, grid in grids():
        size, own = scenes.sizes[scene], members[scene]
        network = networks[sample.folds[scene]]
        proposals[scene], warmth = dense.propose(network, grid, size, scenes.oriented)
        was_read[scene], heat[own] = True, _heat_at(asked.boxes[own], warmth, size)
        matches[scene] = _matches(scenes, scene, grid, warmth)
    similarities = np.concatenate([own[2] for own in matches.values()])
    return Survey(
        _scored(scenes, proposals), _scored(scenes, matches), similarities, heat, was_read
    )


def _matches(scenes: Scenes, scene: int, tokens: Floats, heat: Floats) -> tuple[Floats, ...]:
    """Look for more of the objects that have a box. Return boxes, their heat and similarity."""
    own, size = scenes.members[scene], scenes.sizes[scene]
    own = own[scenes.is_valid[own]]
    given = scenes.boxes[own]
    is_object = scenes.is_judged[own] & (_heat_at(given, heat, size)[:, 0] > _LEAST_TEMPLATE_HEAT)
    boxes, similarities = templates.match(tokens, heat, size, given[is_object], given)
    return boxes, _heat_at(boxes, heat, size)[:, 0].astype(float), similarities


def _scored(scenes: Scenes, found: Mapping[int, tuple[Floats, ...]]) -> Scored:
    """Join the boxes and the scores that lead each scene's entry."""
    boxes, scores = (np.concatenate([own[n] for own in found.values()]) for n in range(2))
    homes = np.repeat(list(found), [len(own[0]) for own in found.values()])
    return Scored(Placed(scenes.tidied(boxes, homes), homes), scores)


def _window(scenes: Scenes, scene: int, codes: Codes) -> tuple[Codes, dense.Targets]:
    """Return a scene's tokens and targets or, of a large one, those around its middle box."""
    own, grid = scenes.members[scene], scenes.grids[scene]
    own = own[scenes.is_valid[own]]
    targets = dense.targets_of(grid, scenes.sizes[scene], scenes.boxes[own], scenes.is_judged[own])
    centre = scenes.boxes[own[len(own) // 2], :2] / scenes.sizes[scene] if len(own) else 0.5
    left, top = (
        np.minimum(centre * grid - WINDOW_CELLS // 2, grid - WINDOW_CELLS).clip(0).astype(int)
    )
    part = np.s_[top : top + WINDOW_CELLS, left : left + WINDOW_CELLS]
    kept = np.arange(grid.prod()).reshape(grid[::-1])[part].ravel()
    return codes[part].copy(), dense.Targets._make(each[kept] for each in targets)


def _telling(codes: Codes, targets: dense.Targets) -> Codes:
    """Keep the tokens on objects, and about as many others."""
    is_kept = (targets.weight > 0) | (np.arange(len(targets.weight)) % _BACKGROUND_STEP == 0)
    return np.asarray(codes.reshape(-1, codes.shape[-1])[is_kept])


def _heat_at(boxes: Floats, heat: Floats, image_size: Floats) -> Floats:
    from scipy.ndimage import map_coordinates

    points = boxes[:, None, :2] + shapes.turned(_PROBES * boxes[:, None, 2:4], boxes[:, 4:])
    x, y = np.moveaxis(points / image_size * heat.shape[::-1] - 0.5, -1, 0)
    found = map_coordinates(heat, [y, x], order=1, mode="nearest")
    return np.column_stack([found[:, 0], found[:, 1:].max(axis=1)])
