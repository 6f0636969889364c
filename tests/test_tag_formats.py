"""Reading tags, and writing them back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tagged import LAYOUTS, NAMES, first, flipped, names_in, tagged, write_images, write_tags

import labelclean
from labelclean import InputError, Observer, ReadOptions
from labelclean.dataset.tag_cells import cell_of, tags_in
from labelclean.formats import read_dataset

FEATURES, TAGS = tagged(120)
LACKING, SURPLUS = first(TAGS, "sea", True), first(TAGS, "car", False, 1)
NOISY = flipped(TAGS, (LACKING, "sea"), (SURPLUS, "car"))
BOTH = ("missing-tag", "wrong-tag")
FEW = 12 + max(LACKING, SURPLUS)


def read(source, **options):
    return read_dataset(source, ReadOptions(**options), Observer())


def table(text):
    Path("t.csv").write_text(text)
    return "t.csv"


@given(st.lists(st.text(min_size=1).map(str.strip).filter(bool), unique=True, max_size=4))
def test_a_cell_gives_its_tags_back(tags):
    assert tags_in(cell_of(tags)) == tags


def exported_as(source, tags):
    """Export a table after giving its images these tags, in a manifest."""
    manifest = labelclean.export(source, format="csv", out="m").out / "manifest.csv"
    rows = pd.read_csv(manifest, dtype=str).assign(labels=[cell_of(names_in(own)) for own in tags])
    rows.to_csv("m/edited.csv", index=False)
    return labelclean.export("m/edited.csv").out / Path(source).name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read_and_written_back_as_it_was(layout):
    write_images(FEW)
    notes = [f"note {n}, quoted" for n in range(FEW)]
    source = write_tags(NOISY[:FEW], layout, note=notes)
    assert read(source).image_tags == list(map(names_in, NOISY[:FEW]))
    copy = exported_as(source, TAGS[:FEW])
    right = write_tags(TAGS[:FEW], layout, "right", note=notes)
    if layout == "parquet":
        assert pyarrow.parquet.read_table(copy) == pyarrow.parquet.read_table(right)
    elif layout == "rows":  # a new row follows its image's others
        assert sorted(copy.read_bytes().split(b"\n")) == sorted(right.read_bytes().split(b"\n"))
    else:
        assert copy.read_bytes() == right.read_bytes()
    assert len(list(copy.parent.glob("*.png"))) == FEW


@pytest.mark.parametrize(
    "cells",
    [
        ("a|b", "b|c", "a"),
        ("a b", "b c", "a", "b", "c"),
        ("['a' 'b']", "['b' 'c']", "['a']"),
        ("[a, b]", "[b, c]", "[a]"),
        ('{"choices": ["a", "b"]}', '{"choices": ["b", "c"]}', "a"),
        ("a; b;", "b ;c;b", "a"),
        ("a\nb", "b\nc", "a", "tall tree\nb"),
        ("a;b", '["b", "c"]', "a", "b;a", "[]"),
        ("[a, b]", "[b, c]", "[a]", "[]"),
    ],
)
def test_lists_in_a_cell(cells):
    pd.DataFrame({"path": range(len(cells)), "tags": cells}).to_csv("t.csv", index=False)
    assert read("t.csv").image_tags[:3] == [["a", "b"], ["b", "c"], ["a"]]


@pytest.mark.parametrize(
    "rows",
    [
        [*(f"{n},cat" for n in range(30)), "x,dog", "y,cat;dog", "z,dog;cat"],
        [*(f"{n},cat" for n in range(30)), "0,dog", "1,dog"],
        [f"{n},{label}" for n in range(9) for label in ("cat", "cat", "dog")],  # votes
    ],
)
def test_what_may_be_slips_or_votes_needs_the_option(rows):
    source = table("\n".join(["path,label", *rows]))
    with pytest.raises(InputError, match=r"(?s)t.csv:\d+: .*pass --multi-label"):
        read(source)
    assert read(source, multi_label=True).classes == ["cat", "dog"]


@pytest.mark.parametrize("header", ["label", "labels"])
@pytest.mark.parametrize(
    "names", [("sea", "ice", "sea ice", "dry land"), ("(0, 1)", "(1, 0)", "(1, 1)", "(0, 0)")]
)
def test_single_labels_stay_single(header, names):
    pd.DataFrame({"path": [0, 1, 2, 3, 2], header: [*names, names[2]]}).to_csv("t.csv", index=False)
    dataset = read("t.csv")
    assert (dataset.has_tags, dataset.classes) == (False, sorted(names))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("path,label,split\na,x,train\nb,y,train\na,y,val\nb,x,val\n", "one label"),
        ('path,label\na,"[0, 10]"\nb,"[11, 20]"\n', "--literal-labels"),
        ('path,label\na,"York, York"\nb,"Leeds, York"\n', "--literal-labels"),
        ("path,labels\na,sea\nb,ice\nc,sea ice\nd,sea ice\n", "--literal-labels"),
        ('path,tags\na,x;y\nb,"y, x"\nc,x\n', "t.csv:3: .*divide their tags with ';'"),
    ],
)
def test_what_only_looks_like_tags_is_not_guessed_at(text, complaint):
    with pytest.raises(InputError, match=f"(?s){complaint}"):
        read(table(text))


def test_lists_of_0_and_1_are_not_the_tags_0_and_1():
    with pytest.raises(InputError, match="a column of its own"):
        read(table('path,labels\na,"[0, 1, 1]"\nb,"[1, 0, 0]"\n'), multi_label=True)


@pytest.mark.parametrize("odd", ["sea ice", '"sea, ice"'])
def test_tags_in_rows_are_not_divided_further(odd):
    write_images(2, ".")
    text = f"path,tags\n0.png,sea\n0.png,ice\n1.png,{odd}\n1.png,tall tree\n"
    assert read(table(text)).image_tags == [["sea", "ice"], [odd.strip('"'), "tall tree"]]
    manifest = labelclean.export("t.csv", format="csv", out="m").out / "manifest.csv"
    assert (labelclean.export(manifest).out / "t.csv").read_text() == text


def test_names_with_punctuation_stay_whole():
    source = table('path,label\na,"oak, red"\na,b;c\nb,b;c\nb,elm\n')
    assert read(source, literal_labels=True).classes == ["b;c", "elm", "oak, red"]
    assert not read(table("path,labels\na,red oak\nb,elm\n")).has_tags
    assert read("t.csv", multi_label=True).classes == ["elm", "red oak"]


def test_names_with_commas_do_not_become_tags_because_one_looks_like_a_list():
    names = ["crane", "heron", "crane, heron", *(f"bird {n}, Avis {n}" for n in range(20))]
    pd.DataFrame({"path": range(46), "label": names * 2}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="pass --literal-labels"):
        read("t.csv")


def test_the_option_is_refused_where_there_can_be_no_tags(photos):
    with pytest.raises(InputError, match="--multi-label is for tables"):
        read(photos, multi_label=True)


def test_columns_of_true_and_false():
    source = table("path,cat,dog\na,True,TRUE\nb,False,True\nc,true,1\n")
    assert read(source).image_tags == [["cat", "dog"], ["dog"], ["cat", "dog"]]


def test_roboflow_has_a_table_in_each_split():
    header = "filename, boat, sea, Unlabeled\n"
    texts = {
        "train": "0.png, 1, 1, 0\n1.png, 0, 1, 0\n2.png, 1, 1, 0\n",
        "valid": "0.png, 0, 0, 1\n",
    }
    for split, text in texts.items():
        write_images(text.count("\n"), f"d/{split}")
        Path(f"d/{split}/_classes.csv").write_text(header + text)
    assert read("d").image_tags == [["boat", "sea"], ["sea"], ["boat", "sea"], []]
    manifest = labelclean.export("d", format="csv", out="m").out / "manifest.csv"
    rows = pd.read_csv(manifest, dtype=str).assign(labels=["", "sea", "sea", "boat"])
    rows.drop(index=1).to_csv("m/edited.csv", index=False)
    copy = labelclean.export("m/edited.csv").out
    assert (copy / "train/_classes.csv").read_text() == header + "0.png, 0, 0, 1\n2.png, 0, 1, 0\n"
    assert (copy / "valid/_classes.csv").read_text() == header + "0.png, 1, 0, 0\n"
    assert not (copy / "train/1.png").exists()


def test_lists_of_class_numbers_are_named_and_stay_numbers():
    write_images(FEW)
    feature = {"feature": {"_type": "ClassLabel", "names": NAMES}, "_type": "List"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}
    numbers = [[np.flatnonzero(row).tolist() for row in tags[:FEW]] for tags in (NOISY, TAGS)]
    rows = {"path": [f"{n}.png" for n in range(FEW)], "labels": numbers[0]}
    pyarrow.parquet.write_table(pyarrow.table(rows, metadata=metadata), "d/t.parquet")
    copy = exported_as("d/t.parquet", TAGS[:FEW])
    assert pyarrow.parquet.read_table(copy)["labels"].to_pylist() == numbers[1]


@pytest.mark.parametrize("kind", ["lists", "arrays", "text", "rows", "flags", "bare", "matrix"])
def test_tags_in_memory(kind):
    lists, index = list(map(names_in, NOISY)), pd.RangeIndex(500, 500 + len(TAGS))
    frame = pd.DataFrame({"path": [f"{n}.png" for n in range(len(TAGS))], "tags": lists}, index)
    data = {
        "lists": frame,
        "arrays": frame.assign(tags=list(map(np.array, lists))),
        "text": frame.assign(tags=list(map(";".join, lists))),
        "rows": frame.explode("tags"),
        "flags": pd.DataFrame(NOISY.astype(int), index, NAMES),
        "bare": [np.flatnonzero(row).tolist() for row in NOISY],
        "matrix": NOISY,
    }[kind]
    reading = ReadOptions(multi_label=kind in ("flags", "matrix"))
    result = labelclean.detect(data, features=FEATURES, fix=BOTH, reading=reading)
    has_numbers = kind in ("bare", "matrix")
    right = [np.flatnonzero(row).tolist() if has_numbers else names_in(row) for row in TAGS]
    assert list(map(sorted, result.cleaned["labels"])) == right
    places = result.problems.query("status == 'wrong'").set_index("rule")["index"]
    assert places["missing-tag"] == LACKING + 500 * (not has_numbers)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda data: labelclean.detect(data, method="cl"), "--method cl needs one label"),
        (lambda data: labelclean.detect(data, action="drop"), "--action needs one label"),
        (lambda data: labelclean.train(data), "train needs one label"),
        (lambda data: labelclean.bench([data]), "bench needs one label"),
        (lambda data: labelclean.inject(data, type="asym"), "uniform, missing, spurious"),
        (lambda data: labelclean.export(data, format="folders"), "csv or parquet"),
    ],
)
def test_what_needs_one_label_refuses_tags(call, complaint):
    with pytest.raises(InputError, match=complaint):
        call(write_tags(TAGS))
