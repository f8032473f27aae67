"""Study files and --set values with unusual spellings, which are parsed as intended or rejected."""

import pytest

from methods.core import registry
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from platform.planning.result_columns import list_result_columns
from platform.workflows import catalog
from search_spaces.errors import UserError
from search_spaces.library import read_study
from search_spaces.resources import Resources
from search_spaces.settings import RunSettings
from tests.support.runs import create_config, execute_config

ARMS = "arms: {a: {method: fixmatch+dst}}\n"


@pytest.fixture
def resolve_text(tmp_path):
    def write_and_resolve(text, *assignments):
        (tmp_path / "mine.yaml").write_text(text, "utf-8")
        overrides = Overrides.parse(assignments, None)
        return resolve_study(read_study(tmp_path / "mine.yaml"), "quick", overrides, {}, base=tmp_path)

    return write_and_resolve


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("learning_rate", "1e-3", 0.001),
        ("learning_rate", "1E-3", 0.001),
        ("learning_rate", ".5", 0.5),
        ("steps", "010", 10),
        ("steps", "1e3", 1000),
        ("steps", "10_000", 10000),
        ("steps", "1000.0", 1000),
        ("flip", "no", False),
        ("flip", "On", True),
        ("domain", "1.10", "1.10"),
        ("domain", "no", "no"),
        ("domain", "1", 1),
    ],
)
def test_value_parses_equally_in_file_and_set(key, text, expected, resolve_text):
    for study in (resolve_text(f"{ARMS}settings:\n  {key}: {text}"), resolve_text(ARMS, f"{key}={text}")):
        actual = plan_experiments(study)[0].default.values[key]
        assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("steps", "1.000", "could mean 1 or 1000"),
        ("steps", "20.000", "could mean 20 or 20000"),
        ("steps", "1,000", "no thousands separator"),
        ("learning_rate", "0,03", "decimal point"),
        ("steps", "1:30", "steps cannot be '1:30'"),
        ("steps", "0x10", "steps cannot be '0x10'"),
        ("threshold", "95%", "threshold cannot be '95%'"),
        ("steps", "9" * 5000, "more than 18 digits"),
        ("dst.head_depth", "9" * 400, "more than 18 digits"),
        ("steps", f'"{"9" * 400}"', "too large"),
        ("learning_rate", "1e999", "finite"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_value_is_rejected_in_a_file_and_in_set(key, text, message, resolve_text):
    for arguments in ([f"{ARMS}settings:\n  {key}: {text}"], [ARMS, f"{key}={text}"]):
        with pytest.raises(UserError, match=message):
            plan_experiments(resolve_text(*arguments))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search: {unlabelled_weight: [0,5, 1]}", "line 2: 0,5 could be one number or two"),
        ("search: {unlabelled_weight: [0,5,1,0]}", "0,5 could be one number or two"),
        ("search: {steps: [1,000, 2,000]}", "1,000 could be one number or two"),
        ("settings: {ema: 0,9}", "0,9 could be one number or two"),
        ("seeds: true", "seeds cannot be True"),
        ("search: {threshold: {low: false, high: 1}}", "cannot be False"),
        ("seeds: " + "9" * 5000, "line 2: the number 99999999... has more"),
        ("seeds: !!int 010", "tags are not supported"),
        ("title: !!bool maybe", "tags are not supported"),
        ("settings:\n\tsteps: 3", "line 3.*not tabs"),
        ("settings: {dst: {head_depth: 3}, dst.head_depth: 4}", "'dst.head_depth' is given twice"),
        ("seeds:\xa03\ntrials: 2", "non-breaking spaces"),
        ("settings: {[a]: 1}", "a key must be a name"),
        ("report: {metrics: [acuracy]}", "report.metrics called 'acuracy'. Did you mean 'accuracy'"),
        ("report: {metrics: [accuracy, f1]}", "report.metrics called 'f1'"),
        ("report: {tables: [{title: T, columns: {bound.eror: E}}]}", "report.tables called 'bound.eror'"),
        ("report: {metrics: [reversed.accuracy]}", "only runs with imbalance other than 1"),
    ],
    ids=lambda value: value[:40],
)
def test_ambiguous_line_is_rejected(line, message, resolve_text):
    with pytest.raises(UserError, match=message):
        resolve_text(ARMS + line)


def test_set_rejects_a_boolean_for_a_resource_count():
    with pytest.raises(UserError, match="workers cannot be True"):
        Overrides.parse(["workers=true"], None)


@pytest.mark.parametrize(
    ("text", "expected"), [("[2,3,4]", [2, 3, 4]), ("[4,3,2]", [4, 3, 2]), ("[3, 2, 4]", [3, 2, 4])]
)
def test_unambiguous_list_is_read(text, expected, resolve_text):
    assert (
        resolve_text(f"{ARMS}search: {{dst.head_depth: {text}}}").search["dst.head_depth"].choices == expected
    )


def test_names_and_text_that_look_like_numbers_stay_as_written(resolve_text):
    study = resolve_text(
        "title: 2.50\narms: {1.1: {method: fixmatch}, 1.10: {method: uda, label: 1e3}}\n"
        "axes: {rate: {1e-3: {learning_rate: 1e-3}}, mirror: {true: {flip: true}}}\nreport: {reference: 1.10}"
    )
    assert (study.title, study.report.reference, study.arms["1.10"].label) == ("2.50", "1.10", "1e3")
    assert [experiment.name for experiment in plan_experiments(study)] == [
        f"{arm}/rate=1e-3/mirror=true" for arm in ("1.1", "1.10")
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"diagnostics": "bound", "imbalance": 2, "labels_per_class": 4, "threshold": 0.0},
        {"diagnostics": "phases", "threshold": 0.0},
    ],
)
def test_list_result_columns_matches_what_a_run_records(settings):
    config = create_config("fixmatch", {"steps": 2} | settings)
    record = execute_config(config)
    numbers = {name for name, value in record.metadata.items() if not isinstance(value, str)}
    recorded = {*record.metrics, *numbers, "validation_score", "seconds"}
    assert recorded == set(list_result_columns(config.settings))


def test_catalog_evaluates_default_expressions():
    schemas = {
        name: registry.get_component(name).Settings.model_fields for name in registry.list_component_names()
    }
    listed = [(component.settings, schemas[component.name]) for component in catalog.list_components()]
    listed.append((catalog.list_general_settings(), RunSettings.model_fields | Resources.model_fields))
    for settings, fields in listed:
        assert {item.name: item.default for item in settings} == {
            n: str(f.default) for n, f in fields.items()
        }
