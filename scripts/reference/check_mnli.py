"""Compares Drover's MNLI predictions, row by row, with lm-evaluation-harness's or transformers'.

    check_mnli.py harness openai-community/gpt2 dev_matched.jsonl --rows 1000 --saved gpt2.json \\
        --predictions runs/x/validation/base/matched.fp32.jsonl

The reference's side is slow, so it is kept in the --saved file. Scores are compared as log-probabilities
over the three labels, since the harness reports no logits.
"""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

LABELS = ["entailment", "neutral", "contradiction"]
TOLERANCE = 1e-3

Row = dict[str, str]
Scores = list[list[float]]


def score_with_harness(model: str, rows: list[Row]) -> Scores:
    """Runs the harness's own `mnli` task, with only its source of rows replaced."""
    import lm_eval
    from lm_eval.tasks import TaskManager

    task = Path(lm_eval.__file__).parent / "tasks/glue/mnli/default.yaml"
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows.jsonl")
        numbered = [{**row, "label": LABELS.index(row["label"])} for row in rows]
        data.write_text("".join(json.dumps(row) + "\n" for row in numbered))
        config = {
            "include": str(task),
            "task": "mnli_from_file",
            "dataset_path": "json",
            "dataset_name": None,
            "dataset_kwargs": {"data_files": {"train": str(data), "validation_matched": str(data)}},
        }
        Path(folder, "task.yaml").write_text(json.dumps(config))
        results = lm_eval.simple_evaluate(
            model="hf",
            model_args={"pretrained": model, "dtype": "float32"},
            tasks=["mnli_from_file"],
            task_manager=TaskManager(include_path=folder, include_defaults=False),
            device="cpu",
            batch_size=8,
        )
    samples = sorted(results["samples"]["mnli_from_file"], key=lambda sample: sample["doc_id"])
    return [[float(answer[0]) for answer in sample["filtered_resps"]] for sample in samples]


def score_with_transformers(name: str, rows: list[Row]) -> Scores:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32).eval()
    index = {label.lower(): at for at, label in model.config.id2label.items()}
    scores = []
    for row in rows:
        with torch.no_grad():
            logits = model(**tokenizer(row["premise"], row["hypothesis"], return_tensors="pt")).logits[0]
        scores.append([float(logits[index[label]]) for label in LABELS])
    return scores


def log_softmax(scores: list[float]) -> list[float]:
    top = max(scores)
    total = top + math.log(sum(math.exp(score - top) for score in scores))
    return [score - total for score in scores]


def compare(reference: Scores, predictions: Path) -> bool:
    ours = [json.loads(line) for line in predictions.read_text().splitlines()][: len(reference)]
    same, worst = 0, 0.0
    for theirs, line in zip(reference, ours, strict=True):
        same += LABELS[theirs.index(max(theirs))] == line["prediction"]
        mine = log_softmax([line["logits"][label] for label in LABELS])
        worst = max(worst, *(abs(a - b) for a, b in zip(mine, log_softmax(theirs), strict=True)))
    print(
        f"{same} of {len(reference)} predictions are equal; log-probabilities differ by at most {worst:.2g}"
    )
    return same == len(reference) and worst <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("reference", choices=["harness", "transformers"])
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="JSON Lines with premise, hypothesis and label by name")
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--saved", type=Path, required=True)
    parser.add_argument("--predictions", type=Path, help="without it, only the reference's side is made")
    args = parser.parse_args()

    if not args.saved.exists():
        with args.data.open() as lines:
            rows = [json.loads(line) for line in lines][: args.rows]
        score = score_with_harness if args.reference == "harness" else score_with_transformers
        args.saved.write_text(json.dumps(score(args.model, rows)))
    if args.predictions is None:
        return 0
    return 0 if compare(json.loads(args.saved.read_text())[: args.rows], args.predictions) else 1


if __name__ == "__main__":
    sys.exit(main())
