"""A training step beside torchvision's upright Faster R-CNN in fp32.

Both have the same backbone with the same layers frozen, pyramid and head widths, anchors, input,
and proposal and sample counts. Both start from ImageNet's weights and are past warm-up.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from common import print_table
from safetensors.torch import load_file
from torchvision import models, ops
from torchvision.models.detection import FasterRCNN, backbone_utils, faster_rcnn, rpn

from labelclean import DetectorOptions, EmbedOptions, LossOptions, Observer, ReadOptions
from labelclean.dataset.images import Rendering
from labelclean.detector import recipes
from labelclean.detector.annotated import read_objects
from labelclean.detector.geometry.boxes import enclosing_boxes
from labelclean.detector.layers.backbones import trainable_backbone
from labelclean.detector.layers.pyramid import BINS, STRIDES
from labelclean.detector.model import Detector
from labelclean.detector.scenes import SceneStore, View
from labelclean.detector.training.batches import Batch, EpochSampler, load
from labelclean.detector.training.data import split_scenes
from labelclean.detector.training.loop import DetectorTrainer
from labelclean.probe.backbones import resolve_backbone
from labelclean.runtime.device import choose_device, choose_dtype
from labelclean.runtime.processes import ProcessGroup
from labelclean.runtime.weights import hub_weights

DEVICE, WARM_UP = choose_device("auto"), 2
# With one thread, CPU time is the same measure, and other processes do not disturb it.
CLOCK = (
    time.process_time if (DEVICE.type, torch.get_num_threads()) == ("cpu", 1) else time.perf_counter
)
DTYPES = list(dict.fromkeys([choose_dtype("auto", DEVICE), torch.float32]))
STEPS = {"cpu": 30, "paper": 6}
Step = Callable[[Batch], object]


def ours(recipe: recipes.Recipe, class_count: int, dtype: torch.dtype) -> Step:
    maps = trainable_backbone(
        resolve_backbone(EmbedOptions(), recipe.architecture.backbone), Observer()
    )
    detector = Detector(maps, recipe.architecture, class_count).on_device(DEVICE).train()
    trainer = DetectorTrainer(
        detector, recipe.schedule, LossOptions(dld=True), dtype, ProcessGroup()
    )
    return lambda batch: trainer.step([batch], seed=0, periods_past=1, rate=0.1)


def theirs(recipe: recipes.Recipe, class_count: int) -> Step:
    shape = recipe.architecture
    body = models.get_model(shape.backbone.split(".")[0], norm_layer=ops.FrozenBatchNorm2d)
    body.load_state_dict(load_file(hub_weights(f"timm/{shape.backbone}", None, Observer())))
    for name, weight in body.named_parameters():
        weight.requires_grad_(name.startswith(("layer2", "layer3", "layer4")))
    pyramid = backbone_utils.BackboneWithFPN(
        body,
        {f"layer{n + 1}": str(n) for n in range(4)},
        [body.inplanes // 8 * 2**n for n in range(4)],
        shape.pyramid_width,
    )
    model = FasterRCNN(
        pyramid,
        rpn_anchor_generator=rpn.AnchorGenerator(
            [(stride * shape.anchor_scale,) for stride in STRIDES], [(0.5, 1, 2)] * len(STRIDES)
        ),
        rpn_pre_nms_top_n_train=shape.proposals,
        rpn_post_nms_top_n_train=shape.proposals,
        box_head=faster_rcnn.TwoMLPHead(shape.pyramid_width * BINS**2, shape.head_width),
        box_predictor=faster_rcnn.FastRCNNPredictor(shape.head_width, class_count + 1),
        box_batch_size_per_image=shape.regions,
        _skip_resize=True,
    ).to(DEVICE)
    optimiser = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], lr=1e-5)

    def step(batch: Batch) -> float:
        pixels, _, objects = batch.to(DEVICE)
        targets = [
            {"boxes": enclosing_boxes(b[n >= 0]), "labels": n[n >= 0] + 1} for b, n in objects
        ]
        loss = sum(model(list(pixels.permute(0, 3, 1, 2) / 255), targets).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def first_batches(
    recipe: recipes.Recipe, steps: int, args: argparse.Namespace
) -> tuple[list[Batch], int]:
    """Return batches for the warm-up and the timed steps, and the number of classes."""
    data = split_scenes(
        read_objects(args.data, ReadOptions(), Observer()), None, args.work, Observer()
    )
    scale = recipe.scale or recipes.scale_for([scene.corners for scene in data.training])
    store = SceneStore(args.work / "scenes", View(Rendering(), scale, recipe.tiling))
    with store.filled(data.contents, ProcessGroup(), Observer()):
        plan = EpochSampler(data.tiles(store, Observer()), data.classes, recipe.schedule)
        draws = plan.epoch(np.random.default_rng(0))[: WARM_UP + steps]
        return [load(each, store) for each in draws], len(data.classes)


def compare(preset: str, steps: int, args: argparse.Namespace) -> tuple[str, ...]:
    recipe = recipes.choose(DetectorOptions(preset=preset), 2, DEVICE.type, 1)
    batches, count = first_batches(recipe, steps, args)
    contenders = [theirs(recipe, count), *(ours(recipe, count, dtype) for dtype in DTYPES)]
    seconds: list[list[float]] = [[] for _ in contenders]
    for batch in batches:  # in turns, so that any drift of the machine touches all alike
        for step, own in zip(contenders, seconds, strict=True):
            started = CLOCK()
            step(batch)
            own.append(CLOCK() - started)
    slow, *fast = (statistics.mean(own[WARM_UP:]) for own in seconds)
    return preset, f"{slow:.2f} s", *(f"{each:.2f} s ({slow / each:.1f}x)" for each in fast)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an object dataset")
    parser.add_argument("--work", type=Path, default=Path("labelclean-out/benchmarks"))
    parser.add_argument("--presets", nargs="+", default=list(STEPS), choices=STEPS)
    parser.add_argument("--steps", type=int, help="how many are timed")
    args = parser.parse_args()
    print_table(
        ("Preset", "Faster R-CNN, fp32", *(f"labelclean, {dtype}" for dtype in DTYPES)),
        (compare(name, args.steps or STEPS[name], args) for name in args.presets),
    )


if __name__ == "__main__":
    main()
