"""The report in a real browser."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from samples import COLOURS, blobs, mislabel, picture, read_rows, write_classes, write_supplied
from scenes import contents

import labelclean

BROWSER = os.environ.get("LABELCLEAN_TEST_BROWSER") or next(
    filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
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
        page.locator("#review").scroll_into_view_if_needed()
        return page

    yield open_report
    context.close()
    assert faults == []


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def save(page, file="decisions.csv"):
    with page.expect_download() as download:
        press(page, "s")
    assert download.value.suggested_filename == "decisions.csv"
    download.value.save_as(file)
    return pd.read_csv(file, keep_default_na=False)


def shown(page):
    return page.locator(".suspect:not([hidden])")


@pytest.fixture
def noisy():
    features, truth = blobs([60] * 3)
    labels = np.array(["a", "b", "c"])[mislabel(truth, 0.15)]
    write_supplied(features, labels, split=["train", "train", "val"] * 60)
    return labelclean.detect("rows.csv", features="features.npy")


def test_the_round_trip_from_detect_to_export(visit, embedding):
    photos, rng = write_classes(Path("photos"), count=30), np.random.default_rng(1)
    for number in range(4):
        picture(COLOURS["blue"], rng).save(photos / f"red/stray{number}.png")
    first = labelclean.detect(photos, embedding=embedding)
    kept, relabelled, dropped, other = (Path(path).name for path in first.findings["path"][:4])
    page = visit(first)
    card = shown(page).first
    expect(card.locator(".side")).to_contain_text(["Labelled red", "Looks like blue"])
    pictures = card.locator(".picture").evaluate_all(
        "all => all.map(p => getComputedStyle(p).backgroundImage)"
    )
    assert len({url for url in pictures if "data:image/jpeg" in url}) == 7

    card.click()
    press(page, "k r k u d")
    expect(page.locator("#progress")).to_have_text("3 of 12 decided")
    page.reload()
    expect(page.locator(".suspect output").nth(1)).to_have_text("Now blue")
    assert save(page)["decision"].tolist() == ["keep", "relabel", "drop"]

    page = visit(labelclean.detect(photos, embedding=embedding, decisions="decisions.csv"))
    expect(shown(page).first).to_contain_text(other)
    shown(page).first.click()
    press(page, "o")
    page.keyboard.type("purple\n")
    expect(page.locator("#chooser")).to_be_visible()
    page.fill("#new-label", "green")
    press(page, "Enter")
    expect(page.locator("#progress")).to_have_text("1 of 12 decided")
    assert len(save(page)) == 4

    last = labelclean.detect(photos, embedding=embedding, decisions="decisions.csv")
    assert last.summary["flagged"] == 0
    exported = contents(labelclean.export(last.out / "cleaned.csv").out)
    strays = {name for name in exported if "stray" in name}
    assert strays == {f"red/{kept}", f"blue/{relabelled}", f"green/{other}"}
    assert dropped not in str(strays)


def test_filters_and_the_matrix_choose_the_suspects(visit, noisy):
    page, wrong = visit(noisy), noisy.findings.query("status == 'wrong'")
    expect(shown(page)).to_have_count(len(wrong))
    page.select_option("#filter-split", "val")
    page.select_option("#filter-class", "a")
    expected = wrong.query("split == 'val' and (label == 'a' or suggested_label == 'a')")
    expect(shown(page)).to_have_count(len(expected))

    page.click(".matrix td[data-label=a][data-suggested=b]")
    pair = wrong.query("label == 'a' and suggested_label == 'b'")
    assert len(pair) > 1
    expect(shown(page)).to_have_count(len(pair))
    press(page, "ArrowDown r")
    (row,) = save(page).to_dict("records")
    assert (Path(row["path"]).name, row["new_label"]) == (Path(pair["path"].iloc[1]).name, "b")

    page.select_option("#filter-state", "undecided")
    shown(page).first.get_by_role("button", name="Drop").click()
    expect(shown(page)).to_have_count(len(pair) - 2)
    press(page, "Control+z")
    expect(shown(page)).to_have_count(len(pair) - 1)


def test_the_gates_rules_are_a_filter(visit, photos, embedding):
    (photos / "green/broken.png").write_text("not an image")
    page = visit(labelclean.check(photos, embedding=embedding))
    expect(page.locator(".gate summary")).to_have_text("Failed: 1 error, 2 warnings.")
    page.select_option("#filter-rule", "unreadable-image")
    expect(shown(page)).to_have_count(1)
    shown(page).first.click()
    press(page, "d")
    save(page)
    assert labelclean.check(photos, embedding=embedding, decisions="decisions.csv").passed


def test_markup_and_formulas_stay_text_all_the_way(visit):
    names = ["=1+1", "'@x", '</script><img src=x onerror=alert(1)>", é']
    features, truth = blobs([40] * 3)
    labels = np.array(names)[mislabel(truth, 0.2)]
    write_supplied(features, labels, path=[f"-<b>{row}</b>.png" for row in range(120)])
    options = {"features": "features.npy", "reading": labelclean.ReadOptions(literal_labels=True)}
    page = visit(first := labelclean.detect("rows.csv", **options))
    assert page.locator("img, b b, script").count() == 2
    expect(page.locator("#filter-class option")).to_have_text(["all", *sorted(names)])
    page.locator(".matrix td:not(.kept) button").first.click()
    assert shown(page).count() > 0
    page.select_option("#filter-pair", "")
    shown(page).first.click()
    press(page, "r " * first.summary["flagged"])
    saved = save(page)
    assert not saved.astype(str).apply(lambda column: column.str.match("[=@-]")).any(axis=None)
    result = labelclean.detect("rows.csv", decisions="decisions.csv", **options)
    assert [row["label"] for row in read_rows(result.out / "cleaned.csv")] == [
        names[n] for n in truth
    ]


def test_a_page_holds_a_stated_number_of_suspects(visit, noisy):
    page = visit(labelclean.detect("rows.csv", features="features.npy", report_limit=5))
    expect(shown(page)).to_have_count(5)
    expect(page.locator("#review")).to_contain_text(f"The first 5 of {noisy.summary['flagged']}.")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page = visit(labelclean.detect("rows.csv", features="features.npy", report_limit=0))
    press(page, "k ArrowDown u")
    assert save(page).empty


def test_nothing_is_decided_unseen_and_storage_is_not_needed(visit, noisy):
    page = visit(noisy)
    page.add_init_script(
        "Object.defineProperty(window, 'localStorage', {get() { throw Error(); }})"
    )
    page.reload()
    page.evaluate("scrollTo(0, 0)")
    press(page, "d")
    expect(page.locator("#progress")).to_contain_text("0 of")
    press(page, "d")
    expect(page.locator("#notice")).to_contain_text("not keeping your progress")
    page.locator(".suspect").last.scroll_into_view_if_needed()
    expect(page.locator("#notice")).to_be_in_viewport()
    assert len(save(page)) == 1
