"""The method for tags, on arrays."""

import numpy as np
import pytest
from tagged import tagged

from labelclean.methods.indexing import Evidence
from labelclean.methods.tags import judge_tags
from labelclean.methods.tags.contract import Tags
from labelclean.methods.tags.planting import corrupt_tags
from labelclean.methods.tags.scores import co_occurrence
from labelclean.metrics import evaluate

FEATURES, TAGS = tagged(500, separation=5)


def judge(tags, features=FEATURES, **fields):
    count, none = len(tags), np.zeros_like(tags)
    usual = {"splits": np.zeros(count, int), "groups": np.arange(count), "features": features}
    evidence = Evidence(
        labels=np.zeros(count, int), class_count=1, readable=np.ones(count, bool), **usual | fields
    )
    return judge_tags(evidence, Tags(tags, tags, none, none))


def noisy(tags=TAGS, dropped=0.1, added=0.05):
    return corrupt_tags(tags, dropped, added, np.random.default_rng(1))


def f1(verdict, given, truth=TAGS):
    return evaluate(verdict.sure.ravel(), (given != truth).ravel()).f1


@pytest.mark.parametrize(("dropped", "added"), [(0.2, 0.01), (0.01, 0.2)])
def test_each_kind_of_mistake_has_its_own_rate(dropped, added):
    verdict = judge(given := noisy(TAGS, dropped, added))
    assert f1(verdict, given) > 0.9
    assert verdict.errors[~given].sum() / TAGS.sum() == pytest.approx(dropped, abs=0.025)
    assert verdict.errors[given].sum() / TAGS.sum() == pytest.approx(added, abs=0.025)


@pytest.mark.parametrize("held_out", [0, 1000])
def test_mending_the_surest_findings_does_not_hide_the_rest(held_out):
    features, truth = tagged(1500 + held_out, separation=2.5)
    rows = np.arange(len(truth)) >= (1500 if held_out else 0)
    splits, given = rows * bool(held_out), truth.copy()
    assert judge(truth, features, splits=splits.astype(int)).sure[rows].mean() < 0.005
    given[rows] = noisy(truth[rows])
    before = judge(given, features, splits=splits.astype(int))
    found = before.sure & (given != truth)
    mended = found & (before.errors > np.median(before.errors[found]))
    given ^= mended
    after = judge(given, features, splits=splits.astype(int))
    assert (after.sure | after.doubtful)[found & ~mended].mean() > 0.9
    assert after.errors[rows].sum() > 0.4 * (given != truth).sum()


def test_the_order_of_the_images_does_not_matter():
    given, order = noisy(), np.random.default_rng(0).permutation(len(TAGS))
    assert (judge(given[order], FEATURES[order]).errors == judge(given).errors[order]).all()


@pytest.mark.parametrize("is_set", [False, True])
def test_one_tag_may_be_far_noisier_than_the_rest(is_set):
    given = TAGS.copy()
    given[::3, 1] = is_set
    assert f1(judge(given), given) > 0.85


def test_copies_do_not_vouch_for_each_other():
    given = TAGS.copy()
    given[0, 2] ^= True
    rows = np.r_[np.arange(len(TAGS)), np.zeros(12, int)]
    features = FEATURES[rows] + np.random.default_rng(0).normal(0, 0.02, (len(rows), 24))
    assert judge(given[rows], features.astype(np.float32)).sure[rows == 0, 2].all()


def test_a_tag_is_judged_by_the_tags_that_go_with_it():
    """The features show this pair of tags only faintly, but each gives the other away."""
    rng = np.random.default_rng(0)
    hidden = FEATURES[:, 10] + rng.normal(size=len(TAGS)) > 0
    truth = np.column_stack([TAGS, hidden, hidden, hidden])
    verdict = judge(given := noisy(truth))
    found = evaluate(verdict.sure[:, -3:].ravel(), (given != truth)[:, -3:].ravel())
    alone = judge(given[:, :-2])
    assert found.f1 > 0.6
    assert found.recall > 0.2 + evaluate(alone.sure[:, -1], (given != truth)[:, -3]).recall


def test_no_tag_predicts_itself():
    residuals = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
    changed = residuals.copy()
    changed[7, 2] += 3
    before, after = (co_occurrence(each, len(each))[7, 2] for each in (residuals, changed))
    assert after == pytest.approx(before, abs=1e-4)


def test_a_tag_that_no_image_shows_is_not_judged_unless_nearly_all_have_it():
    arbitrary = np.random.default_rng(5).random(len(TAGS)) < 0.4
    truth = np.column_stack([TAGS, arbitrary, np.ones(len(TAGS), bool)])
    verdict = judge(given := noisy(truth))
    assert verdict.unlearnt.tolist() == [False] * 5 + [True, False]
    assert not verdict.sure[:, 5].any()
    assert verdict.sure[~given[:, 6], 6].mean() > 0.9


def test_poor_features_give_few_flags():
    blind = judge(noisy(), FEATURES[:, 5:])
    assert (blind.judged.any(), blind.sure.any()) == (False, False)
    features, tags = tagged(500, separation=1)
    verdict = judge(tags, features)
    assert verdict.weak
    assert verdict.sure.sum() <= 0.01 * tags.sum()


def test_a_held_out_split_has_rates_of_its_own():
    splits, given = (np.arange(len(TAGS)) >= 400).astype(int), TAGS.copy()
    given[400:] = noisy(TAGS[400:], 0.3, 0.1)
    verdict = judge(given, splits=splits)
    assert verdict.errors[400:].sum() == pytest.approx((given != TAGS).sum(), rel=0.15)
    assert verdict.errors[:400].sum() < 0.01 * TAGS[:400].sum()
