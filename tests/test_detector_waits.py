"""The calls in a training step that would make the host wait for a GPU, counted on a CPU."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from detectors import BACKBONE
from torch.utils._python_dispatch import TorchDispatchMode

from labelclean import LossOptions
from labelclean.detector.geometry.matching import Targets
from labelclean.detector.layers import proposals
from labelclean.detector.layers.backbones import untrained_backbone
from labelclean.detector.model import Detector
from labelclean.detector.recipes import PRESETS
from labelclean.detector.training.batches import Batch
from labelclean.detector.training.loop import DetectorTrainer
from labelclean.runtime import muon
from labelclean.runtime.processes import ProcessGroup

# These bring a number to the host, or have a size that depends on values, or send a constant.
WAITING = {"_local_scalar_dense", "equal", "lift_fresh", "nms"}
WAITING |= {"nonzero", "masked_select", "bincount", "_unique2", "repeat_interleave"}


class Waits(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.overloadpacket.__name__
        if name in WAITING:
            self.calls[name] += 1
        elif name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            self.calls["mask"] += any(i is not None and i.dtype == torch.bool for i in arguments[1])
        return function(*arguments, **keywords or {})


def test_the_mode_sees_each_kind_of_wait():
    values = torch.arange(3)
    with Waits() as waits:
        values[values > 0].sum().item(), values.new_tensor([1]), values[values]
    assert waits.calls == {"mask": 1, "_local_scalar_dense": 1, "lift_fresh": 1}


def detector_of(model):
    torch.manual_seed(0)
    architecture = replace(PRESETS["cpu"].architecture, model=model)
    return Detector(untrained_backbone(BACKBONE).prepare(True), architecture, 3).train()


def two_tiles():
    boxes = torch.tensor([[30.0, 30, 30, 14, 0.4], [70, 30, 20, 16, -1], [50, 50, 9, 9, 0]])
    pixels = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    return Batch(
        pixels, torch.tensor([[96, 64]] * 2), [Targets(boxes, torch.tensor([0, 2, -1]))] * 2
    )


@pytest.mark.parametrize(("model", "stages"), [("oriented-rcnn", 1), ("roi-transformer", 2)])
def test_a_step_waits_only_for_sizes_that_depend_on_its_data(model, stages, monkeypatch):
    monkeypatch.setattr(proposals, "_SUPPRESS_BY_LEVEL", ())
    schedule, loss = PRESETS["cpu"].schedule, LossOptions(dld=True)
    trainer = DetectorTrainer(detector_of(model), schedule, loss, torch.float32, ProcessGroup())
    batch = two_tiles()
    trainer.step([batch], seed=0, periods_past=1, rate=0.1)
    with Waits() as waits:
        trainer.step([batch], seed=1, periods_past=2, rate=0.1)
    assert +waits.calls == +Counter(
        # For each tile and matcher: the pairs that overlap, the positives and the negatives.
        nonzero=2 * (1 + stages) * 3,
        nms=2,
        mask=2 * (stages - 1),
        _local_scalar_dense=1,  # the gradient's norm, which only a CPU looks at
    )


def test_one_suppression_of_all_levels_keeps_the_same_proposals(monkeypatch):
    detector = detector_of("oriented-rcnn")
    pyramid = detector.pyramid(detector.backbone(two_tiles().pixels))
    by_level = detector.proposals.propose(pyramid)
    monkeypatch.setattr(proposals, "_SUPPRESS_BY_LEVEL", ())
    for together, apart in zip(detector.proposals.propose(pyramid), by_level, strict=True):
        assert sorted(together.tolist()) == sorted(apart.tolist())


@pytest.mark.parametrize("rank", [3, 32])
def test_muons_shortcut_for_wide_matrices_gives_the_same_update(rank):
    torch.manual_seed(0)
    gradient = torch.randn(32, rank) @ torch.randn(rank, 300)
    expected = muon._orthogonal(gradient.double()).float()
    assert (muon._orthogonal(gradient) - expected).norm() < 0.01 * expected.norm()
