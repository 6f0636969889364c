import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from samples import read_rows
from scenes import contents, read, write, write_dota
from typer.testing import CliRunner

import labelclean
from labelclean import InputError
from labelclean.cli.app import app
from labelclean.runtime.output import MARKER, OutputFolder


def publish(command, **files):
    with OutputFolder("out", command).publishing() as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text)


def visible():
    return {file.name: file.read_text() for file in Path("out").glob("[!.]*")}


def test_a_run_replaces_its_own_output_and_nothing_else():
    publish("inject", manifest="kept")
    publish("detect", a="old", b="old")
    Path("out/notes").write_text("mine")
    publish("detect", a="new")
    assert visible() == {"manifest": "kept", "a": "new", "notes": "mine"}
    with pytest.raises(InputError, match="did not write"):
        publish("detect", a="newer", notes="theirs")
    assert visible() == {"manifest": "kept", "a": "new", "notes": "mine"}


@pytest.mark.parametrize(
    ("fault", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), InputError)],
)
def test_a_failed_run_leaves_the_earlier_output_whole(fault, seen):
    def fail():
        with OutputFolder("out", "detect").publishing() as scratch:
            (scratch / "a").write_text("half")
            raise fault

    publish("detect", a="old")
    with pytest.raises(seen):
        fail()
    assert visible() == {"a": "old"}
    assert len(list(Path("out").iterdir())) == 2


def test_a_folder_that_cannot_be_made_asks_for_out(photos):
    Path("labelclean-out").touch()
    with pytest.raises(InputError, match="Pass --out"):
        labelclean.detect(photos)


def test_the_input_is_never_replaced(photos):
    with pytest.raises(InputError, match="this run's input"):
        labelclean.inject(labelclean.inject(photos).out)


@pytest.mark.parametrize("out", ["photos", "photos/red"])
def test_output_stays_out_of_the_class_folders(photos, out):
    with pytest.raises(InputError, match="own images"):
        labelclean.inject(photos, out=out)


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)))


@pytest.mark.parametrize("edited", ["a", "b"])
def test_an_edited_file_is_neither_replaced_nor_deleted(edited):
    publish("detect", a="old", b="old")
    before = Path("out", edited).stat()
    Path("out", edited).write_text("new")
    os.utime(Path("out", edited), ns=(before.st_atime_ns, before.st_mtime_ns))
    publish("inject", other="another command may still write here")
    kept = visible()
    with pytest.raises(InputError, match=f"edited since labelclean detect wrote it: {edited}"):
        publish("detect", a="newer")
    assert visible() == kept
    Path("out", edited).unlink()
    publish("detect", a="newer")
    assert visible()["a"] == "newer"


def test_a_folder_that_was_only_copied_is_not_edited():
    publish("detect", a="old")
    shutil.copytree(shutil.move("out", "elsewhere"), "out", copy_function=shutil.copyfile)
    publish("detect", a="new")
    assert visible() == {"a": "new"}


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_folder_of_0_3_0_is_judged_by_its_times(is_edited):
    marker = json.dumps({"format_version": 1, "files": {"a": "detect"}})
    write({"out/a": "old", f"out/{MARKER}": marker})
    os.utime("out/a", (1000 + 60 * is_edited,) * 2)
    os.utime(f"out/{MARKER}", (1001, 1001))
    if is_edited:
        with pytest.raises(InputError, match="only the files' times"):
            publish("detect", a="new")
    publish("inject", b="which writes the marker again")
    if is_edited:
        with pytest.raises(InputError, match="edited since"):
            publish("detect", a="new")
    else:
        publish("detect", a="new")
    assert visible()["a"] == ("old" if is_edited else "new")


def test_check_keeps_an_edited_verdict_and_a_saved_review(photos, tiny_weights):
    words = ["check", photos, "--select", "duplicate", "--weights", tiny_weights, "--out", "out"]
    assert run(*words).exit_code == 0
    write({"out/decisions.csv": "path,decision\nred/00.png,drop\n"})
    for _ in range(2):
        assert run(*words, "--decisions", "out/decisions.csv").exit_code == 0
    assert [row["action"] for row in read_rows(Path("out/changes.csv"))] == ["drop"]
    write({"out/summary.md": "my notes", "out/report.html": "my page"})
    result = run(*words)
    assert (result.exit_code, "report.html, summary.md" in result.stderr) == (2, True)
    assert (visible()["summary.md"], visible()["report.html"]) == ("my notes", "my page")
    assert "decisions.csv" in visible()


@pytest.mark.parametrize("moved_to", ["blue/mine.png", "purple/00.png"])
def test_an_export_whose_images_were_sorted_by_hand_is_refused(photos, moved_to):
    labelclean.export(photos, out="out")
    write({"out/decisions.csv": "", "out/red/Thumbs.db": "", "out/runs/weights.pt": ""})
    labelclean.export(photos, out="out")
    Path("out/purple").mkdir()
    shutil.move("out/red/00.png", f"out/{moved_to}")
    with pytest.raises(InputError, match=f"edited since.*{moved_to}"):
        labelclean.export(photos, out="out")


def test_an_export_never_replaces_what_its_input_links_to(photos):
    labelclean.export(photos, out="a")
    labelclean.export("a", link=True, out="b")
    for link in (False, True):
        with pytest.raises(InputError, match="this run's input"):
            labelclean.export("b", link=link, out="a")
    assert contents("a") == contents("b") == contents(photos)


def test_an_export_never_replaces_a_link_on_the_way_to_its_input(photos):
    labelclean.export(photos, link=True, out="a")
    Path("b/red").mkdir(parents=True)
    Path("b/red/00.png").symlink_to("../../a/red/01.png")
    with pytest.raises(InputError, match="this run's input"):
        labelclean.export("b", out="a")


def test_nothing_is_deleted_through_a_linked_folder(photos):
    labelclean.export(photos, out="out")
    shutil.move("out/red", "mine")
    Path("out/red").symlink_to("../mine")
    with pytest.raises(InputError, match="did not write"):
        labelclean.export(photos, format="csv", out="out")
    assert contents("mine") == contents(photos / "red")


@pytest.mark.parametrize("step", range(1, 7))
def test_ctrl_c_in_the_last_move_leaves_one_whole_export(step, monkeypatch):
    source, replace, calls = write_dota(Path("d")), os.replace, iter(range(1, 99))

    def interrupted(*paths):
        if next(calls) == step:
            raise KeyboardInterrupt
        replace(*paths)

    new = contents(labelclean.export(source, out="expected").out)
    old = contents(labelclean.export(source, format="yolo", out="out").out)
    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        labelclean.export(source, out="out")
    assert contents("out") == (old if step == 1 else new)


_KILLED = """
import os, signal
from pathlib import Path
from labelclean.runtime.output import OutputFolder

replace = os.replace
def fatal(source, target):
    replace(source, target)
    if Path(target) == Path("out/blue"):
        os.kill(os.getpid(), signal.SIGKILL)
os.replace = fatal
with OutputFolder("out", "export").publishing() as scratch:
    for name in ("blue", "red"):
        (scratch / name).mkdir()
        (scratch / name / "a.png").write_text("new")
"""


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_killed_export_is_not_read_and_the_next_clears_it_away(photos):
    labelclean.export(photos, out="out")
    assert subprocess.run([sys.executable, "-c", _KILLED]).returncode == -signal.SIGKILL
    assert len([*Path("out").glob("INCOMPLETE*"), *Path("out").glob(".unfinished*")]) == 2
    for data in ("out", "out/blue"):
        with pytest.raises(InputError, match="is incomplete"):
            read(data)
    labelclean.export(photos, out="out")
    assert contents("out") == contents(photos)
    assert [file.name for file in Path("out").glob(".*")] == [MARKER]


def test_a_live_runs_scratch_folder_is_left_alone():
    with OutputFolder("out", "detect").publishing() as scratch:
        (scratch / "a").write_text("slow")
        publish("inject", b="quick")
    assert visible() == {"a": "slow", "b": "quick"}


@pytest.mark.parametrize("command", ["export", "inject", "detect", "check"])
@pytest.mark.parametrize("out", ["loop", "loop/inner"])
def test_a_looping_link_as_out_is_named(photos, command, out):
    Path("loop").symlink_to("loop")
    result = run(command, photos, "--out", out)
    assert (result.exit_code, result.stderr.count("in a circle")) == (2, 1)
