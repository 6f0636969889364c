import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torchvision.ops import box_iou, roi_align

from labelclean.detector.geometry import overlap
from labelclean.detector.geometry.boxes import (
    enclosing_boxes,
    from_corners,
    long_side_first,
    to_corners,
)
from labelclean.detector.geometry.coders import MidpointCoder, RegionCoder
from labelclean.detector.geometry.matching import Matcher
from labelclean.detector.geometry.overlap import rotated_nms, rotated_overlaps, upright_overlaps
from labelclean.detector.inference.tiled import is_seen_whole
from labelclean.detector.layers.pyramid import STRIDES, Pyramid

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
place, side = st.floats(-30, 30, width=32), st.floats(0.5, 60, width=32)
any_box = st.tuples(place, place, side, side, st.floats(-4, 4, width=32))


def random_boxes(count, seed, spread=100):
    rng = np.random.default_rng(seed)
    values = rng.uniform((0, 0, 4, 4, -3), (spread, spread, 40, 40, 3), (count, 5))
    return long_side_first(*torch.tensor(values, dtype=torch.float32).T)


def dense(found, first, second):
    table = torch.zeros(len(first), len(second))
    table[found.first.cpu(), found.second.cpu()] = found.iou.cpu()
    return table.numpy()


def shapely_iou(first, second):
    a, b = (shapely.polygons(to_corners(boxes.double()).numpy()) for boxes in (first, second))
    # Without a fixed grid, GEOS itself goes wrong on edges that are nearly collinear.
    shared = shapely.area(shapely.intersection(a[:, None], b, grid_size=1e-7))
    return shared / (shapely.area(a)[:, None] + shapely.area(b) - shared)


def assert_iou_is_right(first, second, device="cpu"):
    found = rotated_overlaps(first.to(device), second.to(device))
    np.testing.assert_allclose(dense(found, first, second), shapely_iou(first, second), atol=2e-4)


@given(st.lists(any_box, min_size=1, max_size=12))
def test_iou_agrees_with_shapely(boxes):
    assert_iou_is_right(torch.tensor(boxes), torch.tensor(boxes))


@given(
    st.lists(
        st.tuples(*[st.integers(0, 6)] * 2, *[st.integers(1, 5)] * 2, st.integers(0, 3)),
        min_size=2,
        max_size=16,
    ),
    st.sampled_from([0, math.pi / 4, math.pi / 2, 1e-7]) | st.floats(-3, 3),
)
def test_iou_of_boxes_with_collinear_edges(cells, angle):
    """Boxes on one turned grid share edges, corners and whole outlines."""
    left, top, width, height, turns = torch.tensor(cells, dtype=torch.float64).T
    u, v, cos, sin = left + width / 2, top + height / 2, math.cos(angle), math.sin(angle)
    sides = [torch.where(turns % 2 == 1, b, a) for a, b in ((width, height), (height, width))]
    boxes = torch.stack([u * cos - v * sin, u * sin + v * cos, *sides, angle + turns * math.pi / 2])
    upright = torch.stack([left, top, left + width, top + height], dim=1)
    found = dense(rotated_overlaps(boxes.T.float(), boxes.T.float()), cells, cells)
    np.testing.assert_allclose(found, box_iou(upright, upright), atol=1e-5)
    assert_iou_is_right(boxes.T.float(), boxes.T.float())


@pytest.mark.parametrize("device", DEVICES)
def test_iou_far_into_a_large_scene_and_in_several_steps(device, monkeypatch):
    monkeypatch.setattr(overlap, "_COMPARISONS_AT_ONCE", 1)
    shift = torch.tensor([19_000, 19_000, 0, 0, 0])
    assert_iou_is_right(random_boxes(600, 0, 300) + shift, random_boxes(20, 1, 300) + shift, device)


def test_hull_iou_agrees_with_torchvision():
    first, second = enclosing_boxes(random_boxes(50, 0)), enclosing_boxes(random_boxes(30, 1))
    found = dense(upright_overlaps(first, second), first, second)
    np.testing.assert_allclose(found, box_iou(first, second), atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@given(st.integers(0, 1000), st.sampled_from([0.1, 0.5]), st.integers(0, 80))
def test_nms_is_the_greedy_one(device, seed, threshold, count):
    boxes, rng = random_boxes(count, seed, spread=60), np.random.default_rng(seed)
    scores, groups = torch.tensor(rng.integers(20, size=count)), rng.integers(3, size=count)
    iou, kept = dense(rotated_overlaps(boxes, boxes), boxes, boxes), []
    for row in np.argsort(-scores.numpy(), kind="stable"):
        if all(groups[row] != groups[other] or iou[row, other] <= threshold for other in kept):
            kept.append(row)
    inputs = (each.to(device) for each in (boxes, scores, torch.tensor(groups)))
    assert rotated_nms(*inputs, threshold).tolist() == kept


def test_nms_keeps_a_small_box_inside_a_large_one_and_every_other_link_of_a_chain():
    nested = torch.tensor([[0, 0, 100, 100, 0.3], [0, 0, 10, 10, 0.3]])
    assert rotated_nms(nested, torch.tensor([2, 1]), torch.zeros(2, dtype=int), 0.1).tolist() == [
        0,
        1,
    ]
    chain = torch.tensor([[6 * n, 0, 10, 10, 0] for n in range(30)], dtype=torch.float32)
    kept = rotated_nms(chain, -torch.arange(30), torch.zeros(30, dtype=int), 0.1)
    assert kept.tolist() == list(range(0, 30, 2))


@given(any_box)
def test_corners_and_hulls_describe_the_same_box(box):
    boxes = torch.tensor([box])
    corners = to_corners(boxes)
    again = from_corners(corners.numpy())
    assert shapely_iou(boxes, again) > 0.95  # corners are rounded to a hundredth of a pixel
    assert again[0, 2] >= again[0, 3]
    assert abs(again[0, 4]) <= math.pi / 2 + 1e-6
    extent = torch.cat([corners.amin(dim=1), corners.amax(dim=1)], dim=1)
    torch.testing.assert_close(enclosing_boxes(boxes), extent, atol=1e-4, rtol=0)


@pytest.mark.parametrize("angle", [None, 0, 0.005, -0.005, 1.566, -math.pi / 2, math.pi / 4])
def test_coders_decode_what_they_encode(angle):
    boxes, regions = random_boxes(200, 0), random_boxes(200, 1)
    if angle is not None:
        boxes[:, 4] = angle
    for coder, start in ((MidpointCoder(), enclosing_boxes(regions)), (RegionCoder(), regions)):
        decoded = coder.decode(start, coder.encode(start, boxes))
        assert np.diag(shapely_iou(decoded, boxes)).min() > 0.97
    assert RegionCoder((1,) * 5).encode(regions, boxes)[:, 4].abs().max() <= math.pi / 4 + 1e-6


def test_the_midpoint_offsets_of_a_known_box():
    diamond = torch.tensor([[12, 10, 200**0.5, 200**0.5, math.pi / 4], [10, 10, 40, 20, 0]])
    deltas = MidpointCoder().encode(torch.tensor([[0.0, 0, 20, 20]] * 2), diamond)
    expected = [[0.1, 0, 0, 0, 0, 0], [0, 0, math.log(2), 0, 1, 1]]
    torch.testing.assert_close(deltas, torch.tensor(expected), atol=1e-5, rtol=0)


def levels(device="cpu"):
    torch.manual_seed(0)
    shapes = ((2, 3, 256 // stride, 320 // stride) for stride in STRIDES)
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("device", DEVICES)
def test_pooling_upright_regions_is_torchvisions_roi_align_with_its_gradients(device):
    maps = levels(device)
    sizes = [(40, 30), (150, 100), (300, 200), (700, 400)]
    regions = torch.tensor([[15 + 60 * n, 99, *size, 0.0] for n, size in enumerate(sizes)])
    tiles = torch.tensor([1, 0, 1, 1])
    ours = Pyramid(maps).pool(tiles.to(device), regions.to(device), 56).permute(0, 3, 1, 2)
    rois = torch.cat([tiles[:, None], enclosing_boxes(regions)], dim=1).to(device)
    theirs = torch.cat(
        [roi_align(maps[n], rois[n : n + 1], 7, 1 / STRIDES[n], 2, aligned=True) for n in range(4)]
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    weights = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(each, maps[:4], weights) for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_pooling_follows_a_turned_region():
    """On maps that hold their own coordinates, the corner bins lie towards the box's corners."""
    grids = [
        torch.meshgrid(*[torch.arange(256 // s) * s + s / 2] * 2, indexing="xy") for s in STRIDES
    ]
    region = torch.tensor([[120, 100, 70, 35, 0.6]])
    pooled = Pyramid([torch.stack(grid)[None] for grid in grids]).pool(
        torch.tensor([0]), region, 56
    )
    inner = to_corners(region * torch.tensor([1, 1, 6 / 7, 6 / 7, 1]))[0]
    torch.testing.assert_close(pooled[0, [0, 0, 6, 6], [0, 6, 6, 0]], inner)


def test_neighbourhoods_are_a_padded_convolutions_patches():
    maps = levels()
    patches = torch.cat([functional.unfold(each, 3, padding=1) for each in maps], dim=2)
    positions = torch.arange(patches.shape[2])
    read = Pyramid(maps).neighbourhoods(torch.ones_like(positions), positions)
    torch.testing.assert_close(read.permute(3, 1, 2, 0).flatten(0, 2), patches[1])


def test_ignored_objects_are_neither_targets_nor_background():
    objects = torch.tensor([[0.0, 0, 10, 10], [50, 0, 60, 10], [100, 0, 200, 100]])
    candidates = torch.cat([objects, torch.tensor([[120.0, 10, 130, 20], [300, 0, 310, 10]])])
    sample = Matcher(0.5, 0.5, count=100, positive_share=0.5, rescues=True).sample(
        upright_overlaps(candidates, objects), torch.tensor([3, -1, -1]), torch.ones(5, dtype=bool)
    )
    assert [part.tolist() for part in sample] == [[0], [0], [4]]


def test_an_object_takes_its_best_anchor_and_the_sample_is_balanced():
    objects, labels = torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([0])
    anchors = torch.tensor([[0.0, 0, 10, 20], [0, 0, 10, 25], *[[50, 50, 60, 60]] * 9])
    matcher = Matcher(0.7, 0.3, count=4, positive_share=0.5, rescues=True)
    sample = matcher.sample(upright_overlaps(anchors, objects), labels, torch.ones(11, dtype=bool))
    assert sample.positives.tolist() == [0]
    assert len(sample.negatives) == 3
    assert sample.negatives.min() >= 2


def test_only_boxes_that_the_next_tile_shows_better_are_dropped():
    upright = torch.tensor(
        [
            [90, 10, 101, 20],
            [40, 10, 101, 20],
            [80, 10, 90, 20],
            [-1, 90, 10, 101],
            [10, 101, 20, 110],
        ]
    )
    seen = is_seen_whole(upright, (0, 0, 100, 100), (300, 100), overlap=30)
    assert seen.tolist() == [False, True, True, True, False]
