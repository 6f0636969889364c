import shutil
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
from tables import NAMES, put, put_images, put_shard, put_workbook, read, samples
from test_tables import put_scene

import labelclean
from labelclean import InputError
from labelclean.dataset.contents import read_bytes
from labelclean.dataset.tabular import write_exact
from labelclean.formats.objects import Box, Edit, NewBox, Patch
from labelclean.formats.tables import box_writing, formulas

KINDS = [n % 3 for n in range(42)]
GIVEN = [(kind + 1) % 3 if n in (4, 20) else kind for n, kind in enumerate(KINDS)]


def pictures(folder):
    for n, kind in enumerate(KINDS):
        put(f"d/{folder}/{n}.png", kind=kind)


def lines(header, row):
    rows = (
        row.format(n=n, number=k, name=NAMES[k], on=[int(k == c) for c in range(3)])
        for n, k in enumerate(GIVEN)
    )
    return "".join(f"{line}\n" for line in (header, *rows) if line)


def kaggle():
    pictures("train_images")
    put("d/train.csv", lines("id,label,source", "{n},{name},lab"))


def image_folder():
    pictures("train")
    put("d/train/metadata.jsonl", lines("", '{{"file_name": "{n}.png", "label": {number}}}'))


def parquet():
    put_shard("d/data/train-00000-of-00002.parquet", KINDS[:18], GIVEN[:18])
    put_shard("d/data/train-00001-of-00002.parquet", KINDS[18:], GIVEN[18:], stored="")


def roboflow():
    pictures("train")
    put(
        "d/train/_classes.csv",
        lines("filename, blue, green, red", "{n}.png, {on[0]}, {on[1]}, {on[2]}"),
    )


def caffe():
    pictures("my images")
    put("d/train.txt", lines("", "my images/{n}.png {number}"))
    put("d/classes.txt", "\n".join(NAMES))


def workbook():
    pictures("images")
    put_workbook(
        "d/m.xlsx", Data=[["file", "class"], *([f"{n}.png", k] for n, k in enumerate(GIVEN))]
    )


@pytest.mark.parametrize("write", [kaggle, image_folder, parquet, roboflow, caffe, workbook])
def test_the_loop_from_detect_through_export_to_check(write, embedding):
    write()
    before = {file: file.read_bytes() for file in Path("d").rglob("*") if file.is_file()}
    found = labelclean.detect("d", embedding=embedding, action="relabel")
    assert found.summary["relabelled"]
    assert (found.out / "report.html").read_text().count("data:image/jpeg") >= 2
    shutil.rmtree(".cache")
    copy = labelclean.export(found.out / "cleaned.csv")
    assert copy.summary["changes"] == 2
    assert {Path("d", f.relative_to(copy.out)) for f in copy.out.rglob("[!.]*.*")} <= set(before)
    kinds, corrected = (
        dict(zip(map(read_bytes, read("d").files), KINDS, strict=True)),
        read(copy.out),
    )
    assert len(corrected) == len(KINDS) - found.summary["dropped"]
    assert corrected.labels.tolist() == [kinds[read_bytes(file)] for file in corrected.files]
    assert labelclean.check(copy.out, embedding=embedding).passed
    assert all(file.read_bytes() == content for file, content in before.items())


def corrected(data="d", drop=(), format="source", relabel=None, **options):
    """Export a manifest in which some rows are gone, and some have other labels."""
    rows = read(data, **options).to_rows(Path("run"))
    for row, label in (relabel or {}).items():
        rows.loc[row, "label"] = label
    Path("run").mkdir(exist_ok=True)
    write_exact(rows.drop(index=list(drop)), Path("run/edited.csv"))
    return labelclean.export("run/edited.csv", out="out", format=format)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "t.csv",
            '\ufeffTitle\r\nid;label;note\r\na;x;"a\r\nb;"\r\n\r\nb;y;"q""r"\r\nc;x; 5" \r\n',
            '\ufeffTitle\r\nid;label;note\r\n\r\nb;"z;1";"q""r"\r\nc;x; 5" \r\n',
        ),
        ("t.csv", 'id, label\na, x\nb, "y"\nc, x', 'id, label\nb, "z;1"\nc, x'),
        ("t.txt", "\ufeffa.png x\r\nb.png\ty \r\nc.png x", "\ufeffb.png\tz;1 \r\nc.png x"),
        (
            "t.jsonl",
            '{"id":"a","label":["x"]}\n{"id":"b","label":["y"],"é":1}\n{"id":"c"}',
            '{"id":"b","label":["z;1"],"é":1}\n{"id":"c"}',
        ),
    ],
)
def test_every_other_byte_is_kept(name, before, after):
    put_images("d/pics/a.png", "d/pics/b.png", "d/pics/c.png", "d/test/u.png")
    put(f"d/{name}", before)
    out = corrected(drop=[0], relabel={1: "z;1"}).out
    assert (out / name).read_bytes() == after.encode()
    assert sorted(file.name for file in out.rglob("*.png")) == ["b.png", "c.png", "u.png"]


def test_parquet_keeps_its_schema_and_its_card_follows():
    shard = "data/train-00000-of-00001.parquet"
    put_shard(f"d/{shard}", [0, 1, 2, 0])
    put_shard("d/data/test-00000-of-00001.parquet", [0, 1, 2, 0])
    splits = "  - name: train\n    num_examples: {}\n  - name: test\n    num_examples: 4\n"
    card = f"---\ndataset_info:\n  splits:\n{splits}---\n# Shapes: [a\n"
    put("d/README.md", card.format(4))
    out = corrected(drop=[5], relabel={4: "red", 7: ""}).out
    old, new = (pyarrow.parquet.read_table(root / shard) for root in (Path("d"), out))
    assert new.schema.equals(old.schema, check_metadata=True)
    assert new["label"].to_pylist() == [2, 2, -1]
    assert new.drop_columns("label") == old.drop_columns("label").take([0, 2, 3])
    assert (out / "README.md").read_text() == card.format(3)
    with pytest.raises(InputError, match="has no class 'pink'"):
        corrected(relabel={0: "pink"})
    assert len(list(corrected(format="folders").out.glob("*/*/*.png"))) == 8


def test_a_workbook_keeps_its_other_sheets_and_text_stays_text():
    rows = [["Title"], ["path", "label", "n"], *([f"{n}.png", n, n] for n in range(6))]
    put_workbook("d/m.xlsx", Notes=[["Read me", "=1+1"]], Data=rows)
    result = corrected("d/m.xlsx", drop=[0, 2, 5], relabel={1: "=A1", 3: "01", 4: "7"})
    sheets = {s.title: list(s.values) for s in openpyxl.load_workbook("out/m.xlsx", data_only=True)}
    assert sheets["Data"][2:] == [("1.png", "=A1", 1), ("3.png", "01", 3), ("4.png", 7, 4)]
    assert sheets["Notes"][0][0] == "Read me"
    assert openpyxl.load_workbook("out/m.xlsx")["Notes"]["B1"].value == "=1+1"
    assert not any("formulas" in warning for warning in result.summary["warnings"])


def test_the_options_of_reading_need_not_be_repeated():
    put_images("far/a.png", "far/b.png")
    put("d/t.csv", "pic,dx,sex\na,x,f\nb,y,m\n")
    result = corrected("d/t.csv", relabel={0: "y"}, images="far", label_column="dx")
    out = result.out
    assert result.summary["column_options"] == ["--label-column", "dx"]
    assert samples(out, label_column="dx") == [
        ("out/images/a.png", "y", "train"),
        ("out/images/b.png", "y", "train"),
    ]
    put("d/t.csv", "pic,dx,sex\nb,y,m\na,x,f\n")
    with pytest.raises(InputError, match=r"t\.csv changed after"):
        labelclean.export("run/edited.csv", out="again")


def test_a_table_of_boxes_is_patched():
    for name in "abc":
        put_scene(f"d/train/{name}.png")
    rows = [
        "a.png,1,1,9,9,car",
        "b.png,,,,,",
        "a.png,2,2,8.50,8,bus",
        "c.png,1,1,9,9,car",
        "a.png,3,3,7,7,bus",
    ]
    put("d/train/_annotations.csv", "\r\n".join(rows))
    out = corrected(drop=[0, 4], relabel={1: "car"}).out
    kept = "b.png,,,,,\r\na.png,2,2,8.50,8,car\r\na.png,3,3,7,7,bus"
    assert (out / "train/_annotations.csv").read_bytes() == kept.encode()
    assert sorted(file.name for file in out.rglob("*.png")) == ["a.png", "b.png"]


def test_boxes_are_moved_and_added_in_the_tables_convention():
    put_scene("d/a.png")
    put("d/t.csv", "path,label,cx,cy,w,h\na.png,car,.5,.5,.2,.2\na.png,bus,.1,.1,.1,.1\n")
    dataset = read()
    new = NewBox(
        Box("van", [10, 10, 30, 10, 30, 20, 10, 20], [], False, False), dataset.files[0], "2"
    )
    patch = Patch(dataset.annotation_files()[0], {"3": Edit(moved=new)}, [new])
    assert box_writing.patch(b"", patch, dataset).decode().splitlines()[1:] == [
        "a.png,car,.5,.5,.2,.2",
        "a.png,van,0.2,0.3,0.2,0.2",
        "a.png,bus,0.2,0.3,0.2,0.2",
    ]


def test_a_patch_holds_the_changed_rows():
    put_images("d/pics/a.png", "d/pics/b.png")
    put("d/t.csv", "id,label\na,x\nb,y\n")
    patch = corrected(relabel={1: "x"}, format="patch").out / "changes.patch"
    assert (
        patch.read_text()
        == "--- a/t.csv\n+++ b/t.csv\n@@ -1,3 +1,3 @@\n id,label\n a,x\n-b,y\n+b,x\n"
    )


def test_a_box_that_was_moved_in_the_source_since_is_not_moved_back():
    put_scene("d/a.png")
    put("d/t.csv", "a.png,1,1,9,9,car\na.png,2,2,8,8,bus\n")
    corrected()
    put("d/t.csv", "a.png,1,1,19,19,car\na.png,2,2,8,8,bus\n")
    with pytest.raises(InputError, match=r"t\.csv changed after"):
        labelclean.export("run/edited.csv", out="again")


def test_wrong_boxes_get_their_likely_class_in_a_table(embedding):
    rows = []
    for n, kind in enumerate(KINDS):
        put(f"d/{n}.png", kind=kind)
        rows.append(f"{n}.png,1,1,15,15,{NAMES[GIVEN[n]]}\n")
    put("d/_annotations.csv", "".join(rows))
    found = labelclean.detect("d", embedding=embedding)
    copy = labelclean.export(found.out / "cleaned.csv").out
    assert read(copy).labels.tolist() == KINDS
    assert labelclean.check(copy, embedding=embedding).passed


def test_a_shard_may_be_a_link_into_a_cache():
    put_shard("blobs/0a1b", [0, 1, 2])
    Path("d").mkdir()
    Path("d/train.parquet").symlink_to("../blobs/0a1b")
    out = corrected("d/train.parquet", drop=[1]).out
    assert read(out).classes == ["blue", "red"]


def put_formulas():
    """Write a workbook with the results that Excel would have stored."""
    rows = [[f'=C{n + 2}&".png"', "red", n, f"=C{n + 2}*2", f"=C{n + 1}"] for n in range(4)]
    results = [[f"{n}.png", "red", n, 2 * n, n - 1] for n in range(4)]
    header = ["path", "label", "n", "twice", "above"]
    sums = ["=SUM('My data'!$C$2:C5)", "=COUNTA('My data'!B:B)>1", "=\"C5<\"&'My data'!C5"]
    put_workbook("f.xlsx", **{"My data": [header, *rows], "Sums": [sums]})
    put_workbook("v.xlsx", **{"My data": [header, *results], "Sums": [[6, True, "C5<3"]]})
    put_images(*(f"d/{n}.png" for n in range(4)))
    with open("d/m.xlsx", "wb") as out:
        formulas.save_with_results(*map(openpyxl.load_workbook, ("f.xlsx", "v.xlsx")), out)


def test_formulas_follow_their_rows_and_keep_their_results():
    put_formulas()
    result = corrected("d/m.xlsx", drop=[1], relabel={2: "blue"})
    book, values = (openpyxl.load_workbook("out/m.xlsx", data_only=only) for only in (False, True))
    assert list(book["My data"].values)[2:] == [
        ("2.png", "blue", 2, "=C3*2", 1),
        ("3.png", "red", 3, "=C4*2", "=C3"),
    ]
    assert list(book["Sums"].values) == [
        ("=SUM('My data'!$C$2:C4)", "=COUNTA('My data'!B:B)>1", "=\"C5<\"&'My data'!C4")
    ]
    assert list(values["My data"].values)[3] == ("3.png", "red", 3, 6, 2)
    assert list(values["Sums"].values) == [(6, True, "C5<3")]
    assert book.calculation.fullCalcOnLoad
    assert any("some formulas replaced" in warning for warning in result.summary["warnings"])


def test_the_copy_is_checked_with_the_box_format_of_its_source():
    put_scene("d/a.png")
    put("d/t.csv", "path,label,bbox\na.png,red,20 20 30 30\na.png,blue,21 21 30 30\n")
    summary = corrected(relabel={0: "blue"}, box_format="cxcywh").summary
    assert summary["column_options"] == ["--box-format", "cxcywh"]
