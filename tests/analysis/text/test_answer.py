import json
import re

import pandas as pd
import pytest

from analysis.plots.confusion import create_confusion_figure
from analysis.results.loading import load_study
from analysis.results.selected_model import find_selected_model
from analysis.text.answer import create_answer
from platform.api import load
from platform.workflows.report import show_report
from tests.support.reports import write_report
from tests.support.synthetic_studies import OWN_DATA_ARMS, edit_rows, write_own_data_study


def get_answer_text(study_directory):
    actual = create_answer(find_selected_model(load_study(study_directory)))
    return " ".join([*actual.summary, *actual.paragraphs])


def create_arms(**gains):
    return {name: OWN_DATA_ARMS[name] | {"gain": gain} for name, gain in {"plain": 0, **gains}.items()}


def test_answer_describes_arm_selected_on_validation(own_data_study):
    means = pd.read_csv(own_data_study / "results.csv").groupby("arm")["balanced_accuracy"].mean()
    text = get_answer_text(own_data_study)
    assert text.startswith(
        f"Yes: the unlabeled images helped, by {means['self'] - means['plain']:.1f} points."
    )
    assert f"chose Self-training, whose test balanced accuracy on 500 images is {means['self']:.1f}%" in text
    assert f"Everything scored {means['full']:.1f}%, but" in text
    assert re.search(r"weakest classes are “class 0” \(\d+ of 50 correct, predicted as “class 1”\)", text)
    refit = pd.read_csv(own_data_study / "runs/refit/results.csv")["balanced_accuracy"][0]
    assert f"Its own test balanced accuracy is {refit:.1f}%" in text


@pytest.mark.parametrize(
    ("options", "headline"),
    [
        ({"arms": create_arms(self=-20)}, "No: the unlabeled images cost"),
        ({"arms": create_arms(self=1), "images": 10}, "Not clearly"),
        ({"arms": create_arms(self=20), "seeds": 1}, "Not clearly"),
        ({"arms": create_arms(self=-5), "chosen": "plain"}, "No: validation chose a labels-only model"),
        ({"arms": create_arms(self=20), "chosen": "plain"}, "Mixed"),
        ({"arms": create_arms(), "chosen": "plain"}, "This study cannot say"),
    ],
)
def test_answer_headline(tmp_path, options, headline):
    assert get_answer_text(write_own_data_study(tmp_path, points=1, **options)).startswith(headline)


def test_answer_compares_with_best_labels_only_arm(tmp_path):
    arms = create_arms(self=15) | {
        "probe": {"label": "Probe", "method": "plain", "gain": -10, "validation": 70}
    }
    assert "without them, Probe averages" in get_answer_text(
        write_own_data_study(tmp_path, arms=arms, seeds=2)
    )


def test_answer_without_unlabeled_images(tmp_path):
    edit_rows(
        write_own_data_study(tmp_path, seeds=2) / "results.csv", lambda rows: rows.assign(unlabelled_images=0)
    )
    assert get_answer_text(tmp_path).startswith("There were no unlabeled images")


def test_answer_of_unfinished_study(tmp_path):
    manifest = write_own_data_study(tmp_path, seeds=1) / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"model": None}))
    page = write_report(tmp_path).read_text(encoding="utf-8")
    assert ("No answer yet" in page, "semisweep predict" in page) == (True, False)


def test_report_never_calls_cross_validated_scores_test_scores(tmp_path):
    page = write_report(write_own_data_study(tmp_path, scored_on="folds", trials=4)).read_text(
        encoding="utf-8"
    )
    shown = page[page.index("<body>") : page.index("<footer>")].replace("test/class", "")
    assert set(re.findall(r"\w+ test\b \w+|\bTest\b", shown)) == {"no test set"}
    for frame in load(tmp_path).tables.values():
        assert "(4-fold cross-validation). Backbone: cnn, frozen." in frame.attrs["note"]
    assert "Its own" not in get_answer_text(tmp_path)


def test_report_omits_plots_without_validation_or_hidden_labels(own_data_study):
    page = (own_data_study / "report/index.html").read_text(encoding="utf-8")
    shown = page[page.index("<body>") : page.index("<footer>")]
    unexpected = ['class="warning"', "bias", "Quality", "worst classes", "Validation accuracy"]
    assert [text for text in unexpected if text in shown] == []
    expected = ["Quantity", "There is no GPU", "2 files were unreadable"]
    assert [text for text in expected if text not in shown] == []


def test_terminal_prints_answer_and_commands(tmp_path, capsys):
    show_report(write_own_data_study(tmp_path / "my study"))
    printed = capsys.readouterr().out
    assert "Yes: the unlabeled images helped" in printed
    assert f"semisweep predict '{tmp_path / 'my study'}' IMAGES --out FILE.csv" in printed


def test_confusion_matrix_and_class_table_count_saved_predictions(own_data_study):
    rows = pd.read_parquet(own_data_study / "runs/refit/predictions.parquet")
    expected = pd.crosstab(rows["label"], rows["predicted"]).to_numpy()
    [panel] = create_confusion_figure(find_selected_model(load_study(own_data_study))).panels
    assert (
        sum(pd.DataFrame(layer["text"]).replace("", "0").astype(int) for layer in panel.plot["data"])
        == expected
    ).all(axis=None)
    weakest = load(own_data_study).tables["classes"].iloc[0]
    assert list(weakest) == [
        "class 0",
        4,
        50,
        pytest.approx(2 * expected[0, 0]),
        f"class 1 ({expected[0, 1]})",
    ]


def test_confusion_matrix_is_bounded_for_1000_classes(tmp_path):
    write_own_data_study(tmp_path, arms=create_arms(self=35), classes=1000, images=8, seeds=1, points=1)
    model = find_selected_model(load_study(tmp_path))
    figure = create_confusion_figure(model)
    names = figure.panels[0].plot["layout"]["xaxis"]["ticktext"]
    assert len(names) == 100
    assert set(map(model.get_class_name, model.errors.iloc[0][["label", "predicted"]])) <= set(names)
    assert "Only the 100 of 1,000 classes" in figure.caption
