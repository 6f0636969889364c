"""The search for wrong regions, and masks in every command."""

import json
from pathlib import Path

import numpy as np
import pytest
from masked import GRASS, GROUND, WATER, edit_mask, layout, values_in, write_masks
from PIL import Image
from scipy import ndimage
from test_check import found
from test_cli import run
from test_mask_formats import write_coco

import labelclean
from labelclean import InputError, ReadOptions
from labelclean.regions.calibration import habit_rates
from labelclean.regions.folds import Folds

ROOT = Path("d")


def sure(result):
    rows = result.problems[result.problems["status"] == "wrong"]
    return {(Path(r.path).stem, r.label, r.new_label, r.fix) for r in rows.itertuples() if r.path}


def test_wrong_and_forgotten_regions_are_found_and_fixed_and_rough_or_void_ones_are_not(embedding):
    right = write_masks(ROOT)
    edit_mask(ROOT / "masks/00.png", GRASS, WATER)
    edit_mask(ROOT / "masks/01.png", GRASS, GROUND)
    edit_mask(ROOT / "masks/02.png", GRASS, 255)
    for number, change in ((3, ndimage.binary_erosion), (4, ndimage.binary_dilation)):
        rough = np.where(right[number] == GRASS, GROUND, right[number]).astype(np.uint8)
        rough[change(right[number] == GRASS, iterations=6)] = GRASS
        Image.fromarray(rough).save(ROOT / f"masks/{number:02}.png")
    result = labelclean.detect(ROOT, embedding=embedding, fix=["wrong-region"])
    assert sure(result) == {("00", "water", "grass", "relabel"), ("01", "ground", "grass", "add")}
    assert result.summary["masks"]["estimated_noise"] == pytest.approx(2 / 24, abs=0.03)
    again = labelclean.detect(result.out / "cleaned.csv", embedding=embedding, out="again")
    assert sure(again) == set()
    copy = labelclean.export(result.out / "cleaned.csv").out
    assert (values_in(copy / "masks/00.png") == right[0]).all()
    assert (values_in(copy / "masks/01.png") == right[1]).mean() > 0.95

    # The same, by a copy of problems.csv with a decision in each row.
    rows = result.problems[result.problems["rule"] == "wrong-region"]
    rows.assign(decision="accept").to_csv(result.out / "mine.csv", index=False)
    typed = labelclean.detect(
        ROOT, embedding=embedding, decisions=result.out / "mine.csv", out="labelclean-out/typed"
    )
    assert (sure(typed), typed.cleaned.equals(result.cleaned)) == (set(), True)


def test_planted_regions_are_scored_and_fail_the_gate(embedding, plain_head):
    write_masks(ROOT)
    left_out = labelclean.inject(ROOT, type="missing", rate=1).manifest
    changed = left_out[left_out["label"] != left_out["true_label"]]
    assert set(changed[changed["true_label"] != "ground"]["label"]) == {"ground"}
    planted = labelclean.inject(ROOT, rate=0.2)
    assert (planted.manifest["label"] != planted.manifest["true_label"]).sum() == 5
    result = labelclean.check(planted.out, embedding=embedding)
    assert result.summary["evaluation"]["f1"] >= 0.85
    assert (result.passed, "mask-noise" in found(result)) == (False, True)


def test_a_baseline_passes_a_sound_batch_and_fails_a_bad_batch_or_edit(embedding, plain_head):
    write_masks(ROOT)
    edit_mask(ROOT / "masks/00.png", GRASS, GROUND)
    options = {"embedding": embedding, "baseline": "base.txt"}
    assert labelclean.check(ROOT, update_baseline=True, **options).passed
    write_masks(ROOT, 8, first=24)
    assert labelclean.check(ROOT, **options).violations == []
    for number in (1, *range(24, 28)):
        edit_mask(ROOT / f"masks/{number:02}.png", GRASS, GROUND)
    violations = labelclean.check(ROOT, **options).violations
    errors = [violation["rule"] for violation in violations if violation["severity"] == "error"]
    assert errors == ["mask-noise", "edited-label"]


def test_an_object_that_coco_lacks_is_found_on_its_background(embedding, plain_head):
    write_coco([GRASS, WATER], count=24)
    document = (ROOT / "coco.json").read_text()

    content = json.loads(document)
    del content["annotations"][0]
    (ROOT / "coco.json").write_text(json.dumps(content))
    options = {"embedding": embedding, "reading": ReadOptions(input_format="coco-masks")}
    result = labelclean.detect(ROOT, fix=["wrong-region"], **options)
    assert sure(result) == {("00", "", "grass", "add")}
    export = labelclean.export(result.out / "cleaned.csv")
    assert export.summary["column_options"] == ["--input-format", "coco-masks"]
    copy = export.out
    added = json.loads((copy / "coco.json").read_text())["annotations"][-1]
    assert added["area"] == pytest.approx((layout(0) == GRASS).sum(), rel=0.2)


def test_neighbours_in_a_video_never_teach_each_other_whatever_their_order():
    rng = np.random.default_rng(0)
    # Each frame shares most of what it shows with the next.
    frames = ndimage.uniform_filter1d(rng.normal(size=(120, 2000)), 5, axis=0)
    order = rng.permutation(len(frames))
    folds = Folds(frames[order], np.arange(len(frames)))
    for fold in np.unique(folds.of_scenes):
        judged, teachers = order[folds.of_scenes == fold], order[folds.teachers(fold)]
        assert np.abs(judged[:, None] - teachers).min() > 2
        assert len(teachers) > 60


def test_what_is_not_for_masks_is_refused(embedding):
    write_masks(ROOT, 3)
    for words in (
        ("train",),
        ("bench",),
        ("train-det",),
        ("detect", "--method", "cl"),
        ("detect", "--features", "features.npy"),
        ("inject", "--type", "loose"),
    ):
        result = run(*words, ROOT)
        assert (result.exit_code, "is not for masks" in result.output) == (2, True), words
    with pytest.raises(InputError, match="corrected copy"):
        labelclean.export(ROOT, format="yolo")
    with pytest.raises(InputError, match="takes 2 classes"):
        labelclean.detect(ROOT, embedding=embedding)


@pytest.mark.parametrize(
    ("scenes", "pairs", "recurs"),
    [(range(6), [0] * 6, True), ([0] * 6, [0] * 6, False), (range(6), range(6), False)],
    ids=["one confusion in six scenes", "in one scene", "six different ones"],
)
def test_a_confusion_that_recurs_in_other_scenes_is_a_habit(scenes, pairs, recurs):
    odds = np.full(6, 300.0)
    rates = habit_rates(odds, odds / 10_000, np.zeros(6, int), np.array(pairs), np.array(scenes))
    assert (odds * rates > 1).tolist() == [recurs] * 6
