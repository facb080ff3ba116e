"""Write tests/fixtures/metrics.json: seeded predictions and timings, with the figures that
scikit-learn, SciPy and statsmodels give for them."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats
from sklearn import calibration, metrics
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.proportion import proportion_confint

OUTPUT = Path(__file__).resolve().parents[2] / "tests/fixtures/metrics.json"
CLASSES = ["entailment", "neutral", "contradiction"]
GENRES = ["letters", "travel", "fiction"]
BINS = 15

Array: TypeAlias = NDArray[Any]


def accuracy(labels: Array, predictions: Array) -> dict[str, Any]:
    correct = int(metrics.accuracy_score(labels, predictions, normalize=False))
    return {
        "scored": len(labels),
        "correct": correct,
        "accuracy": metrics.accuracy_score(labels, predictions),
        "ci95": proportion_confint(correct, len(labels), method="wilson"),
    }


def calibration_error(right: Array, confidence: Array) -> float:
    observed, claimed = calibration.calibration_curve(right, confidence, n_bins=BINS)
    sizes = np.histogram(confidence, bins=BINS, range=(0, 1))[0]
    return float(np.average(np.abs(observed - claimed), weights=sizes[sizes > 0]))


def figures(all_labels: Array, logits: Array, genres: Array) -> dict[str, Any]:
    kept = np.flatnonzero(all_labels >= 0)
    labels, probabilities = all_labels[kept], special.softmax(logits[kept], axis=1)
    predictions, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    scores = metrics.precision_recall_fscore_support(labels, predictions, labels=[0, 1, 2], zero_division=0)
    errors = [i for i in np.argsort(-confidence, kind="stable") if labels[i] != predictions[i]]
    majority = stats.mode(labels)
    return accuracy(labels, predictions) | {
        "unlabelled": len(all_labels) - len(kept),
        "confusion": metrics.confusion_matrix(labels, predictions, labels=[0, 1, 2]).tolist(),
        "by_class": {
            name: dict(zip(["precision", "recall", "f1", "support"], map(float, values), strict=True))
            for name, *values in zip(CLASSES, *scores, strict=True)
        },
        "macro_f1": metrics.f1_score(labels, predictions, average="macro", zero_division=0),
        "loss": metrics.log_loss(labels, probabilities, labels=[0, 1, 2]),
        "calibration_error": calibration_error(labels == predictions, confidence),
        "by_genre": {
            name: accuracy(labels[genres[kept] == i], predictions[genres[kept] == i])
            for i, name in enumerate(GENRES)
        },
        "majority_label": CLASSES[majority.mode],
        "majority_baseline": majority.count / len(labels),
        "confident_errors": [{"index": int(kept[i]), "confidence": confidence[i]} for i in errors[:10]],
    }


def difference(labels: Array, a: Array, b: Array) -> dict[str, Any]:
    right_a, right_b = (logits.argmax(axis=1) == labels for logits in (a, b))
    kept = labels >= 0
    table = metrics.confusion_matrix(right_a[kept], right_b[kept])
    return {
        "difference": right_b[kept].mean() - right_a[kept].mean(),
        "ci95": stats.ttest_rel(
            right_b[kept].astype(float), right_a[kept].astype(float)
        ).confidence_interval(),
        "mcnemar_p": mcnemar(table, exact=True).pvalue,
        "flipped": {
            "gained": np.flatnonzero(right_b & ~right_a).tolist(),
            "lost": np.flatnonzero(right_a & ~right_b).tolist(),
        },
    }


def prediction_case(random: np.random.Generator, rows: int, classes: int) -> dict[str, Any]:
    """With two classes, the third is neither a label nor ever predicted."""
    labels = random.integers(0, classes, rows)

    def draw(skill: float) -> Array:
        logits = random.normal(0, 1.5, (rows, 3)) + skill * np.eye(3)[labels]
        logits[:, classes:] -= 12
        return np.asarray(np.round(logits * 64) / 64)  # Exact in fp32.

    a, b = draw(1.0), draw(2.0)
    labels[random.random(rows) < 0.1] = -1
    genres = np.arange(rows) % len(GENRES)
    return {
        "labels": labels.tolist(),
        "genres": genres.tolist(),
        "a": a.tolist(),
        "b": b.tolist(),
        "metrics": figures(labels, a, genres),
        "difference": difference(labels, a, b),
    }


def timing_case(random: np.random.Generator, count: int) -> dict[str, Any]:
    a, b = random.lognormal(0.3, 0.1, count), random.lognormal(0.0, 0.03, count + 2)
    return {
        "a": a.tolist(),
        "b": b.tolist(),
        "median": np.median(a),
        "paired": np.exp(stats.ttest_rel(np.log(a), np.log(b[:count])).confidence_interval()).tolist(),
        "welch": np.exp(
            stats.ttest_ind(np.log(a), np.log(b), equal_var=False).confidence_interval()
        ).tolist(),
    }


def main() -> None:
    random = np.random.default_rng(7)
    shares = [(0, 5), (3, 4), (5, 5), (1, 1), (8823, 9815)]
    pairs = [(0, 1), (0, 6), (3, 4), (5, 5), (12, 30), (1480, 1390), (40000, 41000)]
    fixture = {
        "genres": GENRES,
        "predictions": [prediction_case(random, 150, 3), prediction_case(random, 24, 2)],
        "timings": [timing_case(random, count) for count in (2, 5, 20)],
        "wilson": [[k, n, *proportion_confint(k, n, method="wilson")] for k, n in shares],
        "mcnemar": [[b, c, mcnemar([[0, b], [c, 0]], exact=True).pvalue] for b, c in pairs],
        "t": [[df, stats.t.ppf(0.975, df)] for df in (1, 2, 3.7, 30, 9814, 392701)],
    }
    OUTPUT.write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
