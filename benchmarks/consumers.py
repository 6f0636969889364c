"""Conversions, as Datumaro reads them: is each of the source's boxes there, with its class?

Needs `pip install datumaro`. The source is read by Datumaro too, so labelclean is no witness.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import datumaro
import numpy as np
from common import arguments, print_table

import labelclean

Boxes = dict[str, list[tuple[str, tuple[float, ...]]]]  # by image: a class, and x, y, w, h

# What Datumaro calls each format.
SOURCES = {"nwpu": "coco_instances", "aquarium": "roboflow_yolo"}
TARGETS = {"coco-instances": "coco_instances", "voc": "voc_detection", "yolo": "yolo"}


def boxes_in(folder: Path, format: str) -> Boxes:
    boxes: Boxes = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        if format == "coco_instances" and not (folder / "annotations").is_dir():
            # Datumaro insists on the names of COCO's own download, which a source may lack.
            for file in folder.glob("*.json"):
                link = Path(scratch, "annotations", f"instances_{file.name}")
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(file.resolve())
            Path(scratch, "images").symlink_to((folder / "images").resolve())
            folder = Path(scratch)
        dataset = datumaro.Dataset.import_from(str(folder), format)
        names = dataset.categories()[datumaro.AnnotationType.label]
        for item in dataset:
            upright = [a for a in item.annotations if a.type == datumaro.AnnotationType.bbox]
            for shape in upright or item.annotations:
                if hasattr(shape, "get_bbox"):
                    boxes[Path(item.id).name].append((names[shape.label].name, shape.get_bbox()))
    return boxes


def best_ious(source: Boxes, copy: Boxes) -> np.ndarray:
    """Return each source box's highest IoU with a box of its class in the copy."""
    ious = []
    for image, own in source.items():
        for label, box in own:
            others = np.array([b for name, b in copy[image] if name == label]).reshape(-1, 4)
            ends = np.minimum(others[:, :2] + others[:, 2:], np.add(box[:2], box[2:]))
            shared = (ends - np.maximum(others[:, :2], box[:2])).clip(0).prod(axis=1)
            union = others[:, 2:].prod(axis=1) + box[2] * box[3] - shared
            ious.append((shared / union.clip(1e-9)).max(initial=0))
    return np.array(ious)


def measure(source: Path, boxes: Boxes, format: str, work: Path) -> tuple[str, ...]:
    out = labelclean.export(source, format=format, rebuild=True, out=work / format).out
    copy = boxes_in(out, TARGETS[format])
    ious = best_ious(boxes, copy)
    counts = (f"{sum(map(len, each.values())):,}" for each in (boxes, copy))
    return source.name, format, *counts, f"{(ious < 0.75).sum():,}", f"{np.median(ious):.3f}"


def main() -> None:
    args = arguments(__doc__, tuple(SOURCES), peer=False, parts=tuple(TARGETS))
    sources = {name: boxes_in(args.data / name, SOURCES[name]) for name in args.sets}
    print_table(
        ("Set", "Exported as", "Boxes", "Boxes read back", "Under IoU 0.75", "Median IoU"),
        (
            measure(args.data / name, boxes, format, args.work)
            for name, boxes in sources.items()
            for format in args.parts
        ),
    )


if __name__ == "__main__":
    main()
