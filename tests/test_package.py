import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from packaging.requirements import Requirement
from samples import blobs, write_supplied
from typer.testing import CliRunner

from labelclean.cli.app import app
from labelclean.settings import RuleName

ROOT = Path(__file__).parents[1]
QUOTED_WORD = r"""["']([a-z-]+)["']"""
LAYERS = (
    *("__main__", "cli", "study", "api", "cleaning", "detector", "report", "rules", "regions"),
    "methods",
    *(
        "boxes",
        "probe",
        "copies",
        "formats",
        "dataset",
        "quality",
        "sampling",
        "noise",
        "search",
        "metrics",
    ),
    *("runtime", "settings", "streaming", "errors", "wording", "arrays"),
)


def test_imports_run_down_the_layers():
    upward = []
    for file in (ROOT / "labelclean").rglob("*.py"):
        layer = file.relative_to(ROOT / "labelclean").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            parts = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            inside = layer != "__init__" and parts[1:] and parts[0] == "labelclean"
            if inside and LAYERS.index(parts[1]) < LAYERS.index(layer):
                upward.append((file.name, node.module))
    assert upward == []


def test_only_its_own_module_and_the_list_of_names_know_a_rule_by_name():
    package, names = ROOT / "labelclean", set(get_args(RuleName)) - {"noise"}  # also a column
    own = {package / "settings.py", *package.glob("rules/checks/*")}
    files = [f for f in package.rglob("*") if f.suffix in (".py", ".html", ".js") and f not in own]
    quoted = {(f.name, word) for f in files for word in re.findall(QUOTED_WORD, f.read_text())}
    assert ("registry.py", "none") in quoted
    assert [(file, word) for file, word in quoted if word in names] == []


def test_a_built_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    wheel = next(tmp_path.glob("*.whl"))
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel, "site"], check=True)
    write_supplied(*blobs([20, 20]))
    script = (
        "import labelclean as l; l.detect('rows.csv', features='features.npy'); print(l.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert Path(where.strip()).parent == tmp_path / "site/labelclean"
    assert Path("site/labelclean/py.typed").exists()
    assert "Problems to decide on" in Path("labelclean-out/detect/report.html").read_text()


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_the_cpu_requirements_meet_the_projects_without_cuda(platform):
    def applying(lines):
        machine = {"sys_platform": platform, "platform_machine": "x86_64"}
        parsed = (Requirement(line) for line in lines if not line.startswith(("#", "-")))
        return {r.name: r.specifier for r in parsed if not r.marker or r.marker.evaluate(machine)}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = applying(project["dependencies"])
    listed = applying(filter(None, (ROOT / "requirements-cpu.txt").read_text().splitlines()))
    for name in ("torch", "torchvision"):
        (pin,) = listed.pop(name)
        assert pin.version in wanted.pop(name)
        assert pin.version.endswith("+cpu") == ((name, platform) == ("torch", "linux"))
    if wanted.pop("faiss-gpu", None):
        del listed["faiss-cpu"]
    assert listed == wanted


def test_the_examples_run(photos, capsys):
    runpy.run_path(str(ROOT / "examples/own_features.py"))
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) == pytest.approx(20, abs=1)
    shutil.copy(ROOT / "examples/labelclean.toml", ".")
    assert "asym" in CliRunner().invoke(app, ["inject"]).stdout
