"""A corrected copy holds all that its source does, and nothing in it leads back there."""

import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from samples import read_rows
from scenes import contents, read, write
from test_cli import run
from test_export import edited
from test_object_formats import LAYOUTS, YOLO_BOX

import labelclean

CLUTTER = {"d/README.md": "read me", "d/extra/notes/x.bin": b"\0\xff", "d/extra/unlisted.png": None}


def without(name):
    return lambda rows: rows[~rows["path"].str.endswith(name)]


def yolo(*images):
    files = {f"d/{image}": None for image in images}
    return files | {
        name.replace("images", "labels")[:-3] + "txt": f"0 {YOLO_BOX}\n" for name in files
    }


def test_a_yaml_and_everything_beside_it_survive_to_the_byte():
    config = (
        "# mine\r\ntrain: ../train/images\r\nvalidation: valid/images\r\ntest: absent/images\r\n"
        "channels: 3\r\nkpt_names: {0: [nose]}\r\nnames: ['car']\r\n"
    )
    write(yolo("train/images/a.png", "valid/images/b.png") | CLUTTER | {"d/data.yaml": config})
    write({"d/.gitignore": "*.pt", "d/.git/HEAD": "", "d/train/labels.cache": "old labels"})
    Path("d/empty").mkdir()
    expected = {name: data for name, data in contents("d").items() if "HEAD" not in name}
    del expected["train/labels.cache"]
    for data in ("d", "d/data.yaml"):
        out = labelclean.export(edited(data)).out
        assert contents(out) == expected
        assert ((out / ".gitignore").read_text(), (out / "empty").is_dir()) == ("*.pt", True)
    assert not (labelclean.export("d", format="csv").out / "empty").exists()


@pytest.mark.parametrize(
    "config",
    [
        "path: {d}  # root\ntrain: images/train\nval: images/val\n",
        "train:\n- {d}/images/train\nval: {d}/images/val # here\n",
        "path: {d}/images\ntrain: [train]\nval: val\n",
        "path: {d}\ntrain: images/train\nval: {d}/../val.txt\n",
    ],
)
@pytest.mark.parametrize("file", ["d/data.yaml", "project.yaml"])
def test_no_path_in_a_yaml_leads_back_to_the_source(config, file, tmp_path):
    write(yolo("images/train/a.png", "images/val/b.png") | CLUTTER)
    write({file: config.format(d=tmp_path / "d") + "names: [car]  # kept\n"})
    write({"val.txt": "d/images/val/b.png\n", "unrelated.py": ""})
    out = labelclean.export(edited(file)).out.resolve()
    text = (out / Path(file).name).read_text()
    assert ("path" in yaml.safe_load(text), str(tmp_path) in text) == (False, False)
    assert text.endswith("\nnames: [car]  # kept\n")
    copy = read(out)
    assert ([Path(f).is_relative_to(out) for f in copy.files], [*copy.splits]) == (
        [True] * 2,
        [0, 1],
    )
    assert not (out / "unrelated.py").exists()


@pytest.mark.parametrize("start", ["{d}/", "/home/else/darknet/data/", "data/", "./"])
def test_darknets_lists_point_into_the_copy_and_lose_dropped_images(start, tmp_path):
    start = start.format(d=tmp_path / "d")
    texts = {
        "obj.data": "train = {0}train.txt\r\nvalid = {0}valid.txt\r\nnames = {0}obj.names\r\n",
        "train.txt": "{0}obj/a b.png\r\n{0}obj/dropped.png\r\n",
        "valid.txt": "{0}obj/c.png",
    }
    write(yolo("obj/a b.png", "obj/dropped.png", "obj/c.png") | {"d/obj.names": "car\n"})
    write({f"d/{name}": text.format(start) for name, text in texts.items()})
    out = labelclean.export(edited("d", without("dropped.png"))).out.resolve()
    texts["train.txt"] = "{0}obj/a b.png\r\n"
    for name, text in texts.items():
        assert contents(out)[name].decode() == text.format(f"{out}/" if start[0] == "/" else start)
    assert contents("d").keys() - contents(out).keys() == {"obj/dropped.png", "obj/dropped.txt"}


def test_a_dropped_image_leaves_a_yaml_that_lists_it():
    config = "train:\n  - images/a.png\n  - images/b.png\nnames: [car]\n"
    write(yolo("images/a.png", "images/b.png") | {"d/data.yaml": config})
    out = labelclean.export(edited("d", without("b.png"))).out
    assert yaml.safe_load((out / "data.yaml").read_text())["train"] == ["images/a.png"]


def test_editing_a_linked_copys_other_files_leaves_the_original():
    write(LAYOUTS["dota"] | CLUTTER)
    (labelclean.export("d", link=True).out / "README.md").write_text("edited")
    assert Path("d/README.md").read_text() == "read me"


@pytest.fixture
def folders():
    names = ("cat/day 1/a", "cat/day 1/b", "cat/c", "dog/day 1/a", "dog/d")
    write({f"d/{split}/{name}.png": None for split in ("Train", "valid") for name in names})
    write({"d/README.md": "read me", "d/Train/cat/day 1/a.json": "{}", "d/Train/cat/NOTES": ""})


def test_class_folders_keep_their_subfolders_and_side_files(folders):
    def change(rows):
        rows.loc[rows["path"].str.endswith("Train/cat/day 1/a.png"), "label"] = "dog"
        return without("Train/dog/d.png")(rows)

    assert contents(labelclean.export(edited("d")).out) == contents("d")
    result = labelclean.export(edited("d", change))
    old, new = contents("d").keys(), contents(result.out).keys()
    assert old - new == {"Train/cat/day 1/a.png", "Train/cat/day 1/a.json", "Train/dog/d.png"}
    assert new - old == {"Train/dog/day 1/a-2.png", "Train/dog/day 1/a-2.json"}
    assert result.summary["changes"] == 2


def test_class_folders_are_written_anew_if_asked_or_split_otherwise(folders):
    assert "train/cat/a.png" in contents(labelclean.export("d", format="folders").out)
    manifest = edited("d", lambda rows: rows.assign(split=["test", *rows["split"][1:]]))
    assert [*read(labelclean.export(manifest).out).splits].count(2) == 1


@pytest.mark.parametrize(
    ("name", "stray"),
    [("dota", "images/b.png"), ("voc", "JPEGImages/b.jpg"), ("yolo", "labels/train/b.txt")],
)
def test_a_file_without_its_partner_can_be_dropped(name, stray, tiny_weights):
    write(LAYOUTS[name] | {f"d/{stray}": f"1 {YOLO_BOX}" if name == "yolo" else None})
    write({"my decisions.csv": f"path,decision\n{stray},drop\n"})
    rules = ["--select", "missing-label-file,unreadable-image", "--weights", tiny_weights]
    assert run("check", "d", *rules).exit_code == 1
    assert "Drop file" in Path("labelclean-out/check/report.html").read_text()
    assert run("detect", "d", *rules, "--decisions", "my decisions.csv").exit_code == 0
    (change,) = read_rows(Path("labelclean-out/detect/changes.csv"))
    assert (change["action"], change["path"].endswith(stray)) == ("drop", True)

    printed = run("export", "labelclean-out/detect/cleaned.csv").stdout.splitlines()[-1]
    assert contents("d").keys() - contents("labelclean-out/export").keys() == {stray}
    assert printed.endswith("--decisions labelclean-out/detect/keyed-decisions.csv")
    assert run(*shlex.split(printed)[2:], *rules).exit_code == 0


def test_the_printed_check_takes_typed_decisions_that_the_copy_carries(photos, tiny_weights):
    write({"decisions.csv": "path,decision,new_label\nred/00.png,drop,\nred/01.png,relabel,blue\n"})
    rules = ["--select", "duplicate", "--weights", tiny_weights]
    assert run("detect", photos, *rules, "--decisions", "decisions.csv").exit_code == 0
    printed = run("export", "labelclean-out/detect/cleaned.csv").stdout.splitlines()[-1]
    assert run(*shlex.split(printed)[2:], *rules).exit_code == 0

    # A file as the review page saves it is named itself.
    shutil.copy("labelclean-out/detect/keyed-decisions.csv", "my review.csv")
    assert run("detect", photos, *rules, "--decisions", "my review.csv").exit_code == 0
    printed = run("export", "labelclean-out/detect/cleaned.csv").stdout.splitlines()[-1]
    assert printed.endswith("check labelclean-out/export --decisions 'my review.csv'")


def test_a_missing_image_does_not_shift_the_layout():
    write({"d/a.xml": LAYOUTS["voc"]["d/Annotations/a.xml"]})
    assert contents(labelclean.export("d").out) == contents("d")


@pytest.mark.parametrize("folder", ["test", "test/images"])
def test_unlabelled_images_keep_their_places_even_if_they_are_the_most(folder):
    write({"d/train/red/2020/a.png": None, "d/train/blue/b.png": None, "d/notes.md": "Mine"})
    write({f"d/{folder}/{n}.png": None for n in range(3)})
    assert contents(labelclean.export(edited("d")).out) == contents("d")


def test_a_linked_folder_of_images_keeps_its_place():
    files = yolo("images/a.png", "images/b.png") | {"d/labels/b.txt": f"1 {YOLO_BOX}\n"}
    write(files | {"d/classes.txt": "car\nbus"})
    Path("d/images").rename("store")
    Path("d/images").symlink_to("../store")
    manifest = labelclean.inject("d", rate=0).out / "manifest.csv"
    out = labelclean.export(manifest).out
    assert set(contents(out)) == {"classes.txt", *(name[2:] for name in files)}
