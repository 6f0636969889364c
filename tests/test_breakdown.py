"""`--by`: the figures for each value of a column."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from samples import Listener, blobs, write_supplied
from scipy.special import expit, logit
from typer.testing import CliRunner

import labelclean
from labelclean import InputError
from labelclean.cli.app import app
from labelclean.methods.subgroups import errors_within
from labelclean.report.breakdowns import breakdowns

FEATURES, TRUTH = blobs([200] * 3, separation=8)
ANNOTATORS = np.array(["ann", "bob", " bob ", "", "cy", "cy"])[np.arange(600) % 6]
IS_WRONG = (ANNOTATORS == "cy") & (np.arange(600) % 30 < 6)
LABELS = np.where(IS_WRONG, (TRUTH + 1) % 3, TRUTH)


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def test_each_value_has_its_figures_and_the_method_is_not_steered():
    rows, features = write_supplied(FEATURES, LABELS, Annotator=ANNOTATORS, vendor="acme")
    plain = labelclean.detect(rows, features=features)
    result = labelclean.detect(rows, features=features, by=["annotator", "vendor", "label"])
    assert result.findings.equals(plain.findings)
    summary = json.loads((result.out / "summary.json").read_text())
    by = summary.pop("by")
    assert summary == plain.summary
    counts = {name: (t["samples"], t["flagged"]) for name, t in by["annotator"].items()}
    assert counts == {"": (100, 0), "ann": (100, 0), "bob": (200, 0), "cy": (200, 40)}
    low, high = by["annotator"]["cy"]["noise_interval"]
    assert by["annotator"]["bob"]["noise_interval"][1] < low <= 0.2 <= high
    assert by["vendor"]["acme"]["noise_interval"] == pytest.approx(
        summary["noise_interval"], abs=1e-4
    )
    for name, tally in by["label"].items():
        assert tally.pop("noise_interval")
        assert tally == pytest.approx(summary["classes"][name], abs=1e-4)


def test_calibrated_scores_give_each_part_its_true_level():
    rng, levels = np.random.default_rng(0), np.array([0, 0.05, 0.4])
    parts = rng.integers(3, size=30_000)
    evidence = rng.normal(2.0 * (rng.random(len(parts)) < levels[parts]))
    errors = expit(logit(levels.mean()) + 2 * evidence - 2)  # Bayes' rule, with one prior for all
    refitted = errors_within(errors, np.zeros_like(parts), parts)
    before, after = (np.bincount(parts, each) / np.bincount(parts) for each in (errors, refitted))
    assert np.abs(before - levels).max() > 0.05
    assert after == pytest.approx(levels, abs=0.015)


def test_the_estimates_are_not_pulled_towards_the_average():
    features, truth = blobs([1500] * 4, separation=2.5, width=4)
    rng = np.random.default_rng(0)
    is_careless = rng.random(len(truth)) < 0.3
    is_wrong = is_careless & (rng.random(len(truth)) < 0.4)
    labels = np.where(is_wrong, (truth + rng.integers(1, 4, len(truth))) % 4, truth)
    rows, features = write_supplied(features, labels, careless=is_careless)
    result = labelclean.detect(rows, features=features, by="careless")
    scores = result.findings.groupby("careless")["score"].mean()
    for value, noise in {"False": 0, "True": is_wrong[is_careless].mean()}.items():
        tally = result.summary["by"]["careless"][value]
        assert np.sign(tally["estimated_noise"] - scores[value]) == (1 if noise else -1)
        assert tally["noise_interval"][0] <= noise <= tally["noise_interval"][1]


def test_mended_labels_still_count_against_their_annotator():
    rows, features = write_supplied(FEATURES, LABELS, annotator=ANNOTATORS)
    drops = [f"img/{row}.jpg,relabel,{TRUTH[row]}" for row in np.flatnonzero(IS_WRONG)]
    Path("decisions.csv").write_text("\n".join(["path,decision,new_label", *drops]))
    result = labelclean.detect(rows, features=features, by="annotator", decisions="decisions.csv")
    tally = result.summary["by"]["annotator"]["cy"]
    assert (tally["flagged"], tally["estimated_noise"]) == (0, pytest.approx(0.2, abs=0.01))
    assert tally["noise_interval"][0] <= tally["estimated_noise"] <= tally["noise_interval"][1]


def test_it_is_shown_everywhere_and_hostile_text_stays_text():
    hostile = "<img src=x>|`@all`[/b]\x1b[31m\nz"
    rows, features = write_supplied(
        FEATURES, LABELS, **{"<b>who": np.where(ANNOTATORS == "cy", hostile, ANNOTATORS)}
    )
    Path("labelclean.toml").write_text("by = ['<b>who']")
    for command in ("detect", "check"):
        text = run(command, rows, "--features", features).stdout
        assert re.search(r"By <b>who.*\n  <img.*\\x1b\[31m\\nz +200 +200 +40 .* to ", text)
        assert "(blank)" in text
        page = Path("labelclean-out", command, "report.html").read_text()
        assert "<h2>By &lt;b&gt;who</h2>" in page
        assert "<img src=x>" not in page
    table = re.findall(r"(?m)^\|.*", Path("labelclean-out/check/summary.md").read_text())[:6]
    assert {line.count("|") for line in table} == {8}
    assert table[2].startswith(r"| `` <img src=x>¦`@all`[/b]\x1b[31m\nz `` | 200 |")


def test_among_many_values_a_single_slip_does_not_hide_a_bad_annotator():
    annotators = np.where(ANNOTATORS == "cy", "cy", np.arange(600).astype(str))
    labels = np.where(np.arange(600) % 42 == 0, (TRUTH + 1) % 3, LABELS)
    rows, features = write_supplied(FEATURES, labels, annotator=annotators)
    summary = labelclean.detect(rows, features=features, by="annotator").summary
    (table,) = breakdowns(summary)
    assert len(summary["by"]["annotator"]) == 401
    assert table.note == "summary.json has 391 more values."
    assert "cy" in [row[0] for row in table.rows]


def test_an_unknown_column_is_refused_before_any_embedding(photos, embedding):
    listener = Listener()
    listener.progress = None  # nothing is even hashed
    with pytest.raises(InputError, match=r"--by annotator: .*Choose among: path, label\."):
        labelclean.detect(photos, by="annotator", embedding=embedding, observer=listener)


def test_without_a_judgement_there_is_no_figure():
    rows, features = write_supplied(FEATURES, LABELS, annotator=ANNOTATORS)
    result = labelclean.detect(
        rows, features=features, by="annotator", select=["similar-class-names"]
    )
    tally = result.summary["by"]["annotator"]["cy"]
    assert (tally["samples"], tally["estimated_noise"], tally["noise_interval"]) == (
        200,
        None,
        None,
    )


def test_coco_attributes_of_annotations_images_and_categories():
    images = [{"id": n, "file_name": f"{n}.jpg", "extra": {"site": n % 2}} for n in range(301)]
    images[2]["annotator"] = "of the image"
    annotations = [
        {
            "id": 9000 - row,
            "image_id": row // 2,
            "category_id": int(label),
            "bbox": [row % 2 * 50, 0, 20, 20],
            "attributes": {"occluded": bool(IS_WRONG[row])},
            **({"annotator": ANNOTATORS[row]} if row != 4 else {}),
        }
        for row, label in enumerate(LABELS)
    ]
    categories = [{"id": n, "name": f"c{n}", "supercategory": "thing"} for n in range(3)]
    file = Path("coco.json")
    file.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    names = ["annotator", "occluded", "attributes.occluded", "site", "image.id", "supercategory"]
    result = labelclean.detect(file, features=FEATURES, by=names, fix=["none"])
    by = result.summary["by"]
    assert (by["annotator"]["cy"]["flagged"], by["annotator"]["of the image"]["flagged"]) == (39, 1)
    assert by["occluded"] == by["attributes.occluded"]
    assert (by["occluded"]["true"]["flagged"], by["occluded"]["false"]["flagged"]) == (40, 0)
    assert [len(by[name]) for name in names[3:]] == [2, 300, 1]

    def again(name):
        return labelclean.detect(result.out / "cleaned.csv", features=FEATURES, by=name, out="o")

    assert again("annotator").summary["by"]["annotator"] == by["annotator"]
    with pytest.raises(InputError, match=r"annotation\.attributes\.occluded.*image\.extra\.site"):
        again("vendor")
    file.write_text(file.read_text() + " ")
    with pytest.raises(InputError, match=r"coco\.json has changed"):
        again("annotator")
