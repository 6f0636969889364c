"""Large sets are read back from the cache, and unchanged files are not hashed again."""

import io
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageOps
from samples import Listener, blobs, judged, mislabel

import labelclean
from labelclean import InputError, search, streaming
from labelclean.copies import finder, prints
from labelclean.dataset import contents, images, stamps
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering
from labelclean.methods import contract, indexing, ridge
from labelclean.probe import embedding as embedding_module
from labelclean.probe.backbones import resolve_backbone
from labelclean.probe.embedding import Embedder
from labelclean.streaming import Streamed


def stream_everything(monkeypatch):
    for module in (streaming, embedding_module, prints):
        monkeypatch.setattr(module, "MOST_HELD_ROWS", 0)


@pytest.mark.parametrize("cache", ["fresh", "file/unwritable"])
@pytest.mark.parametrize("method", ["posterior", "aum"])
def test_streaming_changes_no_result(photos, embedding, monkeypatch, cache, method):
    Path("file").touch()
    (photos / "red/broken.png").write_text("not an image")
    Image.new("RGB", (32, 32)).save(photos / "red/blank.png")
    first = min((photos / "blue").iterdir())
    shutil.copy(first, photos / "blue/same.png")
    ImageOps.mirror(Image.open(first)).save(photos / "red/mirrored.png")
    labelclean.detect(photos, out="held", embedding=embedding, method=method)
    stream_everything(monkeypatch)
    options, listener = replace(embedding, cache_dir=cache), Listener()
    computed, compute = [], Embedder._compute
    monkeypatch.setattr(
        Embedder, "_compute", lambda *given: computed.extend(given[1]) or compute(*given)
    )
    labelclean.detect(photos, out="streamed", embedding=options, method=method, observer=listener)
    assert len(computed) == len(set(computed)) > 60
    assert any("--cache-dir" in line for line in listener.warnings) == (cache != "fresh")
    for name in ("findings.csv", "problems.csv"):
        tables = (pd.read_csv(Path(out, name)) for out in ("held", "streamed"))
        pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_the_cache_may_be_deleted_during_a_run(photos, embedding, monkeypatch):
    stream_everything(monkeypatch)
    files = identify(sorted(map(str, photos.glob("*/*"))), Listener())
    embedder = Embedder(resolve_backbone(embedding), Rendering(), embedding, Listener())
    features = embedder.stream(files).features
    before = features[:]
    shutil.rmtree(embedding.cache_dir)
    np.testing.assert_allclose(features[:], before, atol=1e-2)
    shutil.rmtree(embedding.cache_dir)
    os.remove(files[0].file)
    with pytest.raises(InputError, match="changed during the run"):
        features[:]


@pytest.mark.parametrize("kind", ["plain", "groups", "shortlists"])
def test_the_default_method_never_holds_all_features(monkeypatch, kind):
    stream_everything(monkeypatch)
    monkeypatch.setattr(contract, "_LEARNT_BOUNDS", (300, 300))
    monkeypatch.setattr(indexing, "_SCALING_ROWS", 300)
    monkeypatch.setattr("labelclean.methods.posterior.shortlists._ROWS_PER_SEARCH", 512)
    monkeypatch.setattr(ridge, "_ROWS_PER_STEP", 512)
    if kind == "shortlists":
        monkeypatch.setattr(contract, "_MOST_LEARNT_CELLS", 1000)
    narrow, truth = blobs([300] * 15, separation=8, width=160)
    labels, asked = mislabel(truth, 0.1), []
    features = Streamed(len(narrow), lambda rows: asked.append(len(rows)) or narrow[rows])
    groups = np.arange(len(truth)) // (2 if kind == "groups" else 1)
    digests = [n.to_bytes(4)[::-1] + b"." for n in range(len(truth))]
    judgement = judged("posterior", features, labels, groups=groups, digests=digests)
    assert np.mean(judgement.flagged == (labels != truth)) > 0.99
    assert max(asked) <= 2048


def test_a_streamed_array_is_saved_as_numpy_would():
    values = np.random.default_rng(0).random((5000, 3), dtype=np.float32)
    streaming.save_npy(ours := io.BytesIO(), streaming.select(values))
    np.save(theirs := io.BytesIO(), values)
    assert ours.getvalue() == theirs.getvalue()


def test_the_search_in_cells_finds_close_pairs(monkeypatch):
    monkeypatch.setattr(search, "_EXACT_UP_TO", 0)
    points = blobs([200] * 5)[0] + 1000
    distances, nearest = search.nearest_others(np.vstack([points, points[:100] + 0.01]), 4)
    assert nearest[1000:, 0].tolist() == list(range(100))
    assert distances[1000:, 0].max() < 0.01
    assert not (nearest == np.arange(1100)[:, None]).any()


@pytest.mark.parametrize("rule", ["blurred", "exposure", "unreadable-image"])
def test_rules_on_single_images_compare_none(photos, embedding, monkeypatch, rule):
    monkeypatch.setattr(finder, "candidates", None)
    gate = labelclean.GateOptions(select=(rule,))
    assert labelclean.check(photos, gate=gate, embedding=embedding).passed


@pytest.fixture
def hashed(monkeypatch):
    """The files that have been read, under a clock that is a minute ahead of theirs."""
    files, read, clock = [], contents._identify, time.time_ns
    monkeypatch.setattr(contents, "_identify", lambda file: files.append(file) or read(file))
    monkeypatch.setattr(time, "time_ns", lambda: clock() + 60 * 10**9)
    return files


def test_an_unchanged_file_is_not_hashed_again(photos, embedding, hashed):
    first = labelclean.detect(photos, embedding=embedding).findings
    assert len(hashed) == len(first)
    pd.testing.assert_frame_equal(labelclean.detect(photos, embedding=embedding).findings, first)
    assert len(hashed) == len(first)


@pytest.mark.parametrize("in_place", [True, False])
def test_a_file_replaced_with_its_size_and_date_is_hashed_again(embedding, hashed, in_place):
    Path("a").write_text("one")
    before, status = identify(["a"], Listener(), embedding), os.stat("a")
    time.sleep(0.02)  # a tick of the kernel's clock
    Path(name := "a" if in_place else "b").write_text("two")
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.replace(name, "a")
    assert identify(["a"], Listener(), embedding) == identify(["a"], Listener()) != before


@pytest.mark.parametrize(
    ("changed_ns", "age_ns", "platform_tells", "has_stamp"),
    [
        (10**18 + 5, 10**7, True, False),
        (10**18 + 5, 10**9, True, True),
        (10**18, 2 * 10**9, True, False),
        (10**18, 10**10, True, True),
        (10**18 + 5, -(10**10), True, False),
        (0, 10**18, True, False),
        (10**18 + 5, 10**10, False, False),
    ],
)
def test_a_file_has_no_stamp_while_a_write_could_go_unseen(
    monkeypatch, changed_ns, age_ns, platform_tells, has_stamp
):
    status = os.stat_result([1] * 10, {"st_mtime_ns": 0, "st_ctime_ns": changed_ns})
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda file: status)
        patch.setattr(time, "time_ns", lambda: changed_ns + age_ns)
        patch.setattr(stamps, "_HAS_CHANGE_TIMES", platform_tells)
        stamp = stamps.stamp_of("a")
    assert bool(stamp) == has_stamp


@pytest.mark.parametrize("size", [(64, 48), (500, 400), (640, 520), (1100, 1040), (1101, 1043)])
@pytest.mark.parametrize(("kind", "orientation"), [("JPEG", 1), ("JPEG", 6), ("PNG", 6)])
def test_one_decoding_gives_the_pictures_that_two_would(size, kind, orientation):
    noise = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    Image.fromarray(noise).resize(size).save(file := io.BytesIO(), kind, exif=exif)
    square, fitted = images.render_both(file.getvalue(), "", 98, 256, Rendering())
    assert np.array_equal(square, images.render(file.getvalue(), "", 98, Rendering()))
    assert np.array_equal(fitted, images.render(file.getvalue(), "", 256, Rendering(), False))


def test_a_cold_run_decodes_each_image_once(photos, embedding, monkeypatch):
    decoded, load = [], images._load
    monkeypatch.setattr(images, "_load", lambda *given: decoded.append(given[1]) or load(*given))
    monkeypatch.setattr("labelclean.cleaning.outputs.write_report", lambda *_, **__: None)
    count = len(labelclean.detect(photos, embedding=embedding).findings)
    assert len(decoded) == count


def test_a_class_too_small_to_judge_does_not_make_the_others_into_groups():
    task = judged("posterior", *blobs([30, 4, 30, 5])).indexed.task
    assert np.array_equal(task.groups, task.copies)
