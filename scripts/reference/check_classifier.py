"""Compares the logits of `drover predict` with those of transformers and PEFT, on the first rows of a file.

    check_classifier.py distilbert/distilbert-base-uncased-finetuned-sst-2-english test.csv --text text
    check_classifier.py runs/banking77/adapters/intents test.csv --text text

An adapter's base, revision, tokenizer and labels all come from its folder.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

TOLERANCE = 1e-3


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file)) if path.suffix == ".csv" else [json.loads(line) for line in file]


def load_model(name: str, is_adapter: bool) -> Any:
    classifier = transformers.AutoModelForSequenceClassification
    if not is_adapter:
        return classifier.from_pretrained(name, dtype=torch.float32)
    config = peft.PeftConfig.from_pretrained(name)
    labels = json.loads(Path(name, "labels.json").read_text())["id2label"]
    base = classifier.from_pretrained(
        config.base_model_name_or_path,
        revision=config.revision,
        id2label={int(index): label for index, label in labels.items()},
        ignore_mismatched_sizes=True,
        dtype=torch.float32,
    )
    return peft.PeftModel.from_pretrained(base, name)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a classifier, or an adapter's folder")
    parser.add_argument("file", type=Path, help="CSV or JSON Lines")
    parser.add_argument("--text", required=True, help="a column")
    parser.add_argument("--text-pair", help="another")
    parser.add_argument("--rows", type=int, default=200, help="taken evenly from the file")
    parser.add_argument("--max-length", type=int, default=128)
    parser.add_argument("--drover", type=Path, default=Path(__file__).resolve().parents[2] / "build/drover")
    args = parser.parse_args()
    rows = read_rows(args.file)
    rows = rows[:: max(1, len(rows) // args.rows)][: args.rows]
    columns = {"--text": args.text, **({"--text-pair": args.text_pair} if args.text_pair else {})}
    is_adapter = Path(args.model, "adapter_config.json").exists()
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "rows.jsonl"), Path(folder, "out.jsonl")
        source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [
            args.drover,
            "predict",
            "--adapter" if is_adapter else "--model",
            args.model,
            "--threads",
            "1",
        ]
        command += ["--input", source, "--output", output, "--max-length", str(args.max_length)]
        subprocess.run(command + [f"{flag}={{{column}}}" for flag, column in columns.items()], check=True)
        lines = [json.loads(line) for line in output.read_text().splitlines()]

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = load_model(args.model, is_adapter).eval()
    worst = 0.0
    for row, line in zip(rows, lines, strict=True):
        texts = [row[column] for column in columns.values()]
        with torch.no_grad():
            inputs = tokenizer(*texts, truncation=True, max_length=args.max_length, return_tensors="pt")
            logits = model(**inputs).logits[0].tolist()
        worst = max(worst, *(abs(line["logits"][model.config.id2label[i]] - x) for i, x in enumerate(logits)))
    print(f"{len(rows)} rows: the logits differ by at most {worst:.2g}")
    return int(not worst <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
