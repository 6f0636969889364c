import numpy as np
import pytest
from samples import blobs

from labelclean import search
from labelclean.copies.features import copies_in_features


@pytest.mark.parametrize("exact_up_to", [10_000, 0])
def test_copies_are_found_in_features(monkeypatch, exact_up_to):
    monkeypatch.setattr(search, "_EXACT_UP_TO", exact_up_to)
    features, _ = blobs([1000] * 2, width=200)
    groups = copies_in_features(np.vstack([features, features[:50] + 0.01]), np.zeros(2050, int))
    assert groups.tolist() == [*range(2000), *range(50)]
