"""Tables and figures in a two-column article, and mathematics in labels."""

import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from analysis.document.table import ReportTable, create_text_column
from analysis.markup import math_text
from analysis.render.latex import render_tabular
from platform import api
from search_spaces.errors import UserError
from tests.support.reports import write_report
from tests.support.synthetic_studies import ARMS, edit_plan, write_study

LABEL = r"Heads, $\lambda_u = 2$ & \$5"
COLUMN_WIDTH = 3.3 * 72
ARTICLE = r"""\documentclass[twocolumn]{article}
\usepackage{booktabs,graphicx}
\setlength{\textwidth}{6.875in}\setlength{\columnsep}{0.275in}\setlength{\oddsidemargin}{-0.2in}
\begin{document}
BODY
\end{document}"""

requires_tex = pytest.mark.skipif(
    not all(map(shutil.which, ("pdflatex", "pdftohtml"))) and "CI" not in os.environ,
    reason="pdflatex or Poppler's pdftohtml is not on PATH",
)


def write_math_study(directory, label=LABEL):
    arms = {"plain": ARMS["plain"], "self": ARMS["self"] | {"label": label}}
    report = {"baseline": "plain", "math": True}
    return write_study(directory, arms=arms, report=report, class_names=["$a$", "b", "c"], seeds=2, trials=4)


def compile_article(directory, body):
    """Return the log of pdflatex."""
    (directory / "paper.tex").write_text(ARTICLE.replace("BODY", body), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]
    return result.stdout


def read_pdf(path):
    """Return the page widths, the (font size, text) pairs, and the number of bitmaps. Sizes are in points."""
    command = ["pdftohtml", "-xml", "-stdout", "-i", "-zoom", "3", path]
    root = ElementTree.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)
    sizes = {font.get("id"): int(font.get("size")) / 3 for font in root.iter("fontspec")}
    texts = [(sizes[text.get("font")], "".join(text.itertext())) for text in root.iter("text")]
    widths = [int(page.get("width")) / 3 for page in root.iter("page")]
    return widths, texts, path.read_bytes().count(b"/Subtype /Image")


def test_math_is_rendered_in_each_format_and_other_text_stays_text(tmp_path, capsys):
    page = api.report(write_math_study(tmp_path))
    html, markdown, latex = (
        page.with_name(name).read_text("utf-8") for name in (page.name, "results.md", "results.tex")
    )
    assert "Heads, λ<sub><i>u</i></sub> = 2 &amp; $5" in html
    assert r"Heads, $\lambda _{u}=2$ \& \$5" in markdown and r"Heads, $\lambda _{u}=2$ \& \$5" in latex
    assert '"$a$"' in html
    results, printed = api.load(tmp_path), capsys.readouterr().out
    assert results.tables["results"]["Arm"][1] == "Heads, λ_u = 2 & $5" in printed
    everything = printed + "".join(path.read_text("utf-8") for path in page.parent.glob("[!i.]*"))
    assert not re.search(r"[\ue000\ue001]|\\ue00[01]", everything + html.partition("<footer>")[0])


def test_dollar_signs_are_text_without_report_math(tmp_path):
    edit_plan(write_math_study(tmp_path, "$5 or $6"), report={"math": False})
    assert r"\$5 or \$6" in write_report(tmp_path).with_name("results.tex").read_text("utf-8")


def test_unsafe_math_is_rejected_by_report_and_before_a_sweep(tmp_path):
    label = r"$\input{notes}$"
    with pytest.raises(UserError, match=r"\\input is not supported"):
        api.report(write_math_study(tmp_path / "stored", label))
    study = tmp_path / "study.yaml"
    study.write_text(f"arms: {{a: {{method: fixmatch, label: '{label}'}}}}\nreport: {{math: true}}")
    with pytest.raises(UserError, match=r"\\input is not supported"):
        api.sweep(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{"figure_width": 3.3}, {"figure_width": 0.0, "figures": "figures"}])
def test_report_rejects_invalid_figure_width(reported_study, options):
    with pytest.raises(UserError, match="--figure-width"):
        api.report(reported_study, **options)


@requires_tex
def test_every_supported_math_command_compiles_without_packages(tmp_path):
    commands = [
        *math_text._ACCENTS,
        *math_text._FONT_COMMANDS,
        *math_text._TEXT_COMMANDS,
        r"\sqrt",
        r"\frac1",
    ]
    formulas = [f"x^2{symbol}_1" for symbol in [*math_text._SYMBOLS, *math_text._RELATIONS]]
    labels = [
        math_text.mark_math(f"${formula}$") for formula in [*formulas, *(f"{c}{{L}}^2" for c in commands)]
    ]
    compile_article(
        tmp_path, render_tabular(ReportTable("name", "Title", [create_text_column("", labels)], ""))
    )


@pytest.mark.slow
@requires_tex
def test_two_column_article_has_legible_tables_and_figures(tmp_path, reported_study):
    api.report(write_math_study(tmp_path / "study"), figures=tmp_path / "figures", figure_width=3.3)
    figures = sorted(tmp_path.glob("figures/*.pdf"))
    assert {"learning-curves-3-training-loss", "parameter-importance"} <= {path.stem for path in figures}
    for path in figures:
        widths, texts, bitmap_count = read_pdf(path)
        assert (widths, bitmap_count) == ([pytest.approx(COLUMN_WIDTH, abs=1)], 0), path.name
        assert min(size for size, text in texts if text.strip() != "u") >= 8, path.name  # u is the subscript

    shutil.copytree(reported_study / "report", tmp_path / "wide")
    tables = [path for path in tmp_path.glob("wide/*.tex") if path.suffixes == [".tex"]]
    note = (tmp_path / "wide/results.tex").read_text("utf-8").splitlines()[-2].removeprefix(r"\par\smallskip")
    assert "4 training and 10 validation labels per class" in note
    log = compile_article(
        tmp_path,
        "".join(rf"\input{{wide/{path.name}}}" for path in tables)
        + "".join(rf"\par\noindent\includegraphics{{figures/{path.name}}}" for path in figures[:2])
        + r"\begin{table*}\input{study/report/results.tabular.tex}\end{table*}"
        + rf"\par\vbox{{\footnotesize\noindent {note}\par\edef\n{{\the\prevgraf}}\typeout{{lines: \n}}}}",
    )
    assert "Overfull" not in log and re.search("lines: [12]\n", log)
    assert r"\newlabel{tab:synthetic-results}" in (tmp_path / "paper.aux").read_text()
    _, texts, _ = read_pdf(tmp_path / "paper.pdf")
    assert min(size for size, text in texts if re.search("Everything|Labels only", text)) >= 7.9  # TeX's 8 pt
