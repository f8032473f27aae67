"""Seeded synthetic study directories with known effects."""

import io
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image
from PIL.PngImagePlugin import PngInfo

SEARCHED = {"learning_rate": {"low": 0.01, "high": 0.1, "log": True}}
THRESHOLD = {"threshold": {"low": 0.6, "high": 0.98, "log": False}}
DEPTH = {"head.depth": {"choices": [2, 3]}}
# `gain` is added to every class's accuracy; `slope` multiplies a class's distance from the mean.
ARMS = {
    "plain": {"label": "Labels only", "method": "plain", "gain": 0, "published": {"Paper": 48.2}},
    "self": {"label": "Self-training", "gain": 8, "slope": 0.5, "published": {"Paper": 53.1}},
    "heads": {"label": "Two heads", "gain": 8.2, "slope": 0.5, "ticks": ["Heads"]},
    "full": {"label": "Everything", "gain": 18, "slope": -0.4, "ticks": ["Heads", "Adversary"]},
}
REPORT = {
    "baseline": "plain",
    "reference": "self",
    "metrics": ["accuracy", "worst_class_accuracy"],
    "ticks": ["Heads", "Adversary"],
    "classes_by_seed": True,
    "published_setting": "Someone 2022, best test checkpoint.",
    "plots": [
        {
            "title": "Own curve",
            "curves": {"own.error": "Error"},
            "kind": "over_steps",
            "marks": {"turn": "Turn"},
        },
        {"title": "Shares", "curves": {"pseudo.class_share": "Share (%)"}, "kind": "by_class"},
    ],
}
SETTINGS = {"data": "toy", "backbone": "cnn", "steps": 600, "labels_per_class": 4, "validation_per_class": 10}
SETTINGS["unlabelled_batch"] = 32
TEST_IMAGES_PER_CLASS = 50
OWN_DATA_ARMS = {
    "plain": {"label": "Labels only", "method": "plain", "gain": 0},
    "self": {"label": "Self-training", "gain": 15},
    "full": {"label": "Everything", "gain": 25},
}
OWN_DATA_SETTINGS = SETTINGS | {
    "labels_per_class": "all",
    "validation_per_class": 0,
    "folds": 4,
    "frozen": True,
}


def write_study(
    directory: Path,
    *,
    arms=ARMS,
    report=REPORT,
    axes=None,
    seeds=4,
    trials=6,
    classes=10,
    points=10,
    statuses=None,
    title="A synthetic study",
    class_names=None,
    pictures=False,
    noise_seed=0,
):
    """Write a study. `statuses` maps (arm, seed) to a failure status, or to None for a missing run."""
    rng = np.random.default_rng(noise_seed)
    axes, statuses = axes or {}, statuses or {}
    names = class_names or [f"class {arm_index}" for arm_index in range(classes)]
    difficulty = np.random.default_rng(0).permutation(np.linspace(-18, 18, len(names)))
    results, trial_rows, searched, data = [], [], {}, {}
    for cell_index, values in enumerate(itertools.product(*axes.values())):
        point = dict(zip(axes, values, strict=True))
        cell = "/".join(f"{axis}={value}" for axis, value in point.items())
        data[cell] = "fingerprint"
        for arm_index, (name, arm) in enumerate(arms.items()):
            space = SEARCHED | (THRESHOLD if arm_index else {}) | (DEPTH if arm_index > 2 else {})
            searched[f"{name}/{cell}" if cell else name] = space
            trial_rows += [
                {"arm": name, **point, **row} for row in _create_trials(rng, space, trials, arm["gain"])
            ]
            for seed in range(seeds):
                if (status := statuses.get((name, seed), "ok")) is None:
                    continue
                run = f"runs/{arm_index}-{cell_index}-seed{seed}"
                row = {
                    "arm": name,
                    **point,
                    "seed": seed,
                    "status": status,
                    "run": run,
                    "split": f"{seed:03}",
                }
                if status == "ok":
                    seed_offset = np.random.default_rng(seed).normal(0, 3)
                    recall = (
                        52 + cell_index + seed_offset + arm["gain"] + (1 + arm.get("slope", 0)) * difficulty
                    )
                    recall = (recall + rng.normal(0, 3, len(names))).clip(0, 100)
                    _write_run(directory / run, rng, recall, names, points, arm_index, pictures)
                    row |= _compute_scores(recall) | {"seconds": 4 + 2 * arm_index + rng.random()}
                    row |= {"scored_on": "test", "execution": "eager", "unlabelled_images": 1000}
                    row |= {"turn": 300} if arm_index > 2 else {}
                results.append(row)

    directory.mkdir(parents=True, exist_ok=True)
    columns = [
        "arm",
        *axes,
        "seed",
        "status",
        *_compute_scores(np.ones(1)),
        "seconds",
        "run",
        "split",
        "turn",
    ]
    columns += ["scored_on", "execution", "unlabelled_images"]
    pd.DataFrame(results, columns=columns).to_csv(directory / "results.csv", index=False)
    columns = ["arm", *axes, "trial", "status", "validation_score", "steps", "seconds", "chosen"]
    trial_table = pd.DataFrame(trial_rows, columns=[*columns, *SEARCHED, *THRESHOLD, *DEPTH])
    trial_table.to_csv(directory / "trials.csv", index=False)
    plan = {"name": "synthetic", "title": title, "description": "Its effects are known.", "seed": 0}
    plan |= {"seeds": seeds, "trials": trials, "settings": SETTINGS, "axes": axes, "report": report}
    plan["arms"] = {
        name: {"method": "some_method"}
        | {key: arm[key] for key in arm.keys() - {"gain", "slope", "validation"}}
        for name, arm in arms.items()
    }
    (directory / "study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False), encoding="utf-8")
    hardware = {"processor": "Abacus", "cpus": 2, "gpus": [], "slots": 2}
    manifest = {"format": 1, "versions": {"semisweep": "0.1"}, "hardware": hardware, "data": data}
    record = {"code_digest": "c0de", "weights": {}, "is_assumed": False}
    manifest["provenance"] = {name: dict(record) for name in searched}
    (directory / "manifest.json").write_text(json.dumps(manifest | {"searched": searched}))
    return directory


def write_special_text_study(directory: Path, text: str, **options):
    """Write a study with `text` in every user-defined string, and names that parsers read as values."""
    arms = {
        "NA": {"label": text, "gain": 0, "published": {text: 1.5}},
        "007": {"gain": 5},
        "400": {"label": f"{text} too", "gain": 10, "ticks": [text]},
    }
    plots = [{"title": text, "curves": {"loss.total": text}, "caption": text, "marks": {"seconds": text}}]
    report = {
        "baseline": "NA",
        "reference": "007",
        "ticks": [text],
        "published_setting": text,
        "plots": plots,
    }
    defaults = {"seeds": 3, "trials": 3, "statuses": {("400", 2): f"failed: {text}"}}
    names = [text, "NA", "007", "7"]
    return write_study(
        directory, arms=arms, report=report, title=text, class_names=names, **defaults | options
    )


def write_own_data_study(
    directory, *, arms=OWN_DATA_ARMS, chosen="self", scored_on="test", images=TEST_IMAGES_PER_CLASS, **options
):
    """Write a study with fixed labels, folds for validation, no hidden labels, and a refitted model.

    All runs share each image's difficulty. Class 0 is the hardest, and an error predicts the next class.
    """
    report = {"baseline": "plain", "metrics": ["balanced_accuracy", "accuracy"], "answer": True}
    write_study(directory, arms=arms, report=report, **{"seeds": 3, "trials": 0} | options)
    results = pd.read_csv(directory / "results.csv", dtype={"split": str})
    class_metrics = pd.read_parquet(directory / results["run"][0] / "classes.parquet")
    rng = np.random.default_rng(0)
    label = np.arange(len(class_metrics)).repeat(images)
    difficulty = rng.uniform(0, 100, len(label)) + 40 * (label == 0)

    def write_scores(run, arm):
        is_correct = difficulty + rng.normal(0, 2, len(label)) < 60 + arms[arm]["gain"]
        predicted = np.where(is_correct, label, (label + 1) % len(class_metrics))
        recall = 100 * np.bincount(label, is_correct) / images
        columns = {"unlabelled": 0, "validation": 0, "test": images, "accuracy": recall}
        columns["predicted"] = np.bincount(predicted, minlength=len(class_metrics))
        class_metrics.assign(**columns).to_parquet(run / "classes.parquet", index=False)
        _write_predictions(run, rng, class_metrics["name"], label, predicted)
        return _compute_scores(recall)

    for row_index, run in results[results["status"] == "ok"].iterrows():
        scores = write_scores(directory / run["run"], run["arm"])
        scores["validation_score"] = arms[run["arm"]].get("validation", scores["accuracy"])
        results.loc[row_index, list(scores)] = list(scores.values())
        edit_rows(
            directory / run["run"] / "curves.parquet",
            lambda rows: rows[rows["curve"].isin(["loss.total", "pseudo.quantity", "pseudo.class_share"])],
        )
    results.assign(scored_on=scored_on).to_csv(directory / "results.csv", index=False)
    (refit := directory / "runs/refit").mkdir()
    scores = (
        write_scores(refit, chosen) if scored_on == "test" else dict.fromkeys(_compute_scores(np.ones(1)))
    )
    pd.DataFrame([{"arm": chosen, "status": "ok", **scores}]).to_csv(refit / "results.csv", index=False)

    edit_plan(directory, settings=OWN_DATA_SETTINGS, notes=["There is no GPU, so the backbone is frozen."])
    model = {"arm": chosen, "cell": "", "run": "runs/refit"}
    edit_manifest(directory, model=model, data_notes=["2 files were unreadable."])
    return directory


def edit_plan(directory: Path, **sections):
    """Update top-level keys of study.yaml. A mapping is merged into the existing one."""
    plan = yaml.safe_load((directory / "study.yaml").read_bytes())
    plan |= {key: plan[key] | value if isinstance(value, dict) else value for key, value in sections.items()}
    (directory / "study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False), encoding="utf-8")


def edit_manifest(directory: Path, **fields):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))


def edit_rows(path: Path, change):
    """Replace the rows of a CSV or Parquet file with `change(rows)`."""
    is_csv = path.suffix == ".csv"
    rows = pd.read_csv(path, dtype={"split": str}) if is_csv else pd.read_parquet(path)
    rows = change(rows)
    rows.to_csv(path, index=False) if is_csv else rows.to_parquet(path)


def _compute_scores(recall):
    return {
        "accuracy": recall.mean(),
        "balanced_accuracy": recall.mean(),
        "geometric_mean": np.exp(np.log(recall.clip(1e-3)).mean()),
        "worst_class_accuracy": recall.min(),
        "validation_score": recall.mean(),
    }


def _write_predictions(run, rng, names, label, predicted):
    indices = np.arange(len(label))
    rows = pd.DataFrame({"image": indices, "group": indices, "label": label, "predicted": predicted})
    rows["path"] = [f"test/{names[c]}/{image}.png" for image, c in enumerate(label)]
    rows["confidence"] = rng.uniform(0.3, 1, len(rows))
    rows.to_parquet(run / "predictions.parquet", index=False)
    mistakes = rows[label != predicted].nlargest(12, "confidence").drop(columns=["image", "group"])
    mistakes.assign(picture=_create_png(rng, 4, 4)).to_parquet(run / "mistakes.parquet", index=False)


def _create_png(rng, rows, columns):
    pixels = rng.integers(0, 255, (rows, columns, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
    (texts := PngInfo()).add_text("Description", "Random squares.")
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", pnginfo=texts)
    return file.getvalue()


def _create_trials(rng, space, trials, gain):
    """Return trials whose score depends only on the learning rate, and peaks in the middle of its range."""
    rows = []
    for trial in range(trials):
        position = rng.random() if trial else 0.45
        values = {"learning_rate": 0.01 * 10**position, "threshold": rng.uniform(0.65, 0.93)}
        values["head.depth"] = rng.choice([2, 3])
        pruned = trial > 2 and abs(position - 0.5) > 0.4
        score = 55 + gain - 60 * (position - 0.5) ** 2 + rng.normal(0, 0.2)
        row = {"trial": trial, "status": "pruned" if pruned else "ok", "validation_score": score}
        row |= {"steps": 180 if pruned else 600, "seconds": 2 if pruned else 6}
        rows.append(row | {setting: values[setting] for setting in space})
    best = max(rows, key=lambda row: row["validation_score"], default=None)
    return [row | {"chosen": row is best} for row in rows]


def _write_run(directory, rng, recall, names, points, arm_index, pictures):
    directory.mkdir(parents=True)
    num_classes = len(names)
    predicted = np.round(recall / recall.mean() * TEST_IMAGES_PER_CLASS).astype(int)
    columns = {
        "class": range(num_classes),
        "name": names,
        "labelled": 4,
        "unlabelled": 100,
        "test": TEST_IMAGES_PER_CLASS,
    }
    columns["validation"] = SETTINGS["validation_per_class"]
    pd.DataFrame(columns | {"accuracy": recall, "predicted": predicted}).to_parquet(
        directory / "classes.parquet", index=False
    )

    steps = np.linspace(0, SETTINGS["steps"], points + 1)[1:].astype(int)
    progress = 1 - np.exp(-5 * steps / steps[-1])
    recall_curves = (progress[:, None] * recall + rng.normal(0, 2, (points, num_classes))).clip(0, 100)
    curves = {"validation.recall": recall_curves, "loss.total": 2.3 * (1 - progress) + 0.05 * arm_index}
    curves |= {
        "validation.accuracy": recall_curves.mean(1),
        "validation.balanced_accuracy": recall_curves.mean(1),
    }
    if arm_index:
        quality = (recall_curves + 15).clip(0, 100)
        quality[0] = np.nan
        curves |= {"pseudo.quantity": recall_curves.mean(1), "pseudo.quality": quality.mean(1)}
        curves |= {"pseudo.class_quantity": recall_curves, "pseudo.class_quality": quality}
        curves["pseudo.class_share"] = 100 * recall_curves / recall_curves.sum(1, keepdims=True)
    if arm_index > 2:
        curves["own.error"] = progress * (1 - progress)
    pd.concat(
        pd.DataFrame(
            {
                "step": steps.repeat(values.size // points),
                "curve": name,
                "class": np.tile(np.arange(num_classes), points) if values.ndim == 2 else -1,
                "value": values.ravel(),
            }
        )
        for name, values in curves.items()
    ).to_parquet(directory / "curves.parquet", index=False)

    if pictures:
        (directory / "pictures").mkdir()
        (directory / "pictures" / "grad_cam.png").write_bytes(_create_png(rng, 4, 32))
