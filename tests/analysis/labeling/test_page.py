"""The labeling page, in Chromium."""

import csv
from dataclasses import replace

import pytest

from analysis.labeling.page import LabelingItem, format_labeling_csv, render_labeling_page
from tests.support.labeling_page import enter_labels, open_checked_tab, save_csv

pytestmark = pytest.mark.slow

CLASS_NAMES = ["<b>", "=1+1", "cat", "cattle", 'café; "x"', "__proto__"]
THUMBNAIL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
ITEMS = [
    LabelingItem("<b>.png", THUMBNAIL, "<b>", 0.5),
    LabelingItem("=1+1.png", THUMBNAIL, "=1+1", 0.25),
    LabelingItem("</script><img src=x onerror=alert(1)>.png", THUMBNAIL, "cat"),
    LabelingItem('a,"b";é.png', "", 'café; "x"', 1.0),
    LabelingItem(" {{ 7 * 7 }}.png", THUMBNAIL),
]


@pytest.fixture(scope="module")
def tab():
    with open_checked_tab() as tab:
        yield tab


def open_page(tab, path, items=ITEMS):
    html = render_labeling_page(items, CLASS_NAMES, title="<i>", description="<u>", csv_name="round 1.csv")
    path.write_text(html, encoding="utf-8")
    tab.goto(path.as_uri())


def save_rows(tab, directory):
    with save_csv(tab, directory).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save_labels(tab, directory):
    return [row["label"] for row in save_rows(tab, directory)]


def test_page_shows_names_as_text_and_saves_no_unconfirmed_guess(tab, tmp_path):
    open_page(tab, tmp_path / "page.html")
    assert tab.locator(".path").all_text_contents() == [item.path for item in ITEMS]
    assert tab.locator(".guess b").all_text_contents() == [item.guess for item in ITEMS[:4]]
    assert (tab.title(), tab.locator("i, u").count(), tab.locator("img").count()) == ("<i>", 0, 4)
    for key in ("ArrowDown", "Tab", "Shift+Enter", "ArrowDown", "ArrowUp"):
        tab.keyboard.press(key)
    path = save_csv(tab, tmp_path)
    assert (path.name, path.read_bytes()) == ("round 1.csv", format_labeling_csv(ITEMS).encode())


def test_page_saves_confirmed_and_typed_labels_without_formulas(tab, tmp_path):
    open_page(tab, tmp_path / "page.html")
    enter_labels(tab, "", "", " @new, class ", "", "")
    rows = save_rows(tab, tmp_path)
    assert [row["label"] for row in rows] == ["<b>", "'=1+1", "'@new, class", 'café; "x"', ""]
    assert [row["path"] for row in rows[:2]] == ["<b>.png", "./=1+1.png"]
    assert rows[1] | {"path": "", "label": ""} == {
        "path": "",
        "label": "",
        "guess": "'=1+1",
        "confidence": "0.2500",
    }
    assert tab.locator(".hint").all_text_contents() == ["", "", "New class", "", ""]
    assert tab.inner_text("#progress").startswith("4 of 5 labeled, saved")


def test_page_completes_names_only_on_tab_and_merges_case(tab, tmp_path):
    open_page(tab, tmp_path / "page.html")
    tab.keyboard.type("catt")
    tab.keyboard.press("Tab")
    enter_labels(tab, "", "CAT", "ca", "Zebra", "zebra")
    assert save_labels(tab, tmp_path) == ["cattle", "cat", "ca", "Zebra", "Zebra"]
    tab.keyboard.press("ArrowUp")
    tab.keyboard.press("Escape")
    assert save_labels(tab, tmp_path)[3:] == ["Zebra", ""]


def test_page_confirms_one_guess_while_enter_is_held(tab, tmp_path):
    open_page(tab, tmp_path / "page.html")
    for _ in range(3):
        tab.keyboard.down("Enter")
    tab.keyboard.up("Enter")
    assert save_labels(tab, tmp_path) == ["<b>", "", "", "", ""]


def test_page_restores_labels_by_image_after_reload(tab, tmp_path):
    open_page(tab, tmp_path / "page.html")
    enter_labels(tab, "", "new")
    tab.keyboard.type("half typ")
    tab.reload()
    enter_labels(tab, "cat")  # the focus returns to the first image without a label
    assert save_labels(tab, tmp_path) == ["<b>", "new", "half typ", "cat", ""]
    open_page(tab, tmp_path / "page.html", ITEMS[::-1])
    assert save_labels(tab, tmp_path) == ["", "cat", "half typ", "new", "<b>"]
    open_page(tab, tmp_path / "other.html")
    assert save_labels(tab, tmp_path) == [""] * 5


def test_page_keeps_or_corrects_given_labels_in_audit(tab, tmp_path):
    open_page(tab, tmp_path / "page.html", [replace(item, given_label="cattle") for item in ITEMS[:4]])
    tab.keyboard.press("Shift+Enter")
    enter_labels(tab, "")
    tab.locator(".guess").nth(3).click()
    rows = save_rows(tab, tmp_path)
    assert [row["label"] for row in rows] == ["cattle", "'=1+1", "", 'café; "x"']
    assert {row["given_label"] for row in rows} == {"cattle"}
