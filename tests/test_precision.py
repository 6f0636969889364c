"""One network in two engines, and the choice between them."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from samples import Listener, tiny_transformer
from timm.models.vision_transformer import checkpoint_filter_fn

import labelclean
from labelclean import EmbedOptions, InputError
from labelclean.probe import precision
from labelclean.probe.backbones import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    NATIVE_BACKBONES,
    resolve_backbone,
)
from labelclean.probe.inference import Inference
from labelclean.probe.int8 import quantise_weights
from labelclean.probe.int8_check import int8_error
from labelclean.probe.precision import MOST_INT8_ERROR, settle_precision
from labelclean.runtime import device, hardware


@pytest.fixture(autouse=True)
def plain_processor(monkeypatch):
    """No GPU, no AMX and no bf16, whatever runs the tests."""
    monkeypatch.setattr(precision, "gpu_signs", list)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)


def inference(options, name, blocks=()):
    options = replace(options, precision=name)
    return Inference(resolve_backbone(options), options, Listener(), blocks)


def settled(options, listener=None):
    return settle_precision(resolve_backbone(options), options, listener or Listener())


def timms_tokens(pixels, blocks):
    """Return the last tokens, and each block's patch tokens and class token."""
    weights, reference = tiny_transformer().state_dict(), tiny_transformer(pixels.shape[1:3])
    reference.load_state_dict(checkpoint_filter_fn(dict(weights), reference))
    images = torch.tensor((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        return reference.forward_intermediates(
            images, [n - 1 for n in blocks], return_prefix_tokens=True, norm=True, output_fmt="NLC"
        )


@pytest.mark.parametrize("side", [28, 252])  # either side of the choice of attention kernel
@pytest.mark.parametrize(("name", "tolerance"), [("fp32", 2e-4), ("int8", 0.12)])
def test_the_features_are_timms(embedding, side, name, tolerance):
    pixels = noise(2, side, side)
    last, taps = timms_tokens(pixels, (4, 8, 11))
    parts = [part for patches, prefix in taps for part in (prefix[:, 0], patches.mean(dim=1))]
    network = inference(embedding, name)
    assert str(network) == f"cpu, {name.replace('fp', 'float')}"
    np.testing.assert_allclose(network(pixels), torch.cat([*parts, last[:, 0]], 1), atol=tolerance)


@pytest.mark.parametrize(("name", "tolerance"), [("fp32", 2e-4), ("int8", 0.12)])
def test_patch_tokens_of_an_oblong_picture_are_timms(embedding, name, tolerance):
    pixels = noise(2, 28, 84)
    expected = torch.cat([patches for patches, _ in timms_tokens(pixels, (4, 9))[1]], dim=2)
    network = inference(embedding, name, blocks=(4, 9))
    (grids,) = network.map(network, [pixels])
    np.testing.assert_allclose(grids, expected.reshape(2, 2, 6, -1), atol=tolerance)


@pytest.mark.parametrize("blocks", [(), (4, 9)])
def test_no_bit_of_an_int8_output_depends_on_the_batch(embedding, blocks):
    pixels, network = noise(5, 70, 70), inference(embedding, "int8", blocks)
    pixels[1], pixels[2] = 0, 128
    apart = [network(part) for part in np.split(pixels, [1, 2])]
    assert np.array_equal(np.vstack(apart), network(pixels))


def test_no_pair_of_products_overflows_16_bits():
    weight = np.random.default_rng(0).normal(size=(500, 64)).astype(np.float32)
    weight[:4] = [[1], [-1], [0], [1e-30]]
    integers, scales = quantise_weights(weight)
    pairs = integers.astype(int).reshape(500, 32, 2)
    assert 255 * pairs.clip(min=0).sum(axis=2).max() < 2**15
    assert 255 * pairs.clip(max=0).sum(axis=2).min() >= -(2**15)
    assert (np.abs(integers * scales[:, None] - weight) <= 0.501 * scales[:, None]).all()


@pytest.mark.weights
@pytest.mark.parametrize("name", NATIVE_BACKBONES)
def test_every_published_network_keeps_its_features_in_int8(name):
    assert 0 < int8_error(resolve_backbone(EmbedOptions(backbone=name))) < 0.7 * MOST_INT8_ERROR


@pytest.mark.parametrize(("asked", "channel"), [("auto", "infos"), ("int8", "warnings")])
def test_weights_that_quantise_badly_run_in_floating_point(embedding, asked, channel):
    weights = tiny_transformer().state_dict()
    for block in range(12):  # a huge input that the next layer ignores leaves no levels for others
        weights[f"blocks.{block}.norm2.bias"][0] = 1e4
        weights[f"blocks.{block}.mlp.fc1.weight"][:, 0] = 0
        weights[f"blocks.{block}.ls2.gamma"] *= 10
    save_file(weights, "outlying.safetensors")
    options, listener = replace(embedding, weights="outlying.safetensors"), Listener()
    assert settled(replace(options, precision=asked), listener) == "fp32"
    assert "outlying.safetensors" in getattr(listener, channel)[0]


def test_weights_stored_in_bf16_are_read(embedding):
    save_file(tiny_transformer().bfloat16().state_dict(), "half.safetensors")
    pixels, half = noise(2, 28, 28), replace(embedding, weights="half.safetensors")
    expected = inference(embedding, "fp32")(pixels)
    np.testing.assert_allclose(inference(half, "int8")(pixels), expected, atol=0.15)


def test_auto_is_int8_unless_the_processor_has_amx(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    monkeypatch.setattr(hardware.Path, "read_text", lambda _: "flags : avx2 amx_bf16 amx_int8")
    monkeypatch.setattr(precision, "version", lambda _: "1")
    assert settled(EmbedOptions()) == "int8"  # since oneDNN is held to AVX2
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    assert settled(EmbedOptions()) == "bf16"
    assert settled(EmbedOptions(precision="int8")) == "int8"


def test_other_backbones_stay_in_floating_point():
    options, listener = EmbedOptions(backbone="resnet18"), Listener()
    assert settled(options, listener) == "fp32"
    assert not listener.warnings
    assert settled(replace(options, precision="int8"), listener) == "fp32"
    assert "only DINOv2" in listener.warnings[0]


def test_torch_is_asked_about_a_gpu_once_for_each_driver(monkeypatch):
    found = iter(["mps", "cpu"])
    monkeypatch.setattr(device, "choose_device", lambda *_: torch.device(next(found)))
    monkeypatch.setattr(precision, "gpu_signs", lambda: ["driver 1"])
    assert [settled(EmbedOptions()) for _ in range(2)] == ["fp16", "fp16"]
    assert settled(EmbedOptions(device="cpu")) == settled(EmbedOptions(precision="int8")) == "int8"
    monkeypatch.setattr(precision, "gpu_signs", lambda: ["driver 2"])
    assert settled(EmbedOptions()) == "int8"


def test_int8_on_a_gpu_is_refused():
    with pytest.raises(InputError, match="runs on the CPU"):
        EmbedOptions(precision="int8", device="cuda")


def test_the_cache_is_keyed_by_the_precision_that_was_used(photos, embedding):
    def embeds(name):
        listener = Listener()
        labelclean.detect(photos, embedding=replace(embedding, precision=name), observer=listener)
        return any(line.startswith("Embedding") for line in listener.infos)

    assert [embeds(name) for name in ("auto", "int8", "fp32")] == [True, False, True]


@pytest.mark.parametrize(("made", "used"), [("auto", "int8"), ("bf16", "bf16")])
def test_a_baseline_records_its_precision_and_holds_in_another(photos, embedding, made, used):
    def check(name, **options):
        chosen = replace(embedding, precision=name)
        return labelclean.check(photos, embedding=chosen, baseline="baseline.txt", **options)

    assert check(made, update_baseline=True).summary["settings"]["precision"] == used
    assert f'setting\tprecision\t"{used}"' in Path("baseline.txt").read_text()
    gate = check("fp32").summary["gate"]
    assert (gate["errors"], gate["warnings"]) == (0, 0)
    assert gate["known"] >= 2


@pytest.mark.weights
def test_a_cold_run_imports_no_torch_and_turns_telemetry_off(photos):
    script = (
        "import json, sys, labelclean\n"
        "options = labelclean.EmbedOptions(effort='low', precision='int8')\n"
        "labelclean.detect(sys.argv[1], embedding=options)\n"
        "import onnx  # whose schema has been loaded once already\n"
        "print(json.dumps([list(sys.modules), __import__('os').getenv('ORT_DISABLE_TELEMETRY')]))"
    )
    environment = {name: value for name, value in os.environ.items() if "ORT_" not in name}
    done = subprocess.run(
        [sys.executable, "-c", script, photos], env=environment, capture_output=True, check=True
    )
    modules, telemetry_off = json.loads(done.stdout)
    assert "onnxruntime" in modules
    assert "torch" not in modules
    assert telemetry_off == "1"
