"""`report --arms`"""

import pandas as pd

from tests.support.commands import invoke_cli
from tests.support.synthetic_studies import write_own_data_study, write_study


def test_report_shows_only_the_named_arms(tmp_path, capsys):
    study = write_study(tmp_path / "study", seeds=2, trials=2, classes=3, points=2)
    before = (study / "results.csv").read_bytes()
    output = invoke_cli(capsys, "report", study, "--arms", "full, heads", "--out", tmp_path / "paper")
    assert list(pd.read_csv(tmp_path / "paper/results.csv")["Arm"]) == ["Two heads", "Everything"]
    page = (tmp_path / "paper/index.html").read_text(encoding="utf-8")
    assert "Left out by --arms: plain, self." in page and "Self-training" not in output + page
    assert (study / "results.csv").read_bytes() == before and not (study / "report").exists()
    assert "has no arm 'ful'" in invoke_cli(capsys, "report", study, "--arms", "ful", code=2)
    assert "is a study directory" in invoke_cli(
        capsys, "report", study, "--arms", "full", "--out", study, code=2
    )


def test_report_omits_the_answer_for_a_subset_of_arms(tmp_path, capsys):
    write_own_data_study(tmp_path, seeds=2, classes=3, points=2, images=4)
    output = invoke_cli(capsys, "report", tmp_path, "--arms", "plain,full")
    assert "Everything" in output and "Validation chose" not in output and "No answer" not in output
