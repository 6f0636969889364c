"""Tags through inject, detect, decisions and the gate."""

from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tagged import NAMES, first, flipped, found, tagged, write_images, write_tags
from test_cli import run

import labelclean
from labelclean import GateOptions, InputError

FEATURES, TAGS = tagged()
LACKING, SURPLUS = first(TAGS, "sea", True), first(TAGS, "car", False, 1)
NOISY = flipped(TAGS, (LACKING, "sea"), (SURPLUS, "car"))
BOTH = {("missing-tag", LACKING, "sea"), ("wrong-tag", SURPLUS, "car")}


def check(tags, features=FEATURES, **options):
    return labelclean.check(write_tags(tags), features=features[: len(tags)], **options)


def errors(result):
    return {each["rule"] for each in result.violations if each["severity"] == "error"}


def test_planted_mistakes_are_found_scored_and_fail_the_gate():
    np.save("f.npy", FEATURES)
    planted = labelclean.inject(write_tags(TAGS), rate=0.1)
    count = TAGS.sum()
    assert planted.summary["dropped_tags"] == round(0.1 * count)
    assert planted.summary["added_tags"] == round(0.05 * count)
    assert labelclean.inject(planted.out, rate=0.1, out="again").summary["changed"] == round(
        0.1 * count
    ) + round(0.05 * count)
    result = labelclean.check(planted.out, features=FEATURES)
    summary = result.summary
    assert summary["evaluation"]["f1"] > 0.9
    assert summary["estimated_noise"] == pytest.approx(
        summary["evaluation"]["true_noise"], abs=0.03
    )
    assert summary["estimated_missing"] > 1.5 * summary["estimated_wrong"]
    assert errors(result) == {"noise"}
    assert result.detection.changes.empty
    shown = run("detect", planted.out, "--features", "f.npy").stdout
    assert "seem to be missing" in shown
    assert "--fix wrong-tag,missing-tag" in shown


def test_clean_tags_pass():
    result = check(TAGS)
    assert (result.passed, found(result.detection)) == (True, set())


def test_only_training_images_are_fixed():
    split = np.where(np.isin(np.arange(len(TAGS)), [LACKING, *range(250, 300)]), "val", "train")
    source = write_tags(NOISY, split=split)
    result = labelclean.detect(source, features=FEATURES, fix=["missing-tag", "wrong-tag"])
    assert found(result) == BOTH
    assert result.changes[["label", "action"]].to_numpy().tolist() == [["car", "drop"]]


def test_a_split_without_tags_is_not_judged():
    tags, is_test = TAGS.copy(), np.arange(len(TAGS)) >= 250
    tags[is_test] = False
    source = write_tags(tags, split=np.where(is_test, "test", "train"))
    result = labelclean.detect(source, features=FEATURES)
    assert found(result) == set()
    assert "50 images are not judged" in " ".join(result.summary["warnings"])


def test_a_rare_tag_is_unassessed():
    tags = TAGS.copy()
    tags[np.flatnonzero(tags[:, 0])[5:], 0] = False
    result = labelclean.detect(write_tags(tags), features=FEATURES)
    assert set(result.findings.query("label == 'boat'")["status"]) == {"unassessed"}
    assert (found(result), result.summary["tags"]["unassessed"]) == (set(), ["boat"])
    assert "boat (5)" in " ".join(result.summary["warnings"])


@pytest.mark.parametrize("is_table", [False, True])
def test_the_users_own_probabilities(is_table):
    chances = 1 / (1 + np.exp(-3 * (FEATURES[:, : len(NAMES)] - 3.5)))
    given = chances
    if is_table:
        paths = [f"d/{n}.png" for n in range(len(TAGS))]
        given = pd.DataFrame(chances, columns=NAMES).assign(path=paths).iloc[::-1, ::-1]
    assert found(labelclean.detect(write_tags(NOISY), pred_probs=given)) == BOTH
    with pytest.raises(InputError, match="apply a sigmoid"):
        labelclean.detect("d/tags.csv", pred_probs=FEATURES[:, : len(NAMES)])


def test_noise_by_annotator():
    who, tags = np.where(np.arange(len(TAGS)) < 60, "hasty", "careful"), TAGS.copy()
    tags[:60:2, 1:3] = False
    result = labelclean.detect(write_tags(tags, who=who), features=FEATURES, by="who")
    figures = result.summary["by"]["who"]
    assert figures["hasty"]["missing"] >= 0.9 * (tags != TAGS).sum()
    assert figures["hasty"]["estimated_noise"] > 0.1 > 0.02 > figures["careful"]["estimated_noise"]


def test_decisions_in_a_copy_of_the_problems():
    write_images(120)
    other = first(TAGS, "road", True, 9)
    result = check(flipped(NOISY, (other, "road"))[:120]).detection
    rows = result.problems.query("status == 'wrong'")
    words = np.where(rows["new_label"] == "road", "reject", "accept")
    rows.assign(decision=words).to_csv(file := result.out / "mine.csv")
    decided = labelclean.check("d/tags.csv", features=FEATURES[:120], decisions=file, out="decided")
    assert (found(decided.detection), decided.summary["unapplied"]) == (set(), 2)
    copy = labelclean.export(decided.out / "cleaned.csv").out / "tags.csv"
    expected = write_tags(flipped(TAGS, (other, "road"))[:120], folder="expected")
    assert copy.read_bytes() == expected.read_bytes()
    keyed = decided.out / "keyed-decisions.csv"
    again = labelclean.check(copy, features=FEATURES[:120], decisions=keyed)
    assert (found(again.detection), again.summary["unapplied"]) == (set(), 0)
    assert again.summary["decisions"]["unmatched"] == again.summary["decisions"]["stale"] == 0


def test_typed_decisions():
    has_road = int(np.flatnonzero(TAGS[:, 2] & ~TAGS[:, 1])[-1])
    Path("mine.csv").write_text(
        "path,label,decision,new_label\n"
        f"{LACKING}.png,,keep,\n{SURPLUS}.png,,drop,\n{has_road}.png,road,relabel,car\n"
    )
    result = labelclean.detect(write_tags(NOISY), features=FEATURES, decisions="mine.csv")
    tags = {int(Path(r.path).stem): r.labels.split(";") for r in result.cleaned.itertuples()}
    assert (found(result), SURPLUS in tags, "sea" in tags[LACKING]) == (set(), False, False)
    assert ("car" in tags[has_road], "road" in tags[has_road]) == (True, False)
    Path("mine.csv").write_text("path,decision,new_label\n0.png,add,whale\n1.png,relabel,car\n")
    with pytest.raises(InputError, match=r"(?s)mine.csv:2: 'whale' is none.*mine.csv:3: "):
        labelclean.detect("d/tags.csv", features=FEATURES, decisions="mine.csv")


class TestBaseline:
    OLD = 240

    @pytest.fixture(scope="class")
    @classmethod
    def baseline(cls, tmp_path_factory):
        with chdir(tmp_path_factory.mktemp("baseline")):
            assert check(NOISY[: cls.OLD], baseline="b.txt", update_baseline=True).passed
            return Path("b.txt").read_bytes()

    @pytest.fixture(autouse=True)
    def accepted(self, baseline):
        Path("b.txt").write_bytes(baseline)

    def test_known_findings_and_a_clean_batch_pass(self):
        result = check(NOISY, baseline="b.txt")
        assert (result.violations, result.summary["gate"]["known"] >= 2) == ([], True)

    def test_mending_passes(self):
        assert check(TAGS[: self.OLD], baseline="b.txt").violations == []

    @pytest.mark.parametrize("is_set", [False, True])
    def test_a_bad_batch_fails(self, is_set):
        tags = NOISY.copy()
        tags[self.OLD :, 2] = is_set
        assert errors(check(tags, baseline="b.txt")) == {"noise", "added-labels"}

    @pytest.mark.parametrize("has", [False, True])
    def test_one_bad_edit_fails(self, has):
        tags = flipped(NOISY, (first(TAGS, "road", has, 5), "road"))
        assert errors(check(tags[: self.OLD], baseline="b.txt")) == {"edited-label"}

    def test_a_tag_that_has_gone_fails_and_a_renamed_one_passes(self):
        tags = NOISY[: self.OLD].copy()
        source = write_tags(tags)
        source.write_text(source.read_text().replace("road", "street"))
        renamed = labelclean.check(source, features=FEATURES[: self.OLD], baseline="b.txt")
        assert renamed.violations == []
        tags[:, 2] = False
        assert "removed-samples" in errors(check(tags, baseline="b.txt"))


def test_naming_the_rule_for_single_labels_says_that_it_was_not_checked():
    result = check(NOISY, gate=GateOptions(severity={"wrong-label": "error"}))
    assert "wrong-label: tags have" in " ".join(result.summary["not_checked"])
