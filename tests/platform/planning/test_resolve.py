"""From a study file and options to a plan."""

import pytest
import yaml

from methods.core import registry
from methods.core.method import Method
from platform.planning.overrides import Overrides
from platform.planning.plan import check_backbone_names, get_final_seeds, plan_experiments
from platform.planning.resolve import resolve_study
from platform.planning.run_config import RunConfig, get_setting_names
from platform.store.run_provenance import Provenance, hash_run
from platform.store.study_directory import StudyDirectory
from search_spaces import library
from search_spaces.errors import UserError
from search_spaces.library import find_study, read_study
from search_spaces.recipes import load_recipes
from tests.support.commands import invoke_cli, write_digit_directory
from tests.support.runs import execute_config

CANONICAL_STUDY = """\
title: Größe
settings: {steps: 100, learning_rate: 0.001, flip: false, dst.head_depth: 3}
arms:
  "off": {method: fixmatch}
  "on": {method: fixmatch+dst}
"""


def plan_file(path, *assignments, profile="quick", data=None):
    overrides = Overrides.parse(assignments, data)
    return {
        e.name: e
        for e in plan_experiments(resolve_study(read_study(path), profile, overrides, {}, base=path.parent))
    }


@pytest.fixture
def plan_text(tmp_path):
    def write_and_plan(text, *assignments):
        (tmp_path / "mine.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return plan_file(tmp_path / "mine.yaml", *assignments)

    return write_and_plan


@pytest.mark.parametrize("profile", library.load_profiles())
@pytest.mark.parametrize("name", library.list_shipped_studies())
def test_shipped_study_resolves_without_data(name, profile):
    study = resolve_study(read_study(find_study(name)), profile, Overrides.parse([], None), {})
    experiments = plan_experiments(study)
    check_backbone_names(experiments)
    assert {experiment.arm for experiment in experiments} == study.arms.keys()


def test_dst_ablation_arms_share_settings_and_ranges():
    study = resolve_study(read_study(find_study("ablation_dst")), "quick", Overrides.parse([], None), {})
    arms = {experiment.arm: experiment for experiment in plan_experiments(study)}
    assert len(arms) == 6 and len({experiment.default.settings for experiment in arms.values()}) == 1
    assert len({experiment.space["learning_rate"] for experiment in arms.values()}) == 1
    assert all(experiment.default.seed not in get_final_seeds(study) for experiment in arms.values())
    assert set(arms["dst"].space) == {"learning_rate", "threshold", "unlabelled_weight", "dst.head_depth"}
    assert arms["nonlinear_pseudo_head"].space["dst.head_depth"].choices == [2, 3]
    assert "dst.head_depth" not in arms["linear_pseudo_head"].space


def test_set_pins_searched_setting_but_not_arm_setting():
    arms = plan_file(find_study("ablation_dst"), "dst.head_depth=3", "threshold=0.99")
    assert set(arms["dst"].space) == {"learning_rate", "unlabelled_weight"}
    assert [arms[name].default.values["dst.head_depth"] for name in ("linear_pseudo_head", "dst")] == [1, 3]


def test_paper_profile_has_both_pretraining_values():
    arms = plan_file(find_study("ablation_dst"), profile="paper")
    supervised, moco = (arms[f"dst/pretraining={name}"].default.values for name in ("supervised", "moco"))
    assert (supervised["backbone"], supervised["steps"], supervised["passes"]) == (
        "resnet50.tv_in1k",
        45000,
        "three",
    )
    assert supervised["dst.reversal_time"] * 45000 == pytest.approx(1000, abs=0.1)
    assert "moco" in moco["weights"] and moco["schedule"] == "cosine"
    assert "learning_rate" in arms["dst/pretraining=moco"].space


def test_recipe_depends_on_data_and_backbone(tmp_path):
    data, study = str(write_digit_directory(tmp_path)), find_study("ablation_dst")
    photos = plan_file(study, "gpus=0", data=data)["dst"].default.settings
    assert (photos.backbone, photos.image_size, photos.crop) == ("resnet18.tv_in1k", 64, "shift")
    scratch = plan_file(study, "backbone=wrn_28_2", data=data)["dst"].default.settings
    assert (scratch.neck, scratch.image_size) == (0, 16)


@pytest.mark.parametrize("name", ["dst", "hypermatch", "saw", "sa_cutout", "bda", "combined"])
def test_embedded_data_section_does_not_apply_to_other_data(name):
    document = read_study(find_study(f"ablation_{name}"))
    section = document["profiles"]["quick"]["embedded_data"]
    embedded, other = (
        resolve_study(document, "quick", Overrides.parse([], data), {}) for data in (None, "cifar10")
    )
    for key, value in section["settings"].items():
        assert embedded.settings[key] == value
    assert (embedded.seeds, embedded.tuning_draws) == (
        section.get("seeds", 5),
        section.get("tuning_draws", 1),
    )
    del document["profiles"]["quick"]["embedded_data"]
    assert other == resolve_study(document, "quick", Overrides.parse([], "cifar10"), {})


@pytest.mark.parametrize("name", ["dst", "hypermatch", "saw", "bda"])
@pytest.mark.parametrize("data", [None, "cifar100"])
def test_frozen_ablation_takes_its_steps_from_the_frozen_recipe(name, data):
    experiments = plan_file(find_study(f"ablation_{name}"), "frozen=true", data=data).values()
    assert {experiment.default.settings.steps for experiment in experiments} == {1000}


def test_frozen_dst_uses_the_pretrained_preset():
    study = find_study("ablation_dst")
    frozen = plan_file(study, "frozen=true", data="cifar100")["dst"].default
    assert (
        frozen.component_settings["dst"]
        == plan_file(study, profile="gpu")["dst"].default.component_settings["dst"]
    )
    assert frozen.settings.labels_per_class == 4


@pytest.mark.parametrize(("frozen", "arm"), [("true", "fixmatch"), ("false", "probe")])
def test_compare_trains_a_linear_head_for_300_steps(frozen, arm):
    settings = plan_file(find_study("compare"), f"frozen={frozen}", data="cifar10")[arm].default.settings
    assert (settings.frozen, settings.neck, settings.steps) == (True, 0, 300)


def test_options_override_the_embedded_data_section():
    overrides = Overrides.parse(["labels_per_class=3"], None)
    study = resolve_study(read_study(find_study("ablation_saw")), "quick", overrides, {"seeds": 2})
    assert (study.seeds, study.settings["labels_per_class"]) == (2, 3) and "tuned_smoothing" not in study.arms
    assert (
        plan_file(find_study("ablation_dst"), "labels_per_class=3")["dst"].default.settings.labels_per_class
        == 3
    )


@pytest.mark.parametrize("name", ["dst", "hypermatch", "saw", "sa_cutout", "bda", "combined"])
@pytest.mark.parametrize("assignments", [(), ("data=cifar10", "frozen=true")])
def test_quick_ablation_defaults_lie_inside_their_ranges(name, assignments):
    for experiment in plan_file(find_study(f"ablation_{name}"), *assignments).values():
        for key, bounds in experiment.space.items():
            assert bounds.choices or bounds.low < experiment.default.values[key] < bounds.high, (
                experiment.name,
                key,
            )


def test_qualified_name_applies_to_one_method_unless_overridden(plan_text):
    text = "settings: {fixmatch.threshold: 0.6, threshold: 0.8}\n"
    text += "arms: {a: {method: fixmatch}, b: {method: mutual_learning}}"
    assert [experiment.default.values["threshold"] for experiment in plan_text(text).values()] == [0.6, 0.8]
    assert [
        experiment.default.values["threshold"] for experiment in plan_text(text, "threshold=.9").values()
    ] == [
        0.9,
        0.9,
    ]


@pytest.mark.parametrize(
    "variant",
    [
        CANONICAL_STUDY.replace("\n", "\r\n").encode("utf-8-sig"),
        CANONICAL_STUDY.encode("utf-16"),
        CANONICAL_STUDY.replace("0.001", "1e-3"),
        CANONICAL_STUDY.replace("100", "0100"),
        CANONICAL_STUDY.replace("100", "'100'"),
        CANONICAL_STUDY.replace("false", "no"),
        CANONICAL_STUDY.replace('"', ""),
        CANONICAL_STUDY.replace("dst.head_depth: 3", "dst: {head_depth: 3}"),
        CANONICAL_STUDY.replace("fixmatch+dst", "fixmatch + dst"),
        CANONICAL_STUDY + "search:\naxes:\nreport:\n",
    ],
)
def test_study_file_variants_are_equivalent(variant, plan_text):
    clean, typed = (
        {name: e.default.to_document() for name, e in plan_text(t).items()}
        for t in (CANONICAL_STUDY, variant)
    )
    assert typed == clean and list(clean) == ["off", "on"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "key: value"),
        (f"```yaml\n{CANONICAL_STUDY}```", "Remove the lines with ```"),
        (CANONICAL_STUDY + "seeds: 2\nseeds: 3", "line 7: 'seeds' is given twice"),
        (CANONICAL_STUDY + "trails: 2", "Did you mean 'trials'"),
        (CANONICAL_STUDY.replace("{method: fixmatch}", "{methd: fixmatch}"), "Did you mean 'method'"),
        (CANONICAL_STUDY.replace("  ", "\t"), "line 4"),
        (CANONICAL_STUDY.encode("cp1252"), "UTF-8"),
        (CANONICAL_STUDY.replace('"on"', '"../on"'), "letters, digits"),
        (CANONICAL_STUDY + "search: {threshold: {low: 0.5, high: 2}}", "threshold cannot be 2"),
        (CANONICAL_STUDY + "search: {threshold: {low: 0.9, high: 0.5}}", "low must be below high"),
        (CANONICAL_STUDY + "search: {threshold: [0.8, 0.9]}", "must include its first trial"),
        (CANONICAL_STUDY + "search: {labels_per_class: [2, 3]}", "same data"),
        (CANONICAL_STUDY + "report: {baseline: of}", "Did you mean 'off'"),
        (CANONICAL_STUDY + "axes: {seed: {a: {}}}", "a column of the results"),
        (CANONICAL_STUDY + "profiles: {quik: {}}", "Did you mean 'quick'"),
        ("title: !!python/object/apply:os.getcwd []", "line 1"),
        ("title: " + "[" * 5000, "20 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "50,000 values",
        ),
        ("#" * 2**21, "larger than"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_invalid_study_error_names_cause(text, message, plan_text):
    with pytest.raises(UserError, match=message):
        plan_text(text)


def test_study_paths_are_relative_to_its_file(tmp_path):
    write_digit_directory(tmp_path / "photos")
    (tmp_path / "s.yaml").write_text(
        yaml.safe_dump({"settings": {"data": "photos"}, "arms": {"a": {"method": "fixmatch"}}})
    )
    assert plan_file(tmp_path / "s.yaml")["a"].default.settings.data == str(tmp_path / "photos")


@pytest.mark.parametrize("name", load_recipes())
def test_recipe_settings_exist(name):
    """Planning ignores a recipe's settings for other methods, so it would not notice a typo."""
    for key, value in library.load_recipe(name).items():
        component = key.partition(".")[0] if "." in key else "fixmatch"
        method = (
            component if issubclass(registry.get_component(component), Method) else f"fixmatch+{component}"
        )
        assert key in get_setting_names(RunConfig.build(method, {key: value}, seed=0).method)


def test_labels_per_class_override_resets_labels(plan_text):
    text = "settings: {labels: 30}\narms: {a: {method: fixmatch}}"
    assert plan_text(text, "labels_per_class=10")["a"].default.settings.labels is None
    with pytest.raises(UserError, match="imbalance=10 requires an integer labels_per_class"):
        plan_text(text, "imbalance=10")


def test_backbone_override_preserves_data_settings():
    study = find_study("ablation_dst")
    settings = plan_file(study, "weights=random", profile="gpu")["dst"].default.settings
    assert (settings.data, settings.labels_per_class, settings.neck) == ("cifar100", 4, 0)


@pytest.mark.parametrize("name", ["ablation_hypermatch", "benchmark_scratch"])
def test_stored_study_with_arm_subset_plans_same_runs(name, tmp_path):
    document = read_study(find_study(name))
    study = resolve_study(document, "paper", Overrides.parse([], None), {}, arms=["labels_only", "fixmatch"])
    StudyDirectory(tmp_path).write_study(study, [], {}, [])
    replanned = plan_file(tmp_path / "study.yaml")
    assert {e.name: e.default.to_document() for e in plan_experiments(study)} == {
        n: e.default.to_document() for n, e in replanned.items()
    }


def test_hash_run_depends_on_weights_content(tmp_path):
    identities = []
    for name, content in (("a", "one"), ("b", "one"), ("c", "two")):
        (tmp_path / name).write_text(content)
        config = RunConfig.build("fixmatch", {"weights": str(tmp_path / name)}, 0)
        identities.append(hash_run(config, "data", Provenance.collect([config]).to_document()))
    assert identities[0] == identities[1] != identities[2]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(library.list_shipped_studies().keys() - {"benchmark_foundation"}))
def test_quick_arms_record_all_reported_values(name):
    """benchmark_foundation needs pre-trained weights; models/test_adapters.py runs its arms."""
    overrides = Overrides.parse(["steps=10", "evaluations=1", "labelled_batch=4", "unlabelled_batch=8"], None)
    study = resolve_study(read_study(find_study(name)), "quick", overrides, {})
    experiments, recorded = plan_experiments(study), set()
    for experiment in (experiment for experiment in experiments if experiment.cell == experiments[-1].cell):
        record = execute_config(experiment.default)
        assert record.status == "ok", record.traceback
        recorded |= {*record.metrics, *(curve for _, curve, _, _ in record.curves)}
    report = study.report
    requested = [
        report.metrics,
        *(table.columns for table in report.tables),
        *(p.curves for p in report.plots),
    ]
    assert {name for names in requested for name in names} <= recorded


def test_axis_labels_per_class_resets_shared_labels(plan_text):
    text = "settings: {labels: 30}\naxes: {count: {total: {}, few: {labels_per_class: 2}}}\n"
    experiments = plan_text(text + "arms: {a: {method: fixmatch}}").values()
    assert [experiment.default.settings.labels for experiment in experiments] == [30, None]


def test_profile_section_overrides_qualified_name(plan_text):
    text = "settings: {fixmatch.threshold: 0.6}\nprofiles: {quick: {settings: {threshold: 0.8}}}\n"
    assert plan_text(text + "arms: {a: {method: fixmatch}}")["a"].default.values["threshold"] == 0.8


def test_probe_arm_gets_frozen_recipe_only_if_declared(plan_text):
    text = """\
arms:
  probe: {method: labels_only, probe: true, settings: {steps: 7}}
  frozen: {method: labels_only, settings: {frozen: true}}
"""
    probe, frozen = (item.default.settings for item in plan_text(text, "data=cifar10").values())
    assert (probe.frozen, probe.backbone, probe.steps) == (True, library.load_recipe("frozen")["backbone"], 7)
    assert (frozen.frozen, frozen.backbone) == (True, library.load_recipe("quick_finetune")["backbone"])


def test_recipe_alternatives_exist():
    recipes = load_recipes()
    for recipe in recipes.values():
        alternatives = {recipe.for_other_data, recipe.for_pretrained_weights, recipe.for_random_weights}
        assert alternatives <= {None, *recipes}


def test_dry_run_names_the_origin_of_each_value(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("""\
settings: {steps: 50, operations: 1, cutout: 0.1, ema: 0.5}
profiles: {quick: {settings: {operations: 4}}}
embedded_data: {settings: {cutout: 0.2}}
axes: {classes: {few: {known_classes: 5}}}
arms: {a: {method: mixmatch, settings: {alpha: 2}}, b: {method: fixmatch}}
""")
    options = "--set=ema=0.9", "--set=optimiser=adam", "--dry-run", "--address=auto"
    lines = invoke_cli(capsys, "sweep", tmp_path / "mine.yaml", *options).splitlines()
    assert {
        "  inferred from the optimizer: learning_rate=0.002, weight_decay=0.02",
        "  study file: steps=50",
        "  profile section quick: operations=4",
        "  embedded_data section: cutout=0.2",
        "  command line: optimiser=adam, ema=0.9",
        "  axis classes=few: known_classes=5",
        "  arm a: alpha=2.0",
        "  default derived from the data or the method: unlabelled_weight=50.0",
    } <= set(lines)
    assert any(line.startswith("  recipe digits: data=digits, labels_per_class=2") for line in lines)
