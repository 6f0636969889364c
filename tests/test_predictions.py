"""A detector's output in each form, for `eval-det` and as evidence on the boxes."""

import json
from pathlib import Path

import numpy as np
import pytest
from drawn_boxes import corners_in
from scenes import read

import labelclean
from labelclean import InputError, eval_det


@pytest.fixture
def exported(drawn):
    """Two splits of six scenes each."""

    def write(format):
        rows = drawn.assign(split=np.where(drawn.index < 30, "train", "val"))
        rows.to_csv("rows.csv", index=False)
        return labelclean.export("rows.csv", format=format, out=format).out

    return write


def coco_results(root, split, name):
    """Both splits number their images from 1."""
    document = json.loads((root / f"{split}.json").read_text())
    ids = {image["id"]: number for number, image in enumerate(document["images"], 1)}
    for entries, key in (("images", "id"), ("annotations", "image_id")):
        for entry in document[entries]:
            entry[key] = ids[entry[key]]
    (root / f"{split}.json").write_text(json.dumps(document))
    keys = ("image_id", "category_id", "bbox")
    results = [
        {key: each[key] for key in keys} | {"score": 0.8} for each in document["annotations"]
    ]
    Path(name).write_text(json.dumps(results))
    return name


def yolo_results(root, ending=" 0.8"):
    Path("found/labels").mkdir(parents=True, exist_ok=True)
    for file in (root / "labels/val").iterdir():
        lines = (line + ending + "\n" for line in file.read_text().splitlines())
        Path("found/labels", file.name).write_text("".join(lines))
    return "found"


def test_coco_results_find_their_split(exported, finder, embedding, drawn):
    root = exported("coco")
    coco_results(root, "train", "results_train.json")
    assert eval_det(root, predictions=coco_results(root, "val", "r.json")).summary["map50"] == 1
    with pytest.raises(InputError, match="fit several splits"):
        labelclean.detect(root, predictions="r.json", embedding=embedding)
    result = labelclean.detect(root, predictions="results_train.json", embedding=embedding)
    assert np.allclose(finder.options["detections"].corners, corners_in(drawn)[:30], atol=0.01)
    assert eval_det(result.out / "cleaned.csv", predictions="r.json").summary["map50"] == 1


@pytest.mark.parametrize("format", ["yolo", "yolo-obb"])
def test_yolo_text_files_need_confidences(exported, finder, embedding, format):
    root = exported(format)
    assert eval_det(root, predictions=yolo_results(root)).summary["map50"] == 1
    labelclean.check(root, predictions="found", embedding=embedding)
    found, dataset = finder.options["detections"], read(root)
    assert sorted(zip(found.images, found.labels, strict=True)) == sorted(
        zip(dataset.image_of[30:], dataset.labels[30:], strict=True)
    )
    with pytest.raises(InputError, match=r"s10.txt:1: found \d columns(.|\n)*save_conf"):
        eval_det(root, predictions=yolo_results(root, ""))


@pytest.mark.parametrize("first", [0, 1])
def test_coco_results_of_a_yolo_dataset_name_images_by_their_stems(exported, first):
    dataset = read(root := exported("yolo"))
    results = [
        {
            "image_id": Path(file).stem,
            "category_id": dataset.class_order.index(label) + first,
            "bbox": [*box[0], *(box[2] - box[0])],
            "score": 0.5,
        }
        for file, label, box in zip(dataset.files, dataset.truth, dataset.corners, strict=True)
    ]
    Path("predictions.json").write_text(json.dumps(results))
    assert eval_det(root, predictions="predictions.json").summary["map50"] == 1


@pytest.mark.parametrize(
    ("result", "error"),
    [
        ({"score": None}, "result 1"),
        ({"category_id": 77}, "no category_id 77"),
        ({"bbox": [1, 2]}, "not 4"),
        ({"image_id": 999}, "names none of the images"),
    ],
)
def test_faulty_results_are_refused(exported, result, error):
    sound = json.loads(Path(coco_results(root := exported("coco"), "val", "r.json")).read_text())
    Path("r.json").write_text(json.dumps([sound[0] | result]))
    with pytest.raises(InputError, match=error):
        eval_det(root, predictions="r.json")


def test_predictions_are_for_boxes(photos, embedding):
    with pytest.raises(InputError, match="pass --pred-probs"):
        labelclean.detect(photos, predictions="r.json", embedding=embedding)
