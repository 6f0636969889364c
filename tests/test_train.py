import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from samples import MISFILED, blobs, flagged_names, mislabel, write_supplied

import labelclean
from labelclean import EmbedOptions, InputError, MethodOptions, TrainOptions
from labelclean.methods import METHODS
from labelclean.probe import convolution, finetune, frozen

QUICK = MethodOptions(folds=2, topo_start=2, topo_every=1)
FINETUNE = TrainOptions(probe="finetune", epochs=3, learning_rate=3e-3)


@pytest.fixture
def network():
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "net.safetensors")
    return EmbedOptions(
        backbone="test_resnet", weights="net.safetensors", input_size=32, batch_size=8
    )


@pytest.fixture
def epochs(monkeypatch):
    """Count the epochs that are really fine-tuned, and interrupt the one numbered `stop_at`."""

    class Counter:
        count, stop_at = 0, None

    def counted(self, rows, train=finetune._Network.train_epoch):
        Counter.count += 1
        if Counter.count == Counter.stop_at:
            raise KeyboardInterrupt
        return train(self, rows)

    monkeypatch.setattr(finetune._Network, "train_epoch", counted)
    return Counter


def test_the_heads_gradient_is_torchs(monkeypatch):
    monkeypatch.setattr(frozen, "_DROPOUT", 0)
    features, labels = blobs([5] * 3)
    head = frozen._Head(features, np.eye(32), labels, 3, 1e-3, seed=0)
    layers = [torch.tensor(layer, requires_grad=True) for layer in head._layers]
    optimiser = torch.optim.AdamW(layers, lr=1e-3, weight_decay=frozen._WEIGHT_DECAY)
    for _ in range(3):
        logits = (torch.tensor(features) @ layers[0] + layers[1]).relu() @ layers[2] + layers[3]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
        optimiser.step()
        head._differentiate(features, labels, np.ones(15, dtype=np.float32))
        head._step()
    for ours, theirs in zip(head._layers, layers, strict=True):
        # The two add their epsilon in different places, which shows where a gradient is tiny.
        assert np.abs(ours - theirs.detach().numpy()).mean() < 1e-5


def test_train_reports_accuracy_and_saves_its_evidence():
    features, truth = blobs([60] * 3, separation=8)
    split = np.resize(["train"] * 4 + ["val", "test"], 180)
    rows, file = write_supplied(features, mislabel(truth, 0.1), true_label=truth, split=split)
    result = labelclean.train(rows, features=file)
    assert min(result.summary["val_accuracy"], result.summary["test_accuracy"]) > 0.95
    assert result.history["loss"].iloc[-1] < result.history["loss"].iloc[0]
    shapes = [
        np.load(result.out / f"{name}.npy").shape for name in ("features", "pred_probs", "margins")
    ]
    assert shapes == [(180, 32), (180, 3), (180, 2)]
    with safe_open(result.out / "weights.safetensors", "np") as weights:
        assert json.loads(weights.metadata()["classes"]) == ["0", "1", "2"]


@pytest.mark.parametrize("method", sorted(METHODS))
def test_from_train_equals_detect_and_trains_nothing(photos, embedding, method, monkeypatch):
    (photos / "red/broken.png").write_text("x")
    shutil.copy(photos / "blue/00.png", photos / "blue/copy.png")
    direct = labelclean.detect(photos, method=method, embedding=embedding)
    run = labelclean.train(photos, embedding=embedding).out
    monkeypatch.delattr(frozen._Head, "train_epoch")
    for data in (photos, None):
        assert labelclean.detect(data, method=method, from_train=run).findings.equals(
            direct.findings
        )
    assert set(MISFILED) <= set(flagged_names(direct))


def test_from_train_names_what_is_missing_or_has_changed(photos, embedding):
    run = labelclean.train(photos, record=["cl"], embedding=embedding).out
    with pytest.raises(InputError, match="--record cl,aum"):
        labelclean.detect(method="aum", from_train=run)
    with pytest.raises(InputError, match="trained with --folds 5"):
        labelclean.detect(method="cl", from_train=run, parameters=MethodOptions(folds=3))
    with pytest.raises(InputError, match="no finished run"):
        labelclean.detect(from_train=photos)
    shutil.move(photos / "red/stray0.png", photos / "blue")
    with pytest.raises(InputError, match=r"blue/stray0\.png"):
        labelclean.detect(photos, method="cl", from_train=run)


def test_weights_are_replaced_only_when_asked(photos, embedding):
    options = {"record": [], "embedding": embedding}
    labelclean.train(photos, **options)
    with pytest.raises(InputError, match=r"--resume.*--overwrite"):
        labelclean.train(photos, **options)
    assert (
        labelclean.train(photos, overwrite=True, seed=1, **options).summary["settings"]["seed"] == 1
    )


@pytest.mark.parametrize("method", sorted(METHODS))
def test_every_method_runs_on_the_finetuned_probe(photos, network, method):
    training = replace(FINETUNE, epochs=6)
    result = labelclean.detect(
        photos, method=method, embedding=network, training=training, parameters=QUICK
    )
    assert sorted(Path(path).name for path in result.findings["path"][:2]) == MISFILED
    assert not list(result.out.glob("*checkpoints"))


@pytest.mark.parametrize("stop_at", [3, 6])  # inside the model's own run, and inside TopoFilter's
def test_a_resumed_run_is_the_same_run(photos, network, epochs, stop_at):
    options = {
        "embedding": network,
        "training": FINETUNE,
        "parameters": QUICK,
        "record": ["topofilter"],
    }
    epochs.stop_at = stop_at
    with pytest.raises(KeyboardInterrupt):
        labelclean.train(photos, **options)
    resumed = labelclean.train(photos, resume=True, **options)
    assert epochs.count == 6 + 1
    whole = labelclean.train(photos, out="labelclean-out/whole", **options)
    assert resumed.history.equals(whole.history)
    for name in ("features.npy", "evidence.npz"):
        first, second = (np.load(run.out / name) for run in (resumed, whole))
        np.testing.assert_equal(
            *((first, second) if name.endswith("y") else (dict(first), dict(second)))
        )


def test_resuming_adds_epochs_or_evidence_and_repeats_none(photos, network, epochs):
    options = {"embedding": network, "parameters": QUICK, "resume": True}
    run = labelclean.train(photos, training=replace(FINETUNE, epochs=2), record=[], **options).out
    with pytest.raises(InputError, match="--record cl --resume"):
        labelclean.detect(from_train=run)
    labelclean.train(photos, training=FINETUNE, record=["cl"], **options)
    assert epochs.count == 3 + 2 * 3
    assert labelclean.detect(from_train=run).summary["assessed"] == 62


def test_a_finetuning_step_is_plain_adams(photos, network):
    options = replace(network, precision="fp32", batch_size=64)
    training = replace(FINETUNE, epochs=1)
    out = labelclean.train(photos, record=[], embedding=options, training=training).out
    before, after = load_file("net.safetensors"), load_file(out / "weights.safetensors")
    # Adam's first step moves each weight by the learning rate, wherever it has a gradient.
    moved = torch.cat(
        [(after[k] - before[k]).abs().ravel() for k in before if before[k].dim() == 4]
    )
    assert moved[moved > 0].median().item() == pytest.approx(3e-3, rel=0.02)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (1, 2, 0), ((1, 3), 1, (0, 1))]
)
def test_convolution_as_a_matrix_product_is_the_same(kernel, stride, padding):
    layer, maps = torch.nn.Conv2d(5, 256, kernel, stride, padding), torch.randn(2, 5, 2, 3)
    expected = layer(maps)
    convolution.multiply_small_maps(layer)
    assert "Convolution" not in layer(maps).grad_fn.name()
    torch.testing.assert_close(layer(maps), expected)


@pytest.mark.parametrize(
    ("change", "advice"), [({"probe": "frozen"}, "--probe finetune"), ({"epochs": 1}, "--epochs 3")]
)
def test_resuming_never_starts_another_run(photos, network, change, advice):
    labelclean.train(photos, record=[], embedding=network, training=FINETUNE)
    with pytest.raises(InputError, match=advice):
        labelclean.train(
            photos, resume=True, embedding=network, training=replace(FINETUNE, **change)
        )


def test_the_frozen_weights_apply_to_the_saved_features(photos, embedding):
    out = labelclean.train(photos, record=[], embedding=embedding).out
    weights = load_file(out / "weights.safetensors")
    inputs = (torch.tensor(np.load(out / "features.npy")) - weights["features.mean"]) / weights[
        "features.scale"
    ]
    inputs = torch.nn.functional.normalize(inputs) @ weights["projection"]
    hidden = (inputs @ weights["hidden.weight"] + weights["hidden.bias"]).relu()
    logits = hidden @ weights["output.weight"] + weights["output.bias"]
    assert logits.argmax(dim=1).tolist()[:60] == [0] * 20 + [1] * 20 + [2] * 20


def test_an_undertrained_probe_is_called_weak(photos, embedding):
    training = TrainOptions(epochs=1, learning_rate=1e-8)
    summary = labelclean.detect(photos, method="cl", embedding=embedding, training=training).summary
    assert summary["weak"]
    assert "Raise --epochs" in summary["warnings"][0]
