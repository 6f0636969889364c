"""What each precision costs in time and in accuracy, for each published network."""

import tempfile
import time
from collections.abc import Iterator

import numpy as np
from common import arguments, clean_rows, print_table
from sklearn.linear_model import RidgeClassifierCV
from sklearn.preprocessing import scale

from labelclean import EmbedOptions, Observer
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering
from labelclean.probe.backbones import NATIVE_BACKBONES, resolve_backbone
from labelclean.probe.embedding import Embedder
from labelclean.runtime.device import choose_device, choose_dtype

# Each network's input size, and the number of images that it embeds from a set.
RUNS = dict(zip(NATIVE_BACKBONES, ((98, 600), (154, 150)), strict=True))
HAS_BF16 = choose_dtype("auto", choose_device("cpu")).itemsize == 2
PRECISIONS = ("fp32", *["bf16"] * HAS_BF16, "int8")


def embed(paths: list[str], network: str, precision: str) -> tuple[np.ndarray, float]:
    """Return the features, and the core-seconds that they took, loading and decoding included."""
    contents = identify(paths, Observer())
    with tempfile.TemporaryDirectory() as cache:
        options = EmbedOptions(
            backbone=network,
            input_size=RUNS[network][0],
            device="cpu",
            precision=precision,
            cache_dir=cache,
        )
        started = time.process_time()
        embedder = Embedder(resolve_backbone(options), Rendering(), options, Observer())
        return embedder.embed(contents).features, time.process_time() - started


def held_out_accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    """Leave each image out of a ridge regression in turn."""
    ridge = RidgeClassifierCV([features.shape[1]], scoring="accuracy")
    return ridge.fit(scale(features.astype(float)), labels).best_score_


def main() -> None:
    args = arguments(__doc__, ("eurosat",), peer=False, avx2=True)

    def rows() -> Iterator[tuple[str, ...]]:
        for name in args.sets:
            every = clean_rows(args.data / name, args.work)
            for network, (side, count) in RUNS.items():
                chosen = every.sample(count, random_state=0)
                runs = {each: embed(list(chosen["path"]), network, each) for each in PRECISIONS}
                exact = runs["fp32"][0]
                for precision, (features, seconds) in runs.items():
                    error = np.mean((features - exact) ** 2 / exact.var(axis=0))
                    accuracy = held_out_accuracy(features, chosen["label"].to_numpy())
                    figures = (f"{1000 * seconds / count:.1f}", f"{error:.3f}", f"{accuracy:.1%}")
                    yield name, f"{network.split('_')[1]}, {side} px", precision, *figures

    header = ("Set", "DINOv2", "Precision", "Core-ms an image", "Error", "Held-out accuracy")
    print_table(header, rows())


if __name__ == "__main__":
    main()
