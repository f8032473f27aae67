"""Classification metrics in percent, from class indices (n,) and probabilities (n, num_classes).

A mean over classes covers those present in the labels. scikit-learn is imported on use, because the import
takes most of a second and a trial on the default objective does not need it.
"""

import math
from dataclasses import dataclass

import numpy as np

CALIBRATION_BIN_COUNT = 15


@dataclass(frozen=True, eq=False)
class ClassScores:
    """Counts of images by class."""

    support: np.ndarray
    correct_counts: np.ndarray
    predicted_counts: np.ndarray

    @classmethod
    def from_predictions(cls, labels: np.ndarray, predictions: np.ndarray, num_classes: int) -> "ClassScores":
        samples = labels, labels[labels == predictions], predictions
        return cls(*(np.bincount(sample, minlength=num_classes) for sample in samples))

    @property
    def recall(self) -> np.ndarray:
        """NaN for a class without images."""
        return 100 * self.correct_counts / np.where(self.support > 0, self.support, np.nan)

    def compute_recall_by_class_size(self, labeled_counts: np.ndarray) -> dict[str, float]:
        """Return the mean recall of each third of the classes by label count; empty if counts are equal."""
        if labeled_counts.min() == labeled_counts.max():
            return {}
        recall = self.recall[np.argsort(-labeled_counts, kind="stable")]
        third = max(1, len(labeled_counts) // 3)
        groups = {"majority": recall[:third], "middle": recall[third:-third], "minority": recall[-third:]}
        return {
            f"{name}_accuracy": float(np.nanmean(group_recall))
            for name, group_recall in groups.items()
            if np.isfinite(group_recall).any()
        }


def _compute_present_recall(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    scores = ClassScores.from_predictions(labels, probabilities.argmax(1), probabilities.shape[1])
    return scores.recall[scores.support > 0]


def compute_accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return 100 * np.count_nonzero(probabilities.argmax(1) == labels) / len(labels)


def compute_balanced_accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return _compute_present_recall(labels, probabilities).mean()


def compute_geometric_mean(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the geometric mean of the recalls. As in SAW's code, a recall of 0 counts as 1/(100 C)."""
    recall = _compute_present_recall(labels, probabilities)
    return np.exp(np.log(np.where(recall > 0, recall, 1 / len(recall))).mean())


def compute_worst_class_accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return _compute_present_recall(labels, probabilities).min()


def compute_macro_f1(labels: np.ndarray, probabilities: np.ndarray) -> float:
    from sklearn.metrics import f1_score

    return 100 * f1_score(labels, probabilities.argmax(1), labels=np.unique(labels), average="macro")


def compute_top5_accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the top-5 accuracy, which is 100 with five classes or fewer."""
    from sklearn.metrics import top_k_accuracy_score

    if (num_classes := probabilities.shape[1]) <= 5:
        return 100
    return 100 * top_k_accuracy_score(labels, probabilities, k=5, labels=np.arange(num_classes))


def compute_auroc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the mean one-vs-rest area under the ROC curve; NaN unless two classes are present."""
    from sklearn.metrics import roc_auc_score

    if len(present := np.unique(labels)) < 2:
        return math.nan
    return 100 * roc_auc_score(labels[:, None] == present, probabilities[:, present])


def compute_calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the expected calibration error of the top class, in equal-width bins (Guo et al., 2017)."""
    from sklearn.calibration import calibration_curve

    is_correct, confidence = probabilities.argmax(1) == labels, probabilities.max(1)
    bin_accuracy, bin_confidence = calibration_curve(
        is_correct, confidence, pos_label=True, n_bins=CALIBRATION_BIN_COUNT, strategy="uniform"
    )
    inner_edges = np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1]
    _, bin_sizes = np.unique(np.searchsorted(inner_edges, confidence), return_counts=True)
    return 100 * np.average(np.abs(bin_accuracy - bin_confidence), weights=bin_sizes)
