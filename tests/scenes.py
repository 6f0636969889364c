"""Small, seeded object datasets."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from samples import COLOURS, Listener

from labelclean import ReadOptions
from labelclean.dataset.geometry import corners_of
from labelclean.formats import read_dataset

SIZE = (200, 120)


def write_dota(root, scenes=8, seed=0):
    """Six oriented boxes in each scene, and one scene without any. Line 3 of s0 is wrongly red."""
    rng = np.random.default_rng(seed)
    for folder in ("images", "labelTxt"):
        (root / folder).mkdir(parents=True)
    for scene in range(scenes + 1):
        image, lines = Image.new("RGB", SIZE, (90, 90, 90)), ["imagesource:drawn", "gsd:0.5"]
        for place in range(6 if scene < scenes else 0):
            name = list(COLOURS)[(place + scene) % 3]
            x, y = 40 + 60 * (place % 3), 30 + 60 * (place // 3)
            corners = np.round(
                corners_of(x, y, *rng.uniform((26, 14), (36, 20)), rng.uniform(0, 3)), 2
            )
            ImageDraw.Draw(image).polygon(corners.tolist(), COLOURS[name])
            label = "red" if (scene, place) == (0, 0) else name
            lines.append(f"{' '.join(map(str, corners))} {label} {int(place == 5)}")
        pixels = np.asarray(image) + rng.normal(0, 20, (*SIZE[::-1], 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / f"images/s{scene}.png")
        (root / f"labelTxt/s{scene}.txt").write_bytes("\r\n".join(lines).encode() + b"\r\n")
    return root


def write(files):
    """Write text files. None stands for a blank image."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", SIZE).save(name)
        else:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(path="d", listener=None, **options):
    return read_dataset(path, ReadOptions(**options), listener or Listener())


def contents(folder):
    files = (file for file in Path(folder).rglob("[!.]*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
