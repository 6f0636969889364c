import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scenes import write

import labelclean
from labelclean.formats.json_pointers import JsonPatch

ROOT = Path(__file__).parents[1]


def results_of(data):
    out = labelclean.check(data, gate=labelclean.GateOptions(select=["invalid-box"])).out
    sarif = json.loads((out / "check.sarif").read_text())
    schema = json.loads(gzip.decompress((ROOT / "tests/schemas/sarif-2.1.0.json.gz").read_bytes()))
    jsonschema.validate(sarif, schema)
    return sarif["runs"][0]["results"]


def text_at(result):
    place = result["locations"][0]["physicalLocation"]
    lines = Path(place["artifactLocation"]["uri"]).read_text("utf-8-sig").splitlines()
    return lines[place["region"]["startLine"] - 1][place["region"].get("startColumn", 1) - 1 :]


def write_coco(boxes, indent=None):
    annotations = [{"id": n, "image_id": 1, "category_id": 1, "bbox": b} for n, b in boxes.items()]
    document = {
        "categories": [{"id": 1, "name": "é"}],
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": annotations,
    }
    text = json.dumps(document, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    write({"d/a.png": None, "d/c.json": "\ufeff" + text.replace('{\r\n      "id"', '{"id"')})


@pytest.mark.parametrize("indent", [None, 2])
def test_each_finding_in_a_coco_file_has_its_own_place_and_a_lasting_fingerprint(indent):
    boxes = {7: [1, 1, 0, 5], 1: [1, 1, 9, 9], 3: [2, 2, 0, 5], 4: [2, 2, 0, 5]}
    write_coco(boxes, indent)
    results = results_of("d")
    assert [text_at(result)[:8] for result in results] == ['{"id": 7', '{"id": 3', '{"id": 4']
    prints = [result["partialFingerprints"]["primaryLocationLineHash"] for result in results]
    assert len(set(prints)) == 3
    write_coco({n + 10: box for n, box in boxes.items() if n != 7})
    later = [r["partialFingerprints"]["primaryLocationLineHash"] for r in results_of("d")]
    assert later == prints[1:]


def test_findings_in_text_and_xml_point_at_their_lines():
    box = "<object><name>a</name><bndbox><xmin>5</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>9</ymax>"
    objects = "".join(f"\n{box.format(right)}</bndbox></object>" for right in (9, 5))
    write({"v/a.png": None, "v/a.xml": f"<annotation>{objects}</annotation>"})
    assert "<xmax>5<" in text_at(*results_of("v"))
    write({"y/images/a.png": None, "y/labels/a.txt": "0 .5 .5 .2 .2\n\n0 .5 .5 0 .2\n"})
    assert text_at(*results_of("y")) == "0 .5 .5 0 .2"


def test_junit_has_in_its_text_what_gitlab_would_not_show_from_attributes():
    write_coco({1: [1, 1, 0, 5]})
    results_of("d")
    suite = ElementTree.parse("labelclean-out/check/junit.xml").getroot()[0]
    failure = suite.find("*/failure")
    assert failure.get("message") in failure.text
    assert all(each.text == each.get("message") for each in suite.iter("skipped"))
    assert len({case.get("name") for case in suite.iter("testcase")}) == int(suite.get("tests"))


def test_the_examples_work_in_private_repositories_and_on_deletions():
    workflow = yaml.safe_load((ROOT / "examples/github-workflow.yml").read_text())
    assert workflow["jobs"]["check"]["permissions"]["actions"] == "read"
    hooks = yaml.safe_load((ROOT / "examples/pre-commit-config.yaml").read_text())
    assert hooks["repos"][0]["hooks"][0]["always_run"]


@given(st.lists(st.sampled_from("krs"), max_size=5), st.integers(0, 2), st.sampled_from([None, 1]))
def test_json_is_patched_into_what_the_same_edits_give_in_memory(steps, added, indent):
    items = [{"n": n} for n in range(len(steps))]
    patch = JsonPatch(json.dumps({"a/b": items, "z": 1.50}, indent=indent).encode())
    for n, step in enumerate(steps):
        if step == "r":
            patch.remove(f"/a~1b/{n}")
        elif step == "s":
            items[n] = {"n": "é", "new": [1]}
            for key, value in items[n].items():
                patch.set(f"/a~1b/{n}", key, value)
    for n in range(added):
        patch.append("/a~1b", n)
    kept = [item for item, step in zip(items, steps, strict=True) if step != "r"]
    assert json.loads(patch.result()) == {"a/b": [*kept, *range(added)], "z": 1.5}
