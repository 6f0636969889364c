"""Seeded scenes with enough boxes to learn from: coloured rectangles on a noisy ground."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from samples import COLOURS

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


def corners_in(rows):
    return rows[list(CORNER_COLUMNS)].to_numpy(dtype=float).reshape(-1, 4, 2)


def with_corners(rows, corners):
    return rows.assign(**dict(zip(CORNER_COLUMNS, corners.reshape(-1, 8).T, strict=True)))
