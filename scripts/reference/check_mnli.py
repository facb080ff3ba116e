"""Compare a run's MNLI predictions, row by row, with lm-evaluation-harness or transformers.

    check_mnli.py harness --model openai-community/gpt2 --data dev_matched.jsonl --rows 1000 \\
        --saved harness.json --predictions runs/gpt2/validation/base/matched.fp32.jsonl

`harness` runs that project's `mnli` task on the file; `transformers` runs the model's own classifier.
The reference's scores are kept in --saved, which a later call reads instead of computing them again.
The exit status is 1 if a prediction differs.
"""

import argparse
import json
import sys
from itertools import islice
from pathlib import Path
from typing import Any

CLASSES = ["entailment", "neutral", "contradiction"]

Row = dict[str, Any]
Scores = list[list[float]]


def read_lines(path: Path, count: int) -> list[Row]:
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in islice(lines, count)]
    if len(rows) < count:
        sys.exit(f"{path} has only {len(rows)} rows")
    return rows


def read_data(path: Path, count: int) -> list[Row]:
    rows = []
    for row in read_lines(path, count):
        label = row.get("gold_label", row.get("label"))
        rows.append(
            {
                "premise": row.get("premise", row.get("sentence1")),
                "hypothesis": row.get("hypothesis", row.get("sentence2")),
                "label": label if isinstance(label, int) else CLASSES.index(label),
            }
        )
    return rows


def harness_scores(model: str, rows: list[Row]) -> Scores:
    import datasets
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    # The task is the harness's own. Only its download is replaced, by the rows of the file.
    split = datasets.Dataset.from_list(rows)
    datasets.load_dataset = lambda *_, **__: datasets.DatasetDict(train=split, validation_matched=split)
    results = simple_evaluate(
        model="hf",
        model_args={"pretrained": model, "dtype": "float32"},
        tasks=["mnli"],
        task_manager=TaskManager(),
        device="cpu",
        batch_size=4,
        bootstrap_iters=0,
    )
    samples = sorted(results["samples"]["mnli"], key=lambda sample: sample["doc_id"])
    return [[float(answer[0]) for answer in sample["filtered_resps"]] for sample in samples]


def transformers_scores(model: str, rows: list[Row]) -> Scores:
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    classifier = AutoModelForSequenceClassification.from_pretrained(model, dtype=torch.float32).eval()
    index = {name.lower(): i for i, name in classifier.config.id2label.items()}
    scores = []
    for row in rows:
        pair = tokenizer(
            row["premise"], row["hypothesis"], truncation="only_first", max_length=512, return_tensors="pt"
        )
        with torch.inference_mode():
            logits = classifier(**pair).logits[0]
        scores.append([float(logits[index[name]]) for name in CLASSES])
    return scores


def reference_scores(arguments: argparse.Namespace, rows: list[Row]) -> Scores:
    question = {"reference": arguments.reference, "model": arguments.model, "rows": rows}
    if arguments.saved.exists():
        saved = json.loads(arguments.saved.read_text())
        if saved["question"] != question:
            sys.exit(f"{arguments.saved} was made for another model or other rows")
        return list(saved["scores"])
    score = harness_scores if arguments.reference == "harness" else transformers_scores
    scores = score(arguments.model, rows)
    arguments.saved.write_text(json.dumps({"question": question, "scores": scores}))
    return scores


def centred(scores: list[float]) -> list[float]:
    """The harness gives log-probabilities, which differ from logits by one constant a row."""
    return [score - sum(scores) / len(scores) for score in scores]


def compare(scores: Scores, predictions: list[Row]) -> int:
    differing, gap = 0, 0.0
    for theirs, ours in zip(scores, predictions, strict=True):
        logits = [ours["logits"][name] for name in CLASSES]
        gap = max(gap, *(abs(a - b) for a, b in zip(centred(theirs), centred(logits), strict=True)))
        if CLASSES[theirs.index(max(theirs))] != ours["prediction"]:
            differing += 1
            print(f"row {ours['index']}: reference {centred(theirs)}, Drover {centred(logits)}")
    print(f"{len(scores) - differing} of {len(scores)} predictions are equal; largest logit gap {gap:.2e}")
    return 1 if differing else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", choices=["harness", "transformers"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines")
    parser.add_argument("--rows", type=int, required=True)
    parser.add_argument("--saved", type=Path, required=True)
    parser.add_argument("--predictions", type=Path, help="without it, only the reference is computed")
    arguments = parser.parse_args()

    rows = read_data(arguments.data, arguments.rows)
    scores = reference_scores(arguments, rows)
    correct = sum(s.index(max(s)) == row["label"] for s, row in zip(scores, rows, strict=True))
    print(f"{arguments.reference}: {correct} of {len(rows)} correct")
    return compare(scores, read_lines(arguments.predictions, len(rows))) if arguments.predictions else 0


if __name__ == "__main__":
    sys.exit(main())
