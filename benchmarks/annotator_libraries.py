"""The half of annotators.py that runs without labelclean: FORMAT FOLDER BACK.

Prints each label that the tool's library reads, with its image and bounds, and writes the
dataset again into BACK, as an annotator who accepts every proposal would leave it.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np

Row = tuple[str, str, object]  # an image, a label and any points


def cvat(folder: Path, back: Path) -> Iterator[Row]:
    import datumaro

    dataset = datumaro.Dataset.import_from(str(folder), "cvat")
    names = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        assert item.media.has_data, item.id
        for shape in item.annotations:
            is_turned = shape.type == datumaro.AnnotationType.rotated_bbox
            points = shape.as_polygon() if is_turned else getattr(shape, "points", (0, 0))
            yield item.id, names[shape.label].name, points
            if shape.attributes.get("problem"):
                shape.attributes["decision"] = "accept"
    dataset.export(str(back), "cvat")


def label_studio(folder: Path, back: Path) -> Iterator[Row]:
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb
    from label_studio_sdk.label_interface import LabelInterface

    config = (folder / "label_config.xml").read_text("utf-8")
    interface, tasks = LabelInterface(config), json.loads((folder / "tasks.json").read_bytes())
    interface.validate()
    for task in tasks:
        for prediction in task.pop("predictions", ()):
            assert interface.validate_prediction(prediction), prediction
            task["annotations"] = [{"result": prediction["result"], "lead_time": 1}]
        assert all(map(interface.validate_annotation, task["annotations"])), task
        assert (folder / unquote(task["data"]["image"].partition("?d=")[2])).is_file()
    back.mkdir()
    (back / "full.json").write_text(json.dumps(tasks))
    converter = Converter(config, str(folder), download_resources=False)
    converter.convert_to_json_min(str(back / "full.json"), str(back), is_dir=False)
    for item in converter.iter_from_json_file(str(back / "full.json")):
        image = Path(unquote(item["input"]["image"])).stem
        for value in (value for values in item["output"].values() for value in values):
            points = (0, 0)
            if "points" in value:
                size = (value["original_width"], value["original_height"])
                points = np.multiply(value["points"], size) / 100
            elif "x" in value:
                points = convert_annotation_to_yolo_obb(value, normalize=False)
            yield image, value[value["type"].lower()][0], points


def labelme(folder: Path, back: Path) -> Iterator[Row]:
    from labelme._label_file import read_label_file
    from loguru import logger

    logger.remove()
    for file in folder.rglob("[!.]*.json"):
        content = read_label_file(str(file))  # which also checks the image's size
        yield from ((file.stem, shape["label"], shape["points"]) for shape in content.shapes)
        yield from ((file.stem, name, (0, 0)) for name, on in content.flags.items() if on)


def main() -> None:
    format, folder, back = sys.argv[1:]
    library = {"cvat": cvat, "label-studio": label_studio, "labelme": labelme}[format]
    rows = []
    for image, label, points in library(Path(folder), Path(back)):
        pairs = np.reshape(points, (-1, 2)).astype(float)
        rows.append([image, label, *pairs.min(axis=0), *pairs.max(axis=0)])
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
