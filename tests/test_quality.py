"""Blurred and badly exposed images."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from scipy.ndimage import uniform_filter1d

from labelclean.quality.measures import MEASURES, measure
from labelclean.quality.outliers import commonest_classes, find_outliers


def photo(seed, side=96):
    """Overlapping discs of many sizes, whose statistics are those of a photograph."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (side, side), (110, 110, 110))
    for radius in sorted(side / 40 / rng.uniform(0.08, 1, 150), reverse=True):
        colour = tuple(rng.integers(20, 220, 3).tolist())
        ImageDraw.Draw(image).circle(rng.uniform(0, side, 2).tolist(), radius, colour)
    return image


def blur(image, radius=2):
    return image.filter(ImageFilter.GaussianBlur(radius))


def gain(image, factor):
    return ImageEnhance.Brightness(image).enhance(factor)


def smear(image, axis):
    return Image.fromarray(uniform_filter1d(np.asarray(image), 9, axis))


def compressed(image):
    stream = io.BytesIO()
    image.save(stream, "JPEG")
    return Image.open(stream)


def outliers(images, classes=None, reference=None):
    measures = np.array([measure(np.asarray(image)) for image in images], dtype=MEASURES)
    classes = np.zeros(len(images), dtype=int) if classes is None else np.array(classes)
    found = find_outliers(measures, classes, reference)._asdict()
    return {kind: np.flatnonzero(mask).tolist() for kind, mask in found.items() if mask.any()}


PHOTOS = [photo(seed) for seed in range(30)]


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (blur, "blurred"),
        (lambda image: compressed(blur(image, 5)), "blurred"),
        (lambda image: smear(image, 0), "blurred"),
        (lambda image: smear(image, 1), "blurred"),
        (lambda image: image.resize((20, 20)).resize(image.size), "blurred"),
        (lambda image: gain(image, 0.3), "dark"),
        (lambda image: gain(blur(image), 0.05), "dark"),
        (lambda image: gain(image, 0), "dark"),
        (lambda image: gain(image, 2.5), "bright"),
        (lambda image: image.point(lambda level: 160 + level // 3), "bright"),
        (lambda image: Image.new("RGB", image.size, "white"), "bright"),
    ],
)
def test_a_spoilt_image_is_found_as_one_kind(spoil, kind):
    assert outliers([spoil(photo(99)), *PHOTOS]) == {kind: [0]}


def test_a_third_of_the_images_can_be_spoilt():
    assert outliers([*map(blur, PHOTOS[:10]), *PHOTOS[10:]]) == {"blurred": list(range(10))}


@pytest.mark.parametrize("spoil", [blur, lambda i: gain(i, 0.2), lambda i: gain(i, 2.5)])
def test_what_is_usual_in_the_dataset_or_in_a_class_is_no_fault(spoil):
    assert outliers([spoil(image) for image in PHOTOS]) == {}
    mixed = [*map(spoil, PHOTOS[:12]), *PHOTOS]
    assert outliers(mixed, classes=[1] * 12 + [0] * 30) == {}
    assert outliers(mixed) != {}


def test_an_image_alone_in_its_class_is_judged_by_the_dataset():
    assert outliers([blur(photo(99), 3), *PHOTOS], classes=[1] + [0] * 30) == {"blurred": [0]}


def test_a_large_spoilt_batch_does_not_vouch_for_itself():
    images = [*PHOTOS[:12], *map(blur, PHOTOS[12:])]
    assert outliers(images, reference=np.arange(30) < 12) == {"blurred": list(range(12, 30))}


def test_smooth_content_is_not_blur():
    rng = np.random.default_rng(0)
    sea = Image.fromarray(rng.normal((40, 90, 140), 0.6, (96, 96, 3)).astype(np.uint8))
    boat = sea.copy()
    ImageDraw.Draw(boat).rectangle((40, 40, 52, 45), "white")
    stripes = Image.fromarray(np.tile(np.asarray(PHOTOS[0])[:1], (96, 1, 1)))
    assert outliers([sea, boat, stripes, *PHOTOS]) == {}


def test_a_white_ground_or_padding_is_not_overexposure():
    on_white, padded = Image.new("RGB", (96, 96), "white"), Image.new("RGB", (96, 96), "white")
    on_white.paste(photo(99, 48), (24, 24))
    padded.paste(photo(99).crop((0, 0, 96, 50)), (0, 23))
    assert outliers([on_white, padded, *PHOTOS]) == {}


@pytest.mark.parametrize("size", [(1, 1), (2, 200), (256, 12), (13, 13)])
def test_any_size_can_be_measured(size):
    sharpness, *exposure = measure(np.asarray(photo(0, 256).crop((0, 0, *size))))
    assert np.isfinite(exposure).all()
    assert np.isnan(sharpness) or min(size) >= 12


def test_too_few_images_are_not_judged():
    assert outliers([gain(photo(99), 0.1), *PHOTOS[:8]]) == {}


def test_a_scene_has_the_class_of_most_of_its_objects():
    images, labels = np.array([1, 0, 1, 1, 2, 2]), np.array([0, -1, 2, 2, 1, 0])
    assert commonest_classes(images, labels).tolist() == [-1, 2, 0]
