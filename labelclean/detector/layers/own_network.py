"""What the backbones that timm lacks have in common."""

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from timm.models import FeatureInfo
from torch import Tensor, nn

from labelclean.probe.backbones import IMAGENET_MEAN, IMAGENET_STD


class OwnNetwork(nn.Module):
    """Returns four maps, and describes itself as timm's feature extractors do."""

    # Patterns in the names of the authors' tensors, and what replaces each in turn.
    published_names: ClassVar[Mapping[str, str]]

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        maps = [
            {"num_chs": width, "reduction": 4 << number, "module": str(number)}
            for number, width in enumerate(widths)
        ]
        self.feature_info = FeatureInfo(maps, tuple(range(len(maps))))
        self.pretrained_cfg = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}

    def from_published(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Rename the tensors of the authors' checkpoints. Names that are already ours are kept."""

        def renamed(name: str) -> str:
            for published, own in self.published_names.items():
                name = re.sub(published, own, name)
            return name

        return {renamed(name): tensor for name, tensor in weights.items()}
