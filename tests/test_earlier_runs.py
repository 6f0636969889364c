"""Neither an earlier run's output nor its verdict is silently mistaken for something else."""

import json
import re
import shlex
from pathlib import Path

import pytest
from samples import read_rows
from typer.testing import CliRunner

from labelclean.cli.app import app

CLEANED = str(Path("labelclean-out/detect/cleaned.csv"))


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def meant(result):
    found = re.search("You probably meant: labelclean (.*)", result.stderr)
    return found and shlex.split(found[1])


@pytest.fixture(params=["in the dataset", "in the settings"])
def unnamed(request, photos, tiny_weights, monkeypatch):
    """Arrange that commands find the photos without being told."""
    settings = f"weights = '{tiny_weights}'\ninput-size = 28\n"
    if request.param == "in the dataset":
        monkeypatch.chdir(photos)
    else:
        settings += "data = 'photos'\n"
    Path("labelclean.toml").write_text(settings)
    return "." if request.param == "in the dataset" else "photos"


def test_a_bare_detect_after_inject_names_the_planted_manifest(unnamed):
    assert meant(run("detect")) is None
    assert meant(run("inject", "--rate", "0.1")) is None
    bare = run("detect", "--seed", "3", "--input-format", "folders")
    assert "without the 6 wrong labels that inject planted" in bare.stderr
    assert "2 of 62 labels look wrong" in bare.stdout
    assert meant(bare) == ["detect", str(Path("labelclean-out/inject")), "--seed", "3"]
    followed = run(*meant(bare))
    assert "Against true_label" in followed.stdout
    assert meant(followed) is meant(run("detect", unnamed)) is None
    assert meant(run("check", "--select", "duplicate"))[0] == "check"


def test_a_bare_export_names_the_latest_manifest(unnamed):
    run("inject", "--rate", "0.1")
    run("detect", "labelclean-out/inject", "--out", "mine")
    assert meant(run("export", "--format", "csv"))[1] == str(Path("mine/cleaned.csv"))
    run("detect", unnamed)
    bare = run("export", "--format", "csv")
    assert "without the 2 changes that detect made" in bare.stderr
    assert meant(bare) == ["export", CLEANED, "--format", "csv"]
    assert meant(run(*meant(bare))) is None
    assert len(read_rows("labelclean-out/export/manifest.csv")) == 60


def test_a_named_original_is_questioned_only_if_it_is_merely_copied(unnamed):
    run("detect")
    assert meant(run("export", unnamed)) == ["export", CLEANED]
    assert meant(run("export", unnamed, "--format", "csv")) is None
    run("detect", "--fix", "none")
    assert meant(run("export")) is None


def test_a_run_on_other_data_or_a_damaged_record_says_nothing(photos, tiny_weights):
    Path("labelclean.toml").write_text(f"weights = '{tiny_weights}'\ninput-size = 28\n")
    run("detect", photos)
    run("export", CLEANED, "--out", "copy")
    assert meant(run("export", "copy")) is None
    Path("labelclean-out/detect/summary.json").write_text("[")
    result = run("export", photos)
    assert (result.exit_code, meant(result)) == (0, None)


def test_the_other_outputs_are_not_taken_for_the_cleaned_data(unnamed):
    run("detect")
    for name, status in {"problems.csv": 2, "changes.csv": 2, "": 2, "findings.csv": 0}.items():
        result = run("export", Path("labelclean-out/detect", name))
        assert (result.exit_code, meant(result)) == (status, ["export", CLEANED])


@pytest.fixture
def gate(photos, tiny_weights):
    words = ["check", photos, "--select", "duplicate", "--weights", tiny_weights, "--out", "out"]
    assert run(*words).exit_code == 0
    return words


@pytest.mark.parametrize("fault", ["--baseline=absent.txt", "--no-such-option"])
def test_a_stopped_run_leaves_no_pass_and_keeps_the_review(gate, fault):
    page, cleaned = Path("out/report.html").read_text(), Path("out/cleaned.csv").read_bytes()
    assert "Passed" in page
    for _ in range(2):
        assert run(*gate, fault).exit_code == 2
    assert [file for file in Path("out").iterdir() if "Passed" in file.read_text()] == []
    marked = Path("out/report.html").read_text()
    assert marked.count("No verdict") == marked.count("has not finished") == 1
    assert 'gate passed"' not in marked
    assert marked.partition("</section>")[2] == page.partition("</section>")[2]
    assert "from an earlier run" in Path("out/UNFINISHED.txt").read_text()
    assert Path("out/cleaned.csv").read_bytes() == cleaned

    assert run(*gate).exit_code == 0
    assert Path("out/report.html").read_text() == page
    assert not Path("out/UNFINISHED.txt").exists()


def test_the_verdict_in_a_report_of_0_3_0_is_withdrawn_and_no_foreign_file_changes(gate):
    old = '<details class="panel gate">\n<summary>Passed: 0 errors</summary>\n</details>'
    Path("out/report.html").write_text(old)
    marker = Path("out/.labelclean-output")
    marker.write_text(json.dumps({"files": json.loads(marker.read_text())["files"]}))
    Path("out/UNFINISHED.txt").write_text("mine")
    Path("other").mkdir()
    Path("other/report.html").write_text(old)
    for out in ("out", "other"):
        assert run("check", "absent", "--out", out).exit_code == 2
    assert "<summary>No verdict" in Path("out/report.html").read_text()
    assert Path("out/UNFINISHED.txt").read_text() == "mine"
    assert Path("other/report.html").read_text() == old


def test_a_folder_that_inject_and_detect_share_stays_a_dataset(photos, tiny_weights):
    assert run("inject", photos, "--out", "both").exit_code == 0
    for _ in range(2):
        result = run(
            "detect", "both", "--out", "both", "--weights", tiny_weights, "--input-size", 28
        )
        assert "Against true_label" in result.stdout
