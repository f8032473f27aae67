"""A user's directory or CSV file: how it is read, and the protocol that its labels get."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from platform.data.dataset import clear_data_caches, load_dataset
from platform.data.listing import assign_folds
from platform.data.splits import create_fold_splits, create_split
from platform.planning.overrides import Overrides
from platform.planning.plan import plan_experiments
from platform.planning.resolve import resolve_study
from platform.store.model_selection import get_model_config
from platform.training.evaluation import Predictions
from search_spaces.errors import UserError
from tests.support.commands import invoke_cli, read_rows, write_digit_directory
from tests.support.runs import execute_config

SMALL_RUN_ASSIGNMENTS = ["backbone=small_cnn", "steps=20", "evaluations=1", "flip=false"]


def resolve_test_study(data, *assignments, **options):
    clear_data_caches()
    overrides = Overrides.parse([*SMALL_RUN_ASSIGNMENTS, *assignments], str(data))
    return resolve_study(
        {"name": "test", "arms": {"run": {"method": "fixmatch"}}}, "quick", overrides, options
    )


def prepare_run(data, *assignments):
    config = plan_experiments(resolve_test_study(data, *assignments))[0].default
    dataset = load_dataset(config.settings)
    return config, dataset, create_split(dataset, config.settings, config.seed)


def get_split_sizes(split):
    return [len(rows) for rows in (split.labeled, split.unlabeled, split.validation, split.test)]


def write_partly_labeled_digits(root, labels, unlabeled_count=6, test=5):
    write_digit_directory(root, train=labels + unlabeled_count, test=test)
    (root / "unlabeled").mkdir()
    for directory in (root / "train").iterdir():
        for file in sorted(directory.iterdir())[labels:]:
            file.rename(root / "unlabeled" / file.name)
    return root


def test_protocol_trains_on_all_of_few_labels_without_tuning(tmp_path):
    config, _, split = prepare_run(write_partly_labeled_digits(tmp_path, labels=4))
    assert get_split_sizes(split) == [12, 18, 0, 15] and config.settings.folds == 3
    assert (resolve_test_study(tmp_path).trials, resolve_test_study(tmp_path, trials=2).trials) == (0, 2)
    assert get_model_config(config) is config
    curves = {name for _, name, _, _ in execute_config(config).curves}
    assert "pseudo.quantity" in curves and not {"pseudo.quality", "validation.accuracy"} & curves


def test_protocol_holds_out_a_fifth_and_refits_on_it(tmp_path):
    config, _, split = prepare_run(write_partly_labeled_digits(tmp_path, labels=10))
    assert get_split_sizes(split) == [24, 18, 6, 15] and resolve_test_study(tmp_path).trials > 0
    default_result, refit = execute_config(config), execute_config(get_model_config(config))
    assert (
        refit.class_metrics["labelled"].tolist() == [10] * 3
        and refit.validation_score == default_result.validation_score
    )


def test_protocol_hides_labels_only_on_request(tmp_path):
    write_digit_directory(tmp_path, train=16)
    assert (
        get_split_sizes(prepare_run(tmp_path)[2])
        == get_split_sizes(prepare_run(tmp_path, "labels_per_class=all")[2])
        == [39, 39, 9, 18]
    )
    assert get_split_sizes(prepare_run(tmp_path, "labels_per_class=2")[2]) == [6, 12, 30, 18]


def test_protocol_uses_given_validation_set(tmp_path):
    write_partly_labeled_digits(tmp_path, labels=3)
    (tmp_path / "test").rename(tmp_path / "Valid")
    shutil.copy(next((tmp_path / "Valid/1").iterdir()), tmp_path / "unlabeled/copy.png")
    config, _, split = prepare_run(tmp_path)
    assert get_split_sizes(split) == [9, 18, 15, 0]
    record = execute_config(config)
    assert record.metadata["scored_on"] == "folds" and sorted(record.predictions["image"]) == sorted(
        split.labeled
    )


@pytest.mark.parametrize(("labels", "expected"), [(25, [48, 48, 12, 15]), (5, [15, 15, 0, 0])])
def test_automatic_test_set_requires_enough_labels(tmp_path, labels, expected):
    write_digit_directory(tmp_path, classes=("bus", "car", "train"), train=labels, test=0)
    _, dataset, split = prepare_run(tmp_path / "train")
    assert get_split_sizes(split) == expected and dataset.class_names == ["bus", "car", "train"]
    assert any("fifth" in note for note in dataset.notes) == bool(expected[-1])


def test_cross_validation_scores_chance_on_random_labels(tmp_path):
    write_digit_directory(tmp_path / "all", classes=("0",), train=48, test=0)
    for number, file in enumerate(sorted((tmp_path / "all/train/0").iterdir())):
        directory = tmp_path / "data/train" / "abcd"[number % 4]
        directory.mkdir(parents=True, exist_ok=True)
        for copy in "xy":  # a copy in another fold would give the answer away
            shutil.copy(file, directory / f"{copy}{file.name}")
    config, _, _ = prepare_run(tmp_path / "data", "validation_per_class=0", "steps=80", "crop=none")
    record = execute_config(config.build("labels_only", config.values, 0))
    assert len(record.predictions["image"]) == 96 and record.metrics["accuracy"] < 45


def test_train_names_and_skips_unreadable_file(tmp_path, capsys):
    (write_partly_labeled_digits(tmp_path / "data", labels=4) / "unlabeled/broken.JPG").write_text("x")
    (tmp_path / "data/train/1/gone.png").symlink_to("nowhere")
    arguments = [word for setting in SMALL_RUN_ASSIGNMENTS for word in ("--set", setting)]
    output = invoke_cli(capsys, "train", "--data", tmp_path / "data", "--out", tmp_path / "run", *arguments)
    assert "broken.JPG cannot be read" in output and "gone.png cannot be read" in output
    assert ["All", "12", "18", "15"] in [line.split() for line in output.splitlines()]
    assert read_rows(tmp_path / "run/results.csv")[0]["unlabelled_images"] == "18"


def rearrange_digits(root, get_subdirectory):
    """Move each digit's eight images to `get_subdirectory(digit, number)`."""
    for file in write_digit_directory(root / "source", train=8, test=0).glob("train/*/*"):
        directory = root / "data" / get_subdirectory(*map(int, file.stem.split("-")))
        directory.mkdir(parents=True, exist_ok=True)
        file.rename(directory / file.name)
    return root / "data"


def test_list_directory_ignores_dates_and_output_directories(tmp_path):
    data = rearrange_digits(tmp_path, lambda digit, number: f"{digit}/{2023 + number % 2}-05")
    (data / "results/compare").mkdir(parents=True)
    (data / "results/compare/study.yaml").touch()
    assert prepare_run(data)[1].class_names == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("get_subdirectory", "message"),
    [
        (lambda digit, number: f"{digit}/{'train' if number else 'test'}", "which level"),
        (lambda digit, number: f"{'ab'[number % 2]}/{digit}" if number else "unlabelled", "which level"),
        (lambda digit, number: "rare" if digit + number == 0 else "common", "needs two classes"),
    ],
)
def test_train_rejects_ambiguous_directory(tmp_path, capsys, get_subdirectory, message):
    arguments = [
        "--data",
        rearrange_digits(tmp_path, get_subdirectory),
        "--out",
        tmp_path / "run",
        f"--set={SMALL_RUN_ASSIGNMENTS[0]}",
    ]
    assert message in invoke_cli(capsys, "train", *arguments, code=2)


def test_notes_name_classes_without_a_score(tmp_path):
    data = rearrange_digits(
        tmp_path, lambda d, n: f"train/{d if d + n else 'rare'}" if n < 6 else f"test/{d}"
    )
    assert "no test score: 1 (rare)" in prepare_run(data)[1].notes[-1]
    assert "cross-validated scores exclude: 1 (rare)" in resolve_test_study(data).notes[-1]


def test_directory_takes_precedence_over_public_dataset_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write_digit_directory(tmp_path / "flowers").parent)
    assert resolve_test_study("flowers").settings["data"] == str(tmp_path / "flowers")


def test_labels_per_class_of_one_arm_does_not_affect_others(tmp_path):
    arms = {"few": {"method": "fixmatch", "settings": {"labels_per_class": 2}}, "all": {"method": "fixmatch"}}
    overrides = Overrides.parse(SMALL_RUN_ASSIGNMENTS, str(write_partly_labeled_digits(tmp_path, labels=14)))
    entries = plan_experiments(resolve_study({"name": "test", "arms": arms}, "quick", overrides, {}))
    assert [entry.default.settings.labels_per_class for entry in entries] == [2, "all"]


def test_protocol_holds_out_a_fifth_of_selected_domain(tmp_path):
    for domain, count in (("p", 20), ("q", 60)):
        write_digit_directory(tmp_path, train=count, test=0).joinpath("train").rename(tmp_path / domain)
    assert resolve_test_study(tmp_path, "domain=p").settings["validation_per_class"] == 2


@settings(max_examples=50, deadline=None, derandomize=True)
@given(rows=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1), folds=st.integers(2, 5))
def test_assign_folds_keeps_groups_together_and_balances_classes(rows, folds):
    labels, groups = np.array(rows).T
    fold_indices = assign_folds(labels, groups, folds, seed=0)
    assert all(len(set(fold_indices[groups == group])) == 1 for group in groups)
    for label in set(labels):
        assert len(set(groups[labels == label])) > 1 or set(fold_indices[labels == label]) == {-1}
        ungrouped_folds = assign_folds(labels, np.arange(len(labels)), folds, seed=0)[labels == label]
        assert np.ptp(np.bincount(ungrouped_folds[ungrouped_folds >= 0], minlength=folds)) <= 1


def create_table_rows(root, train=30):
    write_digit_directory(root, classes=("NA", "007", "café, b"), train=train, test=0)
    files = sorted((root / "train").glob("*/*"))
    return [
        [str(file.relative_to(root)), "" if n % 6 == 5 else file.parent.name] for n, file in enumerate(files)
    ]


def write_table(path, rows, header="path,label", delimiter=",", end="\n", above="", encoding="utf-8"):
    lines = [delimiter.join(f'"{cell}"' if delimiter in cell else cell for cell in row) for row in rows]
    path.write_bytes((above + end.join([header.replace(",", delimiter), *lines, ""])).encode(encoding))
    return path


@pytest.mark.parametrize(
    "form",
    [
        {"delimiter": ";", "end": "\r\n", "encoding": "utf-8-sig", "header": "Path, LABEL "},
        {"delimiter": "\t", "above": "My images, spring\n\n"},
        {"end": "\r,\r", "above": "sep=,\r"},
    ],
)
def test_labels_file_reads_equally_in_every_csv_dialect(tmp_path, form):
    rows = create_table_rows(tmp_path, train=6)
    clean = prepare_run(write_table(tmp_path / "clean.csv", rows))[1]
    saved = [[path.replace("/", "\\"), label] for path, label in [*reversed(rows), rows[0]]]
    assert prepare_run(write_table(tmp_path / "saved.CSV", saved, **form))[1].fingerprint == clean.fingerprint
    assert clean.class_names == ["007", "NA", "café, b"] and (clean.labels < 0).sum() == 3


@pytest.mark.parametrize(
    "assignments", [[], ["validation_per_class=0"], ["labels_per_class=2", "validation_per_class=3"]]
)
@pytest.mark.parametrize("has_splits", [False, True])
def test_splits_and_folds_keep_groups_together(tmp_path, has_splits, assignments):
    rows = [[*row, f"patient {n % 31}"] for n, row in enumerate(create_table_rows(tmp_path, train=62))]
    rows = [[*row, "test" if has_splits and n < 4 else ""] for n, row in enumerate(rows)]
    _, dataset, split = prepare_run(
        write_table(tmp_path / "t.csv", rows, "path,label,group,split"), *assignments
    )
    patients = np.arange(len(rows)) % 31
    assert len(split.test) and len(split.validation) >= 3 * 3 * (assignments != ["validation_per_class=0"])
    for fold_split in (split, *create_fold_splits(dataset, split, 2, seed=0)):
        sets = [
            set(patients[rows])
            for rows in (
                np.union1d(fold_split.labeled, fold_split.unlabeled),
                fold_split.validation,
                fold_split.test,
            )
        ]
        assert sum(map(len, sets)) == len(set.union(*sets))


def test_load_dataset_keeps_groups_apart_and_ignores_unlabeled_test_rows(tmp_path):
    rows = [
        [*row, f"slide {n % 5}", "train" if row[1] else "test"]
        for n, row in enumerate(create_table_rows(tmp_path))
    ]
    rows = [[*row[:2], row[2] if row[1] else "", row[3]] for row in rows]
    for n in range(5):
        (tmp_path / rows[n][0]).write_text("x")
        shutil.copy(tmp_path / rows[12][0], tmp_path / rows[6 + n][0])
    config, dataset, split = prepare_run(write_table(tmp_path / "t.csv", rows, "path,label,group,split"))
    assert len(set(dataset.get_groups(split.labeled))) == 5 and not len(split.test)
    for fold in create_fold_splits(dataset, split, config.settings.folds, seed=0):
        assert not set(dataset.clusters[fold.labeled]) & set(dataset.clusters[fold.test])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["missing.png,a"], "line 2: there is no file 'missing.png'"),
        (["0,a", "0,b"], "lines 2 and 3: 0 is listed twice"),
        (["0,Cat", "1,cat"], "are 'Cat' and 'cat' one label"),
        (["0,1", "1,1.0"], "are '1' and '1.0' one label"),
        (["0,a,tset"], "Did you mean 'test'"),
        (["0,a,train,p", "1,b,test,p"], "the group 'p' is in both train and test"),
        (["0,a,train", "1,b,train", "2,c,test"], "line 4: no training image has the label 'c'"),
        (["0,a,train,p,extra"], "more cells than columns"),
        (["0,a", "1,"], "at least two classes"),
    ],
)
def test_labels_file_rejects_ambiguous_rows(tmp_path, lines, message):
    for name in "012":
        (tmp_path / name).touch()
    (tmp_path / "t.csv").write_text("\n".join(["path,label,split,group", *lines]))
    with pytest.raises(UserError, match=message):
        resolve_test_study(tmp_path / "t.csv")


@pytest.mark.parametrize("temperature", [0.3, 1, 4])
def test_fit_temperature_recovers_known_temperature(temperature):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 6, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0].numpy()
    fitted = Predictions(np.arange(5000), labels, temperature * logits).fit_temperature()
    assert fitted == pytest.approx(temperature, rel=0.05)


def test_fit_temperature_bounds_confidence_with_few_samples():
    labels = np.arange(30) % 3
    predictions = Predictions(np.arange(30), labels, 50 * torch.eye(3)[labels])
    assert predictions.compute_confidence(predictions.fit_temperature()) == pytest.approx(31 / 32, abs=1e-3)
    assert Predictions(np.arange(9), labels[:9], torch.eye(3)[labels[:9]]).fit_temperature() is None
