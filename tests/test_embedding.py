import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
from safetensors.torch import save_file
from samples import Listener

from labelclean import EmbedOptions, InputError
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering
from labelclean.probe.backbones import (
    resolve_backbone,
)
from labelclean.probe.embedding import Embedder
from labelclean.probe.inference import Inference


def run(photos, options, listener=None):
    listener = listener or Listener()
    contents = identify(sorted(map(str, photos.glob("*/*"))), listener)
    return (
        Embedder(resolve_backbone(options), Rendering(), options, listener).embed(contents).features
    )


def computed(photos, options):
    """Return how many images a run had to embed."""
    listener = Listener()
    run(photos, options, listener)
    return sum(int(line.split()[1]) for line in listener.infos if line.startswith("Embedding"))


def test_the_cache_follows_content_and_settings(photos, embedding):
    assert computed(photos, embedding) == 62
    shutil.move(photos / "red/00.png", photos / "blue/moved.png")
    assert computed(photos, embedding) == 0
    shutil.copy(photos / "red/01.png", photos / "green/00.png")
    features = run(photos, embedding)
    assert np.array_equal(features[21], features[41])
    assert computed(photos, replace(embedding, input_size=42)) == 61


def test_neither_the_cache_nor_the_batch_size_changes_features(photos, embedding):
    cold = run(photos, embedding)
    assert np.array_equal(run(photos, embedding), cold)
    other = run(photos, replace(embedding, batch_size=7, cache_dir="other"))
    np.testing.assert_allclose(other, cold, atol=0.02)


def test_an_interrupted_run_keeps_its_finished_batches(photos, embedding, monkeypatch):
    def interrupted(self, pictures, whole=Inference.run):
        yield from whole(self, islice(pictures, 24))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Inference, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(photos, embedding)
    assert computed(photos, embedding) == 62 - 24


def test_a_damaged_entry_is_computed_again(photos, embedding):
    intact = run(photos, embedding)
    with closing(sqlite3.connect(next(embedding.cache_dir.glob("emb*")))) as database, database:
        database.execute("UPDATE entries SET value = zeroblob(length(value)) WHERE rowid <= 3")
    assert computed(photos, embedding) == 3
    assert np.allclose(run(photos, embedding), intact, atol=0.02)


def test_a_damaged_cache_file_is_replaced(photos, embedding):
    run(photos, embedding)
    next(embedding.cache_dir.glob("emb*")).write_bytes(b"rubbish" * 1000)
    assert [computed(photos, embedding) for _ in range(2)] == [62, 0]


def test_a_cache_that_cannot_be_written_costs_only_a_warning(photos, embedding):
    Path("file").touch()
    listener = Listener()
    assert run(photos, replace(embedding, cache_dir="file/cache"), listener).all(axis=1).any()
    assert "--cache-dir" in listener.warnings[0]


def test_two_runs_share_a_cache(photos, embedding):
    options = replace(embedding, batch_size=2)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: run(photos, options), range(2))
    assert np.allclose(first, second, atol=0.02)
    assert computed(photos, embedding) == 0


@pytest.mark.parametrize(("name", "width"), [("test_resnet", 96), ("test_vit", 64)])
def test_any_timm_network_from_a_local_file(photos, name, width):
    save_file(timm.create_model(name).state_dict(), "net.safetensors")
    options = EmbedOptions(backbone="net.safetensors", input_size=32, cache_dir=".cache")
    with pytest.raises(InputError, match="--backbone resnet18 --weights"):
        run(photos, options)
    Path("config.json").write_text(json.dumps({"architecture": name}))
    assert run(photos, options).shape == (62, width)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"backbone": "no_such_net", "weights": None}, "timm has no"),
        ({"backbone": "resnet18"}, "belong together"),
        ({"weights": "model.pth"}, "pickle"),
        ({"weights": "absent.safetensors"}, "no such file"),
        ({"weights": "junk.safetensors"}, "belong together"),
        ({"input_size": 100}, "Use 98 or 112"),
    ],
)
def test_backbone_faults_are_named(photos, embedding, options, complaint):
    Path("model.pth").touch()
    Path("junk.safetensors").write_text("junk")
    with pytest.raises(InputError, match=complaint):
        run(photos, replace(embedding, **options))


def test_the_network_is_used_only_when_weights_are_absent(photos, embedding, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError

    by_name = replace(embedding, weights=None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", unreachable)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    with pytest.raises(InputError, match=r"--weights model\.safetensors"):
        run(photos, by_name)
    present = str(embedding.weights)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: present)
    assert computed(photos, by_name) == 62
