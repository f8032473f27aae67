"""The label audit, the images that fit no class, and the page and commands of a study with an answer."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from analysis.document.page import NextStep
from analysis.render.browser import open_offline_tab
from analysis.report.error_analysis import THUMBNAILS_FILE_NAME, ErrorAnalysis
from analysis.results.loading import load_study
from analysis.results.selected_model import find_selected_model
from analysis.statistics.label_audit import rank_labels
from platform.workflows.report import show_report
from tests.support.synthetic_studies import edit_rows, write_own_data_study

CLASS_NAMES = ["<b>", "=1+1", "cat"]


@pytest.fixture
def audited_study(tmp_path):
    """A study in which every seed contradicts one training label, and one unlabeled image fits no class."""
    directory = tmp_path / "round 1"
    write_own_data_study(directory, class_names=CLASS_NAMES, seeds=2, points=1, images=4)
    for run in directory.glob("runs/*"):
        edit_rows(
            run / "predictions.parquet", lambda rows: rows.assign(probabilities=list(np.eye(3)[rows.label]))
        )
        rows = {
            "path": ["train/a.png", "train/b.png"],
            "label": [0, 2],
            "probabilities": [[0.1, 0.8, 0.1], [0, 0.2, 0.8]],
        }
        pd.DataFrame(rows).to_parquet(run / "validation.parquet")
    rows = {"path": ["u/c.png", "u/d.png"], "predicted": 2, "confidence": 0.5, "novelty": [0.1, 0.9]}
    pd.DataFrame(rows).assign(unknown=[False, True]).to_parquet(directory / "runs/refit/unlabeled.parquet")
    edit_rows(directory / "runs/refit/results.csv", lambda rows: rows.assign(false_alarm_rate=5))
    paths = ErrorAnalysis(find_selected_model(load_study(directory))).thumbnail_paths
    assert paths == ["train/a.png", "u/d.png"]
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG")
    pd.DataFrame({"path": paths, "picture": file.getvalue()}).to_parquet(directory / THUMBNAILS_FILE_NAME)
    return directory


def test_rank_labels_orders_by_margin_of_mean_probabilities():
    by_path = {
        "agreed": [[0.9, 0.1, 0], [0.8, 0.2, 0]],
        "one seed disagrees": [[0.9, 0.1, 0], [0.3, 0.7, 0]],
        "close": [[0.4, 0.6, 0], [0.4, 0.6, 0]],
        "clear": [[0.1, 0.4, 0.5], [0.1, 0.2, 0.7]],
    }
    rows = [(path, 0, values) for path, by_seed in by_path.items() for values in by_seed]
    audit = rank_labels(pd.DataFrame(rows, columns=["path", "label", "probabilities"]))
    assert audit.audited_count == 4
    assert audit.suspects[["path", "predicted"]].to_numpy().tolist() == [["clear", 2], ["close", 1]]
    assert list(audit.suspects["confidence"]) == pytest.approx([0.6, 0.6])


def test_report_writes_audit_and_prints_exact_commands(audited_study, capsys):
    show_report(audited_study)
    [row] = pd.read_csv(audited_study / "report/label_audit.csv", keep_default_na=False).to_dict("records")
    assert row == {
        "path": "train/a.png",
        "label": "",
        "guess": "'=1+1",
        "confidence": 0.8,
        "given_label": "<b>",
    }
    printed = " ".join(capsys.readouterr().out.split())
    for text in (
        "contradict 1 of 14 audited labels",
        "Of 2 unlabeled images, 1 (50%) fits no class; false alarms alone would give about 5%.",
        f"semisweep suggest '{audited_study}' --count 20 --out 'round 1'-suggestions.csv",
        f"semisweep sweep '{audited_study}/study.yaml' --labels ~/Downloads/'round 1'-suggestions.csv "
        f"--labels ~/Downloads/'round 1'-corrections.csv --out '{audited_study.with_name('round 2')}'",
        "Data: toy.",
    ):
        assert printed.count(text) == 1, text

    show_report(audited_study, include_images=False)
    files = "".join(path.read_text("utf-8") for path in (audited_study / "report").iterdir())
    assert not re.search(r"label_audit|train/a\.png|u/d\.png|data:image/jpeg;base64,/", files)


@pytest.mark.slow
def test_page_shows_answer_steps_and_images_and_collapses_diagnostics(audited_study):
    with open_offline_tab(1300) as page:
        page.goto(show_report(audited_study).as_uri())
        text = page.inner_text("body")
        expected = ["Next steps", "suggest 'round 1' --count", "weakest first", "Labeled <b>", "u/d.png"]
        assert [item for item in expected if text.count(item) != 1] == []
        assert [item for item in ("Matthew", "Verdict", "Versions", str(audited_study)) if item in text] == []
        page.get_by_text("Research diagnostics").click()
        assert "Matthew effect" in page.inner_text("body")
        assert page.inner_text("body").count("Data: toy.") == 1
        page.get_by_role("link", name="Open label_audit.html").click()
        assert page.locator("img[src^='data:image/jpeg']").count() == 1
        with page.expect_download() as download:
            page.keyboard.press("Enter")
            page.keyboard.press("Control+s")
        assert download.value.suggested_filename == "round 1-corrections.csv"
        assert pd.read_csv(download.value.path())["label"].tolist() == ["'=1+1"]


@pytest.mark.parametrize(
    ("directory", "expected"),
    [("study", "study-2"), ("a/round09", "a/round10"), ("-x 1", "'./-x 2'"), ("{a}", "'{a}-2'")],
)
def test_next_step_names_the_next_round(directory, expected):
    assert NextStep("", "{next_study}").format_command(Path(directory)) == expected
