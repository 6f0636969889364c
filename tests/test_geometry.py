import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from labelclean.dataset import geometry, tiles
from labelclean.dataset.crops import crops

POINTS = st.lists(st.integers(0, 50), min_size=8, max_size=8).map(
    lambda v: np.reshape(v, (1, 4, 2)) * 1.0
)
SCENE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 90, 3), dtype=np.uint8))


def quad(*box):
    return np.reshape(geometry.corners_of(*box), (1, 4, 2))


@given(POINTS)
def test_the_least_rectangle_is_shapelys(corners):
    found = geometry.rectangles(corners)
    assert (found.width * found.height)[0] == pytest.approx(
        shapely.oriented_envelope(shapely.MultiPoint(corners[0])).area, abs=1e-6
    )
    enclosing = shapely.MultiPoint(quad(*np.column_stack(found)[0])[0]).convex_hull
    assert enclosing.buffer(1e-6).contains(shapely.MultiPoint(corners[0]))


@given(POINTS)
def test_a_box_without_faults_is_a_valid_polygon(corners):
    (fault,) = geometry.faults(corners, np.array([[99.0, 99]]))
    if shapely.Polygon(corners[0]).is_valid:
        assert fault == ""
        assert geometry.areas(corners)[0] == shapely.Polygon(corners[0]).area


@pytest.mark.parametrize(
    ("corners", "fault"),
    [
        ([0, 0, 9, 9, 9, 0, 0, 9], "crosses itself"),
        ([1, 1, 1, 1, 1, 9, 1, 9], "no area"),
        ([60, 0, 70, 0, 70, 9, 60, 9], "outside"),
        ([-9, -9, 0, -9, 0, 5, -9, 5], "outside"),
        ([0, 0, 9e6, 0, 9e6, 9, 0, 9], "ten times"),
    ],
)
def test_invalid_boxes(corners, fault):
    assert fault in geometry.faults(np.reshape(corners, (1, 4, 2)), np.array([[50, 50]]))[0]


@given(angle=st.floats(-3, 3), start=st.integers(0, 3), step=st.sampled_from([1, -1]))
def test_winding_start_and_quarter_turns_give_the_same_crop(angle, start, step):
    swapped = quad(40.1234, 45.1234, 10, 30, angle + np.pi / 2)
    rewritten = np.roll(swapped, start, axis=1)[:, ::step]
    assert np.array_equal(
        *(crops(SCENE, box, 28) for box in (quad(40.1234, 45.1234, 30, 10, angle), rewritten))
    )


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize("angle", [0.3, 1.2, 2.5])
def test_a_crop_is_centred_and_upright(angle, scale):
    box, scene = scale * quad(50, 40, 40, 10, angle), Image.new("RGB", (90 * scale,) * 2)
    ImageDraw.Draw(scene).polygon(box.ravel().tolist(), "white")
    rows, columns = np.nonzero(crops(scene, box, 60)[0][..., 2] > 200)
    assert (rows.mean(), columns.mean()) == pytest.approx((29.5, 29.5), abs=1.2)
    assert np.ptp(rows) > 1.9 * np.ptp(columns)


def test_an_overhanging_crop_is_padded():
    (crop,) = crops(Image.new("RGB", (50, 50)), quad(0, 25, 20, 20), 28)
    assert (crop[14, 2].tolist(), crop[14, 25].tolist()) == ([124, 116, 104], [0, 0, 0])


def test_tiles_end_at_the_edge_and_hold_what_is_mostly_inside():
    windows = tiles.Tiling(1024, 200).windows(2000, 500)
    assert windows == [(0, 0, 1024, 500), (824, 0, 1848, 500), (976, 0, 2000, 500)]
    boxes = np.vstack([quad(1000, 50, 100, 20), quad(1010, 50, 100, 20), quad(0, 50, 100, 20)])
    assert [rows.tolist() for rows in tiles.members(boxes, windows, (2000, 500))] == [
        [0, 2],
        [0, 1],
        [0, 1],
    ]
