import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from detectors import BACKBONE
from drawn_boxes import KnowingFinder, draw_scenes
from hypothesis import settings
from masked import NearestMedian
from pages import settled
from playwright.sync_api import sync_playwright
from safetensors.torch import save_file
from samples import tiny_transformer, write_classes
from scenes import read, write_dota

import labelclean
from labelclean import DetectorOptions, EmbedOptions
from labelclean.boxes import KINDS, BoxFindings
from labelclean.cleaning import box_check
from labelclean.detector.recipes import PRESETS
from labelclean.detector.training import runs
from labelclean.rules.rule import NOT_APPLICABLE

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

BROWSER = os.environ.get("LABELCLEAN_TEST_BROWSER") or next(
    filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Keep every test's outputs and cache inside its own folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LABELCLEAN_CACHE_DIR", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def without_box_models(monkeypatch):
    """Training them takes seconds, so only the tests on faulty boxes do."""
    unchecked = BoxFindings(not_checked=dict.fromkeys(KINDS, NOT_APPLICABLE))
    monkeypatch.setattr(box_check, "check_boxes", lambda *given, **options: unchecked)


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    """The rows of twelve scenes, whose boxes are all right."""
    return draw_scenes(tmp_path_factory.mktemp("drawn"), count=12)


@pytest.fixture
def finder(drawn, without_box_models, monkeypatch):
    monkeypatch.setattr(box_check, "check_boxes", finder := KnowingFinder(drawn))
    return finder


@pytest.fixture
def plain_head(monkeypatch):
    monkeypatch.setattr("labelclean.regions.segmenter.Head", NearestMedian)


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """Random weights in DINOv2's layout. They tell colours apart, and need no download."""
    file = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(tiny_transformer().state_dict(), file)
    return file


@pytest.fixture
def embedding(tiny_weights, tmp_path):
    return EmbedOptions(weights=tiny_weights, input_size=28, cache_dir=tmp_path / ".cache")


@pytest.fixture
def photos(tmp_path):
    """Three classes of 20. Two blue pictures are in `red`."""
    return write_classes(tmp_path / "photos", misfiled=2)


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Open reports offline. Any error in a page, or request that leaves it, fails the test."""
    context, faults = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or faults.append(r.url)
    )

    def open_report(result):
        page.goto((result.out / "report.html").resolve().as_uri())
        return settled(page)

    yield open_report
    context.close()
    assert faults == []


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Random weights, which tell colours apart and need no download."""
    file = tmp_path_factory.mktemp("backbone") / "backbone.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model(BACKBONE, zero_init_last=False).state_dict(), file)
    return EmbedOptions(backbone=BACKBONE, weights=file, device="cpu")


@pytest.fixture
def without_plots(monkeypatch):
    """An epoch's plot takes longer than the epoch. `trained` has a real one."""
    monkeypatch.setattr(runs, "training_curves", lambda *curves: b"")


@pytest.fixture
def narrow(without_plots, monkeypatch):
    """Smaller heads than the presets' own, which `trained` keeps."""
    small = {"pyramid_width": 24, "head_width": 64, "proposals": 60, "regions": 48}
    for name, preset in PRESETS.items():
        narrowed = replace(preset, architecture=replace(preset.architecture, **small))
        monkeypatch.setitem(PRESETS, name, narrowed)


@pytest.fixture
def train(backbone, narrow):
    write_dota(Path("d"), scenes=4)

    def start(data="d", epochs=2, embedding=backbone, **options):
        options = {"val": "d", "out": "run", "detector": DetectorOptions(epochs=epochs)} | options
        return labelclean.train_det(data, embedding=embedding, **options)

    return start


@pytest.fixture(scope="session")
def trained(backbone, tmp_path_factory):
    root = write_dota(tmp_path_factory.mktemp("trained") / "d")
    options = DetectorOptions(epochs=8, learning_rate=2e-3, scale=1)
    # Listed under eight names, the scenes make epochs long enough to be worth validating.
    rows = read(root).to_rows()
    rows["path"] = [str(root.resolve() / path) for path in rows["path"]]
    for number in range(4):
        shutil.copytree(root / "images", root.parent / f"copy{number}")
    copies = [rows.assign(path=rows["path"].str.replace("d/images", f"copy{n}")) for n in range(4)]
    pd.concat(copies).to_csv(root.parent / "rows.csv", index=False)
    return root, labelclean.train_det(
        root.parent / "rows.csv",
        val=root,
        out=root.parent / "run",
        detector=options,
        embedding=replace(backbone, cache_dir=root.parent / "cache"),
    )
