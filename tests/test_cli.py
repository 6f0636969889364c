import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from samples import blobs, write_supplied
from typer.testing import CliRunner

from labelclean.cli.app import app

COMMANDS = [command.name for command in app.registered_commands]


def run(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def imports(*words):
    """Run the real process, and return the packages that it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "labelclean", *map(str, words)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().split(".")[0] for line in log.splitlines()}


@pytest.fixture
def configured(tiny_weights):
    Path("labelclean.toml").write_text(f"weights = '{tiny_weights}'\ninput-size = 28\n")


@pytest.mark.parametrize("words", [[], ["detect"]])
def test_help_imports_nothing_heavy(words):
    loaded = imports(*words, "--help")
    assert "typer" in loaded
    assert not loaded & {"torch", "pandas", "sklearn", "numpy"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    assert f"labelclean {command}" in run(command, "--help").stdout.partition("Examples")[2]


@pytest.mark.parametrize("words", [(), ("check",)])
def test_help_shows_no_value_beside_a_flag(words):
    text = run(*words, "--help").stdout
    assert "--help" in text
    assert "<bool>" not in text


def test_a_rerun_imports_no_network_library(photos, configured):
    (photos / "red/broken.png").write_text("not an image")
    assert imports("detect", photos) & {"torch", "timm"} == {"torch"}
    os.rename(photos / "red/stray0.png", photos / "blue/stray0.png")
    assert not imports("detect", photos) & {"torch", "timm", "sklearn", "cleanlab", "faiss"}


def test_commands_chain_as_they_say_inside_a_dataset(photos, configured, monkeypatch):
    os.rename("labelclean.toml", photos / "labelclean.toml")
    monkeypatch.chdir(photos)
    injected = run("inject", "--type", "asym", "--rate", "0.1")
    assert injected.stderr.startswith("Read . (class folders): 62 samples, 3 classes")
    assert injected.stdout.splitlines()[-1] == "Next: labelclean detect labelclean-out/inject"
    detected = run("detect", "labelclean-out/inject")
    assert "Against true_label" in detected.stdout
    assert "2 of 62 labels look wrong" in run("detect").stdout


def test_json_is_alone_on_stdout_and_quiet_is_silent(photos, configured):
    summary = json.loads(run("detect", photos, "--json").stdout)
    assert summary == json.loads(Path("labelclean-out/detect/summary.json").read_text())
    assert run("detect", photos, "--quiet").output == ""


def test_labels_are_neither_markup_nor_control_codes():
    features, labels = blobs([30] * 2)
    labels[0] = 1
    rows, features = write_supplied(features, [["[/b]", "\x1b[31mx"][label] for label in labels])
    output = run("detect", rows, "--features", features).output
    assert "[/b]" in output
    assert "\\x1b[31mx" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["detect", "absent"], "absent: no such file or folder"),
        (["detect", "--bands", "red"], "--bands is 'red'"),
        (["detect", "--bands", "0,1,2"], "counted from 1"),
        (["detect", "--pixel-range", "9,1"], "the lower first"),
        (["detect", "--method", "magic"], "magic"),
        (["inject", "--rate", "30"], "from 0 to 1"),
    ],
)
def test_bad_input_exits_with_2(words, complaint):
    result = run(*words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("file", "prefix"), [("labelclean.toml", ""), ("pyproject.toml", "tool.labelclean.")]
)
def test_settings_come_from_a_file_and_the_command_line_wins(photos, file, prefix):
    lines = [
        "data = 'photos'",
        "json = true",
        "seed = 1",
        "inject.seed = 2",
        "inject.split = [8, 2]",
    ]
    Path(file).write_text("".join(f"{prefix}{line}\n" for line in lines))
    summary = json.loads(run("inject").stdout)
    assert (summary["seed"], summary["split"]) == (2, [8, 2])
    assert json.loads(run("inject", "--seed", "3").stdout)["seed"] == 3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("metod = 'cl'", "Did you mean `method`"),
        ("[demo]\nsparsity = 1", "for demo"),
        ("=", "TOML"),
    ],
)
def test_faulty_settings_are_named(text, complaint):
    Path("labelclean.toml").write_text(text)
    result = run("detect")
    assert result.exit_code == 2
    assert complaint in result.stderr


@pytest.mark.weights
def test_the_demo_finds_its_planted_errors():
    summary = json.loads(run("demo", "--json").stdout)
    assert summary["evaluation"]["f1"] > 0.95
    assert summary["estimated_noise"] == pytest.approx(0.1, abs=0.01)


def test_a_command_that_trains_leaves_quietly():
    script = (
        "import torch, labelclean.cli.app as cli; "
        "torch.optim.AdamW([torch.nn.Parameter(torch.ones(1))]); cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
