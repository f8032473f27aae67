import re
import sys

import numpy as np
import pytest
from PIL import Image

from analysis.plots.style import COLORS
from analysis.render.browser import open_offline_tab
from analysis.render.figure_export import SCALE_FACTOR, VIEWPORT_WIDTH
from platform.report import report
from platform.workflows.report import show_comparison
from search_spaces.errors import UserError
from tests.support.browser import assert_report_renders, open_rendered_report
from tests.support.reports import write_report
from tests.support.synthetic_studies import (
    ARMS,
    OWN_DATA_ARMS,
    write_own_data_study,
    write_special_text_study,
    write_study,
)

pytestmark = pytest.mark.slow


def test_legend_highlights_arm(reported_study):
    with open_rendered_report(reported_study / "report" / "index.html") as page:
        figure = page.locator("figure", has_text="Learning curves")
        figure.get_by_role("button", name="Two heads").click()
        page.wait_for_function(
            "plot => plot.data.filter(trace => !trace.opacity).map(trace => trace.meta).join() === 'heads'",
            arg=figure.locator(".plot").first.element_handle(),
        )


def test_page_opens_with_summary_table_and_matthew_plot(reported_study):
    with open_offline_tab(1300) as page:
        page.goto((reported_study / "report" / "index.html").as_uri())
        summary, table, figure = page.locator("main > :first-child > *").all()
        assert page.inner_text("header") == "A synthetic study"
        assert summary.inner_text().startswith("Everything scores")
        assert table.locator("tbody tr").count() == len(ARMS)
        assert "Matthew effect" in figure.locator("h3").inner_text()
        bounds = figure.bounding_box()
        assert bounds["y"] + bounds["height"] < page.viewport_size["height"]


def test_axis_titles_fit_beside_long_class_and_arm_names(tmp_path):
    class_names = [f"{index} metastatic carcinoma" for index in range(4)]
    arms = {
        name: arm | {"label": f"{arm['label']} with a pre-trained backbone"}
        for name, arm in OWN_DATA_ARMS.items()
    }
    study_directory = write_own_data_study(
        tmp_path, arms=arms, class_names=class_names, scored_on="folds", seeds=2, points=1
    )
    with open_rendered_report(write_report(study_directory), VIEWPORT_WIDTH) as page:
        titles = {"".join(title.split()) for title in page.locator(".ytitle").all_text_contents()}
        assert "Cross-validatedaccuracy(%)" in titles


def test_page_renders_unfinished_study_with_axes_and_100_classes(tmp_path):
    statuses = {("plain", 0): None, ("plain", 1): None, ("full", 1): "diverged at step 120"}
    axes = {"labels": {"4": {}, "25": {}}}
    study_directory = write_study(tmp_path, axes=axes, seeds=2, classes=100, statuses=statuses)
    with open_rendered_report(write_report(study_directory)) as page:
        plot = page.locator("figure", has_text="Each class in each seed").locator(".plot").first
        plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 57}])")
        assert plot.locator(".hovertext .nums").text_content().startswith("class 57: ")


def test_page_renders_study_without_runs(tmp_path):
    study_directory = write_study(tmp_path, seeds=1, trials=0, statuses={(arm, 0): None for arm in ARMS})
    with open_rendered_report(write_report(study_directory)) as page:
        assert "No final run has finished" in page.inner_text(".findings")


def test_comparison_page_renders(reported_study, tmp_path):
    other = write_study(tmp_path / "other", noise_seed=1)
    assert_report_renders(show_comparison([reported_study, other], tmp_path / "out"))


def test_answer_page_escapes_class_names(tmp_path):
    names = ["<b>x</b>", "a_b&c %{z}", "=1+1", "007", '"><i>']
    with open_rendered_report(
        write_report(write_own_data_study(tmp_path, class_names=names, scored_on="folds"))
    ) as page:
        assert "“<b>x</b>”" in page.inner_text(".answer")
        assert page.locator("b, i").count() == 0
        assert page.locator(".examples img").count() == 12
        assert set(page.locator(".examples strong").all_text_contents()) <= set(names)
        matrix = page.locator("figure", has_text="Confusion matrix")
        assert sorted(matrix.locator(".ytick text").all_text_contents()) == sorted(names)


def test_figure_export_writes_single_page_pdf_and_png(tmp_path):
    study_directory = write_own_data_study(tmp_path / "study", seeds=2, pictures=True)
    report([study_directory], figures=tmp_path / "figures")
    stems = re.findall(
        '<figure data-stem="(.*)">', (study_directory / "report/index.html").read_text(encoding="utf-8")
    )
    assert {"confusion-matrix", "learning-curves", "grad-cam"} <= set(stems)
    for stem in stems:
        assert len(re.findall(rb"/Type /Page\b", (tmp_path / f"figures/{stem}.pdf").read_bytes())) == 1
        assert np.asarray(Image.open(tmp_path / f"figures/{stem}.png").convert("L")).std() > 10
    assert Image.open(tmp_path / "figures/arms-by-test-score.png").width == VIEWPORT_WIDTH * SCALE_FACTOR
    assert (tmp_path / "figures/learning-curves.pdf").read_bytes().count(b"/Subtype /Image") == 0
    below_the_legend = np.asarray(Image.open(tmp_path / "figures/learning-curves.png").convert("RGB"))[200:]
    assert (below_the_legend == list(bytes.fromhex(COLORS[1][1:]))).all(axis=2).sum() > 500


def test_figure_export_refuses_to_replace_user_file(tmp_path):
    arms = {"plain": OWN_DATA_ARMS["plain"]}
    study_directory = write_own_data_study(tmp_path / "study", arms=arms, chosen="plain", seeds=1, points=1)
    (figure := tmp_path / "learning-curves.pdf").write_text("mine")
    with pytest.raises(UserError, match=r"learning-curves\.pdf.*--figures"):
        report([study_directory], figures=tmp_path)
    assert figure.read_text() == "mine"
    assert not list(tmp_path.glob("*.png"))


def test_figure_export_names_missing_extra(reported_study, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright", None)
    with pytest.raises(UserError, match=r"\[figures\]"):
        report([reported_study], figures=tmp_path)


def test_page_escapes_user_text(tmp_path):
    text = "<b>x</b></script><!-- &amp; %{y} $a$"
    with open_rendered_report(write_report(write_special_text_study(tmp_path, text))) as page:
        assert page.inner_text("h1") == text
        assert page.locator("b").count() == 0
        assert {text, "007"} <= set(page.locator(".ytick text").all_text_contents())
        assert {"NA", "007", "7"} <= set(page.locator(".xtick text").all_text_contents())
        assert text in page.locator(".annotation-text").all_text_contents()
