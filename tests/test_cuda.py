"""What only a CUDA card can show. Where there is one, other tests choose it too."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from detectors import Interrupter
from drawn_boxes import draw_scenes
from safetensors.torch import save_file
from samples import MISFILED, Listener, flagged_names
from scenes import read, write_dota

import labelclean
from labelclean import DetectorOptions, EmbedOptions, InputError, LossOptions, TrainOptions, search
from labelclean.boxes import check_boxes
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering
from labelclean.detector.layers.backbones import untrained_backbone
from labelclean.probe.backbones import resolve_backbone
from labelclean.probe.inference import Inference

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")

PRECISIONS = ("fp32", "bf16", "fp16")


def on_card(options, **changes):
    return replace(options, device="cuda", **changes)


@pytest.mark.weights
@pytest.mark.parametrize("blocks", [(), (4, 9)], ids=["features", "patch tokens"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_dinov2_gives_what_it_gives_on_the_cpu(precision, blocks):
    coarse = np.random.default_rng(0).integers(0, 256, (8, 7, 7, 3), dtype=np.uint8)
    pixels, exact = coarse.repeat(14, 1).repeat(14, 2), EmbedOptions(device="cpu", precision="fp32")
    expected, found = (
        Inference(resolve_backbone(options), options, Listener(), blocks)(pixels)
        for options in (exact, on_card(exact, precision=precision))
    )
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_both_probes_find_the_misfiled_pictures(photos, backbone, precision):
    options = on_card(backbone, precision=precision, input_size=32, batch_size=8)
    assert flagged_names(labelclean.detect(photos, embedding=options)) == MISFILED
    training = TrainOptions(probe="finetune", epochs=6, learning_rate=3e-3)
    findings = labelclean.detect(
        photos, embedding=options, method="aum", training=training
    ).findings
    assert {Path(path).name for path in findings.nlargest(6, "score")["path"]} >= set(MISFILED)


def test_a_baseline_from_the_cpu_holds(photos, embedding):
    labelclean.check(
        photos, embedding=replace(embedding, device="cpu"), baseline="b.json", update_baseline=True
    )
    assert labelclean.check(photos, embedding=on_card(embedding), baseline="b.json").passed


def test_a_forgotten_box_is_found(embedding):
    rows = draw_scenes(Path.cwd())
    rows.drop(rows.index[::10]).to_csv("rows.csv", index=False)
    dataset, observer = read(Path("rows.csv")), Listener()
    files = identify(dataset.image_files, observer)
    found = check_boxes(dataset, files, Rendering(), on_card(embedding), observer)
    assert found.missing.sure.sum() == pytest.approx(len(rows) / 10, rel=0.3)


@pytest.mark.parametrize(
    ("model", "name", "precision"),
    [
        *(("oriented-rcnn", "test_resnet", precision) for precision in PRECISIONS),
        ("oriented-rcnn", "internimage-t", "bf16"),
        ("roi-transformer", "lsknet-t", "bf16"),
        ("redet", "reresnet18", "bf16"),
    ],
)
def test_a_detector_trains_resumes_and_predicts(model, name, precision):
    start = untrained_backbone(name).network.state_dict()
    save_file({f"backbone.network.{k}": v for k, v in start.items()}, "start.safetensors")
    embedding = EmbedOptions(device="cuda", precision=precision)
    options = {
        "val": write_dota(Path("d"), scenes=4),
        "detector": DetectorOptions(model=model, preset="cpu", epochs=3, ema=True, rotation=0.5),
        "loss": LossOptions(dld=True, el=0),
        "embedding": replace(embedding, backbone=name, weights="start.safetensors"),
    }
    with pytest.raises(KeyboardInterrupt):
        labelclean.train_det("d", observer=Interrupter(2), **options)
    run = labelclean.train_det("d", resume=True, **options)
    assert run.history["loss"].iloc[2] < run.history["loss"].iloc[0]
    result = labelclean.predict_det(
        "d/images", checkpoint=run.out, embedding=embedding, eigencam=True, min_score=0.001
    )
    assert pd.to_numeric(result.predictions["score"]).between(0, 1).any()


def test_a_detector_from_the_cpu_predicts_the_same(trained):
    root, run = trained
    best = []
    for device in ("cpu", "cuda"):
        options = EmbedOptions(device=device, precision="fp32")
        result = labelclean.predict_det(
            root / "images", checkpoint=run.out, out=device, embedding=options
        )
        best.append(pd.to_numeric(result.predictions["score"]).nlargest(5).tolist())
    assert best[1] == pytest.approx(best[0], abs=0.02)


def test_lack_of_memory_names_the_fix(photos, embedding):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(InputError, match="out of memory"):
            labelclean.detect(photos, embedding=on_card(embedding, input_size=448))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_faiss_finds_the_same_neighbours():
    if not search.load_faiss().get_num_gpus():
        pytest.skip("needs faiss-gpu")
    points = np.random.default_rng(0).normal(size=(2000, 16))
    found = search.neighbours(points, 4, search.search_gpu("cuda"))
    assert (found == search.neighbours(points, 4)).mean() > 0.999
