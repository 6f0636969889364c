"""Missing, loose and spurious boxes, found from the dataset alone."""

from labelclean.boxes.finder import check_boxes
from labelclean.boxes.findings import (
    KINDS,
    BoxFindings,
    Detections,
    Kind,
    Rate,
    Suspects,
    SystematicFault,
)

__all__ = [
    "KINDS",
    "BoxFindings",
    "Detections",
    "Kind",
    "Rate",
    "Suspects",
    "SystematicFault",
    "check_boxes",
]
