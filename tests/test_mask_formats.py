"""Reading masks as people keep them, and painting corrections back into them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from masked import CLASSES, COLOURS, GRASS, SIDE, WATER, edit_mask, layout, values_in, write_masks
from PIL import Image
from samples import write_classes
from scenes import contents, read

import labelclean
from labelclean import InputError, ReadOptions
from labelclean.dataset import run_lengths
from labelclean.dataset.shapes import Code
from labelclean.formats.masks.class_lists import parse, read_class_list
from labelclean.formats.masks.maps import RegionMaps

ROOT = Path("d")
FILE_RULES = ["invalid-mask", "missing-label-file", "unreadable-image"]
VOC = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], dtype=np.uint8)
LABEL_MAP = "# label:color_rgb:parts:actions\n" + "".join(
    f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in zip(CLASSES, COLOURS.tolist(), strict=True)
)


def in_palette(values, colours=COLOURS):
    image = Image.fromarray(values)
    image.putpalette(colours.ravel().tolist())
    return image


def optimised(values):
    """Every file has a palette of its own."""
    order = np.random.default_rng(int(values.sum())).permutation(3)
    return in_palette(np.argsort(order).astype(np.uint8)[values], COLOURS[order])


def painted(dataset, image=0):
    """Return each pixel's class, as a place in CLASSES, or -1."""
    labels = [CLASSES.index(label) for label in dataset.annotations["label"]]
    return np.append(labels, -1)[RegionMaps(dataset).rows(image, (SIDE, SIDE))]


def exported(dataset, change):
    change(dataset.to_rows(Path())).to_csv("edited.csv", index=False)
    return labelclean.export("edited.csv").out


NAMES = "classes.txt", "\n".join(CLASSES)
KINDS = {
    "index": (Image.fromarray, NAMES),
    "16 bits": (lambda v: Image.fromarray(v.astype(np.uint16)), NAMES),
    "palette": (in_palette, NAMES),
    "grey as RGB": (lambda v: Image.fromarray(v).convert("RGB"), NAMES),
    "VOC's colours": (lambda v: Image.fromarray(VOC[v]), NAMES),
    "colour": (lambda v: Image.fromarray(COLOURS[v]), ("labelmap.txt", LABEL_MAP)),
    "alpha": (lambda v: Image.fromarray(COLOURS[v]).convert("RGBA"), ("labelmap.txt", LABEL_MAP)),
    "optimised palettes": (optimised, ("labelmap.txt", LABEL_MAP)),
    "index beside colours": (Image.fromarray, ("labelmap.txt", LABEL_MAP)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_mask_is_read_and_repainted_in_its_own_mode(kind):
    draw, (name, text) = KINDS[kind]
    right = write_masks(ROOT, 4, draw=draw)
    (ROOT / name).write_text(text)
    dataset = read(ROOT)
    assert (dataset.format, len(dataset), dataset.unchecked) == ("masks", 12, ())
    assert all((painted(dataset, n) == right[n]).all() for n in range(4))

    def flood(rows):
        is_first = rows["path"].str.endswith("00.png") & (rows["label"] == "grass")
        return rows.assign(label=rows["label"].mask(is_first, "water"))

    copy = exported(dataset, flood)
    changed = {name for name, data in contents(copy).items() if data != contents(ROOT)[name]}
    assert (changed, contents(copy).keys()) == ({"masks/00.png"}, contents(ROOT).keys())
    before, after = (Image.open(root / "masks/00.png") for root in (ROOT, copy))
    assert (after.mode, after.getpalette()) == (before.mode, before.getpalette())
    assert (painted(read(copy)) == np.where(right[0] == GRASS, WATER, right[0])).all()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{{}}.jpg", "annotations/{split}/{{}}.png"),
        ("{split}/images/{{}}.png", "{split}/masks/{{}}_mask.png"),
        ("{split}/{{}}.png", "{split}annot/{{}}.png"),
        ("{split}/{{}}.png", "{split}_labels/{{}}_L.png"),
        ("{split}/{{}}.jpg", "{split}/{{}}_mask.png"),
        ("img_dir/{split}/{{}}.png", "ann_dir/{split}/{{}}.tif"),
        ("{split}/images/img_{{}}.png", "{split}/masks/mask_{{}}.png"),
        ("leftImg8bit/{split}/a/{{}}_leftImg8bit.png", "gtFine/{split}/a/{{}}_gtFine_labelIds.png"),
    ],
)
def test_the_usual_layouts_give_the_same_splits_also_where_names_repeat(image, mask):
    for split, count in (("train", 3), ("val", 2)):
        write_masks(ROOT, count, image=image.format(split=split), mask=mask.format(split=split))
    dataset = read(ROOT)
    assert (dataset.classes, dataset.unchecked) == (sorted(CLASSES), ())
    assert sorted(dataset.image_splits) == [0, 0, 0, 1, 1]
    sources = dataset.images["source"].str.removeprefix(dataset.root.as_posix())
    assert sources.str.contains("val").tolist() == (dataset.image_splits == 1).tolist()


def test_voc_has_its_splits_in_lists_and_masks_of_instances_that_are_left_alone():
    for folder in ("SegmentationClass", "SegmentationObject"):
        write_masks(ROOT, 4, image="JPEGImages/{}.jpg", mask=folder + "/{}.png")
    (ROOT / "SegmentationClass/03.png").unlink()  # and no list names it
    (lists := ROOT / "ImageSets/Segmentation").mkdir(parents=True)
    for name, text in (("train", "00\n01\n"), ("val", "02\n"), ("trainval", "00\n01\n02\n")):
        (lists / f"{name}.txt").write_text(text)
    dataset = read(ROOT)
    assert (dataset.image_splits.tolist(), dataset.unannotated) == ([0, 0, 1], ())
    assert "4 masks of another kind" in dataset.unchecked[-1]
    copy = exported(dataset, lambda rows: rows[~rows["path"].str.endswith("01.jpg")])
    assert (copy / "ImageSets/Segmentation/train.txt").read_text() == "00\n"


@pytest.mark.parametrize(
    ("file", "text", "second"),
    [
        ("classes.txt", "\ufeffsky\r\ntraffic light\r\n\r\n", Code(1, None)),
        ("classes.txt", "0 sky\n7 traffic light", Code(7, None)),
        ("classes.txt", "sky: 0\ntraffic light: 7", Code(7, None)),
        ("labels.txt", "__ignore__\nsky\ntraffic light", Code(1, None)),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, traffic light", Code(1, None)),
        ("class_dict.csv", "name;r;g;b\nsky;0;0;0\ntraffic light;1;2;3", Code(1, 0x010203)),
        (
            "classes.csv",
            "Classes of 2024\nnote,name,id\n,sky,0.0\nx,traffic light,3",
            Code(3, None),
        ),
        ("label_colors.txt", "0 0 0\tsky\n1 2 3\ttraffic light", Code(1, 0x010203)),
        (
            "classes.csv",
            'id,name,color\n0,sky,#000000\n4,"traffic light",#010203',
            Code(4, 0x010203),
        ),
    ],
)
def test_lists_of_classes(file, text, second):
    Path(file).write_text(text, encoding="utf-8")
    listed = read_class_list(file)
    assert (listed[-2][0], listed[-2][1].number, listed[-1]) == (
        "sky",
        0,
        ("traffic light", second),
    )


def test_names_may_end_in_numbers():
    assert parse("none\ngrade 1\ngrade 2", "classes.txt")[2] == ("grade 2", Code(2, None))


def test_white_is_a_class_in_black_and_white_masks_and_otherwise_void():
    write_masks(ROOT, 2, draw=lambda v: Image.fromarray(np.uint8(255) * (v == GRASS)))
    assert read(ROOT).classes == ["0", "255"]
    (ROOT / "classes.txt").write_text("field\ngrass\n")
    assert read(ROOT).classes == ["field", "grass"]
    write_masks(ROOT, 2)
    edit_mask(ROOT / "masks/00.png", WATER, 255)
    dataset = read(ROOT)
    assert (painted(dataset) == np.where(layout(0) == WATER, -1, layout(0).astype(int))).all()
    copy = exported(dataset, lambda rows: rows[rows["label"] != "grass"])
    assert set(values_in(copy / "masks/01.png").ravel()) == {0, 2, 255}


def test_jpeg_masks_are_read_if_they_are_black_and_white(embedding):
    def draw(values):
        return Image.fromarray(np.uint8(255) * (values == GRASS)).convert("RGB")

    write_masks(ROOT, 2, mask="masks/{}.jpg", draw=draw)
    dataset = read(ROOT)
    assert (dataset.classes, len(dataset), "mask_fault" in dataset.columns) == (
        ["0", "255"],
        4,
        False,
    )
    assert len(read(exported(dataset, lambda rows: rows.assign(label="0")))) == 2
    write_masks(ROOT, 2, mask="masks/{}.jpg")
    with pytest.raises(InputError, match=r"2 masks cannot be used: .* JPEG"):
        labelclean.detect(ROOT, embedding=embedding)


def test_faulty_masks_each_get_a_finding_and_a_baseline_does_not_excuse_a_new_one(embedding):
    write_masks(ROOT, 12)
    options = {"embedding": embedding, "gate": labelclean.GateOptions(select=FILE_RULES)}
    labelclean.check(ROOT, update_baseline=True, baseline="base.txt", **options)
    Image.fromarray(layout(0)[::2, ::2]).save(ROOT / "masks/00.png")
    edit_mask(ROOT / "masks/01.png", GRASS, 9)
    (ROOT / "masks/02.png").write_bytes((ROOT / "masks/02.png").read_bytes()[:60])
    (ROOT / "masks/03.png").unlink()
    (ROOT / "images/04.png").unlink()
    result = labelclean.check(ROOT, baseline="base.txt", **options)
    said = {Path(v["locations"][0]["path"]).stem: v["message"] for v in result.violations}
    assert {v["severity"] for v in result.violations} == {"error"}
    assert said.pop("02").startswith("The mask cannot be read")
    assert said == {
        "00": "The mask is 42 x 42 pixels, and its image 84 x 84.",
        "01": "The mask has the value 9, which is no class in classes.txt.",
        "03": "The image has no mask.",
        "04": "This mask has no image.",
    }
    copy = labelclean.export(result.out / "cleaned.csv").out
    assert contents(copy) == contents(ROOT)


def test_a_list_that_leaves_out_the_background_is_refused():
    write_masks(ROOT, 4)
    (ROOT / "classes.txt").write_text("grass\nwater\n")
    with pytest.raises(InputError, match="make `background` its first line"):
        read(ROOT)


def test_photographs_in_a_class_called_mask_stay_class_folders():
    write_classes(ROOT)
    (ROOT / "red").rename(ROOT / "mask")
    assert read(ROOT).format == "class folders"


def test_a_mask_that_changed_since_its_manifest_stops_the_export():
    write_masks(ROOT, 2)
    dataset = read(ROOT)
    edit_mask(ROOT / "masks/00.png", GRASS, WATER)
    with pytest.raises(InputError, match=r"00\.png changed after"):
        exported(dataset, lambda rows: rows)


def test_run_lengths_are_those_of_coco():
    # Runs of 40, 3, 20, 1 and 36: the fourth and fifth are told by their differences, -2 and 16.
    pixels = np.repeat(np.arange(5) % 2 == 1, [40, 3, 20, 1, 36]).reshape(10, 10).T
    assert run_lengths.encode(pixels) == {"size": [10, 10], "counts": "X13d0N`0"}
    for mask in (pixels, ~pixels, np.random.default_rng(0).random((30, 50)) < 0.1):
        assert (run_lengths.decode(run_lengths.encode(mask)) == mask).all()


def write_coco(classes, count=3):
    write_masks(ROOT, count, mask="../unused/{}.png", draw=Image.fromarray)
    entries = []
    for number in range(count):
        for label in classes:
            ys, xs = np.nonzero(pixels := layout(number) == label)
            left, top, right, bottom = map(int, (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1))
            shape = [[left, top, right, top, right, bottom, left, bottom]]
            shape = shape if label == GRASS else run_lengths.encode(pixels)
            entry = {"id": len(entries), "image_id": number, "category_id": label}
            entries.append(entry | {"segmentation": shape, "iscrowd": int(len(classes) > 2)})
    size = {"width": SIDE, "height": SIDE}
    document = {
        "images": [{"id": n, "file_name": f"{n:02}.png", **size} for n in range(count)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": entries,
    }
    (ROOT / "coco.json").write_text(json.dumps(document))


def test_coco_is_masks_only_if_its_shapes_cover_the_images_or_on_request():
    write_coco([GRASS, WATER])
    assert (read(ROOT).format, read(ROOT).has_regions) == ("coco", False)
    on_request = labelclean.formats.read_dataset(
        ROOT, ReadOptions(input_format="coco-masks"), labelclean.Observer()
    )
    assert (painted(on_request) == np.where(layout(0) == 0, -1, layout(0).astype(int))).all()
    write_coco(range(3))
    dataset = read(ROOT)
    assert (dataset.format, dataset.ignored.any()) == ("coco-masks", False)
    assert (painted(dataset, 1) == layout(1)).all()

    def with_pond(rows):
        corners = dict(
            zip(rows.columns[2:10], ["0", "0", "3", "0", "3", "2", "0", "2"], strict=True)
        )
        pond = rows[:1].assign(label="water", source_ref="", pixels="rle:141", **corners)
        return pd.concat([rows, pond])

    expected = layout(0)
    expected[:2, :3].T.flat[1:5] = WATER
    assert (painted(read(exported(dataset, with_pond))) == expected).all()
