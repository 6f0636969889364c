"""Saving decisions from Firefox, whose storage and downloads work differently from Chromium's."""

import pytest
from firefox import FIREFOX, firefox_tab, wait_for

import labelclean

pytestmark = pytest.mark.skipif(FIREFOX is None, reason="needs Firefox")

ENTER = "\ue007"


def test_the_round_trip_with_a_second_save(photos, embedding, tmp_path):
    downloads = tmp_path / "downloads"

    def detect(*files):
        decisions = [downloads / name for name in files]
        return labelclean.detect(photos, embedding=embedding, decisions=decisions)

    with firefox_tab(tmp_path / "profile", downloads) as tab:
        tab.open(detect().out / "report.html")
        tab.type("r")  # only scrolls to the first card
        tab.type("rs")
        wait_for(downloads / "decisions.csv")
        tab.type(f"oGREEN{ENTER}")
        assert tab.text("#progress") == "2 of 12 decided"

        tab.open(detect("decisions.csv").out / "report.html")
        assert (tab.text("#progress"), tab.text("#unsaved")) == ("1 of 12 decided", "1 unsaved")
        tab.type("s")
        wait_for(downloads / "decisions(1).csv")

    cleaned = detect("decisions(1).csv").cleaned
    assert sorted(cleaned["label"][cleaned["path"].str.contains("stray")]) == ["blue", "green"]
