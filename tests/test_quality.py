"""Blurred and badly exposed images."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from scenes import contents
from scipy.ndimage import uniform_filter1d
from test_cli import imports

import labelclean
from labelclean import GateOptions, InputError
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


def outliers(images, classes=None, trusted=0):
    measures = np.array([measure(np.asarray(image)) for image in images], dtype=MEASURES)
    classes = np.zeros(len(images), dtype=int) if classes is None else np.array(classes)
    found = find_outliers(measures, classes, np.arange(len(images)) < trusted)._asdict()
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
    assert outliers(images, trusted=12) == {"blurred": list(range(12, 30))}
    assert outliers(images, classes=[0] * 12 + [1] * 18, trusted=12) == {}  # a new class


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


def test_among_things_on_white_one_may_touch_the_edge():
    images = [Image.new("RGB", (96, 96), "white") for _ in range(20)]
    for number, image in enumerate(images):
        image.paste(photo(number, 48), (24, 24) if number else (0, 0))
    assert outliers(images) == {}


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


QUALITY = GateOptions(select=("blurred", "exposure"))
SPOILT = {"soft": blur(photo(97)), "dark": gain(photo(98), 0.2), "burnt": gain(photo(99), 3)}
EXPECTED = {"soft": "blurred", "dark": "exposure", "burnt": "exposure"}


def write_folders(images, root=Path("d")):
    for number, (name, image) in enumerate(images.items()):
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        image.save(root / "ab"[number % 2] / f"{name}.png")


def write_scenes(images, root=Path("d")):
    """The scene `dark` has no objects."""
    for folder in ("images", "labelTxt"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        image.save(root / f"images/{name}.png")
        boxes = "9 9 40 9 40 40 9 40 a 0\n50 50 80 50 80 80 50 80 b 0\n"
        (root / f"labelTxt/{name}.txt").write_text(boxes * (name != "dark"))


def reported(result):
    return {Path(v["locations"][0]["path"]).stem: v["rule"] for v in result.violations}


def stems(table):
    return {Path(path).stem for path in table["path"]}


@pytest.mark.parametrize("write", [write_folders, write_scenes])
def test_poor_images_warn_and_go_only_when_asked(write, embedding):
    write(dict(enumerate(PHOTOS)) | SPOILT)
    checked = labelclean.check("d", gate=QUALITY, embedding=embedding)
    assert (reported(checked), checked.passed) == (EXPECTED, True)

    found = labelclean.detect("d", embedding=embedding, fix=["none"])
    problems = pd.read_csv(found.out / "problems.csv").query("rule in ('blurred', 'exposure')")
    assert stems(problems) == set(SPOILT) <= stems(found.cleaned)
    assert set(SPOILT) <= stems(labelclean.detect("d", embedding=embedding).cleaned)

    fixed = labelclean.detect("d", embedding=embedding, fix=["none", "exposure"])
    assert stems(found.cleaned) - stems(fixed.cleaned) == {"dark", "burnt"}
    clean = labelclean.export(fixed.out / "cleaned.csv").out
    assert not any("dark" in name for name in contents(clean))
    assert reported(labelclean.check(clean, gate=QUALITY, embedding=embedding)) == {
        "soft": "blurred"
    }


def test_decisions_settle_poor_images(embedding):
    write_folders(dict(enumerate(PHOTOS)) | SPOILT)
    Path("decisions.csv").write_text(
        "path,decision,rule\na/soft.png,keep,blurred\nb/dark.png,drop,\n"
    )
    result = labelclean.check("d", gate=QUALITY, embedding=embedding, decisions="decisions.csv")
    assert reported(result) == {"burnt": "exposure"}


def test_against_a_baseline_only_new_poor_images_count(embedding):
    write_folders(dict(enumerate(PHOTOS)) | SPOILT)
    options = {"gate": QUALITY, "embedding": embedding, "baseline": "baseline.txt"}
    labelclean.check("d", update_baseline=True, **options)
    batch = {f"new{seed}": blur(photo(seed)) for seed in range(100, 140)}
    write_folders(batch)
    assert reported(labelclean.check("d", **options)) == dict.fromkeys(batch, "blurred")


def test_an_unreadable_image_is_not_also_dark(embedding):
    write_folders(dict(enumerate(PHOTOS)))
    Path("d/a/broken.png").write_text("not an image")
    assert labelclean.check("d", gate=QUALITY, embedding=embedding).violations == []


def test_too_few_images_do_not_pass_as_checked(embedding):
    write_folders(SPOILT)
    with pytest.raises(InputError, match="under 10 images"):
        labelclean.check("d", gate=QUALITY, embedding=embedding)


def test_these_rules_alone_need_no_network():
    write_folders(dict(enumerate(PHOTOS)) | SPOILT)
    assert not imports("check", "d", "--select", "blurred,exposure") & {"torch", "timm"}
    assert "soft.png" in Path("labelclean-out/check/summary.md").read_text()
