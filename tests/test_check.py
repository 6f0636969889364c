import gzip
import json
import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pandas as pd
import pytest
import tifffile
import yaml
from PIL import Image
from samples import COLOURS, blobs, mislabel, picture, write_supplied
from scenes import write, write_dota
from test_cli import run
from test_decisions import decide

import labelclean
from labelclean import EmbedOptions, GateOptions, InputError
from labelclean.rules import gate as rules
from labelclean.rules.registry import RULES
from labelclean.settings import BASELINE_NAME

ROOT = Path(__file__).parents[1]
FILE_RULES = GateOptions(select=tuple(n for n, r in RULES.items() if "judgement" not in r.needs))


def found(result, severity=None):
    return [v["rule"] for v in result.violations if severity in (None, v["severity"])]


def only(result, rule):
    return [violation for violation in result.violations if violation["rule"] == rule]


def check_supplied(features, labels, columns=None, **options):
    write_supplied(features, labels, **columns or {})
    return labelclean.check("rows.csv", features="features.npy", **options)


@pytest.fixture
def check(embedding):
    return lambda data, **options: labelclean.check(data, **{"embedding": embedding} | options)


@pytest.fixture
def configured(tiny_weights):
    Path("labelclean.toml").write_text(f"weights = '{tiny_weights}'\ninput-size = 28\n")


def test_the_exit_status_and_the_linters_lines(photos, configured):
    passed = run("check", "photos")
    assert passed.exit_code == 0
    assert (
        "photos/red/stray0.png: warning[wrong-label] Labelled 'red', and looks like 'blue'"
        in passed.stdout
    )
    assert "Not checked: duplicate-leak: there are no splits" in passed.stdout
    assert "Passed: 0 errors, 2 warnings." in passed.stdout
    failed = run("check", "photos", "--max-noise", 0.01, "--quiet")
    assert failed.exit_code == 1
    assert failed.stdout.startswith("photos: error[noise] The estimated noise in 62 labels is 3.")
    for words in (("absent",), ("--select", "nois"), ("--severity", "noise"), ("--max-noise", 5)):
        assert run("check", *words).exit_code == 2


def test_the_next_check_has_the_options_that_the_baseline_was_made_with(photos, configured):
    options = ["--max-noise", "0.2", "--select", "noise", "--select", "edited-label"]
    made = run("check", photos, *options, "--literal-labels", "--update-baseline")
    words = shlex.split(made.stdout.splitlines()[-1])[2:]
    assert words == [
        "check",
        str(photos),
        *options,
        "--literal-labels",
        "--baseline",
        BASELINE_NAME,
    ]
    assert run(*words).exit_code == 0
    assert "is not used" in run("check", photos).stderr


def test_rules_are_selected_and_graded_in_the_configuration(photos, configured):
    with Path("labelclean.toml").open("a") as settings:
        settings.write("[check]\nmax-noise = 0.01\nselect = ['noise', 'wrong-label']\n")
        settings.write("[check.severity]\nnoise = 'warning'\nwrong-label = 'error'\n")
    done = run("check", photos, "--format", "json")
    gate = json.loads(done.stdout)["gate"]
    assert (done.exit_code, gate["errors"], gate["warnings"]) == (1, 2, 1)
    assert gate["rules"]["duplicate"]["skipped"] == "turned off"
    assert (
        run(
            "check", photos, "--severity", "noise = off", "--severity", "wrong-label=warning"
        ).exit_code
        == 0
    )


@pytest.mark.parametrize("method", ["posterior", "topofilter", "aum", "cl"])
def test_every_method_gates(method):
    features, labels = blobs([100] * 4)
    assert check_supplied(features, labels, method=method).passed
    assert found(check_supplied(features, mislabel(labels, 0.2), method=method), "error") == [
        "noise"
    ]


def test_one_noisy_class_fails_only_its_own_limit():
    features, labels = blobs([200, 200, 30])
    labels[:6] = 2
    assert check_supplied(features, labels).passed
    (violation,) = only(
        check_supplied(features, labels, gate=GateOptions(max_class_noise=0.1)), "class-noise"
    )
    assert violation["message"].startswith("'2': the estimated noise in 36 labels")


def test_it_never_passes_by_judging_nothing():
    for options in ({}, {"update_baseline": True}):
        blind = check_supplied(*blobs([60, 60], separation=0), **options)
        assert "too-little-assessed" in found(blind, "error")
    assert not Path("labelclean-baseline.txt").exists()
    assert not check_supplied(
        *blobs([60, 60], separation=0), gate=GateOptions(select=("noise",))
    ).passed
    with pytest.raises(InputError, match=r"No selected rule.*invalid-box"):
        check_supplied(*blobs([60, 60]), gate=GateOptions(select=("invalid-box",)))
    mostly_tiny = check_supplied(*blobs([15, 15, *[5] * 20]))
    assert "Only 30 of 130 samples" in only(mostly_tiny, "too-little-assessed")[0]["message"]
    with pytest.raises(InputError, match=r"one class.*--select"):
        check_supplied(*blobs([40]))


def test_faults_in_an_object_dataset_name_their_lines(check):
    root = write_dota(Path("d"))
    labels = root / "labelTxt/s1.txt"
    first = labels.read_text().splitlines()[2].split()
    nudged = " ".join(f"{float(value) + 0.2:g}" for value in first[:8])
    labels.write_text(f"{labels.read_text()}5 5 5 5 5 5 5 5 red 0\n{nudged} blue 0\n")
    (root / "labelTxt/s2.txt").unlink()
    for scene in (3, 8):  # the last has no objects
        (root / f"images/s{scene}.png").write_bytes(
            (root / f"images/s{scene}.png").read_bytes()[:900]
        )
    result = check(root, gate=FILE_RULES)
    places = {
        (v["rule"], *(f"{place['path']}:{place['line']}" for place in v["locations"]))
        for v in result.violations
    }
    assert places == {
        ("unreadable-image", "d/images/s3.png:None"),
        ("unreadable-image", "d/images/s8.png:None"),
        ("missing-label-file", "d/images/s2.png:None"),
        ("invalid-box", "d/images/s1.png:9"),
        ("duplicate-box", "d/images/s1.png:10", "d/images/s1.png:3"),
    }
    assert (result.passed, result.summary["method"]) == (False, None)
    assert "d/labelTxt/s1.txt:9: error[invalid-box]" in (result.out / "summary.md").read_text()
    assert 'id="filter-rule"' in (check(root).out / "report.html").read_text()
    check(root, update_baseline=True)
    assert check(root, baseline="labelclean-baseline.txt").violations == []
    check(root, update_baseline=True, gate=GateOptions(select=("noise",)))
    labels.write_text(labels.read_text().replace("5 5 red", "5 5 blue"))
    os.rename(root / "images/s2.png", root / "images/renamed.png")
    (root / "labelTxt/s4.txt").unlink()
    later = check(root, baseline="labelclean-baseline.txt")
    assert found(later) == ["removed-samples", "missing-label-file"]


@pytest.mark.parametrize(
    ("names", "sizes", "severity"),
    [
        (("Sea Lake", "sea_lake"), (30, 30), "error"),
        (("forest", "forrest"), (30, 3), "error"),
        (("harbor", "habror"), (30, 2), "error"),
        (("horse", "house"), (30, 30), "warning"),
        (("grade 1", "grade 2"), (30, 3), None),
        (("type a", "type b"), (30, 3), None),
        (("cat", "car"), (30, 3), None),
        (("abcd", "bcde"), (30, 3), None),
    ],
)
def test_class_names_that_look_like_typos(names, sizes, severity):
    features, labels = blobs([30, *sizes])
    result = check_supplied(features, np.array(["other", *names])[labels])
    assert [v["severity"] for v in only(result, "similar-class-names")] == [severity] * bool(
        severity
    )


def textured(root, count=20):
    """Pictures with patterns of their own, large enough to be resized."""
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            image = picture(colour, rng, side=10).resize((96, 96), Image.Resampling.BICUBIC)
            image.save(root / name / f"{number:02}.png")
    return root


def pairs(result):
    return {
        (v["rule"], *sorted(Path(place["path"]).name for place in v["locations"]))
        for v in result.violations
        if v["rule"].startswith("duplicate")
    }


def test_copies_warn_and_fail_when_they_conflict_or_leak(check):
    train = textured(Path("d/train"))
    Path("d/test/red").mkdir(parents=True)
    shutil.copy(train / "red/00.png", train / "red/exact.png")
    Image.open(train / "red/01.png").resize((48, 48)).save(train / "red/small.png")
    Image.open(train / "red/02.png").transpose(Image.Transpose.ROTATE_90).save(
        train / "red/turned.png"
    )
    harmless = check("d")
    assert harmless.passed
    assert pairs(harmless) == {
        ("duplicate", f"0{n}.png", f"{name}.png")
        for n, name in enumerate(("exact", "small", "turned"))
    }
    Image.open(train / "red/03.png").save("d/test/red/leak.jpg", quality=70)
    shutil.copy(train / "red/04.png", train / "blue/clash.png")
    result = check("d")
    assert pairs(result) - pairs(harmless) == {
        ("duplicate-leak", "03.png", "leak.jpg"),
        ("duplicate-conflict", "04.png", "clash.png"),
    }
    assert "Its twin" in (result.out / "report.html").read_text()
    choices = {"test/red/leak.jpg": "drop", "train/blue/clash.png": "drop"}
    settled = check(
        "d",
        decisions=decide(
            "d", choices | dict.fromkeys(("train/red/00.png", "train/red/exact.png"), "keep")
        ),
    )
    assert settled.passed
    assert len(pairs(settled)) == 2


def test_copies_are_compared_in_the_chosen_bands_beside_own_features():
    rng, (features, labels) = np.random.default_rng(0), blobs([12, 12])
    write_supplied(features, labels)
    rows = pd.read_csv("rows.csv").assign(path=[f"{n}.tif" for n in range(24)])
    rows.to_csv("rows.csv", index=False)
    bands = rng.integers(256, size=(24, 8, 8, 5), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    bands[1, ..., 4] = bands[0, ..., 4]
    bands[3, ..., :4] = bands[2, ..., :4]
    for path, pixels in zip(rows["path"], bands, strict=True):
        tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
    result = labelclean.check(
        "rows.csv", features="features.npy", embedding=EmbedOptions(bands=(5,))
    )
    assert pairs(result) == {("duplicate", "0.tif", "1.tif")}


def test_a_decision_does_not_excuse_a_later_copy_or_move(check):
    train = textured(Path("d/train"))
    Path("d/test/blue").mkdir(parents=True)
    shutil.copy(train / "blue/00.png", train / "blue/twin.png")
    kept = dict.fromkeys(("train/red/00.png", "train/blue/00.png", "train/blue/twin.png"), "keep")
    file = decide("d", kept)
    assert pairs(check("d", decisions=file)) == set()
    shutil.copy(train / "red/00.png", "d/test/blue/copy.png")
    os.rename(train / "blue/twin.png", "d/test/blue/twin.png")
    assert pairs(check("d", decisions=file)) == {
        ("duplicate-conflict", "00.png", "copy.png"),
        ("duplicate-leak", "00.png", "copy.png"),
        ("duplicate-leak", "00.png", "twin.png"),
    }


def test_stretches_of_sea_are_not_copies_and_many_copies_are(check):
    root, rng = textured(Path("d")), np.random.default_rng(1)
    for number in range(20):
        sea = rng.normal(COLOURS["blue"], 1.5, (96, 96, 3)).round().astype(np.uint8)
        Image.fromarray(sea).save(root / f"blue/sea{number}.png")
    assert pairs(check(root)) == set()
    for quality in range(80, 95):
        Image.open(root / "red/00.png").save(root / f"red/q{quality}.jpg", quality=quality)
    assert len(pairs(check(root))) == 15


def test_a_resized_scene_leaks_and_its_boxes_are_compared(check):
    write_dota(Path("d/train"))
    lines = [line.split() for line in Path("d/train/labelTxt/s1.txt").read_text().splitlines()[2:]]
    lines[0][8] = "red"
    text = "\n".join(
        " ".join([*(str(2 * float(v)) for v in line[:8]), line[8]]) for line in lines[::-1]
    )
    write({"d/val/labelTxt/big.txt": text, "d/val/images/big.png": None})
    Image.open("d/train/images/s1.png").resize((400, 240)).save("d/val/images/big.png")
    result = check("d", gate=FILE_RULES)
    assert found(result) == ["duplicate-conflict", "duplicate-leak"]
    assert [place["line"] for place in result.violations[0]["locations"]] == [6, 3]
    file = decide("d", {6: "keep", 53: "keep"})
    assert found(check("d", gate=FILE_RULES, decisions=file)) == ["duplicate-leak"]


@pytest.mark.parametrize("select", [None, ("no-class",)])
def test_images_of_no_class_are_a_warning(photos, check, select):
    Image.new("RGB", (16, 16)).save(photos / "blue/blank.png")
    picture((230, 230, 60), np.random.default_rng(0)).save(photos / "red/yellow.png")
    strays = only(check(photos, gate=GateOptions(select=select)), "no-class")
    assert [(Path(v["locations"][0]["path"]).name, v["severity"]) for v in strays] == [
        ("blank.png", "warning"),
        ("yellow.png", "warning"),
    ]


def test_copies_do_not_make_their_originals_look_like_no_class():
    features, labels = blobs([40] * 4, width=256)
    features[::40] += np.random.default_rng(1).normal(0, 0.9, (4, 256))  # odd, and no strays
    features[4] += np.random.default_rng(2).normal(0, 3, 256)
    strays = []
    for times in (1, 2):
        rows = np.tile(np.arange(160), times)
        table = pd.DataFrame({"path": rows.astype(str), "label": labels[rows]})
        gate = GateOptions(select=("no-class",))
        result = labelclean.check(table, features=features[rows], gate=gate)
        strays.append({Path(path).name for path in result.detection.problems["path"]})
    assert strays == [{"4"}, {"4"}]


class Growing:
    """400 samples, 10% of them wrong, accepted into a baseline. Others wait to be added."""

    def __init__(self, method=None):
        order = np.random.default_rng(0).permutation(1200)
        self.features, self.truth = (each[order] for each in blobs([300] * 4))
        self.labels = np.concatenate([mislabel(self.truth[:400], 0.1), self.truth[400:]]).astype(
            str
        )
        assert not self.check(baseline=None, method=method).passed
        assert self.check(update_baseline=True, method=method).passed

    def check(self, added=(), **options):
        rows = [*range(400), *added]
        return check_supplied(
            self.features[rows], self.labels[rows], **{"baseline": "known.txt"} | options
        )


@pytest.mark.parametrize("method", ["posterior", "cl"])
def test_a_baseline_excuses_what_is_known_and_nothing_else(method):
    data = Growing(method)
    same = data.check()
    assert (same.violations, same.summary["method"]) == ([], method)
    assert same.summary["gate"]["known"] >= 30
    assert all(data.check(range(400, 400 + count)).passed for count in (1, 20, 600))

    batch = 400 + np.flatnonzero(data.truth[400:] == 0)[:150]
    data.labels[batch] = "1"
    assert found(data.check(batch), "error") == ["noise", "added-labels"]

    wrong = np.flatnonzero(data.labels[:400] != data.truth[:400].astype(str))
    data.labels[wrong] = data.truth[wrong]
    mended = data.check()
    assert mended.passed
    assert mended.summary["gate"]["changes"] == {"added": 0, "edited": 40, "moved": 0, "removed": 0}
    flipped = np.setdiff1d(np.arange(400), wrong)[:5]
    data.labels[flipped] = (data.truth[flipped] + 1) % 4
    lines = {edit["locations"][0]["line"] for edit in only(data.check(), "edited-label")}
    assert len(lines) >= (5 if method == "posterior" else 1)
    assert lines <= set(flipped + 2)


def test_a_mislabelled_batch_with_a_look_of_its_own_cannot_vouch_for_itself():
    data = Growing()
    batch = 400 + np.flatnonzero(data.truth[400:] == 0)[:150]
    data.features[batch, 9] += 5
    data.labels[batch] = "1"
    assert data.check(batch, baseline=None).summary["flagged"] < 60
    assert "added-labels" in found(data.check(batch), "error")


def test_max_noise_applies_to_what_changed():
    data = Growing()
    data.labels[400:] = mislabel(data.truth[400:], 0.035)
    assert found(data.check(range(400, 1200)), "error") == ["added-labels"]
    data.labels[400:] = mislabel(data.truth[400:], 0.15)
    assert data.check(range(400, 700), gate=GateOptions(max_noise=0.25)).passed
    assert "noise" in found(data.check(range(400, 700), gate=GateOptions(max_noise=0.1)), "error")


def test_a_class_may_be_renamed_or_added_but_not_split_in_two():
    data = Growing()
    data.labels[data.labels == "2"] = "two"
    assert data.check().violations == []
    batch = 400 + np.flatnonzero(data.truth[400:] == 0)[:80]
    data.labels[batch] = "new"
    assert "alike-classes" in found(data.check(batch), "error")
    data.features[batch] += 6 * (np.eye(32)[9] - np.eye(32)[0])
    assert data.check(batch).passed


def test_whole_classes_cannot_be_swapped_or_merged():
    data = Growing()
    before = data.labels
    for names in (["1", "0", "2", "3"], ["1", "1", "2", "3"]):
        data.labels = np.array(names)[before.astype(int)]
        assert any("Most of '0'" in v["message"] for v in only(data.check(), "edited-label"))


def test_the_baseline_is_sorted_stable_and_follows_its_samples(photos, check):
    check(photos, baseline=photos / "known.txt", update_baseline=True)
    text = (photos / "known.txt").read_text()
    assert text.splitlines() == sorted(text.splitlines())
    assert text.count("finding\twrong-label") == 2
    check(photos, baseline=photos / "known.txt", update_baseline=True)
    assert (photos / "known.txt").read_text() == text
    Path("known.txt").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    os.rename(photos / "red/stray0.png", photos / "red/renamed.png")
    assert check(shutil.move(photos, "moved"), baseline="known.txt").violations == []
    os.rename("moved/green/00.png", "moved/red/flipped.png")
    shutil.copy("moved/blue/00.png", "moved/blue/again.png")
    result = check("moved", baseline="known.txt")
    assert found(result) == ["edited-label", "duplicate"]
    assert check(
        "moved", baseline="known.txt", decisions=decide("moved", {"red/flipped.png": "keep"})
    ).passed


def test_a_label_changed_against_a_decision_fails(photos, check):
    file = decide(photos, {"red/00.png": "keep", "red/01.png": "keep"})
    os.rename(photos / "red/00.png", photos / "blue/moved.png")
    picture(COLOURS["red"], np.random.default_rng(5)).save(photos / "red/01.png")
    result = check(photos, decisions=file)
    assert (found(result, "error"), len(only(result, "stale-decision"))) == (["edited-label"], 1)
    assert 'title="blue/moved.png"' in (result.out / "report.html").read_text()
    again = decide(photos, {"blue/moved.png": "keep", "red/01.png": "keep"}, "again.csv")
    assert set(found(check(photos, decisions=[file, again]))) == {"wrong-label"}


def test_the_baseline_pins_its_settings(photos, check, embedding):
    check(photos, update_baseline=True)
    pinned = {"baseline": "labelclean-baseline.txt"}
    same = check(photos, embedding=replace(embedding, input_size=None), **pinned)
    assert same.summary["settings"]["input_size"] == 28
    for options, message in (
        ({"embedding": replace(embedding, input_size=42)}, "pins input_size to 28"),
        ({"embedding": replace(embedding, bands=(1,))}, "pins bands"),
        ({"method": "cl"}, "pins method"),
    ):
        with pytest.raises(InputError, match=message):
            check(photos, **pinned, **options)


def test_another_network_is_refused_before_anything_is_embedded(photos, check, embedding):
    check(photos, update_baseline=True)
    other = replace(embedding, input_size=42, cache_dir=Path("unused"))
    with pytest.raises(InputError, match="pins input_size"):
        check(photos, baseline=BASELINE_NAME, embedding=other)
    assert not Path("unused").exists()


def test_other_files_are_not_taken_for_a_baseline_or_replaced(photos, check):
    check(photos, update_baseline=True)
    text = Path("labelclean-baseline.txt").read_text()
    for content, message in (
        ("my notes\n", "not a labelclean baseline"),
        (text.replace("format\t2", "format\t3"), "newer labelclean"),
        (text.replace("format\t2\n", "format\t2\n<<<<<<< HEAD\n"), "merge conflict"),
        (text + "sample\tx\n", "not understood"),
    ):
        Path("other.txt").write_text(content)
        with pytest.raises(InputError, match=message):
            check(photos, baseline="other.txt", update_baseline=True)
        assert Path("other.txt").read_text() == content
    with pytest.raises(InputError, match="--update-baseline to make it"):
        check(photos, baseline="absent.txt")


def test_the_formats_are_valid_and_keep_names_as_text(monkeypatch):
    features, labels = blobs([40, 40])
    names = np.array(["<b>```\n@all", "[x](1) {0} \x01é"])[mislabel(labels, 0.2)]
    write_supplied(features, names)
    pd.read_csv("rows.csv").to_csv("my rows#1.csv", index=False)
    monkeypatch.setattr(rules, "MOST_LISTED", 12)
    words = ("check", "my rows#1.csv", "--features", "features.npy", "--literal-labels", "--format")
    printed = {kind: run(*words, kind).stdout for kind in ("sarif", "junit", "markdown")}
    for kind, name in (
        ("sarif", "check.sarif"),
        ("junit", "junit.xml"),
        ("markdown", "summary.md"),
    ):
        assert printed[kind] == Path("labelclean-out/check", name).read_text()

    sarif = json.loads(printed["sarif"])
    schema = json.loads(gzip.decompress((ROOT / "tests/schemas/sarif-2.1.0.json.gz").read_bytes()))
    jsonschema.validate(sarif, schema, format_checker=jsonschema.FormatChecker())
    noise, *wrong = sarif["runs"][0]["results"]
    assert (noise["level"], len(wrong)) == ("error", 12)
    assert (
        wrong[0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        == "my%20rows%231.csv"
    )
    assert r"\[x\](1) {{0}}" in wrong[0]["message"]["text"]

    suite = ElementTree.fromstring(printed["junit"])[0]
    assert (suite.get("tests"), suite.get("failures")) == (str(len(RULES)), "1")
    assert "é" in suite.find("*[@name='wrong-label']/system-out").text

    before, inside, after = printed["markdown"].split("````")
    assert "@all" in inside
    assert "@all" not in before + after
    assert "and 6 more of wrong-label" in inside


@pytest.mark.parametrize("name", ["github-workflow.yml", "gitlab-ci.yml", "pre-commit-config.yaml"])
def test_the_examples_commands_run(name, photos, configured):
    text = (ROOT / "examples" / name).read_text()
    assert yaml.safe_load(text)
    os.rename(photos, "data")
    assert run("check", "data", "--update-baseline").exit_code == 0
    line = next(line for line in text.splitlines() if "--baseline labelclean" in line)
    assert run(*shlex.split(line.partition("labelclean ")[2])).exit_code == 0
    outputs = [
        word.strip("[]')") for word in text.replace("('", " ").split() if "labelclean-out/" in word
    ]
    assert all(Path(file).is_file() for file in outputs)
