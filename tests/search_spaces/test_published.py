"""The figures that studies quote, against the transcribed tables of the papers."""

import csv
from pathlib import Path

import pytest

from methods.core.registry import MethodSpec
from platform.planning.plan import plan_experiments
from search_spaces import library

with (Path(__file__).parents[1] / "reference/published.csv").open(newline="") as file:
    ROWS = list(csv.DictReader(file))

METHOD_SPECS = {
    "ALI": "ali",
    "Baseline": "labels_only",
    "BDA": "bda",
    "CAFA": "cafa",
    "CCSSL": "fixmatch+ccssl",
    "CCSSL (CoMatch)": "comatch+ccssl",
    "CCSSL (FixMatch)": "fixmatch+ccssl",
    "CoMatch": "comatch",
    "Dash": "dash",
    "DebiasMatch": "debiasmatch",
    "DivideMix": "dividemix",
    "DST": "fixmatch+dst",
    "DST (DivideMix)": "dividemix+dst",
    "DST (FixMatch)": "fixmatch+dst",
    "DST (FlexMatch)": "flexmatch+dst",
    "DST (Mean Teacher)": "mean_teacher+dst",
    "DST (Noisy Student)": "noisy_student+dst",
    "DST w/o worst": "fixmatch+dst",
    "FixMatch": "fixmatch",
    "FixMatch (RA)": "fixmatch",
    "FixMatch + CReST": "fixmatch+crest",
    "FixMatch + DARP": "fixmatch+darp",
    "FixMatch + SAW": "fixmatch+saw",
    "FlexMatch": "flexmatch",
    "HyperMatch": "fixmatch+hypermatch",
    "HyperMatch (FixMatch)": "fixmatch+hypermatch",
    "LaplaceNet": "laplacenet",
    "Mean Teacher": "mean_teacher",
    "MixMatch": "mixmatch",
    "Mutual Learning": "mutual_learning",
    "Noisy Student": "noisy_student",
    "PI-Model": "pi_model",
    "Pseudo Label": "pseudo_label",
    "RAT": "rat",
    "ReMixMatch": "remixmatch",
    "ReMixMatch + CReST": "remixmatch+crest",
    "ReMixMatch + DARP": "remixmatch+darp",
    "ReMixMatch + SAW": "remixmatch+saw",
    "ReMixMatch*": "remixmatch_star",
    "ReMixMatch* + CReST": "remixmatch_star+crest",
    "ReMixMatch* + DARP": "remixmatch_star+darp",
    "ReMixMatch* + SAW": "remixmatch_star+saw",
    "SA-FixMatch": "fixmatch+sa_cutout",
    "Self-Tuning": "self_tuning",
    "SimMatch": "simmatch",
    "SL": "labels_only",
    "SoftMatch": "softmatch",
    "SSWPL": "sswpl",
    "Supervised": "labels_only",
    "UASD": "uasd",
    "UDA": "uda",
    "VAT": "vat",
}


def get_method_spec(row):
    """One table of the SA-FixMatch paper names only the base, and gives the add-on as a setting."""
    name = METHOD_SPECS[row["method"]]
    return f"{name}+sa_cutout" if "cutout=SA-CutOut" in row["setting"] else name


def load_shipped_study(name, profile):
    return library.apply_profile(library.read_study(library.find_study(name)), profile, {})


def test_method_specs_cover_published_methods():
    assert METHOD_SPECS.keys() == {row["method"] for row in ROWS}


@pytest.mark.parametrize("name", sorted(set(map(get_method_spec, ROWS))))
def test_published_method_spec_is_valid(name):
    assert MethodSpec.parse(name).name == name


@pytest.mark.parametrize("name", library.list_shipped_studies())
def test_quoted_figures_match_published_tables(name):
    published = {(get_method_spec(row), float(row["mean"])) for row in ROWS}
    unknown = {
        (key, heading, figure)
        for profile in library.load_profiles()
        for key, arm in load_shipped_study(name, profile).arms.items()
        for heading, figure in arm.published.items()
        if (MethodSpec.parse(arm.method).name, figure) not in published
    }
    assert not unknown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("benchmark_scratch", ["scratch"]),
        ("benchmark_pretrained", ["supervised_pretrained", "unsupervised_pretrained"]),
        ("benchmark_dst_add_on", ["add_on"]),
    ],
)
def test_dst_figures_are_quoted_for_matching_configuration(name, tables):
    study = load_shipped_study(name, "paper")
    study = study.model_copy(update={"settings": library.load_recipe(study.recipe) | study.settings})
    quoted = {}
    for experiment in plan_experiments(study):
        arm, settings = study.arms[experiment.arm], experiment.default.settings
        cell = arm.label, experiment.default.method.name, settings.data, "moco" in settings.weights
        quoted[*cell, settings.labels_per_class] = arm.published.get(", ".join(experiment.cell.values()))
    for row in ROWS:
        if row["paper"] == "DST" and row["table"] in tables and row["dataset"] != "average":
            data, is_moco = row["dataset"].lower().replace("-", ""), "unsupervised" in row["setting"]
            per_class = 10 if row["labels"] == "1000" else 4
            assert quoted[row["method"], get_method_spec(row), data, is_moco, per_class] == float(row["mean"])
