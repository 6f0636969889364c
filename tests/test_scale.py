"""The paths for very large sets, with their thresholds lowered, and several processes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import Listener, blobs, judged, mislabel, write_supplied
from test_decisions import decide

import labelclean
from labelclean import InputError
from labelclean.cleaning import guards
from labelclean.methods import METHODS, contract, filters
from labelclean.runtime.cache import Cache


@pytest.fixture
def sampled(monkeypatch):
    monkeypatch.setattr(contract, "_LEARNT_BOUNDS", (400, 400))
    monkeypatch.setattr(filters, "_MOST_ROWS_TRAINED", 500)


@pytest.mark.parametrize("method", METHODS)
def test_rows_that_are_not_learnt_from_are_judged_as_well(sampled, method):
    features, truth = blobs([900, 900, 900, 4, 40])
    labels = np.concatenate([mislabel(truth[:2700], 0.2), truth[2700:]])
    labels[:20] = -1
    splits = (np.arange(len(labels)) % 10 == 0).astype(int)
    judgement = judged(method, features, labels, splits=splits)
    assert judgement.indexed.task.learnt_count <= 400
    wrong = (labels != truth) & (labels >= 0)
    assert 2 * (judgement.flagged & wrong).sum() / (judgement.flagged.sum() + wrong.sum()) > 0.93
    assert judgement.flagged[truth == 4].mean() < 0.2
    order = np.random.default_rng(0).permutation(len(labels))
    again = judged(method, features[order], labels[order], splits=splits[order])
    assert np.array_equal(again.flagged, judgement.flagged[order])


@pytest.fixture
def many_classes(monkeypatch):
    monkeypatch.setattr(contract, "_MOST_LEARNT_CELLS", 1000)
    monkeypatch.setattr(guards, "MOST_CELLS", 1000)


def test_shortlists_find_and_mend_labels(many_classes):
    features, truth = blobs([32] * 60, separation=8, width=64)
    names = np.array([f"c{n}" for n in range(60)])
    labels = names[mislabel(truth, 0.2)]
    labels[0] = ""
    write_supplied(
        features, labels, true_label=names[truth], split=["train", "train", "train", "val"] * 480
    )
    kept = 1 + int(np.argmax(labels[1:] != names[truth[1:]]))
    options = {"features": "features.npy", "decisions": decide("rows.csv", {kept: "keep"})}
    result = labelclean.detect("rows.csv", **options)
    assert result.summary["evaluation"]["f1"] > 0.97
    assert result.summary["estimated_noise"] == pytest.approx(0.2, abs=0.01)
    findings = result.findings.set_index(
        result.findings["path"].str.extract(r"(\d+)\.jpg")[0].astype(int)
    )
    assert (findings["suggested_label"] == findings["true_label"]).mean() > 0.98
    assert findings.loc[[0, kept], "status"].tolist() == ["unassessed", "ok"]
    assert findings.loc[0, "suggested_label"] == "c0"
    with pytest.raises(InputError, match="samples times classes"):
        labelclean.detect("rows.csv", method="cl", **options)


@pytest.mark.parametrize(("separation", "most"), [(8, 0.002), (2.5, 0.02), (0, 0)])
def test_shortlists_leave_right_labels_alone(many_classes, separation, most):
    judgement = judged("posterior", *blobs([20] * 60, separation, width=64))
    assert judgement.flagged.mean() <= most
    assert judgement.verdict.weak == (separation < 8)


def test_near_copies_do_not_vouch_for_each_other_in_a_class_mean(sampled, many_classes):
    features, labels = blobs([30] * 60, separation=8, width=64)
    jitter = np.random.default_rng(0).normal(0, 0.02, (100, 64)).astype(np.float32)
    copies = np.repeat(features[:300:30], 10, axis=0) + jitter
    wrong = np.repeat(labels[:300:30], 10) + 20
    assert (
        judged("posterior", np.vstack([features, copies]), np.r_[labels, wrong])
        .flagged[-100:]
        .all()
    )


def test_tiny_classes_do_not_use_up_the_sample(sampled):
    features, truth = blobs([300, 300, 300])
    labels = np.r_[mislabel(truth, 0.1), 3 + np.arange(500)]
    strays = np.random.default_rng(1).normal(size=(500, 32)).astype(np.float32)
    assert judged("posterior", np.vstack([features, strays]), labels).flagged.sum() == 90


def test_a_worker_goes_on_after_another_run_absorbs_its_part():
    with Cache("c", "kind", 0, listener := Listener()) as cache, cache.part(1) as part:
        for key in (b"a", b"b"):
            part.store([(key, key)])
            cache.absorb_parts()
        assert (len(list(cache.fetch([b"a", b"b"]))), listener.warnings) == (2, [])


def test_two_processes_find_what_one_does(photos, embedding):
    (photos / "red/broken.png").write_text("not an image")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [
        *launch,
        "--local-addr=127.0.0.1",
        "-m",
        "labelclean",
        "detect",
        photos,
        "--out",
        "two",
    ]
    command += ["--weights", embedding.weights, "--input-size", "28", "--cache-dir", "shared"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    (line,) = (line for line in done.stderr.splitlines() if line.startswith("Embedding"))
    assert 15 < int(line.split()[1]) < 47
    assert done.stdout.count("labels look wrong") == 1
    assert [file.suffix for file in Path("shared").glob("embeddings*")] == [".sqlite"]
    labelclean.detect(photos, out="one", embedding=embedding)
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{n}/findings.csv") for n in ("one", "two")), atol=1e-3
    )


def test_a_killed_workers_finished_batches_are_kept():
    script = (
        "import os; from labelclean import Observer; from labelclean.runtime.cache import Cache\n"
        "part = Cache('c', 'kind', 0, Observer()).part(3); part.store([(b'done', b'1')])\n"
        "part._open().execute('INSERT INTO entries VALUES (?, ?, 0)', (b'half', b'2')); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    part = next(Path("c").glob("*.part3"))
    part.with_suffix(".part4").write_text("damaged " * 500)
    with Cache("c", "kind", 0, listener := Listener()) as cache:
        cache.absorb_parts()
        assert dict(cache.fetch([b"done", b"half"])) == {b"done": b"1"}
    assert ([file.suffix for file in Path("c").iterdir()], listener.warnings) == ([".sqlite"], [])
