import errno
from pathlib import Path

import pytest

import labelclean
from labelclean import InputError
from labelclean.runtime.output import OutputFolder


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
