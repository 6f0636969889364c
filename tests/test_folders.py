import os
from pathlib import Path

import pytest
from PIL import Image
from samples import Listener

from labelclean import InputError, ReadOptions
from labelclean.formats import read_dataset
from labelclean.runtime.output import OutputFolder


def make(*paths):
    for path in paths:
        Path("data", path).parent.mkdir(parents=True, exist_ok=True)
        Path("data", path).write_text("x")


def read(listener=None, **options):
    return read_dataset("data", ReadOptions(**options), listener or Listener())


def rows():
    return read().to_rows().to_numpy().tolist()


def test_nested_folders_belong_to_the_class_at_the_top():
    make("cat/a.jpg", "cat/2020/b.PNG", "dog/c.webp")
    assert rows() == [["cat/2020/b.PNG", "cat"], ["cat/a.jpg", "cat"], ["dog/c.webp", "dog"]]


def test_classes_match_across_splits_when_a_split_lacks_one():
    make("Train/cat/a.jpg", "Train/dog/b.jpg", "valid/dog/c.jpg", "test/d.jpg")
    dataset = read()
    assert dataset.to_rows()["split"].tolist() == ["train", "train", "test", "val"]
    assert dataset.labels.tolist() == [0, 1, -1, 1]


def test_splits_may_lie_inside_the_classes():
    make("cat/test/a.jpg", "dog/train/b.jpg")
    assert [row[1:] for row in rows()] == [["cat", "test"], ["dog", "train"]]


def test_train_is_a_class_among_vehicles():
    make("bus/a.jpg", "car/b.jpg", "train/steam/c.jpg")
    assert read().classes == ["bus", "car", "train"]


def test_clutter_is_skipped_quietly():
    make("cat/a.jpg", "dog/b.jpg", "README.md", "cat/Thumbs.db", "cat/._a.jpg", "cat/a.txt")
    make("__MACOSX/cat/a.jpg", ".git/x.png", "labelclean-out/demo/1.png", "docs/notes.pdf")
    listener = Listener()
    assert read(listener).to_rows()["path"].tolist() == ["cat/a.jpg", "dog/b.jpg"]
    assert listener.warnings == []


def test_an_image_in_no_class_is_reported():
    make("cat/a.jpg", "dog/b.jpg", "banner.png")
    listener = Listener()
    assert len(read(listener)) == 2
    assert "banner.png" in listener.warnings[0]


def test_an_empty_class_or_split_is_reported():
    make("train/cat/a.jpg", "train/dog/b.jpg", "train/fox/.gitkeep")
    os.mkdir("data/val")
    listener = Listener()
    assert len(read(listener)) == 2
    assert listener.warnings == ["Not checked: These folders are empty: train/fox, val"]


def test_an_output_folder_of_any_name_is_no_class():
    make("cat/a.jpg", "dog/b.jpg")
    with OutputFolder("data/results", "demo").publishing() as scratch:
        (scratch / "plot.png").write_text("x")
    assert read().classes == ["cat", "dog"]


def test_an_image_without_a_suffix_is_found_by_content():
    make("cat/LICENSE", "dog/b.jpg")
    Image.new("RGB", (4, 4)).save("data/cat/download", "PNG")
    assert read().to_rows()["path"].tolist() == ["cat/download", "dog/b.jpg"]


def test_links_are_followed_and_loops_end():
    make("cat/a.jpg", "../elsewhere/b.jpg")
    os.symlink("../elsewhere", "data/dog")
    os.symlink("..", "data/cat/up")
    assert rows() == [["cat/a.jpg", "cat"], ["dog/b.jpg", "dog"]]


def test_a_folder_with_a_manifest_is_that_manifest():
    make("cat/a.jpg", "dog/b.jpg")
    Path("data/manifest.csv").write_text("path,label\ncat/a.jpg,lynx\n")
    assert read().classes == ["lynx"]
    assert read(input_format="folders").classes == ["cat", "dog"]


def test_a_lone_table_beside_an_image_folder_is_the_manifest():
    make("images/a.jpg")
    Path("data/labels.csv").write_text("filename,class\nimages/a.jpg,lynx\n")
    assert read().classes == ["lynx"]
    Path("data/other.csv").write_text("path,label\nimages/a.jpg,puma\n")
    with pytest.raises(InputError, match=r"several manifests.*labels\.csv.*other\.csv"):
        read()


def test_names_that_differ_by_case_or_spaces_are_reported():
    make("Sea Lake/a.jpg", "sealake/b.jpg", "forest/c.jpg")
    listener = Listener()
    assert len(read(listener).classes) == 3
    assert "'Sea Lake' and 'sealake'" in listener.warnings[0]


def test_signed_numbers_are_different_classes():
    make("-1/a.jpg", "1/b.jpg")
    listener = Listener()
    read(listener)
    assert listener.warnings == []


def test_tiles_of_one_scene_are_a_group():
    make("a/P1__1024__0___0.png", "a/P2__1024__0___0.png", "b/P1__1024__824___0.png", "b/x.png")
    assert read().groups.tolist() == [0, 1, 0, 2]


def test_groups_from_a_pattern():
    make("a/ann_1.png", "a/bob_1.png", "b/ann_2.png")
    assert read(group_regex=r"/(\w+)_").groups.tolist() == [0, 1, 0]
    for pattern, complaint in (("(", "Mend"), ("zzz", "matches no path")):
        with pytest.raises(InputError, match=complaint):
            _ = read(group_regex=pattern).groups


def test_an_empty_folder_says_what_is_expected():
    Path("data").mkdir()
    with pytest.raises(InputError, match="no class folders"):
        read()


@pytest.mark.parametrize(
    ("train", "test"),
    [("seg_train/{}", "seg_test/{}"), ("train/train/{}", "test/test/{}"), ("{}/train", "{}/test")],
)
def test_split_folders_as_archives_have_them(train, test):
    make(*(f"{place.format(name)}/1.jpg" for place in (train, test) for name in ("cat", "dog")))
    make("cat/preview.jpg")
    dataset = read()
    assert (dataset.classes, (dataset.splits == 2).sum()) == (["cat", "dog"], 2)


def test_an_output_among_the_images_hides_none_of_them():
    make("cat/a.jpg", "dog/b.jpg")
    with OutputFolder("data/cat", "bench").publishing() as scratch:
        (scratch / "plot.png").write_text("x")
    assert rows() == [["cat/a.jpg", "cat"], ["dog/b.jpg", "dog"]]


def test_a_broken_table_beside_an_image_folder_is_named():
    make("images/a.jpg")
    Path("data/labels.csv").write_bytes("path,label\nimages/a.jpg,forêt".encode("cp1252"))
    with pytest.raises(InputError, match="UTF-8"):
        read()
