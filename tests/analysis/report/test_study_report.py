import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import plotly.graph_objects as go
import pytest

from analysis.plots.curves import create_pseudo_label_figure
from analysis.report.gallery import PictureGallery
from analysis.results.loading import load_study
from analysis.results.runs import CellRuns
from tests.support.reports import write_report
from tests.support.synthetic_studies import ARMS, edit_rows, write_study


def read_page(study_directory):
    return (study_directory / "report" / "index.html").read_text(encoding="utf-8")


def read_plots(study_directory):
    return [
        json.loads(plot)
        for plot in re.findall('<script type="application/json">(.*)</script>', read_page(study_directory))
    ]


def test_table_files_have_the_protocol_and_the_page_shows_it_once(reported_study):
    page = read_page(reported_study)
    tables = ["results", "components", "against-reference", "against-baseline", "matthew", "ranks", "choices"]
    for name in (f"{table}.{suffix}" for table in tables for suffix in ("md", "tex", "tabular.tex", "csv")):
        text = (reported_study / "report" / name).read_text(encoding="utf-8")
        assert "Data: toy. Labels per class: 4. Validation labels per class: 10." in text
        assert "Unlabeled images: 1,000. 4 seeds, 6 tuning trials" in text
        assert f'href="{name}"' in page
    assert page.count("Data: toy.") == 1


def test_plots_are_valid_with_one_color_per_arm(reported_study):
    colors = set()
    for plot in read_plots(reported_study):
        figure = go.Figure(plot | {"layout": plot["layout"] | {"template": {}}})
        colors |= {
            (trace.meta, trace.marker.color) for trace in figure.data if trace.meta and trace.marker.color
        }
    assert len(colors) == len(dict(colors)) == len({color for _, color in colors}) == len(ARMS)


def test_panels_of_one_quantity_share_their_axis(reported_study):
    figure = create_pseudo_label_figure(CellRuns(load_study(reported_study).cells[0]))
    quantity, quality, worst_quantity, worst_quality = (p.plot["layout"]["yaxis"] for p in figure.panels)
    assert quantity == worst_quantity != quality == worst_quality


def test_report_is_independent_of_directory_path(reported_study, study_directory):
    write_report(study_directory)
    for path in (reported_study / "report").iterdir():
        assert (study_directory / "report" / path.name).read_bytes() == path.read_bytes()


def test_report_removes_stale_files_and_keeps_user_files(reported_study, study_directory):
    shutil.copytree(reported_study / "report", study_directory / "report")
    (study_directory / "report" / "notes.md").write_text("mine")
    edit_rows(study_directory / "trials.csv", lambda rows: rows[:0])
    write_report(study_directory)
    assert not list(study_directory.glob("report/choices.*"))
    assert (study_directory / "report" / "notes.md").exists()


@pytest.mark.parametrize("axes", [{}, {"labels": {"4": {}, "25": {}}}])
@pytest.mark.parametrize("status", [None, "failed: RuntimeError: no memory"])
def test_report_without_finished_runs(tmp_path, status, axes):
    write_report(write_study(tmp_path, seeds=1, trials=1, axes=axes, statuses={(a, 0): status for a in ARMS}))
    assert "No final run has finished" in read_page(tmp_path)
    assert not status or status in read_page(tmp_path)


@pytest.mark.parametrize("pattern", ["*.csv", "runs/*/*.*"])
def test_report_with_missing_files(study_directory, pattern):
    for path in study_directory.glob(pattern):
        path.unlink()
    write_report(study_directory)
    assert 'class="warning"' in read_page(study_directory)


def test_report_of_one_arm_without_report_section(tmp_path):
    write_report(write_study(tmp_path, arms={"only": {"gain": 0}}, report={}, seeds=1, classes=2, points=1))
    assert "only is the only arm with a result" in read_page(tmp_path)


def test_file_names_are_distinct_for_cells_differing_in_case(tmp_path):
    write_report(write_study(tmp_path, seeds=1, trials=0, axes={"size": {"m": {}, "M": {}}}))
    assert len({path.name.lower() for path in tmp_path.glob("report/results-*.csv")}) == 2
    assert (tmp_path / "report" / "summary-accuracy.csv").exists()


def test_gallery_links_pictures_beyond_byte_budget(reported_study):
    cell = load_study(reported_study).cells[0]
    byte_budget = (reported_study / "runs/0-0-seed0/pictures/grad_cam.png").stat().st_size
    [pictures] = PictureGallery(byte_budget).create_grids(cell)
    assert pictures.caption.startswith("Random squares.")
    embedded, *linked = pictures.sources.values()
    assert embedded.startswith("data:image/png")
    assert [(reported_study / "report" / link).exists() for link in linked] == [True] * 3


@pytest.mark.slow
def test_reporting_imports_neither_torch_nor_ray(study_directory):
    script = (
        "import pathlib, sys, analysis.report.comparison;"
        "from analysis.render.html import render_files;"
        "from analysis.report.study_report import create_study_page;"
        "from analysis.results.loading import load_study;"
        "render_files(create_study_page(load_study(pathlib.Path(sys.argv[1]))));"
        "assert not {'torch', 'ray', 'methods', 'search_spaces'} & sys.modules.keys();"
        "import platform.report; platform.report.report([pathlib.Path(sys.argv[1])]);"
        "assert not {'torch', 'ray', 'methods'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, study_directory], check=True, cwd=Path(__file__).parents[3])
