"""The detectors of the DLD paper. Each is a record that says how the shared parts are joined."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from labelclean.detector.geometry.coders import (
    MidpointCoder,
    ProposalCoder,
    RegionCoder,
    UprightCoder,
)
from labelclean.settings import ModelName


@dataclass(frozen=True, kw_only=True)
class RefinementStage:
    """A region head. It refines the proposals, or the boxes of the stage before it."""

    coder: RegionCoder
    takes_upright: bool = False
    has_box_for_each_class: bool = False
    aligns_orientations: bool = False


@dataclass(frozen=True, kw_only=True)
class Design:
    title: str
    proposal_coder: ProposalCoder
    proposal_nms_iou: float
    stages: tuple[RefinementStage, ...]
    is_equivariant: bool = False
    backbones: Mapping[str, str] = field(default_factory=dict)  # in place of a preset's own


# A stage that takes upright boxes gets its angle's standard deviation from `hull_turn_std`.
_FROM_UPRIGHT = RefinementStage(coder=RegionCoder(), takes_upright=True)
_FINE = RegionCoder(stds=(0.05, 0.05, 0.1, 0.1, 0.5))

DESIGNS: dict[ModelName, Design] = {
    "oriented-rcnn": Design(
        title="Oriented R-CNN",
        proposal_coder=MidpointCoder(),
        proposal_nms_iou=0.8,
        stages=(RefinementStage(coder=RegionCoder()),),
    ),
    "roi-transformer": Design(
        title="RoI Transformer",
        proposal_coder=UprightCoder(),
        proposal_nms_iou=0.7,
        stages=(_FROM_UPRIGHT, RefinementStage(coder=_FINE, has_box_for_each_class=True)),
    ),
    "redet": Design(
        title="ReDet",
        proposal_coder=UprightCoder(),
        proposal_nms_iou=0.7,
        stages=(
            _FROM_UPRIGHT,
            RefinementStage(coder=_FINE, has_box_for_each_class=True, aligns_orientations=True),
        ),
        is_equivariant=True,
        backbones={"cpu": "reresnet18", "paper": "reresnet50"},
    ),
}
