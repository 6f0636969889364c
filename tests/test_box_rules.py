"""Missing, loose and spurious boxes as problems: their fixes, decisions, figures and the gate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from drawn_boxes import corners_in, draw_scenes, hurry, spoilt, with_corners
from samples import Listener
from scenes import read
from test_check import found
from test_cli import run

import labelclean
from labelclean import GateOptions, InputError
from labelclean.boxes import check_boxes
from labelclean.cleaning import box_check
from labelclean.dataset.table import CORNER_COLUMNS
from labelclean.detector.training.data import split_scenes

RULES = ["missing-box", "loose-box", "spurious-box"]
NEW_CORNERS = [f"new_{name}" for name in CORNER_COLUMNS]
BASELINE = "labelclean-baseline.txt"


@pytest.fixture
def detect(embedding, finder):
    def start(rows=None, **options):
        if rows is not None:
            rows.to_csv("rows.csv", index=False)
        return labelclean.detect("rows.csv", embedding=embedding, **options)

    return start


@pytest.fixture
def check(embedding, finder):
    def start(rows, **options):
        rows.to_csv("rows.csv", index=False)
        return labelclean.check("rows.csv", embedding=embedding, **options)

    return start


@pytest.fixture
def real_models(finder, monkeypatch):
    hurry(monkeypatch)
    monkeypatch.setattr(box_check, "check_boxes", check_boxes)


def boxes(rows):
    names = [Path(path).name for path in rows["path"]]
    return sorted(zip(names, rows["label"], corners_in(rows).round(2).tolist(), strict=True))


def decide(result, words, **cells):
    """Type decisions into a copy of problems.csv."""
    table = pd.read_csv(result.out / "problems.csv", dtype=str, keep_default_na=False)
    table = table.assign(decision=table["rule"].map(words).fillna(""), **cells)
    table.to_csv(file := result.out / "typed.csv", index=False)
    return file


def test_geometry_changes_only_when_asked(detect, drawn):
    result = detect(spoilt(drawn))
    problems = result.problems.set_index("rule")
    assert problems["fix"].to_dict() == dict(zip(RULES, ["add", "reshape", "drop"], strict=True))
    missing = problems.loc["missing-box"]
    assert (missing["label"], missing["new_label"]) == ("", drawn["label"][0])
    for names in (CORNER_COLUMNS, NEW_CORNERS):
        assert missing[list(names)].astype(float).tolist() == corners_in(drawn)[0].ravel().tolist()
    assert result.changes.empty
    assert boxes(result.cleaned) == boxes(spoilt(drawn))

    fixed = detect(fix=RULES)
    assert boxes(fixed.cleaned) == boxes(drawn)
    assert fixed.changes["action"].tolist() == ["add", "reshape", "drop"]
    assert [fixed.summary[key] for key in ("added", "reshaped", "dropped")] == [1, 1, 1]
    assert fixed.problems["applied"].all()


def test_fix_spares_doubtful_boxes_and_held_out_splits(detect, drawn, finder):
    rows = spoilt(drawn)
    held_out = rows.assign(split=np.where(rows["path"].str.contains(r"s[012]\."), "val", "train"))
    assert detect(held_out, fix=RULES).changes.empty
    finder.chance = 0.3
    result = detect(rows, fix=RULES)
    assert result.changes.empty
    assert result.problems["status"].tolist() == ["doubtful"] * 3


def test_an_empty_image_gets_its_boxes(detect, drawn):
    blank = pd.DataFrame({"path": [drawn["path"][0]]})
    result = detect(pd.concat([blank, drawn[5:]]), fix=RULES)
    assert boxes(result.cleaned) == boxes(drawn)


def test_data_in_memory_gets_its_fixes(drawn, finder, embedding):
    result = labelclean.detect(spoilt(drawn), embedding=embedding, fix=RULES)
    assert boxes(result.cleaned) == boxes(drawn)


@pytest.mark.parametrize("words", [["accept"] * 3, ["add", "reshape", "drop"]])
def test_an_accepted_box_is_added_once_as_it_was_shown(detect, drawn, finder, words):
    file = decide(detect(spoilt(drawn)), dict(zip(RULES, words, strict=True)))
    for finder.shift, finder.blind_to in ((3, ()), (0, ["s0"])):
        result = detect(decisions=[file, file])
        assert (len(result.problems), result.summary["unapplied"]) == (0, 3)
        assert boxes(result.cleaned) == boxes(drawn)
    again = detect(result.cleaned, decisions=file)
    assert (len(again.problems), len(again.changes), again.summary["unapplied"]) == (0, 0, 0)


def test_a_box_that_was_drawn_meanwhile_is_not_added_again(detect, drawn):
    file = decide(detect(drawn[1:]), {"missing-box": "accept"})
    redrawn = with_corners(drawn, corners_in(drawn) + 2)
    assert boxes(detect(redrawn, decisions=file).cleaned) == boxes(redrawn)


@pytest.mark.parametrize("word", ["reject", "keep", "drop"])
def test_a_rejected_box_stays_rejected_and_spares_its_scene(detect, drawn, finder, word):
    file = decide(detect(drawn[1:]), {"missing-box": word})
    finder.shift = 3
    result = detect(decisions=file, fix=RULES)
    assert (len(result.problems), len(result.changes)) == (0, 0)
    assert result.summary["boxes"]["missing-box"]["estimated_rate"] == 0
    assert detect(drawn[2:], decisions=file).problems["rule"].tolist() == ["missing-box"]


def test_a_dropped_box_is_not_added_back(detect, drawn):
    drawn[:1].assign(decision="drop").to_csv("typed.csv", index=False)
    assert boxes(detect(drawn, decisions="typed.csv", fix=RULES).cleaned) == boxes(drawn[1:])


def test_a_later_decision_on_a_shifted_proposal_wins(detect, drawn, finder):
    first = decide(detect(drawn[1:], out="first"), {"missing-box": "accept"})
    finder.shift = 3
    second = decide(detect(out="second"), {"missing-box": "relabel"}, new_label="red")
    added = detect(decisions=[first, second]).changes
    assert added["new_label"].tolist() == ["red"]
    assert np.allclose(added[NEW_CORNERS].astype(float), corners_in(drawn)[0].ravel() + 3)


def test_boxes_are_typed_by_hand(detect, drawn):
    path, (x1, y1, *rest) = drawn["path"][0], corners_in(drawn)[0].ravel()
    Path("typed.csv").write_text(
        f"path,decision,new_label,new_box,{','.join(CORNER_COLUMNS)}\n"
        f"{path},add,blue,1 2 11 12\n"
        f"{path},reshape,red,20 20 50 45,{x1},{y1},{','.join(map(str, rest))}\n"
    )
    result = detect(drawn, decisions="typed.csv", select=RULES)
    new = [box for box in boxes(result.cleaned) if box not in boxes(drawn)]
    assert new == [
        ("s0.png", "blue", [[1, 2], [11, 2], [11, 12], [1, 12]]),
        ("s0.png", "red", [[20, 20], [50, 20], [50, 45], [20, 45]]),
    ]
    assert len(result.cleaned) == len(drawn) + 1
    assert detect(result.cleaned, decisions="typed.csv", select=RULES).changes.empty


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        ("add,red,", "only add and reshape take one, and must"),
        ("add,,1 2 11 12", "the first two must"),
        ("add,mauve,1 2 11 12", "none of the classes"),
        ("add,red,11 2 1 12", "left, top, right and bottom"),
        ("add,red,1 1 1 1 1 1 1 1", "has no area"),
        ("keep,,1 2 11 12", "only add and reshape take one"),
        ("reshape,,1 2 11 12", "give the box's source_ref"),
    ],
)
def test_a_faulty_typed_box_is_refused(detect, drawn, cells, error):
    Path("typed.csv").write_text(f"path,decision,new_label,new_box\n{drawn['path'][0]},{cells}\n")
    with pytest.raises(InputError, match=f"typed.csv:2: .*{error}"):
        detect(drawn, decisions="typed.csv")


def test_a_box_on_nothing_is_not_relabelled(detect, drawn, finder):
    rows = drawn.copy()
    rows.loc[5, "label"] = min({"red", "blue"} - {rows["label"][5]})
    assert detect(rows).changes["action"].tolist() in (["relabel"], ["ignore"])
    corners = corners_in(rows).copy()
    corners[5] += (10, 0)
    result = detect(with_corners(rows, corners))
    assert (result.problems["rule"].tolist(), result.summary["flagged"]) == (["loose-box"], 0)
    finder.chance = 0.3
    assert detect().changes.empty


def test_rates_are_given_by_class_and_by_value(detect, drawn):
    rows = drawn.assign(vendor=np.where(drawn.index < 20, "careless", "careful"))
    summary = detect(rows.drop(index=[0, 5, 10, 15]), by="vendor").summary
    careless, careful = (summary["by"]["vendor"][name] for name in ("careless", "careful"))
    assert careless["boxes"]["missing-box"]["flagged"] == 4
    assert careless["estimated_box_noise"] == pytest.approx(4 / 20, abs=0.025)
    assert careful["estimated_box_noise"] == 0
    assert summary["estimated_box_noise"] == pytest.approx(4 / 60, abs=0.005)
    flagged = {name: t["boxes"]["missing-box"]["flagged"] for name, t in summary["classes"].items()}
    assert flagged == {name: sum(drawn["label"][[0, 5, 10, 15]] == name) for name in flagged}
    assert "Boxes by vendor" in Path("labelclean-out/detect/report.html").read_text()


def test_rules_that_are_left_out_cost_nothing(detect, check, drawn, finder):
    assert "boxes" not in detect(spoilt(drawn), select=["wrong-label", "noise"]).summary
    assert check(drawn[9:], gate=GateOptions(severity=dict.fromkeys(RULES, "off"))).passed
    assert finder.calls == 0


def test_single_problems_warn_and_a_high_rate_fails(check, drawn):
    assert found(check(drawn[1:]), "warning") == ["missing-box"]
    assert check(drawn[1:]).passed
    few = drawn.drop(index=[0, 5, 10, 15])
    assert found(check(few, gate=GateOptions(select=("missing-box",))), "error") == ["box-noise"]
    assert check(few, gate=GateOptions(max_noise=0.1)).passed


def test_a_baseline_knows_a_problem_whose_proposal_shifts(check, drawn, finder):
    rows = spoilt(drawn)
    check(rows, update_baseline=True)
    finder.shift = 3
    result = check(rows, baseline=BASELINE)
    assert (result.violations, result.summary["gate"]["known"]) == ([], 3)
    result = check(rows[1:], baseline=BASELINE)  # a second box of s0 goes
    assert (found(result), result.summary["gate"]["known"]) == (["missing-box"], 3)


def test_a_bad_batch_fails_and_a_clean_one_passes(check, drawn):
    check(drawn[:40], update_baseline=True)
    assert check(drawn, baseline=BASELINE).violations == []
    result = check(drawn.drop(index=[40, 45, 50, 55]), baseline=BASELINE)
    assert found(result, "error") == ["box-noise"]


def test_untouched_samples_of_a_version_1_baseline_only_warn(check, drawn):
    rows = spoilt(drawn).drop(index=[20, 30, 40])
    check(rows, update_baseline=True, gate=GateOptions(severity=dict.fromkeys(RULES, "off")))
    Path(BASELINE).write_text(Path(BASELINE).read_text().replace("format\t2", "format\t1"))
    result = check(
        rows, baseline=BASELINE, gate=GateOptions(severity=dict.fromkeys(RULES, "error"))
    )
    assert (result.passed, set(found(result, "warning"))) == (True, set(RULES))


def test_objects_of_one_class_have_their_boxes_checked(embedding, drawn, finder):
    drawn[1:].assign(label="thing").to_csv("rows.csv", index=False)
    finder.rows = drawn.assign(label="thing")
    result = labelclean.check("rows.csv", embedding=embedding)
    assert found(result) == ["missing-box"]
    assert any("takes two classes" in note for note in result.summary["not_checked"])


def test_a_check_that_cannot_be_made_is_in_every_output(drawn, real_models, tiny_weights):
    drawn.to_csv("rows.csv", index=False)
    options, reason = ("rows.csv", "--weights", tiny_weights, "--input-size", 28), "are 60 in 12"
    for command, files in (
        ("detect", ["summary.json", "report.html"]),
        ("check", ["summary.json", "report.html", "check.sarif", "junit.xml", "summary.md"]),
    ):
        lines = run(command, *options).stdout.splitlines()
        assert any(line.startswith("Not checked") and reason in line for line in lines)
        assert all(reason in Path("labelclean-out", command, name).read_text() for name in files)


@pytest.mark.parametrize("has_baseline", [False, True])
def test_a_shared_fault_is_one_error(check, real_models, has_baseline):
    rows, options = draw_scenes("scenes"), {"fix": RULES}
    if has_baseline:
        check(rows, update_baseline=True, gate=GateOptions(select=("wrong-label",)))
        options["baseline"] = BASELINE
    result = check(with_corners(rows, corners_in(rows) * 2), **options)
    assert found(result) == ["misplaced-boxes"]
    assert "the scale is wrong" in result.violations[0]["message"]
    assert not result.passed
    assert result.detection.changes.empty
    assert "share" in json.dumps(result.summary["not_checked"])


def test_planted_faults_add_up_and_are_scored(drawn, finder, tiny_weights):
    drawn.to_csv(data := "rows.csv", index=False)
    for kind, count in (("missing", 6), ("loose", 5), ("spurious", 5)):
        result = labelclean.inject(data, type=kind, rate=0.1, out=kind)
        data = result.out
        assert result.summary["changed"] == count
    assert len(result.manifest) == len(drawn) - 6 + 5
    done = run("detect", data, "--weights", tiny_weights, "--input-size", 28)
    assert "missing-box against 6 planted faults: precision 100.0%, recall 100.0%" in done.stdout
    summary = json.loads(Path("labelclean-out/detect/summary.json").read_text())
    assert [summary["boxes"][rule]["evaluation"]["f1"] for rule in RULES] == [1, 1, 1]


def test_whole_images_have_no_boxes_to_spoil(photos):
    with pytest.raises(InputError, match="needs boxes"):
        labelclean.inject(photos, type="loose")


@pytest.mark.parametrize(
    ("fix", "chance", "ignored"), [([], 0.9, 5), (RULES, 0.9, 0), ([], 0.3, 0)]
)
def test_training_ignores_the_sure_omissions(detect, drawn, finder, fix, chance, ignored):
    finder.chance = chance
    result = detect(pd.concat([pd.DataFrame({"path": [drawn["path"][0]]}), drawn[5:]]), fix=fix)
    cleaned = read(result.out / "cleaned.csv")
    data = split_scenes(cleaned, cleaned, Path("run"), Listener())
    regions = np.concatenate([scene.corners[scene.labels == ""] for scene in data.training])
    assert sorted(regions.tolist()) == sorted(corners_in(drawn)[:ignored].tolist())
    assert all((scene.labels != "").all() for scene in data.validation)
