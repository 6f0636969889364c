"""Check, decide in the real page, rerun, export and check the copy: for every rule."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from drawn_boxes import corners_in, spoilt
from masked import GRASS, GROUND, WATER, edit_mask, values_in, write_masks
from PIL import Image
from playwright.sync_api import expect
from samples import COLOURS, blobs, mislabel, picture, write_classes, write_supplied
from scenes import contents, read, write_dota
from tagged import first, flipped, tagged, write_images, write_tags
from test_check import FILE_RULES, found, textured
from test_cli import run
from test_problems import box_twice
from test_quality import blur, gain, photo
from test_review_page import embedded, press, save, shown

import labelclean
from labelclean import GateOptions
from labelclean.boxes import KINDS, BoxFindings, SystematicFault
from labelclean.cleaning import box_check
from labelclean.rules.registry import RULES

SECOND_SAVE = "decisions (1).csv"
COVERED = set()


class Reviewer:
    """Runs `check` and works in its report. `reported` holds the rules that were ever named."""

    def __init__(self, visit, embedding):
        self._visit, self.options, self.reported = visit, {"embedding": embedding}, set()

    def check(self, data, **options):
        self._data, self.options = data, self.options | options
        self.result = labelclean.check(data, **self.options)
        self.reported |= set(found(self.result))
        self.page = self._visit(self.result)
        return self.result

    def cards(self, rule, text=""):
        tag = self.page.locator(f".facts .tag:text-is('{rule}')")
        return shown(self.page).filter(has=tag, has_text=text or None)

    def decide(self, rule, button, text=""):
        card = self.cards(rule, text)
        expect(card.locator(".undecided")).to_contain_text("If undecided: ")
        card.locator(f"button:text-is('{button}')").click()

    def rerun(self, file="decisions.csv"):
        save(self.page, file)
        result = self.check(self._data, decisions=file)
        expect(self.page.locator("#off-page")).to_be_hidden()
        return result

    def export(self, **options):
        """Export once nothing is left, and see that the decisions still fit the copy."""
        assert self.result.violations == []
        copy = labelclean.export(self.result.out / "cleaned.csv", **options).out
        again = labelclean.check(copy, **self.options, out="again")
        assert (again.violations, again.summary["unapplied"]) == ([], 0)
        assert again.summary["decisions"]["unmatched"] == 0
        return copy

    def undecided(self, copy):
        """Return what is reported of the copy without the decisions."""
        return sorted(found(labelclean.check(copy, **self.options | {"decisions": ()}, out="bare")))


@pytest.fixture
def reviewer(visit, embedding, request):
    yield (reviewer := Reviewer(visit, embedding))
    assert reviewer.reported >= getattr(request.function, "rules", set())


def covers(*rules):
    """Declare the rules of a round trip, which fails unless each of them is reported in it."""

    def declare(test):
        COVERED.update(rules)
        test.rules = set(rules)
        return test

    return declare


def without(*rules):
    return GateOptions(severity=dict.fromkeys(rules, "off"))


def gone(before, after):
    return contents(before).keys() - contents(after).keys()


def copy_scene(source, target, labels="labelTxt"):
    for folder, suffix in (("images", ".png"), (labels, ".txt")):
        shutil.copy(*(p.parent / folder / (p.name + suffix) for p in map(Path, (source, target))))


def test_every_rule_has_a_round_trip():
    assert set(RULES) == COVERED


@covers(
    *("wrong-label", "unreadable-image", "no-class", "similar-class-names"),
    *("duplicate", "duplicate-conflict", "duplicate-leak"),
)
def test_class_folders(reviewer):
    train, val = textured(Path("d/train"), count=30), Path("d/val/red")
    for folder in (val, train / "Green"):
        folder.mkdir(parents=True)
    os.rename(train / "green/09.png", train / "Green/09.png")
    os.rename(train / "blue/01.png", val / "wrong.png")
    shutil.copy(train / "red/00.png", val / "leak.png")
    shutil.copy(train / "red/01.png", val / "meant.png")
    shutil.copy(train / "blue/00.png", train / "blue/twin.png")
    shutil.copy(train / "green/00.png", train / "red/clash.png")
    (val / "broken.png").write_text("not an image")
    Image.new("RGB", (96, 96)).save(train / "blue/blank.png")

    assert not reviewer.check("d", gate=without("exposure", "blurred", "noise")).passed
    reviewer.decide("similar-class-names", "Merge Green into green")
    reviewer.decide("duplicate-leak", "Drop twin", "leak.png")
    reviewer.decide("duplicate-leak", "Keep", "meant.png")
    reviewer.decide("duplicate-conflict", "Relabel as green")
    reviewer.decide("unreadable-image", "Drop")
    assert reviewer.rerun().passed
    reviewer.decide("duplicate", "Drop twin", "twin.png")
    reviewer.decide("duplicate", "Drop", "clash.png")
    reviewer.decide("no-class", "Drop", "blank.png")
    reviewer.decide("wrong-label", "Relabel as blue", "wrong.png")
    reviewer.rerun(SECOND_SAVE)

    copy = reviewer.export()
    assert gone(copy, "d") == {"train/green/09.png", "val/blue/wrong.png"}
    assert gone("d", copy) == {
        *(f"val/red/{name}.png" for name in ("leak", "broken", "wrong")),
        *(f"train/{name}.png" for name in ("Green/09", "blue/00", "blue/blank", "red/clash")),
    }
    assert reviewer.undecided(copy) == ["duplicate-leak"]


@covers(
    *("wrong-label", "unreadable-image", "missing-label-file", "invalid-box", "duplicate-box"),
    *("duplicate", "duplicate-conflict", "duplicate-leak", "similar-class-names"),
)
def test_boxes(reviewer):
    train, val = write_dota(Path("d/train"), scenes=24), write_dota(Path("d/val"), 3, seed=1)
    copy_scene(train / "s1", val / "leak")
    copy_scene(train / "s2", train / "twin")
    copy_scene(train / "s3", train / "clash")
    for name, old, new in (("clash", "green", "red"), ("s4", "green", "Green")):
        file = train / f"labelTxt/{name}.txt"
        file.write_text(file.read_text().replace(old, new, 1))
    box_twice(val / "labelTxt/s1.txt")
    with (train / "labelTxt/s5.txt").open("a") as labels:
        labels.write("5 5 5 5 5 5 5 5 red 0\n")
    (val / "images/s2.png").write_text("not an image")
    (val / "labelTxt/s3.txt").unlink()

    assert not reviewer.check("d", gate=without("noise")).passed
    scenes = reviewer.cards("duplicate-leak").locator(".main, .examples .picture").all()
    assert [embedded(scene).size for scene in scenes] == [(200, 120)] * 2
    assert embedded(reviewer.cards("missing-label-file").locator(".main")).size == (200, 120)
    reviewer.decide("duplicate-leak", "Drop scene")
    reviewer.decide("unreadable-image", "Drop scene")
    reviewer.decide("missing-label-file", "Accept as it is")
    reviewer.decide("similar-class-names", "Merge Green into green")
    reviewer.decide("duplicate-conflict", "Relabel as green")
    assert found(reviewer.rerun(), "error") == ["invalid-box", "duplicate-box"]
    reviewer.page.click("#accept")
    reviewer.rerun(SECOND_SAVE)

    copy = reviewer.export()
    assert {name for name in gone("d", copy) if "images" in name} == {
        f"{name}.png"
        for name in ("train/images/s1", "train/images/twin", "train/images/s3", "val/images/s2")
    }
    labels = read(copy).annotations["label"].value_counts()
    assert labels.to_dict() == dict.fromkeys(COLOURS, 2 * 26)
    assert reviewer.undecided(copy) == ["missing-label-file"]


@covers("missing-box", "loose-box", "spurious-box", "box-noise")
@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_faulty_boxes(reviewer, drawn, finder, format):
    spoilt(drawn).drop(index=[20, 30]).to_csv("rows.csv", index=False)
    root = labelclean.export("rows.csv", format=format, out="d").out
    assert found(reviewer.check(root), "error") == ["box-noise"]
    expect(reviewer.cards("loose-box").locator(".in-scene g")).to_have_count(2)
    shown_box = reviewer.cards("missing-box", "s0.png").locator(".in-scene polygon").first
    points = list(map(float, shown_box.get_attribute("points").split()))
    for rule, name in (("missing-box", "s0"), ("loose-box", "s1"), ("spurious-box", "s2")):
        reviewer.cards(rule, f"{name}.png").locator(".facts").click()
        press(reviewer.page, "a")
    finder.shift = 2
    assert found(reviewer.rerun(), "warning") == ["missing-box"] * 2
    reviewer.decide("missing-box", "Leave out", "s4.png")
    reviewer.decide("missing-box", "Other class", "s6.png")
    reviewer.page.keyboard.type(f"{min(set(COLOURS) - {drawn['label'][31]})}\n")
    finder.shift = -2
    reviewer.rerun(SECOND_SAVE)

    copy = read(reviewer.export())
    assert len(copy) == len(drawn) - 1
    for box in (np.reshape(points, (4, 2)), corners_in(drawn)[5]):
        assert (np.abs(copy.corners - box).max(axis=(1, 2)) < 1).sum() == 1
    assert reviewer.undecided(copy.source) == ["missing-box", "wrong-label"]


@covers("misplaced-boxes")
def test_boxes_that_seem_to_share_a_fault(reviewer, drawn, monkeypatch):
    fault = SystematicFault("x and y are swapped", np.ones(12, bool), "dataset", 1)
    findings = BoxFindings(faults=(fault,), not_checked=dict.fromkeys(KINDS, "mend it first"))
    monkeypatch.setattr(box_check, "check_boxes", lambda *given, **options: findings)
    drawn.to_csv("rows.csv", index=False)
    assert reviewer.check("rows.csv").summary["assessed"] == 0
    reviewer.decide("misplaced-boxes", "Accept as it is", "swapped")
    result = reviewer.rerun()
    assert (result.violations, result.summary["assessed"]) == ([], 60)


@covers("missing-label-file", "unreadable-image")
def test_yolo_files_without_their_partners(reviewer):
    root = labelclean.export(write_dota(Path("dota")), format="yolo", out="d").out
    for name in ("labels/train/s1.txt", "labels/train/s8.txt", "images/train/s2.png"):
        (root / name).unlink()
    reviewer.check(root, gate=FILE_RULES)
    reviewer.decide("missing-label-file", "Drop scene", "s1.png")
    reviewer.decide("missing-label-file", "Keep", "s8.png")
    assert found(reviewer.rerun()) == ["unreadable-image"]
    reviewer.decide("unreadable-image", "Accept as it is", "s2.txt")
    reviewer.rerun(SECOND_SAVE)
    assert gone(root, reviewer.export()) == {"images/train/s1.png"}


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_scene_that_two_splits_list(reviewer, format):
    write_dota(Path("dota/train"), scenes=24)
    write_dota(Path("dota/val"), scenes=2, seed=1)
    root = labelclean.export("dota", format=format, out="d").out
    if format == "coco":
        train, val = (json.loads((root / f"{name}.json").read_text()) for name in ("train", "val"))
        val["images"].append(train["images"][0] | {"id": 900})
        (root / "val.json").write_text(json.dumps(val))
    else:
        listed = [*root.glob("images/val/*"), root / "images/train/s0.png"]
        (root / "val.txt").write_text("".join(f"./{file.relative_to(root)}\n" for file in listed))
        config = root / "data.yaml"
        config.write_text(config.read_text().replace("images/val", "val.txt"))
    assert reviewer.check(root, gate=FILE_RULES).detection.changes.empty
    reviewer.decide("duplicate-leak", "Drop scene")
    reviewer.rerun()
    copy = reviewer.export()
    assert (reviewer.undecided(copy), sum(read(copy).image_splits == 0)) == ([], 24)


@covers("wrong-tag", "missing-tag")
def test_tags(reviewer):
    features, tags = tagged(120, separation=10)
    lacking, without_sea = first(tags, "sea", True), first(tags, "sea", True, 1)
    surplus, swapped = first(tags, "car", False, 2), np.flatnonzero(tags[:, 2] & ~tags[:, 1])[-1]
    mistakes = (lacking, "sea"), (surplus, "car"), (swapped, "car"), (swapped, "road")
    tags = flipped(tags, (without_sea, "sea"))
    write_images(len(tags))
    reviewer.check(write_tags(flipped(tags, *mistakes)).parent, features=features)
    place = reviewer.page.get_by_title(f"{without_sea}.png", exact=True)
    reviewer.cards("missing-tag").filter(has=place).get_by_text("Leave out").click()
    reviewer.page.locator("#accept").click()
    reviewer.rerun()
    copy = reviewer.export()
    assert (copy / "tags.csv").read_bytes() == write_tags(tags, folder="right").read_bytes()
    assert reviewer.undecided(copy) == ["missing-tag"]


@covers("wrong-region", "invalid-mask", "mask-noise")
def test_masks(reviewer, plain_head):
    right = write_masks(Path("d"))
    for name, label in (("01", WATER), ("02", GROUND), ("04", WATER)):
        edit_mask(f"d/masks/{name}.png", GRASS, label)
    Image.new("L", (8, 8)).save("d/masks/05.png")
    assert not reviewer.check("d").passed
    reviewer.decide("invalid-mask", "Drop scene")
    reviewer.decide("wrong-region", "Keep", "04.png")
    reviewer.page.locator("#accept").click()
    reviewer.rerun()
    copy = reviewer.export()
    assert gone("d", copy) == {"images/05.png", "masks/05.png"}
    assert (values_in(copy / "masks/01.png") == right[1]).all()
    assert (values_in(copy / "masks/02.png") == right[2]).mean() > 0.95
    assert (copy / "masks/04.png").read_bytes() == Path("d/masks/04.png").read_bytes()


@covers("blurred", "exposure")
@pytest.mark.parametrize("has_boxes", [False, True])
def test_poor_images(reviewer, has_boxes):
    folder = Path("d/images" if has_boxes else "d/things")
    folder.mkdir(parents=True)
    images = {str(seed): photo(seed) for seed in range(30)}
    images |= {"soft": blur(photo(30)), "dark": gain(photo(31), 0.2), "dusk": gain(photo(32), 0.2)}
    for name, image in images.items():
        image.save(folder / f"{name}.png")
        if has_boxes:
            Path("d/labelTxt").mkdir(exist_ok=True)
            Path(f"d/labelTxt/{name}.txt").write_text("9 9 50 9 50 40 9 40 thing 0\n")
    drop = "Drop scene" if has_boxes else "Drop"
    reviewer.check("d", gate=GateOptions(select=("blurred", "exposure")))
    reviewer.decide("blurred", drop)
    assert found(reviewer.rerun()) == ["exposure"] * 2
    reviewer.decide("exposure", drop, "dark.png")
    reviewer.decide("exposure", "Keep", "dusk.png")
    reviewer.rerun(SECOND_SAVE)
    copy = reviewer.export()
    assert {Path(name).stem for name in gone("d", copy)} == {"soft", "dark"}
    assert reviewer.undecided(copy) == ["exposure"]


@covers("noise", "class-noise", "added-labels", "edited-label", "removed-samples")
def test_a_bad_batch_after_a_baseline(reviewer):
    """No decision brings samples back, so `removed-samples` is mended in the dataset."""
    root, rng = write_classes(Path("d"), count=40), np.random.default_rng(1)
    gate = GateOptions(max_class_noise=0.1, severity={"no-class": "off"})
    labelclean.check(root, update_baseline=True, **reviewer.options)
    for number in range(8):
        picture(COLOURS["blue"], rng).save(root / f"red/new{number}.png")
    os.rename(root / "green/39.png", root / "red/edited.png")
    lost = {file: file.read_bytes() for file in root.glob("*/0[0-4].png")}
    for file in lost:
        file.unlink()

    reviewer.check(root, baseline="labelclean-baseline.txt", gate=gate)
    reviewer.decide("edited-label", "Relabel as green")
    assert "added-labels" in found(reviewer.rerun())
    reviewer.page.click("#accept")
    assert found(reviewer.rerun(SECOND_SAVE)) == ["removed-samples"]
    expect(reviewer.page.locator(".gate")).to_contain_text("put back what was lost")
    for file, content in lost.items():
        file.write_bytes(content)
    reviewer.check(root)
    copy = reviewer.export()
    assert (len(list(copy.glob("blue/new*"))), reviewer.undecided(copy)) == (8, [])


@covers("missing-split")
def test_a_split_that_is_known_to_be_empty(reviewer):
    textured(Path("d/train"))
    Path("d/val").mkdir()
    assert not reviewer.check("d", gate=GateOptions(select=("missing-split",))).passed
    reviewer.decide("missing-split", "Accept as it is")
    assert reviewer.rerun().passed
    assert reviewer.undecided(reviewer.export()) == ["missing-split"]


@covers("alike-classes", "stale-decision", "too-little-assessed")
def test_one_class_under_two_names(reviewer):
    """Merging them is no judgement of their labels, so a wrong one among them is still found."""
    root, rng = write_classes(Path("d"), count=40), np.random.default_rng(1)
    (root / "scarlet").mkdir()
    for number in range(30):
        picture(COLOURS["red"], rng).save(root / f"scarlet/s{number}.png")
    for name in ("scarlet/wrong.png", "green/changing.png"):
        picture(COLOURS["blue"], rng).save(root / name)
    (root / "blue/broken.png").write_text("not an image")

    reviewer.check(root, gate=GateOptions(min_assessed=1, severity={"no-class": "off"}))
    reviewer.decide("alike-classes", "Merge scarlet into red")
    reviewer.decide("wrong-label", "Keep", "changing.png")
    picture(COLOURS["green"], rng).save(root / "green/changing.png")
    assert "scarlet" not in str(reviewer.rerun().summary["warnings"])
    expect(reviewer.cards("wrong-label")).to_contain_text("Labelled red")
    reviewer.decide("wrong-label", "Relabel as blue")
    reviewer.decide("stale-decision", "Accept as it is")
    reviewer.decide("unreadable-image", "Drop")
    reviewer.rerun(SECOND_SAVE)
    copy = reviewer.export()
    assert read(copy).annotations["label"].value_counts().to_dict() == {
        "red": 70,
        "blue": 41,
        "green": 41,
    }
    assert reviewer.undecided(copy) == []


def test_copies_whose_labels_still_differ_are_asked_about_again(reviewer):
    root = textured(Path("d"))
    shutil.copy(root / "green/00.png", root / "red/clash.png")
    reviewer.check(root, gate=GateOptions(select=("duplicate-conflict",)))
    reviewer.decide("duplicate-conflict", "Other class")
    reviewer.page.keyboard.type("blue\n")
    assert found(reviewer.rerun()) == ["duplicate-conflict"]
    reviewer.decide("duplicate-conflict", "Relabel twin as green")
    reviewer.rerun(SECOND_SAVE)
    assert gone(reviewer.export(), root) == {"green/clash.png"}


def test_a_change_of_mind_takes_back_a_saved_drop_of_the_twin(reviewer):
    root = textured(Path("d"))
    shutil.copy(root / "red/00.png", root / "red/twin.png")
    reviewer.check(root, gate=FILE_RULES)
    reviewer.decide("duplicate", "Drop twin")
    save(reviewer.page)
    reviewer.decide("duplicate", "Drop")
    reviewer.check(root, decisions="decisions.csv")
    reviewer.rerun(SECOND_SAVE)
    assert gone(root, reviewer.export()) == {"red/twin.png"}


@pytest.fixture
def boxed_twice():
    """COCO, where the box with the wrong label is there twice, under the ids 1 and 900."""
    root = labelclean.export(write_dota(Path("dota")), format="coco", out="d").out
    document = json.loads((root / "annotations.json").read_text())
    first = document["annotations"][0]
    document["annotations"].append(first | {"id": 900, "attributes": {"by": "second"}})
    first["attributes"] = {"by": "first"}
    (root / "annotations.json").write_text(json.dumps(document))
    return root


def with_attributes(root):
    annotations = json.loads((root / "annotations.json").read_text())["annotations"]
    return [(each["id"], each["attributes"]["by"]) for each in annotations if "attributes" in each]


@pytest.mark.parametrize(
    ("button", "left"), [("Drop", (1, "first")), ("Drop twin", (900, "second"))]
)
def test_of_two_identical_boxes_the_chosen_one_goes(reviewer, boxed_twice, button, left):
    reviewer.check(boxed_twice, gate=FILE_RULES)
    expect(reviewer.cards("duplicate-box").locator(".facts")).to_contain_text("json:900")
    reviewer.decide("duplicate-box", button)
    reviewer.rerun()
    assert with_attributes(reviewer.export()) == [left]


def test_relabelling_two_identical_boxes_leaves_them_repeated(reviewer, boxed_twice):
    reviewer.check(boxed_twice, gate=without("noise"))
    for place in ("json:1 ", "json:900"):
        reviewer.decide("wrong-label", "Relabel as blue", place)
    assert found(reviewer.rerun()) == ["duplicate-box"]
    reviewer.decide("duplicate-box", "Drop")
    reviewer.rerun(SECOND_SAVE)
    copy = reviewer.export()
    assert (with_attributes(copy), read(copy).annotations["label"][0]) == ([(1, "first")], "blue")


def test_dropping_two_identical_boxes_is_a_warning(reviewer, boxed_twice):
    reviewer.check(boxed_twice, gate=without("noise"))
    for place in ("json:1 ", "json:900"):
        reviewer.decide("wrong-label", "Drop", place)
    assert found(reviewer.rerun(), "warning") == ["duplicate-box"]
    reviewer.decide("duplicate-box", "Accept as it is", "drop both boxes")
    reviewer.rerun(SECOND_SAVE)
    assert with_attributes(reviewer.export()) == []


@pytest.mark.parametrize("button", ["Keep", "Drop"])
def test_a_decision_on_a_box_that_is_no_rectangle_holds_in_coco(reviewer, button):
    root = write_dota(Path("d"))
    lines = (root / "labelTxt/s0.txt").read_text().splitlines()
    first, rest = lines[2].split(" ", 1)
    lines[2] = f"{float(first) + 2} {rest}"
    (root / "labelTxt/s0.txt").write_text("\n".join(lines))
    reviewer.check(root, gate=without("noise"))
    reviewer.decide("wrong-label", button)
    reviewer.rerun()
    result = reviewer.check(labelclean.export(root, format="coco").out)
    counts = result.summary["decisions"]
    assert (result.violations, counts[button.lower()], counts["stale"]) == ([], 1, 0)


def test_drops_are_not_counted_as_not_assessed(reviewer):
    features, truth = blobs([60] * 3, separation=9)
    write_supplied(features, mislabel(truth, 0.1))
    reviewer.check("rows.csv", features="features.npy", embedding=None)
    for button in reviewer.cards("wrong-label").locator("[data-action=drop]").all():
        button.click()
    summary = reviewer.rerun().summary
    assert (summary["decisions"]["drop"], summary["unassessed"]) == (18, 0)
    expect(reviewer.page.locator(".figures div:has-text('Not assessed') dd")).to_have_text("0")
    assert not any("18" in note for note in summary["gate"]["not_checked"])
    words = ("rows.csv", "--features", "features.npy", "--decisions", "decisions.csv")
    assert "Not judged" not in run("detect", *words).stdout
    assert "Judged 162 of 162 labels" in run("check", *words).stdout
