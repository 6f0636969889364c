import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from detectors import BACKBONE, weights
from safetensors.torch import save_file
from scenes import write_dota
from torch import nn

import labelclean
from labelclean import DetectorOptions, EmbedOptions, InputError, LossOptions, Observer
from labelclean.detector import checkpoints, recipes
from labelclean.detector.designs import DESIGNS
from labelclean.detector.geometry.boxes import enclosing_boxes, upright
from labelclean.detector.geometry.coders import UprightCoder
from labelclean.detector.geometry.matching import Targets
from labelclean.detector.layers import lsknet
from labelclean.detector.layers.backbones import trainable_backbone, untrained_backbone
from labelclean.detector.layers.equivariant import EquivariantConvolution, FieldNorm, aligned_to
from labelclean.detector.model import Detector
from labelclean.probe.backbones import resolve_backbone
from labelclean.runtime.optimising import mixed_precision

CPU = torch.device("cpu")


def build(model, name, preset="cpu", pretrained=False):
    torch.manual_seed(0)
    architecture = replace(recipes.PRESETS[preset].architecture, model=model)
    return Detector(untrained_backbone(name).prepare(pretrained), architecture, 3).on_device(CPU)


def turned(maps, steps):
    return maps.unflatten(1, (-1, 8)).roll(steps, 2).flatten(1, 2)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *(("oriented-rcnn", name) for name in ("lsknet-t", "lsknet-s", "swin-t", "reresnet18")),
        *(("roi-transformer", name) for name in (BACKBONE, "lsknet-t")),
        *(("redet", name) for name in ("reresnet18", "reresnet50", "lsknet-t")),
    ],
)
def test_each_system_takes_a_step_and_loads_as_it_was_saved(model, name, narrow):
    torch.manual_seed(0)
    start = untrained_backbone(name).network.state_dict()
    save_file({f"backbone.network.{k}": v for k, v in start.items()}, "start.safetensors")
    result = labelclean.train_det(
        write_dota(Path("d"), scenes=2),
        val="d",
        detector=DetectorOptions(model=model, epochs=1, scale=0.5),
        loss=LossOptions(dld=True, el=0),
        embedding=EmbedOptions(backbone=name, weights="start.safetensors", device="cpu"),
    )
    loaded = checkpoints.read(result.out, CPU).detector
    torch.testing.assert_close(loaded.state_dict(), weights(result.out), atol=0, rtol=0)
    after = loaded.backbone.network.state_dict()
    moved = [not torch.equal(start[key], after[key]) for key in start]
    assert not moved[0]
    assert any(moved)
    assert len(loaded.early_heads) == (model != "oriented-rcnn")
    measured = labelclean.eval_det("d", checkpoint=result.out).summary
    assert measured["classes"] == result.summary["classes"]


@pytest.mark.parametrize("model", ["roi-transformer", "redet"])
def test_the_two_stage_models_learn(trained, backbone, model, narrow):
    root, _ = trained
    options = DetectorOptions(model=model, epochs=8, learning_rate=4e-3, scale=1)
    result = labelclean.train_det(
        root.parent / "rows.csv", val=root, detector=options, embedding=backbone
    )
    assert result.summary["map50"] > 0.7
    assert any("equivariant" in text for text in result.summary["warnings"]) == (model == "redet")


@pytest.mark.parametrize(
    ("model", "name", "preset", "pretrained"),
    [
        ("oriented-rcnn", BACKBONE, "paper", True),
        ("oriented-rcnn", "convnext_atto", "cpu", True),
        ("oriented-rcnn", "swin-t", "cpu", True),
        ("roi-transformer", "lsknet-t", "paper", False),
        ("redet", "reresnet18", "paper", False),
    ],
)
@pytest.mark.usefixtures("narrow")
def test_every_trained_weight_gets_a_gradient_even_without_objects(model, name, preset, pretrained):
    detector = build(model, name, preset, pretrained).train()
    pixels = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8)
    nothing = Targets(torch.zeros(0, 5), torch.zeros(0, dtype=int))
    with mixed_precision(CPU, torch.bfloat16):
        stages, loss = detector(pixels, torch.tensor([[96, 64]]), [nothing])
    assert len(stages) == len(DESIGNS[model].stages)
    (loss + sum(labelclean.dld_loss(*classified, None) for classified in stages)).backward()
    frozen = [weight for weight in detector.parameters() if not weight.requires_grad]
    assert pretrained == (0 < len(frozen) < len(list(detector.backbone.parameters())) / 2)
    assert [n for n, w in detector.named_parameters() if w.requires_grad and w.grad is None] == []


def test_a_network_that_needs_large_images_is_refused():
    with pytest.raises(InputError, match="images of any size"):
        untrained_backbone("inception_v3").prepare(is_pretrained=False)


def test_the_hull_coder_returns_the_hull():
    boxes = torch.tensor([[50.0, 40, 60, 10, 0.6], [9, 9, 8, 4, -math.pi / 2]])
    anchors = torch.tensor([[0.0, 0, 64, 32], [4, 4, 12, 20]])
    decoded = UprightCoder().decode(anchors, UprightCoder().encode(anchors, boxes))
    torch.testing.assert_close(enclosing_boxes(decoded), enclosing_boxes(boxes))
    torch.testing.assert_close(decoded, upright(boxes))
    assert decoded[1].tolist() == pytest.approx([9, 9, 4, 8, 0], abs=1e-5)


@pytest.mark.parametrize("name", ["reresnet18", "reresnet50"])
@pytest.mark.parametrize("training", [True, False])
def test_redet_turns_with_the_image_and_its_regions_do_not(name, training, narrow):
    detector = build("redet", name).train(training).requires_grad_(False)
    for weight in detector.parameters():
        if weight.dim() == 1:  # a branch that starts at zero would hide its layers
            weight.uniform_(0.2, 0.6)
    pixels = torch.randint(256, (2, 96, 160, 3), dtype=torch.uint8)
    regions = torch.tensor([[70.0, 40, 30, 12, 0.3], [90, 50, 70, 50, -1.2], [80, 48, 240, 99, 1]])

    def look(pixels, regions):
        pyramid = detector.pyramid(detector.backbone(pixels))
        pooled = pyramid.pool(torch.tensor([0, 1, 1]), regions, 28)
        return pyramid.levels[:4], aligned_to(pooled, regions[:, 4])

    levels, features = look(pixels, regions)
    close = {"atol": 1e-3 * float(features.std()), "rtol": 1e-3}
    for quarters in (1, 2, 3):
        x, y, *sides, angle = regions.T
        regions = torch.stack([pixels.shape[1] - y, x, *sides, angle + math.pi / 2], dim=1)
        pixels = pixels.rot90(-1, (1, 2))
        turned_levels, turned_features = look(pixels, regions)
        for level, after in zip(levels, turned_levels, strict=True):
            before = level.rot90(-quarters, (2, 3))
            torch.testing.assert_close(after, turned(before, 2 * quarters), **close)
            assert (after - before).std() > 0.05 * after.std()
        torch.testing.assert_close(turned_features, features, **close)


def test_an_eighth_of_a_turn_moves_the_orientations_by_about_one():
    torch.manual_seed(0)
    layer = EquivariantConvolution(nn.Conv2d(3, 256, 7, bias=False))
    y, x = torch.meshgrid(*[torch.arange(-3.0, 4)] * 2, indexing="ij")
    slopes = [
        (x * math.cos(a) + y * math.sin(a)).expand(1, 3, 7, 7) for a in (0.2, 0.2 + math.pi / 4)
    ]
    before, after = (layer(slope)[..., 3, 3] for slope in slopes)
    errors = [(after - turned(before, steps)).norm() / after.norm() for steps in range(8)]
    assert errors[1] < 0.2 < min(errors[:1] + errors[2:]) / 2


def test_orientations_are_aligned_without_a_jump():
    fields = torch.randn(1, 1, 1, 16).expand(2, 1, 1, 16)
    aligned = aligned_to(fields, math.pi / 4 + torch.tensor([-1e-4, 1e-4]))
    torch.testing.assert_close(
        aligned, fields.view(2, 2, 8).roll(-1, 2).view_as(fields), atol=2e-3, rtol=0
    )


def test_field_norm_is_batch_norm_over_each_field():
    ours, plain = FieldNorm(nn.BatchNorm2d(24)), nn.BatchNorm3d(3)
    for training in (True, True, False):
        batch = torch.randn(4, 24, 9, 11) * 2 + torch.randn(24, 1, 1)
        expected = plain.train(training)(batch.unflatten(1, (3, 8))).flatten(1, 2)
        torch.testing.assert_close(ours.train(training)(batch), expected, atol=0.01, rtol=0.01)


@pytest.mark.parametrize(("name", "published"), [("lsknet-t", 4.3), ("lsknet-s", 14.4)])
def test_lsknet_has_the_published_size(name, published):
    with torch.device("meta"):
        maps = untrained_backbone(name)
    classifier = 1000 * (maps.widths[-1] + 1)
    count = sum(weight.numel() for weight in maps.parameters()) + classifier
    assert round(count / 1e6, 2) == pytest.approx(published - 0.05)


def test_lsknet_dilates_as_the_plain_layer_does():
    layer, maps = lsknet._Dilated(4, 4, 7, padding=3, groups=4), torch.randn(2, 4, 25, 14)
    expected = nn.functional.conv2d(maps, layer.weight, layer.bias, 1, 9, 3, 4)
    torch.testing.assert_close(layer(maps), expected)


def published_lsknet(widths=(32, 64, 160, 256), depths=(3, 3, 5, 2)):
    """The names and shapes in the authors' ImageNet checkpoints."""
    layers, state = {"head": (1000, widths[-1])}, {}
    for n, (w, depth, ratio) in enumerate(zip(widths, depths, (8, 8, 4, 4), strict=True), 1):
        layers[f"patch_embed{n}.proj"] = (w, widths[n - 2], 3, 3) if n > 1 else (w, 3, 7, 7)
        layers[f"patch_embed{n}.norm"] = layers[f"norm{n}"] = (w,)
        unit = {"conv0": (w, 1, 5, 5), "conv_spatial": (w, 1, 7, 7), "conv_squeeze": (2, 2, 7, 7)}
        unit |= {"conv1": (w // 2, w, 1, 1), "conv2": (w // 2, w, 1, 1), "conv": (w, w // 2, 1, 1)}
        block = {f"attn.spatial_gating_unit.{name}": shape for name, shape in unit.items()}
        block |= {"mlp.fc1": (ratio * w, w, 1, 1), "mlp.fc2": (w, ratio * w, 1, 1)}
        block["mlp.dwconv.dwconv"] = (ratio * w, 1, 3, 3)
        for b, k in ((b, k) for b in range(depth) for k in (1, 2)):
            block |= {f"norm{k}": (w,), f"attn.proj_{k}": (w, w, 1, 1)}
            layers |= {f"block{n}.{b}.{name}": shape for name, shape in block.items()}
            state[f"block{n}.{b}.layer_scale_{k}"] = torch.rand(w)
    for name, shape in layers.items():
        statistics = ("running_mean", "running_var") * (".norm" in name)
        state |= {f"{name}.{kind}": torch.rand(shape[0]) for kind in ("bias", *statistics)}
        state[f"{name}.weight"] = torch.randn(shape) / 20
    return state


def test_lsknet_takes_the_published_checkpoints():
    state = published_lsknet()
    save_file(state, "lsk.safetensors")

    def load(name):
        backbone = resolve_backbone(EmbedOptions(backbone=name, weights="lsk.safetensors"))
        return trainable_backbone(backbone, Observer())

    block = load("lsknet-t").network.stages["3"].blocks[4]
    for ours, theirs in (
        (block.attention.layers.far_half.weight, "attn.spatial_gating_unit.conv2.weight"),
        (block.attention.layers.after.bias, "attn.proj_2.bias"),
        (block.mixing.norm.running_var, "norm2.running_var"),
        (block.mixing.scale, "layer_scale_2"),
    ):
        assert torch.equal(ours, state[f"block3.4.{theirs}"])
    for other in ("lsknet-s", "reresnet18"):
        with pytest.raises(InputError, match="belong together"):
            load(other)


@pytest.mark.parametrize("prefix", ["", "backbone.network."])
def test_a_deeper_networks_weights_are_refused(prefix):
    deeper = timm.create_model("resnet18").state_dict()
    deeper["layer1.2.conv1.weight"] = deeper["layer1.1.conv1.weight"].clone()
    save_file({prefix + name: each for name, each in deeper.items()}, "deeper.safetensors")
    backbone = resolve_backbone(EmbedOptions(backbone="resnet18", weights="deeper.safetensors"))
    with pytest.raises(InputError, match=r"layer1\.2\.conv1"):
        trainable_backbone(backbone, Observer())


@pytest.mark.parametrize(("model", "name"), [("redet", None), ("oriented-rcnn", "mobilenetv2_035")])
def test_a_backbone_without_weights_warns_and_learns_all_of_itself(train, model, name):
    # So small a lone tile is one position of the coarsest map.
    options = DetectorOptions(model=model, epochs=1, scale=0.15)
    summary = train(detector=options, embedding=EmbedOptions(backbone=name, batch_size=1)).summary
    assert summary["settings"]["backbone"] == (name or "reresnet18")
    assert ["from scratch" in text for text in summary["warnings"]] == [True]
    counts = [v for k, v in weights("run").items() if k.endswith("num_batches_tracked")]
    assert counts
    assert all(count == 3 for count in counts)  # of five steps: the second half learns without
    shutil.copy("run/detector.safetensors", "start.safetensors")
    again = EmbedOptions(backbone=name, weights="start.safetensors", batch_size=1)
    with pytest.raises(InputError, match=r"\(no --weights\)"):
        train(detector=options, embedding=again, resume=True)
