"""The report in a real browser."""

import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pages import settled
from PIL import Image
from playwright.sync_api import expect
from samples import COLOURS, blobs, mislabel, picture, read_rows, write_classes, write_supplied
from scenes import contents, write_dota

import labelclean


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


def progress(page):
    return page.locator("#progress")


def outcomes(page):
    return page.locator(".suspect output").all_inner_texts()


def start(page):
    page.click("#start")
    return page


def embedded(element):
    """Return the picture that an element shows."""
    url = element.evaluate("element => getComputedStyle(element).backgroundImage")
    return Image.open(io.BytesIO(base64.b64decode(re.search('base64,(.*)"', url)[1])))


def rerun(*decisions, **options):
    return labelclean.detect("rows.csv", features="features.npy", decisions=decisions, **options)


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
    expect(progress(page)).to_have_text("3 of 12 decided")
    page.reload()
    settled(page)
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
    expect(progress(page)).to_have_text("1 of 12 decided")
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
    expected = wrong.query("split == 'val' and label == 'a'")
    expect(shown(page)).to_have_count(len(expected))

    page.click(".matrix td[title^='b labelled a']")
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
    expect(page.locator("h1")).to_have_text("Failed: 1 error, 2 warnings.")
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
    settled(page)
    press(page, "d")
    expect(progress(page)).to_contain_text("0 of")
    press(page, "d")
    expect(page.locator("#no-storage")).to_contain_text("not keeping your progress")
    page.locator(".suspect").last.scroll_into_view_if_needed()
    expect(page.locator("#no-storage")).to_be_in_viewport()
    assert len(save(page)) == 1


@pytest.mark.parametrize("state", ["", "undecided"])
def test_a_double_click_makes_one_decision(visit, noisy, state):
    page = start(visit(noisy))
    page.select_option("#filter-state", state)  # under "undecided", the next card takes its place
    shown(page).nth(1).get_by_role("button", name="Keep").dblclick()
    assert save(page)["decision"].tolist() == ["keep"]


# The card's top, in a window 720 px high: nearly or partly behind the toolbar, or the status bar.
@pytest.mark.parametrize("top", [-180, 0, 690])
def test_a_key_only_scrolls_to_a_card_behind_a_bar(visit, noisy, top):
    page = start(visit(noisy))
    press(page, "ArrowDown " * 6)
    page.evaluate("by => scrollBy(0, by)", page.locator(".current").bounding_box()["y"] - top)
    expect(page.locator(".current")).to_be_in_viewport()
    press(page, "d")
    assert not any(outcomes(page))
    press(page, "d")
    assert outcomes(page)[6] == "Dropped"


def test_unsaved_decisions_outlast_a_rerun_and_join_a_second_save(visit, noisy):
    page = start(visit(noisy))
    press(page, "r " * 10)
    first = save(page)
    expect(page.locator("#unsaved")).to_be_empty()
    press(page, "d " * 5)

    page = visit(rerun("decisions.csv"))
    expect(page.locator("#unsaved")).to_have_text("5 unsaved")
    expect(page.locator("#off-page")).to_be_hidden()
    page.select_option("#filter-state", "unsaved")
    expect(shown(page).locator(".unsaved:visible")).to_have_count(5)
    second = save(page, "decisions (1).csv")
    assert second[:10].equals(first)
    assert second["decision"][10:].tolist() == ["drop"] * 5

    page = visit(last := rerun("decisions (1).csv"))
    assert (last.summary["decisions"]["relabel"], last.summary["decisions"]["drop"]) == (10, 5)
    expect(progress(page)).to_contain_text("0 of")
    expect(page.locator(".figures div", has_text="Not assessed").locator("dd")).to_have_text("0")
    assert save(page).equals(second)


def test_a_change_of_mind_beats_the_saved_file_and_an_edit_of_the_file_beats_the_save(visit, noisy):
    page = start(visit(noisy))
    press(page, "k k k")
    saved = save(page)
    press(page, "ArrowUp Delete ArrowUp d")
    saved.assign(decision=["drop", "keep", "keep"]).to_csv("decisions.csv", index=False)

    page = visit(rerun("decisions.csv"))
    expect(page.locator("#unsaved")).to_have_text("2 unsaved")
    for _ in range(2):
        assert save(page)[["path", "decision"]].to_numpy().tolist() == [
            [path, "drop"] for path in saved["path"][:2]
        ]


def test_storage_is_left_alone_until_the_browser_knows_the_page(visit, noisy):
    page = start(visit(noisy))
    press(page, "d d")
    assert page.evaluate("navigator.locks.query().then(() => 'answered')") == "answered"
    page.add_init_script("""
        navigator.locks.query = () => new Promise(() => {});
        window.touched = [];
        for (const name of ["localStorage", "sessionStorage"]) {
          const { get } = Object.getOwnPropertyDescriptor(window, name);
          const spy = () => touched.push(name) && get.call(window);
          Object.defineProperty(window, name, { get: spy });
        }""")
    page.reload()
    assert page.evaluate("touched") == []
    assert len(save(page)) == 2


def test_decisions_without_a_card_are_announced_and_can_be_forgotten(visit, noisy):
    press(start(visit(noisy)), "d d d")
    page = visit(rerun(report_limit=1))
    expect(page.locator("#off-page")).to_contain_text("holds 2 decisions")
    page.click("#forget")
    assert len(save(page)) == 1
    press(page, "u")
    assert len(save(page)) == 3


@pytest.mark.parametrize("keys", ["ArrowDown", "Space Escape"])
def test_a_key_decides_while_a_list_has_the_focus(visit, keys):
    features, truth = blobs([40] * 3)
    write_supplied(features, np.array(["cat", "dog", "eel"])[mislabel(truth, 0.2)])
    page = start(visit(rerun()))
    page.focus("#filter-class")
    press(page, keys)
    chosen = page.input_value("#filter-class")
    press(page, "d")
    assert (outcomes(page).count("Dropped"), page.input_value("#filter-class")) == (1, chosen)


def test_the_end_is_signalled_and_a_repeated_key_changes_nothing(visit, noisy):
    page = start(visit(rerun(report_limit=3)))
    press(page, "ArrowDown r r r")
    assert [bool(outcome) for outcome in outcomes(page)] == [False, True, True]
    expect(page.locator("#notice")).to_contain_text("last card on this page. 1 card is still")
    press(page, "u")
    assert [bool(outcome) for outcome in outcomes(page)] == [False, True, False]
    page.locator("[aria-pressed=true]").click()
    assert not any(outcomes(page))


@pytest.mark.parametrize("width", [360, 640, 683, 1280])
def test_the_place_the_filter_and_messages_stay_in_view(visit, noisy, width):
    page = visit(noisy)
    page.set_viewport_size({"width": width, "height": 700})
    page.select_option("#filter-split", "train")
    press(page, "k k " + "ArrowDown " * 5)
    current, count = page.locator(".current"), shown(page).count()
    before = current.inner_text(), pytest.approx(current.bounding_box()["y"], abs=2)
    assert 7 < count < page.locator(".suspect").count()

    Path("elsewhere.html").write_text("<p>Elsewhere")
    for leave in (False, True):
        if leave:
            page.goto(Path("elsewhere.html").resolve().as_uri())
        (page.go_back if leave else page.reload)()
        settled(page)
        expect(shown(page)).to_have_count(count)
        assert (current.inner_text(), current.bounding_box()["y"]) == before
        expect(page.locator("#filter-split")).to_have_value("train")
        expect(page.locator("#filter-split")).to_be_in_viewport(ratio=1)
    save(page)
    expect(page.locator("#notice")).to_contain_text("Saved 2 decisions")
    expect(page.locator("#notice")).to_be_in_viewport(ratio=1)
    press(page, "d")
    expect(progress(page)).to_contain_text("3 of")


def test_a_failed_check_gives_its_reasons_first_and_whole(visit, photos, embedding):
    for number in range(17):
        (photos / f"green/broken{number}.png").write_text(f"not an image {number}")
    page = visit(labelclean.check(photos, embedding=embedding))
    expect(page.locator("main > :first-child h1")).to_have_text("Failed: 17 errors, 2 warnings.")
    errors, warnings = (page.locator(f".gate .{kind}") for kind in ("error", "warning"))
    expect(errors.locator("li:visible", has_text="broken")).to_have_count(17)
    expect(errors.locator("li").last).to_be_in_viewport()
    expect(warnings.locator("summary")).to_contain_text("2 warnings wrong-label")
    colour = "element => getComputedStyle(element).color"
    assert errors.locator("b").evaluate(colour) != warnings.locator("b").evaluate(colour)


def test_a_class_shows_as_many_cards_as_it_has_flags(visit, photos, embedding):
    page = visit(labelclean.detect(photos, embedding=embedding))
    page.locator("td button", has_text="red").first.click()
    expect(shown(page)).to_have_count(2)
    page = visit(labelclean.detect(photos, embedding=embedding, report_limit=1))
    page.locator("td button", has_text="red").first.click()
    expect(page.locator("#notice")).to_contain_text("This page has 1 of these 2.")


def test_a_twin_shows_what_was_decided_about_it(visit, photos, embedding):
    shutil.copy(photos / "green/00.png", photos / "blue/copy.png")
    page = visit(labelclean.check(photos, embedding=embedding))

    def card(rule):
        return page.locator(".suspect", has=page.locator(".facts .tag", has_text=rule))

    expect(card("duplicate-conflict")).to_contain_text("Its twin: Labelled green")
    card("duplicate-conflict").get_by_role("button", name="Relabel as green").click()
    save(page)
    visit(labelclean.check(photos, embedding=embedding, decisions="decisions.csv"))
    expect(card("duplicate-conflict")).to_have_count(0)
    expect(card("duplicate")).to_contain_text("Its twin: Now green")


def test_the_figures_are_explained(visit, noisy):
    page = visit(noisy)
    expect(page.locator("#review")).to_contain_text("is the estimated chance that the label")
    expect(page.locator(".figures div", has_text="Held-out")).to_contain_text("has not seen them")
    expect(visit(rerun(method="cl")).locator("#review")).to_contain_text("is not a probability")


def test_other_class_minds_case_only_where_classes_differ_by_it(visit):
    features, truth = blobs([40] * 3)
    write_supplied(features, np.array(["forest", "Lake", "lake"])[mislabel(truth, 0.2)])
    page = start(visit(rerun(select=("wrong-label",))))
    for typed in (" Forest", "lake", "LAKE"):
        press(page, "o")
        page.keyboard.type(f"{typed}\n")
    expect(page.locator("#chooser")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    assert [outcome.split()[-1] for outcome in outcomes(page) if outcome] == ["forest", "lake"]


def test_keys_work_by_place_without_latin_letters_and_by_letter_with_them(visit, noisy):
    page = start(visit(noisy))
    russian, greek = ("\u0432", "KeyD"), ("\u03ba", "KeyK")
    dvorak = [("e", "KeyD"), (";", "KeyZ"), ("d", "KeyH")]
    for key, code in (russian, greek, *dvorak):
        page.dispatch_event(".current", "keydown", {"key": key, "code": code})
    assert save(page)["decision"].tolist() == ["drop", "keep", "drop"]
    expect(page.locator(".enlarged")).to_have_count(0)


def test_accepting_takes_the_undecided_fixes_that_are_shown_in_one_step(visit, noisy):
    page = visit(noisy)
    wrong = noisy.findings.query("status == 'wrong' and label == 'a'")
    page.select_option("#filter-class", "a")
    press(page, "k")
    page.get_by_role("button", name=f"Accept {len(wrong) - 1} fixes").dblclick()
    saved = save(page)
    assert saved["new_label"].tolist() == ["", *wrong["suggested_label"][1:]]
    expect(page.locator("#accept")).to_be_disabled()
    press(page, "u")
    assert save(page)["decision"].tolist() == ["keep"]


def test_accepting_leaves_what_has_no_proposed_fix(visit, photos, embedding):
    page = visit(labelclean.detect(photos, embedding=embedding))
    page.click("#accept")
    expect(progress(page)).to_have_text("2 of 12 decided")
    expect(page.locator("#notice")).to_contain_text("10 cards have no proposed fix")


def test_enlarging_shows_more_pixels(visit, photos, embedding):
    for file in photos.glob("red/stray*"):
        Image.open(file).resize((1500, 750)).save(file)
    page = start(visit(labelclean.detect(photos, embedding=embedding)))
    press(page, "z k")
    main = page.locator(".current .main")
    assert embedded(main).size == (1024, 512)
    assert min(main.bounding_box()[side] for side in ("width", "height")) > 350


def test_enlarging_an_object_shows_it_in_its_scene(visit, embedding):
    root = write_dota(Path("d"))
    page = start(visit(labelclean.detect(root, embedding=embedding)))
    scene = page.locator(".current").get_by_label("The whole scene")
    expect(scene).to_be_hidden()
    press(page, "z")
    expect(scene).to_be_in_viewport(ratio=1)
    assert embedded(scene).size == Image.open(root / "images/s0.png").size
    points = scene.locator("polygon").first.get_attribute("points").split()
    line = (root / "labelTxt/s0.txt").read_text().splitlines()[2].split()[:8]
    assert np.allclose(np.array(points, float), np.array(line, float), atol=0.06)


def test_a_long_list_keeps_its_place_and_is_accepted_whole(visit):
    features, truth = blobs([2000] * 3)
    write_supplied(features, np.array(["a", "b", "c"])[mislabel(truth, 0.2)])
    page = visit(rerun(report_limit=1100))
    page.set_viewport_size({"width": 683, "height": 700})
    card = page.locator(".suspect").nth(900)
    card.locator(".place").click()
    press(page, "ArrowDown")
    page.reload()
    settled(page)
    expect(page.locator(".current")).to_be_in_viewport(ratio=1)
    press(page, "k")
    expect(page.locator(".suspect output").nth(901)).to_contain_text("Kept")
    page.click("#accept")
    counts = save(page)["decision"].value_counts()  # a few outliers are dropped, not relabelled
    assert (counts.sum(), counts["keep"], counts["relabel"] > 1080) == (1100, 1, True)
