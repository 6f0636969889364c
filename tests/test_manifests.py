import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import Listener, read_rows

from labelclean import InputError, ReadOptions
from labelclean.dataset.tabular import write_exact, write_for_spreadsheet
from labelclean.formats import read_dataset
from labelclean.formats.tables.tags import compound_labels

CLEAN = [["a.jpg", "01"], ["b c.jpg", "NA"], ["d.jpg", "1"]]


def read(content=None, name="m.csv", **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(name, ReadOptions(**options), Listener())


@pytest.mark.parametrize(
    "content",
    [
        "path,label\na.jpg,01\nb c.jpg,NA\nd.jpg,1",
        "\ufeffPath;LABEL\r\na.jpg;01\r\nb c.jpg;NA\r\nd.jpg;1\r\n",
        "path\tlabel\ra.jpg\t01\rb c.jpg\tNA\rd.jpg\t1\r",
        "My labels, 2026, final\n\npath,label\na.jpg,01\n,\n\nb c.jpg,NA\nd.jpg,1\n,\n",
        "sep=;\nFile Name;Category;;\na.jpg;01;;\nb c.jpg;NA;;\nd.jpg;1;;\n",
        'image, class\na.jpg, 01\nb c.jpg, "NA"\nd.jpg, 1\n',
        '"path","label"\n"a.jpg","01"\n"b c.jpg","NA"\n"d.jpg","1"\n',
        "path,label\na.jpg,01\npath,label\nb c.jpg,NA\nd.jpg,1",
        "path,label\na.jpg,01,\nb c.jpg,NA,\nd.jpg,1,\n",
    ],
)
def test_a_table_as_people_save_it(content):
    assert read(content).to_rows().to_dict("split")["data"] == CLEAN


def test_json_lines():
    lines = '{"path":"a.jpg","label":"01"}\n\n{"path":"b c.jpg","label":["NA"]}\n'
    assert (
        read(lines + '{"path":"d.jpg","label":1}', "m.jsonl").to_rows().to_numpy().tolist() == CLEAN
    )


def test_whole_numbers_in_parquet_stay_whole_beside_a_gap():
    labels = pd.array([1, None], dtype="Int64")
    pd.DataFrame({"path": ["a", "b"], "label": labels}).set_index("path").to_parquet("m.parquet")
    assert read(name="m.parquet").to_rows()["label"].tolist() == ["1", ""]


def test_named_columns_win_and_nothing_is_lost():
    dataset = read("pic,label,grade\na.jpg,old,good\n", path_column="pic", label_column="Grade")
    assert dataset.to_rows().iloc[0].to_dict() == {
        "path": "a.jpg",
        "input_label": "old",
        "label": "good",
    }


def test_paths_from_other_systems():
    Path("sub").mkdir()
    stored = Path("sub", unicodedata.normalize("NFD", "café.jpg"))
    stored.touch()
    written = unicodedata.normalize("NFC", ".\\sub\\café.jpg ")
    assert Path(read(f"path,label\n{written},x\n").files[0]).samefile(stored)


def test_paths_still_hold_from_an_output_folder():
    Path("data").mkdir()
    dataset = read("path,label\nsub/a.jpg,x\n/abs/b.jpg,y\n", "data/m.csv")
    assert dataset.to_rows(Path("out/run"))["path"].tolist() == [
        "../../data/sub/a.jpg",
        "/abs/b.jpg",
    ]


def test_split_names_are_understood_and_kept():
    dataset = read("path,label,Split\na,x,Training\nb,x,valid\nc,x,TEST\nd,x,\n")
    assert dataset.splits.tolist() == [0, 1, 2, 0]
    assert dataset.to_rows()["split"].tolist() == ["Training", "valid", "TEST", ""]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "no rows"),
        ("path,label\n", "no rows"),
        ('path,label,note\na,x,"big\nb,y,\nc,z,5" wide\n', "m.csv:2: a quotation mark"),
        ('path,label,note\na,x,"two\nlines"\nb,1.jpg,y,\n', "m.csv:4: more values"),
        ("path,label,label2\na,x,y\n", "label, label2 could each be"),
        ("path,label\n../a\0,x\n", "m.csv:2: the path"),
        ("pic,grade\na,b\n", "header has: pic, grade.*--path-column"),
        ("path,class,category\na,b,c\n", "class, category could each be.*--label-column"),
        ("path,label,label\na,b,c\n", "several columns"),
        ("path,label\na,cat\nb,dog\n./a,dog\n", r"(?s)m.csv:2: a .*m.csv:4: .*Several labels"),
        ("path,label\na,cat\nb,cat;dog\n", r"(?s)m.csv:3: .*Several labels"),
        ("title\npath,label\na,cat\nb,cat,dog\n", r"(?s)m.csv:4: more values.*Several labels"),
        ("path,label\n,cat\nb,dog\n,dog\n", r"(?s)m.csv:2: the path is ''.*m.csv:4"),
        ("path,label,split\na,cat,fold1\n", "m.csv:2: the split is 'fold1'"),
        ("id,path,label\n7,a,cat\n7,b,cat\n", "m.csv:2: the id is '7'"),
        ('path,label\na,"cat\nb,dog\n', "quotation mark"),
        ("path,label\ncafé,x\n".encode("cp1252"), "UTF-8"),
        ("path,label\na,x\n".encode("utf-16"), "UTF-8"),
        ("path,label,x1,y1,x2,y2,x3,y3,x4,y4\na,x,0,0,1,0,1,1,0,\n", "m.csv:2: y4 is ''"),
    ],
)
def test_faults_are_named(content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(content)


@pytest.mark.parametrize(
    ("labels", "compound"),
    [
        (["tench, Tinca tinca", "orange", "juice", "orange juice", "a/b"], []),
        (["cat", "dog", "cat, dog", "cat|bird"], ["cat, dog", "cat|bird"]),
        (["['a', 'b']"], ["['a', 'b']"]),
        (["animal|cat", "animal|dog", "plant|fern"], []),
        (["cat|dog", "dog|bird"], ["cat|dog", "dog|bird"]),
        (["fig", "pear", "plum", "juice", "fig juice", "pear juice", "plum juice"], []),
        (["a", "b", "c", "a b", "b c", "a c"], ["a b", "b c", "a c"]),
    ],
)
def test_lists_of_labels_are_told_from_names(labels, compound):
    assert compound_labels(labels) == compound


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.sampled_from("a,;\"' \t\r\n=é\\<0")), min_size=1, max_size=5))
def test_any_text_survives_a_manifest(notes):
    paths = [f"{row}.jpg" for row in range(len(notes))]
    write_exact(pd.DataFrame({"path": paths, "label": "x", "note": notes}), Path("m.csv"))
    assert read().to_rows()["note"].tolist() == notes


def test_formulas_are_escaped_for_spreadsheets_and_numbers_are_not():
    cells = ["=1+1", "+a", "-b", "@c", " =d", "-1.5", "plain"]
    write_for_spreadsheet(pd.DataFrame({"=h": cells}), Path("f.csv"))
    expected = ["'=1+1", "'+a", "'-b", "'@c", "' =d", "-1.5", "plain"]
    assert [row["'=h"] for row in read_rows("f.csv")] == expected


def test_names_that_look_like_lists_can_be_insisted_on():
    assert read('path,label\na,"[0,10]"\n', literal_labels=True).classes == ["[0,10]"]


def test_nested_json_passes_through():
    row = (
        read('{"path": "a", "label": 1, "box": [1, 2.5], "one": [3]}', "m.jsonl").to_rows().iloc[0]
    )
    assert row.tolist() == ["a", "1", "[1, 2.5]", "[3]"]
