"""Seeded scenes with enough boxes to learn from: coloured rectangles on a noisy ground."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from samples import COLOURS

from labelclean.boxes import (
    BoxFindings,
    Suspects,
    dense,
    evidence,
    examples,
    outlines,
    repairs,
    shapes,
    tokens,
)
from labelclean.dataset.geometry import corners_of
from labelclean.dataset.table import CORNER_COLUMNS

SIZE = (210, 154)


def draw_scenes(folder, count=30, oriented=False, seed=0):
    """Write images with five objects each, and return their manifest's rows."""
    rng, rows = np.random.default_rng(seed), []
    Path(folder).mkdir(parents=True, exist_ok=True)
    for scene in range(count):
        image, file = Image.new("RGB", SIZE, (110, 110, 110)), Path(folder, f"s{scene}.png")
        for place in rng.permutation(6)[:5]:
            centre = rng.uniform(-14, 14, 2) + np.array(
                [35 + 70 * (place % 3), 38 + 77 * (place // 3)]
            )
            sides, angle = rng.uniform((28, 20), (38, 28)), rng.uniform(0, 3) * oriented
            corners, label = np.round(corners_of(*centre, *sides, angle), 2), rng.choice([*COLOURS])
            ImageDraw.Draw(image).polygon(corners.tolist(), COLOURS[label])
            rows.append([str(file.resolve()), str(label), *corners])
        pixels = np.asarray(image) + rng.normal(0, 8, (*SIZE[::-1], 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, compress_level=1)
    return pd.DataFrame(rows, columns=["path", "label", *CORNER_COLUMNS])


def hurry(monkeypatch):
    """Drawn rectangles take little learning, and few of the mistakes need to be tried."""
    monkeypatch.setattr(tokens, "_SCENE_BLOCKS", (1, 2))
    monkeypatch.setattr(tokens, "_CROP_BLOCKS", (1, 2))
    monkeypatch.setattr(evidence, "_FEWEST_PLACES", 100)
    monkeypatch.setattr(examples, "_FEW_BOXES", 0)
    monkeypatch.setattr(dense, "_HIDDEN", 64)
    monkeypatch.setattr(outlines, "_HIDDEN", 24)
    monkeypatch.setattr(dense, "_STEPS_PER_ROOT_OF_BOXES", 8)
    monkeypatch.setattr(outlines, "_STEPS_PER_ROOT_OF_CROPS", 3)
    monkeypatch.setattr(repairs, "_FACTORS", repairs._FACTORS[::16])
    monkeypatch.setattr(repairs, "_SHIFTS", repairs._SHIFTS[(repairs._SHIFTS % 0.75 == 0).all(1)])


class KnowingFinder:
    """Stands in for the models. It compares a dataset's boxes with those that were drawn.

    Its proposals are off by `shift` pixels, and it never proposes in the scenes of `blind_to`.
    """

    def __init__(self, rows):
        self.rows, self.shift, self.chance, self.blind_to, self.calls = rows, 0, 0.9, (), 0

    def __call__(self, dataset, *_, vouched, **options):
        self.calls, self.options = self.calls + 1, options
        stems = [Path(file).stem for file in dataset.image_files]
        rows = self.rows.assign(stem=[Path(path).stem for path in self.rows["path"]])
        rows = rows[rows["stem"].isin(stems)]
        truth, homes = corners_in(rows), np.array([stems.index(stem) for stem in rows["stem"]])
        drawn, given = shapes.from_corners(truth), shapes.from_corners(dataset.corners)
        objects, fits = shapes.nearest(given, dataset.image_of, drawn, homes)
        bare = np.setdiff1d(np.flatnonzero(~rows["stem"].isin(self.blind_to)), objects)
        every = np.arange(len(dataset))
        own = (dataset.image_of, every, dataset.labels)
        labels = [dataset.classes.index(name) for name in rows["label"].iloc[bare]]
        places = (homes[bare], np.full(len(bare), -1), np.array(labels, int))
        return BoxFindings(
            self._suspects(
                *map(np.concatenate, zip(places, own, strict=True)),
                np.r_[truth[bare] + self.shift, dataset.corners],
                np.arange(len(bare) + len(every)) < len(bare),
            ),
            self._suspects(*own, truth[objects] + self.shift, (fits > 0) & (fits < 0.6) & ~vouched),
            self._suspects(*own, dataset.corners, (fits == 0) & ~vouched),
        )

    def _suspects(self, images, annotations, labels, corners, is_faulty):
        evidence = is_faulty * self.chance, np.where(is_faulty, 1e4, 1e-4)
        return Suspects(images, annotations, labels, corners, *evidence, np.zeros_like(is_faulty))


def spoilt(rows):
    """Drop the first box of s0, loosen that of s1, and put one on nothing in s2."""
    corners = corners_in(rows).copy()
    corners[5] += (12, 0)
    extra = with_corners(rows.iloc[[10]], np.array([[[62, 72], [76, 72], [76, 82], [62, 82]]]))
    return pd.concat([with_corners(rows, corners).iloc[1:], extra], ignore_index=True)


def corners_in(rows):
    return rows[list(CORNER_COLUMNS)].to_numpy(dtype=float).reshape(-1, 4, 2)


def with_corners(rows, corners):
    return rows.assign(**dict(zip(CORNER_COLUMNS, corners.reshape(-1, 8).T, strict=True)))
