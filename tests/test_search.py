import numpy as np
import pytest
from PIL import Image
from samples import blobs

from labelclean import search


@pytest.mark.parametrize("exact_up_to", [10_000, 0])
def test_copies_are_found_in_features(monkeypatch, exact_up_to):
    monkeypatch.setattr(search, "_EXACT_UP_TO", exact_up_to)
    features, _ = blobs([1000] * 2, width=200)
    groups = search.find_copies(
        np.vstack([features, features[:50] + 0.01]), None, np.zeros(2050, int)
    )
    assert groups.tolist() == [*range(2000), *range(50)]


def test_resized_flipped_and_turned_copies_are_found_in_pixels():
    rng = np.random.default_rng(0)
    small = rng.integers(0, 256, (40, 6, 6, 3), dtype=np.uint8)
    images = [Image.fromarray(pixels).resize((98, 98)) for pixels in small]
    images.append(images[0].resize((50, 50)).resize((98, 98)))
    images += [images[1].transpose(way) for way in list(Image.Transpose)[:5]]
    thumbnails = np.stack([search.thumbnail(np.asarray(image)) for image in images])
    groups = search.find_copies(rng.normal(size=(46, 32)), thumbnails, np.zeros(46, int))
    assert groups.tolist() == [*range(40), 0, 1, 1, 1, 1, 1]
