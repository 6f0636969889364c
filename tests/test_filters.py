"""The three published filters, on cases worked out by hand."""

from contextlib import nullcontext

import numpy as np
import pytest
from cleanlab.filter import find_label_issues
from samples import blobs, evidence, mislabel, write_supplied

import labelclean
from labelclean import InputError, MethodOptions, Observer
from labelclean.arrays import one_hot, softmax
from labelclean.methods import aum, topofilter
from labelclean.methods.filters import margins
from labelclean.methods.folds import out_of_fold
from labelclean.methods.indexing import index_labels
from labelclean.probe.contract import Trainer
from labelclean.search import neighbours


class Spy:
    """A probe that knows the truth and learns nothing. It notes what it is asked to train on."""

    sharpening = 1

    def __init__(self, task):
        self.features, self.runs = task.features, []

    def untrained_features(self):
        return self.features

    def start(self, labels, class_count, seed):
        self.runs.append((labels, class_count, []))
        return nullcontext(self)

    def train_epoch(self, rows):
        self.runs[-1][2].append(rows)
        return self.evaluate(rows)[0]

    def evaluate(self, rows):
        return self.features[rows, : self.runs[-1][1]], self.features[rows]


def spied(epochs, **fields):
    features, truth = blobs([40] * 3, separation=8)
    task = index_labels(evidence(features, mislabel(truth, 0.1), **fields), True).task
    spy = Spy(task)
    return task, Trainer(spy, epochs, 0, Observer()), spy.runs


def test_a_margin_is_the_labels_logit_minus_the_largest_other():
    assert margins(np.array([[3.0, 1, 2], [3, 1, 2]]), np.array([0, 1])).tolist() == [1, -2]


def test_aum_flags_only_what_every_pass_that_judged_it_flags():
    areas = np.array([[-3, 5], [1, -9], [-9, 0], [9, 2], [-0.5, -2], [-2, 3], [-2, -3]])
    is_threshold = np.zeros((7, 2), dtype=bool)
    is_threshold[[0, 1], 0] = is_threshold[[2, 3], 1] = True
    # The medians are -1 and 1, which is held to 0. Rows 0 to 3 are each judged by one pass.
    assert aum.best_lead(areas, is_threshold, 50, 0).tolist() == [5, -9, -8, 10, 0.5, 3, -1]
    assert aum.best_lead(areas, is_threshold, 50, np.inf).tolist() == [4, -10, -8, 10, 0.5, 2, -1]


def test_aum_trains_twice_with_disjoint_threshold_samples_in_an_extra_class():
    task, trainer, runs = spied(epochs=2)
    records = aum.record(task, trainer, MethodOptions())
    (first, outputs, _), (second, _, _) = runs
    assert (outputs, (first == 3).sum(), (second == 3).sum()) == (4, 30, 30)
    assert not ((first == 3) & (second == 3)).any()
    assert records["margins"][:, 0] == pytest.approx(margins(task.features[:, :4], first))


def test_components_use_the_union_of_edges_within_a_label():
    #                   0  1  2  3  4  5  6
    labels = np.array([0, 0, 0, 1, 0, 1, 1])
    nearest = np.array([[1], [0], [1], [2], [3], [6], [5]])
    assert np.flatnonzero(topofilter.largest_components(nearest, labels)).tolist() == [
        0,
        1,
        2,
        5,
        6,
    ]


@pytest.mark.parametrize(
    ("others", "zeta", "passes"),
    [
        ([1] * 15 + [0] * 9 + [2] * 8, 0.5, True),  # 15 and its own make the 16 needed
        ([1] * 14 + [0] * 9 + [2] * 9, 0.5, False),
        ([1] * 14 + [0] * 9 + [2] * 9, 2, True),  # above 1, the mode is enough
        ([1] * 15 + [0] * 16 + [2], 0.5, False),  # a tie goes to the lower class
        ([1] * 15 + [2] * 16 + [0], 0.5, True),
    ],
)
def test_the_zeta_filter(others, zeta, passes):
    result, _ = topofilter.tally(np.array([others]), np.array([1]), np.array([99]), zeta, True)
    assert result.tolist() == [passes]


def test_a_round_keeps_a_small_class_and_drops_a_stray():
    points = np.r_[np.arange(50), 100 + np.arange(5)].astype(np.float32)[:, None]
    labels = np.r_[[0] * 50, [1] * 5]
    labels[20] = 1
    kept = topofilter.filter_once(points, labels, np.zeros(55, dtype=bool), MethodOptions())
    assert np.flatnonzero(~kept).tolist() == [20]


def test_an_earlier_survivor_stays_a_candidate_outside_the_largest_component():
    points = np.r_[np.arange(30), 100 + np.arange(20)].astype(np.float32)[:, None]
    labels, far = np.zeros(50, dtype=int), np.arange(50) >= 30
    assert not topofilter.filter_once(points, labels, far & False, MethodOptions())[far].any()
    assert topofilter.filter_once(points, labels, far, MethodOptions()).all()


def test_topofilter_trains_on_survivors_after_its_first_filter():
    task, trainer, runs = spied(epochs=4)
    topofilter.record(task, trainer, MethodOptions(topo_start=2))
    assert [len(rows) for rows in runs[0][2]] == [120, 120, 108, 108]


def test_a_point_is_not_its_own_neighbour_even_among_equals():
    found = neighbours(np.zeros((4, 2), dtype=np.float32), 5)
    assert [sorted(row) for row in found.tolist()][1] == [-1, -1, 0, 2, 3]


def test_every_group_is_held_out_whole_and_once():
    task, trainer, runs = spied(epochs=1, groups=np.arange(120) // 4)
    out_of_fold(task, trainer, 5)
    trained = np.array([np.isin(np.arange(120), epochs[0]) for _, _, epochs in runs])
    assert trained.sum(axis=0).tolist() == [4] * 120
    assert len(set(zip(task.groups, trained.argmin(axis=0), strict=True))) == 30


def cl_flags(labels, probabilities, **parameters):
    rows, file = write_supplied(probabilities, labels, id=range(len(labels)))
    options = MethodOptions(**parameters)
    findings = labelclean.detect(rows, method="cl", pred_probs=file, parameters=options).findings
    return sorted(findings.query("status == 'wrong'")["id"].astype(int))


def test_confident_learning_by_hand():
    labels = np.repeat([0, 1], 10)
    probabilities = 0.1 + 0.8 * one_hot(labels, 2)
    # Class 1's threshold is 0.9. Row 0 reaches it; row 1 leans to class 1, and does not.
    probabilities[:2] = [0.05, 0.95], [0.4, 0.6]
    assert cl_flags(labels, probabilities) == [0]


@pytest.mark.parametrize("rule", ["prune_by_noise_rate", "both"])
@pytest.mark.parametrize("separation", [0, 2])
def test_given_the_same_probabilities_the_flags_are_cleanlabs(separation, rule):
    features, truth = blobs([90, 60, 120, 30], separation, width=4)
    labels, probabilities = np.r_[mislabel(truth, 0.2)], softmax(features.astype(np.float64))
    expected = find_label_issues(labels, probabilities, filter_by=rule, n_jobs=1)
    assert (
        cl_flags(labels, probabilities, cl_filter=rule) == np.flatnonzero(expected).tolist() != []
    )


@pytest.mark.parametrize("method", ["aum", "topofilter"])
def test_probabilities_cannot_stand_in_for_training(method):
    with pytest.raises(InputError, match="cannot use --pred-probs"):
        labelclean.detect(method=method, pred_probs="p.npy")
