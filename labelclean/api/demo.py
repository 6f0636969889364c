"""A first run that needs no data: scikit-learn's digits, with planted errors."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from labelclean import noise
from labelclean.api.detect import detect
from labelclean.cleaning.outputs import OUTPUT_FILES, Detection
from labelclean.dataset.tabular import write_exact
from labelclean.formats.manifest import MANIFEST_NAME
from labelclean.runtime.observer import Observer
from labelclean.runtime.output import OutputFolder
from labelclean.settings import OUTPUT_ROOT, AnyPath, EmbedOptions, require_range

_DARKEST = 16


def demo(
    *,
    out: AnyPath | None = None,
    rate: float = 0.1,
    seed: int = 0,
    embedding: EmbedOptions | None = None,
    observer: Observer | None = None,
) -> Detection:
    """Write 1,797 handwritten digits into `out/digits`, mislabel `rate` of them, and `detect`.

    `out` is `labelclean-out/demo` by default. The other arguments are those of `detect`.
    """
    require_range("--rate", rate, 0, 1)
    require_range("--seed", seed, 0)
    folder = OutputFolder(Path(OUTPUT_ROOT, "demo") if out is None else out, "detect")
    folder.reserve(OUTPUT_FILES)

    from sklearn.datasets import load_digits

    digits = load_digits()
    transition = noise.uniform_transition(len(digits.target_names), rate)
    labels = noise.corrupt(digits.target, transition, rate, np.random.default_rng(seed))
    paths = [f"{number:04}.png" for number in range(len(labels))]
    images = OutputFolder(folder.path / "digits", "demo")
    with images.publishing() as scratch:
        for path, ink in zip(paths, digits.images, strict=True):
            Image.fromarray((255 - ink * 255 / _DARKEST).astype(np.uint8)).save(scratch / path)
        rows = pd.DataFrame({"path": paths, "label": labels, "true_label": digits.target})
        write_exact(rows, scratch / MANIFEST_NAME)
    if observer is not None:
        observer.info(f"Planted {(labels != digits.target).sum()} wrong labels in {images.path}")
    return detect(images.path, out=folder.path, seed=seed, embedding=embedding, observer=observer)
