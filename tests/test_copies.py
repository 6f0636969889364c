"""The search for copies, and what the method and the rules make of its result."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageEnhance, ImageOps
from samples import blobs, mislabel, read_rows, write_supplied
from scipy.ndimage import gaussian_filter

import labelclean
from labelclean import GateOptions, Observer, search
from labelclean.cleaning.evidence import bare_evidence, with_copies
from labelclean.copies import Kind, find_copies, finder
from labelclean.copies.features import copies_in_features
from labelclean.dataset.contents import identify
from labelclean.dataset.images import Rendering
from labelclean.formats import read_dataset
from labelclean.settings import ReadOptions

COPY_RULES = GateOptions(select=("duplicate", "duplicate-conflict", "duplicate-leak"))
BILINEAR = Image.Resampling.BILINEAR


def photo(seed, size=(128, 128), colour=(110, 120, 100), contrast=25):
    """Clouds at several scales, as in a natural picture."""
    noise = np.random.default_rng(seed).normal(size=size[::-1])
    clouds = sum(sigma * gaussian_filter(noise, sigma) for sigma in (1.5, 4, 10))
    pixels = colour + contrast * (clouds / clouds.std())[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def brighter(image, factor=1.2):
    return ImageEnhance.Brightness(image).enhance(factor)


def augmented(image, seed=0):
    rng = np.random.default_rng(seed)
    cut = rng.integers(2, 13)
    turned = image.rotate(rng.uniform(-15, 15), BILINEAR)
    return brighter(ImageOps.crop(turned, int(cut)).resize(image.size), rng.uniform(0.8, 1.2))


def with_spot(image):
    image = image.copy()
    ImageDraw.Draw(image).ellipse((40, 60, 45, 65), (220, 220, 220))
    return image


def save(images):
    for name, image in images.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        image.save(name, quality=85)
    return list(images)


def found_in(files):
    return find_copies(identify(files, Observer()), Rendering(), None, Observer())


def kind_between(first, second, names=("a.png", "b.jpg")):
    others = {f"other{n}.png": photo(100 + n) for n in range(10)}
    copies = found_in(save(dict(zip(names, (first, second), strict=True)) | others))
    assert len(copies.links) <= 1
    return Kind(copies.links["kind"].min(initial=Kind.NONE))


CHANGES = {
    "smaller": (Kind.RESAVED, lambda image: image.resize((70, 70))),
    "of an odd, large size": (Kind.RESAVED, lambda image: image.resize((1027, 1041))),
    **{way.name: (Kind.RESAVED, lambda i, way=way: i.transpose(way)) for way in Image.Transpose},
    "brighter": (Kind.WHOLE, brighter),
    "darker and flipped": (Kind.WHOLE, lambda image: brighter(ImageOps.mirror(image), 0.7)),
    "grey": (Kind.AUGMENTED, ImageOps.grayscale),
    "cropped": (Kind.AUGMENTED, lambda image: image.crop((0, 14, 104, 118))),
    "narrower": (Kind.AUGMENTED, lambda image: image.crop((0, 0, 105, 128))),
    "turned": (Kind.AUGMENTED, lambda image: image.rotate(40, BILINEAR)),
    "padded": (Kind.AUGMENTED, lambda image: ImageOps.pad(image, (150, 128), color="white")),
    "flipped and augmented": (Kind.AUGMENTED, lambda image: augmented(ImageOps.flip(image))),
    "with a moving object": (Kind.OVERLAP, with_spot),
    "in other colours": (Kind.OVERLAP, lambda image: Image.merge("RGB", image.split()[::-1])),
    "another picture": (Kind.NONE, lambda image: photo(1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_kind_of_copy_is_told_apart(change):
    kind, changed = CHANGES[change]
    image = photo(0, colour=(125, 110, 90))
    assert kind_between(image, changed(image)) == kind


@pytest.mark.parametrize("step", [1, 4, 16, 48])
def test_tiles_and_panning_frames_only_overlap(step):
    scene = photo(0, (200, 128))
    assert kind_between(*(scene.crop((x, 0, x + 128, 128)) for x in (0, step))) == Kind.OVERLAP


def test_a_large_photo_that_its_exif_turns_is_a_copy_of_the_upright_one():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo(0).resize((1027, 773)).save("phone.jpg", exif=exif)
    link = found_in(["phone.jpg", *save({"small.png": photo(0).rotate(-90)})]).links[0]
    assert (link["kind"], link["transform"].tolist()) == (Kind.RESAVED, np.eye(2, 3).tolist())


def test_roboflow_names_count_only_where_the_content_agrees():
    scene, names = photo(0, (200, 128)), ("x_jpg.rf.0a.jpg", "x_jpg.rf.1b.jpg")
    shifted = (scene.crop((x, 0, x + 128, 128)) for x in (0, 16))
    assert kind_between(*shifted, names) == Kind.AUGMENTED
    assert kind_between(photo(0), photo(1), names) == Kind.NONE


def test_tiny_compressed_copies_are_held_out_together():
    files = [f"{n}.jpg" for n in range(30)]
    for number, file in enumerate(files):
        augmented(photo(number // 3), number).resize((32, 32)).save(file, quality=60)
    assert pd.factorize(found_in(files).hold_out_groups())[0].tolist() == [*np.arange(30) // 3]


def test_plain_shapes_are_not_turned_copies_of_each_other():
    images = [Image.new("L", (96, 96), 128) for _ in range(2)]
    ImageDraw.Draw(images[0]).regular_polygon((44, 50, 28), 3, 0, 230)
    ImageDraw.Draw(images[1]).regular_polygon((48, 46, 25), 3, 20, 200)
    assert kind_between(*(image.resize((64, 64)) for image in images)) > Kind.AUGMENTED


def test_look_alikes_are_not_copies_and_their_copies_are():
    design = np.asarray(photo(0), dtype=float)
    cells = [design + np.asarray(photo(n, contrast=1 + n % 4)) - 110 for n in range(1, 61)]
    images = {
        f"{n}.png": Image.fromarray(cell.clip(0, 255).astype(np.uint8))
        for n, cell in enumerate(cells)
    }
    copies = found_in(save(images | {"copy.png": images["7.png"].resize((200, 200))}))
    assert (copies.links["kind"] == Kind.OVERLAP).sum() > 50
    for groups in (copies.groups(Kind.AUGMENTED), copies.hold_out_groups()):
        assert pd.factorize(groups)[0].tolist() == [*range(60), 7]


def test_the_result_is_the_same_in_any_order_and_a_rerun_does_not_search(monkeypatch):
    files = save({f"{n}.jpg": augmented(photo(n // 3), n) for n in range(30)})
    Path("broken.jpg").write_bytes(Path(files[0]).read_bytes()[:900])
    files += ["broken.jpg", "absent.jpg", shutil.copy(files[0], "again.jpg")]
    expected = [*np.arange(30) // 3, 10, 11, 0]
    assert pd.factorize(found_in(files).hold_out_groups())[0].tolist() == expected
    monkeypatch.delattr(finder, "candidates")
    again = found_in(files[::-1])
    assert pd.factorize(again.hold_out_groups()[::-1])[0].tolist() == expected
    assert [bool(fault) for fault in again.faults[:4]] == [False, True, True, False]


def test_the_search_needs_no_cache():
    Path(".cache").write_text("a file, where the folder should be")
    assert kind_between(photo(0), augmented(photo(0))) == Kind.AUGMENTED


@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_images_and_tiny_sets_are_searched(level):
    files = save({f"{n}.png": Image.new("L", (8 + n, 8), level) for n in range(3)})
    assert [len(set(found_in(files[:n]).hold_out_groups())) for n in range(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize("exact_up_to", [10_000, 0])
def test_copies_are_found_in_features(monkeypatch, exact_up_to):
    monkeypatch.setattr(search, "_EXACT_UP_TO", exact_up_to)
    features, _ = blobs([1000] * 2, width=200)
    groups = copies_in_features(np.vstack([features, features[:50] + 0.01]), np.zeros(2050, int))
    assert groups.tolist() == [*range(2000), *range(50)]


def test_augmented_copies_do_not_vouch_for_each_other():
    features, truth = blobs([20] * 3, separation=7, width=128)
    labels = mislabel(truth, 0.1)
    # The copies' features lie too far apart to give them away, and near enough to vouch.
    jitter = np.random.default_rng(1).normal(0, 0.4, (180, 128))
    write_supplied(features.repeat(3, axis=0) + jitter, labels.repeat(3))

    def flagged():
        findings = labelclean.detect("rows.csv", features="features.npy", report_limit=0).findings
        return set(
            findings["path"][findings["status"] == "wrong"].map(lambda path: Path(path).stem)
        )

    wrong = set(map(str, np.flatnonzero((labels != truth).repeat(3))))
    assert flagged() != wrong
    save({f"img/{n}.jpg": augmented(photo(n // 3), n) for n in range(180)})
    assert flagged() == wrong


def test_flat_images_and_overlapping_tiles_leave_a_small_class_its_size(embedding):
    strip = photo(0, (260, 128))
    save({f"d/tiles/{n}.png": strip.crop((10 * n, 0, 10 * n + 128, 128)) for n in range(12)})
    save({f"d/forest/{n}.png": photo(n + 1, contrast=0.5 + n % 2) for n in range(12)})
    findings = labelclean.detect("d", embedding=embedding, report_limit=0).findings
    assert "unassessed" not in set(findings["status"])


def reported(result):
    return {
        (v["rule"], v["severity"], *(Path(place["path"]).stem for place in v["locations"]))
        for v in result.violations
    }


def test_only_whole_copies_are_dropped_and_overlaps_only_warn(embedding):
    scene = photo(99, (200, 128))
    images = {f"d/train/{'ab'[n % 2]}/{n}.png": photo(n) for n in range(60)}
    images["d/train/a/left.png"] = scene.crop((0, 0, 128, 128))
    images["d/val/a/right.png"] = scene.crop((40, 0, 168, 128))
    images["d/train/a/augmented.jpg"] = augmented(photo(4))
    save(images)
    overlap = ("duplicate-leak", "warning", "left", "right")
    result = labelclean.check("d", gate=COPY_RULES, embedding=embedding)
    assert (result.passed, reported(result)) == (True, {overlap})

    save({"d/val/a/bright.jpg": brighter(photo(0)), "d/val/a/crop.jpg": augmented(photo(2))})
    save({"d/train/b/clash.jpg": augmented(photo(6))})
    assert reported(labelclean.check("d", gate=COPY_RULES, embedding=embedding)) == {
        overlap,
        ("duplicate-leak", "error", "0", "bright"),
        ("duplicate-leak", "error", "2", "crop"),
        ("duplicate-conflict", "warning", "clash", "6"),
    }
    out = labelclean.detect("d", embedding=embedding, fix=("duplicate-leak",)).out
    leaks = [row for row in read_rows(out / "problems.csv") if row["rule"] == "duplicate-leak"]
    applied = {Path(row["path"]).stem: row["applied"].lower() for row in leaks}
    assert applied == {"0": "true", "2": "false", "left": "false"}


def test_frames_that_were_split_at_random_are_one_warning(embedding):
    film = photo(0, (320, 128))
    split = ("train", "train", "val")
    save(
        {f"d/{split[n % 3]}/a/{n}.png": film.crop((8 * n, 0, 8 * n + 128, 128)) for n in range(24)}
    )
    result = labelclean.check("d", gate=COPY_RULES, embedding=embedding)
    assert [violation["severity"] for violation in result.violations] == ["warning"]
    assert "16 images overlap" in result.violations[0]["message"]


def test_boxes_are_followed_into_a_flipped_crop_of_their_scene(embedding):
    scene = photo(0, (160, 120))
    crop = ImageOps.mirror(scene.crop((20, 10, 150, 110)))
    save({"a.png": scene, "b.png": crop, "c.png": photo(1, (160, 120))})
    boxes = [
        *(("a.png", "train", x, y, "car") for x, y in ((30, 20), (100, 70), (0, 0))),
        *(("b.png", "val", x, y, label) for x, y, label in ((30, 60, "van"), (100, 10, "car"))),
        ("c.png", "train", 30, 20, "car"),
    ]
    corners = [f"{axis}{n}" for n in range(1, 5) for axis in "xy"]
    pd.DataFrame(
        [
            (*row[:2], row[4], x, y, x + 20, y, x + 20, y + 20, x, y + 20)
            for row in boxes
            for x, y in [row[2:4]]
        ],
        columns=["path", "split", "label", *corners],
    ).to_csv("rows.csv", index=False)
    dataset = read_dataset("rows.csv", ReadOptions(), Observer())
    evidence = with_copies(bare_evidence(dataset, [""] * 6), dataset, found_in(dataset.image_files))
    assert evidence.copies.tolist() == [0, 1, 2, 1, 0, 3]
    assert evidence.groups.tolist() == [0, 0, 0, 0, 0, 1]
    assert reported(labelclean.check("rows.csv", gate=COPY_RULES, embedding=embedding)) == {
        ("duplicate-leak", "error", "a", "b"),
        ("duplicate-conflict", "warning", "b", "a"),
    }
