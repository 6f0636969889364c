import pytest
from hypothesis import settings
from safetensors.torch import save_file
from samples import tiny_transformer, write_classes

from labelclean import EmbedOptions

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Keep every test's outputs and cache inside its own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABELCLEAN_CACHE_DIR", str(tmp_path / ".cache"))


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """Random weights in DINOv2's layout. They tell colours apart, and need no download."""
    file = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(tiny_transformer().state_dict(), file)
    return file


@pytest.fixture
def embedding(tiny_weights, tmp_path):
    return EmbedOptions(weights=tiny_weights, input_size=28, cache_dir=tmp_path / ".cache")


@pytest.fixture
def photos(tmp_path):
    """Three classes of 20. Two blue pictures are in `red`."""
    return write_classes(tmp_path / "photos", misfiled=2)
