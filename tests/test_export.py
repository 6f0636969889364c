import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from samples import read_rows
from scenes import contents, read, write, write_dota
from test_object_formats import BOX, LAYOUTS, coco
from typer.testing import CliRunner

import labelclean
from labelclean import InputError
from labelclean.cli.app import app
from labelclean.dataset.geometry import canonical
from labelclean.formats import OBJECT_FORMATS
from labelclean.formats.json_pointers import JsonPatch

SAMPLES = Path(__file__).parents[2] / "shared/data"
SAMPLE_SETS = [
    *("dota", "hit-uav", "nwpu", "formats/coco/mscoco", "formats/coco/dota-converted"),
    *("formats/dior-r", "formats/dota/header-10col", "formats/dota/noheader-10col"),
    *("formats/hrsc2016", "formats/rolabelimg", "formats/voc/hit-uav"),
    *("formats/voc/dota-converted", "formats/yolo/coco8", "formats/yolo-obb/dota8"),
]


@pytest.fixture
def scenes(tmp_path):
    return write_dota(tmp_path / "d")


def edited(data, change=lambda rows: rows):
    """Return a manifest of a dataset, as a user has changed it."""
    out = labelclean.export(data, format="csv", out="table").out
    rows = pd.read_csv(out / "manifest.csv", dtype=str, keep_default_na=False)
    change(rows).to_csv(out / "edited.csv", index=False)
    return out / "edited.csv"


def relabel_first(rows):
    rows.loc[0, "label"] = "blue"
    return rows


@pytest.mark.parametrize("format", OBJECT_FORMATS)
def test_every_format_reads_back_what_was_written(scenes, format):
    noisy = labelclean.inject(scenes, rate=0, split=(50, 50)).out
    result = labelclean.export(noisy, format=format, rebuild=True)
    before, after = (read(path) for path in (noisy, result.out))
    order = np.argsort([Path(file).name for file in after.files], kind="stable")
    assert (after.format, after.annotations["label"][order].tolist()) == (
        format,
        before.annotations["label"].tolist(),
    )
    assert np.array_equal(after.splits[order], before.splits)
    assert sorted(after.image_splits) == sorted(before.image_splits)
    expected, found = before.corners, after.corners[order]
    if "oriented" in OBJECT_FORMATS[format].keeps:
        assert np.abs(expected[:, :, None] - found[:, None]).max(axis=3).min(axis=2).max() < 0.05
    else:
        assert found.min(axis=1) == pytest.approx(expected.min(axis=1), abs=1)
        assert any("become upright" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize("format", OBJECT_FORMATS)
def test_back_in_its_source_format_only_the_correction_differs(scenes, format):
    source = labelclean.export(scenes, format=format, rebuild=True, out="source").out
    assert contents(labelclean.export(edited(source)).out) == contents(source)
    copy = labelclean.export(edited(source, relabel_first)).out
    before, after = contents(source), contents(copy)
    (name,) = [name for name in before if before[name] != after[name]]
    assert sum(a != b for a, b in zip(before[name].split(), after[name].split(), strict=True)) == 1
    assert read(copy).to_rows()["label"].tolist() == ["blue", *read(source).to_rows()["label"][1:]]


@pytest.mark.parametrize("format", OBJECT_FORMATS)
def test_removing_and_ignoring_objects_and_images(scenes, format):
    def change(rows):
        rows = rows.assign(ignore=np.where(rows.index == 1, "1", ""))
        return rows.drop(index=[0, 5])[lambda kept: ~kept["path"].str.endswith("s2.png")]

    source = labelclean.export(scenes, format=format, rebuild=True, out="source").out
    result = labelclean.export(edited(source, change))
    after = read(result.out)
    assert np.array_equal(
        after.corners,
        np.delete(read(source).corners[:48], [0, 5, *range(12, 18)], axis=0),
    )
    marked = after.ignored[0] or after.column("difficult")[0] == "1"
    assert marked != any("cannot ignore" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize("name", LAYOUTS)
def test_files_as_tools_write_them_survive_to_the_byte(name):
    write(LAYOUTS[name])
    original, copy = contents("d"), contents(labelclean.export(edited("d")).out)
    assert all(content == original[file] for file, content in copy.items() if file != "x.yaml")
    assert np.array_equal(read("labelclean-out/export").corners, read().corners)


@pytest.mark.parametrize("name", SAMPLE_SETS)
def test_real_files_survive_a_round_trip(name):
    if not (SAMPLES / name).exists():
        pytest.skip("the sample data is not here")
    original = read(SAMPLES / name)
    for rate in (0, 0.5) if len(original.classes) > 1 else (0,):
        manifest = (
            labelclean.inject(SAMPLES / name, rate=rate).out if rate else edited(SAMPLES / name)
        )
        result = labelclean.export(manifest, link=True)
        copy = read(result.out)
        assert copy.to_rows()["label"].equals(read(manifest).to_rows()["label"])
        assert np.array_equal(canonical(copy.corners), canonical(original.corners), equal_nan=True)
        for file in () if rate else set(original.to_rows()["source"]) - {""}:
            assert (
                result.out / Path(file).relative_to(result.summary["root"])
            ).read_bytes() == Path(file).read_bytes()


def test_dota_keeps_its_form():
    write(
        {
            "d/images/a.png": None,
            "d/labelTxt/a.txt": f"\ufeffgsd:null\r\n{BOX}\tred \r\n{BOX} blue 0",
        }
    )
    out = labelclean.export(edited("d", relabel_first)).out
    assert (
        out / "labelTxt/a.txt"
    ).read_bytes().decode() == f"\ufeffgsd:null\r\n{BOX}\tblue \r\n{BOX} blue 0"


def test_json_is_edited_in_place():
    text = '{"a": {"items": [1]}, "items": [ {"k": 1.50, "x": {"k": 2}},\n  {"k": 3} ]}'
    first, second = JsonPatch(text.encode()), JsonPatch(text.encode())
    first.set("/items/0", "k", 9)
    first.remove("/items/1")
    assert first.result() == b'{"a": {"items": [1]}, "items": [ {"k": 9, "x": {"k": 2}} ]}'
    second.remove("/items/0")
    assert json.loads(second.result())["items"] == [{"k": 3}]


@pytest.mark.parametrize("format", ["dota", "dior", "coco"])
def test_a_patch_corrects_the_master_copy(scenes, format):
    source = labelclean.export(scenes, format=format, out="source").out
    manifest = edited(source, relabel_first)
    expected = contents(labelclean.export(manifest).out)
    patch = labelclean.export(manifest, format="patch").out.resolve() / "changes.patch"
    subprocess.run(["git", "apply", patch], cwd=source, check=True)
    assert contents(source) == expected


def test_a_source_that_has_changed_is_never_patched(scenes):
    manifest = edited(scenes)
    with (scenes / "labelTxt/s1.txt").open("a") as file:
        file.write(f"{BOX} red 0\n")
    with pytest.raises(InputError, match=r"s1\.txt changed"):
        labelclean.export(manifest)


def test_coco_loads_in_pycocotools(scenes):
    from pycocotools.coco import COCO

    loaded = COCO(
        labelclean.export(scenes, format="coco", classes=["red", "green", "blue"]).out
        / "annotations.json"
    )
    assert (len(loaded.imgs), len(loaded.anns), loaded.cats[1]["name"]) == (9, 48, "red")
    assert loaded.annToMask(loaded.anns[1]).sum() == pytest.approx(loaded.anns[1]["area"], rel=0.1)


@pytest.mark.filterwarnings("ignore:OpenCV")
def test_yolo_obb_loads_in_supervision_and_stays_inside_the_image(scenes):
    import supervision

    write({"d/labelTxt/s8.txt": "-9 -9 30 -9 30 130 -9 130 red"})
    result = labelclean.export(scenes, format="yolo-obb")
    paths = (str(result.out / name) for name in ("images/train", "labels/train", "data.yaml"))
    loaded = supervision.DetectionDataset.from_yolo(*paths, is_obb=True)
    assert (loaded.classes, sum(map(len, loaded.annotations.values()))) == (
        ["blue", "green", "red"],
        49,
    )
    assert np.loadtxt(result.out / "labels/train/s8.txt").tolist() == [
        2,
        0,
        0,
        0.15,
        0,
        0.15,
        1,
        0,
        1,
    ]
    assert "In one case, boxes are clipped" in " ".join(result.summary["warnings"])


def test_a_conversion_keeps_the_sources_class_numbers():
    write(LAYOUTS["yolo"])
    assert labelclean.export(edited("d"), format="coco").summary["classes"] == ["bus", "car"]
    with pytest.raises(InputError, match="lacks car"):
        labelclean.export("d", format="coco", classes=["bus"])


def test_tiles_show_their_objects_and_are_grouped_by_scene(scenes):
    tiled = read(labelclean.export(scenes, tile=100, overlap=50).out)
    assert (len(set(tiled.image_files)), len(set(tiled.image_groups))) == (9 * 6, 9)
    name = "s1__100__50___20"
    assert np.array_equal(
        Image.open(f"labelclean-out/export/images/{name}.png"),
        np.asarray(Image.open(scenes / "images/s1.png"))[20:, 50:150],
    )
    centres = tiled.corners[tiled.paths.str.contains(name)].mean(axis=1)
    assert centres[-1] == pytest.approx([50, 70], abs=0.01)


def test_tiles_of_deep_scenes_keep_their_values():
    values = np.random.default_rng(0).integers(0, 9000, (60, 90, 5), dtype=np.uint16)
    write({"d/labelTxt/a.txt": f"{BOX} car", "d/images/a.tif": b""})
    tifffile.imwrite("d/images/a.tif", values, planarconfig="contig")
    out = labelclean.export("d", tile=64, overlap=0).out
    assert np.array_equal(tifffile.imread(out / "images/a__64__26___0.tif"), values[:, 26:])


def test_objects_as_class_folders_are_crops(scenes):
    assert read(labelclean.export(scenes, format="folders").out).to_rows()[
        "label"
    ].value_counts().to_dict() == {"red": 17, "green": 16, "blue": 15}


@pytest.mark.parametrize("link", [False, True])
def test_cleaned_images_as_class_folders(photos, embedding, link):
    cleaned = labelclean.detect(photos, embedding=embedding).out / "cleaned.csv"
    out = labelclean.export(cleaned, link=link).out
    assert contents(out) == {
        name: content for name, content in contents(photos).items() if "stray" not in name
    }
    assert (out / "red/00.png").is_symlink() == link


def test_labels_lead_nowhere_and_names_never_collide(photos):
    rows = {
        "path": ["photos/red/00.png", "photos/blue/00.png", "photos/green/00.png"],
        "label": ["../up", "../up", "../UP"],
    }
    pd.DataFrame(rows).to_csv("m.csv", index=False)
    assert sorted(contents(labelclean.export("m.csv").out)) == [
        "%2E.%2FUP/00.png",
        "%2E.%2Fup-2/00-2.png",
        "%2E.%2Fup-2/00.png",
    ]


def test_a_new_export_leaves_nothing_of_the_last_and_never_eats_its_input(photos):
    labelclean.export(photos, link=True)
    shutil.rmtree(photos / "green")
    out = labelclean.export(photos).out
    assert sorted(path.name for path in out.glob("[!.]*")) == ["blue", "red"]
    for data, target in ((out, None), (photos, photos)):
        with pytest.raises(InputError, match="input"):
            labelclean.export(data, out=target)


def test_moves_list_the_changes_to_class_folders(photos):
    def change(rows):
        rows.loc[rows["path"].str.endswith("red/00.png"), "label"] = "blue"
        return rows[~rows["path"].str.endswith("stray0.png")]

    moves = read_rows(labelclean.export(edited(photos, change), format="moves").out / "moves.csv")
    assert [list(move.values()) for move in moves] == [
        ["move", f"{photos}/red/00.png", f"{photos}/blue/00-2.png"],
        ["remove", f"{photos}/red/stray0.png", ""],
    ]


def test_parquet_from_the_command_line(scenes):
    assert CliRunner().invoke(app, ["export", str(scenes), "--format", "parquet"]).exit_code == 0
    copy = read("labelclean-out/export")
    assert np.array_equal(copy.corners, read(scenes).corners, equal_nan=True)
    assert contents(labelclean.export(copy.source, out="again").out) == contents(scenes)


def test_images_cannot_become_boxes(photos):
    with pytest.raises(InputError, match="needs boxes"):
        labelclean.export(photos, format="coco")


def test_a_dataset_is_renamed_with_its_output_and_keeps_its_other_files(scenes):
    write({"d/LICENSE": "terms", "d/test/images/t.png": None})
    original = contents(scenes)
    labelclean.inject(scenes, rate=0, out="d/checked")
    shutil.move("d", "renamed")
    assert contents(labelclean.export("renamed/checked").out) == original


def test_changed_class_names_count_as_a_changed_source():
    write(LAYOUTS["yolo"])
    manifest = edited("d")
    write({"d/x.yaml": "train: images/train\nnames: [car, bus]"})
    with pytest.raises(InputError, match="changed after"):
        labelclean.export(manifest)


def test_a_relabel_never_lands_on_an_unused_parent_category():
    document = json.loads(
        coco({"bbox": [1, 1, 5, 5], "category_id": 2}, {"bbox": [9, 9, 5, 5], "category_id": 1})
    )
    document["categories"] = [
        {"id": n, "name": name} for n, name in enumerate(("blue", "blue", "red"))
    ]
    write({"d/a.png": None, "d/x.json": json.dumps(document)})
    copy = json.loads((labelclean.export(edited("d", relabel_first)).out / "x.json").read_text())
    assert [entry["category_id"] for entry in copy["annotations"]] == [1, 1]


def test_a_conversion_that_needs_missing_images_is_refused(scenes):
    shutil.rmtree(scenes / "images")
    with pytest.raises(InputError, match=r"cannot be read.*s0\.png"):
        labelclean.export(scenes, format="yolo")


@pytest.mark.parametrize("split", ["default", "val"])
def test_coco_is_written_in_the_layout_that_cvat_imports(split):
    def with_splits(rows):
        return rows.assign(split=rows["path"].map(lambda p: "val" if "s0" in p else "train"))

    source = write_dota(Path("d"), 2)
    manifest = source if split == "default" else edited(source, with_splits)
    out = labelclean.export(manifest, format="coco-instances").out
    document = json.loads((out / f"annotations/instances_{split}.json").read_text())
    assert (out / "images" / split / document["images"][0]["file_name"]).is_file()
    assert (len(read(out)), read(out).training.all()) == (len(read()), split == "default")


def test_links_into_an_earlier_export_get_a_warning():
    def warnings(source, out, link):
        return labelclean.export(source, out=out, link=link).summary["warnings"]

    write_dota(Path("d"), 2)
    assert warnings("d", "copy", False) == warnings("d", "linked", True) == []
    assert warnings("linked", "again", True) == []  # these lead straight to the original
    assert "copy, which is itself an export" in warnings("copy", "fragile", True)[0]
